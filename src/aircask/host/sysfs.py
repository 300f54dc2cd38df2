"""Read the kernel's small files, most of which may be absent or refuse to be read."""

import os
import re
from pathlib import Path

MOUNTS = Path("/proc/self/mounts")


def text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def entry(path: Path, name: str) -> str:
    """From a file with lines of `name: value`, the first such value."""
    match = re.search(rf"^(?:{name})[ \t]*:(.*)$", text(path), re.MULTILINE)
    return match[1].strip() if match else ""


def numa_nodes(root: Path) -> dict[int, Path]:
    folders = children(root / "sys/devices/system/node")
    return {int(each.name[4:]): each for each in folders if re.fullmatch(r"node\d+", each.name)}


def number(path: Path) -> int | None:
    """None also for -1, the kernel's word for unknown. Slingshot's counters read COUNT@TIME."""
    found = text(path).partition("@")[0]
    return int(found) if found.isdecimal() else None


def natural_order(name: object) -> list[str]:
    """A sort key that puts mlx5_2 before mlx5_10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", str(name))]


def children(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir(), key=natural_order)
    except OSError:
        return []


def link_name(path: Path) -> str:
    try:
        return os.readlink(path).rpartition("/")[2]  # noqa: PTH115
    except OSError:
        return ""


def file_systems() -> dict[Path, str]:
    """The kind of each, by its mount point."""
    rows = (line.split(" ") for line in os.fsdecode(MOUNTS.read_bytes()).split("\n") if line)
    return {
        Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point)): kind
        for _, point, kind, *_ in rows
    }


def file_system_of(path: Path | str, kinds: dict[Path, str] | None = None) -> str:
    """Its kind on this machine, such as nfs4 or lustre. The path need not exist yet.

    For many paths, give the `file_systems`, which are then not read for each.
    """
    real, kinds = Path(os.path.realpath(path)), kinds or file_systems()
    return next((kinds[folder] for folder in (real, *real.parents) if folder in kinds), "")
