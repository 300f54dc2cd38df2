from pathlib import Path

from spack.package import *
from spack_repo.aircask import arithmetic, strict
from spack_repo.builtin.build_systems.makefile import MakefilePackage

# Selects ioapi/Makeinclude.<name>. Only its flags are for x86, and those are replaced.
PLATFORM = "Linux2_x86_64gfort"


class Ioapi(MakefilePackage):
    """The Models-3 I/O API: the file layer of CMAQ and SMOKE, with its m3tools."""

    homepage = "https://www.cmascenter.org/ioapi/"
    git = "https://github.com/cjcoats/ioapi-3.2.git"

    license("LGPL-2.1-only AND GPL-2.0-only")  # the library, and the tools

    # The release that CMAQ 5.3 to 5.5 are tested with.
    version("3.2.20200828", commit="ef5d5f4e112c249b593b19426421f25d79ae094b")

    variant("large", default=False, description="512 files of 16384 variables, for ISAM and DDM")

    requires("%c=gcc %fortran=gcc", msg="only upstream's settings for GCC are used")

    depends_on("c", type="build")
    depends_on("fortran", type="build")
    depends_on("tcsh", type="build")
    depends_on("netcdf-c")
    depends_on("netcdf-fortran")

    parallel = False  # the makefiles leave out dependencies on modules

    sanity_check_is_file = [
        "lib/libioapi.a",
        "lib/m3utilio.mod",
        "include/fixed132/PARMS3.EXT",
        "bin/m3stat",
    ]

    def setup_build_environment(self, env):
        arithmetic.leave_out_target(env)

    def flag_handler(self, name, flags):
        if name == "cflags" and self.spec.satisfies("%c=gcc@14:"):
            flags.append("-fpermissive")  # sortic.c calls exit() undeclared
        if name in ("cflags", "fflags"):
            flags.append("-frecord-gcc-switches")  # so that a program shows its own target
        return flags, None, None

    @property
    def settings(self):
        """On make's command line, they outrank those of every makefile."""
        optimise = "-O3 -ffast-math -funroll-loops"  # upstream's, less -m64
        netcdf = self.spec["netcdf-fortran"].libs + self.spec["netcdf-c"].libs
        return [
            f"BASEDIR={self.stage.source_path}",
            f"BIN={PLATFORM}",
            "CPLMODE=nocpl",
            f"CC={spack_cc}",
            f"FC={spack_fc}",
            f"COPTFLAGS={optimise}",
            f"FOPTFLAGS={optimise} -std=legacy",
            f"LIBS=-L$(OBJDIR) -lioapi {netcdf.ld_flags} -fopenmp",
        ]

    def write_fixed_form(self):
        """CMAQ reads these copies, so they must agree with the files that the library reads.

        Left to make, they would depend on the files' dates, on /bin/csh, and on the script's mode.
        """
        tcsh = Executable(self.spec["tcsh"].prefix.bin.tcsh)
        with working_dir("ioapi"):
            mkdirp("fixed_src")
            for file in Path().glob("*.EXT"):
                tcsh("-f", "fix_src.csh", file.name, f"fixed_src/{file.name}")

    def edit(self, spec, prefix):
        copy("Makefile.template", "Makefile")
        # Its prerequisites are the makefiles that it writes, and their rule calls it again.
        strict.edit("Makefile", r"^configure:.*", "configure:")
        if spec.satisfies("+large"):
            for name, size in (("MXFILE3", 512), ("MXVARS3", 16384)):
                strict.edit("ioapi/PARMS3.EXT", rf"\b{name} *= *\d+", f"{name} = {size}")
                strict.edit("ioapi/parms3.h", rf"\b{name} +\(\d+\)", f"{name} ({size})")
        self.write_fixed_form()
        make("configure", *self.settings)

    def build(self, spec, prefix):
        make("all", *self.settings)

    def install(self, spec, prefix):
        # Some revisions of `make install` leave out the modules, which CMAQ wants in lib.
        mkdirp(prefix.bin, prefix.lib, prefix.include.fixed132)
        install(f"{PLATFORM}/libioapi.a", prefix.lib)
        install(f"{PLATFORM}/*.mod", prefix.lib)
        install("ioapi/*.EXT", prefix.include)
        install("ioapi/*.h", prefix.include)
        install("ioapi/fixed_src/*.EXT", prefix.include.fixed132)
        for file in Path(PLATFORM).iterdir():
            if is_exe(str(file)):
                install(str(file), prefix.bin)
