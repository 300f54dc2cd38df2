"""Work that goes on beside the main thread."""

from collections.abc import Callable
from threading import Thread


def in_background(work: Callable[..., object], *arguments: object) -> Thread:
    """The process does not wait for it as it ends."""
    thread = Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
