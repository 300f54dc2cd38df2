"""Make the runs as branches of the user's, and hold each against the first."""

import json
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from aircask.analysis.compare.dataset import is_netcdf
from aircask.analysis.compare.pairing import LOG
from aircask.analysis.compare.result import matches
from aircask.base.errors import AircaskError, InputError, tolerated
from aircask.base.paths import write_atomically
from aircask.base.words import columns, counted, number, one_line, usd
from aircask.formats.instance import find_instance
from aircask.formats.job import Job
from aircask.formats.record.reader import read_record
from aircask.formats.record.seen import FabricInUse
from aircask.formats.record.types import Record
from aircask.formats.time_limit import seconds_of, spoken
from aircask.job.submit import fitted
from aircask.models import find_model
from aircask.models.shared.branching import Branched, Wishes
from aircask.workflows.branch import Case, make_branches
from aircask.workflows.verify import trials
from aircask.workflows.verify.agreement import Finding, Pairs, agreement

FORMAT = 1
REPORT = "verify.json"
HOUR = timedelta(hours=1)
QUESTIONS = {
    "repeat": "the same run again",
    "restart": "split by a restart",
    "nodes": "the same ranks on other nodes",
    "layout": "another layout",
    "reference": "the reference",
}


@dataclass(frozen=True)
class Request:
    folder: Path
    here: bool = False
    hours: int | None = None
    tolerance: float | None = None
    reference: Path | None = None
    exclude: Sequence[str] = ()


@dataclass
class Estimate:
    runs: int
    nodes: int  # of all the runs together
    node_hours: float | None
    usd: float | None
    basis: str
    hours: float | None = None  # simulated, in each

    def __str__(self) -> str:
        length = f" of {counted(self.hours, 'simulated hour')}" if self.hours else ""
        words = f"about {self.runs} runs{length}, on {counted(self.nodes, 'node')} in all"
        if self.node_hours is None:
            return f"{words}: {self.basis}"
        cost = f", or {usd(self.usd)} USD" if self.usd is not None else ""
        return f"{words}: {number(self.node_hours, 2)} node-hours{cost}, {self.basis}"


class Verification:
    def __init__(self, parent: Job, request: Request) -> None:
        self._parent, self._request = parent, request
        self._model = find_model(parent.model)
        self._promises = promises = self._model.promises
        if request.hours and not promises.length:
            fix = "Shorten the command itself, without --hours."
            raise InputError("a command has no dates", fix)
        if request.reference and not request.reference.exists():
            raise InputError(f"there is no {request.reference}")
        self._length = request.hours * HOUR if request.hours else promises.length
        self._job = fitted(parent, request.here)

    def estimate(self) -> Estimate:
        job, length = self._job, self._length
        nodes = [job.nodes or 1] * (2 + bool(length or self._model.can_resume(job)))
        if job.ranks:
            shapes = trials.other_shapes(job, self._request.here).values()
            nodes += [int(shape["nodes"]) for shape in shapes if shape]
        else:
            nodes += [trials.NODES_WANTED, job.nodes or 1]
        seconds: float | None = seconds_of(job.time)
        basis = "how long each takes is not known yet"
        if seconds:
            basis = f"at most, by the time limit of {spoken(seconds)}"
        with tolerated(InputError):
            record = read_record(job.rundir)
            days, wall = record.simulated_days, record.wall_seconds
            if wall and (days if length else record.status == "completed"):
                seconds = wall * (length / timedelta(days) if length and days else 1)
                basis = "at the pace of the run's last job, and more for each start"
        node_hours = seconds and seconds / 3600 * sum(nodes)
        price = find_instance(job.instance).price if job.instance else None
        cost = node_hours * price.usd_per_hour if node_hours and price else None
        hours = length / HOUR if length else None
        return Estimate(len(nodes), sum(nodes), node_hours, cost, basis, hours)

    def carry_out(self) -> dict[str, Any]:
        """Writes the file that is fit to be sent, and returns the whole result."""
        request, job = self._request, self._job
        base = self._branch("base", trials.shape(job.nodes, job.ranks_per_node))
        kept = request.folder / "checkpoint"
        with trials.keeping_a_checkpoint(self._model.checkpoint_file(base.job), kept):
            (failure,) = trials.carry_out_all([base.job], request.here)
        if failure:
            raise AircaskError(f"the first run, in {base.job.rundir}, did not complete: {failure}")
        record = read_record(base.job.rundir)
        findings = list(self._findings(base, record, kept))
        findings.sort(key=lambda finding: [*QUESTIONS].index(finding.name))
        statuses = {finding.status for finding in findings}
        result = {
            "format": FORMAT,
            "passed": "passed" in statuses and "failed" not in statuses,
            "hours": (base.span[1] - base.span[0]) / HOUR if base.span else None,
            **_set_up(record),
        }
        checks = list(map(asdict, findings))
        bare = [{key: value for key, value in one.items() if key != "detail"} for one in checks]
        report = request.folder / REPORT
        write_atomically(report, json.dumps(result | {"checks": bare}, indent=2) + "\n")
        return result | {"checks": checks, "report": report}

    def _branch(self, name: str, shape: trials.Shape, length: timedelta | None = None) -> Branched:
        wishes = Wishes(settings=shape, afresh=True, length=length or self._length)
        return make_branches(self._parent, [Case(self._request.folder / name, wishes)])[0]

    def _findings(self, base: Branched, record: Record, kept: Path) -> Iterator[Finding]:
        request, promises = self._request, self._promises
        loose = promises.tolerance if request.tolerance is None else request.tolerance
        tolerances = {"restart": 0 if promises.restarts_exactly else loose, "layout": loose}
        per_node = (record.ranks or 1) // (record.nodes or 1)
        job = base.job.changed(ranks_per_node=per_node)
        same = trials.shape(job.nodes, per_node)
        runs = {"repeat": self._branch("repeat", same).job}
        for name, shape in trials.other_shapes(job, request.here).items():
            if shape:
                runs[name] = self._branch(name, shape).job
            else:
                why = f"no other number of {'nodes' if name == 'nodes' else 'ranks'} can be had"
                yield Finding(name, "not checked", f"{why} for this run", tolerances.get(name, 0))
        if isinstance(split := self._split(base, record, same, kept), str):
            yield Finding("restart", "not checked", split, tolerances["restart"])
        else:
            runs["restart"] = split

        endings = trials.carry_out_all([*runs.values()], request.here)
        failures = dict(zip(runs, endings, strict=True))
        if base.span and "restart" in runs and not failures["restart"]:
            rest = Case(request.folder / "second-half", Wishes(until=base.span[1]))
            runs["restart"] = make_branches(runs["restart"], [rest])[0].job
            (failures["restart"],) = trials.carry_out_all([runs["restart"]], request.here)

        for name, other in runs.items():
            tolerance = tolerances.get(name, 0)
            if failures[name]:
                detail = f"{other.rundir} did not complete: {failures[name]}"
                finding = Finding(name, "failed", detail, tolerance)
            else:
                names = self._at_the_end(job) if name == "restart" else self._results(job, other)
                finding = agreement(name, _pairs(sorted(names), job, other.rundir), tolerance)
            yield replace(finding, ranks=other.ranks, nodes=other.nodes)
        if request.reference:
            yield agreement("reference", self._with_reference(job, request.reference), loose)

    def _with_reference(self, job: Job, reference: Path) -> Pairs:
        results = sorted(self._results(job))
        if reference.is_file():
            wanted = [file for file in results if Path(file).name == reference.name]
            return {file: (job.rundir / file, reference) for file in wanted or [reference.name]}
        top = reference / "base" if (reference / REPORT).exists() else reference
        return _pairs(results, job, top)

    def _split(self, base: Branched, record: Record, shape: trials.Shape, kept: Path) -> Job | str:
        """A model's first half, or a command's second. Or else why there is none."""
        if base.span and not self._model.can_resume(base.job):
            return "this run cannot be resumed: see `aircask check`"
        if base.span and (unit := self._promises.unit):
            half = (base.span[1] - base.span[0]) // unit // 2 * unit
            return self._branch("first-half", shape, half).job if half else "the run is too short"
        if not self._model.can_resume(base.job):
            return "the job names no checkpoint under [resume]"
        if len(record.segments) > 1:
            return "the command stops and goes on by itself, so there is no unbroken run"
        if not kept.exists():
            return "no checkpoint but the last was seen: let the command write them further apart"
        job = self._branch("second-half", shape).job
        checkpoint = self._model.checkpoint_file(job)
        assert checkpoint
        checkpoint.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(kept, checkpoint)
        return job

    def _is_judged(self, job: Job, name: str) -> bool:
        """A model's text files repeat its netCDF files, rounded or with the time of day."""
        is_log = LOG.match(Path(name).name) or matches(name, self._request.exclude)
        return not is_log and (not self._promises.length or is_netcdf(job.rundir / name))

    def _results(self, *jobs: Job) -> set[str]:
        outputs = ((job, f.path) for job in jobs for f in read_record(job.rundir).files.outputs)
        return {name for job, name in outputs if name[0] != "/" and self._is_judged(job, name)}

    def _at_the_end(self, job: Job) -> set[str]:
        """A restart changes which means are written on the way, but not the last state."""
        last = self._model.finished(job)[-1]
        files = filter(None, [last.restart, *(() if last.span else last.outputs())])
        names = (str(file.relative_to(job.rundir)) for file in files)
        return {name for name in names if self._is_judged(job, name)}


def _pairs(names: Sequence[str], job: Job, other: Path) -> Pairs:
    return {name: (job.rundir / name, other / name) for name in names}


def _set_up(record: Record) -> dict[str, Any]:
    """Only chosen keys, so that no path, setting, or name of a host or user is among them."""
    image = record.image
    model = image.build.get("model") or {}
    return {
        "aircask": record.aircask,
        "model": record.model,
        "version": _word(model.get("version")),
        "image": {"sif_sha256": image.sif_sha256, "target": _word(image.target)},
        "mpi": record.mpi and str(record.mpi),
        "fabric": record.fabric and _fabric(record.fabric),
        "cpu_models": sorted({node.cpu_model for node in record.placement if node.cpu_model}),
        "instance": record.instance,
        "launcher": record.launcher,
        "nodes": record.nodes,
        "ranks": record.ranks,
        "threads": record.threads,
    }


def _fabric(fabric: FabricInUse) -> dict[str, Any]:
    keys = ("provider", "netstack", "libfabric_version", "ucx_version", "proved")
    return {key: getattr(fabric, key) for key in keys} | {"name": _word(fabric.name)}


def _word(value: object) -> str | None:
    return value if isinstance(value, str) and re.fullmatch(r"[\w.+-]{1,30}", value) else None


def as_text(result: dict[str, Any]) -> str:
    rows = [["check", "ranks", "nodes", "allowed", "result", "found"]]
    for one in result["checks"]:
        allowed = f"{one['tolerance']:g}" if one["tolerance"] else "same bits"
        shape = (str(one[key] or "-") for key in ("ranks", "nodes"))
        question, found = QUESTIONS[one["name"]], one_line(one["detail"])
        rows.append([question, *shape, allowed, one["status"], found])
    first = f"{counted(result['ranks'] or 1, 'rank')} on {counted(result['nodes'] or 1, 'node')}"
    statuses = [one["status"] for one in result["checks"]]
    tally = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
    verdict = "passed" if result["passed"] else "failed"
    return f"{columns(rows)}\n\n{verdict}: {tally}, against a run with {first}"
