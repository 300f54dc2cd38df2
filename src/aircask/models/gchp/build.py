"""Whether the image's GCHP suits a run: its release, how it was compiled, and its species."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from aircask.base.errors import AircaskError, Check, InputError, tolerated
from aircask.base.words import some
from aircask.image.reading import Image
from aircask.models.gchp.rc import read_config, switch
from aircask.models.gchp.rundir import RESTART_KEY, RunDir
from aircask.models.shared.image_files import MODEL_FOLDER, model_of, run_in_image

# The mechanisms that can run each of GEOS-Chem's simulations. Those with none use no mechanism.
MECHANISMS = {
    "fullchem": ("fullchem", "custom"),
    "carbon": ("carbon",),
    "hg": ("Hg",),
    **dict.fromkeys(("transporttracers", "tago3", "aerosol", "metals", "pops"), ()),
}
RETIRED, RETIRED_IN = ("co2", "ch4", "tagco"), (14, 7)

CREATION_LOG, MADE_WITH = "CreateRunDirLogs/rundir_vars.txt", "# Made by aircask with GCHP"
STATEMENTS = (
    (CREATION_LOG, rf"{MADE_WITH} (\d+\.\d+\.\d+)"),
    (CREATION_LOG, r"Commit:.*?(\d+\.\d+\.\d+) release"),
    ("CodeDir/CMakeLists.txt", r"gchp_ctm\s+VERSION\s+(\d+\.\d+\.\d+)"),
)
# What begins a line of a file, and the last release that has it. The oldest come first.
OUTDATED = (
    ("geoschem_config.yml", "debug_printout", "14.1"),
    ("GCHP.rc", "METEOROLOGY_VERTICAL_INDEX_IS_TOP_DOWN", "14.6"),
    ("geoschem_config.yml", "DST1", "14.6"),
)
OLD_FLUX = "UpwardsMassFlux_R4"  # a diagnostic of 14.7 alone

# GCHP reads each species from a variable SPC_NAME of its restart file.
KPP = f"{MODEL_FOLDER}/run/src/GCHP_GridComp/GEOSChem_GridComp/geos-chem/KPP"
IN_THE_SCRIPT, IN_GCHP_RC = "Require_Species_in_Restart", "INITIAL_RESTART_SPECIES_REQUIRED"
BOOTSTRAP = "MAPL_ENABLE_BOOTSTRAP"
MAX_NAMED = 12


def refuse_other_build(
    model: Mapping[str, Any], simulation: str, bins: int = 0, rrtmg: bool = False, apm: bool = False
) -> None:
    """`bins` are those of TOMAS."""
    kind, version = simulation.casefold(), str(model.get("version"))
    if kind not in MECHANISMS and not model.get("changes"):  # the user's changes may bring any
        fault = f"GCHP {version} has no simulation {simulation}"
        if kind not in RETIRED:
            raise InputError(fault, "Correct the name in geoschem_config.yml.")
        if release(version) >= RETIRED_IN:
            raise InputError(fault, "Use `aircask init gchp --simulation carbon --species NAME`.")
    if apm:
        raise InputError("the run uses APM, and aircask has no variant of GCHP for it")
    faults = {}  # by the variant that is needed
    has, variants = model.get("mechanism"), model.get("variants") or {}
    if (suitable := MECHANISMS.get(kind)) and has not in suitable:
        why = f"the simulation is {simulation}, and the image's mechanism is {has}"
        faults[f"mechanism={suitable[0]}"] = why
    wanted, built = str(bins or "none"), str(variants.get("tomas", "none"))
    if kind == "fullchem" and wanted != built:
        faults[f"tomas={wanted}"] = f"the run's TOMAS bins are {wanted}, and the image's {built}"
    if rrtmg and not variants.get("rrtmg"):
        faults["rrtmg=on"] = "the run uses RRTMG, and the image is built without it"
    if faults:
        fix = f"Use `aircask build gchp {' '.join(f'--variant {one}' for one in faults)}`."
        raise InputError("; ".join(faults.values()), fix)


def release(version: str) -> tuple[int, ...]:
    """The first two numbers. Directories serve across the third."""
    return tuple(map(int, re.findall(r"[0-9]{1,9}", version)[:2]))


def other_releases(rundir: RunDir, own: tuple[int, ...]) -> Iterator[str]:
    """Each sign that the directory was made for another release than `own`."""

    def search(name: str, pattern: str) -> re.Match[str] | None:
        with tolerated(InputError, OSError):
            return re.search(pattern, read_config(rundir.path / name))
        return None

    for name, pattern in STATEMENTS:
        if (stated := search(name, pattern)) and release(stated[1]) != own:
            yield f"{stated[1]} (by {name})"
    for name, word, last in OUTDATED:
        if own > release(last) and search(name, rf"(?m)^[ \t-]*{word}\b"):
            yield f"{last} or earlier ({name} has {word})"


def unknown_settings(rundir: RunDir, own: tuple[int, ...]) -> Iterator[tuple[str, str]]:
    """What is switched on, and the release `own` does not have. Each comes with its fix."""
    if own < (14, 8):
        if "gfas" in rundir.hemco.extensions:
            fix = "Use `aircask build gchp --version 14.8.0`, or another inventory of fires."
            yield f"the extension GFAS of {rundir.hemco_name}", fix
        return
    history = rundir.history
    for name in history.names:
        if any(row[0] == OLD_FLUX for row in history.rc.table(f"{name}.fields")):
            yield f"{OLD_FLUX}, which HISTORY.rc has in {name}", "Take _R4 off that name."


def _of_the_mechanism(image: Image | None) -> list[str]:
    """Empty if the image does not tell. GCHP leaves out RR..., which only count reactions."""
    fortran = ""
    with tolerated(AircaskError):
        if image:
            monitor = f"{KPP}/{model_of(image, 'gchp').get('mechanism')}/gckpp_Monitor.F90"
            fortran = run_in_image(image, ["cat", monitor]).stdout
    arrays = re.findall(r"(?s)SPC_NAMES\w* = \(/(.*?)/\)", fortran)
    return [name for name in re.findall(r"'(\w+) *'", "".join(arrays)) if name[:2] != "RR"]


def _demand(rundir: RunDir) -> tuple[str, str] | None:
    """The setting by which a missing species stops the model, and the one that lets it start."""
    is_optional = rundir.gchp.text(RESTART_KEY).startswith("-")
    if rundir.gchp.optional(BOOTSTRAP, switch) is False and not is_optional:
        return f"GCHP.rc has {BOOTSTRAP}: NO", f"{BOOTSTRAP}: YES"
    for source, key, sign in ((rundir.script, IN_THE_SCRIPT, "="), (rundir.gchp, IN_GCHP_RC, ": ")):
        if source and key in source:
            words = f"{source.path.name} has {key}{sign}1", f"{key}{sign}0"
            return words if source.text(key) == "1" else None
    return None


def check_species(
    rundir: RunDir, restart: Path, variables: Collection[str], image: Image | None
) -> Iterator[Check]:
    wanted, demand, unseen = rundir.transported, _demand(rundir), ""
    if demand and MECHANISMS.get(rundir.simulation.casefold()):
        wanted += (others := _of_the_mechanism(image))
        unseen = "" if others else "; the image does not list those that are not transported"
    species = dict.fromkeys(wanted)
    if not (absent := [name for name in species if f"SPC_{name}" not in variables]):
        yield Check("species", "ok", f"the restart file has all {len(species)}{unseen}")
        return
    lack = f"{restart} lacks the species {some(absent, MAX_NAMED)}"
    fix = "Use a restart file of this simulation and release, or set {} and spin them up."
    if demand:
        yield Check("species", "fail", f"{lack}, and {demand[0]}", fix.format(demand[1]))
    elif IN_GCHP_RC not in rundir.gchp:
        detail = f"{lack}, and GCHP demands them where GCHP.rc does not say"
        yield Check("species", "warn", detail, fix.format(f"{IN_GCHP_RC}: 0"))
    else:
        yield Check("species", "ok", f"{lack}, which start from background values")
