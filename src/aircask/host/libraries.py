"""Find a node's libfabric or UCX, and everything that it loads, as the node's loader would."""

import os
import re
import sys
from collections import ChainMap, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from aircask.base.processes import Done, ask
from aircask.formats.fabric import Fabric, matches
from aircask.host.sysfs import children, natural_order, text

GLIBC = (
    *("libc.so.*", "libm.so.*", "libmvec.so.*", "libpthread.so.*", "libdl.so.*", "librt.so.*"),
    *("libutil.so.*", "libresolv.so.*", "libanl.so.*", "libnsl.so.1", "ld-linux*", "ld64.so.*"),
)
MPI_AND_PMIX = ("libmpi.so*", "libmpi_*", "libopen-pal*", "libopen-rte*", "libpmi*", "libprrte*")
LIBFABRIC = "libfabric.so.1"
LIBIBVERBS = "libibverbs.so.1"
LIBUCP = "libucp.so.0"
RDMA_CORE = (
    *("libibverbs.so.*", "librdmacm.so.*", "libefa.so.*", "libmlx4.so.*", "libmlx5.so.*"),
    *("libmana.so.*", "libhns.so.*", "libionic.so.*", "lib*-rdmav*.so"),
)
# UCX has no symbol versions, and one file name for every release.
_PRINT_UCX_VERSION = """
import ctypes, sys
version = ctypes.CDLL(sys.argv[1]).ucp_get_version_string
version.restype = ctypes.c_char_p
print("Version:", version().decode())
"""
_MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_PPC64": "ppc64le"}
_WEAK = 2  # VER_FLG_WEAK: the loader carries on without such a version


@dataclass(frozen=True)
class HostLibrary:
    """`needs` has every soname that is linked, with the symbol versions wanted from it."""

    path: str
    size: int
    machine: str
    soname: str
    defines: tuple[str, ...]
    needs: dict[str, tuple[str, ...]]
    rpath: str
    runpath: str


@dataclass(frozen=True)
class HostStack:
    """One installation and its closure.

    `libraries` is keyed by the name under which each is loaded: a soname, or a plug-in's file
    name. A dependency that the host lacks is simply not there. `dead_plugins` cannot load on the
    host either, each for want of the library given: vendors ship some for absent hardware.
    `verbs_dirs` are the folders that libibverbs has compiled in, by their names on the node.
    """

    id: str
    libraries: dict[str, HostLibrary]
    plugins: tuple[str, ...] = ()
    dead_plugins: dict[str, str] = field(default_factory=dict)
    verbs_providers: tuple[str, ...] = ()
    verbs_dirs: tuple[str, ...] = ()
    version: str | None = None


class Loader:
    """Where the loader of the node at `root` looks, and what it finds."""

    def __init__(self, environ: Mapping[str, str], root: Path) -> None:
        self.root = root
        self.triplet = f"{os.uname().machine}-linux-gnu"
        self.library_path = self._absolute(environ.get("LD_LIBRARY_PATH", "").split(":"))
        # A module built with RPATH puts only its programs on a path.
        self.module_prefixes = [
            folder.parent
            for folder in self._absolute(environ.get("PATH", "").split(":"))
            if folder not in self._absolute(["/bin", "/sbin", "/usr/bin", "/usr/sbin"])
            and any(os.access(folder / tool, os.X_OK) for tool in ("fi_info", "ucx_info"))
        ]
        self.system_dirs = [
            *self._configured_dirs(root / "etc/ld.so.conf", set()),
            *self._library_dirs(root / "usr"),
            *self._library_dirs(root),
        ]
        self._read = cache(read_elf)

    def _absolute(self, paths: Iterable[str]) -> list[Path]:
        return [self.root / path.lstrip("/") for path in paths if path.startswith("/")]

    def _library_dirs(self, prefix: Path) -> list[Path]:
        return [prefix / "lib64", prefix / "lib" / self.triplet, prefix / "lib"]

    def _configured_dirs(self, file: Path, seen: set[Path]) -> Iterator[Path]:
        seen.add(file)
        for line in text(file).splitlines():
            match line.partition("#")[0].split():
                case ["include", *patterns]:
                    for pattern in patterns:
                        start = self.root if pattern.startswith("/") else file.parent
                        for included in sorted(set(start.glob(pattern.lstrip("/"))) - seen):
                            yield from self._configured_dirs(included.resolve(), seen)
                case [folder]:
                    yield from self._absolute([folder])

    def _load(self, path: Path) -> HostLibrary | None:
        return self._read(Path(os.path.realpath(path))) if os.access(path, os.R_OK) else None

    def _candidate_dirs(self, fabric: Fabric, prefix: Path | None) -> Iterator[Path]:
        if prefix:
            top = self.root / str(Path(prefix).absolute()).lstrip("/")
            yield from (*self._library_dirs(top), top, top / "ucx/mt/lib", top / "ucx/lib")
            return
        yield from self.library_path
        for module in self.module_prefixes:
            yield from self._library_dirs(module)
        for pattern in fabric.library_dirs:
            yield from sorted(self.root.glob(pattern.lstrip("/")), key=natural_order, reverse=True)
        yield from self.system_dirs

    def stacks(self, fabric: Fabric, prefix: Path | None) -> Iterator[HostStack]:
        seen = set()
        for folder in self._candidate_dirs(fabric, prefix) if fabric.libraries else ():
            first = folder / fabric.libraries[0]
            if os.path.lexists(first) and os.path.realpath(first) not in seen:
                seen.add(os.path.realpath(first))
                yield self._stack(fabric, folder)

    def ask_library(self, script: str, library: Path, folders: Iterable[Path]) -> Done:
        """In a process of its own, since loading UCX installs signal handlers and memory hooks."""
        path = {"LD_LIBRARY_PATH": ":".join(map(str, [*folders, *self.library_path]))}
        return ask([sys.executable, "-I", "-S", "-c", script, library], env=path)

    def _stack(self, fabric: Fabric, folder: Path) -> HostStack:
        plugins = {p.name: p for pattern in fabric.plugins for p in sorted(folder.glob(pattern))}
        nearby = list(dict.fromkeys([folder, *(path.parent for path in plugins.values())]))
        libraries: dict[str, HostLibrary] = {}
        self.add_closure(libraries, {name: folder / name for name in fabric.libraries}, nearby)
        dead_plugins = {}
        for name, path in plugins.items():
            trial = dict(libraries)
            self.add_closure(trial, {name: path}, nearby)
            needs = (need for new in trial if new not in libraries for need in trial[new].needs)
            lacking = [n for n in needs if n not in trial and not matches(n, GLIBC + MPI_AND_PMIX)]
            if lacking:
                dead_plugins[name] = lacking[0]
            else:
                libraries = trial
        providers: dict[str, Path] = {}
        verbs_dirs: list[str] = []
        if LIBIBVERBS in libraries:
            verbs = Path(libraries[LIBIBVERBS].path)
            providers, verbs_dirs = self._verbs_providers(verbs)
            rest = {"librdmacm.so.1": verbs.with_name("librdmacm.so.1")}
            self.add_closure(libraries, providers | rest, [verbs.parent])
        return HostStack(
            id=f"/{folder.relative_to(self.root) / fabric.libraries[0]}",
            libraries=libraries,
            plugins=tuple(name for name in plugins if name in libraries),
            dead_plugins=dead_plugins,
            verbs_providers=tuple(name for name in providers if name in libraries),
            verbs_dirs=tuple(verbs_dirs),
            version=self._version(folder, libraries),
        )

    def _version(self, folder: Path, libraries: Mapping[str, HostLibrary]) -> str | None:
        if LIBUCP in libraries:
            said = self.ask_library(_PRINT_UCX_VERSION, folder / LIBUCP, [folder]).stdout
        else:
            said = text(folder / "pkgconfig/libfabric.pc")
        version = re.search(r"^Version: *(\S+)", said, re.MULTILINE)
        return version[1] if version else None

    def add_closure(
        self,
        found: dict[str, HostLibrary],
        start: Mapping[str, Path],
        nearby: list[Path],
        even: Collection[str] = (),
    ) -> None:
        """`start` and what it loads, `even` these of MPI_AND_PMIX. Breadth first, as ld.so goes."""
        queue: deque[tuple[HostLibrary, list[Path]]] = deque()

        def add(name: str, library: HostLibrary | None, inherited: list[Path]) -> None:
            if library and name not in found:
                found[name] = library
                queue.append((library, inherited))

        for name, path in start.items():
            library = self._load(path)
            add(name, library, [])
            if library and matches(library.soname, RDMA_CORE):
                add(library.soname, library, [])  # libmlx5-rdmav34.so is libmlx5.so.1
        while queue:
            user, inherited = queue.popleft()
            rpath = [] if user.runpath else [*self._expand(user, user.rpath), *inherited]
            # The stack's own folder stands in for the module that would have put it on the path.
            own = [folder for folder in nearby if folder not in self.system_dirs]
            runpath = self._expand(user, user.runpath)
            folders = [*rpath, *own, *self.library_path, *runpath, *self.system_dirs]
            for name in user.needs:
                stays_out = matches(name, GLIBC + MPI_AND_PMIX) and name not in even
                if name in found or "/" in name or stays_out:
                    continue
                loaded = filter(None, (self._load(folder / name) for folder in folders))
                fitting = (each for each in loaded if each.machine == user.machine)
                add(name, next(fitting, None), rpath)

    def _expand(self, library: HostLibrary, search_path: str) -> Iterator[Path]:
        for entry in search_path.split(":"):
            if origin := re.match(r"\$ORIGIN|\$\{ORIGIN\}", entry):
                yield Path(str(Path(library.path).parent) + entry[origin.end() :])
            else:
                yield from self._absolute([entry])

    def _verbs_providers(self, libibverbs: Path) -> tuple[dict[str, Path], list[str]]:
        """The providers that libibverbs will load by name, and the folders where it looks."""
        content = libibverbs.read_bytes()

        def compiled_in(pattern: bytes) -> str:
            found = re.search(pattern, content)
            return os.fsdecode(found[1]) if found else ""

        suffix = compiled_in(rb"lib%s(-rdmav\d+\.so)\0")
        config_dir = compiled_in(rb"\0(/[ -~]*/libibverbs\.d)\0")
        provider_dir = compiled_in(rb"\0(/[ -~]*)/lib%s-rdmav")
        folders = [*self._absolute([provider_dir]), libibverbs.parent]
        folders += [libibverbs.parent / "libibverbs", *self.library_path, *self.system_dirs]
        providers = {}
        for file in (file for top in self._absolute([config_dir]) for file in children(top)):
            for driver in re.findall(r"^\s*driver\s+(\S+)", text(file), re.MULTILINE):
                # An absolute name is a path, short of its suffix.
                name = f"{Path(driver).name}{suffix}" if "/" in driver else f"lib{driver}{suffix}"
                places = self._absolute([driver + suffix]) + [top / name for top in folders]
                if path := next((path for path in places if os.access(path, os.R_OK)), None):
                    providers[name] = path
        dirs = [top for top in (config_dir, provider_dir) if top]
        return providers, [top for top in dirs if os.access(self.root / top[1:], os.R_OK)]


def read_elf(path: Path) -> HostLibrary | None:
    """None unless `path` is a whole 64-bit shared library that can be read."""
    from elftools.common.exceptions import ELFError
    from elftools.construct import ConstructError

    try:
        return _parse(path) if path.is_file() else None
    except (OSError, ELFError, ConstructError, ValueError, OverflowError, AssertionError):
        return None


def _parse(path: Path) -> HostLibrary | None:
    from elftools.elf.dynamic import DynamicSection
    from elftools.elf.elffile import ELFFile
    from elftools.elf.gnuversions import GNUVerDefSection, GNUVerNeedSection

    tags, defines, versions = [], [], {}
    with path.open("rb") as file:
        elf = ELFFile(file)
        if elf.elfclass != 64 or elf["e_type"] != "ET_DYN":
            return None
        for section in elf.iter_sections():
            if isinstance(section, DynamicSection):
                tags = [vars(tag) for tag in section.iter_tags()]
            elif isinstance(section, GNUVerDefSection):
                defines = [next(names).name for _, names in section.iter_versions()]
            elif isinstance(section, GNUVerNeedSection):
                versions = {
                    str(library.name): tuple(n.name for n in names if not n["vna_flags"] & _WEAK)
                    for library, names in section.iter_versions()
                }
    single = ChainMap(*reversed(tags))  # the last of each kind counts
    return HostLibrary(
        path=str(path),
        size=path.stat().st_size,
        machine=_MACHINES.get(elf["e_machine"], str(elf["e_machine"])),
        soname=single.get("soname", ""),
        defines=tuple(name for name in defines if name != single.get("soname")),
        needs={tag["needed"]: versions.get(tag["needed"], ()) for tag in tags if "needed" in tag},
        rpath=single.get("rpath", ""),
        runpath=single.get("runpath", "").strip(":"),
    )
