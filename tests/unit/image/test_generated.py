"""An edit of GCHP's equations that would not reach its solver."""

import os
import shutil

import pytest
from aircask.base.errors import InputError
from aircask.base.paths import shipped
from aircask.image.build.model_choice import ModelChoice
from aircask.image.build.recipe import read_recipe

from tests.standins.spack_profile import SOURCES

KPP = "src/GCHP_GridComp/GEOSChem_GridComp/geos-chem/KPP"


def choose(source=None, patches=()):
    return ModelChoice("gchp", read_recipe(shipped("recipes") / "gchp").model, (), source, patches)


@pytest.mark.parametrize(
    ("name", "later", "is_refused"),
    [
        ("fullchem/fullchem.eqn", 60, True),
        ("fullchem/fullchem.eqn", 2, False),  # as a copy leaves it
        ("fullchem/fullchem.eqn", -60, False),
        ("custom/custom.eqn", 60, False),
    ],
)
def test_equations_that_are_newer_than_their_solver(tmp_path, name, later, is_refused):
    tree = shutil.copytree(SOURCES / "gchp", tmp_path / "GCHP")
    for file in (tree / KPP).rglob("*"):
        os.utime(file, (1000, 1000))
    os.utime(tree / KPP / name, (1000, 1000 + later))
    if is_refused:
        with pytest.raises(InputError, match=r"fullchem\.eqn is newer than") as refusal:
            choose(tree)
        assert "--variant mechanism=custom" in refusal.value.fix
        (tree / KPP / "fullchem/gckpp_Rates.F90").touch()
    assert choose(tree).version == "14.7.1"


def test_a_patch_of_the_equations_must_bring_their_solver(tmp_path):
    def patch_of(name):
        file = tmp_path / name.replace("/", "-")
        file.write_text(f"--- a/{KPP}/{name}\n+++ b/{KPP}/{name}\n@@ -1 +1 @@\n-old\n+new\n")
        return file

    equations = patch_of("Hg/Hg.eqn")
    for other in ("custom/custom.eqn", "carbon/gckpp_Rates.F90", "Hg/README.md"):
        with pytest.raises(InputError, match=r"changes Hg/Hg\.eqn, and none of the code"):
            choose(patches=[equations, patch_of(other)])
    assert choose(patches=[equations, patch_of("Hg/gckpp_Function.F90")]).changes_code
    assert choose(patches=[patch_of("custom/custom.eqn")]).changes_code
