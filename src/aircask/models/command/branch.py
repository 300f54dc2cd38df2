"""A new folder for a command, with the files that it reads and a copy of its checkpoint."""

import os
from collections.abc import Iterator
from pathlib import Path

from aircask.base.errors import InputError, tolerated
from aircask.base.words import some
from aircask.formats.job import Job
from aircask.formats.record.reader import read_record
from aircask.formats.record.types import RecordedFiles
from aircask.formats.view import MEMORY, SCRATCH
from aircask.models.command import scripts
from aircask.models.shared import branching
from aircask.models.shared.branching import Branched, Renaming, Wishes, share


def branch(
    parent: Job, job: Job, wishes: Wishes, checkpoint: Path | None, result: Path | None
) -> Branched:
    """`checkpoint` and `result` are the parent's."""
    if wishes.at or wishes.until:
        raise InputError("a command has no dates", "Leave --at and --until out.")
    for name in wishes.settings:
        raise InputError(f"a job has no key {name}", "A command's own files are yours to edit.")
    top, folder = parent.rundir, job.rundir
    recorded = RecordedFiles()
    with tolerated(InputError):
        recorded = read_record(top).files
    written = {top / file.path for file in recorded.outputs} | {*filter(None, (checkpoint, result))}
    read = [*recorded.inputs, *recorded.configuration]
    only_read = [*parent.inputs, *(top / file.path for file in read if not file.overwritten)]
    renamed = branching.renaming_of(top, folder)
    job = renamed.of_job(job)
    said = "\n".join([*job.command, *job.env.values(), *job.setup])
    for path in written:
        is_still_named = job.command == parent.command or str(path.parent) in said
        if is_still_named and not path.is_relative_to(top):
            raise InputError(
                f"the run has written {path}, and the branch would overwrite it",
                "Give the branch another command, with --set.",
            )

    branching.copy_small_files(top, folder, but=written)
    for place in folder.iterdir():  # one script may call another
        _rename_in(place, renamed)
    words = (part for word in parent.command for part in word.split("=") if part)
    named = {Path(os.path.normpath(top / one)) for one in (*words, *(file.path for file in read))}
    for path in {*named, *parent.inputs} - {*written, top}:
        if not path.is_relative_to(top) or folder.is_relative_to(path) or not os.path.exists(path):  # noqa: PTH110
            continue
        place = folder / path.relative_to(top)
        if path.is_dir():
            place.mkdir(parents=True, exist_ok=True)  # which the program may write in
            for file in (one for one in path.rglob("*") if one.is_file() and one not in written):
                _take(file, folder / file.relative_to(top), renamed, only_read)
        else:
            _take(path, place, renamed, only_read)
    for path in (*written, *(top / name for name in recorded.folders)):
        if path.is_relative_to(top):
            place = folder / path.relative_to(top)
            (place.parent if path in written else place).mkdir(parents=True, exist_ok=True)
    _take_what_scripts_name(parent, job, written, renamed)
    scripts.refuse_overwriting(job, top, written)
    notes = []
    if checkpoint and checkpoint.is_relative_to(top) and checkpoint.exists() and not wishes.afresh:
        branching.copy(checkpoint, folder / checkpoint.relative_to(top))
        others = sorted(one.name for one in written if one not in (checkpoint, result))
        if others:
            notes.append(f"it has the checkpoint, but not these other outputs: {some(others)}")
    if job.writable and job.writable == parent.writable:
        notes.append("it lacks the parent's `writable`, where the parent's results may be")
        job = job.changed(writable=())
    inputs, read_only = (tuple(map(renamed.of_path, one)) for one in (job.inputs, job.read_only))
    # For the paths that no text spells out. The parent may lie in a folder for temporary files,
    # which the root does not cover.
    read_only += (Path("/"), top.resolve(), *_linked_places(top, written))
    job = job.changed(inputs=inputs, read_only=tuple(dict.fromkeys(read_only)))
    return Branched(job, notes=notes)


def _linked_places(top: Path, written: set[Path]) -> list[Path]:
    """Those outside in which it has written through a link, or may have in a run by hand."""
    ways = {one for path in written for one in (path, *path.parents) if top in one.parents}
    ways |= set(filter(os.path.isdir, top.iterdir()))
    places = {link.resolve() for link in ways if link.is_symlink()} - {*SCRATCH, MEMORY}
    return sorted(place for place in places if not place.is_relative_to(top.resolve()))


def _take_what_scripts_name(parent: Job, job: Job, written: set[Path], renamed: Renaming) -> None:
    top, folder = parent.rundir, job.rundir

    def lacking(*lines: str) -> Iterator[tuple[Path, Path]]:
        for file in scripts.small_files_reached(lines, top, written):
            if not os.path.lexists(place := folder / file.relative_to(top)):
                yield file, place

    for file, place in lacking(*parent.command, *parent.env.values()):
        if branching.is_installed(file, top) and not os.path.lexists(place.parents[1]):
            share(file.parents[1], place.parents[1])
        else:
            _take(file, place, renamed, [])
    # `equip_steps` fills only the folders that the branch does not have yet.
    for file, place in lacking(*parent.setup, *(parent.after if job.after else ())):
        if place.parent.is_dir():
            _take(file, place, renamed, [])


def _take(file: Path, place: Path, renamed: Renaming, only_read: list[Path]) -> None:
    """Through a link, the program would overwrite a file that turns out to be its output."""
    if file.stat().st_size > branching.COPIED_BYTES:
        (share if any(map(file.is_relative_to, only_read)) else branching.copy)(file, place)
        return
    branching.copy(file, place)
    _rename_in(place, renamed)


def _rename_in(place: Path, renamed: Renaming) -> None:
    text = place.read_bytes().decode(errors="surrogateescape")
    if "\0" not in text and renamed(text) != text:  # settings that name the parent's folder
        place.write_bytes(renamed(text).encode(errors="surrogateescape"))
