"""The parts of the engine `apptainer` that need no container."""

import hashlib
import io
import os
import re
import struct
import tarfile
import tempfile
from functools import partial
from pathlib import Path

import pytest
from aircask.base.errors import AircaskError
from aircask.base.paths import shipped
from aircask.image.build.alone import layers, sandbox, store, toolbox
from aircask.image.build.alone.containerfile import Copy, Run, read_stages
from aircask.image.build.alone.store import Image, LayerLost, Store
from aircask.image.runtime import without_runtime_settings
from hypothesis import given, settings
from hypothesis import strategies as st

OURS = (shipped("containers") / "Containerfile").read_text()


def test_every_step_of_our_containerfile_is_understood():
    stages = read_stages(OURS, {"BASE": "base", "STACK": "debian", "TARGET_FLAGS": "-a -b"})
    actions = [str(action) for stage in stages.values() for action in stage.actions]
    assert actions == re.findall(r"(?m)^(?:COPY|RUN) .*", OURS.replace("\\\n", ""))
    assert stages["tools"].parent == "base"
    assert stages["sdk"].parent is stages["image"]
    assert stages["image"].start == {
        "Entrypoint": ["/opt/aircask/libexec/entrypoint"],
        "Cmd": ["/bin/bash"],
    }
    assert stages["programs"].actions[-1].variables["TARGET_FLAGS"] == "-a -b"


def test_an_argument_ends_with_its_stage_and_a_variable_does_not():
    text = """ARG A=outer
        FROM x AS one
        RUN first
        ARG A
        ARG B=default
        ARG UNSET
        ENV E=1
        RUN a \\
        # a comment
        b
        FROM one
        COPY --from=one /p /q /r/
        RUN last"""
    one, two = read_stages(text, {"B": "given", "C": "undeclared"}).values()
    variables = {"A": "outer", "B": "given", "E": "1"}
    assert one.actions == [Run("first", {}), Run("a         b", variables)]
    assert two.actions == [Copy(("/p", "/q"), "/r/", "one"), Run("last", {"E": "1"})]


@pytest.mark.parametrize(
    "line",
    [
        *("WORKDIR /x", "USER nobody", "ADD a.tar /", "run true", "FROM x AS one", "FROM ${NONE}"),
        *("RUN --mount=type=cache,target=/x true", 'RUN ["true"]', "RUN cat <<END", "RUN"),
        *("COPY *.c /x/", "COPY $A /x", "COPY --chown=1 a /x", "COPY a b /x", "COPY a relative"),
        *("COPY ../a /x", "COPY --from=one a /x", "COPY --from=later a /x", "COPY a"),
        *("ENV A=$B", 'ENV A="b c"', "ENV A b", "CMD true", "ENTRYPOINT [1]"),
    ],
)
def test_what_it_does_not_know_is_refused(line):
    with pytest.raises(AircaskError, match=f"line 3 of the Containerfile: {re.escape(line)}"):
        read_stages(f"FROM x AS one\n\n{line}\n", {})


WORDS = ["FROM", "COPY", "RUN", "ARG", "ENV", "CMD", "AS", "a", "/", "${a}", "a=b", "[", "\\", "\n"]


@given(st.lists(st.sampled_from(WORDS)))
def test_any_text_is_read_or_refused(words):
    try:
        stages = read_stages(" ".join(["FROM a\n", *words]), {})
    except AircaskError as error:
        assert "cannot carry out line" in str(error)
    else:
        assert stages["0"].parent == "a"


def change(root, kind, parts, number):
    path = root
    for part in parts[:-1]:
        path /= part
        if path.is_symlink() or path.is_file():
            path.unlink()
        path.mkdir(exist_ok=True)
    path /= parts[-1]
    is_plain = path.exists() and not path.is_symlink()
    if kind == "mode" and is_plain:
        path.chmod(0o700 | number)
    elif kind == "rewrite" and is_plain and path.is_file():  # only its ctime can tell
        status = path.stat()
        path.write_bytes(bytes([number]))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    elif kind == "move" and is_plain:
        layers._remove(root / "moved")
        path.rename(root / "moved")
    else:
        layers._remove(path)
        files = [root / name for name, status in layers.walk(root) if status.st_size == 1]
        if kind == "hard" and files:
            path.hardlink_to(files[0])
        elif kind == "link":
            path.symlink_to(root.parent / "outside")
        elif kind != "delete":
            path.write_bytes(bytes([number]))


CHANGES = st.tuples(
    st.sampled_from(["file", "rewrite", "mode", "move", "hard", "link", "delete"]),
    st.lists(st.sampled_from(["a", "a-b", "\udcff"]), min_size=1, max_size=3),
    st.integers(0, 0o77),
)


@settings(max_examples=60)
@given(st.lists(st.lists(CHANGES, max_size=6), max_size=4))
def test_the_layers_add_up_to_the_tree(steps):
    with tempfile.TemporaryDirectory() as scratch:
        root, copy, outside = (Path(scratch, name) for name in ("root", "copy", "outside"))
        for folder in (root, copy, outside):
            folder.mkdir()
        for changes in steps:
            before, layer = layers.listing(root), io.BytesIO()
            for one in changes:
                change(root, *one)
            layers.pack_changes(root, before, layer)
            layers.apply(io.BytesIO(layer.getvalue()), copy)
            assert layers.content_sha256(copy) == layers.content_sha256(root)
        assert list(outside.iterdir()) == []


def test_a_layer_holds_only_what_changed(tmp_path):
    for name in ("same/file", "gone/file", "deep/er/edited", "deep/er/same"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("before")
    before, layer = layers.listing(tmp_path), io.BytesIO()
    layers._remove(tmp_path / "gone")
    (tmp_path / "deep/er/edited").write_text("after")
    layers.pack_changes(tmp_path, before, layer)
    with tarfile.open(fileobj=io.BytesIO(layer.getvalue())) as tar:
        assert tar.getnames() == [".wh.gone", "deep", "deep/er", "deep/er/edited"]


@pytest.mark.parametrize("name", ["../x", "link/x", "..", ".wh...", "link/.wh.kept"])
def test_an_archive_cannot_reach_out_of_its_tree(tmp_path, name):
    (tmp_path / "root").mkdir()
    (tmp_path / "kept").touch()
    link, archive = tarfile.TarInfo("link"), io.BytesIO()
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(link)
        tar.addfile(tarfile.TarInfo(name))
    with pytest.raises(AircaskError, match="out of its place"):
        layers.apply(io.BytesIO(archive.getvalue()), tmp_path / "root")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["kept", "root"]


def add(folder, content, age):
    """As a build of its own, that many seconds after 1970."""
    layer = Store(folder).add_layer(lambda file: file.write(content))
    os.utime(folder / f"{layer}.tar", (age, age))
    return layer


def test_the_store_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES", 35)
    first, second, third = (add(tmp_path, bytes([age]) * 10, age) for age in range(3))
    assert Store(tmp_path).has_layer(first)
    fourth = add(tmp_path, b"4" * 10, 4)
    assert {path.stem for path in tmp_path.iterdir()} == {first, third, fourth}

    build = Store(tmp_path)  # which alone needs more than there is room for
    own = {build.add_layer(lambda file, n=n: file.write(n * 30)) for n in (b"5", b"6")}
    assert {path.stem for path in tmp_path.iterdir()} == own
    build.name(Image((second,)), "tag")
    assert build.image("tag") is None


def test_the_store_keeps_few_files_and_none_that_a_killed_build_left(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MOST_FILES", 5)
    for number in range(20):
        Store(tmp_path).remember(number, "answer")
    for name in (".killed.partial", ".being-written.partial"):
        (tmp_path / name).touch()
    os.utime(tmp_path / ".killed.partial", (0, 0))
    Store(tmp_path).make_room()
    assert len(list(tmp_path.iterdir())) == 5
    assert [path.name for path in tmp_path.glob(".*")] == [".being-written.partial"]


def test_a_damaged_layer_is_dropped_and_never_read(tmp_path):
    layer = add(tmp_path, b"whole", 0)
    (tmp_path / f"{layer}.tar").write_bytes(b"who")
    for _ in ("damaged", "gone"):
        with pytest.raises(LayerLost), Store(tmp_path).reading(layer):
            pass
    assert list(tmp_path.iterdir()) == []


def test_a_full_disk_is_named_and_leaves_nothing(tmp_path):
    def write(_):
        raise OSError(122, "Disk quota exceeded")

    with pytest.raises(AircaskError, match=r"quota exceeded.*AIRCASK_CACHE"):
        Store(tmp_path).add_layer(write)
    assert list(tmp_path.iterdir()) == []


def verdict(program, architecture, call):
    lines, place, value = list(struct.iter_unpack("=HBBI", program)), 0, None
    while True:
        code, if_true, if_false, constant = lines[place]
        if code == sandbox.RETURN:
            return constant
        if code == sandbox.LOAD:
            value = {0: call, 4: architecture}[constant]
        place += 1 + (if_true if value == constant else if_false)


@pytest.mark.parametrize(
    ("machine", "header"),
    [("x86_64", "x86_64-linux-gnu/asm/unistd_64.h"), ("aarch64", "asm-generic/unistd.h")],
)
def test_the_filter_answers_the_calls_that_the_kernels_headers_name(machine, header):
    if not (file := Path("/usr/include", header)).exists():
        pytest.skip(f"no {file}")
    names = r"[fl]?chown|fchownat|set(?:re|res)?[ug]id|setgroups"
    wanted = {int(n) for n in re.findall(rf"#define __NR_(?:{names}) (\d+)", file.read_text())}
    judge, own = partial(verdict, sandbox.call_filter(machine)), sandbox.CALLS[machine][0]
    assert {call for call in range(500) if judge(own, call) != sandbox.ALLOW} == wanted
    assert {judge(own + 1, call) for call in wanted} == {sandbox.ALLOW}


def test_no_setting_of_the_runtimes_passes_but_where_it_keeps_its_files(monkeypatch):
    names = {"APPTAINER_BIND", "SINGULARITY_NV", "APPTAINERENV_TMPDIR", "APPTAINER_TMPDIR"}
    for name in names:
        monkeypatch.setenv(name, "1")
    assert names & without_runtime_settings().keys() == {"APPTAINER_TMPDIR"}


def test_the_toolbox_gets_what_its_tools_depend_on():
    index = (
        "Package: tool\nDepends: virtual | perl:any (>= 5) | other, libc\nRecommends: other\n\n"
        "Package: perl\nPre-Depends: libdb (= 1)\n\nPackage: libdb\nDepends: perl\n\n"
        "Package: libc\n\nPackage: dash\nEssential: yes\n\nPackage: other\n"
    )
    found = sorted(package["Package"] for package in toolbox.needed_for(["tool"], index))
    assert found == ["dash", "libc", "libdb", "perl", "tool"]


def test_the_toolbox_takes_no_file_with_another_checksum(tmp_path):
    index = "main/binary-amd64/Packages.xz", "main/binary-arm64/Packages.xz"
    for name in index:
        (tmp_path / "dists/trixie" / name).parent.mkdir(parents=True)
        (tmp_path / "dists/trixie" / name).write_text("altered")
    listed = "".join(f" {hashlib.sha256().hexdigest()} 7 {name}\n" for name in index)
    (tmp_path / "dists/trixie/Release").write_text(f"SHA256:\n{listed}")
    with pytest.raises(AircaskError, match="does not have the checksum that Debian lists"):
        toolbox.unpack_toolbox("trixie", tmp_path / "root", tmp_path.as_uri())
