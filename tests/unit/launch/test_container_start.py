"""The variables with which each runtime is started."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from aircask.launch.container import Start
from aircask.plan.parts import Bind

from tests.support.runtimes import USER

LIBS = "/.singularity.d/libs"
HOST_LIBRARY = Bind("/opt/site/libfabric.so.1", f"{LIBS}/libfabric.so.1", "")


def given(folder, environ, binds=(), **runtime):
    state = SimpleNamespace(path=folder)
    with mock.patch.dict(os.environ, environ, clear=True):
        return Start(replace(USER, **runtime), state, Path("a.sif"), binds, []).environ


@pytest.mark.parametrize(
    ("name", "prefix"), [("apptainer", "APPTAINERENV_"), ("singularity-ce", "SINGULARITYENV_")]
)
@pytest.mark.parametrize(
    ("environ", "binds", "expected"),
    [
        ({}, [], None),
        ({}, [HOST_LIBRARY], f"{LIBS}:$LD_LIBRARY_PATH"),
        ({"APPTAINERENV_LD_LIBRARY_PATH": "/mine"}, [], "/mine"),
        ({"APPTAINERENV_LD_LIBRARY_PATH": "/mine"}, [HOST_LIBRARY], f"{LIBS}:/mine"),
        ({"SINGULARITYENV_LD_LIBRARY_PATH": "/mine"}, [HOST_LIBRARY], f"{LIBS}:/mine"),
    ],
)
def test_the_hosts_libraries_come_first(tmp_path, name, prefix, environ, binds, expected):
    inside = {k: v for k, v in given(tmp_path, environ, binds, name=name).items() if "ENV_" in k}
    assert inside == ({f"{prefix}LD_LIBRARY_PATH": expected} if expected else {})


def test_a_bundled_fuse_server_is_reached_through_a_script_that_ignores_signals(tmp_path):
    server, sites = tmp_path / "squashfuse_ll", tmp_path / "apptainer.conf"
    server.write_text("#!/bin/sh\nkill -TERM $$; kill -USR1 $$; echo alive\n")
    server.chmod(0o755)
    sites.write_text("# binary path = /old\nmount home = no\nbinary path = $PATH:/site\n")
    environ = given(tmp_path, {}, fuse_server=server, configuration=sites)
    first, _, rest = Path(environ["APPTAINER_CONFIG_FILE"]).read_text().partition("\n")
    assert (first, rest) == (f"binary path = {tmp_path}/bin:$PATH:/site", sites.read_text())
    assert subprocess.check_output(["squashfuse_ll"], env=environ) == b"alive\n"
