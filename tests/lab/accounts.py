"""The lab as most cluster accounts find their site: no engine, a web proxy, and a remote home."""

import select
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

from tests.lab import mounts, software
from tests.lab.base import require_programs

BUILDERS = ("buildah", "podman", "docker", "new[ug]idmap", "mmdebstrap", "fakeroot*")
DEBIAN = {"deb.debian.org", "security.debian.org"}


@contextmanager
def without_builders(lab):
    """No host has an engine, nor any other help with a build. The user never has ids."""
    not_a_program = lab.root / "empty"
    not_a_program.touch()
    programs = software.system_programs(*BUILDERS)
    with lab.bind(not_a_program, *programs, hosts=[lab.login, *lab.nodes]):
        yield


class _Relay(StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        head = [self.rfile.readline()]
        while head[-1].strip():
            head.append(self.rfile.readline())
        method, target, _ = head[0].decode().split()
        is_tunnel = method == "CONNECT"
        host = urlsplit(f"//{target}" if is_tunnel else target).hostname
        if host not in DEBIAN:
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
            return
        with socket.create_connection((host, 443 if is_tunnel else 80)) as far, suppress(OSError):
            if is_tunnel:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:  # one request to a connection, since each may be for another host
                line = head[0].replace(f"http://{host}".encode(), b"", 1)
                far.sendall(b"".join([line, b"Connection: close\r\n", *head[1:]]))
            others = {far: self.connection} | ({self.connection: far} if is_tunnel else {})
            while True:
                for end in select.select(list(others), [], [])[0]:
                    if not (data := end.recv(1 << 18)):
                        return
                    others[end].sendall(data)


@contextmanager
def debian_proxy(lab):
    """Yields the variables of a proxy on the login host, which leads to Debian's archive alone."""

    def listen():  # in a thread of its own, which stays in that network
        with Path(f"/proc/{lab.pid_of(lab.login)}/ns/net").open() as network:
            assert mounts.libc.setns(network.fileno(), 0) == 0
        return ThreadingTCPServer(("", 0), _Relay)

    with ThreadPoolExecutor(1) as thread:
        server = thread.submit(listen).result()
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever).start()
    address = f"http://{lab.login}:{server.server_address[1]}"
    try:
        yield {"http_proxy": address, "https_proxy": address, "no_proxy": "127.0.0.1"}
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def remote_home(lab):
    """A stand-in for a home on NFS, which this machine's kernel need not be able to mount.

    Each host has its own FUSE client, and so its own stale view of names and sizes, and locks that
    no other host sees. There are no extended attributes, and no file can be given away.
    """
    require_programs(["bindfs"], "packages-slow.txt")
    served = lab.root / "served"
    served.mkdir()
    shutil.chown(served, lab.uid, lab.uid)
    traits = ["--xattr-none", "--chown-deny", "--chgrp-deny", "--multithreaded"]
    traits += ["-o", "nodev,nosuid,attr_timeout=3,entry_timeout=3,negative_timeout=3"]
    with ExitStack() as undo:
        undo.callback(shutil.rmtree, served)
        for host in (lab.login, *lab.nodes):
            as_root = {"host": host, "root": True, "check": True, "cwd": "/"}
            # FUSE 2 mounts only on an empty folder, and earlier tests have used this home.
            lab.run(["mount", "-t", "tmpfs", "empty", lab.home], **as_root)
            undo.callback(lab.run, ["umount", "--lazy", lab.home], **as_root)
            lab.run(["bindfs", *traits, served, lab.home], **as_root)
            undo.callback(lab.run, ["umount", "--lazy", lab.home], **as_root)
        yield served
