"""Everything about a job that can be known before the queue."""

import os
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import archspec.cpu

from aircask.base.credentials import Censor
from aircask.base.errors import AircaskError, Check, caught, failed
from aircask.base.groups import grouped
from aircask.base.words import counted, some
from aircask.formats.instance import Instance, find_instance, machine_of
from aircask.formats.job import Job
from aircask.formats.targets import runs_on
from aircask.formats.tuning import read_tuning_file
from aircask.host.mpi import LIBMPI, library_in
from aircask.image.reading import Image, open_image
from aircask.job.confined import ask_where_it_runs
from aircask.job.history import History
from aircask.job.lock import Lock, Locked
from aircask.job.versions import stage_of
from aircask.launch.agent import Agent
from aircask.launch.agents import Agents
from aircask.launch.profile import LIBRARY, lacks_ipm
from aircask.launch.recorder.writer import describe_image
from aircask.models import find_model
from aircask.models.shared.image_files import run_in_image
from aircask.models.shared.run import hidden_by_the_image
from aircask.plan.host_mpi import require_replaceable
from aircask.plan.mpi import mpi_of
from aircask.plan.parts import plan_binds
from aircask.plan.placement import place_ranks
from aircask.schedulers import QUEUES, allocation_here, queue_for, ssh

LOCAL_TO_A_NODE = ("/tmp", "/dev/shm")


def check_job(job: Job, here: bool = False) -> tuple[list[Check], Image | None]:
    """A reference is resolved and pulled here, so the image comes back with the findings."""
    image = None
    try:
        image = open_image(job.image)
        checks = [Check("image", "ok", f"{job.image} ({image.manifest.name})")]
    except (AircaskError, OSError) as error:
        checks = [failed("image", error)]
    if image and job.instance:
        checks += _target(image, find_instance(job.instance))
    checks += check_file_alone(job)
    checks += () if here else caught("queue", lambda: queue_for(job).check_job(job))
    checks += caught("hosts", lambda: _hosts(job)) if here and job.hostfile else ()
    in_folders = partial(_check_folders, image, is_one_machine=here and job.nodes == 1)
    checks += caught("rerun", lambda: ask_where_it_runs(in_folders, job))
    # One unreadable file stops several of these in the same words.
    return [same[0] for same in grouped(checks, lambda c: (c.status, c.detail)).values()], image


def _hosts(job: Job) -> Iterator[Check]:
    """The verdict and the checkpoints are read here, so the ranks must write in this folder."""
    allocation = allocation_here(job.hostfile)
    if allocation.scheduler is not ssh.SCHEDULER:
        return
    with closing(Agents(allocation, job.nodes or 1, with_pmix=False)) as agents:
        agents.ask_all(Agent.call, os.getpid)
        if apart := agents.hosts_apart(job.rundir):
            detail = f"{job.rundir} is not shared with {some(apart)}"
            yield Check("hosts", "fail", detail, "Keep it on storage that all nodes share.")
        else:
            yield Check("hosts", "ok", f"aircask starts on {some(list(agents.hosts))}")


def _check_folders(image: Image | None, job: Job, is_one_machine: bool) -> list[Check]:
    checks: list[Check] = []
    checks += caught("binds", lambda: _asked_binds(job))
    checks += caught("run directory", lambda: _run_directory(job, is_one_machine))
    if os.path.isdir(job.rundir):  # noqa: PTH112  (Path.is_dir raises on a closed folder)
        checks += caught("lock", lambda: _lock(job))
        checks += caught("threads", lambda: check_threads(job, image))
        checks += caught("profile", lambda: _profile(job, image))
        checks += caught("host MPI", lambda: _host_mpi(job, image))
        checks += caught("tuning", lambda: _tuning(job, image))
        checks += caught("layout", lambda: _layout(job))
        checks += caught(job.model, lambda: find_model(job.model).check(job, image))
        checks += caught("history", lambda: _history(job, image))
        checks += caught("paths", lambda: _needed_paths(job))
    return checks


def check_file_alone(job: Job) -> list[Check]:
    """What needs neither the image nor the run directory."""
    return [*caught("ranks", lambda: _ranks(job)), *_fabric(job), *_variables(job), *_tables(job)]


def check_threads(job: Job, image: Image | None) -> Iterator[Check]:
    if image and job.threads > 1 and not find_model(job.model).has_threads(job, image):
        yield Check(
            "threads",
            "fail",
            f"threads is {job.threads}, and this {job.model} is built without threading, "
            f"so {job.threads - 1} of every {job.threads} cores would idle",
            "Set threads = 1, and use more ranks.",
        )


def _profile(job: Job, image: Image | None) -> Iterator[Check]:
    if image and job.profile:
        if run_in_image(image, ["test", "-f", LIBRARY]).returncode:
            raise lacks_ipm(image.path)
        yield Check("profile", "ok", f"the image has {LIBRARY}")


def _host_mpi(job: Job, image: Image | None) -> Iterator[Check]:
    """The MPI itself is judged on the job's nodes, which alone may have it."""
    if image and job.host_mpi:
        require_replaceable(image.manifest)
        if not library_in(job.host_mpi):
            detail = f"{job.host_mpi} has no {LIBMPI} on this machine"
            yield Check(
                "host MPI", "warn", detail, "The job fails unless its nodes have one there."
            )


def _history(job: Job, image: Image | None) -> Iterator[Check]:
    if image:
        censor = Censor(os.environ)
        setup = stage_of(job, describe_image(image), {}, censor)
        for detail in History(job, censor).foresee(setup):
            yield Check("history", "warn", detail, "The run goes on in a new stage of its record.")


def _tuning(job: Job, image: Image | None) -> Iterator[Check]:
    known = mpi_of(image.manifest).algorithm_counts if image else {}
    tuning = None if job.tuning in ("auto", "off") else read_tuning_file(Path(job.tuning), known)
    if tuning and tuning.rules and job.ranks not in (None, tuning.shape.ranks):
        detail = f"{job.tuning} is for {tuning.shape.ranks} ranks, and will not be used"
        yield Check("tuning", "warn", detail, "Run `aircask tune` at this job's shape.")


def _run_directory(job: Job, is_one_machine: bool) -> Iterator[Check]:
    name, folder = "run directory", job.rundir
    if not folder.is_dir():
        yield Check(name, "fail", f"there is no folder {folder}", "Make it, or correct rundir.")
    elif not os.access(folder, os.W_OK | os.X_OK):
        yield Check(name, "fail", f"you cannot write in {folder}", "Run in a copy of your own.")
    elif not is_one_machine and any(map(folder.resolve().is_relative_to, LOCAL_TO_A_NODE)):
        detail = f"on most clusters each node has its own {Path(*folder.resolve().parts[:2])}"
        yield Check(name, "warn", detail, f"Move {folder} to storage that the nodes share.")
    else:
        yield Check(name, "ok", str(folder))


def _lock(job: Job) -> Iterator[Check]:
    try:
        Lock(job.rundir, os.environ).refuse_if_held()
    except Locked as held:
        waits = held.ending or queue_for(job).waits(job)
        yield Check("lock", "warn" if waits else "fail", held.message, held.fix)


def _ranks(job: Job) -> Iterator[Check]:
    nodes, threads = counted(job.nodes or 1, "node"), counted(job.threads, "thread")
    if job.ranks_per_node is None:
        yield Check("ranks", "ok", f"{nodes}, with as many ranks of {threads} as fit")
        return
    warnings: tuple[str, ...] = ()
    if job.instance:
        instance = find_instance(job.instance)
        warnings = place_ranks(
            machine_of(instance),
            job.ranks_per_node,
            job.threads,
            smt=job.smt,
            oversubscribe=job.oversubscribe,
        ).warnings
    yield from (Check("ranks", "warn", warning) for warning in warnings)
    if not warnings:
        yield Check(
            "ranks", "ok", f"{nodes} with {counted(job.ranks_per_node, 'rank')} of {threads}"
        )


def _layout(job: Job) -> Iterator[Check]:
    if job.ranks and (layout := find_model(job.model).lay_out(job, job.ranks)):
        yield Check("layout", "ok", ", ".join(f"{key} = {n}" for key, n in layout.items()))


def _target(image: Image, instance: Instance) -> Iterator[Check]:
    built, offered = map(archspec.cpu.TARGETS.get, (image.manifest.target, instance.target))
    if built is None or offered is None or runs_on(built, offered):
        return
    # Between two vendors' CPUs, only the node's own list of features can decide.
    certain = built.family != offered.family or built.vendor in ("generic", offered.vendor)
    yield Check(
        "cpu",
        "fail" if certain else "warn",
        f"the image is built for {built.name}, and {instance.name} is {offered.name}",
        f"Use an image built with --target {offered.name}.",
    )


def _fabric(job: Job) -> Iterator[Check]:
    several = (job.nodes or 1) > 1
    if job.fabric == "shm" and several:
        detail = f"shm works within one node, and the job has {job.nodes}"
        yield Check("fabric", "fail", detail, "Leave fabric out.")
    elif job.instance and job.fabric not in ("auto", "shm"):
        instance = find_instance(job.instance)
        if job.fabric != instance.fabric and (several or job.fabric != "tcp"):
            detail = f"the job asks for {job.fabric}, and {instance.name} has {instance.fabric}"
            yield Check("fabric", "warn", detail, "Unless that is meant, leave fabric out.")


def _tables(job: Job) -> Iterator[Check]:
    queue = queue_for(job)
    others = [one.key for one in QUEUES if getattr(job, one.key)]
    if others and queue.key not in others:
        detail = f"the job goes to {queue.name}, which does not read [{others[0]}]"
        yield Check("queue", "warn", detail, f"Give its options in a table [{queue.key}].")


def _variables(job: Job) -> Iterator[Check]:
    for name, value in job.env.items():
        if name.endswith("PATH") and "$" in value:
            detail = f"{name} holds a $, and nothing in [env] is expanded"
            yield Check("env", "warn", detail, "Write the folders out, or export it in setup.")
    if job.env.get("OMP_NUM_THREADS", str(job.threads)).strip() != str(job.threads):
        detail = f"OMP_NUM_THREADS is {job.env['OMP_NUM_THREADS']}, and threads is {job.threads}"
        yield Check(
            "env", "fail", detail, "Give the count as threads, which also sets the pinning."
        )
    for folder in filter(None, job.env.get("LD_LIBRARY_PATH", "").split(":")):
        if library := next((job.rundir / folder).glob("libmpi.so*"), None):
            detail = f"LD_LIBRARY_PATH leads to {library}, which could replace the image's MPI"
            yield Check("env", "warn", detail, f"Take {folder} out of it.")


def _asked_binds(job: Job) -> Iterator[Check]:
    for path in job.binds:
        if not path.exists():
            fix = "Correct binds. If only the nodes have it, submit with --force."
            yield Check("binds", "fail", f"there is no {path}", fix)
        try:
            plan_binds({}, [path])
        except AircaskError as error:
            yield failed("binds", error)
    for path in (*job.read_only, *job.writable):
        if not os.path.exists(path):  # noqa: PTH110
            yield Check("binds", "warn", f"there is no {path}", "Correct read_only or writable.")
        elif job.scratch_outputs and path in job.read_only and path.is_relative_to(job.rundir):
            detail = f"{path} cannot be read-only while the outputs are on scratch"
            yield Check("binds", "fail", detail, "Set scratch_outputs = false.")


def _needed_paths(job: Job) -> Iterator[Check]:
    needed = [job.rundir, *find_model(job.model).paths_to_bind(job)]
    for folder in hidden_by_the_image(needed)[:10]:
        detail = f"the run needs {folder}, where the container has the image's own files"
        yield Check("paths", "fail", detail, "Copy what is needed to another folder.")
