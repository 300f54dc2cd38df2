"""A command's branch depends on these mounts, so every runtime must make them."""

import pytest

from tests.sites.jobs import SiteJob
from tests.sites.sites import SITES

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

RUNTIMES = [name for name in SITES if name.startswith(("apptainer", "setuid", "singularity"))]


@pytest.mark.parametrize("site", RUNTIMES, indirect=True)
def test_the_working_directory_is_writable_inside_a_read_only_folder(site, image):
    job = SiteJob(site, image)
    parent = job.folder
    job.command("mkdir", "branch", check=True)
    job.folder = parent / "branch"
    ran = job.run("--read-only", parent, "--", "sh", "-c", "touch ../theirs; touch own")
    assert "Read-only file system" in ran.stderr
    assert sorted(path.name for path in parent.rglob("*")) == ["aircask-run.json", "branch", "own"]
