"""Carry out a rerun that its user has agreed to."""

import os
import shlex
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from aircask.base import signals
from aircask.base.errors import AircaskError, Check
from aircask.base.output import say
from aircask.base.processes import PASSWORDS
from aircask.base.words import printable, some
from aircask.formats.job import Job
from aircask.formats.record import DEFAULT_NAME
from aircask.image.reading import open_image
from aircask.job.checks import check_job
from aircask.job.confined import ask_where_it_runs
from aircask.job.reading import read_job
from aircask.job.submit import carry_out, fitted, in_the_foreground, submit
from aircask.models import find_model
from aircask.models.shared.new_folder import all_or_nothing
from aircask.workflows.rerun.finding import verify
from aircask.workflows.rerun.plan import Rerun

MOST_NAMED = 5


def write_directory(rerun: Rerun) -> None:
    for settings in rerun.starts.values():
        verify(open_image(settings.job.image), settings.record.image)
    with all_or_nothing(rerun.tree.top):
        rerun.tree.write(rerun.record.source)


def start(rerun: Rerun, output: TextIO | None) -> dict[str, Any]:
    """Returns what is then known of the JSON's keys. `output` takes the place of stdout."""
    for name in PASSWORDS:  # the record's own lines are about to run
        os.environ.pop(name, None)
    if rerun.is_local:
        return _after_running(rerun, in_the_foreground(["sh", rerun.start], output), output)
    job = fitted(read_job(rerun.start), here=not rerun.is_queued)
    checks, image = check_job(job, here=not rerun.is_queued)
    if all(check.status != "fail" for check in checks):
        outputs = {Path(file.path).name for file in rerun.record.files.outputs}
        checks += ask_where_it_runs(partial(_closed_outputs, outputs), job)
    for check in checks:
        if check.status != "ok":
            say(printable(f"{check.status}: {check.sentence}"))
    result: dict[str, Any] = {"checks": list(map(asdict, [*rerun.checks, *checks]))}
    if image is None or any(check.status == "fail" for check in checks):
        say(f"error: the job was not submitted. Once that is mended: {rerun.start_line}")
    elif rerun.is_queued:
        result["job_id"], _ = submit(job, image, rerun.start.stem)
        afterwards = f"When it has ended: {_comparing_line(rerun)}"
        print(f"Submitted job {result['job_id']}. {afterwards}", file=output)
    else:
        result |= _after_running(rerun, carry_out(job, image, output), output)
    return result


def _after_running(rerun: Rerun, code: int, output: TextIO | None) -> dict[str, Any]:
    from aircask.analysis.compare.result import Options, summary
    from aircask.analysis.compare.runs import compare  # numpy and netCDF

    if code:
        say(f"error: the run ended with status {code}")
        if code - 128 not in signals.ENDING:
            say("if it met a read-only file system or missed a file, name that with --writable")
        return {"exit_code": code}
    verdict = None
    try:
        comparison = compare(rerun.record.source, rerun.tree.top / DEFAULT_NAME, Options())
        print(f"{summary(comparison)}. For details: {_comparing_line(rerun)}", file=output)
        verdict = comparison.verdict
    except AircaskError as error:
        say(f"the outputs were not compared: {error}")
    if others := _unrecorded_results(rerun):
        print(f"Not compared, since the record does not list them: {some(others)}", file=output)
    return {"exit_code": 0, "verdict": verdict}


def _comparing_line(rerun: Rerun) -> str:
    return shlex.join(["aircask", "compare", str(rerun.record.source), str(rerun.tree.top)])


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
