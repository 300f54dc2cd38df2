"""What a command did, kept in memory: shown with -v, and written to a file if the command fails."""

import logging
import os
import platform
import shlex
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from aircask.base.paths import cache_dir

KEPT_ENTRIES = 5000
KEPT_LOGS = 50
FORMAT = logging.Formatter("%(asctime)s %(name)s: %(message)s")


class Later:
    """Words for the log that are costly to make, and seldom read."""

    def __init__(self, make: Callable[..., str], *arguments: object) -> None:
        self._make = partial(make, *arguments)

    def __str__(self) -> str:
        return self._make()


class DebugLog(logging.Handler):
    """What the user is told comes at INFO, and all else below it."""

    def __init__(self) -> None:
        super().__init__()
        self.verbose = False
        self._first: list[logging.LogRecord] = []  # the nodes' facts come early in a long job
        self._last: deque[logging.LogRecord] = deque(maxlen=KEPT_ENTRIES)

    def begin(self) -> None:
        self.verbose = False
        self.forget()
        logger = logging.getLogger("aircask")
        logger.setLevel(logging.DEBUG)
        logger.addHandler(self)

    def forget(self) -> None:
        """As after the failure of another of our commands, which has named a log of its own."""
        self._first.clear()
        self._last.clear()

    def emit(self, record: logging.LogRecord) -> None:
        (self._first if len(self._first) < KEPT_ENTRIES else self._last).append(record)
        if self.verbose and record.levelno < logging.INFO:
            to_stderr(censored(FORMAT.format(record)))

    @property
    def tells_more(self) -> bool:
        """Than the user has seen anyway."""
        return any(record.levelno == logging.DEBUG for record in self._first)

    def text(self) -> str:
        from importlib.metadata import version

        heading = [
            f"$ {shlex.join(['aircask', *sys.argv[1:]])}",
            f"aircask {version('aircask')}, Python {platform.python_version()} at {sys.executable}",
            f"{' '.join(os.uname())}, in {os.environ.get('PWD', 'an unknown folder')}",
        ]
        return censored("\n".join([*heading, *map(FORMAT.format, [*self._first, *self._last]), ""]))

    def save(self, command: str) -> Path | None:
        """In the cache, or else the temporary folder. Only its owner can read it."""
        with suppress(OSError):
            logs_dir().mkdir(parents=True, exist_ok=True)
            for old in saved_logs()[: -KEPT_LOGS + 1]:
                old.unlink()
        name = f"aircask-{time.strftime('%Y%m%dT%H%M%S')}-{command}-"
        for folder in (logs_dir(), None):
            with suppress(OSError):
                descriptor, path = tempfile.mkstemp(".log", name, folder)
                with os.fdopen(descriptor, "w", encoding="utf-8", errors="replace") as file:
                    file.write(self.text())
                return Path(path)
        return None


def logs_dir() -> Path:
    return cache_dir() / "logs"


def saved_logs() -> list[Path]:
    """The oldest first."""
    return sorted(logs_dir().glob("aircask-*.log"))


def censored(text: str) -> str:
    from aircask.base.credentials import Censor

    censor = Censor(os.environ)
    censor.command(sys.argv)  # to learn its secrets whole, before any quoting
    return censor.text(text)


def to_stderr(line: str) -> None:
    """A reader that has gone, as after `2>&1 | head`, must not change how the command ends."""
    try:
        print(line, file=sys.stderr, flush=True)
    except BrokenPipeError:
        with Path(os.devnull).open("w") as nowhere:  # also for what Python flushes as it exits
            os.dup2(nowhere.fileno(), sys.stderr.fileno())


debug_log = DebugLog()
