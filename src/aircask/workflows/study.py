"""Write a whole experiment as ordinary job files, from a description in runscripts/studies."""

import itertools
import math
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aircask.analysis.report.published import find_study
from aircask.analysis.report.run import Run
from aircask.analysis.report.runs import Pricing
from aircask.base.aside import write_files
from aircask.base.errors import InputError
from aircask.base.processes import AIRCASK
from aircask.base.templates import render
from aircask.base.toml import toml_text
from aircask.base.words import columns, counted, number, some, titled_list, usd
from aircask.formats.job import FORMAT, Job
from aircask.formats.queue_options import SCHEDULERS
from aircask.formats.study import Description, Settings, find_description
from aircask.formats.time_limit import seconds_of
from aircask.image.registry.reference import is_reference
from aircask.job.reading import asked_options, filling_instance, given_path, parse_job
from aircask.job.script import LOOKS_LIKE_CODE, directives, export_line, own_exports
from aircask.models import find_model
from aircask.models.command.model import Resume
from aircask.schedulers import queue_for, queue_here

# Today's models, unpinned ranks and full output are all slower than the published runs.
LIMIT_OVER_PUBLISHED = 3
MOST_JOBS = 1000
INIT_ALL, SUBMIT_ALL = "init-all.sh", "submit-all.sh"
SUMMED = ("hours", "cost", "spot_cost", "limit_hours", "cost_at_limit", "output_gb")
COLUMNS = ("hours", "USD", "spot USD", "limit, h", "USD at limit", "output, GB")


class Request:
    """A study with the options of `aircask study`. Its paths are absolute."""

    def __init__(self, name: str, given: Mapping[str, Any]) -> None:
        self.study = study = find_description(name)
        self.folder = folder = given_path(given["folder"])
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is not a folder", "Name a new one.")
        self.image = _image(given["image"], folder / f"{study.image}.sif")
        # These two are for the jobs that have a host_mpi, the second in place of theirs.
        self.mpich_image = _image(given["mpich_image"], folder / f"{study.image}-mpich.sif")
        self.host_mpi = given["host_mpi"] and given_path(given["host_mpi"])
        self.hostfile = given["hostfile"] and given_path(given["hostfile"])
        self.data = given_path(given["data"] or folder / "data")
        self.only: Sequence[str] = given["only"]
        self.queue, self.options = asked_options({key: given[key] for key in SCHEDULERS})
        self.storage: dict[str, Path] = {}  # by the variant that stands for each in a job's name
        for text in given["storage"]:
            self._add_storage(text)

    def _add_storage(self, text: str) -> None:
        label, _, place = text.partition("=")
        word, study = label.lower(), self.study
        if not place or any(study.variants[known].label == label for known in self.storage):
            raise InputError("each --storage must be LABEL=DIR, with a label of its own")
        if not any(group.on_each_storage for group in study.groups):
            raise InputError(f"{study.name} compares no storage", "Leave out --storage.")
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,31}", word) or word in study.variants:
            fix = "Give each a word of its own, of letters and digits, such as Lustre or NFS."
            raise InputError(f"--storage cannot have the label {label!r:.40}", fix)
        self.storage[word], study.variants[word] = given_path(Path(place)), Settings(label=label)


def _image(given: str | None, usual: Path) -> str:
    return given if given and is_reference(given) else str(given_path(Path(given or usual)))


@dataclass(frozen=True)
class StudyJob:
    name: str
    words: tuple[str, ...]  # its variants
    settings: Settings
    keys: Mapping[str, Any]  # of its job file
    job: Job
    estimate: Mapping[str, Any]
    data: Path

    @property
    def needs_init(self) -> bool:
        return bool(self.settings.init) and not self.settings.bench_seconds

    @property
    def file(self) -> str:
        """`aircask bench` starts its own ranks, so it has a batch script and no job file."""
        suffix = queue_for(self.job).script_suffix if self.settings.bench_seconds else "toml"
        return f"{self.name}.{suffix}"


def write_study(name: str, given: Mapping[str, Any], dry_run: bool) -> dict[str, Any]:
    """Returns its summary."""
    request = Request(name, given)
    jobs = _plan_jobs(request)
    summary = _summary(jobs, request)
    files = _files(jobs) | {"README.txt": f"{as_text(summary)}\n"}
    if not dry_run:
        own_file = [Path(name)] if name.strip().casefold().endswith(".toml") else []
        write_files(files, request.folder, own_file)
        for one in jobs:
            if not one.needs_init:
                one.job.rundir.mkdir(parents=True, exist_ok=True)
    return summary


def _plan_jobs(request: Request) -> list[StudyJob]:
    study = request.study
    groups = [(g.vary + [[*request.storage]] * g.on_each_storage, g.nodes) for g in study.groups]
    counts = (math.prod(map(len, vary)) * len(nodes) for vary, nodes in groups)
    if (count := sum(counts)) > MOST_JOBS:
        raise InputError(f"{study.name} has {count:,} jobs, and the limit is {MOST_JOBS:,}")
    cases = {}
    for vary, nodes in groups:
        for case in itertools.product(itertools.product(*vary), nodes):
            cases[_name_of(*case)] = case
    known = dict.fromkeys(word for name in cases for word in name.split("-"))
    wanted = [{word.strip().casefold() for word in text.split(",")} for text in request.only]
    chosen = [name for name in cases if all(words & {*name.split("-")} for words in wanted)]
    if not chosen or not all(words <= known.keys() for words in wanted):
        raise InputError(
            f"no job of {study.name} matches --only {' and '.join(request.only):.99}",
            f"The words of its jobs' names are {', '.join(known)}.",
        )
    return [_job(request, *cases[name]) for name in chosen]


def _name_of(words: Sequence[str], nodes: int) -> str:
    return "-".join([*words, f"{nodes}n"])


def _job(request: Request, words: tuple[str, ...], nodes: int) -> StudyJob:
    study, name, place = request.study, _name_of(words, nodes), request.storage.get(words[-1])
    rundir, data = (str(place / name), place / "data") if place else (name, request.data)
    layers = [study.common, study.nodes.get(nodes, Settings()), *map(study.variants.get, words)]
    merged = _layered(*(layer.model_dump(exclude_unset=True) for layer in layers if layer))
    settings = Settings(**_filled(merged, {"{rundir}": rundir, "{data}": str(data)}))

    seconds = None if settings.bench_seconds else _published_seconds(study, settings.like, nodes)
    about = {"name": study.name}
    # A program's curves are told apart by their series alone, so other work gets none.
    if settings.sensitivity is None or settings.job.get("model") != "command":
        about["series"] = ", ".join(study.variants[word].label or word for word in words)
    keys = {
        "format": FORMAT,
        "model": settings.job.get("model"),
        "image": request.image,
        "rundir": rundir,
        "nodes": nodes,
        "time": seconds and f"{math.ceil(seconds * LIMIT_OVER_PUBLISHED / 3600):02}:00:00",
        "slurm": {"job-name": study.name, "dependency": "singleton"},
        "study": about,
    }
    keys = _layered(keys, settings.job, _asked_keys(request))
    if keys.get("scheduler", "slurm") != "slurm":
        del keys["slurm"]  # the others have no singletons, so submit-all.sh chains their jobs
    if given := keys.get("host_mpi"):
        keys |= {"image": request.mpich_image, "host_mpi": str(request.host_mpi or given)}
    keys = {key: value for key, value in keys.items() if value is not None}
    job = parse_job(keys, request.folder, f"the job {name}")
    return StudyJob(name, words, settings, keys, job, _estimate(job, settings, seconds), data)


def _asked_keys(request: Request) -> dict[str, Any]:
    queue, options = request.queue or queue_here(), dict(request.options)
    keys = {"time": options.pop("time")} if "time" in options else {}
    keys |= {"hostfile": str(request.hostfile)} if request.hostfile else {}
    keys |= {} if queue.key == "slurm" else {"scheduler": queue.key}
    return keys | ({queue.key: options} if options else {})


def _filled(value: Any, places: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, places) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_filled(item, places) for item in value]
    for mark, text in places.items():
        value = value.replace(mark, text) if isinstance(value, str) else value
    return value


def _layered(*tables: Mapping[str, Any]) -> dict[str, Any]:
    """Each is laid over those before it."""
    merged: dict[str, Any] = {}
    for table in tables:
        for key, value in table.items():
            are_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = _layered(merged[key], value) if are_tables else value
    return merged


def _published_seconds(study: Description, series: str | None, nodes: int) -> float | None:
    """Between two published node counts, a power law through them. Outside them, unknown."""
    if not series:
        return None
    runs = find_study(study.published).runs if study.published else ()
    points = {r.nodes or 0: r.wall_seconds or 0 for r in runs if r.series == series}
    if not points:
        raise InputError(f"{study.name}: like names {series!r}, which is no published series")
    if nodes in points or not min(points) < nodes < max(points):
        return points.get(nodes)
    below, above = max(n for n in points if n < nodes), min(n for n in points if n > nodes)
    share = math.log(nodes / below, above / below)
    return points[below] * math.pow(points[above] / points[below], share)


def _estimate(job: Job, settings: Settings, seconds: float | None) -> dict[str, Any]:
    """By the keys of the JSON. None is unknown."""
    limit = seconds_of(job.time)
    runs = [
        Run(job.model, "completed", wall_seconds=s, nodes=job.nodes, instance=job.instance)
        for s in (seconds, limit)
    ]
    likely, longest = map(Pricing().priced, runs)
    # What `aircask check` will say, once there is a run directory.
    checks = () if settings.bench_seconds else find_model(job.model).check_plan(job, settings.init)
    concerns = [f"{check.name}, {check.detail}" for check in checks if check.status != "ok"]
    return {
        "hours": seconds and seconds / 3600,
        "cost": likely.cost(likely.price),
        "spot_cost": likely.cost(likely.spot_price),
        "limit_hours": limit / 3600 if limit else None,
        "cost_at_limit": longest.cost(longest.price),
        "output_gb": 0 if settings.bench_seconds else settings.output_gb,
        "warning": f"may not fit in memory ({'; '.join(concerns)})" if concerns else None,
    }


def _files(jobs: Sequence[StudyJob]) -> dict[str, str]:
    """By path within the study's folder."""
    files = {}
    for one in jobs:
        text = _bench_script(one) if one.settings.bench_seconds else toml_text(one.keys)
        warning = one.estimate["warning"]
        files[one.file] = f"# This job {warning}.\n{text}" if warning else text
        if not one.needs_init:
            rundir = one.keys["rundir"]
            files |= {f"{rundir}/{name}": text for name, text in one.settings.files.items()}
    if lines := [_init_line(one) for one in jobs if one.needs_init]:
        files[INIT_ALL] = _render(INIT_ALL, lines=lines)
    files[SUBMIT_ALL] = _render(SUBMIT_ALL, jobs=jobs, queue=queue_for(jobs[0].job))
    return files


def _init_line(one: StudyJob) -> str:
    options = {"image": one.keys["image"], "data": str(one.data), **one.settings.init}
    words = (f"--{option}={value}" for option, value in options.items())
    return shlex.join([one.keys["rundir"], one.job.model, *words])


def _bench_script(one: StudyJob) -> str:
    job = one.job.changed(model="command", tables={"resume": Resume()})
    options = [
        *job.arguments("bench", without=["ranks_per_node"]),
        f"--seconds={one.settings.bench_seconds}",
    ]
    if job.hostfile and (filled := filling_instance(one.job)).ranks:  # it may have more hosts
        options += [f"--ranks={filled.ranks}", f"--ranks-per-node={filled.ranks_per_node}"]
    return _render(
        "bench.sbatch",
        directives=directives(job if queue_for(job).grants_ranks else filling_instance(job)),
        lines=[
            *own_exports(os.environ),
            shlex.join(["cd", str(job.rundir)]),
            *job.setup,
            *(export_line(*variable) for variable in job.env.items()),
            shlex.join(["exec", *AIRCASK, "bench", job.image, *options]),
        ],
    )


def _render(name: str, lines: Sequence[str] = (), **values: object) -> str:
    literal_text = any(map(LOOKS_LIKE_CODE.search, lines))
    return render(f"studies/{name}.j2", lines=lines, literal_text=literal_text, **values)


def _summary(jobs: Sequence[StudyJob], request: Request) -> dict[str, Any]:
    study = request.study
    rows: list[dict[str, Any]] = [
        {
            "name": one.name,
            "file": request.folder / one.file,
            "instance": one.job.instance,
            "nodes": one.job.nodes,
            "ranks": one.job.ranks,
            **one.estimate,
        }
        for one in jobs
    ]
    known = {key: [row[key] for row in rows if row[key] is not None] for key in SUMMED}
    totals = {key: sum(values) if values else None for key, values in known.items()}
    if len(known["spot_cost"]) < len(known["cost"]):
        totals["spot_cost"] = None  # it would pass for the price of the same jobs
    paper = find_study(study.published) if study.published else None
    return {
        "study": study.name,
        "title": study.title,
        "folder": request.folder,
        "published": paper and {"label": paper.label, "doi": paper.doi, "source": paper.source},
        "jobs": rows,
        "estimate": {"input_gb": study.input_gb, **totals},
        "warnings": list(_warnings(jobs)),
        "needs": list(_needs(jobs, request)),
        "departures": list(study.departures),
        "steps": list(_steps(jobs, request)),
    }


def _needs(jobs: Sequence[StudyJob], request: Request) -> Iterator[str]:
    name, used = request.study.image, {one.keys["image"] for one in jobs}
    absent = {path for path in used if not is_reference(path) and not Path(path).is_file()}
    if request.image in absent:
        yield f"The {name} image at {request.image}, or else --image."
    if request.mpich_image in absent - {request.image}:
        yield f"The {name} image with MPICH at {request.mpich_image}, or else --mpich-image."
    yield from request.study.needs
    for folder in dict.fromkeys(one.job.host_mpi for one in jobs if one.job.host_mpi):
        names = some([one.name for one in jobs if one.job.host_mpi == folder], 2)
        yield f"For {names}: the host's MPI in {folder} on every node, or else --host-mpi."


def _warnings(jobs: Sequence[StudyJob]) -> Iterator[str]:
    yield from (f"{one.name} {one.estimate['warning']}." for one in jobs if one.estimate["warning"])
    instances = {one.job.instance: one.words[0] for one in jobs if one.job.instance}
    if len(instances) > 1:
        yield (
            f"These jobs are for {' and '.join(instances)}. For one cluster, write the study "
            f"with {' or '.join(f'--only {word}' for word in instances.values())}."
        )


def _steps(jobs: Sequence[StudyJob], request: Request) -> Iterator[str]:
    yield shlex.join(["cd", str(request.folder)])
    firsts = {one.data: one for one in reversed(jobs) if one.needs_init}
    if firsts:
        yield f"sh {INIT_ALL}"
    for first in reversed(firsts.values()):
        which = "the jobs" if len(firsts) == 1 else f"the jobs with {first.data}"
        yield f"aircask data {first.file} --fetch  # once: {which} share their inputs"
    yield f"sh {SUBMIT_ALL}{' --here' if request.hostfile else ''}"
    folders = shlex.join([".", *map(str, request.storage.values())])
    yield f"aircask report {folders} --html report.html  # when the jobs have ended"
    names = {one.name for one in jobs}
    for one in jobs:
        base = _name_of(one.words[:-1], one.job.nodes or 1)
        if (options := one.settings.sensitivity) is not None and base in names:
            yield shlex.join(
                ["aircask", "compare", base, one.name, *options, "--map", f"{one.name}.png"]
            )


def as_text(summary: dict[str, Any]) -> str:
    paper, total = summary["published"], summary["estimate"]
    head = [f"{summary['study']}: {summary['title']}"]
    head += [f"After {paper['label']}, doi:{paper['doi']}"] if paper else []
    basis = []
    if total["hours"]:
        basis.append("Hours are the published run's, or lie between those of its neighbours.")
    if total["cost_at_limit"]:
        basis.append(
            "Costs are of the compute nodes alone, at the prices that `aircask report` uses. "
            "A job that reaches its limit may be requeued, and then costs more."
        )
    if total["input_gb"]:
        basis.append(f"The jobs share {total['input_gb']:g} GB of input. Sizes are the paper's.")
    parts = [
        "\n".join(head),
        _table(summary),
        titled_list("The estimate", basis),
        titled_list("Warnings", summary["warnings"]),
        titled_list("Departures from the paper" if paper else "Limits", summary["departures"]),
        titled_list("You need", summary["needs"]),
        "\n  ".join(["Next", *summary["steps"]]),
    ]
    return "\n\n".join(filter(None, parts))


def _table(summary: dict[str, Any]) -> str:
    def figures(row: dict[str, Any]) -> Iterator[str]:
        return (usd(row[key]) if "cost" in key else number(row[key], 2) for key in SUMMED)

    jobs = summary["jobs"]
    rows = [
        ("job", "nodes", "ranks", *COLUMNS),
        *((j["name"], str(j["nodes"]), str(j["ranks"] or "-"), *figures(j)) for j in jobs),
        (counted(len(jobs), "job"), "", "", *figures(summary["estimate"])),
    ]
    return columns(rows, left=1, indent="  ")
