"""Which image a script or a benchmark needs."""

import re
from collections.abc import Mapping

from aircask.base.paths import shipped
from aircask.image.build.recipe import read_recipe


def release_of(version: str) -> str:
    """The patches after the third digit keep the executable's name: v55 is also 5.5.0.3."""
    return re.sub(r"\D", "", version)[:3].rstrip("0")


def build_command(version: str, mechanism: str | None, options: Mapping[str, str]) -> str:
    """`version` may be written as in an executable's name. `options` are further variants."""
    recipe = read_recipe(shipped("recipes") / "cmaq").model
    assert recipe
    variants = {"mechanism": mechanism, **options} if mechanism else options
    same = [one for one in recipe.versions if release_of(one) == release_of(version)]
    words = ["aircask build cmaq"]
    if not same or not all(recipe.offers(same[0], *variant) for variant in variants.items()):
        words.append("--source CHECKOUT")
    elif same[0] != recipe.versions[0]:
        words.append(f"--version {'.'.join(release_of(version))}")
    return " ".join([*words, *(f"--variant {key}={value}" for key, value in variants.items())])
