"""Reruns that really run. CMAQ and GCHP are stand-ins here, and no model runs."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from aircask.formats.record.reader import read_record

from tests.lab.registry import lab_registry  # noqa: F401
from tests.standins import cmaq, gchp
from tests.support.cmaq_scripts import install
from tests.support.command import AIRCASK
from tests.support.gchp_runs import SIX_RANKS
from tests.support.jobs import RESUME, LabJob, open_to_all, toml
from tests.support.records import names, valid
from tests.support.reruns import RECORD, rerun_job, state, verdict

# ruff: noqa: F811  (fixtures are arguments)


def test_a_study_is_reported_and_one_record_reruns_from_a_registry(lab, lab_registry, image):
    top = lab.workdir()
    sif, study = shutil.copy(image, top / "mpi.sif"), top / "study"
    author = {"cwd": top, "env": {"AIRCASK_CACHE": str(top / "cache")}, "timeout": 300}
    lab.run(["aircask", "push", sif, lab_registry.oras("mpi")], check=True, **author)
    lab.run(["aircask", "study", "smoke", study, "--image", sif], check=True, **author)
    lab.run(["sh", study / "submit-all.sh"], check=True, **author)
    lab.wait_for(lambda: not lab.run(["squeue", "--noheader"]).stdout, "the study", timeout=400)
    report = json.loads(lab.run(["aircask", "report", study, "--json"], **author).stdout)
    records = {path: valid(path) for path in sorted(study.glob(f"*/{RECORD}"))}
    assert len(records) == len(list(study.glob("*.toml"))) > 1
    assert [run["status"] for run in report["runs"]] == ["completed"] * len(records)

    record = next(path for path, keys in records.items() if keys["nodes"] == 2)
    assert "smoke.nc" in names(records[record], "outputs")
    data = lab.workdir()
    options = record.with_name("options.txt").rename(data / "options.txt")
    sif.unlink()
    reader = {"env": {"AIRCASK_CACHE": str(lab.workdir())}, "timeout": 300}
    job, result = rerun_job(lab, image, record, "--nodes=1", "--data-root", data, **reader)
    assert {"nodes", "ranks", "fabric"} <= {one["name"] for one in result["differences"]}
    assert job.record["nodes"] == 1 and job.record["rerun_of"]
    assert job.record["image"]["reference"].startswith(lab_registry.oras("mpi"))
    assert job.record["image"]["path"].startswith(reader["env"]["AIRCASK_CACHE"])
    assert verdict(job, job.folder.parent / "paper.json") == "identical"

    options.write_text(options.read_text().replace("48", "24"))
    refused = job.aircask("rerun", record, "--yes", "--data-root", data, **reader)
    assert (refused.returncode, "options.txt has changed" in refused.stderr) == (1, True)
    assert not (job.folder / "rerun").exists()


@pytest.mark.slow
def test_a_commands_branch_is_repeated_after_its_parent_has_gone_on(aircask, image, tmp_path):
    (parent := tmp_path / "parent").mkdir()
    command = ["sh", "-c", "echo step >>saved; cp saved result"]
    keys = {"model": "command", "image": str(image), "command": command, "resume": RESUME}
    (parent / "job.toml").write_text(toml(keys | {"nodes": 1, "ranks_per_node": 1}))

    def succeed(*words):
        done = aircask(*words, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    succeed("submit", "parent/job.toml", "--here")
    succeed("branch", "parent", "branch")
    succeed("submit", "branch/job.toml", "--here")
    (parent / "saved").write_text("later\n")
    for original, again in (("branch", "second"), ("second", "third")):
        succeed("rerun", original, "--yes", "--here", "--into", again)
        assert (tmp_path / again / "result").read_text() == "step\nstep\n"
    assert "The set-up is the same" in succeed("compare", "branch", "second")


@pytest.mark.slow
def test_a_local_run_is_repeated_locally(aircask, image, tmp_path):
    (tmp_path / "bin").mkdir()
    program = tmp_path / "bin/mine"
    program.write_text('#!/bin/sh\n{ cat "$1" -; echo "$OMP_STACKSIZE"; } >"$2"; echo said\n')
    program.chmod(0o755)
    (run := tmp_path / "run").mkdir()
    (run / "in").write_text("in\n")
    env = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
    env |= {"OMP_STACKSIZE": "8M", "PATH": f"{program.parent}:{os.environ['PATH']}"}
    command = [*AIRCASK, "run", image, "-n1", "--", "mine", "in", run / "out"]
    (run / "piped").write_text("piped\n")
    with (run / "piped").open() as piped:
        subprocess.run(command, cwd=run, env=env, stdin=piped, check=True)
    assert names(valid(run / RECORD), "inputs") == ["piped", str(program), "in"]
    written = (run / "out").stat()

    done = aircask("rerun", run / RECORD, "--json", cwd=tmp_path, input="y\n")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["verdict"] == "identical"
    assert (tmp_path / "rerun/out").read_text() == "in\npiped\n8M\n"
    assert (run / "out").stat().st_mtime_ns == written.st_mtime_ns


@pytest.mark.slow
def test_cmaq_reruns_on_other_ranks_with_its_data_elsewhere(lab, image, tmp_path):
    standin, data = cmaq.make_image(image, tmp_path), lab.workdir()
    first = LabJob(lab, standin)
    case = cmaq.Case(first.folder, inputs=data / "then", image=str(first.image))
    case.edit("${CMAQ_DATA}/inputs", str(case.inputs))
    open_to_all(first.folder, data)
    assert first.submit().wait(300) == "COMPLETED", first.log
    record, moved = first.folder / RECORD, case.inputs.rename(data / "now")

    job, _ = rerun_job(lab, standin, record, "--nodes=1", "--data-root", moved)
    assert job.record["ranks"] == 2
    assert verdict(job, record, "--exclude=*_CONC_*") == "identical"  # the stand-in's is text

    # A script that would write elsewhere, by a path that the record lacks.
    keys = valid(record)
    assert keys["workdir"] == str(first.folder)  # not the script's folder, where it launches
    script = keys["files"]["configuration"][0]
    script["text"] = script["text"].replace("OUTDIR  ${CMAQ_DATA}", "OUTDIR $THEN/data")
    record.write_text(json.dumps(keys))
    options = ["--yes", "--data-root", moved]
    refused = job.aircask("rerun", record, *options, env={"THEN": str(lab.workdir())})
    assert (refused.returncode, "outside its directory" in refused.stderr) == (1, True)


@pytest.mark.slow
def test_gchp_reruns_from_its_first_day(lab, image, tmp_path):
    standin, data = gchp.make_image(image, tmp_path), lab.workdir()
    first = LabJob(lab, standin)
    keys = SIX_RANKS | {"image": str(first.image), "gchp": {"segment": "1 day"}}
    case = gchp.Case(first.folder, data / "then", **keys)
    open_to_all(first.folder, data)
    assert first.submit().wait(300) == "COMPLETED", first.log
    record, moved = first.folder / RECORD, case.data.rename(data / "now")

    job, _ = rerun_job(lab, standin, record, "--nodes=1", "--ranks=6", "--data-root", moved)
    assert gchp.state_in(job.folder / case.restart(2).relative_to(case.folder)) == gchp.state_after(
        2
    )
    assert (job.folder / "MetDir").is_symlink()
    assert verdict(job, record) == "identical"


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_a_users_cmaq_script_is_repeated_beside_its_results(real, sources, lab, image, tmp_path):
    variants = {"deposition": real.deposition}
    model = {"version": real.version, "mechanism": real.mechanism, "variants": variants}
    standin = cmaq.make_image(image, tmp_path, **model)
    first = LabJob(lab, standin)
    script, days = install(real, sources, first)
    assert first.submit().wait(900) == "COMPLETED", first.log
    tops = [first.folder, *(Path(top).resolve() for top in real.elsewhere)]
    before = list(map(state, tops))

    job, _ = rerun_job(lab, standin, first.folder / RECORD, timeout=600)
    assert list(map(state, tops)) == before
    again = read_record(job.folder)
    assert len([path for path in sums(again) if "CGRID" in path]) == len(days)
    assert sums(again) == sums(read_record(first.folder))
    assert all(
        next(filter(Path.is_file, again.places_of(file))).is_relative_to(job.folder)
        for file in again.files.outputs
    )
    assert next(job.folder.rglob(script.name)).read_bytes() == script.read_bytes()


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_two_stages_are_queued_by_hand_and_one_is_requeued(lab, image, tmp_path):
    first = LabJob(lab, cmaq.make_image(image, tmp_path))
    case = cmaq.Case(first.folder, image=str(first.image), nodes=2, ranks_per_node=1)
    case.write_job(cmaq={"layout": "2x1"}).edit('"2019-01-01"', '"2018-12-31"')
    open_to_all(first.folder)
    assert first.submit(timeout=600).wait(600) == "COMPLETED", first.log
    case.edit('END_DATE   = "2018-12-31"', 'END_DATE = "2019-01-01"')
    case.write_job(nodes=1, ranks_per_node=2)
    assert first.submit(timeout=600).wait(600) == "COMPLETED", first.log
    again = LabJob(lab, first.image, lab.workdir() / "again")
    written = first.aircask(
        "rerun", ".", "--yes", "--no-start", "--into", again.folder, timeout=600
    )
    assert written.returncode == 0, written.stderr
    before = state(first.folder)

    scripts = again.folder / "CCTM/scripts"
    (fault := scripts / "fault.2019001").write_text("wait")
    again.submit(timeout=600)
    lab.wait_for((scripts / "waiting").exists, "the second stage", timeout=900)
    fault.unlink()
    lab.run(["scontrol", "requeue", again.id], check=True)
    assert again.wait(900) == "COMPLETED", again.log
    assert state(first.folder) == before
    record = read_record(again.folder)
    assert sums(record) == sums(read_record(first.folder))
    assert [stage.job["nodes"] for stage in record.stages] == [2, 1] and len(record.attempts) == 2


def sums(record):
    return {file.path: file.sha256 for file in record.files.outputs}
