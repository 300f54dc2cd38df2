"""All of the doctor's checks, in the order in which a run depends on them."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from aircask.base.errors import AircaskError, Check, InputError, failed, tolerated
from aircask.base.words import some
from aircask.formats.fabric import Fabric
from aircask.formats.fabric.files import load_fabrics
from aircask.formats.manifest import Manifest
from aircask.formats.options import FabricRequest, RunRequest
from aircask.host.mpi import read_host_mpi, usual_prefixes
from aircask.host.network import NodeNetwork
from aircask.host.node import Node, read_node
from aircask.image.reading import open_image
from aircask.image.runtime import Runtime, check_user_namespaces, read_runtime, read_sysctl
from aircask.launch.agents import AgentsLost, on_nodes
from aircask.launch.session import open_session
from aircask.plan import host_mpi
from aircask.plan.ethernet import named_interfaces
from aircask.plan.fitness import check_cpu, check_locked_memory
from aircask.plan.mpi import mpi_of
from aircask.plan.proof import PROBE, describe
from aircask.schedulers import allocation_here, queue_here, scheduler_here
from aircask.schedulers.interface import Allocation, Scheduler
from aircask.schedulers.local import ALONE

MIB = 1 << 20
# Open MPI maps 16 MiB per rank, and the models keep shared arrays there too.
SHARED_MEMORY_PER_CPU = 64 * MIB

JUMBO_MTU = 9000
BUFFER_BYTES = 16 << 20
# Values that tightly coupled jobs have been run with on cloud Ethernet. Larger ones are as good.
TCP_AT_LEAST = {
    "net.core.netdev_budget": "1200",
    "net.core.netdev_max_backlog": "250000",
    "net.core.optmem_max": "4194304",
    "net.core.rmem_default": f"{BUFFER_BYTES}",
    "net.core.rmem_max": f"{BUFFER_BYTES}",
    "net.core.somaxconn": "2048",
    "net.core.wmem_default": f"{BUFFER_BYTES}",
    "net.core.wmem_max": f"{BUFFER_BYTES}",
    "net.ipv4.tcp_rmem": f"4096 87380 {BUFFER_BYTES}",
    "net.ipv4.tcp_sack": "1",
    "net.ipv4.tcp_wmem": f"4096 65536 {BUFFER_BYTES}",
}
TCP_EXACTLY = {
    "net.ipv4.tcp_adv_win_scale": "1",
    "net.ipv4.tcp_low_latency": "1",
    "net.ipv4.tcp_timestamps": "0",
}


def examine(image_name: str | None, request: FabricRequest) -> list[Check]:
    node, request, checks = _examine_node(scheduler_here(), request, _mpich_in(image_name))
    after_containers = [check.name for check in checks].index("/dev/shm")
    checks.insert(after_containers, queue_here().check_site())
    return [*checks, *_try_image(image_name, request, [node], ALONE, checks)]


def examine_hosts(hostfile: Path, image_name: str | None, request: FabricRequest) -> list[Check]:
    """A finding stands once, with the hosts that have it unless all do."""
    allocation = allocation_here(hostfile)
    asked = (allocation.scheduler, request, _mpich_in(image_name))
    try:
        found = on_nodes(allocation, allocation.nodes, _examine_node, *asked)
    except AgentsLost as error:
        return [failed("hosts", error)]
    hosts_of = defaultdict(list)
    for node, _, own in found:
        for check in own:
            hosts_of[check].append(node.name)
    checks = [Check("hosts", "ok", f"aircask starts on {some(list(allocation.hosts))}")]
    for check, hosts in hosts_of.items():
        where = f"on {some(hosts)}: " if len(hosts) < len(found) else ""
        checks.append(replace(check, detail=where + check.detail))
    nodes = [node for node, _, _ in found]
    return [*checks, *_try_image(image_name, request, nodes, allocation, checks)]


def _examine_node(
    scheduler: Scheduler, request: FabricRequest, mpich_image: Manifest | None
) -> tuple[Node, FabricRequest, list[Check]]:
    """The request comes back with the node's best fabric in place of auto."""
    fabrics = load_fabrics()
    if request.fabric not in ("auto", *fabrics):
        raise InputError(f"there is no fabric {request.fabric!r}", f"Choose {', '.join(fabrics)}.")
    node = read_node(*scheduler.this_node(os.environ), fabrics, request, alone=False)
    if request.fabric == "auto":
        request = replace(request, fabric=node.network.best_fabric(fabrics))
    fabric = fabrics[request.fabric]

    checks = [*check_containers(), check_shared_memory(len(node.machine.cores))]
    checks += check_adapters(fabric, node.network)
    if fabric.locks_memory:
        checks.append(check_locked_memory(node, fabric.name))
    if fabric.is_ethernet:
        checks += [check_mtu(node.network, request.interfaces), check_tcp()]
    return node, request, [*checks, *check_host_mpis(mpich_image)]


def _try_image(
    name: str | None,
    request: FabricRequest,
    nodes: Sequence[Node],
    allocation: Allocation,
    earlier: Sequence[Check],
) -> Iterator[Check]:
    if not name:
        return
    stage = "image"
    try:
        image = open_image(name, remember=False)
        yield Check(stage, "ok", f"{image.manifest.name}, {mpi_of(image.manifest)}")
        cpus = dict.fromkeys(check_cpu(node, image.manifest) for node in nodes)
        yield from cpus
        if any(check.status == "fail" for check in (*earlier, *cpus)):
            return
        stage = "container"
        trial = RunRequest(name, (PROBE,), **vars(request))
        trial.ranks, trial.threads, trial.oversubscribe = max(2, len(nodes)), 1, True
        with open_session(trial, image, allocation, is_trial=True) as session:
            fabric, first_notes = session.plan.fabric, session.plan.notes
            origin = fabric.netstack.origin
            yield Check(stage, "ok", f"starts, with the {origin}'s network libraries")
            yield from map(_warning, fabric.notes)
            stage = "mpi"
            in_use = replace(session.prove(), doubt=None, proved=False)
        yield from (_warning(note) for note in session.plan.notes if note not in first_notes)
        ranks = "two ranks" if len(nodes) == 1 else f"ranks on {len(nodes)} hosts"
        hosts = f" on the host's {session.plan.mpi}, in Fortran too" if request.host_mpi else ""
        yield Check(stage, "ok", f"{ranks}, threads and windows work{hosts}: {describe(in_use)}")
    except AircaskError as error:
        yield Check(stage, "fail", error.message, error.fix or "Mend what the message names.")


def _warning(note: str) -> Check:
    fix = "Runs work all the same. `aircask run --dry-run` shows the whole plan."
    return Check("plan", "warn", note, fix)


def _check_fuse(runtime: Runtime) -> Check:
    if not runtime.unpacks:
        return Check("fuse", "ok", f"{runtime.fuse_server} mounts images")
    fault, remedy = "/dev/fuse does not open", "load the fuse module and give /dev/fuse mode 0666"
    if runtime.fuse_server is None:
        fault, remedy = "there is no squashfuse", "install squashfuse"
    detail = f"{fault}, so every run first unpacks the image on each node"
    return Check("fuse", "warn", detail, f"Ask your administrator to {remedy}.")


def check_containers() -> Iterator[Check]:
    try:
        runtime = read_runtime()
    except AircaskError as error:
        yield Check("apptainer", "fail", error.message, error.fix or "Reinstall Apptainer.")
        yield check_user_namespaces()
        return
    mode = ", setuid" * runtime.setuid
    yield Check("apptainer", "ok", f"{runtime.name} {runtime.version}{mode}, {runtime.program}")
    if runtime.kernel_mounts:
        yield Check("user namespaces", "ok", "not needed: containers start with privilege")
        yield Check("fuse", "ok", "not needed: the kernel mounts images")
        return
    namespaces = check_user_namespaces()
    if runtime.privileged and namespaces.status == "fail":
        detail = f"{namespaces.detail}, so each rank starts its own container, which takes longer"
        namespaces = Check(namespaces.name, "warn", detail, namespaces.fix)
    yield namespaces
    yield _check_fuse(runtime)
    if not shutil.which("nsenter"):
        yield Check(
            "nsenter",
            "warn",
            "without nsenter each rank starts its own container, and cannot share memory directly",
            "Ask your administrator to install util-linux.",
        )


def check_shared_memory(cpus: int, folder: Path = Path("/dev/shm")) -> Check:
    fix = "Ask your administrator to mount a tmpfs of half the memory there, with mode 1777."
    if not os.access(folder, os.W_OK | os.X_OK):
        return Check("/dev/shm", "fail", "it is missing or not writable", fix)
    free, wanted = shutil.disk_usage(folder).free, cpus * SHARED_MEMORY_PER_CPU
    if free < wanted:
        detail = f"{free // MIB:,} MiB are free, and {cpus} ranks may need {wanted // MIB:,}"
        return Check("/dev/shm", "warn", detail, fix)
    return Check("/dev/shm", "ok", f"{free // MIB:,} MiB free")


def check_adapters(fabric: Fabric, network: NodeNetwork) -> Iterator[Check]:
    adapters = network.adapters_of(fabric)
    if not fabric.has_adapters:
        yield Check("fabric", "ok", f"{fabric.name}: {fabric.summary}")
        return
    if not adapters:
        fix = "Run this on a compute node that has one, or leave out --fabric."
        yield Check("fabric", "fail", f"this machine has no {fabric.name} adapter", fix)
        return
    faults = [network.fault_of(adapter, fabric) for adapter in adapters]
    for adapter, fault in zip(adapters, faults, strict=True):
        if fault is None:
            yield Check("fabric", "ok", f"{fabric.name}: {adapter.name}, port {adapter.port}")
        else:
            fix = f"Ask your administrator to {fault[1]}."
            yield Check("fabric", "fail" if all(faults) else "warn", fault[0], fix)
    stacks = [f"{s.id} {s.version or ''}".strip() for s in network.stacks.get(fabric.name, ())]
    yield Check("host libraries", "ok", ", ".join(stacks) or "none, so the image's are used")


def check_mtu(network: NodeNetwork, named: Sequence[str]) -> Check:
    usable = [each for each in network.working if each.name != "lo"]
    if not usable:
        detail = "no interface is up with an IPv4 address"
        fix = "Runs on several nodes need one: ask your administrator."
        return Check("mtu", "warn", detail, fix)
    used = named_interfaces(network, named)
    used = used or [each for each in usable if each.default_route] or usable
    small = [each for each in used if each.mtu and each.mtu < JUMBO_MTU]
    detail = ", ".join(f"{each.name} has {each.mtu}" for each in small or used)
    if not small:
        return Check("mtu", "ok", detail)
    return Check(
        "mtu",
        "warn",
        f"{detail}, and large messages travel faster with jumbo frames",
        "If the network carries them, ask your administrator to run "
        f"`ip link set {small[0].name} mtu {JUMBO_MTU}` on every node.",
    )


def check_tcp(root: Path = Path("/")) -> Check:
    changes = {}
    for name, wanted in (TCP_AT_LEAST | TCP_EXACTLY).items():
        found = read_sysctl(name, root)
        if found is None or found == wanted:  # a kernel may have dropped the setting
            continue
        if name in TCP_EXACTLY or int(found.split()[-1]) < int(wanted.split()[-1]):
            changes[name] = wanted
    if not changes:
        return Check("tcp settings", "ok", "tuned for MPI")
    settings = " ".join(f"{k}='{v}'" if " " in v else f"{k}={v}" for k, v in changes.items())
    return Check(
        "tcp settings",
        "warn",
        f"{len(changes)} kernel settings are not tuned for MPI between nodes over TCP",
        f"Ask your administrator to run `sysctl -w {settings}` on every node.",
    )


def _mpich_in(image_name: str | None) -> Manifest | None:
    with tolerated(AircaskError):  # the image's own check says what is wrong with it
        if image_name:
            manifest = open_image(image_name, remember=False).manifest
            host_mpi.require_replaceable(manifest)
            return manifest
    return None


def check_host_mpis(image: Manifest | None) -> Iterator[Check]:
    """No run needs one, so one that does not fit is no fault. `image` has MPICH."""
    for prefix in usual_prefixes(os.environ):
        if host := read_host_mpi(prefix, os.environ):
            if why := host_mpi.why_unfit(host, image):
                detail = f"{host_mpi.describe(host)} in {prefix} would not fit: {why}"
            else:
                whom = "this image" if image else "an MPICH image"
                detail = f"{host_mpi.describe(host)} would fit {whom}, with --host-mpi {prefix}"
            yield Check("host MPI", "ok", detail)
