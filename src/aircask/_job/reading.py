"""From a job file to a Job, or to one error that lists all its mistakes."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from aircask._errors import InputError
from aircask._job import values
from aircask._job.job import FORMAT, Job
from aircask._job.slurm_options import JOB_KEY_OF_OPTION, KNOWN_OPTIONS, spelt_as_option
from aircask._job.values import Table
from aircask._models import find_model, model_names
from aircask._models.interface import Model
from aircask._toml import read_text, read_toml

MAX_MISTAKES = 20
MAX_ENTRIES = 1000
JOB_KEYS = ("format", *(key for key, field in Job.model_fields.items() if not field.exclude))
MODELS_KEYS = ("command", "script")
MISPLACED = "this is the job's own key. Move it above the first table."

Place = tuple[str | int, ...]
Mistakes = list[tuple[Place, str]]
Validated = TypeVar("Validated", bound=Table)


def read_job(path: Path) -> Job:
    job = parse_job(read_toml(path), path.absolute().parent, str(path), read_text(path))
    return job.model_copy(update={"read_from": (path.absolute(),)})


def parse_job(document: Mapping[str, Any], folder: Path, source: str, text: str = "") -> Job:
    """`source` names the document in messages, and `text` gives them line numbers."""
    keys = dict(document)
    _refuse_unreadable(keys, source)
    keys.pop("format", None)
    mistakes = list(_adopt_slurm_options(keys))
    if isinstance(keys.get("env"), dict):
        mistakes += [(("env", name), MISPLACED) for name in keys["env"] if name in JOB_KEYS]
    model = _model(keys, mistakes)

    tables = {}
    if model:
        mistakes += _models_keys(model, keys)
        own = keys.pop(model.table_name, {})
        tables[model.table_name] = _validate(model.table, own, folder, mistakes, model.table_name)
    else:
        keys = {key: value for key, value in keys.items() if not _may_be_a_models(key, value)}
    known = (*JOB_KEYS, *tables)
    mistakes += [((key,), _unknown(key, known)) for key in keys if key not in known]
    job = _validate(Job, {key: keys[key] for key in keys if key in known}, folder, mistakes)
    if job and job.host_prefix and job.netstack == "image":
        mistakes.append((("host_prefix",), 'netstack = "image" rules out the host\'s libraries'))
    if job is None or mistakes:
        raise InputError(_report(mistakes, source, text))
    return job.model_copy(update={"tables": tables})


def _refuse_unreadable(keys: Mapping[str, Any], source: str) -> None:
    version = str(keys.get("format", FORMAT)).strip()
    if not re.fullmatch(r"[1-9][0-9]{0,8}", version):
        raise InputError(f"{source}: format is {version!r:.40}", f"Write format = {FORMAT}.")
    if int(version) > FORMAT:
        raise InputError(
            f"{source} has format {version}, and this aircask reads format {FORMAT}",
            "Upgrade aircask.",
        )
    for entries in (keys, *keys.values()):
        if isinstance(entries, dict | list) and len(entries) > MAX_ENTRIES:
            raise InputError(f"{source} has a table or list of more than {MAX_ENTRIES:,} entries")


def _model(keys: dict[str, Any], mistakes: Mistakes) -> Model | None:
    if "model" not in keys:
        return None
    try:
        keys["model"] = values.choose(keys["model"], model_names())
    except ValueError as error:
        mistakes.append((("model",), str(error)))
        keys["model"] = ""
        return None
    return find_model(keys["model"])


def _may_be_a_models(key: str, value: object) -> bool:
    return key not in JOB_KEYS and isinstance(value, dict)


def _models_keys(model: Model, keys: Mapping[str, Any]) -> Iterator[tuple[Place, str]]:
    for key in MODELS_KEYS:
        if key in model.needs and key not in keys:
            yield (key,), f'it is missing, and model = "{keys["model"]}" needs it'
        if key in keys and key not in (*model.needs, *model.takes):
            yield (key,), f'model = "{keys["model"]}" has no use for it'


def _adopt_slurm_options(keys: dict[str, Any]) -> Iterator[tuple[Place, str]]:
    """An sbatch option that one of the job's keys stands for becomes that key."""
    if not isinstance(keys.get("slurm"), dict):
        return
    options, keys["slurm"] = keys["slurm"], {}
    seen: dict[str, str] = {}
    for written, value in options.items():
        option = spelt_as_option(written)
        key = JOB_KEY_OF_OPTION.get(option)
        if seen.setdefault(option, written) != written:
            yield ("slurm", written), f"it is the same option as {seen[option]}"
        elif key and str(keys.setdefault(key, value)) != str(value):
            yield ("slurm", written), f"it contradicts {key} = {keys[key]!r:.60}. Leave it out."
        elif written in JOB_KEYS and option not in KNOWN_OPTIONS:
            yield ("slurm", written), MISPLACED
        elif not key:
            keys["slurm"][written] = value


def _validate(
    kind: type[Validated], keys: object, folder: Path, mistakes: Mistakes, *table: str
) -> Validated | None:
    try:
        return kind.model_validate(keys, context={"folder": folder})
    except ValidationError as failure:
        for error in failure.errors():
            place = (*table, *(part for part in error["loc"] if part != "[key]"))
            if error["type"] == "extra_forbidden":
                problem = _unknown(str(place[-1]), kind.model_fields)
            elif error["type"] == "missing":
                problem = "it is missing"
            elif error["type"] in ("dict_type", "model_type"):
                problem = f"it must be a table, headed [{place[-1]}]"
            else:
                problem = error["msg"].removeprefix("Value error, ")
            mistakes.append((place, problem))
        return None


def _unknown(key: str, known: Collection[str]) -> str:
    if key in JOB_KEYS:
        return MISPLACED
    if key in model_names():
        return f'this table is for model = "{key}"'
    if close := values.likely(key.replace("-", "_"), known, 0.75):
        return f"unknown key. Did you mean {close}?"
    if "slurm" in known and spelt_as_option(key) in KNOWN_OPTIONS:
        return "this is an option of sbatch. Move it into the table [slurm]."
    if close := values.likely(key, known, 0.5):
        return f"unknown key. Did you mean {close}?"
    return f"unknown key. The keys are {', '.join(known)}." if known else "unknown key"


def _report(mistakes: Mistakes, source: str, text: str) -> str:
    found = [(_line_of(place, text), place, what) for place, what in mistakes[:MAX_MISTAKES]]
    lines = []
    for line, place, problem in sorted(found, key=lambda mistake: mistake[0] or len(text)):
        key = ".".join(part for part in place if isinstance(part, str))
        shown = key[:99] if key.isprintable() else repr(key[:99])
        lines.append(f"{source}{f', line {line}' if line else ''}: {shown}: {problem}")
    if len(mistakes) == 1:
        return lines[0]
    return "\n  ".join([f"{source} has {len(mistakes)} mistakes:", *lines])


def _line_of(place: Place, text: str) -> int | None:
    """The line of the key, or else of the table that holds it. tomllib keeps no positions."""
    wanted = [part for part in place if isinstance(part, str)]
    table: list[str] = []
    nearest = None
    for number, line in enumerate(text.split("\n"), 1):
        if header := re.fullmatch(r"\s*\[+([^\[\],]+)\]+\s*(#.*)?", line):
            here = table = _dotted(header[1])
        elif "=" in line:
            here = table + _dotted(line.partition("=")[0])
        else:
            continue
        if here[: len(wanted)] == wanted:
            return number
        if here == wanted[: len(here)]:
            nearest = number
    return nearest


def _dotted(key: str) -> list[str]:
    return [part.strip().strip("\"'") for part in key.split(".")]
