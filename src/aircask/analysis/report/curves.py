"""Sort completed runs into cases, which may share a plot, and curves, which may share a line."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

from aircask.analysis.report.published import Study
from aircask.analysis.report.run import Run
from aircask.base.groups import grouped
from aircask.base.words import counted

NOT_APPLICATIONS = ("ipm", "osu", "hpcc", "bench")


@dataclass(frozen=True)
class Point:
    """The runs of a curve on one number of ranks and nodes. The median run stands for them."""

    run: Run
    ranks: int
    seconds: float
    repeats: tuple[float, ...]
    speedup: float
    efficiency: float


@dataclass(frozen=True)
class Curve:
    name: str
    points: tuple[Point, ...]
    study: Study | None = None  # of a published curve


@dataclass(frozen=True)
class Case:
    """One model, grid and length."""

    title: str
    curves: tuple[Curve, ...]

    @cached_property
    def own(self) -> list[Curve]:
        return [curve for curve in self.curves if not curve.study]

    @property
    def subject(self) -> list[Curve]:
        """What findings are about: the published curves only when they stand alone."""
        return self.own or list(self.curves)


def cases_of(runs: Sequence[Run], shown: Sequence[Study]) -> list[Case]:
    curves: dict[tuple[str, str | None], list[Curve]] = defaultdict(list)
    for study in (None, *shown):
        comparable = filter(can_be_compared, study.runs if study else runs)
        for case, members in grouped(comparable, _case_of).items():
            curves[case] += _curves(members, study)
    return [Case(title, tuple(found)) for (title, _), found in curves.items()]


def can_be_compared(run: Run) -> bool:
    did_work = run.completed and run.simulated_days != 0 and run.model not in NOT_APPLICATIONS
    return bool(did_work and run.ranks and run.wall_seconds)


def _case_of(run: Run) -> tuple[str, str | None]:
    """A title, and whatever else tells its work from other work."""
    if run.model == "command":
        if run.series and run.study:
            return run.study, None
        program, *arguments = run.command or ("command",)
        return shlex.join([PurePath(program).name, *arguments]), None
    days = counted(run.simulated_days, "day") if run.simulated_days else "unknown length"
    # Without its grid, only the user's own series can vouch that a run is like another.
    unlike = None if run.grid else run.series or str(PurePath(run.path).parent)
    return f"{run.model.upper()}, {run.grid or 'unknown grid'}, {days}", unlike


def _setup_of(run: Run) -> tuple[str, ...]:
    """What must be alike along a curve."""
    if run.series:
        return (run.series, run.study or "", "", "", "", "", "")
    return (
        run.instance or "",
        run.cpu_model or "",
        f"v{run.version}" if run.version else "",
        counted(run.threads, "thread") if run.threads > 1 else "",
        f"image {run.image[:8]}" if run.image else "",
        run.output_filesystem or "",
        run.fabric or "",
    )


def _curves(runs: Sequence[Run], study: Study | None) -> list[Curve]:
    setups = grouped(runs, _setup_of)
    # A run on one node needs no network, so it starts the curve of each fabric.
    for setup in [setup for setup in setups if setup[-1] == "shm"]:
        if networked := [s for s in setups if s[:-1] == setup[:-1] and s != setup]:
            local = setups.pop(setup)
            for other in networked:
                setups[other] += local
    return [
        Curve(_name(setup, members[0], list(setups)), _points(members), study)
        for setup, members in setups.items()
    ]


def _name(setup: tuple[str, ...], run: Run, setups: Sequence[tuple[str, ...]]) -> str:
    """The machine, and whatever tells the curve from its neighbours."""
    if run.series:
        twins = sum(other[0] == run.series for other in setups) > 1
        return f"{run.series} ({run.study})" if twins else run.series
    instance, cpu, *rest = setup
    cpus = {other[1] for other in setups if other[0] == instance}
    parts = [instance, _short(cpu) if not instance or len(cpus) > 1 else ""]
    for at, part in enumerate(rest, 2):
        if any(other[at] != part for other in setups):
            parts.append(part)
    return ", ".join(filter(None, parts)) or "These runs"


def _short(cpu_model: str) -> str:
    plain = cpu_model.partition("@")[0].replace("(R)", "").replace("(TM)", "")
    return " ".join(word for word in plain.split() if word not in ("CPU", "Processor"))


def _points(runs: Sequence[Run]) -> tuple[Point, ...]:
    sizes = grouped(runs, lambda run: (run.ranks or 0, run.nodes or 0))
    points: list[Point] = []
    for (ranks, _), repeats in sorted(sizes.items()):
        repeats.sort(key=lambda run: run.wall_seconds or 0)
        times = tuple(run.wall_seconds or 0 for run in repeats)
        middle = len(times) // 2  # of two, the slower: a plan made from it will hold
        base = (points[0].ranks, points[0].seconds) if points else (ranks, times[middle])
        speedup, ideal = base[1] / times[middle], ranks / base[0]
        points.append(Point(repeats[middle], ranks, times[middle], times, speedup, speedup / ideal))
    return tuple(points)
