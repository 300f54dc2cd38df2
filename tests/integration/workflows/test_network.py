"""bench, tune and profiles, with real containers. No test here depends on how fast anything is."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from aircask.base.paths import shipped
from aircask.image.runtime import locate_apptainer
from aircask.launch.tuning import Tuning
from aircask.plan.mpi.interface import Algorithm, Rule
from aircask.plan.mpi.openmpi import COLLECTIVES, OpenMpi

from tests.lab.tools import installed
from tests.standins import network
from tests.support.jobs import LabJob

# Both nodes have the same CPUs, so ranks that spin would keep each other waiting.
POLITE = {"OMPI_MCA_mpi_yield_when_idle": "1"}
BAD_START = {
    "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
    "OMPI_MCA_coll_tuned_bcast_algorithm": "3",
    "OMPI_MCA_coll_tuned_bcast_algorithm_segmentsize": "64",
}
CHAIN, RABENSEIFNER = Algorithm(2, 4), Algorithm(6)
RULES = {
    "broadcast": [Rule(0, Algorithm()), Rule(1024, CHAIN), Rule(4096, Algorithm())],
    "allreduce": [Rule(0, Algorithm()), Rule(4096, RABENSEIFNER)],
}
OBEYED = {
    ("allreduce", 1024): None,
    ("allreduce", 4096): RABENSEIFNER,
    ("broadcast", 1016): None,
    ("broadcast", 1024): CHAIN,
    ("broadcast", 4096): None,
}
LOOK = ["--measure", "broadcast", "--sizes", "1016,1024,4096", "--seconds", "0"]
LOOK += ["--measure", "allreduce", "--sizes", "1024,4096"]


def rows_of(text):
    return [json.loads(line) for line in text.splitlines()[1:]]


def imposed(text):
    """What a setting or a rule made Open MPI run, by operation and size."""
    rows = rows_of(text)
    assert all(row["right"] for row in rows)
    return {
        (row["test"], row["bytes"]): None if row["built_in"] else row["seen"] and tuple(row["seen"])
        for row in rows
    }


def in_allocation(lab, folder, lines, env=None):
    argv = ["salloc", "--quiet", "--nodes=2", "--exclusive", "bash", "-ec", "\n".join(lines)]
    done = lab.run(argv, cwd=folder, env=POLITE | (env or {}), timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def read(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def tools_image(image, tmp_path_factory):
    return network.make_image(image, tmp_path_factory.mktemp("tools"))


def test_bench_measures_two_nodes_and_the_report_reads_it(lab, image):
    folder = lab.workdir()
    bench = f"aircask bench {lab.share(image)} -n 2 --unpinned --seconds 0.5"
    done = in_allocation(lab, folder, [bench, "aircask report . --json >.report"])
    result = read(folder / "aircask-bench.json")
    assert (result["pair"], result["fabric"]["proved"]) == (["node1", "node2"], True)
    assert len(result["sweeps"]) == 6
    for sweep in result["sweeps"].values():
        assert sweep["program"] == "aircask-probe"
        assert list(sweep["by_size"]) == ["8", "64", "1024", "16384", "262144", "4194304"]
        assert min(sweep["by_size"].values()) > 0
    assert [node.pop("host") for node in result["by_node"]] == ["node1", "node2"]
    assert all(len(node) == 5 and min(node.values()) > 0 for node in result["by_node"])
    jitter = result["jitter"]
    assert [node["host"] for node in jitter["by_node"]] == ["node1", "node2"]
    assert jitter["steps"] >= 10
    assert 0 < jitter["median_us"] <= jitter["p99_us"] <= jitter["longest_us"]
    assert {link["fabric"] for link in result["published"]} == {"tcp"}
    assert "Against AWS c5n, TCP" in done.stdout
    (run,) = read(folder / ".report")["runs"]
    assert (run["model"], run["ranks"], run["nodes"], len(run["sweeps"])) == ("bench", 2, 2, 6)


@pytest.mark.slow
@pytest.mark.timeout(2400)
def test_bench_sets_three_mpis_side_by_side(lab, image, mpich_image):
    folder = lab.workdir()
    images = f"{lab.share(image)} {lab.share(mpich_image)}"
    bench = f"aircask bench {images} --host-mpi /opt/mpi -n 2 --unpinned --seconds 0.5"
    with lab.bind(installed("impi_rt", "2021.17.*"), "/opt/mpi", hosts=lab.nodes):
        done = in_allocation(lab, folder, [bench])
    first = read(folder / "aircask-bench.json")
    second, third = first["others"]
    assert (first["name"][:8], second["name"][:5]) == ("Open MPI", "MPICH")
    assert third["name"].startswith("Intel MPI 2021") and third["name"].endswith(" (host)")
    assert third["image"] == second["image"]
    assert first["image"]["sif_sha256"] != second["image"]["sif_sha256"]
    assert (second["pair"], second["fabric"]["proved"]) == (["node1", "node2"], True)
    assert len(first["comparison"]) == 8 + bool(first["jitter"])
    latency = first["comparison"][0]["by_mpi"]
    assert [own["value"] for own in latency.values()] == [
        one["latency_us"] for one in (first, second, third)
    ]
    assert "the median of 5 rounds" in done.stdout


def test_bench_refuses_a_hosts_mpi_without_an_mpich_image(aircask, image, tmp_path):
    done = aircask("bench", image, "--host-mpi", tmp_path, cwd=tmp_path)
    assert (done.returncode, "only in an MPICH image" in done.stderr) == (2, True)


def test_bench_gives_each_of_osus_programs_its_ranks(lab, tools_image):
    folder = lab.workdir()
    bench = f"aircask bench {lab.share(tools_image)} -n 5 --oversubscribe --seconds 0.1 --json"
    result = json.loads(in_allocation(lab, folder, [bench]).stdout)
    sweeps = result["sweeps"]
    assert [sweep["program"] for sweep in sweeps.values()] == list(network.PROGRAMS.values())
    # The stand-in makes its figures up from 16 us, 8,000 MB/s and the ranks that it was given.
    assert result["fit"]["latency_us"] == pytest.approx(16, rel=1e-3)
    assert result["fit"]["bandwidth_mb_s"] == pytest.approx(8000, rel=1e-3)
    assert (result["pairs"], sweeps["pairs"]["by_size"]["8"]) == (2, 1)
    assert sweeps["broadcast"]["by_size"]["8"] == pytest.approx(5 * 16, abs=0.1)


def test_runs_of_the_tuned_shape_obey_although_han_outranks_tuned(lab, image):
    folder = lab.workdir()
    shape = f"{lab.share(image)} -n 4 --oversubscribe"

    def look(name, *options):
        run = f"aircask run {shape} {shlex.join(options)} --record {name}.json"
        return f"{run} -- aircask-probe {shlex.join(LOOK)} >{name}"

    # What tune finds here is chance, so known rules then take its rules' place.
    rules = Tuning(Path(), {}, RULES, OpenMpi("")).document()["rules"]
    replace = f"""import json, glob
(path,) = glob.glob("cache/tuning/*.json")
json.dump(json.load(open("tuned.json")) | {{"rules": {rules}}}, open(path, "w"))"""
    lines = [
        f"aircask tune {shape} --seconds 0.1 --json >tuned.json",
        shlex.join([str(lab.python), "-c", replace]),
        look("auto"),
        look("off", "--tuning=off"),
        "rm -r cache/tuning",
        look("again", "--tuning=auto.json"),
    ]
    done = in_allocation(lab, folder, lines, {"AIRCASK_CACHE": str(folder / "cache")})
    tuned = read(folder / "tuned.json")
    assert tuned["shape"]["ranks_by_node"] == "2 x 2"
    assert {point["default"] for point in tuned["sizes"]} == {"another component"}
    assert imposed((folder / "auto").read_text()) == OBEYED
    assert imposed((folder / "again").read_text()) == OBEYED
    assert imposed((folder / "off").read_text()) == dict.fromkeys(OBEYED)
    # Between the rules, han goes on as before.
    assert sum(row["seen"] is None for row in rows_of((folder / "auto").read_text())) == 3
    assert read(folder / "auto.json")["tuning"]["rules"] == rules
    assert read(folder / "off.json")["tuning"] is None
    assert done.stderr.count("can change the last bits") == 2


@pytest.fixture(scope="module")
def hosts_probe(tmp_path_factory):
    """Built with this machine's Open MPI, which is 4.1 on Debian 12."""
    if not shutil.which("mpicc"):
        pytest.skip("no mpicc: install libopenmpi-dev")
    folder = tmp_path_factory.mktemp("probe")
    make = ["make", "-C", shipped("containers") / "probe", "install", f"PREFIX={folder}"]
    subprocess.run([*make, "CFLAGS=-O0"], check=True, capture_output=True)
    return folder / "bin/aircask-probe"


@pytest.fixture
def on_the_hosts_mpi(hosts_probe):
    def run(ranks, options, variables):
        settings = [f"{name}={value}" for name, value in (POLITE | variables).items()]
        mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", str(ranks)]
        argv = ["env", *settings, *mpirun, hosts_probe, *options]
        return subprocess.run(argv, capture_output=True, text=True, timeout=300)

    return run


def test_rules_replace_a_forced_algorithm_for_one_size_of_communicator(on_the_hosts_mpi, tmp_path):
    version = subprocess.check_output(["mpirun", "--version"], text=True).split()[3]
    files, settings = OpenMpi(version).tuning(RULES, 3, tmp_path)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    tuned = BAD_START | {setting.name: setting.value for setting in settings}
    assert imposed(on_the_hosts_mpi(2, LOOK, BAD_START).stdout)["broadcast", 1024] == (3, 4, 64)
    assert imposed(on_the_hosts_mpi(3, LOOK, tuned).stdout) == OBEYED
    for others in (2, 4):
        assert imposed(on_the_hosts_mpi(others, LOOK, tuned).stdout) == dict.fromkeys(OBEYED)


@pytest.fixture(scope="module")
def legal(tmp_path_factory):
    if not shutil.which("mpicc"):
        pytest.skip("no mpicc: install libopenmpi-dev")
    program = tmp_path_factory.mktemp("legal") / "legal"
    source = Path(__file__).with_name("legal_collectives.c")
    subprocess.run(["mpicc", "-o", program, source], check=True)
    return program


def test_an_untuned_broadcast_between_nodes_takes_mixed_datatypes(lab, image, legal):
    run = ["aircask", "run", lab.share(image), "-n4", "--oversubscribe", "--", lab.share(legal)]
    ran = lab.run(["salloc", "-N2", *run, "7", "20001", "300001"], cwd=lab.workdir(), env=POLITE)
    assert ran.returncode == 0, ran.stderr


@pytest.mark.parametrize("turn", range(3))
@pytest.mark.slow
def test_an_automatic_tuning_is_safe_for_mixed_datatypes_and_any_operation(
    aircask, image, legal, tmp_path, turn
):
    """Every algorithm has a size of its own, and each `turn` gives it another."""
    rules = {}
    for name, collective in COLLECTIVES.items():
        numbers = range(1, len(collective.algorithms) + 1)
        every = [Algorithm(number, 4, segment) for segment in (0, 16) for number in numbers]
        every = every[7 * turn :] + every[: 7 * turn]
        rules[name] = [Rule(64 << index if index else 0, each) for index, each in enumerate(every)]
    counts = [(16 << index) + 1 for index in range(len(rules["broadcast"]))]

    shape, env = [image, "-n", 3 + turn, "--oversubscribe"], {"AIRCASK_CACHE": str(tmp_path)}
    env["AIRCASK_APPTAINER"] = str(locate_apptainer())
    tuned = json.loads(aircask("tune", *shape, "--seconds=0.1", "--json", env=env).stdout)
    stored = Tuning(Path(tuned["source"]), tuned["shape"], rules, OpenMpi(""))
    stored.source.write_text(json.dumps(stored.document()))
    done = aircask("run", *shape, "--", legal, *counts, cwd=tmp_path, env=env)
    assert done.returncode == 0, done.stderr
    assert "are left out" in done.stderr and "using the tuning" in done.stderr


def test_every_algorithm_has_its_name_and_runs_when_asked(aircask, image, tmp_path):
    tried = [(name, each) for name, one in COLLECTIVES.items() for each in one.safe]
    listed = ",".join(":".join(map(str, (name, *each))) for name, each in tried)
    script = f"""
        aircask-probe --measure broadcast,allreduce --sizes 8,524288 --seconds 0 --try {listed} \
            --output rows
        [ $OMPI_COMM_WORLD_RANK != 0 ] || ompi_info --param coll tuned --level 9 --parsable"""
    options = ["-n", 3, "--oversubscribe", "--", "sh", "-ec", script]
    done = aircask("run", image, *options, cwd=tmp_path, env=BAD_START)
    assert done.returncode == 0, done.stderr
    rows = [row for row in rows_of((tmp_path / "rows").read_text()) if row["asked"]]
    rows = [row for row in rows if row["bytes"] > 8]
    assert sorted((row["test"], tuple(row["seen"])) for row in rows) == sorted(tried)
    assert all(row["right"] for row in rows)
    for collective in COLLECTIVES.values():
        for number, name in enumerate(collective.algorithms, 1):
            assert f"{collective.name}_algorithm:enumerator:value:{number}:{name}\n" in done.stdout


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--measure", "--measure needs a value"),
        ("--measure ring,speed", "speed is not a test"),
        ("--measure ring --sizes 16,8", "rising multiples of 8"),
        ("--measure ring --sizes 8,", "--sizes lacks a whole number"),
        ("--measure ring --seconds nan", "--seconds needs a number"),
        ("--measure ring --try broadcast:3", "--try lacks a whole number"),
        ("--measure ring --try ring:1:0:0", "of broadcast and allreduce"),
    ],
)
def test_the_probe_refuses_a_bad_measurement(hosts_probe, options, words):
    done = subprocess.run([hosts_probe, *options.split()], capture_output=True)
    assert (done.returncode, done.stdout) == (2, b"")
    assert words in done.stderr.decode()


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("bench -n 1", "there is one rank"),
        ("bench -n 2 --program osu", "none of OSU's programs"),
        ("tune -n 2 --output missing/tuning.json", "cannot write"),
    ],
)
def test_nothing_is_measured_in_vain(aircask, image, tmp_path, words, problem):
    done = aircask(*words.split(), "--oversubscribe", image, cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert problem in done.stderr


def test_a_jobs_profile_reaches_the_report_and_the_proof_has_none(lab, tools_image):
    job = LabJob(lab, tools_image)
    command = ["aircask-probe", "--hello"]
    job.write(model="command", command=command, nodes=2, ranks_per_node=1, profile="IPM").submit()
    assert job.wait(timeout=300) == "COMPLETED", job.log
    assert job.record["fabric"]["proved"]
    assert (job.folder / "ipm-loaded.txt").read_text() == "--hello\n" * 2
    (profile,) = job.folder.glob("*.ipm.xml")
    assert sorted(job.record["logs"]) == [profile.name, f"slurm-{job.id}.out"]
    (run,) = json.loads(job.aircask("report", ".", "--json", check=True).stdout)["runs"]
    assert (run["profile"]["mpi_share"], run["profile"]["sizes_are_means"]) == (0.25, False)


def test_a_profile_keeps_the_users_own_preload_and_says_when_none_came(
    aircask, tools_image, tmp_path
):
    own = {"APPTAINERENV_LD_PRELOAD": "libm.so.6"}
    script = 'echo "$LD_PRELOAD $1"; [ "$1" = "a b" ] || aircask-probe --hello'
    run = ["run", tools_image, "-n", 1, "--profile", "ipm", "--", "sh", "-c", script, "sh"]
    done = aircask(*run, "a b", cwd=tmp_path, env=own)
    assert done.stdout == f"{network.LIBRARY}:libm.so.6 a b\n"
    assert "IPM wrote no profile" in done.stderr
    assert aircask(*run, cwd=tmp_path).returncode == 0
    (profile,) = tmp_path.glob("*.ipm.xml")
    assert read(tmp_path / "aircask-run.json")["logs"] == [profile.name]


def test_an_image_without_ipm_is_refused_before_the_queue_and_before_the_run(
    aircask, image, tmp_path
):
    done = aircask("run", image, "-n", 1, "--profile=ipm", "--", "touch", "ran", cwd=tmp_path)
    assert (done.returncode, (tmp_path / "ran").exists()) == (125, False)
    assert "has no IPM" in done.stderr
    keys = f'model = "command"\nimage = "{image}"\ncommand = ["true"]\nprofile = "ipm"\n'
    (tmp_path / "job.toml").write_text(keys + 'tuning = "lost.json"\n')
    checks = json.loads(aircask("check", "job.toml", "--json", cwd=tmp_path).stdout)["checks"]
    assert [check["name"] for check in checks if check["status"] == "fail"] == ["profile", "tuning"]


@pytest.mark.slow
def test_tune_recovers_from_a_bad_algorithm_unless_the_rules_are_hidden(lab, image):
    """This one is timed, but the bad start is tens of times slower."""
    folder = lab.workdir()
    tune = f"aircask tune {lab.share(image)} -n 2 --unpinned --seconds 40"
    # Not smaller: with 2,048 segments to a message, Open MPI 5.0.7's adapt can stall for good.
    hidden = "OMPI_MCA_coll_adapt_priority=100 OMPI_MCA_coll_adapt_bcast_segment_size=32768"
    lines = [f"{tune} -o tuning.json", f"{hidden} {tune} -o hidden.json || echo $? >status"]
    done = in_allocation(lab, folder, lines, BAD_START)
    broadcasts = [p for p in read(folder / "tuning.json")["sizes"] if p["operation"] == "broadcast"]
    assert broadcasts[-1]["chosen"]
    assert broadcasts[-1]["default_us"] > 5 * broadcasts[-1]["best_us"]
    assert ((folder / "status").read_text(), (folder / "hidden.json").exists()) == ("1\n", False)
    assert "Open MPI does not obey the rules" in done.stderr
