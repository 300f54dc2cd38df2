"""Choose the build that a CPU runs best, by tags of the form MODELVERSION-TARGET, and pull it."""

import re
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from archspec.cpu import TARGETS, host

from aircask.base.aside import move_aside
from aircask.base.checksums import file_sha256
from aircask.base.errors import InputError
from aircask.base.output import say
from aircask.base.paths import check_output, replacing
from aircask.formats.instance import find_instance
from aircask.formats.manifest import release
from aircask.formats.targets import runs_on
from aircask.image.reading import Image, open_published
from aircask.image.registry.reference import parse_reference
from aircask.image.registry.repository import Repository
from aircask.image.registry.signing import read_public_key
from aircask.image.sif import MAGIC

RELEASE = r"[0-9]+(\.[0-9]+)*"
# What stands before the target in the tags of every release, by the tag that asks for the newest.
NEWEST = {None: RELEASE, "mpich": f"{RELEASE}-mpich"}


def pull(name: str, output: Path | None, instance_name: str | None, key: Path | None) -> Image:
    reference = parse_reference(name)
    if output:
        check_output(output, "an image", MAGIC)
    instance = find_instance(instance_name) if instance_name else None
    if instance and instance.target not in TARGETS:
        raise InputError(
            f"the template of {instance.name} has the unknown target {instance.target}",
            "Mend the template, or upgrade archspec.",
        )
    key = read_public_key(key) if key else None
    cpu = TARGETS[instance.target] if instance else host()
    if not reference.digest and (instance or reference.tag in NEWEST):
        published = Repository(reference).tags()
        if reference.tag not in published and not target_of(reference.tag or ""):
            reference = replace(reference, tag=best_tag(published, cpu.name, reference.tag))
            machine = instance.name if instance else "this machine"
            say(f"the best build for {machine} ({cpu.name}) is {reference.tag}")
    image = open_published(reference, cpu.family.name, key)
    if instance and not can_run(cpu.name, image.manifest.target):
        raise InputError(
            f"{image.reference} is built for {image.manifest.target}, "
            f"and {instance.name} has {cpu.name} CPUs",
            "Leave the tag out, and the best build for them is chosen.",
        )
    return _copy_out(image, output.absolute()) if output else image


def _copy_out(image: Image, output: Path) -> Image:
    """A different image of that name is moved aside: it may be the only copy of a long build."""
    occupied = output.exists() and output.stat().st_size > 0
    if not (occupied and file_sha256(output) == image.sif_sha256):
        with replacing(output) as partial:
            shutil.copyfile(image.path, partial)
            if occupied and (aside := move_aside(output)):
                say(f"the earlier {output.name} is now {aside.name}")
    return replace(image, path=output)


def target_of(tag: str) -> str | None:
    _, dash, target = tag.rpartition("-")
    return target if dash and target in TARGETS else None


def can_run(cpu: str, target: str) -> bool:
    return cpu in TARGETS and target in TARGETS and runs_on(TARGETS[target], TARGETS[cpu])


def best_tag(tags: Iterable[str], cpu: str, version: str | None = None) -> str:
    """The newest release that the CPU runs; then the widest vectors; then the closest CPU."""
    offered, wanted = {}, NEWEST.get(version) or re.escape(version or "")
    for tag in sorted(tags):
        its_version, target = tag.rpartition("-")[0], target_of(tag)
        if target and re.fullmatch(wanted, its_version):
            offered[tag] = target
    if not offered:
        form = wanted.replace(RELEASE, "VERSION") if version in NEWEST else version
        raise InputError(
            f"the repository has no tag of the form {form}-TARGET",
            "Check its name, or give the whole tag.",
        )

    def merit(tag: str) -> tuple[tuple[int, ...], int, int]:
        target = TARGETS[offered[tag]]
        return release(tag.rpartition("-")[0]), len(target.generic.ancestors), len(target.ancestors)

    if fitting := [tag for tag, target in offered.items() if can_run(cpu, target)]:
        return max(fitting, key=merit)
    targets = ", ".join(sorted(set(offered.values())))
    raise InputError(
        f"the repository has builds for {targets}, and a {cpu} CPU runs none of them",
        "Name your compute nodes with --instance, or make one with `aircask build`.",
    )
