"""Follow a compile's output: how far it is, and the compiler's own words if it fails."""

import re
import time
from collections import deque
from collections.abc import Collection
from pathlib import Path

from aircask.base.debug_log import debug_log
from aircask.base.errors import AircaskError
from aircask.base.output import say
from aircask.image.progress import TAIL_LINES, bad_input

COPY_OF_THE_TREE = "/compiled/source"
ERROR = re.compile(r"(?:^|: )(?:Fatal |fatal )?[Ee]rror: |^CMake Error|undefined reference to")
LINES_BEFORE = 5  # gfortran shows the place, and the line of code, before its message
SECONDS_BETWEEN_REPORTS = 30
NOISE = re.compile(r"\[ *\d+%\] |g?make(\[\d+\])?: |cd /|/usr/bin/(cmake|g?make) |.{400}")


class Watch:
    def __init__(self, tree: Path, cmake_options: Collection[str]) -> None:
        self._tree = tree
        self._options = {name.partition(":")[0] for name in cmake_options}
        self._tail: deque[str] = deque(maxlen=TAIL_LINES)
        self._error: list[str] = []
        self._due = time.monotonic() + SECONDS_BETWEEN_REPORTS
        self._lists_unused = False

    def take(self, line: str) -> None:
        if debug_log.verbose:
            say(line)
        elif line.startswith("sdk: "):
            say(line.removeprefix("sdk: "))
        elif (done := re.match(r"\[ *(\d+%)\] Building", line)) and time.monotonic() > self._due:
            self._due = time.monotonic() + SECONDS_BETWEEN_REPORTS
            say(f"  {done[1]}")
        self._lists_unused |= "Manually-specified variables were not used" in line
        if self._lists_unused and line.strip() in self._options:
            say(f"warning: -D {line.strip()} has no effect, since the project never reads it")
        if line.startswith("-- "):
            self._lists_unused = False
        if line.startswith("sdk: "):  # the step before has succeeded, whatever it printed
            self._tail.clear()
            self._error.clear()
            return
        if NOISE.match(line):
            return
        if not self._error and ERROR.search(line):
            self._error = [*list(self._tail)[-LINES_BEFORE:], line]
        elif 0 < len(self._error) < TAIL_LINES:
            self._error.append(line)
        self._tail.append(line)

    def failure(self, log: Path) -> AircaskError:
        words = "\n".join(self._error or self._tail).strip("\n")
        words = words.replace(COPY_OF_THE_TREE, str(self._tree))
        message = f"compiling failed:\n{words}\nThe whole output is in {log}"
        return bad_input(self._tail) or AircaskError(message)
