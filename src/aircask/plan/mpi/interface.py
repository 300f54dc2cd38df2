"""What aircask asks of an MPI: its variables, its own launcher, and its collectives."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from aircask.base.words import size
from aircask.formats.fabric import Fabric
from aircask.plan.parts import Setting


class Algorithm(NamedTuple):
    """Number 0 leaves the choice to the MPI."""

    number: int = 0
    fanout: int = 0
    segment_bytes: int = 0


class Rule(NamedTuple):
    """It holds up to the next rule's size."""

    from_bytes: int
    algorithm: Algorithm


class Collective(NamedTuple):
    name: str  # in the MPI's parameters
    number: int  # in its rules files
    algorithms: tuple[str, ...]  # by number, from 1
    # Those that are right for every legal program. No other is tried, or applied unasked.
    safe: tuple[Algorithm, ...]


Rules = Mapping[str, Sequence[Rule]]  # by operation


@dataclass(frozen=True)
class Mpi(ABC):
    version: str
    library: str = ""  # its path in the image

    name: ClassVar[str]  # for people
    key: ClassVar[str]  # its name in a manifest, and that of its table in a fabric's file
    soname: ClassVar[str]  # a regular expression
    source: ClassVar[str] = "image"  # or host
    starts_under_mpirun: ClassVar[bool] = True  # the image's
    launchers: ClassVar[tuple[str, ...]]  # every name of its own launcher
    settings_file: ClassVar[str]  # where a user may have set its parameters for good
    pmi: ClassVar[str]  # what a scheduler must offer to start its ranks: pmix or pmi2

    local_rank_variable: ClassVar[str]  # under its own launcher
    included_interfaces_variable: ClassVar[str] = ""  # of a TCP transport of its own
    excluded_interfaces_variable: ClassVar[str] = ""
    collectives_variable: ClassVar[str]  # hooks/inherited.sh sets it where sums must be steady
    yield_when_idle: ClassVar[tuple[Setting, ...]] = ()

    # The rest, and `tuning`, only for an MPI that can be tuned.
    collectives: ClassVar[Mapping[str, Collective]] = {}  # by operation
    choosable_algorithms: ClassVar[Setting]  # lets the probe try one after another
    if_no_algorithm_runs: ClassVar[str]  # remedies, for `aircask tune`
    if_rules_are_ignored: ClassVar[str]

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @abstractmethod
    def require_support(self, fabric: Fabric) -> None:
        """The fabric's file must leave this MPI one transport, which the ranks can report."""

    @abstractmethod
    def rank_settings(self, folder: Path) -> list[Setting]:
        """Those of every run. Files that could outlast the ranks belong in `folder`."""

    @abstractmethod
    def launcher_command(
        self, ranks_by_host: Sequence[tuple[str, int]], address: str, relay: Sequence[str]
    ) -> list[str]:
        """Up to the program. It must number the ranks host by host, and bind none.

        It runs on the first host, which the others reach at `address`. These words, or its
        settings, make it call `sh RELAY...` in place of ssh.
        """

    @abstractmethod
    def launcher_settings(self, relay: Sequence[str], folder: Path) -> list[Setting]:
        """Those of the launcher and its daemons. They keep its own files in `folder`."""

    def tuning(
        self, rules: Rules, ranks: int, folder: Path
    ) -> tuple[dict[str, str], tuple[Setting, ...]]:
        """Files for `folder` on every node, and the variables that make the ranks obey them."""
        raise NotImplementedError

    @property
    def algorithm_counts(self) -> dict[str, int]:
        return {operation: len(one.algorithms) for operation, one in self.collectives.items()}

    def is_safe(self, operation: str, algorithm: Algorithm) -> bool:
        numbers = {each.number for each in self.collectives[operation].safe}
        is_cut_up = operation == "broadcast" and algorithm.segment_bytes > 0
        return algorithm.number == 0 or (algorithm.number in numbers and not is_cut_up)

    def safe_rules(self, rules: Rules) -> Rules:
        """Where a rule's algorithm is not safe, the choice goes back to the MPI."""
        return {
            operation: [
                Rule(start, algorithm if self.is_safe(operation, algorithm) else Algorithm())
                for start, algorithm in own
            ]
            for operation, own in rules.items()
        }

    def describe(self, operation: str, algorithm: Algorithm) -> str:
        names = dict(enumerate(("default", *self.collectives[operation].algorithms)))
        name = names.get(algorithm.number, f"algorithm {algorithm.number}")
        return f"{name}, {size(algorithm.segment_bytes)}" if algorithm.segment_bytes else name
