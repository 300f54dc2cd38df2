"""IPM's XML profile. A full one can hold gigabytes, so no tree of it is built."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any
from xml.parsers import expat

from aircask.formats.log import Log, Profile, add_up

_ROOT = re.compile(r"<ipm_job_profile[ >]")
SIGNATURES = (_ROOT,)
# IPM writes the command line unescaped, so an & or < in it would spoil the XML.
_COMMAND_LINE = re.compile(r"<cmdline [^\n]{0,9999}?(?:</cmdline>|\Z)")

# Seconds, by ("call", name), ("size", bytes) or ("mean size", bytes).
_Sums = dict[tuple[str, Any], float]


class _Handler:
    def __init__(self) -> None:
        self.job: _Sums = {}
        self.task: _Sums = defaultdict(float)  # it counts once the task has ended
        self.times: dict[int, tuple[float, float]] = {}  # wall and MPI seconds by rank
        self.hosts: set[str] = set()
        self.latest: dict[str, dict[str, str]] = {}  # in this task: each tag's attributes
        self.text = ""
        self.regions = 0
        self.ended = False

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "task":
            self.latest, self.task = {}, defaultdict(float)
        elif tag == "region":
            self.regions += 1
        self.latest[tag], self.text = attributes, ""

    def characters(self, text: str) -> None:
        self.text = (self.text + text).lstrip()[:256]

    def end(self, tag: str) -> None:
        own = self.latest.get(tag, {})
        if tag == "hent" and own["call"].startswith("MPI_"):
            self.task["size", _bucket(_number(own["bytes"]))] += _number(self.text)
        elif tag == "func" and self.regions == 1 and own["name"].startswith("MPI_"):
            seconds, count = _number(self.text), _number(own["count"])
            self.task["call", own["name"]] += seconds
            mean_size = _number(own.get("bytes", "0")) / max(count, 1)
            self.task["mean size", _bucket(mean_size)] += seconds
        elif tag == "region":
            self.regions -= 1
        elif tag == "host":
            self.hosts.add(self.text.strip())
        elif tag == "task":
            perf = self.latest["perf"]  # not <module>, whose time repeats rank 0's
            rank = int(_number(own["mpi_rank"]))
            self.times[rank] = (_number(perf["wtime"]), _number(perf["mtime"]))
            self.job = add_up([self.job, self.task])
        elif tag == "ipm_job_profile":
            self.ended = True


def _number(text: str) -> float:
    """The first of the text's numbers; a hash entry goes on with its least and greatest."""
    number = float(text.strip().partition(" ")[0])
    if not 0 <= number < 1e30:
        raise ValueError(f"{text.strip()!r:.40} is not a time or a count")
    return number


def _bucket(size: float) -> int:
    return 1 << (round(size) - 1).bit_length() if size >= 1 else 0


def read(blocks: Iterable[str]) -> Log:
    handler = _Handler()
    parser = expat.ParserCreate()
    parser.StartElementHandler = handler.start
    parser.CharacterDataHandler = handler.characters
    parser.EndElementHandler = handler.end
    begun = False
    try:
        for block in blocks:
            # Starting at the root also leaves out any DOCTYPE, and so any entity.
            if not begun and (root := _ROOT.search(block)):
                begun, block = True, block[root.start() :]
            if begun:
                parser.Parse(_COMMAND_LINE.sub("", block))
    except (expat.ExpatError, ValueError, KeyError) as error:
        if not handler.ended:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            problem = f"its IPM profile is damaged after {len(handler.times)} ranks"
            raise ValueError(f"{problem}: {cause.partition(': line')[0]}") from None

    found, header = len(handler.times), handler.latest.get("task", {})
    ranks = int(_number(header.get("mpi_size", "0"))) or found
    whole = handler.ended and found == ranks > 0
    profile = _profile(handler) if found else None
    return Log(
        "ipm",
        "completed" if whole else "incomplete",
        "" if whole else f"the profile ends after {found} of {ranks} ranks",
        version=header.get("ipm_version"),
        ranks=ranks or None,
        nodes=len(handler.hosts) or None if whole else None,
        wall_seconds=max(profile.rank_wall_seconds) if profile else None,
        components=profile.seconds_by_call if profile else {},
        profile=profile,
    )


def _profile(handler: _Handler) -> Profile:
    wall, mpi = zip(*(handler.times[rank] for rank in sorted(handler.times)), strict=True)
    means: dict[str, dict[Any, float]] = defaultdict(dict)
    for (kind, key), seconds in handler.job.items():
        if seconds:
            means[kind][key] = seconds / len(wall)
    is_terse = all(kind != "size" for kind, _ in handler.job)
    calls = sorted(means["call"].items(), key=lambda call: -call[1])
    sizes = sorted(means["mean size" if is_terse else "size"].items())
    return Profile(wall, mpi, dict(calls), dict(sizes), sizes_are_means=is_terse)
