"""A sensitivity case: DESID multiplies one emission stream in one region."""

import re
from pathlib import Path
from typing import NamedTuple

from aircask.base.errors import AircaskError, InputError
from aircask.models.cmaq.csh.syntax import encoded, read_script
from aircask.models.cmaq.day import Day

# A logical name of our own, so that CMAQ_MASKS keeps what the stock regions need.
MASKS = "STATE_MASKS"
EVERYWHERE, ALL = "EVERYWHERE", "ALL"  # DESID's own words
RULES, REGIONS = "DESID_CHEM_CTRL_NML", "DESID_CTRL_NML"
OF_5_3 = "EMISSCTRL_NML"  # one file for both


class Scaling(NamedTuple):
    region: str
    stream: str
    factor: float


def read_scaling(text: str) -> Scaling:
    form = r"(\w{1,16}):(\w{1,32}):([0-9]{1,4}\.?[0-9]*|\.[0-9]+)"
    if not (parts := re.fullmatch(form, text.strip(), re.ASCII)):
        raise InputError(f"{text!r:.60} is not REGION:STREAM:FACTOR, such as NY:PT_EGU:0.75")
    return Scaling(parts[1].upper(), parts[2].upper(), float(parts[3]))


def is_defined(region: str, day: Day) -> bool:
    text = re.sub(r"!.*", "", read_script(_file(day, REGIONS)))
    rows = _rows(text, "Desid_Reg_nml|RGN_NML")
    labels = re.findall(r"""['"]([^'"\n]*)['"]""", rows[1] if rows else "")[::3]
    return region in (EVERYWHERE, *(label.strip().upper() for label in labels))


def apply_scaling(scaling: Scaling, day: Day, masks: str = MASKS) -> None:
    """Edits the namelists that the day reads. `masks` is the logical name of the region's file."""
    labels = [day.value(name) for name in day.environment if "_EMIS_LAB_" in name]
    if scaling.stream not in (ALL, *map(str.upper, labels)):  # the model would pass over it
        raise InputError(
            f"this run has no emission stream {scaling.stream}", f"It has {', '.join(labels)}."
        )
    region, stream = f"'{scaling.region}'", f"'{scaling.stream}'"
    rule = f"{region}, {stream}, 'ALL', 'ALL', 'ALL', {scaling.factor:f}, 'UNIT', 'm',"
    _append(day, RULES, "Desid_Rules_nml|EM_NML", rule)
    if not is_defined(scaling.region, day):
        _append(day, REGIONS, "Desid_Reg_nml|RGN_NML", f"{region}, '{masks}', {region},")


def _file(day: Day, variable: str) -> Path:
    path = Path(day.file(variable) or day.file(OF_5_3) or "")
    if not path.is_file():
        raise InputError(f"the script's {variable} names no file that a rule could be added to")
    return path


def _rows(text: str, array: str) -> re.Match[str] | None:
    """Up to the end of the array's group, which may be on the line of its last row."""
    piece = r"""!.*|'[^'\n]*'|"[^"\n]*"|(?!&end)[^/]"""
    return re.search(rf"(?im)^[ \t]*(?:{array})[ \t]*=((?>{piece})*+)(?=/|&end)", text)


def _append(day: Day, variable: str, array: str, row: str) -> None:
    """As the array's last row, because a rule acts on those before it."""
    text = read_script(path := _file(day, variable))
    if not (rows := _rows(text, array)):
        raise AircaskError(
            f"the file of {variable} has no {array.partition('|')[0]} to add to",
            "Leave --scale out, and edit the namelists yourself.",
        )
    before = text[: rows.end()].rstrip(" \t").removesuffix("\n")
    after = text[len(before) :].removeprefix("\n")
    path.write_bytes(encoded(f"{before}\n   {row}\n{after}"))
