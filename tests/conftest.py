import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.lab.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Outside the lab, Slurm's commands would ask this machine's cluster, or look for one in the DNS.
os.environ["SLURM_CONF"] = os.devnull

# Started under nohup or with `&`, every child would ignore signals that tests send.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture(scope="session")
def corpus():
    """Real logs and topologies, which are under their owners' licences and kept elsewhere."""
    folder = os.environ.get("AIRCASK_CORPUS")
    if not folder:
        pytest.skip("AIRCASK_CORPUS does not name a folder of real logs and topologies")
    return Path(folder)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Under AIRCASK_NO_SKIPS, a test that could have been given what it needs must not skip."""
    report = yield
    no_corpus = "corpus" in item.fixturenames and not os.environ.get("AIRCASK_CORPUS")
    excused = item.get_closest_marker("spack") or no_corpus
    if report.skipped and os.environ.get("AIRCASK_NO_SKIPS") and not excused:
        report.outcome = "failed"
        report.longrepr = f"may not skip under AIRCASK_NO_SKIPS: {report.longrepr}"
    return report
