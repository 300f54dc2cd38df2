"""Where runs stand, by their records and the ends of their logs. It asks no scheduler."""

import os
import re
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

from aircask.analysis.logs import MODELS, REPEATS, read_log
from aircask.analysis.report.run import Run
from aircask.analysis.report.runs import Pricing
from aircask.base.aside import DATED
from aircask.base.errors import InputError, UnknownFileError, tolerated
from aircask.base.text import read_text
from aircask.base.toml import read_toml
from aircask.base.words import columns, counted, number, one_line, printable, usd
from aircask.formats.log import Position, text_blocks
from aircask.formats.record import DEFAULT_NAME
from aircask.formats.record.reader import read_record, record_in
from aircask.formats.record.types import Period, Record
from aircask.formats.time_limit import spoken
from aircask.models import part_of
from aircask.models.shared.endings import ENDS_EARLY, TAIL_BYTES, tail
from aircask.schedulers import SCRIPT_SUFFIXES

State = Literal[
    "new", "submitted", "running", "stalled", "incomplete", "failed", "completed", "unreadable"
]

SECOND, DAY = timedelta(seconds=1), timedelta(days=1)
# A job rewrites its record every 15 s while the model runs, and not while it reads its inputs.
LOST_SECONDS, LOST_BETWEEN_SEGMENTS = 300, 3600
STALLED_SECONDS = 600  # or a simulated hour, if that takes longer
# As a day starts, thousands of ranks can print more than the first of these.
TAILS = (TAIL_BYTES, 1 << 20, 16 << 20)
BLOCKS_KEPT = 32  # of a log without a record

_BATCH_SCRIPT = re.compile(rf".*\.({SCRIPT_SUFFIXES})")
_SET_ASIDE = re.compile(DATED)
_LOG = re.compile(r".*\.(log|out)(\.gz)?")


@dataclass
class Standing:
    """Its fields are the keys of the JSON."""

    path: str
    state: State
    model: str | None = None
    model_time: str | None = None
    fraction_done: float | None = None
    days_per_day: float | None = None
    eta_seconds: float | None = None
    cost_usd: float | None = None
    steps_left: int = 0  # of `after`, with those that failed
    error: str | None = None


def standings(paths: Sequence[Path], price: float | None = None) -> list[Standing]:
    pricing = Pricing(price=price)
    found: dict[str, Standing] = {}
    for given in paths:
        if not os.path.exists(given):  # noqa: PTH110  (Path.exists raises on a closed parent)
            raise InputError(f"there is no {given}")
        for standing in _under(given, pricing):
            found.setdefault(os.path.realpath(standing.path), standing)
    return list(found.values())


def _under(top: Path, pricing: Pricing) -> Iterator[Standing]:
    """Where aircask has run nothing, there may be logs of runs that were made by hand."""
    if top.suffix == ".toml" and not top.is_dir():
        rundir = top.parent / Path(str(read_toml(top).get("rundir", "."))).expanduser()
        names = os.listdir(rundir) if rundir.is_dir() else []  # noqa: PTH208
        yield _of_folder(rundir, names, pricing) or Standing(str(rundir), "new")
        return
    if not top.is_dir():
        is_record = top.name.endswith((".json", ".json.gz"))
        yield _of_record(top, top, pricing) if is_record else _of_log(top)
        return
    logs, has_runs = [], False
    for folder, subfolders, names in os.walk(top):
        here = Path(folder)
        subfolders[:] = sorted(
            n for n in subfolders if not (n[0] == "." or _SET_ASIDE.fullmatch(n))
        )
        if standing := _of_folder(here, names, pricing):
            has_runs = True
            yield standing
        elif not has_runs:
            logs += [here / name for name in sorted(names) if _LOG.fullmatch(name)]
    for log in () if has_runs else logs:
        with tolerated(InputError):
            if not log.name.startswith(REPEATS):
                yield _of_log(log)


def _of_folder(folder: Path, names: Sequence[str], pricing: Pricing) -> Standing | None:
    record = record_in(folder)
    try:
        standing = _of_record(record, folder, pricing) if record else Standing(str(folder), "new")
    except (InputError, OSError) as error:
        return Standing(str(folder), "unreadable", error=str(error))
    if standing.state not in ("running", "stalled", "completed") and _waits(folder, names, record):
        return replace(standing, state="submitted", error=None)
    return standing if record or ("job.toml" in names and _is_ready(folder)) else None


def _waits(folder: Path, names: Sequence[str], record: Path | None) -> bool:
    """`submit` writes the batch script anew each time."""
    for name in filter(_BATCH_SCRIPT.fullmatch, names):
        with tolerated(InputError, OSError):
            is_newer = not record or (folder / name).stat().st_mtime > record.stat().st_mtime
            if is_newer and " aircask execute " in read_text(folder / name):
                return True
    return False


def _is_ready(folder: Path) -> bool:
    with tolerated(InputError):
        keys = read_toml(folder / "job.toml")
        return "model" in keys and folder.samefile(folder / str(keys.get("rundir", ".")))
    return False


def _of_record(path: Path, name: Path, pricing: Pricing) -> Standing:
    record = read_record(path)
    standing = Standing(str(name), record.status, record.model, error=record.error)
    segment = record.segments[-1] if record.segments else None
    if record.job and record.status == "incomplete" and not record.verdict:
        silence = time.time() - path.stat().st_mtime
        is_in_segment = segment and segment.exit_code is None
        if silence < (LOST_SECONDS if is_in_segment else LOST_BETWEEN_SEGMENTS):
            standing.state = "running"
        else:
            standing.error = f"its job has shown no life for {spoken(silence)}"
    if record.status == "completed":
        standing.fraction_done, standing.eta_seconds = 1, 0
        standing.model_time = record.period.end if record.period else None
        if record.simulated_days and record.wall_seconds:
            standing.days_per_day = record.simulated_days * (DAY / SECOND) / record.wall_seconds
    elif segment and segment.log and record.model in MODELS:
        _add_progress(standing, record, path.parent / segment.log)
    standing.steps_left = sum(step.status != "completed" for step in record.after)
    failed = next((step for step in record.after if step.status == "failed"), None)
    if failed and not standing.error:
        standing.error = failed.failure if failed.error else f"{failed.failure}: {failed.command}"
    for one in _with_earlier_jobs(record):
        job = Run(one.model, one.status, wall_seconds=one.wall_seconds, nodes=one.nodes)
        job = pricing.priced(replace(job, instance=one.instance))
        if (cost := job.cost(job.price)) is not None:
            standing.cost_usd = (standing.cost_usd or 0) + cost
    return standing


def _with_earlier_jobs(record: Record) -> Iterator[Record]:
    """Back to the one that began the run. Their records have been moved aside."""
    yield record
    if record.segments and record.segments[0].days_before:
        aside = record.source.parent.glob(f"{Path(DEFAULT_NAME).stem}.*Z-*.json")
        with tolerated(InputError):
            for earlier in map(read_record, sorted(aside, reverse=True)):
                if earlier.segments:  # or it failed before it started the model
                    yield earlier
                    if not earlier.segments[0].days_before:
                        return


def _add_progress(standing: Standing, record: Record, log: Path) -> None:
    segment = record.segments[-1]
    position = _last_position(record.model, log)
    span, period = _moments(segment.period), _moments(record.period)
    began = datetime.fromisoformat(segment.started).timestamp() if segment.started else None
    written = log.stat().st_mtime if os.path.isfile(log) else began  # noqa: PTH113
    now = position.time if position else span[0] if span else None

    pace = position.days_per_day if position else None
    if not (pace and position and position.is_average) and now and span and began and written:
        # By the clock, which also counts each day's start and the script's own work.
        is_measured = now > span[0] and written > began
        pace = (now - span[0]) / SECOND / (written - began) if is_measured else pace
    whole_segments = _pace_of_whole_segments(record)
    standing.model_time = now.isoformat() if now else None
    standing.days_per_day = pace = pace or whole_segments
    if now and period and period[1] > period[0]:
        standing.fraction_done = min(max((now - period[0]) / (period[1] - period[0]), 0), 1)
    if standing.state != "running":
        return
    if segment.exit_code is None and written and (stall := _stall(written, pace)):
        standing.state, standing.error = "stalled", _error_in(log) or stall
    elif now and span and period and pace:
        later = (period[1] - span[1]) / (whole_segments or pace)
        standing.eta_seconds = max(((span[1] - now) / pace + later) / SECOND, 0)


def _moments(period: Period | None) -> list[datetime]:
    ends = (period.start, period.end) if period else ()
    return [datetime.fromisoformat(end).replace(tzinfo=None) for end in ends]


def _pace_of_whole_segments(record: Record) -> float | None:
    """With their time for starting and for writing checkpoints."""
    done = [one for one in record.segments if one.status == "completed"]
    days = sum(one.simulated_days or 0 for one in done)
    seconds = sum(one.wall_seconds or 0 for one in done)
    return days * (DAY / SECOND) / seconds if days > 0 and seconds else None


def _last_position(model: str, log: Path) -> Position | None:
    if os.path.isfile(log):  # noqa: PTH113
        for size in TAILS:
            text = tail(log, size)
            if (position := _position(model, text)) or len(text) < size // 2:
                return position
    return None


def _position(model: str, text: str) -> Position | None:
    """The last line may be only half there."""
    find = getattr(part_of(model, "log"), "position", None)
    position: Position | None = find(text[: text.rfind("\n") + 1]) if find else None
    return position


def _stall(written: float, days_per_day: float | None) -> str:
    silence = time.time() - written
    is_long = silence > max(STALLED_SECONDS, 3600 / days_per_day if days_per_day else 0)
    return f"its log has not grown for {spoken(silence)}" if is_long else ""


def _error_in(log: Path) -> str:
    with tolerated(InputError):
        if (read := read_log(log)).status == "failed":
            return read.note
    return ""


def _of_log(path: Path) -> Standing:
    """Only GCHP's says how much is left, and only of its own segment."""
    log = read_log(path)
    if log.model not in MODELS or log.timers_only:
        raise UnknownFileError(f"{path} is not a record, nor the log of a model's run")
    standing = Standing(str(path), log.status, log.model)
    if position := _position(log.model, "".join(deque(text_blocks(path), BLOCKS_KEPT))):
        standing.model_time = position.time.isoformat()
        standing.days_per_day = position.days_per_day
    if log.status == "completed":
        return replace(standing, fraction_done=1, eta_seconds=0)
    if log.status == "failed" or log.note != ENDS_EARLY:
        return replace(standing, error=log.note)
    if stall := _stall(path.stat().st_mtime, standing.days_per_day):
        return replace(standing, state="stalled", error=stall)
    standing.state = "running"
    if position and position.seconds_left is not None and position.days_per_day:
        standing.eta_seconds = position.seconds_left
        if done := log.simulated_days:
            left = position.seconds_left * position.days_per_day / (DAY / SECOND)
            standing.fraction_done = done / (done + left)
    return standing


def as_text(runs: Sequence[Standing]) -> str:
    rows = [["run", "state", "model's date", "done", "days/day", "expected end", "USD", "error"]]
    for run in runs:
        end = "-"
        if run.state == "running" and run.eta_seconds is not None and run.eta_seconds < 1e10:
            end = time.strftime("%Y-%m-%d %H:%M", time.localtime(time.time() + run.eta_seconds))
        # A verdict's first line says that the model failed, and the others why.
        error = (run.error or "").replace(f"{Path(run.path).absolute()}/", "")
        verdict, _, cause = error.partition("\n")
        rows.append(
            [
                printable(run.path),
                run.state + (f", {counted(run.steps_left, 'step')} left" if run.steps_left else ""),
                run.model_time[:16].replace("T", " ") if run.model_time else "-",
                "-" if run.fraction_done is None else f"{int(run.fraction_done * 100)}%",
                number(run.days_per_day),
                end,
                usd(run.cost_usd),
                one_line(cause or verdict, 160),
            ]
        )
    return columns(rows)
