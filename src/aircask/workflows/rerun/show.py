"""A rerun's plan for the person who must agree to it. A stranger's text cannot hide anything."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from aircask.base.words import counted, printable
from aircask.formats.view import ORIGINALS
from aircask.workflows.rerun.plan import Rerun
from aircask.workflows.rerun.tree import Copy, Link

SCRIPTS = (".sh", ".bash", ".csh", ".tcsh", ".py")
EFFECTS = {
    "none": "does not change the numbers",
    "roundoff": "can change the last digits",
    "any": "can change the numbers",
}


def plan_as_text(rerun: Rerun) -> str:
    """The longest part comes first, so that what matters most stays on the screen."""
    parts = (_scripts, _files, _start, _differences, _checks)
    texts = ("\n".join(printable(line, keep="\t") for line in part(rerun)) for part in parts)
    return "\n\n".join(filter(None, texts))


def _scripts(rerun: Rerun) -> Iterator[str]:
    named = {one.job.script.name for one in rerun.starts.values() if one.job.script}
    for place, text in rerun.texts.items():
        is_script = place.name in named or place.suffix in SCRIPTS or text.startswith("#!")
        if place == rerun.start or not is_script:
            continue
        yield f"The script {place}, without its comments:"
        before = ""
        for line in text.split("\n"):
            # After an open quote or a backslash, a # starts no comment.
            is_comment = line.lstrip().startswith("#") and not set(line) & set("`$\"';")
            is_plain = line.replace("\t", "").isprintable() and not before.endswith("\\")
            if line.strip() and not (is_comment and is_plain):
                yield f"  | {line}"
            before = line


def _files(rerun: Rerun) -> Iterator[str]:
    tree = rerun.tree
    yield f"It writes in {tree.top}:"
    yield from (f"  {place.relative_to(tree.top)}" for place in rerun.texts)
    folders: Counter[tuple[str, str, Path]] = Counter()
    for place, leaf in tree.leaves.items():
        if isinstance(leaf, Copy):
            folders["copies of", "from", leaf.source.parent] += 1
        elif isinstance(leaf, Link) and ORIGINALS not in str(place):
            if leaf.source.is_dir() and tree.top in (place.parent, place.parent.parent):
                yield f"  {place.relative_to(tree.top)}, a link to {leaf.source}"
            else:
                folders["links to", "in", leaf.source.parent] += 1
    for (what, word, folder), number in folders.items():
        yield f"  {what} {counted(number, 'file')} {word} {folder}"
    yield "The run finds these at the recorded paths:"
    for name, place in rerun.view.folders.items():
        yield f"  {place} at {name}"


def _start(rerun: Rerun) -> Iterator[str]:
    texts = rerun.texts
    for file in rerun.starts:
        yield f"It {'submits' if rerun.is_queued else 'runs'} {file.name}:"
        yield from (f"  | {line}" for line in texts[file].rstrip("\n").split("\n"))
    if rerun.record.model != "command":
        yield "Its scripts run as you, outside the container, and may source any file above."


def _differences(rerun: Rerun) -> Iterator[str]:
    if not rerun.differences:
        lacks = " It lacks what is named below." * bool(rerun.record.files.left_out)
        yield f"Nothing that the record holds differs from the recorded run.{lacks}"
    else:
        yield "What differs from the recorded run:"
    for one in rerun.differences:
        yield f"  {one.name}: {one.before} -> {one.after} ({EFFECTS[one.effect]})"
    if rerun.is_queued:
        yield f"Nodes with other CPUs or another fabric {EFFECTS['roundoff']}."


def _checks(rerun: Rerun) -> Iterator[str]:
    for check in rerun.checks:
        yield f"{check.status:4}  {check.name}: {check.sentence}"
