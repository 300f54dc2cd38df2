"""extdata.yaml, which MAPL's ExtData2G reads in place of ExtData.rc.

It takes no other year for an absent file. Its samplings say what stands in outside the data's span.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from aircask._errors import InputError
from aircask._models.gchp.extdata import (
    MONTH,
    Export,
    ExtData,
    Row,
    Series,
    finest_span,
    plain_series,
)

NAME = "extdata.yaml"
MAX_SUBCONFIGS = 100
SECTIONS = ("Collections", "Samplings", "Exports", "Derived")
Sections = Mapping[str, dict[str, Any]]

_PERIOD = re.compile(
    r"(-?)P(?:(\d+)Y)?(?:(\d+)M)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)S)?)?"
)


def read_extdata_yaml(rundir: Path, text_of: Callable[[str], str]) -> ExtData:
    sections: Sections = {name: {} for name in SECTIONS}
    names = [NAME]
    for name in names:
        document = _load(rundir / name, text_of(name))
        try:
            names += [str(one) for one in document.get("subconfigs") or ()][:MAX_SUBCONFIGS]
            for section, entries in sections.items():
                entries.update(document.get(section) or {})
        except (AttributeError, TypeError, ValueError):
            fault = f"{rundir / name} does not hold tables named {', '.join(SECTIONS)}"
            raise InputError(fault, "Correct it.") from None
        if len(names) > MAX_SUBCONFIGS:
            fault = f"{rundir / name} leads to more than the limit of {MAX_SUBCONFIGS} subconfigs"
            raise InputError(fault, "See that no file includes itself.")
    exports: dict[str, Export] = {}
    for key, rules in sections["Exports"].items():
        rows = partial(_rows, rules, sections, f"{rundir / NAME}: the export {key:.60}")
        exports |= dict.fromkeys(key.split(";"), Export(_first_template(rules, sections), rows))
    derived = {key: str(rule) for key, rule in sections["Derived"].items()}
    return ExtData(exports, derived, includes=names[1:])


def _load(path: Path, text: str) -> Any:
    """Every value stays text, so that the species NO is not taken for false."""
    try:
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not YAML: {' '.join(str(error).split())}") from None


def _first_template(rules: Any, sections: Sections) -> str:
    try:
        first = rules[0] if isinstance(rules, list) else rules
        return str(sections["Collections"][first["collection"]]["template"])
    except (LookupError, TypeError):
        return ""


def _rows(rules: Any, sections: Sections, place: str) -> list[Row]:
    try:
        if not isinstance(rules, list):
            return _of_rule(rules, sections)
        by_start = {_time(rule["starting"]): rule for rule in rules}
        return [
            replace(row, during=(start, end))
            for start, end in pairwise([*sorted(by_start), datetime.max])
            for row in _of_rule(by_start[start], sections)
        ]
    except KeyError as error:
        raise InputError(f"{place} needs {error}, which is not defined", "Add it.") from None
    except (ValueError, OverflowError) as error:
        raise InputError(f"{place}: {error}", "Correct it.") from None
    except (TypeError, AttributeError):
        raise InputError(f"{place} is not a table of keys and values", "Correct it.") from None


def _of_rule(rule: Mapping[str, Any], sections: Sections) -> list[Row]:
    if "/dev/null" in rule["collection"]:
        return []
    collection, sample = sections["Collections"][rule["collection"]], rule.get("sample", {})
    sample = sections["Samplings"][sample] if isinstance(sample, str) else sample
    template = collection["template"]
    optional = rule.get("fail_on_missing_file", "").casefold() in ("false", "no", "off")
    if not (span := finest_span(template)):
        return [Row(template, optional=optional)]

    series = plain_series(span)
    if "freq" in collection:
        months, rest = _period(collection["freq"])
        if months * MONTH + rest <= timedelta():
            raise ValueError(f"its freq is {collection['freq']}")
        series = Series(series.origin, months, months * MONTH or rest)
    if "ref_time" in collection:
        series = replace(series, origin=_time(collection["ref_time"]))
    how = sample.get("extrapolation", "none")
    times = (how == "clim" and sample.get("source_time")) or collection.get("valid_range")
    first, _, last = (times or "").partition("/")
    months, rest = _period(sample.get("update_frequency", "P"))
    row = Row(
        template,
        series,
        offset=_period(sample.get("update_offset", "P"))[1],
        once=sample.get("update_frequency") == "-",
        interpolated=True,  # or not: it reads the next record all the same
        refresh=months * MONTH + rest or None,
        valid=(_time(first), _time(last)) if times and how != "none" else None,
        cycles=how == "clim",
        optional=optional,
    )
    return [row]


def _time(text: str) -> datetime:
    numbers = re.fullmatch(r"(\d{4})-(\d+)-(\d+)(?:[T ](\d+)(?::(\d+)(?::(\d+))?)?)?", text.strip())
    if not numbers:
        raise ValueError(f"{text!r:.40} is not a time such as 2019-07-01T00:00")
    year, month, day, hour, minute, second = map(int, numbers.groups("0"))
    return datetime(year, month, day, hour, minute, second)


def _period(text: str) -> tuple[int, timedelta]:
    """Its months, and the rest."""
    if not (found := _PERIOD.fullmatch("P" if text == "-" else text.strip())):
        raise ValueError(f"{text!r:.40} is not a period such as P1M or PT1H30M")
    years, months, days, hours, minutes, seconds = map(int, found.groups("0")[1:])
    rest = timedelta(days, hours=hours, minutes=minutes, seconds=seconds)
    return years * 12 + months, -rest if found[1] else rest
