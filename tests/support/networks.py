"""Stand-ins for nodes and images: made-up sysfs trees, with real but empty ELF libraries."""

import functools
import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from aircask.base.paths import shipped
from aircask.formats.fabric.files import load_fabrics
from aircask.formats.manifest import Library, Manifest
from aircask.formats.options import FabricRequest
from aircask.host import network
from aircask.image.build.compiled_fabrics import compile_fabrics
from aircask.plan.fabric import plan_fabric
from aircask.plan.facts import Facts
from aircask.plan.mpi import mpi_of
from aircask.schedulers.local import ALONE

from tests.standins import made_up_nodes

MACHINE = os.uname().machine
SYSTEM = f"usr/lib/{MACHINE}-linux-gnu"
AMAZON = "opt/amazon/efa/lib64"
FABRIC_VERSIONS = [f"FABRIC_1.{minor}" for minor in range(10)]


@functools.cache
def _linked(soname, defines, needs, text, options):
    """One symbol for each version defined, and a reference to one for each version needed."""
    source = ['.section .note.GNU-stack,""', ".data", ".byte 0"]
    source += [f'.asciz "{line}"' for line in text] + [".balign 8"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        command = ["gcc", "-shared", "-nostdlib", "-o", "out", "in.s", "-Wl,--no-as-needed"]
        for version in defines:
            source += [f".globl in_{version}", f".type in_{version}, %object"]
            source += [f".size in_{version}, 8", f"in_{version}: .quad 0"]
        if defines:
            (folder / "map").write_text("".join(f"{v} {{ in_{v}; }};" for v in defines))
            command.append("-Wl,--version-script=map")
        for name, versions in needs:
            (folder / name).write_bytes(_linked(name, versions, (), (), ()))
            command.append(f"./{name}")
            source += [f".quad in_{version}" for version in versions]
        (folder / "in.s").write_text("\n".join(source) + "\n")
        subprocess.run([*command, f"-Wl,-soname,{soname}", *options], cwd=folder, check=True)
        return (folder / "out").read_bytes()


def elf(soname, defines=(), needs=None, text=(), options=()):
    needs = tuple((name, tuple(versions)) for name, versions in (needs or {}).items())
    return _linked(soname, tuple(defines), needs, tuple(text), tuple(options))


class Node:
    """A root folder. Every method returns the node, so that they can be chained."""

    def __init__(self, root, number=1):
        self.root = Path(root)
        self.addresses = {}
        self.cards = 0
        self.write("proc/net/route", "Iface Destination Gateway Flags RefCnt Use Metric Mask")
        self.interface("lo", "127.0.0.1/8", speed=-1, state="unknown")
        self.interface("eth0", f"10.0.0.{number}/24", default=True)

    def write(self, path, content=""):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())
        return self

    def link(self, path, target):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.symlink_to(os.path.relpath(self.root / target, file.parent.resolve()))
        return self

    def remove(self, path):
        (self.root / path).unlink()
        return self

    def interface(self, name, address, speed=10000, mtu=1500, state="up", default=False, numa=-1):
        facts = {"speed": speed, "mtu": mtu, "operstate": state, "device/numa_node": numa}
        for file, value in (facts | {"statistics/tx_bytes": 0}).items():
            self.write(f"sys/class/net/{name}/{file}", value)
        self.addresses[name] = (address,) if address else ()
        if default:
            with (self.root / "proc/net/route").open("a") as routes:
                routes.write(f"{name}\t00000000\t0100000A\t0003\t0\t0\t0\t00000000\n")
        return self

    def card(self, pci_id, driver=None, numa=-1, pci_class="0x020000"):
        self.cards += 1
        self.last_card = card = f"sys/bus/pci/devices/0000:{self.cards:02x}:00.0"
        vendor, device = pci_id.split(":")
        facts = {"vendor": f"0x{vendor}", "device": f"0x{device}", "class": pci_class}
        for file, value in (facts | {"numa_node": numa}).items():
            self.write(f"{card}/{file}", value)
        self.write(f"{card}/uevent", f"DRIVER={driver}\nPCI_CLASS=20000" if driver else "")
        return self.link(f"{card}/driver", f"sys/bus/pci/drivers/{driver}") if driver else self

    def _class_entry(self, device_class, name):
        (self.root / self.last_card / device_class / name).mkdir(parents=True)
        return self.link(f"sys/class/{device_class}/{name}/device", self.last_card)

    def _verbs(self, name, states, link_layer, counter):
        for port, state in enumerate(states, 1):
            folder = f"sys/class/infiniband/{name}/ports/{port}"
            self.write(f"{folder}/state", f"{4 if state == 'ACTIVE' else 1}: {state}")
            self.write(f"{folder}/link_layer", link_layer).write(f"{folder}/{counter}", 0)
        uverbs = f"uverbs{len(list(self.root.glob('sys/class/infiniband_verbs/*')))}"
        self.write(f"sys/class/infiniband_verbs/{uverbs}/ibdev", name)
        return self.write(f"dev/infiniband/{uverbs}").write("dev/infiniband/rdma_cm")

    def efa(self, name="rdmap0s31", state="ACTIVE", numa=-1, pci_id="1d0f:efa1"):
        self.card(pci_id, "efa", numa)._class_entry("infiniband", name)
        return self._verbs(name, [state], "Unknown", "hw_counters/tx_bytes")

    def mellanox(self, name="mlx5_0", states=("ACTIVE",), link_layer="InfiniBand", numa=-1):
        self.card("15b3:101b", "mlx5_core", numa)._class_entry("infiniband", name)
        return self._verbs(name, states, link_layer, "counters/port_xmit_data")

    def soft_roce(self):
        self.write("sys/class/infiniband/rxe0/node_desc", "rxe")
        return self._verbs("rxe0", ["ACTIVE"], "Ethernet", "hw_counters/sent_pkts")

    def slingshot(self, name="cxi0", state="up", numa=-1):
        self.card("17db:0501", "cxi_ss1", numa)._class_entry("cxi", name)
        self.write(f"{self.last_card}/net/hsn0/operstate", state)
        self.write(f"{self.last_card}/telemetry/hni_sts_tx_ok_octets", "4096@1798557821.123456789")
        return self.write(f"dev/{name}")

    def library(self, folder, soname, defines=(), needs=None, **more):
        file = f"{folder}/{soname}.0.0"
        self.write(file, elf(soname, defines, needs, **more))
        (self.root / folder / soname).unlink(missing_ok=True)
        return self.link(f"{folder}/{soname}", file)

    def rdma_core(self, ibverbs=("IBVERBS_1.1", "IBVERBS_1.14"), abi=34, drivers=("efa", "mlx5")):
        private = f"IBVERBS_PRIVATE_{abi}"
        paths = ["/etc/libibverbs.d", f"/{SYSTEM}/libibverbs/lib%s-rdmav{abi}.so"]
        netlink = {"libnl-3.so.200": []}
        self.library(SYSTEM, "libibverbs.so.1", [*ibverbs, private], netlink, text=paths)
        self.library(SYSTEM, "libnl-3.so.200")
        self.library(SYSTEM, "librdmacm.so.1", needs={"libibverbs.so.1": ["IBVERBS_1.1"]})
        for name in ("efa", "mlx5"):
            defines = [f"{name.upper()}_1.1"]
            self.library(SYSTEM, f"lib{name}.so.1", defines, {"libibverbs.so.1": [private]})
            self.link(f"{SYSTEM}/libibverbs/lib{name}-rdmav{abi}.so", f"{SYSTEM}/lib{name}.so.1")
        for name in drivers:
            self.write(f"etc/libibverbs.d/{name}.driver", f"driver {name}")
        return self

    def libfabric(self, folder=AMAZON, versions=10, needs=None, **more):
        """By default as AWS builds it."""
        usual = {"libefa.so.1": ["EFA_1.1"], "libibverbs.so.1": ["IBVERBS_1.1"]}
        needs = {name: v for name, v in (usual | (needs or {})).items() if v is not None}
        return self.library(folder, "libfabric.so.1", FABRIC_VERSIONS[:versions], needs, **more)

    def ucx(self, folder):
        for name in ("libucs.so.0", "libucm.so.0", "libuct.so.0"):
            self.library(folder, name)
        self.library(folder, "libucp.so.0", needs={"libuct.so.0": [], "libucs.so.0": []})
        self.library(f"{folder}/ucx", "libuct_ib.so.0", needs={"libibverbs.so.1": ["IBVERBS_1.1"]})
        self.library(f"{folder}/ucx", "libuct_rdmacm.so.0", needs={"libuct_ib.so.0": []})
        self.library(f"{folder}/ucx", "libuct_xpmem.so.0", needs={"libxpmem.so.0": []})
        return self.library(f"{folder}/ucx", "libuct_cuda.so.0", needs={"libcuda.so.1": []})

    def read(self, request=None, environ=None, fabrics=None, **options):
        with mock.patch.object(network, "ipv4_addresses", self.addresses.get):
            return network.read_node_network(
                fabrics or load_fabrics(),
                request or FabricRequest(),
                environ or {},
                self.root,
                **options,
            )


def two_nodes(folder, equip=lambda node: node):
    nodes = {f"node{number}": Node(folder / f"node{number}", number) for number in (1, 2)}
    for node in nodes.values():
        equip(node)
    return nodes


def in_image(soname, defines=(), needs=None, folder=f"/{SYSTEM}"):
    needs = {name: tuple(versions) for name, versions in (needs or {}).items()}
    return {soname: Library(f"{folder}/{soname}", tuple(defines), needs)}


def manifest(libraries=None, providers=("efa", "verbs", "tcp", "shm", "ofi_rxm"), glibc="2.41"):
    mpi_needs = {"libfabric.so.1": ("FABRIC_1.1", "FABRIC_1.5"), "libucp.so.0": ()}
    private = {"libibverbs.so.1": ["IBVERBS_PRIVATE_57"]}
    usual = (
        in_image("libmpi.so.40", needs=mpi_needs)
        | in_image("libfabric.so.1", FABRIC_VERSIONS[:9], {"libibverbs.so.1": ["IBVERBS_1.14"]})
        | in_image("libibverbs.so.1", ["IBVERBS_1.1", "IBVERBS_1.14", "IBVERBS_PRIVATE_57"])
        | in_image("libefa.so.1", ["EFA_1.1"], private)
        | in_image("libmlx5.so.1", ["MLX5_1.1", "MLX5_1.25"], private)
        | in_image("libnl-3.so.200")
        | in_image("libuct_ib.so.0", needs={"libmlx5.so.1": ["MLX5_1.25"]}, folder=f"/{SYSTEM}/ucx")
    )
    for soname in ("libucp.so.0", "libuct.so.0", "libucs.so.0", "libucm.so.0"):
        usual |= in_image(soname)
    facts = ("mpi", "debian", MACHINE, MACHINE, glibc, True, "5.0.7", mpi_needs, "2.1.0")
    return Manifest(*facts, providers, usual | (libraries or {}), {})


def mpich_manifest():
    return replace(manifest(), mpi_version="4.2.1", document={"mpi": {"name": "mpich"}})


def plan(nodes, image=None, environ=None, rejected=None, **wishes):
    request, environ = FabricRequest(**wishes), environ or {}
    image = image or manifest()
    fabrics = load_fabrics(mpi_of(image).key)
    made_up = tuple(
        replace(made_up_nodes.node(1), name=name, network=node.read(request, environ, fabrics))
        for name, node in nodes.items()
    )
    sif = replace(made_up_nodes.IMAGE, manifest=image)
    facts = Facts(sif, ALONE, made_up, fabrics, {}, Path("/fsx"), {}, environ)
    return plan_fabric(request, facts, mpi_of(image), rejected or {})


def values(settings):
    return {setting.name: setting.value for setting in settings}


# What each kind of node is equipped with, the fabric that `auto` takes, and why it then refuses.
KINDS = {
    "ethernet": (lambda n: n, "tcp", None),
    "efa": (lambda n: n.efa(), "efa", None),
    "efa-by-another-name": (lambda n: n.efa("efa_0", pci_id="1d0f:efa3"), "efa", None),
    "efa-beside-mellanox": (lambda n: n.mellanox("ibp1s0").efa(), "efa", None),
    "infiniband": (lambda n: n.mellanox(), "infiniband", None),
    "second-port": (lambda n: n.mellanox(states=["DOWN", "ACTIVE"]), "infiniband", None),
    "infiniband-beside-roce": (
        lambda n: n.mellanox("mlx5_an0", link_layer="Ethernet").mellanox("mlx5_ib0"),
        "infiniband",
        None,
    ),
    "roce": (lambda n: n.mellanox(link_layer="Ethernet"), "verbs", None),
    "soft-roce": (lambda n: n.soft_roce(), "verbs", None),
    "slingshot": (lambda n: n.slingshot(), "slingshot", None),
    "plain-mellanox-ethernet": (lambda n: n.card("15b3:1017", "mlx5_core"), "tcp", None),
    "amazon-ethernet": (lambda n: n.card("1d0f:ec20", "ena"), "tcp", None),
    "efa-no-device-node": (
        lambda n: n.efa().remove("dev/infiniband/uverbs0"),
        "efa",
        "needs /dev/infiniband/uverbs0",
    ),
    "efa-no-uverbs-module": (
        lambda n: n.efa().remove("sys/class/infiniband_verbs/uverbs0/ibdev"),
        "efa",
        "needs /dev/infiniband/uverbs*",
    ),
    "efa-no-driver": (lambda n: n.card("1d0f:efa2"), "efa", "(1d0f:efa2) has no entry in"),
    "infiniband-no-driver": (
        lambda n: n.card("15b3:101b", "mlx5_core", pci_class="0x020700"),
        "infiniband",
        "(15b3:101b) has no entry in",
    ),
    "no-subnet-manager": (lambda n: n.mellanox(states=["INIT"]), "infiniband", "mlx5_0 is INIT"),
    "roce-no-rdma-cm": (
        lambda n: n.soft_roce().remove("dev/infiniband/rdma_cm"),
        "verbs",
        "needs /dev/infiniband/rdma_cm",
    ),
    "slingshot-down": (lambda n: n.slingshot(state="down"), "slingshot", "cxi0 is DOWN"),
}


def built_hooks(folder):
    """This checkout's hooks, as a build puts them into an image."""
    shutil.copytree(shipped("hooks"), folder, dirs_exist_ok=True)
    compile_fabrics(folder / "fabrics")
    return folder


def with_cray_libfabric(node):
    needs = {"libcxi.so.1": [], "libefa.so.1": None, "libibverbs.so.1": None}
    node.libfabric("opt/cray/libfabric/1.22.0/lib64", needs=needs)
    return node.library("usr/lib64", "libcxi.so.1")


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """The folder of a site's own fabrics, in place of any that this machine has."""
    monkeypatch.setenv("AIRCASK_CONFIG", str(tmp_path / "site"))
    (tmp_path / "site/fabrics").mkdir(parents=True)
    return tmp_path / "site/fabrics"


def hook(node, site, environ, command="program", shell="sh", compiles=True):
    """What the hook changes, and what it says."""
    hooks = site.parent / "hooks"
    if not hooks.exists():
        built_hooks(hooks)
    if compiles:
        compile_fabrics(site)
    script = '_aircask_hooks=$HOOKS _aircask_root=$ROOT; . "$HOOKS/image-env.sh"; exec env -0'
    environ = environ | {"HOOKS": str(hooks), "ROOT": str(node.root), "PATH": os.defpath}
    environ |= {"AIRCASK_CONFIG": str(site.parent)}
    argv = [shell, "-euc", script, "sh", command]
    done = subprocess.run(argv, env=environ, capture_output=True, check=True)
    after = dict(entry.split("=", 1) for entry in done.stdout.decode().split("\0") if entry)
    names = {*environ, *after} - {"PWD", "SHLVL", "_"}
    changed = {name: after.get(name) for name in names if environ.get(name) != after.get(name)}
    return changed, done.stderr.decode()
