"""Choose a run's network libraries: the host's first that fit on every node, or the image's."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Self

from aircask.base.errors import AircaskError, InputError
from aircask.base.words import some
from aircask.formats.fabric import Fabric, matches
from aircask.formats.manifest import Manifest, release
from aircask.formats.options import FabricRequest
from aircask.host.libraries import (
    GLIBC,
    LIBFABRIC,
    LIBIBVERBS,
    LIBUCP,
    MPI_AND_PMIX,
    RDMA_CORE,
    HostStack,
)
from aircask.plan.facts import Facts
from aircask.plan.fitness import require_agreement
from aircask.plan.parts import INJECTED, Bind, Setting

_IMAGE_MPI = "the image's MPI"
# The system's folders, and those of Spack's packages: their view's lib is in ld.so.conf.
_SYSTEM_DIR = re.compile(rf"(/usr)?/lib(64|/[\w-]+-linux-gnu)?|/opt/aircask/.*/lib|{INJECTED}")
# Symbol versions of glibc that are not release numbers, and the first release to have each.
_GLIBC_MARKERS = {"GLIBC_ABI_DT_RELR": "2.36"}

Needs = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class Netstack:
    """The libraries of a run. Without a `stack_id` they are the image's."""

    stack_id: str | None
    libfabric_version: str | None
    binds: dict[str, tuple[Bind, ...]]
    settings: tuple[Setting, ...] = ()
    confirm: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def origin(self) -> str:
        return "host" if self.stack_id else "image"


def plan_netstack(
    request: FabricRequest, facts: Facts, fabric: Fabric, rejected: Mapping[str, str]
) -> Netstack:
    image, nodes = facts.image.manifest, facts.networks
    wants_host = request.asks_for_host_library or (
        request.netstack == "auto" and fabric.has_adapters and bool(fabric.libraries)
    )
    in_image = Netstack(None, image.libfabric_version or None, dict.fromkeys(nodes, ()))
    if not wants_host:
        _require_in_image(fabric, image, "")
        return in_image
    if not fabric.libraries:
        raise InputError(
            f"the {fabric.name} fabric has no library to take from the host",
            "Leave out --netstack host and --host-prefix.",
        )
    stacks = {name: node.stacks.get(fabric.name, ()) for name, node in nodes.items()}
    if request.host_prefix and (bare := [name for name in nodes if not stacks[name]]):
        raise InputError(
            f"{request.host_prefix} has no {fabric.libraries[0]} on {some(bare, 4)}, "
            "in itself or in its lib or lib64",
            "Give --host-prefix the folder where that library is installed on the compute nodes.",
        )
    users = _image_users(image, facts.fabrics.values())
    outcomes = {
        name: _first_fit((Injection(stack, fabric, image, users) for stack in own), rejected)
        for name, own in stacks.items()
    }
    require_agreement(
        f"their {fabric.libraries[0]}",
        {name: _describe(*outcome) for name, outcome in outcomes.items()},
        "use the image's libraries with --netstack image",
    )
    first, refusals = next(iter(outcomes.values()))
    if first is None:
        why = "; ".join(refusals) or f"the nodes have no {fabric.libraries[0]} in the usual places"
        if request.netstack == "host":
            raise AircaskError(
                f"the host's libraries cannot be used: {why}",
                "Name another installation with --host-prefix, or use --netstack image.",
            )
        _require_in_image(fabric, image, why)
        note = f"using the image's libraries for {fabric.name}, not the host's: {why}"
        return replace(in_image, notes=(note,))
    notes = [f"passed over {refusal}" for refusal in refusals]
    if LIBIBVERBS in first.stack.libraries and LIBIBVERBS not in first.taken:
        notes.append("using the image's rdma-core: the host's does not fit the image's libraries")
    injections = {name: found for name, (found, _) in outcomes.items() if found}
    everywhere = set(first.taken).intersection(*(each.taken for each in injections.values()))
    common = {name: reason for name, reason in first.taken.items() if name in everywhere}
    version = first.stack.version if LIBFABRIC in first.taken else in_image.libfabric_version
    plugins = Setting(fabric.plugin_variable, INJECTED, "where the host's plug-ins are")
    return Netstack(
        stack_id=first.stack.id,
        libfabric_version=version,
        binds={name: injection.binds() for name, injection in injections.items()},
        settings=(plugins,) if first.stack.plugins else (),
        confirm=replace(first, taken=common).to_confirm(),
        notes=tuple(notes),
    )


class UnfitError(Exception):
    """Why a host stack cannot be used in this image."""


@dataclass(frozen=True)
class Injection:
    """What is taken from one host stack.

    Each dependency comes from the side that satisfies all its users: the image's, if both do.
    """

    stack: HostStack
    fabric: Fabric
    image: Manifest
    users: Mapping[str, Needs]
    taken: dict[str, str] = field(default_factory=dict)  # each name with its reason

    def fitted(self) -> Self:
        """With the host's rdma-core if that fits, and else with the image's."""
        try:
            return self.closed(host_verbs=True)
        except UnfitError:
            if LIBIBVERBS in self.stack.libraries and LIBIBVERBS in self.image.libraries:
                with suppress(UnfitError):
                    return self.closed(host_verbs=False)
            raise

    def binds(self) -> tuple[Bind, ...]:
        binds = [
            Bind(self.stack.libraries[name].path, f"{INJECTED}/{name}", reason, read_only=True)
            for name, reason in self.taken.items()
        ]
        if LIBIBVERBS in self.taken:
            reason = "where the host's libibverbs looks for its providers"
            binds += [Bind(path, path, reason, read_only=True) for path in self.stack.verbs_dirs]
        return tuple(binds)

    def to_confirm(self) -> tuple[str, ...]:
        """A dependency is checked through its users: alone, UCX's libucm has undefined symbols."""
        linked = {name for user in self.taken for name in self.stack.libraries[user].needs}
        linked.discard(self.fabric.libraries[0])
        affected = [
            self.image.libraries[user].path
            for user, needs in self._staying().items()
            if user in self.image.libraries and any(name in self.taken for name in needs)
        ]
        return (*(f"{INJECTED}/{name}" for name in self.taken if name not in linked), *affected)

    def _staying(self) -> dict[str, Needs]:
        """The image's files that none of the host's replaces."""
        replaced = RDMA_CORE if LIBIBVERBS in self.taken else ()
        return {
            user: needs
            for user, needs in self.users.items()
            if user not in self.taken and not matches(user, replaced)
        }

    def _check_build(self) -> None:
        stack, fabric, image = self.stack, self.fabric, self.image
        for name in fabric.libraries:
            if name not in stack.libraries:
                raise UnfitError(f"{name} is missing there, or is not a readable 64-bit library")
            machine = stack.libraries[name].machine
            if machine != image.architecture:
                raise UnfitError(f"it is for {machine}, and the image is for {image.architecture}")
        own = [stack.libraries[name] for name in (*fabric.libraries, *stack.plugins)]
        if fabric.links_to and not any(fabric.links_to in library.needs for library in own):
            for plugin, lacking in stack.dead_plugins.items():
                raise UnfitError(f"its plug-in {plugin} needs {lacking}, which the host lacks")
            raise UnfitError(
                f"it was built without {fabric.name}: it does not use {fabric.links_to}"
            )
        if LIBUCP in fabric.libraries and stack.version and image.ucx_version:
            # UCX's own rule, in ucp_init: the same major version, and no older a minor one.
            host, built_with = release(stack.version)[:2], release(image.ucx_version)[:2]
            if host[:1] != built_with[:1] or host < built_with:
                found, needed = (".".join(map(str, each)) for each in (host, built_with))
                raise UnfitError(
                    f"it is UCX {found}, and the image's MPI needs {needed} or a later 1.x"
                )

    def closed(self, host_verbs: bool) -> Self:
        self._check_build()
        taken = dict.fromkeys(self.fabric.libraries, f"the host's library for {self.fabric.name}")
        taken |= dict.fromkeys(self.stack.plugins, f"a plug-in of {self.fabric.libraries[0]}")
        if host_verbs and LIBIBVERBS in self.stack.libraries:
            self._check_verbs_provider()
            for name in self.stack.libraries:
                if matches(name, RDMA_CORE):
                    taken[name] = "part of the host's rdma-core, which comes whole"
        queue = list(taken)
        for user in queue:
            for name in self.stack.libraries[user].needs:
                if name not in taken and (reason := self._why_from_host(user, name, host_verbs)):
                    taken[name] = reason
                    queue.append(name)
        closed = replace(self, taken=taken)
        closed._check_versions()
        return closed

    def _check_verbs_provider(self) -> None:
        wanted = [f"lib{name}-rdmav*" for name in self.fabric.verbs_providers]
        is_there = any(matches(name, wanted or ["*"]) for name in self.stack.verbs_providers)
        if self.fabric.links_to and not is_there:
            names = " or ".join(self.fabric.verbs_providers) or "verbs"
            raise UnfitError(f"the host's libibverbs has no {names} provider configured")

    def _why_from_host(self, user: str, name: str, host_verbs: bool) -> str:
        """Empty when the image's copy serves."""
        versions = self.stack.libraries[user].needs[name]
        if matches(name, GLIBC):
            self._check_glibc(user, versions)
            return ""
        in_image = self.image.libraries.get(name)
        lacking = [v for v in versions if in_image and v not in in_image.defines]
        serves = in_image is not None and not lacking
        wanted = f"{user} needs {lacking[-1]} of {name}" if lacking else f"{user} needs {name}"
        if matches(name, MPI_AND_PMIX) or (matches(name, RDMA_CORE) and not host_verbs):
            if serves:
                return ""
            raise UnfitError(f"{wanted}, which the image lacks and must not get from the host")
        if name not in self.stack.libraries:
            if serves and not matches(name, RDMA_CORE):
                return ""
            raise UnfitError(f"{wanted}, which was not found on the host")
        if in_image is None or lacking:
            return f"{wanted}, which the image lacks"
        # A host library has none of the image's RUNPATHs.
        is_found = _SYSTEM_DIR.fullmatch(str(PurePosixPath(in_image.path).parent))
        if is_found or self._unmet(name, self.users):
            return ""
        return f"{wanted}, and would not find the image's"

    def _check_glibc(self, user: str, versions: tuple[str, ...]) -> None:
        libc, glibc = self.image.libraries.get("libc.so.6"), self.image.glibc
        for version in sorted(versions, key=release, reverse=True):
            number = _GLIBC_MARKERS.get(version, version.removeprefix("GLIBC_"))
            if number[:1].isdecimal():
                if release(number) > release(glibc):
                    raise UnfitError(f"{user} needs glibc {number}, and the image has {glibc}")
            elif version == "GLIBC_PRIVATE" or not libc or version not in libc.defines:
                raise UnfitError(
                    f"{user} needs {version} of the host's glibc, and the image has glibc {glibc}"
                )

    def _unmet(self, name: str, users: Mapping[str, Needs]) -> str:
        """Who needs a symbol version that the host's `name` does not define."""
        defines = self.stack.libraries[name].defines
        for user, needs in users.items():
            if lacking := [version for version in needs.get(name, ()) if version not in defines]:
                version = max(lacking, key=release)
                family = [v for v in defines if v.rpartition("_")[0] == version.rpartition("_")[0]]
                has = f"stops at {max(family, key=release)}" if family else "lacks it"
                return f"{user} needs {version} of {name}, and the host's {has}"
        return ""

    def _check_versions(self) -> None:
        staying = {
            user if user == _IMAGE_MPI else f"the image's {user}": needs
            for user, needs in self._staying().items()
        }
        users = staying | {name: self.stack.libraries[name].needs for name in self.taken}
        for name, reason in self.taken.items():
            if unmet := self._unmet(name, users):
                both = f"{reason}; but " if reason.endswith("the image lacks") else ""
                raise UnfitError(both + unmet)
        if LIBIBVERBS in self.taken:
            for user, needs in staying.items():
                for name in needs:
                    if matches(name, RDMA_CORE) and name not in self.taken:
                        raise UnfitError(f"{user} needs {name}, which the host's rdma-core lacks")


def _require_in_image(fabric: Fabric, image: Manifest, why_not_host: str) -> None:
    if fabric.provider:
        parts = fabric.provider.split(";")
        lacking = [f"libfabric provider {p}" for p in parts if p not in image.libfabric_providers]
    else:
        lacking = [n for n in fabric.libraries if fabric.device_class and n not in image.libraries]
    if fabric.host_only and not lacking:
        lacking = [f"the host's own {fabric.libraries[0] if fabric.libraries else 'libraries'}"]
    if lacking:
        also = f", and the host's libraries cannot be used: {why_not_host}" if why_not_host else ""
        raise AircaskError(
            f"the {fabric.name} fabric needs {lacking[0]}, which the image lacks{also}",
            "Name a host installation that has it with --host-prefix.",
        )


def _describe(injection: Injection | None, refusals: list[str]) -> str:
    if injection is None:
        return "none fits the image" if refusals else "there is none"
    library = injection.stack.libraries[injection.fabric.libraries[0]]
    verbs = " with rdma-core" if LIBIBVERBS in injection.taken else ""
    file = PurePosixPath(library.path).name
    return f"it is {injection.stack.id} ({file}, {library.size:,} bytes){verbs}"


def _first_fit(
    candidates: Iterable[Injection], rejected: Mapping[str, str]
) -> tuple[Injection | None, list[str]]:
    refusals: list[str] = []
    for candidate in candidates:
        try:
            if candidate.stack.id in rejected:
                raise UnfitError(rejected[candidate.stack.id])
            return candidate.fitted(), refusals
        except UnfitError as unfit:
            refusals.append(f"{candidate.stack.id}: {unfit}")
    return None, refusals


def _image_users(image: Manifest, fabrics: Iterable[Fabric]) -> dict[str, Needs]:
    """What the image's own files need, but for those that will not be loaded.

    Plug-ins are loaded only by their own stack, and OpenSHMEM by no MPI program.
    """
    folders = {str(PurePosixPath(p).parent) for fabric in fabrics for p in fabric.plugins}
    users: dict[str, Needs] = {_IMAGE_MPI: image.mpi_needs}
    for soname, library in image.libraries.items():
        is_plugin = PurePosixPath(library.path).parent.name in folders
        if not is_plugin and not soname.startswith("liboshmem"):
            users[soname] = library.needs
    return users
