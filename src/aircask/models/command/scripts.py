"""What a command's scripts and settings name, as far as their texts show it."""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from aircask.base.errors import InputError
from aircask.base.mentions import named_paths
from aircask.formats.job import Job
from aircask.models.shared.branching import COPIED_BYTES, files_named, text_of

SCRIPT_BYTES = 256 << 10  # a longer text is data
MAX_SCRIPTS = 1000


def small_files_reached(
    lines: Iterable[str], top: Path, written: Collection[Path]
) -> Iterator[Path]:
    """Those in `top` that the lines name, those that these name, and so on."""
    pending, seen = ["\n".join(lines)], set(written)
    while pending and len(seen) < len(written) + MAX_SCRIPTS:
        text = pending.pop()
        real = (path for path in named_paths([text], top) if path.is_relative_to(top.resolve()))
        absolute = (top / path.relative_to(top.resolve()) for path in filter(os.path.isfile, real))
        for file in sorted({*files_named(text, top), *absolute} - seen):
            seen.add(file)
            if file.stat().st_size <= COPIED_BYTES and os.access(file, os.R_OK):
                pending.append(_script_text(file))
                yield file


def refuse_overwriting(job: Job, parent: Path, written: Collection[Path]) -> None:
    """If the branch still names its parent's outputs or their folders, as a site's script may."""
    folder, outputs = job.rundir, {path.resolve() for path in written}
    theirs = {parent.resolve(), *outputs, *(path.parent for path in outputs)}
    own = (path for path in folder.rglob("*") if not path.is_symlink())
    lines = [*job.command, *job.env.values(), *job.setup]
    linked = small_files_reached(lines, folder, ())
    pending = [("its job", "\n".join(lines)), *_texts({*own, *linked}, folder, parent)]
    real, seen = folder.resolve(), set[Path]()
    while pending and len(seen) < MAX_SCRIPTS:
        source, text = pending.pop()
        paths = {one for one in named_paths([text], folder) if not one.is_relative_to(real)}
        if shared := paths & theirs:
            raise InputError(
                f"{source} names {min(shared)}, so the branch might overwrite its parent's results",
                "Have it write inside the run directory, by a path relative to that.",
            )
        pending += _texts(paths - seen, folder, parent)
        seen |= paths


def _texts(files: Iterable[Path], folder: Path, parent: Path) -> list[tuple[str, str]]:
    """A copy goes by the name of its original, since a branch that is refused is removed."""

    def name(file: Path) -> str:
        return str(parent / file.relative_to(folder) if file.is_relative_to(folder) else file)

    return [(name(file), text) for file in files if (text := _script_text(file))]


def _script_text(file: Path) -> str:
    # A file of /proc has no size, and reading some of them never ends.
    return text_of(file) if os.path.isfile(file) and 0 < file.stat().st_size <= SCRIPT_BYTES else ""  # noqa: PTH113
