"""A Spack environment in which our recipes install stand-in sources."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from aircask.base.paths import shipped
from aircask.image.build.context import REPOSITORY, write_repository
from aircask.image.build.model_choice import NAMESPACE
from aircask.image.build.request import Request

from tests.standins.spack_profile import SOURCES, write_profile

TARGET = "x86_64_v3"  # which has fused multiply-add, and neither GCC nor the stand-ins choose
# Only their names and variants matter to the solver.
FROM_THE_HOST = (
    *("bc@1", "cmake@3.25", "gettext@0.21", "git@2", "gmake@4", "m4@1", "perl@5", "python@3.11"),
    *("autoconf@2.71", "automake@1.16", "libtool@2.4", "bison@3.8", "flex@2.6"),
    *("tcsh@6", "openmpi@4.1.4", "hdf5@1.14 +mpi", "netcdf-c@4.9 +mpi", "netcdf-fortran@4.5"),
)
TOOLS = ("automake", "cmake", "g++", "gfortran", "libtoolize", "mpifort", "nf-config", "tcsh")


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def compiler():
    tools = {"c": "gcc", "cxx": "g++", "fortran": "gfortran"}
    version = output("gcc", "-dumpfullversion").strip()
    return {
        "spec": f"gcc@{version} languages:=c,c++,fortran",
        "prefix": "/usr",
        "extra_attributes": {"compilers": {key: shutil.which(name) for key, name in tools.items()}},
    }


@dataclass(frozen=True)
class Environment:
    spack: object
    folder: Path
    hashes: dict[str, str]

    def run(self, *arguments, spec, **options):
        return self.spack("--env", self.folder, *arguments, f"/{self.hashes[spec]}", **options)

    def install(self, spec):
        self.run("install", "--only-concrete", spec=spec)
        return self.prefix(spec)

    def prefix(self, spec):
        return Path(self.run("location", "--install-dir", spec=spec).stdout.strip())

    def _install_edited(self, spec, file, old, new):
        """Edits the unpacked source, and installs that."""
        stage = self.spack.home / "stage"
        self.run("stage", spec=spec)
        (source,) = stage.glob(f"**/*{self.hashes[spec]}/spack-src")
        text = (source / file).read_text()
        assert old in text
        (source / file).write_text(text.replace(old, new))
        options = ("--only-concrete", "--dont-restage", "--show-log-on-error")
        done = self.run("install", *options, spec=spec, check=False)
        shutil.rmtree(source.parent, ignore_errors=True)
        return done

    def install_changed(self, spec, file, old, new):
        done = self._install_edited(spec, file, old, new)
        assert not done.returncode, done.stdout
        return self.prefix(spec)

    def install_damaged(self, spec, file, old, new):
        """What the install says after an edit that must stop it."""
        done = self._install_edited(spec, file, old, new)
        assert done.returncode, done.stdout
        assert not list(self.spack.home.glob(f"store/*/*{self.hashes[spec]}/bin"))
        return " ".join(done.stdout.split())


def choose(name, *variants, patches=()):
    options = {"variants": variants, "source": SOURCES / name, "patches": patches}
    return Request(name, "spack", TARGET, (), **options).model


def solve_standins(spack, folder, choice, specs):
    """`choice` gives the model's source, and `specs` a name to each spec that a test installs."""
    for tool in TOOLS:
        if not shutil.which(tool):
            pytest.skip(f"the stand-ins need {tool}")
    if "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip(f"the stand-ins are compiled for {TARGET}")
    write_profile(folder / "profile")
    write_repository(choice, folder / REPOSITORY)
    externals = [compiler(), *({"spec": spec, "prefix": "/usr"} for spec in FROM_THE_HOST)]
    packages = {e["spec"].split("@")[0]: {"buildable": False, "externals": [e]} for e in externals}
    document = {
        "include": ["profile"],
        "repos": {NAMESPACE: str(folder / REPOSITORY)},
        "specs": [f"{spec} target={TARGET}" for spec in specs.values()],
        "packages": {**packages, "mpi": {"require": ["openmpi"]}},
        "concretizer": {"unify": "when_possible", "reuse": False},
        "view": False,
    }
    (folder / "ours").mkdir()
    repos = {"repos": {"aircask": str(shipped("recipes") / "spack_repo/aircask")}}
    (folder / "ours/repos.yaml").write_text(yaml.safe_dump(repos))
    document["include"].append("ours")
    (folder / "spack.yaml").write_text(yaml.safe_dump({"spack": document}))
    spack("--env", folder, "concretize")

    roots = json.loads((folder / "spack.lock").read_text())["roots"]
    solved = {words_of(root["spec"]): root["hash"] for root in roots}
    hashes = {name: solved[words_of(spec)] for name, spec in specs.items()}
    return Environment(spack, folder, hashes)


def words_of(spec):
    """Whatever their order and spacing, which Spack changes."""
    words = re.findall(r"[+~@]?[\w=.]+", spec.removeprefix(f"{NAMESPACE}."))
    return frozenset(words) - {f"target={TARGET}"}


def recorded_flags(program):
    return output("readelf", "-p", ".GCC.command.line", program)


def cpus_compiled_for(program):
    return set(re.findall(r"-march=(\S+)", recorded_flags(program)))


def run_alone(*command, **options):
    variables = {"PATH": os.defpath, "OMPI_MCA_ess_singleton_isolated": "1"}
    return output(*command, env=variables, **options).split()
