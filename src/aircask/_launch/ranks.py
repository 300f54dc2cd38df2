"""What hooks/rank tells a node's agent: where each rank runs, and which of them fail."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Report(NamedTuple):
    shell: int  # the process that the launcher started, which waits for the program
    program: int
    cpus: str
    ended: bool


class Failure(NamedTuple):
    local_rank: int
    status: int
    stopped: bool  # it had been told to end, so it is not the cause


def read_reports(step: Path) -> dict[int, Report]:
    """By local rank."""
    words = {int(path.suffix[1:]): path.read_text().split() for path in step.glob("report.*")}
    return {
        rank: Report(int(own[0]), int(own[1]), own[2], ended=len(own) > 3)
        for rank, own in words.items()
        if len(own) >= 3
    }


class FailureWatch(threading.Thread):
    """Sleeps until a rank fails, so that it takes no time from those that run."""

    def __init__(self, step: Path, tell: Callable[[Failure], None]) -> None:
        super().__init__(daemon=True)
        os.mkfifo(step / "failures")
        self._pipe = os.open(step / "failures", os.O_RDWR)
        self._tell = tell
        self.start()

    def run(self) -> None:
        with open(self._pipe, closefd=False) as lines:
            while words := lines.readline().split():
                self._tell(Failure(int(words[0]), int(words[1]), words[2] == "stopped"))

    def close(self) -> None:
        """Returns when every failure so far has been told."""
        os.write(self._pipe, b"\n")
        self.join()
        os.close(self._pipe)
