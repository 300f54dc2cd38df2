"""CMAQ's releases under the real Spack. No model is compiled.

AIRCASK_CMAQ_SCRIPTS/build/VERSION holds that release's own config_cmaq.csh and
CCTM/scripts/bldit_cctm.csh. The recipe edits them, and tcsh says what they then set.
"""

import json
import os
import shutil
from pathlib import Path

import pytest
from aircask.base.paths import shipped
from aircask.image.build.recipe import read_recipe
from aircask.image.build.request import Request

from tests.recipes.standins import TARGET, output, solve_standins
from tests.standins.spack_profile import SOURCES

pytestmark = [pytest.mark.spack, pytest.mark.slow, pytest.mark.timeout(1800)]

MODEL = read_recipe(shipped("recipes") / "cmaq").model
BUILD_SCRIPT = "CCTM/scripts/bldit_cctm.csh"
SPECIES = "CCTM/src/MECHS/cracmm2/GC_cracmm2.nml"
# Arguments: a spec's hash, and trees that are named for the variants to give it.
EDIT_SCRIPTS = """\
import os, sys
import spack.build_environment, spack.environment, spack.spec

spec = spack.environment.active_environment().get_one_by_hash(sys.argv[1])
spack.build_environment.setup_package(spec.package, dirty=False)
for tree in sys.argv[2:]:
    spec.mutate(spack.spec.Spec(os.path.basename(tree)), rehash=False)
    os.chdir(tree)
    spec.package.edit_scripts()
"""
# From the User's Guide, chapter 6. The other mechanisms have the script's own.
CLOUDS = {
    "cb6mp_ae6_aq": "acm_ae6_mp",
    "cb6r3m_ae7_kmtbr": "acm_ae7_kmtbr",
    "saprc07tic_ae6i_aqkmti": "acm_ae6i_kmti",
    **dict.fromkeys(
        ("cb6r3_ae7_aqkmt2", "cb6r5_ae7_aqkmt2", "saprc07tic_ae7i_aqkmt2"), "acm_ae7_kmt2"
    ),
}


@pytest.fixture(scope="module")
def environment(spack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases")
    tree = shutil.copytree(SOURCES / "cmaq", folder / "tree")
    script = tree / BUILD_SCRIPT
    script.write_text(script.read_text().replace("v55", "v54"))
    (tree / SPECIES).write_text("'O3', 48.0,!RepCmp=ozone\n")
    own = Request("cmaq", "spack", TARGET, variants=["mechanism=cracmm2"], source=tree).model
    specs = {version: f"cmaq@={version}" for version in MODEL.versions}
    return solve_standins(spack, folder, own, specs | {"stand-in for 5.4": own.spec})


@pytest.fixture(scope="module")
def installed(environment):
    return environment.install("stand-in for 5.4")


def test_each_release_solves_to_its_own_mechanism(environment):
    nodes = json.loads((environment.folder / "spack.lock").read_text())["concrete_specs"]
    solved = {one: nodes[environment.hashes[one]]["parameters"] for one in MODEL.versions}
    assert {version: variants["mechanism"] for version, variants in solved.items()} == {
        "5.5.0.3": "cb6r5_ae7_aq",
        "5.4.0.5": "cb6r5_ae7_aq",
        "5.3.3.3": "cb6r3_ae7_aq",
    }


def test_cracmm_in_5_4_gets_namelists_that_gfortran_can_read(installed):
    assert (installed / "share/cmaq/BLD/GC_cracmm2.nml").read_text() == "'O3', 48.0,\n"


def settings_of(tree):
    """Only the parts that set variables are run."""
    configuration = (tree / "config_cmaq.csh").read_text().partition("#> Apply Specific")[0]
    choices = (tree / BUILD_SCRIPT).read_text().partition("#> Controls for managing")[2]
    choices = choices.partition("#> Computing System")[0]
    (tree / "head.csh").write_text(f"{configuration}\n#{choices}\nset\nprintenv\n")
    variables = {"PATH": os.defpath, "compiler": "gcc"}
    lines = output("tcsh", "-f", "head.csh", cwd=tree, env=variables).splitlines()
    return dict(line.replace("\t", "=", 1).partition("=")[::2] for line in lines)


@pytest.mark.parametrize("version", MODEL.versions)
def test_the_edits_on_a_releases_own_scripts(environment, installed, version, tmp_path):
    if not (real := os.environ.get("AIRCASK_CMAQ_SCRIPTS")):
        pytest.skip("set AIRCASK_CMAQ_SCRIPTS to a folder of real CMAQ scripts")
    trees = {}
    for mechanism in MODEL.values(version, "mechanism"):
        tree = trees[mechanism] = tmp_path / f"mechanism={mechanism} deposition=stage +isam"
        shutil.copytree(SOURCES / "cmaq", tree)
        shutil.copytree(Path(real, "build", version), tree, dirs_exist_ok=True)
        (tables := tree / "CCTM/src/MECHS" / mechanism).mkdir(exist_ok=True)
        (tables / "GC_any.nml").touch()
    (tmp_path / "edit.py").write_text(EDIT_SCRIPTS)
    arguments = (tmp_path / "edit.py", environment.hashes[version], *trees.values())
    environment.spack("--env", environment.folder, "python", *arguments)

    for mechanism, tree in trees.items():
        tree = tree.rename(tmp_path / mechanism)  # CMAQ's scripts allow no spaces
        found = settings_of(tree)
        family = next(name for name in ("ae6", "ae7", "cracmm") if name in mechanism)
        wanted = {
            "CMAQ_HOME": str(tree),
            "CMAQ_REPO": str(tree),
            "myFC": "/usr/bin/mpif90",
            "myLINK_FLAG": "-fopenmp",
            "NETCDFF_INCL_DIR": "/usr/include",
            "Mechanism": mechanism,
            "ModDepv": "depv/stage",
            "ModAero": f"aero/{family.replace('ae', 'aero')}",
            "ModCloud": f"cloud/{CLOUDS.get(mechanism, f'acm_{family}')}",
        }
        assert {name: found[name] for name in wanted} == wanted
        assert Path(found["IOAPI_LIB_DIR"], "libioapi.a").exists()
        assert "native" not in found["myFSTD"]
        switches = {"CopySrc", "CopySrcTree", "MakeFileOnly", "ISAM_CCTM", "DDM3D_CCTM"}
        assert switches & found.keys() == {"CopySrc", "MakeFileOnly", "ISAM_CCTM"}
