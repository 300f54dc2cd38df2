"""What answers a script's mpirun, srun or call of a tool: it starts the image's program."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from aircask.base import processes, signals
from aircask.base.aside import set_aside
from aircask.base.errors import OWN_FAILURE, AircaskError, InputError, tolerated
from aircask.base.paths import sync
from aircask.host.workplace import working_directory
from aircask.image.reading import Image, open_image
from aircask.launch.container import ISOLATING_OPTIONS
from aircask.models.cmaq import evidence, progress
from aircask.models.cmaq.checks import check_days
from aircask.models.cmaq.csh.instrument import CMAQ_PROGRAMS, PROGRAMS
from aircask.models.cmaq.day import Day
from aircask.models.cmaq.ioapi import is_netcdf
from aircask.models.cmaq.ledger import Entry, Ledger
from aircask.models.cmaq.logical_names import TABLES
from aircask.models.cmaq.mpirun_line import MpirunLine, read_launch
from aircask.models.cmaq.script import Script
from aircask.models.interface import Announce
from aircask.models.shared.endings import TAIL_BYTES
from aircask.models.shared.image_files import model_of
from aircask.models.shared.run import Run, binds_for, hidden_by_the_image
from aircask.models.shared.scratch import ask_job
from aircask.models.shared.tools import tool_command

# Set for a task by whatever started it. A batch script has none of them.
TASK_COUNTS = ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
ONCE_ONLY = "A run script runs once, and starts the ranks itself: name it as the job's script."


def main(run: Run, argv: Sequence[str], announce: Announce) -> int:
    """`argv` begins with the launcher that the script named, or with --tool and a tool's name."""
    if argv[0] == "--tool":
        return _run_tool(run, argv[1], argv[2:])
    if [word.lstrip("-") for word in argv[1:]] in (["version"], ["V"], ["help"], ["h"]):
        print("mpirun (aircask): starts the ranks in the job's image")
        return 0
    try:
        return _mpirun(run, argv, announce)
    except (AircaskError, OSError) as error:
        print(f"aircask: error: {error}", file=sys.stderr)
        with tolerated(AircaskError, OSError):
            ledger = Ledger.read(Script(run.job))
            ledger.refusal = ledger.refusal or str(error)
            ledger.write()
        return OWN_FAILURE


def _mpirun(run: Run, argv: Sequence[str], announce: Announce) -> int:
    script = Script(run.job)
    line, launcher = read_launch(argv), Path(argv[0]).name
    if progress.is_replaying(script.folder):
        raise AircaskError(f"{launcher} was started where aircask cannot pass over a finished day")
    if not line.command:
        raise InputError(f"{launcher} is given no program", "See that BLD and EXEC are set.")
    if line.is_script:
        command = " ".join(line.command)
        raise InputError(f"{launcher} would start {command} on every rank", ONCE_ONLY)
    # ICON_v55.exe is icon. step.sh has the same rule.
    tool = re.sub(r"[_.]v\d.*|\.exe$", "", Path(line.command[0]).name.lower())
    if tool in PROGRAMS:
        return _run_tool(run, tool, line.command)
    if launcher == "srun" and not line.is_model:
        os.execvp("srun", ["srun", *argv[1:]])
    for name in TASK_COUNTS:
        if os.environ.get(name, "1") != "1":
            raise InputError(f"the script runs as one of {os.environ[name]} tasks", ONCE_ONLY)
    if line.workdir:
        os.chdir(line.workdir)
    cwd = str(working_directory(os.environ))
    day = Day({**os.environ, **line.variables, "PWD": cwd}, cwd, line)
    if line.is_model:
        script.give_ranks(line)
        return _run_day(run, script, day, announce)
    return _launch(run, day, line.command)[0]


def _run_day(run: Run, script: Script, day: Day, announce: Announce) -> int:
    """Checks it, launches it and judges it."""
    job, ledger = run.job, Ledger.read(script)
    if ledger.refusal or any(entry.status != "completed" for entry in ledger.of_this_segment):
        raise AircaskError(f"{day.label} is not started, because a launch before it failed")
    if failure := progress.failed_tool(script.folder):
        raise AircaskError(f"{day.label} is not started, because {failure}")
    ledger.refuse_originals([day])
    progress.note(script.folder, progress.LAUNCH)

    def note(*notes: str) -> None:
        # Never after the launch, since the script takes the day's time from its last three lines.
        for text in notes:
            if text not in ledger.notes:
                ledger.notes.append(text)
                print(f"aircask: {text}", file=sys.stderr, flush=True)

    model = model_of(_image(run), "cmaq")
    note(f"the image's CCTM {model.get('version')} runs in place of {day.line.command[0]}")
    if day.line.dropped:
        note(f"aircask places the ranks, so the launch goes without: {' '.join(day.line.dropped)}")
    # Before the checks, for a script takes any CGRID that it finds as proof of a good day.
    note(*set_aside(evidence.find_leftovers([day]), f"an earlier attempt at {day.label}"))
    fix = "Correct the script, or fetch the file."
    checks = list(check_days(script, [day], job.ranks, model, fix))
    note(*(f"warning: {check.sentence}" for check in checks if check.status == "warn"))
    faults = [check.sentence for check in checks if check.status == "fail"]
    for folder in hidden_by_the_image(map(Path, [*day.inputs.values(), *day.outputs])):
        faults.append(f"the container has its own files in {folder}. Use another folder.")
    if faults:
        ledger.write()
        raise AircaskError(f"{day.label} was not started:" + "".join(f"\n  {f}" for f in faults))

    entry = _entry(day, ledger)
    ask_job(run, "fetch", day.for_scratch(job))
    # Now, since they may change before the job ends, and the job may never see its end.
    made = {file for one in ledger.completed for file in one.outputs}
    inputs = (Path(file) for file in entry.inputs if file not in made)
    earlier = ledger.of_this_segment
    last_ended_ns = earlier[-1].ended_ns if earlier else None
    announce(map(Path, entry.configuration), inputs, last_ended_ns, note)
    ledger.entries.append(entry)
    ledger.write()
    while True:  # at most twice, since the job then keeps outputs off its scratch
        variables = ask_job(run, "show") or {}
        on_scratch = replace(day, environment={**day.environment, **variables})
        status, output = _launch(run, on_scratch, ("cctm", *day.line.command[1:]))
        if not (lost := ask_job(run, "bring_back")):
            break
        note(f"{day.label} is run again: {lost}")
        note(*set_aside(evidence.find_leftovers([day]), f"an earlier attempt at {day.label}"))
    _judge(entry, day, status, output)
    if entry.status == "completed":
        entry.ended_ns = progress.begin(script.folder, entry)
    ledger.write()
    return status or int(entry.status == "failed")


def _entry(day: Day, ledger: Ledger) -> Entry:
    entry = Entry.of(day)
    layout = day.layout()
    sure = [file for name, file in day.inputs.items() if name not in TABLES]
    # Options that we do not know read more, such as lightning and masks.
    others = [str(file) for file in day.named_files() if is_netcdf(file)]
    entry.settings, entry.variables = ledger.settings, ledger.checksums(day)
    entry.layout = asdict(layout) if layout else {}
    entry.configuration = [file for name, file in day.inputs.items() if name in TABLES]
    entry.inputs = list(dict.fromkeys([*sure, *others]))
    since = max((one.ended_ns for one in ledger.entries), default=0)
    files = filter(Path.exists, map(Path, [*sure, *entry.configuration]))
    if since and any(file.stat().st_mtime_ns >= since for file in files):
        entry.prepared = entry.stamp()
    return entry


def _judge(entry: Entry, day: Day, status: int, output: str) -> None:
    restart = [Path(entry.restart)] if entry.restart else []
    if missing := list(evidence.missing_evidence(day, status, output)):
        entry.status = "failed"
        # Without its CGRID the script stops, and no later day starts from half a file.
        entry.detail = "; ".join([*missing, *set_aside(restart, "that day")])
        entry.first_error = evidence.first_error(day, output)
        return
    entry.outputs = evidence.written_by(day, {*entry.inputs, *entry.configuration})
    for file in entry.outputs:
        sync(Path(file))
    entry.status, entry.restart_bytes = "completed", sum(file.stat().st_size for file in restart)


def _launch(run: Run, day: Day, command: Sequence[str]) -> tuple[int, str]:
    """Passes the output on as it comes. Returns the status, and the end of the output."""
    folders = [Path(file).parent for file in day.outputs]
    binds = binds_for([*day.named_files(), *folders])
    ranks = day.line.ranks or run.job.ranks
    # The job signals every process of the script. This one stays, to see how the launch ended.
    with (
        signals.handling(lambda number: None),
        processes.start(
            run.launch_command(command, ranks, binds),
            env=day.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
        ) as launch,
    ):
        end = b""
        while launch.stdout and (chunk := launch.stdout.read(TAIL_BYTES)):
            end = (end + chunk)[-TAIL_BYTES:]
            with suppress(BrokenPipeError):  # the script's tee is the first to go
                while chunk:
                    chunk = chunk[os.write(sys.stdout.fileno(), chunk) :]
    return processes.exit_status(launch.returncode), end.decode(errors="replace")


def _image(run: Run) -> Image:
    image = open_image(run.job.image)
    image.refuse_unless(run.image_sha256)
    return image


def _run_tool(run: Run, tool: str, argv: Sequence[str]) -> int:
    """combine, ICON, the I/O API's tools and their like. `argv` is the script's own command."""
    folder, what = Script(run.job).folder, f"the image's {tool}"
    try:
        image = _image(run)
        if tool not in CMAQ_PROGRAMS or tool in model_of(image, "cmaq")["executables"]:
            command = [*_in_image(run, image, argv), tool, *argv[1:]]
        else:
            command, what = [_on_the_host(tool, argv[0], folder), *argv[1:]], f"the host's {tool}"
        given = {k: v for k, v in os.environ.items() if not ISOLATING_OPTIONS.fullmatch(k)}
        status = processes.exit_status(processes.start(command, env=given).wait())
    except (AircaskError, OSError) as error:
        print(f"aircask: error: {error}", file=sys.stderr)
        status = OWN_FAILURE
    progress.note_tool(folder, status, what)
    return status


def _on_the_host(tool: str, word: str, folder: Path) -> str:
    others = os.pathsep.join(one for one in os.get_exec_path() if one != str(folder / "programs"))
    if not (program := shutil.which(word, path=others)):
        raise AircaskError(f"the image has no {tool}, and there is no {word}", "Build it again.")
    return program


def _in_image(run: Run, image: Image, argv: Sequence[str]) -> list[str]:
    cwd = working_directory(os.environ)
    day = Day(dict(os.environ), str(cwd), MpirunLine())
    values = [day.file(name) or "" for name in day.environment if not name.endswith("PATH")]
    with tolerated(OSError):
        values += re.findall(r"""["'](/[^"']+)""", Path("namelist.mcip").read_text("latin-1"))
    return tool_command(image, cwd, [*values, *argv[1:]], run.binds, run.job.binds)
