"""Start launch/hosts/arrival.py on a host, and say why if that fails."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from aircask.base import outside, processes
from aircask.base.errors import AircaskError
from aircask.host.identity import is_this_machine
from aircask.schedulers.by_host import ByHost

ARRIVAL = (*processes.PYTHON, "aircask.launch.hosts.arrival")
NOT_INSTALLED = re.compile(f"No module named|{re.escape(sys.executable)}:|execv")
SHARE_IT = f"Each node must be able to run {sys.executable}: install aircask on shared storage."


def start_on(
    scheduler: ByHost, host: str, details: Sequence[str], **streams: Any
) -> "subprocess.Popen[bytes]":
    """A starter has no terminal, so that it can ask nothing and Ctrl-C leaves it to clear up."""
    if is_this_machine(host):
        return processes.start([*ARRIVAL, *details], **streams)
    # A module's Python may need this to find its own library.
    libraries = os.environ.get("LD_LIBRARY_PATH")
    before = ["/usr/bin/env", f"LD_LIBRARY_PATH={libraries}"] if libraries else []
    words = outside.words(scheduler.on_host(host, [*before, *ARRIVAL, *details]))
    environ = {**os.environ, "SSH_ASKPASS_REQUIRE": "never"}  # a jump host is not in BatchMode
    try:
        return processes.start(words, env=environ, start_new_session=True, **streams)
    except OSError as error:
        raise AircaskError(
            f"cannot run {words[0]}: {error.strerror}", "Install it, or put it on the PATH."
        ) from None
