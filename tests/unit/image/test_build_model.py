"""`aircask build` for a model, up to the point where an engine takes over."""

import importlib
import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile

import pytest
import yaml
from aircask.base.checksums import file_sha256
from aircask.base.errors import InputError
from aircask.base.paths import shipped
from aircask.image.build import context
from aircask.image.build.context import lay_out, lay_out_spack
from aircask.image.build.model_choice import ModelChoice
from aircask.image.build.recipe import read_recipe
from aircask.image.build.request import Request
from aircask.image.build.spack import BuildCache, reason_to_solve
from hypothesis import given
from hypothesis import strategies as st

from tests.standins.spack_profile import SOURCES

DIFF = b"--- a/x.F90\n+++ b/x.F90\n@@ -1 +1 @@\n-old\n+new\n"
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the locks are for x86_64")


def ask(name="gchp", target=None, **options):
    return Request(name, "spack", target, (), **options)


@pytest.fixture
def tree(tmp_path):
    return shutil.copytree(SOURCES / "cmaq", tmp_path / "my CMAQ")


@pytest.mark.parametrize(
    ("variants", "spec"),
    [
        (["rrtmg=on", "tomas=15"], "gchp +rrtmg tomas=15"),
        (["+rrtmg", "~load_balance", "rrtmg=True"], "gchp +rrtmg ~load_balance"),
        (["mechanism = carbon", "omp=no"], "gchp mechanism=carbon ~omp"),
    ],
)
def test_variants_become_a_spec(variants, spec):
    assert ask(variants=variants).model.spec == spec


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("gchp", {"variants": ["RRTM=on"]}, "no variant 'RRTM'. Try rrtmg"),
        ("gchp", {"variants": ["rrtmg"]}, "Write rrtmg=on or off"),
        ("gchp", {"variants": ["tomas=on"]}, "one of: none, 15, 40"),
        ("gchp", {"variants": ["+omp", "omp=off"]}, "omp two values"),
        ("cmaq", {"variants": ["mechanism=mine"]}, "no mechanism 'mine'"),
        ("cmaq", {"variants": ["mechanism=a ^b"], "source": SOURCES / "cmaq"}, "no mechanism"),
        ("gchp", {"source": SOURCES / "cmaq"}, "not a whole GCHP source tree"),
        ("mpi", {"variants": ["+omp"]}, "mpi holds no model"),
        ("mpi", {"version": "5"}, "mpi holds no model"),
        ("cmaq", {"version": "5.5", "source": SOURCES / "cmaq"}, "has a version of its own"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(InputError) as caught:
        ask(name, **options)
    assert message in str(caught.value)


@given(st.from_regex(r"[+~]?(rrtmg|tomas|mechanism|.)(=(on|15|carbon|.*))?", fullmatch=True))
def test_any_variant_is_refused_or_is_one_word_of_a_spec(text):
    try:
        spec = ask(variants=[text]).model.spec
    except InputError:
        return
    assert len(spec.split()) == 2


def release(text, patches=()):
    model = read_recipe(shipped("recipes") / "cmaq").model
    model = model.model_copy(update={"versions": ("5.5.0.3", "5.4.0.5", "5.3.3.3", "5.30")})
    return ModelChoice("cmaq", model, (), None, patches, text)


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        ("5.4", "cmaq @=5.4.0.5"),
        ("v5.4", "cmaq @=5.4.0.5"),
        ("5.3", "cmaq @=5.3.3.3"),
        ("5.3.3.3", "cmaq @=5.3.3.3"),
        ("5.5", "cmaq"),
    ],
)
def test_the_start_of_a_version_chooses_it(text, spec):
    assert release(text).spec == spec


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("5", "fits several releases"),
        ("5.4.0.1", "Choose from: 5.5.0.3, 5.4.0.5"),
        ("5.4 +isam", "has no version"),
        ("", "has no version"),
    ],
)
def test_a_version_that_is_not_one_release_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        release(text)


def test_a_patch_applies_to_the_chosen_version(tmp_path):
    (tmp_path / "my.patch").write_bytes(DIFF)
    assert release("5.4", [tmp_path / "my.patch"]).spec == "aircask_changes.cmaq @=5.4.0.5"


@on_x86
def test_an_arm_target_is_refused_elsewhere():
    with pytest.raises(InputError, match="neoverse_v1 is a target for aarch64"):
        ask(target="neoverse_v1")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a unified diff"),
        (b"1c1\n< old\n---\n> new\n", "not a unified diff"),
        (DIFF.decode().encode("utf-16"), "UTF-16"),
        (DIFF + b"+Subproject commit 0a1b-dirty\n", "--submodule=diff"),
        (DIFF + b"Binary files a/x and b/x differ\n", "binary file"),
    ],
)
def test_a_patch_that_cannot_apply_is_refused_at_once(tmp_path, content, message):
    (tmp_path / "my.patch").write_bytes(content)
    with pytest.raises(InputError, match=message):
        ask(patches=[tmp_path / "my.patch"])


def test_a_tree_gives_its_own_version_and_may_have_its_own_mechanism(tree):
    script = tree / "CCTM/scripts/bldit_cctm.csh"
    script.write_text(script.read_text().replace("v55", "v533"))
    model = ask("cmaq", source=tree, variants=["mechanism=mine"]).model
    assert model.spec == "aircask_changes.cmaq @=5.3.3 mechanism=mine"


def test_a_checkout_without_its_submodules_is_refused(tmp_path):
    shutil.copyfile(SOURCES / "gchp/CMakeLists.txt", tmp_path / "CMakeLists.txt")
    with pytest.raises(InputError, match="git submodule update"):
        ask(source=tmp_path)


def test_only_an_edit_of_the_source_changes_its_checksum(tree, tmp_path_factory):
    def checksum():
        model = ask("cmaq", source=tree).model
        (change,) = context.write_repository(model, tmp_path_factory.mktemp("repository"))
        return change["sha256"]

    first = checksum()
    os.utime(tree / "config_cmaq.csh", (0, 0))
    for litter in (".git/HEAD", "data/x.nc", "CCTM/scripts/BLD_x/a.F", "b/CMakeCache.txt", "a.sif"):
        (tree / litter).parent.mkdir(exist_ok=True)
        (tree / litter).write_text("litter")
    os.mkfifo(tree / "pipe")
    assert checksum() == first
    (tree / "CCTM/src/standin.F90").write_text("edited")
    assert checksum() != first


def test_links_and_programs_stay_what_they_are(tree, tmp_path):
    (tree / "run").symlink_to("CCTM/scripts")
    context.pack_tree(tree, (), tmp_path / "source.tar")
    with tarfile.open(tmp_path / "source.tar") as tar:
        assert tar.getmember("source/run").linkname == "CCTM/scripts"
        assert tar.getmember("source/config_cmaq.csh").mode == 0o755
        assert tar.getmember("source/CCTM/src/standin.F90").mode == 0o644


def test_a_tree_full_of_data_is_refused_before_it_is_read(tree, tmp_path):
    with (tree / "output.nc").open("wb") as file:
        file.truncate(context.LARGEST_TREE)
    with pytest.raises(InputError, match=r"reached at .*output\.nc"):
        context.pack_tree(tree, (), tmp_path / "source.tar")


@on_x86
def test_changes_keep_the_lock_and_reach_the_manifest(tmp_path):
    (tmp_path / "my.patch").write_bytes(DIFF.replace(b"\n", b"\r\n"))
    request = ask(variants=["rrtmg=on"], patches=[tmp_path / "my.patch"])
    context, stack = tmp_path / "context", tmp_path / "context/stack"
    lay_out(context, request, {})
    lay_out_spack(context, request, BuildCache(tmp_path), {})

    assert reason_to_solve(request) is None
    assert (stack / "recipes/gchp/spack.lock").exists()
    specs = yaml.safe_load((stack / "recipes/gchp/spack.yaml").read_text())["spack"]["specs"]
    assert specs[0] == "aircask_changes.gchp +rrtmg"
    assert json.loads((context / "request/request.json").read_text())["model"]["changes"] == [
        {"kind": "patch", "name": "my.patch", "sha256": file_sha256(tmp_path / "my.patch")}
    ]


def test_open_mpi_4_has_another_daemon(tmp_path):
    request = ask(openmpi="4.1")
    lay_out(tmp_path, request, {})
    commands = json.loads((tmp_path / "request/request.json").read_text())["commands"]
    assert {"orted", "prted"} & set(commands) == {"orted"}


@pytest.fixture(scope="module")
def audit():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(shipped("containers"))
        patch.setattr(sys, "dont_write_bytecode", True)
        return importlib.import_module("audit.model")


def gcc(code, *arguments):
    subprocess.run(["gcc", "-xc", "-", "-xnone", *arguments], input=code, text=True, check=True)


@on_x86
@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_the_last_stage_finds_each_fault_of_a_program(audit, tmp_path):
    mpi, record = tmp_path / "mpi", "-frecord-gcc-switches"
    mpi.mkdir()
    gcc("void MPI_Init(void) {}", "-shared", "-fPIC", "-o", mpi / "libmpi.so")
    gcc("int part;", record, "-march=haswell", "-c", "-o", tmp_path / "part.o")
    main = "void MPI_Init(void); int main(void) { MPI_Init(); }"
    link = (f"-L{mpi}", "-lmpi", f"-Wl,-rpath,{mpi}", record, "-march=x86-64-v3")
    gcc("int chemistry;", record, "-c", "-o", tmp_path / "plain.o")
    gcc(main, tmp_path / "plain.o", *link, "-o", tmp_path / "good")
    gcc(main, tmp_path / "part.o", *link, "-o", tmp_path / "mixed")
    gcc("int main(void) {}", "-o", tmp_path / "alone")

    def faults(name, mpi_prefix=mpi):
        model = {"executables": {"gchp": str(tmp_path / name)}}
        found = audit.faults(model, ["gchp"], mpi_prefix, "-march=x86-64-v3 -mtune=generic")
        return " ".join(found)

    assert faults("good") == ""
    assert "not of the image's MPI" in faults("good", tmp_path / "other")
    assert "has code for haswell;" in faults("mixed")
    assert "does not record the CPU" in faults("alone")
    assert "does not link MPI" in faults("alone")
    assert "gchp is missing" in faults("absent")


def test_the_last_stage_asks_for_a_tool_only_if_it_was_installed(audit):
    def missing(*packages):
        return " ".join(audit.missing_files(packages))

    assert "libipm.so" in missing("gchp", "ipm")
    assert "osu_latency" not in missing("gchp", "ipm")
    assert "libipm.so" not in missing("gchp", "osu-micro-benchmarks")
