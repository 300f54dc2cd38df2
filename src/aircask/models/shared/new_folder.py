"""What every model's `init` does: refuse a bad place, write the job file, and move in."""

import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from aircask.base.errors import InputError
from aircask.base.toml import toml_text
from aircask.formats.job import FORMAT, Job
from aircask.formats.validation import checked
from aircask.image.reading import Image

UNQUOTABLE = re.compile(r"[^\w/.+@%,=:-]")


def refuse_used(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder", "Name a new one.")


@contextmanager
def all_or_nothing(folder: Path) -> Iterator[None]:
    """For filling a new or empty folder. After a failure, all that was made is gone again."""
    refuse_used(folder)
    absent = [one for one in (folder, *folder.parents) if not one.exists()]
    try:
        yield
    except BaseException:
        for made in list(folder.glob("*")):
            if made.is_dir() and not made.is_symlink():
                shutil.rmtree(made, ignore_errors=True)
            else:
                made.unlink()
        for made in absent:
            with suppress(OSError):  # it was never made, or others have put something in it
                made.rmdir()
        raise


def refuse_unquotable(path: Path, model: str) -> None:
    if odd := UNQUOTABLE.search(str(path)):
        fault = f"{path} holds {odd[0]!r}, and {model}'s scripts may not quote their paths"
        raise InputError(fault, "Choose another name.")


def new_job(
    model: str, image: Image, folder: Path, keys: Mapping[str, object], table: Mapping[str, object]
) -> tuple[Job, str]:
    """The job, and the text of its file. A key whose option was not given has None."""
    given = {key: value for key, value in keys.items() if value is not None}
    keys = {"model": model, "image": image.reference or str(image.path), "nodes": 1, **given}
    job = checked(Job, keys, "the options of `aircask init`", folder=folder)
    return job, toml_text({"format": FORMAT, **keys, model: table})


def move_into(made: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for entry in made.iterdir():
        shutil.move(entry, folder)
