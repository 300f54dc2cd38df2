"""Everything about a build that is decided before an engine starts."""

import json
import os
import platform
import shutil
import subprocess
import tarfile

import archspec.cpu
import pytest
import yaml
from aircask.base.errors import AircaskError, InputError
from aircask.base.paths import shipped
from aircask.cli import main
from aircask.image.build import spack
from aircask.image.build.context import lay_out, lay_out_spack, settle_modes
from aircask.image.build.engine import find_engine
from aircask.image.build.recipe import read_recipe
from aircask.image.build.request import Request
from aircask.image.build.spack import BuildCache, read_build_cache, reason_to_solve
from aircask.image.progress import Progress
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 targets")

PROFILE = shipped("recipes").parent / "tests/lab/spack-debian"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """No program can be found, so no mistake in a test can start a build."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AIRCASK_CACHE", str(tmp_path / "cache"))
    for name in ("SPACK", "SPACK_PACKAGES", "APPTAINER", "CACHE_USER", "CACHE_PASSWORD"):
        monkeypatch.delenv(f"AIRCASK_{name}", raising=False)
    (tmp_path / "bin").mkdir()
    if git := shutil.which("git"):
        (tmp_path / "bin/git").symlink_to(git)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


def site(tmp_path, name, text):
    folder = tmp_path / "site"
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("wrf", "there is no image 'wrf'. Choose from: "),
        ("../recipes/mpi", "there is no image"),
        ("mpi --target x86-64-v3", "is not a CPU target. Try x86_64_v3"),
        ("mpi --target neoverse_v1", "Build it on an aarch64 machine"),
        ("mpi --spack-config bin", "holds neither Spack's configuration nor image.toml"),
        ("mpi --stack debian --spack-config bin", "no effect on the debian stack"),
        ("mpi --mpi mpich --openmpi 5", "--openmpi has no effect with --mpi mpich"),
        ("mpi --stack debian --lock-only", "the debian stack has no lock"),
        ("mpi --efa-installer --lock-only", "the EFA installer is no part of a lock"),
        ("gchp --add nco", "could change the libraries of the model"),
        ("mpi --add=", "--add '' is not a Spack spec"),
        ("mpi --add=--force", "is not a Spack spec"),
        ("mpi --add wrf\N{EN DASH}chem", "is not a Spack spec"),
        ("mpi --stack debian --add wrf@4", "is not the name of a Debian package"),
        ("mpi --stack debian --add hpcc;id", "is not the name of a Debian package"),
        ("mpi --stack debian --add=-oAPT::x=y", "is not the name of a Debian package"),
        ("mpi --base=-x", "is neither auto, bootstrap nor an image's reference"),
        ("mpi -o nowhere/mpi.sif", "there is no folder"),
        ("mpi -o bin", "is not a file"),
        ("mpi -o thesis.tex", "exists and is not an image"),
        ("mpi --lock-only -o thesis.tex", "exists and is not a lock"),
        ("mpi --build-cache thesis.tex", "is not a folder"),
        ("mpi --build-cache a:b", "cannot mount"),
        ("mpi --build-cache oci://me:secret@127.0.0.1/x", "with no tag and no login"),
        ("mpi --lock-only --spack bin", "lacks commit 5817ab9613"),
    ],
)
def test_bad_input_is_named(tmp_path, arguments, message):
    (tmp_path / "thesis.tex").write_text("years of work")
    result = CliRunner().invoke(main, ["build", *arguments.split()])
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert "secret" not in result.stderr
    assert (tmp_path / "thesis.tex").read_text() == "years of work"


def test_a_target_that_this_cpu_cannot_run_is_for_the_debian_stack_alone():
    assert Request("mpi", "debian", "mic_knl", ()).target == "mic_knl"
    with pytest.raises(InputError, match="the build runs what it compiles"):
        Request("mpi", "spack", "mic_knl", ())


@pytest.mark.parametrize("target", ["neoverse_v1", "mic_knl"])
def test_any_target_can_be_locked_here(target):
    assert Request("mpi", target=target, lock_only=True).target == target


@pytest.mark.parametrize(
    ("cpu", "stack", "target"),
    [
        ("neoverse_v1", "spack", "neoverse_v1"),
        ("neoverse_v2", "spack", "neoverse_v1"),
        ("neoverse_n1", "spack", "aarch64"),
        ("m2", "spack", "aarch64"),
        ("neoverse_v1", "debian", "aarch64"),
    ],
)
def test_an_arm_machine_builds_what_is_locked_if_it_can_run_that(monkeypatch, cpu, stack, target):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(archspec.cpu, "host", lambda: archspec.cpu.TARGETS[cpu])
    assert Request("mpi", stack).target == target


def test_a_missing_engine_is_named_with_its_command():
    with pytest.raises(AircaskError, match=r"can run: (sudo )?apt-get install buildah$"):
        find_engine("buildah")
    with pytest.raises(AircaskError, match="aircask install-apptainer"):
        find_engine(None)


def test_apptainer_builds_where_no_other_engine_works(tmp_path):
    def stand_in(name, script):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    for name in ("apptainer", "unshare", "docker"):
        stand_in(name, "")
    assert find_engine(None).name == "docker"
    stand_in("docker", "echo no daemon >&2; exit 1")
    assert find_engine(None).name == "apptainer"
    with pytest.raises(AircaskError, match="no daemon"):
        find_engine("docker")
    stand_in("unshare", "echo Operation not permitted >&2; exit 1")
    with pytest.raises(AircaskError, match=r"needs a user namespace: Operation .* Ask your admin"):
        find_engine(None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 2", "has format 2, and this aircask reads format 1"),
        ("publishible = false", "publishible: unknown key"),
        ('publishable = "no"', "publishable: Input should be a valid boolean"),
        ('[spack]\napt_build = ["--reinstall"]', "spack.apt_build: String should match"),
        ('[spack]\nspecs = ["a\\nb"]', "spack.specs: String should match"),
    ],
)
def test_a_faulty_image_toml(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_recipe(site(tmp_path, "image.toml", text))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_image_toml_as_windows_saves_it(tmp_path, encoding):
    text = "format = 1\r\npublishable = false\r\n".encode(encoding)
    assert not read_recipe(site(tmp_path, "image.toml", text)).publishable


@given(st.text())
def test_any_registry_is_read_or_refused(text):
    try:
        assert read_build_cache(f"oci://{text}").registry == f"oci://{text}"
    except InputError:
        return
    assert not any(character.isspace() or character == "@" for character in text)


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("mirrors.yaml", "mirrors: {}", None),
        ("image.toml", "publishable = false", None),
        ("packages.yaml", "packages: {}", "has packages.yaml"),
        ("repos.yaml", "repos: {}", "has repos.yaml"),
        ("image.toml", '[spack]\nspecs = ["hpcc"]', "adds packages"),
    ],
)
def test_the_lock_holds_unless_a_site_changes_the_solve(tmp_path, name, text, reason):
    folder = site(tmp_path, name, text)
    found = reason_to_solve(Request("mpi", "spack", None, (folder,)))
    assert found == (reason and f"{folder} {reason}")


def spack_context(tmp_path, target=None, configs=(), cache=None, added=()):
    context = tmp_path / "context"
    request = Request("mpi", "spack", target, configs, added=added)
    lay_out(context, request, {})
    lay_out_spack(context, request, cache or BuildCache(tmp_path), {})
    settle_modes(context)
    return context


def test_the_usual_build_gets_the_lock(tmp_path):
    lock = spack_context(tmp_path) / "stack/recipes/mpi/spack.lock"
    assert lock.read_bytes() == (shipped("recipes") / "mpi/spack.lock").read_bytes()


def test_another_target_is_solved_for(tmp_path):
    stack = spack_context(tmp_path, "x86_64_v2") / "stack"
    assert not (stack / "recipes/mpi/spack.lock").exists()
    settings = yaml.safe_load((stack / "aircask/packages.yaml").read_text())
    assert settings["packages"]["all"]["target"] == ["x86_64_v2"]


def test_added_specs_are_solved_for_and_stay_text(tmp_path):
    odd = """wrf fflags='-g $(id) "x" \\n'"""
    context = spack_context(tmp_path, added=[odd, " nco\r\n", "nco"])
    assert not (context / "stack/recipes/mpi/spack.lock").exists()
    for file in ("stack/added", "request/added.txt"):
        assert (context / file).read_text() == f"nco\n{odd}\n"


@given(
    st.sampled_from(["spack", "debian"]),
    st.lists(st.text() | st.text("ab1+-. \n\r\x85\u2028"), max_size=3),
)
def test_each_addition_is_one_line_and_no_option_or_is_refused(stack, texts):
    try:
        added = Request("mpi", stack, None, (), added=texts).added
    except InputError:
        return
    assert set("\n".join(added).splitlines()) == {text.strip() for text in texts}
    assert not any(text.startswith("-") for text in added)


def test_what_a_build_calls_bad_input_is_all_that_is_shown(tmp_path):
    script = "echo noise; echo 'bad input: no such package'; echo 'Error: in step 9'; exit 1"
    with pytest.raises(InputError, match=r"^no such package$"):
        Progress(tmp_path / "log").run("building", ["/bin/sh", "-c", script])


def test_the_lab_profile_is_not_for_publication(tmp_path):
    context = spack_context(tmp_path, configs=(PROFILE, PROFILE / "hpcc"))
    request = json.loads((context / "request/request.json").read_text())
    assert request["manifest"]["publishable"] is False
    assert "hpcc" in request["commands"]
    assert (context / "stack/specs").read_text() == "hpcc@1.5.0\n"


def test_a_registry_login_stays_out_of_the_context(tmp_path):
    cache = BuildCache(tmp_path, "oci+http://127.0.0.1:1/cache", ("me", "open-sesame"))
    files = [file for file in spack_context(tmp_path, cache=cache).rglob("*") if file.is_file()]
    assert any(b"127.0.0.1:1/cache" in file.read_bytes() for file in files)
    assert not any(b"open-sesame" in file.read_bytes() for file in files)


def test_modes_do_not_depend_on_the_umask(tmp_path):
    usual = os.umask(0o077)
    try:
        context = spack_context(tmp_path)
    finally:
        os.umask(usual)
    assert {path.stat().st_mode & 0o7777 for path in context.rglob("*")} == {0o644, 0o755}
    assert (context / "stack/install").stat().st_mode & 0o111


@pytest.mark.parametrize("local", [True, False])
def test_only_the_pinned_commit_reaches_a_build(tmp_path, monkeypatch, local):
    upstream = tmp_path / "upstream"
    (upstream / "repos").mkdir(parents=True)

    def commit(text):
        git = ["git", "-C", upstream, "-c", "user.name=test", "-c", "user.email=test@invalid"]
        (upstream / "repos/file").write_text(text)
        for arguments in (["init"], ["add", "."], ["commit", "-m", text]):
            subprocess.run([*git, *arguments], check=True, capture_output=True)
        return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()

    pin = {"url": upstream.as_uri(), "commit": commit("pinned")}
    commit("later")
    monkeypatch.setattr(spack, "pins", lambda: {"spack-packages": pin})
    monkeypatch.setenv("PATH", os.defpath)  # git runs sh
    progress = Progress(tmp_path / "log")
    archive = spack.archive("spack-packages", upstream if local else None, tmp_path, progress)
    with tarfile.open(archive) as files:
        assert files.extractfile("repos/file").read() == b"pinned"
