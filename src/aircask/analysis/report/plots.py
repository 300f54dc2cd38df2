"""The plots of a report: scaling, time by process, cost, MPI profiles, benchmarks and storage."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import cycle, pairwise
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from aircask.analysis import style
from aircask.analysis.report.curves import Case, Curve
from aircask.analysis.report.run import OTHER
from aircask.analysis.report.text import MAX_CALLS, component_names
from aircask.base.words import number, printable, size
from aircask.formats.log import Profile, Sweep
from aircask.formats.storage import PATTERNS, Folder, kind_of

MAX_CURVES = len(style.MARKERS)
MAX_BARS = 24
MAX_PANELS, MAX_SWEEPS = 12, 24  # after that many, a colour would meet its marker again
# Where a marker's label may stand, in points from it.
CORNERS = ((8, 8), (-8, -9), (-9, 8), (8, -9), (0, 11), (0, -12), (-12, 0))

Points = dict[int, float]  # by message size


def _look(case: Case, index: int) -> dict[str, Any]:
    """Published curves stand back, where there are others."""
    colour = style.COLOURS[index]
    look: dict[str, Any] = {"color": colour, "marker": style.MARKERS[index], "zorder": 3}
    if case.curves[index].study and case.own:
        look |= {"markerfacecolor": "white", "linewidth": 0.9, "markersize": 6.5, "zorder": 2}
    return look


def _legend(
    figure: Figure,
    case: Case,
    drawn: Sequence[int],
    guides: dict[str, Literal["--", ":"]],
    on_spot: Collection[int] = (),
) -> None:
    handles = [Line2D([], [], **_look(case, index)) for index in drawn]
    names = [_legend_name(case.curves[at], case) + ", spot" * (at in on_spot) for at in drawn]
    handles += [Line2D([], [], color=style.GUIDE, linestyle=s, lw=1) for s in guides.values()]
    longest = max(map(len, names))
    columns = 2 if longest > 36 else 3 if longest > 26 else 4
    figure.legend(handles, [*names, *guides], loc="outside lower center", ncols=columns)


def _legend_name(curve: Curve, case: Case) -> str:
    return style.label(curve.name) + (" (published)" if curve.study and case.own else "")


def _credit(figure: Figure, title: str, curves: Sequence[Curve]) -> None:
    """A plot that leaves its page still says what it shows, and whose figures."""
    studies = {c.study.label: c.study.doi for c in curves if c.study}
    credit = "".join(f". Published figures: {name}, doi:{doi}" for name, doi in studies.items())
    figure.suptitle(
        style.label(title, 70) + credit, x=0.005, ha="left", fontsize=9, color=style.GUIDE
    )


def scaling(case: Case) -> Figure | None:
    curves = case.curves[:MAX_CURVES]
    counts = sorted({point.ranks for curve in curves for point in curve.points})
    if len(counts) < 2:
        return None
    figure = style.new_figure(3.9)
    time, speedup, efficiency = figure.subplots(1, 3)
    longest = max(point.seconds for curve in curves for point in curve.points)
    unit, per = ("hours", 3600) if longest > 7200 else ("minutes", 60)
    unit, per = (unit, per) if longest > 300 else ("seconds", 1)
    ideal: dict[str, Any] = {"color": style.GUIDE, "linestyle": "--", "linewidth": 1, "zorder": 1}

    for index, curve in enumerate(curves):
        look, ranks = _look(case, index), [point.ranks for point in curve.points]
        time.plot(ranks, [point.seconds / per for point in curve.points], **look)
        for point in curve.points:
            if len(point.repeats) > 1:
                ends = point.repeats[0] / per, point.repeats[-1] / per
                time.vlines(point.ranks, *ends, color=look["color"], linewidth=1)
        if len(ranks) > 1:
            speedup.plot(ranks, [point.speedup for point in curve.points], **look)
            efficiency.plot(ranks, [point.efficiency for point in curve.points], **look)
    for base in {curve.points[0].ranks for curve in curves if len(curve.points) > 1}:
        speedup.plot([base, counts[-1]], [1, counts[-1] / base], **ideal)
    first = max(curves, key=lambda curve: len(curve.points) > 1).points[0]
    shortest = first.seconds * first.ranks / counts[-1]
    time.plot([first.ranks, counts[-1]], [first.seconds / per, shortest / per], **ideal)
    efficiency.axhline(1, **ideal)

    time.set(title="(a) Time to solution", ylabel=f"Wall time, {unit}")
    speedup.set(title="(b) Speed-up", ylabel="Relative to the fewest ranks")
    efficiency.set(title="(c) Parallel efficiency")
    efficiency.set_ylim(0, max(1.08, efficiency.get_ylim()[1]))
    efficiency.yaxis.set_major_formatter(PercentFormatter(1))
    ticks = _spaced(counts)
    for axes in (time, speedup, efficiency):
        style.log_x(axes, ticks, [f"{count:,}" for count in ticks])
        axes.set(xlabel="MPI ranks", xlim=(counts[0] / 1.12, counts[-1] * 1.12))
    style.plain_log_y(time)
    style.plain_log_y(speedup)
    _legend(figure, case, range(len(curves)), {"Ideal": "--"})
    _credit(figure, case.title, curves)
    return figure


def _spaced(counts: Sequence[int]) -> list[int]:
    """Those whose labels do not touch on a logarithmic axis."""
    gap = math.log(counts[-1] / counts[0]) / 7
    ticks = [counts[0]]
    for count in counts[1:-1]:
        if min(math.log(count / ticks[-1]), math.log(counts[-1] / count)) > gap:
            ticks.append(count)
    return [*ticks, counts[-1]]


def components(case: Case) -> Figure | None:
    bars = [(c, p) for c in case.curves for p in c.points if p.run.times][:MAX_BARS]
    if not bars:
        return None
    # Each curve's bars follow a row that holds its name.
    curves = list({id(curve): curve for curve, _ in bars}.values())
    rows = [at + 0.9 * (curves.index(curve) + 1) for at, (curve, _) in enumerate(bars)]
    figure = style.new_figure(1.5 + 0.26 * (rows[-1] + 1))
    seconds, shares = figure.subplots(1, 2, sharey=True, width_ratios=(5, 3))

    names = component_names([point.run for _, point in bars])
    handles = []
    walls = [point.seconds for _, point in bars]
    for axes, whole in ((seconds, 1), (shares, np.array(walls))):
        ends = np.zeros(len(bars))
        for index, name in enumerate(names):
            times = [point.run.times.get(name, 0.0) for _, point in bars]
            widths = np.divide(times, whole)
            colour = style.REST if name == OTHER else style.COLOURS[index % len(style.COLOURS)]
            handles.append(axes.barh(rows, widths, 0.74, ends, color=colour, ec="white", lw=0.4))
            ends = ends + widths
        axes.grid(axis="y", visible=False)
        axes.tick_params(axis="y", length=0)
    for curve in curves:
        row = next(row for row, (owner, _) in zip(rows, bars, strict=True) if owner is curve)
        name = _legend_name(curve, case)
        seconds.annotate(name, (0, row - 0.5), (4, 0), textcoords="offset points", va="bottom")

    seconds.set_yticks(rows, [f"{point.ranks:,}" for _, point in bars])
    seconds.set(title="(a) Time by process", xlabel="Seconds", ylabel="MPI ranks")
    seconds.set_ylim(rows[-1] + 0.6, -0.5)
    seconds.xaxis.set_major_formatter(style.PLAIN)
    shares.set(title="(b) Share of the run", xlim=(0, 1))
    shares.xaxis.set_major_formatter(PercentFormatter(1))
    labels = [
        f"{OTHER} (unaccounted)" if name == OTHER else style.label(name, 16) for name in names
    ]
    figure.legend(handles[: len(names)], labels, loc="outside lower center", ncols=6)
    _credit(figure, case.title, curves)
    return figure


CostLines = dict[int, list[tuple[float, float, int]]]  # days, cost and nodes, by curve


def cost(case: Case, deadline: float | None) -> Figure | None:
    on_demand, spot = _cost_lines(case, spot=False), _cost_lines(case, spot=True)
    markets = {"(a) On demand": on_demand, "(b) Spot": spot}
    marked: Collection[int] = ()
    if not on_demand.keys() & spot.keys():  # no curve has two prices, so they share one panel
        markets, marked = {"Cost against time to solution": on_demand | spot}, spot.keys()
    if sum(map(len, (on_demand | spot).values())) < 2:  # a lone point is better read in the table
        return None
    figure = style.new_figure(4.6)
    panels: list[Axes] = list(figure.subplots(1, len(markets), sharex=True, squeeze=False)[0])
    for axes, (title, lines) in zip(panels, markets.items(), strict=True):
        for index, line in lines.items():
            days, costs, _ = zip(*line, strict=True)
            axes.plot(days, costs, **_look(case, index))
        if deadline:
            axes.axvline(deadline, color=style.GUIDE, linestyle=":", linewidth=1.2)
        axes.set(title=title, xlabel="Days per simulated year", ylabel="USD per simulated year")
        axes.yaxis.set_major_formatter(style.PLAIN)
        axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
    panels[0].set_xlim(0, 1.03 * panels[0].get_xlim()[1])
    for axes, lines in zip(panels, markets.values(), strict=True):
        _label_nodes(axes, lines, 600 / len(panels))
    _legend(figure, case, sorted(on_demand | spot), {"Deadline": ":"} if deadline else {}, marked)
    _credit(figure, case.title, case.curves[:MAX_CURVES])
    return figure


def _cost_lines(case: Case, spot: bool) -> CostLines:
    lines: CostLines = {}
    for index, curve in enumerate(case.curves[:MAX_CURVES]):
        for run in (point.run for point in curve.points):
            usd = run.cost_per_year(run.spot_price if spot else run.price)
            if usd is not None and run.days_per_year and run.nodes:
                lines.setdefault(index, []).append((run.days_per_year, usd, run.nodes))
    return lines


def _label_nodes(axes: Axes, lines: CostLines, width: float) -> None:
    """Each label takes the first free corner of its marker, or is left out. Lengths are points."""
    across, up = width / axes.get_xlim()[1], 230 / axes.get_ylim()[1]
    paths = [[(days * across, usd * up) for days, usd, _ in line] for line in lines.values()]
    taken = [point for path in paths for point in path]
    for path in paths:
        for start, end in pairwise(path):
            taken.extend(np.linspace(start, end, 24, endpoint=False))
    labelled: list[tuple[float, float, int]] = []
    for index, line in lines.items():
        for days, usd, nodes in line[:MAX_BARS]:
            x, y = days * across, usd * up
            free = [
                (right, above)
                for right, above in CORNERS
                if all(math.dist((x + right, y + above), other) > 7.5 for other in taken)
            ]
            said = any(n == nodes and math.dist((x, y), at) < 10 for *at, n in labelled)
            if free and not said:
                taken.append((x + free[0][0], y + free[0][1]))
                labelled.append((x, y, nodes))
                text = axes.annotate(f"{nodes:,}", (days, usd), free[0], textcoords="offset points")
                text.set(color=style.COLOURS[index], fontsize=8.5, ha="center", va="center")


def profile(times: Profile) -> Figure:
    figure = style.new_figure(3.1)
    calls, sizes, ranks = figure.subplots(1, 3)

    top = list(times.seconds_by_call.items())[:MAX_CALLS]
    calls.barh(range(len(top)), [seconds for _, seconds in top], 0.7, color=style.COLOURS[0])
    calls.set_yticks(range(len(top)), [style.label(name, 22) for name, _ in top])
    calls.set(title="(a) By call", xlabel="Seconds per rank", ylim=(max(len(top), 4) - 0.4, -0.6))
    calls.grid(axis="y", visible=False)

    # Size 2**n stands at n + 2, which leaves a gap after the calls without data.
    places = {b.bit_length() + 1 if b else 0: s for b, s in times.seconds_by_size.items()}
    sizes.bar(list(places), list(places.values()), color=style.COLOURS[0])
    last = max([22, *places])
    ticks = range(7, last + 1, 5 if last < 25 else 10)
    sizes.set_xticks([0, *ticks], ["none", *(size(1 << (tick - 2)) for tick in ticks)])
    sizes.set(title="(b) By message size", ylabel="Seconds per rank", xlim=(-1, last + 1))
    sizes.set_xlabel("Mean size of each call" if times.sizes_are_means else "Size")
    sizes.grid(axis="x", visible=False)

    edges = [rank - 0.5 for rank in range(len(times.rank_wall_seconds) + 1)]
    compute = times.rank_compute_seconds
    ranks.stairs(times.rank_wall_seconds, edges, fill=True, color=style.COLOURS[0], label="MPI")
    ranks.stairs(compute, edges, fill=True, color=style.REST, label="Outside MPI")
    ranks.set(title="(c) By rank", xlabel="Rank", ylabel="Seconds", xlim=(edges[0], edges[-1]))
    ranks.set_ylim(0, 1.22 * max(times.rank_wall_seconds) or 1)
    ranks.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    ranks.legend(loc="upper center", ncols=2, borderaxespad=0, handlelength=1)
    ranks.grid(visible=False)
    return figure


def sweeps(by_run: Mapping[str, Sequence[Sweep]]) -> Figure | None:
    """One MPI's tests share a panel for each unit. Several MPIs or runs share one for each test."""
    if not (found := list(_sweep_lines(by_run))):
        return None
    is_one_mpi = len({owner for _, _, owner, _ in found}) == 1
    panels: dict[tuple[str, str], dict[str, Points]] = defaultdict(dict)
    for test, unit, owner, points in found:
        if is_one_mpi:
            panels["Time" if unit == "us" else "Bandwidth", unit][test] = points
        else:
            panels[test, unit][owner] = points
    shown = list(panels.items())[:MAX_PANELS]
    names = list(dict.fromkeys(name for _, lines in shown for name in lines))[:MAX_SWEEPS]
    looks: dict[str, dict[str, Any]] = {
        name: {"color": colour, "marker": marker, "markersize": 3.5}
        for name, colour, marker in zip(names, cycle(style.COLOURS), cycle(style.MARKERS))
    }
    columns = min(len(shown), 3)
    rows = math.ceil(len(shown) / columns)
    figure = style.new_figure(2.7 * rows + 0.2 * len(names))
    for place, ((title, unit), lines) in enumerate(shown, 1):
        axes = figure.add_subplot(rows, columns, place)
        for name in filter(lines.__contains__, names):
            axes.plot(list(lines[name]), list(lines[name].values()), **looks[name])
        largest = max(map(max, lines.values()))
        ticks = [1 << power for power in range(0, largest.bit_length(), 5)]
        style.log_x(axes, ticks, [size(tick) for tick in ticks])
        style.plain_log_y(axes)
        ylabel = "\N{MICRO SIGN}s" if unit == "us" else unit
        axes.set(title=style.label(title, 36), xlabel="Message size", ylabel=ylabel)
    handles = [Line2D([], [], **look) for look in looks.values()]
    labels = [style.label(name, 48) for name in names]
    figure.legend(handles, labels, loc="outside lower center", ncols=3)
    return figure


def _sweep_lines(by_run: Mapping[str, Sequence[Sweep]]) -> Iterator[tuple[str, str, str, Points]]:
    """Each with its test, its unit and whose it is."""
    for run, found in by_run.items():
        seen: Counter[tuple[str, str]] = Counter()
        for sweep in found:
            seen[sweep.name, sweep.mpi] += 1
            count = seen[sweep.name, sweep.mpi]  # a log may hold a test several times
            test = sweep.name + f" ({count})" * (count > 1)
            points = {bytes_: value for bytes_, value in sweep.by_size.items() if bytes_ and value}
            whose = [sweep.mpi, style.label(run, 28) * (len(by_run) > 1)]
            if len(points) > 1:
                yield test, sweep.unit, ", ".join(filter(None, whose)), points


def storage(folders: Sequence[Folder]) -> Figure:
    """A panel for each pattern, and in it a bar for each folder."""
    figure = style.new_figure(1.9 + 0.85 * len(folders))
    panels = figure.subplots(2, 3, sharey=True).flat
    for axes, (key, pattern) in zip(panels, PATTERNS.items(), strict=True):
        for row, (folder, colour) in enumerate(zip(folders, style.COLOURS, strict=False)):
            rounds, rate = folder.rounds.get(key, [0]), folder.rate(key)
            axes.barh(row, rate or 0, 0.62, color=colour)
            axes.hlines(row, min(rounds), max(rounds), color="black", linewidth=1)
            text = number(rate) if rate else "not measured"
            axes.annotate(text, (max(rounds), row), (4, 0), textcoords="offset points", va="center")
        axes.set(title=pattern.name, xlabel=f"{pattern.unit}; {pattern.meaning}")
        axes.set_xlim(0, 1.3 * axes.get_xlim()[1])
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.xaxis.set_major_formatter(style.PLAIN)
        axes.grid(visible=False, axis="y")
    names = [f"{_shortened(folder.path)}\n{style.label(kind_of(folder), 30)}" for folder in folders]
    figure.axes[0].set_yticks(range(len(folders)), names)
    figure.axes[0].invert_yaxis()
    return figure


def _shortened(path: str, width: int = 30) -> str:
    """Long paths differ at either end."""
    path, half = printable(path), width // 2
    return path if len(path) <= width else f"{path[:half]}\N{HORIZONTAL ELLIPSIS}{path[-half:]}"
