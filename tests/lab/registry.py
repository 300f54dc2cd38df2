"""A real registry, Debian's docker-registry, on loopback."""

import json
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


def free_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return unused.getsockname()[1]


class Registry:
    """`http` and `sections` add to docker-registry's configuration."""

    def __init__(self, folder, http=None, **sections):
        if not shutil.which("docker-registry"):
            pytest.skip("no docker-registry: see tests/lab/packages.txt")
        self.port = free_port()
        self.host = f"127.0.0.1:{self.port}"
        self.storage = folder / "storage"
        self.log = folder / "registry.log"
        self._config = folder / "registry.yml"
        config = {
            "version": "0.1",
            "log": {"level": "error"},
            "storage": {"filesystem": {"rootdirectory": str(self.storage)}},
            "http": {"addr": self.host, "secret": "lab", **(http or {})},
        }
        self._config.write_text(json.dumps(config | sections))

    def oras(self, name):
        return f"oras://{self.host}/{name}"

    def docker(self, name):
        return f"docker://{self.host}/{name}"

    def blob(self, digest):
        """The file in which the registry keeps a blob or a manifest."""
        sha256 = digest.removeprefix("sha256:")
        return self.storage / "docker/registry/v2/blobs/sha256" / sha256[:2] / sha256 / "data"

    def _listens(self):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0

    @contextmanager
    def serving(self):
        command = ["docker-registry", "serve", self._config]
        with self.log.open("a") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
            try:
                while not self._listens():
                    assert server.poll() is None, self.log.read_text()
                    time.sleep(0.02)
                yield self
            finally:
                server.kill()

    @contextmanager
    def serving_in(self, lab, *hosts):
        """Serve the same images at the same address on those hosts, each with its own loopback."""
        command = ["docker-registry", "serve", self._config]
        listening = ["ss", "--no-header", "--listening", "--tcp", f"sport = {self.port}"]
        with self.log.open("a") as log, ExitStack() as running:
            for host in hosts:
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                server = running.enter_context(lab.popen(command, host=host, root=True, **streams))
                running.callback(server.kill)
                lab.wait_for(lambda h=host: lab.run(listening, host=h).stdout, "the registry")
            yield self


@contextmanager
def stand_in_front(registry, refusal):
    """Stands in for a stricter registry: `refusal` gives a status, or None to pass a request on."""

    class Front(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if status := refusal(self.command, self.path, body):
                return self.send_error(status)
            with closing(HTTPConnection(registry.host)) as behind:
                behind.request(self.command, self.path, body, self.headers)
                answer = behind.getresponse()
                self.send_response_only(answer.status)
                for name, value in answer.getheaders():
                    self.send_header(name, value)
                self.end_headers()
                return self.wfile.write(answer.read())

        do_HEAD = do_POST = do_PUT = do_GET

        def handle(self):
            if self.rfile.peek(1)[:1] != b"\x16":  # an offer of TLS
                super().handle()

    with ThreadingHTTPServer(("127.0.0.1", 0), Front) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    """For commands on this machine. Tests share it, so each takes a repository of its own."""
    with Registry(tmp_path_factory.mktemp("registry")).serving() as running:
        yield running


@pytest.fixture
def lab_registry(lab):
    """Reached from this machine and from the lab's login host. The nodes have no way to it."""
    with Registry(lab.workdir()).serving() as running, running.serving_in(lab, "login"):
        yield running
