"""Where agents call back, if their scheduler gives them neither our input nor our output.

Anyone on the cluster can read a command line, so the keys are in a file that only the user can
read. The file and the port go once all have called.
"""

import os
import secrets
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from aircask.base.errors import AircaskError
from aircask.formats.view import kept_as
from aircask.launch.hosts.arrival import NUMBER_BYTES
from aircask.launch.keyed import KEY_BYTES, Port


class Calls:
    def __init__(self, expected: set[int], connect: Callable[[int, socket.socket], None]) -> None:
        """`connect` gets each of the expected nodes once."""
        self._expected, self._connect = set(expected), connect
        self._lock = threading.Lock()
        keys = secrets.token_bytes(2 * KEY_BYTES)
        self._port = Port(keys, NUMBER_BYTES, self._answer)
        self.key_file = _private_file(keys)

    def details(self, own_name: str, index: int) -> list[str]:
        """For launch/hosts/arrival.py."""
        return ["call", own_name, str(self._port.number), str(kept_as(self.key_file)), str(index)]

    def _answer(self, word: bytes, line: socket.socket) -> None:
        with self._lock:
            if (index := int.from_bytes(word)) not in self._expected:
                return
            self._expected.remove(index)
            if not self._expected:
                self.close()
        line.settimeout(None)
        self._connect(index, line.dup())

    def close(self) -> None:
        self.key_file.unlink(missing_ok=True)
        self._port.close()


def _private_file(content: bytes) -> Path:
    """In the working directory, which all hosts must share anyway, or else at home."""
    for folder in (Path.cwd(), Path.home()):
        with suppress(OSError):
            descriptor, name = tempfile.mkstemp(prefix=".aircask-key-", dir=folder)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    if os.fstat(descriptor).st_mode & 0o077:  # a file system without modes
                        raise PermissionError
                    file.write(content)
                return Path(name)
            except OSError:
                Path(name).unlink()
    raise AircaskError(
        f"cannot write a private file in {Path.cwd()} or {Path.home()}",
        "The other hosts read a key from it. Work in a shared folder in which you can write.",
    )
