"""What to build: the options of `aircask build`, checked before anything slow starts."""

import hashlib
import platform
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import archspec.cpu

from aircask.base.errors import InputError
from aircask.base.paths import shipped
from aircask.base.words import some
from aircask.formats.targets import lacking_features
from aircask.image.build.model_choice import ModelChoice
from aircask.image.build.recipe import (
    DEBIAN_PACKAGE,
    FILE_NAME,
    SPEC,
    Recipe,
    StackNeeds,
    image_names,
    read_recipe,
)

DEFAULT_TARGETS = {"x86_64": "x86_64_v3", "aarch64": "aarch64"}
LOCKED_ARM_TARGET = "neoverse_v1"


@dataclass
class Request:
    """Its fields are the options of `aircask build`."""

    name: str
    stack: str = "spack"
    target: str = ""  # by default, the usual one for this machine
    configs: Sequence[Path] = ()
    openmpi: str | None = None  # another series than the lock's
    variants: Sequence[str] = ()
    source: Path | None = None
    patches: Sequence[Path] = ()
    efa_installer: bool = False
    added: Sequence[str] = ()  # Spack specs or Debian packages, as the stack is
    sdk: bool = False
    sdk_added: Sequence[str] = ()  # Debian packages
    version: str | None = None  # the model's, or how it starts
    lock_only: bool = False  # nothing is compiled, so any machine will do for any target
    mpi: str = "openmpi"
    # How to build. None of these changes what is built.
    output: Path | None = None
    base: str = "auto"
    engine: str | None = None
    build_cache: str | None = None
    spack: Path | None = None
    spack_packages: Path | None = None

    def __post_init__(self) -> None:
        if self.name not in image_names():
            fix = f"Choose from: {', '.join(image_names())}."
            raise InputError(f"there is no image {self.name!r}", fix)
        own = read_recipe(shipped("recipes") / self.name)
        if self.openmpi and self.mpi != "openmpi":
            raise InputError(f"--openmpi has no effect with --mpi {self.mpi}", "Leave one out.")
        self.openmpi = None if self.openmpi == "5" else self.openmpi
        self._check_options(own)
        self.base = self.base.removeprefix("docker://")
        choices = self.variants, self.source, self.patches, self.version
        self.model = ModelChoice(self.name, own.model, *choices) if own.model else None
        shared = ["common", "models"] if own.model else ["common"]
        self.folders = [shipped("recipes") / folder for folder in (*shared, self.mpi, self.name)]
        self.recipes = [read_recipe(folder) for folder in (*self.folders, *self.configs)]
        self.target = _checked_target(self.target, self.stack)
        if not self.lock_only:
            _check_machine(self.target, self.stack)
        self.added = _checked_additions(self.added, self.stack)
        self.sdk_added = _checked_additions(self.sdk_added, "debian", "--sdk-add")
        self.target_flags = self._target_flags()

    def _check_options(self, own: Recipe) -> None:
        name, debian = self.name, self.stack == "debian"
        if debian and own.debian is None:
            raise InputError(f"Debian has no packages for {name}", "Leave out --stack debian.")
        if debian and self.configs:
            raise InputError("--spack-config has no effect on the debian stack", "Leave one out.")
        for folder in self.configs:
            if not any(folder.glob("*.yaml")) and not (folder / FILE_NAME).exists():
                raise InputError(
                    f"{folder} holds neither Spack's configuration nor {FILE_NAME}",
                    "Name the folder that has mirrors.yaml, packages.yaml or repos.yaml.",
                )
        if debian and self.openmpi:
            fix = "Leave out --openmpi or --stack."
            raise InputError("the debian stack has Open MPI 5 only", fix)
        if self.sdk_added and not self.sdk:
            raise InputError("--sdk-add has no effect without --sdk", "Add --sdk, or use --add.")
        if not own.model and (self.variants or self.source or self.patches):
            raise InputError(f"{name} holds no model", "Leave out --variant, --source and --patch.")
        if not own.model and self.version is not None:
            raise InputError(f"{name} holds no model", "Leave out --version, or use --openmpi.")
        if own.model and self.added:
            raise InputError(
                f"--add would solve {name} afresh, and could change the libraries of the model",
                "Make a second image with `aircask build mpi --add`.",
            )
        if not re.fullmatch(r"\w[\w.:/@-]*", self.base, re.ASCII):
            fault = f"--base {self.base!r} is neither auto, bootstrap nor an image's reference"
            raise InputError(fault)

    def _target_flags(self) -> str:
        gcc = next(recipe.gcc for recipe in reversed(self.recipes) if recipe.gcc)
        try:
            with warnings.catch_warnings(action="ignore"):
                return str(archspec.cpu.TARGETS[self.target].optimization_flags("gcc", gcc))
        except archspec.cpu.UnsupportedMicroarchitecture:
            raise InputError(
                f"{self.name} is compiled by GCC {gcc}, which does not know {self.target}",
                "Choose an older CPU of the same family.",
            ) from None

    @property
    def path(self) -> Path:
        kind = "-mpich" * (self.mpi == "mpich") + "-sdk" * self.sdk
        usual = "spack.lock" if self.lock_only else f"{self.name}{kind}.sif"
        return (self.output or Path(usual)).absolute()

    @property
    def own_files(self) -> list[Path]:
        """What the user gave, parts of which stay in the image and in the build's log."""
        return [*self.configs, *filter(None, [self.source]), *self.patches]

    @property
    def needs(self) -> list[StackNeeds]:
        tables = (r.spack if self.stack == "spack" else r.debian for r in self.recipes)
        return [table for table in tables if table]

    @property
    def label(self) -> str:
        """Tells this kind of build from the image's others."""
        label = f"{self.stack}-{self.target}"
        if self.mpi != "openmpi":
            label += f"-{self.mpi}"
        if self.model and self.model.version:
            label += f"-{self.model.version}"
        spec = self.model.spec if self.model and self.variants else None
        added = (*self.added, *self.sdk_added)
        if choices := (*self.own_files, *added, *filter(None, (self.openmpi, spec))):
            label += f"-{hashlib.sha256(repr(choices).encode()).hexdigest()[:8]}"
        return label + "-sdk" * self.sdk + "-efa" * self.efa_installer


def _checked_target(target: str, stack: str) -> str:
    machine = platform.machine()
    if machine not in DEFAULT_TARGETS:
        raise InputError(f"this machine is {machine}; images are built on x86_64 or aarch64")
    if not target:
        # Not every Arm CPU runs what is locked: Graviton2, Ampere's and Apple's have no SVE.
        locked = stack == "spack" and machine == "aarch64" and not _lacking(LOCKED_ARM_TARGET)
        return LOCKED_ARM_TARGET if locked else DEFAULT_TARGETS[machine]
    if target not in archspec.cpu.TARGETS:
        close = get_close_matches(target, archspec.cpu.TARGETS) or [DEFAULT_TARGETS[machine]]
        if "graviton" in target.lower():
            close = [f"{LOCKED_ARM_TARGET}, which suits Graviton3 and later"]
        raise InputError(f"{target!r} is not a CPU target", f"Try {' or '.join(close)}.")
    return target


def _lacking(target: str) -> list[str]:
    return lacking_features(archspec.cpu.TARGETS[target], archspec.cpu.host())


def _check_machine(target: str, stack: str) -> None:
    family, machine = archspec.cpu.TARGETS[target].family.name, platform.machine()
    if family != machine:
        raise InputError(
            f"{target} is a target for {family}, and this machine is {machine}",
            f"Build it on an {family} machine.",
        )
    if stack == "spack" and (lacking := _lacking(target)):
        raise InputError(
            f"the build runs what it compiles, and this CPU ({archspec.cpu.host().name}) lacks "
            f"{some(lacking, 4)} of {target}",
            "Build on a node of the kind that will run the image.",
        )


def _checked_additions(texts: Sequence[str], stack: str, option: str = "--add") -> tuple[str, ...]:
    """Sorted, since their order makes no other image. The build finds out whether they exist."""
    added = sorted({text.strip() for text in texts})
    for text in added:
        if stack == "debian" and not re.fullmatch(DEBIAN_PACKAGE, text):
            raise InputError(
                f"{option} {text!r} is not the name of a Debian package",
                f"Give each {option} one name, in lower case and with no version."
                + " A spec needs --stack spack." * (option == "--add"),
            )
        if stack == "spack" and not re.fullmatch(SPEC, text, re.ASCII):
            raise InputError(
                f"--add {text!r} is not a Spack spec",
                "Write one line of ASCII that starts with the package, such as 'wrf@4.7.1 +chem'.",
            )
    return tuple(added)
