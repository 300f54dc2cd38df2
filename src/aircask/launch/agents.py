"""The launching side's hold on the agents, one on each node of the run."""

import logging
import os
import re
import select
import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import closing, contextmanager, suppress
from itertools import count, filterfalse
from pathlib import Path
from typing import Any, TypeVar

from aircask.base import processes
from aircask.base.errors import AircaskError, tolerated
from aircask.base.output import say
from aircask.base.words import some
from aircask.formats.view import prefix_for_steps
from aircask.launch import parcel, wire
from aircask.launch.agent import Agent
from aircask.launch.hosts.starting import SHARE_IT
from aircask.launch.state import new_state_path
from aircask.launch.watch import News
from aircask.schedulers import without_inherited_step
from aircask.schedulers.interface import Allocation

SECONDS_BEHIND = 30  # after which a node is said to keep the others waiting
SECONDS_AFTER_A_WAIT = 10
# For all nodes, and for the others where one has fallen silent.
SECONDS_TO_CLEAR_UP, SECONDS_FOR_THE_REST = 40, 5

Answer = TypeVar("Answer")
log = logging.getLogger(__name__)


class AgentsLost(AircaskError):
    pass


class Agents:
    def __init__(
        self, allocation: Allocation, nodes: int, with_pmix: bool, may_pack: bool = False
    ) -> None:
        """Without `may_pack`, nothing is written to the cache."""
        self.state = new_state_path()
        self.hosts = list(allocation.hosts)[:nodes]  # where a hub starts the agents
        self.names = self.hosts or [f"node {index + 1} of {nodes}" for index in range(nodes)]
        self.loss: AgentsLost | None = None  # as soon as the hub has told of one
        self._unnamed = set() if self.hosts else set(range(nodes))
        self._all_listed = ""  # in the scheduler's own way
        self._scheduler = scheduler = allocation.scheduler
        starter = scheduler.for_agents(nodes, with_pmix)
        self._is_remote = bool(starter or self.hosts)
        self._patience = processes.patience()
        self._serial = 0
        self._paths = count(1)
        self._news: list[tuple[int, News | AircaskError]] = []
        self._replies = wire.Replies()
        self._seconds_to_clear_up = min(self._patience, SECONDS_TO_CLEAR_UP)
        command = [*parcel.command_for(Agent.__module__, may_pack), str(self.state)]
        if self._is_remote:
            command = [*starter, *prefix_for_steps(), *command, scheduler.task_variable]
        (their_input, self._input), (self._output, their_output) = os.pipe(), os.pipe()
        with tempfile.TemporaryFile() as errors:
            self._errors = os.dup(errors.fileno())
        self._pid = processes.start(
            [*processes.PYTHON, "aircask.launch.hosts.hub"] if self.hosts else command,
            stdin=their_input,
            stdout=their_output,
            stderr=self._errors,
            env=without_inherited_step(os.environ),
            # So that Ctrl-C leaves them to clear up. PBS knows a job's processes by their session.
            **({"process_group": 0} if self.hosts else {"start_new_session": True}),
        ).pid
        os.close(their_input)
        os.close(their_output)
        if self.hosts:
            self._write(wire.encode((scheduler, self.hosts, [*command, "hub"])))

    def _write(self, *lines: bytes) -> None:
        # If they have gone, the end of their output tells more than a broken pipe.
        with suppress(BrokenPipeError), open(self._input, "wb", closefd=False) as requests:
            requests.writelines(line + b"\n" for line in lines)

    def ask_all(self, method: Callable[..., Answer], *arguments: object) -> list[Answer]:
        return self.ask_each(method, [arguments] * len(self.names))

    def ask_each(self, method: Callable[..., Answer], arguments: list[Any]) -> list[Answer]:
        return self.ask(method, dict(enumerate(arguments)))

    def ask(
        self, method: Callable[..., Answer], arguments: Mapping[int, Sequence[object]]
    ) -> list[Answer]:
        """Call a method of `Agent` on the nodes with these indexes, each with its arguments."""
        self._serial += 1

        if self.loss:
            raise self.loss
        asked = (self._serial, method.__name__)
        if self.hosts:  # the hub gives each its own
            lines = (b"%d %s" % (i, wire.request(*asked, {i: own})) for i, own in arguments.items())
            self._write(*lines)
        else:
            self._write(wire.request(*asked, arguments))

        answers = self._answers_of(arguments.keys())
        for index in arguments:
            if isinstance(error := answers[index], AircaskError):
                where = f"on {self.names[index]}, " if self._is_remote else ""
                raise type(error)(where + error.message, error.fix)
        return [answers[index] for index in arguments]

    def _answers_of(self, asked: Set[int]) -> dict[int, Any]:
        answers: dict[int, Any] = {}
        deadline = time.monotonic() + self._patience
        has_said = False
        while len(answers) < len(asked):
            are_few_left = len(answers) >= len(asked) / 2 and not has_said
            soon = time.monotonic() + SECONDS_BEHIND if are_few_left else deadline
            received = self._read(min(soon, deadline))
            if received is None and soon < deadline:
                say(f"waiting for {self._named(asked - answers.keys())}; the others are ready")
                has_said = True
            elif received is None:
                self._seconds_to_clear_up = min(self._patience, SECONDS_FOR_THE_REST)
                raise AircaskError(
                    f"no answer from {self._named(asked - answers.keys())} in {self._patience:g} s",
                    "Look for a hung file system there, or raise AIRCASK_TIMEOUT.",
                )
            elif not received:
                raise self._lost()
            else:
                answers |= self._answers_in(received)
            if self.loss:
                raise self.loss
        return answers

    def _named(self, silent: Set[int]) -> str:
        """Those that have never spoken are known by their absence, and hold the others up."""
        if self._unnamed and self._all_listed:
            present = set(self.names)
            listed = self._scheduler.names_in(self._all_listed)
            if absent := [name for name in listed if name not in present]:
                return some(absent)
        return some([self.names[index] for index in sorted(silent)])

    @contextmanager
    def impatient(self) -> Iterator[None]:
        """For what follows a wait that was in vain: the same node may hold this up too."""
        usual, self._patience = self._patience, min(self._patience, SECONDS_AFTER_A_WAIT)
        try:
            yield
        finally:
            self._patience = usual

    def has_program(self, path: str) -> bool:
        with suppress(AircaskError):
            return bool(self.ask(Agent.find_program, {0: (path,)}))
        return False

    def hosts_apart(self, folder: Path) -> list[str]:
        """Those that do not see a file made here. NFS can remember nothing of a new name."""
        # Where nothing can be written, no result can go astray.
        with tolerated(OSError), tempfile.NamedTemporaryFile(prefix=".aircask-", dir=folder) as new:
            seen = self.ask_all(Agent.call, os.path.exists, new.name)
            return [host for host, sees in zip(self.hosts, seen, strict=True) if not sees]
        return []

    def new_path(self, stem: str) -> Path:
        """For a file or folder on each node, which is removed with the run."""
        return self.state / f"{stem}-{next(self._paths)}"

    def news(self) -> list[tuple[int, News | AircaskError]]:
        """What the nodes with these indexes have told since the last call. Does not wait."""
        while received := self._read(deadline=0):
            self._answers_in(received)
        told, self._news = self._news, []
        return told

    def _answers_in(self, received: bytes) -> dict[int, Any]:
        answers = {}
        for index, (serial, answer, logged) in self._replies.feed(received):
            for entry in logged:
                log.debug("on %s: %s", self.names[index], entry)
            if index == len(self.names):  # the hub's own word
                self.loss = AgentsLost(answer.message, answer.fix)
            elif serial == wire.ARRIVED:
                name, self._all_listed = answer
                self.names[index] = name or self.names[index]
                self._unnamed.discard(index)
            elif serial is None:
                self._news.append((index, answer))
            elif serial == self._serial:  # not the late answer to an interrupted question
                answers[index] = answer
        return answers

    def _read(self, deadline: float) -> bytes | None:
        """None when the time is up, and nothing when the agents have ended."""
        ready, _, _ = select.select([self._output], [], [], max(0, deadline - time.monotonic()))
        return os.read(self._output, 1 << 16) if ready else None

    def _lost(self) -> AgentsLost:
        lines = os.pread(self._errors, 1 << 20, 0).decode(errors="replace").strip().splitlines()
        log.debug("the agents' step said:\n%s", "\n".join(lines))
        lines[1:] = filterfalse(re.compile(self._scheduler.aftermath).search, lines[1:])
        said = " / ".join(lines if len(lines) < 5 else [*lines[:2], *lines[-2:]])
        missing = any(sign in said for sign in ("execve", "No module named", "can't open file"))
        return AgentsLost(
            f"aircask's process on a node ended early: {said or 'it gave no reason'}",
            SHARE_IT if missing else "",
        )

    def close(self) -> None:
        """Returns when the nodes have been cleared up."""
        os.close(self._input)
        deadline = time.monotonic() + self._seconds_to_clear_up
        while received := self._read(deadline):
            pass
        if received is None:
            os.kill(self._pid, signal.SIGTERM)
        os.close(self._output)
        os.close(self._errors)


def on_nodes(
    allocation: Allocation, nodes: int, function: Callable[..., Answer], *arguments: object
) -> list[Answer]:
    """Its answer on each of the first nodes, where there is no run."""
    with closing(Agents(allocation, nodes, with_pmix=False)) as agents:
        return agents.ask_all(Agent.call, function, *arguments)
