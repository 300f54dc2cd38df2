"""`aircask verify` on aircask-smoke, and on copies of it with one fault each."""

import json
import shutil
import subprocess

import pytest

from tests.support.command import CHECKOUT
from tests.support.jobs import LabJob, toml

pytestmark = pytest.mark.slow

RESUME = {"checkpoint": "smoke.restart.nc", "result": "smoke.nc"}
WORDS = ["--resolution", "25", "--days", "2", "--resume"]
# A step's number chooses the order of its two sweeps. Another order keeps the mass, and passes the
# program's own test of its error.
FAULTS = """
    call get_environment_variable('FAULT', fault)
    shift = 0
    if (fault == 'restart' .and. step == first_step + 1) shift = 1
    if (fault == 'layout') shift = ranks
    if (fault == 'repeat') shift = int(modulo(MPI_Wtime()*1e7_dp, 2.0_dp))
    call MPI_Bcast(shift, 1, MPI_INTEGER, 0, MPI_COMM_WORLD)
    if (step == first_step + options%checkpoint_every + 1) call execute_command_line('sleep 1')
    call advance(state, step + shift)
"""


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """It also pauses after a checkpoint, so that a busy machine sees that one too."""
    folder = shutil.copytree(CHECKOUT / "containers/smoke", tmp_path_factory.mktemp("smoke") / "s")
    shutil.copy(CHECKOUT / "containers/program.mk", folder.parent)
    text = (folder / "main.f90").read_text()
    for old, new in (
        ("    call advance(state, step)\n", FAULTS),
        ("  integer :: step,", "  character(16) :: fault\n  integer :: shift, step,"),
    ):
        assert old in text
        text = text.replace(old, new)
    (folder / "main.f90").write_text(text)
    subprocess.run(["make", "-s", "BUILD=.", "FFLAGS=-O0"], cwd=folder, check=True)
    return folder / "aircask-smoke"


def outcomes(ran):
    assert ran.stdout, ran.stderr
    return {one["name"]: one["status"] for one in json.loads(ran.stdout)["checks"]}


@pytest.mark.parametrize(
    ("fault", "failing"),
    [
        ("restart", ["restart"]),
        ("none", []),
        ("layout", ["layout"]),
        ("repeat", ["repeat", "restart", "layout"]),
    ],
)
def test_a_planted_fault_fails_its_own_check(aircask, image, faulty, tmp_path, fault, failing):
    shutil.copy(faulty, tmp_path / "faulty")
    keys = {"model": "command", "image": str(image), "command": ["./faulty", *WORDS]}
    keys |= {"ranks_per_node": 2, "oversubscribe": True, "env": {"FAULT": fault}, "resume": RESUME}
    (tmp_path / "job.toml").write_text(toml(keys))
    ran = aircask("verify", "job.toml", "--here", "--json", cwd=tmp_path)
    expected = {
        name: "failed" if name in failing else "passed" for name in ("repeat", "restart", "layout")
    }
    assert outcomes(ran) == expected | {"nodes": "not checked"}, ran.stdout + ran.stderr
    assert ran.returncode == bool(failing)


def test_the_smoke_program_passes_through_the_queue_and_on_three_nodes(three_nodes, image):
    job = LabJob(three_nodes, image)
    command = ["aircask-smoke", "--resolution", "96", "--days", "6", "--resume"]
    job.write(model="command", command=command, ranks_per_node=3, oversubscribe=True, resume=RESUME)
    ran = job.aircask("verify", "job.toml", "--into", "v", "--json", timeout=500)
    assert outcomes(ran) == dict.fromkeys(("repeat", "restart", "nodes", "layout"), "passed"), (
        ran.stdout
    )
    sent = (job.folder / "v/verify.json").read_text()
    assert [one["nodes"] for one in json.loads(sent)["checks"]] == [1, 1, 3, 1]
    assert not [word for word in ("scientist", "node1", str(job.folder)) if word in sent]
