"""What each case changes in one variable, against a base case: over time, and cell by cell.

Values are paired by their times, so a branch can be set beside a longer run.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from aircask.analysis.compare import places
from aircask.analysis.compare.dataset import Array, Variable, is_netcdf, opened, refuse_damaged
from aircask.analysis.compare.result import matches, unreadable_is_bad_input
from aircask.base.aside import DATED
from aircask.base.errors import InputError
from aircask.base.words import number
from aircask.formats.record.reader import read_record, record_in

OZONE = ("O3", "SpeciesConcVV_O3", "SpeciesConc_O3", "SPC_O3")
# A table's headings, by the keys of the JSON.
MEANS = {"base_mean": "Base's mean", "case_mean": "Case's mean"}
SHARES = {"percent": "Change, %", "lowest_percent": "Lowest, %", "highest_percent": "Highest, %"}

Series = dict[datetime, tuple[Path, int]]  # the file and the record that hold each time


class Effect:
    """Over the times that both runs have: series of the cells' mean, and a field of changes."""

    def __init__(
        self, case: Path, variable: str, base: Series, own: Series, at: Mapping[str, int]
    ) -> None:
        self.case, self.variable = case, variable
        self.times = sorted(base.keys() & own.keys())
        # The first shows the grid.
        self.files = list(dict.fromkeys(one[t][0] for one in (base, own) for t in self.times))
        with opened(self.files[0]) as file:
            grid = Variable(file.variables[variable])
            self.shape, self.units = grid.shape[1:], grid.units
            self.index = _layer(grid, at)
            _, *layer = places.along(grid, self.index)
        self.title = ", ".join([f"{variable} {self.units}".strip(), *layer])

        sums, means = np.zeros((2, *self.shape[len(self.index) - 1 :])), []
        for pair in map(np.array, zip(self._planes(base), self._planes(own), strict=True)):
            sums += pair
            known = pair[:, np.isfinite(pair).all(axis=0)]
            means.append(known.mean(axis=1) if known.size else np.full(2, np.nan))
        self.base_series, self.case_series = np.transpose(means).tolist()
        base_field, case_field = sums / len(self.times)
        self.percent = percent(case_field, base_field)

    def _planes(self, series: Series) -> Iterator[Array]:
        name = self.variable
        for path, records in groupby((series[time] for time in self.times), lambda one: one[0]):
            with opened(path) as file:
                variable = Variable(file.variables[name])
                if (variable.shape[1:], variable.units) != (self.shape, self.units):
                    raise InputError(f"{name} in {path} has another grid or units than the base's")
                yield from (variable.numbers(record, *self.index[1:]) for _, record in records)

    def document(self) -> dict[str, Any]:
        cells = self.percent[np.isfinite(self.percent)]
        base, case = np.mean(self.base_series), np.mean(self.case_series)
        return {
            "case": str(self.case),
            "variable": self.variable,
            "units": self.units,
            "base_mean": _plain(base),
            "case_mean": _plain(case),
            "percent": _plain(percent(case, base)),
            "lowest_percent": _plain(cells.min()) if cells.size else None,
            "highest_percent": _plain(cells.max()) if cells.size else None,
            "times": [time.isoformat() for time in self.times],
            "base_series": list(map(_plain, self.base_series)),
            "case_series": list(map(_plain, self.case_series)),
        }


@dataclass(frozen=True)
class Family:
    """Cases, each against one base."""

    base: Path
    effects: Sequence[Effect]
    name_of: Callable[[Path], str] = str  # for tables and plots

    @property
    def files(self) -> list[Path]:
        return [file for effect in self.effects for file in effect.files]

    def document(self) -> dict[str, Any]:
        return {"base": str(self.base), "cases": [effect.document() for effect in self.effects]}

    @property
    def title(self) -> str:
        return f"{self.effects[0].title}, against {self.name_of(self.base)}"

    def rows(self) -> list[list[str]]:
        """With a header. The first three columns are text."""
        rows = [["Case", "From", "To", *MEANS.values(), *SHARES.values()]]
        for effect in self.effects:
            keys = effect.document()
            span = (f"{time:%Y-%m-%d %H:%M}" for time in (effect.times[0], effect.times[-1]))
            means = ("-" if keys[key] is None else f"{keys[key]:.5g}" for key in MEANS)
            shares = (number(keys[key]) for key in SHARES)
            rows.append([self.name_of(effect.case), *span, *means, *shares])
        return rows


def percent(case: Any, base: Any) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(100 * (np.asarray(case) - base) / np.abs(base))


def _plain(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None


@unreadable_is_bad_input()
def effects_of(
    base: Path,
    cases: Sequence[Path],
    variable: str | None,
    at: Mapping[str, int],
    exclude: Sequence[str] = (),
) -> list[Effect]:
    """`at` counts from 1. The default is ozone, at the surface."""
    names = [variable] if variable else OZONE
    kinds = _series_in(base, names, exclude)
    effects = []
    for case in cases:
        own = _series_in(case, names, exclude)
        if case.samefile(base):
            raise InputError(f"{case} is the base case itself", "Name the base once, and first.")
        # Files of one kind, such as ACONC. Their names may differ if the run's name is in them.
        pairs = [(kind, kind) for kind in kinds if kind in own]
        pairs = pairs or [(one, other) for one in kinds for other in own if one[0] == other[0]]
        common = {pair: len(kinds[pair[0]].keys() & own[pair[1]].keys()) for pair in pairs}
        if not any(common.values()):
            raise InputError(f"{base} and {case} have {names[0]} for no time in common")
        one, other = max(common, key=common.__getitem__)
        effects.append(Effect(case, one[0], kinds[one], own[other], at))
    return effects


def _outputs(run: Path) -> Iterator[Path]:
    if not run.exists():
        raise InputError(f"there is no {run}")
    if is_netcdf(run):
        yield run
    elif not run.is_dir() or record_in(run):
        record = read_record(run)
        for file in record.files.outputs:
            yield from [*filter(Path.is_file, record.places_of(file))][:1]
    else:  # its links lead to inputs
        for folder, subfolders, names in os.walk(run):
            subfolders[:] = sorted(n for n in subfolders if not re.fullmatch(rf"\..*|{DATED}", n))
            yield from (path for n in sorted(names) if not (path := Path(folder, n)).is_symlink())


def _series_in(
    run: Path, names: Sequence[str], exclude: Sequence[str]
) -> dict[tuple[str, str], Series]:
    """By the variable's name, and by the files' names without their digits."""
    kinds: dict[tuple[str, str], Series] = defaultdict(dict)
    for path in filter(is_netcdf, _outputs(run)):
        if matches(str(path), exclude):
            continue
        refuse_damaged(path)
        with opened(path) as file:
            for name in [name for name in names if name in file.variables][:1]:
                variable = Variable(file.variables[name])
                if variable.encoding and len(variable.shape) >= 3:
                    for record, time in enumerate(_times(variable)):
                        kinds[name, re.sub(r"\d+", "", path.name)].setdefault(time, (path, record))
    if not kinds:
        raise InputError(
            f"no output of {run} has {names[0]} on a grid and with its times",
            "Name one with --variable whose first dimension is time. `ncdump -h` lists them.",
        )
    return kinds


def _times(variable: Variable) -> list[datetime]:
    with suppress(*places.ODD):
        steps = range(variable.shape[0])
        return [
            datetime.fromisoformat(places.value_at(variable, variable.dimensions[0], n))
            for n in steps
        ]
    return []


def _layer(variable: Variable, at: Mapping[str, int]) -> list[int]:
    """The index of the plane that is asked for, at any time."""
    if variable.dimensions[0].casefold() in {*map(str.casefold, at)}:
        raise InputError("--effect covers all the times", "Give --at only a layer.")
    # GCHP's restart files count their levels from the top.
    is_top_down = places.grid_of(variable) == "stacked faces"
    surface = [length - 1 if is_top_down else 0 for length in variable.shape]
    return places.chosen_plane(variable, surface, at)
