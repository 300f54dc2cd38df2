"""From the user's paths to priced runs: a record with its logs, or a log with its timers."""

import math
import os
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from operator import attrgetter, itemgetter
from pathlib import Path

from aircask.analysis.logs import MODELS, REPEATS, read_log
from aircask.analysis.report.published import studies
from aircask.analysis.report.run import Rate, Run
from aircask.base.errors import InputError, UnknownFileError, tolerated
from aircask.base.words import counted, shared_start
from aircask.formats.instance import Instance, find_instance
from aircask.formats.log import Log, combine, combine_profiles
from aircask.formats.record.reader import read_record
from aircask.formats.record.types import Record
from aircask.formats.storage import MAX_FOLDERS

# A run folder also holds gigabytes of data, and scripts that quote the lines they print.
_MAY_BE_LOG = re.compile(r"[^.]+$|osu|.*\.(log|out|stdout|err|txt|xml|json|o\d+)\b", re.IGNORECASE)

# How far a log's last change may lie outside its run, as the clocks of file servers drift.
CLOCK_SLACK_SECONDS = 5
SAME_DAYS = 0.01  # a time step
_NAME = attrgetter("name")

Logs = dict[Path, Log]


@dataclass
class Files:
    """What was read, and why the rest was not, by path."""

    contents: dict[Path, Log | Record] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)  # named by the user, or damaged
    skipped: dict[str, str] = field(default_factory=dict)  # in a folder, and of no known kind


def read_files(paths: Sequence[Path]) -> Files:
    files = Files()
    named = set(paths)
    seen: set[str] = set()
    for given in paths:
        is_folder = os.path.isdir(given)  # noqa: PTH112 (Path.is_dir raises on a closed parent)
        for path in _walk(given, files.errors) if is_folder else [given]:
            if (real := os.path.realpath(path)) in seen:
                continue
            seen.add(real)
            try:
                content = _read(path)
            except InputError as error:
                harmless = isinstance(error, UnknownFileError) and path not in named
                (files.skipped if harmless else files.errors)[str(path)] = str(error)
                continue
            # `gzip --keep` leaves one log in two files.
            is_copy = path.suffix == ".gz" and files.contents.get(path.with_suffix("")) == content
            if path in named or not is_copy:
                files.contents[path] = content
    return files


def _read(path: Path) -> Log | Record:
    is_json = path.name.lower().endswith((".json", ".json.gz"))
    try:
        return read_record(path) if is_json else read_log(path)
    except UnknownFileError:
        with suppress(UnknownFileError):
            if is_json and (log := read_log(path)).model == "bench":
                return log
            if not is_json and path.is_file():  # --record takes any name
                return read_record(path)
        raise


def _walk(top: Path, errors: dict[str, str]) -> Iterator[Path]:
    """Links to folders are not followed: in a run folder they lead to the input data."""

    def complain(error: OSError) -> None:
        errors[error.filename] = f"cannot read {error.filename}: {error.strerror}"

    for folder, subfolders, names in os.walk(top, onerror=complain):
        subfolders[:] = sorted((n for n in subfolders if not n.startswith(".")), key=_by_number)
        for name in sorted(names, key=_by_number):
            wanted = _MAY_BE_LOG.match(name) and not name.startswith((".", *REPEATS))
            if wanted and os.path.isfile(path := Path(folder, name)):  # noqa: PTH113
                yield path


def _by_number(name: str) -> str:
    """Sorts run-96 before run-192."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


class _Folder:
    """The logs of a folder that no record has taken. There may be thousands, hence the indexes."""

    def __init__(self, logs: Logs) -> None:
        self.logs = logs
        self._by_number: dict[str, set[Path]] = defaultdict(set)
        for path in logs:
            for number in re.findall(r"\d+", path.name):
                self._by_number[number].add(path)
        of_runs = (path for path, log in logs.items() if log.model in (*MODELS, "ipm"))
        self._by_time = sorted((path.stat().st_mtime, path) for path in of_runs)

    def take_written_during(self, record: Record) -> Logs:
        """`aircask run` cannot know where its output is sent, so its logs are found by time."""
        if record.started is None or record.wall_seconds is None:
            return {}
        start = datetime.fromisoformat(record.started).timestamp()
        end = start + record.wall_seconds + CLOCK_SLACK_SECONDS
        first = bisect_left(self._by_time, start, key=itemgetter(0))
        last = bisect_right(self._by_time, end, key=itemgetter(0))
        during = (path for _, path in self._by_time[first:last] if path in self.logs)
        found = [path for path in during if self.logs[path].ranks in (None, record.ranks)]
        kinds = {(self.logs[path].model, self.logs[path].timers_only) for path in found}
        if len(kinds) < len(found):  # several runs shared the folder
            return {}
        return {path: self.logs.pop(path) for path in found}

    def drop_output_of_job(self, record: Record) -> None:
        """The scheduler's own file for a job repeats the model's output."""
        for path in self._by_number[record.job_id]:
            if path in self.logs and self.logs[path].model == record.model:
                del self.logs[path]


def runs_of(contents: Mapping[Path, Log | Record]) -> list[Run]:
    records = {path: one for path, one in contents.items() if isinstance(one, Record)}
    logs = {path: one for path, one in contents.items() if isinstance(one, Log)}
    read = {_real(path): log for path, log in logs.items()}
    listed = {path: _listed_logs(path, record, read) for path, record in records.items()}
    taken = {_real(path) for own, _ in listed.values() for path in own}
    loose: dict[Path, Logs] = {_real(path).parent: {} for path in contents}
    for path, log in logs.items():
        if (real := _real(path)) not in taken:
            loose[real.parent][path] = log
    folders = {name: _Folder(found) for name, found in loose.items()}

    jobs = {record.job_id for record in records.values() if record.model in MODELS} - {""}
    runs: dict[Path, Run] = {}
    for path, record in records.items():
        if not record.logs and record.model not in MODELS and record.job_id in jobs:
            continue  # one step of a job
        own, problems = listed[path]
        folder = folders[_real(path).parent]
        if all(name.endswith(".ipm.xml") for name in record.logs):  # it lists no output
            own |= folder.take_written_during(record)
        elif own:
            folder.drop_output_of_job(record)
        runs[path] = _recorded_run(path, record, own, problems)
    for folder in folders.values():
        runs |= _bare_runs(folder.logs)
    return [runs[path] for path in contents if path in runs]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _listed_logs(path: Path, record: Record, read: Logs) -> tuple[Logs, list[str]]:
    logs, problems = {}, []
    for name in record.logs:
        log_path = path.parent / name.replace("\0", "")
        zipped = Path(f"{log_path}.gz")
        if not os.path.exists(log_path) and os.path.exists(zipped):  # noqa: PTH110
            log_path = zipped
        if log_path.name.startswith(REPEATS):
            continue
        if not os.path.isfile(log_path):  # noqa: PTH113
            problems.append(f"its log {name} is missing")
            continue
        try:
            logs[log_path] = read.get(_real(log_path)) or read_log(log_path)
        except UnknownFileError:
            continue  # a model that stopped before its first word, or wrote no timers
        except InputError as error:
            problems.append(str(error))
    return logs, problems


def _recorded_run(path: Path, record: Record, logs: Logs, problems: Sequence[str]) -> Run:
    model = record.model
    if model not in MODELS:
        model = next((log.model for log in logs.values() if log.model in MODELS), model)
    # The record knows the rank count, which may have changed when a job was resumed.
    own = [replace(log, ranks=record.ranks) for log in logs.values() if log.model == model]
    log = combine(own) if own else Log(model, record.status)
    whole = bool(own) and log.status == "completed" and not problems
    days = log.simulated_days if record.simulated_days is None else record.simulated_days
    if whole and days is not None and abs(days - (log.simulated_days or days)) > SAME_DAYS:
        # A run folder also keeps the logs of the jobs that this one continued.
        problems = [f"its logs cover {counted(log.simulated_days or 0, 'day')}, and are not used"]
        log, whole = replace(log, components={}), False

    status = record.status
    if own and record.model not in MODELS and log.status != "incomplete":
        status = log.status  # the record has only the exit status, which misleads both ways
    exited = f"exit status {record.exit_code}" if record.exit_code else ""
    if status == "completed":
        note = log.note if log.status == "completed" else "some of its logs end early"
    else:
        note = record.error or log.note or exited
    return replace(
        Run(**vars(log), path=str(path), log_paths=tuple(map(str, logs))),
        status=status,
        note="; ".join(filter(None, (note, *problems))),
        ranks=record.ranks or next((each.ranks for each in logs.values() if each.ranks), None),
        wall_seconds=(log.wall_seconds if whole else None) or record.wall_seconds,
        simulated_days=days,
        profile=combine_profiles([each.profile for each in logs.values() if each.profile]),
        sweeps=tuple(sweep for each in logs.values() for sweep in each.sweeps),
        figures=tuple(figure for each in logs.values() for figure in each.figures),
        storage=tuple(folder for each in logs.values() for folder in each.storage)[:MAX_FOLDERS],
        nodes=record.nodes or log.nodes,
        threads=record.threads or 1,
        instance=record.instance,
        input_filesystem=_file_system(record, "input"),
        output_filesystem=_file_system(record, "output") or log.output_filesystem,
        fabric=record.fabric.name if record.fabric else None,
        image=record.image.sif_sha256,
        command=tuple(record.command),
        study=str(record.study.get("name", "")) or None,
        series=str(record.study.get("series", "")) or None,
    )


def _file_system(record: Record, work: str) -> str | None:
    """A log cannot tell NFS's versions apart, so none is named."""
    if not (kind := record.filesystems.get(work)):
        return None
    return kind.replace("nfs4", "nfs") + " with scratch" * bool((record.job or {}).get("scratch"))


def _bare_runs(logs: Logs) -> dict[Path, Run]:
    """A log of timers alone joins a completed log of the same length that has none."""
    runs = {path: Run(**vars(log), path=str(path)) for path, log in logs.items()}
    untimed: dict[tuple[str, float], list[Path]] = defaultdict(list)  # by model and days
    for path in sorted(logs, key=_NAME):
        log = logs[path]
        if log.status == "completed" and not (log.components or log.timers_only):
            untimed[log.model, log.simulated_days or 0].append(path)
    for path, timers in logs.items():
        if not timers.timers_only:
            continue
        candidates = {}
        for (model, days), paths in untimed.items():
            is_as_long = abs(days - (timers.simulated_days or 0)) < SAME_DAYS
            if paths and is_as_long and model == timers.model:
                candidates[_likeliest(paths, path.name)] = paths
        if candidates:
            owner = _likeliest(sorted(candidates, key=_NAME), path.name)
            paths = candidates[owner]
            del paths[bisect_right(paths, owner.name, key=_NAME) - 1]
            joined = combine([logs[owner], timers])
            runs[owner] = Run(**vars(joined), path=str(owner), log_paths=(str(owner), str(path)))
            del runs[path]
    return runs


def _likeliest(paths: Sequence[Path], name: str) -> Path:
    """Of paths in the order of their names, the last of those that begin most like `name`.

    Each run overwrites the timers, and the other logs' names end in their dates.
    """
    at = bisect_left(paths, name, key=_NAME)
    neighbours = paths[max(at - 1, 0) : at + 1]
    alike = max(shared_start(path.name, name) for path in neighbours)
    return paths[bisect_right(paths, name[:alike], key=lambda path: path.name[:alike]) - 1]


@dataclass
class Pricing:
    """Node counts and prices: the user's first, then a template's, then a study's."""

    price: float | None = None
    spot_price: float | None = None
    nodes: int | None = None
    ranks_per_node: int | None = None
    instance: Instance | None = None
    _templates: dict[str | None, Instance | None] = field(default_factory=dict)  # slow to find

    def priced(self, run: Run) -> Run:
        name = self.instance.name if self.instance else run.instance
        if name and name not in self._templates:
            self._templates[name] = None
            with tolerated(InputError):  # a record from a site with templates of its own
                self._templates[name] = find_instance(name)
        instance = self._templates.get(name)
        price, spot = _known_rates(instance) if instance else (None, None)
        if self.price is not None:
            # A study's old spot price would mislead beside the user's own price.
            price, spot = Rate(self.price, "--price"), None
        if self.spot_price is not None:
            spot = Rate(self.spot_price, "--spot-price")
        nodes = run.nodes or None
        if run.ranks and self.ranks_per_node:
            nodes = math.ceil(run.ranks / self.ranks_per_node)
        elif run.ranks and instance and not nodes:
            nodes = math.ceil(run.ranks * run.threads / instance.cores)
        return replace(run, instance=name, nodes=self.nodes or nodes, price=price, spot_price=spot)


def _known_rates(instance: Instance) -> tuple[Rate | None, Rate | None]:
    alike = [r for study in studies().values() for r in study.runs if r.instance == instance.name]
    price = next((run.price for run in alike if run.price), None)
    if listed := instance.price:
        price = Rate(listed.usd_per_hour, ", ".join(filter(None, (listed.date, listed.note))))
    return price, next((run.spot_price for run in alike if run.spot_price), None)
