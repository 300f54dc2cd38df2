"""The publishing workflow, as far as it can be checked without GitHub."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from aircask.image.build.recipe import image_names
from aircask.models.gchp.checks import GB, memory_per_node

from tests.lab.s3 import S3Server
from tests.lab.tools import tool
from tests.standins.gchp import make_image, state_after, state_in, write_inputs
from tests.support.command import CHECKOUT

BIN = Path(sys.executable).parent
WORKFLOW = CHECKOUT / ".github/workflows/images.yml"
STEPS = (CHECKOUT / "publish.mk").read_text()


def test_actionlint_accepts_it():
    subprocess.run([tool("actionlint"), WORKFLOW], cwd=CHECKOUT, check=True)


def test_it_builds_every_image_and_publishes_last():
    job = yaml.safe_load(WORKFLOW.read_text())["jobs"]["image"]
    assert set(job["strategy"]["matrix"]["model"]) >= set(image_names())
    targets = re.findall(r"\bmake ([a-z-]+)", "\n".join(s.get("run", "") for s in job["steps"]))
    assert targets == ["image", "image-check", "image-case", "image-publish"]
    assert set(targets) <= set(re.findall(r"^([a-z-]+):.*## ", STEPS, re.MULTILINE))


@pytest.mark.parametrize(("model", "options"), re.findall(r"^CASE_(\w+) := (.*)", STEPS, re.M))
def test_init_has_the_options_of_each_case(aircask, model, options, tmp_path):
    absent = tmp_path / "absent.sif"
    ran = aircask(
        "init", model, tmp_path / "run", "--image", absent, "--data", tmp_path, *options.split()
    )
    assert f"the image {absent} does not exist" in ran.stderr


class Release:
    """The workflow's steps in a folder of their own, with a stand-in for the public bucket."""

    def __init__(self, folder, bucket):
        self.folder, self.bucket = folder, bucket
        for name in ("Makefile", "publish.mk", ".github"):
            (folder / name).symlink_to(CHECKOUT / name)
        self.image = folder / "build/release/gchp/gchp.sif"
        self.image.parent.mkdir(parents=True)
        self.image.with_name("build.json").write_text('{"oci_image": "localhost/gchp"}')

    def make(self, *arguments):
        variables = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM_", "MAKE"))}
        return subprocess.run(
            ["make", "--old-file=apptainer", "MODEL=gchp", f"BIN={BIN}", *arguments],
            cwd=self.folder,
            env=variables | {"AWS_ENDPOINT_URL_S3": self.bucket.url},
            capture_output=True,
            text=True,
        )

    def passes(self, step):
        """With `true` for aircask."""
        assert self.make(step, f"AIRCASK={shutil.which('true')}").returncode == 0

    def is_published(self):
        """With `echo` for aircask, so that nothing is pushed."""
        settings = ["AIRCASK=echo", "CONDA_TOOL=true", "REGISTRY=r", "KEY=k", "PUBLIC_KEY=p"]
        done = self.make("--silent", "image-publish", *settings, "GITHUB_STEP_SUMMARY=")
        if done.returncode:
            assert "has not passed" in done.stderr
        return "push build/release/gchp/gchp.sif oras://r/gchp" in done.stdout


@pytest.fixture
def release(tmp_path):
    bucket = S3Server()
    yield Release(tmp_path, bucket)
    bucket.close()


def test_an_image_whose_case_does_not_fit_is_not_published(release):
    release.image.write_text("an image")
    release.passes("image-check")
    done = release.make("image-case", "MEMORY_gchp=1000000")
    assert done.returncode
    assert "gchp was NOT run" in done.stderr
    assert not release.is_published()


def test_the_memory_asked_for_covers_the_estimate_and_fits_a_standard_runner():
    asked = int(re.search(r"^MEMORY_gchp := (\d+)", STEPS, re.M)[1])
    assert memory_per_node(24, "TransportTracers", ranks=12, nodes=1) < asked * GB < 16 * GB


@pytest.mark.slow
def test_only_the_very_image_whose_case_ran_is_published(release, image, tmp_path_factory):
    shutil.copy(make_image(image, tmp_path_factory.mktemp("gchp")), release.image)
    inputs = tmp_path_factory.mktemp("bucket")
    write_inputs(inputs, days=1)
    for file in filter(Path.is_file, inputs.rglob("*")):
        release.bucket.put(f"s3://gcgrid/{file.relative_to(inputs)}", file.read_bytes())
    release.passes("image-check")
    assert not release.is_published()

    done = release.make("image-case")
    assert done.returncode == 0, done.stdout + done.stderr
    (restart,) = release.image.parent.glob("case-*/Restarts/*.20190102_0000z.c24.nc4")
    assert state_in(restart) == state_after(1)
    assert "passed: 3 passed, 1 not checked" in done.stdout
    assert release.is_published()

    with release.image.open("ab") as file:
        file.write(b"built again")
    release.passes("image-check")
    assert not release.is_published()


@pytest.mark.slow
def test_ucx_and_libfabric_start_under_the_traps_of_the_smoke_program(release, image):
    release.image.symlink_to(image)
    done = release.make("image-check")
    assert done.returncode == 0, done.stdout + done.stderr
