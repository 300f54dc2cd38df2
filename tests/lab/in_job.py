"""`in-job COMMAND...`: what salloc is to Slurm. COMMAND runs in a real job, with our streams.

The lab puts the line that queues a script from standard input in IN_JOB_SUBMIT.
"""

import ctypes
import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36


def ask(command):
    submit = os.environ.pop("IN_JOB_SUBMIT")
    with (
        tempfile.TemporaryDirectory(dir=Path.home()) as home,
        socket.socket(socket.AF_UNIX) as door,
    ):
        door.bind(f"{home}/door")
        door.listen()
        script = f"#!/bin/sh\nexec {sys.executable} -IS {__file__} --serve {home}/door\n"
        subprocess.run(
            ["sh", "-c", submit], input=script.encode(), stdout=subprocess.DEVNULL, check=True
        )
        with door.accept()[0] as line:
            socket.send_fds(line, [b"."], [0, 1, 2])
            line.sendall(json.dumps([command, dict(os.environ), str(Path.cwd())]).encode() + b"\n")
            return (line.recv(1) or b"\xff")[0]


def serve(door):
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(door)
        stdin, stdout, stderr = socket.recv_fds(line, 1, 3)[1]
        command, environ, folder = json.loads(line.makefile().readline())
        streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        environ = {**os.environ, **environ}
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
        status = subprocess.call(command, env=environ, cwd=folder, umask=0o022, **streams)
        # The end of a job kills its processes at once. As under a batch script with more lines,
        # those of a command that was killed have time to clear up.
        with suppress(ChildProcessError):
            while status < 0:
                os.wait()
        line.sendall(bytes([status if status >= 0 else 128 - status]))


if __name__ == "__main__":
    sys.exit(serve(sys.argv[2]) if sys.argv[1] == "--serve" else ask(sys.argv[1:]))
