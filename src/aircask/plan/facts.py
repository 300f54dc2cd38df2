"""All that a plan depends on, apart from the request."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from aircask.formats.fabric import Fabric
from aircask.formats.instance import Instance
from aircask.formats.topology import Machine
from aircask.host.network import Nodes
from aircask.host.node import Node
from aircask.image.reading import Image
from aircask.schedulers.interface import Allocation


@dataclass(frozen=True)
class Facts:
    image: Image
    allocation: Allocation
    nodes: tuple[Node, ...]
    fabrics: Mapping[str, Fabric]
    instances: Mapping[Machine, Instance | None]
    workdir: Path
    folders: Mapping[Path, str]
    environ: Mapping[str, str]
    taken: Mapping[str, frozenset[int]] = field(default_factory=dict)  # by node, other runs' CPUs

    @cached_property
    def networks(self) -> Nodes:
        return {node.name: node.network for node in self.nodes}
