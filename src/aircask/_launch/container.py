"""One container per node, held open by an idle shell, which every rank enters.

That starts Apptainer once and not once per rank, and gives the ranks one user namespace, without
which they cannot copy directly between each other's memory.
"""

import csv
import io
import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from aircask import _process
from aircask._errors import AircaskError
from aircask._image.runtime import Runtime
from aircask._launch.state import State, write_shell
from aircask._plan.reasons import Bind, Setting, shell_lines

DEAF = "trap '' HUP INT QUIT TERM USR1 USR2"
# It ends when its input closes, so it cannot outlive the agent, however that dies.
HOLDER = f"{DEAF}; echo $$; read -r _"
# These would cut the ranks off from each other, from the fabric or from their launcher.
ISOLATING_OPTIONS = re.compile(
    r"(APPTAINER|SINGULARITY)_(CONTAIN|CONTAINALL|CLEANENV|COMPAT|FAKEROOT|OCI|SHARENS"
    r"|(UNSHARE_)?(PID|IPC|NET|UTS))"
)
# Apptainer changes these for the sake of interactive shells.
KEPT_AS_THE_USER_HAS_THEM = {"HOME", "PWD", "OLDPWD", "SHLVL", "PS1", "PROMPT_COMMAND", "_"}


class Container:
    def __init__(
        self, runtime: Runtime, state: State, image: Path, binds: Sequence[Bind], workdir: Path
    ) -> None:
        self._state = state.path
        start = [*runtime.exec_command(), "--pwd", str(workdir)]
        memory = str(state.path.parent)
        for bind in (*binds, Bind(memory, memory, "the run's own files")):
            start += ["--mount", mount_option(bind)]
        start.append(str(image))

        unwanted = [name for name in os.environ if ISOLATING_OPTIONS.fullmatch(name)]
        given = {name: value for name, value in os.environ.items() if name not in unwanted}
        given["AIRCASK_RANKS"] = "0"  # tells the image's own hook that the planning is done
        if runtime.unpacks:
            chosen = given.get("APPTAINER_TMPDIR")
            unpacked = str(state.folder_on_disk(Path(chosen) if chosen else None))
            given |= {"APPTAINER_TMPDIR": unpacked, "SINGULARITY_TMPDIR": unpacked}
        _shield_fuse_server(runtime, state.path / "bin", given)
        self._pid = self._hold(runtime, start, given, image, state.path / "apptainer.log")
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

        changes = shell_lines(self._changes_to(given))
        nsenter = self._nsenter(runtime)
        self.shared = nsenter is not None
        if nsenter:
            lines = [*changes, f'exec {shlex.join(nsenter)} "$@"']
        else:
            lines = [f"unset {name}" for name in unwanted]
            lines += ["export AIRCASK_RANKS=0", f'exec {shlex.join(start)} "$@"']
        # `sh enter COMMAND...` runs a command in the container.
        for name, script in (("environment", changes), ("enter", lines)):
            write_shell(self._state / name, "\n".join([*script, ""]))

    def _hold(
        self, runtime: Runtime, start: list[str], given: dict[str, str], image: Path, log: Path
    ) -> int:
        with log.open("w") as errors:
            self._holder = _process.start(
                [*start, "/bin/sh", "-c", HOLDER],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=given,
                start_new_session=True,
            )
        for line in self._holder.stdout or ():
            if line.strip().isdigit():
                return int(line)
        self._holder.wait()
        raise runtime.explain_failure(image, log.read_text(errors="replace"))

    def _changes_to(self, given: dict[str, str]) -> Iterator[Setting]:
        """What `apptainer exec` does to the environment, for those who enter without it."""
        entries = os.fsdecode(Path(f"/proc/{self._pid}/environ").read_bytes()).split("\0")
        inside = dict(entry.split("=", 1) for entry in entries if "=" in entry)
        # The image's programs come first, and the user's own can still be found.
        folders = f"{inside.get('PATH', os.defpath)}:{os.environ.get('PATH', '')}".split(":")
        inside["PATH"] = ":".join(dict.fromkeys(filter(None, folders)))
        for name in ("LD_PRELOAD", "LD_AUDIT"):
            if inside.get(name) == given.get(name):
                inside.pop(name, None)
                yield Setting(name, None, "built for the host's C library")
        for name, value in inside.items():
            always = name in ("PATH", "LD_LIBRARY_PATH")  # mpirun may have changed them since
            if (always or given.get(name) != value) and name not in KEPT_AS_THE_USER_HAS_THEM:
                yield Setting(name, value, "set by the image")

    def _nsenter(self, runtime: Runtime) -> list[str] | None:
        """None where each rank must start Apptainer itself, as under a setuid installation."""
        own_users = _namespace(self._pid, "user") not in (None, _namespace("self", "user"))
        program = shutil.which("nsenter") or shutil.which("nsenter", path="/usr/bin:/bin")
        if program is None or not (own_users or runtime.root):
            return None
        users = ["--user", "--preserve-credentials"] if own_users else []
        return [program, f"--target={self._pid}", *users, "--mount", "--root", "--wd", "--"]

    def run(self, *command: str) -> _process.Done:
        return _process.ask(["/bin/sh", self._state / "enter", *command])

    def visitors(self) -> list[int]:
        """Every process that entered, and their descendants, however far they detached."""
        if self._mounts is None:
            return []
        everyone = (int(entry.name) for entry in os.scandir("/proc") if entry.name.isdigit())
        inside = (pid for pid in everyone if _namespace(pid, "mnt") == self._mounts)
        return [pid for pid in inside if _session(pid) not in (None, self._holder.pid)]

    def close(self) -> None:
        self._opened.close()
        try:
            self._holder.communicate(timeout=20)
        except subprocess.TimeoutExpired:
            os.killpg(self._holder.pid, signal.SIGKILL)
            self._holder.wait()


def _shield_fuse_server(runtime: Runtime, folder: Path, environ: dict[str, str]) -> None:
    """Slurm signals every process of a job, and the image vanishes if its FUSE server dies.

    Apptainer resets inherited signal masks, but finds the server on the PATH, unless it has
    a copy of its own.
    """
    path = environ.get("PATH", os.defpath)
    if server := shutil.which("squashfuse_ll", path=f"{path}:{runtime.bin_dir}"):
        folder.mkdir(exist_ok=True)
        write_shell(
            folder / "squashfuse_ll", f'#!/bin/sh\n{DEAF}\nexec {shlex.quote(server)} "$@"\n'
        )
        (folder / "squashfuse_ll").chmod(0o700)
        environ["PATH"] = f"{folder}:{path}"


def mount_option(bind: Bind) -> str:
    """The value of --mount, which unlike --bind can carry commas and colons: it is read as CSV."""
    fields = ["type=bind", f"source={bind.source}", f"destination={bind.target}"]
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(fields + ["ro"] * bind.read_only)
    return text.getvalue()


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
