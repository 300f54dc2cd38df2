"""A build from end to end."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from aircask.base.access import make_folder
from aircask.base.checksums import file_sha256
from aircask.base.errors import AircaskError, InputError
from aircask.base.locks import lock
from aircask.base.paths import cache_dir, check_output, replacing
from aircask.base.processes import LONG_SECONDS, ask, last_line
from aircask.base.words import rounded_size
from aircask.image import sif
from aircask.image.build import spack
from aircask.image.build.context import lay_out, lay_out_spack, put, settle_modes
from aircask.image.build.engine import Engine, Mounts, find_engine
from aircask.image.build.request import Request
from aircask.image.progress import Progress
from aircask.image.runtime import find_apptainer

SUITE = "trixie"
REGISTRY_BASE = f"docker.io/library/debian:{SUITE}-slim"
BOOTSTRAPPED_BASE = f"localhost/aircask-base:{SUITE}"
BOOTSTRAP_OPTIONS = (
    "--variant=minbase",
    "--dpkgopt=force-unsafe-io",
    *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "locale", "man")),
    "--dpkgopt=path-include=/usr/share/doc/*/copyright",
    # These two are copied from the build host.
    '--customize-hook=rm -f "$1/etc/resolv.conf" "$1/etc/hostname"',
    "--skip=output/dev",
)


def build_image(request: Request) -> dict[str, object]:
    """Or write its lock. Returns what `--json` says."""
    path, cache = request.path, spack.read_build_cache(request.build_cache)
    result = {"name": request.name, "stack": request.stack, "target": request.target, "path": path}
    if request.lock_only:
        _check_lockable(request)
        check_output(path, "a lock", b"spack-lockfile")
    else:
        check_output(path, "an image", sif.MAGIC)
        find_apptainer()
    checkouts = {"spack": request.spack, "spack-packages": request.spack_packages}
    for name, checkout in checkouts.items():
        if request.stack == "spack" and checkout:
            spack.verify_checkout(name, checkout)
    engine = find_engine(request.engine)
    home = cache_dir() / "build" / f"{request.name}-{request.label}-{engine.name}"
    make_folder(home, request.own_files)
    progress = Progress(home / "build.log")
    with progress.log.open("a") as log, TemporaryDirectory(prefix="aircask-build-") as scratch:
        # Builds of one kind share a log and a kept SIF, so they take turns.
        lock(log, lambda: progress.say("waiting for another build of the same image"))
        log.truncate(0)
        shop = _Workshop(request, cache, engine, progress, Path(scratch))
        shop.prepare(checkouts)
        if request.lock_only:
            shop.write_lock()
        else:
            result |= shop.write_image()
    return result


def _check_lockable(request: Request) -> None:
    if request.stack != "spack":
        raise InputError("the debian stack has no lock", "Leave out --lock-only or --stack.")
    if request.model and request.model.changes_code:
        raise InputError("a lock cannot hold your own code", "Leave out --source and --patch.")
    if request.sdk:
        raise InputError("an SDK has its image's lock", "Leave out --sdk.")
    if request.efa_installer:
        raise InputError("the EFA installer is no part of a lock", "Leave out --efa-installer.")


@dataclass
class _Workshop:
    """An engine, and a context for it in a scratch folder."""

    request: Request
    cache: spack.BuildCache
    engine: Engine
    progress: Progress
    scratch: Path
    mounts: Mounts = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.context = self.scratch / "context"
        self.tag = f"localhost/aircask-{self.request.name}:{self.request.label}"
        self.arguments = {"STACK": self.request.stack, "TARGET_FLAGS": self.request.target_flags}

    def prepare(self, checkouts: Mapping[str, Path | None]) -> None:
        about_spack = self._prepare_spack(checkouts) if self.request.stack == "spack" else {}
        base = prepare_base(self.engine, self.request.base, self.scratch, self.progress)
        self.arguments["BASE"] = base
        about = {"base": base, "engine": self.engine.name, **about_spack}
        lay_out(self.context, self.request, about)
        settle_modes(self.context)

    def _prepare_spack(self, checkouts: Mapping[str, Path | None]) -> dict[str, object]:
        """Returns what the manifest says of it."""
        archives = {
            name: spack.archive(name, checkout, self.scratch, self.progress)
            for name, checkout in checkouts.items()
        }
        if reason := spack.reason_to_solve(self.request):
            self.progress.say(f"Spack will solve afresh, since {reason}")
        lay_out_spack(self.context, self.request, self.cache, archives)
        self.mounts = self.cache.mounts(self.scratch)
        return {
            "spack_commits": {name: pin["commit"] for name, pin in spack.pins().items()},
            "spack_configs": [config.name for config in self.request.configs],
            "locked": reason is None,
        }

    def write_lock(self) -> None:
        """Solve where the packages would be built, since a lock records that system's externals."""
        solved = self.scratch / "out"
        solved.mkdir()
        self.run_install("writing the lock", "lock", {solved: "/build/out"})
        with replacing(self.request.path, self.request.own_files) as partial:
            partial.write_text(spack.stamped(self.request, solved / "spack.lock"))

    def write_image(self) -> dict[str, object]:
        request = self.request
        if request.stack == "spack" and not self.engine.mounts_while_building:
            self.run_install("filling the build cache", "fill", {})
            put(self.context / "cache", self.cache.folder)
        stage = "sdk" if request.sdk else "image"
        kept = self.sif_of(self.build(f"building {self.tag}", self.tag, stage))
        with replacing(request.path, request.own_files, 0o777) as partial:
            shutil.copyfile(kept, partial)
        size = request.path.stat().st_size
        self.progress.say(f"wrote {request.path} ({rounded_size(size)})")
        return {
            "sif_sha256": file_sha256(request.path),
            "bytes": size,
            "oci_image": self.tag,
            "engine": self.engine.name,
            "log": self.progress.log,
        }

    def build(self, what: str, tag: str, stage: str) -> str:
        """Returns the image's id, since its tag may move to another build's."""
        command = self.engine.build(self.context, tag, self.mounts, stage, **self.arguments)
        self.progress.run(f"{what} with {self.engine.name}", command)
        return self.context.with_suffix(".id").read_text().strip().removeprefix("sha256:")

    def run_install(self, what: str, mode: str, mounts: Mounts) -> None:
        """Run the stack's script for the sake of what it writes to the mounts."""
        sources = self.build("preparing Spack", f"{self.tag}-sources", stage="sources")
        step, mounts = f"/build/stack/install {mode}", {**self.mounts, **mounts}
        command = self.engine.run(sources, mounts, step, self.scratch / mode, f"{self.tag}-{mode}")
        self.progress.run(what, command)

    def sif_of(self, image: str) -> Path:
        """The latest is kept beside the log, as packing is most of a rebuild."""
        kept = self.progress.log.with_name(f"{image}.sif")
        if kept.exists():
            return kept
        export = self.engine.save(image, self.scratch / "image.tar")
        self.progress.run("exporting the image", export)
        self.progress.say("packing the SIF file")
        packed = self.scratch / "image.sif"  # where no build on another node can remove it
        sif.pack("docker-archive:image.tar", packed, cwd=self.scratch)
        for earlier in set(kept.parent.glob("*.sif")) - {kept}:
            earlier.unlink(missing_ok=True)
        with replacing(kept) as partial:
            shutil.copyfile(packed, partial)
        return packed


def prepare_base(engine: Engine, choice: str, scratch: Path, progress: Progress) -> str:
    """Bring the Debian to build on into the engine's storage, and return its reference."""
    if choice != "bootstrap":
        reference = REGISTRY_BASE if choice == "auto" else choice
        if engine.has(reference):
            return reference
        progress.say(f"pulling {reference}")
        done = ask(engine.pull(reference), seconds=LONG_SECONDS)
        if done.returncode == 0:
            return reference
        if choice != "auto":
            raise AircaskError(
                f"cannot pull {reference}: {last_line(done)}",
                "Check the name and your login, or use --base bootstrap.",
            )
        progress.say(f"no base image from the registry: {last_line(done)}")
    if not engine.has(BOOTSTRAPPED_BASE):
        steps = engine.bootstrap(SUITE, BOOTSTRAP_OPTIONS, BOOTSTRAPPED_BASE, scratch / "base")
        for what, command in steps.items():
            progress.run(what, command)
    return BOOTSTRAPPED_BASE
