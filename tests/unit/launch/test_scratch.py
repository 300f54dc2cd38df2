"""One node's part of `scratch`. Several nodes are several keepers here, joined by loopback."""

import hashlib
import os
import random
import socket
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from aircask.base import checksums
from aircask.base.errors import AircaskError, InputError
from aircask.host import sysfs
from aircask.job import scratch as of_job
from aircask.launch import keyed, state
from aircask.launch.scratch import BINDS_FILE, Shown, outputs, shown_here
from aircask.launch.scratch.copies import Original, Source
from aircask.launch.scratch.disk import expanded
from aircask.launch.scratch.keeper import Keeper
from aircask.launch.scratch.outputs import BEHIND, Folder, bring_back
from aircask.plan.parts import Bind, mount_point

from tests.support.jobs import job_in

KEYS = bytes(range(64))


class Node:
    def __init__(self, top, before=None):
        self.state = state.State(state.new_state_path())
        self.keeper = Keeper(self.state)
        self.opened = self.keeper.open(str(top), KEYS, False)
        if before:
            self.keeper.follow(Source(("127.0.0.1",), before.opened.port))

    def wait(self, originals):
        while (answer := self.keeper.standing([one.name for one in originals]))[0].waiting:
            pass
        return answer[0]

    def shown(self, originals):
        self.keeper.show({one.path: one.name for one in originals})
        binds = shown_here({"AIRCASK_SCRATCH_BINDS": str(self.state.path / BINDS_FILE)}).binds
        return {bind.target: Path(bind.source).read_bytes() for bind in binds}

    def close(self):
        self.keeper.close()
        self.state.remove()


@pytest.fixture
def chain(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "PARENT", tmp_path)
    monkeypatch.setattr(checksums, "SETTLED_NS", -(10**12))
    monkeypatch.setenv("AIRCASK_CACHE", str(tmp_path / "cache"))

    def make(count):
        nodes = []
        for _ in range(count):
            nodes.append(Node(tmp_path / "local/me", *nodes[-1:]))
            stack.callback(nodes[-1].close)
        return nodes

    with ExitStack() as stack:
        yield make


def inputs(folder, *sizes):
    draw, paths = random.Random(1), [folder / f"in, {n}" for n in range(len(sizes))]
    for path, size in zip(paths, sizes, strict=True):
        path.write_bytes(draw.randbytes(size))
    return looked_at(*paths)


def looked_at(*paths):
    return list(of_job.originals_of(map(str, paths), only_settled=False).values())


def fetch(nodes, originals):
    for node in nodes:
        node.keeper.keep(originals)
    return [node.wait(originals) for node in nodes]


def contents(originals):
    return {one.path: Path(one.path).read_bytes() for one in originals}


def test_eight_nodes_read_each_file_once_between_them(chain, tmp_path, monkeypatch):
    nodes, sizes = chain(8), (0, 1, 1 << 20, (3 << 20) + 1, *range(10, 30))
    originals = inputs(tmp_path, *sizes)
    assert [one.read for one in fetch(nodes[::-1], originals)] == [0] * 7 + [sum(sizes)]
    assert all(node.shown(originals) == contents(originals) for node in nodes)
    assert [one.read for one in fetch(nodes, originals)] == [0] * 8

    large = Path(originals[3].path)
    monkeypatch.setattr(checksums, "_read", None)  # the record need not read it either
    expected = hashlib.sha256(large.read_bytes()).hexdigest()
    assert checksums.checksums([large], print) == {large: expected}


def test_a_changed_input_is_never_shown_and_an_unwanted_one_is_dropped(chain, tmp_path):
    nodes, (first, second, third) = chain(2), inputs(tmp_path, 10, 20, 30)
    fetch(nodes, [first, second])
    Path(second.path).write_text("changed after its copy")
    assert nodes[1].shown([first, second]) == contents([first])
    Path(third.path).write_text("changed before its copy")
    assert [one.faults for one in fetch(nodes, [third])] == [(f"{third.path}: it has changed",)] * 2
    assert not list(tmp_path.glob("local/me/*/" + "?" * 32))
    fetch(nodes, again := looked_at(second.path, third.path))
    assert nodes[1].shown(again) == contents(again)


def test_the_copy_of_a_young_file_serves_once_and_is_not_made_ahead(tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "SETTLED_NS", 10**15)
    (one,) = inputs(tmp_path, 1)
    assert looked_at(one.path)[0].name != one.name
    assert of_job.originals_of([one.path], only_settled=True) == {}


def test_a_copy_that_was_cleaned_away_is_made_again(chain, tmp_path):
    nodes, originals = chain(2), inputs(tmp_path, 10)
    fetch(nodes, originals)
    for copy in tmp_path.glob("local/me/*/" + "?" * 32):
        copy.unlink()
    assert nodes[1].shown(originals) == {}
    fetch(nodes, originals)
    assert nodes[1].shown(originals) == contents(originals)


def test_a_node_that_cannot_call_the_one_before_reads_the_original(chain, tmp_path):
    (first, second, third), originals = chain(3), inputs(tmp_path, 100, 200)
    first.keeper._copies.close()
    assert [one.read for one in fetch([second, third], originals)] == [300, 0]
    assert second.keeper.standing([])[1] == "it cannot call 127.0.0.1"
    assert third.shown(originals) == contents(originals)


def test_damage_on_the_way_is_seen(chain, tmp_path):
    (first, second), originals = chain(2), inputs(tmp_path, 100)
    fetch([first], originals)
    (copy,) = tmp_path.glob("local/me/*/" + "?" * 32)
    copy.chmod(0o600)
    copy.write_bytes(bytes(100))
    assert "damaged on the way" in fetch([second], originals)[0].faults[0]
    assert second.shown(originals) == {}


def test_a_caller_without_the_key_gets_nothing(chain, tmp_path):
    (node,), (one,) = chain(1), inputs(tmp_path, 100)
    fetch([node], [one])
    for key, length in ((KEYS[: keyed.KEY_BYTES], 32 + 100 + 32), (bytes(32), 0)):
        with socket.create_connection(("127.0.0.1", node.opened.port)) as line:
            line.sendall(key + one.name.encode())
            with line.makefile("rb") as answer:
                assert len(answer.read()) == length


def test_each_job_has_a_private_folder_and_leaves_nothing(chain, tmp_path):
    nodes, abandoned = chain(2), tmp_path / "local/me/aircask-of-a-crash"
    assert [one.stat().st_mode & 0o777 for one in abandoned.parent.iterdir()] == [0o700] * 2
    abandoned.mkdir()
    (abandoned / "scratch.lock").touch()
    (tmp_path / "local/me/aircask-notes").mkdir()
    nodes += chain(1)
    assert not abandoned.exists()
    assert len(list(abandoned.parent.iterdir())) == 4
    (tmp_path / "local/me/aircask-notes").rmdir()
    for node in reversed(nodes):
        node.keeper.close()
    assert not (tmp_path / "local").exists()


def test_shared_storage_is_no_scratch_and_memory_is_spared(chain, tmp_path, monkeypatch):
    monkeypatch.setattr(sysfs, "file_system_of", lambda _: "lustre")
    (node,) = chain(1)
    assert (node.opened.is_shared, "is on lustre" in node.opened.fault) == (True, True)
    monkeypatch.setattr(sysfs, "file_system_of", lambda _: "tmpfs")
    monkeypatch.setattr(sysfs, "number", lambda _: 4000)  # the control group's limit
    (node,) = chain(1)
    assert (node.keeper.room(), node.opened.takes_outputs) == (1000, False)


def test_variables_are_those_of_the_node_and_no_shell_reads_them(tmp_path):
    assert expanded("${A}x/$B", {"A": "/a $B", "B": "b"}) == Path("/a $Bx/b")
    for environ, words in (({}, "not set"), ({"A": ""}, "not set"), ({"A": "a"}, "whole path")):
        with pytest.raises(AircaskError, match=words):
            expanded("$A/x", environ)
    assert job_in(tmp_path, scratch="$TMPDIR/a").scratch == "$TMPDIR/a"
    assert job_in(tmp_path, scratch="a/$USER").scratch == f"{tmp_path}/a/$USER"
    for text in ("$(id)", "${A:-/tmp}", "/a/`id`", "/a$", "", True):
        with pytest.raises(InputError, match="scratch"):
            job_in(tmp_path, scratch=text)


def test_the_largest_inputs_that_fit_are_chosen():
    def files(*sizes, stem="/a"):
        return {f"{stem}{n}": Original(str(n), "", (0, size, 0, 0)) for n, size in enumerate(sizes)}

    assert list(of_job._fitting(files(1, 60, 50, 30), {}, 100)) == ["/a1", "/a3", "/a0"]
    assert list(of_job._fitting(files(70, 40, 30), files(70), 100)) == ["/a0", "/a2"]
    assert len(of_job._fitting(files(*[1] * 5000), {}, 10**6)) == of_job.MOST_FILES
    assert len(",".join(of_job._fitting(files(*[1] * 999, stem="/a" * 99), {}, 999))) < 100_000


def test_a_mount_point_lies_behind_every_link(tmp_path):
    (tmp_path / "data/2019").mkdir(parents=True)
    (tmp_path / "MetDir").symlink_to(tmp_path / "data/2019")
    (tmp_path / "data/2019/file").symlink_to("../real")
    assert mount_point(tmp_path / "MetDir/file") == tmp_path / "data/real"
    assert mount_point(tmp_path / "MetDir/../x") == tmp_path / "data/x"
    asked, own = Bind("/a/b", "/a/b", "asked for"), Bind("/local", "/a/b", "scratch")
    assert Shown([own]).after([asked]) == [own]


def tree(top):
    files = (path for path in top.rglob("*") if path.is_file() and ".aircask" not in path.parts)
    return {str(path.relative_to(top)): path.read_text() for path in files}


def after_a_launch(top):
    """With what a program may do in a folder."""
    (real := top / "out").mkdir(parents=True)
    for name in ("saved", "kept", "replaced", "rotated"):
        (real / name).write_text(f"old {name}")
    folder = Folder(real, top / "out0")
    folder.lay_out([real / "saved"], lambda _: None)
    local = folder.local
    assert (local / "kept").readlink() == BEHIND / "out0/kept"
    (local / "rotated").rename(local / "rotated.1")
    (local / "replaced").unlink()
    (local / "new").mkdir()
    for name in ("saved", "replaced", "rotated", "new/z"):
        (local / name).write_text(f"a new {name}")
    (local / "latest").symlink_to("new/z")
    return folder


BACK = {name: f"a new {name}" for name in ("saved", "replaced", "rotated", "new/z")}
BACK |= {"kept": "old kept", "rotated.1": "old rotated", "latest": "a new new/z"}


def test_outputs_come_back_with_their_times_and_no_others_are_touched(tmp_path):
    folder = after_a_launch(tmp_path)
    os.utime(folder.local / "saved", ns=(5, 7))
    kept = checksums.stamp_of((folder.real / "kept").stat())
    assert len(bring_back([folder], [folder.real / "saved"], lambda _: None)) == 6
    assert tree(folder.real) == BACK
    assert (folder.real / "saved").stat().st_mtime_ns == 7
    assert checksums.stamp_of((folder.real / "kept").stat()) == kept
    assert not (folder.real / ".aircask").exists()


def test_wherever_the_way_back_is_cut_off_the_checkpoint_is_not_ahead(tmp_path):
    states = []
    while BACK not in states:
        folder, steps = after_a_launch(tmp_path / str(len(states))), iter(range(len(states)))
        with suppress(StopIteration):
            bring_back([folder], [folder.real / "saved"], lambda _, left=steps: next(left))
        states.append(tree(folder.real))
    assert len({str(sorted(one.items())) for one in states}) > 5
    for one in states[:-1]:
        assert one["saved"] == "old saved"
        assert all(text in (BACK[name], f"old {name}") for name, text in one.items())
        assert "old rotated" in one.values()


def test_a_copy_that_shared_storage_spoils_replaces_nothing(tmp_path, monkeypatch):
    folder = after_a_launch(tmp_path)
    before, copy = tree(folder.real), outputs._copy

    def spoiling(source, target, moved):
        digest = copy(source, target, moved)
        os.truncate(target, 3)
        return digest

    monkeypatch.setattr(outputs, "_copy", spoiling)
    with pytest.raises(AircaskError, match="differs"):
        bring_back([folder], [], lambda _: None)
    assert tree(folder.real) == before
