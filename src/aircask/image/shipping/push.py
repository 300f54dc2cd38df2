"""Publish an image. Its tag moves last, when the SBOM and the signature are in place."""

import gzip
import json
import re
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO, Any

from aircask.base.checksums import file_sha256
from aircask.base.errors import AircaskError, InputError
from aircask.base.output import say
from aircask.base.paths import is_marked
from aircask.base.processes import LONG_SECONDS, output_of
from aircask.formats.manifest import MANIFEST_PATH, Manifest, no_manifest, parse_manifest
from aircask.image import sif
from aircask.image.build.engine import ENGINES
from aircask.image.reading import open_image
from aircask.image.registry import oci, signing, store
from aircask.image.registry.http import Refused
from aircask.image.registry.reference import Reference, is_reference, parse_reference
from aircask.image.registry.repository import Repository
from aircask.image.registry.signing import PrivateKey
from aircask.image.shipping import sbom
from aircask.image.shipping.pull import can_run, target_of

GZIP_MAGIC = b"\x1f\x8b"

DAMAGE = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError)
NONSENSE = (ValueError, LookupError, TypeError)
NOTHING = b"{}"

Pushed = dict[str, Any]  # what `aircask push --json` prints


def push(image: str, destination: str, key_file: Path | None) -> Pushed:
    reference = parse_reference(destination)
    key = signing.read_private_key(key_file) if key_file else None
    if reference.digest:
        raise InputError(f"{reference} has a digest", "Push to a tag; the digest is printed.")
    with tempfile.TemporaryDirectory(prefix="aircask-push-") as folder:
        way = _push_sif if reference.scheme == "oras" else _push_oci
        return way(image, reference, key, Path(folder))


def _push_sif(name: str, reference: Reference, key: PrivateKey | None, scratch: Path) -> Pushed:
    if not is_reference(name) and not Path(name).expanduser().exists() and ":" in name:
        raise InputError(
            f"there is no file {name}", "An image in an engine's store goes to docker://."
        )
    image = open_image(name)
    repository = _destination(name, image.manifest, reference)
    file, checksum = image.path, image.sif_sha256
    if key:  # a copy, as jobs may be running the file, and records name it by its checksum
        file = shutil.copyfile(image.path, scratch / "signed.sif")
        signing.sign_sif(file, key)
        checksum = file_sha256(file)
    title = {oci.TITLE: f"{image.manifest.name}.sif"}
    layer = oci.Descriptor(oci.SIF_LAYER, f"sha256:{checksum}", file.stat().st_size, title)
    config = repository.add(oci.SIF_CONFIG, NOTHING)
    repository.upload(layer, file, f"pushing {repository.reference}")
    listing = oci.make_manifest(config, [layer], annotations=_labels(image.manifest))
    pushed = _publish(repository, listing, image.manifest, key=None)
    for known in {checksum, image.sif_sha256}:
        store.keep_origin(known, str(repository.reference), listing.digest)
    return pushed


def _push_oci(name: str, reference: Reference, key: PrivateKey | None, scratch: Path) -> Pushed:
    """`name` is an image in an engine's store, or a file that `docker save` wrote."""
    if key and key.password is not None:
        signing.find_cosign()
    archive = Path(name).expanduser()
    if not archive.is_file():
        archive = scratch / "image.tar"
        _export(name, archive)
    elif is_marked(archive, sif.MAGIC):
        raise InputError(
            f"{name} is a SIF file, and docker:// is for OCI images",
            f"Push it to {replace(reference, scheme='oras')}, "
            "or push the oci_image that `aircask build --json` names.",
        )
    with _opened(archive) as tar:
        (contents,) = json.load(_member(tar, "manifest.json"))
        settings = dict(json.load(_member(tar, contents["Config"])))
        members = list(contents["Layers"])
        texts = (_manifest_in(_member(tar, member)) for member in reversed(members))
        text = next((text for text in texts if text is not None), None)
    if text is None:
        raise no_manifest(name)
    manifest = parse_manifest(text, name)
    repository = _destination(name, manifest, reference)

    labels = _labels(manifest)
    runtime = settings.get("config") or {}
    settings["config"] = runtime | {"Labels": (runtime.get("Labels") or {}) | labels}
    config = repository.add(oci.CONFIG, oci.encode(settings))
    layers = []
    for number, member in enumerate(members, 1):
        layers.append(_compressed_layer(archive, member, scratch / "layer"))
        what = f"pushing layer {number} of {len(members)}"
        repository.upload(layers[-1], scratch / "layer", what)
    listing = oci.make_manifest(config, layers, annotations=labels)
    return _publish(repository, listing, manifest, key)


def _destination(image: str, manifest: Manifest, reference: Reference) -> Repository:
    if manifest.publishable is not True:
        raise InputError(
            f"{image} is marked as not for publication",
            "Part of it is for tests or for one site alone. Copy the file where you need it, "
            "or build the image from the stock recipes.",
        )
    tag = reference.tag or usual_tag(manifest)
    promised = target_of(tag)
    if promised and not can_run(promised, manifest.target):
        raise InputError(
            f"the tag {tag} would offer {promised} CPUs an image that needs {manifest.target}",
            f"Use the tag {usual_tag(manifest)}.",
        )
    return Repository(replace(reference, tag=tag), "pull,push")


def usual_tag(manifest: Manifest) -> str:
    """`pull` never takes an MPICH image, an SDK or a debug build for the release itself."""
    kind = "-mpich" * (manifest.mpi_name == "mpich")
    kind += "-sdk" * ("sdk" in manifest.document) + "-debug" * manifest.is_for_debugging
    tag = f"{manifest.model_version}{kind}-{manifest.target}"
    return re.sub(r"[^\w.-]", "_", tag, flags=re.ASCII)


def _labels(manifest: Manifest) -> dict[str, str]:
    mpi = "MPICH" if manifest.mpi_name == "mpich" else "Open MPI"
    libraries = f"{mpi} {manifest.mpi_version} and libfabric {manifest.libfabric_version}"
    return {
        "org.opencontainers.image.title": manifest.name,
        "org.opencontainers.image.version": manifest.model_version,
        "org.opencontainers.image.description": (
            f"The aircask {manifest.name} image for {manifest.target}, with {libraries}"
        ),
        "aircask.stack": manifest.stack,
        "aircask.target": manifest.target,
    }


def _publish(
    repository: Repository, listing: oci.ImageManifest, manifest: Manifest, key: PrivateKey | None
) -> Pushed:
    reference = repository.reference
    assert reference.tag
    repository.put_manifest(listing.content, listing.digest)
    try:
        sbom_digest = _attach_sbom(repository, listing.descriptor, manifest)
    except Refused as refusal:
        sbom_digest = None
        say(f"warning: the SBOM is not attached, since {refusal.message}")
        say("`aircask sbom` prints it from the image itself")
    if key:
        signing.sign_oci(repository, listing.digest, key)
    earlier = repository.read("manifests", reference.tag)
    if earlier != listing.content:  # a registry with immutable tags refuses even a repetition
        repository.put_manifest(listing.content, reference.tag)
        if earlier:
            say(f"until now the tag stood for {reference.pinned(oci.digest_of(earlier))}")
    return {
        "reference": str(reference),
        "manifest_digest": listing.digest,
        "pinned": reference.pinned(listing.digest),
        "sif_sha256": listing.sif and listing.sif.sha256,  # as published: signing changes it
        "name": manifest.name,
        "target": manifest.target,
        "sbom_digest": sbom_digest,
        "packages": manifest.document["packages"],
    }


def _attach_sbom(repository: Repository, subject: oci.Descriptor, manifest: Manifest) -> str:
    """As a referrer. Where a registry keeps no list of those, an index under a tag is the list."""
    tag = subject.digest.replace(":", "-")
    from_registry = None
    with suppress(Refused):  # older registries answer 400, 405 or 406, and Harbor 2.7 even 401
        from_registry = repository.read("referrers", subject.digest)
    try:
        index = json.loads(from_registry or repository.read("manifests", tag) or NOTHING)
        referrers = list(index.get("manifests") or ())
        for referrer in referrers:
            if referrer.get("artifactType") == sbom.MEDIA_TYPE:
                return str(referrer["digest"])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise AircaskError(f"{repository.reference} has a damaged list of referrers") from None

    content = oci.encode(sbom.spdx_document(manifest))
    layer = repository.add(sbom.MEDIA_TYPE, content, **{oci.TITLE: f"{manifest.name}.spdx.json"})
    config = repository.add(oci.EMPTY, NOTHING)
    kind = {"artifactType": sbom.MEDIA_TYPE}
    artifact = oci.make_manifest(config, [layer], subject=subject.document(), **kind)
    repository.put_manifest(artifact.content, artifact.digest)
    if from_registry is None:
        referrers.append(artifact.descriptor.document() | kind)
        index = {"schemaVersion": 2, "mediaType": oci.INDEX, "manifests": referrers}
        repository.put_manifest(oci.encode(index), tag, oci.INDEX)
    return artifact.digest


def _export(image: str, archive: Path) -> None:
    """From the first engine that has it."""
    engines = (engine for engine in ENGINES.values() if engine.is_installed())
    engine = next((engine for engine in engines if engine.has(image)), None)
    if engine is None:
        raise InputError(
            f"{image} is neither a file nor an image that an engine has",
            "`aircask build --json` gives the image's name as oci_image.",
        )
    say(f"exporting {image} from {engine.name}")
    command = engine.save(image, archive)
    output_of(command, f"{engine.name} could not export {image}", seconds=LONG_SECONDS)


@contextmanager
def _opened(path: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(path) as tar:
            yield tar
    except DAMAGE + NONSENSE:
        raise InputError(
            f"{path} is not a whole archive of one image, as `docker save` writes it"
        ) from None


def _member(tar: tarfile.TarFile, name: str | tarfile.TarInfo) -> IO[bytes]:
    if file := tar.extractfile(name):
        return file
    raise KeyError(name)


def _manifest_in(layer: IO[bytes]) -> str | None:
    with tarfile.open(fileobj=layer) as files:
        found = [file for file in files if str(PurePosixPath("/", file.name)) == MANIFEST_PATH]
        return _member(files, found[-1]).read().decode() if found else None


def _compressed_layer(archive: Path, layer: str, output: Path) -> oci.Descriptor:
    """Without a name or a time in it, so that a registry knows a layer that it has seen."""
    with _opened(archive) as tar, output.open("wb") as file:
        source = _member(tar, layer)
        is_compressed = source.read(2) == GZIP_MAGIC
        source.seek(0)
        if is_compressed:
            shutil.copyfileobj(source, file)
        else:
            with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as compressor:
                shutil.copyfileobj(source, compressor)
    return oci.Descriptor(oci.LAYER, f"sha256:{file_sha256(output)}", output.stat().st_size)
