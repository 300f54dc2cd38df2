"""A report for programs and spreadsheets. docs/reports.md describes the keys."""

import csv
import io
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from aircask.analysis.report.curves import Point
from aircask.analysis.report.published import Study
from aircask.analysis.report.report import Report
from aircask.analysis.report.run import Run
from aircask.analysis.report.text import component_names
from aircask.base.words import printable
from aircask.formats.storage import PATTERNS

PROFILE_KEYS = (
    *("mpi_share", "imbalance", "seconds_by_call", "seconds_by_size"),
    *("sizes_are_means", "rank_mpi_seconds"),
)


def as_json(report: Report) -> Any:
    document = {
        "runs": [_columns(run) | _details(run) for run in report.runs],
        "curves": [
            {
                "case": case.title,
                "name": curve.name,
                "published": curve.study.name if curve.study else None,
                "points": [_point(point) for point in curve.points],
            }
            for case in report.cases
            for curve in case.curves
        ],
        "branches": [family.document() for family in report.families],
        "findings": [asdict(finding) for finding in report.findings],
        "published": [_study(study) for study in report.studies],
        "notes": list(report.notes),
        "errors": [{"path": path, "reason": why} for path, why in report.files.errors.items()],
        "skipped": [{"path": path, "reason": why} for path, why in report.files.skipped.items()],
    }
    return _rounded(document)


def as_csv(report: Report) -> str:
    """One row for each run; with no runs, for each published one."""
    runs = report.runs or [run for study in report.studies for run in study.runs]
    names = component_names(runs)
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(_cell, [*_columns(runs[0]), *(f"{name}_seconds" for name in names)]))
    for run in runs:
        row = [*_columns(run).values(), *map(run.times.get, names)]
        writer.writerow(map(_cell, row))
    return out.getvalue()


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return _rounded(value)
    text = printable(value)
    # A spreadsheet would run such text as a formula. It may also split a cell at a semicolon.
    for sign in "=+-@":
        text = text.replace(f";{sign}", f";'{sign}")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _rounded(value: Any) -> Any:
    """Drops the noise that summing leaves. Tuples hold figures as they were read, and stay."""
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_rounded, value))
    return float(f"{value:.10g}") if isinstance(value, float) else value


def _fields(owner: object, names: Sequence[str]) -> dict[str, object]:
    return {name: getattr(owner, name) for name in names}


def _columns(run: Run) -> dict[str, object]:
    return {
        **_fields(run, ["path", "model", "version", "grid", "status"]),
        "note": run.note or None,
        **_fields(run, ["ranks", "nodes", "instance", "series", "wall_seconds", "simulated_days"]),
        "price": run.price and run.price.usd_per_node_hour,
        "spot_price": run.spot_price and run.spot_price.usd_per_node_hour,
        "cost": run.cost(run.price),
        **_per_year(run),
        **_fields(run, ["input_share", "output_share", "input_filesystem", "output_filesystem"]),
    }


def _per_year(run: Run) -> dict[str, float | None]:
    return {
        "days_per_simulated_year": run.days_per_year,
        "cost_per_simulated_year": run.cost_per_year(run.price),
        "spot_cost_per_simulated_year": run.cost_per_year(run.spot_price),
    }


def _details(run: Run) -> dict[str, object]:
    return {
        "components": run.times,
        "logs": run.log_paths,
        "profile": run.profile and _fields(run.profile, PROFILE_KEYS),
        "sweeps": tuple(map(asdict, run.sweeps)),
        "figures": tuple(map(asdict, run.figures)),
        "storage": tuple(asdict(f) | {key: f.rate(key) for key in PATTERNS} for f in run.storage),
    }


def _point(point: Point) -> dict[str, object]:
    return {
        "ranks": point.ranks,
        "nodes": point.run.nodes,
        "runs": len(point.repeats),
        "wall_seconds": point.seconds,
        "speedup": point.speedup,
        "efficiency": point.efficiency,
        **_per_year(point.run),
    }


def _study(study: Study) -> dict[str, object]:
    costs = [
        {"name": cost.name, "printed_cost_per_simulated_year": cost.printed_usd_per_year}
        | {"cost_per_simulated_year": cost.run.cost_per_year(cost.run.price)}
        for cost in study.costs
    ]
    return study.model_dump(include={"name", "label", "doi", "source"}) | {"costs": costs}
