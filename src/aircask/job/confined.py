"""A job in a rerun's folder. Its file names that folder, and it runs at the recorded paths."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from aircask.formats.job import Job
from aircask.formats.view import MARK, VIEW_FILE, View, prefix, view_of

Answer = TypeVar("Answer")


def view_for(job: Job) -> View | None:
    """Either sign is enough, so that neither an edit nor a careless copy frees the job."""
    if MARK.exists() or not (job.rerun or (job.rundir / VIEW_FILE).exists()):
        return None
    return view_of(job.rundir)


def as_seen_inside(job: Job, view: View) -> Job:
    def inside(path: Path) -> Path:
        if not path.is_relative_to(job.rundir):
            return path
        place = view.top / path.relative_to(job.rundir)
        return view.scripts.get(place) or view.inside(place)

    return job.changed(
        rundir=view.workdir,
        script=job.script and inside(job.script),
        hostfile=job.hostfile and inside(job.hostfile),
        inputs=tuple(map(inside, job.inputs)),
        tuning=str(inside(Path(job.tuning))),
    )


def ask_where_it_runs(function: Callable[[Job], Answer], job: Job) -> Answer:
    if (view := view_for(job)) is None:
        return function(job)
    from aircask.launch.view.enter import ask_inside

    return ask_inside(view, function, as_seen_inside(job, view))


def entering_line(top: Path, shell: str, *options: str) -> str:
    """It starts a script again inside the view, where the script's own name may be hidden."""
    again = shlex.join([*prefix(top, *options), shell, "/dev/fd/9"])
    return f'[ -e {MARK} ] || exec {again} 9<"$0"'
