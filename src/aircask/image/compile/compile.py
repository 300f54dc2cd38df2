"""A compile from end to end."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from aircask.base.checksums import file_sha256
from aircask.base.errors import AircaskError, InputError
from aircask.base.output import say
from aircask.base.paths import cache_dir, check_output, replacing, shipped
from aircask.base.processes import LONG_SECONDS, ask
from aircask.base.words import rounded_size, some
from aircask.formats.version import refuse_newer
from aircask.image import sif
from aircask.image.build.context import source_files
from aircask.image.build.model_choice import ModelChoice
from aircask.image.build.recipe import read_recipe
from aircask.image.compile.folder import LOG, build_folder
from aircask.image.compile.history import read_history
from aircask.image.compile.watch import Watch
from aircask.image.inside import RUNTIME_FAILURE, Mount, contained
from aircask.image.progress import follow
from aircask.image.reading import Image
from aircask.image.runtime import read_runtime, without_runtime_settings

# In the SDK, as containers/sdk/places.py has them.
ORIGINAL, TOP = Path("/original"), Path("/compiled")
RUN = "/opt/aircask/sdk/run"
MOST_JOBS = 16  # unless asked for more: a login node is shared, and each may take a gigabyte
CMAKE_OPTION = re.compile(r"([A-Za-z_][\w.+-]*(?::[A-Z]+)?)=(.*)", re.ASCII)


@dataclass
class Compile:
    """Its fields are the options of `aircask compile`."""

    sdk: Image
    tree: Path
    output: Path
    debug: bool = False
    variants: Sequence[str] = ()
    defines: Sequence[str] = ()
    jobs: int | None = None
    build_dir: Path | None = None
    clean: bool = False

    def __post_init__(self) -> None:
        self._manifest = self.sdk.manifest.document
        if "sdk" not in self._manifest:
            raise InputError(
                f"{self.sdk.path} has no compilers",
                f"Make an SDK with `aircask build {self.sdk.manifest.name} --sdk`.",
            )
        refuse_newer(self._manifest["sdk"]["format"], f"the SDK {self.sdk.path}")
        if self.output.exists() and self.output.samefile(self.sdk.path):
            raise InputError(f"-o names the SDK itself, {self.output}", "Give another name.")
        check_output(self.output, "an image", sif.MAGIC)
        self._model = self._model_choice()
        self._cmake_options = _cmake_options(self.defines)

    def _model_choice(self) -> ModelChoice | None:
        name = self.sdk.manifest.name
        if recipe := read_recipe(shipped("recipes") / name).model:
            asked = [*self.variants, *["debug=on"] * self.debug]
            choice = ModelChoice(name, recipe, asked, self.tree, ())
            # What is not asked for stays as the SDK was built.
            choice.variants = self._manifest["model"]["variants"] | choice.variants
            self.debug = bool(choice.variants.get("debug"))
            return choice
        if self.variants:
            raise InputError(f"{name} holds no model, so it has no variants", "Use -D NAME=VALUE.")
        if not (self.tree / "CMakeLists.txt").is_file():
            raise InputError(
                f"{self.tree} has no CMakeLists.txt",
                "Name the top of a CMake project. A model needs its own SDK, and "
                "`aircask shell` serves for any other way of building.",
            )
        return None

    def run(self) -> dict[str, object]:
        """Returns what `--json` says."""
        choices = {
            "version": self._model and self._model.version,
            "variants": self._model.variants if self._model else {},
            "debug": self.debug,
            "cmake_options": self._cmake_options,
            "sdk_sha256": self.sdk.sif_sha256,
        }
        home = (self.build_dir or cache_dir() / "compile").absolute()
        made_from = [self.tree, self.sdk.path]
        leave_out = self._model.recipe.source.leave_out if self._model else ()
        with build_folder(home, self.tree, choices, made_from) as folder:
            files = source_files(self.tree, leave_out)
            (folder / "request.json").write_text(json.dumps(choices | self._request(files)))
            answer = self._compile_in(folder, files)
            try:
                with replacing(self.output, made_from, 0o777) as partial:
                    sif.wrap(folder / "root.squashfs", self.sdk.manifest.architecture, partial)
                    _see_that_it_loads(partial, answer["to_load"])
                    checksum = file_sha256(partial)
            finally:
                (folder / "root.squashfs").unlink(missing_ok=True)
        size = self.output.stat().st_size
        say(f"wrote {self.output} ({rounded_size(size)})")
        return {
            "path": self.output,
            "sif_sha256": checksum,
            "bytes": size,
            "compiled_files": answer["compiled_files"],
            "build_dir": folder,
            "log": folder / LOG,
        }

    def _request(self, files: Sequence[Path]) -> dict[str, object]:
        members = [path.relative_to(self.tree).as_posix() for path in files]
        commits = {one["name"]: one.get("source_commit") for one in self._manifest["packages"]}
        history = read_history(self.tree, members, commits.get(self.sdk.manifest.name))
        if history.no_diff_since and (self.tree / ".git").exists():
            say(f"the image gets the tree's checksum but no diff, since {history.no_diff_since}")
        return {
            "path": str(self.tree),
            "members": members,
            "clean": self.clean,
            "jobs": self.jobs or min(len(os.sched_getaffinity(0)), MOST_JOBS),
            "history": asdict(history),
        }

    def _compile_in(self, folder: Path, files: Sequence[Path]) -> Any:
        (folder / "tmp").mkdir(exist_ok=True)  # the container's own /tmp holds 64 MB
        mounts = [Mount(self.tree, ORIGINAL, read_only=True), Mount(folder, TOP)]
        command = contained(self.sdk.path, [f"TMPDIR={TOP}/tmp", RUN, "sdk"], mounts, TOP)
        watch = Watch(self.tree, self._cmake_options)
        status = follow(command, folder / LOG, watch.take, env=without_runtime_settings())
        if status == RUNTIME_FAILURE:
            raise read_runtime().explain_failure(self.sdk.path, (folder / LOG).read_text())
        if status:
            ends = {link: Path(os.path.realpath(link)) for link in files if link.is_symlink()}
            if out := [link for link, end in ends.items() if not end.is_relative_to(self.tree)]:
                say(f"links that lead out of the tree cannot be followed: {some(out, 3)}")
            raise watch.failure(folder / LOG)
        return json.loads((folder / "answer.json").read_text())


def _cmake_options(texts: Sequence[str]) -> dict[str, str]:
    options: dict[str, str] = {}
    for text in texts:
        if not (match := CMAKE_OPTION.fullmatch(text.strip())):
            raise InputError(f"-D {text!r} is not one of CMake's options", "Write -D NAME=VALUE.")
        if options.setdefault(match[1], match[2]) != match[2]:
            raise InputError(f"-D gives {match[1]} two values", "Leave one out.")
        if match[1].partition(":")[0] == "CMAKE_INSTALL_PREFIX":
            raise InputError("the programs' place in the image is fixed", f"Leave out -D {text}.")
    return options


def _see_that_it_loads(image: Path, files: Sequence[str]) -> None:
    """In the new image itself, whose libraries may be older than those that the SDK added."""
    if not files:
        return
    script = 'ldd "$@" 2>&1 | grep "not found" || :'
    command = contained(image, ["sh", "-c", script, "sh", *files])
    done = ask(command, env=without_runtime_settings(), seconds=LONG_SECONDS)
    if faults := sorted(set(map(str.strip, done.stdout.splitlines()))):
        raise AircaskError(
            f"the new programs would not load: {some(faults, 3)}",
            "Build the SDK again, with `--sdk-add` for each library that the project needs.",
        )
    if done.returncode:
        raise read_runtime().explain_failure(image, done.stderr)
