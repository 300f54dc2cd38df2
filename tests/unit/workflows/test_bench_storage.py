"""What bench --storage makes of its measurements, which are made up here."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from aircask.base.errors import InputError
from aircask.cli import main
from aircask.formats.storage import PATTERNS, Folder, advice, chosen
from aircask.launch.agent import Agent
from aircask.launch.state import State
from aircask.workflows.bench import folders
from aircask.workflows.bench.rig import Failed
from aircask.workflows.bench.storage import FIELD_BYTES, KEYS, measure_storage
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

RELEASED = Path(__file__).parents[2] / "samples/0.1.0/bench.json"


def folder(path, usual=(95, 100, 105), filesystem="nfs4", shared=True, cached=0, **rounds):
    return Folder(path, filesystem, shared, cached, dict.fromkeys(PATTERNS, usual) | rounds)


def test_inputs_and_outputs_can_have_different_folders():
    both = [folder("/a", input_mb_s=(290, 300, 310)), folder("/b", hourly_mb_s=(190, 200, 210))]
    assert advice(both, 2) == [
        "For inputs, use /a: at 300 MB/s it is 3.0 times as fast as /b.",
        "For outputs, use /b: at 200 MB/s it is 2.0 times as fast as /a.",
    ]


@pytest.mark.parametrize("faster", [(104, 300, 310), (106, 107, 108)])
def test_rounds_that_overlap_or_a_small_lead_are_noise(faster):
    lines = advice([folder("/a"), folder("/b", faster), folder("/slow", (1, 2, 3))], 2)
    assert lines[0].startswith("For inputs, use /b or /a: the difference is within the noise")
    assert len(lines) == 2


def test_a_tie_of_three_is_a_list():
    line = advice([folder("/a"), folder("/b"), folder("/c")], 2)[0]
    assert "use /a, /b or /c: " in line and "(100, 100 and 100 MB/s)" in line


def test_memory_and_a_nodes_own_disk_are_named_but_never_chosen():
    local = folder("/local", (400, 500, 600), "xfs", shared=False)
    memory = folder("/dev/shm", (900, 1000, 1100), "tmpfs", cached=1)
    every = [local, memory, folder("/home")]
    assert chosen(every, "inputs") == chosen(every, "outputs") == every[2:]
    said = "\n".join(advice(every, 2))
    assert "For inputs, /local is 5.0 times as fast as /home." in said
    assert "/local is not one folder for all the nodes" in said and "/dev/shm is memory" in said
    assert advice([local, memory], 2)[0].startswith("No folder here is both shared")


def test_what_speaks_against_a_choice_is_said():
    first = folder("/a", (190, 200, 210), cached=0.4, opens_s=(9, 10, 11))
    said = "\n".join(advice([first, folder("/b")], 1))
    assert "At opening small files, /b is 10 times as fast as /a." in said
    assert "Up to 40% of a file in /a stayed" in said and "One node cannot show" in said


@given(st.lists(st.lists(st.floats(1e-3, 1e6), min_size=1, max_size=5), min_size=1, max_size=5))
def test_the_best_median_is_always_chosen_first(rates):
    every = [folder(f"/{at}", rounds) for at, rounds in enumerate(rates)]
    best = max(one.rate("input_mb_s") for one in every)
    assert chosen(every, "inputs")[0].rate("input_mb_s") == best
    assert advice(every, 2)[0].startswith("For inputs, use /")


class RigStandIn:
    """One node, on which every pattern moves 1,000 MB/s."""

    def __init__(self, state, quota=1e12, has_program=True):
        self.agents, self.state, self.quota, self.sizes = self, state, quota, []
        self.has_program = lambda path: has_program
        self.show = lambda folders: None
        self.plan = SimpleNamespace(image=SimpleNamespace(path="old.sif"))

    def new_path(self, stem):
        return self.state / stem

    def ask_all(self, method, *arguments):
        return [method(Agent(self.state, print), *arguments)]

    def run(self, plan, command, seconds):
        options = dict(word[2:].split("=") for word in command[1:-1] if "=" in word)
        size = int(options["variables"]) * int(options["hours"]) * FIELD_BYTES
        self.sizes.append(size)
        if size > self.quota:
            raise Failed("cannot write plain: Disk quota exceeded")
        measured = dict.fromkeys(KEYS, {"amount": size, "seconds": size / 1e9, "cached": 0})  # noqa: RUF024
        measured["opens"] = {"amount": int(options["files"]), "seconds": 0.01}
        self.files = int(options["files"])
        Path(options["output"]).write_text(json.dumps({"shared": True, **measured}))


@pytest.fixture
def state(tmp_path):
    (tmp_path / "data").mkdir()
    made = State(tmp_path / "aircask-0123456789ab")
    yield made.path
    made.remove()
    assert not list(tmp_path.glob("data/aircask-0123456789ab*"))


def with_free_space(monkeypatch, size):
    space = SimpleNamespace(f_bavail=size, f_frsize=1, f_blocks=1 << 40)
    monkeypatch.setattr(os, "statvfs", lambda path: space)


@pytest.mark.parametrize(
    ("seconds", "free", "quota", "file_mb"),
    [
        (0.01, 1e12, 1e12, 19),
        (30, 1e12, 1e12, 1076),
        (3600, 1e12, 1e12, 3996),
        (30, 4e8, 1e12, 96),
        (30, 1e12, 1e8, 58),
    ],
)
def test_the_files_fit_the_time_the_space_and_the_quota(
    state, tmp_path, monkeypatch, seconds, free, quota, file_mb
):
    with_free_space(monkeypatch, free)
    rig = RigStandIn(state, quota)
    (one,) = measure_storage(rig, [tmp_path / "data"] * 2, seconds)["storage"]
    assert round(one["file_mb"]) == file_mb == round(rig.sizes[-1] / 1e6)
    assert rig.files == (10 if seconds < 1 else 100)
    assert (one["write_mb_s"], one["rounds"]["read_mb_s"]) == (1000, [1000] * 5)


def test_what_cannot_be_measured_is_refused(state, tmp_path, monkeypatch):
    data = tmp_path / "data"
    with pytest.raises(InputError, match=r"old\.sif is too old for --storage.*Build the image"):
        measure_storage(RigStandIn(state, has_program=False), [data], 1)
    with pytest.raises(InputError, match="names 13 folders"):
        measure_storage(RigStandIn(state), [data / str(n) for n in range(13)], 1)
    with_free_space(monkeypatch, 5e7)
    with pytest.raises(InputError, match="has 50 MB free, and measuring it needs 77 MB"):
        measure_storage(RigStandIn(state), [data], 1)


def test_only_our_own_old_folders_are_cleared_away(state, tmp_path):
    def left(name, inside="aircask-storage-Ab12Cd", is_old=True):
        (tmp_path / name / inside).mkdir(parents=True)
        if is_old:
            os.utime(tmp_path / name, (0, 0))
        return tmp_path / name

    ours, data = "data/aircask-aaaaaaaaaaaa-storage-", tmp_path / "data"
    abandoned, link = left(ours + "1"), tmp_path / f"{ours}4"
    kept = [
        left(ours + "2", is_old=False),
        left(ours + "3", "thesis"),
        left("data/aircask-storage"),
    ]
    link.symlink_to(left("elsewhere"))
    os.utime(link, (0, 0), follow_symlinks=False)
    folders.prepare(state, folders.private_folder(state, data, 1))
    assert not abandoned.exists()
    assert all(any(path.iterdir()) for path in (*kept, link))


def report(tmp_path, *options, **more):
    path = tmp_path / "bench.json"
    path.write_text(json.dumps(json.loads(RELEASED.read_text()) | more))
    return CliRunner().invoke(main, ["report", str(path), *map(str, options)])


def test_a_result_of_the_first_release_opens(tmp_path):
    done = CliRunner().invoke(main, ["report", str(RELEASED), "--json"])
    (run,) = json.loads(done.stdout)["runs"]
    assert (run["status"], len(run["sweeps"]), run["storage"]) == ("completed", 6, [])


def test_the_report_draws_the_folders_and_repeats_the_advice(tmp_path):
    local = folder("/<b>$local\udcff", (400, 500, 600), "xfs", shared=False)
    del local.rounds["restart_mb_s"]
    storage = [vars(folder("/home")), vars(local)]
    done = report(tmp_path, "--html", tmp_path / "page.html", "--plots", tmp_path, storage=storage)
    assert done.exit_code == 0, done.output
    assert "For outputs, use /home" in done.stdout and "xfs, node-local" in done.stdout
    page, (plot,) = (tmp_path / "page.html").read_text(), tmp_path.glob("*-storage.svg")
    assert "For outputs, use /home" in page and "<b>$local" not in page
    assert plot.read_text().count(">500<") >= 5 and "not measured" in plot.read_text()
    (run,) = json.loads(report(tmp_path, "--json", storage=storage).stdout)["runs"]
    assert [one["restart_mb_s"] for one in run["storage"]] == [100, None]


@pytest.mark.parametrize("rounds", [[], [0], [float("nan")], [-1], "fast"])
def test_damaged_rounds_are_named(tmp_path, rounds):
    done = report(tmp_path, storage=[vars(folder("/home", read_mb_s=rounds))])
    assert done.exit_code and "damaged: storage.0.rounds.read_mb_s" in done.output
