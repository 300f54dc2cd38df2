"""Arrange one host's view of the files. Runs inside that host's mount namespace, as a script."""

import ctypes
import json
import os
import socket
import stat
import sys
import tempfile
from pathlib import Path

BIND, MOVE, RECURSIVE = 0x1000, 0x2000, 0x4000
PRIVATE_FOLDERS = {"/run": "755", "/tmp": "1777", "/dev/shm": "1777"}
FUSE = "/run/fuse"

libc = ctypes.CDLL(None, use_errno=True)


def mount(source, target, kind="", flags=0, options=""):
    arguments = [os.fsencode(text) for text in (source, target, kind)]
    if libc.mount(*arguments, ctypes.c_ulong(flags), os.fsencode(options)):
        error = ctypes.get_errno()
        raise OSError(error, f"cannot mount {source} on {target}: {os.strerror(error)}")


def hold(path):
    """A name for `path` that still works when something has been mounted above it."""
    return Path(f"/proc/self/fd/{os.open(path, os.O_PATH)}")


def make_mount_point(path, like):
    path.parent.mkdir(parents=True, exist_ok=True)
    if like.is_dir():
        path.mkdir(exist_ok=True)
    else:
        path.touch()


def is_closed(path):
    return path.is_dir() and not path.stat().st_mode & stat.S_IXOTH


def open_parts(path):
    """`path`, or if only its owner may enter it, the things in it."""
    return [part for part in path.iterdir() if not is_closed(part)] if is_closed(path) else [path]


def expose(path, held):
    """Let everybody reach `path`, by covering a closed folder above it with an open, empty one."""
    for folder in reversed(path.parents):
        if is_closed(folder):
            mount("tmpfs", folder, "tmpfs", options="mode=755")
    if not path.exists():
        make_mount_point(path, like=held)
        mount(held, path, flags=BIND | RECURSIVE)


def boot(name, exposed, binds, system):
    """Set the host up, then be its process 1 until standard input closes."""
    socket.sethostname(name)
    held = {part: hold(part) for path in exposed for part in open_parts(Path(path))}
    cgroups = hold("/sys/fs/cgroup")
    mount("sysfs", "/sys", "sysfs")  # shows this host's network interfaces
    mount(cgroups, "/sys/fs/cgroup", flags=BIND | RECURSIVE)
    for folder, mode in PRIVATE_FOLDERS.items():
        mount("tmpfs", folder, "tmpfs", options=f"mode={mode}")
    if system:
        for part in ("/usr", "/etc/alternatives", "/etc/ld.so.cache"):
            mount(system + part, part, flags=BIND)
        overlay(Path("/usr"))  # the system's Python is exposed there
    for path in sorted(held):
        expose(path, held[path])
    os.mknod(FUSE, stat.S_IFCHR, os.makedev(10, 229))
    Path(FUSE).chmod(0o666)
    if Path("/dev/fuse").exists():
        mount(FUSE, "/dev/fuse", flags=BIND)
    for target, source in binds.items():
        if Path(target).resolve().is_relative_to("/run"):  # systemd's resolv.conf, for one
            make_mount_point(Path(target).resolve(), like=Path(source))
        mount(source, target, flags=BIND)

    print("up", flush=True)
    # With SIGCHLD ignored the kernel reaps orphans. When process 1 ends it kills all the rest.
    os.execvp("env", ["env", "--ignore-signal=CHLD", "cat"])


def mount_points(mountinfo):
    return [line.split()[4] for line in Path(mountinfo).read_text().splitlines()]


def bind(source, targets):
    """Bind `source` over each target, and print what to unmount to undo that."""
    for target in (Path(target).resolve() for target in targets):
        undo = target
        if not target.exists():
            undo = next(folder for folder in target.parents if folder.exists())
            overlay(undo)
            make_mount_point(target, like=Path(source))
        mount(source, target, flags=BIND)
        print(undo)


def overlay(folder):
    """Keep changes to `folder` from reaching the machine's disk."""
    if folder == Path("/"):
        sys.exit("a new path must lie in an existing top-level folder, such as /opt")
    scratch = Path(tempfile.mkdtemp(dir="/run"))
    upper, work, merged = (scratch / name for name in ("upper", "work", "merged"))
    for part in (upper, work, merged):
        part.mkdir()
    upper.chmod(stat.S_IMODE(folder.stat().st_mode))
    mount("overlay", merged, "overlay", 0, f"lowerdir={folder},upperdir={upper},workdir={work}")
    for inner in sorted(set(map(Path, mount_points("/proc/self/mountinfo")))):
        if folder in inner.parents and inner.exists():
            mount(inner, merged / inner.relative_to(folder), flags=BIND)
    mount(merged, folder, flags=MOVE)


if __name__ == "__main__":
    os.umask(0o022)
    {"boot": boot, "bind": bind}[sys.argv[1]](**json.loads(sys.argv[2]))
