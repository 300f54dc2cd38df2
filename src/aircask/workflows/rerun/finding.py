"""Find on this machine what a recorded run used, and verify it: its image and its inputs."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from aircask.base.checksums import checksums
from aircask.base.credentials import WITHHELD
from aircask.base.errors import AircaskError, Check, failed, tolerated
from aircask.base.output import say
from aircask.base.words import counted
from aircask.formats.record.types import File, ImageUsed, Record
from aircask.image.reading import Image, open_image
from aircask.image.registry.reference import is_reference, parse_reference
from aircask.launch.recorder.files import MAX_TEXT_BYTES
from aircask.launch.recorder.watch import is_on_the_host
from aircask.models.shared.run import BEGAN_FROM

MAX_FOLDERS_SEARCHED = 20_000
MOST_NAMED = 20


def choose_images(set_ups: Sequence[Record], given: Sequence[str]) -> tuple[list[str], list[Check]]:
    """One for each stage. Each of those `given` must be some stage's."""
    chosen = []
    refusals: dict[str, Check | None] = {}
    for record in set_ups:
        tried = {name: _choose_image(record, name) for name in given}
        for name, (_, check) in tried.items():
            is_refused = check.status == "fail" and refusals.get(name, check)
            refusals[name] = check if is_refused else None
        fitting = (pair for pair in tried.values() if pair[1].status != "fail")
        chosen.append(next(fitting, None) or _choose_image(record, None))
    checks = [*filter(None, refusals.values())] or [check for _, check in chosen]
    return [name for name, _ in chosen], checks


def _choose_image(record: Record, chosen: str | None) -> tuple[str, Check]:
    """A verified file, or a reference. A host that a record names is not asked anything yet."""
    wanted = record.image
    if chosen:
        try:
            image = open_image(chosen)
            verify(image, wanted)
        except AircaskError as error:
            return chosen, failed("image", error)
        name = image.pinned if is_reference(chosen) and image.pinned else str(image.path)
        if wanted.sif_sha256 is None:
            return name, Check("image", "warn", f"the record has no checksum to verify {name} by")
        return name, Check("image", "ok", f"{name}, verified")
    if wanted.sif_sha256 is None:
        detail = f"the run never opened its image {wanted.path}"
        return wanted.path, Check("image", "fail", detail, "Name one with --image.")

    fault = f"the image {wanted.path} is missing"
    recorded = Path(wanted.path)
    in_a_rerun = record.places_of(File(wanted.path)) if record.kept_in else []
    for path in (recorded, *in_a_rerun, record.source.parent / recorded.name):
        with tolerated(OSError, ValueError):
            if path.is_absolute() and path.is_file():
                try:
                    verify(open_image(str(path)), wanted)
                    return str(path), Check("image", "ok", f"{path}, verified")
                except AircaskError as error:
                    fault = error.message
    if wanted.reference and wanted.manifest_digest:
        pinned = parse_reference(wanted.reference).pinned(wanted.manifest_digest)
        return pinned, Check("image", "ok", f"{pinned} will be pulled and verified, since {fault}")
    fix = "The record names no registry: give the file or its reference with --image."
    return wanted.path, Check("image", "fail", fault, fix)


def verify(image: Image, wanted: ImageUsed) -> None:
    # Converting an OCI image does not give the same file twice.
    converted = (wanted.reference or "").startswith("docker://") and wanted.manifest_digest
    if converted and image.manifest_digest == wanted.manifest_digest:
        return
    if wanted.sif_sha256 not in (None, image.sif_sha256):
        raise AircaskError(
            f"the image {image.path} is not the recorded one: its checksum begins "
            f"{image.sif_sha256:.16}, and the record's {wanted.sif_sha256:.16}",
            "Give the original with --image.",
        )


@dataclass(frozen=True)
class Found:
    file: File
    source: Path


class DataRoots:
    def __init__(self, roots: Sequence[Path]) -> None:
        self._roots = roots

    def places_of(self, file: File) -> list[Path]:
        """By the longest end of its recorded path that exists here, or else by its name."""
        paths = [Path(name.lstrip("/")).parts for name in (file.path, file.real) if name]
        ends = sorted((p[n:] for p in paths for n in range(len(p))), key=len, reverse=True)
        places = _files([root.joinpath(*end) for end in ends for root in self._roots])
        return places or self.namesakes(file)

    def namesakes(self, file: File) -> list[Path]:
        names = (Path(name).name for name in (file.path, file.real) if name)
        return _files([path for name in names for path in self._by_name.get(name, ())])

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for root in self._roots:
            for folder, _, names in islice(os.walk(root), MAX_FOLDERS_SEARCHED):
                for name in names:
                    index[name].append(Path(folder, name))
        return index


def find_inputs(record: Record, roots: Sequence[Path]) -> tuple[list[Found], list[Check]]:
    settings = [version for file in record.files.configuration for version in file.versions]
    files = [version for file in record.files.inputs for version in file.versions]
    files += [file for file in settings if file.text is None]
    data = DataRoots(roots)
    places = [data.places_of(file) or _own_places(record, file) for file in files]
    versions = Counter(file.path for file in files)
    for file, among in zip(files, places, strict=True):
        if versions[file.path] > 1:  # each may be kept somewhere else
            among.extend([*_own_places(record, file), *data.namesakes(file)])
    fitting = [
        [p for p in among if _fits(file, p)] for file, among in zip(files, places, strict=True)
    ]

    sources = {n: among[0] for n, among in enumerate(fitting) if among and not files[n].sha256}
    # Every file's likeliest place first, so that they are read together and no copy needlessly.
    while tried := {n: rest.pop(0) for n, rest in enumerate(fitting) if rest and n not in sources}:
        sums = checksums(set(tried.values()), say)
        sources |= {n: path for n, path in tried.items() if sums.get(path) == files[n].sha256}

    found = [Found(files[n], path) for n, path in sorted(sources.items())]
    lost = [_lost(record, file, places[n]) for n, file in enumerate(files) if n not in sources]
    checks = [*_first_few(lost, "are missing or changed"), *_verified(found)]
    for file in (file for file in settings if WITHHELD in (file.text or "")):
        among = [*data.places_of(file), *_own_places(record, file)]
        if own := next((path for path in among if _fills_in(path, file)), None):
            found.append(Found(file, own))
            detail = f"{own} stands in for {file.path}: what the record withholds is not verified"
            checks.append(Check("input", "warn", detail))
    return found, checks


def _fills_in(path: Path, file: File) -> bool:
    """Whether it has the recorded text, with anything in place of the withheld parts."""
    try:
        with path.open("rb") as opened:
            text = opened.read(2 * MAX_TEXT_BYTES).decode(file.encoding)
    except (OSError, UnicodeError):
        return False
    first, *inner, last = (file.text or "").split(WITHHELD)
    at = len(first)
    for piece in inner:
        at = text.find(piece, at) + len(piece) if piece in text[at:] else len(text) + 1
    is_alike = text.startswith(first) and text.endswith(last) and at <= len(text) - len(last)
    return is_alike and WITHHELD not in text


def _own_places(record: Record, file: File) -> list[Path]:
    if file.size is None and not file.sha256:  # nothing would show another to be the wrong one
        return _files([record.source.parent / file.path])
    beside, recorded = record.source.parent, Path(record.workdir or record.source.parent, file.path)
    places = [*record.places_of(file), recorded, beside / recorded.name]
    if _is_where_it_began(record, file):
        places += record.places_of(File(str(BEGAN_FROM / recorded.name)))
    if record.parent:
        places.append(Path(record.parent.path, file.path))
    return _files(places)


def _files(places: Sequence[Path]) -> list[Path]:
    return [p for p in dict.fromkeys(places) if os.path.isfile(p) and is_on_the_host(p)]  # noqa: PTH113


def _fits(file: File, path: Path) -> bool:
    with tolerated(OSError):
        return file.size in (None, path.stat().st_size) and os.access(path, os.R_OK)
    return False


def _is_where_it_began(record: Record, file: File) -> bool:
    # Under its last set-up, a record with an unknown stage has none.
    was_given = record.stages[0].start if record.stages else record.parent or record.rerun_of
    match record.job:
        case {"resume": {"checkpoint": str(name)}} if was_given:
            return Path(name) == Path(file.path)
    return False


def _lost(record: Record, file: File, places: Sequence[Path]) -> Check:
    if _is_where_it_began(record, file):
        detail = f"the run began from a {file.path} that is no longer here"
        return Check("input", "fail", detail, "Name a folder that has a copy with --data-root.")
    if file.overwritten:
        detail = f"the run overwrote {file.path}, and what it held before is not here"
        return Check("input", "warn", detail, "If the program read it, the numbers will differ.")
    if not places:
        fix = "Name the folder that holds it with --data-root."
        return Check("input", "fail", f"{file.path} is missing", fix)
    if not os.access(places[0], os.R_OK):
        return Check("input", "fail", f"{file.path} cannot be read at {places[0]}")
    size = places[0].stat().st_size
    how = "another checksum" if size == file.size else f"{size:,} bytes, not {file.size or 0:,}"
    fix = "Fetch the original, and name its folder with --data-root."
    return Check("input", "fail", f"{file.path} has changed: {places[0]} has {how}", fix)


def _first_few(checks: list[Check], of_the_rest: str) -> Iterator[Check]:
    checks = sorted(checks, key=lambda check: check.status != "fail")
    yield from checks[:MOST_NAMED]
    if rest := checks[MOST_NAMED:]:
        yield Check("input", rest[0].status, f"{len(rest):,} more {of_the_rest}")


def _verified(found: Sequence[Found]) -> Iterator[Check]:
    if sure := [one.file for one in found if one.file.sha256]:
        size = sum(file.size or 0 for file in sure)
        yield Check("inputs", "ok", f"{counted(len(sure), 'file')} of {size:,} bytes, verified")
    unsure = (one.source for one in found if not one.file.sha256)
    warnings = [Check("input", "warn", f"{path} has no checksum in the record") for path in unsure]
    yield from _first_few(warnings, "have no checksum in the record")
