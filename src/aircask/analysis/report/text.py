"""A report for the terminal, whose tables the page shows too."""

from collections.abc import Sequence
from itertools import groupby

from aircask.analysis.logs import MODELS
from aircask.analysis.report.curves import Case
from aircask.analysis.report.published import Study, published_links
from aircask.analysis.report.report import Report
from aircask.analysis.report.run import Run
from aircask.base.words import number, size, titled_list, titled_table, usd
from aircask.formats import storage
from aircask.formats.log import Sweep

MAX_CALLS = 8
_COSTS = ["Days/year", "USD/year", "Spot USD/year"]

Row = list[str]


class Table:
    """Without the columns that have nothing to say. All but the first few hold numbers."""

    def __init__(self, title: str, rows: list[Row], text_columns: int = 1) -> None:
        """The first row is the header."""
        kept = [at for at in range(len(rows[0])) if any(row[at] != "-" for row in rows[1:])]
        self.title = title
        self.header, *self.rows = ([row[at] for at in kept] for row in rows)
        self.text_columns = sum(at < text_columns for at in kept)

    def as_text(self) -> str:
        rows = [self.header, *self.rows]
        return titled_table(self.title, rows, self.text_columns) if self.rows else ""


def as_text(report: Report) -> str:
    names = report.names
    tables = [shares_table(report)]
    for case in report.cases:
        if sum(len(curve.points) for curve in case.curves) > 1:
            tables.append(scaling_table(case, f": {case.title}"))
        tables.append(components_table(case, f": {case.title}"))
    tables += [Table(family.title, family.rows(), 3) for family in report.families]
    for run in report.runs:
        tables += detail_tables(run, f": {names[run.path]}")
        tables.append(storage_table(run, f": {names[run.path]}"))
    if any(run.sweeps or run.figures for run in report.runs):
        tables.append(links_table())

    remarks = [f"{names[run.path]}: {run.note}" for run in report.runs if run.note]
    parts = [runs_table(report).as_text(), titled_list("Notes", [*remarks, *report.notes])]
    parts += map(Table.as_text, tables)
    for study in report.studies:
        if not report.runs:
            parts.append(printed_costs_table(study).as_text())
        parts.append(titled_list(f"Published: {study.label}, doi:{study.doi}", [study.source]))
    for subject, findings in groupby(report.findings, lambda finding: finding.subject):
        texts = [finding.text for finding in findings]
        parts.append(titled_list(f"Findings: {names.get(subject, subject)}", texts))
    return "\n\n".join(filter(None, parts))


def _count(count: int | None) -> str:
    return f"{count:,}" if count else "-"


def _costs(run: Run) -> Row:
    rates = (run.price, run.spot_price)
    return [number(run.days_per_year), *(usd(run.cost_per_year(rate)) for rate in rates)]


def runs_table(report: Report) -> Table:
    header = ["Run", "Model", "Grid", "Status", "Ranks", "Nodes", "Days", "Wall, s", *_COSTS]
    rows = [
        [
            report.names[run.path],
            f"{run.model} {run.version or ''}".strip(),
            run.grid or "-",
            run.status,
            _count(run.ranks),
            _count(run.nodes),
            "-" if run.simulated_days is None else f"{run.simulated_days:.4g}",
            "-" if run.wall_seconds is None else f"{run.wall_seconds:,.2f}",
            *_costs(run),
        ]
        for run in report.runs
    ]
    return Table("Runs", [header, *rows], text_columns=4)


def shares_table(report: Report) -> Table:
    """Of each run of a model, and of any other whose record names a file system."""
    rows = [["Run", "Inputs on", "Outputs on", "Input", "Output"]]
    for run in report.runs:
        kinds = (run.input_filesystem, run.output_filesystem)
        if run.model in MODELS or any(kinds):
            shares = ("" if x is None else f"{x:.1%}" for x in (run.input_share, run.output_share))
            cells = (cell or "unknown" for cell in (*kinds, *shares))
            rows.append([report.names[run.path], *cells])
    return Table("Share of the wall time in input and output", rows, 3)


def scaling_table(case: Case, title_end: str = "") -> Table:
    header = ["Series", "Ranks", "Nodes", "Runs", "Wall, s", "Speed-up", "Efficiency", *_COSTS]
    repeated = any(len(point.repeats) > 1 for curve in case.curves for point in curve.points)
    rows = [
        [
            "" if index else curve.name + (" (published)" if curve.study else ""),
            _count(point.ranks),
            _count(point.run.nodes),
            _count(len(point.repeats) if repeated else None),
            number(point.seconds),
            f"{point.speedup:.2f}" if len(curve.points) > 1 else "-",
            f"{point.efficiency:.0%}" if len(curve.points) > 1 else "-",
            *_costs(point.run),
        ]
        for curve in case.curves
        for index, point in enumerate(curve.points)
    ]
    return Table(f"Scaling and cost{title_end}", [header, *rows])


def components_table(case: Case, title_end: str = "") -> Table:
    timed = [(curve, p.run) for curve in case.subject for p in curve.points if p.run.times]
    names = component_names([run for _, run in timed])
    several = len({curve.name for curve, _ in timed}) > 1
    rows, previous = [["Series", "Ranks", *names]], None
    for curve, run in timed:
        series = "" if curve is previous else curve.name
        times = [number(run.times.get(name), 2) for name in names]
        rows.append([series if several else "-", _count(run.ranks), *times])
        previous = curve
    return Table(f"Seconds by process{title_end}", rows)


def component_names(runs: Sequence[Run]) -> list[str]:
    """In the model's own order, with the rest last."""
    timed = dict.fromkeys(name for run in runs for name in run.components)
    return list(timed | dict.fromkeys(name for run in runs for name in run.times))


def printed_costs_table(study: Study) -> Table:
    header = ["Node", "Nodes", "USD/node-hour", "Hours", "USD/year", "printed"]
    rows = [
        [
            cost.name,
            _count(cost.nodes),
            usd(cost.usd_per_node_hour),
            number(cost.hours),
            usd(cost.run.cost_per_year(cost.run.price)),
            usd(cost.printed_usd_per_year),
            number(cost.run.days_per_year),
            f"{cost.printed_days_per_year:g}",
        ]
        for cost in study.costs
    ]
    title = f"The cost table of {study.label}: from its inputs, and as printed"
    return Table(title, [[*header, "Days/year", "printed"], *rows])


def detail_tables(run: Run, title_end: str = "") -> list[Table]:
    """Of an MPI profile or a benchmark."""
    tables = []
    if profile := run.profile:
        total = sum(profile.seconds_by_call.values()) or 1.0
        header = ["Seconds per rank", "Share of MPI"]
        calls = list(profile.seconds_by_call.items())[:MAX_CALLS]
        sizes = [(size(b) if b else "no data", s) for b, s in profile.seconds_by_size.items()]
        by_size = "Mean message, up to" if profile.sizes_are_means else "Message, up to"
        for title, key, times in (("call", "Call", calls), ("message size", by_size, sizes)):
            rows = [[name, number(seconds), f"{seconds / total:.1%}"] for name, seconds in times]
            tables.append(Table(f"MPI time by {title}{title_end}", [[key, *header], *rows]))
    if mpis := list(dict.fromkeys(figure.mpi for figure in run.figures if figure.mpi)):
        values = {(one.name, one.unit, one.mpi): one.value for one in run.figures}
        keys = dict.fromkeys(key[:2] for key in values)
        rows = [["Test", "Unit", *mpis]]
        rows += ([*key, *(number(values.get((*key, mpi))) for mpi in mpis)] for key in keys)
        return [*tables, Table(f"MPIs side by side{title_end}", rows, 2)]
    rows = [_sweep_row(sweep) for sweep in run.sweeps]
    titles = ("By message size", "Summary") if run.model == "bench" else ("OSU", "HPCC")
    header = ["Test", "Unit", "Smallest", "Result", "Largest", "Result"]
    tables.append(Table(titles[0] + title_end, [header, *rows], 2))
    rows = [[figure.name, figure.unit, number(figure.value)] for figure in run.figures]
    tables.append(Table(titles[1] + title_end, [["Test", "Unit", "Result"], *rows], 2))
    return [table for table in tables if table.rows]


def storage_table(run: Run, title_end: str = "") -> Table:
    return Table(f"Storage {storage.UNITS}{title_end}", storage.table(run.storage), 2)


def _sweep_row(sweep: Sweep) -> Row:
    row = [sweep.name, sweep.unit]
    for end in (min(sweep.by_size), max(sweep.by_size)):
        row += [size(end), number(sweep.by_size[end])]
    return row


def links_table() -> Table:
    rows = [["Link", "Source", "Latency, us", "Random ring, us", "Bandwidth, MB/s"]]
    for link in published_links():
        figures = (link.latency_us, link.ring_latency_us, link.bandwidth_mb_s)
        rows.append([link.name, link.source, *("-" if n is None else f"{n:,g}" for n in figures)])
    return Table("Published links between two nodes", rows, 2)
