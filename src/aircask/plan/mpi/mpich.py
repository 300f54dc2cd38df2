"""MPICH 4, on libfabric."""

from collections.abc import Sequence
from pathlib import Path

from aircask.base.errors import AircaskError
from aircask.formats.fabric import Fabric
from aircask.plan.mpi.interface import Mpi
from aircask.plan.parts import Setting


class Mpich(Mpi):
    name = "MPICH"
    key = "mpich"
    soname = r"libmpi(ch)?\.so\.12"
    launchers = ("mpirun", "mpiexec", "mpiexec.hydra")
    settings_file = "the variables that begin with MPIR_CVAR_ or FI_"
    pmi = "pmi2"

    local_rank_variable = "MPI_LOCALRANKID"
    collectives_variable = "MPIR_CVAR_ALLREDUCE_DEVICE_COLLECTIVE"

    def require_support(self, fabric: Fabric) -> None:
        if fabric.device_class and not fabric.provider:
            raise AircaskError(
                f"the file of the {fabric.name} fabric names no libfabric provider for MPICH",
                "Give it a table [mpich], as the shipped files have, or use an Open MPI image.",
            )

    def rank_settings(self, folder: Path) -> list[Setting]:
        return [Setting("MPIR_CVAR_PMI_VERSION", "1", "both Hydra and Slurm's pmi2 speak it")]

    def launcher_command(
        self, ranks_by_host: Sequence[tuple[str, int]], address: str, relay: Sequence[str]
    ) -> list[str]:
        # Hydra does not always know the first host's short name for its own.
        (_, own), *others = ranks_by_host
        hosts = ",".join(f"{host}:{ranks}" for host, ranks in [("localhost", own), *others])
        total = sum(ranks for _, ranks in ranks_by_host)
        return [
            # The relay ends before its proxy starts, which Hydra would take for a failure.
            *("env", "--block-signal=CHLD"),
            # Not among the settings, since Slurm from 23.11 on replaces it in every step.
            f"HYDRA_LAUNCHER_EXTRA_ARGS={' '.join(relay)}",
            *("mpiexec.hydra", "-n", str(total), "-hosts", hosts),
            *("-rmk", "user", "-launcher", "rsh", "-launcher-exec", "/bin/sh"),
            *("-localhost", address, "-bind-to", "none"),
            "-genvnone",  # each node keeps its own variables
            # Hydra leaves its ranks the signals that it has blocked.
            *("env", "--default-signal=CHLD,HUP,INT,QUIT,TERM,USR1,USR2"),
            *("--unset=HWLOC_XMLFILE", "--unset=HWLOC_HIDE_ERRORS"),
        ]

    def launcher_settings(self, relay: Sequence[str], folder: Path) -> list[Setting]:
        unwanted = ("IFACE", "CONFIG_FILE", "HOST_FILE", "ENV", "MEMBIND", "LAUNCHER_AUTOFORK")
        return [
            Setting("HWLOC_XMLFILE", "", "Hydra would leave one in /tmp when a run fails"),
            Setting("HWLOC_HIDE_ERRORS", "2", "newer hwloc complains of that empty name"),
            *(Setting(f"HYDRA_{name}", None, "the plan decides it") for name in unwanted),
        ]
