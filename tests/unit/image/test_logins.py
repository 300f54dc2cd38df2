"""Where a login in variables goes, seen by stand-in registries on loopback."""

import json
import os
import shutil
from pathlib import Path

import pytest
from aircask.base.processes import PASSWORDS, ask
from aircask.cli import main
from aircask.image.registry import logins, signing
from aircask.workflows.rerun import finding, start
from click.testing import CliRunner

from tests.standins.registry import BASIC
from tests.support.records import SAMPLE, stand_in_image, write_files

DIGEST = f"sha256:{'a' * 64}"


@pytest.fixture(params=["Basic", "Bearer"])
def asking(serve, request, tmp_path, monkeypatch):
    """A registry that asks for a login, itself or through its token service, and accepts none."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    tokens = serve(lambda asked: asked.answer(401))
    challenge = f'{request.param} realm="http://{tokens.host}/token"'
    registry = serve(lambda asked: asked.answer(401, WWW_Authenticate=challenge))
    logins.address_variables([])
    registry.reference = f"oras://{registry.host}/mpi@{DIGEST}"
    registry.got = lambda: {one.headers["Authorization"] for one in registry.seen + tokens.seen}
    return registry


def aircask(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False)


def write_record(**image_keys):
    record = json.loads(SAMPLE.read_text())
    record["image"] |= image_keys
    record["files"]["configuration"] = []
    write_files(Path.cwd(), {"options.txt": "--resolution 48 --days 2\n"})
    return record


@pytest.mark.parametrize("command", ["rerun", "check"])
def test_a_file_does_not_choose_who_gets_it(asking, command, monkeypatch):
    record = write_record(reference=asking.reference, manifest_digest=DIGEST)
    Path("rerun.json").write_text(json.dumps(record))
    Path("job.toml").write_text(f'model = "command"\ncommand = "x"\nimage = "{asking.reference}"')
    words = ["rerun", "rerun.json", "--yes"] if command == "rerun" else ["check", "job.toml"]
    refused = aircask(*words)
    assert asking.got() == {None}
    assert f"AIRCASK_LOGIN_HOSTS={asking.host}" in "".join(refused.output.split())

    monkeypatch.setenv("AIRCASK_LOGIN_HOSTS", f"r.example,{asking.host}")
    aircask(*words)
    assert BASIC in asking.got()


@pytest.mark.parametrize(
    ("variables", "sent"),
    [({}, True), ({"AIRCASK_RERUN_OF": "a" * 64}, False), ({"AIRCASK_LOGIN_HOSTS": "r.x"}, False)],
)
def test_a_typed_reference_gets_it(asking, variables, sent, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    aircask("inspect", asking.reference)
    assert asking.seen and (BASIC in asking.got()) == sent


@pytest.fixture
def passwords(monkeypatch):
    for name in PASSWORDS:
        monkeypatch.setenv(name, "made-up-1")


def test_no_tool_gets_a_password(passwords):
    assert "PATH=" in (printed := ask(["env"]).stdout) and "made-up-1" not in printed
    assert signing._objection("sh", "-c", "env | grep -c made-up-1 >&2") == "0"


def test_nor_does_what_a_rerun_starts(passwords, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in (finding, start):
        monkeypatch.setattr(module, "open_image", stand_in_image)
    sif = shutil.copy(__file__, tmp_path / "mpi.sif")
    record = write_record(path=str(sif), sif_sha256=stand_in_image(sif).sif_sha256)
    Path("record.json").write_text(json.dumps(record))
    seen = []
    monkeypatch.setattr(start, "in_the_foreground", lambda *_: seen.append(dict(os.environ)) or 1)
    monkeypatch.setattr(
        start, "check_job", lambda *_, **__: seen.append(dict(os.environ)) or ([], None)
    )
    aircask("rerun", "record.json", "--yes")
    assert "PATH" in seen[0] and "made-up-1" not in seen[0].values()
