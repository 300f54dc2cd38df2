"""From a record's files to the new directory's: texts, copies, links, and folders to write in."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from aircask.base.errors import InputError, tolerated
from aircask.base.mentions import named_paths
from aircask.formats.record.types import File, Record
from aircask.formats.view import SCRATCH
from aircask.launch.view.stages import waiting_place
from aircask.schedulers import LOG_NAMES, SCRIPT_SUFFIXES
from aircask.workflows.rerun import clues
from aircask.workflows.rerun.finding import Found
from aircask.workflows.rerun.surroundings import COPIED_BYTES, Surroundings
from aircask.workflows.rerun.tree import Copy, Leaf, Link, Places, Text, Tree, can_be_covered

# Of a run that did not get to its end, any input may be a restart file that it would update.
COPIED_BYTES_IN_DOUBT = 16 << 30
# aircask and Slurm write these, or trust what they say.
RESERVED = re.compile(
    rf"\.aircask(/(?!first_\w+$).*)?|aircask-run\.json|{LOG_NAMES}|job(-\d+)?\.({SCRIPT_SUFFIXES})"
    r"|.*/\.aircask/originals(/.*)?",
    re.DOTALL,
)


class Contents:
    """`writable` is what the user says that the run writes."""

    def __init__(self, record: Record, top: Path, found: list[Found], writable: Sequence[Path]):
        self._record, self.found = record, found
        self.places = places = Places(record, top)
        self._is_command = record.model == "command"
        names = (places.name(os.path.abspath(path)) for path in writable)  # noqa: PTH100
        self._writable = {places.place(name): name for name in names}
        self._room = COPIED_BYTES_IN_DOUBT * (self._is_command and record.status != "completed")
        self.tree = Tree(top, folders={top})
        self._refuse_reserved()

        self._leaves = [*self._texts()]
        self._leaves += self._inputs()
        named = named_paths(self._wording(), places.real_workdir)
        named = [path for path in named if not places.covering(path)]
        self._leaves += self._files_it_may_update(named)
        folders = {*self._recorded_folders(), *self._guessed_folders(named)}
        self._cover(folders)
        self.surroundings = Surroundings(record, places, self.tree)
        self._fill(folders)
        self.surroundings.add(named)

    def _refuse_reserved(self) -> None:
        for file in (*self._record.files.configuration, *self._record.files.inputs):
            name = str(self.places.place_of(file).relative_to(self.places.top))
            if RESERVED.fullmatch(name) or (name.startswith(".aircask/") and file.text is None):
                raise InputError(
                    f"the record names {file.path}, which only aircask or a scheduler may write"
                )

    def _texts(self) -> Iterator[tuple[Path, int, Leaf]]:
        supplied = {(one.file.path, one.file.stage) for one in self.found if one.file.text}
        for file in (one for first in self._record.files.configuration for one in first.versions):
            if file.text is not None and (file.path, file.stage) not in supplied:
                try:
                    text = Text(file.text.encode(file.encoding), file.executable)
                except UnicodeEncodeError:
                    raise InputError(f"{file.path} cannot be written in {file.encoding}") from None
                yield self.places.place_of(file), file.stage, text

    def _inputs(self) -> list[tuple[Path, int, Leaf]]:
        record, places, found = self._record, self.places, self.found
        placed = [(places.place_of(one.file), one) for one in found]
        if len({(one.file.path, one.file.stage) for one in found}) < len(found):
            raise InputError("the record lists an input twice")
        # One file may have two names.
        placed = list({(place, one.file.stage): (place, one) for place, one in placed}.values())
        files = (*record.files.configuration, *record.files.inputs)
        changing = {places.place_of(file) for file in files if file.later}
        whole: dict[Path, Path] = {}
        # A model may read more than it lists. But only a whole run shows where it never writes.
        if not self._is_command and record.status == "completed":
            own = {*places.outputs, *changing, *(place for place, _, _ in self._leaves)}
            own |= {place / "_" for place in (*self._writable, *map(places.place, SCRATCH))}
            busy = {folder for place in {*own, places.top / "_"} for folder in place.parents}
            whole = dict(_whole_folders(dict(placed), busy | {places.outside}, places))
        leaves: list[tuple[Path, int, Leaf]] = [(p, 0, Link(s)) for p, s in whole.items()]
        for place, one in sorted(placed, key=lambda pair: pair[1].file.size or 0):
            if whole.keys().isdisjoint(place.parents):
                is_copied = place in changing or self._wants_copy(place, one.file, one.source)
                leaf = Copy(one.source, one.file.executable) if is_copied else Link(one.source)
                leaves.append((place, one.file.stage * (place in changing), leaf))
        return leaves

    def _wants_copy(self, place: Path, file: File, source: Path) -> bool:
        """A link is read-only."""
        if place in self.places.outputs or file.path.endswith(".log") or place in self._writable:
            return True
        if file.executable:  # a program may look for its libraries beside itself
            return not os.access(source, os.X_OK) or _start_of(source, 2) == "#!"
        return source.stat().st_size <= COPIED_BYTES or self._has_room_for(source)

    def _has_room_for(self, source: Path) -> bool:
        if not self._room or (size := source.stat().st_size) > self._room:
            return False
        self._room -= size
        return True

    def _wording(self) -> Iterator[str]:
        record = self._record
        yield from record.command
        for job in (record.job, *(stage.job for stage in record.stages)):
            for key in ("env", "setup", "resume"):
                part = (job or {}).get(key)
                yield from map(str, part.values()) if isinstance(part, dict) else [str(part)]
        for _, _, leaf in self._leaves:
            if isinstance(leaf, Text):
                yield os.fsdecode(leaf.content)
        if self._is_command:  # a script, a program, or settings under an unusual name
            small = (one.source for one in self.found if one.source.stat().st_size <= COPIED_BYTES)
            yield from (_start_of(source, COPIED_BYTES) for source in small)

    def _files_it_may_update(self, named: Sequence[Path]) -> list[tuple[Path, int, Leaf]]:
        """Those that the record does not list."""
        listed = {*self.places.outputs, *(place for place, _, _ in self._leaves)}
        # Hidden files are the user's own settings, and no results.
        plain = (path for path in named if "/." not in str(path) and not os.access(path, os.X_OK))
        files = dict.fromkeys([*self._writable.values(), *filter(_is_ours_to_write, plain)])
        return [
            (place, 0, Copy.of(file))
            for file in filter(os.path.isfile, files)
            if (place := self.places.place(file)) not in listed
            and (place in self._writable or self._has_room_for(file))
        ]

    def _recorded_folders(self) -> Iterator[Path]:
        """Their places."""
        places = self.places
        ready = {places.place(places.name(name)) for name in self._record.files.folders}
        for place in ready:
            name = places.name_of(place)
            is_as_it_was = not places.covering(name) and os.path.isdir(name)  # noqa: PTH112
            if place in places.around_outputs or not is_as_it_was:
                yield place
        # A program may insist on making its own.
        for folder in {place.parent for place in places.outputs}:
            is_in_ready = places.covering(places.name_of(folder)) or ready & {*folder.parents}
            if not (self._is_command and is_in_ready):
                yield folder
        yield from self._writable.keys() - {place for place, _, _ in self._leaves}

    def _guessed_folders(self, named: Sequence[Path]) -> Iterator[Path]:
        places, period = self.places, clues.Period(self._record)
        tops = set()
        for path in named:
            if os.path.isdir(path):  # noqa: PTH112  (it may be closed to us)
                tops.add(path)
            elif period.precedes(path) or not os.path.lexists(path):
                tops.add(path.parent)
        # Below /tmp or /home lies much that is not this run's.
        wide = {top for top in tops if len(top.parts) <= 2}
        tops = set(filter(_is_ours_to_write, filter(os.path.isdir, tops - wide)))
        own = {place.parent for place in places.outputs if place.is_relative_to(places.outside)}
        searched = sorted({*tops, *(n for n in map(places.name_of, own) if len(n.parts) > 2)})
        written = clues.folders_written(searched, period, places.folders)
        for place in map(places.place, {*written, *(tops if self._is_command else ())}):
            if not (self._is_command and place in places.around_outputs):  # the record knows better
                yield place

    def _cover(self, folders: set[Path]) -> None:
        """A link that leads to its own name needs no cover: the file is there, read-only."""
        places = self.places
        alone = []  # those that stand in for themselves
        for place, _, leaf in self._leaves:
            name = places.name_of(place)
            is_outside = place.is_relative_to(places.outside)
            if is_outside and isinstance(leaf, Link) and leaf.source.resolve() == name.resolve():
                continue
            is_folder = isinstance(leaf, Link) and leaf.source.is_dir()
            if is_folder or not (places.covering(name) or can_be_covered(name.parent)):
                alone.append(place)
            else:
                folders.add(place.parent)
        linked = {place for place, _, leaf in self._leaves if isinstance(leaf, Link)}
        folders -= {place for place in folders if not linked.isdisjoint([place, *place.parents])}
        places.cover(map(places.name_of, [*folders, *alone]))

    def _fill(self, folders: set[Path]) -> None:
        places, tree = self.places, self.tree
        for place, stage, leaf in self._leaves:
            if isinstance(leaf, Link):
                self.surroundings.link(place, leaf.source)
            else:
                tree.add(waiting_place(places.top, place, stage), leaf)
        # One covered folder within another must be reached by real folders, and not by a link.
        around = (places.place(n.parent) for n in places.folders if places.covering(n.parent))
        for place in folders | {*places.folders.values(), *around} - tree.leaves.keys():
            tree.add_folder(place)


def _is_ours_to_write(path: Path) -> bool:
    return can_be_covered(path.parent if path.is_file() else path) and os.access(path, os.W_OK)


def _start_of(file: Path, size: int) -> str:
    with tolerated(OSError), file.open("rb") as opened:
        return os.fsdecode(opened.read(size))
    return ""


def _whole_folders(
    inputs: dict[Path, Found], busy: set[Path], places: Places
) -> Iterator[tuple[Path, Path]]:
    """Folders that hold only inputs, all of which were found in one folder of the same shape."""
    sources: dict[Path, set[Path | None]] = defaultdict(set)
    counts: Counter[Path] = Counter()
    for place, one in inputs.items():
        # Behind a link to the folder, a link of its own into the run directory would lead astray.
        strays = one.source.is_symlink() and places.covering(one.source.resolve())
        for depth, folder in enumerate(place.parents, 1):
            if folder in busy:
                break
            alike = one.source.parts[-depth:] == place.parts[-depth:] and not strays
            sources[folder].add(one.source.parents[depth - 1] if alike else None)
            counts[folder] += 1
    only_child = {folder.parent for folder in counts if counts[folder] == counts[folder.parent]}
    chosen: set[Path] = set()
    for folder in sorted(sources):
        source, *others = sources[folder]
        # The run directory's own links are made again, but outside it no wider one than needed.
        too_wide = folder.is_relative_to(places.outside) and (
            folder in only_child or not can_be_covered(places.name_of(folder))
        )
        if source and not (others or too_wide) and chosen.isdisjoint(folder.parents):
            chosen.add(folder)
            yield folder, source
