"""The job file's keys. docs/jobs.md describes each."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationInfo, field_validator

from aircask.base.errors import InputError
from aircask.formats import queue_options, slurm_options, values
from aircask.formats.fabric.files import load_fabrics
from aircask.formats.instance import find_instance
from aircask.formats.options import DEFAULTS, JOB_OPTIONS, OPTIONS, LaunchOptions
from aircask.formats.validation import Table
from aircask.formats.values import Flag, Names, Text, one_of, whole_number

FORMAT = 1

ModelTable = TypeVar("ModelTable", bound=Table)


def _path(value: object, info: ValidationInfo) -> Path:
    """An absolute path. A relative one starts at the job file's folder; links keep their names."""
    given = str(value) if isinstance(value, Path) else value
    values.name(given)
    written = Path(values.text(given))
    if written.parts[:1] == ("~",):
        written = written.expanduser()
    whole: Path = (info.context or {}).get("folder", Path.cwd()) / written
    values.text(str(whole))
    return whole.resolve() if ".." in whole.parts else whole


JobPath = Annotated[Path, BeforeValidator(_path)]
JobPaths = Annotated[tuple[JobPath, ...], BeforeValidator(values.listed)]


def _image(value: object, info: ValidationInfo) -> str:
    return values.name(value) if "://" in values.name(value) else str(_path(value, info))


def _scratch(value: object, info: ValidationInfo) -> str:
    """Its variables are left for each node to expand."""
    text = values.name(value)
    if "$" in re.sub(r"\$(\w+|\{\w+\})", "", text, flags=re.ASCII) or "`" in text:
        raise ValueError("a variable is written as $NAME or ${NAME}, and no shell reads this")
    return text if text[0] == "$" else str(_path(value, info))


def _instance(value: object) -> str:
    try:
        return find_instance(values.name(value)).name
    except InputError as error:
        raise ValueError(str(error)) from None


def _fabric(value: object) -> str:
    return "auto" if values.word(value) == "auto" else values.choose(value, load_fabrics())


def _tuning(value: object, info: ValidationInfo) -> str:
    if isinstance(value, bool):
        return "auto" if value else "off"
    word = values.word(value)
    return word if word in ("auto", "off") else str(_path(value, info))


def _command(value: object) -> object:
    if isinstance(value, str) and " " in value.strip():
        raise ValueError('give each word apart, such as ["./a.out", "input.nml"]')
    if value in ("", []) or (isinstance(value, list) and value[0] == ""):
        raise ValueError("it names no program")
    return values.listed(value)


def _shell_lines(value: object) -> list[str]:
    items = value if isinstance(value, list | tuple) else [value]
    lines = [line for i in items for line in (i.split("\n") if isinstance(i, str) else [i])]
    for line in lines:
        values.text(line.replace("\t", " ") if isinstance(line, str) else line)
    return [str(line) for line in lines]


def _steps(value: object) -> list[str]:
    """Each is lines of the shell, or a list of words."""
    steps = []
    for step in value if isinstance(value, list | tuple) else [value]:
        if isinstance(step, list):
            steps.append(shlex.join(map(values.text, step)))
        else:
            steps.append("\n".join(_shell_lines(step)))
    if not all(map(str.strip, steps)) or len(set(steps)) < len(steps):
        raise ValueError("a step is empty, or is there twice")
    return steps


def _variable_name(value: object) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", str(value), re.ASCII):
        raise ValueError("a variable's name has letters, digits and _, and starts with no digit")
    return str(value)


def _variable_value(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, float) else values.text(value)


VariableName = Annotated[str, BeforeValidator(_variable_name)]
VariableValue = Annotated[str, BeforeValidator(_variable_value)]
OptionName = Annotated[str, BeforeValidator(slurm_options.option_name)]
OptionValue = Annotated[str | bool, BeforeValidator(slurm_options.option_value)]
Lettered = dict[str, queue_options.Value]


# These are checked further than on the command line, so that no mistake waits for the queue.
STRICTER: dict[str, Any] = {
    "instance": Annotated[str, BeforeValidator(_instance)],
    "ranks_per_node": Annotated[int, whole_number(16_384)],
    "fabric": Annotated[str, BeforeValidator(_fabric)],
    "tuning": Annotated[str, BeforeValidator(_tuning)],
}
# The order in which the keys are written and listed. Any others follow.
FIRST_KEYS = """
    model image rundir command script instance nodes ranks_per_node threads smt oversubscribe
    unpinned time fabric netstack host_prefix host_mpi interfaces ethernet launcher binds inputs
""".split()  # noqa: SIM905


def _kind_of_option(name: str) -> Any:
    option = OPTIONS[name]
    if option.choices:
        return Annotated[str, one_of(*option.choices)]
    if option.kind is int:
        return Annotated[int, whole_number(option.most)]
    if option.kind is bool:
        return Flag
    if DEFAULTS[name] == ():
        return JobPaths if option.kind is Path else Names
    return JobPath if option.kind is Path else values.Name


class Job(Table, LaunchOptions):
    """Every path is absolute. Inside an allocation, nodes and ranks_per_node are never None."""

    model: str
    image: Annotated[str, BeforeValidator(_image)]
    rundir: JobPath = Field(default=".", validate_default=True)
    command: Annotated[tuple[Text, ...], BeforeValidator(_command)] = ()
    script: JobPath | None = None
    nodes: Annotated[int, whole_number(100_000)] | None = None
    threads: int = 1
    time: Annotated[str, BeforeValidator(slurm_options.time_limit)] | None = None
    scratch: Annotated[str, BeforeValidator(_scratch)] | None = None
    scratch_outputs: Flag | None = None
    rerun: Annotated[int, whole_number(10_000)] | None = None
    setup: Annotated[tuple[str, ...], BeforeValidator(_shell_lines)] = ()
    after: Annotated[tuple[str, ...], BeforeValidator(_steps)] = ()
    env: dict[VariableName, VariableValue] = Field(default_factory=dict)
    scheduler: Annotated[str, one_of(*queue_options.SCHEDULERS)] | None = None
    slurm: dict[OptionName, OptionValue] = Field(default_factory=dict)
    pbs: Annotated[Lettered, BeforeValidator(queue_options.pbs_table)] = Field(default_factory=dict)
    lsf: Annotated[Lettered, BeforeValidator(queue_options.lsf_table)] = Field(default_factory=dict)
    study: Annotated[dict[str, Any], BeforeValidator(values.plain)] = Field(default_factory=dict)
    # The model's own table, under the name that it has in the file.
    tables: dict[str, Table] = Field(default_factory=dict, exclude=True)
    # The job file, or what was written from it. No file made from the job gets more readers.
    read_from: tuple[Path, ...] = Field(default=(), exclude=True)

    @field_validator(*JOB_OPTIONS, mode="before")
    @classmethod
    def _read_option(cls, value: object, info: ValidationInfo) -> object:
        if value is None:
            return None
        name = str(info.field_name)
        kind = STRICTER.get(name) or _kind_of_option(name)
        return TypeAdapter(kind).validate_python(value, context=info.context)

    @property
    def sources(self) -> tuple[Path, ...]:
        return (*self.read_from, *filter(None, [self.script]))

    @property
    def ranks(self) -> int | None:
        """None until the node is known, if the file gives neither an instance nor a count."""
        return self.ranks_per_node and self.ranks_per_node * (self.nodes or 1)

    def changed(self, **values: Any) -> Self:
        """A copy with these values, which are not checked."""
        return self.model_copy(update=values)

    def table(self, kind: type[ModelTable]) -> ModelTable:
        """The model's own table, with its defaults if the file has none."""
        return next(table for table in self.tables.values() if isinstance(table, kind))

    def document(self) -> dict[str, Any]:
        """What `parse_job` turns into this job again, in values that JSON and TOML both hold."""
        given = self.model_dump(mode="json", exclude_none=True)
        keys = {"format": FORMAT, **{key: given[key] for key in KEYS if key in given}}
        for name, table in self.tables.items():
            keys[name] = table.model_dump(mode="json", exclude_none=True)
        return {key: value for key, value in keys.items() if value not in ([], {})}


_DECLARED = [key for key, field in Job.model_fields.items() if not field.exclude]
KEYS = tuple(dict.fromkeys([*FIRST_KEYS, *_DECLARED]))
