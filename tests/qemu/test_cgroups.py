"""Jobs that Slurm confines with cgroups."""

import pytest

from tests.sites.jobs import SiteJob

pytestmark = pytest.mark.qemu

GREEDY = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1G", "count=1"]


@pytest.mark.parametrize("whole_step", [0, 1])
def test_a_rank_over_the_memory_limit_fails_the_job_for_good(nfs_cluster, image, whole_step):
    job = SiteJob(nfs_cluster, image)
    slurm = {"mem": "500M", "oom-kill-step": whole_step}
    job.write(command=GREEDY, ranks_per_node=1, resume={"checkpoint": "never"}, slurm=slurm)
    assert job.submit().wait() in ("FAILED", "OUT_OF_MEMORY"), job.log
    record = job.record
    assert "oom_kill" in job.log
    assert (record["status"], record["exit_code"]) == ("failed", 137), job.log
    assert "memory" in record["verdict"]["detail"]
    assert (len(record["attempts"]), job.show("restartcnt")) == (1, "0")
