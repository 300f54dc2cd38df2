"""What the new folders would hide and must not: inputs, their neighbours, and aircask itself."""

import os
import re
import shutil
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import aircask
from aircask.base.errors import AircaskError, Check, tolerated
from aircask.base.paths import cache_dir, shipped, site_dirs
from aircask.base.words import some
from aircask.formats.job import Job
from aircask.formats.record.reader import record_in
from aircask.formats.record.types import Record
from aircask.formats.view import MEMORY, ORIGINALS, SCRATCH, View
from aircask.host.workplace import folders_on_the_way
from aircask.image.runtime import find_apptainer
from aircask.launch.recorder.watch import NOT_THE_PROGRAMS, lacks_outputs
from aircask.schedulers import queue_here
from aircask.workflows.rerun.clues import Period, changed_at
from aircask.workflows.rerun.tree import Copy, Link, Places, Tree

COPIED_BYTES = 1 << 20
OPEN_TO_ALL = (*SCRATCH, MEMORY)  # what the run needs of these is mounted by name, read-only
INSTALLED = ("etc", "lib", "lib64", "libexec", "share", "var")  # beside a program's bin
MAX_UNLISTED = 2000
OURS = re.compile(rf"\..*|job(-\d+)?\.toml|rerun\.sh|tuning\.json|{NOT_THE_PROGRAMS}", re.DOTALL)


class Surroundings:
    """Made once it is settled which folders are covered."""

    def __init__(self, record: Record, places: Places, tree: Tree) -> None:
        self._record, self._places, self._tree = record, places, tree
        self._period = Period(record)
        self._the_runs_work = places.outputs | places.around_outputs
        self._numbers = {name: str(number) for number, name in enumerate(places.folders)}
        self._own_folders = set(places.folders.values())
        self._shown: set[Path] = set()
        self._needed: set[Path] = set()

    def view(self) -> View:
        places = self._places
        outermost = (path for path in self._shown if self._shown.isdisjoint(path.parents))
        hidden = places.outside if places.outside in self._tree.folders else None
        shown, needed = sorted(outermost), sorted(self._needed)
        scripts = dict(self._linked_scripts())
        return View(
            places.top, places.workdir, places.folders, shown, hidden, needed, scripts=scripts
        )

    def _linked_scripts(self) -> Iterator[tuple[Path, Path]]:
        """The places and recorded names of those outside the run directory."""
        places = self._places
        for job in filter(None, (self._record.job, *(one.job for one in self._record.stages))):
            script = Path(str(job.get("script", "")))
            if not script.is_absolute() or ".." in script.parts or "\0" in str(script):
                continue
            place, links = places.place(places.name(str(script))), _links_to(script.parent)
            if links and place.is_relative_to(places.outside) and all(map(self._is_seen, links)):
                yield place, script

    def _is_seen(self, link: Path) -> bool:
        if self._places.covering(link):
            return self._places.place(link) in self._tree.leaves
        return not any(folder in link.parents for folder in OPEN_TO_ALL)

    def link(self, place: Path, source: Path) -> None:
        """One that leads to the source both inside the view and outside."""
        places, tree, source = self._places, self._tree, source.resolve()
        own = next((one for one in place.parents if one in self._own_folders), places.top)
        is_seen = own != places.top or not place.is_relative_to(places.outside)
        if not is_seen and place not in self._own_folders:  # it is read where it is
            self._show(source)
        elif not is_seen:  # the view puts the source itself in this folder's place
            tree.add(place, Link(source))
        elif covered := places.covering(source):
            original = own / ORIGINALS / self._numbers[covered]
            if original not in tree.leaves:
                tree.add(original, Link(covered))
            target = os.path.relpath(original / source.relative_to(covered), place.parent)
            tree.add(place, Link(source, Path(target)))
        else:
            self._show(source)
            tree.add(place, Link(source))

    def add(self, named: Iterable[Path]) -> None:
        """Only the run directory and /tmp begin empty."""
        for name, place in self._places.folders.items():
            if place != self._places.top and name not in SCRATCH:
                self._pass_entries(name)
        self.show(named)

    def show(self, paths: Iterable[Path]) -> None:
        """Under /tmp, only what the run names is there."""
        for path in paths:
            if os.path.lexists(path) and path not in SCRATCH:
                if (covered := self._places.covering(path)) in SCRATCH:
                    self._pass(path)
                elif not covered and (os.path.isdir(path) or not self._period.saw_written(path)):  # noqa: PTH112
                    self._show(path, with_neighbours=False)

    def add_software(self, jobs: Sequence[Job]) -> None:
        """Ours, and what these jobs name."""
        named = (path for job in jobs for path in (Path(job.image), job.host_prefix, job.host_mpi))
        paths = [*_own_software(), *filter(None, named)]
        for path in filter(os.path.exists, paths):
            for name in (*_links_to(path), path.resolve()):
                place = self._places.place(name)
                if not self._places.covering(name):
                    self._show(name, with_neighbours=False)
                elif place in self._tree.folders:
                    self._pass_entries(name)
                elif not self._tree.holds(place):
                    self.link(place, name)

    def add_unlisted(self) -> Iterator[Check]:
        """What lay in a command's run directory and is not in its record: it may have read that."""
        workdir = self._places.real_workdir
        if _tells_results_apart(self._record) and workdir not in (*SCRATCH, self._places.top):
            older = list(self._older_than_the_run())
            if passed := [name.relative_to(workdir) for name in older if self._pass_older(name)]:
                detail = f"not in the record, and taken unverified from {workdir}: {some(passed)}"
                yield Check("other files", "warn", detail)

    def _older_than_the_run(self) -> Iterator[Path]:
        record, places, tree = self._record, self._places, self._tree
        files, start = record.files, self._period.start  # which is rounded down to a second
        listed = {*map(places.place_of, (*files.configuration, *files.inputs)), *places.outputs}
        went_on = bool(record.attempts and record.attempts[0].progress)  # from an earlier job
        for name in _in_the_run_directory(places):
            place, changed = places.place(name), changed_at(name)
            if tree.holds(place) or place in tree.folders or place in places.around_outputs:
                continue
            if name.is_symlink():  # only its time shows that the run did not make it
                leads_to_result = places.place(Path(os.path.realpath(name))) in places.outputs
                if changed < start and not went_on and (place not in listed or leads_to_result):
                    yield name
            elif changed < start + 1 and place not in listed and name.is_file():
                yield name

    def _pass_older(self, name: Path) -> bool:
        """False if it is left out."""
        place = self._places.place(name)
        if self._period.lead and self._period.precedes(name):  # the setup lines may make it again
            if name.is_symlink() or name.parent != self._places.real_workdir or not _is_small(name):
                return False
            self._tree.add(place, Copy.of(name))
        elif name.is_symlink():  # it may lead to a result, and must then lead to the rerun's
            self._tree.add(place, Link(name, name.readlink()))
            self.show([Path(os.path.realpath(name))])
        else:
            self.link(place, name)
        return True

    def _show(self, path: Path, with_neighbours: bool = True) -> None:
        self._needed.add(path if os.path.isdir(path) else path.parent)  # noqa: PTH112
        if any(folder in path.parents for folder in OPEN_TO_ALL):
            is_one_of_many = with_neighbours and path.is_file() and path.parent not in OPEN_TO_ALL
            self._shown.add(path.parent if is_one_of_many else path)

    def _pass_entries(self, folder: Path) -> None:
        with tolerated(OSError):
            for name in sorted(folder.iterdir()):
                if name not in self._places.folders and name.name != ".aircask":
                    self._pass(name)

    def _pass(self, name: Path) -> None:
        """Show it as it was before the run, as far as its time tells."""
        place, tree, period = self._places.place(name), self._tree, self._period
        if place in tree.folders:
            self._pass_entries(name)
        elif tree.holds(place) or place in self._the_runs_work:
            return
        elif name.is_symlink():
            if not period.saw_written(name):
                tree.add(place, Link(name, name.readlink()))
        elif name.is_dir() or not period.precedes(name):
            self.link(place, name)
        elif not period.saw_written(name):
            if _is_small(name) and name.name[0] != ".":
                tree.add(place, Copy.of(name))
            else:
                self.link(place, name)


def _links_to(path: Path) -> list[Path]:
    """Those among its parts, each by its own real name."""
    links = filter(os.path.islink, (path, *path.parents))
    return [link.parent.resolve() / link.name for link in links]


def _is_small(file: Path) -> bool:
    return file.is_file() and file.stat().st_size <= COPIED_BYTES and os.access(file, os.R_OK)


def _tells_results_apart(record: Record) -> bool:
    """Or else one of them could pass for the rerun's. A model lists all that it reads."""
    is_whole = record.status != "incomplete" and not any(map(lacks_outputs, record.files.left_out))
    saw_every_job = not record.job or (record.stages and not any(s.unknown for s in record.stages))
    return bool(record.model == "command" and record.started and is_whole and saw_every_job)


def _in_the_run_directory(places: Places) -> list[Path]:
    """Its files and links. Level by level, so that the limit cuts off the deepest."""
    is_home = places.real_workdir == Path.home().resolve()
    pending, found = deque([places.real_workdir]), list[Path]()
    for _ in range(MAX_UNLISTED):
        if not pending or len(found) >= MAX_UNLISTED:
            break
        with tolerated(OSError):
            for name in sorted(pending.popleft().iterdir()):
                if OURS.fullmatch(name.name) or places.place(name) == places.outside:
                    continue
                if name.is_symlink() or not name.is_dir():
                    found.append(name)
                elif not (is_home or record_in(name)):
                    pending.append(name)
    return found[:MAX_UNLISTED]


def _own_software() -> Iterable[Path]:
    """Any of it may lie in the run directory, as a checkout's .venv does, or under /tmp."""
    yield from map(Path, (sys.prefix, sys.base_prefix, sys.executable, *aircask.__path__))
    yield from (shipped("hooks"), shipped("runscripts"), cache_dir(), *site_dirs(""))
    if config := os.environ.get(queue_here().config_variable):
        yield Path(config) if Path(config).is_dir() else Path(config).parent
    programs = [Path(path) for path in filter(None, [shutil.which(queue_here().launcher)])]
    with tolerated(AircaskError):
        programs.append(find_apptainer())
    for program in programs:
        yield from (program, *folders_on_the_way(program))
        yield from (program.resolve().parent.parent / part for part in INSTALLED)
