"""Carry out the stages that a target needs. A layer is the result of some COPY and one RUN."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

from aircask.base.errors import AircaskError
from aircask.image.build.alone import layers
from aircask.image.build.alone.containerfile import Copy, Run, Stage, read_stages
from aircask.image.build.alone.sandbox import OWN, Sandbox, open_sandbox
from aircask.image.build.alone.store import Image, LayerLost, Store

Layers = tuple[str, ...]

TRIES = 3
# The folder's content, without the folder's own mode. /bin, for one, stays a link.
COPY_FOLDER = """mkdir -p {to}
find {source} -mindepth 1 -maxdepth 1 -printf '%P\\0' |
    tar -C {source} --null -T - -c | tar -C {to} --keep-directory-symlink --no-same-owner -xp"""
COPY_FILE = """mkdir -p {folder}
cp --remove-destination --preserve=mode,timestamps {source} {to}"""


def build(
    store: Store,
    context: str,
    tag: str,
    stage: str,
    mounts: Mapping[str, str],
    arguments: Mapping[str, str],
) -> None:
    stages = read_stages(Path(context, "Containerfile").read_text(), arguments)
    target = stages[stage or next(reversed(stages))]
    for left in reversed(range(TRIES)):
        try:
            with open_sandbox() as sandbox:
                image = Builder(store, sandbox, Path(context), stages, mounts).build(target)
            break
        except LayerLost as error:
            if not left:
                raise
            print(f"{error.message}, so its step is done again")
    store.name(image, tag)
    store.make_room()
    Path(f"{context}.id").write_text(image.id)


@dataclass
class Builder:
    store: Store
    sandbox: Sandbox
    context: Path
    stages: Mapping[str, Stage]
    mounts: Mapping[str, str]  # what is seen at each path inside
    _built: dict[Stage | str, Image] = field(default_factory=dict)
    # Layers unpacked in the scratch folder. Only a step that must be done needs any.
    _trees: dict[Layers, Path] = field(default_factory=dict)

    def build(self, stage: Stage | str) -> Image:
        """A name is looked up once, since another build may give it to a newer base."""
        if stage not in self._built:
            image = self.store.needed(stage) if isinstance(stage, str) else self._build_stage(stage)
            self._built[stage] = image
        return self._built[stage]

    def _take_tree(self, wanted: Layers) -> Path:
        """One that the caller may change, and then puts back."""
        held = max((own for own in self._trees if wanted[: len(own)] == own), key=len, default=())
        root = self._trees.pop(held, None) or self.sandbox.new_tree()
        for layer in wanted[len(held) :]:
            with self.store.reading(layer) as file:
                layers.apply(file, root)
        return root

    def _build_stage(self, stage: Stage) -> Image:
        parent = self.build(stage.parent)
        for action in stage.actions:  # first, so that the steps are reported in the file's order
            if isinstance(action, Copy) and action.stage:
                self.build(self.stages[action.stage])
        held, done = parent.layers, 0
        for copies, run in _steps(stage.actions):
            for action in filter(None, [*copies, run]):
                done += 1
                print(f"STEP {done}/{len(stage.actions)}: {action}")
            variables = parent.environment | dict(run.variables) if run else {}
            sources = [[str(copy), self._checksums(copy)] for copy in copies]
            question = ["step", held, sources, run and run.command, variables]
            layer = self.store.recall(question)
            if layer and self.store.has_layer(layer):
                print(f"--> kept from an earlier build: {layer[:12]}")
            else:
                layer = self._carry_out(held, copies, run, variables)
                self.store.remember(question, layer)
            held = (*held, layer)
        return Image(held, parent.environment | stage.environment, parent.start | stage.start)

    def _checksums(self, copy: Copy) -> list[str]:
        """By content, so that a stage that is built again to the same effect changes nothing."""
        if copy.stage is None:
            return [layers.content_sha256(_inside(self.context, each)) for each in copy.sources]
        held = self.build(self.stages[copy.stage]).layers
        question = ["content", held, copy.sources]
        found: list[str] | None = self.store.recall(question)
        if not found:
            root = self._take_tree(held)
            found = [layers.content_sha256(_inside(root, each)) for each in copy.sources]
            self._trees[held] = root
            self.store.remember(question, found)
        return found

    def _carry_out(
        self, held: Layers, copies: Sequence[Copy], run: Run | None, variables: Mapping[str, str]
    ) -> str:
        root = self._take_tree(held)
        before = layers.listing(root)
        if copies:
            self._copy(copies, root)
        if run:
            script = f"exec /bin/sh -c {shlex.quote(run.command)}"
            # Only in stages that have the folder above. The others run `find / -xdev`, which would
            # not stop at a mount from the same disk.
            mounts = {
                inside: Path(outside)
                for inside, outside in self.mounts.items()
                if (root / inside.lstrip("/")).parent.is_dir()
            }
            self.sandbox.run(root, script, str(run), mounts, variables)
        layer = self.store.add_layer(partial(layers.pack_changes, root, before))
        self._trees[*held, layer] = root
        return layer

    def _copy(self, copies: Sequence[Copy], root: Path) -> None:
        """From inside, where the image's links lead to the image's files."""
        stages = {c.stage: self.build(self.stages[c.stage]).layers for c in copies if c.stage}
        trees = {held: self._take_tree(held) for held in dict.fromkeys(stages.values())}
        binds, lines = {}, []
        for copy in copies:
            origin = trees[stages[copy.stage]] if copy.stage else self.context
            seen_at = f"{OWN}-{copy.stage or ''}"
            binds[seen_at] = origin
            for source in copy.sources:
                paths = {
                    "source": f"{seen_at}/{source}",
                    "to": copy.destination,
                    "folder": str(PurePosixPath(f"{copy.destination}x").parent),
                }
                template = COPY_FOLDER if _inside(origin, source).is_dir() else COPY_FILE
                lines.append(template.format_map({k: shlex.quote(v) for k, v in paths.items()}))
        self.sandbox.run(root, "\n".join(lines), "COPY", binds, {})
        self._trees |= trees


def _steps(actions: Sequence[Copy | Run]) -> Iterator[tuple[list[Copy], Run | None]]:
    copies: list[Copy] = []
    for action in actions:
        if isinstance(action, Copy):
            copies.append(action)
        else:
            yield copies, action
            copies = []
    if copies:
        yield copies, None


def _inside(root: Path, source: str) -> Path:
    path = root.resolve() / source.lstrip("/")
    if path.resolve() != path or not path.exists():
        raise AircaskError(f"cannot COPY {source}: it is missing, or a link is on the way to it")
    return path
