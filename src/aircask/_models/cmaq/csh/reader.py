"""Follow a script on paper, to see what each of its launches would get.

Where a condition cannot be known, every branch is followed, and what they set becomes unknown.
"""

import posixpath
import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from aircask._errors import InputError
from aircask._models.cmaq.csh.syntax import (
    Statement,
    Unreadable,
    Words,
    closing,
    parse,
    read_script,
)
from aircask._models.cmaq.csh.values import UNKNOWN, Variables

MAX_STEPS_TO_A_LAUNCH = 50_000
MAX_SOURCE_DEPTH = 8
LAUNCHERS = ("mpirun", "mpiexec")
_STARTS_RANKS = re.compile(r"mpirun.*|mpiexec.*|orterun|[as]run|ibrun|CCTM.*\.exe|cctm")
_PREFIXES = ("time", "exec", "nohup", "nice", "env")
_BETWEEN_COMMANDS = ("(", ")", ";", "|", "|&", "&", "&&", "||")
_SETTING = re.compile(r"([A-Za-z_]\w*)(\[[^]]*\])?(?:(=)(.*))?")


@dataclass(frozen=True)
class Launch:
    """Any of the texts may be UNKNOWN."""

    line: int
    argv: Words
    environment: Mapping[str, str]
    cwd: str
    certain: bool  # False under a condition that cannot be known
    removes: tuple[str, ...]  # what `rm` was given since the launch before
    sourced: tuple[str, ...]


# Following statements yields launches, and returns the word that cut it short, such as "break".
Following = Generator[Launch, None, str | None]


def launches(
    text: str, script: Path, environment: Mapping[str, str], arguments: Sequence[str] = ()
) -> Iterator[Launch]:
    """The script starts in its own folder. Raises Unreadable where it gets lost."""
    variables = Variables(dict(environment) | {"PWD": str(script.parent)}, str(script.parent))
    variables.shell |= {"0": str(script), "argv": " ".join(arguments)}
    yield from _Reader(variables).follow(parse(text), certain=True)


class _Reader:
    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self._steps = self._depth = 0
        self._removes: list[str] = []
        self._sourced: dict[str, None] = {}

    def follow(self, body: list[Statement], certain: bool) -> Following:
        self._steps += len(body) + 1
        if self._steps > MAX_STEPS_TO_A_LAUNCH:
            raise Unreadable(f"it takes over {MAX_STEPS_TO_A_LAUNCH:,} steps without a launch")
        for statement in body:
            words = statement.words
            if words[0] in ("setenv", "set", "@", "cd", "chdir", "unset", "unsetenv"):
                self._assign(words, certain)
            elif words[0] != "echo" and (stop := (yield from self._other(statement, certain))):
                return stop
        return None

    def _other(self, statement: Statement, certain: bool) -> Following:
        words = statement.words
        match words[0]:
            case "if" if not statement.branches:
                end = closing(words, 1) + 1
                then = [Statement(statement.line, words[end:])] if words[end:] else []
                return (yield from self._choose([(words[1:end], then)], certain))
            case "if":
                return (yield from self._choose(statement.branches, certain))
            case "switch" | "while" | "foreach" if not statement.branches:
                raise Unreadable(f"line {statement.line}: {words[0]} follows a one-line if")
            case "switch":
                return (yield from self._switch(statement, certain))
            case "while" | "foreach":
                for sure in self._turns(statement, certain):
                    stop = yield from self.follow(statement.branches[0][1], sure)
                    if stop not in (None, "continue"):
                        return None if stop == "break" else stop
            case "source":
                yield from self._source(words[1:], certain)
            case "break" | "continue" | "breaksw" | "exit":
                # Under an unknown condition these are a script's way out after an error.
                return words[0] if certain else None
            case "goto":
                if certain:
                    raise Unreadable(f"line {statement.line}: it uses goto")
            case _:
                yield from self._commands(statement, certain)
        return None

    def _choose(self, branches: list[tuple[Words, list[Statement]]], certain: bool) -> Following:
        for condition, body in branches:
            value = self._variables.evaluate(condition)
            if value == UNKNOWN:
                certain = False
                yield from self.follow(body, certain)
            elif value != "0":
                return (yield from self.follow(body, certain))
        return None

    def _switch(self, statement: Statement, certain: bool) -> Following:
        (subject, _), *cases = statement.branches
        value = " ".join(self._variables.arguments(subject[1:-1]))
        matched = value == UNKNOWN
        for (label,), body in cases:
            matched = matched or fnmatchcase(value, self._variables.expand(label))
            if matched and (stop := (yield from self.follow(body, certain and value != UNKNOWN))):
                return None if stop == "breaksw" else stop
        return None

    def _turns(self, loop: Statement, certain: bool) -> Iterator[bool]:
        """For each turn, whether it is certain. A loop of unknown length gets one."""
        header = loop.branches[0][0]
        if loop.words[0] == "while":
            while (value := self._variables.evaluate(header)) not in ("0", UNKNOWN) and certain:
                yield True
            if value != "0":
                yield False
        elif header:
            items = self._variables.arguments(header[2:-1])
            known = certain and not re.search(rf"[*?[{{{UNKNOWN}]", "".join(items))
            for item in items if known else [UNKNOWN]:
                self._variables.shell[header[0]] = item
                yield known

    def _source(self, words: Words, certain: bool) -> Following:
        name, *arguments = self._variables.arguments(words) or [UNKNOWN]
        path = self._path(name)
        if UNKNOWN in path or self._depth >= MAX_SOURCE_DEPTH:
            return None
        try:
            body = parse(read_script(Path(path)))
        except (
            InputError,
            OSError,
            Unreadable,
        ):  # such as a module system's, which may be anywhere
            return None
        shell = self._variables.shell
        outer = shell.get("argv", "")
        shell["argv"] = UNKNOWN if UNKNOWN in arguments else " ".join(arguments) or outer
        self._sourced[path] = None
        self._depth += 1
        yield from self.follow(body, certain)
        self._depth -= 1
        shell["argv"] = outer
        return None

    def _path(self, name: str) -> str:
        path = posixpath.join(self._variables.shell["cwd"], name)
        return UNKNOWN if UNKNOWN in path else posixpath.normpath(path)

    def _assign(self, words: Words, certain: bool) -> None:
        variables = self._variables
        table = variables.environment if words[0].endswith("env") else variables.shell
        if words[0] == "setenv" and len(words) > 1:
            changes = [(variables.expand(words[1]), "".join(map(variables.expand, words[2:3])))]
        elif words[0] == "set":
            changes = list(self._set(list(words[1:])))
        elif words[0] == "@":
            changes = list(self._calculate(words[1:]))
        elif words[0] in ("cd", "chdir"):
            changes = [("cwd", self._path(variables.expand(words[1] if words[1:] else "~")))]
            variables.environment["PWD"] = changes[0][1] if certain else UNKNOWN
        else:
            changes = [(name, UNKNOWN) for name in words[1:] if name in table and name != "cwd"]
            while certain and changes:
                table.pop(changes.pop()[0], None)
        for name, value in changes:
            table[name] = value if certain or table.get(name) == value else UNKNOWN

    def _set(self, words: list[str]) -> Iterator[tuple[str, str]]:
        while words and (match := _SETTING.fullmatch(words.pop(0))):
            name, index, equals, first = match.groups("")
            if not equals and words[:1] == ["="]:
                items = words[1:2]
                del words[:2]
            elif equals and not first and words[:1] == ["("]:
                items = [words.pop(0)]
            else:
                items = [first]
            if items == ["("]:
                end = words.index(")") if ")" in words else len(words)
                items, words = words[:end], words[end + 1 :]
            elif "`" not in "".join(items) and len(self._variables.arguments(items)) > 1:
                items = [UNKNOWN]  # csh takes the later words for names of variables
            value = " ".join(map(self._variables.expand, items))
            yield name, UNKNOWN if index or UNKNOWN in value else value

    def _calculate(self, words: Words) -> Iterator[tuple[str, str]]:
        match = re.fullmatch(r"(\w+) ?(?:([-+*/%]?)= ?(.*)|([-+])\4)", " ".join(words))
        if match:
            name, sign, expression, step = match.groups("")
            right = ["(", *(expression.split() or ["1"]), ")"]
            left = [f"${name}", sign or step] if sign or step else []
            yield name, self._variables.evaluate([*left, *right])

    def _commands(self, statement: Statement, certain: bool) -> Iterator[Launch]:
        for words in _simple_commands(statement.words):
            if "$" not in words[0] and not _is_of_interest(posixpath.basename(words[0])):
                continue
            argv = _without_prefixes(self._variables.arguments(words))
            program = posixpath.basename(argv[0]) if argv else ""
            if program == "rm":
                self._removes += (self._path(word) for word in argv[1:] if word[:1] != "-")
            elif _STARTS_RANKS.fullmatch(program):
                environment, cwd = dict(self._variables.environment), self._variables.shell["cwd"]
                files = tuple(self._removes), tuple(self._sourced)
                yield Launch(statement.line, tuple(argv), environment, cwd, certain, *files)
                self._steps, self._removes = 0, []


def _is_of_interest(program: str) -> bool:
    return program in ("rm", *_PREFIXES) or bool(_STARTS_RANKS.fullmatch(program))


def _simple_commands(words: Words) -> Iterator[list[str]]:
    command: list[str] = []
    redirected = False
    for word in (*words, ";"):
        if word in _BETWEEN_COMMANDS:
            if command:
                yield command
            command = []
        elif not redirected and word[0] not in "<>":
            command.append(word)
        redirected = word[0] in "<>"


def _without_prefixes(argv: list[str]) -> list[str]:
    if argv and posixpath.basename(argv[0]) in _PREFIXES:
        names = map(posixpath.basename, argv)
        return next((argv[i:] for i, name in enumerate(names) if _STARTS_RANKS.fullmatch(name)), [])
    return argv
