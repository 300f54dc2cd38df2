"""What only an allocation can show: shapes, odd nodes, other Slurms, and cancelled jobs."""

import json
import os
import shlex
import subprocess
from itertools import groupby
from pathlib import Path

import pytest

from tests.support.command import CHECKOUT

BOTH_NODES = ("--nodes=2", "--exclusive")
WHERE = 'echo "$SLURMD_NODENAME $(taskset -cp $$ | cut -d: -f2) $OMP_NUM_THREADS"'

two_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")


class Job:
    def __init__(self, lab, image):
        self.lab, self.image, self.folder = lab, lab.share(image), lab.workdir()

    def run(self, *words, allocate=BOTH_NODES, env=None, before=()):
        argv = ["salloc", "--quiet", *allocate, *before, "aircask", "run", self.image, *words]
        return self.lab.run(argv, cwd=self.folder, env=env, timeout=120)

    def places(self, *options, **how):
        ran = self.run(*options, "--", "sh", "-c", WHERE, **how)
        assert ran.returncode == 0, ran.stderr
        return sorted(tuple(line.split()) for line in ran.stdout.splitlines())

    def submit(self, script):
        """Returns the job's id once both ranks have printed `ready`."""
        command = ["aircask", "run", str(self.image), "-n", "2", "--", "sh", "-c", script]
        wrap = f"--wrap=exec {shlex.join(command)}"
        argv = ["sbatch", "--parsable", *BOTH_NODES, "--output=log", wrap]
        job_id = self.lab.run(argv, cwd=self.folder, check=True).stdout.strip()
        self.wait_for_log("ready", 2)
        return job_id

    def wait_for_log(self, word, times):
        log = self.folder / "log"
        self.lab.wait_for(lambda: log.exists() and log.read_text().count(word) == times, word)

    @property
    def record(self):
        return json.loads((self.folder / "aircask-run.json").read_text())


@pytest.fixture
def job(lab, image):
    yield Job(lab, image)
    lab.run(["scancel", "--me"])
    lab.wait_idle()
    assert lab.leftovers(grace=10) == []


def test_smoke_runs_on_nodes_without_hwloc_or_python(job):
    with job.lab.altered(bare_nodes=True):
        ran = job.run("-n", 2, "--", "aircask-smoke")
    assert ran.returncode == 0, ran.stderr
    assert (job.folder / "smoke.nc").exists()
    assert "2 ranks on 2 nodes: tcp on eth0, proved by the counters" in ran.stderr
    for node in job.record["fabric"]["evidence"]:
        assert node["counter_rose_by"] >= node["bytes_sent"] > 0


def test_a_barrier_waits_for_the_other_node(job):
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "pmix"], text=True).split()
    source = Path(__file__).with_name("pmix_barrier.c")
    subprocess.run(["gcc", source, "-o", job.folder / "barrier", *flags], check=True)
    ran = job.run("-n", 2, "--", "./barrier", env={"SLURM_PMIX_FENCE": None})
    assert ran.returncode == 0, ran.stderr


def test_a_slurm_without_pmix_still_runs_one_job(job):
    with job.lab.altered(pmix=False):
        refused = job.run("--launcher", "srun", "--", "true")
        ran = job.run("-n", 3, "--oversubscribe", "--", "aircask-probe", "--proof", "--json")
    assert ran.returncode == 0, ran.stderr
    assert [rank["host"] for rank in json.loads(ran.stdout)["placement"]] == [
        "node1",
        "node1",
        "node2",
    ]
    assert "Slurm has no PMIx plug-in" in ran.stderr
    assert (job.record["launcher"], job.record["fabric"]["proved"]) == ("mpirun", True)
    assert (refused.returncode, "no PMIx plug-in" in refused.stderr) == (125, True)


def test_a_pmix_plug_in_that_is_listed_but_does_not_start_is_passed_over(job):
    # A stand-in for nodes that lack the library which the plug-in loads.
    refusing = 'case "$*" in *--mpi=pmix*) exit 1 ;; esac; exec /usr/bin/srun "$@"'
    (job.folder / "srun").write_text(f"#!/bin/sh\n{refusing}\n")
    (job.folder / "srun").chmod(0o755)
    path = f"{job.folder}:{job.lab.run(['printenv', 'PATH']).stdout.strip()}"
    ran = job.run("-n", 2, "--", "aircask-smoke", env={"PATH": path})
    assert ran.returncode == 0, ran.stderr
    assert "Slurm's PMIx plug-in does not start on node1" in ran.stderr
    assert (job.record["launcher"], job.record["fabric"]["proved"]) == ("mpirun", True)


def test_inherited_settings_that_would_break_the_job_are_mended_and_reported(job):
    inherited = {
        "SLURM_MPI_TYPE": "pmi2",
        "PMIX_MCA_psec": "munge",
        "PMIX_MCA_gds": "ds21",
        "OMPI_MCA_pml": "ucx",
        "FI_LOG_LEVEL": "warn",
    }
    script = 'aircask-probe --hello && echo "$FI_LOG_LEVEL"'
    ran = job.run("-n", 2, "--", "sh", "-c", script, env=inherited)
    assert (ran.returncode, ran.stdout.count("warn\n")) == (0, 2), ran.stderr
    for name in ("PMIX_MCA_psec", "PMIX_MCA_gds", "OMPI_MCA_pml"):
        assert f"{name}={inherited[name]}" in ran.stderr


@two_cpus
def test_ranks_of_a_node_share_a_user_namespace_and_outlast_the_first(job):
    script = 'sleep "$SLURM_LOCALID"; readlink /proc/self/ns/user; aircask-probe --help >/dev/null'
    ran = job.run("-n", 2, "--", "sh", "-c", script, allocate=("--nodes=1", "--exclusive"))
    assert ran.returncode == 0, ran.stderr
    first, second = ran.stdout.split()
    assert first == second != str(job.lab.run(["readlink", "/proc/self/ns/user"]).stdout.strip())


def test_without_nsenter_each_rank_starts_its_own_container(job):
    unusable = job.folder / "not-a-program"
    unusable.write_text("")
    with job.lab.bind(unusable, "/usr/bin/nsenter", hosts=job.lab.nodes):
        ran = job.run("-n", 4, "--oversubscribe", "--", "aircask-probe", "--proof", "--json")
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout)["ranks"] == 4
    assert "each rank starts its own container" in ran.stderr


@two_cpus
def test_unequal_numbers_of_ranks_each_get_their_own_cpu(job):
    places = job.places("-n", 3)
    assert [node for node, *_ in places] == ["node1", "node1", "node2"]
    assert len(set(places)) == 3


@two_cpus
def test_the_allocation_gives_the_counts_of_ranks_and_threads(job):
    places = job.places(allocate=("--nodes=2", "--ntasks-per-node=1", "--cpus-per-task=2"))
    assert [(node, cpus.count(",") + 1, threads) for node, cpus, threads in places] == [
        ("node1", 2, "2"),
        ("node2", 2, "2"),
    ]


@two_cpus
def test_a_job_that_shares_nodes_stays_on_its_own_cpus_on_each(job):
    other = ["srun", "--nodelist=node1", "-n1", "--mem=1", "sh", "-c", f"{WHERE}; cat"]
    neighbour = job.lab.popen(other)
    taken = neighbour.stdout.readline().split()[1]
    try:
        places = job.places(allocate=("--nodes=2", "--ntasks=2", "--mem=1"))
    finally:
        neighbour.communicate()
    cpus = {node: cpu for node, cpu, _ in places}
    assert cpus["node1"] != taken == cpus["node2"]


@two_cpus
def test_a_launcher_confined_to_one_core_does_not_confine_the_ranks(job):
    from_a_step = ("srun", "--nodes=1", "--ntasks=1", "--cpu-bind=map_cpu:0")
    assert len(set(job.places("-n", 4, before=from_a_step))) == 4


def start_beside(job, name, *options):
    """A line of shell: a run that notes its CPUs, and goes on until `NAME.end` is there."""
    rank = f"{WHERE} >>{name}; until [ -e {name}.end ]; do sleep 0.1; done"
    run = ["aircask", "run", str(job.image), *options, "--", "sh", "-c", rank]
    return f"touch {name}; {shlex.join(run)} 2>{name}.log </dev/null & {name}=$!\n"


@two_cpus
def test_runs_in_one_allocation_take_free_cores_or_wait_and_a_killed_one_keeps_none(job):
    script = start_beside(job, "a", "-n", "1") + start_beside(job, "b", "-n", "1")
    script += "until [ -s a ] && [ -s b ]; do sleep 0.1; done\n" + start_beside(job, "c", "-n", "1")
    script += """
        until grep -q waiting c.log || [ -s c ]; do sleep 0.1; done
        kill -KILL $a
        touch c.end
        wait $c && touch b.end && wait $b
    """
    argv = ["salloc", "--quiet", "--nodes=1", "--exclusive", "sh", "-c", script]
    job.lab.run(argv, cwd=job.folder, check=True, timeout=180)
    a, b, c = ((job.folder / name).read_text() for name in "abc")
    assert a == c != b
    assert "has cores that this one needs; waiting" in (job.folder / "c.log").read_text()


@pytest.mark.slow
@two_cpus
def test_runs_that_each_need_all_nodes_take_turns(job):
    rank = 'echo "$0" >>turns; sleep 2; echo "$0" >>turns'
    script = f"for n in 1 2 3; do aircask run {job.image} -- sh -c '{rank}' $n & done; wait"
    argv = ["salloc", "--quiet", *BOTH_NODES, "sh", "-c", script]
    job.lab.run(argv, cwd=job.folder, check=True, timeout=300)
    turns = [name for name, _ in groupby((job.folder / "turns").read_text().split())]
    assert sorted(turns) == ["1", "2", "3"]


def test_a_rank_that_does_not_get_its_cpus_fails_the_run(job):
    # In the container, ranks find this in place of the real taskset.
    (job.folder / "taskset").write_text("#!/bin/sh\n")
    (job.folder / "taskset").chmod(0o755)
    ran = job.run("-n", 2, "--", "true", env={"APPTAINERENV_PREPEND_PATH": job.folder})
    assert ran.returncode == 125
    assert "the kernel gave it" in ran.stderr


def test_one_copy_per_task_is_refused(job):
    ran = job.run("--", "true", before=("srun", "--ntasks=2"))
    assert ran.returncode == 125
    assert "Leave srun out" in ran.stderr


def test_a_working_directory_that_the_nodes_lack_is_named(job):
    script = 'mkdir /tmp/mine && cd /tmp/mine && "$@"; status=$?; rm -r /tmp/mine; exit $status'
    ran = job.run("--", "true", before=("sh", "-c", script, "sh"))
    assert ran.returncode == 125
    assert "on node1, the working directory /tmp/mine is not there" in ran.stderr


def test_a_staged_image_is_read_from_the_nodes_own_disk(job):
    ran = job.run("-n", 2, "--stage", "/tmp", "--", "printenv", "APPTAINER_CONTAINER")
    assert [line[:13] for line in ran.stdout.split()] == ["/tmp/aircask-"] * 2, ran.stderr
    assert job.record["image"]["path"] == str(job.image)


def test_a_check_that_hangs_is_killed_and_the_program_never_starts(job):
    (job.folder / "aircask-probe").write_text("#!/bin/sh\ntrap '' TERM\nsleep 600\n")
    (job.folder / "aircask-probe").chmod(0o755)
    env = {"APPTAINERENV_PREPEND_PATH": job.folder, "AIRCASK_TIMEOUT": "12"}
    ran = job.run("-n", 2, "--", "touch", "started", env=env)
    assert ran.returncode == 125
    assert "did not reach each other over tcp in 12 s" in ran.stderr
    assert not (job.folder / "started").exists()


def test_each_of_a_nodes_ranks_gets_a_signal_once(job):
    # Counted in C: a shell runs its trap once for signals that come close together.
    source = Path(__file__).with_name("count_signals.c")
    subprocess.run(["gcc", source, "-o", job.folder / "count"], check=True)
    run = f"echo $$; exec aircask run {job.image} -n 6 --oversubscribe -- ./count"
    process = job.lab.popen(["salloc", "--quiet", "--nodes=1", "sh", "-c", run], cwd=job.folder)
    pid = process.stdout.readline().strip()
    assert [process.stdout.readline() for _ in range(6)] == ["ready\n"] * 6
    job.lab.run(["kill", "-USR1", pid], check=True)
    assert process.communicate(timeout=60)[0].split() == ["1"] * 6


def test_slurms_own_signals_reach_the_ranks_and_leave_the_image_readable(job):
    # Each trap runs a program that has not been read from the image before.
    job_id = job.submit(
        'trap "ncdump 2>/dev/null; expr warned" USR1; '
        'trap "sleep 1; factor 6 >/dev/null && echo saved; exit" TERM; '
        "echo ready; while :; do sleep 0.1; done 2>/dev/null"
    )
    job.lab.run(["scancel", "--signal=USR1", job_id], check=True)
    job.wait_for_log("warned", 2)
    job.lab.run(["scancel", job_id], check=True)
    job.lab.wait_idle()
    assert (job.folder / "log").read_text().count("saved") >= 2, (job.folder / "log").read_text()
    assert job.record["status"] == "incomplete"


@pytest.mark.slow
def test_the_hardware_check_writes_its_report_and_fails_without_a_fast_fabric(job):
    script = job.lab.share(CHECKOUT / "tests/hardware" / "check-fabric")
    argv = ["salloc", "--quiet", *BOTH_NODES, script, job.lab.root / "bin" / "aircask", job.image]
    ran = job.lab.run(argv, cwd=job.folder, timeout=300)
    verdicts = dict(line.split(maxsplit=1) for line in ran.stdout.splitlines())
    assert ran.returncode == 1
    assert (verdicts["doctor"], verdicts["tcp"]) == ("passed", "passed"), ran.stdout
    assert "no fast fabric was found" in verdicts["image-stack"]
    assert len(list(job.folder.glob("build/hardware-*.tar.gz"))) == 1


@pytest.mark.parametrize(
    "words", ["run {} -n 2 -- true", "execute --model=command --image={} true"]
)
def test_no_step_is_left_for_the_end_of_a_batch_script_to_cut_off(job, words):
    script = f"aircask {words.format(job.image)} && squeue --steps --noheader --format=%j >steps"
    argv = ["sbatch", *BOTH_NODES, "--output=log", f"--wrap={script}"]
    job.lab.run(argv, cwd=job.folder, env={"AIRCASK_KEEP": "1"}, check=True)  # now without effect
    job.lab.wait_idle()
    assert (job.folder / "steps").read_text().split() == ["batch"]


@pytest.mark.slow
def test_no_other_namespace_is_taken_for_that_of_a_container_that_died(job):
    # Without nsenter no rank is in the held container, so its namespace goes when it dies.
    lab, unusable = job.lab, job.folder / "not-a-program"
    unusable.write_text("")
    run = ["aircask", "run", job.image, "-n", "1", "--", "sh", "-c", "echo ready; read -r _"]
    with lab.bind(unusable, "/usr/bin/nsenter", hosts=lab.nodes):
        runs = lab.popen(["salloc", "--quiet", "--nodelist=node1", *run], cwd=job.folder)
        assert runs.stdout.readline() == "ready\n"
        holder = lab.run(["pgrep", "-f", "^/bin/sh -c trap"], host="node1").stdout.strip()
        lab.run(["kill", "-KILL", holder], host="node1", check=True)

        def servers():
            return lab.run(["pgrep", "squashfuse"], host="node1").stdout.split()

        lab.wait_for(lambda: len(servers()) == 1, "its end")

        # The kernel gives a new namespace the lowest free number, so one would get the container's.
        start = ["unshare", "--map-root-user", "--mount", "sh", "-c", "echo up; exec cat"]
        others = []
        for _ in range(20):
            others.append(lab.popen(start, host="node1"))
            assert others[-1].stdout.readline() == "up\n"
        errors = runs.communicate("\n", timeout=120)[1]
    assert [other.communicate("alive")[0] for other in others] == ["alive"] * 20
    assert runs.returncode == 0, errors


@two_cpus
def test_the_readmes_first_job_runs_as_written(job):
    readme = (CHECKOUT / "README.md").read_text().splitlines()
    index = next(i for i, line in enumerate(readme) if line.startswith("$ salloc"))
    words = readme[index].replace("build/mpi.sif", str(job.image)).split()[1:]
    ran = job.lab.run(words, cwd=job.folder)
    assert ran.returncode == 0, ran.stderr
    assert readme[index + 1] in ran.stderr


@two_cpus
def test_too_small_an_allocation_is_told_how_to_ask_for_more(job):
    ran = job.run("-n", 4, "--", "true", allocate=("--nodes=2",))
    assert (ran.returncode, "--ntasks or --exclusive" in ran.stderr) == (125, True), ran.stderr
