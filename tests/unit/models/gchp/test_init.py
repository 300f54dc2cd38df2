"""`aircask init gchp`, with the image's scripts run by this machine's bash."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from aircask.base.errors import InputError
from aircask.cli import main
from aircask.models.gchp import init as work
from aircask.models.gchp.build import other_releases
from aircask.models.gchp.grid import Grid, Stretch
from aircask.models.gchp.restarts import starting_header
from aircask.models.gchp.rundir import RunDir
from aircask.models.shared import image_files
from click.testing import CliRunner

from tests.standins.gchp import MODEL, SCRIPT, SCRIPTS, write_restart, write_source_tree


@pytest.fixture
def source_tree():
    return write_source_tree


@pytest.fixture
def init(tmp_path, monkeypatch, source_tree):
    """Returns the run directory and what was said. The image is built for whatever is asked."""

    def on_this_machine(image, command, binds, cwd):
        return ["env", f"--chdir={cwd}", f"HOME={tmp_path}", *command]

    monkeypatch.setattr(image_files, "contained", on_this_machine)
    monkeypatch.setattr(work, "contained", on_this_machine)
    monkeypatch.setattr(work, "copy_from_image", lambda image, source, to: source_tree(to))

    def run(options, status=0):
        variants = {"tomas": "".join(re.findall(r"TOMAS(\d+)", options)) or "none", "rrtmg": True}
        mechanism = "carbon" if "carbon" in options else "fullchem"
        document = {"model": MODEL | {"mechanism": mechanism, "variants": variants}}
        manifest = SimpleNamespace(document=document)
        image = SimpleNamespace(path=tmp_path / "x.sif", reference=None, manifest=manifest)
        monkeypatch.setattr(work, "open_image", lambda _: image)
        folder = tmp_path / "run"
        words = ["init", "gchp", str(folder), "--image=x.sif", f"--data={tmp_path}/data"]
        done = CliRunner().invoke(main, [*words, *options.split()], catch_exceptions=False)
        assert (done.exit_code, folder.exists()) == (status, not status), done.stderr
        return RunDir(folder), done.stderr

    return run


@pytest.mark.parametrize(
    ("options", "answers"),
    [
        ("--simulation=carbon", "Carbon, Use all species, MERRA-2 (Recommended)"),
        ("--simulation=carbon --species=co", "Carbon, Use CO only, MERRA-2 (Recommended)"),
        ("--simulation=fullchem --option=complexSOA", "Complex SOA, Complex SOA, MERRA-2"),
        ("--simulation=fullchem --option=complexSOA_SVPOA", "SOA, Complex SOA with semivolatile"),
        ("--meteorology=GEOS-FP", "GEOS-FP, Some processed files, Winds (Recommended)"),
        ("--meteorology=GEOS-FP-raw --advection=derived-winds", "raw files, C720 derived winds"),
        ("--meteorology=GEOS-IT-latlon-raw", "GEOS-IT, 0.5x0.625 raw files"),
    ],
)
def test_each_option_finds_its_line_in_the_menus(init, options, answers):
    rundir, _ = init(options)
    assert answers in (rundir.path / "CreateRunDirLogs/answers.txt").read_text()


def test_the_directory_says_which_release_made_it(init):
    rundir, _ = init("")
    assert not list(other_releases(rundir, (14, 7)))
    assert next(other_releases(rundir, (14, 8))).startswith("14.7.1")


def starting_at_c90(top):
    write_source_tree(top)
    script = top / SCRIPTS / "createRunDir.sh"
    script.write_text(script.read_text().replace("\nresolution=24 ", "\nresolution=90 "))
    assert "resolution=90" in script.read_text()


@pytest.mark.parametrize("source_tree", [starting_at_c90])
def test_the_default_grid_stays_small_with_gchp_14_8(init):
    rundir, _ = init("")
    assert (rundir.resolution, rundir.gchp.text("IM")) == (24, "24")


def test_mass_fluxes_get_a_grid_and_a_layout_that_suit_them(init):
    rundir, _ = init("--meteorology=GEOS-IT --advection=mass-fluxes --ranks-per-node=72")
    assert (rundir.resolution, rundir.cube.flux_resolution) == (30, 180)
    assert (rundir.gchp.text("NX"), rundir.gchp.text("NY")) == ("2", "36")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--advection=mass-fluxes", "MERRA-2 has no mass fluxes"),
        ("--meteorology=GEOS-IT --advection=mass-fluxes --resolution=48", "regridded to C48"),
        ("--meteorology=GEOS-IT --advection=mass-fluxes --stretch 2 1 1", "a stretched grid"),
        ("--meteorology=GEOS-IT --advection=mass-fluxes --ranks-per-node=96", "both divide 30"),
        ("--species=CH4", "needs --simulation carbon"),
        ("--stretch 1 39 -97", "at least 1.0001"),
        ("--stretch 2 -97 39", "TARGET_LAT within 90"),
        ("--stretch nan 39 -97", "at least 1.0001"),
        ("--simulation=fullchem --option=marinePOA", "does not offer marinePOA"),
    ],
)
def test_what_gchp_cannot_run_is_refused(init, options, words):
    assert words in init(options, status=2)[1]


def test_a_choice_that_the_script_never_asked_for_is_refused(init, monkeypatch):
    def older(image, source, top):
        write_source_tree(top)
        script = top / "run/createRunDir.sh"
        script.write_text(script.read_text().replace("choose 'Use a single", ": 'Use a single"))

    monkeypatch.setattr(work, "copy_from_image", older)
    assert "does not offer CH4" in init("--simulation=carbon --species=CH4", status=2)[1]


def test_a_script_that_never_asks_or_ends_is_ended(init, monkeypatch):
    monkeypatch.setattr(work, "SECONDS", 0.1)
    monkeypatch.setattr(work, "WRAPPER", "sleep 600 & sleep 600")
    assert "createRunDir.sh failed" in init("", status=1)[1]


def commands_in(said):
    return re.search(r'(?s)cd "\$\(mktemp.*?mv --backup=numbered \S+ [^\s`]+', said)[0]


def test_a_stretched_grid_gets_the_commands_that_make_its_restart_file(init):
    rundir, said = init("--resolution=60 --stretch 3 39 -97")
    assert Grid(rundir.resolution, rundir.stretch) == Grid(60, Stretch(3, 39, -97))
    assert "\nTARGET_LAT=39.0\n" in (rundir.path / SCRIPT).read_text()
    link = rundir.restart(rundir.read_date())
    source = link.readlink()
    assert source.name.endswith("TransportTracers.20190101_0000z.c90.nc4")
    assert commands_in(said).split(" &&\n  ")[2:] == [
        "gridspec-create gcs 90 -o from",
        "gridspec-create sgcs 60 -s 3.0 -t 39.0 -97.0 -o to",
        "ln -s from/*.tile?.nc to/*.tile?.nc .",
        "ESMF_RegridWeightGen --source from/*_gridspec.nc --destination to/*_gridspec.nc "
        "--method conserve --weight weights.nc",
        "python -m gcpy.regrid_restart_file --stretched-grid --stretch-factor=3.0 "
        f"--target-latitude=39.0 --target-longitude=-97.0 {source} weights.nc {source}",
        f"mv --backup=numbered new_restart_file.nc {link}",
    ]
    write_restart(source, resolution=90)
    with pytest.raises(InputError, match=r"is at C90.*sgcs 60 -s 3\.0 -t 39\.0 -97\.0"):
        starting_header(rundir, rundir.read_date())


def test_check_gives_the_commands_for_a_resolution_that_has_no_file(init, tmp_path):
    write_restart(tmp_path / "mine.nc4")
    rundir, said = init(f"--restart={tmp_path}/mine.nc4")
    assert "GCPy" not in said
    script = rundir.path / SCRIPT
    script.write_text(script.read_text().replace("CS_RES=24", "CS_RES=12"))
    with pytest.raises(InputError, match=r"gcs 24 -o from && gridspec-create gcs 12 -o to"):
        starting_header(RunDir(rundir.path), rundir.read_date())


@pytest.mark.slow
def test_the_commands_with_the_real_gridspec_and_esmf(init, tmp_path):
    """GCPy's own step is played by a copy of a file, without the attributes as at a zero."""
    if not (tools := os.environ.get("AIRCASK_GRIDSPEC")):
        pytest.skip("AIRCASK_GRIDSPEC does not name a conda environment with gridspec and esmf")
    write_restart(tmp_path / "mine.nc4", 1, 8, STRETCH_FACTOR=2.0, TARGET_LAT=-1.5, TARGET_LON=9.0)
    write_restart(tmp_path / "made.nc4", 2, 8)
    rundir, said = init(f"--resolution=8 --stretch 2.5 51.5 0 --restart={tmp_path}/mine.nc4")
    played = f"cp {tmp_path}/made.nc4 new_restart_file.nc &&"
    commands = re.sub(r"python -m gcpy.*", played, commands_in(said))
    path = f"{tools}/bin:{os.environ['PATH']}"
    subprocess.run(["bash", "-c", commands], env={"PATH": path}, check=True)
    assert starting_header(rundir, rundir.read_date()).stretch == Stretch(2.5, 51.5, 0)
    assert len(list(rundir.path.glob("Restarts/regrid.*/weights.nc"))) == 1


class TestUpstreamsOwnScripts:
    """AIRCASK_GCHP_RUN names GEOS-Chem's folder `run`, which has GCHP and shared in it."""

    pytestmark = pytest.mark.slow

    @pytest.fixture
    def source_tree(self):
        if not (folder := os.environ.get("AIRCASK_GCHP_RUN")):
            pytest.skip("AIRCASK_GCHP_RUN does not name GEOS-Chem's folder `run`")

        def write(top):
            shutil.copytree(folder, top / Path(SCRIPTS).parent, symlinks=True)
            (top / "run").symlink_to(SCRIPTS)

        return write

    @staticmethod
    def variables(rundir):
        return (rundir.path / "CreateRunDirLogs/rundir_vars.txt").read_text()

    @pytest.mark.parametrize(
        ("simulation", "extra"),
        [
            *((name, "none") for name in work.SIMULATIONS),
            *(("fullchem", name) for name in work.OPTIONS if name != "standard"),
            *(("carbon", name) for name in work.SPECIES if name != "all"),
        ],
    )
    def test_every_simulation(self, init, simulation, extra):
        option = f"--{'species' if simulation == 'carbon' else 'option'}={extra}"
        rundir, _ = init(f"--simulation={simulation} {option * (extra != 'none')} --days=3")
        assert f"RUNDIR_SIM_EXTRA_OPTION={extra}\n" in self.variables(rundir)
        assert (rundir.simulation, rundir.cap.text("JOB_SGMT")) == (simulation, "00000003 000000")
        assert rundir.restart(rundir.read_date()).is_symlink()

    @pytest.mark.parametrize(
        ("meteorology", "advection"),
        [
            *((name, "winds") for name in work.METEOROLOGIES),
            *((name, "mass-fluxes") for name in work.FLUX_RESOLUTIONS),
            *((name, "derived-winds") for name in ("GEOS-FP", "GEOS-FP-raw")),
        ],
    )
    def test_every_meteorology(self, init, meteorology, advection):
        rundir, _ = init(f"--meteorology={meteorology} --advection={advection}")
        flux = work.FLUX_RESOLUTIONS[meteorology] if advection == "mass-fluxes" else None
        assert rundir.cube.flux_resolution == flux
        met = meteorology.removesuffix("-raw").removesuffix("-latlon").replace("-", "")
        assert re.search(f"RUNDIR_MET=.?{met}", self.variables(rundir))

    def test_a_stretched_grid(self, init):
        rundir, _ = init("--simulation=fullchem --resolution=48 --stretch 4 32 -64")
        assert rundir.gchp.text("GCHP.TARGET_LON") == "-64.0"
        assert re.search(r"(?m)^\s*stretch_fac *= *4.0", (rundir.path / "input.nml").read_text())
