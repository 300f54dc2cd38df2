"""`aircask init gchp` and `aircask layout gchp`."""

from typing import Any

import click

from aircask.base.command_line import PATH, json_option, print_result
from aircask.base.output import say
from aircask.models.gchp.grid import Cube, read_resolution
from aircask.models.shared.init_options import job_options, print_job, read_option


@click.command("gchp")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--image", required=True, metavar="IMAGE", help="A GCHP image.")
@click.option(
    "--simulation",
    default="TransportTracers",
    metavar="NAME",
    help="TransportTracers (the default, and the smallest), fullchem, carbon or tagO3.",
)
@click.option(
    "--option",
    metavar="NAME",
    help="Of fullchem: benchmark, complexSOA, complexSOA_SVPOA, marinePOA, aciduptake, TOMAS15, "
    "TOMAS40 or RRTMG.",
)
@click.option(
    "--species", default="all", metavar="NAME", help="Of carbon: only CH4, CO2, CO or OCS."
)
@click.option(
    "--meteorology",
    default="MERRA-2",
    metavar="NAME",
    help="MERRA-2 (the default), GEOS-FP, GEOS-IT or GEOS-IT-latlon; with -raw, NASA's files.",
)
@click.option(
    "--advection",
    default="winds",
    metavar="NAME",
    help="winds (the default), mass-fluxes, or GEOS-FP's derived-winds.",
)
@click.option("--resolution", metavar="C", help="Default: C24, or C30 with mass fluxes.")
@click.option(
    "--stretch",
    type=(float, float, float),
    metavar="FACTOR LAT LON",
    help="Refine the grid about that point.",
)
@click.option("--start", metavar="DATE", help="Default: the date of GCHP's own restart files.")
@click.option("--days", type=click.IntRange(1, 99_999), metavar="N", help="Default: one month.")
@click.option("--months", type=click.IntRange(1, 9_999), metavar="N")
@click.option("--restart", type=PATH, metavar="FILE", help="The restart file to start from.")
@click.option(
    "--data",
    "--data-root",
    type=PATH,
    metavar="DIR",
    help="ExtData: where the inputs are, or are to go. Default: $GC_DATA_ROOT, or DIR/ExtData.",
    envvar="GC_DATA_ROOT",
)
@job_options
@json_option
def init(as_json: bool, **options: Any) -> None:
    """Make DIR a run directory, with the image's own createRunDir.sh."""
    from aircask.models.gchp.init import NewRunDir

    new = NewRunDir(options)
    for note in new.make():
        say(note)
    print_job(new.folder / "job.toml", as_json)


@click.command("gchp")
@click.option("--resolution", required=True, metavar="C", help="Such as 180 or C180.")
@click.option("--ranks", required=True, type=click.IntRange(1, 1_000_000), metavar="N")
@json_option
def layout(resolution: str, ranks: int, as_json: bool) -> None:
    """Choose NX and NY."""
    cube = Cube(read_option("--resolution", resolution, read_resolution))
    chosen = cube.choose_layout(ranks)
    if chosen.is_thin:
        advice = cube.nearest_counts(ranks, compact=True)
        say(f"warning: {chosen} gives thin strips, which have much halo to send. {advice}")
    width, height = (-(-cube.resolution // side) for side in chosen.sides)
    text = f"{chosen}\nThe largest subdomain has {width} x {height} cells."
    print_result(as_json, {"nx": chosen.nx, "ny": chosen.ny}, text)
