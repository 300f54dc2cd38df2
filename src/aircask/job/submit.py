"""Start a job: in a queue, or in the foreground on the nodes at hand.

It runs the image that it was submitted with, however long it waits and lasts.
"""

import os
import re
import shlex
import signal
import sys
from pathlib import Path
from typing import TextIO

from aircask.base import processes, signals
from aircask.base.aside import move_aside
from aircask.base.debug_log import debug_log
from aircask.base.errors import AircaskError, InputError
from aircask.base.output import say
from aircask.base.paths import write_atomically
from aircask.base.words import counted
from aircask.formats.job import Job
from aircask.formats.record.types import ImageUsed
from aircask.image.reading import Image, open_image
from aircask.image.registry.reference import is_reference
from aircask.job.reading import filling_instance, read_job
from aircask.job.script import write_script
from aircask.launch.view.stages import job_file
from aircask.models.shared.run import STATE_FOLDER
from aircask.schedulers import QUEUES, allocation_here, queue_for
from aircask.schedulers.interface import ENDED

SCRIPT_HERE = Path(STATE_FOLDER, "here.sh")


def fitted(job: Job, here: bool) -> Job:
    """With `here`, the job on the nodes at hand, without what only a queue would read."""
    if not here:
        return filling_instance(job)
    if job.hostfile and job.hostfile.is_fifo():
        fault = f"{job.hostfile} is a pipe, and a job reads its host file for each launch"
        raise InputError(fault, "Save the hosts in a file.")
    allocation = allocation_here(job.hostfile)
    nodes = job.nodes or allocation.nodes
    asks = f"the job asks for {counted(nodes, 'node')}"
    if nodes > allocation.nodes:
        fix = f"Set nodes = {allocation.nodes}, or leave it out."
        if job.hostfile:
            raise InputError(f"{asks}, and {job.hostfile} names {allocation.nodes}", fix)
        if not allocation.job_id:
            fix += " For several, set hostfile, use a queue, or use --here inside an allocation."
            raise InputError(f"{asks}, and --here has this machine alone", fix)
        raise InputError(f"{asks}, and this allocation has {allocation.nodes}", fix)
    if nodes < allocation.nodes and allocation.job_id:
        say(f"warning: {asks}, so the rest of this allocation's {allocation.nodes} will idle")
    counts = set((allocation.tasks_per_node or ())[:nodes])
    if len(counts) == 1 and not job.ranks_per_node:
        job = job.changed(ranks_per_node=min(counts))
    no_options: dict[str, object] = {queue.key: {} for queue in QUEUES}
    return filling_instance(job.changed(nodes=nodes, time=None, scheduler=None, **no_options))


def pinned(job: Job, image: Image | ImageUsed) -> tuple[Job, str | None]:
    """The job with a digest in its reference, or else the checksum that its file must have."""
    if not (is_reference(job.image) and image.reference and image.manifest_digest):
        return job, image.sif_sha256
    # A tag may move, and the nodes may not reach the registry. Converting an OCI image does not
    # give the same file twice, so only the digest counts.
    name = f"{image.reference.partition('@')[0]}@{image.manifest_digest}"
    return job.changed(image=name), None


def waiting_for(job: Job, job_id: str, here: bool) -> Job:
    if here or not re.fullmatch(r"[0-9][\w.@\[\]-]*", job_id, re.ASCII):
        raise InputError("--behind takes the id of a job, and does not go with --here")
    queue = queue_for(job)
    # A queue refuses to wait for a job that it has forgotten.
    return job if queue.state_of(job_id) == ENDED else queue.after(job, job_id, only_if_ok=False)


def submit(job: Job, image: Image, name: str) -> tuple[str, Path]:
    """Returns its id and script. A rerun's later stages follow it, and the id is the last one's."""
    job, image_sha256 = pinned(job, image)
    queue = queue_for(job)
    if not queue.is_installed():
        named = shlex.quote(str(next(iter(job.read_from), "job.toml")))
        where, how = "this machine", "--here"
        if (job.nodes or 1) > 1:
            where, how = "hosts that you reach by ssh", "--hostfile FILE"
        raise AircaskError(
            f"{queue.name} is not installed here"
            if job.scheduler
            else "no scheduler that aircask knows takes jobs from this machine",
            f"To run it on {where}: aircask submit {named} {how}. "
            "On a cluster, submit from a login node, or load the scheduler's module.",
        )
    script, text = job.rundir / f"{name}.{queue.script_suffix}", write_script(job, image_sha256)
    differs = script.exists() and script.read_bytes() != text.encode()
    if differs and (earlier := move_aside(script)):
        say(f"the earlier {script.name} is now {earlier.name}")
    write_atomically(script, text, job.read_from)
    job_id = queue.submit(script, os.environ)
    if job.rerun and (file := job_file(job.rundir, job.rerun + 1)).exists():
        later = queue.after(filling_instance(read_job(file)), job_id)
        job_id, _ = submit(later, open_image(later.image), file.stem)
    return job_id, script


def carry_out(job: Job, image: Image, output: TextIO | None = None) -> int:
    """Returns the job's status. The later stages of a rerun follow it."""
    job, image_sha256 = pinned(job, image)
    (script := job.rundir / SCRIPT_HERE).parent.mkdir(exist_ok=True)
    write_atomically(script, write_script(job, image_sha256, here=True), job.read_from)
    status = in_the_foreground(["bash", script], output, may_repeat_ctrl_c=True)
    if not status and job.rerun and (file := job_file(job.rundir, job.rerun + 1)).exists():
        later = fitted(read_job(file).changed(hostfile=job.hostfile), here=True)
        return carry_out(later, open_image(later.image), output)
    return status


def in_the_foreground(
    command: processes.Command, output: TextIO | None, may_repeat_ctrl_c: bool = False
) -> int:
    """It gets our signals. Returns its status, or that of the signal that cut it off."""
    endings = []
    with processes.start(command, stdout=output) as process:

        def pass_on(number: int) -> None:
            if number in signals.ENDING:
                endings.append(128 + number)
            # The terminal sends Ctrl-C to both, and `run` answers a second by killing the ranks.
            if may_repeat_ctrl_c or not (number == signal.SIGINT and sys.stdin.isatty()):
                process.send_signal(number)

        with signals.handling(pass_on), processes.ending_with_us(process.pid):
            status = processes.exit_status(process.wait())
    if status:
        debug_log.forget()
    return endings[0] if status and endings else status
