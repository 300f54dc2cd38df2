"""TCP between nodes. Anyone on the cluster can call, so each side first shows the other a key.

The caller's key is the first half of `keys`. A word that says what it wants comes with it.
"""

import hmac
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress

from aircask.base.threads import in_background

KEY_BYTES = 32
SECONDS_TO_CONNECT, SECONDS_FOR_A_KEY = 10, 30


class Broken(ConnectionError):
    """The fault is the other end's, and not this node's."""


class Port:
    def __init__(
        self, keys: bytes, word_bytes: int, serve: Callable[[bytes, socket.socket], None]
    ) -> None:
        """`serve` gets the word and the line of each caller, in a thread of its own."""
        self._keys, self._word_bytes, self._serve = keys, word_bytes, serve
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        self._listener = socket.create_server(
            ("", 0), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=both
        )
        self.number: int = self._listener.getsockname()[1]
        in_background(self._accept)

    def _accept(self) -> None:
        with suppress(OSError), self._listener:
            while True:
                in_background(self._answer, self._listener.accept()[0])

    def _answer(self, line: socket.socket) -> None:
        with suppress(OSError), line:
            line.settimeout(SECONDS_FOR_A_KEY)
            asked = b"".join(received(line, KEY_BYTES + self._word_bytes))
            if hmac.compare_digest(asked[:KEY_BYTES], self._keys[:KEY_BYTES]):
                line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                line.sendall(self._keys[KEY_BYTES:])
                self._serve(asked[KEY_BYTES:], line)

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # which ends `accept`


def call(host: str, port: int, keys: bytes, word: bytes, patience: float | None) -> socket.socket:
    """`patience` is for each wait on the line, once it is connected."""
    with socket.create_connection((host, port), SECONDS_TO_CONNECT) as line:
        line.settimeout(patience)
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        line.sendall(keys[:KEY_BYTES] + word)
        if not hmac.compare_digest(b"".join(received(line, KEY_BYTES)), keys[KEY_BYTES:]):
            raise Broken("something else answers there")
        return line.dup()


def received(line: socket.socket, count: int) -> Iterator[bytes]:
    """So many bytes, as they come."""
    while count:
        try:
            chunk = line.recv(min(count, 1 << 20))
        except OSError as error:
            raise Broken(error) from None
        if not chunk:
            raise Broken("it hung up")
        count -= len(chunk)
        yield chunk
