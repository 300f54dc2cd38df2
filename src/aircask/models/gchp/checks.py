"""What can be known of a GCHP job before the queue.

An estimate warns, and never refuses. Its figures are fitted to the published runs in docs/gchp.md.
"""

import os
import re
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from aircask.base.errors import Check, caught
from aircask.base.paths import too_small
from aircask.base.words import counted, some
from aircask.formats.instance import find_instance
from aircask.formats.job import Job
from aircask.formats.time_limit import MORE_TIME, can_never_fit, seconds_of, spoken
from aircask.image.reading import Image
from aircask.models.gchp import build, data
from aircask.models.gchp.course import Course
from aircask.models.gchp.dates import DAY, read_moment, shown
from aircask.models.gchp.grid import FACES
from aircask.models.gchp.restarts import starting_header
from aircask.models.gchp.rundir import DATA_LINKS, NEEDED_FILES, RESTART_KEY, RRTMG, SCRIPT
from aircask.models.gchp.script import preview
from aircask.models.shared.image_files import model_of
from aircask.models.shared.inputs import MOST_NAMED, findings, survey

# Of no use to a run in the image, or set anew for each segment.
UNUSED_LINKS = ("CodeDir", "runScriptSamples", "gchp", "gchp.env", "gchp_restart.nc4")
COPY = "Copy it from a new run directory."
LINK_OR_FETCH = "Correct the link, or fetch the inputs with `aircask data --fetch`."
REWRITTEN = (SCRIPT, "GCHP.rc", "CAP.rc", "HISTORY.rc")

GB, GIB = 10**9, 2**30
FIELD_PER_COLUMN = 72 * 4  # bytes of one diagnostic at one time, if it has every level


class Checker:
    """Each check stands alone, so that one mistake hides no other."""

    def __init__(self, job: Job, image: Image | None) -> None:
        self.job, self.image = job, image
        self.course = Course(job)
        self.rundir = self.course.rundir
        self.rundir.gchp  # noqa: B018  (one message for a folder that is no run directory)
        self.preview = preview(self.course, image)
        self.seen = self.preview.rundir  # with the files as the script will leave them

    def all(self) -> Iterator[Check]:
        of_files = (self.script, self.files, self.links, self.build, self.version)
        of_the_run = (self.grid, self.layout, self.dates, self.restart, self.leftovers)
        of_its_needs = (self.diagnostics, self.inputs, self.time, self.memory, self.disk)
        for check in (*of_files, *of_the_run, *of_its_needs):
            yield from caught(check.__name__, check)

    @cached_property
    def stops(self) -> list[datetime]:
        return list(self.course.stops(self.course.reached))

    def script(self) -> Iterator[Check]:
        if refusal := self.preview.refusal:
            yield Check("script", "fail", refusal.message, refusal.fix)
        elif notes := self.preview.notes:
            yield from (Check("script", "warn", note) for note in notes)
        elif self.seen.script:
            yield Check("script", "ok", f"{SCRIPT} ran on a copy of the settings")

    def files(self) -> Iterator[Check]:
        rundir, folder = self.seen, self.job.rundir
        needed = (name for name in NEEDED_FILES if name != "HEMCO_Config.rc")
        if absent := [name for name in needed if not (folder / name).exists()]:
            yield Check("files", "fail", f"{folder} lacks {', '.join(absent)}", COPY)
        for path in rundir.configuration():
            if path.name not in REWRITTEN and _is_from_windows(path):
                detail = f"{path} has a byte-order mark or CR line ends, which GCHP may misread"
                yield Check("files", "warn", detail, "Convert it, with dos2unix.")
        yield from self._no_break_spaces()
        if (hemco := folder / rundir.hemco_name).exists() and not rundir.hemco.has_switches:
            detail = f"{hemco} has no section EXTENSION SWITCHES, so HEMCO would emit nothing"
            yield Check("files", "fail", detail, COPY)
        yield from self._restart_setting()
        for key, path in rundir.named_settings():
            if not os.path.exists(path) and path.name not in absent:  # noqa: PTH110
                yield Check("files", "fail", f"there is no {path}, which {key} stands for", COPY)
        for path, blank in rundir.blanks():
            detail = f"{path} still has its template's {blank}"
            yield Check("files", "fail", detail, "Write the value there.")
        plumes = rundir.hemco.extensions.get("paranox", {})
        if plumes.get("LUT data format", "txt").casefold() != "txt":
            detail = "HEMCO's ParaNOx is set to netCDF tables, which it cannot read in GCHP"
            yield Check("files", "fail", detail, "Set its LUT data format to txt.")

    def _no_break_spaces(self) -> Iterator[Check]:
        """They come with lines that are pasted from the web. Python takes them for blanks."""
        rundir = self.seen
        for name in dict.fromkeys((*NEEDED_FILES, rundir.extdata_name)):
            text = rundir.text_if_any(name)
            if found := re.search(r"(?m)^[^#!\n\xa0]*\xa0", text):
                line = text.count("\n", 0, found.start()) + 1
                detail = f"{rundir.path / name}, line {line}, has a no-break space"
                fix = "GCHP takes it for a letter. Type an ordinary space there."
                yield Check("files", "warn", detail, fix)

    def _restart_setting(self) -> Iterator[Check]:
        rundir = self.seen
        if (named := rundir.named_restart) == (link := rundir.restart_link):
            return
        ledger, written = self.course.ledger, rundir.gchp.text(RESTART_KEY)
        detail = f"GCHP.rc has every segment start from {written or 'no restart file'}"
        if named in (rundir.restart(ledger.begin), rundir.restart(ledger.at)):
            yield Check("files", "warn", detail, f"The job sets {RESTART_KEY}: {link.name}.")
        else:
            yield Check("files", "fail", detail, f"Set {RESTART_KEY}: {link.name}.")

    def links(self) -> Iterator[Check]:
        for path in sorted(self.job.rundir.iterdir()):
            if path.name in UNUSED_LINKS or not path.is_symlink() or os.path.exists(path):  # noqa: PTH110
                continue
            detail = f"{path} is a link to {path.readlink()}, which does not exist"
            is_needed = path.name in (*DATA_LINKS, "Restarts", "OutputDir")
            fix = LINK_OR_FETCH if path.name in DATA_LINKS else "Correct the link."
            yield Check("links", "fail" if is_needed else "warn", detail, fix)

    def build(self) -> Iterator[Check]:
        if not self.image:
            return
        model, rundir = model_of(self.image, "gchp"), self.rundir
        rrtmg, apm = rundir.is_on(RRTMG), "APMH2SO4" in rundir.transported
        build.refuse_other_build(model, rundir.simulation, rundir.tomas_bins, rrtmg, apm)
        if (own := self.job.rundir / "gchp").exists():
            fix = "If that has changes of yours, build an image with --source."
            yield Check("build", "warn", f"the image's GCHP runs in place of {own}", fix)
        if (model.get("variants") or {}).get("debug"):
            fix = "For a long run, use an image that is compiled without --debug."
            yield Check("build", "warn", "the image is a debug build, which is much slower", fix)
        if rundir.simulation.casefold() == "hg" and not model.get("changes"):
            detail = "GCHP's authors neither offer nor test mercury, and the image has no changes"
            yield Check("build", "warn", detail, "Compare its results with GEOS-Chem Classic's.")
        yield Check("build", "ok", f"GCHP {model.get('version')} can run {rundir.simulation}")

    def version(self) -> Iterator[Check]:
        model = model_of(self.image, "gchp") if self.image else {}
        if not (own := build.release(version := str(model.get("version")))):
            return
        for setting, fix in build.unknown_settings(self.seen, own):
            detail = f"GCHP {version} does not know {setting}"
            # A user's own code may know it.
            yield Check("version", "warn" if model.get("changes") else "fail", detail, fix)
        if other := next(build.other_releases(self.rundir, own), None):
            yield Check(
                "version",
                "warn",
                f"the directory is for GCHP {other}, and the image has {version}",
                "A release ignores or refuses another's settings. Make a new directory with "
                "`aircask init gchp`, or build that release with --version or --source.",
            )

    def grid(self) -> Iterator[Check]:
        self.rundir.cube.refuse_impossible(self.rundir.stretch)
        yield Check("grid", "ok", str(self.rundir.grid))

    def layout(self) -> Iterator[Check]:
        if (ranks := self.job.ranks) and (one := self.course.layout(ranks)).is_thin:
            fix = self.rundir.cube.nearest_counts(ranks, compact=True)
            yield Check("layout", "warn", f"{one} gives thin strips, with much halo to send", fix)

    def dates(self) -> Iterator[Check]:
        begin, at, end = self.course.ledger.begin, self.course.reached, self.course.end
        further = "To go further, set a later end under [gchp], or lengthen Run_Duration."
        if end <= begin:
            detail = f"the run begins on {shown(begin)}, and its end is {shown(end)}"
            yield Check("dates", "fail", detail, "Correct cap_restart, or end under [gchp].")
        elif end <= at:
            detail = f"the run has reached {shown(at)} already, so the job will do nothing"
            yield Check("dates", "warn", detail, further)
        else:
            detail = f"{shown(at)} to {shown(end)}, in {counted(len(self.stops), 'segment')}"
            yield Check("dates", "ok", detail)
        if (last := self.rundir.cap.optional("END_DATE", read_moment)) and last < end:
            detail = f"END_DATE in CAP.rc stops the model on {shown(last)}, before {shown(end)}"
            yield Check("dates", "fail", detail, "Make it later.")

    def restart(self) -> Iterator[Check]:
        start = self.course.reached
        if start != self.course.ledger.at:
            yield Check("restart", "ok", f"it goes on from the checkpoint of {shown(start)}")
            return
        path, header = self.rundir.restart(start), starting_header(self.rundir, start)
        if (time := header.time) and time != start:
            detail = f"{path} holds the state of {shown(time)}, and the run starts {shown(start)}"
            yield Check("restart", "warn", detail, "GCHP uses it regardless. See that it is meant.")
        else:
            yield Check("restart", "ok", str(path))
        yield from build.check_species(self.rundir, path, header.variables, self.image)

    def leftovers(self) -> Iterator[Check]:
        if not self.stops or self.course.ledger.aim:
            return
        fix = "The job moves it aside. Nothing is deleted."
        for path in self.rundir.checkpoints()[:1]:
            detail = f"{path} is left over, and would make the run's last write fail"
            yield Check("leftovers", "warn", detail, fix)
        if files := self.rundir.results(self.course.reached, self.course.end):
            detail = f"these dates have {counted(len(files), 'file')} already, such as {files[0]}"
            yield Check("leftovers", "warn", detail, fix)

    def diagnostics(self) -> Iterator[Check]:
        collections = self.rundir.history.collections
        for start, stop in pairwise([self.course.reached, *self.stops]):
            if lost := [one.name for one in collections if one.loses_a_mean(start, stop)]:
                yield Check(
                    "diagnostics",
                    "warn",
                    f"the model stops on {shown(stop)}, within a mean of {', '.join(lost[:5])}, "
                    "so that mean is not written or is not whole",
                    "Average over shorter times in HISTORY.rc, or change the run's end or segment.",
                )
                return

    def inputs(self) -> Iterator[Check]:
        if not self.stops:
            return
        rundir, inputs = self.seen, data.Inputs(self.seen)
        needs = inputs.needs(self.course.reached, self.course.end)
        offered = {*inputs.extdata.exports, *inputs.extdata.derived}
        # MAPL stops at these before its first step.
        if unmet := [name for name in rundir.hemco.fields if name not in offered]:
            asked = f"{some(unmet, MOST_NAMED)} ({rundir.hemco.fields[unmet[0]]})"
            detail = f"HEMCO asks for {asked}, which {rundir.extdata_name} does not offer"
            fix = "Add or uncomment each there, or switch that inventory off."
            yield Check("inputs", "fail", detail, fix)
        for link in (self.job.rundir / name for name in DATA_LINKS):
            needed = (file.path for file in needs.files if not file.optional)
            if not os.path.lexists(link) and any(path.startswith(f"{link}/") for path in needed):
                detail = f"there is no {link}, through which the run reads its inputs"
                fix = f"Link it to {DATA_LINKS[link.name]}, where ExtData is the data's folder."
                yield Check("links", "fail", detail, fix)
        yield from inputs.folders_elsewhere(needs.files)
        yield from findings(survey(needs))

    def time(self) -> Iterator[Check]:
        """Only a pace that was measured can refuse."""
        job, course = self.job, self.course
        if not (limit := seconds_of(job.time)):
            return
        has = f"to reach a restart file, and time is {job.time}"
        if needed := course.seconds_to_checkpoint():
            detail = f"at its last pace the run needs {spoken(needed)} {has}"
            if can_never_fit(needed, limit):
                yield Check("time", "fail", detail, MORE_TIME)
            else:
                yield Check("time", "ok", detail)
        elif job.ranks:
            per_column = _cost(self.rundir.simulation).core_seconds
            per_day = _columns(self.rundir.resolution) * per_column / job.ranks
            if (needed := per_day * course.days_to_checkpoint()) > limit:
                detail = f"an estimate: the run needs {spoken(needed)} or more {has}"
                yield Check("time", "warn", detail, MORE_TIME)

    def memory(self) -> Iterator[Check]:
        model = self.image.manifest.document.get("model") if self.image else None
        shares = ((model or {}).get("variants") or {}).get("load_balance", True)
        return check_memory(self.job, self.rundir.resolution, self.rundir.simulation, shares)

    def disk(self) -> Iterator[Check]:
        if not (stops := self.stops):
            return
        rundir, start = self.rundir, self.course.reached
        history, first = rundir.history, rundir.restart(start)
        columns = _columns(rundir.resolution)
        size = columns * _cost(rundir.simulation).checkpoint
        size = max(size, first.stat().st_size) if first.exists() else size
        period = rundir.checkpoint_period
        on_the_way = (stops[-1] - start) // (period.rest or 28 * DAY) if period else 0
        restarts = size * max(len(stops), on_the_way)
        fields = sum(one.fields * one.records(start, stops[-1]) for one in history.collections)
        output = fields * columns * FIELD_PER_COLUMN

        detail = f"an estimate: {_gb(restarts)} of restart files, and up to {_gb(output)} of output"
        if disk := too_small([(first, restarts), (history.prefix, output)]):
            fix = "Make room, or write fewer diagnostics and checkpoints."
            yield Check("disk", "warn", f"{detail}; {disk.folder} has {_gb(disk.free)} free", fix)
        else:
            yield Check("disk", "ok", detail)


def _is_from_windows(path: Path) -> bool:
    with path.open("rb") as file:
        raw = file.read(1 << 16)
    return b"\r" in raw or raw.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"))


class Cost(NamedTuple):
    """Bytes for each column of the grid, but for the first and the last."""

    memory_per_rank: float  # which holds whole input fields
    memory: int
    checkpoint: int
    shared: int = 0  # in /dev/shm, where a node's ranks share their chemistry
    core_seconds: float = 0  # for a column and day, at best


CHEMISTRY = Cost(1.5 * GB, 2_490_000, 220_000, shared=2_830_000, core_seconds=3.5)
TRACERS = Cost(0.6 * GB, 650_000, 16_500)  # their time goes into reading their inputs


def _cost(simulation: str) -> Cost:
    return CHEMISTRY if simulation.casefold() == "fullchem" else TRACERS


def _columns(resolution: int) -> int:
    return FACES * resolution**2


def _gb(size: float) -> str:
    return f"{size / GB:,.{0 if size >= 10 * GB else 1}f} GB"


def memory_per_node(resolution: int, simulation: str, ranks: int, nodes: int) -> int:
    """In bytes. `simulation` is such as fullchem or TransportTracers."""
    cost = _cost(simulation)
    return round((_columns(resolution) * cost.memory + ranks * cost.memory_per_rank) / nodes)


def check_memory(
    job: Job, resolution: int, simulation: str, shares_chemistry: bool = True
) -> Iterator[Check]:
    nodes = job.nodes or 1
    has = find_instance(job.instance).memory_gib * GIB if job.instance else None
    needed = memory_per_node(resolution, simulation, job.ranks or 0, nodes)
    detail = f"an estimate: {_gb(needed)} on each node"
    detail += "" if job.ranks else ", and more for each rank"
    if has and needed > has:
        detail += f", and {job.instance} has {_gb(has)}"
        yield Check("memory", "warn", detail, "Use more nodes, or fewer ranks on each.")
    else:
        yield Check("memory", "ok", detail)

    shared = _columns(resolution) * _cost(simulation).shared // nodes
    if not shares_chemistry or not shared:
        return
    detail = f"an upper estimate: {_gb(shared)} on each node"
    if has and shared > has / 2:
        detail += f", and by default it gets half of the memory, {_gb(has / 2)}"
        fix = "If the run dies of SIGBUS, use more nodes, or have the administrator enlarge it."
        yield Check("/dev/shm", "warn", detail, fix)
    else:
        yield Check("/dev/shm", "ok", detail)
