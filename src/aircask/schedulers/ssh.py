"""The hosts of a host file, reached by the user's own ssh with the user's own settings."""

import re
import shlex
from collections.abc import Sequence

from aircask.base.processes import patience
from aircask.schedulers.by_host import ByHost

SECONDS_TO_CONNECT = 15
# By what ssh says. Of a changed key it also says that the verification failed.
REMEDIES = {
    "IDENTIFICATION HAS CHANGED|REVOKED HOST KEY": (
        "Its key is not the one that ssh knows. Find out why before you run `ssh {host}` to see "
        "which line of known_hosts that is."
    ),
    "Host key verification failed": (
        "ssh does not know its key. Run `ssh {host} true` once, and check the fingerprint."
    ),
    r"Permission denied \(|Too many authentication failures": (
        "`ssh {host} true` must work without a password. Use `ssh-copy-id {host}`, and `ssh-add` "
        "if your key has a passphrase."
    ),
    "Could not resolve hostname": "Check its name in the host file.",
    "connect to host|timed out|Connection (closed|reset)": (
        "See that it is up and that `ssh {host} true` works, or take it out of the host file."
    ),
}


class Ssh(ByHost):
    name = "ssh"
    carries_streams = True

    def on_host(self, host: str, command: Sequence[str]) -> list[str]:
        # None of these touches the checking of host keys.
        options = {
            "BatchMode": "yes",  # fail, where it would ask
            "ConnectTimeout": SECONDS_TO_CONNECT,
            "ServerAliveInterval": max(1, round(patience() / 2)),
            "ServerAliveCountMax": 3,
            "ControlMaster": "no",  # a new master could stay behind; one that is there is used
            "ClearAllForwardings": "yes",
            "LogLevel": "ERROR",  # no banner among the program's output
        }
        words = (f"-o{name}={value}" for name, value in options.items())
        return ["ssh", "-T", "-x", *words, "--", host, f"exec {shlex.join(command)}"]

    def remedy(self, host: str, said: str) -> str:
        known = (fix for words, fix in REMEDIES.items() if re.search(words, said))
        return next(known, "").format(host=host)


SCHEDULER = Ssh()
