"""Builds with Apptainer alone: small Containerfiles here, and the whole image in the lab."""

import json
import os
import re
import stat
import subprocess
import tarfile
from functools import partial
from pathlib import Path

import pytest
from aircask.base.errors import AircaskError
from aircask.image.build import build
from aircask.image.build.alone import layers
from aircask.image.build.alone.store import Image, own_store
from aircask.image.build.engine import ENGINES
from aircask.image.progress import Progress
from aircask.image.runtime import find_apptainer

from tests.lab.accounts import debian_proxy, remote_home, without_builders
from tests.lab.registry import free_port, lab_registry, registry  # noqa: F401
from tests.support.image_files import differences, manifest_in

# ruff: noqa: F811  (fixtures are arguments)

ALONE, BUILDAH = ENGINES["apptainer"], ENGINES["buildah"]
PROGRAMS = "bash cat chgrp chmod chown cp dash env find id ln ls mkdir rm setpriv sleep tar"


@pytest.fixture(scope="module")
def small_base(image, tmp_path_factory):
    """A few of the image's programs, since unpacking the base is most of a small build."""
    root = tmp_path_factory.mktemp("base")
    script = f"""cd /usr/bin; ldd {PROGRAMS} | grep -o '/[^ ]*' | sort -u |
        xargs tar -ch /etc/passwd /etc/group $(printf '/usr/bin/%s ' {PROGRAMS})"""
    command = [find_apptainer(), "--silent", "exec", "--userns", image, "sh", "-ec", script]
    subprocess.run(["tar", "-xC", root], input=subprocess.check_output(command), check=True)
    (root / "bin").symlink_to("usr/bin")
    (root / "usr/bin/sh").symlink_to("dash")
    (root / "tmp").mkdir()
    return root


class Bench:
    """A context, and a cache that has the image `base`."""

    def __init__(self, folder, base):
        self.folder, self.context, self.store = folder, folder / "context", own_store()
        self.context.mkdir()
        self.store.create()
        self.store.name(
            Image((self.store.add_layer(partial(layers.pack_changes, base, {})),)), "base"
        )

    def command(self, text, mounts=None, stage="", **arguments):
        (self.context / "Containerfile").write_text(text)
        return ALONE.build(self.context, "tag", mounts or {}, stage, **arguments)

    def build(self, *arguments, **options):
        """Returns the lines that the steps printed behind `ran`."""
        log = self.folder / "log"
        log.unlink(missing_ok=True)
        Progress(log).run("building", self.command(*arguments, **options))
        return re.findall(r"(?m)^ran (.*)", log.read_text())

    def tree(self):
        root = self.folder / "tree"
        root.mkdir()
        for layer in self.store.image("tag").layers:
            with self.store.reading(layer) as file:
                layers.apply(file, root)
        return root


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRCASK_APPTAINER", str(find_apptainer()))
    monkeypatch.setenv("AIRCASK_CACHE", str(tmp_path / "cache"))
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))


@pytest.fixture
def bench(own_cache, small_base, tmp_path):
    return Bench(tmp_path, small_base)


def test_stages_copies_and_owners(bench):
    (bench.context / "files/bin").mkdir(parents=True)
    (bench.context / "files/bin/tool").write_text("#!/bin/sh\necho ran $0 as $(id -u)\n")
    (bench.context / "files/bin/tool").chmod(0o751)
    (bench.context / "files").chmod(0o700)
    text = """FROM base AS unused
        RUN false
        FROM base AS image
        COPY files /
        RUN tool && chown 42:42 /bin/tool && ln /bin/tool /second && rm /bin/sleep
        CMD ["/bin/tool"]
        ENTRYPOINT ["/bin/env"]
        FROM image AS sdk
        COPY --from=image / /tmp/runtime
        COPY files/bin/tool /new/folder/
        RUN rm /second && ln -s /new /link && chmod 0 /etc/group
        COPY files/bin/tool /link/named
        FROM sdk
        RUN false"""
    assert bench.build(text, stage="sdk") == ["/usr/bin/tool as 0"]
    assert bench.store.image("tag").start == {"Entrypoint": ["/bin/env"], "Cmd": ["/bin/tool"]}
    root = bench.tree()
    assert (root / "bin").is_symlink()
    assert (root / "tmp/runtime/second").samefile(root / "tmp/runtime/usr/bin/tool")
    assert not any((root / name).exists() for name in ("second", "usr/bin/sleep"))
    modes = {"new/folder": 0o755, "new/folder/tool": 0o751, "new/named": 0o751, "etc/group": 0}
    assert {name: stat.S_IMODE((root / name).stat().st_mode) for name in modes} == modes


def test_nothing_of_the_user_or_the_site_gets_in(bench, small_base, tmp_path, monkeypatch):
    secrets = tmp_path / 'odd, "name"'
    secrets.mkdir()
    (secrets / "login").write_text("swordfish")
    settings = f"bind path = {secrets}:/usr/lib\nmount hostfs = yes\nmount home = yes\n"
    (tmp_path / "site.conf").write_text(settings)
    variables = {
        "APPTAINER_CONFIG_FILE": tmp_path / "site.conf",
        "APPTAINER_BIND": f"{tmp_path}:/tmp",
        "APPTAINERENV_LEAK": "1",
        "CFLAGS": "-O0",
        "https_proxy": "http://me:swordfish@127.0.0.1:9",
    }
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    (tmp_path / "scratch").chmod(0o2770)  # as a project's folders are
    text = """FROM base
        RUN test ! -e /build && mkdir /build
        ARG GIVEN
        RUN echo ran $(env) && echo "ran $(ls -A /tmp)" && echo ran $(cat /build/secrets/login)
        RUN mkdir /made && : >/made/file"""
    umask = os.umask(0o077)
    try:
        seen, in_tmp, login = bench.build(text, {secrets: "/build/secrets"}, GIVEN="$(it's)")
    finally:
        os.umask(umask)
    seen = dict(pair.split("=", 1) for pair in seen.split())
    assert seen.keys() - {"PWD", "SHLVL", "_"} == {"PATH", "HOME", "GIVEN", "https_proxy"}
    assert (seen["GIVEN"], seen["HOME"], in_tmp, login) == ("$(it's)", "/root", "", "swordfish")
    added = dict(layers.walk(bench.tree()))
    for name, _ in layers.walk(small_base):
        del added[name]
    modes = {name: stat.filemode(status.st_mode) for name, status in added.items()}
    assert modes == {"build": "drwxr-xr-x", "made": "drwxr-xr-x", "made/file": "-rw-r--r--"}
    assert not any(b"swordfish" in file.read_bytes() for file in bench.store.folder.iterdir())
    assert stat.S_IMODE(bench.store.folder.stat().st_mode) == 0o700


def test_only_what_has_changed_failed_or_been_lost_is_done_again(bench):
    text = """FROM base AS one
        COPY input /
        RUN echo ran one && echo same >/output
        FROM base
        COPY --from=one /output /
        RUN echo ran two
        ARG STATUS
        RUN echo ran three && exit $STATUS"""
    (bench.context / "input").write_text("first")
    with pytest.raises(
        AircaskError, match=r"(?s)ran one.*ran two.*exit \$STATUS ended with status 3"
    ):
        bench.build(text, STATUS="3")
    assert bench.build(text, STATUS="0") == ["three"]
    first = bench.store.image("tag")
    os.utime(bench.context / "input", (0, 0))
    assert bench.build(text, STATUS="0") == []
    (bench.context / "input").write_text("second")
    assert bench.build(text, STATUS="0") == ["one"]
    assert bench.store.image("tag") == first
    (bench.store.folder / f"{first.layers[1]}.tar").write_text("damaged")
    assert bench.build(text, STATUS="00") == ["two", "three"]


def test_a_step_that_writes_to_a_mount_is_never_taken_from_the_cache(bench, tmp_path):
    bench.build("FROM base\nRUN mkdir /build")
    image = bench.context.with_suffix(".id").read_text()
    for out in (tmp_path / "first", tmp_path / "second"):
        out.mkdir()
        step = "echo solved >/build/out/lock"
        command = ALONE.run(image, {out: "/build/out"}, step, out.with_suffix(".run"), "lock")
        subprocess.run(command, check=True)
        assert (out / "lock").read_text() == "solved\n"


def test_an_interrupted_build_leaves_no_process_and_no_scratch_file(bench, tmp_path):
    command = bench.command("FROM base\nRUN sleep 600 & echo asleep; sleep 600")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert "asleep\n" in process.stdout
        process.terminate()
        process.stdout.read()  # ends only when no process is left that could write
    assert process.returncode == 143
    assert list((tmp_path / "scratch").iterdir()) == []


@pytest.mark.slow
def test_the_base_is_pulled_with_its_variables_and_none_of_apptainers_files(
    image, own_cache, registry, tmp_path, monkeypatch
):
    progress, reference = Progress(tmp_path / "log"), f"{registry.host}/own-debian:13"
    base = build.prepare_base(BUILDAH, "bootstrap", tmp_path, progress)
    (tmp_path / "Containerfile").write_text(f'FROM {base}\nENV SITE="a b"\n')
    progress.run("building", BUILDAH.build(tmp_path, reference, {}))
    subprocess.run(["buildah", "push", "--tls-verify=false", reference], check=True)
    subprocess.run(["buildah", "rmi", reference], check=True)

    monkeypatch.setattr(build, "REGISTRY_BASE", reference)
    assert build.prepare_base(ALONE, "auto", tmp_path, progress) == reference
    pulled = own_store().image(reference)
    assert (pulled.environment.keys(), pulled.environment["SITE"]) == ({"PATH", "SITE"}, "a b")
    with own_store().reading(*pulled.layers) as file, tarfile.open(fileobj=file) as tar:
        names = set(tar.getnames())
    assert "usr/bin/dpkg" in names
    assert {
        name for name in names if name[0] == "." or name in ("singularity", "environment")
    } == set()
    with pytest.raises(AircaskError, match=r"cannot pull .* connection refused"):
        build.prepare_base(ALONE, f"127.0.0.1:{free_port()}/debian", tmp_path, progress)


# Of the same step under any one engine, these differ from one day or build to the next.
NEVER_THE_SAME = re.compile(
    r"var/log/.*|var/cache/ldconfig/aux-cache|etc/shadow-?|\.singularity\.d/labels\.json"
    r"|opt/aircask/manifest\.json"
)


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_an_ordinary_user_builds_in_batch_jobs_and_runs_on_two_nodes(
    lab, image, aircask, lab_registry, tmp_path
):
    options = "mpi --stack debian --base bootstrap --json"
    with without_builders(lab), debian_proxy(lab) as proxy, remote_home(lab) as home:
        assert "scientist" not in Path("/etc/subuid").read_text()
        run = partial(lab.run, env=proxy, timeout=3000)
        jobs = []
        for node in lab.nodes:  # at once, and with no lock between them
            script = f"umask 077; aircask build {options} -o {node}.sif >{node}.json"
            submit = ["sbatch", "--wait", f"--nodelist={node}", f"--output={node}.log"]
            jobs.append(lab.popen([*submit, "--wrap", script], env=proxy))
        for node, job in zip(lab.nodes, jobs, strict=True):
            job.communicate()
            assert job.returncode == 0, (home / f"{node}.log").read_text()
            assert json.loads((home / f"{node}.json").read_text())["engine"] == "apptainer"
        for node in lab.nodes:
            smoke = ["aircask", "run", f"{node}.sif", "--", "aircask-smoke"]
            ran = run(["salloc", "--nodes=2", "--ntasks=2", *smoke], check=True)
            assert "2 ranks on 2 nodes" in ran.stderr
            assert "Passed" in ran.stdout

        # The two may have left steps of each other's, so only the second of these finds them all.
        again = ["aircask", "build", *options.split()]
        built = [json.loads(run(again, check=True).stdout) for _ in range(2)][-1]
        log = (home / Path(built["log"]).relative_to(lab.home)).read_text()
        assert log.count("kept from an earlier build") >= log.count(": RUN ") > 0
        kept = list((home / ".cache/aircask").rglob("*"))
        assert len(kept) < 150
        assert {stat.S_IFMT(path.lstat().st_mode) for path in kept} == {stat.S_IFREG, stat.S_IFDIR}

        run(["aircask", "push", built["oci_image"], lab_registry.docker("alone:1")], check=True)
        pulled = aircask("inspect", lab_registry.docker("alone:1"), "--json", timeout=1200)
        assert '"engine": "apptainer"' in pulled.stdout, pulled.stderr

        unlike, rewritten = differences(image, home / "node1.sif", tmp_path)
    assert unlike <= {"etc/hostname"}  # which Buildah leaves behind, where it had mounted one
    assert {name for name in rewritten if not NEVER_THE_SAME.fullmatch(name)} == set()
    theirs, ours = manifest_in(tmp_path / "one"), manifest_in(tmp_path / "other")
    assert ours == theirs | {"build": theirs["build"] | {"engine": "apptainer"}}
    assert lab.leftovers() == []
