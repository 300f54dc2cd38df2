"""What ssh, PBS and LSF have in common: each starts one process on one host.

aircask starts its agents that way, all at once, and they start the rest (see launch/hosts).
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from aircask.schedulers.interface import Allocation, Scheduler


class ByHost(Scheduler, ABC):
    task_variable = "AIRCASK_NODE"
    node_variable = "AIRCASK_HOST"
    # Whether `on_host` gives its command our standard input and output. If not, agents call back.
    carries_streams = False
    # A regular expression for the variables that a process keeps as it got them on its own host.
    # It has all others as aircask has them.
    own_variables = "(?!)"

    @abstractmethod
    def on_host(self, host: str, command: Sequence[str]) -> list[str]:
        """Words that start the command there, and last as long as it does."""

    def remedy(self, host: str, said: str) -> str:
        """For what `on_host` said when it failed, if that is a known complaint."""
        return ""

    def over(self, hosts: Mapping[str, int], job_id: str | None = None) -> Allocation:
        """`hosts` has the slots of each, or 0 for as many ranks as fit."""
        tasks = tuple(hosts.values()) if all(hosts.values()) else None
        return Allocation(self, job_id, len(hosts), tasks, hosts=hosts)
