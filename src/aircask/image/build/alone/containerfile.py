"""Read as much of the Containerfile language as ours uses. The rest is refused, not guessed at."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from string import Template

from aircask.base.errors import AircaskError

NAME = r"[A-Za-z_]\w*"
PLAIN = r"[\w./:@+,=-]+"  # with nothing that a builder would expand or unquote
PATH = rf"(?!--|\S*\.\.){PLAIN}"
COPY = r"(COPY)\s+(?:--from=([a-z]+)\s+)?"
WORD = rf'"{PLAIN}"'
# In each, the groups are the keyword and its parts.
OPENING_FORMS = (rf"(ARG)\s+({NAME})(?:=({PLAIN}))?", rf"(FROM)\s+({PLAIN})(?:\s+AS\s+([a-z]+))?")
FORMS = (
    *OPENING_FORMS,
    rf"{COPY}({PATH})\s+((?=/){PATH})",
    rf"{COPY}({PATH}(?:\s+{PATH})+)\s+((?=/){PATH}(?<=/))",  # several go into a folder
    r'(RUN)\s+(?!--|\[\s*"|.*<<)(\S.*)',
    rf"(ENV)\s+({NAME})=({PLAIN})",
    rf"(ENTRYPOINT|CMD)\s+(\[{WORD}(?:, *{WORD})*\])",
)


@dataclass(frozen=True)
class Copy:
    sources: tuple[str, ...]
    destination: str
    stage: str | None  # or else from the context

    def __str__(self) -> str:
        origin = [f"--from={self.stage}"] if self.stage else []
        return " ".join(["COPY", *origin, *self.sources, self.destination])


@dataclass(frozen=True)
class Run:
    command: str
    variables: Mapping[str, str]  # the stage's ARG so far, and then its ENV

    def __str__(self) -> str:
        return f"RUN {self.command}"


@dataclass(eq=False)
class Stage:
    parent: "Stage | str"  # or an image's name
    actions: list[Copy | Run] = field(default_factory=list)
    arguments: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)  # with that of the stages under it
    start: dict[str, list[str]] = field(default_factory=dict)  # its own Entrypoint and Cmd


def read_stages(text: str, given: Mapping[str, str]) -> dict[str, Stage]:
    """By name, in the file's order. A stage without a name has its number."""
    stages: dict[str, Stage] = {}
    stage = preamble = Stage("")
    for number, line in _instructions(text):
        match _parts(line, FORMS if stages else OPENING_FORMS, preamble.arguments):
            case "ARG", name, default:
                value = given.get(name, default or preamble.arguments.get(name))
                if value is not None:
                    stage.arguments[name] = value
            case "FROM", base, name if name not in stages:
                stage = Stage(stages.get(base, base))
                if base in stages:
                    stage.environment |= stages[base].environment
                stages[name or str(len(stages))] = stage
            case "COPY", origin, sources, to if not origin or origin in list(stages)[:-1]:
                stage.actions.append(Copy(tuple(sources.split()), to, origin))
            case "RUN", command:
                stage.actions.append(Run(command, stage.arguments | stage.environment))
            case "ENV", name, setting:
                stage.environment[name] = setting
            case "ENTRYPOINT", words:
                stage.start["Entrypoint"] = json.loads(words)
                stage.start.setdefault("Cmd", [])  # in place of the parent's
            case "CMD", words:
                stage.start["Cmd"] = json.loads(words)
            case _:
                raise AircaskError(
                    f"--engine apptainer cannot carry out line {number} of the Containerfile: "
                    f"{line}",
                    "Write it as the lines around it are written, or choose another engine.",
                )
    return stages


def _instructions(text: str) -> Iterator[tuple[int, str]]:
    first, joined = 0, ""
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        first = first or number
        joined += line.rstrip().removesuffix("\\")
        if not line.rstrip().endswith("\\"):
            yield first, joined.strip()
            first, joined = 0, ""
    if first:
        yield first, joined.strip()


def _parts(line: str, forms: Iterable[str], arguments: Mapping[str, str]) -> tuple[str, ...]:
    if line.startswith("FROM"):
        line = Template(line).safe_substitute(arguments)
    for form in forms:
        if found := re.fullmatch(form, line, re.ASCII):
            return found.groups()
    return ()
