"""Real builds, and the image that comes of them. Every registry here is on loopback."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import time

import pytest
from aircask.base.errors import AircaskError
from aircask.base.paths import shipped
from aircask.formats.manifest import MANIFEST_PATH, parse_manifest
from aircask.image.build import build
from aircask.image.build.build import build_image
from aircask.image.build.engine import ENGINES
from aircask.image.build.recipe import Recipe
from aircask.image.build.request import Request
from aircask.image.progress import Progress
from aircask.image.runtime import find_apptainer

BUILDAH = ENGINES["buildah"]


@pytest.fixture(scope="module")
def inside(image, tmp_path_factory):
    """Runs a script under plain `apptainer exec`."""
    folder = tmp_path_factory.mktemp("inside")

    def run(script, *options):
        command = [find_apptainer(), "--silent", "exec", "--userns", "--cleanenv", *options, image]
        return subprocess.check_output([*command, "sh", "-ec", script], text=True, cwd=folder)

    return run


def test_the_manifest_agrees_with_the_image(inside):
    text = inside(f"cat {MANIFEST_PATH}")
    manifest = parse_manifest(text, "the image")
    assert manifest.glibc == inside("getconf GNU_LIBC_VERSION").split()[1]
    assert manifest.mpi_version in inside("mpirun --version")
    assert "FABRIC_1.1" in manifest.mpi_needs["libfabric.so.1"]
    assert "FABRIC_1.7" not in manifest.mpi_needs["libfabric.so.1"]
    assert "libucp.so.0" in manifest.mpi_needs
    assert "FABRIC_1.8" in manifest.libraries["libfabric.so.1"].defines
    needed = {soname for library in manifest.libraries.values() for soname in library.needs}
    assert needed <= set(manifest.libraries)
    inside(f"ls {' '.join(library.path for library in manifest.libraries.values())}")
    assert str(shipped("containers").parent) not in text
    assert "aircask-build-" not in text


def test_it_has_its_commands_and_no_compiler_or_setuid_file(inside):
    commands = [name for recipe in Request("mpi", "debian").recipes for name in recipe.commands]
    found = inside(
        f"for c in {' '.join(commands)} gcc gfortran python3; do command -v $c || :; done"
    )
    assert [path.rpartition("/")[2] for path in found.split()] == list(commands)
    assert inside("find /usr /opt -type f -perm /6000") == ""


def test_the_fabric_libraries_are_ready_and_no_fabric_is_chosen(inside):
    assert inside("echo $LD_LIBRARY_PATH") == "/.singularity.d/libs\n"
    settings = inside("ompi_info --all --parsable")
    from_files = {line.split(":")[4] for line in settings.splitlines() if ":source:file" in line}
    assert from_files <= {"btl_tcp_disable_family", "coll_han_bcast_segsize"}
    for component in ("mca:mtl:ofi:", "mca:pml:cm:", "mca:pml:ucx:"):
        assert component in settings
    drivers = inside("find /etc /opt -name '*.driver' -exec cat {} +").split()
    assert {"efa", "mlx5", "rxe"} <= set(drivers)


def test_plain_exec_and_the_entry_point_source_the_hook(inside, tmp_path):
    (tmp_path / "image-env.sh").write_text("export SOURCED=yes\n")
    bind = f"--bind={tmp_path}:/opt/aircask/hooks"
    script = "echo $SOURCED; env -u SOURCED /opt/aircask/libexec/entrypoint printenv SOURCED"
    assert inside(script, bind) == "yes\nyes\n"


@pytest.mark.slow
def test_a_failed_audit_fails_the_build_and_keeps_the_earlier_image(image, tmp_path):
    output = tmp_path / "mpi.sif"
    request = Request("mpi", "debian", output=output, base="bootstrap")
    request.recipes.append(Recipe(commands=["no-such-command"]))
    shutil.copy(image, output)
    with pytest.raises(AircaskError, match="audit: no-such-command is not on the PATH"):
        build_image(request)
    assert list(tmp_path.iterdir()) == [output]
    assert output.read_bytes() == image.read_bytes()


def build_with(aircask, folder, *packages):
    options = ["--stack=debian", "--base=bootstrap", *(f"--add={name}" for name in packages)]
    return aircask("build", "mpi", *options, "--json", cwd=folder, timeout=1200)


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_added_debian_packages_run_and_are_recorded(aircask, tmp_path):
    built = build_with(aircask, tmp_path, "netpipe-openmpi", "bc")
    assert built.returncode == 0, built.stderr
    assert re.search(r":debian-\w+-[0-9a-f]{8}$", json.loads(built.stdout)["oci_image"])
    bc, netpipe = json.loads(aircask("inspect", "mpi.sif", "--json", cwd=tmp_path).stdout)["added"]
    assert bc == {"request": "bc", "package": "bc", "programs": ["bc"]}
    assert "NPopenmpi" in netpipe["programs"]
    sbom = json.loads(aircask("sbom", "mpi.sif", cwd=tmp_path).stdout)
    assert {"bc", "netpipe-openmpi"} <= {package["name"] for package in sbom["packages"]}
    command = ["NPopenmpi", "-u", "8", "-n", "5", "-o", "times"]
    ran = aircask("run", "mpi.sif", "-n2", "--oversubscribe", "--", *command, cwd=tmp_path)
    assert ran.returncode == 0, ran.stderr
    assert (tmp_path / "times").read_text().split()[0] == "1"


@pytest.mark.slow
@pytest.mark.timeout(1500)
@pytest.mark.parametrize(
    ("package", "status", "message"),
    [
        ("ectrans", 2, "--add 'ectrans': Debian 13 has no such package. It has: ectrans-utils"),
        ("openmpi-bin-", 2, "no such package"),  # to apt, a removal
        ("hpc.", 2, "no such package"),  # to apt, a pattern
        ("netpipe-mpich2", 1, "is a second MPI, loaded by NPmpich2"),
    ],
)
def test_a_debian_package_that_cannot_be_added(aircask, tmp_path, package, status, message):
    built = build_with(aircask, tmp_path, package)
    assert (built.returncode, message in built.stderr) == (status, True), built.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def address(tmp_path, monkeypatch):
    """A loopback port that nobody listens on, standing where the public registry stood."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    (tmp_path / "registries.conf").write_text(
        f'[[registry]]\nlocation = "{address}"\ninsecure = true\n'
    )
    monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(tmp_path / "registries.conf"))
    monkeypatch.setattr(build, "REGISTRY_BASE", f"{address}/debian:{secrets.token_hex(4)}")
    return address


@pytest.fixture
def registry(address, tmp_path):
    if not shutil.which("docker-registry"):
        pytest.skip("needs Debian's docker-registry")
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(tmp_path / "registry")}},
        "http": {"addr": address},
    }
    (tmp_path / "registry.yml").write_text(json.dumps(settings))
    command = ["docker-registry", "serve", tmp_path / "registry.yml"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with socket.socket() as client:
                    if client.connect_ex(("127.0.0.1", int(address.split(":")[1]))) == 0:
                        break
                time.sleep(0.05)
            yield
        finally:
            server.terminate()


def prepare(choice, tmp_path):
    return build.prepare_base(BUILDAH, choice, tmp_path, Progress(tmp_path / "log"))


def test_the_base_comes_from_the_registry(image, registry, tmp_path):
    prepare("bootstrap", tmp_path)
    push = ["buildah", "push", build.BOOTSTRAPPED_BASE, f"docker://{build.REGISTRY_BASE}"]
    subprocess.run(push, check=True)
    assert not BUILDAH.has(build.REGISTRY_BASE)
    assert prepare("auto", tmp_path) == build.REGISTRY_BASE
    subprocess.run(["buildah", "rmi", build.REGISTRY_BASE], check=True)


def test_without_a_registry_the_base_is_bootstrapped(image, address, tmp_path, capfd):
    assert prepare("auto", tmp_path) == build.BOOTSTRAPPED_BASE
    assert "connection refused" in capfd.readouterr().err


def solved(aircask, folder, *options):
    if not (os.environ.get("AIRCASK_SPACK") and os.environ.get("AIRCASK_SPACK_PACKAGES")):
        pytest.skip("AIRCASK_SPACK and AIRCASK_SPACK_PACKAGES do not name clones of Spack")
    options = ("--base=bootstrap", "--lock-only", *options)
    done = aircask("build", "mpi", *options, cwd=folder, timeout=1200)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "spack.lock").read_text())


def locked_roots():
    return json.loads((shipped("recipes") / "mpi/spack.lock").read_text())["roots"]


@pytest.mark.spack
@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_lock_is_what_the_recipes_solve_to(aircask, tmp_path):
    assert solved(aircask, tmp_path)["roots"] == locked_roots()


@pytest.mark.spack
@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_wrf_solves_onto_the_very_packages_of_the_plain_image(aircask, tmp_path):
    lock = solved(aircask, tmp_path, "--add", "wrf build_type=dm+sm")
    *stack, root = lock["roots"]
    assert stack == locked_roots()  # so the build cache serves them
    wrf = lock["concrete_specs"][root["hash"]]
    assert (wrf["name"], wrf["parameters"]["build_type"]) == ("wrf", "dm+sm")
    assert {one["hash"] for one in stack} <= {one["hash"] for one in wrf["dependencies"]}
