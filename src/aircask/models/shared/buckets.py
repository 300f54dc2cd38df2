"""Public S3 buckets, without credentials. One listing tells of all the files in a folder."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import BinaryIO
from urllib.parse import quote

from botocore import UNSIGNED
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.httpsession import URLLib3Session
from botocore.session import Session
from botocore.utils import get_environ_proxies

from aircask.base.errors import AircaskError, tolerated

TRIES = 4
SECONDS_TO_CONNECT, SECONDS_TO_READ = 15, 60
FIX = "Use a machine that reaches the internet, or name a mirror in AWS_ENDPOINT_URL_S3."


class NoSuchBucket(AircaskError):
    pass


@dataclass(frozen=True, slots=True)
class Remote:
    bucket: str
    key: str
    size: int
    etag: str

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    @property
    def request(self) -> dict[str, str]:
        """For this version of the file, and no other."""
        version = {"IfMatch": f'"{self.etag}"'} if self.etag else {}
        return {"Bucket": self.bucket, "Key": self.key, **version}


class Buckets:
    def __init__(self, parallel: int) -> None:
        self.parallel = parallel
        settings = Config(
            signature_version=UNSIGNED,
            defaults_mode="legacy",  # a user's "auto" would ask the metadata service
            max_pool_connections=parallel,
            connect_timeout=SECONDS_TO_CONNECT,
            read_timeout=SECONDS_TO_READ,
            retries={"mode": "standard", "total_max_attempts": TRIES},
            response_checksum_validation="when_required",  # we check whole files, also resumed ones
        )
        self._routes: dict[str, tuple[str, URLLib3Session]] = {}  # by bucket
        self._finding_a_route = threading.Lock()
        try:
            session = Session()
            # Nothing here needs a date, and parsing them is most of the work of a listing.
            parsers = session.get_component("response_parser_factory")
            parsers.set_parser_defaults(timestamp_parser=str)
            self.client = session.create_client("s3", region_name="us-east-1", config=settings)
            self._trusted = session.get_config_variable("ca_bundle") or True
        except (BotoCoreError, ValueError) as error:
            fix = "Correct or unset your AWS_ variables. No account is needed."
            raise AircaskError(f"cannot set up a client for S3: {error}", fix) from None

    def open(self, remote: Remote, span: str) -> tuple[BinaryIO, bool]:
        """The bytes of a range, and False if the server sends the whole file instead.

        The client takes longer to ask than a small file takes to come. So it is used only after a
        plain request has failed, for its retries, its redirects and its words.
        """
        url, connections = self._route(remote.bucket)
        headers = {"Range": span} | ({"If-Match": f'"{remote.etag}"'} if remote.etag else {})
        request = AWSRequest("GET", url + quote(remote.key), headers, stream_output=True)
        with tolerated(BotoCoreError):
            answer = connections.send(request.prepare())
            if answer.status_code == HTTPStatus.PARTIAL_CONTENT:
                return answer.raw, True
            answer.raw.close()
        answer = self.client.get_object(**remote.request, Range=span)
        return answer["Body"], "ContentRange" in answer

    def _route(self, bucket: str) -> tuple[str, URLLib3Session]:
        with self._finding_a_route:
            if bucket not in self._routes:
                url = self.client.generate_presigned_url(
                    "get_object", {"Bucket": bucket, "Key": "x"}
                )
                connections = URLLib3Session(
                    verify=self._trusted,
                    proxies=get_environ_proxies(url),
                    timeout=(SECONDS_TO_CONNECT, SECONDS_TO_READ),
                    max_pool_connections=self.parallel,
                )
                self._routes[bucket] = url.removesuffix("x"), connections
            return self._routes[bucket]

    def listing(self, folders: Sequence[str], any_depth: bool = False) -> dict[str, Remote | None]:
        """Of one folder's URLs in buckets that are laid out alike. The first with a name counts.

        A sub-folder has None. At any depth, the names are not yet fit to be paths.
        """
        found: dict[str, Remote | None] = {}
        absent = []
        for folder in folders:
            try:
                for name, remote in self._list(folder, any_depth):
                    found.setdefault(name, remote)
            except NoSuchBucket as error:  # a mirror need not have every one
                absent.append(error)
        if len(absent) == len(folders):
            raise absent[0]
        return found

    def _list(self, folder: str, any_depth: bool) -> Iterator[tuple[str, Remote | None]]:
        bucket, _, prefix = folder.removeprefix("s3://").partition("/")
        paginator = self.client.get_paginator("list_objects_v2")
        options = {} if any_depth else {"Delimiter": "/"}
        with explained(f"cannot list {folder}"):
            for page in paginator.paginate(Bucket=bucket, Prefix=prefix, **options):
                for inner in page.get("CommonPrefixes", ()):
                    yield inner["Prefix"].removeprefix(prefix).rstrip("/"), None
                for item in page.get("Contents", ()):
                    if not (key := item["Key"]).endswith("/"):  # consoles mark folders so
                        etag = re.sub(r"[^\w-]", "", item.get("ETag", ""))
                        yield key.removeprefix(prefix), Remote(bucket, key, item["Size"], etag)


@contextmanager
def explained(what: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        code = error.response.get("Error", {}).get("Code")
        if code in ("PreconditionFailed", "412"):
            raise AircaskError(f"{what}: it has just changed in the bucket") from None
        kind = NoSuchBucket if code == "NoSuchBucket" else AircaskError
        raise kind(f"{what}: the server answers {code!r:.60}") from None
    except BotoCoreError as error:
        raise AircaskError(f"{what}: {error}", FIX) from None
