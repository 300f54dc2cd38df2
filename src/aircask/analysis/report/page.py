"""A report as one HTML page that loads nothing, and its plots as files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import jinja2
from markupsafe import Markup
from matplotlib.figure import Figure

from aircask.analysis import style
from aircask.analysis.report import plots, text
from aircask.analysis.report.report import Finding, Report
from aircask.base.groups import grouped
from aircask.base.paths import write_atomically
from aircask.base.words import counted, printable

# Each plot takes about half a second. Sections past this many have their tables only.
MAX_PLOTTED = 12

CAPTIONS = {
    "scaling": "Strong scaling. Speed-up and efficiency are relative to each curve's own "
    "smallest run. Repeated runs appear as their median, with a bar over their range.",
    "processes": "Wall time by process. Unaccounted time is the wall time less the model's "
    "own timers.",
    "cost": "Cost against time to solution for a simulated year of 365 days. Numbers beside the "
    "points are node counts. Only the compute nodes are priced.",
    "profile": "Time in MPI, from IPM. Panels (a) and (b) are means over the ranks.",
    "effects": "Each case against its base. Above, the mean over the cells, which are not weighted "
    "by area. Below, the case less the base, as a share of the base.",
    "network": "Micro-benchmarks by message size.",
    "storage": "Each folder in the models' patterns, and for a plain file. Bars are medians, and "
    "lines span the rounds. Each panel has its own scale.",
}


@dataclass
class Section:
    title: str
    findings: Sequence[Finding]
    tables: Sequence[text.Table]
    plots: dict[str, tuple[Markup, str]]  # the SVG and the caption, by the name of its file


def write_page(report: Report, page: Path | None, plot_folder: Path | None) -> list[Path]:
    """Returns the files that it wrote."""
    with style.plot_style():
        sections = _sections(report)
    files = {page: _html(report, sections)} if page else {}
    if plot_folder:
        plot_folder.mkdir(parents=True, exist_ok=True)
        for section in sections:
            files |= {plot_folder / f"{name}.svg": svg for name, (svg, _) in section.plots.items()}
    sources = [*report.files.contents, *(Path(log) for run in report.runs for log in run.log_paths)]
    sources += [file for family in report.families for file in family.files]
    for path, content in files.items():
        write_atomically(path, content, sources)
    return list(files)


def _sections(report: Report) -> list[Section]:
    names = report.names
    findings = grouped(report.findings, lambda finding: finding.subject)
    sections: list[Section] = []
    plotted: dict[str, int] = {}  # each plot's section, by the plot's name

    def add(title: str, subject: str, found: Sequence[text.Table]) -> bool:
        """Whether the new section may have plots."""
        sections.append(Section(title, findings.get(subject, []), found, {}))
        return len(set(plotted.values())) < MAX_PLOTTED

    def draw(kind: str, figure: Figure | None, remark: str = "") -> None:
        if figure:
            stem = "-".join(re.findall(r"[a-z0-9]+", sections[-1].title.lower()))[:60]
            name = f"{stem}-{kind}".strip("-")
            if name in plotted:
                name += f"-{len(sections)}"
            plotted[name] = len(sections)
            svg = Markup(style.as_svg(figure, name))  # matplotlib has escaped its text
            sections[-1].plots[name] = svg, CAPTIONS[kind] + remark

    for family in report.families:
        from aircask.analysis.compare.map import effects_figure

        title = f"Cases against {family.name_of(family.base)}"
        if add(title, title, [text.Table(family.title, family.rows(), 3)]):
            draw("effects", effects_figure(family))
    for case in report.cases:
        if add(case.title, case.title, [text.scaling_table(case), text.components_table(case)]):
            more = len(case.curves) - plots.MAX_CURVES
            left_out = f" The table has {counted(more, 'more curve')}." if more > 0 else ""
            bars = sum(bool(point.run.times) for curve in case.curves for point in curve.points)
            first = f" The first {plots.MAX_BARS} of {bars:,} runs."
            draw("scaling", plots.scaling(case), left_out)
            draw("processes", plots.components(case), first if bars > plots.MAX_BARS else "")
            draw("cost", plots.cost(case, report.deadline), left_out)
    for run in report.runs:
        if profile := run.profile:
            title = f"MPI profile of {names[run.path]}"
            if add(title, run.path, text.detail_tables(run)):
                draw("profile", plots.profile(profile))
        if run.storage and add(f"Folders: {names[run.path]}", run.path, [text.storage_table(run)]):
            draw("storage", plots.storage(run.storage))
    benchmarks = [run for run in report.runs if run.sweeps or run.figures]
    if benchmarks:
        found = []
        for run in benchmarks:
            found += text.detail_tables(run, f": {names[run.path]}")
        add("Benchmarks", "", [*found, text.links_table()])
        sweeps = {names[r.path]: r.sweeps for r in benchmarks if r.completed and r.sweeps}
        draw("network", plots.sweeps(sweeps))
    return sections


def _html(report: Report, sections: Sequence[Section]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("aircask.analysis.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    names = report.names
    completed = sum(run.completed for run in report.runs)
    return environment.get_template("page.html.j2").render(
        summary=f"{counted(len(names), 'run')}, {completed:,} completed" if names else "",
        sections=sections,
        runs=text.runs_table(report),
        shares=text.shares_table(report),
        report=report,
        unread=[*report.files.errors.values(), *report.files.skipped.values()],
        studies=[(study, text.printed_costs_table(study)) for study in report.studies],
        version=version("aircask"),
    )
