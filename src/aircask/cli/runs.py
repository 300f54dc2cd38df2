"""Commands that start ranks."""

import gc
import os
import sys
from pathlib import Path
from typing import Any

import click

from aircask.base.command_line import (
    PATH,
    json_option,
    output_option,
    print_checks,
    print_result,
    repeated_option,
)
from aircask.base.errors import OWN_FAILURE, AircaskError, Check, InputError
from aircask.base.output import fail, say
from aircask.cli.launch_options import fabric_options, launch_options, seconds_option
from aircask.cli.root import main
from aircask.formats.options import FabricRequest, RunRequest

ORDER = "Put aircask's options first, then --, then the program with its own."


class Run(click.Command):
    """Every other status belongs to the program, so even a usage error exits 125."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            rest = super().parse_args(ctx, list(args))
            words = list(ctx.params.get("command") or ())
            if words and args[-len(words) :] != words:
                raise click.UsageError(f"An option follows the program {words[0]}. {ORDER}", ctx)
            return rest
        except click.UsageError as error:
            if isinstance(error, click.NoSuchOption) and "--" not in args:
                click.UsageError(f"{error.format_message()} {ORDER}", ctx).show()
            else:
                error.show()
            sys.exit(OWN_FAILURE)


@main.command(cls=Run)
@click.argument("image")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@launch_options("run")
@click.option("--dry-run", is_flag=True, help="Print the plan, and start no rank.")
@click.option("--json", "as_json", is_flag=True, help="With --dry-run, print the plan as JSON.")
def run_command(dry_run: bool, as_json: bool, **options: Any) -> None:
    """Run an MPI program in an image, in place of mpirun or srun.

    Works on one machine, on a list of hosts and in an allocation. The status is the program's,
    or 125 if aircask itself failed.
    """
    gc.disable()  # imports leave no garbage, and looking for it takes a seventh of their time
    from aircask.launch import run as launch
    from aircask.plan.rendering import plan_as_json, plan_as_text

    gc.freeze()
    gc.enable()
    try:
        request = RunRequest(**options)
        if not dry_run:
            sys.exit(launch.run(request))
        plan = launch.dry_run(request)
    except (AircaskError, OSError) as error:
        fail(error)
        sys.exit(OWN_FAILURE)
    print_result(as_json, plan_as_json(plan), plan_as_text(plan))


@main.command()
@click.argument("image", required=False)
@fabric_options()
@click.option("--hostfile", type=PATH, metavar="FILE", help="Check these hosts, by ssh.")
@click.option(
    "--report",
    type=PATH,
    metavar="FILE",
    help="Also write what a bug report needs into this new file: text, or else a .tar.gz.",
)
@json_option
def doctor_command(
    image: str | None, hostfile: Path | None, report: Path | None, as_json: bool, **options: Any
) -> None:
    """Check whether this machine can run images, and how well.

    It changes nothing. To check a compute node, run it there: srun aircask doctor IMAGE
    """
    from aircask.workflows.doctor.examine import examine, examine_hosts
    from aircask.workflows.doctor.report import write_report

    fabric = FabricRequest(**options)
    if report and os.path.lexists(report):
        raise InputError(f"{report} exists", "Name a new file for the report.")
    try:
        checks = examine_hosts(hostfile, image, fabric) if hostfile else examine(image, fabric)
    except (AircaskError, OSError) as error:
        if not report:
            raise
        checks = [Check("doctor", "fail", str(error))]
    if report:
        write_report(report, checks)
        say(f"wrote {report}. It names your hosts and paths: read it before you send it")
    print_checks(checks, as_json)


@main.command()
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True)
@launch_options("bench", without="host_mpi")
@repeated_option(
    "--host-mpi",
    "host_mpis",
    type=PATH,
    metavar="DIR",
    help="Also measure the MPI that is installed there, in an MPICH image.",
)
@repeated_option(
    "--storage",
    type=PATH,
    metavar="DIR",
    help="Also measure that folder, as the models read and write.",
)
@seconds_option(
    30, "About how long each MPI and each folder is measured. OSU's programs take their own time."
)
@click.option(
    "--program",
    type=click.Choice(["auto", "probe", "osu"], case_sensitive=False),
    default="auto",
    help="For one MPI, auto takes OSU's programs where the image has them.",
)
@output_option("Default: aircask-bench.json.", default="aircask-bench.json")
@json_option
def bench_command(
    images: tuple[str, ...],
    host_mpis: tuple[Path, ...],
    storage: tuple[Path, ...],
    seconds: float,
    program: str,
    output: Path,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure the network, the nodes and the storage of this allocation.

    Fits latency and bandwidth, names slow nodes, and sets the result beside published figures.
    The MPIs of several images, and those of the host, take turns and are set side by side.
    With --storage it says which folder to use for inputs, and which for outputs.
    `aircask report` reads the file that it writes.
    """
    from aircask.workflows.bench.bench import bench, on_host_mpis
    from aircask.workflows.bench.text import as_text

    requests = [RunRequest(image, (), **options) for image in images]
    requests += on_host_mpis(requests, host_mpis)
    folders = [folder.absolute() for folder in storage]
    result = bench(requests, seconds, program, output.absolute(), folders)
    say(f"wrote {output}")
    print_result(as_json, result, as_text(result))


@main.command()
@click.argument("image")
@launch_options("tune")
@seconds_option(120, "The time budget.")
@output_option("Write the tuning here, and not where runs look for it.")
@json_option
def tune_command(seconds: float, output: Path | None, as_json: bool, **options: Any) -> None:
    """Choose Open MPI's broadcast and allreduce algorithms for one shape of job.

    Give it the job's own nodes, ranks and fabric. Later runs of that shape use the result.
    Another allreduce algorithm can change the last bits of a sum.
    """
    from aircask.workflows.tune import as_text, tune

    result = tune(RunRequest(command=(), **options), seconds, output and output.absolute())
    print_result(as_json, result, as_text(result, is_found_by_runs=output is None))
