"""The binds that keep the ranks from writing somewhere, by whatever name they reach it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from aircask.formats.view import MEMORY, SCRATCH
from aircask.plan.facts import Facts
from aircask.plan.parts import Bind, mount_point


def with_read_only(
    binds: tuple[Bind, ...], paths: Sequence[Path], facts: Facts
) -> tuple[Bind, ...]:
    """The working directory and TMPDIR stay writable where they lie inside one of `paths`."""
    if not paths:
        return binds
    # Through links, the container can have one folder of the host under several of these.
    own = (*SCRATCH, MEMORY, Path(facts.environ.get("HOME") or MEMORY))  # the runtime's binds
    shown = {mount_point(top) for top in (*own, *(Path(bind.target) for bind in binds))}
    closed = {path.resolve() for path in paths}
    wanted = (facts.workdir, facts.workdir / facts.environ.get("TMPDIR", ""))
    opened = {one for one in map(Path.resolve, wanted) if closed & set(one.parents)} - closed

    def names_of(real: Path) -> Iterator[tuple[Path, Path]]:
        for top in shown:
            if real.is_relative_to(source := top.resolve()):
                yield top / real.relative_to(source), real
            elif source.is_relative_to(real):
                yield top, source

    added = {}
    for real in sorted(closed | opened):  # an inner one overrules
        reason = "read-only, as asked" if real in closed else "the ranks write there"
        for name, source in names_of(real):
            added[name] = Bind(str(source), str(name), reason, read_only=real in closed)
    kept = (bind for bind in binds if mount_point(Path(bind.target)) not in added)
    return (*kept, *(added[name] for name in sorted(added)))  # Apptainer mounts in this order
