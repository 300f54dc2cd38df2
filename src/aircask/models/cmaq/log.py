"""CMAQ 5.3 to 5.5: the output of a run script, or of the model alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from aircask.base.errors import InputError, tolerated
from aircask.formats.log import (
    NUMBER,
    Log,
    Position,
    Traits,
    events,
    only_rank_count,
    patterns,
    text_blocks,
)
from aircask.models.shared.endings import Ending
from aircask.models.shared.numbers import duration

# Each needs a value, which the scripts and sources that print these lines lack.
SIGNATURES = patterns(
    script=r"CMAQ (?:Processing of Day \d{8} Began|EXECUTION ID: \w)",
    model=r"EXECUTION_ID +\| +CMAQ",
    step=r"Processing Day/Time \[YYYYDDD:HHMMSS\]: \d",
    report=r"Number of Simulation Days: +\d",
).values()
TRAITS = Traits(
    repeats=("CTM_LOG_", "buff_CMAQ"),  # each rank's log, and the script's copy of one day
    input_and_output={"OUTPUT": "Output"},
    caveats={"5.3": "CMAQ 5.3 rounds each step's times to 0.1 s, so short processes read low."},
)

_LINES = patterns(
    day=r"CMAQ Processing of Day \d{8} Began",
    version=r"Version (\d\.\d[\w.+]{0,9}) +\|",
    cpu=r"Model name: +(\S.{0,79})",
    grid=r"GRID_NAME +\| +(\S{1,64})",
    domain=r"Domain Name: +(\S{1,64})",
    length=r"CTM_RUNLEN +\| +(\d{1,9})\s",
    ranks=r"Number of Processors = +(\d{1,9})\s",
    reported_ranks=r"Number of Processes: +(\d{1,9})\s",
    reported_days=r"Number of Simulation Days: +(\d{1,6})\s",
    passed_over=r"aircask passed over the finished launches: (\d{1,6})\b",
    success=r"PROGRAM COMPLETED SUCCESSFULLY",
    elapsed=rf"The elapsed time for this simulation was +{NUMBER} sec",
    total=rf"Total Time = *{NUMBER}(?:\s|(?<=\.\d\d))",  # not a number that was cut off
    script_error=r"Runscript Detected an Error:? *([^*\n]{0,99})",
    abort=r"ERROR ABORT in subroutine.{0,99}(?:\n+(.{1,160}))?",
    output=r"OUTDIR +\| +(/\S{0,4000})",
    mount=r"% (/\S{0,4000})\n",  # many scripts begin with df
)
# By what df says was mounted. It does not tell one kind of disk from another.
_SOURCES = patterns(lustre=r"\S@(?:tcp|o2ib|kfi|gni)\d*:/", nfs=r"(?:^|\s)[\w.-]{1,99}:/")
# Most of a log is these lines. Searching for the fixed word and looking back for the name is
# several times faster than searching for names. A match runs on to the next such line's word,
# so that little text is left for the other patterns.
_NAME_WIDTH = 12
_PROCESS = re.compile(
    rf"completed\.\.\.(?<=(.{{{_NAME_WIDTH}}}) completed\.\.\.) *+{NUMBER} seconds"
    r"\n*+ *+(?:[A-Z]++ (?=completed))?",
    re.DOTALL,
)
_NAME = re.compile(r"(?:Output|[A-Z][A-Z0-9_]+)$")  # not "Processing", the sum of a step
# A step's line gives the time at its start. The last one of a day is followed by its end.
_TIME = re.compile(r"(?:Day/Time \[YYYYDDD:HHMMSS\]: |Date and time [^(\n]{1,40}\()(\d{7}:\d{6})")
_STEP_SECONDS = re.compile(rf"(?:Processing|Data Output) completed\.\.\. *{NUMBER} seconds")


def simulated_days(path: Path) -> float:
    """None at all, for a file that is no log of CMAQ."""
    with tolerated(InputError):
        if any(sign.search(block) for block in text_blocks(path) for sign in SIGNATURES):
            return read(text_blocks(path)).simulated_days or 0
    return 0


def read(blocks: Iterable[str]) -> Log:
    ending = Ending()
    components: dict[str, float] = defaultdict(float)
    counts: Counter[str] = Counter()
    sums: dict[str, float] = defaultdict(float)
    first: dict[str, re.Match[str]] = {}
    ranks: dict[str, set[int]] = defaultdict(set)
    mounts: dict[Path, str | None] = {}
    for block in blocks:
        rest = _add_process_times(block, components)
        ending.watch(rest)
        for kind, match in events(rest, _LINES):
            counts[kind] += 1
            first.setdefault(kind, match)
            if kind in ("elapsed", "total", "reported_days", "passed_over"):
                sums[kind] += float(match[1])
            elif kind.endswith("ranks"):
                ranks[kind].add(int(match[1]))
            elif kind == "mount" and "output" not in first:
                line = rest[max(match.start() - 400, 0) : match.start()].rpartition("\n")[2]
                mounts[Path(match[1])] = next(
                    (k for k in _SOURCES if _SOURCES[k].search(line)), None
                )

    def value(kind: str) -> str | None:
        return first[kind][1].strip() if kind in first else None

    # The script prints its timing report after a failed day too, so count the days that ended.
    # Version 5.3.2 prints only the elapsed time, and no word of success.
    # A resumed script's report counts the days of the earlier starts too.
    in_report = int(sums["reported_days"] - sums["passed_over"])
    begun = max(counts["day"], counts["version"], in_report, int(not counts["passed_over"]))
    ended = max(counts["elapsed"], counts["success"])
    reported = bool(counts["reported_days"] or counts["total"])
    script_ended = bool(counts["total"] or not (counts["day"] or reported))
    finished = ended >= begun and script_ended and not counts["script_error"]

    error = ""
    if "abort" in first:
        error = " ".join(first["abort"][0].split())
    elif not ending.sign and (counts["script_error"] or (reported and ended < begun)):
        error = value("script_error") or f"only {ended} of {begun} days ended"
    status, note = ending.verdict(finished, error)

    wall = sums["total"] or (sums["elapsed"] if finished else None)
    if finished and wall and wall < 0.9 * sums["elapsed"]:
        note = f"the script's total is less than the model's own, {sums['elapsed']:.0f} s"
    above_output = Path(value("output") or "", "file").parents
    return Log(
        model="cmaq",
        status=status,
        note=note,
        version=value("version"),
        grid=value("grid") or value("domain"),
        cpu_model=value("cpu"),
        ranks=only_rank_count(ranks["reported_ranks"] or ranks["ranks"]),
        wall_seconds=wall or None,
        simulated_days=ended * (duration(int(value("length") or 240000)) / timedelta(days=1)),
        # Rounded, so that the order of summing leaves no trace.
        components={name: round(seconds, 6) for name, seconds in components.items()},
        output_filesystem=next((mounts[at] for at in above_output if at in mounts), None),
    )


def _add_process_times(block: str, components: dict[str, float]) -> str:
    """Returns the rest of the block."""
    parts = _PROCESS.split(" " * _NAME_WIDTH + block)
    times: dict[str, list[str]] = defaultdict(list)
    for before, seconds in zip(parts[1::3], parts[2::3], strict=True):
        times[before].append(seconds)
    for before, all_seconds in times.items():
        if name := _NAME.search(before):
            components[name[0].upper()] += sum(map(float, all_seconds))
    return "".join(parts[::3])


def position(text: str) -> Position | None:
    marks = [*_TIME.finditer(text)]
    first, last = _first_time(marks), _first_time(reversed(marks))
    if not (first and last):
        return None
    seconds = sum(map(float, _STEP_SECONDS.findall(text, first[0], last[0])))
    advance = (last[1] - first[1]) / timedelta(seconds=1)
    return Position(last[1], advance / seconds if advance > 0 and seconds else None)


def _first_time(marks: Iterable[re.Match[str]]) -> tuple[int, datetime] | None:
    """With its place in the text."""
    for mark in marks:
        with suppress(ValueError):  # garbled by other output
            return mark.start(), datetime.strptime(mark[1], "%Y%j:%H%M%S")
    return None
