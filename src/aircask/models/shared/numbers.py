"""Numbers as the models and their users write them."""

import math
import re
from datetime import timedelta

from aircask.formats.values import Rule, choose, word

MAX_SIDE = 100_000


def read_number(text: str) -> float:
    """In any of Fortran's forms, such as 2, 2., 2.0d0 or 0.2+1."""
    form = r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:[edq]([+-]?[0-9]+)|([+-][0-9]+))?"
    match = len(text) < 99 and re.fullmatch(form, text.strip().rstrip(","), re.IGNORECASE)
    if not match or not math.isfinite(value := float(f"{match[1]}e{match[2] or match[3] or 0}")):
        raise ValueError(f"{text!r:.40} is not a number")
    return value


def duration(hhmmss: int) -> timedelta:
    """The hours may have any number of digits."""
    return timedelta(hours=hhmmss // 10000, minutes=hhmmss // 100 % 100, seconds=hhmmss % 100)


def read_pair(text: str) -> tuple[int, int]:
    """Such as 396x246, or "16 12" as in a script."""
    match = re.fullmatch(r"\s*\+?([0-9]{1,9})(?:\s*[xX\u00d7*,]\s*|\s+)\+?([0-9]{1,9})\s*", text)
    if not match or not all(1 <= int(side) <= MAX_SIDE for side in match.groups()):
        raise ValueError(f"{text!r:.40} is not two numbers from 1 to {MAX_SIDE:,}, such as 16x12")
    return int(match[1]), int(match[2])


def pair_or(*choices: str) -> Rule:
    """For `layout` in a model's table: such as 16x12, or one of these words."""

    def convert(value: object) -> str:
        spelling = word(value)
        if spelling[0].isdigit():
            return "{}x{}".format(*read_pair(spelling))
        return choose(spelling, choices)

    return Rule(convert=convert)
