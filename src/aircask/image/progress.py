"""Follow a long step: tell the user what is going on, and keep its whole output in a log."""

import re
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path

from aircask.base.debug_log import debug_log
from aircask.base.errors import AircaskError, InputError
from aircask.base.output import say
from aircask.base.processes import Command, end_group, start_watched

TAIL_LINES = 25
CLEAN_UP_SECONDS = 60  # for an interrupted engine to remove its container
# Starts a line in which a script of the build says that the user asked for something wrong.
BAD_INPUT = "bad input: "
RUN = r"(?:STEP|Step) \d+/\d+ ?: RUN "
# Patterns in the tools' output, and what the user is told of each.
STEPS = {
    r"^I: ((?:downloading|installing) .*)\.\.\.": r"\1",
    RUN + "/build/apt-install": "compilers and build tools",
    RUN + "/build/stack/install$": "the stack",
    RUN + "/build/programs": "our own programs",
    RUN + "/tmp/build/apt-install /tmp/build/apt.txt": "the runtime stage",
    RUN + "/tmp/build/apt-install /tmp/build/sdk.txt": "the SDK's tools",
    RUN + "/audit/run": "the audit",
    r"^\d+ upgraded, (\d+) newly installed": r"  installing \1 Debian packages",
    r"^(?:spack|mpich|apt|audit|sdk): (.*)": r"  \1",
    r"^EFA installer.*": r"\g<0>",
    r"^\[ \] \S+ (\S+) staging": r"  compiling \1",
    r"^\[\+\] \S+ (\S+) \S+ (\(.*\))": r"  installed \1 \2",
}


def follow(command: Command, log: Path, take: Callable[[str], None], **options: object) -> int:
    """Each line goes to the log and to `take`. Returns the exit status."""
    with log.open("a", buffering=1, encoding="utf-8") as file:
        process = start_watched(command, stdin=subprocess.DEVNULL, **options)
        assert process.stdout
        try:
            for line in process.stdout:
                file.write(line)
                take(line.rstrip())
        except BaseException:
            end_group(process, CLEAN_UP_SECONDS)
            raise
    process.communicate()
    return process.returncode


def bad_input(lines: Iterable[str]) -> InputError | None:
    bad = [line.removeprefix(BAD_INPUT) for line in lines if line.startswith(BAD_INPUT)]
    return InputError("\n".join(bad)) if bad else None


class Progress:
    """Of a build."""

    def __init__(self, log: Path) -> None:
        self.log = log
        self._started = time.monotonic()
        self._tail: deque[str] = deque(maxlen=TAIL_LINES)

    def say(self, message: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        say(f"[{minutes}:{seconds:02}] {message}")

    def _take(self, line: str) -> None:
        self._tail.append(line)
        if debug_log.verbose:
            self.say(line)
            return
        for pattern, template in STEPS.items():
            if match := re.search(pattern, line):
                self.say(f"  {match.expand(template)}")

    def run(self, what: str, command: Command) -> None:
        self.say(what)
        self._tail.clear()
        if status := follow(command, self.log, self._take):
            lines = [f"{what} failed with status {status}:", *self._tail]
            lines.append(f"The whole output is in {self.log}")
            raise bad_input(self._tail) or AircaskError("\n".join(lines))
