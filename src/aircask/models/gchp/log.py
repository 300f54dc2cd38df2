"""GCHP 12 to 14: its standard output, and allPEs.log, which holds the timers from 14.7."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta

from aircask.formats.log import NUMBER, Log, Position, Traits, combine, events, patterns
from aircask.models.shared.endings import SIGNS, Ending

SIGNATURES = patterns(
    step=r"Date: (?<=(?:GCHP|AGCM) Date: )\d{4}/",
    settings=r"Resource Parameter: +ROOT_CF: *GCHP\.rc",
    timers=r"Times for (?:component <)?G(?:CHP|IGC)chem",
    summary=r"GCHPchem(?<=--GCHPchem) +\d+ +\d+\.\d",
    failure=r"FAIL at line=\d+ +GCHPctm\.F90",
).values()
TRAITS = Traits(
    links=("CodeDir", "runScriptSamples", "MetDir", "HcoDir", "ChemDir"),
    input_and_output={"EXTDATA": "Input", "HIST": "Output"},
)

# Version 12's names are given as today's.
COMPONENTS = {name: name for name in ("GCHPchem", "DYNAMICS", "GCHPctmEnv", "EXTDATA", "HIST")} | {
    "GIGCchem": "GCHPchem",
    "GIGCenv": "GCHPctmEnv",
}
_ROW = rf" +\d+ +{NUMBER} +[\d.]+ +[\d.]+ +[\d.]+"  # cycles, then inclusive and exclusive time
_LINES = patterns(
    start=r"Read CAP restart properly",
    geos=r"ROOT_CF: *AGCM\.rc",
    ranks=r"Starting PEs *: *(\d{1,9})\s",
    side=r"Resource Parameter: +(?:GCHP\.)?IM: *(\d{1,5})\s",
    edges=r"resolution-dt=(\d{1,5})x",
    cap_restart=r"I/O for file: cap_restart",
    component=r"Times for (?:component <)?(\w+)",
    total=rf"TOTAL +: +(?:[\d.]+ +(?=[\d.]+ +[\d.]))?{NUMBER}",  # a total, or min, mean and max
    dynamics_total=rf"TOTAL(?<!\wTOTAL) +[\d.]+ +[\d.]+ +{NUMBER}",
    throughput=rf"Model Throughput: +{NUMBER} days per day",
    all=rf"All{_ROW}",
)
STEP = re.compile(r"Date: (?<=(?:GCHP|AGCM) Date: )(\d{4}/\d\d/\d\d) +Time: (\d\d:\d\d:\d\d)")
# Version 13 has room for only four digits, and then prints stars.
_AVERAGE = re.compile(rf"\[Avg Tot Run\]: *{NUMBER} ")
_TIME_LEFT = re.compile(r"TimeRemaining\(Est\) (\d{3}):(\d\d):(\d\d)")
_SUMMARY_ROW = re.compile(rf"--({'|'.join(COMPONENTS)}|Finalize){_ROW}")
_REST = r".{0,600}"
ERRORS = patterns(
    mapl=rf"FAIL at line=\d+ +\S{{1,99}}(?: +<{_REST})?",
    netcdf=rf"nf90_\w{{1,20}}: returned error code{_REST}",
    hemco=rf"HEMCO ERROR{_REST}(?:\n +- {_REST})?",
    chemistry=rf"GEOS-C(?:hem|HEM) ERROR{_REST}",
    photolysis=rf"CLOUDJ_ERROR(?: \[\d+\])?: {_REST}",
    dynamics=rf"FATAL from PE{_REST}",
    logger=rf"ERROR(?<=\w: ERROR): {_REST}",
)
# These say only that something else has failed.
_RELAYED = re.compile(
    r"<(?:status=-?\d+|unknown error|needs informative message)?>"
    r"|Error (?:encountered in|calling|during the)"
)


class _Errors:
    """Which error is the cause. Each layer of the model repeats it in its own words.

    The first of each kind is kept. Streams and ranks are mixed, so their order says little.
    """

    def __init__(self) -> None:
        self._this_step: dict[str, str] = {}
        self._last_step: dict[str, str] = {}
        self._survived: set[str] = set()

    def take(self, kind: str, match: re.Match[str]) -> None:
        if (text := " ".join(match[0].split())) not in self._survived:
            self._this_step.setdefault(kind, text)

    def take_step(self) -> None:
        """Some errors stop nothing. One rank may finish a step in which another failed, not two."""
        self._survived.update(self._last_step.values())
        self._last_step = {k: v for k, v in self._this_step.items() if v not in self._survived}
        self._this_step = {}

    @property
    def cause(self) -> str:
        texts = (self._this_step | self._last_step).values()
        return min(texts, key=lambda text: bool(_RELAYED.search(text)), default="")


class _Segment:
    """One start of the model. Scripts that run several append them to one log."""

    def __init__(self) -> None:
        self.first: dict[str, str] = {}
        self.opening: list[datetime] = []  # the first two steps, which give the time step
        self.last: datetime | None = None
        self.finished = False
        self.ending, self.errors = Ending(), _Errors()
        self.component = ""
        self.totals: dict[str, float] = {}
        self.summary: dict[str, float] = defaultdict(float)

    def take(self, kind: str, match: re.Match[str]) -> None:
        self.first.setdefault(kind, match[1] if match.lastindex else match[0])
        if kind in SIGNS:
            self.ending.take(kind, match)
        elif kind in ERRORS:
            self.errors.take(kind, match)
        elif kind == "step":
            self.errors.take_step()
            with suppress(ValueError):  # a date that other output has garbled
                self.last = datetime.fromisoformat(f"{match[1].replace('/', '-')} {match[2]}")
                if len(self.opening) < 2 and self.last not in self.opening:
                    self.opening.append(self.last)
        elif kind == "component":
            self.component = COMPONENTS.get(match[1], "")
        elif kind == "total" and self.component:
            self.totals[self.component] = float(match[1])
            self.finished |= self.component == "EXTDATA"  # the last to be finalized
            self.component = ""
        elif kind == "row" and "all" in self.first:
            self.summary[COMPONENTS.get(match[1], match[1])] += float(match[2])
        # The last step is not enough: the checkpoint comes after it, and then cap_restart.
        elif kind in ("throughput", "all") or (kind == "cap_restart" and self.last):
            self.finished = True

    def number(self, kind: str) -> float:
        return float(self.first.get(kind, 0))

    def days(self) -> float | None:
        if self.last and len(self.opening) == 2:
            one, two = self.opening
            # A step's line gives the time at its end.
            return max(((self.last - one) + (two - one)) / timedelta(days=1), 0.0)
        # The throughput has a slightly shorter clock than the timers, hence the rounding.
        hours = self.number("throughput") * self.number("all") / 3600
        whole = abs(hours - round(hours)) < 0.01 * hours
        return (round(hours) / 24 if whole else round(hours * 6) / 144) or None

    def log(self) -> Log:
        error = self.errors.cause
        status, note = self.ending.verdict(self.finished, error)
        if error and status == "incomplete":  # srun reports an abort as a cancelled step
            status, note = "failed", error
        summary = dict(self.summary)
        reached_last_phase = summary.pop("Finalize", None) is not None
        side = int(self.number("side") or self.number("edges") - 1)
        return Log(
            model="gchp",
            status=status,
            note=note,
            grid=f"C{side}" if side > 0 else None,
            ranks=int(self.number("ranks")) or None,
            wall_seconds=self.number("all") or self.number("dynamics_total") or None,
            simulated_days=self.days(),
            components=summary if reached_last_phase else self.totals,
            timers_only="all" in self.first and not self.last and "ranks" not in self.first,
        )


def read(blocks: Iterable[str]) -> Log:
    segments = [_Segment()]
    for block in blocks:
        wanted = _LINES | SIGNS | ERRORS | {"step": STEP}
        if "all" in segments[-1].first or _LINES["all"].search(block):
            wanted["row"] = _SUMMARY_ROW
        for kind, match in events(block, wanted):
            if kind == "geos":
                raise ValueError("it is a log of GEOS, not of GCHP")
            if kind == "start" and (segments[-1].last or segments[-1].finished):
                segments.append(_Segment())
            segments[-1].take(kind, match)
    return combine([segment.log() for segment in segments])


def position(text: str) -> Position | None:
    for step in reversed([*STEP.finditer(text)]):
        with suppress(ValueError):  # a date that other output has garbled
            time = datetime.fromisoformat(f"{step[1].replace('/', '-')} {step[2]}")
            line = text[step.end() : step.end() + 200].partition("\n")[0]
            average, left = _AVERAGE.search(line), _TIME_LEFT.search(line)
            speed = float(average[1]) if average else 0
            seconds = int(left[1]) * 3600 + int(left[2]) * 60 + int(left[3]) if left else None
            return Position(time, speed or None, is_average=True, seconds_left=seconds)
    return None
