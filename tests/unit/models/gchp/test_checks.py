"""What is known of a GCHP job before the queue."""

import os
import re
import shutil
from types import SimpleNamespace

import pytest
from aircask.base.errors import InputError
from aircask.job.reading import filling_instance
from aircask.models.shared.run import binds_for

from tests.standins.gchp import SCRIPT, write_restart
from tests.support.gchp_runs import CHEMISTRY, GCHP, stretch


def test_a_good_case_passes_and_its_script_runs_on_a_copy(case, findings):
    case.edit(SCRIPT, "NX=\n", "NX=\ntouch ran\n")
    before = sorted(case.folder.rglob("*"))
    assert findings() == findings("warn") == ""
    for words in (
        "2019-01-01 to 2019-01-03, in 1 segment",
        "nx = 1, ny = 6",
        "an estimate: 2.9 GB",
    ):
        assert words in findings("ok")
    assert sorted(case.folder.rglob("*")) == before


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        (SCRIPT, "CS_RES=24", "CS_RES=25", "line 7: CS_RES: '25' is not an even number"),
        (SCRIPT, "CS_RES=24", "CS_RES=48", r"c48.nc4 is a link to .* `aircask data --fetch`"),
        (SCRIPT, "CS_RES=24", "CS_RES=60", r"there is no .*20190101_0000z.c60.nc4"),
        (SCRIPT, "00000002 000000", "2 days", "Run_Duration: '2 days' is not YYYYMMDD HHMMSS"),
        (SCRIPT, "00000002 000000", "00000005 000000", r"there is no .*MERRA2.20190104.A1.nc4"),
        (SCRIPT, "=OFF\nSTRETCH_FACTOR=2.0", "=ON\nSTRETCH_FACTOR=1.0", "at least 1.0001"),
        ("cap_restart", "20190101", "20190102", "there are files for 20190101_0000z"),
        ("cap_restart", "20190101", "20190231", "cap_restart: .* day is out of range"),
        ("CAP.rc", "22000101", "20190102", "stops the model on 2019-01-02, before 2019-01-03"),
        ("GCHP.rc", "gchp_restart.nc4", "mine.nc4", "every segment start from mine.nc4"),
        ("GCHP.rc", "IM: 24", "LM: ${RUNDIR_LM}", r"still has its template's \$\{RUNDIR_LM"),
        ("ExtData.rc", "SOURCE 1", "SOURCE", r"ExtData.rc, line 4: SOURCE has 8"),
        (CHEMISTRY, "TransportTracers", "carbon", "carbon, and .* is fullchem.*mechanism=carbon"),
        (CHEMISTRY, "activate: false", "activate: true", "RRTMG.*--variant rrtmg=on"),
    ],
    ids=range(14),
)
def test_a_mistake_is_named(case, findings, name, old, new, words):
    case.edit(name, old, new)
    assert re.search(words, findings())


def test_every_problem_comes_at_once_with_its_fix(case, findings):
    case.write_job(ranks_per_node=4, threads=2).edit(CHEMISTRY, "TransportTracers", "carbon")
    write_restart(case.restart(), resolution=48)
    shutil.rmtree(case.data / "HEMCO")
    (case.folder / "input.nml").unlink()
    lines = findings().split("\n")
    names = ["threads", "layout", "files", "links", "build", "restart", "inputs", "inputs"]
    assert [line.partition(":")[0] for line in lines] == names
    assert all(line.endswith(".") for line in lines)
    assert "is at C48, and the run at C24" in lines[5]


def test_an_absurd_run_is_refused_before_its_files_are_listed(case, findings, monkeypatch):
    monkeypatch.setattr("aircask.models.gchp.data.Inputs.needs", lambda *_: pytest.fail("listed"))
    case.write_job(gchp={"end": "2999-01-01", "segment": "1 hour"})
    assert "more than the limit of 10,000 segments" in findings()


def test_a_folder_that_is_no_run_directory(case, findings):
    (case.folder / "GCHP.rc").unlink()
    assert re.fullmatch(".*has no GCHP.rc.*`aircask init gchp`.", findings())


def test_nx_1_and_ny_30_on_six_tasks_names_both_numbers(case, findings):
    case.edit(SCRIPT, "NXNY=ON\nNX=\nNY=", "NXNY=OFF\nNX=1\nNY=30")
    assert f"{SCRIPT} has NX = 1, NY = 30, which needs 30 ranks, and the job has 6" in findings()
    (case.folder / SCRIPT).unlink()
    case.edit("GCHP.rc", "NY: 96", "NY: 30").edit("CAP.rc", "00000100", "00000002")
    assert "GCHP.rc has NX = 1, NY = 30, which needs 30 ranks, and the job has 6" in findings()
    case.write_job(gchp={"layout": "auto"})
    assert findings() == ""
    case.write_job(gchp={"layout": "2x3"})
    assert "NY is not a multiple of 6" in findings()


def test_a_node_is_filled_as_far_as_the_grid_has_a_layout(case):
    del case.keys["ranks_per_node"]
    job = filling_instance(case.write_job(instance="hpc6a.48xlarge", nodes=3).job)
    assert (job.ranks_per_node, GCHP.lay_out(job, job.ranks)) == (72, {"nx": 6, "ny": 36})


def test_mass_fluxes_restrict_the_grid_and_the_layout(case, findings):
    case.edit("ExtData.rc", "SOURCE 1", "MFXC;MFYC 1 N H - none none M ./MetDir/C180.nc\nSOURCE 1")
    assert "mass fluxes at C180 cannot be regridded to C24" in findings()
    case.edit(SCRIPT, "CS_RES=24", "CS_RES=90")
    with pytest.raises(InputError, match="must both divide 90"):
        GCHP.lay_out(case.job, 96)


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ((2, -45, 170), "^$"),
        ((2, -45, -190), "^$"),
        (
            (3, -45, 170),
            "is stretched 3 times about -45 N, 170 E, and the run is stretched 2 times",
        ),
        ((2, -0.7853982, 2.96706), "about -0.785398 N.*about -45 N.*radians"),
        ((2,), "does not give all of STRETCH_FACTOR, TARGET_LAT, TARGET_LON"),
        ((), "is not stretched, and the run is stretched 2 times"),
    ],
    ids=range(6),
)
def test_stretch_against_the_restart_files_attributes(case, findings, attributes, words):
    stretch(case)
    keys = ("STRETCH_FACTOR", "TARGET_LAT", "TARGET_LON")
    write_restart(case.restart(), **dict(zip(keys, attributes, strict=False)))
    assert re.search(words, findings())


def test_a_restart_file_of_another_date_warns_and_half_of_one_fails(case, findings):
    write_restart(case.restart(), time="2016-07-01 00:00:00")
    assert "holds the state of 2016-07-01, and the run starts 2019-01-01" in findings("warn")
    os.truncate(case.restart(), case.restart().stat().st_size - 1)
    assert "cannot be read as netCDF" in findings()


def test_tomas_needs_the_same_bins(case, findings):
    case.edit(CHEMISTRY, "TransportTracers", "fullchem").edit(CHEMISTRY, "- Two", "- NK15")
    assert "bins are 15, and the image's none" in findings()
    assert "build" not in findings(variants={"tomas": "15"})


def test_leftovers_are_announced(case, findings):
    case.checkpoint().touch()
    case.output(1).touch()
    assert findings() == ""
    assert "gcchem_internal_checkpoint is left over" in findings("warn")
    assert f"such as {case.output(1)}. The job moves it aside" in findings("warn")


def test_a_link_is_bound_or_named(case, findings, tmp_path_factory):
    link, elsewhere = case.folder / "ChemDir", tmp_path_factory.mktemp("elsewhere")
    for target, words in (
        ("/usr/share", "the run needs /usr/share, where the container has the image's own files"),
        ("/no/such/folder", "ChemDir is a link to /no/such/folder, which does not exist"),
        (elsewhere, ""),
    ):
        link.unlink()
        link.symlink_to(target)
        assert words in findings()
    assert any(map(elsewhere.is_relative_to, binds_for(GCHP.paths_to_bind(case.job))))


def test_monthly_means_of_a_short_run(case, findings):
    case.edit(SCRIPT, "Diagnostics=ON", "Diagnostics=OFF")
    assert "stops on 2019-01-03, within a mean of SpeciesConc," in findings("warn")


def test_estimates_warn_and_do_not_refuse(case, findings, monkeypatch):
    case.edit(SCRIPT, "CS_RES=24", "CS_RES=180").edit(CHEMISTRY, "TransportTracers", "fullchem")
    write_restart(case.restart().with_name(case.restart().name.replace("c24", "c180")), 0, 180)
    case.write_job(instance="hpc6a.48xlarge", nodes=1, ranks_per_node=96)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**10))
    assert findings() == ""
    warnings = findings("warn")
    assert "memory: an estimate: 628 GB on each node, and hpc6a.48xlarge has 412 GB" in warnings
    assert "/dev/shm: an upper estimate: 550 GB" in warnings
    assert re.search("disk: an estimate: 43 GB of restart files.* has 10 GB free", warnings)


def test_files_saved_on_windows_give_the_same_findings(case, findings):
    clean = findings("ok")
    for path in (*case.folder.glob("*.rc"), *(case.folder / n for n in (SCRIPT, "cap_restart"))):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert (findings(), findings("ok")) == ("", clean)
    assert "ExtData.rc has a byte-order mark or CR line ends" in findings("warn")


def test_a_fault_that_stops_several_checks_bears_the_name_of_the_first(case, findings):
    (case.folder / "cap_restart").unlink()
    assert [line.partition(":")[0] for line in findings().split("\n")] == ["dates"]
