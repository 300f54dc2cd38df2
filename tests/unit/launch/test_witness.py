"""The witness and a node's watch, on this machine's own MPI and without a container."""

import os
import queue
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from aircask.base.paths import shipped
from aircask.launch.watch import Abort, Failure, OtherMpi, OwnJob, Standstill, Watch

pytestmark = pytest.mark.skipif(not shutil.which("mpicc"), reason="needs mpicc")

PROGRAM = """
#include <mpi.h>
#include <stdio.h>
int main(int count, char **words) {
    int level;
    if (count > 1) return puts("a tool") < 0;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SINGLE, &level);
    puts("ran");
    return MPI_Finalize();
}
"""
BY_DLSYM = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).MPI_Init(None, None); print('ran')"
ALONE = {"OMPI_MCA_ess_singleton_isolated": "1", "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("witness")
    make = ["make", "-sC", shipped("containers") / "witness", "install", f"PREFIX={folder}"]
    subprocess.run(make, check=True)
    (folder / "program.c").write_text(PROGRAM)
    for name, flags in {"plt": [], "got": ["-fno-plt", "-Wl,-z,now"]}.items():
        subprocess.run(["mpicc", *flags, "program.c", "-o", name], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def libmpi(built):
    linked = subprocess.check_output(["ldd", built / "plt"], text=True).splitlines()
    return str(Path(next(line for line in linked if "libmpi." in line).split()[2]).resolve())


class Node:
    def __init__(self, step, ranks, counter=None):
        self.step, self.news = step, queue.SimpleQueue()
        self.watch = Watch(step, [counter] * ranks, self.news.put)
        # As hooks/rank holds them.
        self.pipes = [(step / f"events.{rank}").open("r+b", 0) for rank in range(ranks)]

    def write(self, rank, *words):
        self.pipes[rank].write("\t".join(map(str, words)).encode() + b"\n")

    def next(self):
        return self.news.get(timeout=60)

    def run(self, built, command, planned):
        witness = {
            "LD_AUDIT": str(built / "libexec" / "witness.so"),
            "AIRCASK_EVENTS": str(self.step / "events.1"),
            "AIRCASK_MPI": planned,
        }
        env = os.environ | ALONE | witness
        return subprocess.run(command, cwd=built, env=env, capture_output=True, text=True)

    def close(self):
        seen = self.watch.close()
        for pipe in self.pipes:
            pipe.close()
        return seen, [self.news.get() for _ in range(self.news.qsize())]


@pytest.mark.parametrize("how", ["plt", "got", "dlsym"])
def test_another_mpi_is_stopped_as_it_starts(tmp_path, built, libmpi, how):
    node = Node(tmp_path, 2)
    command = [sys.executable, "-c", BY_DLSYM, libmpi] if how == "dlsym" else [built / how]
    ran = node.run(built, command, planned="/bin/sh")
    seen, (told,) = node.close()
    assert (ran.returncode, ran.stdout, seen.loaded) == (125, "", {})
    assert told[:3] == (1, str(Path(command[0]).resolve()), libmpi)
    assert told.name.startswith("Open MPI v")


def test_a_tool_that_is_only_linked_to_another_mpi_is_left_alone(tmp_path, built, libmpi):
    node = Node(tmp_path, 2)
    ran = node.run(built, ["sh", "-c", "./got --help"], planned="/bin/sh")
    seen, told = node.close()
    assert (ran.returncode, ran.stdout, ran.stderr, seen.loaded, told) == (
        0,
        "a tool\n",
        "",
        {},
        [],
    )


def test_the_planned_mpi_runs_and_is_seen(tmp_path, built, libmpi):
    node = Node(tmp_path, 2)
    ran = node.run(built, ["sh", "-c", "./got"], planned=libmpi)
    seen, told = node.close()
    assert (ran.returncode, ran.stdout, told) == (0, "ran\n", []), ran.stderr
    assert seen.loaded["mpi", libmpi] == {1}


@pytest.mark.parametrize(("words", "news"), [([], [OwnJob(1)]), (["--help"], [])])
def test_a_start_outside_the_ranks_job_is_told(tmp_path, built, libmpi, words, news):
    node = Node(tmp_path, 2)
    ran = node.run(built, ["env", "AIRCASK_NAMESPACE=slurm.7.0", "./got", *words], planned=libmpi)
    assert (ran.returncode, node.close()[1]) == (0, news), ran.stderr


def test_a_node_stands_still_only_while_none_of_its_ranks_works(tmp_path):
    node = Node(tmp_path, 2)
    node.write(0, "starting", os.getpid())
    node.write(1, "ended", 0, "own")
    assert node.next() == Standstill(starting=(0,), ended=(1,))
    node.write(0, "started", os.getpid(), "/lib/libmpi.so", "", "")
    assert node.next() == Standstill()
    assert node.close()[1] == []


def test_a_process_that_died_in_mpi_init_is_not_waited_for(tmp_path):
    node, process = Node(tmp_path, 1), subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    node.write(0, "starting", process.pid)
    assert node.next() == Standstill(starting=(0,))
    process.communicate()
    assert node.next() == Standstill()
    node.close()


@pytest.mark.parametrize(
    ("lines", "stop", "failure"),
    [
        ([("ended", 137, "own")], False, (137, "own")),
        ([("ended", 137, "stopped")], False, (137, "killed")),
        ([], False, (137, "killed")),
        ([], True, (137, "stopped")),
        ([("ended", 143, "stopped")], False, (143, "stopped")),
        ([("aborting", 1, 7)], False, (7, "own")),
        ([("aborting", 1, 0)], False, (1, "own")),
        ([("aborting", 1, 0), ("ended", 0, "own")], False, (1, "own")),
        ([("aborting", 1, 7), ("ended", 137, "own")], False, (7, "own")),
    ],
)
def test_how_a_rank_ended(tmp_path, lines, stop, failure):
    node = Node(tmp_path, 2)
    if stop:
        (tmp_path / "stop").touch()
    for line in lines:
        node.write(1, *line)
    node.pipes[1].close()
    aborts = [Abort(1) for line in lines if line[0] == "aborting"]
    assert node.close()[1] == [*aborts, Failure(1, *failure)]


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_rank_that_aborted_is_the_cause_however_late_its_end_is_seen(tmp_path, has_ended):
    node = Node(tmp_path, 2)
    node.write(1, "aborting", 1, 7)
    assert node.next() == Abort(1)
    (tmp_path / "stop").touch()  # for the end of another rank, which the launcher killed first
    if has_ended:
        node.pipes[1].close()
    assert node.close()[1] == [Failure(1, 7, "own")]


def test_only_a_rank_counts_as_asking_for_pmi(tmp_path):
    node = Node(tmp_path, 2)
    address = (tmp_path / "pmi").read_text().strip()
    host, port = address.split(":")
    with socket.create_connection((host, port), timeout=60) as stranger:
        assert stranger.recv(1) == b""
    call = f"import socket; socket.create_connection(('{host}', {port})).recv(1)"
    rank = subprocess.Popen([sys.executable, "-c", call], env={"PMI_PORT": address, "PMI_ID": "1"})
    python = str(Path(sys.executable).resolve())
    assert node.next() == OtherMpi(1, python, python, "an MPI of the MPICH family")
    node.close()
    assert rank.wait(timeout=60) == 0


def test_a_counter_is_read_before_and_after(tmp_path):
    counter = tmp_path / "sent"
    counter.write_text("100@1.5\n")
    node = Node(tmp_path, 2, str(counter))
    counter.write_text("350@9.5\n")
    assert node.close()[0].carried == {str(counter): 250}
