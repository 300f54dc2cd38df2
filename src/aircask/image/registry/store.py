"""The cache of pulled images, by digest. Only whole, verified files ever get a final name.

images/HEX.sif          the image whose manifest has the digest sha256:HEX
images/HEX.sha256       that file's checksum, where the manifest cannot give it
images/HEX.signature    the signature that was last accepted for it
images/HEX.work/        a download or conversion that is under way, or was interrupted
images/documents/HEX    manifests
images/origins/HEX      where the file with this checksum was pulled from or pushed to
"""

import json
from collections.abc import Iterable
from pathlib import Path

from aircask.base.errors import tolerated
from aircask.base.paths import cache_dir, replacing


def entry(digest: str, suffix: str = "", folder: str = "") -> Path:
    return cache_dir() / "images" / folder / f"{digest.removeprefix('sha256:')}{suffix}"


def keep(path: Path, content: bytes, made_from: Iterable[Path] = ()) -> None:
    with tolerated(OSError):  # compute nodes may see the cache read-only
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, made_from) as scratch:
            scratch.write_bytes(content)


def origin(sif_sha256: str) -> tuple[str, str] | tuple[None, None]:
    """Reference and manifest digest."""
    with tolerated(OSError, ValueError, KeyError, TypeError):
        known = json.loads(entry(sif_sha256, folder="origins").read_bytes())
        return str(known["reference"]), str(known["manifest_digest"])
    return None, None


def pulled_from(reference: str) -> Path | None:
    """The cached image that this reference last stood for. No registry is asked."""
    files = entry("", folder="origins").glob("[!.]*")  # the others are being written, and will go
    origins = sorted(files, key=lambda path: -path.stat().st_mtime)
    for name, digest in (origin(path.name) for path in origins):
        fits = name == reference or reference.endswith(f"@{digest}")
        if digest and fits and entry(digest, ".sif").exists():
            return entry(digest, ".sif")
    return None


def keep_origin(sif_sha256: str, reference: str, manifest_digest: str) -> None:
    known = {"reference": reference, "manifest_digest": manifest_digest}
    keep(entry(sif_sha256, folder="origins"), json.dumps(known).encode())
