"""A hub's line to one host."""

import os

from aircask.launch.hosts import starting
from aircask.launch.hosts.arrival import Orders
from aircask.launch.hosts.hub import Line
from aircask.schedulers.ssh import Ssh


class Refusing(Ssh):
    def on_host(self, host, command):
        return ["/bin/sh", "-c", "echo 'Host key verification failed.' >&2; exit 255"]


def test_a_starter_that_fails_is_quoted_also_by_a_python_without_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setattr(starting, "is_this_machine", lambda _: False)
    for call in ((), ("call",)):
        dropped = []
        line = Line("far", Orders(["true"], {}, "/", 0o22), dropped.append)
        line.open(Refusing(), call)
        line.outbox.put(None)
        why = line.why_dropped(Refusing())
        assert (dropped, why.message) == ([line], "Host key verification failed.")
        assert "ssh far true" in why.fix
