"""What the spack stack builds with: Spack at its pinned commits, a lock and a build cache."""

import hashlib
import json
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aircask.base.errors import AircaskError, InputError
from aircask.base.paths import cache_dir, replacing, shipped
from aircask.base.processes import LONG_SECONDS, ask, last_line, output_of
from aircask.base.toml import read_toml
from aircask.formats.options import MPI_NAMES
from aircask.image.build.engine import administrator_installs
from aircask.image.build.recipe import read_recipe
from aircask.image.build.request import Request
from aircask.image.progress import Progress

OCI_URL = re.compile(r"oci(\+http)?://[\w.-]+(:\d+)?(/[a-z0-9][a-z0-9._-]*)+")
# The folders that a build reads.
WANTED = {"spack": ("bin", "etc", "lib", "share"), "spack-packages": ("repos",)}

STAMP = "aircask-recipes-sha256"  # in the lock's `_meta`, where Spack ignores it
# A site's folder with only these leaves the lock in force.
LEAVES_THE_SOLVE_ALONE = {"mirrors.yaml", "config.yaml"}


def pins() -> dict[str, dict[str, str]]:
    return read_toml(shipped("recipes") / "spack.toml")


def verify_checkout(name: str, checkout: Path) -> None:
    commit = pins()[name]["commit"]
    done = ask([*_git(checkout), "cat-file", "-e", f"{commit}^{{commit}}"])
    if done.returncode:
        raise InputError(
            f"{checkout} lacks commit {commit} of {name} (git: {last_line(done)})",
            f"In a clone of it, run: git fetch {pins()[name]['url']} {commit}",
        )


def archive(name: str, checkout: Path | None, scratch: Path, progress: Progress) -> Path:
    """The pinned commit's files. Whatever else is in a local checkout stays out of the build."""
    url, commit = pins()[name]["url"], pins()[name]["commit"]
    kept = cache_dir() / "spack" / f"{name}-{commit}.tar.gz"
    if kept.exists():
        return kept
    git = _git(checkout or scratch / name)
    if checkout is None:
        ask(["git", "init", "--bare", scratch / name])
        progress.say(f"fetching {name} {commit[:10]}")
        fetch = [*git, "fetch", "--depth=1", url, commit]
        fix = f"Name a local clone with --{name}, or build with --stack debian."
        output_of(fetch, f"cannot fetch {url}", fix, seconds=LONG_SECONDS)
    kept.parent.mkdir(parents=True, exist_ok=True)
    with replacing(kept) as partial:
        command = ["archive", "--format=tar.gz", "-1", f"--output={partial}", commit]
        progress.run(f"copying {name}", [*git, *command, *WANTED[name]])
    return kept


def _git(repository: Path) -> list[str | Path]:
    if not shutil.which("git"):
        raise AircaskError(
            "the spack stack needs git, which is not on the PATH", administrator_installs("git")
        )
    return ["git", "-c", f"safe.directory={repository}", "-C", repository]


class Lock:
    """One of an image's locks. What it is for is read from it, and not from its name."""

    def __init__(self, file: Path) -> None:
        self.file, self.document = file, json.loads(file.read_text())
        mpi = next(s for s in self.document["concrete_specs"].values() if s["name"] in MPI_NAMES)
        target = mpi["arch"]["target"]
        self.target: str = target if isinstance(target, str) else target["name"]
        self.mpi: str = mpi["name"]
        major, minor, *_ = mpi["version"].split(".")
        # As a request names the series: None for the usual one, and for another MPI.
        self.openmpi = f"{major}.{minor}" if self.mpi == "openmpi" and major != "5" else None

    def is_for(self, request: Request) -> bool:
        # One that was written with --version or --variant must not pass for the default model.
        roots = [root["spec"] for root in self.document["roots"]]
        return (not request.model or request.name in roots) and (
            (self.target, self.mpi, self.openmpi) == (request.target, request.mpi, request.openmpi)
        )

    def is_current(self, request: Request) -> bool:
        """Spack installs a lock by its hashes. After an edit of a recipe, the build cache would
        go on serving what the old recipe built.
        """
        return bool(self.document["_meta"].get(STAMP) == _digest(request, self.document))


def shipped_locks(name: str) -> list[Lock]:
    return [Lock(file) for file in sorted((shipped("recipes") / name).glob("*.lock"))]


def lock_for(request: Request) -> Lock | None:
    return next((lock for lock in shipped_locks(request.name) if lock.is_for(request)), None)


def reason_to_solve(request: Request) -> str | None:
    """Why none of the recipe's locks answers this request, if none does."""
    if request.lock_only:
        return "a new lock is asked for"
    if not (lock := lock_for(request)):
        mpi = "MPICH" if request.mpi == "mpich" else f"Open MPI {request.openmpi or 5}"
        return f"{request.name} has no lock for {request.target} and {mpi}"
    if not lock.is_current(request):
        return "the recipes have changed since the lock was written"
    if request.added:
        return "the lock lacks what --add names"
    for folder in request.configs:
        if changes := sorted({f.name for f in folder.glob("*.yaml")} - LEAVES_THE_SOLVE_ALONE):
            return f"{folder} has {changes[0]}"
        if read_recipe(folder).spack.specs:
            return f"{folder} adds packages"
    return None


def stamped(request: Request, solved: Path) -> str:
    lock = json.loads(solved.read_text())
    lock["_meta"][STAMP] = _digest(request, lock)
    return json.dumps(lock, separators=(",", ":")) + "\n"


def _digest(request: Request, lock: Any) -> str:
    """Of all that the lock was solved from. Lines that are blank, or a comment, do not count."""
    files = [shipped("recipes") / "spack.toml"]
    for folder in request.folders:
        files += sorted(folder.glob("*.yaml"))
    packages = shipped("recipes") / "spack_repo/aircask/packages"
    ours = {s["name"] for s in lock["concrete_specs"].values() if s["namespace"] == "aircask"}
    for name in sorted(ours):
        files += (packages / name.replace("-", "_")).glob("package.py")
    lines = (line for file in files for line in file.read_bytes().splitlines())
    meant = (line for line in lines if line.strip() and not line.strip().startswith(b"#"))
    return hashlib.sha256(b"\n".join(meant)).hexdigest()


@dataclass(frozen=True)
class BuildCache:
    """Every package goes into the folder as soon as it is built, and to the registry if any."""

    folder: Path
    registry: str | None = None
    login: tuple[str, str] | None = None

    def mounts(self, scratch: Path) -> dict[Path, str]:
        self.folder.mkdir(parents=True, exist_ok=True)
        mounts = {self.folder: "/build/cache"}
        if self.login:  # as a mount, so that it is in no layer and on no command line
            (scratch / "secrets").mkdir()
            (scratch / "secrets/registry").write_text("\n".join(self.login) + "\n")
            mounts[scratch / "secrets"] = "/build/secrets"
        return mounts


def read_build_cache(choice: str | None) -> BuildCache:
    usual = cache_dir() / "spack" / "binaries"
    if choice is None:
        return BuildCache(usual)
    if "://" not in choice:
        folder = Path(choice).expanduser().absolute()
        if folder.exists() and not folder.is_dir():
            raise InputError(f"the build cache {folder} is not a folder")
        if ":" in str(folder):
            raise InputError(f"container engines cannot mount {folder}: its name has a colon")
        return BuildCache(folder)
    if not OCI_URL.fullmatch(choice):
        raise InputError(
            "--build-cache is neither a folder nor a repository in a registry",
            "Write oci://HOST/NAME, with no tag and no login.",
        )
    user, password = (os.environ.get(f"AIRCASK_CACHE_{part}") for part in ("USER", "PASSWORD"))
    if bool(user) != bool(password):
        raise InputError("only one of AIRCASK_CACHE_USER and AIRCASK_CACHE_PASSWORD is set")
    return BuildCache(usual, choice, (user, password) if user and password else None)
