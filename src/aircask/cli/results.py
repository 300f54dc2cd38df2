"""Commands that read what runs left behind."""

import math
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from aircask.base.command_line import FILE, json_option, print_json, print_result, repeated_option
from aircask.base.errors import InputError
from aircask.base.output import say
from aircask.base.words import titled_table
from aircask.cli.root import main

RESULTS = click.Path(path_type=Path, readable=False)
PICTURES = (".png", ".svg", ".pdf")

MAX_NAMED = 5


def tolerance(ctx: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 <= value < math.inf:
        raise click.BadParameter(f"{value} is not zero or a positive number such as 1e-6")
    return value


def _plane(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, int]:
    try:
        return {name.strip(): int(n) for name, n in (text.split("=") for text in given)}
    except ValueError:
        raise click.BadParameter("write a dimension and a position, such as LAY=1") from None


@main.command()
@click.argument("a", type=RESULTS)
@click.argument("others", metavar="B...", type=RESULTS, nargs=-1, required=True)
@click.option(
    "--rtol",
    type=float,
    callback=tolerance,
    help="Round-off, as a share of the value.  [default: 1e-5, or 1e-10 in double precision]",
)
@click.option(
    "--atol", type=float, default=0.0, callback=tolerance, help="Added, in the variable's units."
)
@repeated_option(
    "--variable", "variables", metavar="PATTERN", help="Only these, such as O3 or 'SpeciesConc*'."
)
@click.option(
    "--exclude",
    multiple=True,
    metavar="PATTERN",
    help="Files, folders, variables or attributes to leave out.",
)
@click.option(
    "--map", "picture", type=RESULTS, metavar="FILE", help="Draw A - B, as PNG, SVG or PDF."
)
@click.option(
    "--at",
    multiple=True,
    callback=_plane,
    metavar="DIMENSION=N",
    help="The map's plane, counted from 1.  [default: that of the largest difference]",
)
@click.option(
    "--effect",
    type=RESULTS,
    metavar="FILE",
    help="Draw what each B changes against the base case A: time series and maps in percent.",
)
@json_option
def compare_command(
    a: Path,
    others: tuple[Path, ...],
    picture: Path | None,
    effect: Path | None,
    at: dict[str, int],
    as_json: bool,
    **options: Any,
) -> None:
    """Tell two runs or files apart: identical, roundoff or different.

    A and B are records, folders or files. The exit status is 1 if they are different, and 2 if
    that is unknown, as when a file is damaged.

    With several B, or with --effect, it gives no verdict, but each case's change in one variable.
    """
    from aircask.analysis.compare.effects import Family, effects_of
    from aircask.analysis.compare.result import Options, as_text
    from aircask.analysis.compare.runs import compare

    for option, file in (("--map", picture), ("--effect", effect)):
        if file and file.suffix.lower() not in PICTURES:
            raise InputError(f"{option}: {file} does not end in {', '.join(PICTURES)}")
        if file and not file.absolute().parent.is_dir():
            raise InputError(f"{option}: there is no folder {file.parent}")
    if effect or len(others) > 1:
        if picture or options["rtol"] is not None or options["atol"] or options["variables"][1:]:
            raise click.UsageError("Cases take one --variable, and no --map, --rtol or --atol.")
        variable = next(iter(options["variables"]), None)
        family = Family(a, effects_of(a, others, variable, at, options["exclude"]))
        print_result(as_json, family.document(), titled_table(family.title, family.rows(), 3))
        if effect:
            from aircask.analysis.compare.map import draw_effects

            draw_effects(family, effect)
            say(f"wrote {effect}")
        return
    if at and not picture:
        raise click.UsageError("--at is of use only with --map.")

    comparison = compare(a, others[0], Options(**options, wants_map=bool(picture)))
    print_result(as_json, asdict(comparison), as_text(comparison))
    if picture:
        from aircask.analysis.compare.map import draw_map

        say(f"wrote {picture}: {draw_map(comparison.files, at, picture)}")
    raise SystemExit({"different": 1, "unknown": 2}.get(comparison.verdict, 0))


def _amount(value: str, example: str, allow_zero: bool = True) -> float:
    """Unlike click's FloatRange, refuses NaN."""
    with suppress(ValueError):
        if 0 <= float(value) < 1e9 and (float(value) or allow_zero):
            return float(value)
    raise click.BadParameter(f"{value!r:.40} is not a plain positive number such as {example}")


PRICE: dict[str, Any] = {"type": lambda text: _amount(text, "2.88"), "metavar": "USD_PER_NODE_HOUR"}
COUNT: dict[str, Any] = {"type": click.IntRange(1, 10**7), "metavar": "N"}


@main.command()
@click.argument("paths", metavar="PATH...", nargs=-1, type=RESULTS)
@click.option("--instance", metavar="NAME", help="The nodes' type, for its price and its cores.")
@click.option("--price", **PRICE, help="On demand.  [default: the instance type's]")
@click.option("--spot-price", **PRICE, help="[default: a published one for the instance type]")
@click.option("--nodes", **COUNT, help="Of every run.  [default: the record's]")
@click.option("--ranks-per-node", **COUNT, help="Gives each run's nodes from its ranks.")
@click.option(
    "--deadline",
    type=lambda text: _amount(text, "7", allow_zero=False),
    metavar="DAYS",
    help="Find the cheapest run that simulates a year in that many days.",
)
@click.option("--study", "studies", metavar="NAME", multiple=True, help="Show its figures too.")
@click.option(
    "--variable", metavar="NAME", help="By which branches are compared.  [default: ozone]"
)
@click.option("--html", type=FILE, help="Write one page.")
@click.option(
    "--plots", type=click.Path(file_okay=False, path_type=Path), help="Write the plots as SVG."
)
@click.option("--csv", "as_csv", is_flag=True, help="Print one row for each run.")
@json_option
def report_command(
    paths: tuple[Path, ...],
    instance: str | None,
    deadline: float | None,
    studies: tuple[str, ...],
    variable: str | None,
    html: Path | None,
    plots: Path | None,
    as_csv: bool,
    as_json: bool,
    **prices: Any,
) -> None:
    """Timings, scaling and cost, from records and logs.

    A PATH is a record, a folder, or a log of CMAQ, GCHP, OSU, HPCC or IPM, plain or gzipped.
    It may also be the file of `aircask bench`.
    """
    from aircask.analysis.report import data, text
    from aircask.analysis.report.report import make_report
    from aircask.analysis.report.runs import Pricing
    from aircask.formats.instance import find_instance

    if not paths and not studies:
        raise click.UsageError("Name a record, a log or a folder, or a study with --study.")
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    if prices["nodes"] and prices["ranks_per_node"]:
        raise click.UsageError("Give --nodes or --ranks-per-node, not both.")
    if html:
        _check_page_name(html)

    pricing = Pricing(**prices, instance=find_instance(instance) if instance else None)
    report = make_report(paths, pricing, studies, deadline, variable)
    if html or plots:
        from aircask.analysis.report.page import write_page

        for written in write_page(report, html, plots):
            say(f"wrote {written}")
    if as_json:
        print_json(data.as_json(report))
    elif as_csv:
        click.echo(data.as_csv(report), nl=False)
    else:
        click.echo(text.as_text(report))

    skipped = list(report.files.skipped.values())
    for reason in skipped[:MAX_NAMED]:
        say(f"skipped: {reason}")
    if len(skipped) > MAX_NAMED:
        say(f"skipped {len(skipped) - MAX_NAMED:,} more files; --json names them")
    for reason in report.files.errors.values():
        say(f"error: {reason}")
    if report.files.errors:
        raise SystemExit(InputError.exit_code)


def _check_page_name(html: Path) -> None:
    # `--html *.log` would otherwise overwrite the first log.
    if html.exists() and html.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--html would overwrite {html}", "Give a name that ends in .html.")
    if not html.absolute().parent.is_dir():
        raise InputError(f"--html: there is no folder {html.parent}")
