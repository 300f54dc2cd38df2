"""An MPI that is installed on a node: what it is, what it defines, and what it loads."""

import glob
import os
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from aircask.base.checksums import file_sha256
from aircask.base.words import one_line
from aircask.formats.fabric import Fabric
from aircask.host.libraries import LIBFABRIC, HostLibrary, Loader
from aircask.host.sysfs import natural_order

LIBMPI = "libmpi.so.12"
INTEL_MPI, CRAY_MPICH = "intelmpi", "cray-mpich"
CRAY_PMI = ("libpmi.so.0", "libpmi2.so.0")

# Debian's name for MPICH's, that of MVAPICH 4, and Open MPI's, so that a refusal can name it.
_FILE_NAMES = (LIBMPI, "libmpich.so.12", "libmpi.so.0", "libmpi.so.40")
_FOLDERS = ("lib-abi-mpich", "lib/release", "intel64/lib/release", "lib", "lib64", ".")
_INTEL_TUNING = ("opt/mpi/etc", "etc", "intel64/etc")
_INTEL_LIBFABRIC = ("opt/mpi/libfabric/lib", "libfabric/lib", "intel64/libfabric/lib", "lib")
_PREFIX_VARIABLES = ("I_MPI_ROOT", "CRAY_MPICH_DIR", "MPI_HOME", "MPI_ROOT")
_USUAL_PREFIXES = (
    *("opt/intel/oneapi/mpi/*", "opt/intel/mpi/*", "opt/cray/pe/mpich/*/ofi/gnu/*"),
    *("opt/mvapich*", "opt/mvapich*/*", "usr/lib64/mpich", "usr/lib64/mvapich*"),
)
# The first that matches counts, since the others may name the MPICH that they were made from.
_VERSION_LINES = (
    (INTEL_MPI, r"Intel\(R\) MPI Library (\d[\d.]*(?: Update \d+)?)"),
    (CRAY_MPICH, r"CRAY MPICH version (\d\S*)"),
    ("mvapich", r"MVAPICH\S* Version\s*:\s*(\d\S*)"),
    ("mpich", r"MPICH Version\s*:\s*(\d\S*)"),
    ("openmpi", r"Open MPI v(\d[^\s,]*)"),
)
# One of the few calls that are legal before MPI_Init.
_PRINT_VERSION = """
import ctypes, sys
text = ctypes.create_string_buffer(1 << 16)
ctypes.CDLL(sys.argv[1]).MPI_Get_library_version(text, ctypes.byref(ctypes.c_int()))
sys.stdout.buffer.write(text.value)
"""


@dataclass(frozen=True)
class HostMpi:
    """`libraries` is its closure, by the names under which each is loaded, with LIBMPI for itself.

    `name` is empty if it is of no known kind or does not load, and `said` then tells more.
    `root` and `tuning`, a folder below it, are Intel MPI's.
    """

    libraries: dict[str, HostLibrary]
    sha256: str
    name: str = ""
    version: str = ""
    said: str = ""
    symbols: frozenset[str] = field(default=frozenset(), repr=False)
    root: str = ""
    tuning: str = ""

    @property
    def library(self) -> HostLibrary:
        return self.libraries[LIBMPI]


def identify(version_text: str) -> tuple[str, str]:
    """The name and version in the answer of MPI_Get_library_version. Both empty if unknown."""
    for name, pattern in _VERSION_LINES:
        if found := re.search(pattern, version_text):
            return name, found[1].replace(" Update ", ".")
    return "", ""


def library_in(prefix: Path) -> Path | None:
    folders = (*_FOLDERS, f"lib/{os.uname().machine}-linux-gnu")
    paths = (prefix / folder / name for name in _FILE_NAMES for folder in folders)
    return next(filter(os.path.isfile, paths), None)


def read_host_mpi(prefix: Path, environ: Mapping[str, str]) -> HostMpi | None:
    """None if the folder has no MPI library that can be read."""
    if (path := library_in(prefix.absolute())) is None:
        return None
    # Cray's modules keep their folders in a variable of their own.
    search = (environ.get(name, "") for name in ("LD_LIBRARY_PATH", "CRAY_LD_LIBRARY_PATH"))
    loader = Loader({"LD_LIBRARY_PATH": ":".join(search)}, Path("/"))
    libraries: dict[str, HostLibrary] = {}
    loader.add_closure(libraries, {LIBMPI: path}, [path.resolve().parent], even=CRAY_PMI)
    if LIBMPI not in libraries:
        return None
    real = Path(libraries[LIBMPI].path)
    folders = dict.fromkeys(Path(each.path).parent for each in libraries.values())
    done = loader.ask_library(_PRINT_VERSION, real, folders)
    name, version = identify(done.stdout)
    said = one_line("".join(done.stdout.splitlines()[:1] or done.stderr.splitlines()[-1:]))
    found = HostMpi(libraries, file_sha256(real), name, version, said, _mpi_symbols(real))
    if name == INTEL_MPI:
        for root, folder in product(real.parents[:4], _INTEL_TUNING):
            if any((root / folder).glob("tuning_*.dat")):
                return replace(found, root=str(root), tuning=folder)
    return found


def _mpi_symbols(path: Path) -> frozenset[str]:
    """Unpacked here, since elftools would take a second over them."""
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as file:
        elf = ELFFile(file)
        table, names = (elf.get_section_by_name(name) for name in (".dynsym", ".dynstr"))
        if not (table and names):
            return frozenset()
        text, entries = names.data(), struct.iter_unpack("=I2xH16x", table.data())
        defined = (text[at : text.find(0, at)] for at, section in entries if section)
        return frozenset(name.decode(errors="replace") for name in defined if b"MPI" in name)


def beside(mpi: HostMpi, fabric: Fabric) -> Fabric:
    """The fabric, with the places where this MPI has a libfabric of its own."""
    if LIBFABRIC in mpi.libraries:
        own = glob.escape(str(Path(mpi.libraries[LIBFABRIC].path).parent))
        return replace(fabric, library_dirs=(own, *fabric.library_dirs))
    if not mpi.root:
        return fabric
    # A network's vendor comes first. Each provider of Intel's is a file, even the one for shm.
    folders = (glob.escape(f"{mpi.root}/{folder}") for folder in _INTEL_LIBFABRIC)
    names = [Path(plugin).name for plugin in fabric.plugins] or ["libtcp-fi.so", "librxm-fi.so"]
    plugins = (*fabric.plugins, *names, *(f"prov/{name}" for name in names))
    return replace(fabric, library_dirs=(*fabric.library_dirs, *folders), plugins=plugins)


def usual_prefixes(environ: Mapping[str, str], root: Path = Path("/")) -> Iterator[Path]:
    """Of the MPIs that a module has named, or that lie where their makers put them. Each once."""
    launchers = (Path(folder, "mpiexec") for folder in environ.get("PATH", "").split(":"))
    prefixes = [
        *(Path(environ[name]) for name in _PREFIX_VARIABLES if environ.get(name)),
        *(path.parent.parent for path in launchers if os.access(path, os.X_OK)),
        *map(Path, environ.get("LD_LIBRARY_PATH", "").split(":")),
    ]
    for pattern in _USUAL_PREFIXES:
        prefixes += sorted(root.glob(pattern), key=natural_order, reverse=True)
    seen = set()
    for prefix in filter(Path.is_absolute, prefixes):
        if (library := library_in(prefix)) and library.resolve() not in seen:
            seen.add(library.resolve())
            yield prefix
