"""A job that sends a known amount over a verbs device, between two emulated nodes."""

import json
import shutil
from pathlib import Path

UCX_FABRIC = Path(__file__).with_name("soft-roce-ucx.toml")
# The job itself sends this much, apart from the proof before it.
PACKETS = 512
JOB = ["env", f"AIRCASK_TRANSFER_BYTES={PACKETS * 4096}", "aircask-probe", "--proof", "--json"]


def run(cluster, image, *options, ucx=False):
    folder = cluster.workdir()
    if ucx:
        (folder / "fabrics").mkdir()
        shutil.copy(UCX_FABRIC, folder / "fabrics")
    command = ["aircask", "run", cluster.share(image), "-n", 2, *options, "--", *JOB]
    env = {"AIRCASK_CONFIG": folder, "AIRCASK_TIMEOUT": 900}
    ran = cluster.run(["salloc", "-Q", "-N2", *command], cwd=folder, env=env, timeout=1500)
    print(ran.stderr)
    return ran, json.loads((folder / "aircask-run.json").read_text())
