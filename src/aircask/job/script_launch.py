"""The program behind the launcher of a job's script. It lets the model reach the job's history."""

import json
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from aircask.base.credentials import Censor
from aircask.base.errors import OWN_FAILURE, AircaskError
from aircask.formats.record.variables import SAVED_JOB, STATE_VARIABLE
from aircask.job.history import History
from aircask.job.reading import parse_job
from aircask.models import find_model
from aircask.models.shared.run import Run


def main(argv: Sequence[str]) -> int:
    try:
        run = _saved_run()
    except (AircaskError, OSError) as error:
        print(f"aircask: error: {error}", file=sys.stderr)
        return OWN_FAILURE

    def announce(*launch: Any) -> None:
        History(run.job, Censor(os.environ)).add_launch(*launch)

    return find_model(run.job.model).launch_for_script(run, argv, announce)


def _saved_run() -> Run:
    """What `Run.save` has written."""
    if STATE_VARIABLE not in os.environ:
        raise AircaskError("this runs only inside a job that `aircask submit` queued")
    file = Path(os.environ[STATE_VARIABLE]) / SAVED_JOB
    saved = json.loads(file.read_text())
    job = parse_job(saved["job"], file.parent, str(file)).changed(read_from=(file,))
    binds = tuple(map(Path, saved["binds"]))
    return Run(job, binds, saved.get("image_sha256"), saved.get("scratch"))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(main(sys.argv[1:]))
