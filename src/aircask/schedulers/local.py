"""This machine alone, where a process needs no help to start."""

from aircask.schedulers.interface import Allocation, Scheduler


class Local(Scheduler):
    name = "this machine"


SCHEDULER = Local()
ALONE = Allocation(SCHEDULER)
