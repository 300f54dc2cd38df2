"""The model's own files and tools, which are inside its image."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from aircask.base.errors import AircaskError, InputError
from aircask.base.processes import Done, ask
from aircask.image.inside import RUNTIME_FAILURE, Mount, contained
from aircask.image.reading import Image
from aircask.image.runtime import read_runtime, without_runtime_settings

MODEL_FOLDER = "/opt/aircask/model"
TOOL_SECONDS = 900  # without FUSE, each start unpacks the whole image


def model_of(image: Image, name: str) -> Mapping[str, Any]:
    """What the manifest says of the model: version, mechanism, variants, threads."""
    model: Mapping[str, Any] = image.manifest.document.get("model") or {}
    if model.get("name") != name:
        raise InputError(
            f"{image.path} holds {model.get('name', 'no model')}, and {name} is needed",
            f"Make that image with `aircask build {name}`.",
        )
    return model


def run_in_image(
    image: Image, command: Sequence[str], binds: Sequence[Path | Mount] = (), cwd: Path = Path("/")
) -> Done:
    """Run a tool to its end. It sees only `binds`, paths at their own places, and no variables.

    Its home is an empty folder that is thrown away. Its own failure is for the caller to judge.
    """
    whole = contained(image.path, command, binds, cwd)
    done = ask(whole, env=without_runtime_settings(), seconds=TOOL_SECONDS)
    if done.returncode == RUNTIME_FAILURE:
        raise read_runtime().explain_failure(image.path, done.stderr)
    return done


def copy_from_image(image: Image, source: str, target: Path) -> None:
    """Copy what the folder `source` holds into `target`, for the user to edit. Links stay links."""
    target.mkdir(parents=True, exist_ok=True)
    real = target.resolve()
    script = 'cp -RP -- "$1"/. "$2" && chmod -R u+w -- "$2"'
    done = run_in_image(image, ["sh", "-c", script, "sh", source, str(real)], binds=[real])
    if done.returncode:
        reason = done.stderr.strip().partition("\n")[0]
        raise AircaskError(f"could not copy {source} from {image.path}: {reason}")
