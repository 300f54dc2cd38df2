"""The kinds of site on which every check runs. Each entry makes a cluster of two nodes."""

from functools import partial

from tests.lab.cluster import Cluster
from tests.lab.guests import NfsCluster, TwoGuests
from tests.sites.runtimes import (
    GuestsWithKernelMounts,
    GuestsWithoutUserNamespaces,
    bundling,
    by_hand,
    from_conda,
)

BINDING = ["TaskPluginParam=Cores"]
SETUID = ("AIRCASK_TEST_APPTAINER_SETUID", "apptainer")

SITES = {
    "plain": Cluster,
    "slurm-trixie": partial(Cluster, debian="trixie"),
    "slurm-unstable": partial(Cluster, debian="unstable"),
    "binding": partial(Cluster, slurm_conf=BINDING),
    "binding-unstable": partial(Cluster, debian="unstable", slurm_conf=BINDING),
    "unconfined": partial(Cluster, slurm_conf=["TaskPlugin=task/none"]),
    "guests-cgroups-nfs": NfsCluster,
    "apptainer-1.1": partial(from_conda, "apptainer", "1.1.*", "apptainer"),
    "apptainer-bundling": bundling,
    "apptainer-1.5": partial(by_hand, Cluster, "AIRCASK_TEST_APPTAINER_1_5", "apptainer"),
    "guests-setuid": partial(by_hand, TwoGuests, *SETUID),
    "guests-setuid-only": partial(by_hand, GuestsWithoutUserNamespaces, *SETUID),
    "singularity-3.9": partial(from_conda, "singularityce", "3.9.*", "singularity"),
    "guests-singularity-setuid": partial(
        by_hand, GuestsWithKernelMounts, "AIRCASK_TEST_SINGULARITY_SETUID", "singularity"
    ),
}
