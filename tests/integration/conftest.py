import os
from pathlib import Path

import pytest

from tests.support.cmaq_scripts import SCRIPTS


@pytest.fixture
def sources():
    if not (folder := os.environ.get("AIRCASK_CMAQ_SCRIPTS")):
        pytest.skip("set AIRCASK_CMAQ_SCRIPTS to a folder of real CMAQ run scripts")
    return Path(folder)


@pytest.fixture(params=SCRIPTS)
def real(request, sources, lab):
    """The paths that it names are links into the lab, for as long as the test lasts."""
    script = SCRIPTS[request.param]
    if not (sources / script.file).exists():
        pytest.skip(f"AIRCASK_CMAQ_SCRIPTS does not name a folder with {script.file}")
    for link in map(Path, script.elsewhere):
        if os.path.lexists(link):
            pytest.skip(f"the script writes to {link}, which this machine has already")
        link.symlink_to(lab.workdir())
        request.addfinalizer(link.unlink)
    return script
