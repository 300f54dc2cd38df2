"""The batch script, and the checks before it."""

import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from aircask.base.errors import InputError
from aircask.base.paths import shipped
from aircask.cli import main
from aircask.image.reading import Image
from aircask.job import checks, submit
from aircask.job.reading import filling_instance, parse_job
from aircask.job.script import read_back, write_script
from aircask.models.command.model import Command
from aircask.models.shared.run import binds_for, hidden_by_the_image
from aircask.schedulers import slurm
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.jobs import toml

LEAST = {"model": "command", "image": "mpi.sif", "command": ["a.out"]}
TEXT = st.text(st.sampled_from("aé '\"#$`\\~%=!;*{}\u2019\u201c\u00a0"), min_size=1, max_size=8)


def make(folder=Path("/run dir"), **keys):
    return filling_instance(parse_job(LEAST | keys, folder, "job"))


def sbatch_options(job):
    return slurm.sbatch_options(job, Command().can_resume(job))


def invoke(folder, *words, **keys):
    (folder / "job.toml").write_text(toml(LEAST | keys))
    return CliRunner().invoke(main, [words[0], str(folder / "job.toml"), *words[1:]])


def shellcheck(*files):
    checked = subprocess.run(["shellcheck", *files], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_a_dry_run_needs_no_slurm_image_or_run_directory(tmp_path, monkeypatch):
    keys = {"instance": "hpc6a.48xlarge", "nodes": 3, "threads": 4, "rundir": "later"}
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        ran = invoke(tmp_path, "submit", "--dry-run", image="oras://example.org/mpi:1", **keys)
    assert ran.exit_code == 0, ran.output
    lines = ran.stdout.splitlines()
    assert {"#SBATCH --nodes=3", "#SBATCH --ntasks-per-node=24", "    --threads=4 \\"} <= {*lines}
    assert not any(line.startswith("#SBATCH --cpus-per-task") for line in lines)
    assert any(line.startswith("exec /") for line in lines)
    assert [path.name for path in tmp_path.iterdir()] == ["job.toml"]
    (tmp_path / "script").write_text(ran.stdout)
    shellcheck(tmp_path / "script", *(shipped("runscripts") / "examples").iterdir())


@settings(max_examples=15, deadline=None)
@given(st.lists(TEXT, min_size=1, max_size=3), TEXT)
def test_text_stays_text(tmp_path_factory, words, text):
    rundir = tmp_path_factory.mktemp("job") / f"a{text}"
    rundir.mkdir()
    job = make(rundir, command=["a", *words], env={"A": text}, slurm={"comment": text})
    show = "import json, os, sys; print(json.dumps([os.getcwd(), os.environ['A'], sys.argv]))"
    script = rundir.parent / "script"
    with mock.patch("aircask.job.script.AIRCASK", [sys.executable, "-ISc", show]):
        script.write_text(write_script(job))

    folder, value, argv = json.loads(subprocess.check_output(["bash", script]))
    assert (folder, value, argv[argv.index("--") + 2 :]) == (str(rundir), text, words)
    assert read_back(script.read_text(), job) == {"setup": [], "env": job.env, "slurm": job.slurm}
    shellcheck(script)


@pytest.mark.parametrize(
    ("options", "present", "absent"),
    [
        ({}, {"exclusive": True, "mem": "0", "requeue": True}, ["no-requeue"]),
        ({"mem-per-cpu": "2G"}, {"mem-per-cpu": "2G"}, ["mem"]),
        ({"mem": False, "job-name": "x"}, {"job-name": "x"}, ["mem"]),
        (
            {"exclusive": False},
            {"cpus-per-task": "3", "threads-per-core": "1"},
            ["mem", "exclusive"],
        ),
        ({"requeue": False}, {"no-requeue": True}, ["requeue"]),
        ({"no-requeue": True}, {"no-requeue": True}, ["requeue"]),
    ],
)
def test_the_users_options_win_and_reach_the_record(options, present, absent):
    keys = {"ranks_per_node": 2, "threads": 3, "resume": {"checkpoint": "a"}, "time": "9"}
    job = make(slurm=options, setup=["module load x", "export B=$HOME"], env={"PATH": "/a"}, **keys)
    written = sbatch_options(job)
    assert present.items() <= written.items()
    assert not set(absent) & set(written)
    again = make(**keys | read_back(write_script(job), job))
    assert (sbatch_options(again), again.setup, again.env) == (written, job.setup, job.env)


@pytest.mark.parametrize(
    ("new", "setup", "env"),
    [
        ("export A=1\nexport B='2 3'\nexec ", [], {"A": "1", "B": "2 3"}),
        ("export A=1\n\nmodule load x\nexec ", ["export A=1", "", "module load x"], {}),
        ("export A=$HOME\n\nexec ", ["export A=$HOME"], {}),
    ],
)
def test_an_edit_just_above_the_command_reaches_the_record(new, setup, env):
    job = make(env={"A": "1"})
    lines = read_back(write_script(job).replace("export A=1\n\nexec ", new), job)
    assert (lines["setup"], lines["env"]) == (setup, env)


def test_a_program_that_cannot_resume_is_never_started_twice():
    assert sbatch_options(make())["no-requeue"]


def test_an_instance_is_filled_with_the_most_ranks_that_have_a_layout(monkeypatch):
    def lay_out(self, job, ranks):
        if ranks % 6:
            raise InputError("not a multiple of six")
        return {}

    assert make(instance="hpc7g.16xlarge", nodes=2).ranks_per_node == 64
    monkeypatch.setattr(Command, "lay_out", lay_out)
    assert make(instance="hpc7g.16xlarge", nodes=2).ranks_per_node == 63


def test_a_reference_is_queued_by_its_digest(tmp_path, monkeypatch):
    monkeypatch.setattr(slurm.SCHEDULER, "submit", lambda *_: "1")
    reference, digest = "oras://example.org/mpi:1", "sha256:" + "0" * 64
    image = Image(tmp_path / "pulled.sif", "", None, reference, digest)
    _, script = submit.submit(make(tmp_path, image=reference), image, "job")
    assert f"--image={reference}@{digest} " in script.read_text()


def test_check_reports_every_problem_at_once(tmp_path):
    ran = invoke(
        tmp_path,
        "check",
        "--json",
        command=["./absent"],
        instance="hpc6a.48xlarge",
        nodes=2,
        ranks_per_node=97,
        fabric="shm",
        binds=["/usr/lib", "nowhere"],
        env={"OMP_NUM_THREADS": 2},
    )
    failed = [check for check in json.loads(ran.stdout)["checks"] if check["status"] == "fail"]
    assert ran.exit_code == 1
    names = ["image", "ranks", "fabric", "env", "binds", "binds", "program"]
    assert [check["name"] for check in failed] == names
    assert all(check["fix"] for check in failed)


def test_check_names_a_read_only_path_that_cannot_take_effect(tmp_path):
    (tmp_path / "kept").touch()
    keys = {"scratch": "/tmp", "scratch_outputs": True, "read_only": ["/", "kept", "mistyped"]}
    found = json.loads(invoke(tmp_path, "check", "--json", **keys).stdout)["checks"]
    assert [one["status"] for one in found if one["name"] == "binds"] == ["fail", "warn"]


def test_threads_are_refused_for_a_model_without_them(monkeypatch):
    assert not list(checks.check_threads(make(threads=2), image=True))
    monkeypatch.setattr(Command, "has_threads", lambda *_: False)
    assert not list(checks.check_threads(make(), image=True))
    assert [check.status for check in checks.check_threads(make(threads=2), image=True)] == ["fail"]


def test_needed_paths_are_followed_through_every_link(tmp_path):
    (tmp_path / "hop").symlink_to("/var/log")
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/first").symlink_to("../hop")
    (tmp_path / "deep/system").symlink_to("/etc/passwd")
    (tmp_path / "deep/loop").symlink_to("loop")
    needed = [*(tmp_path / "deep").iterdir(), Path("/dev/null"), Path("/home/absent/file")]

    binds = binds_for(needed)
    assert Path("/var/log") in binds
    assert all(bind == Path("/var/log") or tmp_path.is_relative_to(bind) for bind in binds)
    assert hidden_by_the_image(needed) == [Path("/etc")]
