"""Errors that reach the user as a message, never as a traceback."""

import errno
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import TracebackType
from typing import ClassVar, Literal

# The status of `aircask run` when the failure is not its program's.
OWN_FAILURE = 125
# A level of the log. Unlike DEBUG, it is no reason to keep a log by itself.
PASSED_OVER = logging.DEBUG + 1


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

    @property
    def sentence(self) -> str:
        return f"{self.detail.rstrip('.')}. {self.fix}".rstrip()


def caught(name: str, checks: Callable[[], Iterable[Check]]) -> Iterator[Check]:
    """An error becomes a finding, so that one mistake hides no other."""
    try:
        yield from checks()
    except (AircaskError, OSError) as error:
        yield failed(name, error)


def failed(name: str, error: AircaskError | OSError) -> Check:
    if isinstance(error, AircaskError):
        return Check(name, "fail", error.message, error.fix)
    return Check(name, "fail", f"{error.filename}: {error.strerror}")


class tolerated:
    """Like `contextlib.suppress`, but the debug log hears of all but a mere absence."""

    _MOST_FROM_ONE_PLACE = 5
    _logged: ClassVar[Counter[str]] = Counter()

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if not (trace and isinstance(error, self._kinds)):
            return False
        place = f"{trace.tb_frame.f_globals['__name__']}:{trace.tb_lineno}"
        is_news = self._logged[place] < self._MOST_FROM_ONE_PLACE
        is_absence = getattr(error, "errno", None) == errno.ENODATA  # of an ACL
        if is_news and not (is_absence or isinstance(error, FileNotFoundError)):
            self._logged[place] += 1
            words = f"{type(error).__name__}: {error}"
            logging.getLogger("aircask").log(PASSED_OVER, "%s passed over %s", place, words)
        return True
