"""GCHP jobs from `init` and job file to verdict, with a stand-in for the model and its scripts."""

import json
import re
from datetime import datetime
from pathlib import Path

import pytest
from aircask.base.paths import shipped
from aircask.cli import main
from aircask.job.reading import read_job
from aircask.models.gchp.course import Pace
from click.testing import CliRunner

from tests.standins.gchp import (
    SCRIPT,
    Case,
    state_after,
    state_in,
    without_flock,
    write_inputs,
    write_restart,
)
from tests.support.gchp_runs import SIX_RANKS, run_dates
from tests.support.jobs import LabJob, open_to_all


@pytest.fixture
def start(lab, gchp_image):
    def case_and_job(data=None, **keys):
        job = LabJob(lab, gchp_image)
        case = Case(job.folder, data or lab.workdir(), image=str(job.image), **SIX_RANKS | keys)
        open_to_all(job.folder, case.data)
        return case, job

    return case_and_job


def test_from_init_to_two_segments_on_two_nodes_that_abort_at_exit(lab, gchp_image):
    job, data = LabJob(lab, gchp_image), lab.workdir()
    made = job.aircask("init", "gchp", ".", "--image", job.image, "--data-root", data, "--days=2")
    assert made.returncode == 0, made.stderr
    assert job.aircask("check", "job.toml").returncode == 1  # the inputs are not there yet
    write_inputs(data, days=2)
    open_to_all(data)
    job.write(model="gchp", **SIX_RANKS, gchp={"segment": "1 day"})
    (job.folder / "fault.exit").write_text("abort")
    (job.folder / "Restarts/gcchem_internal_checkpoint").write_text("left over")
    script = (job.folder / SCRIPT).read_bytes()

    assert job.submit().wait() == "COMPLETED", job.log
    last = job.folder / "Restarts/GEOSChem.Restart.20190103_0000z.c24.nc4"
    assert state_in(last) == state_after(2)
    assert (job.folder / "gchp_restart.nc4").samefile(last)
    assert (job.folder / SCRIPT).read_bytes() == script
    (aside,) = job.folder.glob("Restarts/set-aside*/*")
    assert aside.read_text() == "left over"
    assert job.log.count("after its work was done and saved, GCHP exited with status 134") == 2
    record = job.record
    assert (record["simulated_days"], record["layout"]) == (2, {"nx": 1, "ny": 6})
    (run,) = json.loads(job.aircask("report", "aircask-run.json", "--json").stdout)["runs"]
    assert (run["status"], run["ranks"], run["simulated_days"]) == ("completed", 6, 2)
    assert lab.leftovers() == []


@pytest.mark.slow
def test_inputs_behind_two_links_are_seen_and_a_hang_at_exit_releases_the_nodes(lab, start):
    case, job = start(gchp={"exit_seconds": 1})
    met = case.data / "GEOS_0.5x0.625/MERRA2/2019"
    elsewhere = met.rename(lab.workdir() / "2019")
    met.symlink_to("/opt/met/2019")
    case.fault("exit").write_text("hang")
    with lab.bind(elsewhere, "/opt/met/2019", hosts=("login", *lab.nodes)):
        assert job.submit().wait() == "COMPLETED", job.log
    assert "GCHP hung, and was ended" in job.log
    assert state_in(case.restart(2)) == state_after(2)
    assert lab.leftovers() == []


def test_an_abort_with_code_0_fails_the_job_with_the_first_error(start):
    case, job = start(nodes=1, ranks_per_node=6)
    case.fault(1).write_text("abort")
    assert job.submit().wait() == "FAILED", job.log
    assert "did not advance cap_restart" in job.log
    assert "Chem_GridCompMod.F90 <negative mixing ratio>" in job.log
    assert not case.restart(2).exists()


@pytest.mark.slow
def test_a_hang_without_a_word_is_ended_on_a_file_system_without_flock(lab, start):
    case, job = start(gchp={"silence_seconds": 20})
    preload = str(without_flock(case.folder))
    case.write_job(env=dict.fromkeys(("LD_PRELOAD", "APPTAINERENV_LD_PRELOAD"), preload))
    case.fault(1).write_text("hang")
    assert job.submit().wait(900) == "FAILED", job.log
    assert re.search("wrote nothing for .* after its step to 2019-01-02, so it was ended", job.log)
    assert state_in(case.output(0)) == state_after(1)
    assert lab.leftovers() == []

    case.write_job(env=case.keys["env"] | {"HDF5_USE_FILE_LOCKING": "TRUE"})
    assert job.submit().wait(900) == "FAILED", job.log
    assert "nf90_open: returned error code (-101) opening gchp_restart.nc4" in job.log


@pytest.mark.slow
def test_a_segment_that_cannot_fit_the_time_limit_is_not_started(lab, start):
    case, job = start(time="00:30:00")
    (case.folder / ".aircask").mkdir()
    Pace(seconds_to_start_and_end=0, seconds_per_day=3600).write(case.job)
    open_to_all(case.folder)
    assert "needs 2 hours to reach a restart file" in job.aircask("check", "job.toml").stdout
    assert job.submit("--force").wait() == "FAILED", job.log
    assert "needs 2 hours to reach a checkpoint, and the time limit is 30 minutes" in job.log
    assert not list(case.folder.glob("gchp.*.log"))


@pytest.mark.parametrize("loss", ["scancel", pytest.param("node", marks=pytest.mark.slow)])
def test_a_second_job_is_refused_and_half_a_checkpoint_is_never_used(lab, start, loss):
    case, job = start(days=4)
    case.edit(SCRIPT, "Midrun_Checkpoint=OFF", "Midrun_Checkpoint=ON").fault(2).write_text("half")
    job.submit()
    lab.wait_for((job.folder / "waiting").exists, "half a checkpoint", timeout=240)
    second = job.aircask("submit", "job.toml")
    assert second.returncode == 1
    assert f"job {job.id}" in second.stdout + second.stderr

    first_day = case.output(0).stat().st_mtime_ns
    case.fault(2).unlink()
    if loss == "node":
        lab.stop_node("node1")
        lab.start_node("node1")
    else:
        lab.run(["scancel", job.id], check=True)
        assert job.wait() == "CANCELLED"
        job.submit()
    assert job.wait(300) == "COMPLETED", job.log
    assert job.record["segments"][-1]["label"] == "2019-01-02 to 2019-01-05"
    assert state_in(case.restart(4)) == state_after(4)
    assert case.output(0).stat().st_mtime_ns == first_day
    assert {case.output(1).name, case.checkpoint(2).name} == set(case.set_aside())


def test_an_mpi_without_remote_windows_is_caught_before_the_model_starts(start):
    case, job = start()
    tcp = (shipped("hooks") / "fabrics/tcp.toml").read_text()
    (case.folder / "fabrics").mkdir()
    (case.folder / "fabrics/tcp.toml").write_text(tcp.replace('osc = "^ucx"', 'osc = "sm"'))
    case.write_job(env={"AIRCASK_CONFIG": str(case.folder)})
    assert job.submit().wait() == "FAILED", job.log
    assert "a remote window" in job.log
    assert "Starting PEs" not in (case.folder / "gchp.20190101_0000z.log").read_text()


def test_init_reads_the_menus_and_sets_the_case(aircask, gchp_image, tmp_path):
    folder, restart = tmp_path / "my run", tmp_path / "mine.nc4"
    write_restart(restart, resolution=48)
    case = ["--simulation=fullchem", "--option=benchmark", "--meteorology=geosfp", "--months=14"]
    case += ["--resolution=48", "--start=2019-07-01", "--restart", restart, "--data", tmp_path]
    shape = ["--nodes=2", "--ranks-per-node=48", "--json"]
    made = aircask("init", "gchp", folder, "--image", gchp_image, *case, *shape)
    assert made.returncode == 0, made.stderr
    assert "GEOS-FP changed its convection on 2020-06-01" in made.stderr

    answers = (folder / "CreateRunDirLogs/answers.txt").read_text()
    assert (
        answers == "Full chemistry, Benchmark, GEOS-FP, Some processed files, Winds (Recommended)\n"
    )
    job = read_job(Path(json.loads(made.stdout)["job"]))
    assert (job.ranks, run_dates(job)) == (96, (datetime(2019, 7, 1), datetime(2020, 9, 1)))
    assert "\nIM: 48\n" in (folder / "GCHP.rc").read_text()
    assert (folder / "Restarts/GEOSChem.Restart.20190701_0000z.c48.nc4").samefile(restart)
    assert (folder / "CodeDir").readlink() == Path("/opt/aircask/model/run")
    assert (folder / "HcoDir").readlink() == tmp_path / "HEMCO"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--simulation=carbon", "--variant mechanism=carbon"),
        ("--ranks-per-node=7", "multiple of 6"),
        ("--start=07/01/2019", "is not a date"),
        ("--data=/a b", "may not quote their paths"),
    ],
)
def test_a_refused_init_leaves_nothing(gchp_image, tmp_path, options, words):
    command = ["init", "gchp", str(tmp_path / "run"), f"--image={gchp_image}", options]
    done = CliRunner().invoke(main, command)
    assert (done.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert words in done.stderr
