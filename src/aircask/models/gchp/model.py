"""GCHP behind the models' interface."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import datetime
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from aircask.base.aside import set_aside
from aircask.base.errors import Check, InputError, tolerated
from aircask.formats.job import Job
from aircask.formats.log import text_blocks
from aircask.formats.time_limit import spoken
from aircask.image.reading import Image, open_image
from aircask.models.gchp import branch, data, log, script
from aircask.models.gchp.checks import Checker, check_memory
from aircask.models.gchp.course import FIRST_DATE, Course, GchpTable, Pace
from aircask.models.gchp.dates import DAY, Length, shown
from aircask.models.gchp.rc import write_config
from aircask.models.gchp.restarts import starting_header
from aircask.models.gchp.rundir import DATA_LINKS, SCRIPT, RunDir, behind_links
from aircask.models.interface import (
    Ending,
    Model,
    Progress,
    Promises,
    RunFiles,
    Segment,
    Stretch,
    Verdict,
)
from aircask.models.shared.branching import Branched, Wishes
from aircask.models.shared.endings import Silence, tail
from aircask.models.shared.inputs import Needs, survey
from aircask.models.shared.run import Run, binds_for
from aircask.models.shared.scratch import LaunchFiles, are_apart

ONLY_SLOW = "if the run was only slow, raise silence_seconds or exit_seconds under [gchp]"

# Times exit_seconds: for a checkpoint that another process writes, and for silence after an error.
PATIENCE = 10
# Times silence_seconds. On many nodes, sound runs have been silent for hours as they started or
# wrote a checkpoint.
SLOW_WORK = 8
TIMES_THE_LONGEST = 5
LEAST_STEPS_TIMED = 10  # the first few read the inputs, and are slow
_FATAL = re.compile(r"FAIL at line=\d+ +(?!NetCDF4_get_var)\S")  # runs go on after that one


class Gchp(Model):
    table_name = "gchp"
    table = GchpTable
    promises = Promises(1e-3, restarts_exactly=False, length=DAY / 2, unit=DAY / 24)

    def lay_out(self, job: Job, ranks: int) -> Mapping[str, int]:
        return asdict(Course(job).layout(ranks))

    def check(self, job: Job, image: Image | None) -> Iterable[Check]:
        return Checker(job, image).all()

    def check_plan(self, job: Job, init_options: Mapping[str, str]) -> Iterable[Check]:
        resolution = init_options.get("resolution", "").upper().removeprefix("C")
        if not resolution.isdecimal():
            return ()
        return check_memory(job, int(resolution), init_options.get("simulation", ""))

    def has_threads(self, job: Job, image: Image) -> bool:
        return bool((image.manifest.document.get("model") or {}).get("threads"))

    def paths_to_bind(self, job: Job) -> Iterable[Path]:
        course = Course(job)
        rundir = course.rundir
        paths = [*(job.rundir / name for name in DATA_LINKS), *rundir.configuration()]
        with tolerated(InputError):  # `check` and `prepare_segment` say what is wrong
            start, aim = course.ledger.at, course.ledger.aim
            paths += [rundir.restart(start), rundir.checkpoint.parent, rundir.history.prefix.parent]
            next(course.stops(start), None)  # refuses an absurd run at once
            # A segment that is under way has had its script run.
            seen = rundir if aim else script.preview(course).rundir
            paths += (path for _, path in seen.named_settings())
            paths += _inputs_present(seen, start, aim or course.end)
        return paths

    def inputs(self, job: Job) -> Needs:
        course = Course(job)
        if (start := course.reached) >= course.end:
            return Needs(notes=[f"the run has reached {shown(start)}, and needs nothing more"])
        restart = course.rundir.restart(start) if start == course.ledger.at else None
        seen = script.preview(course)
        needs = data.Inputs(seen.rundir).needs(start, course.end, restart)
        return replace(needs, notes=[*seen.notes, *needs.notes])

    def progress(self, job: Job) -> Progress:
        course = Course(job)
        return Progress(shown(course.reached), (course.reached - course.ledger.begin) / DAY)

    def finished(self, job: Job) -> Sequence[Stretch]:
        course = Course(job)
        rundir, stretches = course.rundir, []
        for start, end in pairwise(sorted({*course.ledger.starts, course.ledger.at})):
            label = f"{shown(start)} to {shown(end)}"
            outputs = partial(rundir.history.outputs, start, end)
            stretches.append(Stretch(label, label, (start, end), rundir.restart(end), outputs))
        return stretches

    def seconds_to_checkpoint(self, job: Job) -> float | None:
        return Course(job).seconds_to_checkpoint()

    def branch(self, parent: Job, job: Job, wishes: Wishes) -> Branched:
        return branch.branch(parent, job, wishes)

    def ending_at(
        self, progress: str, keys: dict[str, Any], script: str
    ) -> tuple[dict[str, Any], str] | None:
        table = keys.get(self.table_name, {})
        is_table = isinstance(table, dict)
        return (keys | {self.table_name: table | {"end": progress}}, script) if is_table else None

    def prepare_segment(self, run: Run) -> Segment | None:
        job, course = run.job, Course(run.job)
        notes = course.put_away()
        rundir, start = course.rundir, course.ledger.at
        if (aim := next(course.stops(start), None)) is None:
            return None
        layout, nodes = course.layout(job.ranks or 1), job.nodes or 1
        starting_header(rundir, start)

        notes += _clear_the_way(rundir, start, aim)
        course.stand_at(start)
        length = Length.between(start, aim)
        if rundir.script:
            copy = run.state / SCRIPT
            text = script.script_for(rundir, layout, nodes, length)
            write_config(copy, text, [rundir.script.path])
            binds = binds_for([job.rundir, rundir.restart(start), *rundir.configuration()])
            notes += script.run_script(open_image(job.image), copy, job.rundir, binds)
        script.write_rc_files(rundir, layout, nodes, length)
        course.save(aim=aim, starts=tuple(dict.fromkeys((*course.ledger.starts, start))))

        watch = Watch(job, start, aim)  # which reads the settings as the script has left them
        patience = PATIENCE if watch.rundir.writes_in_background else 1
        return Segment(
            f"{shown(start)} to {shown(aim)}",
            ("gchp",),
            log=watch.log,
            work_is_done=lambda: rundir.shows_date(aim),
            why_stuck=watch.why_stuck,
            seconds_to_exit=course.table.exit_seconds * patience,
            notes=tuple(notes),
            expected=watch,
            span=(start, aim),
            period=(course.ledger.begin, course.end),
        )

    def launch_files(self, job: Job, segment: Segment) -> Sequence[LaunchFiles]:
        watch: Watch = segment.expected
        rundir, start, aim = watch.rundir, watch.start, watch.aim
        inputs = [*map(str, _inputs_present(rundir, start, aim))]
        # Rank 0 alone reads the restart file, once, so a copy would gain nothing.
        files = LaunchFiles(segment.label, inputs)
        folders = list(dict.fromkeys([rundir.history.prefix.parent, rundir.checkpoint.parent]))
        if job.nodes != 1:  # MAPL deals the collections that are due out among the nodes
            files = replace(files, why_shared="GCHP's nodes take turns at writing one file")
        elif rundir.checkpoint_period:
            files = replace(files, why_shared="a mid-run checkpoint must outlive its node")
        elif not are_apart(folders, [job.rundir]):
            files = replace(files, why_shared="their folders hold each other or the run directory")
        else:  # cap_restart counts only beside this checkpoint
            files = replace(files, folders=folders, checkpoints=[rundir.checkpoint])
        if (later := next(Course(job).stops(aim), None)) is None:
            return [files]
        return [files, LaunchFiles("", [*map(str, _inputs_present(rundir, aim, later))])]

    def judge(self, run: Run, segment: Segment, ending: Ending) -> Verdict:
        watch: Watch = segment.expected
        course, aim = Course(run.job), watch.aim
        failed = f"{segment.label} failed"
        if course.ledger.aim != aim:
            return Verdict("failed", f"{failed}: cap_restart shows {shown(course.ledger.at)}")
        claims_the_end = course.rundir.shows_date(aim)
        notes = course.put_away()
        is_completed = course.reached == aim
        days = (course.reached - watch.start) / DAY
        how = "hung, and was ended" if ending.hung else f"exited with status {ending.exit_code}"
        if ending.stuck:
            how = f"{ending.stuck}, so it was ended"
        if (is_completed or ending.interrupted) and (pace := watch.pace(is_completed)):
            pace.write(run.job)
        if is_completed:
            if ending.hung or ending.exit_code:
                notes.append(f"after its work was done and saved, GCHP {how}")
            restart = course.rundir.restart(aim)
            detail = f"cap_restart has reached {shown(aim)}, and {restart.name} is written"
            return Verdict("completed", detail, days, tuple(notes))
        lack = "left no readable checkpoint" if claims_the_end else "did not advance cap_restart"
        if ending.stuck:
            notes.append(ONLY_SLOW)
        return Verdict("failed", f"{failed}: GCHP {how}, and {lack}", days, tuple(notes))

    def read_logs(self, run: Run, segment: Segment) -> str:
        """ExtData says which file it lacks only in allPEs.log."""
        output, timers = RunDir(run.job.rundir).logs(segment.expected.start)
        logs = [output, timers] if timers.exists() else [output]
        with tolerated(InputError, ValueError):
            if (read := log.read(chain(*map(text_blocks, logs)))).status == "failed":
                return f"{' and '.join(map(str, logs))}: {read.note}"
        lines = [line[:200] for line in re.findall(r"(?m)^.*\S.*$", tail(output))[-5:]]
        return "\n  ".join([f"{output} ends with:", *lines]) if lines else ""

    def files(self, job: Job) -> RunFiles:
        course = Course(job)
        rundir, ledger = course.rundir, course.ledger
        begin = ledger.begin
        first_date = job.rundir / FIRST_DATE if ledger.starts else rundir.cap_restart
        seen = rundir if ledger.starts else script.preview(course).rundir
        inputs = [rundir.restart(begin), *_inputs_present(seen, begin, course.end)]
        outputs = rundir.history.outputs(begin, ledger.at) if ledger.at > begin else []
        outputs += rundir.restarts_between(begin, ledger.at)
        logs = [path for start in ledger.starts for path in rundir.logs(start)]
        read = [inputs[0], *_inputs_present(seen, begin, ledger.at)] if ledger.at > begin else []
        dates = [rundir.cap_restart, job.rundir / FIRST_DATE]
        ahead = set(inputs) - set(read)
        kinds = ([*rundir.configuration(), first_date], inputs, outputs, logs, ahead, dates)
        return RunFiles(*(tuple(filter(Path.exists, files)) for files in kinds))


class Watch:
    """A running segment, as its log shows it: how fast it goes, and whether it is stuck."""

    def __init__(self, job: Job, start: datetime, aim: datetime) -> None:
        self.rundir = RunDir(job.rundir)
        self._table = job.table(GchpTable)
        self.start, self.aim = start, aim
        self.log, _ = self.rundir.logs(start)
        self._silence = Silence(self.log, self._written)
        self._steps: dict[datetime, float] = {}  # when each was first seen
        self._since_the_step = ""

    def _written(self) -> Iterator[Path]:
        yield self.rundir.timers
        with tolerated(OSError):
            yield from self.rundir.checkpoints()
            yield from self.rundir.history.files(self.start, self.aim)

    def why_stuck(self) -> str:
        """When one rank fails or stops, the others wait for it until the time limit."""
        silence, table = self._silence, self._table
        if silence.tick():
            text = tail(self.log)
            self._since_the_step = log.STEP.split(text)[-1]
            if step := log.position(text):
                self._steps.setdefault(step.time, silence.clock)
        last = next(reversed(self._steps), None)
        if _FATAL.search(self._since_the_step):
            if silence.is_longer_than(table.exit_seconds * PATIENCE):
                return f"printed an error, and then nothing for {spoken(silence.seconds)}"
            return ""
        is_slow_work = last in (None, self.aim) or "checkpoint" in self._since_the_step.casefold()
        limit = table.silence_seconds * (SLOW_WORK if is_slow_work else 1)
        if not silence.is_longer_than(max(limit, silence.longest * TIMES_THE_LONGEST)):
            return ""
        when = f"after its step to {shown(last)}" if last else "before its first step"
        return f"wrote nothing for {spoken(silence.seconds)} {when}"

    def pace(self, is_completed: bool) -> Pace | None:
        """None if too little was seen."""
        if len(self._steps) < (2 if is_completed else LEAST_STEPS_TIMED):
            return None
        first, last = min(self._steps), max(self._steps)
        per_day = (self._steps[last] - self._steps[first]) / ((last - first) / DAY)
        spent = self._silence.clock if is_completed else self._steps[last]
        days = ((self.aim if is_completed else last) - self.start) / DAY
        return Pace(max(spent - per_day * days, 0), per_day)


def _clear_the_way(rundir: RunDir, start: datetime, aim: datetime) -> list[str]:
    files = [*rundir.checkpoints(), *rundir.results(start, aim), *rundir.logs(start), rundir.timers]
    if not rundir.restart_link.is_symlink():
        files.append(rundir.restart_link)
    for folder in (rundir.history.prefix.parent, rundir.checkpoint.parent):
        folder.mkdir(parents=True, exist_ok=True)
    return set_aside(files, "an earlier start")


def _inputs_present(rundir: RunDir, start: datetime, end: datetime) -> Iterator[Path]:
    """By the run's own names, such as MetDir/2019, and not by those in the data's folders."""
    needs = data.Inputs(rundir).needs(start, end)
    files = [entry.path for entry in survey(needs, opens=False).having("present")]
    for folder in map(Path, needs.folders):
        files += sorted(str(file) for file in folder.rglob("*") if file.is_file())
    links = [link for name in DATA_LINKS if (link := rundir.path / name).is_symlink()]
    behind = {link: f"{behind_links(str(link))}/" for link in links}
    for file in dict.fromkeys(files):
        named = (link / file[len(top) :] for link, top in behind.items() if file.startswith(top))
        yield next(named, None) or Path(file)


MODEL = Gchp()
