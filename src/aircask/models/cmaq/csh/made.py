"""The files that a script puts in place itself, which cannot be judged before it runs."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from aircask.models.cmaq.csh.statements import PRINTING

ANYWHERE = "/*"
# Run scripts call these, and they make no input.
HARMLESS = PRINTING | {
    *("chgrp", "chmod", "chown", "rm", "rmdir", "sync", "sleep", "wait", "df", "du", "free"),
    *("file", "find", "stat", "ldd", "size", "ncdump", "hostname", "id", "uname", "printenv"),
    *("lscpu", "nproc", "scontrol", "sinfo", "squeue", "module", "ml", "spack", "conda"),
    *("limit", "unlimit", "umask", "onintr", "unalias", "rehash", "endif"),
}
_SYSTEM = ("", "/bin", "/usr/bin", "/usr/local/bin")
_COPIES = ("cp", "ln", "mv", "rsync", "scp", "install")
_FILLS_ITS_FOLDER = ("tar", "unzip", "wget", "curl", "ftp", "lftp", "sftp", "7z", "hsi", "htar")
# Scripts, and the programs that take the names of their outputs from the environment.
_MAKES_ANYTHING = re.compile(
    r"(?:t?c|ba|k|z)?sh|python[\d.]*|perl|Rscript|ncl|make|ssh|xargs|eval|sbatch|[qb]sub|parallel"
    r"|m3\w+|mtx\w+|[ib]con|mcip|.*\.(?:c?sh|py|pl|exe)"
)
_POST_PROCESSES = re.compile(r"combine|sitecmp|hr2day", re.IGNORECASE)
_PACKED = re.compile(r"\.(?:gz|bz2|xz|zst|Z)$")
_WILD = re.compile(r"[*?[]")


@dataclass(frozen=True)
class Maker:
    line: int
    program: str
    is_sure: bool  # False if the command only might write the file


class Made:
    """Each place counts with all that is below it. Places may hold wildcards."""

    def __init__(self) -> None:
        self.count = 0
        self._by_folder: dict[str, dict[tuple[str, bool], tuple[int, Maker]]] = {}
        self._folders: set[str] = set()

    def add(self, place: str, maker: Maker) -> None:
        wild = _WILD.search(place)
        key = posixpath.dirname(place[: wild.start()]) if wild else place
        self._by_folder.setdefault(key, {}).setdefault((place, maker.is_sure), (self.count, maker))
        self.count += 1

    def add_folder(self, path: str) -> None:
        self._folders.update(_upwards(path))

    def maker_of(self, path: str, among_first: int, is_aimed: bool = False) -> Maker | None:
        """`is_aimed` leaves out the commands that could write anywhere."""
        path = posixpath.normpath(path)
        makers = (
            maker
            for folder in _upwards(path)
            for (place, _), (number, maker) in self._by_folder.get(folder, {}).items()
            if number < among_first
            and not (is_aimed and place == ANYWHERE)
            and (place == folder or fnmatchcase(path, place) or fnmatchcase(path, f"{place}/*"))
        )
        return max(makers, key=lambda maker: maker.is_sure, default=None)

    def places(self, argv: Sequence[str], cwd: str) -> Iterator[tuple[str, bool]]:
        """Where a command writes, and whether that is sure. What is unknown in it is a `*`."""
        folder, program = posixpath.split(argv[0])
        operands = [word for word in argv[1:] if not word.startswith("-")]
        if _POST_PROCESSES.search(program):
            return
        if program in _COPIES and operands:
            yield from ((place, True) for place in self._copies(argv, operands, cwd))
        elif program == "tee":
            yield from ((posixpath.join(cwd, word), True) for word in operands if word != "*")
        elif _MAKES_ANYTHING.fullmatch(program) or "*" in program or folder not in _SYSTEM:
            yield ANYWHERE, False
        else:
            words = [re.sub(r"^-[\w-]+=|^-\w(?=/)", "", word) for word in argv[1:]]
            for word in (*words, *["."] * (program in _FILLS_ITS_FOLDER)):
                if word and word[0] != "-":
                    place = posixpath.join(cwd, _PACKED.sub("", word))
                    yield ANYWHERE if word == "*" or place[0] == "*" else place, False

    def _copies(self, argv: Sequence[str], operands: list[str], cwd: str) -> Iterator[str]:
        if "-t" in argv[:-1]:
            target, sources = f"{argv[argv.index('-t') + 1]}/", operands
        else:
            *sources, target = operands if operands[1:] else [*operands, "."]
        path = posixpath.normpath(posixpath.join(cwd, target))
        if target == "*" or path[0] == "*":  # an input of that name would be unknown too
            return
        is_folder = target.endswith(("/", ".")) or path in self._folders or os.path.isdir(path)  # noqa: PTH112
        if not is_folder or (argv[0].endswith("ln") and os.path.islink(path)):  # noqa: PTH114
            yield path
        else:
            names = (posixpath.basename(source.rpartition(":")[2]) for source in sources)
            yield from (f"{path}/{name if name.strip('.') else '*'}" for name in names)


def _upwards(path: str) -> Iterator[str]:
    yield path
    while path != (path := posixpath.dirname(path)):
        yield path
