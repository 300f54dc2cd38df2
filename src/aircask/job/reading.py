"""From a job file to a whole Job, or to one error that lists all its mistakes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from aircask.base.errors import InputError, tolerated
from aircask.base.text import read_text
from aircask.base.toml import read_toml
from aircask.formats import values
from aircask.formats.instance import find_instance, machine_of
from aircask.formats.job import FORMAT, KEYS, Job
from aircask.formats.slurm_options import KNOWN_OPTIONS, MISPLACED, adopt, spelt_as_option
from aircask.formats.topology import Machine
from aircask.formats.validation import Mistake, Table, mistakes_of, refusal, unknown_key
from aircask.formats.version import refuse_newer
from aircask.job.confined import ask_where_it_runs
from aircask.models import find_model, model_names
from aircask.models.interface import Model
from aircask.models.shared.init_options import whole
from aircask.plan.placement import capacity
from aircask.schedulers import QUEUES, queue_here
from aircask.schedulers.interface import Queue

MAX_ENTRIES = 1000
JOB_KEYS = ("format", *KEYS)
REPEATED = ("l", "W", "R")  # options of qsub and bsub
MODELS_KEYS = ("command", "script")

Mistakes = list[Mistake]
Validated = TypeVar("Validated", bound=Table)


def read_job(path: Path) -> Job:
    job = parse_job(read_toml(path), path.absolute().parent, str(path), read_text(path))
    return job.changed(read_from=(path.absolute(),))


def parse_job(document: Mapping[str, Any], folder: Path, source: str, text: str = "") -> Job:
    """`source` names the document in messages, and `text` gives them line numbers."""
    keys = dict(document)
    _refuse_unreadable(keys, source)
    keys.pop("format", None)
    mistakes = list(adopt(keys, JOB_KEYS))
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
        raise refusal(mistakes, source, text)
    return job.changed(tables=tables)


def _refuse_unreadable(keys: Mapping[str, Any], source: str) -> None:
    refuse_newer(keys.get("format", FORMAT), source, FORMAT)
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


def _models_keys(model: Model, keys: Mapping[str, Any]) -> Iterator[Mistake]:
    for key in MODELS_KEYS:
        if key in model.needs and key not in keys:
            yield (key,), f'it is missing, and model = "{keys["model"]}" needs it'
        if key in keys and key not in (*model.needs, *model.takes):
            yield (key,), f'model = "{keys["model"]}" has no use for it'


def _validate(
    kind: type[Validated], keys: object, folder: Path, mistakes: Mistakes, *table: str
) -> Validated | None:
    try:
        return kind.model_validate(keys, context={"folder": folder})
    except ValidationError as failure:
        found = mistakes_of(failure, kind, _unknown)
        mistakes += [((*table, *place), problem) for place, problem in found]
        return None


def _unknown(key: str, known: Collection[str]) -> str:
    if key in JOB_KEYS:
        return MISPLACED
    if key in model_names():
        return f'this table is for model = "{key}"'
    if close := values.likely(key.replace("-", "_"), known, 0.75):
        return f"unknown key. Did you mean {close}?"
    if "slurm" in known and spelt_as_option(key) in KNOWN_OPTIONS:
        if (queue := queue_here()).key != "slurm":
            return f"unknown key. Options of {queue.name} belong in the table [{queue.key}]."
        return "this is an option of sbatch. Move it into the table [slurm]."
    return unknown_key(key, known)


def given_path(path: Path) -> Path:
    """From the command line, and made fit to stand in a job."""
    try:
        return Path(values.text(str(whole(path))))
    except ValueError as error:
        raise InputError(str(error), "Choose another name.") from None


def asked_options(given: Mapping[str, Sequence[str]]) -> tuple[Queue | None, dict[str, Any]]:
    """From the command line: each OPTION=VALUE by its scheduler's key, and any `partition`."""
    named = [queue for queue in QUEUES if given.get(queue.key)]
    if len(named) > 1:
        raise InputError(f"--{named[0].key} and --{named[1].key} are for different schedulers")
    queue = named[0] if named else queue_here()
    pairs = [*given.get(queue.key, ())]
    pairs += [f"{queue.queue_option}={name}" for name in given.get("partition", ())]
    options: dict[str, Any] = {}
    for name, equals, value in (pair.partition("=") for pair in pairs):
        option = spelt_as_option(name) if queue.key == "slurm" else name.strip().lstrip("-")
        if option in REPEATED and option in options:
            earlier = options[option]
            options[option] = [*(earlier if isinstance(earlier, list) else [earlier]), value]
        else:
            options[option] = value if equals else True
    return queue if pairs else None, options


def filling_instance(job: Job) -> Job:
    """Without an instance type, ranks_per_node stays open until the job sees its node."""
    job = job.changed(nodes=job.nodes or 1)
    if job.ranks_per_node or not job.instance:
        return job
    machine = machine_of(find_instance(job.instance))
    filled = ask_where_it_runs(partial(filling, machine=machine), job)
    return job.changed(ranks_per_node=filled.ranks_per_node)


def filling(job: Job, machine: Machine) -> Job:
    """As many ranks as fit the machine and have a layout. If none has, as many as fit."""
    model = find_model(job.model)
    most = max(1, capacity(machine, job.threads, job.smt))
    for count in range(most, 0, -1):
        candidate = job.changed(ranks_per_node=count)
        with tolerated(InputError):
            model.lay_out(candidate, count * (job.nodes or 1))
            return candidate
    return job.changed(ranks_per_node=most)
