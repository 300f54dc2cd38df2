"""How the results in a run directory came about, over all its segments and jobs.

The history is a list of stages, each with one set-up. It is kept in the state folder, where no
other run's record can take its place, and each job's record shows all of it.
"""

import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from aircask.base.access import is_closed
from aircask.base.credentials import Censor
from aircask.base.errors import AircaskError, tolerated
from aircask.base.output import say
from aircask.base.paths import replacing, write_atomically
from aircask.formats.job import Job
from aircask.formats.record.types import Stage, Status, as_document
from aircask.formats.view import present_view
from aircask.job.versions import Known, Seen, Versions, changes_between
from aircask.launch.recorder.watch import Watch
from aircask.models import find_model
from aircask.models.interface import Progress, RunFiles
from aircask.models.shared.run import BEGAN_FROM, PARENT_FILE, Run

EXPORTED = re.compile(r"\bexport +(\w+)")
REFRESH_SECONDS = 15  # how often a running job shows that it lives
MOST_NAMED = 20
UNSEEN = "it was run by hand, by aircask 0.1.0, or its history is lost"
NOTHING_KNOWN = f"the record cannot say how the run got to where it stands: {UNSEEN}"

Tell = Callable[[str], None]


@dataclass
class Saved:
    format: Literal[1] = 1
    stages: list[Stage] = field(default_factory=list)
    known: Known = field(default_factory=Known)
    running_since: float | None = None  # of a job whose outputs are not listed yet


SAVED = TypeAdapter(Saved)


class History:
    """The job calls `look`, `begin` and `end`. During a segment, only its launches write here."""

    def __init__(self, job: Job, censor: Censor) -> None:
        self._job, self._model = job, find_model(job.model)
        self._is_command = "command" in self._model.needs
        # Each of a folder's scripts has a run of its own.
        name = f"{job.model}.{job.script.name}" if job.script else job.model
        self._path = Run(job).state / "history" / f"{name}.json"
        self.files = Versions(job.rundir, censor, say)
        # As after `chmod -R go-rwx`. A command's files may be anything, and stay private.
        is_all_closed = all(map(is_closed, (job.rundir, *job.sources)))
        self.files.closed_as_a_whole = is_all_closed and not self._is_command
        self._watch: Watch | None = None  # from this job's first segment on
        self._found: list[Seen] = []
        self._present: list[Path] = []  # the outputs, before the model prepared a segment
        self._missing: set[Path] = set()  # inputs that were gone before this job
        self.stages: list[Stage]
        self._running_since: float | None
        self.load()

    @property
    def sources(self) -> list[Path]:
        """What a file that shows the history is made from."""
        saved = filter(Path.exists, [self._path])
        return [*self._job.sources, *self.files.sources, *saved]

    def load(self) -> None:
        saved = Saved()
        with tolerated(OSError, ValueError):
            saved = SAVED.validate_python(json.loads(self._path.read_bytes()))
        self._take(saved)

    def show_life(self) -> None:
        with tolerated(OSError):
            os.utime(self._path)

    def foresee(self, setup: Stage) -> Iterator[str]:
        """What the next segment will have otherwise than the results so far. Saves nothing."""
        if not (self.stages or self._is_command or self._progress().days):
            return  # a new run, whose files need not be listed once more
        listed, progress = self._listed(), self._progress().checkpoint
        # A killed job's results may not be in their places yet.
        if not (self._running_since and progress != self.stages[-1].start):
            if not (progress if self._is_command else listed.outputs):
                return
            self._drop_stages_without_results()
        if self._given_checkpoint():
            return
        if not self.stages or self.stages[-1].unknown:
            yield NOTHING_KNOWN
            return
        setup = replace(setup, environment=self.stages[-1].environment)  # only the job knows it
        if changes := self._changes(setup, self._look_again(listed), listed)[0]:
            yield _sentence(changes)

    def look(self) -> None:
        """Before the model prepares a segment, which may rewrite the user's settings."""
        listed = self._listed()
        self._found = self.files.look(listed.configuration, afresh=True)
        self._present = list(listed.outputs)
        if self._is_command and not self._watch:
            self._settle(self._outputs_of_a_killed_command())

    def begin(self, setup: Stage) -> bool:
        """The segment is prepared, and will start with this set-up. Does that open a stage?"""
        job, listed, is_first = self._job, self._listed(), not self._watch
        # A script runs from a copy, and reads its settings at each launch.
        prepared = [] if job.script else self.files.look(listed.configuration, afresh=True)
        if is_first:
            self._take_over(listed)
            if given := self._given_checkpoint():
                self._keep(given)
                listed = replace(listed, inputs=(*listed.inputs, given))
            self._watch = self._new_watch()
        seen = self._look_again(listed)
        if self._is_command and not is_first:
            self.files.accept_as_own([one for one in seen if not one.is_configuration])
        changes, unused = self._changes(setup, seen, listed)
        if changes and self._is_command and not self._progress().checkpoint:
            self._take(Saved())  # without a checkpoint it starts anew
            seen, changes = self._look_again(listed), []
        last = self.stages[-1] if self.stages else None
        is_new = bool(not last or last.unknown or last.status == "completed" or changes)
        self.files.enter(seen, len(self.stages) - (not is_new), unused)
        if changes:
            say(_sentence(changes))
        if is_new:
            self._open(setup, changes, self._outputs(listed))
        stage = self.stages[-1]
        stage.status, stage.job, stage.image = "incomplete", setup.job, setup.image
        self.files.accept_as_own(prepared)
        with tolerated(AircaskError, OSError):
            needed = self._model.paths_to_bind(job) if is_first else ()
            self.files.add_folders(p for p in needed if p.parent == job.rundir and p.is_dir())
        self._running_since = self._running_since or time.time()
        # Reading the inputs may have taken long enough for somebody to edit the settings.
        self._enter_at_launch(self.files.look(job.rundir / one.file.path for one in prepared))
        return is_new

    def add_launch(
        self,
        configuration: Iterable[Path],
        inputs: Iterable[Path],
        last_ended_ns: int | None,
        tell: Tell,
    ) -> None:
        """Before one of the launches of a segment's script, with the files that it will read.

        What has changed since the script's last launch ended is the script's own work.
        """
        if not self.stages:
            return
        seen = self.files.look(configuration, inputs)
        changed = self.files.changed(seen).values()
        if last_ended_ns:
            own = [one for one in changed if self.files.touched_ns(one) >= last_ended_ns]
        else:
            own = [one for one in changed if one.file.path in self.files.known.left]
        self.files.accept_as_own(own)
        # A link that the script points at each day's file must not hide those files.
        targets = (self._job.rundir / one.file.real for one in own if one.file.real)
        seen += self.files.look((), targets)
        self._enter_at_launch(seen, tell)

    def _enter_at_launch(self, seen: list[Seen], tell: Tell = say) -> None:
        if changes := list(self.files.changed(seen)):
            tell(_sentence(changes))
            if (last := self.stages[-1]).start == self._progress().checkpoint:
                last.changes = _some([*last.changes, *changes])
            else:
                self._open(last, changes, self._listed().outputs)
        self.files.enter(seen, len(self.stages) - 1)
        self._save()

    def end(self, setup: Stage, status: Status, logs: Sequence[Path]) -> None:
        """Also of a job that started no segment."""
        if not self._watch and not self.stages:
            self.begin(setup)
        if self._watch:
            self._list_last_files(self._watch, logs)
            self.stages[-1].status = status
            self.stages[-1].layout = setup.layout
        elif status == "completed":  # an earlier job was cut off with its work done
            listed, last = self._listed(), self.stages[-1]
            self._settle(self._outputs(listed))
            if not self._changes(setup, self._look_again(listed), listed)[0]:
                last.status = status if last.end == self._progress().checkpoint else last.status
            self._complete_outputs()
        else:
            return
        self._save()

    def _list_last_files(self, watch: Watch, logs: Sequence[Path]) -> None:
        listed, changes = self._listed(), watch.changes()
        self._settle(set(self._outputs(listed, changes.outputs)) - set(logs))
        self._complete_outputs()
        inputs = self.files.paths("inputs")
        for file, path in zip(self.files.content.inputs, inputs, strict=True):
            if not (os.path.exists(path) or path in self._missing):  # noqa: PTH110
                file.versions[-1].overwritten = True  # as a script removes what it has staged
        seen = self.files.look((), [*changes.inputs, *listed.inputs, *inputs])
        for_the_next_job = self.files.changed(seen)
        seen = [one for one in seen if one.file.path not in for_the_next_job]
        self.files.enter(seen, len(self.stages) - 1)
        if self._is_command:
            self.files.add_folders(changes.folders)
        for sentence in (*changes.left_out, *listed.left_out):
            self.files.leave_out(sentence)

    def _complete_outputs(self) -> None:
        """Large ones are read only as a job ends, so that no segment waits for that."""
        self.files.take(self.files.known)
        outputs = self.files.paths("outputs")
        self.files.credit_outputs(outputs, len(self.stages) - 1, False, in_a_hurry=False)

    def _given_checkpoint(self) -> Path | None:
        """That with which a command's branch or rerun begins. It is an input of the first stage."""
        job, checkpoint = self._job, self._model.checkpoint_file(self._job)
        is_given = not self.stages and (present_view() or (job.rundir / PARENT_FILE).exists())
        return checkpoint if is_given and checkpoint and checkpoint.is_file() else None

    def _keep(self, checkpoint: Path) -> None:
        """For a rerun, since the program replaces it, and so does a parent that goes on."""
        copy = self._job.rundir / BEGAN_FROM / checkpoint.name
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            with replacing(copy, [checkpoint]) as partial:
                shutil.copyfile(checkpoint, partial)
        except OSError as error:
            say(f"warning: cannot keep a copy of {checkpoint.name} for reruns: {error.strerror}")

    def _take_over(self, listed: RunFiles) -> None:
        """What earlier jobs, and others, have left."""
        last, progress = self.stages[-1] if self.stages else None, self._progress().checkpoint
        if self._is_command:
            is_from_nothing = not progress and (not last or last.status == "completed")
            is_new = is_from_nothing or bool(self._given_checkpoint())
            is_unseen = bool(progress) and (not last or last.end != progress)
            outputs = self.files.paths("outputs")
        else:
            outputs, is_new = list(listed.outputs), not listed.outputs
            self._mark_undone(self.files.names(set(self._present) - set(outputs)))
            self._settle(outputs)
            is_unseen = bool(self.files.names(outputs).difference(self.files.listed("outputs")))
        if is_new:
            self._take(Saved())
        elif is_unseen:
            start = last.end if last else None
            self.stages.append(Stage(start, progress, self._progress().days, unknown=UNSEEN))
            say(NOTHING_KNOWN)
        self.files.credit_outputs(outputs if self.stages else (), len(self.stages) - 1, False)
        self._drop_stages_without_results()
        inputs = self.files.paths("inputs")
        self._missing = {path for path in inputs if not os.path.exists(path)}  # noqa: PTH110

    def _mark_undone(self, set_aside: set[str]) -> None:
        """A stage whose last results are to be made again ends at no known checkpoint."""
        for number in {file.stage for file in self.files.content.outputs if file.path in set_aside}:
            stage = self.stages[number]
            stage.status, stage.end, stage.days = "incomplete", None, None

    def _drop_stages_without_results(self) -> None:
        with_outputs = {file.stage for file in self.files.content.outputs}
        while self.stages and len(self.stages) - 1 not in with_outputs:
            if (last := self.stages[-1]).end not in (None, last.start) or last.unknown:
                return
            self.stages.pop()
            self.files.forget(len(self.stages))

    def _settle(self, outputs: Iterable[Path]) -> None:
        """What has been written since the last stage was last seen is its work."""
        if self._running_since and self.stages:
            self.files.credit_outputs(outputs, len(self.stages) - 1, was_running=True)
            progress = self._progress()
            self.stages[-1].end, self.stages[-1].days = progress.checkpoint, progress.days
        self._running_since = None

    def _open(self, setup: Stage, changes: list[str], outputs: Iterable[Path]) -> None:
        self._settle(outputs)
        progress = self._progress()
        start, days = progress.checkpoint, progress.days
        stage = replace(setup, start=start, end=start, days=days, changes=_some(changes))
        self.stages.append(stage)
        self._running_since = time.time()

    def _look_again(self, listed: RunFiles) -> list[Seen]:
        """All that the run reads or has read, with the settings as they were found."""
        configuration = [*listed.configuration, *self.files.paths("configuration")]
        inputs = [*listed.inputs, *self.files.paths("inputs")]
        if self._watch:
            configuration += self._watch.configuration
            inputs += self._watch.inputs
        looked = self.files.look(configuration, inputs)
        seen = {one.file.path: one for one in (*looked, *self._found)}
        moved_on = self.files.names(listed.dates) & self.files.listed("configuration").keys()
        return [one for name, one in seen.items() if name not in moved_on]

    def _changes(
        self, setup: Stage, seen: list[Seen], listed: RunFiles
    ) -> tuple[list[str], set[str]]:
        """Their names, and the changed files from which no result stems."""
        if not self.stages or self.stages[-1].unknown:
            return [], set()
        changed = self.files.changed(seen)
        unused = set()
        if changed and not self._is_command:
            used = self.files.names({*listed.configuration, *listed.inputs} - {*listed.ahead})
            unused = {
                name
                for name in set(changed) - used
                if not any(map((self._job.rundir / name).is_relative_to, self._job.inputs))
            }
        names = [name for name in changed if name not in unused]
        return [*changes_between(self.stages[-1], setup), *names], unused

    def _outputs(self, listed: RunFiles, changed: Iterable[Path] | None = None) -> list[Path]:
        if not self._is_command:
            return list(listed.outputs)
        if changed is None:
            changed = self._watch.changes().outputs if self._watch else ()
        return [*self.files.paths("outputs"), *changed, *listed.outputs]

    def _outputs_of_a_killed_command(self) -> list[Path]:
        if not (since := self._running_since):
            return []
        until = self._path.stat().st_mtime + 2 * REFRESH_SECONDS
        written = self._new_watch(since).changes().outputs
        settings = set(self.files.paths("configuration"))
        own = (path for path in written if path not in settings and path.stat().st_mtime <= until)
        return [*self.files.paths("outputs"), *own]

    def _new_watch(self, since: float | None = None) -> Watch:
        job = self._job
        exported = EXPORTED.findall("\n".join(job.setup))
        command = job.command if self._is_command else ()
        return Watch(job.rundir, command, job.inputs, since, [*job.env, *exported], job.writable)

    def _listed(self) -> RunFiles:
        with tolerated(AircaskError, OSError):  # the model will say what is wrong
            return self._model.files(self._job)
        return RunFiles(outputs=tuple(self.files.paths("outputs")))

    def _progress(self) -> Progress:
        with tolerated(AircaskError, OSError):
            return self._model.progress(self._job)
        return Progress()

    def _take(self, saved: Saved) -> None:
        self.stages, self._running_since = saved.stages, saved.running_since
        self.files.take(saved.known)

    def _save(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        saved = Saved(1, self.stages, self.files.known, self._running_since)
        write_atomically(self._path, json.dumps(as_document(saved)), self.sources)


def _some(names: list[str]) -> list[str]:
    more = len(names) - MOST_NAMED
    return [*names[:MOST_NAMED], *[f"{more:,} more"] * (more > 0)]


def _sentence(changes: list[str]) -> str:
    return f"changed since the results so far were made: {', '.join(_some(changes))}"
