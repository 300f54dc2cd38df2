"""Errors that reach the user as a message, never as a traceback."""

from dataclasses import dataclass
from typing import Literal

# The status of `aircask run` when the failure is not its program's.
OWN_FAILURE = 125


class AircaskError(Exception):
    """Something failed. The message says what was found and needed; `fix`, who can mend it how."""

    exit_code = 1

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.message.rstrip('.')}. {self.fix}" if self.fix else self.message


class InputError(AircaskError):
    """The user's arguments or files are wrong."""

    exit_code = 2


class UnknownFileError(InputError):
    """The file is of no kind that can be read."""


@dataclass(frozen=True)
class Check:
    """One finding, for commands that report every problem at once."""

    name: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    fix: str = ""
