"""Open MPI's collectives for GCHP. hooks/image-env/settings.sh does the same for the image alone.

From 5.0 on, the component `han` adds within each node first. Under it, GCHP has crashed on three
nodes or more, and its sums depend on how the ranks are spread over the nodes.
"""

from collections.abc import Mapping, Sequence
from pathlib import PurePath

from aircask._image.manifest import Manifest
from aircask._plan.reasons import Setting

COMPONENTS = "OMPI_MCA_coll"


def needs_steady_sums(manifest: Manifest, command: Sequence[str]) -> bool:
    """Whether a sum must have the same bits on any number of nodes."""
    model = manifest.document.get("model") or {}
    return "gchp" in (model.get("name"), *(PurePath(program).name for program in command[:1]))


def without_han(planned: Sequence[Setting], environ: Mapping[str, str]) -> tuple[Setting, ...]:
    """A list of the components to use is the user's choice. One of those to leave out gains han."""
    others = tuple(setting for setting in planned if setting.name != COMPONENTS)
    is_overruled = len(others) < len(planned)
    inherited = "" if is_overruled else environ.get(COMPONENTS, "")
    if inherited and not inherited.startswith("^"):
        return others
    left_out = dict.fromkeys(filter(None, [*inherited[1:].split(","), "han"]))
    reason = "under han, GCHP can crash, and its results depend on the number of nodes"
    return (*others, Setting(COMPONENTS, "^" + ",".join(left_out), reason))
