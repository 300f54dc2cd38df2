"""One repository in a registry: its tags, manifests and blobs. All that arrives is verified."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, Literal

from aircask.base.checksums import file_sha256
from aircask.base.errors import AircaskError
from aircask.base.output import say, transfer
from aircask.base.words import rounded_size
from aircask.image.registry import http, oci
from aircask.image.registry.reference import DIGEST, TAG

CHUNK_BYTES = 1 << 20
MOST_PAGES = 1000
ACCEPT = {"Accept": ", ".join((oci.MANIFEST, oci.INDEX, oci.DOCKER_MANIFEST, oci.DOCKER_INDEX))}


class Repository(http.Session):
    def _document(self, location: str) -> tuple[bytes | None, str]:
        """Its content, or None if there is no such thing, and its Link header."""
        headers = ACCEPT if location.startswith("manifests/") else {}

        def attempt() -> tuple[bytes | None, str]:
            with self.request("GET", location, headers, expect=(200, 404)) as response:
                if response.status == 404:
                    return None, ""
                return http.read_document(response), response.headers.get("Link", "")

        return http.retrying(attempt)

    def _tampered(self, digest: str) -> AircaskError:
        return AircaskError(
            f"{self.reference} is corrupt or was tampered with: "
            f"what {self.reference.host} sent for {digest} has another checksum",
            "Nothing of it was kept. Tell its publisher.",
        )

    def read(self, kind: Literal["manifests", "blobs", "referrers"], name: str) -> bytes | None:
        """A small document, by tag or digest. Referrers go by the digest of their subject."""
        content, _ = self._document(f"{kind}/{name}")
        has_digest = kind != "referrers" and DIGEST.fullmatch(name)
        if content is not None and has_digest and oci.digest_of(content) != name:
            raise self._tampered(name)
        return content

    def tags(self) -> list[str]:
        tags: list[str] = []
        location = "tags/list"
        for _ in range(MOST_PAGES):
            page, link = self._document(location)
            try:
                tags += filter(TAG.fullmatch, json.loads(page or "{}").get("tags") or ())
            except (ValueError, TypeError, AttributeError):
                raise AircaskError(f"{self.reference.host} sent no list of tags") from None
            if not (following := re.search(r'<([^>]+)>; *rel="?next', link)):
                return tags
            location = following[1]
        raise AircaskError(f"{self.reference} has more than {MOST_PAGES} pages of tags")

    def download(self, blob: oci.Descriptor, path: Path, what: str) -> None:
        """Complete the file at `path`, which an earlier run may have begun."""
        with path.open("ab") as file, transfer(what, blob.size) as show:
            inherited = file.tell()
            if 0 < inherited < blob.size:
                say(f"resuming after {rounded_size(inherited)}")
            http.retrying(lambda: self._append(blob, file, show), file.tell)
        if file_sha256(path) == blob.sha256:
            return
        path.unlink()
        if not inherited:
            raise self._tampered(blob.digest)
        self.download(blob, path, what)  # the earlier part may have been the bad one

    def _append(self, blob: oci.Descriptor, file: BinaryIO, show: Callable[[int], None]) -> None:
        if file.tell() >= blob.size:
            return
        rest = {"Range": f"bytes={file.tell()}-"} if file.tell() else {}
        location = f"blobs/{blob.digest}"
        with self.request("GET", location, rest, expect=(200, 206, 416)) as response:
            if response.status == 416:
                return  # it has less than it declared, as the checksum will show
            if response.status == 200:
                file.seek(0)
                file.truncate()
            while chunk := http.read_some(response, min(CHUNK_BYTES, blob.size - file.tell())):
                file.write(chunk)
                show(file.tell())
        if file.tell() < blob.size:
            raise http.Interrupted(
                f"the download broke off at {file.tell():,} of {blob.size:,} bytes"
            )

    def upload(self, blob: oci.Descriptor, source: Path | bytes, what: str = "uploading") -> None:
        """In one request, since several large registries take no chunks."""

        def attempt() -> None:
            with self.request("HEAD", f"blobs/{blob.digest}", expect=(200, 404)) as known:
                if known.status == 200:
                    return
            with self.request("POST", "blobs/uploads/", body=b"", expect=(202,)) as begun:
                place = http.follow(begun.url, begun.headers.get("Location", ""))
            place = http.with_query(place, f"digest={blob.digest}")
            headers = {"Content-Type": "application/octet-stream", "Content-Length": str(blob.size)}
            with transfer(what, blob.size) as show:
                body = source if isinstance(source, bytes) else lambda: _chunks(source, show)
                self.request("PUT", place, headers, body, expect=(201,)).close()

        http.retrying(attempt)

    def add(self, media_type: str, content: bytes, **annotations: str) -> oci.Descriptor:
        """Upload a small blob."""
        blob = oci.describe(media_type, content, **annotations)
        self.upload(blob, content)
        return blob

    def put_manifest(self, content: bytes, tag_or_digest: str, kind: str = oci.MANIFEST) -> None:
        location, headers = f"manifests/{tag_or_digest}", {"Content-Type": kind}
        http.retrying(lambda: self.request("PUT", location, headers, content, (201,)).close())


def _chunks(path: Path, show: Callable[[int], None]) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
            show(file.tell())
