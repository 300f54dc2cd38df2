"""The paths that scripts and settings spell out. One that a program puts together is not seen."""

import os
import re
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path

from aircask.base.errors import tolerated

START = r"(?:\.\.|~|\$HOME|\$\{HOME\})?/"
BARE_PATH = re.compile(rf"""(?<![\w./~}})]){START}[^\s"'`,;:()<>|&=\0]{{1,1024}}""")
PATH_WITH_SPACES = re.compile(rf"""(?:^|["'=:]) ?({START}[^"'\n\r\0]{{1,1024}})""", re.MULTILINE)
MAX_PATHS = 5000


def named_paths(texts: Iterable[str], workdir: Path) -> list[Path]:
    found = chain.from_iterable(
        (*BARE_PATH.findall(text), *PATH_WITH_SPACES.findall(text)) for text in texts
    )
    home = str(Path.home()).replace("\\", r"\\")
    names = (re.sub(r"^(~|\$HOME|\$\{HOME\})", home, name.rstrip()) for name in found)
    paths = []
    for name in islice(dict.fromkeys(names), MAX_PATHS):
        with tolerated(OSError, ValueError):
            paths.append(Path(os.path.realpath(workdir / name)))
    return list(dict.fromkeys(paths))
