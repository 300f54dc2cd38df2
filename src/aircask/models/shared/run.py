"""A job inside its allocation, and how it starts ranks: always through `aircask run`."""

import json
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from aircask.base.paths import write_atomically
from aircask.base.processes import AIRCASK
from aircask.formats.job import Job
from aircask.formats.record.variables import SAVED_JOB, STATE_VARIABLE
from aircask.host.workplace import MAX_LINK_HOPS, folders_on_the_way
from aircask.plan.parts import MIXED_FOLDERS, bindable_top

STATE_FOLDER = ".aircask"
PARENT_FILE = Path(STATE_FOLDER, "parent.json")  # of a branch
BEGAN_FROM = Path(STATE_FOLDER, "began-from")  # has a copy of the checkpoint that it was given

SHARED_WITH_THE_CONTAINER = ("/dev", "/proc", "/sys")
# `aircask run` shows the top folder. Naming one this far below it also wakes an automounter.
LEVELS_BELOW_TOP = 2


@dataclass(frozen=True)
class Run:
    """`job.image` is a SIF file or a reference with its digest, and `job.ranks` is known."""

    job: Job
    binds: tuple[Path, ...] = ()  # what the model's `paths_to_bind` led to
    image_sha256: str | None = None  # a launch refuses any other image
    scratch: str | None = None  # the address of `ask_job`

    @property
    def state(self) -> Path:
        """A folder in the run directory for aircask's and the model's own files."""
        return self.job.rundir / STATE_FOLDER

    @property
    def launches(self) -> Path:
        """The records of the present segment's launches. Their names sort by starting time."""
        return self.state / "launches"

    def save(self) -> None:
        self.launches.mkdir(parents=True, exist_ok=True)
        saved: dict[str, object] = {"job": self.job.document(), "binds": list(map(str, self.binds))}
        saved |= {"image_sha256": self.image_sha256, "scratch": self.scratch}
        write_atomically(self.state / SAVED_JOB, json.dumps(saved), self.job.sources)

    def environment(self, environ: Mapping[str, str]) -> dict[str, str]:
        """What a segment's command starts in. The batch script has exported [env] already."""
        return {**environ, STATE_VARIABLE: str(self.state)}

    def launch_command(
        self, command: Sequence[str], ranks: int | None = None, binds: Sequence[Path] = ()
    ) -> list[str]:
        """The `aircask run` command line that starts `command` on the job's nodes.

        Another count of `ranks` than the job's is spread evenly. The launch's record joins the
        job's. Each of `binds` must exist, and lie outside the image's own folders.
        """
        job = self.job
        if ranks in (None, job.ranks):
            shape = [f"--ranks={job.ranks}", f"--ranks-per-node={job.ranks_per_node}"]
        else:
            shape = [f"--ranks={ranks}"]
        return [
            *AIRCASK,
            "run",
            job.image,
            *([f"--image-sha256={self.image_sha256}"] if self.image_sha256 else []),
            *shape,
            *job.arguments(without=("ranks_per_node", "inputs")),
            *(f"--bind={path}" for path in dict.fromkeys([*self.binds, *binds])),
            f"--record={self.launches / f'{time.time_ns()}.json'}",
            "--",
            *command,
        ]


def binds_for(paths: Iterable[Path]) -> tuple[Path, ...]:
    """The few existing folders that show all of `paths`. What cannot be shown is left out."""
    tops = {folder: top for folder in _folders(paths) if (top := bindable_top(folder))}
    near = {Path(*f.parts[: len(top.parts) + LEVELS_BELOW_TOP]) for f, top in tops.items()}
    return tuple(sorted(near))


def hidden_by_the_image(paths: Iterable[Path]) -> list[Path]:
    """Folders on the way to these paths where the container has the image's own files."""
    return sorted(
        folder
        for folder in _folders(paths)
        if bindable_top(folder) is None
        and folder not in MIXED_FOLDERS
        and not any(map(folder.is_relative_to, SHARED_WITH_THE_CONTAINER))
    )


def _folders(paths: Iterable[Path]) -> set[Path]:
    # Thousands of files lie in a few folders, so only folders get the slow walk along their links.
    folders: set[str] = set()
    pending = set(map(os.fspath, paths))
    for _ in range(MAX_LINK_HOPS):
        links = set(filter(os.path.islink, pending))
        for path in filter(os.path.lexists, pending):
            is_folder = path not in links and os.path.isdir(path)  # noqa: PTH112
            folders.add(path if is_folder else os.path.dirname(path))  # noqa: PTH120
        pending = {os.fspath(Path(link).parent / Path(link).readlink()) for link in links}
    return {found for folder in folders for found in folders_on_the_way(Path(folder))}
