"""Commands that repeat a run."""

import os
import signal
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from aircask.base.command_line import PATH, PRESENT_FOLDER, json_option, print_json, repeated_option
from aircask.base.output import say
from aircask.base.words import printable
from aircask.cli.jobs import here_option, hostfile_option
from aircask.cli.launch_options import queue_options
from aircask.cli.root import main
from aircask.formats.queue_options import SCHEDULERS

COUNT = click.IntRange(1, 1_000_000)


@main.command()
@click.argument("record", type=PATH)
@click.option(
    "--into",
    type=PATH,
    metavar="DIR",
    help="A new or empty folder. Default: rerun, rerun-2 and so on.",
)
@click.option(
    "--image",
    "images",
    multiple=True,
    metavar="IMAGE",
    help="Where the recorded image is now. May be repeated, for a run that had several.",
)
@repeated_option(
    "--data-root",
    "roots",
    type=PRESENT_FOLDER,
    metavar="DIR",
    help="Look for the inputs under this folder first.",
)
@click.option(
    "--writable",
    type=PATH,
    multiple=True,
    metavar="PATH",
    help="A folder that the run writes in, or a file that it updates. The rerun gets its own.",
)
@click.option(
    "--last-set-up", is_flag=True, help="Run all stages under the last one's settings and files."
)
@here_option
@hostfile_option
@click.option("--nodes", type=COUNT, metavar="N", help="With as many ranks on each as before.")
@click.option("-n", "--ranks", type=COUNT, metavar="N", help="Ranks in all.")
@click.option("--instance", metavar="NAME", help="Another instance type, or auto.")
@click.option("--fabric", metavar="NAME", help="Another fabric, or auto.")
@click.option("--host-mpi", type=PATH, metavar="DIR", help="Where the host's MPI is here.")
@click.option("--partition", metavar="NAME", help="Another partition or queue.")
@queue_options("An empty value leaves it out.")
@click.option(
    "--setup", multiple=True, metavar="LINE", help="In place of the record's shell lines."
)
@click.option("--dry-run", is_flag=True, help="Show the plan, and write nothing.")
@click.option("--no-start", is_flag=True, help="Write the directory, and start nothing.")
@click.option("--yes", is_flag=True, help="Go on without asking.")
@json_option
def rerun_command(
    record: Path,
    into: Path | None,
    partition: str | None,
    setup: tuple[str, ...],
    dry_run: bool,
    no_start: bool,
    yes: bool,
    as_json: bool,
    **wished: Any,
) -> None:
    """Repeat a run from its record, in a new directory.

    It verifies the image and the inputs, shows what it will run, and asks. A record can hold any
    command, which then runs with your rights.
    """
    from aircask.formats.record.reader import read_record
    from aircask.workflows.rerun.plan import plan_rerun
    from aircask.workflows.rerun.settings import Wishes
    from aircask.workflows.rerun.show import plan_as_text
    from aircask.workflows.rerun.start import start, write_directory

    options = {key: wished.pop(key) for key in SCHEDULERS}
    options["partition"] = () if partition is None else (partition,)
    wishes = Wishes(setup=setup or None, options=options, **wished)
    rerun = plan_rerun(read_record(record), into, wishes)
    if no_start:  # the user is about to fill it in
        checks = [replace(c, status="warn") if c.name == "credential" else c for c in rerun.checks]
        rerun = replace(rerun, checks=checks)
    click.echo(plan_as_text(rerun), err=as_json)
    result: dict[str, Any] = {
        "directory": rerun.tree.top,
        "start": rerun.start,
        "start_text": rerun.texts[rerun.start],
        "differences": [asdict(one) for one in rerun.differences],
        "checks": [asdict(check) for check in rerun.checks],
        **dict.fromkeys(("job_id", "exit_code", "verdict")),
    }
    is_good = False
    if failed := [check.detail for check in rerun.checks if check.status == "fail"]:
        say(f"error: nothing was written or run: {printable(failed[0])}")
    elif dry_run:
        is_good = True
    elif not (yes or _agrees()):
        say("nothing was written or run. --yes goes on without asking")
    else:
        write_directory(rerun)
        if no_start:
            say(f"written. Start it with: {rerun.start_line}")
        else:
            result |= start(rerun, sys.stderr if as_json else None)
        is_good = no_start or bool(result["job_id"]) or result["exit_code"] == 0
    if as_json:
        print_json(result)
    sys.exit(0 if is_good else 1)


def _agrees() -> bool:
    try:
        return click.confirm("\nGo on, with your rights and files?", err=True)
    except click.Abort:
        click.echo(err=True)
        return False


@main.command()
@click.argument("directory", type=PATH, metavar="DIR")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--chdir", metavar="FOLDER", help="Default: the recorded run directory.")
@click.option("--stage", type=int, metavar="N", help="Put this stage's files in place first.")
def enter_command(
    directory: Path, command: tuple[str], chdir: str | None, stage: int | None
) -> None:
    """Run a command as a rerun's own: DIR stands at the recorded paths, and all else is read-only.

    A rerun's scripts call this.
    """
    from aircask.formats.view import view_of
    from aircask.launch.view.enter import enter

    view = view_of(directory)
    if stage:
        from aircask.launch.view import stages

        if stage < stages.latest_begun(view.top):
            say(f"stage {stage} of the rerun is finished already")
            return
        stages.begin(view.top, stage)
        say(f"this is a rerun: what its logs call {view.workdir} is {view.top}")
    enter(view, Path(chdir) if chdir else None)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], command, os.environ)
