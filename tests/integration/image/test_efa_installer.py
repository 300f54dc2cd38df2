"""containers/efa on a mock of AWS's archive, signed with a throw-away key. Never the real one."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from aircask.base.errors import AircaskError
from aircask.base.paths import shipped
from aircask.image.build import context
from aircask.image.build.build import build_image
from aircask.image.build.request import Request
from aircask.image.reading import open_image
from aircask.image.runtime import locate_apptainer

from tests.support.networks import built_hooks

MACHINE = os.uname().machine
LIB = f"usr/lib/{MACHINE}-linux-gnu"
ARCHIVE = "aws-efa-installer-1.51.0.tar.gz"
RDMA_PACKAGES = {
    "libibverbs1": [f"{LIB}/libibverbs.so.*"],
    "ibverbs-utils": ["usr/bin/ibv_devinfo"],
    "librdmacm1": [f"{LIB}/librdmacm.so.*"],
    "ibverbs-providers": [
        f"{LIB}/lib[em][fl][ax]*.so.*",
        f"{LIB}/libibverbs/lib[em][fl][ax]*",
        "etc/libibverbs.d/efa.driver",
    ],
}


def run(*command, **options):
    return subprocess.run(command, capture_output=True, check=True, **options).stdout


@pytest.fixture(scope="module")
def gpg():
    with tempfile.TemporaryDirectory() as home:  # a short name, for the agent's socket

        def call(*arguments):
            return run("gpg", "--homedir", home, "--batch", "--passphrase=", *arguments)

        for name in ("mock-vendor", "stranger"):
            call("--quick-generate-key", name, "ed25519", "sign", "never")
        yield call
        run("gpgconf", "--homedir", home, "--kill", "gpg-agent")


@pytest.fixture(scope="module")
def unpacked(image, tmp_path_factory):
    root = tmp_path_factory.mktemp("efa")
    script = """cd / && cp -dR .singularity.d bin etc lib* opt sbin usr /mnt
        mkdir -p /mnt/dev /mnt/proc /mnt/sys /mnt/tmp /mnt/var/tmp"""
    run(locate_apptainer(), "exec", "--userns", "-B", f"{root}:/mnt", image, "sh", "-ec", script)
    built_hooks(root / "opt/aircask/hooks")
    return root


def package(folder, name, version, source, patterns, place=None):
    tree = folder / "tree"
    for file in (file for pattern in patterns for file in source.glob(pattern)):
        target = tree / (f"{place}/{file.name}" if place else file.relative_to(source))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target, follow_symlinks=False)
    (tree / "DEBIAN").mkdir(parents=True)
    (tree / "DEBIAN").chmod(0o755)
    control = f"Package: {name}\nVersion: {version}\nArchitecture: all\nDescription: a mock\n"
    (tree / "DEBIAN/control").write_text(control)
    run("dpkg-deb", "-Znone", "--build", tree, folder / f"{name}_{version}_all.deb")
    shutil.rmtree(tree)


@pytest.fixture(scope="module")
def mock_archive(unpacked, tmp_path_factory):
    """The image's own libraries, packaged and laid out as AWS's are."""
    top = tmp_path_factory.mktemp("archive")
    debs = top / f"aws-efa-installer/DEBS/UBUNTU2404/{MACHINE}"
    libfabric = [f"{LIB}/libfabric.so.*"]
    package(debs, "libfabric1-aws", "2.7.0amzn1.0", unpacked, libfabric, "opt/amazon/efa/lib")
    for name, patterns in RDMA_PACKAGES.items():
        package(debs / "rdma-core", name, "65.0", unpacked, patterns)
    package(debs / "efa-driver", "efa", "3.0", unpacked, ["etc/debian_version"], "usr/src/efa")
    run("tar", "-czf", ARCHIVE, "aws-efa-installer", cwd=top)
    return top / ARCHIVE


class Installer:
    """A copy of containers/efa that trusts the mock vendor, and fetches from a folder."""

    def __init__(self, folder, gpg, archive):
        self.gpg, self.folder, self.server = gpg, folder, folder / "server"
        self.server.mkdir()
        shutil.copytree(shipped("containers") / "efa", folder / "efa")
        self.archive = Path(shutil.copy(archive, self.server))
        listing = gpg("--with-colons", "--fingerprint", "mock-vendor").decode()
        self.pin(fingerprint=listing.split("fpr:::::::::")[1][:40], url=self.server.as_uri())
        self.sign("mock-vendor")

    def pin(self, **values):
        with (self.folder / "efa/pin").open("a") as pin:
            pin.writelines(f"{name}={value}\n" for name, value in values.items())

    def sign(self, signer, *other_keys):
        signature = self.gpg("--local-user", signer, "-o-", "--detach-sign", self.archive)
        (self.server / f"{ARCHIVE}.sig").write_bytes(signature)
        keys = self.gpg("--armor", "--export", signer, *other_keys)
        (self.server / "aws-efa-installer.key").write_bytes(keys)

    def tamper(self):
        with self.archive.open("ab") as archive:
            archive.write(b"\0")

    def install(self, root):
        command = ["sh", self.folder / "efa/install.sh", self.folder / "downloads", root]
        return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def installer(tmp_path, gpg, mock_archive):
    return Installer(tmp_path, gpg, mock_archive)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (Installer.tamper, "does not match its signature"),
        (lambda i: i.sign("stranger"), "is not signed by the key"),
        (lambda i: i.sign("stranger", "mock-vendor"), "is not signed by the key"),
        (lambda i: (i.server / f"{ARCHIVE}.sig").unlink(), "cannot fetch"),
        (lambda i: (i.server / "aws-efa-installer.key").write_text("<html>"), "OpenPGP key"),
        (lambda i: i.pin(libfabric="2.8.0"), "has no aws-efa-installer/DEBS"),
        (lambda i: i.pin(system="DEBIAN99"), "has no aws-efa-installer/DEBS/DEBIAN99"),
    ],
    ids=["tampered", "other-key", "key-ring", "unsigned", "no-key", "older", "other-system"],
)
def test_nothing_comes_from_an_archive_that_is_not_the_pinned_one(
    installer, tmp_path, spoil, message
):
    spoil(installer)
    done = installer.install(tmp_path / "root")
    assert done.returncode == 1
    assert message in done.stderr
    assert not (tmp_path / "root").exists()


def check_in_use(image):
    script = """aircask-probe --proof
        ldd $(command -v ibv_devinfo)
        readlink -f $(ldd $(command -v fi_info) | grep -o '/.*libfabric.so.1')"""
    command = [locate_apptainer(), "exec", "--userns", image, "sh", "-ec", script]
    clean = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
    output = run(*command, env=clean | {"AIRCASK_FABRIC": "tcp-libfabric"}, text=True)
    assert "provider tcp;ofi_rxm" in output
    assert output.splitlines()[-1].startswith("/opt/amazon/efa/lib/libfabric.so.1.")


def test_its_libraries_become_the_images_own(installer, unpacked):
    done = installer.install(unpacked)
    assert done.returncode == 0, done.stderr
    run("sh", unpacked / "opt/amazon/efa/adopt.sh")

    assert "libfabric1-aws\t2.7.0amzn1.0" in (unpacked / "opt/amazon/efa/packages").read_text()
    assert not (unpacked / "usr/src/efa").exists()
    assert [file.name for file in (unpacked / "etc/libibverbs.d").iterdir()] == ["efa.driver"]
    assert not list(unpacked.glob(f"{LIB}/libibverbs/librxe*"))
    check_in_use(unpacked)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_a_build_takes_them_or_stops(installer, tmp_path, monkeypatch):
    """The mock's files wait in the cache, and its address is a folder that the build lacks."""
    for folder in ("containers", "hooks"):
        shutil.copytree(shipped(folder), tmp_path / folder)
    shutil.copy(installer.folder / "efa/pin", tmp_path / "containers/efa")
    monkeypatch.setattr(context, "shipped", tmp_path.joinpath)
    monkeypatch.setattr(context, "cache_dir", lambda: tmp_path)
    (tmp_path / "efa-installer").symlink_to(installer.server)
    options = {"efa_installer": True, "base": "bootstrap"}

    built = tmp_path / "efa.sif"
    build_image(Request("mpi", "debian", output=built, **options))
    check_in_use(built)
    manifest = open_image(str(built)).manifest
    assert manifest.libraries["libfabric.so.1"].path.startswith("/opt/amazon/efa/lib/")
    listed = {(p["origin"], p["name"], p["version"]) for p in manifest.document["packages"]}
    assert ("efa-installer", "aws-efa-installer", "1.51.0") in listed
    assert ("efa-installer", "libibverbs1", "65.0") in listed

    installer.tamper()
    with pytest.raises(AircaskError, match="does not match its signature"):
        build_image(Request("mpi", "debian", output=tmp_path / "tampered.sif", **options))
    assert not (tmp_path / "tampered.sif").exists()
