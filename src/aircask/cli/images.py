"""Commands that make, describe and ship images."""

import signal
import textwrap
from pathlib import Path
from typing import Any

import click

from aircask.base.command_line import (
    PRESENT_FILE,
    PRESENT_FOLDER,
    json_option,
    output_option,
    print_json,
    print_result,
    repeated_option,
)
from aircask.base.errors import InputError
from aircask.base.output import say
from aircask.base.words import columns, counted, rounded_size
from aircask.cli.root import main
from aircask.formats.options import MPI_NAMES

ORIGINS = {"compiled": "your source", "debian-source": "Debian's sources"}
WRAPPER = textwrap.TextWrapper(100, "  ", "  ", break_on_hyphens=False)


@main.command()
@click.argument("name")
@click.option(
    "--stack",
    type=click.Choice(["spack", "debian"]),
    default="spack",
    help="spack (default) compiles everything; debian takes Debian's packages, in minutes.",
)
@click.option(
    "--target",
    metavar="CPU",
    help="The oldest CPU that must run it. Default: x86_64_v3, or on Graviton neoverse_v1.",
)
@repeated_option(
    "--add",
    "added",
    metavar="NAME",
    help="Put this in the mpi image: a Spack spec, or on the debian stack a Debian package.",
)
@click.option("--sdk", is_flag=True, help="Keep the compilers and headers, for `aircask compile`.")
@repeated_option(
    "--sdk-add",
    "sdk_added",
    metavar="NAME",
    help="Put this Debian package in the SDK, such as libfftw3-dev.",
)
@click.option(
    "--mpi",
    type=click.Choice(list(MPI_NAMES)),
    default="openmpi",
    show_default=True,
    help="The image's MPI. MPICH has the binary interface of Intel MPI and Cray MPICH.",
)
@click.option(
    "--openmpi",
    type=click.Choice(["5", "4.1"]),
    help="The series of Open MPI. Default: 5. GCHP has the longer record on 4.1.",
)
@click.option(
    "--version",
    metavar="RELEASE",
    help="The model's release, or how it starts, such as 14.8 or 5.3.3.",
)
@repeated_option(
    "--variant",
    "variants",
    metavar="NAME=VALUE",
    help="An option of the model, such as rrtmg=on or mechanism=cracmm2.",
)
@click.option(
    "--source", type=PRESENT_FOLDER, help="Your own checkout of the model, to build instead."
)
@repeated_option(
    "--patch",
    "patches",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="A diff to apply to the model, as by `patch -p1`.",
)
@click.option(
    "--efa-installer",
    is_flag=True,
    help="Take libfabric and rdma-core from AWS's EFA installer, which is downloaded.",
)
@click.option(
    "--spack-config",
    "configs",
    type=PRESENT_FOLDER,
    multiple=True,
    help="A site's Spack mirrors and overlays. May be repeated; later ones win.",
)
@output_option("Default: NAME.sif, or with MPICH NAME-mpich.sif.")
@click.option(
    "--base",
    default="auto",
    metavar="auto|bootstrap|IMAGE",
    envvar="AIRCASK_BASE",
    show_envvar=True,
    help="The Debian trixie to build on. auto pulls it, or else bootstraps it.",
)
@click.option(
    "--engine",
    type=click.Choice(["buildah", "podman", "docker", "apptainer"]),
    help="Default: the first of these that works.",
)
@click.option(
    "--build-cache",
    metavar="DIR|oci://HOST/NAME",
    help="Where Spack keeps what it has compiled. Default: in aircask's cache.",
)
@click.option(
    "--spack",
    type=PRESENT_FOLDER,
    envvar="AIRCASK_SPACK",
    show_envvar=True,
    help="A clone of Spack, to use instead of fetching.",
)
@click.option(
    "--spack-packages",
    type=PRESENT_FOLDER,
    envvar="AIRCASK_SPACK_PACKAGES",
    show_envvar=True,
    help="A clone of spack-packages, likewise.",
)
@click.option("--lock-only", is_flag=True, help="Solve afresh and write a lock, not an image.")
@json_option
def build_command(as_json: bool, **options: Any) -> None:
    """Build the image NAME (mpi, gchp or cmaq) as a SIF file, and print its path.

    A build that was interrupted resumes when it is run again.
    """
    from aircask.image.build.build import build_image
    from aircask.image.build.request import Request

    # As on Ctrl-C: stop the engine and remove the scratch files.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)

    result = build_image(Request(**options))
    print_result(as_json, result, result["path"])


@main.command()
@click.argument("name", metavar="IMAGE")
@click.option("--diff", is_flag=True, help="Print only the diff that `aircask compile` recorded.")
@json_option
def inspect_command(name: str, diff: bool, as_json: bool) -> None:
    """Describe an image: its target, its MPI and its packages."""
    from aircask.formats.manifest import unpinned_note
    from aircask.image.reading import open_image
    from aircask.plan.mpi import mpi_of

    image = open_image(name)
    manifest = image.manifest
    if as_json:
        print_json(manifest.document | image.identity())
        return
    if diff:
        if (text := manifest.document.get("source_diff")) is None:
            fix = "Only `aircask compile` records one, of a git checkout."
            raise InputError(f"{image.path} holds no diff", fix)
        click.echo(text.encode(errors="surrogateescape"), nl=False)
        return

    packages = manifest.document["packages"]
    compiled = manifest.document.get("compiled", {}).get("source")
    kind = ", SDK" * ("sdk" in manifest.document) + ", for debugging" * manifest.is_for_debugging
    providers = ", ".join(manifest.libfabric_providers)
    rows = {
        "image": f"{manifest.name}, {manifest.stack} stack{kind}",
        "added": ", ".join(one["request"] for one in manifest.document.get("added", ())),
        "compiled from": compiled and f"{compiled['name']}, with sha256 {compiled['sha256']}",
        "file": f"{image.path} ({rounded_size(image.path.stat().st_size)})",
        "sif_sha256": image.sif_sha256,
        "reference": image.reference,
        "manifest digest": image.manifest_digest,
        "lock sha256": manifest.document.get("lock_sha256"),
        "publishable": "yes" if manifest.publishable else "no",
        "target": manifest.target,
        "glibc": manifest.glibc,
        mpi_of(manifest).name: manifest.mpi_version,
        "libfabric": f"{manifest.libfabric_version} ({providers})",
        "MPI needs": ", ".join(manifest.mpi_needs.get("libfabric.so.1", ())),
    }
    rows |= {f"{package['name']} source": unpinned_note(package) for package in packages}
    click.echo(columns([(label, value) for label, value in rows.items() if value]))
    for origin in sorted({package["origin"] for package in packages}, reverse=True):
        listed = [f"{p['name']}@{p['version']}" for p in packages if p["origin"] == origin]
        click.echo(f"\n{counted(len(listed), 'package')} from {ORIGINS.get(origin, origin)}:")
        click.echo(WRAPPER.fill(" ".join(listed)))


@main.command()
@click.argument("name", metavar="IMAGE")
@json_option
def sbom_command(name: str, as_json: bool) -> None:
    """Print an image's Spack and Debian packages as an SPDX 2.3 document, which is JSON."""
    from aircask.image.reading import open_image
    from aircask.image.shipping.sbom import spdx_document

    print_json(spdx_document(open_image(name).manifest))


@main.command()
@click.argument("image")
@click.argument("ref")
@click.option(
    "--key",
    type=PRESENT_FILE,
    help="Sign with this private key (PEM). The file IMAGE is not changed.",
)
@json_option
def push_command(image: str, ref: str, key: Path | None, as_json: bool) -> None:
    """Publish an image with its SBOM, and print its reference by digest.

    A SIF file goes to oras://HOST/NAME[:TAG]. An OCI image, in the store of Buildah, Podman or
    Docker or in an archive from `docker save`, goes to docker://HOST/NAME[:TAG]. The default tag
    is MODELVERSION-TARGET.
    """
    from aircask.image.shipping.push import push

    pushed = push(image, ref, key)
    say(f"published {pushed['reference']}{', signed' if key else ''}")
    print_result(as_json, pushed, pushed["pinned"])


@main.command()
@click.argument("ref")
@output_option("Also write the image to this SIF file.")
@click.option(
    "--instance",
    metavar="NAME",
    help="The instance type that must run it. REF's tag may then be a version alone.",
)
@click.option(
    "--key",
    type=PRESENT_FILE,
    help="Refuse an image that this public key (PEM) has not signed, a cached one too.",
)
@json_option
def pull_command(
    ref: str, output: Path | None, instance: str | None, key: Path | None, as_json: bool
) -> None:
    """Bring an image from a registry into the cache, and print the SIF file's path.

    REF begins with oras:// or docker://. Without a tag or digest, it gets the newest and
    fastest build that the instance type, or else this machine, can run.
    """
    from aircask.image.shipping.pull import pull

    image = pull(ref, output, instance, key)
    say(f"{'signed and ' if key else ''}ready: {image.pinned}")
    more = {"pinned": image.pinned, "packages": image.manifest.document.get("packages")}
    print_result(as_json, image.identity() | more, image.path)
