"""Transfers against stand-in servers on loopback, which fail in ways that a real one will not."""

import errno
import fcntl
import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs

import pytest
from aircask.base.errors import AircaskError, InputError
from aircask.image.registry import http, oci, store
from aircask.image.registry.fetching import fetch, resolve
from aircask.image.registry.reference import parse_reference
from aircask.image.registry.repository import Repository

from tests.lab.registry import free_port
from tests.standins.registry import BASIC, CONTENT, LAYER, MANIFEST, Handler


def repository(server, version=":1"):
    return Repository(parse_reference(f"oras://{server.host}/gchp{version}"))


def pulled(server, version=":1"):
    path, _, _ = fetch(repository(server, version).reference)
    return path.read_bytes()


def ranges(server):
    return [request.headers["Range"] for request in server.seen if "/blobs/" in request.path]


def test_a_download_that_keeps_advancing_outlasts_the_limit_on_tries(serve):
    server = serve(lambda request: request.serve_image(cut=20_000))
    assert pulled(server) == CONTENT
    assert ranges(server) == [None, *(f"bytes={n}0000-" for n in (2, 4, 6, 8))]


def test_a_server_without_ranges_is_read_from_the_start(serve):
    cuts = iter([None, 30_000, None])
    assert pulled(serve(lambda request: request.serve_image(next(cuts), False))) == CONTENT


@pytest.mark.parametrize("spoilt", [False, True])
def test_an_interrupted_download_is_no_image_and_the_next_run_resumes(serve, tmp_path, spoilt):
    server = serve(lambda request: request.serve_image(0 if request.headers["Range"] else 30_000))
    with pytest.raises(AircaskError, match="broke off at 30,000 of 100,000 bytes, after 3 tries"):
        pulled(server)
    assert not list(tmp_path.rglob("*.sif"))
    if spoilt:
        next(tmp_path.rglob("*.partial")).write_bytes(bytes(30_000))
    server.behave, server.seen = Handler.serve_image, []
    assert pulled(server) == CONTENT
    assert ranges(server) == ["bytes=30000-", *[None] * spoilt]
    assert not list(tmp_path.rglob("*.work"))


def test_other_content_is_refused_and_not_kept(serve, tmp_path):
    server = serve(lambda request: request.serve_image(content=CONTENT[::-1] * 2))
    with pytest.raises(AircaskError, match="tampered"):
        pulled(server)
    with pytest.raises(AircaskError, match="tampered"):
        pulled(server, f"@sha256:{'0' * 64}")
    assert not [*tmp_path.rglob("*.sif"), *tmp_path.rglob("*.partial")]


def test_a_busy_registry_is_given_the_time_it_asks_for(serve, monkeypatch):
    pauses, busy = [], [429, 503]
    monkeypatch.setattr(http.time, "sleep", pauses.append)
    server = serve(lambda r: r.answer(busy.pop(), Retry_After=7) if busy else r.serve_image())
    assert pulled(server) == CONTENT
    assert pauses == [7, 7]


def test_a_tag_is_asked_for_once_and_a_known_digest_never(serve):
    server = serve(Handler.serve_image)
    pulled(server)
    assert len(server.seen) == 2
    assert pulled(server, f"@{MANIFEST.digest}") == CONTENT
    assert len(server.seen) == 2


def test_a_pulled_image_is_found_while_another_pull_notes_its_origin(serve):
    reference = repository(serve(Handler.serve_image)).reference
    path, checksum, digest = fetch(reference)
    store.keep_origin(checksum, str(reference), digest)
    # Like the scratch file of that note, it is listed, and is gone when it is looked at.
    store.entry(".note.partial", folder="origins").symlink_to("gone")
    assert store.pulled_from(str(reference)) == path


@pytest.mark.parametrize("locks", [True, False])
def test_concurrent_pulls(serve, monkeypatch, locks):
    def no_locks(*arguments):
        raise OSError(errno.ENOSYS, "as on Lustre without flock")

    if not locks:
        monkeypatch.setattr(fcntl, "flock", no_locks)
    server = serve(lambda request: request.serve_image(cut=10_000))
    with ThreadPoolExecutor(6) as jobs:
        assert list(jobs.map(pulled, [server] * 6)) == [CONTENT] * 6
    if locks:
        assert ranges(server).count(None) == 1


def test_tokens_are_renewed_and_stay_with_the_registry(serve):
    issued = []

    def issue(request):
        issued.append(f"t{len(issued)}")
        request.answer(200, json.dumps({"token": issued[-1]}).encode())

    def guard(request):
        valid = "Bearer t1" if "/blobs/" in request.path else "Bearer t0"
        if request.headers["Authorization"] != valid:
            challenge = f'Bearer realm="http://{tokens.host}/token",service="a,b"'
            request.answer(401, WWW_Authenticate=challenge)
        elif "/blobs/" in request.path:
            request.answer(307, Location=f"http://{bucket.host}/blobs/signed")
        else:
            request.serve_image()

    tokens, bucket = serve(issue), serve(lambda request: request.serve_image(cut=60_000))
    assert pulled(serve(guard)) == CONTENT
    assert [request.headers["Authorization"] for request in tokens.seen] == [BASIC] * 2
    asked = parse_qs(tokens.seen[0].path.partition("?")[2])
    assert asked == {"scope": ["repository:gchp:pull"], "service": ["a,b"]}
    assert [request.headers["Authorization"] for request in bucket.seen] == [None] * 2
    assert ranges(bucket) == [None, "bytes=60000-"]


def test_a_refresh_token_is_exchanged(serve, monkeypatch):
    def guard(request):
        if request.headers["Authorization"] == "Bearer t":
            request.serve_image()
        else:
            request.answer(401, WWW_Authenticate=f'Bearer realm="http://{tokens.host}/"')

    monkeypatch.setenv("APPTAINER_DOCKER_USERNAME", "<token>")
    tokens = serve(lambda request: request.answer(200, b'{"access_token": "t"}'))
    assert pulled(serve(guard)) == CONTENT
    assert parse_qs(tokens.seen[0].body.decode())["refresh_token"] == ["pw"]


def test_a_redirects_challenge_gets_no_login(serve):
    other = serve(lambda request: request.answer(401, WWW_Authenticate='Basic realm="x"'))
    server = serve(lambda request: request.answer(302, Location=f"http://{other.host}/"))
    with pytest.raises(AircaskError, match="401"):
        pulled(server)
    assert [request.headers["Authorization"] for request in other.seen] == [None]


@pytest.mark.parametrize(
    ("location", "cause"),
    [("file:///nowhere", "not HTTPS"), ("/again", "redirected more than"), ("http://[", "no URL")],
)
def test_bad_redirects(serve, location, cause):
    with pytest.raises(AircaskError, match=cause):
        pulled(serve(lambda request: request.answer(302, Location=location)))


def test_plain_http_beyond_loopback_is_on_request(serve, monkeypatch):
    monkeypatch.setattr(http, "is_loopback", lambda host: False)
    monkeypatch.setenv("no_proxy", "*")
    server = serve(Handler.serve_image)
    with pytest.raises(AircaskError):
        pulled(server)
    assert server.seen == []
    monkeypatch.setenv("AIRCASK_PLAIN_HTTP", f"other.example,{server.host}")
    assert pulled(server) == CONTENT


def test_no_registry_is_said_at_once(serve, capsys):
    absent = Repository(parse_reference(f"oras://127.0.0.1:{free_port()}/gchp:1"))
    with pytest.raises(AircaskError, match=r"cannot reach 127\.0\.0\.1"):
        resolve(absent)
    assert "trying again" not in capsys.readouterr().err


def test_tags_come_in_pages(serve):
    def pages(request):
        if "last=" in request.path:
            request.answer(200, b'{"tags": ["b", "\\u001b[2J"]}')
        else:
            request.answer(200, b'{"tags": ["a"]}', Link='</v2/gchp/tags/list?last=a>; rel="next"')

    assert repository(serve(pages)).tags() == ["a", "b"]


def test_an_index_gives_the_image_for_the_architecture(serve):
    entry = MANIFEST.descriptor.document() | {"platform": {"os": "linux", "architecture": "arm64"}}
    index = oci.encode({"manifests": [entry]})
    server = serve(lambda r: r.answer(200, index) if r.path[-2:] == "/1" else r.serve_image())
    assert resolve(repository(server), "aarch64").digest == MANIFEST.digest
    with pytest.raises(InputError, match="no image for x86_64; it has: arm64"):
        resolve(repository(server), "x86_64")


def test_a_failed_upload_is_sent_again_whole(serve, tmp_path):
    statuses = iter([404, 202, 502, 404, 202, 201])
    server = serve(lambda request: request.answer(next(statuses), Location="/upload?state=1"))
    (tmp_path / "file").write_bytes(CONTENT)
    repository(server).upload(LAYER, tmp_path / "file")
    sent = [(request.path, request.body) for request in server.seen if request.command == "PUT"]
    assert sent == [(f"/upload?state=1&digest={LAYER.digest}", CONTENT)] * 2
