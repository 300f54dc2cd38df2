"""The runs of a verification: their shapes, and carrying them out here or in the queue."""

import filecmp
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from aircask.base import processes
from aircask.base.checksums import stamp_of
from aircask.base.errors import AircaskError, InputError, tolerated
from aircask.base.output import say
from aircask.base.threads import in_background
from aircask.formats.instance import find_instance, machine_of
from aircask.formats.job import Job
from aircask.formats.record.reader import read_record
from aircask.job.checks import check_job
from aircask.job.lock import Lock, Locked
from aircask.job.submit import carry_out, fitted, submit
from aircask.models import find_model
from aircask.models.shared.branching import with_table
from aircask.plan.placement import capacity
from aircask.schedulers import allocation_here, queue_for
from aircask.schedulers.interface import ENDED

NODES_WANTED = 3  # on two, most ways of summing give the same bits
LONGEST_PAUSE = 30
LOOK_SECONDS = 0.02

Shape = Mapping[str, str]  # keys for the job of a branch


def shape(nodes: int | None, per_node: int | None) -> dict[str, str]:
    counts = {"nodes": nodes, "ranks_per_node": per_node}
    return {key: str(count) for key, count in counts.items() if count}


def _can_be_had(job: Job, nodes: int, per_node: int, here: bool) -> bool:
    if per_node > (job.ranks_per_node or 0) and not job.oversubscribe:
        machine = job.instance and machine_of(find_instance(job.instance))
        if not machine or per_node > capacity(machine, job.threads, job.smt):
            return False
    if here:
        return nodes <= allocation_here(job.hostfile).nodes
    shaped = job.changed(nodes=nodes, ranks_per_node=per_node)
    return all(check.status == "ok" for check in queue_for(job).check_job(shaped))


def other_shapes(job: Job, here: bool) -> dict[str, Shape | None]:
    """By the checks that need them."""
    return {"nodes": _other_nodes(job, here), "layout": _other_layout(job, here)}


def _other_nodes(job: Job, here: bool) -> Shape | None:
    """For the same ranks."""
    nodes, ranks = job.nodes or 1, job.ranks or 1
    for count in (NODES_WANTED, *range(nodes + 1, 2 * nodes + 1), *range(nodes - 1, 0, -1)):
        if count != nodes and not ranks % count and _can_be_had(job, count, ranks // count, here):
            return shape(count, ranks // count)
    return None


def _other_layout(job: Job, here: bool) -> Shape | None:
    """The nearest other number of ranks among which the model can divide its grid."""
    model, nodes, per_node = find_model(job.model), job.nodes or 1, job.ranks_per_node or 1
    has_layout = "layout" in model.table.model_fields
    free = with_table(job, layout="auto") if has_layout else job
    freeing = {f"{model.table_name}.layout": "auto"} if has_layout else {}
    shapes = [(nodes, count) for count in range(per_node - 1, 0, -1)]
    shapes += [(count, per_node) for count in (*range(nodes - 1, 0, -1), 2 * nodes)]
    for count, each in (*shapes, (nodes, 2 * per_node)):
        with tolerated(InputError):
            model.lay_out(free, count * each)
            if _can_be_had(job, count, each, here):
                return shape(count, each) | freeing
    return None


def carry_out_all(jobs: Sequence[Job], here: bool) -> list[str]:
    """Returns for each why it did not complete, or else nothing."""
    refusals, queued = {}, {}
    try:
        for job in jobs:
            job = fitted(job, here)
            checks, image = check_job(job, here)
            if failed := [check.sentence for check in checks if check.status == "fail"]:
                refusals[job.rundir] = "\n".join(failed)
            elif image and here:
                say(f"running {job.rundir.name}")
                carry_out(job, image, sys.stderr)
                with tolerated(InputError):
                    if (record := read_record(job.rundir)).status == "incomplete":
                        raise AircaskError(f"{job.rundir.name} was cut off: {record.error}")
            elif image:
                queued[job_id := submit(job, image, "job")[0]] = job
                say(f"{job.rundir.name} is job {job_id}")
        _wait(queued)
    finally:
        for job_id, job in queued.items():
            say(f"cancelling job {job_id}")
            processes.ask([*queue_for(job).cancel_command.split(), job_id])
    return [refusals.get(job.rundir) or _failure(job) for job in jobs]


def _wait(queued: dict[str, Job]) -> None:
    """Takes out each that has ended."""
    began = answered = time.monotonic()
    while queued:
        time.sleep(min(1 + (time.monotonic() - began) / 20, LONGEST_PAUSE))
        for job_id, job in list(queued.items()):
            if state := queue_for(job).state_of(job_id):
                answered = time.monotonic()
            with tolerated(Locked):  # it may go on under another id
                if state == ENDED:
                    Lock(job.rundir, os.environ).refuse_if_held()
                    del queued[job_id]
        if time.monotonic() > answered + processes.patience():
            raise AircaskError("the scheduler no longer answers")


def _failure(job: Job) -> str:
    try:
        record = read_record(job.rundir)
    except InputError:
        return f"it left no record: see the job's output in {job.rundir}"
    return "" if record.status == "completed" else record.error or "it was cut off"


@contextmanager
def keeping_a_checkpoint(checkpoint: Path | None, kept: Path) -> Iterator[None]:
    """While a command runs. Afterwards `kept` is the one before its last, if that was seen."""
    has_ended = threading.Event()
    watcher = in_background(_keep_copies, checkpoint, kept, has_ended)
    try:
        yield
    finally:
        has_ended.set()
        watcher.join()


def _keep_copies(checkpoint: Path | None, kept: Path, has_ended: threading.Event) -> None:
    newest, fresh = kept.with_suffix(".newest"), kept.with_suffix(".new")
    seen, is_last = None, False
    while checkpoint and not is_last:
        is_last = has_ended.wait(LOOK_SECONDS)
        with tolerated(OSError):
            if (status := checkpoint.stat()).st_size and (before := stamp_of(status)) != seen:
                shutil.copy(checkpoint, fresh)
                if stamp_of(checkpoint.stat()) == before:
                    if seen and not filecmp.cmp(fresh, newest, shallow=False):
                        newest.replace(kept)
                    fresh.replace(newest)
                    seen = before
    for scratch in (newest, fresh):
        scratch.unlink(missing_ok=True)
