"""What every committed lock must hold. These need no Spack."""

import json
import re
import shutil

import pytest
import yaml
from aircask.base.paths import shipped
from aircask.image.build.context import lay_out_spack
from aircask.image.build.spack import BuildCache, reason_to_solve
from archspec.cpu import TARGETS

from tests.recipes.locks import LOCKS, nodes_of, read_lock, target_of

RECIPES = shipped("recipes")


@pytest.fixture(params=LOCKS, ids=str)
def lock(request):
    return request.param


@pytest.fixture
def specs(lock):
    return nodes_of(lock.read())


@pytest.fixture
def copied(tmp_path, monkeypatch):
    for module in ("spack", "request", "recipe"):
        monkeypatch.setattr(f"aircask.image.build.{module}.shipped", tmp_path.joinpath)
    return shutil.copytree(RECIPES, tmp_path / "recipes")


def release(spec):
    return tuple(int(part) for part in spec["version"].split("."))


def edges(spec):
    return {edge["name"]: edge["parameters"]["deptypes"] for edge in spec["dependencies"]}


def test_every_lock_is_tested():
    assert set(RECIPES.glob("*/*.lock")) == {lock.path for lock in LOCKS}


def test_the_lock_is_not_stale(lock):
    assert reason_to_solve(lock.request()) is None, "run: python recipes/write_locks.py"


def test_a_build_gets_its_own_lock_and_no_other(lock, tmp_path):
    lay_out_spack(tmp_path, lock.request(), BuildCache(tmp_path), {})
    (given,) = tmp_path.rglob("*.lock")
    assert given == tmp_path / "stack/recipes" / lock.name / "spack.lock"
    assert given.read_bytes() == lock.path.read_bytes()


@pytest.mark.parametrize("other", [{"target": "neoverse_v2"}, {"openmpi": "4.1"}])
def test_what_has_no_lock_is_solved_afresh(other):
    assert "mpi has no lock for" in reason_to_solve(LOCKS[0].request(**other))


def test_a_lock_of_another_version_does_not_pass_for_the_default(copied):
    document = read_lock("gchp")
    document["roots"][0]["spec"] = "gchp@=14.8.0"
    (copied / "gchp/spack.lock").write_text(json.dumps(document))
    usual = next(lock for lock in LOCKS if str(lock) == "gchp/spack.lock")
    assert "gchp has no lock for" in reason_to_solve(usual.request())


@pytest.mark.parametrize(
    ("file", "line", "stale"),
    [
        ("spack_repo/aircask/packages/libfabric_abi/package.py", "x = 1", {"cmaq", "gchp", "mpi"}),
        ("spack_repo/aircask/packages/ioapi/package.py", "x = 1", {"cmaq"}),
        ("spack.toml", "x = 1", {"cmaq", "gchp", "mpi"}),
        ("models/packages.yaml", "x: 1", {"cmaq", "gchp"}),
        ("gchp/spack.yaml", "x: 1", {"gchp"}),
        ("mpich/packages.yaml", "x: 1", {"mpich"}),
        ("spack_repo/aircask/packages/mpich/package.py", "x = 1", {"mpich"}),
        ("common/packages.yaml", "\n  # a comment", set()),
    ],
)
def test_an_edit_outdates_the_locks_that_it_touches(copied, file, line, stale):
    with (copied / file).open("a") as recipe:
        recipe.write(f"{line}\n")
    outdated = [lock for lock in LOCKS if reason_to_solve(lock.request())]
    assert outdated == [lock for lock in LOCKS if {lock.name, lock.mpi} & stale]


def test_roots_are_those_of_the_environment(lock):
    wanted = yaml.safe_load(lock.path.with_name("spack.yaml").read_text())["spack"]["specs"]
    wanted[wanted.index("openmpi")] = lock.mpi
    roots = [root["spec"] for root in lock.read()["roots"]]
    assert [root.replace(" ", "") for root in roots] == [spec.replace(" ", "") for spec in wanted]


def test_everything_compiled_has_the_target_and_every_external_its_family(lock, specs):
    family = TARGETS[lock.target].family.name
    for name, spec in specs.items():
        assert target_of(spec) == (family if "external" in spec else lock.target), name
        assert spec["arch"]["platform_os"] == "debian13", name


@pytest.mark.parametrize("other", [lock for lock in LOCKS if lock.file != "spack.lock"], ids=str)
def test_the_locks_of_an_image_differ_in_nothing_else(other):
    def choices(document):
        nodes = nodes_of(document).items()
        return {name: (node["version"], node["parameters"]) for name, node in nodes}

    usual, found = choices(read_lock(other.name)), choices(other.read())
    differing = {name for name in usual | found if usual.get(name) != found.get(name)}
    if other.mpi == "mpich":
        assert found.keys() - usual.keys() == {"mpich", "findutils"}
        assert not differing & found.keys() & usual.keys()
        return
    # On Arm, Spack replaces each package's config.guess, which may be too old to know the machine.
    assert differing == ({"gnuconfig"} if other.openmpi == "5" else {"openmpi", "prrte", "flex"})


def test_the_flags_are_chosen_for_the_gcc_that_compiles(lock, specs):
    named = [recipe.gcc for recipe in lock.request().recipes if recipe.gcc]
    assert specs["gcc"]["version"] == named[-1]


def test_nothing_comes_from_the_lab_or_the_solving_machine(lock, specs):
    assert {spec["namespace"] for spec in specs.values()} <= {"builtin", "aircask"}
    assert not [name for name, spec in specs.items() if "debian" in spec["version"]]
    paths = re.findall(r'"(?:file:)?(/[^"]*)"', lock.path.read_text())
    assert paths
    assert "://" not in lock.path.read_text()
    assert all(re.fullmatch(r"/usr(/bin/[\w+-]+)?", path) for path in paths)


def test_apt_installs_every_external(lock, specs):
    externals = [spec["external"] for spec in specs.values() if "external" in spec]
    packages = {(external.get("extra_attributes") or {}).get("debian") for external in externals}
    by_dependency = {None, "gcc-12", "gcc-14", "python3"}  # glibc, and what g++ and pip bring
    by_dependency.add("findutils")  # in every Debian
    needs = lock.request().needs
    assert packages - by_dependency <= {name for table in needs for name in table.apt_build}


@pytest.mark.parametrize("lock", [lock for lock in LOCKS if lock.mpi == "mpich"], ids=str)
def test_mpich_links_an_old_libfabric_and_has_every_pmi(specs):
    mpich = specs["mpich"]
    assert (mpich["namespace"], release(mpich)[:2]) == ("aircask", (4, 2))
    wanted = {"netmod": "ofi", "pmi": "default", "hydra": True, "romio": True, "fortran": True}
    assert wanted.items() <= mpich["parameters"].items()
    assert edges(mpich)["libfabric-abi"] == ["build"]
    assert all("link" in edges(mpich)[name] for name in ("libfabric", "pmix", "hwloc"))


@pytest.mark.parametrize("lock", [lock for lock in LOCKS if lock.mpi == "openmpi"], ids=str)
def test_open_mpi_links_an_old_libfabric_and_loads_a_new_one(lock, specs):
    assert specs["openmpi"]["version"].startswith(f"{lock.openmpi}.")
    assert specs["openmpi"]["namespace"] == "aircask"
    assert set(specs["openmpi"]["parameters"]["fabrics"]) == {"cma", "ofi", "ucx"}
    assert edges(specs["openmpi"])["libfabric-abi"] == ["build"]
    assert "link" in edges(specs["openmpi"])["libfabric"]
    assert (1, 18) <= release(specs["libfabric-abi"]) < (1, 20)
    assert release(specs["libfabric"]) >= (2, 0)
    assert {"pmix", "hwloc"} <= set(edges(specs["openmpi"]))
    assert ("prrte" in edges(specs["openmpi"])) == (lock.openmpi == "5")
    assert release(specs["pmix"])[0] == 5


def test_there_is_one_mpi(lock, specs):
    every_edge = (edge for spec in specs.values() for edge in spec.get("dependencies", ()))
    providers = {edge["name"] for edge in every_edge if "mpi" in edge["parameters"]["virtuals"]}
    assert providers == {lock.mpi}


def test_the_fast_transports_are_on(lock, specs):
    assert set(specs["libfabric"]["parameters"]["fabrics"]) == {"efa", "rxm", "shm", "tcp", "verbs"}
    assert "rdma-core" in edges(specs["libfabric"])
    if lock.mpi == "mpich":
        return
    ucx = specs["ucx"]["parameters"]
    wanted = ("verbs", "rdmacm", "rc", "ud", "dc", "mlx5_dv", "cma", "thread_multiple")
    assert [name for name in wanted if not ucx[name]] == []
    assert not ucx["optimizations"]
    assert "rdma-core" in edges(specs["ucx"])


def test_netcdf_is_parallel(specs):
    assert specs["hdf5"]["parameters"]["mpi"]
    assert specs["netcdf-c"]["parameters"]["mpi"]
    assert "netcdf-c" in edges(specs["netcdf-fortran"])
