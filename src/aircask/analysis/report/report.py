"""Everything that a report says, before it takes any form."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise, product
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from aircask.analysis.logs import MODELS
from aircask.analysis.report.branches import bases_and_cases
from aircask.analysis.report.curves import Case, Curve, Point, can_be_compared, cases_of
from aircask.analysis.report.published import Study, find_study, studies
from aircask.analysis.report.run import OTHER, Run
from aircask.analysis.report.runs import Files, Pricing, read_files, runs_of
from aircask.base.errors import InputError
from aircask.base.groups import grouped
from aircask.base.words import counted, number, size, usd
from aircask.formats.log import Profile, Traits
from aircask.formats.storage import advice

if TYPE_CHECKING:  # numpy and netCDF
    from aircask.analysis.compare.effects import Family

# Repeats of a run differ by a few percent, so smaller changes are not worth a sentence.
NOISE = 0.03
LARGE_CHANGE = 0.2
WORTH_MENDING = 0.05  # of a run's time

Sentences = Iterator[tuple[str, str]]  # each with its kind


@dataclass(frozen=True)
class Finding:
    kind: str
    subject: str
    text: str


@dataclass
class Report:
    runs: Sequence[Run]
    cases: Sequence[Case]
    studies: Sequence[Study]
    findings: Sequence[Finding]
    notes: list[str]
    deadline: float | None
    files: Files
    families: "list[Family]" = field(default_factory=list)

    def add_family(self, base: Path, cases: Sequence[Path], variable: str | None) -> None:
        from aircask.analysis.compare.effects import Family, effects_of

        try:
            effects = effects_of(base, cases, variable, {})
            self.families.append(Family(base, effects, self._folder_of))
        except InputError as error:
            self.notes.append(f"Branches are not compared: {error}")

    def _folder_of(self, record: Path) -> str:
        return os.path.dirname(self.names[str(record)]) or record.absolute().parent.name  # noqa: PTH120

    @cached_property
    def names(self) -> dict[str, str]:
        """Each run's path, without the folders that all share."""
        full = {run.path: os.path.abspath(run.path) for run in self.runs}  # noqa: PTH100
        folders = [path.rpartition("/")[0] or "/" for path in full.values()]
        shared = os.path.commonpath(folders or ["/"])
        return {path: os.path.relpath(whole, shared) for path, whole in full.items()}


def make_report(
    paths: Sequence[Path],
    pricing: Pricing,
    study_names: Sequence[str],
    deadline: float | None,
    variable: str | None = None,
) -> Report:
    asked = [find_study(name) for name in study_names]
    files = read_files(paths)
    runs = list(map(pricing.priced, runs_of(files.contents)))
    if paths and not runs:
        reasons = [*files.errors.values(), *files.skipped.values()]
        if len(reasons) > 5:
            reasons[5:] = [f"and {len(reasons) - 5:,} more"]
        if not files.errors:
            reasons.insert(0, f"there is no record or log in {', '.join(map(str, paths))}")
        raise InputError("; ".join(reasons))

    shown = [study for study in studies().values() if study in asked or _relates(study, runs)]
    cases = cases_of(runs, shown)
    findings = list(_findings(runs, cases, deadline))
    notes = list(dict.fromkeys(_notes(runs, pricing)))
    report = Report(runs, cases, shown, findings, notes, deadline, files)
    for base, branches in bases_and_cases(files.contents):
        report.add_family(base, branches, variable)
    return report


def _relates(study: Study, runs: Sequence[Run]) -> bool:
    problems = {(run.model, run.grid) for run in study.runs}
    return any(
        run.study == study.name or (run.completed and (run.model, run.grid) in problems)
        for run in runs
    )


def _notes(runs: Sequence[Run], pricing: Pricing) -> Iterator[str]:
    """What is left out or in doubt, and where the prices come from."""
    if unfinished := sum(not run.completed for run in runs):
        yield f"Left out of the curves: {counted(unfinished, 'run')} that did not complete."
    simulations = [run for run in runs if run.days_per_year]
    if timers := sum(not can_be_compared(run) for run in simulations):
        yield f"Left out of the curves: {counted(timers, 'run')} of unknown rank count."
    if unpriced := sum(not (run.price or run.spot_price) for run in simulations):
        yield f"No price is known for {counted(unpriced, 'run')}: give --instance or --price."
    if unsized := sum(not run.nodes for run in simulations if run.price or run.spot_price):
        yield (
            f"No node count is known for {counted(unsized, 'run')}, and so no cost: "
            "give --ranks-per-node or --nodes."
        )
    if (instance := pricing.instance) and instance.cpu_models:
        for cpu in sorted({run.cpu_model for run in runs if run.cpu_model}):
            if not instance.has_cpu(cpu):
                yield f"A log names the CPU {cpu}, which {instance.name} does not have."
    if pricing.nodes and len({run.ranks for run in simulations}) > 1:
        yield (
            f"--nodes puts every run on {counted(pricing.nodes, 'node')}, although their rank "
            "counts differ. For a scaling series, give --ranks-per-node."
        )
    for model, traits in MODELS.items():
        for start, caveat in traits.caveats.items():
            if any(run.model == model and (run.version or "").startswith(start) for run in runs):
                yield caveat
    for run in runs:
        of = f" of {run.instance}" if run.instance else ""
        for market, rate in (("Price", run.price), ("Spot price", run.spot_price)):
            if rate:
                yield f"{market}{of}: {rate.usd_per_node_hour:g} USD per node-hour ({rate.source})."


def _findings(runs: list[Run], cases: list[Case], deadline: float | None) -> Iterator[Finding]:
    """A few plain sentences on what the figures show."""
    for case in cases:
        choices = list(_choices(case))
        sentences = [*_cheapest(choices), *(_deadline(choices, deadline) if deadline else ())]
        sentences += _file_systems(case)
        for curve in case.subject:
            ends = curve.points[0], curve.points[-1]
            own = [*_slowdown(curve), *_growth(*ends), *_scaling(*ends), *_spread(curve)]
            own += _beside_published(curve, case)
            if len(case.subject) > 1:
                sentences += [(kind, f"{curve.name}: {text}") for kind, text in own]
            else:
                sentences += [*own, *_largest(*ends)]
        yield from (Finding(kind, case.title, text) for kind, text in sentences)
    for run in runs:
        if run.profile:
            yield from (Finding(kind, run.path, text) for kind, text in _mpi(run.profile))
        if run.storage:
            lines = advice(run.storage, run.nodes or 1)
            yield from (Finding("storage", run.path, text) for text in lines)


def _slowdown(curve: Curve) -> Sentences:
    for fewer, more in pairwise(curve.points):
        change = more.seconds / fewer.seconds - 1
        if more.ranks > fewer.ranks and change > NOISE:
            text = (
                f"{more.ranks:,} ranks are {change:.0%} slower than {fewer.ranks:,} "
                f"({number(more.seconds)} s against {number(fewer.seconds)} s)."
            )
            before, after = fewer.run.times, more.run.times
            if shared := before.keys() & after.keys():
                name = max(sorted(shared), key=lambda name: after[name] - before[name])
                text += (
                    f" {_named(name)} grew most, from {number(before[name])} s "
                    f"to {number(after[name])} s."
                )
            yield "slowdown", text


def _scaling(first: Point, last: Point) -> Sentences:
    if last.ranks > first.ranks:
        text = (
            f"From {first.ranks:,} to {last.ranks:,} ranks the speed-up is {last.speedup:.2f}, "
            f"or {last.efficiency:.0%} of ideal."
        )
        yield "scaling", text


def _growth(first: Point, last: Point) -> Sentences:
    for name, what in MODELS.get(last.run.model, Traits()).input_and_output.items():
        before, after = first.run.times.get(name), last.run.times.get(name)
        if last.ranks == first.ranks or not before or not after:
            continue
        if after > before * (1 + LARGE_CHANGE) and after > WORTH_MENDING * last.seconds:
            text = (
                f"{what} time ({name}) grows with ranks: from {number(before)} s on "
                f"{first.ranks:,} to {number(after)} s on {last.ranks:,}, "
                f"where it is {after / last.seconds:.0%} of the run."
            )
            yield f"{what.lower()}_grows", text


def _largest(first: Point, last: Point) -> Sentences:
    if times := last.run.times:
        name = max(times, key=lambda name: times[name])
        text = (
            f"{_named(name)} takes the most time on {counted(last.ranks, 'rank')}: "
            f"{times[name] / last.seconds:.0%} of the run"
        )
        if first.ranks < last.ranks and name in first.run.times:
            text += f", against {first.run.times[name] / first.seconds:.0%} on {first.ranks:,}"
        yield "largest_component", text + "."


def _spread(curve: Curve) -> Sentences:
    widest = max(curve.points, key=lambda point: point.repeats[-1] / point.repeats[0])
    fastest, slowest = widest.repeats[0], widest.repeats[-1]
    if slowest > fastest * (1 + LARGE_CHANGE / 2):
        text = (
            f"The {len(widest.repeats):,} runs on {counted(widest.ranks, 'rank')} took from "
            f"{number(fastest)} s to {number(slowest)} s. The curve uses their median; "
            "if they were set up differently, report them apart."
        )
        yield "spread", text


def _beside_published(curve: Curve, case: Case) -> Sentences:
    published = [point for other in case.curves if other.study for point in other.points]
    pairs = [pair for pair in product(curve.points, published) if pair[0].ranks == pair[1].ranks]
    if pairs and not curve.study:
        # The most ranks, and of those the fastest.
        own, theirs = max(pairs, key=lambda pair: (pair[0].ranks, -pair[1].seconds))
        text = (
            f"On {own.ranks:,} ranks the run takes {own.seconds / theirs.seconds:.2f} times as "
            f"long as the fastest published one ({theirs.run.series}; "
            f"version {theirs.run.version}; {theirs.run.path})."
        )
        yield "published", text


def _file_systems(case: Case) -> Sentences:
    """Curves that are alike but for their storage, on the most ranks that they share."""

    def rest_of(curve: Curve, run: Run) -> tuple[object, ...]:
        # A series ends with the name of its storage. A paper's differ in nothing else.
        series = (run.series or "").rpartition(", ")[0] if not curve.study else ""
        machine = run.instance, run.cpu_model, run.threads, run.fabric
        return series, run.study, run.version, run.image, machine

    known = [(c, p) for c in case.subject for p in c.points if p.run.output_filesystem]
    for alike in grouped(known, lambda one: rest_of(one[0], one[1].run)).values():
        alike.sort(key=lambda one: (-one[1].ranks, one[1].seconds))
        for ranks, found in grouped(alike, lambda one: one[1].ranks).items():
            (quick_curve, quick), (slow_curve, slow) = found[0], found[-1]
            if quick.run.output_filesystem != slow.run.output_filesystem:
                text = (
                    f"On {counted(ranks, 'rank')}, the run on {slow.run.output_filesystem} "
                    f"({slow_curve.name}) takes {slow.seconds / quick.seconds:.2f} times as long "
                    f"as on {quick.run.output_filesystem} ({quick_curve.name}): "
                    f"{number(slow.seconds)} s against {number(quick.seconds)} s."
                )
                yield "file_system", text
                break


class _Choice(NamedTuple):
    usd: float | None
    days: float
    text: str


def _choices(case: Case) -> Iterator[_Choice]:
    """Each point per simulated year: on demand, or on spot where that is its only price."""
    for curve in case.subject:
        series = f" ({curve.name})" if len(case.subject) > 1 else ""
        for point in curve.points:
            run = point.run
            if days := run.days_per_year:
                cost = run.cost_per_year(run.price or run.spot_price)
                nodes = f" on {counted(run.nodes, 'node')}" if run.nodes else ""
                where = counted(point.ranks, "rank") + nodes + series
                unit = "USD" if run.price else "USD (spot)"
                money = "" if cost is None else f"{usd(cost)} {unit} and "
                text = f"{where}, at {money}{number(days)} days per simulated year"
                yield _Choice(cost, days, text)


def _cheapest(choices: Sequence[_Choice]) -> Sentences:
    costed = [choice for choice in choices if choice.usd is not None]
    if len(costed) > 1:
        cheapest, fastest = min(costed), min(choices, key=lambda choice: choice.days)
        if cheapest == fastest:
            yield "cheapest", f"Both cheapest and fastest: {cheapest.text}."
        else:
            yield "cheapest", f"Cheapest: {cheapest.text}. Fastest: {fastest.text}."


def _deadline(choices: Sequence[_Choice], days: float) -> Sentences:
    in_time = [choice for choice in choices if choice.days <= days]
    limit = f"the deadline of {counted(days, 'day')}"
    if costed := [choice for choice in in_time if choice.usd is not None]:
        yield "deadline", f"The cheapest run that meets {limit}: {min(costed).text}."
    elif in_time:
        slowest = max(in_time, key=lambda choice: choice.days)
        yield "deadline", f"The slowest run that still meets {limit}: {slowest.text}."
    elif choices:
        fastest = min(choices, key=lambda choice: choice.days)
        yield "deadline", f"No run meets {limit}. The nearest: {fastest.text}."


def _named(component: str) -> str:
    return "Unaccounted time" if component == OTHER else component


def _mpi(profile: Profile) -> Sentences:
    text = f"MPI takes {profile.mpi_share:.0%} of the time"
    calls, sizes = profile.seconds_by_call, profile.seconds_by_size
    total = sum(calls.values())
    if total:
        call = max(calls, key=lambda name: calls[name])
        text += f"; {calls[call] / total:.0%} of that is in {call}"
    if sizes and (largest := max(sizes, key=lambda bytes_: sizes[bytes_])):
        text += f". The costliest messages are those of about {size(largest)}"
    yield "mpi_share", text + "."

    barrier = calls.get("MPI_Barrier", 0.0) / total if total else 0.0
    waits = barrier > LARGE_CHANGE and profile.mpi_share > WORTH_MENDING
    sentences = []
    if profile.imbalance > LARGE_CHANGE / 2:
        compute = profile.rank_compute_seconds
        sentences.append(
            f"The load is uneven: rank {compute.index(max(compute)):,} computes "
            f"{1 + profile.imbalance:.2f} times as long as the mean rank, and the others wait."
        )
    if waits:
        # Work that moves from rank to rank, as chemistry does with the sun, has even totals.
        sentences.append(
            "Time in MPI_Barrier is spent waiting for the slowest rank of each step: "
            "it shows load imbalance, and a faster network would not remove it."
        )
    if sentences:
        yield "imbalance", " ".join(sentences)
