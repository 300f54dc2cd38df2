"""`aircask init gchp`: a run directory made by GCHP's own scripts, and its job file."""

import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from aircask.base.errors import AircaskError, InputError
from aircask.base.processes import end_group, start_watched
from aircask.image.inside import RUNTIME_FAILURE, contained
from aircask.image.reading import open_image
from aircask.image.runtime import read_runtime, without_runtime_settings
from aircask.models.gchp import script
from aircask.models.gchp.build import CREATION_LOG, MADE_WITH, refuse_other_build
from aircask.models.gchp.dates import DAY, Length, month_of, packed, read_moment, shown
from aircask.models.gchp.grid import FACES, Cube, Grid, Stretch, read_resolution, same_stretch
from aircask.models.gchp.rc import write_config
from aircask.models.gchp.restarts import read_header, regrid_commands
from aircask.models.gchp.rundir import SCRIPT, RunDir
from aircask.models.shared.image_files import MODEL_FOLDER, copy_from_image, model_of
from aircask.models.shared.init_options import JOB_KEYS, read_option, whole
from aircask.models.shared.new_folder import move_into, new_job, refuse_unquotable, refuse_used

SOURCE = Path(MODEL_FOLDER, "run")
DAILY_MEANS = {
    "AutoUpdate_Diagnostics": "ON",
    "Diag_Monthly": 0,
    "Diag_Frequency": "240000",
    "Diag_Duration": "240000",
}
NEW_CONVECTION = datetime(2020, 6, 1)
FIRST_C720 = datetime(2021, 3, 11)

# Each name, and the words by which its line in the menu is known.
SIMULATIONS = {
    "TransportTracers": r"transport ?tracers",
    "fullchem": r"full ?chem",
    "carbon": r"carbon\b",
    "tagO3": r"tag(ged)? ?O3",
}
OPTIONS = {
    "standard": r"standard",
    "benchmark": r"benchmark",
    "complexSOA": r"complex SOA$",
    "complexSOA_SVPOA": r"complex SOA$",
    "marinePOA": r"marine POA",
    "aciduptake": r"acid uptake",
    "TOMAS15": r"TOMAS( with 15 bins)?$",
    "TOMAS40": r"TOMAS( with 40 bins)?$",
    "RRTMG": r"RRTMG",
}
SOA_OPTIONS = OPTIONS | {"complexSOA_SVPOA": r".*semivolatile"}
SPECIES = {"all": r"use all species"} | {
    name: rf"use {name} only" for name in ("CH4", "CO2", "CO", "OCS")
}
SOURCES = {"MERRA-2": r"MERRA-?2", "GEOS-FP": r"GEOS-FP", "GEOS-IT": r"GEOS-IT"}
# Each source in each form of its files.
METEOROLOGIES = {
    "MERRA-2": r".*processed",
    "GEOS-FP": r".*processed",
    "GEOS-FP-raw": r".*\braw",
    "GEOS-IT": r"(?=.*C180).*processed",
    "GEOS-IT-raw": r"(?=.*C180).*\braw",
    "GEOS-IT-latlon": r"0\.5x0\.625 processed",
    "GEOS-IT-latlon-raw": r"0\.5x0\.625 raw",
}
ADVECTIONS = {
    "winds": r"(?!.*(derived|flux)).*winds",
    "mass-fluxes": r"(?!.*derived).*mass fluxes",
    "derived-winds": r".*derived",
}
FLUX_RESOLUTIONS = {"GEOS-FP": 720, "GEOS-FP-raw": 720, "GEOS-IT": 180, "GEOS-IT-raw": 180}
USUAL_CHOICE = r".*\(recommended\)"

MAX_QUESTIONS = 30
SECONDS = 300
WAITING = "aircask is asked:"
# `read` says when the script waits for us. It can send nothing: registration is off, an unknown
# question gets no answer, and the programs that would post one fail.
WRAPPER = f"""
exec 9<&0
read() {{
    [ /dev/stdin -ef /dev/fd/9 ] || {{ builtin read "$@"; return; }}
    printf '\\n%s\\n{WAITING}\\n' "$*"
    builtin read "$@" || exit 1
}}
curl() {{ return 1; }}
wget() {{ return 1; }}
export -f read curl wget
exec bash ./createRunDir.sh "$1"
"""


class NewRunDir:
    """`options` are those of the command."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        days, months, start = options["days"], options["months"], options["start"]
        if days and months:
            raise InputError("both --days and --months give the length", "Leave one out.")
        self.length = Length(0, days * DAY) if days else Length(months or 1)
        self.case = Case(options)
        resolution, stretch = options["resolution"], options["stretch"]
        if resolution is None:
            resolution = "C30" if self.case.flux_resolution else "C24"
        side = read_option("--resolution", resolution, read_resolution)
        self.grid = Grid(side, stretch and Stretch(*stretch))
        self.start = None if start is None else read_option("--start", start, read_moment)
        self.folder = whole(options["folder"])
        self.data = whole(options["data"] or self.folder / "ExtData")
        self.restart = options["restart"] and whole(options["restart"])
        self.job_keys = {key: value for key, value in options.items() if key in JOB_KEYS}
        self.image = open_image(options["image"])

    def make(self) -> list[str]:
        """Returns notes for the user. After a failure the folder is as it was."""
        case, image = self.case, self.image
        refuse_used(self.folder)
        refuse_unquotable(self.data, "GCHP")
        model = model_of(image, "gchp")
        refuse_other_build(model, case.simulation, case.tomas_bins, rrtmg=case.option == "RRTMG")
        cube = Cube(self.grid.resolution, case.flux_resolution)
        cube.refuse_impossible(self.grid.stretch)
        given = read_header(self.restart) if self.restart else None
        job, job_text = new_job("gchp", image, self.folder, self.job_keys, {"segment": "1 month"})
        nodes, ranks = (job.nodes or 1, job.ranks) if job.ranks else (1, FACES)
        layout = cube.choose_layout(ranks)

        # The scripts write into their own tree and quote no path, so they work away from DIR.
        with tempfile.TemporaryDirectory(prefix="aircask-") as name:
            scratch = Path(name).resolve()
            refuse_unquotable(scratch, "GCHP")
            source, made, copy = scratch / "source", scratch / "rundir", scratch / SCRIPT
            copy_from_image(image, str(SOURCE), source)
            self._create((source / "run").resolve(), made)
            _repoint_links(made, source)
            _note_release(made / CREATION_LOG, str(model.get("version")))
            notes = list(self._set_up(RunDir(made), nodes, ranks))
            rundir = RunDir(made)
            notes += self._link_restart(given, rundir)
            # As a job runs it: the script's own choice of NX and NY may not suit mass fluxes.
            write_config(copy, script.script_for(rundir, layout, nodes, rundir.length))
            notes += script.run_script(image, copy, made, [scratch])
            for path, blank in RunDir(made).blanks():
                raise AircaskError(f"the image's createRunDir.sh left {blank} in {path.name}")
            (made / "job.toml").write_text(job_text, encoding="utf-8")
            move_into(made, self.folder)
        return notes

    def _create(self, scripts: Path, target: Path) -> None:
        """`scripts` is the folder of createRunDir.sh, in a writable copy beside `target`."""
        settings = [f"GC_DATA_ROOT={self.data}", "GC_USER_REGISTERED=true"]
        bash = ["env", *settings, "bash", "-c", WRAPPER, "bash", target.name]
        words = contained(self.image.path, bash, [target.parent], scripts)
        with start_watched(words, env=without_runtime_settings(), stdin=subprocess.PIPE) as process:
            watchdog = threading.Timer(SECONDS, end_group, [process])
            watchdog.start()
            try:
                output = self._converse(process, target.parent)
            finally:
                watchdog.cancel()
        if process.returncode == RUNTIME_FAILURE:
            raise read_runtime().explain_failure(self.image.path, output)
        if process.returncode or not (target / "GCHP.rc").is_file():
            raise AircaskError(f"the image's createRunDir.sh failed: {_last_words(output)}")
        for choice in self.case.unasked:  # an older script has made another run than was wanted
            raise InputError(f"this GCHP does not offer {choice} for that run")

    def _converse(self, process: subprocess.Popen[str], parent: Path) -> str:
        """Returns what it printed after its last question."""
        said = [""]
        with suppress(ValueError):  # the watchdog has closed the pipe
            for line in process.stdout or ():
                if line.strip() != WAITING:
                    said[-1] += line
                    continue
                if len(said) > MAX_QUESTIONS:
                    raise _unknown(said[-1])
                print(self.case.answer(said[-1], parent), file=process.stdin, flush=True)
                said.append("")
        return said[-1]

    def _set_up(self, rundir: RunDir, nodes: int, ranks: int) -> Iterator[str]:
        if rundir.script is None:
            raise AircaskError(f"the image's createRunDir.sh made no {SCRIPT}", "Use GCHP 14.")
        start = self.start or rundir.read_date()
        end = self.length.after(start)
        length = self.length if self.length.months else Length.between(start, end)
        # The script refuses a count that has no layout. Each job gives it the real one.
        values = script.values_of(self.grid, length, nodes, ranks)
        if start != month_of(start) or end != month_of(end):
            values |= DAILY_MEANS
            means = "daily means, not monthly ones"
            yield f"the run is not whole months, so its diagnostics are {means}"
        write_config(rundir.script.path, rundir.script.with_values(values))
        write_config(rundir.cap_restart, packed(start) + "\n")
        is_geos_fp = self.case.source == "GEOS-FP"
        if is_geos_fp and start < NEW_CONVECTION < end:
            day = shown(NEW_CONVECTION)
            yield f"GEOS-FP changed its convection on {day}: no segment may span it"
        if is_geos_fp and self.case.advection != "winds" and start < FIRST_C720:
            day = shown(FIRST_C720)
            yield f"GEOS-FP's files at C720 begin on {day}, so the run must start later"

    def _link_restart(self, has: Grid | None, rundir: RunDir) -> Iterator[str]:
        """A file of another grid is linked too, for `aircask data` to fetch and `check` to name."""
        start, wanted, source = rundir.read_date(), self.grid, self.restart
        link = rundir.restart(start)
        final = self.folder / link.relative_to(rundir.path)
        if not has:
            others = link.parent.glob(f"{link.name.rpartition('z.c')[0]}z.c*.nc4")
            stock = {int(one.suffixes[-2][2:]): one for one in others}
            if not stock:
                lack = f"GCHP has no restart file for {shown(start)}"
                yield f"{lack}: put one for {wanted} at {final}"
                return
            has = Grid(min((n for n in stock if n >= wanted.resolution), default=max(stock)), None)
            source = stock[has.resolution].readlink()
        link.unlink(missing_ok=True)
        link.symlink_to(source)
        if has.resolution != wanted.resolution or not same_stretch(has.stretch, wanted.stretch):
            first = "" if source.exists() else "after `aircask data --fetch`, and "
            commands = " &&\n  ".join(regrid_commands(source, has, final, wanted))
            yield (
                f"there is no restart file for {wanted}. Make it from the one for {has}, "
                f"{first}with GCPy's environment active:\n  {commands}"
            )


def _note_release(log: Path, version: str) -> None:
    """createRunDir.sh asks git for it, and an image has no repository."""
    log.parent.mkdir(exist_ok=True)
    with log.open("a") as file:
        print(f"\n{MADE_WITH} {version}", file=file)


def _repoint_links(made: Path, source: Path) -> None:
    """CodeDir then leads to the image's copy, and the sample scripts are the user's to read."""
    for link in filter(Path.is_symlink, made.iterdir()):
        if (target := link.readlink()).is_relative_to(source):
            link.unlink()
            if link.name == "runScriptSamples" and target.is_dir():
                shutil.copytree(target, link, symlinks=True)
            else:
                link.symlink_to(SOURCE / target.relative_to(source))


class Case:
    """What the user has chosen in the menus of createRunDir.sh."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.simulation = _choose("simulation", options["simulation"], SIMULATIONS)
        self.option = _choose("option", options["option"] or "standard", OPTIONS)
        self.meteorology = _choose("meteorology", options["meteorology"], METEOROLOGIES)
        self.advection = _choose("advection", options["advection"], ADVECTIONS)
        self.species = _choose("species", options["species"], SPECIES)
        self.source = next(filter(self.meteorology.startswith, SOURCES))
        self.tomas_bins = int(self.option.removeprefix("TOMAS")) if "TOMAS" in self.option else 0
        has_fluxes = self.advection == "mass-fluxes"
        self.flux_resolution = FLUX_RESOLUTIONS.get(self.meteorology) if has_fluxes else None
        # The choices that take effect only through a menu, until that is answered.
        choices = (self.species, self.advection, self.meteorology)
        self.unasked = [one for one in choices if one not in ("all", "winds", self.source)]

        if self.option != "standard" and self.simulation != "fullchem":
            raise InputError(f"--option {self.option} needs --simulation fullchem")
        if self.species != "all" and self.simulation != "carbon":
            raise InputError(f"--species {self.species} needs --simulation carbon")
        if has_fluxes and not self.flux_resolution:
            fix = f"Choose --meteorology {', '.join(FLUX_RESOLUTIONS)}."
            raise InputError(f"{self.meteorology} has no mass fluxes", fix)
        if self.advection == "derived-winds" and self.source != "GEOS-FP":
            raise InputError("--advection derived-winds needs --meteorology GEOS-FP")

    def answer(self, question: str, parent: Path) -> str:
        """`question` is all that the script has printed since the last answer."""
        if menu := dict(re.findall(r"(?m)^\s*(\d{1,2})\. +(\S.*?)\s*$", question)):
            return self._pick(question, menu)
        for words, reply in (
            (r"where the run directory will be created", str(parent)),
            (r"Enter y to acknowledge", "y"),
            (r"track run directory changes with git|KPP-Standalone.*\(y/n\)", "n"),
            (r"running on the NASA discover cluster", "n"),
        ):
            if re.search(words, question, re.IGNORECASE):
                return reply
        raise _unknown(question)

    def _pick(self, question: str, menu: Mapping[str, str]) -> str:
        """Menus differ between releases, so they are read, not counted."""
        name, wanted = None, USUAL_CHOICE
        for words, choice, patterns in (
            (r"simulation type", self.simulation, SIMULATIONS),
            (r"(simulation|TOMAS) option", self.option, OPTIONS),
            (r"SOA option", self.option, SOA_OPTIONS),
            (r"single advected species", self.species, SPECIES),
            (r"meteorology source", self.source, SOURCES),
            (r"meteorology file(s| type):", self.meteorology, METEOROLOGIES),
            (r"meteorology for advection", self.advection, ADVECTIONS),
        ):
            if re.search(words, question, re.IGNORECASE):
                name, wanted = choice, patterns[choice]
        self.unasked = [one for one in self.unasked if one != name]
        for number, label in menu.items():
            if re.match(wanted, label, re.IGNORECASE):
                return number
        if name:
            offered = "; ".join(menu.values())
            raise InputError(f"this GCHP does not offer {name}", f"It has: {offered}.")
        raise _unknown(question)


def _choose(what: str, given: str, names: Iterable[str]) -> str:
    def plain(name: str) -> str:
        return re.sub(r"[\s_-]", "", name).casefold()

    for name in names:
        if plain(name) == plain(given):
            return name
    raise InputError(f"there is no {what} {given!r:.40}", f"Choose {', '.join(names)}.")


def _unknown(question: str) -> AircaskError:
    fault = f"the image's createRunDir.sh asks what aircask cannot answer: {_last_words(question)}"
    return AircaskError(fault, "Run that script yourself. A job file works with any run directory.")


def _last_words(output: str) -> str:
    return " ".join(re.sub(r"[-=]{9,}", "", output).split())[-400:]
