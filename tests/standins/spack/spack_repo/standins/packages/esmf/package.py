import hashlib
from pathlib import Path

from spack.package import *
from spack_repo.builtin.build_systems.generic import Package

ARCHIVE = Path(__file__).with_name("source.tar")


class Esmf(Package):
    """A stand-in for ESMF: an archive, and beside it a shared library that has no SONAME."""

    version("8.6.1", url=ARCHIVE.as_uri(), sha256=hashlib.sha256(ARCHIVE.read_bytes()).hexdigest())

    variant("mpi", default=True, description="No effect")
    variant("shared", default=True, description="No effect")
    variant("esmf_comm", default="auto", description="No effect")

    depends_on("cxx", type="build")

    def install(self, spec, prefix):
        mkdirp(prefix.lib)
        compiler, objects = Executable(spack_cxx), ("start.o", "tick.o")
        compiler("-fPIC", "-c", "start.cc", "tick.cc")
        compiler("-shared", *objects, "-o", f"{prefix.lib}/libesmf.so")
        Executable("ar")("rs", f"{prefix.lib}/libesmf.a", *objects)
