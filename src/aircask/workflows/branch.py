"""`aircask branch`: new run directories from one run, which itself is only read."""

import csv
import io
import json
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from aircask.base.access import make_folder
from aircask.base.errors import AircaskError, InputError, tolerated
from aircask.base.paths import write_atomically
from aircask.base.text import read_text
from aircask.base.toml import read_toml, toml_text
from aircask.formats import values
from aircask.formats.job import Job
from aircask.formats.record.reader import read_record
from aircask.formats.record.types import Parent
from aircask.formats.view import VIEW_FILE
from aircask.job.reading import JOB_KEYS, parse_job, read_job
from aircask.models import find_model
from aircask.models.shared.branching import Branched, Wishes, equip_steps
from aircask.models.shared.init_options import whole
from aircask.models.shared.new_folder import all_or_nothing, refuse_used
from aircask.models.shared.run import PARENT_FILE

JOB_FILE = "job.toml"
MAX_CASES = 1000
FIXED_KEYS = ("format", "model", "rundir", "script", "rerun")
NAME_COLUMNS = ("name", "case")
SUM_ROWS = ("total", "totals", "subtotal", "grand total", "sum")
SEPARATORS = ",;\t"
FAILED_FORMULA = re.compile(r"#(N/A|[A-Z/0]+[!?])|Err:\d+")


@dataclass(frozen=True)
class Case:
    folder: Path
    wishes: Wishes = field(default_factory=Wishes)  # its settings hold the job's keys too


def read_date(text: str) -> datetime:
    """Only with the year first, since 01/02/2019 is two different days."""
    form = r"(\d{4})[-/.]?(\d\d?)[-/.]?(\d\d?)(?:[ T_](\d\d?):?(\d\d)(?::?00)?Z?)?"
    with suppress(ValueError):
        if (parts := re.fullmatch(form, text.strip(), re.I)) and not re.match(r"\d{5,7}$", text):
            year, month, day, hour, minute = map(int, parts.groups("0"))
            return datetime(year, month, day, hour, minute)
    fault = f"{text!r:.40} is not a date such as 2019-07-01 or 2019-07-01T12:00"
    raise InputError(fault, "Write the year first.")


def read_parent(path: Path) -> Job:
    """`path` is a job file, or a run directory that has one."""
    file = path / JOB_FILE if path.is_dir() else path
    if path.is_dir() and not file.exists():
        raise InputError(f"{path} has no {JOB_FILE}", "Name the run's job file.")
    job = read_job(file)
    if not job.rundir.is_dir():
        raise InputError(f"there is no folder {job.rundir}", "Correct rundir.")
    if job.rerun or (job.rundir / VIEW_FILE).exists():
        fault = f"{job.rundir} is a rerun, whose files name another run's folders"
        raise InputError(fault, "Branch the original run.")
    return job


def make_branches(parent: Job, cases: Sequence[Case]) -> list[Branched]:
    """All of them or none."""
    for case in cases:
        refuse_used(case.folder)
    made = []
    with ExitStack() as undoing:
        for case in cases:
            folder = whole(case.folder)
            undoing.enter_context(all_or_nothing(folder))
            try:
                made.append(_make(parent, folder, case.wishes))
            except AircaskError as error:
                error.message = f"{case.folder}: " * (len(cases) > 1) + error.message
                raise
    return made


def _make(parent: Job, folder: Path, wishes: Wishes) -> Branched:
    model = find_model(parent.model)
    if (wishes.scalings or wishes.masks) and not model.can_scale:
        raise InputError(f"--scale is not for {parent.model}", "Use --set.")
    keys, own = parent.document(), {}
    if not wishes.with_after:
        keys.pop("after", None)
    for key, text in wishes.settings.items():
        top, _, inner = key.partition(".")
        if top in FIXED_KEYS:
            raise InputError(f"a branch cannot have another {top}")
        if top not in (*JOB_KEYS, model.table_name):
            own[key] = text
        elif inner and isinstance(table := keys.setdefault(top, {}), dict):
            table[inner] = text if top == "env" else _value(text)
        else:
            keys[key] = _value(text)
    job = parse_job(keys, Path.cwd(), "the branch's job")
    make_folder(folder, parent.sources)
    job = job.changed(rundir=folder)
    made = model.branch(parent, job, replace(wishes, settings=own))
    equip_steps(parent, made.job)

    changes = [f"{key}={text}" for key, text in wishes.settings.items()]
    changes += (f"scale={scaling}" for scaling in wishes.scalings)
    origin = Parent(str(parent.rundir), made.span and made.span[0].isoformat(), changes=changes)
    with tolerated(InputError):
        origin.record_sha256 = read_record(parent.rundir).sha256
    (folder / PARENT_FILE).parent.mkdir(exist_ok=True)
    write_atomically(folder / PARENT_FILE, json.dumps(asdict(origin)), parent.sources)
    write_atomically(folder / JOB_FILE, _job_text(parent, made.job), parent.sources)
    notes = [*made.notes]
    if parent.after and not made.job.after:
        notes.append("it has no steps: --with-after keeps the parent's")
    return Branched(read_job(folder / JOB_FILE), made.span, notes)


def _value(text: str) -> object:
    """A list or a switch as TOML writes it. The job's keys take all else as text."""
    with suppress(ValueError, RecursionError):
        is_switch = text.lower() in ("true", "false")
        if is_switch or text.startswith("["):
            return tomllib.loads(f"value = {text.lower() if is_switch else text}")["value"]
    return text


def _job_text(parent: Job, job: Job) -> str:
    """The parent's keys as they were written, but for those that must differ."""
    wanted = job.document()
    written = read_toml(parent.read_from[0])
    had = parse_job(written, job.rundir, JOB_FILE).document()
    # The whole table, since an option of the scheduler can stand for one of the job's own keys.
    keys = _overlaid(written, had, wanted) | {"slurm": wanted.get("slurm")}
    keys |= {key: wanted[key] for key in ("nodes", "ranks_per_node", "time") if key in wanted}
    keys["rundir"] = None
    keys["read_only"] = [  # its own files move with it
        str(path.relative_to(job.rundir) if path.is_relative_to(job.rundir) else path)
        for path in job.read_only
    ] or None
    keys["script"] = str(job.script.relative_to(job.rundir)) if job.script else None
    return toml_text(keys)


def _overlaid(
    written: Mapping[str, Any], had: Mapping[str, Any], wanted: Mapping[str, Any]
) -> dict[str, Any]:
    keys = dict(written)
    for key in dict.fromkeys([*had, *wanted]):
        if isinstance(wanted.get(key), dict):
            keys[key] = _overlaid(written.get(key, {}), had.get(key, {}), wanted[key]) or None
        elif had.get(key) != wanted.get(key):
            keys[key] = wanted.get(key)
    return keys


def read_cases(path: Path, top: Path, common: Wishes) -> list[Case]:
    """One for each row. The column `name` gives its folder under `top`."""
    header, rows = _table(path)
    cases: dict[str, Case] = {}
    for line, cells in rows:
        try:
            if any(cells[len(header) :]):
                raise InputError("it has more cells than the heading", "Quote a cell with a comma.")
            if len(cases) == MAX_CASES:
                raise InputError(f"there are more than the limit of {MAX_CASES:,} cases")
            name, wishes = _case([*zip(header, cells, strict=False)], common, path)
            if name.casefold() in cases:
                raise InputError(f"the name {name} is used twice")
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error.message}", error.fix) from None
        cases[name.casefold()] = Case(top / name, wishes)
    if not cases:
        raise InputError(f"{path} has no case under its heading")
    return list(cases.values())


def _table(path: Path) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The heading is the first row with a cell `name`, so a title may stand above it."""
    text = read_text(path)
    if "\0" in text:
        raise InputError(f"{path} is not a CSV file", "Save the sheet as CSV.")
    for separator in SEPARATORS:
        rows = _rows(path, text, separator)
        with suppress(InputError):  # with the wrong separator, quotes fall in odd places
            header = next((c for _, c in rows if {*map(str.casefold, c)} & {*NAME_COLUMNS}), None)
            if header:
                return header, rows
    raise InputError(f"{path} has no heading with a column `name`", "Add one, such as name,scale.")


def _rows(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=False)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and (FAILED_FORMULA.fullmatch(cells[0]) or cells[0][:1] != "#"):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from None


def _case(cells: Sequence[tuple[str, str]], wishes: Wishes, path: Path) -> tuple[str, Wishes]:
    name, given = "", dict[str, str]()
    for column, cell in ((column, cell) for column, cell in cells if cell):
        try:
            values.text(cell)
        except ValueError as error:
            raise InputError(str(error)) from None
        if FAILED_FORMULA.fullmatch(cell):
            raise InputError(f"{cell} is a spreadsheet's error", "Mend that cell's formula.")
        if re.search(r"(^|:)-?\d+(,\d+|(,\d{3})+(\.\d+)?)$", cell):
            fault = f"{cell} may have a decimal comma, or one between thousands"
            raise InputError(fault, "Write numbers as 1234.5.")
        match column.casefold():
            case "name" | "case":
                name = cell
            case "at":
                wishes = replace(wishes, at=read_date(cell))
            case "until":
                wishes = replace(wishes, until=read_date(cell))
            case "scale":
                wishes = replace(wishes, scalings=(*wishes.scalings, *cell.split()))
            case "masks":
                wishes = replace(wishes, masks=whole(path.parent / cell))
            case "note" | "notes":
                pass
            case _ if not column or column in given:
                raise InputError(f"{cell!r:.40} stands under an empty or repeated heading")
            case _:
                table, dot, key = column.partition(".")
                given[table.lower() + dot + key if table.lower() in JOB_KEYS else column] = cell
    if name.casefold() in SUM_ROWS:
        fix = "Delete that row, or give the case another name."
        raise InputError(f"{name} looks like a spreadsheet's row of sums", fix)
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise InputError(f"{name!r:.40} cannot name a folder", "Use letters, digits, - and _.")
    return name, replace(wishes, settings={**wishes.settings, **given})
