"""The lab is what the other tests take it for."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.lab.cluster import Cluster
from tests.lab.fixtures import started
from tests.lab.software import CHECKOUT


def on_nodes(lab, script):
    """What a shell script prints on each node, in the nodes' order."""
    output = lab.run(["srun", "-N2", "--label", "sh", "-c", script], check=True).stdout
    return [line.partition(": ")[2] for line in sorted(output.splitlines())]


def test_two_nodes_answer_an_ordinary_user(lab):
    assert on_nodes(lab, "echo $(hostname) $(id -un)") == ["node1 scientist", "node2 scientist"]
    assert lab.run(["hostname"]).stdout == "login\n"
    assert int(lab.run(["id", "-u"]).stdout) > 0


@pytest.fixture
def private_site():
    lines = ["PrivateData=jobs", "KillWait=7", "PartitionName=DEFAULT MaxTime=9"]
    yield from started(Cluster(nodes=5, slurm_conf=lines))


def test_a_site_has_its_own_size_and_settings_and_two_users(private_site):
    lab = private_site
    assert lab.run(["sinfo", "--noheader", "--format=%D %l"]).stdout == "5 9:00\n"
    assert "= 7 sec" in lab.run(["sh", "-c", "scontrol show config | grep KillWait"]).stdout
    lab.run(["sbatch", "--hold", "--wrap=true"], user="colleague", check=True)
    owners = ["squeue", "--noheader", "--format=%u"]
    assert (lab.run(owners, user="colleague").stdout, lab.run(owners).stdout) == ("colleague\n", "")


def test_commands_get_their_folder_environment_and_input(lab):
    folder = lab.workdir()
    script = 'cat > file; echo "$WORDS"; exit 3'
    done = lab.run(["sh", "-c", script], cwd=folder, env={"WORDS": "a  $b"}, input="text")
    assert (done.returncode, done.stdout) == (3, "a  $b\n")
    assert (folder / "file").read_text() == "text"


def test_signals_reach_the_command(lab):
    process = lab.popen(["sh", "-c", "trap 'exit 7' TERM; echo; while sleep 0.05; do :; done"])
    process.stdout.readline()
    process.terminate()
    assert process.wait() == 7


def test_private_files_can_be_shared(lab, tmp_path):
    (tmp_path / "secret").write_text("text")
    (tmp_path / "secret").chmod(0o600)
    paths = [lab.share(tmp_path / "secret"), lab.share(tmp_path) / "secret"]
    assert lab.run(["cat", *paths], host="node2").stdout == "texttext"
    assert (tmp_path / "secret").stat().st_mode & 0o777 == 0o600


def test_nodes_run_the_checkouts_source(lab):
    script = "import aircask, pydantic; print(aircask.__file__)"
    done = lab.run(["srun", lab.python, "-c", script], check=True)
    assert Path(done.stdout.strip()).is_relative_to(CHECKOUT / "src")


def test_mpi_runs_across_the_nodes(lab, image):
    launch = ["srun", "-N2", "--mpi=pmix", "apptainer", "exec", lab.share(image)]
    lab.run([*launch, "aircask-probe", "--hello"], check=True)
    assert lab.leftovers() == []


def test_jobs_that_share_a_node_get_their_own_cpus(lab):
    if lab.cpus < 2:
        pytest.skip("this machine has one CPU")
    script = "grep Cpus_allowed_list /proc/self/status; cat"
    jobs = [lab.popen(["srun", "-n1", "-w", "node1", "sh", "-c", script]) for _ in range(2)]
    first, second = (int(job.stdout.readline().split()[1]) for job in jobs)
    for job in jobs:
        job.communicate()
    assert first != second


@pytest.mark.parametrize("host", ["login", "node1", "node2"])
def test_there_is_no_route_out(lab, host):
    routes = lab.run(["ip", "route"], host=host).stdout
    assert [route.split()[0] for route in routes.splitlines()] == ["10.77.0.0/24"]
    assert "default" not in lab.run(["ip", "-6", "route"], host=host).stdout


def test_alterations_come_and_go(lab):
    def site():
        def works(script):
            return lab.run(["sh", "-c", script], host="node1").returncode == 0

        return {
            "pmix": works("srun --mpi=list 2>&1 | grep pmix"),
            "fuse": works("true < /dev/fuse"),
            "python": works("python3 -c pass"),
            "one interface": not works("test -e /sys/class/net/eth1"),
        }

    before = site()
    assert before["pmix"] and before["fuse"] and before["one interface"]
    with lab.altered(pmix=False, fuse=False, bare_nodes=True, second_interface=True):
        assert not any(site().values())
        assert on_nodes(lab, "lstopo --version || aircask --version | cut -c-7") == ["aircask"] * 2
    assert site() == before


def test_one_node_can_have_files_of_its_own(lab, tmp_path):
    (tmp_path / "file").write_text("odd")
    script = "cat /etc/odd/new || echo absent"
    with lab.bind(tmp_path / "file", "/etc/odd/new", hosts="node2"):
        assert on_nodes(lab, script) == ["absent", "odd"]
        assert not Path("/etc/odd").exists()
    assert on_nodes(lab, script) == ["absent", "absent"]
    assert lab.leftovers() == []


def test_a_lost_node_requeues_its_job_and_comes_back_clean(lab):
    folder = lab.workdir()
    script = "mkdir /tmp/f /dev/shm/g; touch started; exec sleep 99"
    submit = ["sbatch", "--parsable", "--requeue", "-w", "node2", "--wrap", script]
    job = lab.run(submit, cwd=folder, check=True).stdout.strip()
    lab.wait_for((folder / "started").exists, "the job to start")
    leftovers = lab.leftovers(grace=0)
    assert {"node2: file /tmp/f", "node2: file /dev/shm/g"} < set(leftovers)
    assert any(thing.startswith("node2: process") for thing in leftovers)

    lab.stop_node("node2")
    assert lab.leftovers() == []
    lab.start_node("node2")
    assert "Restarts=1" in lab.run(["scontrol", "show", "job", job]).stdout
    lab.run(["scancel", job], check=True)
    lab.wait_idle()
    assert on_nodes(lab, "hostname") == ["node1", "node2"]


BAD_NEIGHBOURS = """
pytest_plugins = ["tests.lab.fixtures"]

def test_that_hangs(lab):
    lab.stop_node("node2")
    lab.run(["sbatch", "--wrap=sleep 600"], check=True)
    lab.popen(["sleep", "600"], root=True)
    lab.run(["salloc", "--overcommit", "sleep", "600"], timeout=0.5)

def test_after_it(lab):
    assert lab.run(["squeue", "--noheader"], check=True).stdout == ""
    assert lab.run(["pgrep", "sleep"]).stdout == ""
    assert lab.leftovers() == []
    lab.run(["srun", "--nodes=2", "--exclusive", "true"], check=True)
"""


def test_a_failing_test_leaves_the_lab_clean_for_the_next(lab, tmp_path):
    (tmp_path / "test_two.py").write_text(BAD_NEIGHBOURS)
    command = [sys.executable, "-m", "pytest", "-rfpE", f"--rootdir={tmp_path}", tmp_path]
    said = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True).stdout
    assert "TimeoutExpired" in said, said
    assert "1 failed, 1 passed in" in said, said


def pid_namespaces():
    found = set()
    for link in Path("/proc").glob("[0-9]*/ns/pid"):
        with suppress(OSError):
            found.add(os.fspath(link.readlink()))
    return found


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_second_lab_leaves_nothing_behind(lab, ending):
    show = "readlink /proc/self/ns/pid"
    script = f"echo $HOME $({show}) $(srun -N2 {show}); srun -N2 sleep 99"
    command = [sys.executable, "-m", "tests.lab", "--", "sh", "-c", script]
    with subprocess.Popen(command, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True) as owner:
        home, *namespaces = owner.stdout.readline().split()
        running = set(namespaces) & pid_namespaces()
        owner.send_signal(ending)
    assert len(running) == 3
    lab.wait_for(lambda: not running & pid_namespaces(), "the other lab's processes to end")
    lab.wait_for(lambda: not Path(home).parent.exists(), "the other lab's folder to go")
