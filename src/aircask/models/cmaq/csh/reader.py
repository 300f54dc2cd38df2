"""Follow a script on paper, to see what each of its launches would get.

Where a condition cannot be known, every branch is followed, and what they set becomes unknown.
"""

import posixpath
import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from itertools import takewhile
from pathlib import Path

from aircask.base.errors import InputError
from aircask.models.cmaq.csh.backquotes import Backquotes
from aircask.models.cmaq.csh.made import ANYWHERE, HARMLESS, Made, Maker
from aircask.models.cmaq.csh.statements import LAUNCHER, WRAPPERS, Statement, parse, walk
from aircask.models.cmaq.csh.syntax import Unreadable, Words, read_script, tokens
from aircask.models.cmaq.csh.values import UNKNOWN, Variables
from aircask.models.cmaq.mpirun_line import MODEL_NAME

MAX_STEPS_TO_A_LAUNCH = 50_000
MORE_STEPS_FOR_EACH_LAUNCH = 50  # a script's closing report goes through its days again
MAX_SOURCE_DEPTH = 8
_STARTS_RANKS = re.compile(rf"{LAUNCHER.pattern}|CCTM.*\.exe|cctm")
_ASSIGNMENTS = ("setenv", "set", "@", "unset", "unsetenv", "shift")
_SETTING = re.compile(r"([A-Za-z_]\w*)(\[[^]]*\])?(?:(=)(.*))?")


@dataclass(frozen=True)
class Launch:
    """Any of the texts may be UNKNOWN."""

    line: int
    argv: Words
    environment: Mapping[str, str]
    cwd: str
    certain: bool  # False under a condition that cannot be known
    sourced: tuple[str, ...]
    tables: tuple[str, ...]  # the files read in backquotes since the launch before
    maker_of: Callable[[str], Maker | None]  # the command that has put a file in place by then
    overrun: str  # a word past the end of a list since then, as of a row that a table lacks


# Following statements yields launches, and returns the word that cut it short, such as "break".
Following = Generator[Launch, None, str | None]


def launches(
    text: str, script: Path, environment: Mapping[str, str], arguments: Sequence[str] = ()
) -> Iterator[Launch]:
    """The script starts in its own folder. Raises Unreadable where it gets lost."""
    yield from _Reader(script, environment, arguments).follow_file(parse(text), certain=True)


class _Reader:
    def __init__(
        self, script: Path, environment: Mapping[str, str], arguments: Sequence[str]
    ) -> None:
        folder = str(script.parent)
        self._variables = Variables({**environment, "PWD": folder}, folder, self._output_of)
        self._variables.shell |= {"0": (str(script),), "argv": tuple(arguments)}
        self._made = Made()
        self._backquotes = Backquotes(self._made)
        self._certain = True  # of the statement at hand
        self._steps = self._launches = 0
        self._pushed: list[str] = []
        self._overrun = ""
        self._last_labels: list[set[str]] = []  # of each open file, the innermost last
        self._may_have_continued = False  # in the turn at hand
        self._sourced: dict[str, None] = {}

    def _output_of(self, words: Words) -> str:
        return self._backquotes.output(words, self._variables, self._certain)

    def follow_file(self, body: list[Statement], certain: bool) -> Following:
        self._last_labels.append(_last_labels(body))
        yield from self.follow(body, certain)
        self._last_labels.pop()
        return None

    def follow(self, body: list[Statement], certain: bool) -> Following:
        self._steps += len(body) + 1
        if self._steps > MAX_STEPS_TO_A_LAUNCH + MORE_STEPS_FOR_EACH_LAUNCH * self._launches:
            raise Unreadable(f"it takes over {MAX_STEPS_TO_A_LAUNCH:,} steps without a launch")
        for statement in body:
            self._certain = certain
            if statement.words[0] in _ASSIGNMENTS:
                self._variables.overrun = ""
                self._assign(statement.words, certain)
                if certain and self._variables.overrun and not self._overrun:
                    self._overrun = f"line {statement.line} asks for {self._variables.overrun}"
            elif stop := (yield from self._other(statement, certain)):
                return stop
        return None

    def _other(self, statement: Statement, certain: bool) -> Following:
        words = statement.words
        match words[0]:
            case "if" if not statement.branches:
                then = [statement.action] if statement.action.words else []
                return (yield from self._choose([(statement.condition, then)], certain))
            case "if":
                return (yield from self._choose(statement.branches, certain))
            case "switch" | "while" | "foreach" if not statement.branches:
                raise Unreadable(f"line {statement.line}: {words[0]} follows a one-line if")
            case "switch":
                return (yield from self._switch(statement, certain))
            case "while" | "foreach":
                for sure in self._turns(statement, certain):
                    outer = self._may_have_continued
                    stop = yield from self.follow(statement.branches[0][1], sure)
                    if stop in ("break", "exit") and self._may_have_continued and not outer:
                        raise Unreadable(
                            f"where the loop of line {statement.line} ends shows only in a run"
                        )
                    self._may_have_continued = outer
                    if stop not in (None, "continue"):
                        return None if stop == "break" else stop
            case "source":
                yield from self._source(words[1:], certain)
            case "break" | "continue" | "breaksw" | "exit":
                # Under an unknown condition these are a script's way out after an error.
                self._may_have_continued |= words[0] == "continue" and not certain
                return words[0] if certain else None
            case "alias":
                self._backquotes.aliases.update(words[1:2])
            case "goto":
                if certain or f"{words[-1]}:" not in self._last_labels[-1]:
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
            items = self._variables.matched(header[2:-1])
            known = certain and UNKNOWN not in items
            for item in items if known else [UNKNOWN]:
                self._variables.shell[header[0]] = (item,)
                yield known

    def _source(self, words: Words, certain: bool) -> Following:
        name, *arguments = self._variables.arguments(words) or [UNKNOWN]
        path = self._path(name)
        if UNKNOWN in path or len(self._last_labels) > MAX_SOURCE_DEPTH:
            return None
        try:
            body = parse(read_script(Path(path)))
        except (InputError, OSError, Unreadable):
            return None  # such as a module system's, which may be anywhere
        shell = self._variables.shell
        outer = shell.get("argv", ())
        shell["argv"] = tuple(arguments) or outer
        self._sourced[path] = None
        yield from self.follow_file(body, certain)
        shell["argv"] = outer
        return None

    def _path(self, name: str, cwd: str | None = None) -> str:
        path = posixpath.join(cwd or self._variables.cwd, name)
        return UNKNOWN if UNKNOWN in path else posixpath.normpath(path)

    def _assign(self, words: Words, certain: bool) -> None:
        variables = self._variables
        if words[0] == "setenv" and len(words) > 1:
            name, value = variables.expand(words[1]), " ".join(variables.matched(words[2:3]))
            is_known = certain or variables.environment.get(name) == value
            variables.environment[name] = value if is_known else UNKNOWN
        elif words[0] == "unsetenv":
            for name in filter(variables.environment.__contains__, words[1:]):
                variables.environment[name] = UNKNOWN
                if certain:
                    del variables.environment[name]
        elif words[0] == "unset" and certain:
            for name in {*words[1:]} - {"cwd"}:
                variables.shell.pop(name, None)
        else:
            for name, items in list(self._shell_changes(words)):
                is_known = certain or variables.shell.get(name) == items
                variables.shell[name] = items if is_known else (UNKNOWN,)

    def _shell_changes(self, words: Words) -> Iterator[tuple[str, Words]]:
        shell = self._variables.shell
        if words[0] == "set":
            yield from self._set(list(words[1:]))
        elif words[0] == "@":
            yield from self._calculate(words[1:])
        elif words[0] == "shift":
            items = shell.get(name := "".join(words[1:2]) or "argv", (UNKNOWN,))
            yield name, (UNKNOWN,) if UNKNOWN in items else items[1:]
        else:
            yield from ((name, (UNKNOWN,)) for name in words[1:] if name in shell)

    def _set(self, words: list[str]) -> Iterator[tuple[str, Words]]:
        while words and (match := _SETTING.fullmatch(words.pop(0))):
            name, index, equals, first = match.groups("")
            if not equals and words[:1] == ["="]:
                given = words[1:2]
                del words[:2]
            elif equals and not first and words[:1] == ["("]:
                given = [words.pop(0)]
            else:
                given = [first]
            if given == ["("]:
                end = words.index(")") if ")" in words else len(words)
                items, words = self._variables.matched(words[:end]), words[end + 1 :]
            elif "`" in "".join(given):
                items = self._variables.matched(given)
            elif len(items := self._variables.matched(given) or ("",)) > 1:
                items = (UNKNOWN,)  # csh takes the later words for names of variables
            yield name, (UNKNOWN,) if index else items

    def _calculate(self, words: Words) -> Iterator[tuple[str, Words]]:
        match = re.fullmatch(r"(\w+) ?(?:([-+*/%]?)= ?(.*)|([-+])\4)", " ".join(words))
        if match:
            name, sign, expression, step = match.groups("")
            right = ["(", *(tokens(expression) or ["1"]), ")"]
            left = [f"${name}", sign or step] if sign or step else []
            yield name, (self._variables.evaluate([*left, *right]),)

    def _commands(self, statement: Statement, certain: bool) -> Iterator[Launch]:
        variables, cwd = self._variables, self._variables.cwd
        for command in statement.commands:
            words = command.words
            written = [file for _, file in statement.redirections]
            for path in variables.arguments([*written, *words[-1:] * command.edits_in_place]):
                if (path := self._path(path, cwd)) != UNKNOWN:
                    self._made.add(path, Maker(statement.line, words[0], certain))
            if command.name in HARMLESS:
                continue
            argv = _without_prefixes(variables.arguments(words))
            program = posixpath.basename(argv[0]) if argv else ""
            if program in ("cd", "chdir", "pushd", "popd"):
                cwd = self._folder_after(argv, cwd)
                if statement.words[0] != "(":
                    variables.environment["PWD"] = cwd if certain else UNKNOWN
                    variables.shell["cwd"] = (cwd if certain or cwd == variables.cwd else UNKNOWN,)
            elif program == "mkdir":
                for word in argv[1:]:
                    self._made.add_folder(self._path(word, cwd))
            elif _STARTS_RANKS.fullmatch(program):
                yield self._launch(statement.line, argv, cwd, certain)
            elif program and program not in HARMLESS:
                wild = [word.replace(UNKNOWN, "*") for word in (cwd, *argv)]
                for place, is_sure in self._made.places(wild[1:], wild[0]):
                    maker = Maker(statement.line, words[0], is_sure and certain)
                    self._made.add(posixpath.normpath(place), maker)

    def _folder_after(self, argv: list[str], cwd: str) -> str:
        if argv[0] == "popd":
            return self._pushed.pop() if self._pushed else UNKNOWN
        self._pushed += [cwd] * (argv[0] == "pushd")
        return self._path(argv[1] if argv[1:] else self._variables.expand("~"), cwd)

    def _launch(self, line: int, argv: list[str], cwd: str, certain: bool) -> Launch:
        environment = dict(self._variables.environment)
        files = tuple(self._sourced), self._backquotes.take_tables()
        maker_of = partial(self._made.maker_of, among_first=self._made.count)
        if not any(MODEL_NAME.search(posixpath.basename(word)) for word in argv):
            self._made.add(ANYWHERE, Maker(line, argv[0], is_sure=False))
        self._steps = 0
        self._launches += 1
        overrun, self._overrun = self._overrun, ""
        return Launch(line, tuple(argv), environment, cwd, certain, *files, maker_of, overrun)


def _launches_nothing(statement: Statement) -> bool:
    inner = walk([statement])
    return not any({"goto", "source"} & {*one.words} or one.is_launch for one in inner)


def _last_labels(body: list[Statement]) -> set[str]:
    """Those after which nothing is launched, so that a goto there is a way out like exit."""
    labels = {one.words[0] for one in body if one.words[0].endswith(":")}
    ending = takewhile(_launches_nothing, reversed(body)) if labels else ()
    return labels & {one.words[0] for one in ending}


def _without_prefixes(argv: list[str]) -> list[str]:
    if not argv or posixpath.basename(argv[0]) not in WRAPPERS:
        return argv
    names = [posixpath.basename(word) for word in argv]
    launchers = (i for i, name in enumerate(names) if _STARTS_RANKS.fullmatch(name))
    others = (i for i, word in enumerate(argv) if not re.match(r"[-+\d]|\w+=", word))
    first = next(launchers, 0) or next((i for i in others if names[i] not in WRAPPERS), len(argv))
    return argv[first:]
