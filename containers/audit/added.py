"""What the manifest says of each `--add`."""

import json
import os
from pathlib import Path
from typing import Any

from .manifest import output


def _from_debian(name: str) -> dict[str, Any]:
    on_path = {Path(folder).resolve() for folder in os.get_exec_path()}
    files = map(Path, output("dpkg-query", "--listfiles", name).splitlines())
    programs = {file.name for file in files if file.parent.resolve() in on_path and file.is_file()}
    return {"request": name, "package": name, "programs": sorted(programs)}


def describe(here: Path, stack: str) -> Any:
    if not (requests := (here / "added.txt").read_text().splitlines()):
        return []
    if stack == "spack":
        return json.loads((here / "added.json").read_text())
    return [_from_debian(name) for name in requests]
