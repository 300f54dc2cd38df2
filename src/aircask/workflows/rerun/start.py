"""Carry out a rerun that its user has agreed to."""

import os
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import Any

from aircask.base.errors import AircaskError, Check
from aircask.base.output import say
from aircask.base.words import some
from aircask.formats.job import Job
from aircask.formats.record import DEFAULT_NAME
from aircask.image.reading import Image, open_image
from aircask.job.checks import check_job
from aircask.job.confined import ask_where_it_runs
from aircask.job.here import fitted
from aircask.job.reading import filling_instance, read_job
from aircask.models import find_model
from aircask.models.shared.new_folder import all_or_nothing
from aircask.workflows.rerun.finding import verify
from aircask.workflows.rerun.plan import Rerun

MOST_NAMED = 5


def write_directory(rerun: Rerun) -> None:
    """After a failure the directory is as it was."""
    for start in rerun.starts:
        verify(open_image(start.job.image), start.image)
    with all_or_nothing(rerun.tree.top):
        rerun.tree.write(rerun.record.source)


def after_running(rerun: Rerun, code: int, as_json: bool) -> dict[str, Any]:
    """Returns the run's `exit_code`, and the `verdict` on its outputs."""
    from aircask.analysis.compare.result import Options, summary
    from aircask.analysis.compare.runs import compare  # numpy and netCDF

    results = sys.stderr if as_json else sys.stdout
    if code:
        say(f"error: the run ended with status {code}")
        say("if it met a read-only file system or missed a file, name that with --writable")
        return {"exit_code": code}
    verdict = None
    try:
        comparison = compare(rerun.record.source, rerun.tree.top / DEFAULT_NAME, Options())
        print(f"{summary(comparison)}. For details: {comparing_line(rerun)}", file=results)
        verdict = comparison.verdict
    except AircaskError as error:
        say(f"the outputs were not compared: {error}")
    if others := _unrecorded_results(rerun):
        print(f"Not compared, since the record does not list them: {some(others)}", file=results)
    return {"exit_code": 0, "verdict": verdict}


def comparing_line(rerun: Rerun) -> str:
    return shlex.join(["aircask", "compare", str(rerun.record.source), str(rerun.tree.top)])


def checked_job(rerun: Rerun) -> tuple[Job, Image | None, list[Check]]:
    """With no image if a check failed."""
    job = (filling_instance if rerun.is_queued else fitted)(read_job(rerun.start))
    checks, image = check_job(job, here=not rerun.is_queued)
    if image and all(check.status != "fail" for check in checks):
        outputs = {Path(file.path).name for file in rerun.record.files.outputs}
        checks += ask_where_it_runs(partial(_closed_outputs, outputs), job)
    return job, None if any(check.status == "fail" for check in checks) else image, checks


def _closed_outputs(names: set[str], job: Job) -> list[Check]:
    """A script that makes its paths from variables, such as $HOME, may give others here."""
    needed = (path for path in find_model(job.model).paths_to_bind(job) if path.name in names)
    closed = [p for p in needed if not os.access(next(filter(Path.exists, p.parents)), os.W_OK)]
    fix = "Correct the script in the new directory, or rerun with --writable."
    return [
        Check("paths", "fail", f"the run would write {path}, outside its directory", fix)
        for path in closed[:MOST_NAMED]
    ]


def _unrecorded_results(rerun: Rerun) -> list[Path]:
    """What it wrote outside the run directory, where the original's record did not look."""
    listed = {Path(name) for f in rerun.record.files.outputs for name in (f.path, f.real or f.path)}
    outside = rerun.view.hidden
    places = sorted(outside.rglob("*")) if outside else []
    made = (p for p in places if p not in rerun.tree.leaves and p.is_file())
    return [place for place in made if rerun.view.inside(place) not in listed]
