"""Which fabric a run really uses: as a short job before it shows, and then the program itself."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from aircask.base.errors import AircaskError
from aircask.formats.record.seen import (
    Evidence,
    FabricInUse,
    Loaded,
    MpiSeen,
    Origin,
    ProgramSeen,
    Traffic,
)
from aircask.host.mpi import identify
from aircask.host.node import Seen
from aircask.plan.parts import Setting
from aircask.plan.run import NodePlan, Plan

PROBE = "aircask-probe"
# A device whose counter shows half of a transfer carried it: striping leaves the rest to others.
LEAST_SHARE = 0.5
GREETING = re.compile(rf"{PROBE}: rank (\d+) (waits for|has heard from) rank (\d+)\n")


class ProofFailed(AircaskError):
    """Other network libraries might do better."""


def needs_proof(plan: Plan) -> bool:
    """Shared memory with the image's own libraries leaves nothing to find out."""
    return plan.fabric.name != "shm" or "host" in (plan.fabric.netstack.origin, plan.mpi.source)


def as_planned(plan: Plan) -> FabricInUse:
    """What can be said without a probe."""
    fabric = plan.fabric
    # Major and minor, which is all that a loaded libfabric tells.
    release = ".".join(plan.image.manifest.libfabric_version.split(".")[:2])
    own = release if fabric.netstack.origin == "image" else None
    proved = None if fabric.name == "shm" else False
    return FabricInUse(
        fabric.name, fabric.provider, fabric.netstack.origin, own, proved, fabric.description.pml
    )


def plan_proof(plan: Plan, report: Path) -> Plan:
    """The same job with the probe as its program, and one rank for each device in use."""
    nodes = tuple(_one_rank_per_device(node) for node in plan.nodes)
    if len(nodes) == 1 and len(nodes[0].ranks) == 1:
        nodes = (replace(nodes[0], ranks=(plan.nodes[0].ranks * 2)[:2]),)
    hosts = Setting("AIRCASK_NODES", str(len(nodes)), "the probe counts the hosts")
    settings = (*plan.settings, hosts, *plan.mpi.yield_when_idle)
    command = (PROBE, "--proof", "--json", "--output", str(report))
    return replace(plan, command=command, nodes=nodes, settings=settings)


def _one_rank_per_device(node: NodePlan) -> NodePlan:
    ranks = {rank.network.device: rank for rank in reversed(node.ranks)}
    return replace(node, ranks=tuple(reversed(ranks.values())))


def cut_off(proof: Plan, printed: str) -> list[str]:
    """The few nodes that their neighbours never heard from, by the lines of a probe that failed."""
    name_of = [node.name for node in proof.nodes for _ in node.ranks]
    latest = {(int(rank), int(peer)): how for rank, how, peer in GREETING.findall(printed)}
    silent = (ranks for ranks, how in latest.items() if how == "waits for")
    links = {frozenset(name_of[rank] for rank in ranks) for ranks in silent}
    counts = Counter(name for link in links for name in link)
    most = max(counts.values(), default=0)  # a neighbour of such a node has one link that works
    names = [node.name for node in proof.nodes if counts[node.name] == most]
    return names if len(names) <= len(proof.nodes) / 2 else []


def judge_proof(proof: Plan, report: Mapping[str, Any]) -> FabricInUse:
    """Raises if the ranks use something else than was planned."""
    if not report["ok"]:
        raise ProofFailed(f"the check before the run failed: {'; '.join(report['problems'])}")
    fabric, seen = proof.fabric, report["fabrics"]
    # A host's MPI asks for a provider alone, and libfabric adds this layer where it is needed.
    layer = ";ofi_rxm" if proof.mpi.source == "host" else ""
    for key, planned in (("pml", fabric.description.pml), ("provider", fabric.provider)):
        for rank in seen:
            if planned and rank[key] not in (planned, planned + layer):
                raise ProofFailed(
                    f"{fabric.name} needs the {key} {planned}, "
                    f"and the ranks on {rank['host']} use {rank[key] or 'none'}",
                    f"Look for {proof.mpi.name} settings in {proof.mpi.settings_file}.",
                )
    _require_bound_libraries(proof, seen)
    usual, _ = Counter(rank["libfabric_version"] for rank in seen).most_common(1)[0]
    for rank in seen:
        if rank["libfabric_version"] != usual:
            raise ProofFailed(
                f"{rank['host']} loaded libfabric {rank['libfabric_version']}, "
                f"and the other nodes {usual}",
                "Leave that node out, or use --netstack image.",
            )
    in_use = replace(
        as_planned(proof),
        provider=seen[0]["provider"],
        pml=seen[0]["pml"],
        libfabric_version=usual,
        ucx_version=seen[0]["ucx_version"],
    )
    return in_use if fabric.name == "shm" else _with_counters(in_use, proof, report["transfers"])


def _require_bound_libraries(proof: Plan, seen: list[Any]) -> None:
    """That the host's were offered to the loader does not show that it took them."""
    offered = {Path(bind.target).name: bind for node in proof.nodes for bind in node.binds}
    for rank in seen:
        for path in filter(None, (rank["libfabric_path"], rank["ucx_path"])):
            if not (bind := offered.get(Path(path).name)) or path == bind.target:
                continue
            # A host's MPI may reach the same library where it is, by an RPATH.
            if proof.mpi.source != "host" or Path(path).parent != Path(bind.source).parent:
                raise ProofFailed(
                    f"the ranks on {rank['host']} loaded {path} "
                    f"in place of the host's {bind.source}",
                    "Look for a folder ahead of it in APPTAINERENV_LD_LIBRARY_PATH, "
                    "or use --netstack image.",
                )


def _with_counters(in_use: FabricInUse, proof: Plan, transfers: list[Any]) -> FabricInUse:
    by_rank = {transfer["rank"]: transfer for transfer in transfers}
    ranks = [(node, rank.network) for node in proof.nodes for rank in node.ranks]
    evidence = []
    doubt = None
    for number, (node, network) in enumerate(ranks):
        transfer = by_rank.get(number, {})
        if transfer.get("before") is None or transfer.get("after") is None:
            doubt = doubt or f"{network.device} on {node.name} has no counter that can be read"
            continue
        rise, sent = transfer["after"] - transfer["before"], transfer["bytes"]
        evidence.append(Evidence(node.name, network.device, network.counter, sent, rise))
        if rise * network.bytes_per_count >= sent * LEAST_SHARE:
            continue
        missed = f"{node.name} sent {sent:,} bytes, and {network.counter} rose by only {rise:,}"
        if len(proof.nodes) == 1:
            doubt = "on one node the traffic need not pass through the device"
        elif proof.fabric.name == "tcp":
            doubt = doubt or missed
        else:
            raise ProofFailed(
                f"the traffic did not go over {proof.fabric.name}: {missed}",
                "`aircask doctor` checks the adapter; --fabric tcp accepts the slow path.",
            )
    return replace(
        in_use,
        proved=doubt is None,
        devices=tuple(sorted({network.device for _, network in ranks if network.device})),
        evidence=tuple(evidence),
        doubt=doubt,
    )


def describe(in_use: FabricInUse) -> str:
    """The fabric in a few words, for the one line that the user sees."""
    words = in_use.name
    if in_use.devices:
        words += f" on {', '.join(in_use.devices)}"
    if in_use.pml == "ucx":
        words += f" through the {in_use.netstack}'s UCX {in_use.ucx_version}"
    elif in_use.provider:
        words += f" through the {in_use.netstack}'s libfabric {in_use.libfabric_version}"
        words += f" ({in_use.provider})"
    if in_use.proved:
        return f"{words}, proved by the counters"
    return f"{words}, not proved: {in_use.doubt}" if in_use.doubt else words


def program_seen(plan: Plan, seen: Sequence[Seen]) -> ProgramSeen:
    if not seen:
        return ProgramSeen(unseen="the nodes were lost before they told what the program loaded")
    in_image = {library.path for library in plan.image.manifest.libraries.values()}
    counts: Counter[tuple[str, str, Origin]] = Counter()
    traffic = []
    for node, own in zip(plan.nodes, seen, strict=True):
        for (kind, path), ranks in own.loaded.items():
            counts[kind, *_origin(path, node, in_image)] += len(ranks)
        devices = {rank.network.counter: rank.network.device for rank in node.ranks}
        traffic += [
            Traffic(node.name, devices[counter], counter, rise)
            for counter, rise in sorted(own.carried.items())
        ]
    unseen = None
    if not all(own.watched for own in seen):
        unseen = (
            "the image is too old to show which MPI the program starts, or to end one that hangs "
            "in MPI_Init; build it again"
        )
    libraries = tuple(Loaded(*key, ranks) for key, ranks in sorted(counts.items()))
    return ProgramSeen(libraries, tuple(traffic), unseen)


def mpi_seen(plan: Plan, seen: Sequence[Seen]) -> MpiSeen | None:
    """None unless ranks started MPI, and all that did had the same."""
    found = set()
    for node, own in zip(plan.nodes, seen, strict=False):
        for path, said in own.mpis:
            name, version = identify(said)
            if node.host_mpi and any(path == bind.target for bind in node.binds):
                found.add(MpiSeen(name or "unknown", version, "host", node.host_mpi.sha256))
            else:
                found.add(MpiSeen(name or "unknown", version, "image"))
    return found.pop() if len(found) == 1 else None


def _origin(path: str, node: NodePlan, in_image: set[str]) -> tuple[str, Origin]:
    for bind in node.binds:
        if path in (bind.target, bind.source):
            return bind.source, "host"
    return path, "image" if path in in_image else "other"


def corrected(in_use: FabricInUse, seen: ProgramSeen) -> FabricInUse:
    """The proof says nothing of a program that loaded another network library than the probe."""
    kind = "ucx" if in_use.pml == "ucx" else "libfabric"
    matters = in_use.provider or kind == "ucx" or in_use.netstack == "host"
    for library in seen.libraries:
        if matters and library.kind == kind and library.origin != in_use.netstack:
            return replace(
                in_use,
                netstack=library.origin,
                libfabric_version=None,
                ucx_version=None,
                proved=False,
                doubt=f"the program loaded {library.path}, not the {in_use.netstack}'s {kind}",
            )
    return in_use
