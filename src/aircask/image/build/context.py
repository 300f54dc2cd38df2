"""Lay out the folder that the Containerfile is built in."""

import json
import os
import shutil
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path

import yaml

from aircask.base.checksums import file_sha256
from aircask.base.errors import InputError
from aircask.base.paths import cache_dir, shipped
from aircask.image.build.compiled_fabrics import compile_fabrics
from aircask.image.build.model_choice import NAMESPACE, ModelChoice
from aircask.image.build.request import Request
from aircask.image.build.spack import BuildCache, lock_for, reason_to_solve

REPOSITORY = f"changes/spack_repo/{NAMESPACE}"
LARGEST_TREE = 2 << 30  # GCHP with its submodules is a quarter of this
NEVER_SOURCE = (".git", "*/.git", "*.sif", "*.o", "*.mod")

RECIPE = """\
from pathlib import Path

from spack.package import *
from spack_repo.aircask.packages.{name}.package import {Name} as Stock

HERE = Path(__file__).parent.as_uri()


class {Name}(Stock):
    # Spack hashes this file alone, so it has to change when the stock recipe does.
    stock_recipe = "{stock}"
"""

LITTER = shutil.ignore_patterns("__pycache__", ".git", ".keep", ".spack-env", "*.o", "*.mod")


def lay_out(context: Path, request: Request, build: Mapping[str, object]) -> None:
    """All but Spack's part. `build` goes into the manifest."""
    containers = shipped("containers")
    put(context / "containers", containers)
    put(context / "Containerfile", containers / "Containerfile")
    put(context / "stack/install", containers / request.stack / "install")
    put(context / "hooks", shipped("hooks"))
    compile_fabrics(context / "hooks/fabrics")
    for folder in ("efa", "mpich", "spack", "cache"):
        (context / folder).mkdir(exist_ok=True)
    if (request.stack, request.mpi) == ("debian", "mpich"):
        put(context / "mpich", containers / "mpich")
    if request.efa_installer:
        put(context / "efa", containers / "efa")
        put(context / "efa/apt-install", containers / "steps/apt-install")
        (context / "efa/downloads").mkdir()
        # Where a user may put AWS's files, on a machine that cannot fetch them.
        for file in filter(Path.is_file, cache_dir().glob("efa-installer/aws-efa-installer*")):
            put(context / "efa/downloads" / file.name, file)
    packages = sorted({name for needs in request.needs for name in needs.apt_build})
    put(context / "request/apt.txt", packages)
    put(context / "request/added.txt", list(request.added))
    for_the_sdk = {name for recipe in request.recipes for name in recipe.sdk.apt}
    put(context / "request/sdk.txt", sorted({*packages, *for_the_sdk}))
    sdk_specs = [spec for recipe in request.recipes for spec in recipe.sdk.specs]
    put(context / "request/sdk-specs.txt", sdk_specs)
    put(context / "request/sdk-added.txt", list(request.sdk_added))
    document = _request_document(request, build)
    if model := request.model:
        repository = context / "stack" / REPOSITORY
        document["model"] = {
            **model.recipe.model_dump(include={"parallel", "serial", "threads_variant"}),
            "name": model.name,
            "variants": [*model.recipe.variants],
            "changes": write_repository(model, repository) if model.changes_code else [],
        }
    put(context / "request/request.json", [json.dumps(document)])


def _request_document(request: Request, build: Mapping[str, object]) -> dict[str, object]:
    compiled = ["spack packages"] if request.stack == "spack" else []
    commands = {name for recipe in request.recipes for name in recipe.commands}
    if request.openmpi:
        commands = commands - {"prted"} | {"orted"}
    return {
        "mpi": request.mpi,
        "commands": sorted(commands),
        "apt_run": sorted({name for needs in request.needs for name in needs.apt_run}),
        "manifest": {
            "name": request.name,
            "stack": request.stack,
            "target": request.target,
            "target_applies_to": [*compiled, "aircask-probe", "aircask-smoke", "aircask-storage"],
            "publishable": all(recipe.publishable for recipe in request.recipes),
            "build": {"aircask": version("aircask"), **build},
        },
    }


def lay_out_spack(
    context: Path, request: Request, cache: BuildCache, archives: Mapping[str, Path]
) -> None:
    scripts, stack = shipped("containers") / "spack", context / "stack"
    put(context / "spack/setup", scripts / "setup")
    for script in ("added.py", "payload.py", "prefixes.py", "spack_on.py"):
        put(stack / script, scripts / script)
    for name, file in archives.items():
        put(context / "spack" / f"{name}.tar.gz", file)
    # A site whose proxy signs TLS traffic again has its own authorities.
    if (bundle := os.environ.get("SSL_CERT_FILE")) and Path(bundle).is_file():
        put(context / "spack/certificates.pem", Path(bundle))

    for folder in (*request.folders, shipped("recipes") / "spack_repo"):
        put(stack / "recipes" / folder.name, folder)
    environment = stack / "recipes" / request.name
    if request.mpi != "openmpi":
        _replace_spec(environment, "openmpi", request.mpi, f"../{request.mpi}")
    if request.model and request.model.spec != request.name:
        # The other specs stay as they are locked, and with them all libraries.
        _replace_spec(environment, request.name, request.model.spec)
        (stack / "model-changed").touch()
    for file in environment.glob("*.lock"):
        file.unlink()
    if (lock := lock_for(request)) and not reason_to_solve(request):
        put(environment / "spack.lock", lock.file)

    scopes = {f"site-{number}": config for number, config in enumerate(request.configs)}
    for scope, config in scopes.items():
        put(stack / scope, config)
    for section, settings in _own_scope(request, cache).items():
        put(stack / "aircask" / f"{section}.yaml", [yaml.safe_dump({section: settings})])

    put(stack / "environment", [f"recipes/{request.name}"])
    put(stack / "scopes", [f"/build/stack/{scope}" for scope in [*scopes, "aircask"]])
    put(stack / "specs", [spec for recipe in request.recipes for spec in recipe.spack.specs])
    put(stack / "added", list(request.added))
    put(stack / "target", [request.target])


def _replace_spec(environment: Path, old: str, new: str, *scopes: str) -> None:
    """`scopes` outrank those that the environment includes."""
    file = environment / "spack.yaml"
    settings = yaml.safe_load(file.read_text())["spack"]
    settings["specs"][settings["specs"].index(old)] = new
    settings["include"][:0] = scopes
    file.write_text(yaml.safe_dump({"spack": settings}))


def _own_scope(request: Request, cache: BuildCache) -> dict[str, object]:
    writable = {"source": False, "signed": False, "autopush": True}
    mirrors: dict[str, object] = {"aircask-folder": {"url": "file:///build/cache", **writable}}
    if cache.registry:
        login = {"access_pair": {"id_variable": "CACHE_USER", "secret_variable": "CACHE_PASSWORD"}}
        registry = {"url": cache.registry, **writable, **(login if cache.login else {})}
        mirrors["aircask-registry"] = registry
    packages: dict[str, object] = {"all": {"target": [request.target]}}
    if request.openmpi:
        packages["openmpi"] = {"require": [f"@{request.openmpi}"]}
    scope: dict[str, object] = {"mirrors": mirrors, "packages": packages}
    if request.model and request.model.changes_code:
        scope["repos"] = {NAMESPACE: f"../{REPOSITORY}"}
    return scope


def write_repository(choice: ModelChoice, repository: Path) -> list[dict[str, str]]:
    """Turn a user's source tree and patches into a Spack repository with one package.

    Their checksums become part of that package's hash, so Spack compiles it again when they change,
    and takes everything else from the build cache. `repository` must end as REPOSITORY does.
    Returns what the manifest says of it.
    """
    name = choice.name
    folder = repository / "packages" / name
    folder.mkdir(parents=True)
    (repository / "repo.yaml").write_text(f"repo:\n  namespace: {NAMESPACE}\n  api: v2.2\n")
    stock = shipped("recipes") / "spack_repo/aircask/packages" / name / "package.py"
    recipe = RECIPE.format(name=name, Name=name.capitalize(), stock=file_sha256(stock))
    changes = []
    if choice.source:
        pack_tree(choice.source, choice.recipe.source.leave_out, folder / "source.tar")
        digest = file_sha256(folder / "source.tar")
        url = 'f"{HERE}/source.tar"'
        recipe += f'    version("{choice.version}", url={url}, sha256="{digest}")\n'
        changes.append({"kind": "source", "name": choice.source.name, "sha256": digest})
    for number, file in enumerate(choice.patches, 1):
        shutil.copyfile(file, folder / f"{number}.patch")
        recipe += f'    patch("{number}.patch")\n'
        changes.append({"kind": "patch", "name": file.name, "sha256": file_sha256(file)})
    (folder / "package.py").write_text(recipe)
    return changes


def pack_tree(tree: Path, leave_out: Sequence[str], archive: Path) -> None:
    """The same names and contents give the same archive, whatever their dates and owners."""
    members = source_files(tree, leave_out)
    with tarfile.open(archive, "w") as tar:
        for path in members:
            _add_member(tar, f"source/{path.relative_to(tree)}", path)


def source_files(tree: Path, leave_out: Sequence[str]) -> list[Path]:
    """With the folders, each before its files."""
    members, size = [], 0
    try:
        for path in _members(tree, tree, (*NEVER_SOURCE, *leave_out)):
            members.append(path)
            size += path.lstat().st_size
            if size > LARGEST_TREE:
                raise InputError(
                    f"{tree} holds more than {LARGEST_TREE >> 30} GiB, reached at {path}",
                    "Move run directories and data out of the source tree.",
                )
            if not path.is_symlink() and not os.access(path, os.R_OK):
                raise InputError(f"cannot read {path}: Permission denied")
    except PermissionError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    return members


def _members(tree: Path, folder: Path, leave_out: Sequence[str]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        name = path.relative_to(tree).as_posix()
        if any(fnmatch(name, pattern) for pattern in leave_out):
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and not (path / "CMakeCache.txt").exists():
            yield path
            yield from _members(tree, path, leave_out)


def _add_member(tar: tarfile.TarFile, name: str, path: Path) -> None:
    entry = tarfile.TarInfo(name)
    entry.mode = 0o755 if path.lstat().st_mode & 0o100 else 0o644
    if path.is_symlink():
        entry.type, entry.linkname = tarfile.SYMTYPE, str(path.readlink())
        tar.addfile(entry)
    elif path.is_dir():
        entry.type = tarfile.DIRTYPE
        tar.addfile(entry)
    else:
        entry.size = path.stat().st_size
        with path.open("rb") as file:
            tar.addfile(entry, file)


def put(destination: Path, content: Path | list[str]) -> None:
    """Lines, or a copy of a file or folder."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, list):
        destination.write_text("".join(f"{line}\n" for line in content))
    elif content.is_dir():
        copy = shutil.copyfile
        shutil.copytree(content, destination, ignore=LITTER, copy_function=copy, dirs_exist_ok=True)
    else:
        shutil.copyfile(content, destination)


def settle_modes(context: Path) -> None:
    """Neither the user's umask nor the installer of a wheel may decide the modes in an image."""
    for path in context.rglob("*"):
        executable = path.is_dir()
        if not executable:
            with path.open("rb") as file:
                executable = file.read(2) == b"#!"
        path.chmod(0o755 if executable else 0o644)
