"""The new directory: what it will hold, and writing it. Nothing is written through a link."""

import os
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from aircask._errors import InputError
from aircask._record.types import Record
from aircask._rerun.inputs import Found
from aircask._rerun.move import Move

COPIED_BYTES = 1 << 20
# aircask and Slurm write these, or trust what they say.
RESERVED = re.compile(
    r"\.aircask(/(?!first_\w+$).*)?|aircask-run\.json|slurm-[0-9_]+\.out|job\.sbatch", re.DOTALL
)


@dataclass(frozen=True)
class Text:
    content: bytes
    executable: bool = False


@dataclass
class Tree:
    top: Path
    texts: dict[Path, Text] = field(default_factory=dict)
    copies: dict[Path, Found] = field(default_factory=dict)
    links: dict[Path, Path] = field(default_factory=dict)
    folders: set[Path] = field(default_factory=set)

    def add_text(self, place: Path, text: Text) -> None:
        if place in self.texts or place in self.copies or place in self.links:
            raise InputError(f"the record has a second file for {place}")
        self.texts[place] = text

    def refuse_clashes(self) -> None:
        leaves = {*self.texts, *self.copies, *self.links}
        for folder in {*self.folders, *(leaf.parent for leaf in leaves)}:
            if not folder.is_relative_to(self.top) or ".." in folder.parts:
                raise InputError(f"the record would write in {folder}, outside {self.top}")
            if clash := leaves & {folder, *folder.parents}:
                raise InputError(f"the record has both a file and a folder at {min(clash)}")

    def write(self) -> None:
        for folder in {
            *self.folders,
            *(p.parent for p in (*self.texts, *self.copies, *self.links)),
        }:
            folder.mkdir(parents=True, exist_ok=True)
        for place, text in self.texts.items():
            with _create(place, text.executable) as file:
                file.write(text.content)
        for place, found in self.copies.items():
            with found.source.open("rb") as source, _create(place, found.file.executable) as file:
                shutil.copyfileobj(source, file)
        for place, target in self.links.items():
            place.symlink_to(target)


def _create(place: Path, executable: bool) -> BinaryIO:
    mode = 0o777 if executable else 0o666
    return open(place, "xb", opener=lambda path, flags: os.open(path, flags, mode))


def plan_tree(record: Record, move: Move, found: Sequence[Found]) -> Tree:
    files, tree = record.files, Tree(move.directory, folders={move.rundir})
    for file in (*files.configuration, *files.inputs):
        place = move.place(file.path)
        name = str(place.relative_to(move.rundir)) if place.is_relative_to(move.rundir) else ""
        if RESERVED.fullmatch(name) or (name.startswith(".aircask/") and file.text is None):
            raise InputError(f"the record names {file.path}, which only aircask or Slurm may write")
    texts = [(move.place(f.path), f) for f in files.configuration if f.text is not None]
    written = {move.place(file.path) for file in files.outputs}
    if record.model != "command":  # a program may insist on making its own
        tree.folders |= {place.parent for place in written}

    inputs = {move.place(one.file.path): one for one in found}
    if len(inputs) < len(found):
        raise InputError("the record lists an input twice")
    # A model may read more than it lists. But only a whole run shows where it never writes.
    if record.model != "command" and record.status == "completed":
        busy = {move.rundir / "_", *written, *(place for place, _ in texts)}
        tree.links |= _whole_folders(inputs, {f for place in busy for f in place.parents}, move)
        move.add_linked(tree.links)
    whole = set(tree.links)
    for place, one in inputs.items():
        if not whole.isdisjoint(place.parents):
            continue
        if place in written or _wants_copy(one):
            tree.copies[place] = one
        else:
            tree.links[place] = one.source
    ready = map(move.place, files.folders)
    tree.folders |= {place for place in ready if whole.isdisjoint([place, *place.parents])}

    for place, file in texts:
        try:
            content = move.text(file.text or "").encode(file.encoding)
        except UnicodeEncodeError:
            raise InputError(f"{file.path} cannot be written in {file.encoding}") from None
        tree.add_text(place, Text(content, file.executable))
    return tree


def _wants_copy(one: Found) -> bool:
    """A copy keeps the original from harm. A program may look for its libraries beside itself."""
    if one.file.executable and not one.file.path.endswith(".log"):
        return not os.access(one.source, os.X_OK)
    return one.file.path.endswith(".log") or one.source.stat().st_size <= COPIED_BYTES


def _whole_folders(
    inputs: dict[Path, Found], busy: set[Path], move: Move
) -> Iterator[tuple[Path, Path]]:
    """Folders that hold only inputs, all of which were found in one folder of the same shape."""
    sources: dict[Path, set[Path | None]] = defaultdict(set)
    counts: Counter[Path] = Counter()
    for place, one in inputs.items():
        for depth, folder in enumerate(place.parents, 1):
            if folder in busy:
                break
            alike = one.source.parts[-depth:] == place.parts[-depth:]
            sources[folder].add(one.source.parents[depth - 1] if alike else None)
            counts[folder] += 1
    only_child = {folder.parent for folder in counts if counts[folder] == counts[folder.parent]}
    chosen: set[Path] = set()
    for folder in sorted(sources):
        source = next(iter(sources[folder]))
        # The run directory's own links are made again, but outside it no wider one than needed.
        too_wide = folder in only_child and not folder.is_relative_to(move.rundir)
        if (
            source
            and len(sources[folder]) == 1
            and not too_wide
            and chosen.isdisjoint(folder.parents)
        ):
            chosen.add(folder)
            yield folder, source
