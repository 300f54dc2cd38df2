"""The real Spack on the real environments. Nothing is downloaded or compiled."""

import functools
import json
import shutil

import pytest
import yaml
from aircask.base.paths import shipped
from aircask.image.build.context import REPOSITORY, lay_out_spack, write_repository
from aircask.image.build.recipe import read_recipe
from aircask.image.build.request import Request
from aircask.image.build.spack import BuildCache

from tests.recipes.locks import LOCKS, nodes_of, read_lock, target_of
from tests.standins.spack_profile import SOURCES

pytestmark = [
    pytest.mark.spack,
    pytest.mark.slow,
    pytest.mark.timeout(1800),
    pytest.mark.skipif(not shutil.which("gfortran-12"), reason="the solver runs GCC 12"),
]


def solve(spack, folder, request, *, lock=None):
    """In the folders that a build would get. Spack asks the compiler only for its C library."""
    stack = folder / "stack"
    for part in (stack, folder / "spack"):
        part.mkdir(parents=True)
    if request.model and request.model.changes_code:
        write_repository(request.model, stack / REPOSITORY)
    lay_out_spack(folder, request, BuildCache(folder), {})
    (stack / "aircask/mirrors.yaml").unlink()
    environment = stack / "recipes" / request.name
    document = yaml.safe_load((environment / "spack.yaml").read_text())
    document["spack"]["view"] = False
    (environment / "spack.yaml").write_text(yaml.safe_dump(document))
    if lock:
        (environment / "spack.lock").write_text(json.dumps(lock))
    force = [] if lock else ["--force"]
    there = ("--config-scope", stack / "aircask", "--env", environment)
    spack(*there, "concretize", *force, on=request.target)
    return json.loads((environment / "spack.lock").read_text())


@pytest.fixture(scope="module")
def solved(spack, tmp_path_factory):
    @functools.cache
    def solved(lock):
        return solve(spack, tmp_path_factory.mktemp(lock.name), lock.request())

    return solved


def choices(lock):
    """All but what depends on the system that solved: its name, and its C library."""
    return {
        name: (node["namespace"], node["version"], node["parameters"], node["package_hash"])
        for name, node in nodes_of(lock).items()
        if name != "glibc"
    }


@pytest.mark.parametrize("lock", LOCKS, ids=str)
def test_each_lock_is_what_its_recipes_solve_to(solved, lock):
    """If not, write it again with `aircask build --lock-only`."""
    assert choices(lock.read()) == choices(solved(lock))


def test_spack_reads_a_lock_with_our_stamp(spack, tmp_path):
    shutil.copy(shipped("recipes") / "mpi/spack.lock", tmp_path)
    (tmp_path / "spack.yaml").write_text("spack: {specs: [openmpi, netcdf-fortran], view: false}")
    said = spack("--env", tmp_path, "find", "--show-concretized", "--very-long").stdout
    assert all(root["hash"] in said for root in read_lock("mpi")["roots"])


def solved_again(spack, solved, folder, name, **options):
    """The packages that differ from those of the lock."""
    usual = next(lock for lock in LOCKS if str(lock) == f"{name}/spack.lock")
    after = nodes_of(solve(spack, folder, usual.request(**options), lock=solved(usual)))
    locked = solved(usual)["concrete_specs"]
    return {key: node for key, node in after.items() if node["hash"] not in locked}


def test_a_variant_and_a_source_tree_change_the_model_alone(spack, solved, tmp_path):
    options = {"variants": ["rrtmg=on"], "source": SOURCES / "gchp"}
    changed = solved_again(spack, solved, tmp_path, "gchp", **options)
    assert set(changed) == {"gchp"}
    assert changed["gchp"]["parameters"]["rrtmg"]


def test_a_patch_alone_is_not_taken_for_the_locked_model(spack, solved, tmp_path):
    (tmp_path / "my.patch").write_text("--- a/f\n+++ b/f\n@@ -1 +1 @@\n-old\n+new\n")
    changed = solved_again(spack, solved, tmp_path, "cmaq", patches=[tmp_path / "my.patch"])
    assert set(changed) == {"cmaq"}
    assert changed["cmaq"]["parameters"]["patches"]
    assert changed["cmaq"]["parameters"]["commit"].startswith("e10d0a04")


@pytest.mark.parametrize(
    ("name", "version"),
    [
        (name, version)
        for name in ("gchp", "cmaq")
        for version in read_recipe(shipped("recipes") / name).model.versions[1:]
    ],
)
def test_another_version_changes_the_model_alone(spack, solved, tmp_path, name, version):
    changed = solved_again(spack, solved, tmp_path, name, version=version)
    assert {key: node["version"] for key, node in changed.items()} == {name: version}


def test_open_mpi_4_and_another_target_solve(spack, tmp_path):
    request = Request("cmaq", target="zen4", openmpi="4.1", lock_only=True)
    nodes = nodes_of(solve(spack, tmp_path, request))
    assert nodes["openmpi"]["version"].startswith("4.1.")
    assert set(nodes["openmpi"]["parameters"]["fabrics"]) == {"cma", "ofi", "ucx"}
    assert {target_of(node) for node in nodes.values() if "external" not in node} == {"zen4"}


def test_a_custom_mechanism_brings_kpp_to_the_build_alone(spack, tmp_path):
    request = Request("gchp", variants=["mechanism=custom"], version="14.8")
    nodes = nodes_of(solve(spack, tmp_path, request))
    assert (nodes["gchp"]["version"], nodes["kpp"]["version"]) == ("14.8.0", "3.5.0")
    (edge,) = (one for one in nodes["gchp"]["dependencies"] if one["name"] == "kpp")
    assert edge["parameters"]["deptypes"] == ["build"]
    assert all("external" in nodes[tool] for tool in ("bison", "flex"))


def test_spack_audits_every_recipe(spack, tmp_path):
    repository = shipped("recipes") / "spack_repo/aircask"
    (tmp_path / "repos.yaml").write_text(yaml.safe_dump({"repos": {"aircask": str(repository)}}))
    names = [f.parent.name.replace("_", "-") for f in repository.glob("packages/*/package.py")]
    said = spack("--config-scope", tmp_path, "audit", "packages", *names).stdout
    assert "passed" in said
    assert "issue" not in said
