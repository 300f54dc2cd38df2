"""Nodes of 96 cores with EFA, and the plan of a run on them."""

import json
from dataclasses import replace
from pathlib import Path

import archspec.cpu
from aircask.formats.fabric.files import load_fabrics
from aircask.formats.instance import find_instance, machine_of
from aircask.formats.manifest import parse_manifest
from aircask.formats.options import RunRequest
from aircask.host.network import Adapter, Interface, NodeNetwork
from aircask.host.node import Node
from aircask.image.reading import Image
from aircask.plan.facts import Facts
from aircask.plan.run import nodes_to_use, plan_run
from aircask.schedulers.interface import Allocation
from aircask.schedulers.slurm import SCHEDULER as SLURM

MANIFEST = {
    "format": 1,
    "name": "mpi",
    "stack": "spack",
    "target": "x86_64_v3",
    "architecture": "x86_64",
    "glibc": "2.41",
    "publishable": True,
    "mpi": {"version": "5.0.7", "needs": {}},
    "libfabric": {"version": "2.1.0", "providers": ["efa", "tcp", "ofi_rxm"]},
    "libraries": {},
}
IMAGE = Image(Path("/mpi.sif"), "0" * 64, parse_manifest(json.dumps(MANIFEST), "mpi.sif"))
HPC6A = machine_of(find_instance("hpc6a.48xlarge"))
FEATURES = frozenset({*archspec.cpu.TARGETS["x86_64_v3"].features, "pni"})
FABRICS = load_fabrics()


def node(number, adapters=1, **changes):
    counter = "ports/{port}/hw_counters/tx_bytes"
    efa = tuple(
        Adapter(
            f"efa{i}", 1, "infiniband", "efa", "1d0f:efa1", "ACTIVE", "", 3 * i, "", {counter: "c"}
        )
        for i in range(adapters)
    )
    ethernet = Interface(
        "eth0", True, (f"10.0.{number >> 8}.{number & 255}/16",), default_route=True
    )
    network = NodeNetwork(efa, (ethernet,))
    name = f"n{number}"
    return replace(
        Node(name, name, "x86_64", FEATURES, HPC6A, network, None, None, ("native",)), **changes
    )


def plan(nodes=None, tasks=None, cpus_per_task=None, environ=None, taken=None, **asked):
    nodes = tuple(nodes or (node(1), node(2)))
    allocation = Allocation(SLURM, "1", len(nodes), tasks, cpus_per_task, ("pmi2", "pmix"))
    request = RunRequest("mpi.sif", ("gchp",), **asked)
    nodes = nodes[: nodes_to_use(request, allocation)]
    instances = {each.machine: None for each in nodes}
    facts = Facts(IMAGE, allocation, nodes, FABRICS, instances, Path("/fsx"), {}, environ or {})
    return plan_run(request, replace(facts, taken=taken or {}), {})
