"""What the models' locks must hold. No Spack is needed to read them."""

import re

import pytest
from aircask.base.paths import shipped
from aircask.image.build.recipe import read_recipe

from tests.recipes.locks import LOCKS, nodes_of


@pytest.fixture(params=[lock for lock in LOCKS if lock.name != "mpi"], ids=str)
def lock(request):
    return request.param


@pytest.fixture
def name(lock):
    return lock.name


@pytest.fixture
def nodes(lock):
    return nodes_of(lock.read())


@pytest.mark.parametrize("lock", [lock for lock in LOCKS if lock.name == "gchp"], ids=str)
def test_gchp_has_its_pinned_source_real_mpi_and_parallel_netcdf(lock, nodes):
    assert nodes["gchp"]["version"] == "14.7.1"
    assert nodes["gchp"]["parameters"]["commit"] == "503642dfe2b02c219e69fed52e027faea1a0063d"
    assert nodes["esmf"]["version"] == "8.6.1"
    assert nodes["esmf"]["parameters"]["esmf_comm"] == "auto"
    for library in ("esmf", "netcdf-c", "hdf5"):
        assert nodes[library]["parameters"]["mpi"]
        assert lock.mpi in [edge["name"] for edge in nodes[library]["dependencies"]]


def test_the_versions_on_offer_are_the_recipes_and_the_first_is_locked(name, nodes):
    offered = read_recipe(shipped("recipes") / name).model.versions
    assert nodes[name]["version"] == offered[0]
    recipe = shipped("recipes") / "spack_repo/aircask/packages" / name / "package.py"
    assert set(offered) == set(re.findall(r'\bversion\(\s*"([\d.]+)"', recipe.read_text()))


def test_everything_is_compiled_by_gcc_12(nodes):
    assert nodes["gcc"]["version"] == read_recipe(shipped("recipes") / "models").gcc


def test_the_solver_keeps_upstreams_arithmetic(name, nodes):
    assert nodes[name]["parameters"]["fma"] is False


def test_the_tools_are_there(nodes):
    assert nodes["ipm"]["version"] == "2.0.6"
    assert "osu-micro-benchmarks" in nodes


def test_every_source_is_a_release_from_upstream(name, nodes):
    assert nodes[name]["namespace"] == "aircask"
    for node in nodes.values():
        assert node["namespace"] in ("builtin", "aircask")
        assert re.fullmatch(r"[\d.-]+(p\d+)?", node["version"]), node["name"]
        assert node.get("external", {"path": "/usr"})["path"] == "/usr"


def test_the_variants_on_offer_are_the_recipes(name, nodes):
    solved = nodes[name]["parameters"]
    offered = read_recipe(shipped("recipes") / name).model.variants
    assert all(solved[key] in values for key, values in offered.items())
    recipe = shipped("recipes") / "spack_repo/aircask/packages" / name / "package.py"
    assert set(offered) == set(re.findall(r'\bvariant\(\s*"(\w+)"', recipe.read_text()))
