"""Python before 3.11.5, which Debian 12 has, matches (?:...)*+ wrongly. (?>...)*+ is right in all.

See https://github.com/python/cpython/issues/106052.
"""

import ast
import re

from tests.support.command import CHECKOUT

# An escape or a class of characters is passed over, since a bracket in it opens no group.
PIECE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^]])*\]|(\((?:\?>)?)|(\)(?:[*+?]\+)?)")


def has_plain_possessive_group(pattern):
    opened = []
    for opening, closing in PIECE.findall(pattern):
        if opening:
            opened.append(opening)
        elif closing and opened and opened.pop() == "(" and closing != ")":
            return True
    return False


def texts_of(file):
    for node in ast.walk(ast.parse(file.read_text())):
        parts = node.values if isinstance(node, ast.JoinedStr) else [node]
        yield "".join(str(part.value) if isinstance(part, ast.Constant) else "x" for part in parts)


def test_every_group_that_repeats_possessively_is_atomic():
    assert has_plain_possessive_group(r"(?>a(?:b[)]c)*+)")
    files = (CHECKOUT / "src").rglob("*.py")
    assert [
        text for file in files for text in texts_of(file) if has_plain_possessive_group(text)
    ] == []
