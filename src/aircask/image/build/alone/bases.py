"""Bring the Debian to build on into the store."""

import shlex
import shutil
from collections.abc import Sequence
from functools import partial

from aircask.base.processes import LONG_SECONDS, output_of
from aircask.image.build.alone import layers
from aircask.image.build.alone.sandbox import open_sandbox
from aircask.image.build.alone.store import Image, Store
from aircask.image.build.alone.toolbox import unpack_toolbox
from aircask.image.runtime import find_apptainer, without_runtime_settings

# What Apptainer adds to an image that it pulls, beside its own folder.
LINKS = ("singularity", "environment", ".run", ".exec", ".test", ".shell")
IMAGES_VARIABLES = "/.singularity.d/env/10-docker2singularity.sh"
SHELLS_VARIABLES = {"PWD", "SHLVL", "_"}
# mmdebstrap's own /dev would need a group for terminals, so it gets the container's.
WITH_ONE_ID = (
    "--mode=root",
    "--skip=chroot/mount/dev,chroot/mount/sys",
    '--extract-hook=mount --rbind /dev "$1/dev"',
    '--customize-hook=umount --lazy "$1/dev"',
)


def pull(store: Store, reference: str) -> None:
    with open_sandbox() as sandbox:
        root, out = sandbox.scratch / "pulled", sandbox.new_tree()
        command = [str(find_apptainer()), "build", "--disable-cache", "--sandbox", str(root)]
        environment = without_runtime_settings("NOHTTPS", "NO_HTTPS", "AUTH_FILE", "AUTHFILE")
        command.append(f"docker://{reference}")
        output_of(command, "Apptainer failed", env=environment, seconds=LONG_SECONDS)
        script = f"env -i bash -ec '. {IMAGES_VARIABLES}; /usr/bin/env -0' >/.out/variables"
        sandbox.run(root, script, "reading the base's variables", {"/.out": out}, {})
        pairs = (pair.split("=", 1) for pair in (out / "variables").read_text().split("\0") if pair)
        variables = {name: value for name, value in pairs if name not in SHELLS_VARIABLES}
        shutil.rmtree(root / ".singularity.d")
        for name in LINKS:
            (root / name).unlink(missing_ok=True)
        layer = store.add_layer(partial(layers.pack_changes, root, {}))
        store.name(Image((layer,), variables), reference)


def bootstrap(store: Store, tag: str, suite: str, options: Sequence[str]) -> None:
    with open_sandbox() as sandbox:
        toolbox, root, out = (sandbox.new_tree() for _ in range(3))
        print("I: downloading mmdebstrap...")
        unpack_toolbox(suite, toolbox)
        command = ["mmdebstrap", *WITH_ONE_ID, *options, suite, "/.out/root.tar"]
        sandbox.run(toolbox, shlex.join(command), "mmdebstrap", {"/.out": out}, {})
        with (out / "root.tar").open("rb") as archive:
            layers.apply(archive, root)
        layer = store.add_layer(partial(layers.pack_changes, root, {}))
        store.name(Image((layer,)), tag)
