"""Where a run's hosts come from: a host file, or the job of a scheduler that we cannot drive."""

import os
import socket
import subprocess
from pathlib import Path

import pytest
from aircask import schedulers
from aircask.base.errors import AircaskError
from aircask.base.paths import shipped
from aircask.job.reading import parse_job
from aircask.job.submit import fitted
from aircask.schedulers import allocation_here, local, ssh
from aircask.schedulers.by_host import ByHost


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [])  # no test asks the DNS
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)

    def write(text):
        (tmp_path / "hosts").write_text(text)
        return tmp_path / "hosts"

    return write


@pytest.mark.parametrize(
    ("variable", "name"),
    [
        ("PE_HOSTFILE", "Grid Engine"),
        ("OAR_NODEFILE", "OAR"),
        ("COBALT_NODEFILE", "Cobalt"),
        ("LOADL_HOSTFILE", "LoadLeveler"),
        ("PJM_O_NODEINF", "PJM"),
    ],
)
def test_a_job_with_other_hosts_stops_until_its_list_is_given(file, monkeypatch, variable, name):
    for text in ("localhost\nb\n", "elsewhere\n", "a:2\nb:1\n"):
        monkeypatch.setenv(variable, str(hosts := file(text)))
        with pytest.raises(AircaskError, match=rf'{name}.*--hostfile "\${variable}"'):
            allocation_here()
    given = allocation_here(hosts)
    assert (given.scheduler, given.nodes, given.tasks_per_node) == (ssh.SCHEDULER, 2, (2, 1))
    hosts.unlink()
    with pytest.raises(AircaskError, match=r"unknown hosts.*--hostfile"):
        allocation_here()


def test_a_job_on_this_machine_alone_takes_its_slots(file, monkeypatch):
    monkeypatch.setenv("PE_HOSTFILE", str(file(f"{socket.gethostname()} 3 q@here UNDEFINED\n")))
    monkeypatch.setenv("NHOSTS", "1")
    assert (allocation_here().scheduler, allocation_here().tasks_per_node) == (
        local.SCHEDULER,
        (3,),
    )


@pytest.mark.parametrize("variable", ["_CONDOR_NPROCS", "PJM_NODE", "AWS_BATCH_JOB_NUM_NODES"])
def test_a_count_of_nodes_is_enough_to_stop(file, monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    assert allocation_here().nodes == 1
    monkeypatch.setenv(variable, "12")
    with pytest.raises(AircaskError, match=r"12 nodes.*--hostfile"):
        allocation_here()


@pytest.mark.parametrize(("says", "words"), [("echo 4", "4 nodes"), ("exit 1", "unknown number")])
def test_flux_is_asked_for_its_size(file, tmp_path, monkeypatch, says, words):
    stand_in = tmp_path / "flux"
    stand_in.write_text('#!/bin/sh\n[ "$*" = "getattr size" ] && eval "$SAYS"\n')
    stand_in.chmod(0o755)
    for name, value in {"FLUX_URI": "local:///", "PATH": str(tmp_path), "SAYS": "echo 1"}.items():
        monkeypatch.setenv(name, value)
    assert allocation_here().nodes == 1
    monkeypatch.setenv("SAYS", says)
    with pytest.raises(AircaskError, match=rf"Flux with .*{words}.*--hostfile"):
        allocation_here()


def test_in_a_job_a_host_file_picks_among_its_hosts(file, monkeypatch):
    class MadeUp(ByHost, local.Local):
        def allocation(self, environ):
            return self.over({"a.site": 4, "b.site": 4, "c.site": 2}, "7")

        def on_host(self, host, command):
            return []

    monkeypatch.setattr(schedulers, "scheduler_here", MadeUp)
    part = allocation_here(file("a slots=1\nc.site\n"))
    assert (type(part.scheduler), part.job_id) == (MadeUp, "7")
    assert part.hosts == {"a.site": 1, "c.site": 2}
    with pytest.raises(AircaskError, match="names d, which is no host of"):
        allocation_here(file("a\nd\n"))
    with pytest.raises(AircaskError, match=r"must begin with a\.site"):
        allocation_here(file("b\n"))


def test_ssh_is_given_no_option_about_host_keys():
    words = " ".join(ssh.SCHEDULER.on_host("a", ["/my python", "$x"]))
    assert words.endswith(" -- a exec '/my python' '$x'")
    assert not any(option in words for option in ("HostKey", "KnownHosts", "CheckHostIP"))


def test_the_empty_name_of_an_unset_variable_is_explained(file):
    with pytest.raises(AircaskError, match=r"not a host file.*see that it is set"):
        allocation_here(Path())


def test_a_job_refuses_a_host_file_that_can_be_read_only_once(tmp_path):
    os.mkfifo(tmp_path / "hosts")
    keys = {"model": "command", "image": "a", "command": ["x"], "hostfile": "hosts"}
    with pytest.raises(AircaskError, match="is a pipe"):
        fitted(parse_job(keys, tmp_path, "job"), here=True)


@pytest.mark.parametrize("suffix", ["sbatch", "pbs", "lsf"])
def test_an_example_for_one_node_stops_in_a_job_of_two(file, suffix):
    hosts = str(file("a\na\nb\nb\n"))
    env = {"PBS_NODEFILE": hosts, "LSB_DJOB_HOSTFILE": hosts, "SLURM_JOB_NUM_NODES": "2"}
    script = shipped("runscripts") / "examples" / f"one-node.{suffix}"
    ran = subprocess.run(["/bin/bash", script], env=env, capture_output=True, check=False)
    assert (ran.returncode, b"all nodes but one idle" in ran.stderr) == (1, True)
