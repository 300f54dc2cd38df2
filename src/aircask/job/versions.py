"""What each stage of a long run had: its set-up, the versions that it read, and its outputs."""

import json
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from aircask.base.checksums import Stamp, stamp_of
from aircask.base.credentials import WITHHELD, Censor
from aircask.base.errors import tolerated
from aircask.base.signals import Flag
from aircask.formats.job import Job
from aircask.formats.options import OPTIONS
from aircask.formats.record.differences import variable_differences
from aircask.formats.record.types import File, ImageUsed, RecordedFiles, Stage
from aircask.job.script import export_line
from aircask.launch.recorder.files import CUT_OFF, MAX_ALL_TEXT_BYTES, Files
from aircask.launch.recorder.watch import plain

# They say where and how fast a job runs. The image and the files count by their content.
WITHOUT_A_SAY = (
    *("format", "image", "rundir", "script", "time", "study", "scheduler", "slurm", "pbs", "lsf"),
    *("after", "scratch", "scratch_outputs", "rerun"),
    *(name for name, option in OPTIONS.items() if not option.has_a_say),
)
SHAPE = ("nodes", "ranks_per_node")  # before the queue these may be open

Kind = Literal["configuration", "inputs", "outputs"]


@dataclass
class Known:
    """By the files' names in the record."""

    files: RecordedFiles = field(default_factory=RecordedFiles)
    stamps: dict[str, Stamp] = field(default_factory=dict)  # of what is read, when it was last seen
    written: dict[str, Stamp] = field(default_factory=dict)  # the same of outputs
    left: dict[str, str] = field(default_factory=dict)  # checksums of what the run made of them


@dataclass(frozen=True)
class Seen:
    """A file that the run reads, as it is now."""

    file: File
    is_configuration: bool
    stamp: Stamp


class Versions(Files):
    """The record's files, over all stages."""

    def take(self, known: Known) -> None:
        """To go on with. What had no time for a checksum is to be entered again."""
        self.known, self.content = known, known.files
        self.content.left_out = [one for one in self.content.left_out if one != CUT_OFF]
        self.content.real_workdir = self._censor.traces(str(self._real_workdir))

    def look(
        self, configuration: Iterable[Path], inputs: Iterable[Path] = (), afresh: bool = False
    ) -> list[Seen]:
        """Unless `afresh`, those are passed over that are untouched since they were entered."""
        read, written = self._read(), self.listed("outputs")
        was_configuration = self.listed("configuration")
        settings, others = self._stamped(configuration), self._stamped(inputs)
        wanted = {}
        for name, (path, stamp) in (others | settings).items():
            is_entered = name in read and self.known.stamps.get(name) == stamp
            is_wanted = afresh or not is_entered or _lacks_checksum(read[name].versions[-1])
            if is_wanted and (name not in written or name in was_configuration):
                wanted[name] = path, stamp
        as_text = (settings.keys() - read.keys()) | was_configuration.keys()
        found = self._scratch()
        found.add_configuration(path for name, (path, _) in wanted.items() if name in as_text)
        found.add_inputs(path for path, _ in wanted.values())
        entries = (*found.content.configuration, *found.content.inputs)
        files = (file for file in entries if file.path in wanted)
        return [Seen(file, file.path in as_text, wanted[file.path][1]) for file in files]

    def listed(self, kind: Kind) -> dict[str, File]:
        return {file.path: file for file in getattr(self.content, kind)}

    def paths(self, kind: Kind) -> list[Path]:
        return [self.workdir / file.path for file in getattr(self.content, kind)]

    def names(self, paths: Iterable[Path]) -> set[str]:
        return {self.name(plain(path)) for path in paths}

    def changed(self, seen: Iterable[Seen]) -> dict[str, Seen]:
        """A touched file counts as changed if its checksum, or a part of it, is withheld."""
        read, known = self._read(), self.known

        def is_the_same(name: str, one: Seen) -> bool:
            checksums = {read[name].versions[-1].sha256, known.left.get(name)} - {None}
            is_equal = one.file.sha256 in checksums and WITHHELD not in (one.file.text or "")
            return is_equal or known.stamps.get(name) == one.stamp

        entered = {one.file.path: one for one in seen if one.file.path in read}
        return {name: one for name, one in entered.items() if not is_the_same(name, one)}

    def enter(self, seen: Collection[Seen], stage: int, unused: Collection[str] = ()) -> None:
        """No result stems from the `unused` files, so a new version takes the old one's place."""
        read, changed = self._read(), self.changed(seen)
        texts = (v.text or "" for file in self.content.configuration for v in file.versions)
        room = MAX_ALL_TEXT_BYTES - sum(map(len, texts))
        for one in seen:
            name, new = one.file.path, replace(one.file, stage=stage, later=[])
            self.known.stamps[name] = one.stamp
            if (file := read.get(name)) and name not in changed:
                if _lacks_checksum(last := file.versions[-1]):
                    last.sha256 = new.sha256
                continue
            if new.text and (room := room - len(new.text)) < 0:
                self.leave_out(f"the text of {name}, since there is too much text")
                new.text = None
            self.known.left.pop(name, None)
            if file is None:
                kind = self.content.configuration if one.is_configuration else self.content.inputs
                kind.append(new)
            elif (last := file.versions[-1]).stage == stage or name in unused:
                vars(last).update(vars(replace(new, stage=last.stage, later=last.later)))
            else:
                file.later.append(new)

    def accept_as_own(self, seen: Collection[Seen]) -> None:
        """The run itself has changed these, as a rerun will: they are no new versions."""
        read = self._read()
        for name, one in self.changed(seen).items():
            read[name].versions[-1].overwritten = True
            self.known.left[name] = one.file.sha256 or ""
        self.known.stamps |= {one.file.path: one.stamp for one in seen if one.file.path in read}

    def touched_ns(self, one: Seen) -> int:
        """When the file last changed, or a link on the way to it."""
        path = self.workdir / one.file.path
        links = filter(Path.is_symlink, (path, *path.parents))
        return max([one.stamp[3], *(link.lstat().st_ctime_ns for link in links)])

    def forget(self, stage: int) -> None:
        """The versions that came with the last stage."""
        for name, file in self._read().items():
            if file.versions[-1].stage >= stage:
                file.later = [version for version in file.later if version.stage < stage]
                self.known.stamps.pop(name, None)
        for kind in (self.content.configuration, self.content.inputs):
            kind[:] = (file for file in kind if file.stage < stage)

    def credit_outputs(
        self, paths: Iterable[Path], stage: int, was_running: bool, in_a_hurry: bool = True
    ) -> None:
        """What is new is of `stage`. What has changed while no job ran keeps its entry."""
        before, stamps = self.listed("outputs"), self.known.written
        kept: dict[str, File] = {}
        wanted: dict[Path, int] = {}
        settings = self.listed("configuration")
        for name, (path, stamp) in self._stamped(paths).items():
            if name in settings and self.known.stamps.get(name) == stamp:
                continue  # the edit has become a version of it
            # By size and time alone, which outlast a copy to another disk.
            file, is_untouched = before.get(name), stamps.get(name, ())[1:3] == stamp[1:3]
            stamps[name] = stamp
            if not file or (was_running and not is_untouched):
                wanted[path] = stage
            elif not _lacks_checksum(file):
                kept[name] = file
            elif is_untouched:
                wanted[path] = file.stage
            else:
                kept[name] = replace(file, size=None)
        found = self._scratch(in_a_hurry)
        found.set_outputs(wanted)
        stages = {self.name(path): number for path, number in wanted.items()}
        for file in found.content.outputs:
            kept[file.path] = replace(file, stage=stages[file.path])
        self.content.outputs = [kept[name] for name in sorted(kept)]
        self.known.written = {name: stamps[name] for name in kept}
        for file in self.content.inputs:
            file.versions[-1].overwritten |= file.path in kept

    def _scratch(self, in_a_hurry: bool = False) -> Files:
        """For entries that are not the content's yet. What it leaves out is."""
        files = copy(self)
        files.content = replace(self.content, configuration=[], inputs=[], outputs=[])
        if in_a_hurry:
            files.stop = Flag()
            files.stop.set()
        return files

    def _read(self) -> dict[str, File]:
        return self.listed("configuration") | self.listed("inputs")

    def _stamped(self, paths: Iterable[Path]) -> dict[str, tuple[Path, Stamp]]:
        stamped = {}
        for path in map(plain, paths):
            with tolerated(OSError):  # it is gone, or closed to us
                stamped[self.name(path)] = path, stamp_of(path.stat())
        return stamped


def _lacks_checksum(file: File) -> bool:
    """Since a job was cut off while it read. One that is withheld has no size."""
    return file.size is not None and not (file.sha256 or file.overwritten)


def stage_of(job: Job, image: ImageUsed, environment: Mapping[str, str], censor: Censor) -> Stage:
    keys = censor.record({"job": job.document(), "environment": environment})
    return Stage(image=image, job=keys["job"], environment=keys["environment"], ranks=job.ranks)


def changes_between(before: Stage, after: Stage) -> list[str]:
    """Names alone, so that they can go into a log."""
    then, now = _keys(before), _keys(after)
    keys = (key for key in then | now if key in now or key not in SHAPE)
    changes = [f"the job's {key}" for key in keys if then.get(key) != now.get(key)]
    if before.image and after.image and not before.image.is_the_same(after.image):
        changes.insert(0, "the image")
    variables = variable_differences(before.environment, after.environment)
    return changes + [one.name for one in variables if one.effect != "none"]


def _keys(stage: Stage) -> dict[str, str]:
    job = dict(stage.job or {})
    # A batch script does not show where the one ends and the other begins.
    exports = (export_line(*variable) for variable in job.pop("env", {}).items())
    lines = (*job.pop("setup", ()), *exports)
    # The quotes depend on whether a secret was taken out before the line was made, or after.
    job["setup or env"] = [line.replace("'", "") if WITHHELD in line else line for line in lines]
    keys: dict[str, str] = {}
    for key, value in job.items():
        if key not in WITHOUT_A_SAY:
            inner = value.items() if isinstance(value, dict) else [("", value)]
            keys |= {f"{key}.{name}".rstrip("."): json.dumps(one) for name, one in inner}
    here = json.dumps(job.get("rundir", ""))[1:-1]  # the folder may have been moved
    return {key: text.replace(here, "") for key, text in keys.items()}
