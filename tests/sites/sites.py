"""The kinds of site on which every check runs. Each entry makes a cluster of two nodes."""

from functools import partial

from tests.lab.cluster import Cluster
from tests.lab.guests import NfsCluster
from tests.sites.runtimes import (
    GuestsWithKernelMounts,
    GuestsWithoutUserNamespaces,
    Reconfigured,
    bundling,
    by_hand,
    from_conda,
    setuid,
)

BINDING = ["TaskPluginParam=Cores"]
SETUID_ONLY = partial(Reconfigured, "allow user ns = no")
SINGULARITY_4 = ("AIRCASK_TEST_SINGULARITY_SETUID", "singularity")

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
    "setuid-shared": partial(setuid, Cluster, shared=True),
    "setuid-per-rank": partial(setuid, SETUID_ONLY, shared=False),
    "setuid-unpacking": partial(setuid, SETUID_ONLY, shared=False, fuse=False),
    "guests-setuid-only": partial(setuid, GuestsWithoutUserNamespaces, shared=False),
    "singularity-3.9": partial(from_conda, "singularityce", "3.9.*", "singularity"),
    "singularity-4": partial(by_hand, partial(Reconfigured, "allow setuid = no"), *SINGULARITY_4),
    "guests-singularity-setuid": partial(by_hand, GuestsWithKernelMounts, *SINGULARITY_4),
}
