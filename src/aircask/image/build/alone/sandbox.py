"""Run a script in a tree of files, as its root, where there is no other user or group.

This process is root in a user namespace that maps one id. There, the kernel refuses to give a file
or a process to anyone else, and dpkg would stop. A seccomp filter makes those calls do nothing and
succeed, as in Charliecloud. Unlike fakeroot, it needs no library from the host and slows nothing.
"""

import os
import platform
import shlex
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from aircask.base.errors import AircaskError, tolerated
from aircask.base.processes import start
from aircask.image.inside import Mount
from aircask.image.runtime import read_runtime, without_runtime_settings

OWN = "/.aircask"
NAME_SERVICE = ("/etc/hosts", "/etc/resolv.conf")
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")

# The kernel's name for the architecture, and its numbers for the calls chown, fchown, lchown and
# fchownat, then setuid, setgid, setreuid, setregid, setgroups, setresuid and setresgid.
CALLS = {
    "x86_64": (0xC000003E, (92, 93, 94, 260, 105, 106, 113, 114, 116, 117, 119)),
    "aarch64": (0xC00000B7, (55, 54, 146, 144, 145, 143, 159, 147, 149)),
}
LOAD, IF_EQUAL, RETURN = 0x20, 0x15, 0x06
CALL_OFFSET, ARCHITECTURE_OFFSET = 0, 4
ALLOW, SUCCEED = 0x7FFF0000, 0x00050000  # the second is "fail with error 0"


def call_filter(machine: str) -> bytes:
    """A BPF program. Each line is a code, how far to jump if true and if false, and a value."""
    architecture, calls = CALLS[machine]
    program = [
        (LOAD, 0, 0, ARCHITECTURE_OFFSET),
        (IF_EQUAL, 0, len(calls) + 1, architecture),
        (LOAD, 0, 0, CALL_OFFSET),
        *((IF_EQUAL, len(calls) - place, 0, call) for place, call in enumerate(calls)),
        (RETURN, 0, 0, ALLOW),
        (RETURN, 0, 0, SUCCEED),
    ]
    return b"".join(struct.pack("=HBBI", *line) for line in program)


@contextmanager
def open_sandbox() -> Iterator["Sandbox"]:
    with tempfile.TemporaryDirectory(prefix="aircask-steps-") as name:
        folder = Path(name).resolve()
        if os.statvfs(folder).f_flag & os.ST_NOEXEC:
            raise AircaskError(
                f"no program may run from {folder.parent}", "Point TMPDIR at another local disk."
            )
        # A project's folder hands down its group and its ACL, which would decide the image's modes.
        os.chown(folder, -1, os.getegid())
        folder.chmod(0o700)
        with tolerated(OSError):
            os.removexattr(folder, "system.posix_acl_default")
        yield Sandbox(folder)


class Sandbox:
    def __init__(self, scratch: Path) -> None:
        self.scratch, self._runtime = scratch, read_runtime()
        self._own = scratch / "own"
        self._own.mkdir()
        (self._own / "filter").write_bytes(call_filter(platform.machine()))
        self._names = {}
        for file in filter(os.path.exists, NAME_SERVICE):
            self._names[file] = Path(shutil.copyfile(file, self._own / Path(file).name))

    def new_tree(self) -> Path:
        root = Path(tempfile.mkdtemp(dir=self.scratch))
        root.chmod(0o755)
        return root

    def run(
        self,
        root: Path,
        script: str,
        what: str,
        binds: Mapping[str, Path],
        variables: Mapping[str, str],
    ) -> None:
        """`script` is for bash. `binds` gives what is seen at each path inside."""
        proxies = {name: os.environ[name] for name in PROXIES if name in os.environ}
        settings = {"PATH": PATH, "HOME": "/root", **proxies, **variables}
        # In a file, since a proxy's address may hold a password.
        exports = "".join(f"export {k}={shlex.quote(v)}\n" for k, v in settings.items())
        prelude = f"set -e -o pipefail\numask 022\n: >{OWN}/started\n{exports}"
        (self._own / "script").write_bytes(os.fsencode(f"{prelude}{script}\n"))
        (self._own / "started").unlink(missing_ok=True)

        binds = {OWN: self._own, **self._names, **binds}
        command: list[str | Path] = [self._runtime.program, "--silent", "exec", "--userns"]
        command += ["--writable", "--contain", "--pid", "--cleanenv", "--pwd=/"]
        command += ["--no-mount=home,tmp,cwd,hostfs,/etc/hosts,/etc/localtime"]
        command += ["--no-nv", "--no-rocm", *self._runtime.native_mode()]
        command += (Mount(outside, Path(inside)).option for inside, outside in binds.items())
        command += [root, "/usr/bin/env", "-i", "/usr/bin/setpriv"]
        command += [f"--seccomp-filter={OWN}/filter", "/bin/bash", f"{OWN}/script"]
        with _mount_points(root, binds):
            process = start(command, env=without_runtime_settings(), stdin=subprocess.DEVNULL)
            try:
                status = process.wait()
            finally:
                process.terminate()
                process.wait()
        if not (self._own / "started").exists():
            raise AircaskError(
                f"{self._runtime.name} could not start a container for {what}",
                "The base must be Debian 13, and the site must allow containers from a folder, "
                "with binds of the user's own.",
            )
        if status:
            raise AircaskError(f"{what} ended with status {status}")


@contextmanager
def _mount_points(root: Path, binds: Mapping[str, Path]) -> Iterator[None]:
    """Apptainer makes none in a writable tree. Those that we make do not stay in the image."""
    with ExitStack() as undo:
        wanted = {name: Path(name) for name in ("/dev", "/proc", "/sys")} | dict(binds)
        for inside, outside in wanted.items():
            point = root / inside.lstrip("/")
            for path in [*reversed(point.parents), point][len(root.parts) :]:
                if path.is_symlink():
                    raise AircaskError(f"cannot mount {inside}: the image has a link on the way")
                if path.exists():
                    continue
                if path == point and not outside.is_dir():
                    path.touch()
                    undo.callback(path.unlink, missing_ok=True)
                else:
                    path.mkdir()
                    undo.callback(_remove_if_empty, path)
        yield


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
