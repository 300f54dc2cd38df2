"""What an image needs beside its Spack environment, as its image.toml says."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field, StrictBool

from aircask.base.errors import InputError
from aircask.base.paths import shipped
from aircask.formats.validation import Table, read_checked

FILE_NAME = "image.toml"  # in a recipe's folder, or a site's
# git and cp write a folder's files in any order, but not this far apart.
COPIED_TOGETHER_SECONDS = 30
SWITCH = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}

DEBIAN_PACKAGE = r"^[a-z0-9][a-z0-9.+-]+$"
SPEC = r"^\w[ -~]*$"

DebianPackage = Annotated[str, Field(pattern=DEBIAN_PACKAGE)]
Spec = Annotated[str, Field(pattern=SPEC)]
Command = Annotated[str, Field(pattern=r"^[\w.+-]+$")]
Version = Annotated[str, Field(pattern=r"^[0-9]+(\.[0-9]+)*$")]


class StackNeeds(Table):
    apt_build: tuple[DebianPackage, ...] = ()
    apt_run: tuple[DebianPackage, ...] = ()


class SpackNeeds(StackNeeds):
    specs: tuple[Spec, ...] = ()


class SdkNeeds(Table):
    """What only the SDK gets, beside all that the stack is built with."""

    apt: tuple[DebianPackage, ...] = ()
    specs: tuple[Spec, ...] = ()


class Generated(Table):
    """Code that comes ready-made with a model, so that an edit of its origin alone does nothing."""

    folder: str = ""
    files: dict[str, str] = Field(default_factory=dict)  # by their origin, as a pattern
    fix: str = ""

    def refuse_stale(self, tree: Path) -> None:
        folder = tree / self.folder
        for name, made in self.files.items():
            dates = [file.stat().st_mtime for file in folder.glob(made)]
            if not (dates and (origin := folder / name).is_file()):
                continue
            if origin.stat().st_mtime - max(dates) > COPIED_TOGETHER_SECONDS:
                raise InputError(
                    f"{origin} is newer than {made}, which would be compiled as they are",
                    f"{self.fix} If you have undone the edit, or it does not matter to those "
                    "files, touch one of them.",
                )

    def refuse_half_patched(self, patches: Sequence[Path]) -> None:
        text = "\n".join(file.read_text(errors="replace") for file in patches)
        patched = [Path(name) for name in re.findall(r"(?m)^\+\+\+ (\S+)", text)]
        for origin, made in self.files.items():
            if any(path.match(origin) for path in patched) and not any(
                path.match(made) for path in patched
            ):
                fault = f"a patch changes {origin}, and none of the code that is made from it"
                raise InputError(fault, self.fix)


class SourceTree(Table):
    """How to know a user's checkout of the model."""

    needs: list[str]
    version_file: str
    version_pattern: str  # its groups are the version's parts
    leave_out: tuple[str, ...] = ()
    generated: Generated = Generated()
    # By variant, how `version_file` chooses another than the usual value. A group has the value.
    choices: dict[str, str] = Field({})


class Model(Table):
    versions: tuple[Version, ...] = ()  # the first is the default, which the locks hold
    parallel: list[Command]
    serial: tuple[Command, ...] = ()
    threads_variant: str | None = None
    variants: dict[str, list[StrictBool] | list[str]]
    # By version: the lists that take the place of those above.
    variants_in: dict[Version, dict[str, list[StrictBool] | list[str]]] = Field({})
    open_variants: tuple[str, ...] = ()  # to which a user's own code may add a value
    source: SourceTree

    def values(self, version: str | None, key: str) -> list[bool] | list[str]:
        return self.variants_in.get(version or "", {}).get(key, self.variants[key])

    def meaning(self, key: str, word: str) -> bool | str | None:
        return SWITCH.get(word.lower()) if isinstance(self.variants[key][0], bool) else word

    def offers(self, version: str | None, key: str, word: str) -> bool:
        return self.meaning(key, word) in self.values(version, key)


class Recipe(Table):
    publishable: StrictBool = True
    gcc: str | None = None  # the version that packages.yaml asks for
    commands: tuple[Command, ...] = ()
    spack: SpackNeeds = SpackNeeds()
    debian: StackNeeds | None = None
    sdk: SdkNeeds = SdkNeeds()
    model: Model | None = None


def image_names() -> list[str]:
    return sorted(file.parent.name for file in shipped("recipes").glob("*/spack.yaml"))


def read_recipe(folder: Path) -> Recipe:
    file = folder / FILE_NAME
    return read_checked(Recipe, file) if file.exists() else Recipe()
