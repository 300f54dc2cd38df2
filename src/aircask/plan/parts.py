"""A plan's variables and binds. Each says why it is there, so that a dry run can explain itself."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from aircask.base.errors import InputError
from aircask.host.workplace import MAX_LINK_HOPS

# Apptainer and SingularityCE put this folder on LD_LIBRARY_PATH, which outranks RUNPATH.
# It is flat: of a path below it, they keep only the last part.
INJECTED = "/.singularity.d/libs"

# The image's operating system and software. The host's must never cover these.
IMAGE_TREES = tuple(
    Path(folder)
    for folder in (
        *("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/boot", "/etc"),
        *("/dev", "/proc", "/sys", "/.singularity.d", "/opt/aircask", "/opt/spack", "/compiled"),
        *("/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share"),
        *("/usr/local/bin", "/usr/local/sbin", "/usr/local/lib"),
    )
)
# Shared by the image and the host, so only what lies below them is bound.
MIXED_FOLDERS = tuple(
    Path(folder) for folder in ("/", "/opt", "/run", "/usr", "/usr/local", "/var", "/var/lib")
)


@dataclass(frozen=True)
class Setting:
    """An environment variable of the ranks. A value of None removes it."""

    name: str
    value: str | None
    reason: str

    def override_note(self, inherited: str) -> str:
        change = "removed" if self.value is None else f"replaced by {self.value}"
        return f"inherited {self.name}={inherited} is {change}: {self.reason}"


@dataclass(frozen=True)
class Mending(Setting):
    """A setting that hooks/inherited.sh asks for. A quiet one gets no note."""

    quiet: bool


@dataclass(frozen=True)
class Bind:
    """A file or folder of the node, made visible in the container."""

    source: str
    target: str
    reason: str
    read_only: bool = False


def override_notes(settings: Iterable[Setting], environ: Mapping[str, str]) -> list[str]:
    changing = (each for each in settings if environ.get(each.name, each.value) != each.value)
    return [setting.override_note(environ[setting.name]) for setting in changing]


def with_settings(environ: Mapping[str, str], settings: Iterable[Setting]) -> dict[str, str]:
    changed = {**environ, **{setting.name: setting.value for setting in settings}}
    return {name: value for name, value in changed.items() if value is not None}


def shell_lines(settings: Iterable[Setting]) -> list[str]:
    return [
        f"unset {s.name}" if s.value is None else f"export {s.name}={shlex.quote(s.value)}"
        for s in settings
        if re.fullmatch(r"[A-Za-z_]\w*", s.name, re.ASCII)  # sh passes no other name on
    ]


def bindable_top(folder: Path) -> Path | None:
    """The widest folder around this one that can be shown: /scratch for /scratch/me/run."""
    if any(folder.is_relative_to(tree) for tree in IMAGE_TREES):
        return None
    return next((p for p in [*reversed(folder.parents), folder] if p not in MIXED_FOLDERS), None)


def mount_point(path: Path) -> Path:
    """Where that name leads in the container, in which a top folder such as /home is no link.

    Given a name that leads through an absolute link, Apptainer mounts outside the container.
    """
    done, rest, hops = Path("/"), list(path.parts[1:]), 0
    while rest:
        step = Path(os.path.normpath(done / rest.pop(0)))
        if hops < MAX_LINK_HOPS and step.is_symlink() and bindable_top(step) != step:
            done, rest, hops = Path("/"), [*(done / step.readlink()).parts[1:], *rest], hops + 1
        else:
            done = step
    return done


def plan_binds(needed: Mapping[Path, str], asked: Sequence[Path] = ()) -> tuple[Bind, ...]:
    """The host's folders that the container shows, always at their own paths."""
    for path in asked:
        if bindable_top(path) is None:
            raise InputError(
                f"binding {path} would cover part of the image's own software",
                "Name the folder that holds your data.",
            )
    tops: dict[Path, str] = {}
    for folder, reason in needed.items():
        if top := bindable_top(folder):
            tops.setdefault(top, reason)
    shown = [*tops.items(), *((path, "asked for") for path in asked)]
    return tuple(Bind(str(path), str(path), reason) for path, reason in shown)
