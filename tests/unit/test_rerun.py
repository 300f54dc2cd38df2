"""A rerun's plan and directory. Nothing is started here, and the image is a stand-in."""

import json
import os
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from aircask._cli import main
from aircask._job.reading import read_job
from aircask._record.reader import parse_record
from aircask._rerun import image, start
from aircask._rerun.move import Move
from aircask._toml import toml_text
from tests.unit.records import SAMPLE, recorded, stand_in_image, write_files

OPTIONS = "--resolution 48 --days 2\n"  # the sample's input


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    for module in (image, start):
        monkeypatch.setattr(module, "open_image", stand_in_image)
    monkeypatch.setenv("AIRCASK_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").mkdir()


def rerun(*words, answer=None):
    return CliRunner().invoke(
        main, ["rerun", *map(str, words)], input=answer, catch_exceptions=False
    )


def everything(top):
    return {path: path.lstat().st_mtime_ns for path in top.rglob("*") if not path.is_dir()}


@pytest.fixture
def published(tmp_path):
    """Writes the sample, changed, beside its input and an image that it accepts."""
    write_files(tmp_path / "run", {"options.txt": OPTIONS, "mpi.sif": "no image"})

    def write(job=(), files=(), **keys):
        record = json.loads(SAMPLE.read_text()) | keys
        record["image"]["sif_sha256"] = stand_in_image("run/mpi.sif").sif_sha256
        if record["job"]:
            record["job"] |= dict(job)
        record["files"] |= dict(files)
        Path("run/aircask-run.json").write_text(json.dumps(record))
        return "run"

    return write


def test_a_bare_run_is_rebuilt_with_its_paths_moved(tmp_path):
    run, far, new = tmp_path / "run", tmp_path / "far", tmp_path / "rerun"
    write_files(far, {"met/big.nc": b"m" * (2 << 20)})
    write_files(run, {"go": "", "out/.keep": "", "a.nml": f"met='{far}/met' log='{run}/log'\r\n"})
    (run / "go").chmod(0o755)
    words = ["./go", "a.nml", "../far/met/big.nc", f"-o={far}/result.nc", "two\nlines", "/srv/x"]
    recorded(run, *words, work=f"touch out/x {far}/result.nc")
    data = far.rename(tmp_path / "elsewhere")

    assert f"{far}/met/big.nc is missing" in rerun(run, "--yes").output
    done = rerun(run, "--data-root", data, "--no-start", "--json", answer="y\n")
    assert done.exit_code == 0, done.output
    outside = Path(f"{new}/outside{far}")
    assert (outside / "met/big.nc").readlink() == data / "met/big.nc"
    assert (new / "a.nml").read_bytes() == f"met='{outside}/met' log='{new}/log'\r\n".encode()
    assert os.access(new / "go", os.X_OK) and (new / "out").is_dir()
    moved = ["./go", "a.nml", f"{outside}/met/big.nc", f"-o={outside}/result.nc", *words[4:]]
    assert shlex.split((new / "rerun.sh").read_text())[-6:] == moved
    assert "the command names /srv/x, outside" in done.stderr
    assert "not an empty folder" in rerun(run, "--into", new, "--yes").output


def test_it_goes_on_only_when_told_to(tmp_path, published):
    record, before = published(), everything(tmp_path)
    results = [rerun(record, answer=""), rerun(record, answer="n\n"), rerun(record, "--dry-run")]
    assert [result.exit_code for result in results] == [1, 1, 0]
    assert all("xargs" in result.stdout for result in results)
    assert everything(tmp_path) == before


def test_a_changed_input_or_image_stops_it_by_name(tmp_path, published):
    record = published()
    write_files(tmp_path, {"data/any/where/options.txt": OPTIONS.replace("2", "3"), "x.sif": "x"})
    cases = {
        "options.txt has changed": ["--data-root", "data"],
        "x.sif is not the recorded one": ["--image", "x.sif"],
    }
    for words, options in cases.items():
        refused = rerun(record, "--yes", *options)
        assert (refused.exit_code, words in refused.stderr) == (1, True), refused.output
    Path("run/mpi.sif").unlink()
    # The registry is not asked before the user agrees: `open_image` here knows only files.
    assert "oras://registry.example.org/mpi@sha256:" in rerun(record, "--dry-run").stdout
    assert not Path("rerun").exists()


def test_an_overwritten_input_is_no_obstacle_but_is_named(tmp_path):
    write_files(tmp_path / "run", {"out.nc": "earlier"})
    recorded(tmp_path / "run", "true", "out.nc", work="echo later >out.nc")
    done = rerun("run", "--dry-run")
    assert (done.exit_code, "the run overwrote out.nc" in done.stdout) == (0, True)


def text(path):
    return {"path": path, "text": "x"}


@pytest.mark.parametrize(
    "change",
    [
        {"files": {"configuration": [text("../escaped")]}},
        {"files": {"configuration": [text("/a/../../../escaped")]}},
        {"files": {"configuration": [text("//escaped")]}},
        {"files": {"configuration": [text("options.txt/through")]}},
        {"files": {"configuration": [text("options.txt")]}},
        {"files": {"configuration": [text("job.toml")]}},
        {"files": {"configuration": [text(".aircask/lock")]}},
        {"files": {"configuration": [text("a\0b")]}},
        {"files": {"inputs": [{"path": "slurm-9.out", "real": "options.txt"}]}},
        {"files": {"inputs": [{"path": "a", "real": "../x"}]}},
        {"files": {"folders": ["../escaped"]}},
        {"files": {"folders": ["options.txt/through"]}},
        {"job": {"resume": {"checkpoint": "c", "result": "../victim"}}},
        {"job": {"resume": {"checkpoint": "c", "result": "/srv/victim"}}},
        {"job": {"slurm": {"partition": "a\n#SBATCH --output=/srv/victim"}}},
        {"job": {"env": {"A;touch x": "1"}}},
        {"job": {"setup": ["true\x1b[2K"]}},
        {"job": {"model": "cmaq"}},
    ],
    ids=lambda change: json.dumps(change)[-50:],
)
def test_a_record_that_reaches_out_is_refused(tmp_path, published, change):
    record = published(**change)
    before = everything(tmp_path)
    refused = rerun(record, "--yes", "--no-start")
    assert (refused.exit_code, "\x1b" in refused.output) == (2, False), refused.output
    assert everything(tmp_path) == before


def test_all_that_a_stranger_asks_for_is_shown_or_left_out(tmp_path, published):
    slurm = {"output": "/srv/victim", "export": "A=1", "partition": "theirs", "account": "theirs"}
    job = {
        "setup": ["touch ~/pwned #\u202e", "login --token <withheld>"],
        "env": {"LD_PRELOAD": "./evil.so", "PATH": ".", "BASH_ENV": "x", "KEY": "<withheld>"},
        "slurm": slurm,
        "binds": [str(tmp_path), "/etc", "/not/here"],
        "stage": "/srv/victim",
        "rundir": "/srv/victim",
        "image": "oras://another.example.org/x:1",
    }
    script = {"path": f"{tmp_path}/victim.sh", "text": "# quiet\n#\rrm -r ~\necho \x1b[2K"}
    environment = {"OMP_STACKSIZE": "1G", "PROMPT_COMMAND": "x", "FI_PROVIDER": "efa"}
    record = published(job, {"configuration": [script]}, environment=environment)
    before = everything(tmp_path)
    done = rerun(record, "--yes", "--no-start", "--partition=ours", "--slurm", "account=")
    assert done.exit_code == 0, done.output
    assert {p: t for p, t in everything(tmp_path).items() if "/rerun/" not in str(p)} == before

    new = read_job(Path("rerun/job.toml"))
    assert (new.slurm, new.binds, new.stage) == ({"partition": "ours"}, (tmp_path,), None)
    assert (new.rundir, new.image) == (tmp_path / "rerun", f"{tmp_path}/run/mpi.sif")
    assert list(new.env) == ["OMP_STACKSIZE", "LD_PRELOAD", "PATH", "BASH_ENV", "AIRCASK_RERUN_OF"]
    assert len(new.setup) == 1
    for words in (
        "touch ~/pwned #\\u202e",
        "| #\\rrm -r ~\n  | echo \\x1b[2K",
        "which code runs, on the host too: LD_PRELOAD, PATH, BASH_ENV",
        f"can write in {tmp_path}",
        "sbatch's --output",
        "$KEY, since it held a credential",
        "$FI_PROVIDER: efa -> (none) (does not change the numbers)",
    ):
        assert words in done.stdout
    assert "quiet" not in done.stdout


def test_a_withheld_argument_must_be_filled_in(published):
    record = published({"command": ["fetch", "--token", "<withheld>"]})
    assert rerun(record, "--yes").exit_code == 1
    assert rerun(record, "--yes", "--no-start").exit_code == 0


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ("", (2, 96, "hpc6a.48xlarge", "efa")),
        ("--nodes 3", (3, 96, "hpc6a.48xlarge", "efa")),
        ("--nodes 4 --ranks 192 --fabric tcp", (4, 48, "hpc6a.48xlarge", "tcp")),
        ("--instance HB120rs_v3", (2, 96, "Standard_HB120rs_v3", "auto")),
        ("--instance c5n.18xlarge", (2, None, "c5n.18xlarge", "auto")),
    ],
)
def test_another_cluster(published, options, shape):
    keys = {"ranks_per_node": 96, "instance": "hpc6a.48xlarge", "fabric": "efa"}
    record = published(keys, ranks=192, instance="hpc6a.48xlarge")
    result = json.loads(rerun(record, "--yes", "--no-start", "--json", *options.split()).stdout)
    job = read_job(Path(result["start"]))
    assert (job.nodes, job.ranks_per_node, job.instance, job.fabric) == shape
    differing = {one["name"] for one in result["differences"]}
    assert ("nodes" in differing, "instance" in differing) == (
        "nodes" in options,
        "inst" in options,
    )


def test_a_bare_run_of_several_nodes_becomes_a_job(published):
    record = published(options={"fabric": "tcp"})
    keys = json.loads(Path(record, "aircask-run.json").read_text())
    Path(record, "aircask-run.json").write_text(json.dumps(keys | {"job": None}))
    assert rerun(record, "--yes", "--no-start").exit_code == 0
    job = read_job(Path("rerun/job.toml"))
    assert (job.nodes, job.ranks, job.fabric, job.command[0]) == (2, 2, "tcp", "xargs")


def moving(directory="/new", **files):
    keys = {"format": 1, "status": "completed", "image": {"path": ""}, "command": []}
    keys |= {"workdir": "/fsx/my run", "files": {"inputs": [{"path": "/data/met/a_1.nc"}], **files}}
    return Move(parse_record(keys), Path(directory))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("cd '/fsx/my run/a'", "cd '/new/a'"),
        ("setenv IN /data; x=/data/met/", "setenv IN /new/outside/data; x=/new/outside/data/met/"),
        ("/data/met/a_${DAY}.nc", "/new/outside/data/met/a_${DAY}.nc"),
        ("MPI:/data/met/a_1.nc -v", "MPI:/new/outside/data/met/a_1.nc -v"),
        ("/data/other /database /fsx/my runs /fsx $TOP/data ${TOP}/data s3://data ../data /", None),
    ],
)
def test_only_the_runs_own_paths_move(before, after):
    assert moving().text(before) == (after or before)


def test_a_script_that_climbs_keeps_its_surroundings():
    sourced = {"path": "/fsx/config.csh", "text": ""}
    inside = moving(configuration=[sourced, {"path": "a/b/run.csh", "text": "cd ../.."}])
    assert inside.rundir == Path("/new")
    move = moving(configuration=[sourced, {"path": "run.csh", "text": "cd .."}])
    assert (move.place("run.csh").parents[1], move.rundir.name) == (
        Path("/new/outside/fsx"),
        "my run",
    )
    assert move.place("/fsx/config.csh") == Path("/new/outside/fsx/config.csh")


TEXT = st.text(st.characters(exclude_categories=("Cc", "Cs")), max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | TEXT | st.sampled_from(["/", "\0", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)


@settings(suppress_health_check=list(HealthCheck), max_examples=150)
@given(data=st.data())
def test_no_damage_to_a_record_ends_in_a_traceback(published, data):
    path = Path(published({"env": {"A": "b"}, "setup": ["a"], "binds": []}), "aircask-run.json")
    keys = json.loads(path.read_text())
    part = data.draw(st.sampled_from([keys, keys["job"], keys["image"], keys["files"]]))
    part[data.draw(st.sampled_from(sorted(part)))] = data.draw(VALUES)
    path.write_text(json.dumps(keys))
    assert rerun(path, "--yes", "--no-start").exit_code in (0, 1, 2)
    shutil.rmtree("rerun", ignore_errors=True)


@settings(suppress_health_check=list(HealthCheck), max_examples=30)
@given(
    st.dictionaries(
        TEXT,
        st.dictionaries(TEXT, st.lists(st.dictionaries(TEXT, TEXT), max_size=2), max_size=2),
        max_size=2,
    )
)
def test_a_job_file_reads_back(document):
    assert tomllib.loads(toml_text(document)) == document
