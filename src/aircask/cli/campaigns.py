"""Commands for many runs, and for long ones."""

import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from aircask.base.command_line import PATH, PRESENT_FILE, json_option, print_result, repeated_option
from aircask.base.errors import InputError
from aircask.base.output import say
from aircask.cli.results import PRICE, RESULTS, tolerance
from aircask.cli.root import main


@main.command()
@click.argument("paths", metavar="[PATH...]", nargs=-1, type=RESULTS)
@click.option("--watch", is_flag=True, help="Print it again and again, until Ctrl-C.")
@click.option(
    "--every", type=click.IntRange(1), default=30, metavar="SECONDS", help="For --watch (30)."
)
@click.option("--price", **PRICE, help="[default: the instance type's]")
@json_option
def status_command(
    paths: tuple[Path, ...], watch: bool, every: int, price: float | None, as_json: bool
) -> None:
    """Show how far each run under the paths has come. It only reads.

    A PATH is a folder (by default this one), a record, or a log of GCHP or CMAQ.
    """
    from aircask.analysis.status import as_text, standings

    if watch and as_json:
        raise click.UsageError("Give --watch or --json, not both.")
    while True:
        runs = standings(paths or [Path()], price)
        if not runs and not as_json:
            raise InputError(f"there is no run in {', '.join(map(str, paths)) or 'this folder'}")
        if watch and sys.stdout.isatty():
            click.clear()
        print_result(as_json, {"runs": list(map(asdict, runs))}, "" if as_json else as_text(runs))
        if not watch:
            return
        time.sleep(every)


def _settings(
    ctx: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    pairs = [text.partition("=") for text in given]
    if not all(key.strip() and sign and (key + value).isprintable() for key, sign, value in pairs):
        raise click.BadParameter("write KEY=VALUE on one line, such as nodes=4")
    return {key.strip(): value.strip() for key, _, value in pairs}


@main.command()
@click.argument("run", type=PATH)
@click.argument("new", type=PATH)
@click.option("--at", metavar="DATE", help="Where it starts.  [default: RUN's newest restart]")
@click.option("--until", metavar="DATE", help="Where it ends.  [default: where RUN does]")
@repeated_option(
    "--set",
    "settings",
    callback=_settings,
    metavar="KEY=VALUE",
    help="A key of the job file, or a setting of the model.",
)
@repeated_option(
    "--scale",
    "scalings",
    metavar="REGION:STREAM:FACTOR",
    help="Scale CMAQ's emissions: NY:PT_EGU:0.75.",
)
@click.option("--masks", type=PRESENT_FILE, help="The file that has --scale's regions.")
@click.option("--cases", type=PRESENT_FILE, help="A CSV file. Each row gives a branch under NEW.")
@click.option("--with-after", is_flag=True, help="Keep the steps after each segment.")
@json_option
def branch_command(run: Path, new: Path, cases: Path | None, as_json: bool, **wished: Any) -> None:
    """Make the run directory NEW from RUN's settings and one of its restarts.

    RUN is a run directory or a job file. It is only read, and its inputs are shared.
    """
    from aircask.models.shared.branching import Wishes
    from aircask.models.shared.init_options import whole
    from aircask.workflows.branch import Case, make_branches, read_cases, read_date, read_parent

    for key, read in (("at", read_date), ("until", read_date), ("masks", whole)):
        wished[key] = read(wished[key]) if wished[key] else None
    wishes = Wishes(**wished)
    wanted = read_cases(cases, new, wishes) if cases else [Case(new, wishes)]
    made = make_branches(read_parent(run), wanted)
    branches = []
    for one in made:
        first, last = (moment.isoformat() for moment in one.span) if one.span else (None, None)
        paths = {"job": one.job.read_from[0], "rundir": one.job.rundir}
        branches.append({**paths, "at": first, "until": last, "notes": one.notes})
        dates = "{:%Y-%m-%d %H:%M} to {:%Y-%m-%d %H:%M}".format(*one.span) if one.span else ""
        for note in filter(None, (dates, *one.notes)):
            say(f"{one.job.rundir.name}: {note}")
    print_result(as_json, {"branches": branches}, "\n".join(str(one["job"]) for one in branches))


@main.command()
@click.argument("file", type=PATH, metavar="JOB.toml")
@click.option("--no-retry", is_flag=True, help="Leave the steps that have failed alone.")
@json_option
def after_command(file: Path, no_retry: bool, as_json: bool) -> None:
    """Run here those steps of the job's `after` that have not completed."""
    from aircask.job.after import run_what_is_left
    from aircask.job.confined import view_for
    from aircask.job.reading import read_job

    if view_for(job := read_job(file)):
        raise InputError("the steps of a rerun run only in its job", "Submit it again.")
    steps = run_what_is_left(job, retry=not no_retry)
    done = sum(step.status == "completed" for step in steps)
    text = f"steps completed: {done:,} of {len(steps):,}"
    print_result(as_json, {"after": list(map(asdict, steps))}, text)
    raise SystemExit(int(done < len(steps)))


@main.command()
@click.argument("file", type=PATH, metavar="JOB.toml")
@click.option("--here", is_flag=True, help="Run on this machine or in this allocation.")
@click.option("--into", type=PATH, metavar="DIR", help="[default: verify.* in the run directory]")
@click.option(
    "--hours",
    type=click.IntRange(1, 10_000),
    metavar="N",
    help="Simulated, in each run.  [default: 12 for GCHP, 48 for CMAQ]",
)
@click.option("--reference", type=PATH, help="An earlier verification's folder, a run or a file.")
@click.option(
    "--tolerance", type=float, callback=tolerance, help="Where the same bits are not promised."
)
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Outputs that are not judged.")
@click.option("--dry-run", is_flag=True, help="Print the estimate, and run nothing.")
@json_option
def verify_command(
    file: Path, into: Path | None, dry_run: bool, as_json: bool, **options: Any
) -> None:
    """See that a short stretch of a job gives the same result however it is run.

    It is repeated, split by a restart, and run on other nodes and with another layout.
    """
    from aircask.base import signals
    from aircask.base.aside import dated_name
    from aircask.models.shared.init_options import whole
    from aircask.models.shared.new_folder import refuse_used
    from aircask.workflows.branch import read_parent
    from aircask.workflows.verify.verify import Request, Verification, as_text

    job = read_parent(file)
    refuse_used(folder := whole(into or dated_name(job.rundir / "verify", time.time())))
    verification = Verification(job, Request(folder, **options))
    estimate = verification.estimate()
    if dry_run:
        print_result(as_json, {"estimate": asdict(estimate)}, estimate)
        return
    say(str(estimate))
    with signals.handling(signals.interrupt):  # so that its queued jobs are cancelled
        result = verification.carry_out()
    print_result(as_json, result | {"estimate": asdict(estimate)}, as_text(result))
    say(f"{result['report']} is fit to be sent to us. The runs beside it may be removed.")
    raise SystemExit(0 if result["passed"] else 1)
