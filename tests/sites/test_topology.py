"""From 26.05 on, Slurm numbers a step's tasks along the network, and not by the nodes' names."""

import json

import pytest

from tests.lab.cluster import Cluster
from tests.lab.fixtures import started
from tests.sites.jobs import SiteJob

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


class BackToFront(Cluster):
    def _write_configuration(self, system):
        super()._write_configuration(system)
        (self.root / "etc" / "slurm" / "topology.conf").write_text(
            "SwitchName=a Nodes=node2\nSwitchName=b Nodes=node1\nSwitchName=top Switches=a,b\n"
        )


@pytest.fixture
def back_to_front():
    yield from started(BackToFront(debian="unstable", slurm_conf=["TopologyPlugin=topology/tree"]))


def test_the_record_has_the_ranks_where_slurm_puts_them(back_to_front, image):
    job = SiteJob(back_to_front, image)
    plain = job.command("srun", "-N2", "-n2", "--distribution=block", "--label", "hostname")
    assert sorted(plain.stdout.splitlines()) == ["0: node2", "1: node1"]

    probed = json.loads(job.run("-n", 2, "--", "aircask-probe", "--proof", "--json").stdout)
    assert [rank["host"] for rank in probed["placement"]] == ["node2", "node1"]
    assert [place["node"] for place in job.record["placement"]] == ["node2", "node1"]
