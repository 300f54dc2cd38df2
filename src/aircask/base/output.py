"""What the user is told on the way. It goes to stderr, so that stdout holds only results."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from aircask.base.debug_log import to_stderr
from aircask.base.errors import InputError
from aircask.base.words import printable, rounded_size

log = logging.getLogger("aircask")

SECONDS_BETWEEN_LINES = 15
WORTH_SHOWING_BYTES = 1_000_000


def say(message: str) -> None:
    log.info("%s", message)
    to_stderr("aircask: " + printable(message, keep="\n\t"))


def fail(error: Exception) -> None:
    if not isinstance(error, InputError):
        log.debug("the error arose here", exc_info=error)
    if isinstance(error, OSError) and error.filename:
        say(f"error: {error.filename}: {error.strerror}")
    else:
        say(f"error: {error}")


@contextmanager
def transfer(what: str, size: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the number of bytes done so far."""
    if size < WORTH_SHOWING_BYTES:
        yield lambda done: None
    elif sys.stderr.isatty():
        from rich import progress
        from rich.console import Console

        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
        ) as bar:
            task = bar.add_task(what, total=size)
            yield lambda done: bar.update(task, completed=done)
    else:
        say(f"{what} ({rounded_size(size)})")
        last = time.monotonic()

        def show(done: int) -> None:
            nonlocal last
            if time.monotonic() - last > SECONDS_BETWEEN_LINES:
                last = time.monotonic()
                say(f"{what}: {done / size:.0%}")

        yield show
