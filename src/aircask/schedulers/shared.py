"""What several queues need: asking their programs, and finding the CPUs that they count."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from aircask.base.processes import Done, TimedOut, ask
from aircask.formats.topology import Machine

SUBMIT_AGAIN = "Submit it again, and it goes on from its last checkpoint."


def ask_queue(*command: str | Path, **how: Any) -> Done:
    """A program that is missing, or does not answer, counts as one that failed."""
    try:
        return ask(command, **how)
    except (OSError, TimedOut) as error:
        return Done(command, 1, "", str(error))


def complaint(said: Done) -> str:
    before_usage = re.split(r"(?i)\nusage:", said.stderr)[0]
    lines = (re.sub(r"^\w+: (error: )?", "", line) for line in before_usage.splitlines())
    return "; ".join(filter(None, lines)) or f"status {said.returncode}"


def linux_ids(machine: Machine, ids: Collection[int], total: int) -> frozenset[int]:
    """A scheduler counts along the machine, and may have been told of more CPUs or of fewer."""
    cpus = [cpu for core in machine.cores for cpu in core.cpus]
    if total > len(cpus):
        return frozenset(cpus[number * len(cpus) // total] for number in ids if number < total)
    return frozenset(cpu for index, cpu in enumerate(cpus) if index * total // len(cpus) in ids)


def is_unconfined(machine: Machine) -> bool:
    return len(machine.allowed_cpus) == sum(len(core.cpus) for core in machine.cores)
