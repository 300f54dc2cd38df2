"""Facts about the files of an image."""

import os
import re
import stat
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerDefSection, GNUVerNeedSection
from elftools.elf.sections import Section, SymbolTableSection

VER_FLG_BASE = 1  # marks the entry that names the library itself


@dataclass(frozen=True)
class Elf:
    """A dynamically linked program or library. `needs` has a key for every DT_NEEDED."""

    path: Path
    soname: str | None
    needs: dict[str, list[str]]
    defines: list[str]
    rpath: str | None
    is_mpi: bool


@dataclass(frozen=True)
class Linkage:
    """What the loader makes of a file: where each library is, and its complaints."""

    found: dict[str, Path]
    faults: list[str]


def version_key(version: str) -> list[tuple[int, str]]:
    """Sorts FABRIC_1.10 after FABRIC_1.9."""
    return [(int(part), "") if part.isdigit() else (-1, part) for part in re.split("[._]", version)]


def regular_files(roots: Iterable[Path]) -> Iterator[Path]:
    for root in roots:
        for folder, _, names in os.walk(root):
            for name in sorted(names):
                path = Path(folder, name)
                if stat.S_ISREG(path.lstat().st_mode):
                    yield path


def _implements_mpi(sections: list[Section]) -> bool:
    """A profiler defines MPI_Init too, but only an MPI defines PMPI_Init."""
    return any(
        symbol["st_shndx"] != "SHN_UNDEF"
        for table in sections
        if isinstance(table, SymbolTableSection) and table["sh_type"] == "SHT_DYNSYM"
        if b"PMPI_Init\0" in table.stringtable.data()  # far quicker than reading the symbols
        for symbol in table.get_symbol_by_name("PMPI_Init") or ()
    )


def read_elf(path: Path) -> Elf | None:
    with path.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            return None
        sections = list(ELFFile(file).iter_sections())
        dynamic = next((s for s in sections if isinstance(s, DynamicSection)), None)
        if dynamic is None:
            return None
        tags = [vars(tag) for tag in dynamic.iter_tags()]
        needs: dict[str, list[str]] = {tag["needed"]: [] for tag in tags if "needed" in tag}
        defines = []
        for section in sections:
            if isinstance(section, GNUVerNeedSection):
                for library, versions in section.iter_versions():
                    needs[str(library.name)] = sorted((v.name for v in versions), key=version_key)
            elif isinstance(section, GNUVerDefSection):
                for definition, names in section.iter_versions():
                    if not definition["vd_flags"] & VER_FLG_BASE:
                        defines.append(next(names).name)
        is_mpi = _implements_mpi(sections)
    return Elf(
        path=path,
        soname=next((tag["soname"] for tag in tags if "soname" in tag), None),
        needs=needs,
        defines=sorted(defines, key=version_key),
        rpath=next((tag["rpath"] for tag in tags if "rpath" in tag), None),
        is_mpi=is_mpi,
    )


def read_elves(files: Iterable[Path]) -> list[Elf]:
    return [elf for path in files if (elf := read_elf(path))]


def link(path: Path) -> Linkage:
    """Ask the loader itself, so that nothing here has to imitate its search."""
    done = subprocess.run(["ldd", path], capture_output=True, text=True, env={"PATH": os.defpath})
    lines = [line.strip() for line in (done.stdout + done.stderr).splitlines()]
    matches = (re.fullmatch(r"(\S+) => (/.*) \(0x[0-9a-f]+\)", line) for line in lines)
    faults = {line.removeprefix(f"{path}: ") for line in lines if "not found" in line}
    if done.returncode and not faults:
        faults = set(lines)
    return Linkage({match[1]: Path(match[2]) for match in matches if match}, sorted(faults))
