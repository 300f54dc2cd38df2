import os
import re
from pathlib import Path

from spack.package import *
from spack_repo.aircask import arithmetic, strict
from spack_repo.builtin.build_systems.generic import Package

# Each program that upstream's bldmake builds: the folder of its scripts, and its name there.
PROGRAMS = {
    "cctm": ("CCTM/scripts", "CCTM"),
    "icon": ("PREP/icon/scripts", "ICON"),
    "bcon": ("PREP/bcon/scripts", "BCON"),
    "combine": ("POST/combine/scripts", "combine"),
    "sitecmp": ("POST/sitecmp/scripts", "sitecmp"),
    "hr2day": ("POST/hr2day/scripts", "hr2day"),
}
MCIP = "PREP/mcip"
TIME_ZONES = "POST/hr2day/inputs"
# By pattern, since the kmt2 mechanisms borrow their tables from others.
TABLES = ("GC_*.nml", "AE_*.nml", "NR_*.nml", "CSQY_DATA_*", "PHOT_OPTICS.dat", "CCTM_*.cfg")
# What a BLD folder holds beside the tables that a run reads.
NOT_FOR_A_RUN = re.compile(r"Makefile.*|.*\.(o|mod|exe|c|h|EXT|[fF](90)?)")


class Cmaq(Package):
    """The U.S. EPA's Community Multiscale Air Quality model, with the tools around a run."""

    homepage = "https://www.epa.gov/cmaq"
    git = "https://github.com/USEPA/CMAQ.git"

    license("CC0-1.0")

    version(
        "5.5.0.3", tag="CMAQv5.5.0.3_11Jul2025", commit="e10d0a04f319d6be6db086bc66ba13ce4044987b"
    )

    variant(
        "mechanism",
        default="cb6r5_ae7_aq",
        values=str,
        multi=False,
        description="Chemical mechanism: a folder of CCTM/src/MECHS",
    )
    variant(
        "deposition",
        default="m3dry",
        values=("m3dry", "stage"),
        multi=False,
        description="Dry deposition module",
    )
    variant("isam", default=False, description="Integrated source apportionment")
    variant("ddm3d", default=False, description="Sensitivities by the decoupled direct method")
    variant("large", default=False, description="The large I/O API, for many tags or parameters")
    variant("fma", default=False, description="All code for the target CPU; changes results")

    conflicts("+ddm3d", when="deposition=stage", msg="DDM-3D does not work with STAGE")
    conflicts("+ddm3d", when="+isam", msg="a program has either ISAM or DDM-3D")

    # Of Debian's GCCs, 12 is nearest to the published builds (5.5.0.3 with GCC 11.5). None was
    # found with 14, which refuses some of the I/O API's C.
    requires("%c=gcc %fortran=gcc@10:", msg="only upstream's settings for GCC are used")

    depends_on("c", type="build")
    depends_on("fortran", type="build")
    depends_on("gmake", type="build")
    depends_on("mpi")
    depends_on("netcdf-c")
    depends_on("netcdf-fortran")
    depends_on("ioapi ~large", when="~large", type=("build", "link", "run"))
    depends_on("ioapi +large", when="+large", type=("build", "link", "run"))
    # The build scripts and the run scripts.
    depends_on("tcsh", type=("build", "run"))
    depends_on("bc", type="run")

    phases = ["edit", "build", "install"]

    def setup_build_environment(self, env):
        if self.spec.satisfies("~fma"):
            arithmetic.leave_out_target(env)

    def flag_handler(self, name, flags):
        if name == "fflags":
            # config_cmaq.csh allows mismatched arguments in fixed form only, and only from 5.5.
            flags.append("-fallow-argument-mismatch")
        if name in ("cflags", "fflags"):
            flags.append("-frecord-gcc-switches")  # so that a program shows its own target
        return flags, None, None

    def edit_gcc_settings(self, match):
        """config_cmaq.csh overwrites the environment, so these cannot just be exported."""
        spec, text = self.spec, match[0]
        settings = {
            "IOAPI_INCL_DIR": spec["ioapi"].prefix.include.fixed132,
            "IOAPI_LIB_DIR": spec["ioapi"].prefix.lib,
            "NETCDF_INCL_DIR": spec["netcdf-c"].prefix.include,
            "NETCDF_LIB_DIR": spec["netcdf-c"].libs.directories[0],
            "NETCDFF_INCL_DIR": spec["netcdf-fortran"].prefix.include,
            "NETCDFF_LIB_DIR": spec["netcdf-fortran"].libs.directories[0],
            "MPI_INCL_DIR": spec["mpi"].prefix.include,
            "MPI_LIB_DIR": spec["mpi"].prefix.lib,
            "myFC": spec["mpi"].mpifc,
            "myCC": spack_cc,
            "myLINK_FLAG": "-fopenmp",  # for the I/O API; CMAQ itself has no threads
        }
        for name, value in settings.items():
            line = f'setenv {name} "{value}"'
            text = strict.substitute(text, rf"setenv +{name}\b.*", line, "config_cmaq.csh")
        # Only 5.3 names a CPU.
        return text.replace("-march=native", arithmetic.target_flags(spec))

    def edit_cctm_script(self):
        script, variants = "CCTM/scripts/bldit_cctm.csh", self.spec.variants
        mechanism = variants["mechanism"].value
        known = sorted(file.parent.name for file in Path("CCTM/src/MECHS").glob("*/GC_*.nml"))
        if mechanism not in known:
            raise InstallError(f"this source has no mechanism {mechanism}, only {', '.join(known)}")
        # `setenv` since 5.4.
        strict.edit(
            script,
            r"^( *set(?:env +Mechanism +| +Mechanism *= *))\S+",
            lambda match: match[1] + mechanism,
        )
        strict.edit(
            script, r"^ *set +DepMod *= *\S+", f"set DepMod = {variants['deposition'].value}"
        )
        # A bare -j would start every compiler at once.
        strict.edit(
            script, r'^ *set +make_options *= *"-j[^"]*"', f'set make_options = "-j{make_jobs}"'
        )
        for variant, switch in (("isam", "ISAM_CCTM"), ("ddm3d", "DDM3D_CCTM")):
            comment = "" if variants[variant].value else "#"
            strict.edit(script, rf"^ *#? *set +{switch}\b", f"{comment}set {switch}")

    def edit(self, spec, prefix):
        strict.edit("config_cmaq.csh", r"^ *case gcc:(?s:.*?)breaksw", self.edit_gcc_settings)
        # It insists on archives, though the shared libraries are the ones that get linked.
        strict.edit("config_cmaq.csh", r"(libnetcdff?)\.a\b", lambda match: f"{match[1]}.so")
        shell = f"#!{spec['tcsh'].prefix.bin.tcsh}"
        strict.edit("UTIL/bldmake/scripts/bldit_bldmake.csh", r"\A#! */bin/csh", shell)
        self.edit_cctm_script()

    def built(self, program):
        folder, name = PROGRAMS[program]
        return strict.product(folder, f"BLD_{name}_*/{name}_*.exe")

    def build(self, spec, prefix):
        tcsh = Executable(spec["tcsh"].prefix.bin.tcsh)
        for program, (folder, _) in PROGRAMS.items():
            with working_dir(folder):
                tcsh("-f", f"bldit_{program}.csh", "gcc")
            self.built(program)  # the scripts exit 0 whether or not it compiled

        # MCIP has a makefile of its own, set for ifort, with no order among its modules.
        ioapi, netcdf = spec["ioapi"].prefix, spec["netcdf-fortran"]
        libraries = (netcdf.libs + spec["netcdf-c"].libs).ld_flags
        make(
            f"--directory={MCIP}/src",
            f"FC={spack_fc}",
            f"FFLAGS=-O3 -I{netcdf.prefix.include} -I{ioapi.lib} -I{ioapi.include}",
            f"LIBS=-L{ioapi.lib} -lioapi {libraries} -fopenmp",
            parallel=False,
        )

    def install_program(self, program, built):
        """Into bin, with a link where the stock run scripts look for it."""
        link = Path(self.prefix.share.cmaq, built)
        mkdirp(self.prefix.bin, str(link.parent))
        install(str(built), join_path(self.prefix.bin, program))
        link.symlink_to(os.path.relpath(join_path(self.prefix.bin, program), link.parent))

    def install(self, spec, prefix):
        """share/cmaq is laid out as CMAQ_HOME, less what only compiling needs."""
        home = Path(prefix.share.cmaq)
        for folder in [f"{MCIP}/scripts", TIME_ZONES, *(folder for folder, _ in PROGRAMS.values())]:
            # Links are followed, since some lead into the sources.
            for file in Path(folder).glob("**/*"):
                from_build = any(part.startswith("BLD_") for part in file.parts)
                if file.is_file() and not (from_build and NOT_FOR_A_RUN.fullmatch(file.name)):
                    mkdirp(str(home / file.parent))
                    install(str(file), str(home / file))
        install("config_cmaq.csh", str(home))

        for program in PROGRAMS:
            self.install_program(program, self.built(program))
        self.install_program("mcip", strict.product(f"{MCIP}/src", "mcip.exe"))
        (home / "BLD").symlink_to(self.built("cctm").parent)

        for table in TABLES:
            if not any((home / "BLD").glob(table)):
                raise InstallError(f"the build left no {table}, which every run reads")
