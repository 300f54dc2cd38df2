"""A user's choices for a model: a release or their own source tree, variants, patches."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from aircask.base.errors import InputError
from aircask.base.text import read_text
from aircask.formats.values import likely
from aircask.image.build.recipe import Model

NAMESPACE = "aircask_changes"  # of the Spack repository that holds a user's own code
LARGEST_PATCH = 64 << 20


@dataclass
class ModelChoice:
    name: str
    recipe: Model
    asked: Sequence[str]  # as --variant gives them
    source: Path | None
    patches: Sequence[Path]
    release: str | None = None  # as --version gives it

    def __post_init__(self) -> None:
        if self.source and self.release is not None:
            raise InputError(f"{self.source} has a version of its own", "Leave out --version.")
        self.changes_code = bool(self.source or self.patches)
        try:
            self.version = self._version_of(self.source) if self.source else self._other_release()
            for file in self.patches:
                _check_patch(file)
            if self.source:
                self.recipe.source.generated.refuse_stale(self.source)
            self.recipe.source.generated.refuse_half_patched(self.patches)
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        self.variants: dict[str, bool | str] = {}  # only those that were asked for
        for key, value in map(self._variant, self.asked):
            if self.variants.setdefault(key, value) != value:
                raise InputError(f"--variant gives {key} two values", "Leave one out.")
        if self.source:
            self.variants = dict(map(self._variant, self._chosen_in(self.source))) | self.variants

    def _chosen_in(self, tree: Path) -> Iterator[str]:
        """The recipe writes every variant into that file, and so would undo the user's choice."""
        known_by = self.recipe.source
        text = read_text(tree / known_by.version_file, errors="replace")
        for key, pattern in known_by.choices.items():
            if key not in self.variants:
                for found in re.finditer(pattern, text, re.MULTILINE):
                    yield f"{key}={found[1] if found.re.groups else 'on'}"

    @property
    def spec(self) -> str:
        """In Spack's syntax."""
        words = [f"{NAMESPACE}.{self.name}" if self.changes_code else self.name]
        if self.version:
            words.append(f"@={self.version}")
        for key, value in self.variants.items():
            words.append(f"{key}={value}" if isinstance(value, str) else "~+"[value] + key)
        return " ".join(words)

    def _other_release(self) -> str | None:
        """None for the default, so that naming it makes no other image."""
        if self.release is None:
            return None
        known = self.recipe.versions
        start = self.release.strip().lower().removeprefix("v") + "."
        match [version for version in known if f"{version}.".startswith(start)]:
            case [version]:
                return None if version == known[0] else version
            case []:
                raise InputError(
                    f"{self.name} has no version {self.release!r}",
                    f"Choose from: {', '.join(known)}. For another, give its checkout to --source.",
                )
            case several:
                raise InputError(
                    f"--version {self.release} fits several releases of {self.name}",
                    f"Choose from: {', '.join(several)}.",
                )

    def _variant(self, text: str) -> tuple[str, bool | str]:
        key, equals, word = (part.strip() for part in text.partition("="))
        if key[:1] in ("+", "~") and not equals:  # as Spack writes it
            key, word = key[1:], str(key[0] == "+")
        known = self.recipe.variants
        if key not in known:
            close = likely(key, known)
            raise InputError(
                f"{self.name} has no variant {key!r}",
                f"Try {close}." if close else f"Choose from: {', '.join(known)}.",
            )
        value = self.recipe.meaning(key, word)
        if value is None:
            fix = f"Write {key}=on or off."
            raise InputError(f"--variant {text!r} says neither on nor off", fix)
        # Spack's recipe has the last word on a value that the user's own code brings.
        is_open = self.changes_code and key in self.recipe.open_variants
        allowed = self.recipe.values(self.version, key)
        if value in allowed or (is_open and re.fullmatch(r"\w+", word, re.A)):
            return key, value
        if others := [one for one in self.recipe.versions if self.recipe.offers(one, key, word)]:
            raise InputError(
                f"{self.name} {self.version or self.recipe.versions[0]} has no {key}={word}",
                f"That needs --version {' or '.join(others)}.",
            )
        raise InputError(
            f"{self.name} has no {key} {word!r}",
            f"Write {key}= and one of: {', '.join(map(str, allowed))}.",
        )

    def _version_of(self, tree: Path) -> str:
        known_by = self.recipe.source
        for file in (known_by.version_file, *known_by.needs):
            if not (tree / file).is_file():
                raise InputError(
                    f"{tree} is not a whole {self.name.upper()} source tree: it has no {file}",
                    "Name the top of the checkout, "
                    "after `git submodule update --init --recursive`.",
                )
        text = read_text(tree / known_by.version_file, errors="replace")
        if found := re.search(known_by.version_pattern, text):
            return ".".join(part for part in found.groups() if part)
        raise InputError(
            f"{tree / known_by.version_file} does not state a version of {self.name.upper()}",
            "Put back upstream's line with the version.",
        )


def _check_patch(file: Path) -> None:
    remake = "Write it with `git diff --submodule=diff > FILE`, at the top of the checkout."
    if file.stat().st_size > LARGEST_PATCH:
        raise InputError(f"{file} is over {LARGEST_PATCH >> 20} MiB", "Use --source instead.")
    text = file.read_bytes()
    if b"\0@\0@\0" in text:  # a hunk's @@, in two bytes a character
        raise InputError(f"{file} is in UTF-16, which `patch` cannot read", "Save it as UTF-8.")
    if re.search(rb"^\+Subproject commit ", text, re.MULTILINE):
        raise InputError(f"{file} says that a submodule changed, but not how", remake)
    if re.search(rb"^(GIT binary patch|Binary files )", text, re.MULTILINE):
        raise InputError(f"{file} changes a binary file, which `patch` cannot", "Use --source.")
    if not re.search(rb"^\+\+\+ .*\n@@ -\d", text, re.MULTILINE):
        raise InputError(f"{file} is not a unified diff", remake)
