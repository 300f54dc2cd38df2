import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest

from aircask._image.apptainer import locate_apptainer

CHECKOUT = Path(__file__).resolve().parents[2]
AIRCASK = [sys.executable, "-m", "aircask"]


def run_aircask(*arguments, cwd=None, env=None, input=None, timeout=300):
    # The tests may themselves run in a Slurm job, which is not theirs to use.
    clean = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
    return subprocess.run(
        [*AIRCASK, *map(str, arguments)],
        cwd=cwd,
        env=clean | (env or {}),
        input=input or "",
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def pythons_module(folder):
    """The variables of another Python's module, with files in `folder` that no import survives."""
    for name in ("click", "yaml", "json", "sitecustomize"):
        (folder / f"{name}.py").write_text(f"raise SystemExit('the wrong {name}')\n")
    return {"PYTHONHOME": str(folder), "PYTHONPATH": str(folder)}


@pytest.fixture(scope="session")
def aircask():
    """Runs the command on this machine, and returns the finished process."""
    return run_aircask


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    """The `mpi` image on the `debian` stack, built from this checkout, or AIRCASK_TEST_IMAGE."""
    if locate_apptainer() is None:
        pytest.skip("no Apptainer: run `aircask install-apptainer`")
    if chosen := os.environ.get("AIRCASK_TEST_IMAGE"):
        return Path(chosen).resolve()
    folder = tmp_path_factory.getbasetemp()
    sif = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "mpi.sif"
    with sif.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # one worker builds it for all
        if not sif.exists():
            options = ["--stack", "debian", "--base", "bootstrap", "-o", sif]
            built = run_aircask("build", "mpi", *options, timeout=900)
            assert built.returncode == 0, built.stderr
    return sif
