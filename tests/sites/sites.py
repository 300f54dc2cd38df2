"""The kinds of site on which every check runs. Each entry makes a cluster of two nodes."""

from functools import partial

from tests.lab.cluster import Cluster
from tests.lab.guests import NfsCluster

BINDING = ["TaskPluginParam=Cores"]

SITES = {
    "plain": Cluster,
    "slurm-trixie": partial(Cluster, debian="trixie"),
    "slurm-unstable": partial(Cluster, debian="unstable"),
    "binding": partial(Cluster, slurm_conf=BINDING),
    "binding-unstable": partial(Cluster, debian="unstable", slurm_conf=BINDING),
    "unconfined": partial(Cluster, slurm_conf=["TaskPlugin=task/none"]),
    "guests-cgroups-nfs": NfsCluster,
}
