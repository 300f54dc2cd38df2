"""What a run directory asks for. Its setCommonRunSettings.sh, if any, overrules the rest."""

import glob
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from aircask.base.errors import InputError, tolerated
from aircask.models.gchp.dates import Length, read_length, read_moment, stamp
from aircask.models.gchp.grid import STRETCH_KEYS, Cube, Grid, Layout, Stretch, read_resolution
from aircask.models.gchp.hemco import Hemco, Verdict
from aircask.models.gchp.history import History
from aircask.models.gchp.rc import Rc, Script, count, nested_keys, read_config
from aircask.models.shared.numbers import duration, read_number

SCRIPT = "setCommonRunSettings.sh"
CHEMISTRY = "geoschem_config.yml"
NEEDED_FILES = (
    *("GCHP.rc", "CAP.rc", "HISTORY.rc", "ExtData.rc", "HEMCO_Config.rc"),
    *(CHEMISTRY, "species_database.yml", "input.nml", "logging.yml"),
)
CONFIGURATION_SUFFIXES = (".rc", ".yml", ".yaml", ".nml", ".dat", ".apm")
AUTOMATIC_LAYOUT = ("AutoUpdate_NXNY", "NXNY_AUTO")  # the second in early releases
RESTART_KEY = "GCHPchem_INTERNAL_RESTART_FILE"
RRTMG = "rrtmg_rad_transfer_model.activate"
DATA_LINKS = {
    "ChemDir": "ExtData/CHEM_INPUTS",
    "HcoDir": "ExtData/HEMCO",
    "MetDir": "the meteorology, such as ExtData/GEOS_0.5x0.625/MERRA2",
}
# Without the script, CAP.rc is the only home of the run's length, so a segment leaves it there.
PART_OF = "{segment}  # aircask: {segment} is a segment of {whole}"
_PART_OF = re.compile(r": *(\d{8} \d{6}) +# aircask: \1 is a segment of (\d{8} \d{6})")
_BLANK = re.compile(r"\$\{RUNDIR_\w+\}")


class RunDir:
    """Each file is read once, when first needed. `texts` stand in for the files of those names."""

    def __init__(self, path: Path, texts: Mapping[str, str] | None = None) -> None:
        self.path, self._texts = path, dict(texts or {})
        self.cap_restart = path / "cap_restart"
        self.restart_link = path / "gchp_restart.nc4"
        self.timers = path / "allPEs.log"
        self._behind_links = cache(behind_links)

    def text(self, name: str) -> str:
        if name not in self._texts:
            self._texts[name] = read_config(self.path / name)
        return self._texts[name]

    def text_if_any(self, name: str) -> str:
        return self.text(name) if (self.path / name).exists() else ""

    def rc(self, name: str) -> Rc:
        """Empty if there is no such file."""
        return Rc(self.path / name, self.text_if_any(name))

    @cached_property
    def script(self) -> Script | None:
        return Script(self.path / SCRIPT) if (self.path / SCRIPT).exists() else None

    @cached_property
    def gchp(self) -> Rc:
        if not (self.path / "GCHP.rc").exists():
            raise InputError(
                f"{self.path} has no GCHP.rc, so it is not a run directory of GCHP",
                "Correct rundir, or make one with `aircask init gchp`.",
            )
        return self.rc("GCHP.rc")

    @cached_property
    def cap(self) -> Rc:
        return Rc(self.path / "CAP.rc", self.text("CAP.rc"))

    @cached_property
    def history(self) -> History:
        return History(self.rc("HISTORY.rc"), self.script)

    @cached_property
    def resolution(self) -> int:
        if self.script:
            return self.script.value("CS_RES", read_resolution)
        key = next((key for key in ("GCHP.IM_WORLD", "GCHP.IM") if key in self.gchp), "IM")
        return self.gchp.value(key, read_resolution)

    @cached_property
    def stretch(self) -> Stretch | None:
        if self.script and self.script.is_on("STRETCH_GRID"):
            return Stretch(*(self.script.value(key, read_number) for key in STRETCH_KEYS))
        if not self.script and "GCHP.STRETCH_FACTOR" in self.gchp:
            return Stretch(*(self.gchp.value(f"GCHP.{key}", read_number) for key in STRETCH_KEYS))
        return None

    @property
    def grid(self) -> Grid:
        return Grid(self.resolution, self.stretch)

    @cached_property
    def cube(self) -> Cube:
        text = self.text_if_any("ExtData.rc")
        if not (row := re.search(r"(?m)^[ \t]*MFXC\b[^#\n]*", text)):
            return Cube(self.resolution)
        # GEOS-IT's are at C180, and GEOS-FP's, whose names do not always say so, at C720.
        return Cube(self.resolution, 180 if "c180" in row[0].casefold() else 720)

    @property
    def own_layout(self) -> Layout | None:
        """None if the script works it out from the count of cores."""
        if self.script and any(map(self.script.is_on, AUTOMATIC_LAYOUT)):
            return None
        source = self.script or self.gchp
        return Layout(source.value("NX", count), source.value("NY", count))

    @property
    def length(self) -> Length:
        if self.script:
            return self.script.value("Run_Duration", read_length)
        length = self.cap.value("JOB_SGMT", read_length)
        part = _PART_OF.search(self.cap.line_of("JOB_SGMT"))
        return read_length(part[2]) if part else length

    def read_date(self) -> datetime:
        """Where the model would start, or where it has ended."""
        fix = "Write the start there, such as 20190701 000000."
        if not self.cap_restart.exists():
            raise InputError(f"there is no {self.cap_restart}", fix)
        lines = (line.partition("#")[0] for line in read_config(self.cap_restart).split("\n"))
        try:
            return read_moment(next(filter(str.strip, lines), ""))
        except ValueError as error:
            raise InputError(f"{self.cap_restart}: {error}", fix) from None

    def shows_date(self, moment: datetime) -> bool:
        with tolerated(InputError):
            return self.read_date() == moment
        return False

    def logs(self, start: datetime) -> tuple[Path, Path]:
        """A segment's output, and its timers once they are put away."""
        return self.path / f"gchp.{stamp(start)}.log", self.path / f"allPEs.{stamp(start)}.log"

    def restart(self, moment: datetime) -> Path:
        return self.path / "Restarts" / f"GEOSChem.Restart.{stamp(moment)}.c{self.resolution}.nc4"

    def restarts_between(self, after: datetime, until: datetime) -> list[Path]:
        names = self.restart(after).name, self.restart(until).name
        found = (self.path / "Restarts").glob(f"GEOSChem.Restart.*z.c{self.resolution}.nc4")
        return sorted(path for path in found if names[0] < path.name <= names[1])

    @property
    def named_restart(self) -> Path:
        """The file from which GCHP.rc has the model start."""
        return self.path / self.gchp.text(RESTART_KEY).lstrip("+-")

    def configuration(self) -> list[Path]:
        files = (path for path in self.path.iterdir() if path.is_file())
        return sorted(f for f in files if f.suffix in CONFIGURATION_SUFFIXES or f.name == SCRIPT)

    def named_settings(self) -> Iterator[tuple[str, Path]]:
        """The files of settings that others name, each with the key that does."""
        yield "HEMCO_CONFIG in GCHP.rc", self.path / self.hemco_name
        if name := self.hemco.settings.get("DiagnFile"):
            yield f"DiagnFile in {self.hemco_name}", self.path / self.hemco.expanded(name)
        if name := self.setting("species_database_file"):
            yield f"species_database_file in {CHEMISTRY}", self.path / name

    def place(self, name: str) -> str:
        """Where an input such as ./HcoDir/SF6, or a full path, lies in the data's folders."""
        first, _, rest = name.removeprefix("./").partition("/")
        top = self._behind_links(f"{self.path}/{first}") if first else ""
        if ".." in rest:  # the system goes up from where a link leads
            top = os.path.realpath(top or "/")
        return posixpath.normpath(f"{top.rstrip('/')}/{rest.lstrip('/')}")

    def blanks(self) -> Iterator[tuple[Path, str]]:
        """The first of each file that createRunDir.sh did not fill in and the run would read.

        That script goes on after an error, and exits with 0.
        """
        for name in (*NEEDED_FILES, SCRIPT, "HEMCO_Diagn.rc", "extdata.yaml"):
            if name == "HEMCO_Config.rc":
                lines = [(line.path, line.text) for line in self.hemco.blanks]
            else:
                codes = re.findall(r"(?m)^[^#\n]*?\$\{RUNDIR_[^#\n]*", self.text_if_any(name))
                lines = [(self.path / name, code) for code in codes if self._reads(name, code)]
            found = ((path, blank) for path, code in lines for blank in _BLANK.findall(code))
            yield from islice(found, 1)

    def _reads(self, name: str, line: str) -> bool:
        if name == "HISTORY.rc" and (setting := re.match(r"\s*(\w+)\.\w+\s*:", line)):
            return setting[1] in self.history.names
        if name == "ExtData.rc" and not self.reads_yaml_inputs:
            export, *columns = line.split()
            return "$" in export or not columns or self.verdict(export, line) != "unread"
        return name not in ("ExtData.rc", "extdata.yaml") or name == self.extdata_name

    @cached_property
    def hemco(self) -> Hemco:
        return Hemco(self.path / self.hemco_name, self.text_if_any(self.hemco_name))

    @cached_property
    def hemco_name(self) -> str:
        return self.rc("GCHP.rc").text("HEMCO_CONFIG") or "HEMCO_Config.rc"

    def verdict(self, export: str, template: str) -> Verdict:
        if export != "DynHeating" or export in self.hemco.fields:
            return self.hemco.verdict(export, template)
        # A perturbed run of RRTMG reads the heating of its reference run.
        asks = self.rc("GCHP.rc").is_on("IMPORT_DYN_HEATING")
        return "read" if asks and self.is_on(RRTMG) else "unread"

    @property
    def checkpoint(self) -> Path:
        """The last one. Those written on the way have their date added to this name."""
        name = self.gchp.text("GCHPchem_INTERNAL_CHECKPOINT_FILE")
        return self.path / (name or "Restarts/gcchem_internal_checkpoint")

    def dated_checkpoints(self) -> dict[datetime, Path]:
        last, dated = self.checkpoint, {}
        for path in sorted(last.parent.glob(f"{glob.escape(last.name)}.*.nc4")):
            with suppress(ValueError):
                dated[read_moment(path.stem.removeprefix(f"{last.name}."))] = path
        return dated

    def checkpoints(self) -> list[Path]:
        """All that would make the model's own write of the same name fail."""
        return [*filter(os.path.lexists, [self.checkpoint]), *self.dated_checkpoints().values()]

    @property
    def checkpoint_period(self) -> Length | None:
        if script := self.script:
            is_on = script.is_on("Midrun_Checkpoint") or script.is_on("Periodic_Checkpoint")
            frequency = script.text("Checkpoint_Freq") if is_on else ""
        else:
            frequency = self.gchp.text("RECORD_FREQUENCY")
        if frequency.casefold() == "monthly":
            return Length(1)
        is_regular = frequency.isdecimal() and len(frequency) <= 10 and int(frequency)
        return Length(0, duration(int(frequency))) if is_regular else None

    def results(self, start: datetime, end: datetime) -> list[Path]:
        """Of another run over the same dates. The model would overwrite them, or fail."""
        return [*self.history.files(start, end), *filter(os.path.lexists, [self.restart(end)])]

    @property
    def writes_in_background(self) -> bool:
        return self.gchp.is_on("WRITE_RESTART_BY_OSERVER")

    @cached_property
    def reads_yaml_inputs(self) -> bool:
        return self.rc("CAP.rc").is_on("USE_EXTDATA2G")

    @property
    def extdata_name(self) -> str:
        return "extdata.yaml" if self.reads_yaml_inputs else "ExtData.rc"

    @cached_property
    def chemistry(self) -> str:
        """geoschem_config.yml without comments. Its reader takes files that YAML's would not."""
        return re.sub(r"#.*", "", self.text(CHEMISTRY))

    @cached_property
    def _chemistry_keys(self) -> dict[str, str]:
        return nested_keys(self.text_if_any(CHEMISTRY))

    def setting(self, key: str) -> str:
        """Of geoschem_config.yml, by the end of its name, such as optics.input_dir."""
        values = (v for k, v in self._chemistry_keys.items() if f".{k}".endswith(f".{key}"))
        return next(values, "")

    def has_section(self, key: str) -> bool:
        return any(f".{name}".endswith(f".{key}") for name in self._chemistry_keys)

    def is_on(self, key: str) -> bool:
        return self.setting(key).casefold().strip(".") in ("true", "t")

    @property
    def simulation(self) -> str:
        if not (found := re.search(r"(?im)^[ \t]+name[ \t]*:[ \t'\"]*(\w+)", self.chemistry)):
            raise InputError(f"{self.path / CHEMISTRY} gives the simulation no name")
        return found[1]

    @property
    def transported(self) -> list[str]:
        listed = re.search(r"transported_species[ \t]*:((?:\s*-.*)*)", self.chemistry)
        return re.findall(r"(?m)^[ \t]*-[ \t]*['\"]?(\w+)", listed[1]) if listed else []

    @property
    def tomas_bins(self) -> int:
        """0 without TOMAS, which transports a number of particles for each bin."""
        counts = (name for name in self.transported if re.fullmatch(r"NK[0-9]{1,2}", name))
        return max((int(name[2:]) for name in counts), default=0)


def behind_links(path: str) -> str:
    """One step only: the link names the data's folder, whose own links are the site's business."""
    with suppress(OSError, ValueError):  # most are no links
        target = Path(path).readlink()
        folder = os.path.realpath(posixpath.dirname(path))
        return posixpath.normpath(posixpath.join(folder, target))
    return path
