"""`aircask bench`, from the request to its file. docs/network.md describes the keys."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import geometric_mean, median, median_high, median_low
from typing import Any, NamedTuple

import numpy as np

from aircask.analysis.logs.osu import read as read_osu
from aircask.analysis.report.published import published_links
from aircask.base.errors import AircaskError, InputError
from aircask.base.output import say
from aircask.formats.bench import FORMAT, KIND, SWEEPS
from aircask.formats.options import RunRequest
from aircask.image.reading import open_image
from aircask.launch.recorder.writer import now
from aircask.launch.tuning import find_tuning
from aircask.plan.run import Plan
from aircask.workflows.bench.comparison import compare, names_of
from aircask.workflows.bench.rig import (
    CHECK_THE_FABRIC,
    ROUNDS,
    OldProbe,
    Rig,
    Row,
    check_writable,
    in_turns,
    open_rigs,
    rounded,
    save,
)
from aircask.workflows.bench.storage import measure_storage

SIZES = tuple(8 << power for power in range(20))
FEW_SIZES = (8, *SIZES[3::4])  # each size takes a few calls, however short the time
SECONDS_FOR_ALL_SIZES = 10
PROBE_ONLY = ("ring", "jitter", "nodes")

OSU_FOLDER = "/opt/aircask/bin"
OSU_PROGRAMS = {
    "latency": "osu_latency",
    "bandwidth": "osu_bw",
    "both": "osu_bibw",
    "pairs": "osu_mbw_mr",
    "broadcast": "osu_bcast",
    "allreduce": "osu_allreduce",
}
# They make their own fixed numbers of calls, so that their figures compare with published ones.
OSU_SECONDS = 120


def on_host_mpis(requests: Sequence[RunRequest], folders: Sequence[Path]) -> list[RunRequest]:
    """Each of these runs in the first MPICH image."""
    if not folders:
        return []
    for request in requests:
        if open_image(request.image).manifest.mpi_name == "mpich":
            return [replace(request, host_mpi=folder.absolute()) for folder in folders]
    raise InputError(
        "a host's MPI runs only in an MPICH image, and none is named",
        "Name one too. `aircask build mpi --stack debian --mpi mpich` makes one.",
    )


def bench(
    requests: Sequence[RunRequest],
    seconds: float,
    program: str,
    output: Path,
    storage: Sequence[Path] = (),
) -> dict[str, Any]:
    """One request for each MPI. Returns what it has saved."""
    check_writable(output)
    began = time.monotonic()
    result: dict[str, Any] = {"format": FORMAT, "kind": KIND, "started": now()}
    if len(requests) > 1 and program == "auto":
        program = "probe"  # the same for all, and within the time
    with open_rigs(requests) as rigs:
        folders = measure_storage(rigs[0], storage, seconds) if storage else {}
        entrants = [_Entrant(rig, requests[0].tuning, program) for rig in rigs]
        each = f" each of {len(rigs)} MPIs" if len(rigs) > 1 else ""
        osu = " and OSU's programs" * any(entrant.by_osu for entrant in entrants)
        say(f"measuring{each} for about {seconds:g} s, apart from starting the ranks{osu}")
        if len(entrants) == 1:
            entrants[0].measure(seconds, 1)
            result |= entrants[0].result()
        else:
            result |= _side_by_side(entrants, seconds)
    result |= folders
    result["wall_seconds"] = round(time.monotonic() - began, 3)
    save(output, result)
    return result


class _Entrant:
    """One MPI, and what its rounds have measured."""

    def __init__(self, rig: Rig, tuning_choice: str, program: str) -> None:
        wanted = {} if program == "probe" else OSU_PROGRAMS
        self.by_osu = [t for t in wanted if rig.agents.has_program(f"{OSU_FOLDER}/{wanted[t]}")]
        if program == "osu" and not self.by_osu:
            raise InputError(
                f"{rig.plan.image.path} has none of OSU's programs",
                "The models' images have them; --program probe does without.",
            )
        self.rig = rig
        self.tuning = find_tuning(tuning_choice, rig.plan, say)
        self.plan = rig.with_tuning(self.tuning) if self.tuning else rig.plan
        self.rounds: list[dict[str, Any]] = []
        self._by_probe = [test for test in (*SWEEPS, *PROBE_ONLY) if test not in self.by_osu]
        self._rows: list[Row] = []

    def measure(self, seconds: float, rounds: int) -> None:
        """One of the rounds that share the time. The nodes themselves are measured once."""
        sizes = SIZES if seconds >= SECONDS_FOR_ALL_SIZES else FEW_SIZES
        tests = [test for test in self._by_probe if test != "nodes" or not self.rounds]
        try:
            rows = self.rig.measure(self.plan, dict.fromkeys(tests, sizes), seconds / rounds)
        except OldProbe:
            if "jitter" not in self._by_probe:
                raise
            say(f"jitter is left out, since the probe in {self.plan.image.path} lacks that test")
            self._by_probe.remove("jitter")
            self.measure(seconds, rounds)
            return
        if wrong := next((row for row in rows if row.get("right") is False), None):
            problem = f"{wrong['test']} of {wrong['bytes']:,} bytes gave a wrong result"
            raise AircaskError(f"{problem} under {self.rig.name}", CHECK_THE_FABRIC)
        sweeps = {
            test: _osu_sweep(self.rig, self.plan, test, sizes)
            if test in self.by_osu
            else _probe_sweep(rows, test)
            for test in SWEEPS
        }
        jitter = next(iter(_of_test(rows, "jitter")), None)
        self.rounds.append({**summary(sweeps, rows), "sweeps": sweeps, "jitter": jitter})
        self._rows += rows

    def result(self) -> dict[str, Any]:
        """The median of the rounds."""
        plan, middle = self.plan, len(self.rounds) // 2
        sweeps = {test: _median_sweep([r["sweeps"][test] for r in self.rounds]) for test in SWEEPS}
        jitters = sorted(_of_test(self._rows, "jitter"), key=lambda row: row["mean_us"])
        nodes = _of_test(self._rows, "nodes")
        links = published_links(self.rig.fabric.name) if len(nodes) > 1 else []
        return {
            "name": self.rig.name,
            "image": plan.image.identity(),
            "ranks": plan.ranks,
            "nodes": len(plan.nodes),
            "threads": plan.threads,
            "fabric": asdict(self.rig.fabric),
            "tuning": self.tuning and self.tuning.document(),
            "pair": [node.name for node in (plan.nodes * 2)[:2]],
            "pairs": _ranks_for_osu("pairs", plan).ranks // 2,
            **summary(sweeps, self._rows),
            "sweeps": {
                test: {
                    "unit": SWEEPS[test].unit,
                    "program": OSU_PROGRAMS[test] if test in self.by_osu else "aircask-probe",
                    "by_size": by_size,
                }
                for test, by_size in sweeps.items()
            },
            "jitter": jitters[middle] if jitters else None,
            "by_node": nodes,
            "slow_nodes": slow_nodes(nodes),
            "published": [asdict(link) for link in links],
            "notes": list(plan.notes),
        }


def _side_by_side(entrants: Sequence[_Entrant], seconds: float) -> dict[str, Any]:
    for entrant in in_turns(entrants):
        entrant.measure(seconds, ROUNDS)
    named = dict(zip(names_of([entrant.rig for entrant in entrants]), entrants, strict=True))
    first, *others = (entrant.result() | {"name": name} for name, entrant in named.items())
    comparison = compare({name: entrant.rounds for name, entrant in named.items()})
    return {**first, "others": others, "rounds": ROUNDS, "comparison": comparison}


def _of_test(rows: Sequence[Row], test: str) -> list[Row]:
    return [{k: v for k, v in row.items() if k != "test"} for row in rows if row["test"] == test]


def _median_sweep(rounds: Sequence[Mapping[int, float]]) -> dict[int, float]:
    sizes = sorted({size for one in rounds for size in one})
    return {size: median(one[size] for one in rounds if size in one) for size in sizes}


def _in_unit(size: int, seconds: float, unit: str) -> float:
    return rounded(1e6 * seconds if unit == "us" else 1e-6 * size / seconds)


def _probe_sweep(rows: Sequence[Row], test: str) -> dict[int, float]:
    unit = SWEEPS[test].unit
    own = (row for row in rows if row["test"] == test)
    return {row["bytes"]: _in_unit(row["bytes"], median(row["seconds"]), unit) for row in own}


def summary(sweeps: Mapping[str, Mapping[int, float]], rows: Sequence[Row]) -> dict[str, Any]:
    """The figures that papers print. The rings' are geometric means, as HPC Challenge's are."""
    rings = [row for row in rows if row["test"] == "ring"]

    def of_rings(size: int, unit: str) -> float:
        times = [median(row["seconds"]) for row in rings if row["bytes"] == size]
        return _in_unit(size, geometric_mean(times), unit)

    fit = fit_link(sweeps["latency"])
    return {
        "latency_us": sweeps["latency"][min(sweeps["latency"])],
        "bandwidth_mb_s": max(sweeps["bandwidth"].values()),
        "ring_latency_us": of_rings(min(row["bytes"] for row in rings), "us"),
        "ring_bandwidth_mb_s": of_rings(max(row["bytes"] for row in rings), "MB/s"),
        "fit": fit and {key: rounded(value) for key, value in fit._asdict().items()},
    }


def _ranks_for_osu(test: str, plan: Plan) -> Plan:
    """OSU pairs the first half of the ranks with the second, and wants no others."""
    if test in ("broadcast", "allreduce"):
        return plan
    nodes = plan.nodes[:2]
    fewest = min(len(node.ranks) for node in nodes)
    if len(nodes) == 1:
        each = fewest // 2 * 2 if test == "pairs" else 2
    else:
        each = fewest if test == "pairs" else 1
    return replace(plan, nodes=tuple(replace(node, ranks=node.ranks[:each]) for node in nodes))


def _osu_sweep(rig: Rig, plan: Plan, test: str, sizes: Sequence[int]) -> dict[int, float]:
    command = [f"{OSU_FOLDER}/{OSU_PROGRAMS[test]}", "-m", f"{sizes[0]}:{sizes[-1]}"]
    printed = rig.run(_ranks_for_osu(test, plan), command, OSU_SECONDS)
    tables = read_osu([printed]).sweeps
    # Two decimals make a slow link's bandwidth for the smallest messages zero.
    by_size = {size: value for table in tables for size, value in table.by_size.items() if value}
    if len(tables) != 1 or len(by_size) < 2:
        raise AircaskError(
            f"{OSU_PROGRAMS[test]} did not print one table of results, but {printed[-300:]!r}",
            "--program probe does without it.",
        )
    return by_size


class Fit(NamedTuple):
    """Time = latency + size / bandwidth."""

    latency_us: float
    bandwidth_mb_s: float
    worst_error: float  # as a share of the measured time


class NodeFigure(NamedTuple):
    name: str
    unit: str
    tolerance: float  # how much worse than the typical node's it may be


NODE_FIGURES = {
    "memory_mb_s": NodeFigure("memory bandwidth", "MB/s", 0.15),
    "core_gflop_s": NodeFigure("slowest core", "Gflop/s", 0.15),
    "latency_us": NodeFigure("latency", "us", 0.3),
    "bandwidth_mb_s": NodeFigure("bandwidth", "MB/s", 0.3),
}


def fit_link(microseconds: Mapping[int, float]) -> Fit | None:
    """Least squares of the relative errors, or the largest message would decide alone.

    None if the times do not rise with the size, as on a machine that is busy with other work.
    """
    sizes, times = np.array(list(microseconds.items()), dtype=float).T
    if len(set(times)) < 2:
        return None
    slope, latency = np.polyfit(sizes, times, 1, w=1 / times)
    if slope <= 0 or latency <= 0:
        return None
    errors = abs((latency + slope * sizes) / times - 1)
    return Fit(float(latency), float(1 / slope), float(errors.max()))


def slow_nodes(nodes: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Each is set against the median node. Of two middle ones the better counts."""
    slow = []
    for key, figure in NODE_FIGURES.items():
        is_time = figure.unit == "us"
        # More ranks draw more from memory, and slow each other's cores.
        is_load = key in ("memory_mb_s", "core_gflop_s")
        groups: dict[int, list[Mapping[str, Any]]] = {}
        for node in nodes:
            if key in node:
                groups.setdefault(node["ranks"] if is_load else 0, []).append(node)
        for alike in groups.values():
            typical = (median_low if is_time else median_high)(node[key] for node in alike)
            slow += [
                {"host": node["host"], "figure": key, "value": node[key], "typical": typical}
                for node in alike
                if (typical / node[key] if is_time else node[key] / typical) < 1 - figure.tolerance
            ]
    return slow
