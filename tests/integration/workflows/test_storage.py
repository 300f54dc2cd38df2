"""bench --storage and its program, in the image. No test here depends on how fast anything is."""

import ctypes
import json
import subprocess
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from aircask.base.paths import shipped

POLITE = {"OMPI_MCA_mpi_yield_when_idle": "1"}
RATES = ("read_mb_s", "write_mb_s", "input_mb_s", "hourly_mb_s", "opens_s")
SMALL = ("--columns=13", "--rows=7", "--layers=3", "--variables=2", "--hours=3", "--files=3")


def bench(lab, image, *folders, seconds=0.1):
    options = ["-n", 2, "--unpinned", "--seconds", seconds]
    options += [f"--storage={folder}" for folder in folders]
    return ["aircask", "bench", lab.share(image), *options]


def on_two_nodes(command):
    return ["salloc", "--quiet", "--nodes=2", "--exclusive", *command]


def test_a_shared_folder_and_one_that_only_the_nodes_have(lab, image):
    folder, local = lab.workdir(), "/tmp/only here"
    # MPI-IO takes what is before a colon for a file system, and netCDF knows URLs.
    shared = folder / "nfs:data #1"
    lab.run(["sh", "-c", 'mkdir "$0"; echo mine >"$0/plain"', shared], check=True)
    for host in lab.nodes:
        lab.run(["mkdir", local], host=host, check=True)
    command = on_two_nodes(bench(lab, image, shared.name, local))
    done = lab.run(command, cwd=folder, env=POLITE, timeout=900)
    for host in lab.nodes:
        lab.run(["rmdir", local], host=host, check=True)
    assert done.returncode == 0, done.stderr
    assert [(path.name, path.read_text()) for path in shared.iterdir()] == [("plain", "mine\n")]

    result = json.loads((folder / "aircask-bench.json").read_text())
    first, second = result["storage"]
    assert [(one["path"], one["shared"]) for one in (first, second)] == [
        (str(shared), True),
        (local, False),
    ]
    for one, path in ((first, shared), (second, "/tmp")):
        mounts = lab.run(["findmnt", "-no", "FSTYPE", "--target", path], host="node1", check=True)
        assert one["filesystem"] == mounts.stdout.split()[-1]
        assert all(one[key] > 0 and len(one["rounds"][key]) == 5 for key in RATES)
    assert first["restart_mb_s"] > 0
    assert (second["restart_mb_s"], second["restart_error"]) == (None, None)
    assert result["use_for"] == {"inputs": [str(shared)], "outputs": [str(shared)]}
    assert f"{local} is not one folder for all the nodes" in done.stdout
    assert result["latency_us"] > 0


@pytest.mark.slow
def test_a_folder_that_one_node_lacks_is_refused(lab, image):
    folder = lab.workdir()
    lab.run(["mkdir", "/tmp/half"], host="node1", check=True)
    done = lab.run(on_two_nodes(bench(lab, image, ".", "/tmp/half")), cwd=folder, env=POLITE)
    lab.run(["rmdir", "/tmp/half"], host="node1", check=True)
    assert done.returncode == 2
    assert "on node2, cannot write in /tmp/half: No such file or directory" in done.stderr
    assert list(folder.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize("signal", ["KILL", "INT"])
def test_a_killed_bench_leaves_nothing(lab, image, signal):
    folder = lab.workdir()
    script = f"""
        set -m; "$@" &
        until [ -n "$(find . -name records.nc 2>/dev/null)" ]; do sleep 0.02; done
        kill -{signal} $!
        while [ -n "$(ls -A)" ]; do sleep 0.1; done
    """
    command = ["bash", "-c", script, "-", *bench(lab, image, ".", seconds=600)]
    lab.run(on_two_nodes(command), cwd=folder, env=POLITE, timeout=600, check=True)
    lab.wait_idle()
    assert (list(folder.iterdir()), lab.leftovers()) == ([], [])


@pytest.mark.slow
def test_without_mpi_io_the_rest_is_measured(lab, image):
    folder, env = lab.workdir(), POLITE | {"OMPI_MCA_io": "^ompio,romio341"}
    done = lab.run(on_two_nodes([*bench(lab, image, "."), "--json"]), cwd=folder, env=env)
    assert done.returncode == 0, done.stderr
    (one,) = json.loads(done.stdout)["storage"]
    assert one["restart_mb_s"] is None and "restart" in one["restart_error"]
    assert all(one[key] > 0 for key in RATES)
    assert [path.name for path in folder.iterdir()] == ["aircask-bench.json"]


@pytest.fixture
def launch(aircask, image, tmp_path):
    (tmp_path / "data").mkdir()

    def run(*command, ranks=1):
        shape = ["-n", ranks, "--oversubscribe"]
        done = aircask("run", image, *shape, "--", *command, cwd=tmp_path)
        assert list((tmp_path / "data").iterdir()) == []
        return done

    return run


def test_the_program_does_the_work_that_it_is_given_on_any_number_of_ranks(launch, tmp_path):
    done = launch("aircask-storage", *SMALL, "--output=result.json", "data", ranks=5)
    assert done.returncode == 0, done.stderr
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result.pop("format"), result.pop("shared")) == (1, True)
    fields = dict.fromkeys(("hourly", "input", "restart"), 4 * 13 * 7 * 3 * 2 * 3)
    amounts = fields | {"write": 1 << 20, "read": 1 << 20, "opens": 3}
    assert {name: one["amount"] for name, one in result.items()} == amounts
    kind = subprocess.check_output(["stat", "-f", "-c%T", tmp_path], text=True).strip()
    assert result["read"]["cached"] == (kind == "tmpfs")


class Part(ctypes.Structure):
    _fields_ = (("start", ctypes.c_int * 3), ("count", ctypes.c_int * 3), ("size", ctypes.c_int))


def test_the_ranks_parts_cover_the_grid_once(tmp_path):
    sources = [shipped("containers") / name for name in ("storage/grid.c", "probe/world.c")]
    build = ["mpicc", "-shared", "-fPIC", "-D_GNU_SOURCE", *sources, "-o", tmp_path / "grid.so"]
    subprocess.run(build, check=True)
    part_of = ctypes.CDLL(tmp_path / "grid.so").part_of
    part_of.restype = Part
    work = (ctypes.c_int * 6)(1, 299, 459)
    for ranks in (*range(1, 40), 96, 467, 1009, 49_152):
        owners = np.zeros((299, 459), int)
        for part in (part_of(work, rank, ranks) for rank in range(ranks)):
            (_, row, column), (_, rows, columns) = part.start, part.count
            assert part.size == rows * columns > 0
            owners[row : row + rows, column : column + columns] += 1
        assert (owners == 1).all()


def test_the_program_says_what_it_read_from_memory(launch):
    with TemporaryDirectory(dir="/dev/shm") as memory:
        assert launch("aircask-storage", *SMALL, memory).stdout.count("100% from memory") == 3


@pytest.mark.parametrize(("more", "file"), [("", "plain"), ("--only netcdf", "records.nc")])
def test_a_failed_write_is_named_and_leaves_nothing(launch, more, file):
    done = launch("sh", "-c", f"ulimit -f 40000; exec aircask-storage {more} data", ranks=2)
    assert done.returncode == 1
    assert done.stderr.count(f"cannot write {file} in data: File too large") == 1


@pytest.mark.slow
def test_the_program_clears_up_when_it_is_told_to_end(launch):
    script = """
        aircask-storage --variables 1 --hours 1 --files 100000 data &
        until [ -e data/*/small-9.nc ]; do sleep 0.02; done
        kill $!; wait $!
    """
    assert launch("bash", "-c", script).returncode == 143


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("", 2, "one folder must be named"),
        ("--hours 0 data", 2, "hours must be a whole number"),
        ("--hours=1e3 data", 2, "hours must be a whole number"),
        ("data --rows", 2, "--rows needs a value"),
        ("--fast data", 2, "--fast is not an option"),
        ("--rows 99999 --columns 99999 data", 2, "more than 2^28 cells"),
        ("--rows 1 data", 2, "too few rows or columns"),
        ("--output none/x data", 2, "No such file or directory"),
        ("none", 1, "in none: No such file or directory"),
    ],
)
def test_the_program_refuses_a_mistake_once(launch, words, status, said):
    done = launch("aircask-storage", *words.split(), ranks=2)
    assert (done.returncode, done.stderr.count(said)) == (status, 1)
