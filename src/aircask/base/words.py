"""Numbers and others' text, fit to be read."""

import math
import os
import textwrap
from collections.abc import Iterable, Sequence
from typing import AnyStr


def number(value: float | None, digits: int = 3) -> str:
    """At least that many significant digits, and never an exponent."""
    if value is None:
        return "-"
    if not value:
        return "0"
    return f"{value:,.{min(max(digits - 1 - math.floor(math.log10(abs(value))), 0), 9)}f}"


def usd(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{0 if value >= 100 else 2}f}"


def counted(count: float, noun: str) -> str:
    amount = f"{count:,.4f}".rstrip("0").rstrip(".")
    return f"{amount} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[object], most: int = 5) -> str:
    """The first few, and how many more there are."""
    first = ", ".join(map(str, names[:most]))
    return f"{first} and {len(names) - most:,} more" if len(names) > most else first


def series(words: Iterable[str], last: str = "and") -> str:
    """Such as "a, b and c"."""
    *others, final = words
    return f"{', '.join(others)} {last} {final}" if others else final


def rounded_size(count: int) -> str:
    """Of files and disks, such as "52.7 MB"."""
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= factor:
            return f"{count / factor:.1f} {unit}"
    return f"{count} B"


def size(count: int) -> str:
    """Exactly, as the sizes of messages are given: "4 KiB"."""
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count and count % (1 << power) == 0:
            return f"{count >> power} {unit}"
    return f"{count} B"


def shared_start(one: AnyStr, other: AnyStr) -> int:
    """How far two texts agree."""
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071 (they are not paths)


def printable(text: str, keep: str = "") -> str:
    """No control character reaches a terminal, and no undecodable byte a file."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def one_line(text: object, most: int = 300) -> str:
    """Another program's words, to be quoted in a message."""
    return printable(" ".join(str(text).split())[:most])


def columns(rows: Sequence[Sequence[str]], left: int = 99, indent: str = "") -> str:
    """A table whose first `left` columns are text, and whose others are numbers."""
    from tabulate import tabulate  # which a launch has no use for

    sides = ["left" if at < left else "right" for at in range(len(rows[0]) if rows else 0)]
    table = tabulate(rows, tablefmt="plain", colalign=sides, disable_numparse=True)
    return textwrap.indent(table, indent)


def titled_table(title: str, rows: Sequence[Sequence[str]], left: int) -> str:
    cells = [list(map(printable, row)) for row in rows]
    return printable(title) + "\n" + columns(cells, left, indent="  ")


def titled_list(title: str, items: list[str]) -> str:
    wrapper = textwrap.TextWrapper(
        100, "  - ", "    ", break_long_words=False, break_on_hyphens=False
    )
    lines = [wrapper.fill(printable(item)) for item in items]
    return "\n".join([printable(title), *lines]) if items else ""
