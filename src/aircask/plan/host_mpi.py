"""Whether the host's MPI can take the place of the image's, and what it then brings along."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from aircask.base.errors import AircaskError, InputError
from aircask.base.words import some
from aircask.formats.fabric import Fabric, matches
from aircask.formats.manifest import Library, Manifest, release
from aircask.host.libraries import LIBFABRIC, LIBIBVERBS, RDMA_CORE, HostStack
from aircask.host.mpi import CRAY_PMI, LIBMPI, HostMpi
from aircask.plan.facts import Facts
from aircask.plan.fitness import require_agreement
from aircask.plan.mpi import mpi_of
from aircask.plan.mpi.hosted import HOSTED, INTEL_ROOT, CrayMpich, Hosted, IntelMpi
from aircask.plan.netstack import Injection, Netstack, UnfitError
from aircask.plan.parts import INJECTED, Bind

USE_THE_IMAGES = "Name another with --host-mpi, or leave that out to use the image's own MPICH."


def require_replaceable(image: Manifest) -> None:
    if (own := mpi_of(image)).key != Hosted.key:
        raise InputError(
            f"the image has {own}, and only an MPICH can give way to the host's MPI",
            "Use an image from `aircask build --mpi mpich`.",
        )


def describe(host: HostMpi) -> str:
    name = HOSTED[host.name].name if host.name in HOSTED else "Open MPI"
    return f"{name} {host.version}" if host.name else "an unknown MPI"


def why_unfit(host: HostMpi, image: Manifest | None = None) -> str:
    """Empty if it fits. Without an image, only what holds for all of them is looked at."""
    if not host.name:
        return f"it does not load, or is none of those that are known to be safe: {host.said}"
    if (kind := HOSTED.get(host.name)) is None:
        return "its binary interface is not MPICH's"
    if release(host.version) < release(kind.oldest):
        return f"only {kind.oldest} and later can be held to one network through libfabric"
    linked = {name for library in host.libraries.values() for name in library.needs}
    if kind is not IntelMpi and LIBFABRIC not in linked:
        return "it was built without libfabric, so its network could be neither chosen nor proved"
    if foreign := sorted(
        name for name in linked - set(_own_pmi(host)) if name.startswith("libpmi")
    ):
        return f"it starts through {foreign[0]}, and the host's PMI never enters the container"
    if kind is IntelMpi and not host.tuning:
        return "its tuning files (etc/tuning_*.dat) are missing, and it would be slow without them"
    if image is None:
        return ""
    calls: Mapping[str, str] = image.document["mpi"].get("calls", {})
    if lacking := [name for name in calls if name not in host.symbols]:
        return f"it lacks {some(lacking, 3)}, which the image's {calls[lacking[0]]} uses"
    try:
        _injection(host, image, {}).fitted()
    except UnfitError as unfit:
        return str(unfit)
    return ""


def choose_host_mpi(prefix: Path, facts: Facts) -> Hosted:
    found = {node.name: node.host_mpi for node in facts.nodes if node.host_mpi}
    if bare := [node.name for node in facts.nodes if node.name not in found]:
        raise InputError(
            f"{prefix} has no {LIBMPI} on {some(bare, 4)}, in itself or in its lib",
            "Give --host-mpi the folder of an MPI that the compute nodes have. "
            "`aircask doctor` lists those that it finds.",
        )
    require_agreement(
        f"the MPI in {prefix}",
        {node: f"it is {describe(one)} (checksum {one.sha256:.12})" for node, one in found.items()},
        "leave out --host-mpi",
    )
    host = next(iter(found.values()))
    if why := why_unfit(host, facts.image.manifest):
        raise _refusal(host, why)
    return HOSTED[host.name](host.version, f"{INJECTED}/{LIBMPI}", host.sha256)


def with_host_mpi(netstack: Netstack, facts: Facts, fabric: Fabric, mpi: Hosted) -> Netstack:
    """The MPI joins the network libraries that were chosen, and may replace none of them."""
    image, binds = facts.image.manifest, {}
    for node, host in ((each.name, each.host_mpi) for each in facts.nodes if each.host_mpi):
        stacks = facts.networks[node].stacks.get(fabric.name, ())
        libraries = next((each.libraries for each in stacks if each.id == netstack.stack_id), {})
        bound = {
            name: Library(bind.target, libraries[name].defines, libraries[name].needs)
            for bind in netstack.binds[node]
            if (name := bind.target.removeprefix(f"{INJECTED}/")) in libraries
        }
        try:
            injection = _injection(host, image, bound).closed(host_verbs=False)
            for name in injection.taken.keys() & {LIBFABRIC, *bound}:
                reason = injection.taken[name].removesuffix("the image lacks")
                raise UnfitError(f"{reason}the {netstack.origin}'s {name} lacks")
        except UnfitError as unfit:
            raise _refusal(host, f"on {node}, {unfit}") from None
        binds[node] = (*netstack.binds[node], *injection.binds())
        if host.tuning:
            source, target = (f"{root}/{host.tuning}" for root in (host.root, INTEL_ROOT))
            binds[node] += (Bind(source, target, "Intel MPI's tuning files", read_only=True),)

    libfabric = f"{INJECTED}/{LIBFABRIC}" if netstack.stack_id else image.libraries[LIBFABRIC].path
    settings = (*netstack.settings, *mpi.own_settings(fabric, libfabric))
    confirm = (*netstack.confirm, mpi.library)
    return replace(netstack, binds=binds, settings=settings, confirm=confirm)


def _refusal(host: HostMpi, why: str) -> AircaskError:
    message = f"{describe(host)} ({host.library.path}) cannot run this image: {why}"
    return AircaskError(message, USE_THE_IMAGES)


def _own_pmi(host: HostMpi) -> list[str]:
    """Cray's are part of its MPI, and no scheduler's."""
    return [name for name in CRAY_PMI if name in host.libraries and HOSTED[host.name] is CrayMpich]


def _injection(host: HostMpi, image: Manifest, bound: Mapping[str, Library]) -> Injection:
    """By the rules of any host library, with the `bound` ones counted as the image's."""
    hidden = RDMA_CORE if LIBIBVERBS in bound else ()
    present = {name: each for name, each in image.libraries.items() if not matches(name, hidden)}
    present |= bound
    wanted = Fabric("MPI", libraries=(LIBMPI, *_own_pmi(host)))
    users = {name: library.needs for name, library in present.items()}
    stack = HostStack(host.library.path, host.libraries)
    return Injection(stack, wanted, replace(image, libraries=present), users)
