"""A csh script's text: its words, and changes to single settings."""

import hashlib
import re
from functools import lru_cache
from pathlib import Path

from aircask.base.errors import InputError
from aircask.base.text import read_text

_QUOTED = r"""'[^'\n]*+'|"[^"\n]*+"|`[^`\n]*+`"""
_WORD = rf"""(?>{_QUOTED}|\\.|\$\{{?#|[^\s;|&()<>'"`#\\])++"""
TOKEN = re.compile(rf"{_WORD}|&&|\|\||\|&|<<|<=|>=|>>?&?!?|[;|&()<]|#.*|\S")
_CODE = re.compile(rf"""(?>{_QUOTED}|\\.|\$\{{?#|[^#])*+""")

Words = tuple[str, ...]


class Unreadable(Exception):
    """The script does something that reading alone cannot follow."""


def read_script(path: Path) -> str:
    """Bytes that are not UTF-8 survive, since csh takes any."""
    if not path.is_file():
        raise InputError(f"there is no script {path}", "Correct script in the job file.")
    if "\0" in (text := read_text(path, errors="surrogateescape")):
        raise InputError(f"{path} is not a text file", "Name the csh run script, not the program.")
    return text


def encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def checksum(text: str) -> str:
    return hashlib.sha256(encoded(text)).hexdigest()


def split_comment(line: str) -> tuple[str, str]:
    end = match.end() if (match := _CODE.match(line)) else 0
    return line[:end], line[end:]


@lru_cache(maxsize=1 << 12)
def tokens(line: str) -> Words:
    return tuple(token for token in TOKEN.findall(line) if not token.startswith("#"))


def assignment(name: str) -> re.Pattern[str]:
    """Of the variables that the pattern `name` matches. Group 1 is all but the value."""
    start = rf"(?:set|@)[ \t]+(?:{name})[ \t]*=[ \t]*|setenv[ \t]+(?:{name})[ \t]+"
    return re.compile(rf"((?:^|(?<=;))[ \t]*+(?:{start}))(?>[ \t]*+(?:{_QUOTED}|[^;\s]))*+")


def with_value(text: str, name: str, value: str) -> tuple[str, int]:
    """Every assignment of `name` gets `value`, which is csh text. Also returns their number."""
    pattern, lines, total = assignment(name), [], 0
    for line in text.split("\n"):
        code, comment = split_comment(line)
        code, count = pattern.subn(lambda match: match[1] + value, code)
        lines.append(code + comment)
        total += count
    return "\n".join(lines), total


def with_code_replaced(text: str, pattern: str, replacement: str) -> str:
    """Comments, and text in single quotes, stay as they are."""
    either = re.compile(rf"""'[^'\n]*+'(?=(?>[^"]*+"[^"]*+")*+[^"]*+$)|({pattern})""")
    lines = map(split_comment, text.split("\n"))
    return "\n".join(
        either.sub(lambda match: replacement if match[1] else match[0], code) + comment
        for code, comment in lines
    )
