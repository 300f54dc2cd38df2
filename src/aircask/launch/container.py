"""One container per node, held open by an idle shell, which every rank enters.

That starts Apptainer once and not once per rank, and gives the ranks one user namespace, without
which they cannot copy directly between each other's memory.
"""

import csv
import io
import logging
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from aircask.base import processes
from aircask.base.errors import AircaskError, tolerated
from aircask.formats.view import prefix_for_steps
from aircask.image.runtime import BINARY_PATH, Runtime, read_runtime
from aircask.launch.state import State, write_shell
from aircask.plan.parts import INJECTED, Bind, Setting, shell_lines, with_settings

DEAF = "trap '' HUP INT QUIT TERM USR1 USR2"
ISOLATING_OPTIONS = re.compile(
    r"(APPTAINER|SINGULARITY)_(CONTAIN|CONTAINALL|CLEANENV|COMPAT|FAKEROOT|OCI|SHARENS"
    r"|(UNSHARE_)?(PID|IPC|NET|UTS))"
)
CONFIGURATION = "APPTAINER_CONFIG_FILE"
# It ends when its input closes, so it cannot outlive the agent, however that dies. A first line
# tells it that it is in a container. If no second comes, the agent was killed, and so it kills the
# visitors itself.
HOLDER = f"""{DEAF}; echo $$
read -r _ || exit
read -r _ && exit
read -r _ _ _ _ _ own _ </proc/$$/stat
for p in /proc/[0-9]*; do
    [ $p/ns/mnt -ef /proc/$$/ns/mnt ] && read -r _ _ _ _ _ session _ <$p/stat &&
        [ "$session" != "$own" ] && kill -s KILL "${{p#/proc/}}"
done"""
# Apptainer changes these for the sake of interactive shells.
KEPT_AS_THE_USER_HAS_THEM = {"HOME", "PWD", "OLDPWD", "SHLVL", "PS1", "PROMPT_COMMAND", "_"}
SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")

log = logging.getLogger(__name__)


class Start:
    """The command and the variables with which the runtime starts it."""

    def __init__(
        self, runtime: Runtime, state: State, image: Path, binds: Sequence[Bind], options: list[str]
    ) -> None:
        self.runtime, self.state, self.image = runtime, state.path, image
        self.command = [*runtime.exec_command(), *options]
        memory = str(state.path.parent)
        for bind in (Bind(memory, memory, "the run's own files"), *binds):
            self.command += ["--mount", mount_option(bind)]

        isolating = filter(ISOLATING_OPTIONS.fullmatch, os.environ)
        self.settings = [
            *(Setting(name, None, "it would cut the ranks off") for name in isolating),
            Setting("AIRCASK_RANKS", "0", "tells the image's own hook that the planning is done"),
            *_for_the_inside(runtime, binds),
            *_for_mounting(runtime, state),
        ]
        self.environ = with_settings(os.environ, self.settings)


def _for_the_inside(runtime: Runtime, binds: Sequence[Bind]) -> Iterator[Setting]:
    """The variables that the runtime sets in the container, under the prefix that it reads."""
    own = "APPTAINERENV_" if runtime.name == "apptainer" else "SINGULARITYENV_"
    inside = {}
    for prefix in sorted(("APPTAINERENV_", "SINGULARITYENV_"), key=own.__eq__):
        for name, value in os.environ.items():
            if name.startswith(prefix):
                inside[name.removeprefix(prefix)] = value
                yield Setting(name, None, "given again below")
    if any(bind.target.startswith(INJECTED) for bind in binds):
        # Left unset, Apptainer 1.5 fills this with the image's system folders, which then outrank
        # the host's libraries and every RUNPATH. The runtime expands the image's own value.
        rest = inside.get("LD_LIBRARY_PATH") or "$LD_LIBRARY_PATH"
        inside["LD_LIBRARY_PATH"] = f"{INJECTED}:{rest}"
    for name, value in inside.items():
        yield Setting(own + name, value, "for the container only")


def _for_mounting(runtime: Runtime, state: State) -> Iterator[Setting]:
    if runtime.unpacks:
        chosen = os.environ.get("APPTAINER_TMPDIR") or os.environ.get("SINGULARITY_TMPDIR")
        folder = state.folder_on_disk(Path(chosen) if chosen else None)
        for name in ("APPTAINER_TMPDIR", "SINGULARITY_TMPDIR"):
            yield Setting(name, str(folder), "the unpacked image is removed with the run")
    elif runtime.fuse_server and not runtime.kernel_mounts:
        yield from _shielding(runtime.fuse_server, runtime.configuration, state.path / "bin")


def _shielding(server: Path, configuration: Path | None, folder: Path) -> Iterator[Setting]:
    """Slurm signals every process of a job, and the image vanishes if its FUSE server dies.

    Apptainer resets inherited signal masks, so it is led to a script that ignores the signals.
    """
    reason = "the FUSE server must outlive signals"
    folder.mkdir(exist_ok=True)
    write_shell(folder / server.name, f'#!/bin/sh\n{DEAF}\nexec {shlex.quote(str(server))} "$@"\n')
    (folder / server.name).chmod(0o700)
    yield Setting("PATH", f"{folder}:{os.environ.get('PATH', os.defpath)}", reason)
    if configuration:
        # Apptainer's own packages bundle a server, which it looks for ahead of the PATH.
        text = os.fsdecode(Path(os.environ.get(CONFIGURATION) or configuration).read_bytes())
        sites = re.search(r"(?m)^\s*binary path\s*=[ \t]*(\S.*)", text)
        first = f"binary path = {folder}:{sites[1] if sites else BINARY_PATH}\n"  # the first counts
        write_shell(folder / configuration.name, first + text)
        yield Setting(CONFIGURATION, str(folder / configuration.name), reason)


def mount_option(bind: Bind) -> str:
    """The value of --mount, which unlike --bind can carry commas and colons: it is read as CSV."""
    fields = ["type=bind", f"source={bind.source}", f"destination={bind.target}"]
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(fields + ["ro"] * bind.read_only)
    return text.getvalue()


class Container:
    def __init__(self, start: Start) -> None:
        self._state, runtime = start.state, start.runtime
        self._pid = self._hold(start)
        self._mounts = _namespace(self._pid, "mnt")
        self._opened = ExitStack()
        # Whatever is in this namespace will be killed, so it must be the container's and no other.
        if _session(self._pid) != self._holder.pid or self._mounts == _namespace("self", "mnt"):
            self.close()
            raise AircaskError(
                f"{runtime.program} hides the container's processes, or starts no container",
                "If it is a wrapper that adds --pid or --containall, set AIRCASK_APPTAINER to the "
                "program itself.",
            )
        if self._mounts:
            # While it is open, its number cannot pass to another, even if the container dies.
            self._opened.callback(os.close, os.open(f"/proc/{self._pid}/ns/mnt", os.O_RDONLY))
            self._tell_holder()
            self._opened.callback(self._tell_holder)

        changes = shell_lines(self._changes_to(start.environ))
        nsenter = self._nsenter(runtime)
        self.shared = nsenter is not None
        if nsenter:
            lines = [*changes, f'exec {shlex.join(nsenter)} "$@"']
        else:
            # The ranks use the holder's unpacked copy, if there is one, and make no more.
            held = runtime.unpacks and environment_of(self._pid).get("SINGULARITY_CONTAINER")
            again = shlex.join([*prefix_for_steps(), *start.command, held or str(start.image)])
            lines = [*shell_lines(start.settings), f'exec {again} "$@"']
        # `sh enter COMMAND...` runs a command in the container.
        for name, script in (("environment", changes), ("enter", lines)):
            write_shell(self._state / name, "\n".join([*script, ""]))

    def _hold(self, start: Start) -> int:
        errors = self._state / "apptainer.log"
        with errors.open("w") as stream:
            self._holder = processes.start(
                [*start.command, start.image, "/bin/sh", "-c", HOLDER],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stream,
                env=start.environ,
                start_new_session=True,
            )
        try:
            for line in self._holder.stdout or ():
                if line.strip().isdigit():
                    return int(line)
        except BaseException:  # a runtime that hangs does not notice that its input has closed
            processes.end_group(self._holder)
            raise
        self._holder.communicate()
        said = errors.read_text(errors="replace")
        log.debug("the container did not start: %s", said)
        raise start.runtime.explain_failure(start.image, said)

    def _tell_holder(self) -> None:
        assert self._holder.stdin
        with suppress(BrokenPipeError):
            os.write(self._holder.stdin.fileno(), b"\n")

    def _changes_to(self, given: dict[str, str]) -> Iterator[Setting]:
        """What `apptainer exec` does to the environment, for those who enter without it."""
        inside = environment_of(self._pid)
        # The image's programs come first, and the user's own can still be found.
        inside["PATH"] = f"{inside.get('PATH', os.defpath)}:{os.environ.get('PATH', '')}"
        for name in inside.keys() & SEARCH_PATHS:
            inside[name] = ":".join(dict.fromkeys(filter(None, inside[name].split(":"))))
        for name in ("LD_PRELOAD", "LD_AUDIT"):
            if inside.get(name) == given.get(name):
                inside.pop(name, None)
                yield Setting(name, None, "built for the host's C library")
        if not given.get("HOME") and "HOME" in inside:
            yield Setting("HOME", inside["HOME"], "an MPI may not start without one")
        for name, value in inside.items():
            always = name in SEARCH_PATHS  # mpirun may have changed them since
            if (always or given.get(name) != value) and name not in KEPT_AS_THE_USER_HAS_THEM:
                yield Setting(name, value, "set by the image")

    def _nsenter(self, runtime: Runtime) -> list[str] | None:
        """None where each rank must start Apptainer itself, since it runs with privilege."""
        own_users = _namespace(self._pid, "user") not in (None, _namespace("self", "user"))
        program = shutil.which("nsenter") or shutil.which("nsenter", path="/usr/bin:/bin")
        if program is None or not (own_users or runtime.root):
            return None
        users = ["--user", "--preserve-credentials"] if own_users else []
        return [program, f"--target={self._pid}", *users, "--mount", "--root", "--wd", "--"]

    def shell(self, script: str, *arguments: str | Path, stdin: str = "") -> processes.Done:
        command = ["/bin/sh", "-c", script, "sh", *arguments]
        return processes.ask(["/bin/sh", self._state / "enter", *command], stdin=stdin)

    def refuse_writable(self, paths: Sequence[str]) -> None:
        """A runtime passes over some mounts with only a warning."""
        script = 'for path; do [ ! -w "$path" ] || exec printf %s "$path"; done'
        if paths and (path := self.shell(script, *paths).stdout):
            raise AircaskError(f"the container runtime has not made {path} read-only")

    def visitors(self) -> list[int]:
        """Every process that entered, and their descendants, however far they detached."""
        if self._mounts is None:
            return []
        everyone = (int(entry.name) for entry in os.scandir("/proc") if entry.name.isdigit())
        inside = (pid for pid in everyone if _namespace(pid, "mnt") == self._mounts)
        return [pid for pid in inside if _session(pid) not in (None, self._holder.pid)]

    def kill_visitors(self) -> None:
        deadline = time.monotonic() + 5
        while (visitors := self.visitors()) and time.monotonic() < deadline:
            for pid in visitors:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.005)

    def close(self) -> None:
        self._opened.close()
        try:
            self._holder.communicate(timeout=20)
        except subprocess.TimeoutExpired:
            processes.end_group(self._holder)


def open_container(
    state: State, image: Path, binds: Sequence[Bind], options: list[str]
) -> Container:
    *better, last = read_runtime().ways()
    for way in better:
        with tolerated(AircaskError):  # it is in the log
            return Container(Start(way, state, image, binds, options))
    return Container(Start(last, state, image, binds, options))


def environment_of(pid: int | str) -> dict[str, str]:
    entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def _session(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except ProcessLookupError:
        return None


def _namespace(pid: int | str, kind: str) -> str | None:
    try:
        return os.readlink(f"/proc/{pid}/ns/{kind}")  # noqa: PTH115 (called for every process)
    except OSError:
        return None
