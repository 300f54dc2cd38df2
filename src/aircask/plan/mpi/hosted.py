"""The host's MPIs that can take the place of an image's MPICH, since they share its interface.

Only libmpi is replaced. The Fortran interfaces stay the image's libmpifort, which was made by the
same compiler and from the same modules as its programs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from aircask.formats.fabric import Fabric
from aircask.plan.mpi.mpich import Mpich
from aircask.plan.parts import INJECTED, Setting

# Where Intel MPI finds its tuning files. Without them its collectives are slower, in silence.
INTEL_ROOT = "/opt/host-mpi"
HANDLES = "/opt/aircask/libexec/handles.so"  # from containers/bindings


@dataclass(frozen=True)
class Hosted(Mpich):
    """A plain MPICH, and what the others have in common."""

    sha256: str = ""

    source = "host"
    oldest: ClassVar[str] = "3.3"  # the first to be at home on libfabric

    def rank_settings(self, folder: Path) -> list[Setting]:
        handles = Setting("AIRCASK_HANDLES", HANDLES, "it may have MPI_Comm_f2c only as a macro")
        return [*super().rank_settings(folder), handles]

    def own_settings(self, fabric: Fabric, libfabric: str) -> Iterator[Setting]:
        """Beyond those of MPICH. `libfabric` is its path in the container."""
        yield from ()


class IntelMpi(Hosted):
    name = "Intel MPI"
    settings_file = "the variables that begin with I_MPI_ or FI_"
    oldest = "2019"
    yield_when_idle = (Setting("I_MPI_THREAD_YIELD", "2", "a waiting rank must give way"),)

    def own_settings(self, fabric: Fabric, libfabric: str) -> Iterator[Setting]:
        if fabric.env.get("FI_PROVIDER") == "tcp;ofi_rxm":
            yield Setting("FI_PROVIDER", "tcp", "its own libfabric has no ofi_rxm over tcp")
        yield Setting("I_MPI_ROOT", INTEL_ROOT, "where the container shows its tuning files")
        yield Setting("I_MPI_FABRICS", "shm:ofi", "memory within a node, and libfabric beyond")
        yield Setting("I_MPI_OFI_LIBRARY", libfabric, "the planned libfabric, and no other")
        if libfabric.startswith(INJECTED):
            yield Setting("FI_PROVIDER_PATH", INJECTED, "or an RPATH could lead to other providers")
        yield Setting("I_MPI_OFI_PROVIDER", None, "it would outrank FI_PROVIDER")
        yield Setting("I_MPI_PIN", "off", "the ranks are pinned already")
        for name in ("I_MPI_PMI", "I_MPI_PMI_LIBRARY"):
            yield Setting(name, None, "its own PMI needs no library of the host's")


class Mvapich(Hosted):
    name = "MVAPICH"
    settings_file = "the variables that begin with MVP_, MPIR_CVAR_ or FI_"
    oldest = "3.0"

    def own_settings(self, fabric: Fabric, libfabric: str) -> Iterator[Setting]:
        yield Setting("MVP_CH4_NETMOD", "ofi", "it may have UCX too")
        yield Setting("MVP_ENABLE_AFFINITY", "0", "the ranks are pinned already")
        yield Setting("MVP_PMI_VERSION", None, "the plan decides it")
        if fabric.env.get("FI_PROVIDER") == "tcp;ofi_rxm":  # ofiwg/libfabric, pull request 11652
            yield Setting("FI_OFI_RXM_USE_SRX", "0", "with it, libfabric 2.3 can crash at a start")


class CrayMpich(Hosted):
    name = "Cray MPICH"
    settings_file = "the variables that begin with MPICH_ or FI_"
    oldest = "8.1"
    pmi = "cray_shasta"
    starts_under_mpirun = False

    def own_settings(self, fabric: Fabric, libfabric: str) -> Iterator[Setting]:
        provider = fabric.env["FI_PROVIDER"]
        yield Setting("MPICH_OFI_USE_PROVIDER", provider, "it does not go by FI_PROVIDER")
        yield Setting("MPICH_OFI_NIC_POLICY", None, "each rank is shown only its own adapter")
        yield Setting("MPICH_GPU_SUPPORT_ENABLED", "0", "the image's programs use no GPU")


# By the name that host/mpi.py gives.
HOSTED: dict[str, type[Hosted]] = {
    "intelmpi": IntelMpi,
    "cray-mpich": CrayMpich,
    "mvapich": Mvapich,
    "mpich": Hosted,
}
