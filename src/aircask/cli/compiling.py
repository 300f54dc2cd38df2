"""Commands for people who edit the model: `compile` and `shell`."""

import os
from pathlib import Path
from typing import Any

import click

from aircask.base.command_line import (
    PRESENT_FOLDER,
    json_option,
    output_option,
    print_result,
    repeated_option,
)
from aircask.base.errors import InputError
from aircask.base.processes import without_passwords
from aircask.base.signals import handling, interrupt
from aircask.cli.root import main


@main.command()
@click.argument("sdk")
@click.argument("tree", metavar="SOURCE", type=PRESENT_FOLDER)
@output_option("The new image.", required=True)
@click.option("--debug", is_flag=True, help="Check array bounds, and add gdb and the sources.")
@repeated_option(
    "--variant",
    "variants",
    metavar="NAME=VALUE",
    help="An option of the model, as for `aircask build`.",
)
@repeated_option("-D", "defines", metavar="NAME=VALUE", help="An option of CMake.")
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="Files to compile at once. Default: one for each CPU, up to 16.",
)
@click.option(
    "--build-dir",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where to keep the build folders. Default: in aircask's cache.",
)
@click.option("--clean", is_flag=True, help="Compile every file again.")
@json_option
def compile_command(sdk: str, output: Path, as_json: bool, **options: Any) -> None:
    """Compile SOURCE in an image from `aircask build --sdk`, and print the new image's path.

    Run it again after each edit. It compiles only what has changed.
    """
    from aircask.image.compile.compile import Compile
    from aircask.image.reading import open_image

    with handling(interrupt):
        result = Compile(open_image(sdk), output=output.absolute(), **options).run()
    print_result(as_json, result, result["path"])


@main.command()
@click.argument("name", metavar="IMAGE")
@click.argument("command", nargs=-1)
@repeated_option(
    "--bind",
    "binds",
    type=click.Path(exists=True, path_type=Path),
    metavar="PATH",
    help="Make this visible too, beside your home and the current folder.",
)
def shell_command(name: str, command: tuple[str, ...], binds: tuple[Path, ...]) -> None:
    """Open a shell in an image, or run the COMMAND after `--` there.

    Your modules' variables stay outside. In an SDK, mpifort, cmake and nf-config are on the PATH.
    """
    from aircask.image.inside import Mount
    from aircask.image.reading import open_image
    from aircask.image.runtime import read_runtime
    from aircask.plan.parts import IMAGE_TREES, MIXED_FOLDERS

    def is_the_images(path: Path) -> bool:
        return path in MIXED_FOLDERS or any(map(path.is_relative_to, IMAGE_TREES))

    image, here = open_image(name), Path.cwd()
    paths = [Path(os.path.abspath(path)) for path in binds]  # noqa: PTH100  (links stay)
    if covered := list(filter(is_the_images, paths)):
        raise InputError(f"--bind {covered[0]} would cover the image's own files", "Leave it out.")
    paths += [here] * (not is_the_images(here))
    options = ["--cleanenv", f"--pwd={here if here in paths else Path.home()}"]
    options += (Mount(path, path).option for path in dict.fromkeys(paths))
    # Not ~/.bashrc, which would load the host's modules.
    words = command or ("env", f"PS1=[{image.manifest.name}] \\w \\$ ", "bash", "--norc")
    whole = [*read_runtime().exec_command(), *options, str(image.path), *words]
    os.execve(whole[0], whole, without_passwords())
