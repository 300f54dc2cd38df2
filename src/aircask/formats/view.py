"""A view as data. It is kept in the rerun's folder, and shown at a fixed place from inside."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from aircask.base.errors import InputError
from aircask.base.processes import AIRCASK
from aircask.formats.version import refuse_newer

FORMAT = 1
VIEW_FILE = ".aircask/view.json"
# In a folder that covers another: links 0, 1 and so on to folders of the host. Inside the view
# they are those folders, so a link through one leads to the original from both sides.
ORIGINALS = ".aircask/originals"
# Each node has an empty one of its own.
SCRATCH = (Path("/tmp").resolve(), Path("/var/tmp").resolve())
MEMORY = Path("/dev/shm")
OWN_FOLDER = Path("/.aircask")  # there only inside a view
MARK = OWN_FOLDER / "view.json"
MAKE_AGAIN = "Make the folder again with `aircask rerun`."


@dataclass(frozen=True)
class View:
    top: Path  # the rerun's folder
    workdir: Path  # as recorded
    folders: Mapping[Path, Path]  # for each recorded folder, what stands there
    shown: Sequence[Path] = ()  # read-only, under SCRATCH or MEMORY
    hidden: Path | None = None  # in `top`, where the folders from outside the run directory are
    needed: Sequence[Path] = ()  # for an automounter to mount before the view is made
    unfilled: Sequence[Path] = ()  # files that were written with a part withheld
    whole: Sequence[Path] = ()  # the other files from the record, whose modes are its own
    # For a script that was reached through a link, that name. It may read its own $cwd.
    scripts: Mapping[Path, Path] = field(default_factory=dict)

    def inside(self, place: Path) -> Path:
        """The name that a file of the rerun's folder has in the view."""
        names = {own: name for name, own in self.folders.items()} | {self.top: self.workdir}
        return translated(place, names) or place

    def text(self) -> str:
        def own(place: Path) -> str:
            return str(place.relative_to(self.top))

        keys = {
            "format": FORMAT,
            "top": self.top,
            "workdir": self.workdir,
            "folders": {str(name): own(place) for name, place in self.folders.items()},
            "shown": self.shown,
            "needed": self.needed,
            "hidden": self.hidden and own(self.hidden),
            "unfilled": list(map(own, self.unfilled)),
            "whole": list(map(own, self.whole)),
            "scripts": {own(place): name for place, name in self.scripts.items()},
        }
        return json.dumps(keys, indent=1, default=str) + "\n"


def prefix(top: Path, *options: str) -> list[str]:
    """What starts the words after it inside a rerun's view."""
    return [*AIRCASK, "enter", *options, str(top), "--"]


def prefix_for_steps() -> list[str]:
    """A job step does not inherit this process's view, so its tasks enter it again."""
    view = present_view()
    return prefix(view.top, f"--chdir={Path.cwd()}") if view else []


def translated(path: Path, folders: Mapping[Path, Path]) -> Path | None:
    """By the innermost of these folders that holds it."""
    folder = next((one for one in (path, *path.parents) if one in folders), None)
    return folder and folders[folder] / path.relative_to(folder)


def view_of(top: Path) -> View:
    if not (top / VIEW_FILE).is_file():
        fault = f"{top} has no {VIEW_FILE}, without which a rerun would write over the originals"
        raise InputError(fault, MAKE_AGAIN)
    return _read(top / VIEW_FILE, top.resolve())


def present_view() -> View | None:
    """The one that this process is in."""
    return _read(MARK, None) if MARK.exists() else None


def opened_as(path: Path) -> Path:
    """The present name of a file that was opened before this process entered its view."""
    view = present_view()
    return view.inside(path) if view else path


def kept_as(path: Path) -> Path:
    """The name by which the user, outside the view, finds a file that this process wrote."""
    view = present_view()
    return (view and translated(path, view.folders)) or path


def _read(file: Path, top: Path | None) -> View:
    try:
        keys = json.loads(file.read_bytes())
        refuse_newer(keys["format"], file, FORMAT)
        top = top or Path(keys["top"])
        folders = {Path(name): top / own for name, own in keys["folders"].items()}
        shown, needed = (list(map(Path, keys[key])) for key in ("shown", "needed"))
        hidden = keys["hidden"] and top / keys["hidden"]
        unfilled, whole = ([top / name for name in keys[key]] for key in ("unfilled", "whole"))
        scripts = {top / own: Path(name) for own, name in keys.get("scripts", {}).items()}
        workdir = Path(keys["workdir"])
        return View(top, workdir, folders, shown, hidden, needed, unfilled, whole, scripts)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{file} is damaged", MAKE_AGAIN) from None
