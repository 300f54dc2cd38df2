"""A rerun repeats each stage under its own set-up. The views are real, and the ranks stand-ins."""

import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from aircask.base.errors import AircaskError
from aircask.formats.record.differences import with_unknowns
from aircask.formats.record.reader import read_record
from aircask.formats.record.types import as_document
from aircask.job.confined import ask_where_it_runs
from aircask.job.reading import read_job
from aircask.launch.view import stages
from aircask.models.shared.branching import Wishes
from aircask.workflows.branch import Case, make_branches
from aircask.workflows.rerun import finding, start

from tests.standins import cmaq, gchp
from tests.standins.cmaq.alone import Alone
from tests.support.histories import (
    CHEMISTRY,
    DESID,
    ICON,
    after_day,
    cmaq_jobs,
    command_jobs,
    edit,
    gchp_jobs,
)
from tests.support.jobs import toml
from tests.support.reruns import everything, rerun

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ("tcsh", "bc", "/usr/bin/time"))), reason="needs tcsh, bc and time"
)


@pytest.fixture(autouse=True)
def stand_in_image(monkeypatch):
    for module in (finding, start):
        monkeypatch.setattr(module, "open_image", command_jobs().image)


def repeat_cmaq(job):
    return cmaq_jobs(Alone(None, Path(tempfile.mkdtemp()))).submit(job).status


def repeat_gchp(job):
    case = object.__new__(gchp.Case)  # for the names of its files
    case.folder = job.rundir
    return gchp_jobs(case).submit(job).status


def repeated(record, into, run_job, *options):
    done = rerun(record.source, "--into", into, "--image=any", "--yes", "--no-start", *options)
    assert done.exit_code == 0, done.output
    for number in range(1, len(list(into.glob("job*.toml"))) + 1):
        stages.begin(into, number)
        # The batch script does not pass that key on.
        job = read_job(stages.job_file(into, number)).changed(rerun=None)
        assert ask_where_it_runs(run_job, job) == "completed"
    return read_record(into)


def results(record):
    return {file.path: (file.stage, file.sha256) for file in record.files.outputs}


def test_cmaq_days_run_under_the_factor_and_inputs_that_they_had(alone, tmp_path):
    case, jobs = alone.case.edit('"2019-01-02"', '"2019-01-01"'), cmaq_jobs(alone)
    jobs.submit(case.job)
    edit(case.home / DESID, ",1.,", ",2.,")
    (kept := tmp_path / "kept").mkdir()
    shutil.copy(case.home / ICON, kept)
    cmaq.write_header(case.home / ICON, STATE=5)
    record = jobs.submit(case.edit('"2019-01-01"', '"2019-01-02"').job)
    before = everything(case.home)

    refused = rerun(record.source, "--image=any", "--dry-run", "--into", tmp_path / "no")
    assert (refused.exit_code, f"{ICON} has changed" in refused.stderr) == (1, True)
    again = repeated(record, tmp_path / "again", repeat_cmaq, "--data-root", kept)
    assert results(again) == results(record)
    assert everything(case.home) == before
    for file in again.files.outputs:
        assert next(filter(Path.is_file, again.places_of(file))).is_relative_to(tmp_path / "again")


@pytest.fixture
def beyond_tmp():
    """A view has a /tmp of its own."""
    with tempfile.TemporaryDirectory(dir=Path.home()) as folder:
        yield Path(folder)


@pytest.mark.parametrize("place", ["beyond_tmp", pytest.param("tmp_path", marks=pytest.mark.slow)])
def test_a_script_behind_a_link_is_repeated_under_that_name(alone, tmp_path, request, place):
    """A user's script took its year from a part of $cwd."""
    case = alone.case.edit('"2019-01-02"', '"2018-12-31"')
    (link := request.getfixturevalue(place) / "2016base").symlink_to(case.home)
    if place == "beyond_tmp":
        case.edit(" set VRSN ", f' if ( "$cwd" !~ {link}/* ) exit 1\n set VRSN ')
    (rundir := tmp_path / "job").mkdir()
    job = case.job.changed(rundir=rundir, script=link / case.script.relative_to(case.home))
    record = cmaq_jobs(alone).submit(job)
    assert record.status == "completed", record.error
    before = everything(case.home)
    again = repeated(record, tmp_path / "again", repeat_cmaq)
    assert sorted(results(again).values()) == sorted(results(record).values())
    assert everything(case.home) == before


@pytest.mark.slow
def test_a_stage_that_was_cut_short_ends_where_it_did(alone, tmp_path):
    after_day(alone, "2018-12-31", lambda: edit(alone.case.home / DESID, ",1.,", ",2.,"))
    record = cmaq_jobs(alone).submit(alone.case.job)
    assert results(repeated(record, tmp_path / "again", repeat_cmaq)) == results(record)
    other = repeated(record, tmp_path / "other", repeat_cmaq, "--last-set-up")
    assert results(other).keys() == results(record).keys() and results(other) != results(record)

    rerun(record.source, "--into", tmp_path / "early", "--image=any", "--yes", "--no-start")
    with pytest.raises(AircaskError, match="stage 2 of the rerun begins after 2018-12-31"):
        stages.begin(tmp_path / "early", 2)


def test_gchp_segments_run_under_their_own_settings(tmp_path):
    case = gchp.Case(tmp_path / "run", tmp_path / "data", gchp={"segment": "1 day"})
    path, seen = case.folder / CHEMISTRY, []

    def during(segment):
        if not seen:
            seen.append(path.read_text())
            path.write_text(f"{seen[0]}changed: true\n")

    record = gchp_jobs(case, during).submit(case.job)
    again = repeated(record, tmp_path / "again", repeat_gchp)
    assert len(again.stages) == len(record.stages) == 2
    assert results(again) == results(record)
    for stage, text in enumerate([seen[0], path.read_text()]):
        settings = again.at_stage(stage).files.configuration
        assert [file.text for file in settings if file.path == CHEMISTRY] == [text]


@pytest.mark.slow
def test_days_of_an_unknown_set_up_are_refused_by_name(alone, tmp_path):
    case, jobs = alone.case.edit('"2019-01-02"', '"2018-12-31"'), cmaq_jobs(alone)
    jobs.submit(case.job)
    shutil.rmtree(case.home / ".aircask/history")
    record = jobs.submit(case.edit('END_DATE   = "2018-12-31"', 'END_DATE = "2019-01-01"').job)
    refused = rerun(record.source, "--image=any", "--dry-run", "--into", tmp_path / "no")
    assert (refused.exit_code, "stage 1, from the start to 2018-12-31" in refused.stderr) == (
        1,
        True,
    )


@pytest.fixture
def copied(alone, tmp_path):
    """A finished day, and `cp -a` of its directory."""
    cmaq_jobs(alone).submit(alone.case.edit('"2019-01-02"', '"2018-12-31"').job)
    subprocess.run(["cp", "-a", alone.case.home, tmp_path / "copy"], check=True)
    before = everything(alone.case.home)
    yield tmp_path / "copy"
    assert everything(alone.case.home) == before


@pytest.mark.parametrize(
    "fresh",
    [
        "outputs removed",
        *(pytest.param(way, marks=pytest.mark.slow) for way in ("another name", "resume = false")),
    ],
)
def test_a_fresh_run_in_a_copy_has_only_its_own_files_and_days(alone, copied, fresh):
    if fresh == "outputs removed":
        shutil.rmtree(copied / alone.case.outputs.relative_to(alone.case.home))
    elif fresh == "another name":
        edit(copied / "CCTM/scripts/run_cctm.csh", "Test", "Other")
    else:
        edit(copied / "job.toml", "[cmaq]", f"[cmaq]\n{fresh}")
    record = cmaq_jobs(alone).submit(read_job(copied / "job.toml"))
    assert str(alone.case.home) not in record.source.read_text()
    assert (record.status, len(record.files.outputs)) == ("completed", 2)
    assert ([stage.days for stage in record.stages], record.simulated_days) == ([1], 1)


def test_a_copy_that_would_write_the_originals_files_is_refused(alone, copied):
    edit(copied / "config_cmaq.csh", "CMAQ_HOME $cwd", f"CMAQ_HOME {alone.case.home}")
    record = cmaq_jobs(alone).submit(read_job(copied / "job.toml"))
    assert f"this is a copy of {alone.case.home}" in record.error
    assert str(alone.case.home) not in str(record.files.outputs)


def counting_job(folder):
    """Each run adds a line to its checkpoint, so its result shows where it began."""
    folder.mkdir()
    (folder / "count.sh").write_text("$FAULT; echo step >>saved; cp saved result")
    keys = {"model": "command", "image": "a", "nodes": 1, "ranks_per_node": 1}
    resume = {"checkpoint": "saved", "result": "result"}
    (folder / "job.toml").write_text(toml(keys | {"command": ["sh", "count.sh"], "resume": resume}))
    return read_job(folder / "job.toml")


def repeat_command(job):
    return command_jobs().submit(job).status


@pytest.mark.parametrize("first_try", [None, "exit 3", "exit 9"])
def test_a_branch_of_a_command_is_repeated_from_the_checkpoint_it_was_given(tmp_path, first_try):
    parent, jobs = counting_job(tmp_path / "parent"), command_jobs()
    jobs.submit(parent)
    (branch,) = make_branches(parent, [Case(tmp_path / "branch", Wishes())])
    if first_try:  # it fails, or is killed
        with mock.patch.dict(os.environ, FAULT=first_try):
            assert jobs.submit(branch.job).status != "completed"
    assert jobs.warnings(branch.job) == []
    record = jobs.submit(branch.job)
    assert [stage.unknown for stage in record.stages] == [""]

    (tmp_path / "parent/saved").write_text("the parent has gone on\n")
    again = repeated(record, tmp_path / "again", repeat_command)
    assert (tmp_path / "again/result").read_text() == "step\nstep\n"
    assert [one.name for one in with_unknowns(record, again) if one.effect != "none"] == []

    kept = (tmp_path / "branch/.aircask/began-from").rename(tmp_path / "kept")
    repeated(again, tmp_path / "once more", repeat_command)
    assert (tmp_path / "once more/result").read_text() == "step\nstep\n"
    refused = rerun(record.source, "--image=any", "--dry-run", "--into", tmp_path / "no")
    assert (refused.exit_code, "began from a saved that is no" in refused.stderr) == (1, True)
    repeated(record, tmp_path / "third", repeat_command, "--data-root", kept)
    assert (tmp_path / "third/result").read_text() == "step\nstep\n"


@pytest.mark.parametrize("words", [[], ["saved", "result"]])
def test_a_lengthened_branch_is_repeated_without_its_parent(tmp_path, words):
    parent, jobs = counting_job(tmp_path / "parent"), command_jobs()
    jobs.submit(parent)
    wishes = Wishes(settings={"command": json.dumps(["sh", "count.sh", *words])})
    (branch,) = make_branches(parent, [Case(tmp_path / "branch", wishes)])
    jobs.submit(branch.job)
    (tmp_path / "branch/result").unlink()
    (tmp_path / "branch/more.sh").write_text("echo more >>saved; cp saved result")
    record = jobs.submit(branch.job.changed(command=("sh", "more.sh", *words)))
    shutil.rmtree(parent.rundir)

    again = repeated(record, tmp_path / "again", repeat_command)
    assert (tmp_path / "again/result").read_text() == "step\nstep\nmore\n"
    assert (len(again.stages), results(again)) == (2, results(record))
    repeated(record, tmp_path / "last", repeat_command, "--last-set-up")
    assert (tmp_path / "last/result").read_text() == "step\nmore\n"


def test_older_files_that_the_record_lacks_are_there_under_the_last_set_up_too(tmp_path):
    job, jobs = counting_job(tmp_path / "run"), command_jobs()
    (job.rundir / "count.sh").write_text("cat unlisted >>saved; cp saved result")
    (job.rundir / "unlisted").write_text("read\n")
    os.utime(job.rundir / "unlisted", (0, 0))
    jobs.submit(job)
    (job.rundir / "result").unlink()
    repeated(jobs.submit(job), tmp_path / "last", repeat_command, "--last-set-up")
    assert (tmp_path / "last/result").read_text() == "read\n"


def test_a_rerun_that_is_submitted_again_has_not_changed(tmp_path):
    job, jobs = counting_job(tmp_path / "run"), command_jobs()
    jobs.submit(job)
    assert jobs.warnings(job.changed(rerun=1)) == []


def test_the_copy_of_a_private_checkpoint_is_private(tmp_path):
    parent, jobs = counting_job(tmp_path / "parent"), command_jobs()
    jobs.submit(parent)
    (tmp_path / "parent/saved").chmod(0o600)
    (branch,) = make_branches(parent, [Case(tmp_path / "branch", Wishes())])
    jobs.submit(branch.job)
    assert (tmp_path / "branch/.aircask/began-from/saved").stat().st_mode & 0o077 == 0


def test_a_branch_runs_if_its_checkpoint_cannot_be_kept_and_is_repeated_from_the_parents(tmp_path):
    parent, jobs = counting_job(tmp_path / "parent"), command_jobs()
    jobs.submit(parent)
    (branch,) = make_branches(parent, [Case(tmp_path / "branch", Wishes())])
    (tmp_path / "branch/.aircask/began-from").touch()
    record = jobs.submit(branch.job)
    assert (record.status, "cannot keep a copy of saved" in jobs.log) == ("completed", True)
    repeated(record, tmp_path / "again", repeat_command)
    assert (tmp_path / "again/result").read_text() == "step\nstep\n"


def test_a_command_that_went_on_from_a_run_by_hand_is_not_repeated_from_nothing(tmp_path):
    job = counting_job(tmp_path / "run")
    (job.rundir / "saved").write_text("by hand\n")
    record = command_jobs().submit(job)
    refused = rerun(record.source, "--image=any", "--dry-run", "--into", tmp_path / "no")
    assert (refused.exit_code, "run by hand" in refused.stderr) == (1, True)
    repeated(record, tmp_path / "again", repeat_command, "--last-set-up")
    assert (tmp_path / "again/result").read_text() == "step\n"

    # Release 0.1.0 recorded no stages.
    record.source.write_text(json.dumps(as_document(replace(record, stages=[]))))
    warned = rerun(record.source, "--image=any", "--dry-run", "--into", tmp_path / "no")
    assert (warned.exit_code, "first steps ran in earlier jobs" in warned.output) == (0, True)
