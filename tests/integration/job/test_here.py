"""`aircask submit --here`: on a machine without a scheduler, and in the user's own batch script."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from aircask.base.processes import living
from aircask.image.runtime import locate_apptainer

from tests.support.command import AIRCASK
from tests.support.jobs import RESUME, LabJob, toml

# The first segment reaches a checkpoint, and the second waits for `go`.
STEPS = """
[ -e saved ] || { echo 1 > saved; exit; }
[ -e go ] || { echo $$ > rank.part; mv rank.part rank; exec sleep 600; }
echo "$GREETING $FROM_SETUP" > result
"""
KEYS = {
    "model": "command",
    "command": ["sh", "steps.sh"],
    "ranks_per_node": 1,
    "time": "1:00",
    "setup": ["export FROM_SETUP=$(echo world)"],
    "env": {"GREETING": "hello"},
    "resume": RESUME,
    "slurm": {"partition": "none-such"},
}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture
def folder(tmp_path, image):
    (tmp_path / "steps.sh").write_text(STEPS)
    (tmp_path / "job.toml").write_text(toml({"image": str(image), **KEYS}))
    return tmp_path


def record_in(folder):
    return json.loads((folder / "aircask-run.json").read_text())


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)]
)
def test_a_job_that_is_ended_leaves_nothing_running_and_goes_on(aircask, folder, number):
    submit = ["submit", "job.toml", "--here"]
    how = {"cwd": folder, "process_group": 0, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*AIRCASK, *submit], **how) as first:
        wait_for((folder / "rank").exists)
        refused = aircask(*submit, cwd=folder)
        os.killpg(first.pid, number)  # as a terminal does
        assert first.communicate()[1].count("the debug log is") == 1
    assert (refused.returncode, "is using" in refused.stdout) == (1, True)
    assert first.returncode == {signal.SIGINT: 130, signal.SIGKILL: -9}[number]
    wait_for(lambda: not living(int((folder / "rank").read_text())))
    assert record_in(folder)["status"] == "incomplete"

    (folder / "go").touch()
    again = aircask(*submit, "--json", cwd=folder)
    assert (again.returncode, json.loads(again.stdout)["exit_code"]) == (0, 0), again.stderr
    assert (folder / "result").read_text() == "hello world\n"
    record = record_in(folder)
    assert (record["status"], len(record["segments"])) == ("completed", 1)
    assert (record["job"]["setup"], record["job"]["env"]) == (KEYS["setup"], KEYS["env"])


def test_a_failed_job_names_one_debug_log_which_has_the_launch(aircask, folder):
    (folder / "steps.sh").write_text("exit 3")
    said = aircask("submit", "job.toml", "--here", cwd=folder)
    (log,) = re.findall("the debug log is (.*)", said.stderr)
    assert (said.returncode, " run " in Path(log).read_text().partition("\n")[0]) == (3, True)


def test_without_a_scheduler_submit_names_the_way(aircask, folder):
    bare = {"PATH": "/nowhere", "AIRCASK_APPTAINER": str(locate_apptainer())}
    said = aircask("submit", "job.toml", cwd=folder, env=bare)
    assert (said.returncode, "job.toml --here" in said.stderr) == (1, True), said.stderr
    assert not list(folder.glob("job.s*"))


def test_more_nodes_than_are_here_are_refused(aircask, folder, image):
    (folder / "job.toml").write_text(toml({"image": str(image), **KEYS, "nodes": 2}))
    said = aircask("submit", "job.toml", "--here", cwd=folder)
    assert (said.returncode, "this machine alone" in said.stderr) == (2, True)


@pytest.mark.slow
def test_a_job_is_repeated_here(lab, image):
    job = LabJob(lab, image)
    job.write(model="command", command=["aircask-smoke"], nodes=2, ranks_per_node=1)
    assert job.submit().wait() == "COMPLETED", job.log
    into = lab.workdir()
    again = job.aircask("rerun", ".", "--into", into, "--here", "--yes", "--json", timeout=300)
    assert json.loads(again.stdout)["verdict"] == "identical", again.stderr
    assert (record_in(into)["nodes"], record_in(into)["ranks"]) == (1, 2)
