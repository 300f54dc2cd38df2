"""The binds that keep the ranks from writing somewhere, by whatever name they reach it."""

import os
from pathlib import Path

from aircask.formats.options import LaunchOptions
from aircask.formats.view import MEMORY, SCRATCH
from aircask.host.sysfs import file_systems
from aircask.plan.facts import Facts
from aircask.plan.parts import Bind, bindable_top, mount_point


def with_read_only(binds: tuple[Bind, ...], asked: LaunchOptions, facts: Facts) -> tuple[Bind, ...]:
    if not asked.read_only:
        return binds
    home = Path(facts.environ.get("HOME") or "/")
    homes = [home] if bindable_top(home) else []
    temporary = (*SCRATCH, MEMORY, facts.workdir / facts.environ.get("TMPDIR", ""))
    usual = (facts.workdir, *temporary, *(one / ".cache" for one in homes))
    # Of two rules for one path the later counts, and of nested ones the innermost.
    rules = dict.fromkeys(_real(*usual), False)
    rules |= dict.fromkeys(_real(*asked.read_only), True)
    rules |= dict.fromkeys(_real(*asked.writable), False)

    def is_closed(real: Path) -> bool:
        return next((rules[one] for one in (real, *real.parents) if one in rules), False)

    # A read-only mount leaves those below it as they are, as /gpfs does /gpfs/scratch.
    used = _real(*facts.folders, *homes)
    mounts = {folder for one in used for folder in (one, *one.parents)} & file_systems().keys()
    places = {one for one in (*rules, *mounts) if is_closed(one) or is_closed(one.parent)}

    # Through links, the container can have one folder of the host under several names.
    tops = (*SCRATCH, MEMORY, *homes, *(Path(bind.target) for bind in binds))
    sources = {mount_point(top): top.resolve() for top in tops}
    closed = {name: real for name, real in sources.items() if is_closed(real)}
    added = closed | {
        name / place.relative_to(real): place
        for name, real in sources.items()
        for place in places
        if place.is_relative_to(real)
    }
    kept = (bind for bind in binds if mount_point(Path(bind.target)) not in added)
    in_order = sorted(added.items())  # Apptainer mounts them one over the other
    return (*kept, *(_bind(real, name, is_closed(real)) for name, real in in_order))


def _real(*paths: Path) -> list[Path]:
    return [path.resolve() for path in paths if os.path.exists(path)]  # noqa: PTH110


def _bind(real: Path, name: Path, is_closed: bool) -> Bind:
    reason = "read-only, as asked" if is_closed else "stays writable"
    return Bind(str(real), str(name), reason, read_only=is_closed)
