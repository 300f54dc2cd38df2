"""The copies that run in place of a job's script, and of the scripts that it sources or calls.

As a program, it makes the latter when step.sh meets them. It starts often, so it imports little.
"""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from aircask.base.access import make_folder
from aircask.base.errors import InputError
from aircask.base.paths import replacing
from aircask.models.cmaq.csh import syntax
from aircask.models.cmaq.csh.instrument import FOLDER_VARIABLE, instrumented, runs_days
from aircask.models.cmaq.csh.syntax import Unreadable, encoded, read_script, with_code_replaced

COPY = "copy.csh"  # of the job's own script
GNU_TIME = "/usr/bin/time"
SCRIPT_VARIABLE = "AIRCASK_CMAQ_SCRIPT"
ON_THE_PATH = ("mpirun", "mpiexec")
OF_THE_RUN = re.compile(r"OUTDIR|CTM_|CCTM|\.exe\b|EXEC\}?\s*$|BINDIR", re.MULTILINE)
FINDS_ITSELF = re.compile(r"\$\{?_\b|\blsof\b|/proc/\$\$")
_ALIAS = re.compile(r"^[ \t]*alias[ \t]+\w+[ \t]+'[^'\n]*'", re.MULTILINE)


def shell_flags(script: Path, text: str) -> list[str]:
    """Those of the script's first line. Without -f, csh reads the user's start-up files."""
    first = text.partition("\n")[0]
    if not first.startswith("#!"):
        return ["-f"]
    if not (match := re.search(r"\bt?csh\b((?:\s+-[a-zA-Z]+)*)", first)):
        raise InputError(
            f"{script} begins with {first.strip():.60}, and a csh script is needed",
            "Name CMAQ's run script. Other shell lines go in the job file's setup.",
        )
    return match[1].split()


def write_copy(
    text: str, source: Path, copy: Path, folder: Path, *, replays: bool, role: str = "job"
) -> None:
    name = "" if role == "job" else source.name
    tools = folder / "bin"
    # What an editor's terminal typed before the first line would count as commands not found.
    text = re.sub(r"\A[^#\s]+(?=#!)", "", text)
    text = instrumented(text, replays=replays, role=role, name=name)
    if (tools / "time").exists():
        text = with_code_replaced(text, rf"(?<![\w/]){GNU_TIME}(?![\w/.-])", _named(tools / "time"))
    # Also within an alias or an eval, since `module load` puts another mpirun first on the PATH.
    bare_launcher = rf"(?<![\w/.${{?-])(?:{'|'.join(ON_THE_PATH)})(?![\w/.-]|\s*=)"
    text = with_code_replaced(text, bare_launcher, _named(tools / "mpirun"))
    text = _ALIAS.sub(
        lambda alias: re.sub(bare_launcher, lambda _: _named(tools / "mpirun"), alias[0]), text
    )
    text = with_code_replaced(text, r"\$0(?!\d)|\$\{0\}", f"${{{SCRIPT_VARIABLE}}}")
    copy.parent.mkdir(exist_ok=True)
    with replacing(copy, [source]) as scratch:
        scratch.write_bytes(encoded(text.removesuffix("\n") + "\n"))


def _named(program: Path) -> str:
    """No one quoting is right in every place of a csh script, so an odd path is left to PATH."""
    return str(program) if re.fullmatch(r"[\w/.+@%,-]+", str(program)) else f"\\{program.name}"


def _needs_a_copy(path: Path, text: str, replays: bool) -> bool:
    """What sets up modules, Spack or a compiler is sourced as it is. It may look for its folder."""
    if OF_THE_RUN.search(text) or runs_days(text):
        return True
    return replays and path.stat().st_uid == os.getuid() and not FINDS_ITSELF.search(text)


def _copy_of(script: str, role: str, folder: Path, replays: bool) -> str:
    """An empty script, if a replay has no business with this one or cannot follow it."""
    path = Path(script).absolute()
    copy = folder / "copies" / syntax.checksum(f"{role} {path}")[:16]
    try:
        text = read_script(path)
        make_folder(folder, [path])  # what it sets and prints reaches the ledger and the logs
        if replays and role == "called" and not runs_days(text):
            return os.devnull
        if role == "sourced" and not _needs_a_copy(path, text, replays):
            return script
        write_copy(text, path, copy, folder, replays=replays, role=role)
    except (InputError, Unreadable) as reason:
        if not replays or not path.is_file():
            return script  # csh has its own words for it
        with (folder / "replay/refusal").open("ab") as refusal:
            refusal.write(encoded(f"in {path}, {reason}\n"))
        return os.devnull
    return os.path.relpath(copy) if re.search(r"[\s*?[{]", str(copy)) else str(copy)


def _command_for(words: Sequence[str], folder: Path, replays: bool) -> Sequence[str]:
    """`words` call a csh script, or csh itself."""
    as_it_is = ["true"] if replays else words
    if Path(words[0]).name in ("csh", "tcsh"):
        place = next((i for i, word in enumerate(words) if i and not word.startswith("-")), 0)
        flags, script, arguments = words[1:place], words[place], words[place + 1 :]
        if not place or any("c" in flag for flag in flags):  # there is no script
            return as_it_is
    else:
        script, *arguments = words
        try:
            flags = shell_flags(Path(script), read_script(Path(script)))
        except InputError:  # it is for another shell, whatever its name
            return as_it_is
    copy = _copy_of(script, "called", folder, replays)
    return ["env", f"{SCRIPT_VARIABLE}={script}", "tcsh", *flags, copy, *arguments]


def main(action: str, words: Sequence[str]) -> str:
    """The file to source, or the line for step.sh to run."""
    folder = Path(os.environ[FOLDER_VARIABLE])
    replays = (folder / "replay/on").exists()
    if action == "source":
        return _copy_of(words[0], "sourced", folder, replays)
    return shlex.join(_command_for(words, folder, replays))


if __name__ == "__main__":
    sys.stdout.buffer.write(encoded(main(sys.argv[1], sys.argv[2:])))
