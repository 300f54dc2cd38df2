"""Make a file that one node creates on NFS readable on the others within moments.

Every rank of CMAQ looks for an output, rank 0 creates it and keeps it open, and an output step
later the others open it. By then NFS may show them neither the name, which a client remembers as
missing for up to a minute, nor the header, which the writer's node keeps for half a minute.
"""

import math
import os
import re
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from aircask.base.threads import in_background
from aircask.host.sysfs import file_system_of
from aircask.host.workplace import refresh_folder

SECONDS_BETWEEN_LOOKS = 0.1
SECONDS_THAT_NFS_REMEMBERS = 60
# A netCDF file, or any that is marked for the I/O API as read while it is written.
_OUTPUT = re.compile(r"(.+) -v|(.+\.(?:nc|ncf|nc4))")


def awaited_files(environ: Mapping[str, str], workdir: Path) -> list[Path]:
    """The outputs that variables name, and that are yet to be made."""
    named = filter(None, (_OUTPUT.fullmatch(value.strip()) for value in environ.values()))
    files = {workdir / (match[1] or match[2]).rstrip() for match in named}
    return sorted(f for f in files if not os.path.lexists(f) and os.path.isdir(f.parent))  # noqa: PTH112


def watch_for(files: Sequence[Path]) -> threading.Event:
    """Those that this node has on NFS, until the event is set."""
    stop = threading.Event()
    if on_nfs := [file for file in files if file_system_of(file).startswith("nfs")]:
        in_background(_watch, on_nfs, stop)
    return stop


def _watch(files: Sequence[Path], stop: threading.Event) -> None:
    """A model makes its files as it starts. A minute after the last, NFS has caught up itself."""
    made: set[Path] = set()
    deadline = math.inf
    while time.monotonic() < deadline and not stop.wait(SECONDS_BETWEEN_LOOKS):
        for folder in {file.parent for file in files}:
            refresh_folder(folder)
        for file in files:
            with suppress(OSError):
                file.stat()  # on the writer's node, this first sends the server what was written
                if file not in made:
                    made.add(file)
                    deadline = time.monotonic() + SECONDS_THAT_NFS_REMEMBERS
