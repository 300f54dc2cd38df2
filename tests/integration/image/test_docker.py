"""The guide to Docker, with a daemon of the test's own. The models are stand-ins."""

import json
import re
import subprocess

import pytest

from tests.docs.reader import Reader
from tests.lab.docker import DockerMachine
from tests.lab.fixtures import started
from tests.standins import cmaq, gchp
from tests.standins.images import unpack
from tests.support.jobs import open_to_all

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def machine():
    yield from started(DockerMachine())


@pytest.fixture(scope="module")
def reader(machine, aircask, tmp_path_factory):
    """One who has followed the guide up to the models."""
    folder = tmp_path_factory.mktemp("docker")
    options = ["--stack=debian", "--base=bootstrap", "--engine=buildah", "--json"]
    built = aircask("build", "mpi", *options, "-o", folder / "mpi.sif", timeout=1500)
    assert built.returncode == 0, built.stderr
    name, archive = json.loads(built.stdout)["oci_image"], machine.workdir() / "mpi.tar"
    subprocess.run(["buildah", "push", "--quiet", name, f"docker-archive:{archive}"], check=True)
    loaded = machine.run(["docker", "load", "-q", "-i", archive], timeout=300, check=True)
    machine.run(["docker", "tag", loaded.stdout.split()[-1], "aircask-mpi"], check=True)
    reader = Reader(machine, folder / "mpi.sif")
    reader.follow("docker.md")
    return reader


def import_standin(reader, model, folder):
    """Its files, with the real image's settings."""
    machine, sif = reader.lab, model.make_image((reader.folder / "mpi.sif").resolve(), folder)
    tree, archive = folder / "tree", machine.workdir() / "standin.tar"
    unpack(sif, tree)
    subprocess.run(["tar", "-C", tree, "-cf", archive, "."], check=True)
    (real,) = json.loads(machine.run(["docker", "inspect", "aircask-mpi"]).stdout)
    changes = [f"ENTRYPOINT {json.dumps(real['Config']['Entrypoint'])}"]
    changes += [f"ENV {variable}" for variable in real["Config"]["Env"]]
    options = [f"--change={change}" for change in changes]
    machine.run(["docker", "import", *options, archive, sif.stem], timeout=300, check=True)
    return sif.stem


def test_the_program_sees_no_other_file_and_a_stop_ends_it(reader):
    machine, inside = reader.lab, ["./inside", "--name=one", "aircask-mpi"]
    assert machine.run([*inside, "ls", machine.home], cwd=reader.folder).returncode
    waits = ["mpirun", "-n", 2, "sh", "-c", "echo ready; sleep 600"]
    process = machine.popen([*inside, *waits], cwd=reader.folder)
    assert [process.stdout.readline() for _ in range(2)] == ["ready\n"] * 2
    process.terminate()
    process.communicate(timeout=60)
    machine.wait_for(lambda: "process" not in str(machine.leftovers(grace=0)), "the ranks to end")


def test_a_stand_in_for_gchp_runs_in_the_users_run_directory(reader, tmp_path):
    machine, name = reader.lab, import_standin(reader, gchp, tmp_path)
    case = gchp.Case(machine.workdir(), machine.workdir())
    for old, new in (("TOTAL_CORES=96", 6), ("NUM_NODES=2", 1), ("NUM_CORES_PER_NODE=48", 6)):
        case.edit(gchp.SCRIPT, old, f"{old.partition('=')[0]}={new}")
    open_to_all(case.folder, case.data)
    inside = f"{reader.folder}/inside --volume {case.data}:{case.data}:ro {name}"
    script = f"source {gchp.SCRIPT}; ln -sf {case.restart()} gchp_restart.nc4; "
    script += f"{inside} mpirun --oversubscribe -n 6 gchp"
    machine.run(["bash", "-c", script], cwd=case.folder, timeout=300, check=True)
    assert gchp.state_in(case.checkpoint()) == gchp.state_after(2)
    assert case.checkpoint().stat().st_uid == machine.uid


def test_a_stand_in_for_cmaq_runs_from_the_users_script(reader, tmp_path):
    machine, name = reader.lab, import_standin(reader, cmaq, tmp_path)
    case = cmaq.Case(machine.workdir(), inputs=machine.workdir())
    text = re.sub(r"(?m)^.*module.*\n", "", case.script.read_text())
    text = re.sub(r"(set BLD +=).*", r"\1 /opt/aircask/model/BLD", text)
    case.script.write_text(re.sub(r"(?s)mpirun .*? -np", "mpirun --oversubscribe -np", text))
    open_to_all(case.home, case.inputs)
    inside = [reader.folder / "inside", f"--volume={case.inputs}:{case.inputs}:ro", name]
    script = "cd CCTM/scripts && tcsh run_cctm.csh"
    ran = machine.run([*inside, "sh", "-c", script], cwd=case.home, timeout=300, check=True)
    assert case.cgrid(20190101).exists(), ran.stdout + ran.stderr
    assert case.state(20190101) == cmaq.unbroken_state(2)
    assert case.cgrid(20190101).stat().st_uid == machine.uid
