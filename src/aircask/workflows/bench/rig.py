"""Containers that stand ready on the allocation, for one measuring launch after another."""

import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from aircask.base.aside import move_aside
from aircask.base.errors import AircaskError, InputError
from aircask.base.output import say
from aircask.base.paths import write_atomically
from aircask.base.processes import patience
from aircask.formats.options import RunRequest
from aircask.image.reading import open_image
from aircask.launch.agent import Agent
from aircask.launch.session import Session, open_session
from aircask.launch.step import quoted, run_quietly
from aircask.launch.tuning import Tuning
from aircask.plan.parts import Setting
from aircask.plan.proof import PROBE
from aircask.plan.run import Plan
from aircask.schedulers import allocation_here

CHECK_THE_FABRIC = "Do not use this fabric until the cluster's administrator has checked it."

# Launches differ more than the samples of one. By chance, one of two equal MPIs or folders has its
# worst round above the other's best once in 126 times.
ROUNDS = 5

Row = dict[str, Any]
T = TypeVar("T")


class OldProbe(AircaskError):
    pass


class Failed(AircaskError):
    """A program has ended by itself, with an error."""


class Rig:
    def __init__(self, session: Session) -> None:
        self.fabric = session.fabric_in_use()
        self._session, self.plan, self.agents = session, session.plan, session.agents
        self.name = f"{self.plan.mpi}{' (host)' * (self.plan.mpi.source == 'host')}"

    def show(self, folders: Mapping[Path, str]) -> None:
        self._session.show(folders)
        self.plan = self._session.plan

    def with_settings(self, *settings: Setting) -> Plan:
        return replace(self.plan, settings=(*self.plan.settings, *settings))

    def with_tuning(self, tuning: Tuning) -> Plan:
        return tuning.applied_to(self.plan, self.agents)

    def run(self, plan: Plan, command: list[str], seconds: float) -> str:
        """Returns what the ranks printed. `seconds` is what they should need."""
        name, limit = Path(command[0]).name, 3 * seconds + patience()
        outcome, printed = run_quietly(self.agents, replace(plan, command=tuple(command)), limit)
        if outcome.timed_out:
            raise AircaskError(
                f"{name} had not ended after {limit:.0f} s",
                "Look for a hung node, or raise AIRCASK_TIMEOUT.",
            )
        if "--measure is not an option" in printed or "is not a test" in printed:
            raise OldProbe(
                f"the {PROBE} in {plan.image.path} is too old for this", "Build the image again."
            )
        if outcome.status:
            said = quoted(printed.splitlines()[-40:])
            raise Failed(f"{name} failed with status {outcome.status}:{said}")
        return printed

    def measure(
        self, plan: Plan, sizes: Mapping[str, Iterable[int]], seconds: float, *more: str
    ) -> list[Row]:
        """`sizes` is by test. Returns the probe's lines, which docs/programs.md describes."""
        # In a file, since MPI and the launcher write their warnings anywhere.
        file = self.agents.new_path("measured")
        command = [PROBE]
        for test, own in sizes.items():
            command += ["--measure", test, "--sizes", ",".join(map(str, own))]
        command += ["--seconds", f"{seconds:g}", "--output", str(file), *more]
        self.run(plan, command, seconds)
        text = "".join(self.agents.ask_all(Agent.read, file))
        return [json.loads(line) for line in text.split("\n")[1:-1]]


@contextmanager
def open_rig(request: RunRequest, claims_cores: bool = True) -> Iterator[Rig]:
    request, image = replace(request, command=(PROBE,)), open_image(request.image)
    allocation = allocation_here(request.hostfile)
    with open_session(request, image, allocation, is_trial=not claims_cores) as session:
        if session.plan.ranks < 2:
            raise InputError("there is one rank, and nothing to measure", "Ask for two or more.")
        yield Rig(session)


@contextmanager
def open_rigs(requests: Sequence[RunRequest]) -> Iterator[list[Rig]]:
    """They take turns on the cores that the first has claimed."""
    with ExitStack() as stack:
        rigs = [stack.enter_context(open_rig(one, one is requests[0])) for one in requests]
        for rig in rigs[1:]:
            if _cpus(rig.plan) != _cpus(rigs[0].plan):
                raise AircaskError(
                    "another `aircask run` has some cores, so the MPIs would not get the same ones",
                    "Compare them when it has ended.",
                )
            for note in rig.plan.notes:
                if note not in rigs[0].plan.notes:
                    say(f"{rig.name}: {note}")
        yield rigs


def _cpus(plan: Plan) -> list[object]:
    return [(node.name, rank.place.cpus) for node in plan.nodes for rank in node.ranks]


def in_turns(entrants: Sequence[T], remark: str = "") -> Iterator[T]:
    """Each round starts with another, so that a drifting machine favours none."""
    for done in range(ROUNDS):
        say(f"round {done + 1} of {ROUNDS}{remark}")
        for turn in range(len(entrants)):
            yield entrants[(done + turn) % len(entrants)]


def rounded(value: float) -> float:
    return float(f"{value:.5g}")


def check_writable(path: Path, make_folder: bool = False) -> None:
    """Before the time is spent."""
    try:
        if make_folder:
            path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not an ordinary file", "Name one with --output.")
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        problem = f"cannot write {path}: {error.strerror}"
        raise InputError(problem, "Name another file with --output.") from None


def save(path: Path, result: Mapping[str, Any]) -> None:
    move_aside(path)
    write_atomically(path, json.dumps(result, indent=2) + "\n")
