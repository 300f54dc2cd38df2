"""What the script needs on the node that runs it: tcsh, bc, time, and our own programs."""

import os
import shlex
import shutil
from pathlib import Path

from aircask.base.access import make_folder
from aircask.base.errors import AircaskError
from aircask.base.processes import PYTHON
from aircask.image.reading import open_image
from aircask.models.cmaq import copies
from aircask.models.cmaq.copies import COPY, GNU_TIME
from aircask.models.cmaq.csh.instrument import FOLDER_VARIABLE, PROGRAMS
from aircask.models.cmaq.csh.syntax import encoded, with_code_replaced
from aircask.models.cmaq.script import Script
from aircask.models.interface import SCRIPT_LAUNCH, Segment
from aircask.models.shared.image_files import run_in_image
from aircask.models.shared.run import Run

SUBMIT_FOLDERS = ("SLURM_SUBMIT_DIR", "PBS_O_WORKDIR", "LS_SUBCWD")
# `module load` points these at the host's own MPI, which aircask and srun must not load.
AS_THE_JOB_HAD_THEM = ("LD_LIBRARY_PATH", "LD_PRELOAD")
COPY_WITH_LIBRARIES = (
    'program=$(command -v "$1") && cp -L "$program" $(ldd "$program" | grep -o "/[^ ]*") "$2"'
)


def missing_tools(text: str, path: str) -> list[str]:
    def uses(word: str) -> bool:
        return with_code_replaced(text, rf"(?<![\w/.$-]){word}(?![\w/.-])", "") != text

    missing = [] if shutil.which("tcsh", path=path) else ["tcsh"]
    missing += ["bc"] * (uses("bc") and not shutil.which("bc", path=path))
    return missing + [GNU_TIME] * (uses(GNU_TIME) and not os.access(GNU_TIME, os.X_OK))


def set_up(run: Run, script: Script) -> Segment:
    """All that the script needs but its copy, which `copies.write_copy` makes at COPY."""
    folder = script.folder
    tools, programs = folder / "bin", folder / "programs"
    make_folder(folder, run.job.sources)
    for made in (tools, programs):
        shutil.rmtree(made, ignore_errors=True)
        made.mkdir(parents=True)
    environ = run.environment(os.environ)
    path = environ.get("PATH", os.defpath)

    (folder / "step").write_bytes(Path(__file__).with_name("step.sh").read_bytes())
    (folder / "step").chmod(0o755)
    for name in copies.ON_THE_PATH:
        _write_program(tools / name, _shim(environ, SCRIPT_LAUNCH, name))
    _write_program(tools / "aircask-launch", _shim(environ, SCRIPT_LAUNCH))
    _write_program(tools / "aircask-copy", _shim(environ, copies.__name__))
    for name in PROGRAMS:
        _write_program(programs / name, _shim(environ, SCRIPT_LAUNCH, "--tool", name, name))
    notes = []
    for tool in missing_tools(script.text, path):
        _supply(run, Path(tool).name, tools)
        notes.append(f"this node has no {tool}, so the image's is used")

    shell = shutil.which("tcsh", path=path) or str(tools / "tcsh")
    flags = copies.shell_flags(script.path, script.text)
    return Segment(
        script.path.name,
        (shell, *flags, str(folder / COPY), *script.table.arguments),
        on_host=True,
        workdir=script.path.parent,
        env={
            "PATH": f"{tools}:{programs}:{path}",
            **dict.fromkeys(SUBMIT_FOLDERS, str(script.path.parent)),
            FOLDER_VARIABLE: str(folder),
            copies.SCRIPT_VARIABLE: str(script.path),
        },
        last=True,
        notes=tuple(notes),
    )


def _shim(environ: dict[str, str], module: str, *words: str) -> str:
    lines = [f'export PATH={shlex.quote(environ.get("PATH", os.defpath))}:"$PATH"']
    for name in AS_THE_JOB_HAD_THEM:
        had = environ.get(name)
        lines.append(f"unset {name}" if had is None else f"export {name}={shlex.quote(had)}")
    python = shlex.join([*PYTHON, module, *words])
    return "\n".join([*lines, f'exec {python} "$@"'])


def _supply(run: Run, name: str, tools: Path) -> None:
    """With the image's own loader and libraries, the program runs on any host."""
    home = tools.resolve() / f"{name}.files"
    home.mkdir()
    command = ["sh", "-c", COPY_WITH_LIBRARIES, "sh", name, str(home)]
    done = run_in_image(open_image(run.job.image), command, binds=[home])
    loader = next(home.glob("ld-*.so*"), None)
    if done.returncode or loader is None:
        raise AircaskError(
            f"the script needs {name}, which neither this node nor the image has",
            f"Ask your administrator to install the package {name} on the compute nodes.",
        )
    start = shlex.join(map(str, [loader, "--library-path", home, home / name]))
    _write_program(tools / name, f'exec {start} "$@"')


def _write_program(path: Path, lines: str) -> None:
    path.write_bytes(encoded(f"#!/bin/sh\n{lines}\n"))
    path.chmod(0o755)
