"""Other runtimes than the lab's own: from conda-forge, or installed by hand (docs/lab.md)."""

import os
from pathlib import Path

import pytest

from tests.lab.cluster import Cluster
from tests.lab.guests import TwoGuests
from tests.lab.tools import installed


def from_conda(package, version, program):
    return Cluster(runtime=installed(package, version) / "bin" / program)


def bundling():
    """As Apptainer's own packages are laid out: the FUSE server is beside the starter."""
    prefix = installed("apptainer", "1.4.*")
    bundled = prefix / "libexec/apptainer/bin/squashfuse_ll"
    if not bundled.exists():
        bundled.symlink_to(prefix / "bin/squashfuse_ll")
    return Cluster(runtime=prefix / "bin/apptainer")


def by_hand(kind, variable, program, **site):
    if not (prefix := os.environ.get(variable)):
        pytest.skip(f"no registry has this runtime: set {variable} to its prefix (docs/lab.md)")
    return kind(runtime=Path(prefix, "bin", program), **site)


def setuid(kind, *, shared, **site):
    lab = by_hand(kind, "AIRCASK_TEST_APPTAINER_SETUID", "apptainer", **site)
    lab.shares_containers = shared
    lab.shields_the_image = site.get("fuse") is False  # an unpacked image needs no server
    return lab


class Reconfigured(Cluster):
    """The runtime's configuration begins with `line`, which so outranks the rest."""

    def __init__(self, line, **site):
        super().__init__(**site)
        self._line = line

    def _start(self):
        super()._start()
        name, ours = self._runtime.name, self.root / "runtime.conf"
        sites = self._runtime.parents[1] / "etc" / name / f"{name}.conf"
        ours.write_text(f"{self._line}\n{sites.read_text()}")
        self._cleanup.enter_context(self.bind(ours, sites, hosts=(self.login, *self.nodes)))


class GuestsWithKernelMounts(TwoGuests):
    shares_containers = False

    def _start(self):
        super()._start()
        for name in self.nodes:
            self.run(["modprobe", "--all", "loop", "squashfs"], host=name, root=True, check=True)


class GuestsWithoutUserNamespaces(TwoGuests):
    def _start(self):
        super()._start()
        forbid = ["tee", "/proc/sys/user/max_user_namespaces"]
        for name in self.nodes:
            self.run(forbid, input="0\n", host=name, root=True, check=True)
