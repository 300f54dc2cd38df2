"""The one Python process on each node. It reads the node, holds its container, and clears up.

It answers requests on its standard input, and ends when that closes. Unasked, it speaks only of
ranks that fail or wait, and of a daemon that does not start.
"""

import logging
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, TypeVar

from aircask.base import signals
from aircask.base.errors import AircaskError
from aircask.base.processes import Done, patience, start
from aircask.base.threads import in_background
from aircask.base.words import one_line
from aircask.formats.fabric import Fabric
from aircask.formats.options import FabricRequest
from aircask.host.new_files import watch_for
from aircask.host.node import Node, Seen, read_node
from aircask.launch import wire
from aircask.launch.container import Container, open_container
from aircask.launch.hosts.arrival import Orders, present_umask
from aircask.launch.scratch import shown_here
from aircask.launch.state import State, write_shell
from aircask.launch.watch import News, Watch, read_reports
from aircask.plan.parts import Bind, Mending, Setting, with_settings
from aircask.schedulers import scheduler_here
from aircask.schedulers.interface import Scheduler

if TYPE_CHECKING:  # a launch has no use for it
    from aircask.launch.scratch.keeper import Keeper

SECONDS_FOR_THE_SIGNAL = 1
# Under Slurm's default KillWait of 30 s, after which nothing can be cleared up.
SECONDS_FOR_RANKS_TO_END = 25
# Under a host's MPI, the plan has seen to those of its functions that programs really use.
LOADER_FAULT = re.compile("not found|undefined symbol(?!: P?MPI)|cannot be preloaded")
HIDDEN = "The host's system folders are hidden in the container; --bind shows others."

Answer = TypeVar("Answer")
log = logging.getLogger("aircask")


class Agent:
    def __init__(self, state: Path, tell: Callable[[News | AircaskError], None]) -> None:
        self._tell = tell
        self._watches: dict[Path, Watch] = {}
        self._stop_awaiting = threading.Event()
        self._state_path = state
        self._state: State | None = None
        self._container: Container | None = None
        self._binds: list[Bind] | None = None
        self._staged: Path | None = None
        self._keeper: Keeper | None = None
        self._canary: subprocess.Popen[bytes] | None = None

    @property
    def container(self) -> Container:
        assert self._container is not None
        return self._container

    @property
    def state(self) -> State:
        self._state = self._state or State(self._state_path)
        return self._state

    def survey(
        self,
        scheduler: Scheduler,
        fabrics: Mapping[str, Fabric],
        request: FabricRequest,
        alone: bool,
    ) -> Node:
        return read_node(*scheduler.this_node(os.environ), fabrics, request, alone)

    def call(self, function: Callable[..., Answer], *arguments: object) -> Answer:
        return function(*arguments)

    def on_scratch(self, method: Callable[..., Answer], *arguments: object) -> Answer:
        """Call a method of this node's `Keeper`."""
        from aircask.launch.scratch.keeper import Keeper

        self._keeper = self._keeper or Keeper(self.state)
        return method(self._keeper, *arguments)

    def claim(self, job: str, cpus: frozenset[int]) -> frozenset[int]:
        return self.state.claim(job, cpus)

    def hold(
        self,
        image: Path,
        folders: Sequence[Bind],
        workdir: Path,
        stage: Path | None,
        libraries: Sequence[Bind],
    ) -> bool:
        """Start the container, unless it is running already. True if ranks will share it."""
        for what, path in (("working directory", workdir), ("image", image)):
            if not path.exists():
                raise AircaskError(
                    f"the {what} {path} is not there", "Keep it on storage that all nodes share."
                )
        if stage and not self._staged:
            if not stage.is_dir():
                raise AircaskError(f"there is no folder {stage} to stage the image in")
            self._staged = self.state.folder_on_disk(stage) / image.name
            shutil.copyfile(image, self._staged)
        binds = [*(bind for bind in folders if Path(bind.source).exists()), *libraries]
        binds = (scratch := shown_here(os.environ)).after(binds)
        if binds != self._binds:
            self._release()
            image = self._staged or image
            options = ["--pwd", str(workdir), *scratch.options]
            self._container = open_container(self.state, image, binds, options)
            self._binds = binds
            scratch.confirm(self.container.shell)
            self.container.refuse_writable([bind.target for bind in folders if bind.read_only])
        return self.container.shared

    def loader_complaint(self, paths: Sequence[str]) -> str:
        """The first thing that the image's loader has against these libraries, or nothing."""
        # What `ldd -r` does, but inside an MPI program: the MPI's plug-ins take symbols from it.
        script = """
            for library; do
                LD_TRACE_LOADED_OBJECTS=1 LD_WARN=1 LD_BIND_NOW=1 LD_PRELOAD=$library \\
                    aircask-probe || exit
            done
        """
        checked = self.container.shell(script, *paths)
        lines = (checked.stdout + checked.stderr).splitlines()
        faults = list(filter(LOADER_FAULT.search, lines))
        if not faults and checked.returncode:
            faults = checked.stderr.splitlines() or ["the loader failed"]
        return " ".join(faults[0].split()) if faults else ""

    def find_program(self, name: str) -> str:
        """As mpirun looks for it: on the PATH, then in the working directory."""
        script = """
            case $1 in */*) ;; *)
                IFS=:
                for folder in $PATH .; do
                    [ -f "$folder/$1" ] && [ -x "$folder/$1" ] && set -- "$folder/$1" && break
                done
            esac
            [ -e "$1" ] || exit 3
            [ -f "$1" ] && [ -x "$1" ] || exit 4
            needs=$(head -c 256 "$1" | LC_ALL=C sed -n '1s/^#![ \t]*\\([^ \t]*\\).*/\\1/p')
            [ -z "$needs" ] || [ -x "$needs" ] || { printf '%s.' "$needs"; exit 5; }
            echo "$1"
        """
        found = self.container.shell(script, name)
        if found.returncode == 3:
            raise AircaskError(
                f"there is no program {name} in the image, on the PATH or in the working directory",
                HIDDEN,
            )
        if found.returncode == 4:
            raise AircaskError(f"{name} is not an executable file", "Check it with `ls -l`.")
        if found.returncode == 5:
            needs = found.stdout.removesuffix(".")
            if needs != needs.rstrip():
                raise AircaskError(f"{name} has Windows line ends", "Convert it with `dos2unix`.")
            raise AircaskError(f"{name} needs {needs}, which is not in the container", HIDDEN)
        if found.returncode:
            raise _not_entered(found)
        path = found.stdout.rstrip("\n")
        return path if path == f"./{name}" else name

    def mendings(self, program: str, mpi_name: str) -> list[Mending]:
        """What must change in the environment, by the rules that the image alone follows too."""
        script = """
            hooks=$1 root= __exported_env__=$(cat)
            mended() { printf '%s\\0' "$1" "$2" "$3" "${4:-}"; }
            . "$hooks/inherited.sh" && mend_inherited "$2" "$3"
        """
        hosts = "".join(f"{k}={v}\n" for k, v in os.environ.items() if "\n" not in v)
        said = self.container.shell(script, self._state_path, program, mpi_name, stdin=hosts)
        if said.returncode:
            raise _not_entered(said)
        found = re.findall(r"(\w+)\0(.*?)\0(.*?)\0(quietly|)\0", said.stdout)
        return [Mending(name, value or None, why, bool(quiet)) for name, value, why, quiet in found]

    def prepare(self, step: Path, files: Mapping[str, str]) -> None:
        step.mkdir()
        for name, text in files.items():
            write_shell(step / name, text)

    def begin(self, step: Path, files: Mapping[str, str], counters: Sequence[str | None]) -> None:
        """From now until `finish`, news of the ranks is told unasked. Each has a counter."""
        self.prepare(step, files)
        os.mkfifo(step / "daemon")
        self._watches[step] = Watch(step, counters, self._tell)

    def await_files(self, files: Sequence[Path]) -> None:
        """Until `finish`, see to it that NFS hides none of them from any node."""
        self._stop_awaiting = watch_for(files)

    def read(self, path: Path) -> str:
        return path.read_text(errors="replace") if path.exists() else ""

    def start_copy(self, step: Path, command: Sequence[str], settings: Sequence[Setting]) -> None:
        """Of hooks/mpirun-node, where no scheduler's step does. `finish` ends it."""
        with (step / "daemon.log").open("w") as said:
            streams = {"stdin": subprocess.DEVNULL, "stdout": said, "stderr": said}
            copy = start(command, env=with_settings(os.environ, settings), **streams)

        def watch() -> None:  # the launcher would wait for ever for a daemon that never came
            if copy.wait() and step in self._watches and not read_reports(step):
                why = one_line(self.read(step / "daemon.log"), 1000) or f"status {copy.returncode}"
                fix = "Check the firewall or security group: the hosts must reach each other."
                self._tell(AircaskError(f"the MPI's daemon did not start: {why}", fix))

        in_background(watch)

    def leave_orders(self, step: Path, command: Sequence[str], settings: Sequence[Setting]) -> Path:
        """For the first copy, which comes by a connection of its own."""
        orders = Orders(command, with_settings(os.environ, settings), "/", present_umask())
        (step / "orders").write_bytes(orders.packed())
        return step / "orders"

    def relayed_commands(self, step: Path) -> dict[str, str]:
        """The daemons that mpirun has asked for so far, by host."""
        return {path.name.removeprefix("for."): path.read_text() for path in step.glob("for.*")}

    def start_daemon(self, step: Path, command: str) -> None:
        # Opened for reading too, and left open: the command then waits for a late reader.
        os.write(os.open(step / "daemon", os.O_RDWR), command.encode())

    def signal_ranks(self, step: Path, number: int, ending: bool) -> None:
        if ending:
            (step / "stop").touch()
        visitors = self.container.visitors()
        reports = read_reports(step).values()
        leaders = {pid for report in reports for pid in (report.shell, report.program)}
        targets = set()  # each once: under srun, all ranks of a node are one process group
        for report in reports:
            # A rank that has ended may have left its id to some other process.
            if not report.ended and (report.program in visitors or not self.container.shared):
                with suppress(ProcessLookupError):
                    group = os.getpgid(report.program)
                    targets.add(-group if group in leaders else report.program)
        for target in targets:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(target, number)

    def finish(self, step: Path) -> Seen:
        """End whatever the step left running."""
        self._stop_awaiting.set()
        seen = self._watches.pop(step).close()
        self.container.kill_visitors()
        return seen

    def take_signals(self, is_under_a_scheduler: bool) -> None:
        """A scheduler's signals to a job are meant for the ranks, whose programs are children.

        Under Slurm's proctrack/cgroup they reach children only with SignalChildrenProcesses, which
        it does not show. So the canary, a child that ends at the first signal, finds out.
        """
        for number in (*signals.ENDING, *signals.PASSED_ON):
            signal.signal(number, self._pass_on)
        signal.signal(signal.SIGTERM, self._end_with_the_job)
        if is_under_a_scheduler:  # after the handlers, or it could inherit a signal as ignored
            command = ["/bin/sh", "-ec", "trap exit HUP INT QUIT TERM USR1 USR2; read -r _"]
            self._canary = start(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)

    def _pass_on(self, number: int, _: object = None) -> None:
        try:
            if self._canary:
                self._canary.wait(SECONDS_FOR_THE_SIGNAL)
        except subprocess.TimeoutExpired:
            for step in self._watches:
                self.signal_ranks(step, number, ending=number == signal.SIGTERM)

    def _end_with_the_job(self, *_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        self._pass_on(signal.SIGTERM)
        deadline = time.monotonic() + SECONDS_FOR_RANKS_TO_END
        while self._container and self._container.visitors() and time.monotonic() < deadline:
            time.sleep(0.05)
        sys.exit(0)

    def close(self) -> None:
        self._release()
        if self._keeper:
            self._keeper.close()
        if self._state:
            self._state.remove()

    def _release(self) -> None:
        if self._container:
            self._container.kill_visitors()
            self._container.close()
            self._container = self._binds = None


def _not_entered(done: Done) -> AircaskError:
    return AircaskError(f"cannot enter the container: {one_line(done.stderr, 2000)}")


def _answer(method: Callable[..., object], arguments: Sequence[object]) -> object:
    try:
        return method(*arguments)
    except AircaskError as error:
        return error
    except OSError as error:
        log.debug("the error arose here", exc_info=True)
        return AircaskError(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _requests(has_hub: bool) -> Iterator[bytes]:
    """Until the input closes, or a hub falls silent: a dead network closes nothing."""
    pieces: list[bytes] = []
    missed = 0
    while missed < wire.BEATS:
        if has_hub and not select.select([0], [], [], patience() / wire.BEATS)[0]:
            missed += 1
            continue
        if not (received := os.read(0, 1 << 16)):
            return
        missed = 0
        *ends, rest = received.split(b"\n")
        for end in ends:
            yield b"".join([*pieces, end])
            pieces = []
        pieces.append(rest)


def main(state: str, task_variable: str = "", hub: str = "") -> None:
    """A scheduler or a hub that has started the agents numbers them in `task_variable`."""
    index = int(os.environ[task_variable]) if task_variable else 0
    speaking = threading.Lock()
    logged: SimpleQueue[logging.LogRecord] = SimpleQueue()  # it goes along with the next answer
    log.setLevel(logging.DEBUG)
    log.addHandler(QueueHandler(logged))

    def reply(serial: int | None, answer: object) -> None:
        with speaking:
            entries = [logged.get().message for _ in range(logged.qsize())]
            for piece in wire.reply_lines(index, (serial, answer, entries)):
                os.write(1, piece)

    agent = Agent(Path(state), tell=lambda news: reply(None, news))
    agent.take_signals(bool(task_variable))
    if task_variable and not hub:  # unasked, since srun passes no input on until all have started
        here = scheduler_here()
        reply(wire.ARRIVED, (os.getenv(here.node_variable), os.getenv(here.nodes_variable, "")))
    try:
        for line in _requests(bool(hub)):
            if not line:
                os.write(1, wire.BEAT)
                continue
            if request := wire.own_part(line, index):
                serial, method, arguments = request
                reply(serial, _answer(getattr(agent, method), arguments))
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        agent.close()
