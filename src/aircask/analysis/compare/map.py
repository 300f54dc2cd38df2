"""Maps of one horizontal plane: A, B and A minus B, or each case's change from its base."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.tri import Triangulation

from aircask.analysis import style
from aircask.analysis.compare import places
from aircask.analysis.compare.dataset import Array, Variable, opened, variables_of
from aircask.analysis.compare.effects import Family, percent
from aircask.analysis.compare.result import FileResult, VariableResult
from aircask.base.errors import InputError
from aircask.base.paths import replacing

MOST_CELLS = 600_000  # more than the picture has pixels for
DPI = 150
NOT_HORIZONTAL = ("TSTEP", "LAY", "VAR", "time", "lev", "nf", "ncontact")
MOST_CASES, IN_A_ROW = 9, 3
# A cell whose base is nearly zero would otherwise take up the whole scale of colours.
REACH_PERCENTILE = 99.9


def draw_map(files: Sequence[FileResult], at: Mapping[str, int], target: Path) -> str:
    """Returns what it shows. `at` counts from 1."""
    file, result = _most_changed(files)
    assert file.a and file.b
    with opened(file.a) as first, opened(file.b) as second, np.errstate(all="ignore"):
        a, b = (variables_of(dataset)[result.name] for dataset in (first, second))
        spot = result.largest or result.first_unmatched
        index = places.chosen_plane(a, spot.index if spot else (0,) * len(a.shape), at)
        planes = [_finite(variable.numbers(*index, *_thinned(a))) for variable in (a, b)]
        title = ", ".join([result.name, *places.along(a, index)])
        with style.plot_style():
            figure = _figure(a, planes, title, _tell_apart(file.a, file.b))
            _save(figure, target, [file.a, file.b])
    return title


def draw_effects(family: Family, target: Path) -> None:
    with style.plot_style():
        _save(effects_figure(family), target, family.files)


def _save(figure: Figure, target: Path, sources: Sequence[Path]) -> None:
    with replacing(target, sources) as scratch:
        figure.savefig(scratch, format=target.suffix[1:].lower(), dpi=DPI)


def _most_changed(files: Sequence[FileResult]) -> tuple[FileResult, VariableResult]:
    """The variable whose largest difference is the greatest share of its value there."""

    def weight(candidate: tuple[FileResult, VariableResult]) -> tuple[bool, float, float]:
        one = candidate[1]
        spot, gap = one.largest, one.max_abs_difference or 0
        share = gap / max(abs(float(spot.a or 0)), abs(float(spot.b or 0)), gap) if spot else 0
        return one.verdict == "different", one.differing and share, gap

    candidates = [
        (file, one)
        for file in files
        for one in file.variables
        if one.max_abs_difference is not None and one.values and len(one.dimensions) >= 2
        if one.dimensions[-2] not in NOT_HORIZONTAL and one.name not in ("lats", "lons")
    ]
    if not candidates:
        raise InputError(
            "there is nothing to map: no variable that was compared has two horizontal dimensions",
            "--map needs netCDF files that are still there, on grids of one shape.",
        )
    if len({one.name for _, one in candidates}) == 1:  # such as one species on several days
        return max(candidates, key=lambda candidate: candidate[1].max_abs_difference or 0)
    return max(candidates, key=weight)


def _tell_apart(a: Path, b: Path) -> tuple[str, str]:
    """The last part of the two paths that differs."""
    pairs = zip(reversed(a.absolute().parts), reversed(b.absolute().parts), strict=False)
    return next(((one, other) for one, other in pairs if one != other), (a.name, b.name))


def _figure(grid: Variable, planes: Sequence[Array], title: str, names: Sequence[str]) -> Figure:
    figure, units = style.new_figure(8.4), style.label(grid.units)
    panels = figure.subplot_mosaic("ab;dd", height_ratios=(1, 2))
    figure.suptitle(style.label(title, 100), x=0.01, ha="left", fontweight="bold")
    both, change = np.ma.masked_invalid(planes), planes[0] - planes[1]
    low, high = (both.min(), both.max()) if both.count() else (0, 1)
    for key, values, name in zip("ab", planes, names, strict=True):
        image = _panel(panels[key], grid, values, cmap="viridis", vmin=low, vmax=high)
        panels[key].set_title(f"{key.upper()}: {style.label(name, 40)}")
    figure.colorbar(image, ax=[panels["a"], panels["b"]], label=units, shrink=0.9)

    known = change[np.isfinite(change)]
    reach = np.abs(known).max(initial=0) or 1
    image = _panel(panels["d"], grid, change, cmap="RdBu_r", vmin=-reach, vmax=reach)
    if places.grid_of(grid) == "ioapi" and min(change.shape) > 1:
        _rule(panels["d"], grid)
    extent = f"from {known.min():.3g} to {known.max():.3g}" if known.any() else "no difference"
    panels["d"].set_title(f"A \N{MINUS SIGN} B: {extent}")
    figure.colorbar(image, ax=panels["d"], label=units, shrink=0.9, aspect=35)
    return figure


def effects_figure(family: Family) -> Figure:
    """Above, the time series. Below, a map of each case's change in percent."""
    effects, shown = family.effects, family.effects[:MOST_CASES]
    across = min(len(shown), IN_A_ROW)
    down = -(-len(shown) // across)
    height = 4.6 if across == 1 else 2.9
    figure = style.new_figure(3.2 + height * down)
    parts = figure.add_gridspec(2, height_ratios=(3.2, height * down))
    above, below = map(figure.add_subfigure, (parts[0], parts[1]))
    more = f" (the first {MOST_CASES} of {len(effects):,} cases)" * (len(effects) > MOST_CASES)
    above.suptitle(style.label(effects[0].title, 80) + more, x=0.01, ha="left", fontweight="bold")

    values, changes = above.subplots(1, 2, sharex=True)
    values.set(title="Mean over the cells", ylabel=style.label(effects[0].units))
    changes.set(title="Its change from the base", ylabel="%")
    longest = max(effects, key=lambda effect: len(effect.times))
    values.plot(longest.times, longest.base_series, color="black", label="base")
    cells = np.concatenate([np.abs(effect.percent).ravel() for effect in shown])
    known = cells[np.isfinite(cells)]
    reach = (known.size and (np.percentile(known, REACH_PERCENTILE) or known.max())) or 1
    for place, effect in enumerate(shown):
        name = family.name_of(effect.case)
        look = {"color": style.COLOURS[place], "marker": "o" * (len(effect.times) < 9)}
        values.plot(effect.times, effect.case_series, label=style.label(name, 24), **look)
        changes.plot(effect.times, percent(effect.case_series, effect.base_series), **look)
        axes = below.add_subplot(down, across, place + 1, title=style.label(name, 30))
        with opened(effect.files[0]) as file:
            grid = Variable(file.variables[effect.variable])
            change = _finite(effect.percent[_thinned(grid)])
            image = _panel(axes, grid, change, cmap="RdBu_r", vmin=-reach, vmax=reach)
    above.legend(loc="outside right center")
    label = "Change of the time mean, %"
    below.colorbar(image, ax=below.axes[:], label=label, shrink=0.9, extend="both")
    return figure


def _thinned(grid: Variable) -> tuple[slice, ...]:
    """The cells of a horizontal plane that are drawn."""
    kind = places.grid_of(grid)
    shape = grid.shape[-3:] if kind == "faces" else grid.shape[-2:]
    stride = int(np.ceil(np.sqrt(np.prod(shape) / MOST_CELLS)))
    while kind == "stacked faces" and shape[-1] % stride:
        stride += 1
    return *[slice(None)] * (len(shape) - 2), *[slice(None, None, stride)] * 2


def _cells(grid: Variable, axis: int) -> Array:
    return np.arange(grid.shape[axis])[_thinned(grid)[axis]]


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, np.nan)


def _panel(axes: Axes, grid: Variable, values: Array, **colours: Any) -> Any:
    """`values` are a thinned plane of that grid. Returns what a colour bar needs."""
    axes.grid(False)
    axes.set_facecolor(style.REST)  # grey: missing
    kind = places.grid_of(grid)
    lats, lons = (grid.coordinate(name, *grid.dimensions[-3:]) for name in ("lats", "lons"))
    if kind == "faces" and lats and lons:
        lat, lon = (variable.numbers(*_thinned(grid)).ravel() for variable in (lats, lons))
        if np.isfinite(lat + lon).all() and np.ptp(lat) and np.ptp(lon):
            return _globe(axes, values.ravel(), lat, lon, **colours)
    if kind in ("faces", "stacked faces"):
        return _mosaic(axes, values, **colours)
    if kind == "ioapi":
        axes.set(xlabel="Column", ylabel="Row")
        x, y = _cells(grid, -1) + 1, _cells(grid, -2) + 1
    else:
        axes.set(xlabel=style.label(grid.dimensions[-1]), ylabel=style.label(grid.dimensions[-2]))
        x, y = _axis(grid, -1), _axis(grid, -2)
    return axes.pcolormesh(x, y, values, rasterized=True, **colours)


def _axis(grid: Variable, axis: int) -> Array:
    dimension, cells = grid.dimensions[axis], _cells(grid, axis)
    if coordinate := grid.coordinate(dimension, dimension):
        values = _finite(coordinate.numbers()[cells])
        steps = np.diff(values)
        if steps.size and ((steps > 0).all() or (steps < 0).all()):
            return values
    return cells + 1


def _globe(axes: Axes, values: Array, lat: Array, lon: Array, **colours: Any) -> Any:
    """Cells near the date line or a pole appear on both sides, so that the edges are filled."""
    east = (lon + 180) % 360 - 180
    again = np.flatnonzero((abs(east) > 160) | (abs(lat) > 75))
    cells = np.concatenate([np.arange(lat.size), again])
    east = np.concatenate([east, east[again] - np.copysign(360, east[again])])
    mesh = Triangulation(east, lat[cells])
    mesh.set_mask(np.isnan(values[cells])[mesh.triangles].any(axis=1))
    axes.set(xticks=range(-180, 181, 90), yticks=range(-90, 91, 45), facecolor="white")
    axes.set(xlim=(-180, 180), ylim=(-90, 90), xlabel="Longitude", ylabel="Latitude")
    return axes.tripcolor(mesh, values[cells], shading="gouraud", rasterized=True, **colours)


def _mosaic(axes: Axes, values: Array, **colours: Any) -> Any:
    """Faces 1 to 3 above faces 4 to 6."""
    side = values.shape[-1]
    faces = values.reshape(places.FACES, -1, side)
    mosaic = np.block([list(faces[3:]), list(faces[:3])])
    y, x = map(np.arange, mosaic.shape)
    image = axes.pcolormesh(x, y, mosaic, rasterized=True, **colours)
    axes.set(xticks=[], yticks=[])
    for face in range(places.FACES):
        left, bottom = face % 3 * side - 0.5, (face < 3) * side - 0.5
        axes.fill_between([left, left + side], bottom, bottom + side, fc="none", ec=style.GUIDE)
        box = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
        corner = (left + side * 0.04, bottom + side * 0.96)
        axes.text(*corner, f"face {face + 1}", va="top", size=8, bbox=box)
    return image


def _rule(axes: Axes, grid: Variable) -> None:
    """Latitudes and longitudes over a projected grid."""
    columns, rows = np.meshgrid(_cells(grid, -1), _cells(grid, -2))
    lat_lon = places.ioapi_lat_lon(grid.group, rows, columns) or ()
    look: dict[str, Any] = {"colors": style.GUIDE, "linewidths": 0.4, "linestyles": "solid"}
    for degrees, letters in zip(lat_lon, ("NS", "EW"), strict=False):
        levels = MaxNLocator(5, steps=(1, 2, 5, 10)).tick_values(degrees.min(), degrees.max())
        names = {v: f"{abs(v):g}\N{DEGREE SIGN}{letters[int(v < 0)]}" for v in levels}
        lines = axes.contour(columns + 1, rows + 1, degrees, levels, **look)
        axes.clabel(lines, fontsize=7, fmt=names)
