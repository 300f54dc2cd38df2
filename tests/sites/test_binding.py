"""However a site or a user has Slurm bind tasks, a run has all of its job's cores and no others."""

import pytest

from tests.lab.cluster import Cluster
from tests.lab.fixtures import started
from tests.sites.jobs import WHERE, SiteJob, places

pytestmark = [pytest.mark.slow, pytest.mark.skipif(Cluster.cpus < 2, reason="needs two CPUs")]

USERS_BINDING = {
    "SLURM_CPU_BIND": "map_cpu:0",
    "SLURM_HINT": "memory_bound",
    "SLURM_EXACT": "1",
    "SRUN_CPUS_PER_TASK": "1",
}


@pytest.fixture(
    params=[
        "TaskPluginParam=Threads",
        "TaskPluginParam=Sockets; NodeName=DEFAULT Sockets=2 CoresPerSocket=1",
        "TaskPluginParam=autobind=cores",
        "NodeName=DEFAULT CpuBind=core",
        "PartitionName=DEFAULT CpuBind=core",
        "TaskPlugin=task/none",
    ]
)
def one_node(request):
    yield from started(Cluster(nodes=1, slurm_conf=request.param.split("; ")))


def test_a_whole_node_and_then_the_half_that_a_neighbour_leaves(one_node, image):
    job = SiteJob(one_node, image)
    job.env |= USERS_BINDING
    _, second = places(job.run("--", "sh", "-c", WHERE, allocate=["--exclusive"]))

    one_node.run(["sbatch", "--mem=1", "--wrap=sleep 10000"], check=True)
    one_node.wait_for(lambda: one_node.run(["squeue", "-ht", "R"]).stdout, "the neighbour")
    job.write(command=["sh", "-c", WHERE], slurm={"exclusive": False, "mem": 1}).submit()
    assert job.wait() == "COMPLETED", job.log
    ranks = [tuple(line.split()) for line in job.log.splitlines() if line.startswith("node1")]
    assert ranks == [second]
