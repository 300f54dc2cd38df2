"""A node's adapters, Ethernet interfaces and network libraries. Read on that node."""

import fcntl
import os
import socket
import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from aircask.formats.fabric import Fabric, by_priority, matches
from aircask.formats.options import FabricRequest
from aircask.host.libraries import HostStack, Loader
from aircask.host.sysfs import children, link_name, numa_nodes, number, text

ACTIVE = "ACTIVE"
NO_DRIVER = "NO_DRIVER"


@dataclass(frozen=True)
class Adapter:
    """One port of a fast adapter. A card that no driver has taken is named by its PCI address."""

    name: str
    port: int
    device_class: str
    driver: str
    pci_id: str
    state: str
    link_layer: str
    numa_node: int | None = None
    device_node: str = ""
    counters: dict[str, str] = field(default_factory=dict)  # pattern of a fabric -> file

    def is_of(self, fabric: Fabric) -> bool:
        if fabric.link_layer and self.link_layer != fabric.link_layer:
            return False
        if self.state == NO_DRIVER:
            return matches(self.pci_id, fabric.pci_ids)
        return (
            self.device_class == fabric.device_class
            and matches(self.driver, fabric.drivers or ["*"])
            and not matches(self.driver, fabric.not_drivers)
            and matches(self.pci_id, fabric.pci_ids or ["*"])
        )


@dataclass(frozen=True)
class Interface:
    """An IP interface. Addresses are IPv4, as in 10.0.0.5/24; speed is in Mb/s."""

    name: str
    up: bool
    addresses: tuple[str, ...]
    mtu: int | None = None
    speed: int | None = None
    numa_node: int | None = None
    default_route: bool = False
    counters: dict[str, str] = field(default_factory=dict)
    port: int = 1
    driver: str = ""


Device = Adapter | Interface


@dataclass(frozen=True)
class NodeNetwork:
    """`closed` says why a device node does not open; `stacks` are by fabric, the best first."""

    adapters: tuple[Adapter, ...] = ()
    interfaces: tuple[Interface, ...] = ()
    closed: dict[str, str] = field(default_factory=dict)
    numa_distances: dict[int, dict[int, int]] = field(default_factory=dict)
    stacks: dict[str, tuple[HostStack, ...]] = field(default_factory=dict)

    @property
    def working(self) -> list[Interface]:
        return [interface for interface in self.interfaces if interface.up and interface.addresses]

    def adapters_of(self, fabric: Fabric) -> list[Adapter]:
        """Those that the fabric recognises, whether they work or not."""
        return [adapter for adapter in self.adapters if adapter.is_of(fabric)]

    def usable(self, fabric: Fabric) -> list[Adapter]:
        return [each for each in self.adapters_of(fabric) if not self.fault_of(each, fabric)]

    def best_fabric(self, fabrics: Mapping[str, Fabric]) -> str:
        """What `auto` chooses between nodes like this one."""
        present = filter(self.adapters_of, by_priority(fabrics.values()))
        return next((fabric.name for fabric in present), "tcp")

    def fault_of(self, adapter: Adapter, fabric: Fabric) -> tuple[str, str] | None:
        """What is wrong with an adapter, and what the administrator can do about it."""
        if adapter.state == NO_DRIVER:
            return (
                f"the card {adapter.name} ({adapter.pci_id}) has no entry in "
                f"/sys/class/{fabric.device_class}",
                "load its kernel driver",
            )
        if adapter.state != ACTIVE:
            state = adapter.state or "in an unknown state"
            return (
                f"port {adapter.port} of {adapter.name} is {state}",
                "check the link and, on InfiniBand, the subnet manager",
            )
        for path in (adapter.device_node, *fabric.device_nodes):
            if path in self.closed:
                return (
                    f"{adapter.name} needs {path}, which {self.closed[path]}",
                    "load the kernel module that makes it, and open it to jobs (mode 0666)",
                )
        return None


Nodes = Mapping[str, NodeNetwork]  # by name


def read_node_network(
    fabrics: Mapping[str, Fabric],
    request: FabricRequest,
    environ: Mapping[str, str],
    root: Path = Path("/"),
    *,
    alone: bool = False,
) -> NodeNetwork:
    """`alone` says that the job has no other node, which spares reading libraries for `auto`."""
    node = NodeNetwork(
        adapters=tuple(_adapters(fabrics.values(), root)),
        interfaces=tuple(_interfaces(fabrics.values(), root)),
        numa_distances=_numa_distances(root),
    )
    device_nodes = {adapter.device_node for adapter in node.adapters if adapter.device_node}
    for fabric in filter(node.adapters_of, fabrics.values()):
        device_nodes.update(fabric.device_nodes)
    closed = {path: why for path in device_nodes if (why := _why_closed(root / path[1:]))}
    stacks = {
        fabric.name: tuple(Loader(environ, root).stacks(fabric, request.host_prefix))
        for fabric in _fabrics_needing_libraries(fabrics, request, node, alone)
    }
    return replace(node, closed=closed, stacks=stacks)


def _fabrics_needing_libraries(
    fabrics: Mapping[str, Fabric], request: FabricRequest, node: NodeNetwork, alone: bool
) -> list[Fabric]:
    if request.netstack == "image":
        return []
    names = [request.fabric]
    if request.fabric == "auto":
        names = ["shm"] if alone else ["shm", node.best_fabric(fabrics)]
    possible = [fabrics[name] for name in names if name in fabrics]
    if request.asks_for_host_library:
        return [fabrics[fabric.with_host_library or fabric.name] for fabric in possible]
    return [fabric for fabric in possible if node.adapters_of(fabric)]


def _counters(folder: Path, fabrics: Iterable[Fabric], port: int = 1) -> dict[str, str]:
    files = {
        pattern: folder / pattern.replace("{port}", str(port))
        for fabric in fabrics
        for pattern in fabric.counter
    }
    return {pattern: str(file) for pattern, file in files.items() if os.access(file, os.R_OK)}


def _pci_id(device: Path) -> str:
    vendor = text(device / "vendor").removeprefix("0x")
    return f"{vendor}:{text(device / 'device').removeprefix('0x')}" if vendor else ""


def _adapters(fabrics: Iterable[Fabric], root: Path) -> Iterator[Adapter]:
    fast = [fabric for fabric in fabrics if fabric.has_adapters]
    uverbs = {
        text(entry / "ibdev"): entry.name for entry in children(root / "sys/class/infiniband_verbs")
    }
    taken = set()
    for device_class in sorted({fabric.device_class for fabric in fast}):
        for folder in children(root / "sys/class" / device_class):
            taken.add(link_name(folder / "device"))
            if device_class == "infiniband":
                device_node = f"/dev/infiniband/{uverbs.get(folder.name, 'uverbs*')}"
            else:
                device_node = f"/dev/{folder.name}"
            # Soft-RoCE has no card; older kernels point it at the Ethernet card that it runs over.
            is_soft_roce = text(folder / "node_desc") == "rxe"
            for port, state, link_layer in _ports(folder):
                yield Adapter(
                    name=folder.name,
                    port=port,
                    device_class=device_class,
                    driver="rxe" if is_soft_roce else link_name(folder / "device/driver"),
                    pci_id=_pci_id(folder / "device"),
                    state=state,
                    link_layer=link_layer,
                    numa_node=number(folder / "device/numa_node"),
                    device_node=device_node,
                    counters=_counters(folder, fast, port),
                )
    yield from _cards_without_driver(fast, taken, root)


def _ports(folder: Path) -> list[tuple[int, str, str]]:
    """Number, state and link layer. An adapter without ports is as good as its interface."""
    ports = [
        (int(port.name), text(port / "state").rpartition(" ")[2], text(port / "link_layer"))
        for port in children(folder / "ports")
        if port.name.isdecimal()
    ]
    if ports:
        return ports
    states = [text(interface / "operstate") for interface in children(folder / "device/net")]
    return [(1, "DOWN" if set(states) == {"down"} else ACTIVE, "")]


def _cards_without_driver(fast: list[Fabric], taken: set[str], root: Path) -> Iterator[Adapter]:
    pci_ids = [pattern for fabric in fast for pattern in fabric.pci_ids]
    for card in children(root / "sys/bus/pci/devices"):
        if card.name not in taken and matches(pci_id := _pci_id(card), pci_ids):
            is_infiniband = text(card / "class").startswith(("0x0207", "0x0c06"))
            link_layer = "InfiniBand" if is_infiniband else ""
            yield Adapter(card.name, 1, "", "", pci_id, NO_DRIVER, link_layer)


def _why_closed(device_node: Path) -> str:
    try:
        os.close(os.open(device_node, os.O_RDWR | os.O_NONBLOCK))
    except FileNotFoundError:
        return "does not exist"
    except OSError as error:
        return f"does not open for reading and writing ({error.strerror})"
    return ""


def _interfaces(fabrics: Iterable[Fabric], root: Path) -> Iterator[Interface]:
    ethernet = [fabric for fabric in fabrics if fabric.is_ethernet]
    routes = [line.split() for line in text(root / "proc/net/route").splitlines()[1:]]
    default = {route[0] for route in routes if route[1:2] == route[7:8] == ["00000000"]}
    for folder in children(root / "sys/class/net"):
        if folder.is_dir():
            yield Interface(
                name=folder.name,
                up=text(folder / "operstate") in ("up", "unknown"),
                addresses=ipv4_addresses(folder.name),
                mtu=number(folder / "mtu"),
                speed=number(folder / "speed"),
                numa_node=number(folder / "device/numa_node"),
                default_route=folder.name in default,
                counters=_counters(folder, ethernet),
            )


def ipv4_addresses(interface: str) -> tuple[str, ...]:
    """The interface's primary address, which is the one that MPI uses."""
    get_address, get_netmask = 0x8915, 0x891B  # SIOCGIFADDR, SIOCGIFNETMASK
    query = struct.pack("40s", os.fsencode(interface))
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
            address = fcntl.ioctl(handle, get_address, query)[20:24]
            netmask = fcntl.ioctl(handle, get_netmask, query)[20:24]
    except OSError:
        return ()
    return (f"{socket.inet_ntoa(address)}/{int.from_bytes(netmask).bit_count()}",)


def _numa_distances(root: Path) -> dict[int, dict[int, int]]:
    folders = numa_nodes(root)
    return {
        node: dict(zip(folders, map(int, text(folder / "distance").split()), strict=False))
        for node, folder in folders.items()
    }
