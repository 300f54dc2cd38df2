"""A job's files on each node's own disk. job/scratch.py directs this, through agents of its own.

The copies are bound over their real paths in the container, so no setting of a run changes.
"""

import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from aircask.base.errors import AircaskError
from aircask.base.processes import Done
from aircask.plan.parts import Bind

# For a launch. It names a file that each node has, or lacks if it has no copies.
BINDS_VARIABLE = "AIRCASK_SCRATCH_BINDS"
BINDS_FILE = "scratch-binds"


class Shown(NamedTuple):
    """What a node's container is to have of its scratch."""

    binds: Sequence[Bind] = ()
    folders: Sequence[tuple[Path, Path]] = ()  # of outputs: the run's name for each, and the disk's

    @property
    def options(self) -> list[str]:
        # Scratch may stand in for the working directory. If that has a space in its path,
        # Apptainer overlooks our mount, and covers it with the real folder.
        return ["--no-mount=cwd"] if self.folders else []

    def after(self, binds: Sequence[Bind]) -> list[Bind]:
        covered = {bind.target for bind in self.binds}  # of two, Apptainer takes the first
        return [*(bind for bind in binds if bind.target not in covered), *self.binds]

    def confirm(self, shell: Callable[..., Done]) -> None:
        """A checkpoint that went past its mount could be ahead of the other outputs."""
        for name, local in self.folders:
            status = local.stat()
            if shell('stat -Lc %d:%i "$1"', name).stdout != f"{status.st_dev}:{status.st_ino}\n":
                fault = f"the container does not show {local} at {name}"
                raise AircaskError(fault, "Set scratch_outputs = false.")


def shown_here(environ: Mapping[str, str]) -> Shown:
    with suppress(KeyError, FileNotFoundError), ExitStack() as stack:
        file = Path(environ[BINDS_VARIABLE])
        stack.callback(os.close, folder := os.open(file.parent, os.O_PATH | os.O_NOFOLLOW))
        if os.fstat(folder).st_uid == os.geteuid():  # once ours has gone, anyone can take its name
            with os.fdopen(os.open(file.name, os.O_RDONLY, dir_fd=folder), "rb") as stream:
                return Shown(*pickle.load(stream))
    return Shown()
