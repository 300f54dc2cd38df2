"""The checks of what a run reads: its settings, its links and its input data."""

import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from aircask._errors import Check
from aircask._image.reading import Image
from aircask._inputs.survey import survey
from aircask._inputs.words import findings
from aircask._job.job import Job
from aircask._models.gchp import data
from aircask._models.gchp.rundir import DATA_LINKS, NEEDED_FILES, SCRIPT, RunDir

# Of no use to a run in the image, or set anew for each segment.
UNUSED_LINKS = ("CodeDir", "runScriptSamples", "gchp", "gchp.env", "gchp_restart.nc4")
REWRITTEN = (SCRIPT, "GCHP.rc", "CAP.rc", "HISTORY.rc")


class FileChecker:
    def __init__(self, job: Job, image: Image | None) -> None:
        self.job, self.image, self.rundir = job, image, RunDir(job.rundir)

    def files(self) -> Iterator[Check]:
        if absent := [name for name in NEEDED_FILES if not (self.job.rundir / name).exists()]:
            detail = f"{self.job.rundir} lacks {', '.join(absent)}"
            yield Check("files", "fail", detail, "Copy it from a new run directory.")
        for path, blank in self.rundir.blanks():
            detail = f"{path} still has its template's {blank}"
            yield Check("files", "fail", detail, "Write the value there.")
        for path in self.rundir.configuration():
            if path.name not in REWRITTEN and _is_from_windows(path):
                detail = f"{path} has a byte-order mark or CR line ends, which GCHP may misread"
                yield Check("files", "warn", detail, "Convert it, with dos2unix.")
        link = self.rundir.restart_link.name
        if (named := self.rundir.gchp.text("GCHPchem_INTERNAL_RESTART_FILE")).lstrip(
            "+-./"
        ) != link:
            detail = f"GCHP.rc has every segment start from {named or 'no restart file'}"
            yield Check("files", "fail", detail, f"Set GCHPchem_INTERNAL_RESTART_FILE: {link}.")

    def links(self) -> Iterator[Check]:
        for path in sorted(self.job.rundir.iterdir()):
            if path.name in UNUSED_LINKS or not path.is_symlink() or os.path.exists(path):  # noqa: PTH110
                continue
            detail = f"{path} is a link to {path.readlink()}, which does not exist"
            if path.name in DATA_LINKS:
                fix = "Correct the link, or fetch the inputs with `aircask data --fetch`."
                yield Check("links", "fail", detail, fix)
            else:
                is_needed = path.name in ("Restarts", "OutputDir")
                yield Check("links", "fail" if is_needed else "warn", detail, "Correct the link.")

    def inputs(self, start: datetime, end: datetime) -> Iterator[Check]:
        if self.rundir.reads_yaml_inputs:
            detail = "CAP.rc has USE_EXTDATA2G, and aircask reads only ExtData.rc"
            yield Check("inputs", "warn", detail, "See for yourself that the inputs are there.")
        else:
            yield from findings(survey(data.needs_of(self.job.rundir, start, end)))


def _is_from_windows(path: Path) -> bool:
    with path.open("rb") as file:
        raw = file.read(1 << 16)
    return b"\r" in raw or raw.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"))
