"""An ordinary user's job over a verbs device, between two emulated nodes."""

import json

import pytest

from tests.qemu.verbs_job import PACKETS, run

pytestmark = pytest.mark.qemu


@pytest.mark.parametrize("netstack", ["image", "host"])
@pytest.mark.parametrize("library", ["libfabric", "ucx"])
def test_the_job_runs_over_the_device(rdma_cluster, image, library, netstack):
    ran, record = run(rdma_cluster, image, "--netstack", netstack, ucx=library == "ucx")
    assert ran.returncode == 0, ran.stderr
    fabric, job = record["fabric"], json.loads(ran.stdout)
    assert (fabric["name"], fabric["pml"], fabric["provider"]) == {
        "libfabric": ("verbs", "cm", "verbs;ofi_rxm"),
        "ucx": ("soft-roce-ucx", "ucx", None),
    }[library]
    assert (fabric["netstack"], fabric["devices"], fabric["proved"]) == (netstack, ["rxe0"], True)
    for used in job["fabrics"]:
        assert used[f"{library}_path"].startswith("/.singularity.d/libs/") == (netstack == "host")
    assert [sent["after"] - sent["before"] >= PACKETS for sent in job["transfers"]] == [True] * 2


@pytest.mark.parametrize(("netstack", "launcher"), [("image", "srun"), ("host", "mpirun")])
def test_mpich_runs_over_the_device(rdma_cluster, mpich_image, netstack, launcher):
    ran, record = run(rdma_cluster, mpich_image, "--netstack", netstack, "--launcher", launcher)
    assert ran.returncode == 0, ran.stderr
    fabric, job = record["fabric"], json.loads(ran.stdout)
    assert (record["mpi"]["name"], fabric["provider"]) == ("mpich", "verbs;ofi_rxm")
    assert (fabric["netstack"], fabric["devices"], fabric["proved"]) == (netstack, ["rxe0"], True)
    assert [sent["after"] - sent["before"] >= PACKETS for sent in job["transfers"]] == [True] * 2


@pytest.mark.parametrize(("how", "words"), [("forbidden", "/dev/infiniband/"), ("down", "DOWN")])
def test_an_unusable_device_stops_the_run(rdma_cluster, image, how, words):
    with rdma_cluster.unusable_device(how, hosts="node2"):
        ran, record = run(rdma_cluster, image)
    assert (ran.returncode, ran.stdout, record["status"]) == (125, "", "failed")
    assert "unusable on node2" in ran.stderr
    assert words in ran.stderr
