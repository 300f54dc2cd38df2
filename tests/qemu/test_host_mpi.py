"""The host's Intel MPI over a verbs device, through the node's libfabric."""

import json

import pytest

from tests.lab.tools import installed
from tests.qemu.verbs_job import PACKETS, run

pytestmark = [pytest.mark.qemu, pytest.mark.timeout(2400)]


def test_intel_mpi_runs_over_the_device(rdma_cluster, mpich_image):
    intel = rdma_cluster.share(installed("impi_rt", "2021.17.*"))
    # Intel's own verbs provider does not open on Soft-RoCE.
    options = ["--host-mpi", intel, "--host-prefix", "/usr"]
    ran, record = run(rdma_cluster, mpich_image, *options)
    assert ran.returncode == 0, ran.stderr
    fabric, job = record["fabric"], json.loads(ran.stdout)
    assert (record["mpi"]["name"], fabric["provider"]) == ("intelmpi", "verbs;ofi_rxm")
    assert (fabric["netstack"], fabric["libfabric_version"]) == ("host", "2.1")
    assert (fabric["devices"], fabric["proved"]) == (["rxe0"], True)
    assert [sent["after"] - sent["before"] >= PACKETS for sent in job["transfers"]] == [True] * 2
