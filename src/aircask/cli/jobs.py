"""Commands that prepare, check and carry out a job."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from aircask.base import signals
from aircask.base.command_line import (
    PATH,
    PRESENT_FILE,
    json_option,
    print_checks,
    print_json,
    print_result,
    repeated_option,
)
from aircask.base.errors import Check, InputError, tolerated
from aircask.base.output import say
from aircask.cli.launch_options import job_options, queue_options
from aircask.cli.root import main, with_verbose
from aircask.models import find_model, models_with, part_of

if TYPE_CHECKING:  # pydantic
    from aircask.formats.job import Job
    from aircask.image.reading import Image

here_option = click.option(
    "--here", is_flag=True, help="Run it in the foreground, on this machine or in this allocation."
)
hostfile_option = click.option(
    "--hostfile", type=PRESENT_FILE, metavar="FILE", help="Run it here, on the hosts in this file."
)


class PerModel(click.Group):
    """`aircask init cmaq` is `init` in `cmaq/commands.py`. A model need have no such module."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return models_with("commands")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if (model := cmd_name.casefold()) not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(part_of(model, "commands"), str(self.name))
        return with_verbose(command)


@main.group(cls=PerModel)
def init() -> None:
    """Make a model's run directory and its job file."""


@main.group(cls=PerModel)
def layout() -> None:
    """Divide a model's grid among a number of ranks."""


@main.command()
@click.argument("file", type=PATH, metavar="JOB.toml")
@click.option("--sizes", is_flag=True, help="Ask the public buckets how much there is to fetch.")
@click.option("--fetch", is_flag=True, help="Download what is missing.")
@click.option(
    "--parallel", type=click.IntRange(1, 64), default=32, metavar="N", help="Connections (32)."
)
@json_option
def data_command(file: Path, sizes: bool, fetch: bool, parallel: int, as_json: bool) -> None:
    """List a job's input files, and fetch those that are missing or damaged.

    Only --sizes and --fetch use the network.
    """
    from aircask.job.reading import read_job
    from aircask.models.shared import inputs

    job = read_job(file)
    model = find_model(job.model)
    needs = model.inputs(job)
    buckets = None
    if (sizes or fetch) and needs.stores:
        from aircask.models.shared import download
        from aircask.models.shared.buckets import Buckets

        buckets = Buckets(parallel)
    found = inputs.survey(needs, buckets)
    fetched, errors = 0, list[str]()
    while fetch and buckets:
        came, errors = download.fetch(found, buckets)
        fetched += len(came)
        if not any(entry.input.names_more and not entry.damage for entry in came):
            break
        found = inputs.survey(model.inputs(job), buckets)

    missing, damaged = found.having("missing"), found.having("damaged")
    warnings = list(inputs.warnings(found))
    left_to_mend = errors if fetch else warnings
    left_to_mend += inputs.damages(found.damaged(is_optional=False))
    warnings += inputs.damages(found.damaged(is_optional=True))
    if sizes or fetch:
        left_to_mend += inputs.unobtainable(found)
    if as_json:
        to_fetch = inputs.bytes_to_fetch(found.entries) if buckets else None
        counts = {"missing": len(missing), "damaged": len(damaged)}
        amounts = {"bytes_to_fetch": to_fetch, "fetched": fetched}
        files = [entry.document() for entry in found.entries]
        print_json({**counts, **amounts, "warnings": warnings, "errors": errors, "files": files})
    else:
        click.echo(inputs.listing(found, asked_buckets=buckets is not None))
    for warning in warnings:
        say(f"warning: {warning}")
    for error in errors:
        say(f"error: {error}")
    if errors:
        raise SystemExit(1)
    if not fetch and any(entry.store for entry in (*missing, *damaged)):
        say("--fetch downloads what is missing" + ", and --sizes tells how much" * (not sizes))
    elif needs.folders and not buckets:
        say("some of the inputs only the bucket can name: --sizes lists those too")


@main.command()
@click.argument("file", type=PATH, metavar="JOB.toml")
@click.option("--here", is_flag=True, help="Check it for `aircask submit --here`.")
@json_option
def check_command(file: Path, here: bool, as_json: bool) -> None:
    """Report every problem of a job that can be seen before the queue."""
    from aircask.job.checks import check_job
    from aircask.job.reading import read_job
    from aircask.job.submit import fitted

    job = read_job(file)
    here = here or bool(job.hostfile)
    checks, _ = check_job(fitted(job, here), here)
    print_checks(checks, as_json)


@main.command()
@click.argument("files", type=PATH, nargs=-1, required=True, metavar="JOB.toml...")
@here_option
@hostfile_option
@click.option("--dry-run", is_flag=True, help="Print the script alone. Needs no queue or image.")
@click.option("--behind", metavar="ID", help="Start when that job has ended, however it ends.")
@click.option("--force", is_flag=True, help="Queue the job although a check failed.")
@json_option
def submit_command(
    files: tuple[Path, ...],
    here: bool,
    hostfile: Path | None,
    behind: str | None,
    dry_run: bool,
    force: bool,
    as_json: bool,
) -> None:
    """Check jobs, write their batch scripts, and queue them or run them here.

    If one fails its checks, none is submitted.
    """
    from aircask.job.reading import given_path, read_job
    from aircask.job.submit import fitted, waiting_for

    jobs: dict[Path, tuple[Path, Job]] = {}
    here, on_hosts = here or bool(hostfile), {"hostfile": given_path(hostfile)} if hostfile else {}
    for file in files:
        job = fitted(read_job(file).changed(**on_hosts), here)
        if job.hostfile and not here:
            raise InputError(f"{file} has a hostfile, and so is not for a queue", "Add --here.")
        if other := jobs.get(job.rundir.resolve()):
            fault = f"{other[0]} and {file} have the same run directory"
            raise InputError(fault, "Submit one, and the other with --behind.")
        jobs[job.rundir.resolve()] = file, waiting_for(job, behind, here) if behind else job
    checked = [
        (file, job, *_checked(job, f"{file}: " * (len(files) > 1), here, dry_run, force, as_json))
        for file, job in jobs.values()
    ]
    results, status = [], 0
    for file, job, checks, image in checked:
        keys = _submit(file, job, image, here, as_json)
        results.append({"file": file, **keys, "checks": [asdict(check) for check in checks]})
        status = status or keys.get("exit_code", 0)
        if keys.get("exit_code", 0) - 128 in signals.ENDING:
            break
    if as_json:
        print_json({"jobs": results} if len(files) > 1 else results[0])
    sys.exit(status)


def _checked(
    job: "Job", name: str, here: bool, dry_run: bool, force: bool, as_json: bool
) -> "tuple[list[Check], Image | None]":
    from aircask.job.checks import check_file_alone, check_job

    checks, image = (check_file_alone(job), None) if dry_run else check_job(job, here)
    problems = [check for check in checks if check.status != "ok"]
    forced = force and (dry_run or image is not None)
    if not forced and any(check.status == "fail" for check in problems):
        say(f"{name}the job was not submitted" + ", nor any other" * bool(name))
        print_checks(checks if as_json else problems, as_json)
    for check in problems:
        say(f"{name}warning: {check.sentence}")
    return checks, image


def _submit(
    file: Path, job: "Job", image: "Image | None", here: bool, as_json: bool
) -> dict[str, Any]:
    """Without an image, it only shows the script."""
    from aircask.formats.record import DEFAULT_NAME
    from aircask.job.script import write_script
    from aircask.job.submit import SCRIPT_HERE, carry_out, submit

    if image is None:
        text = write_script(job, here=here)
        click.echo("" if as_json else text, nl=False)
        return {"job_id": None, "script_text": text}
    if here:
        status = carry_out(job, image, sys.stderr if as_json else None)
        files = {"script": job.rundir / SCRIPT_HERE, "record": job.rundir / DEFAULT_NAME}
        return {"job_id": None, "exit_code": status, **files}
    job_id, script = submit(job, image, file.stem)
    if not as_json:
        click.echo(f"Submitted job {job_id} from {script}")
    return {"job_id": job_id, "script": script}


def _table(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    try:
        return text and json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"not JSON: {error}") from None


@main.command()
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--model", required=True, metavar="NAME")
@click.option("--image", required=True, metavar="IMAGE")
@click.option("--image-sha256", metavar="CHECKSUM", help="Refuse an image that has another.")
@click.option("--script", metavar="FILE")
@click.option("--scratch", metavar="DIR")
@click.option("--scratch-outputs", metavar="true|false")
@click.option("--nodes", metavar="N", help="Default: the allocation's.")
@click.option("--ranks-per-node", metavar="N", help="Default: the allocation's, or as many as fit.")
@job_options(without="ranks_per_node")
@click.option("--settings", callback=_table, metavar="JSON", help="The model's own table.")
@click.option("--after", callback=_table, metavar="JSON", help="The steps after each segment.")
@click.option("--study", callback=_table, metavar="JSON", help="Copied into the record.")
@click.option(
    "--batch-script",
    type=PATH,
    metavar="FILE",
    help="The script that holds this command, for the record.",
)
@click.option("--here", is_flag=True, help="Never requeue: the allocation is not this job's own.")
def execute_command(
    settings: Any, batch_script: Path | None, image_sha256: str | None, here: bool, **keys: Any
) -> None:
    """Carry out a job in this folder and this allocation. Batch scripts call this.

    The options are the job file's keys of the same names.
    """
    from aircask.job.execute import execute
    from aircask.job.script import job_here, running_script

    given = {key: value for key, value in keys.items() if value not in (None, ())}
    job, script = job_here(given, settings, batch_script, here), ""
    if batch_script:
        with tolerated(OSError, ValueError):
            script = running_script(batch_script).read_text(encoding="utf-8")
    sys.exit(execute(job, image_sha256, here, script))


@main.command()
@click.argument("name")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--image", metavar="IMAGE", help="Default: gchp.sif, cmaq.sif or mpi.sif in DIR.")
@click.option(
    "--mpich-image",
    metavar="IMAGE",
    help="For the jobs on a host's MPI. Default: gchp-mpich.sif, or the like, in DIR.",
)
@click.option("--host-mpi", type=PATH, metavar="DIR", help="Where those jobs' MPI is installed.")
@click.option(
    "--data",
    type=PATH,
    metavar="DIR",
    help="Where the inputs are, or are to go. Default: DIR/data.",
)
@repeated_option(
    "--storage",
    metavar="LABEL=DIR",
    help="Also write jobs that run in this folder, to compare storage.",
)
@repeated_option(
    "--only",
    metavar="WORD[,WORD]",
    help="Only jobs with one of these words in their names, such as hpc6a.",
)
@queue_options("It is for every job.")
@click.option("--hostfile", type=PRESENT_FILE, metavar="FILE", help="For every job, with --here.")
@click.option("--dry-run", is_flag=True, help="Print the estimate, and write nothing.")
@json_option
def study_command(name: str, dry_run: bool, as_json: bool, **given: Any) -> None:
    """Write the jobs of a published study, and estimate their data, time and cost.

    NAME is gchp-2020, cmaq-2024, smoke, or a study file of your own. Nothing is fetched or queued.
    """
    from aircask.workflows.study import as_text, write_study

    summary = write_study(name, given, dry_run)
    print_result(as_json, summary, as_text(summary))
