"""The first thing to run on a host. It takes on the user's surroundings, and becomes a command.

Its orders hold the user's variables, and so never stand on a command line. They come on its
standard input, from a private file (`file PATH`), or over a call to the hub (`call ...`).
"""

import os
import pickle
import re
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

# They describe one machine or one login, and are left as the host has them.
OF_THE_HOST = (
    r"HOST(NAME)?$|SSH_|DISPLAY$|XAUTHORITY$|XDG_(RUNTIME_DIR|SESSION_)|DBUS_SESSION_|KRB5CCNAME$"
)
NUMBER_BYTES = 4
SECONDS_FOR_ORDERS = 120
# The status is all that some schedulers pass back.
NO_KEYS, NO_ANSWER = 97, 98


class Orders(NamedTuple):
    command: Sequence[str]
    environ: Mapping[str, str]
    folder: str
    umask: int
    own_variables: str = "(?!)"

    def packed(self) -> bytes:
        body = pickle.dumps(tuple(self))
        return len(body).to_bytes(NUMBER_BYTES) + body


def present_umask() -> int:
    with open("/proc/self/status") as status:  # noqa: PTH123  (pathlib is slow to import)
        return next(int(line.split()[1], 8) for line in status if line.startswith("Umask:"))


def read_exactly(descriptor: int, count: int) -> bytes:
    """And no more, since what follows is for another reader."""
    received = b""
    while len(received) < count:
        if not (more := os.read(descriptor, count - len(received))):
            raise ConnectionError("the other end has closed")
        received += more
    return received


def _call(host: str, port: str, key_file: str, index: str) -> None:
    """Makes the connection our standard input and output. launch/hosts/calls.py answers."""
    from aircask.launch import keyed

    status = NO_KEYS
    try:
        keys = read_exactly(os.open(key_file, os.O_RDONLY), 2 * keyed.KEY_BYTES)
        status = NO_ANSWER
        with keyed.call(host, int(port), keys, int(index).to_bytes(NUMBER_BYTES), None) as line:
            os.dup2(line.fileno(), 0)
            os.dup2(line.fileno(), 1)
    except OSError as error:
        print(f"aircask: cannot call {host} from {os.uname().nodename}: {error}", file=sys.stderr)
        sys.exit(status)


def main(way: str = "", *details: str) -> None:
    signal.alarm(SECONDS_FOR_ORDERS)
    if way == "call":
        _call(*details)
    source = os.open(details[0], os.O_RDONLY) if way == "file" else 0
    size = int.from_bytes(read_exactly(source, NUMBER_BYTES))
    orders = Orders(*pickle.loads(read_exactly(source, size)))
    signal.alarm(0)

    own = re.compile(f"{OF_THE_HOST}|{orders.own_variables}")
    environ = {name: value for name, value in orders.environ.items() if not own.match(name)}
    environ |= {name: value for name, value in os.environ.items() if own.match(name)}
    environ.pop("SSH_CLIENT", None)  # with it, `bash -c` may read ~/.bashrc in the container
    if not os.path.isdir(environ.get("TMPDIR", "/")):  # noqa: PTH112
        environ["TMPDIR"] = os.environ.get("TMPDIR", "/tmp")
    os.umask(orders.umask)
    with suppress(OSError):  # the agent says so
        os.chdir(orders.folder)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    os.execve(orders.command[0], list(orders.command), environ)


if __name__ == "__main__":
    main(*sys.argv[1:])
