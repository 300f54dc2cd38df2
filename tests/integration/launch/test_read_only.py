"""`--read-only`, and the branches that keep their parents safe with it, in real containers."""

import os
import tempfile
from pathlib import Path

import pytest
from aircask.image.runtime import read_runtime

from tests.support.jobs import toml
from tests.support.launches import SITES, cases, site_of_case

# It prints the folders in which it could write.
TRY_EACH = 'for folder; do touch "$folder/new" 2>/dev/null && echo "$folder"; done; true'


@pytest.fixture(params=cases(SITES, quick=["user", "srun"]))
def site(request):
    yield from site_of_case(request)


def writable(site, closed, cwd, folders, **how):
    options = [f"--read-only={closed}", "--record=/dev/null"]
    ran = site.run("sh", "-c", TRY_EACH, "sh", *folders, options=options, cwd=cwd, **how)
    assert ran.returncode == 0, ran.stderr
    return set(map(Path, ran.stdout.splitlines()))


def make_folders(site, *names):
    for name in names:
        (site.folder / name).mkdir()
        os.chown(site.folder / name, site.folder.stat().st_uid, -1)
    return [site.folder / name for name in names]


def test_only_the_working_directory_and_tmpdir_stay_writable_in_it(site):
    top, own, temporary, other = make_folders(site, "a b", "a b/own", "a b/tmp", "a b/other")
    (link := site.folder / "link").symlink_to(top)
    folders = [site.folder, top, own, temporary, other, link, link / "own"]
    found = writable(site, link, own, folders, env={"TMPDIR": temporary})
    assert found == {site.folder, own, temporary, link / "own"}


def test_it_may_lie_in_a_working_directory_whose_name_has_a_space(site):
    own, data = make_folders(site, "a b", "a b/data")
    assert writable(site, data, own, [own, data]) == {own}


def test_ranks_still_form_one_job_when_all_else_is_read_only(site):
    script = 'aircask-probe --proof && ! touch ~/new && touch "own.$$"'
    ran = site.run("sh", "-c", script, options=["--read-only=/"])
    assert ran.returncode == 0, ran.stderr
    assert "Read-only file system" in ran.stderr


def test_a_file_system_below_the_top_folder_is_covered(lab, image):
    """As /gpfs/scratch is below /gpfs."""
    mounting = "mount -t tmpfs top /mnt; mkdir /mnt/fs; mount -t tmpfs fs /mnt/fs; cd /mnt/fs"
    script = f'{mounting}; mkdir run other open; cd run; exec "$@"'
    words = ["run", lab.share(image), "-n1", "--read-only=/", "--writable=../open", "--"]
    words += ["sh", "-c", TRY_EACH, "sh", "/mnt", "..", ".", "../other", "../open"]
    ran = lab.run(["unshare", "-m", "sh", "-ec", script, "sh", "aircask", *words], root=True)
    assert ran.stdout.split() == [".", "../open"], ran.stderr


def test_a_folder_in_memory_is_protected_and_an_absent_one_is_named(aircask, image, tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        options = [f"--read-only={folder}", "--read-only=gone", "-n1"]
        ran = aircask("run", image, *options, "--", "touch", f"{folder}/new", cwd=tmp_path)
    assert "Read-only file system" in ran.stderr
    assert f"there is no {tmp_path}/gone" in ran.stderr


def test_a_runtime_that_leaves_it_writable_starts_no_rank(aircask, image, tmp_path):
    (tmp_path / "data").mkdir()
    wrapper = tmp_path / "stand-in"
    wrapper.write_text(f'#!/bin/bash\nexec {read_runtime().program} "${{@/%data,ro/data}}"\n')
    wrapper.chmod(0o755)
    words = ["run", image, "--read-only=data", "-n1", "--", "touch", "data/new"]
    ran = aircask(*words, cwd=tmp_path, env=os.environ | {"AIRCASK_APPTAINER": str(wrapper)})
    assert (ran.returncode, f"has not made {tmp_path}/data read-only" in ran.stderr) == (125, True)
    assert not (tmp_path / "data/new").exists()


@pytest.mark.slow
@pytest.mark.parametrize("result", ["result", "out/result"])
def test_a_path_that_a_program_builds_cannot_reach_its_parent(aircask, image, tmp_path, result):
    for name in ("parent", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "parent/out").symlink_to(tmp_path / "elsewhere")
    path = f'"$TOP/$(echo PARENT | tr A-Z a-z)/{result}"'
    keys = {"model": "command", "image": str(image), "nodes": 1, "ranks_per_node": 1}
    keys |= {"command": ["sh", "-c", f"date +%N >{path}"], "env": {"TOP": str(tmp_path)}}
    (tmp_path / "parent/job.toml").write_text(toml(keys))
    for words in (["submit", "parent/job.toml", "--here"], ["branch", "parent", "new"]):
        done = aircask(*words, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    before = (tmp_path / "parent" / result).read_text()

    done = aircask("submit", "new/job.toml", "--here", cwd=tmp_path)
    assert (tmp_path / "parent" / result).read_text() == before
    assert done.returncode and "Read-only file system" in done.stdout + done.stderr

    done = aircask("verify", "parent/job.toml", "--here", "--json", cwd=tmp_path)
    assert (tmp_path / "parent" / result).read_text() == before
    assert done.returncode


@pytest.mark.slow
def test_results_that_no_record_lists_are_safe_from_a_branch_and_its_rerun(lab, image):
    home = Path(lab.run(["sh", "-c", "mktemp -d ~/case-XXXXXX"], check=True).stdout.strip())
    script = '. ./case.cfg; date +%N >"$root/$case/result" || echo refused >outcome'
    keys = {"model": "command", "image": str(lab.share(image)), "ranks_per_node": 1}
    files = {"job.toml": toml(keys | {"command": ["sh", "run.sh"]}), "run.sh": script}
    files["case.cfg"] = f"root={home}/results\ncase=one\n"

    def succeed(*words, **how):
        return lab.run(words, cwd=home, check=True, **how).stdout

    succeed("mkdir", "-p", "parent", "results/one")
    for name, text in files.items():
        succeed("tee", f"parent/{name}", input=text)
    succeed("aircask", "submit", "parent/job.toml", "--here")
    before = succeed("cat", "results/one/result")
    succeed("aircask", "branch", "parent", "new")
    succeed("aircask", "submit", "new/job.toml", "--here")
    assert succeed("cat", "results/one/result", "new/outcome") == f"{before}refused\n"
    assert "identical" in succeed("aircask", "rerun", "new", "--yes", "--here")
    assert "read_only" in succeed("cat", "rerun/job.toml")

    succeed("mkdir", "-p", "results/two/deeper")
    succeed("aircask", "branch", "parent", "open", f'--set=writable=["{home}/results/two"]')
    succeed("sed", "-i", "s,one,two/deeper,", "open/case.cfg")
    succeed("aircask", "submit", "open/job.toml", "--here")
    own = succeed("cat", "results/two/deeper/result")
    again = lab.run(["aircask", "rerun", "open", "--yes", "--here", "--into=again"], cwd=home)
    assert "result" in again.stdout and "Read-only" not in again.stdout + again.stderr
    assert succeed("cat", "results/two/deeper/result") == own
    assert "different: 1 file" in again.stdout, again.stdout + again.stderr
