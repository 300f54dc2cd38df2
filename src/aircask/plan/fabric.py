"""From the nodes' networks and an image to the fabric of a run, and each rank's part in it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from aircask.base.errors import AircaskError, InputError, tolerated
from aircask.base.words import some
from aircask.formats.fabric import PROVIDER_LISTS, Fabric, by_priority
from aircask.formats.options import FabricRequest
from aircask.host.network import Device, Interface, Nodes
from aircask.plan.ethernet import choose_interfaces, named_interfaces
from aircask.plan.facts import Facts
from aircask.plan.fitness import require_agreement
from aircask.plan.host_mpi import with_host_mpi
from aircask.plan.mpi.hosted import INTEL_ROOT, Hosted
from aircask.plan.mpi.interface import Mpi
from aircask.plan.netstack import Netstack, plan_netstack
from aircask.plan.parts import Setting, override_notes

_SAME_NODE, _OTHER_NODE = 10, 255  # NUMA distances where the kernel gives none

Devices = Mapping[str, Sequence[Device]]  # by node


@dataclass(frozen=True)
class FabricPlan:
    name: str
    description: Fabric  # of that name, or the one that stands in for it with a host's library
    provider: str | None
    netstack: Netstack
    settings: tuple[Setting, ...]
    notes: tuple[str, ...]
    nodes: Nodes
    devices: Devices
    striped: bool
    windows: Mapping[str, Setting]  # by node, where one-sided windows need an interface


@dataclass(frozen=True)
class RankNetwork:
    """Sending B bytes to another node raises `counter` by at least B / `bytes_per_count`."""

    device: str | None
    settings: tuple[Setting, ...]
    counter: str | None
    bytes_per_count: int


def plan_fabric(
    request: FabricRequest, facts: Facts, mpi: Mpi, rejected: Mapping[str, str]
) -> FabricPlan:
    """`rejected` holds the host stacks that have been tried and have failed, and why."""
    nodes, environ = facts.networks, facts.environ
    name = _choose_fabric(request, facts.fabrics, nodes)
    fabric = facts.fabrics[name]
    if request.asks_for_host_library and fabric.with_host_library:
        fabric = facts.fabrics[fabric.with_host_library]

    inherited = environ.get(fabric.device_variable)
    kept = () if request.interfaces else _inherited_choice(fabric, nodes, inherited)
    named = request.interfaces or kept
    if fabric.is_ethernet:
        mode = _ethernet_mode(request, fabric, kept)
        devices: Devices = choose_interfaces(nodes, named, _excluded(mpi, environ), mode)
        striped = mode == "stripe"
    elif fabric.has_adapters:
        devices, striped = _choose_adapters(name, fabric, facts, named), bool(kept)
    else:
        devices, striped = dict.fromkeys(nodes, ()), False

    netstack = plan_netstack(request, facts, fabric, rejected)
    mpi.require_support(fabric)
    if isinstance(mpi, Hosted):
        netstack = with_host_mpi(netstack, facts, fabric, mpi)
    settings = _settings(fabric, devices, netstack, environ)
    # A module's I_MPI_ROOT only gets the container's name for the same files.
    notes = override_notes((s for s in settings.values() if s.value != INTEL_ROOT), environ)
    if inherited is not None and not kept:
        used = _device_list(fabric, next(iter(devices.values())))
        why = "the devices were named" if request.interfaces else "it does not fit these nodes"
        notes.append(Setting(fabric.device_variable, used, why).override_note(inherited))
    if fabric.has_adapters and request.ethernet != "single":
        notes.append(f"the Ethernet mode {request.ethernet} has no effect on {name}")
    if fabric.has_adapters and fabric.windows_over_tcp and len(nodes) > 1:
        notes.append(f"messages use {name}, but one-sided windows (MPI_Put, MPI_Get) use TCP")
    provider = fabric.provider or None
    if provider and isinstance(mpi, Hosted):
        provider = settings["FI_PROVIDER"].value
    return FabricPlan(
        name=name,
        description=fabric,
        provider=provider,
        netstack=netstack,
        settings=tuple(settings.values()),
        notes=(*netstack.notes, *notes),
        nodes=nodes,
        devices=devices,
        striped=striped,
        windows=_window_settings(fabric, mpi, nodes, devices, environ),
    )


def rank_network(
    plan: FabricPlan, node_name: str, local_rank: int, numa_nodes: Sequence[int]
) -> RankNetwork:
    """The device of a rank whose CPUs are on `numa_nodes`. Equally near ones are used in turn."""
    fabric, devices = plan.description, plan.devices[node_name]
    if not devices:
        return RankNetwork(None, (), None, 1)
    distances = plan.nodes[node_name].numa_distances

    def distance(device: Device) -> int:
        if device.numa_node is None or device.numa_node in numa_nodes:
            return _SAME_NODE
        known = (distances.get(home, {}).get(device.numa_node, _OTHER_NODE) for home in numa_nodes)
        return min(known, default=_OTHER_NODE)

    least = min(map(distance, devices))
    nearest = [device for device in devices if distance(device) == least]
    if plan.striped and len(devices) > 1:
        device = nearest[0]
        value, reason = _device_list(fabric, devices), "every rank uses all of them"
        shares = 2 * len(devices)  # the library divides as it sees fit: count on half of a share
    else:
        device, shares = nearest[local_rank % len(nearest)], 1
        value = _device_list(fabric, [device])
        reason = "the nearest to this rank" if len(devices) > 1 else f"the {plan.name} device"
    settings = [Setting(fabric.device_variable, value, reason)] if fabric.device_variable else []
    if node_name in plan.windows:
        settings.append(plan.windows[node_name])
    counter = next((pattern for pattern in fabric.counter if pattern in device.counters), "")
    bytes_per_count = fabric.counter.get(counter, 1) * shares
    return RankNetwork(device.name, tuple(settings), device.counters.get(counter), bytes_per_count)


def address_of_first(plan: FabricPlan) -> str | None:
    """Where the other nodes reach the first. Its name may mean nothing to them."""
    devices = plan.devices
    if not plan.description.is_ethernet:
        with tolerated(AircaskError):
            devices = choose_interfaces(plan.nodes, (), ())
    own = next(iter(devices.values()))
    return next((d.addresses[0].partition("/")[0] for d in own if isinstance(d, Interface)), None)


def _choose_fabric(request: FabricRequest, fabrics: Mapping[str, Fabric], nodes: Nodes) -> str:
    if request.fabric != "auto":
        if request.fabric not in fabrics:
            raise InputError(
                f"there is no fabric {request.fabric!r}", f"Choose auto, {', '.join(fabrics)}."
            )
        if len(nodes) > 1 and not fabrics[request.fabric].device_class:
            raise InputError(
                f"the {request.fabric} fabric cannot join {len(nodes)} nodes",
                "Use --fabric auto, or one node.",
            )
        return request.fabric
    if len(nodes) == 1:
        return "shm"
    best = {name: node.best_fabric(fabrics) for name, node in nodes.items()}
    require_agreement(
        "their network",
        {name: f"the best fabric is {fabric}" for name, fabric in best.items()},
        "name a fabric that all have with --fabric (tcp is slow)",
    )
    return next(iter(best.values()))


def _device_list(fabric: Fabric, devices: Iterable[Device]) -> str:
    """What selects them in the fabric's device variable."""
    return ",".join(
        fabric.device_value.replace("{device}", device.name).replace("{port}", str(device.port))
        for device in devices
    )


def _inherited_choice(fabric: Fabric, nodes: Nodes, inherited: str | None) -> tuple[str, ...]:
    """The devices in an inherited device variable, if every node has them in working order."""
    words = tuple(inherited.split(",")) if inherited else ()
    if fabric.is_ethernet and len(words) > 1 and not fabric.stripes:
        return ()
    for node in nodes.values():
        if fabric.is_ethernet:
            found = [named_interfaces(node, [word]) for word in words]
            loopback = named_interfaces(node, ["127.0.0.0/8"]) if len(nodes) > 1 else []
            if not all(found) or any(each in loopback for each in named_interfaces(node, words)):
                return ()
        elif not set(words) <= {_device_list(fabric, [each]) for each in node.usable(fabric)}:
            return ()
    return words


def _ethernet_mode(request: FabricRequest, fabric: Fabric, inherited: Sequence[str]) -> str:
    mode = request.ethernet
    if mode == "single" and len(inherited) > 1:
        mode = "stripe"  # what such a list means to the MPI
    if mode == "stripe" and not fabric.stripes:
        raise InputError(
            f"{fabric.summary or fabric.name} cannot stripe over interfaces",
            "Use the Ethernet mode split. Striping needs an Open MPI image on the fabric tcp, "
            "without --netstack host or --host-prefix.",
        )
    return mode


def _excluded(mpi: Mpi, environ: Mapping[str, str]) -> list[str]:
    return environ.get(mpi.excluded_interfaces_variable, "").split(",")


def _window_settings(
    fabric: Fabric, mpi: Mpi, nodes: Nodes, devices: Devices, environ: Mapping[str, str]
) -> dict[str, Setting]:
    if not fabric.windows_over_tcp:
        return {}
    variable, reason = mpi.included_interfaces_variable, "the interface for one-sided windows"
    if not fabric.is_ethernet:
        wished = environ.get(variable, "").split(",")[:1]
        named = wished if all(named_interfaces(node, wished) for node in nodes.values()) else []
        devices = choose_interfaces(nodes, named, _excluded(mpi, environ))
    return {name: Setting(variable, devices[name][0].name, reason) for name in nodes}


def _settings(
    fabric: Fabric, devices: Devices, netstack: Netstack, environ: Mapping[str, str]
) -> dict[str, Setting]:
    """Those of all ranks, by name."""
    contradicting = PROVIDER_LISTS if fabric.provider else ()
    removed = dict.fromkeys(contradicting, "it would contradict the choice of provider")
    removed |= dict.fromkeys(fabric.unset, f"it can stop the {fabric.name} fabric from starting")
    wanted = [Setting(name, None, why) for name, why in removed.items() if name in environ]
    reason = f"the {fabric.name} fabric, with no other way between nodes"
    wanted += [Setting(name, value, reason) for name, value in fabric.env.items()]
    for driver in sorted({device.driver for each in devices.values() for device in each}):
        for name, value in fabric.driver_env.get(driver, {}).items():
            wanted.append(Setting(name, value, f"the {driver} driver needs it"))
    settings = {setting.name: setting for setting in (*wanted, *netstack.settings)}
    for name, pattern in fabric.keep.items():
        if name in settings and name in environ and re.fullmatch(pattern, environ[name]):
            settings[name] = Setting(name, environ[name], f"inherited, and fit for {fabric.name}")
    return settings


def _choose_adapters(asked: str, fabric: Fabric, facts: Facts, named: Sequence[str]) -> Devices:
    nodes, fast = facts.networks, by_priority(facts.fabrics.values())
    others = [each.name for each in fast if all(node.usable(each) for node in nodes.values())]
    instead = f"use --fabric {others[0]}" if others else "accept the slow path with --fabric tcp"
    if absent := [name for name, node in nodes.items() if not node.adapters_of(fabric)]:
        raise AircaskError(
            f"--fabric {asked} was asked for, but there is no {fabric.name} adapter "
            f"on {some(absent, 4)}",
            f"Run on nodes that have one, or {instead}.",
        )
    if broken := [name for name, node in nodes.items() if not node.usable(fabric)]:
        node = nodes[broken[0]]
        faults = [node.fault_of(each, fabric) for each in node.adapters_of(fabric)]
        # The fault of a port that is up says more than that of a spare one without a cable.
        fault, remedy = min(filter(None, faults), key=lambda fault: fault[0].startswith("port "))
        raise AircaskError(
            f"the {fabric.name} fabric is present but unusable on {some(broken, 4)}: {fault}",
            f"Ask the administrator to {remedy}, or {instead}.",
        )
    devices = {}
    for name, node in nodes.items():
        usable = node.usable(fabric)
        words = [{each.name, _device_list(fabric, [each])} for each in usable]
        for word in named:
            if not any(word in own for own in words):
                raise InputError(
                    f"{name} has no working {fabric.name} adapter {word!r}",
                    f"It has {', '.join(_device_list(fabric, [each]) for each in usable)}. "
                    "For an Ethernet interface, add --fabric tcp.",
                )
        pairs = zip(usable, words, strict=True)
        devices[name] = [each for each, own in pairs if not named or own.intersection(named)]
    return devices
