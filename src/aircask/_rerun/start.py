"""Carry out a rerun that its user has agreed to."""

import shutil
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from aircask import _process
from aircask._errors import AircaskError, Check
from aircask._image.reading import open_image
from aircask._job.checks import check_job
from aircask._job.reading import read_job
from aircask._job.shape import filling_instance
from aircask._job.submit import submit
from aircask._launch import signals
from aircask._models import find_model
from aircask._models._new_folder import refuse_used
from aircask._record import DEFAULT_NAME
from aircask._record.watch import plain
from aircask._rerun.image import verify
from aircask._rerun.plan import Rerun

MOST_NAMED = 5


def write_directory(rerun: Rerun) -> None:
    """After a failure the directory is as it was."""
    verify(open_image(rerun.job.image), rerun.record.image)
    top = rerun.tree.top
    refuse_used(top)
    was_there = top.exists()
    try:
        rerun.tree.write()
    except BaseException:
        for made in top.iterdir() if was_there else [top]:
            if made.is_dir() and not made.is_symlink():
                shutil.rmtree(made, ignore_errors=True)
            elif was_there:
                made.unlink()
        raise


def run_here(rerun: Rerun, keep_stdout_clean: bool) -> int:
    output = sys.stderr if keep_stdout_clean else None
    with _process.start(["sh", str(rerun.start)], stdout=output) as process:

        def pass_on(number: int) -> None:
            # The terminal sends Ctrl-C to both, and a second one would kill the ranks at once.
            if not (number == signal.SIGINT and sys.stdin.isatty()):
                process.send_signal(number)

        with signals.handling(pass_on):
            return process.wait()


def verdict_of(rerun: Rerun, say: Callable[[str], None]) -> str | None:
    from aircask._compare.files import Options
    from aircask._compare.runs import compare

    try:
        return compare(rerun.record.source, rerun.job.rundir / DEFAULT_NAME, Options(), say).verdict
    except AircaskError as error:
        say(f"the outputs were not compared: {error}")
        return None


def queue(rerun: Rerun) -> tuple[str | None, list[Check]]:
    """The job's id, unless a check failed."""
    job = filling_instance(read_job(rerun.start))
    checks, image = check_job(job)
    if image is None or any(check.status == "fail" for check in checks):
        return None, checks
    checks += _ways_out(rerun)
    if any(check.status == "fail" for check in checks):
        return None, checks
    return submit(job, image, rerun.start.stem)[0], checks


def _ways_out(rerun: Rerun) -> Iterator[Check]:
    """A script that makes its paths from variables, such as $HOME, has not moved with the rest."""
    outputs = {Path(file.path).name for file in rerun.record.files.outputs}
    needed = find_model(rerun.job.model).paths_to_bind(rerun.job)
    outside = [path for path in needed if not plain(path).is_relative_to(rerun.tree.top)]
    fix = "Correct the path in the new directory's script."
    for path in sorted(outside, key=lambda path: path.name not in outputs)[:MOST_NAMED]:
        if path.name in outputs or not path.exists():
            yield Check("paths", "fail", f"the run would use {path}, outside its directory", fix)
        else:
            yield Check("paths", "warn", f"the run uses {path}, which was not verified there")
