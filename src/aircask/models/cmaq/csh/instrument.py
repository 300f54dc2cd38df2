"""The copy of a script that a job runs. Words are only added, and step.sh answers them.

Every copy sends programs that may be the model, a tool or another script through step.sh, and notes
in `progress` how far it has come since the last launch. A copy for a replay also has a guard around
every statement that could change a file, so that nothing but the shell's own state is made again.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from aircask.models.cmaq.csh import flow
from aircask.models.cmaq.csh import statements as csh
from aircask.models.cmaq.csh.statements import LOOKING, WAYS_OUT, Command, Statement
from aircask.models.cmaq.csh.syntax import Unreadable, checksum

FOLDER_VARIABLE = "AIRCASK_CMAQ"
TURN, LEFT = "turn", "left"  # in `progress`: the next day began; the script took a way out
END = "end"  # of a loop over days
KEPT = "AIRCASK_KEPT_"  # and a name: shows that variable to the launch, as the day began
_NOW = "AIRCASK_NOW_"  # and a name: shows it to step.sh, as it is after a piece of work
_STEP = f'"${FOLDER_VARIABLE}/step"'
_REPLAY = f"${FOLDER_VARIABLE}/replay"
_LIVE = f'! -e "{_REPLAY}/on"'
_SAVE, _RESTORE = "set aircask_status = $status", "set status = $aircask_status"
_ALLOW_NO_MATCH = f"""
if ( ! ( {_LIVE} ) && ! $?nonomatch ) set nonomatch = aircask
"""
_FORBID_NO_MATCH = """
if ( $?nonomatch ) then
if ( "$nonomatch" == aircask ) unset nonomatch
endif
"""
_OF_A_DAY = ("CTM_STDATE", "S_CGRID")
_TO_LOOK_AT = re.compile(rf"{csh.LAUNCHER.pattern}|t?csh|.*\.(t?csh|exe)|cctm")
# Each is a file of this name in the folder `programs`, and step.sh finds it there.
CMAQ_PROGRAMS = ("combine", "icon", "bcon", "mcip", "sitecmp", "hr2day")
IO_API_PROGRAMS = """
    airs2m3 bcwndw camxtom3 datshift dayagg findwndw greg2jul gregdate gridprobe insertgrid jul2greg
    juldate juldiff julshift kfxtract latlon m3agmask m3agmax m3combo m3cple m3diff m3edhdr m3fake
    m3hdr m3interp m3mask m3merge m3pair m3probe m3stat m3totxt m3tproc m3tshift m3wndw m3xtract
    mpasdiff mpasstat mpastom3 mtxblend mtxbuild mtxcalc mtxcple presterp presz projtool randomstat
    selmrg2d timediff timeshift vertimeproc vertintegral vertot wndwdesc wrfgriddesc wrftom3
""".split()  # noqa: SIM905
PROGRAMS = frozenset({*CMAQ_PROGRAMS, *IO_API_PROGRAMS})


def instrumented(text: str, *, replays: bool, role: str = "job", name: str = "") -> str:
    """`role` is job, called or sourced. Raises Unreadable if a replay would not be faithful."""
    copy = _Copy(text, role, name)
    copy.add_steps()
    if replays:
        copy.add_marks(replays)
        copy.add_guards()
    else:
        with suppress(Unreadable):  # it can run all the same, and `check` has warned
            copy.add_marks(replays)
    return copy.text()


def runs_days(text: str) -> bool:
    return any(map(_is_of_a_day, csh.statements(text)))


def _is_of_a_day(step: Statement) -> bool:
    name = "".join(step.action.words[1:2])
    return step.is_launch or (step.first == "setenv" and name in _OF_A_DAY)


def _lists_files(step: Statement) -> bool:
    """csh stops at a wildcard that matches nothing, as for logs that have since been moved."""
    return step.first in ("foreach", "set") and bool(flow.WILDCARD.search(step.unquoted_text))


def _note(key: str) -> str:
    return f'if ( {_LIVE} ) echo {key} $aircask_status >>! "${FOLDER_VARIABLE}/progress"'


def _shown(name: str, prefix: str) -> str:
    return f'if ( $?{name} ) then\nsetenv {prefix}{name} "${name}"\nendif'


class _Copy:
    def __init__(self, text: str, role: str, name: str) -> None:
        self._text, self._role, self._name = text, role, name
        # Where to add what. At one place, the lower rank comes first.
        self._additions: list[tuple[int, int, str]] = []
        self._steps: list[Statement] = []
        self._spine: set[Statement] = set()  # the launches, and the blocks that hold one
        self._daily: set[Statement] = set()
        self._decisive: list[Statement] = []  # that have a say in what a launch gets
        self._ways_out: list[Statement] = []
        self._aliases: set[str] = set()  # whose work stays in the shell
        self._mixed_aliases: set[str] = set()  # of which only some does
        self._seen: Counter[str] = Counter()

    def text(self) -> str:
        pieces, done = [], 0
        for place, _, addition in sorted(self._additions, key=lambda one: one[:2]):
            pieces += [self._text[done:place], addition]
            done = place
        return "".join([*pieces, self._text[done:]])

    def _around(self, statement: Statement, before: str, after: str, depth: int) -> None:
        self._additions += [(statement.starts[0], depth, before), (statement.end, -depth, after)]

    def _needs_step(self, command: Command) -> bool:
        word = command.words[0]
        is_known = command.name in PROGRAMS or command.name in csh.WRAPPERS
        is_plain = not re.search(r"[$`/]", re.sub(r"^(/usr)?/bin/", "", word))
        return word != "time" and (is_known or not is_plain or bool(_TO_LOOK_AT.fullmatch(word)))

    def add_steps(self) -> None:
        for statement in csh.statements(self._text):
            if statement.words[0] == "else" and statement.words[1:2] not in ((), ("if",)):
                statement = statement.rest(1)
            if statement.words[0] in ("while", "foreach", "switch", "case", "else"):
                continue
            with suppress(Unreadable):
                for command in statement.commands:
                    self._add_step(command)

    def _add_step(self, command: Command) -> None:
        if command.words[0] == "source" and len(command.words) > 1:
            if "`" not in (file := command.words[1]):
                start = command.starts[1]
                self._additions.append((start, 9, f"`{_STEP} --source "))
                self._additions.append((start + len(file), -9, "`"))
        elif self._needs_step(command):
            self._additions.append((command.starts[0], 9, f"{_STEP} "))

    def _is_skipped(self, step: Statement) -> bool:
        """Whether a replay must leave it out. What is not known to be harmless, it must."""
        if step.branches or not step.commands:
            return False
        if any(map(self._is_mixed, step.commands)):
            raise Unreadable(f"line {step.line} both sets and does something")
        kept = [command for command in step.commands if self._keeps(command)]
        others = [command for command in step.commands if command not in kept]
        if kept and step.action.words[0] != "(":
            if all(one.name in (*LOOKING, "echo", "mkdir") for one in others) and (
                not others or not step.redirections
            ):
                return False
            if any(command.words[0] not in WAYS_OUT for command in kept):
                raise Unreadable(f"line {step.line} both sets and does something")
        harmless = all(command.name in (*LOOKING, "mkdir") for command in step.commands)
        return bool(step.redirections) or not harmless

    def _keeps(self, command: Command) -> bool:
        return command.is_in_the_shell or command.words[0] in (*WAYS_OUT, *self._aliases)

    def _is_mixed(self, command: Command) -> bool:
        """Whether it hides a setting that a replay cannot make without the work."""
        first, *rest = command.words
        if first != "eval" or not rest or "`" in rest[0]:
            return first in self._mixed_aliases
        if variable := re.fullmatch(r'"?\$\{?(\w+)\}?"?', rest[0]):
            value = rf"""\bset(?:env)? +{variable[1]}[ =("']+(?:set|setenv|@|cd|source) """
            return bool(re.search(value, self._text))
        return csh.sets_and_works(rest) == (True, True)

    def _calls(self, step: Statement) -> bool:
        return any(one.words[0] == "source" or self._needs_step(one) for one in step.commands)

    def add_marks(self, replays: bool) -> None:
        body = csh.parse(self._text)
        self._steps = csh.steps_in(body)
        for step in self._steps:
            if len(words := step.action.words) > 2 and words[0] == "alias":
                sets, works = csh.sets_and_works(words[2:])
                if sets and words[1] not in csh.IN_THE_SHELL:
                    (self._mixed_aliases if works else self._aliases).add(words[1])
        days = [step for step in self._steps if _is_of_a_day(step)]
        if not days and self._role == "job":  # the days are then another script's
            days = [step for step in self._steps if self._calls(step)]
        if not days:
            return
        self._spine = {statement for step in days for statement in (step, *step.blocks)}
        marks = list(self._marks(body))
        self._daily = self._find_daily(marks)
        self._mark_ways_out()
        self._decisive = list(filter(self._is_decisive, self._steps))
        memory = sorted(flow.doubtful_memory(self._steps, self._decisive, self._daily))
        for place, key in marks:
            now = [_shown(name, _NOW) for name in memory]
            now += [f"{_STEP} --remember {key}"] * bool(memory)
            go_on = [f'if ( -e "{_REPLAY}/at.{key}" ) {_STEP} --go-on'] * replays
            kept = [_shown(name, KEPT) for name in memory if key == TURN]
            lines = ["", _SAVE, *now, *go_on, *[_note(key)] * (key != END), *kept, _RESTORE, ""]
            self._additions.append((place, 0, "\n".join(lines)))

    def _marks(self, body: list[Statement]) -> Iterator[tuple[int, str]]:
        """After each piece of work between two launches, and at the top of each day."""
        last = max((one.starts[0] for one in body if one in self._spine), default=0)
        for statement in body:
            start, end = statement.starts[0], statement.closed_at or statement.end
            if statement.branches and statement in self._spine:
                if statement.is_loop:
                    yield from ((statement.end, TURN), (end, END))
                for _, branch in statement.branches:
                    yield from self._marks(branch)
            elif statement.words[0].endswith(":"):
                yield from [(end, TURN)] * (start < last)
            elif any(self._is_work(step) for step in csh.steps_in([statement])):
                yield end, self._key(self._text[start:end])

    def _key(self, text: str) -> str:
        """By a step's words, so that it outlasts edits to the rest of the script."""
        words = f"{self._name} {text}"
        self._seen[words] += 1
        return checksum(f"{self._seen[words]} {words}")[:12]

    def _is_work(self, step: Statement) -> bool:
        return self._is_skipped(step) and bool(step.redirections or not step.only_prints)

    def _find_daily(self, marks: list[tuple[int, str]]) -> set[Statement]:
        """The steps in a loop over days, be it a block or made with a label and a goto."""
        daily = {step for step in self._steps if self._spine.intersection(step.loops)}
        if turns := [place for place, key in marks if key == TURN]:
            last_goto = max((step.end for step in self._steps if step.first == "goto"), default=0)
            daily |= {step for step in self._steps if min(turns) < step.starts[0] < last_goto}
        return daily

    def _mark_ways_out(self) -> None:
        """A replay takes only those that the run took, whatever has become of the files since."""
        for step in flow.doubtful_ways_out(self._steps):
            if step.first != "exit" and step.loops and step.loops[-1] not in self._spine:
                continue
            self._ways_out.append(step)
            action = step.action
            if step.condition:
                self._around(action, "then\n", "\nendif\n", 1)
            key = self._key(" ".join([*step.choice, step.text]))
            asked = f"if ( `{_STEP} --way-out {key} $aircask_status` ) then"
            before = ["", _SAVE, asked, _RESTORE, ""]
            self._around(action, "\n".join(before), "\nendif\n", 2)

    def add_guards(self) -> None:
        scratch = flow.scratch_writers(self._steps, self._decisive, self._daily)
        for step in self._steps:
            is_skipped = self._is_skipped(step) and step not in scratch
            flow.refuse_hidden_changes(step, is_skipped)
            if is_skipped:
                before = ["", _SAVE, f"if ( {_LIVE} ) then", _RESTORE, ""]
                instead = [*self._replayed(step), "set aircask_status = 0"]
                after = ["", _SAVE, "else", *instead, "endif", _RESTORE, ""]
                self._around(step, "\n".join(before), "\n".join(after), 1)
            elif step in self._daily and _lists_files(step):
                self._around(step, _ALLOW_NO_MATCH, _FORBID_NO_MATCH, 1)

    def _is_decisive(self, step: Statement) -> bool:
        if step.first in ("continue", "break", "goto"):
            return step not in self._ways_out and step in self._daily
        passes_on = self._role == "sourced" and bool(step.assigns)
        return passes_on or step.first in ("setenv", "source", "cd") or step.is_launch

    def _stages_files(self, step: Statement) -> bool:
        """Before the first day. They may go to a disk of the node's own, which is empty again."""
        first, *others = step.commands
        top = min((one.starts[0] for one in self._spine), default=0)
        is_early = self._role == "job" and first.starts[0] < top
        return is_early and not others and first.name in ("cp", "ln", "rsync")

    def _replayed(self, step: Statement) -> Iterator[str]:
        """Its launches, if it has any, for step.sh to count. No output goes to a file."""
        if step.first == "sleep" and step.loops and step.loops[-1].words[0] == "while":
            # What such a loop waited for has come, though it may have gone again.
            yield from ["break"] * (step.loops[-1] not in self._spine)
        for command in step.commands:  # it may be an alias from another file
            if re.fullmatch(r"[\w.+-]+", word := command.words[0]):
                yield f'alias {word} >>! "{_REPLAY}/aliases"'
        kept = [
            " ".join([_STEP] * self._needs_step(command) + list(command.words))
            for command in step.commands
            if self._needs_step(command) or command.words[0] in ("cd", "set", "setenv")
        ]
        if self._stages_files(step):
            kept = [" ".join([_STEP, "--if-absent", *step.commands[0].words])]
        elif not any(map(self._needs_step, step.commands)):
            return
        if step.is_launch:
            read_back = " ".join(one.text for one in self._steps if "`" in one.text)
            kept += (f"{_STEP} --output {file}" for file in step.written if file in read_back)
        if step.condition:
            yield f"if {' '.join(step.condition)} then"
        yield f"( {' ; '.join(kept)} )"
        yield from ["endif"] * bool(step.condition)
