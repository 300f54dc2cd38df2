"""Apptainer or SingularityCE: where it is, how to get it, and how it starts containers here."""

import os
import re
import shlex
import shutil
import stat
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from aircask.base.errors import AircaskError, Check, InputError
from aircask.base.output import say
from aircask.base.paths import cache_dir, replacing
from aircask.base.processes import LONG_SECONDS, PYTHON, output_of, without_passwords
from aircask.base.words import one_line
from aircask.formats.manifest import release

OWN_COPY = "bin/apptainer"  # in the cache
CONDA_SPEC = "apptainer >=1.4,<1.5"
# Installs from conda-forge. It takes 86 MB, so it is fetched for that one use, and deleted.
RATTLER = "py-rattler==0.30.0"
NEEDS_NETWORK = "Run this on a node with network access, or ask your administrator for Apptainer."

# Capabilities 0 to 37. Apptainer as root fails without a user namespace if one is missing.
ALL_CAPABILITIES = (1 << 38) - 1
# Where Apptainer looks for its helpers, unless the site says otherwise.
BINARY_PATH = "$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
IMAGE_HOOK = "/opt/aircask/hooks/image-env.sh"

ALLOW_NAMESPACES = (
    "Ask your administrator to allow unprivileged user namespaces, or to install apptainer-suid."
)
APPARMOR_SWITCH = "kernel.apparmor_restrict_unprivileged_userns"
WITH_A_PROFILE = "install Apptainer's own .deb (1.3.4 or later), which has an AppArmor profile"
# A kernel setting, the value that forbids user namespaces, and one that allows them.
NAMESPACE_SWITCHES = (
    (APPARMOR_SWITCH, "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
)


def locate_apptainer() -> Path | None:
    """The user's choice, then the site's, then the copy that we installed."""
    chosen = os.environ.get("AIRCASK_APPTAINER")
    for name in [chosen] if chosen else ["apptainer", "singularity", str(cache_dir() / OWN_COPY)]:
        if found := shutil.which(name):
            return Path(found).absolute()
    if chosen:
        raise InputError(f"AIRCASK_APPTAINER is {chosen}, which is not a program")
    return None


def find_apptainer() -> Path:
    if program := locate_apptainer():
        return program
    raise no_apptainer()


def no_apptainer() -> AircaskError:
    return AircaskError(
        "neither apptainer nor singularity is on the PATH",
        "Load your site's module, or run `aircask install-apptainer` (it needs no root).",
    )


def without_runtime_settings(*kept: str) -> dict[str, str]:
    """For our own work in an image, which no bind or option of the user's may change."""
    kept += ("TMPDIR", "CONFIGDIR", "CONFIG_FILE", "UNSQUASH", "USERNS")
    setting = re.compile(rf"(APPTAINER|SINGULARITY)(ENV_|_(?!({'|'.join(kept)})$))")
    return {name: value for name, value in without_passwords().items() if not setting.match(name)}


@dataclass(frozen=True)
class Runtime:
    program: Path
    name: str  # apptainer, singularity-ce, ...
    version: str
    setuid: bool
    root: bool
    privileged: bool  # containers start with no user namespace
    kernel_mounts: bool  # else a FUSE server mounts the image, or it is unpacked
    fuse_opens: bool
    fuse_server: Path | None
    configuration: Path | None = None  # if the user may give another in its place

    @property
    def unpacks(self) -> bool:
        return not (self.kernel_mounts or (self.fuse_opens and self.fuse_server))

    def ways(self) -> list["Runtime"]:
        """The ways in which to try a container that ranks will share, the best first.

        Ranks can enter only a user namespace, and only a trial shows whether the kernel, AppArmor
        and the site's configuration all allow one. A site that has the kernel mount images keeps
        its own way: that is quick for each rank, and its limits on images depend on it.
        """
        if self.privileged and not self.kernel_mounts:
            return [replace(self, privileged=False), self]
        return [self]

    def exec_command(self) -> list[str]:
        command = [str(self.program), "--silent", "exec"]
        if (self.root or self.setuid) and not self.privileged:
            command.append("--userns")
        if self.name == "apptainer":
            if not (self.kernel_mounts or self.fuse_opens):  # SingularityCE unpacks unasked
                command.append("--unsquash")
        elif release(self.version) < (3, 11):
            # Its shell cannot run the hook, which only an image that is started alone needs.
            command.append(f"--bind=/dev/null:{IMAGE_HOOK}")
        return command + self.native_mode()

    def native_mode(self) -> list[str]:
        """Options of `exec` against SingularityCE's OCI mode, which a site can make the default."""
        return ["--no-oci"] if self.name != "apptainer" and release(self.version) >= (4,) else []

    def explain_failure(self, image: Path, stderr: str) -> AircaskError:
        last = one_line(stderr.strip().rpartition("\n")[2], 1000) or "it printed nothing"
        message = f"{self.name} could not start {image}: {last}"
        if re.search(r"setgroups|uid_map|user namespace", stderr):
            return AircaskError(message, check_user_namespaces().fix or ALLOW_NAMESPACES)
        if re.search(r"squashf|superblock|corrupt", stderr, re.IGNORECASE):
            return AircaskError(message, "The image may be corrupt: copy or build it again.")
        return AircaskError(message, "`aircask doctor` checks this machine.")


def read_runtime() -> Runtime:
    program = find_apptainer()
    printed = output_of([program, "buildcfg"], f"{program} does not run")
    built = dict(line.split("=", 1) for line in printed.splitlines() if "=" in line)
    installation = Installation(built)
    root, setuid = os.geteuid() == 0, installation.is_setuid()
    in_first_namespace = Path("/proc/self/uid_map").read_text().split()[2:] == ["4294967295"]
    privileged = in_first_namespace and (_has_all_capabilities() if root else setuid)
    kernel_mounts = privileged and (root or installation.lets_the_kernel_mount())
    # With privilege, the user's PATH is not searched.
    privileged = kernel_mounts or (privileged and installation.fuse_server("") is not None)
    bin_dir = built.get("BINDIR", program.parent)  # `program` may be a wrapper elsewhere
    is_replaceable = built.get("APPTAINER_SUID_INSTALL") == "0"
    return Runtime(
        program=program,
        name=built.get("PACKAGE_NAME", program.name),
        version=built.get("PACKAGE_VERSION", "unknown"),
        setuid=setuid,
        root=root,
        privileged=privileged,
        kernel_mounts=kernel_mounts,
        fuse_opens=_opens("/dev/fuse"),
        fuse_server=installation.fuse_server(f"{os.environ.get('PATH', os.defpath)}:{bin_dir}"),
        configuration=installation.configuration if is_replaceable else None,
    )


class Installation:
    """What `buildcfg` describes, and what its administrator has configured."""

    def __init__(self, built: dict[str, str]) -> None:
        self._family = "apptainer" if built.get("PACKAGE_NAME") == "apptainer" else "singularity"
        self._release = release(built.get("PACKAGE_VERSION", ""))
        self.helpers = Path(built.get("LIBEXECDIR", ""), self._family, "bin")
        folder = Path(built.get("SYSCONFDIR", ""), self._family)
        self.configuration = folder / f"{self._family}.conf"
        self._settings: dict[str, str] = {}
        for file in (self.configuration, folder / "ecl.toml"):
            text = file.read_text(errors="replace") if os.access(file, os.R_OK) else ""
            self._settings |= re.findall(r"(?m)^[ \t]*(\w[\w -]*?)[ \t]*=[ \t]*([^\s#]+)", text)

    def is_setuid(self) -> bool:
        starter = self.helpers / "starter-suid"
        has_bit = os.access(starter, os.X_OK) and bool(starter.stat().st_mode & stat.S_ISUID)
        return has_bit and self._settings.get("allow setuid") != "no"

    def fuse_server(self, users_path: str) -> Path | None:
        configured = self._settings.get("binary path", BINARY_PATH).replace("$PATH", users_path)
        path = ":".join(filter(None, [str(self.helpers), *configured.split(":")]))
        found = shutil.which("squashfuse_ll", path=path) or shutil.which("squashfuse", path=path)
        return Path(found) if found else None

    def lets_the_kernel_mount(self) -> bool:
        """Under setuid. From 1.3 on, Apptainer does so only for a site that limits its images."""
        if self._family == "singularity":
            return self._settings.get("allow kernel squashfs") != "no"
        default = "iflimited" if self._release >= (1, 3) else "yes"
        allowed = self._settings.get("allow setuid-mount squashfs", default)
        limited = self._settings.get("activated") == "true" or any(
            name.startswith("limit container") for name in self._settings
        )
        return allowed == "yes" or (allowed == "iflimited" and limited)


def _has_all_capabilities() -> bool:
    effective = re.findall(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[0]
    return int(effective, 16) & ALL_CAPABILITIES == ALL_CAPABILITIES


def _opens(device: str) -> bool:
    with suppress(OSError):
        os.close(os.open(device, os.O_RDWR))
        return True
    return False


def read_sysctl(name: str, root: Path = Path("/")) -> str | None:
    try:
        return " ".join((root / "proc/sys" / name.replace(".", "/")).read_text().split())
    except OSError:
        return None


def check_user_namespaces(root: Path = Path("/"), profile_serves: bool = True) -> Check:
    for name, forbidding, allowing in NAMESPACE_SWITCHES:
        if read_sysctl(name, root) == forbidding:
            remedy = f"run `sysctl -w {name}={allowing}`"
            if name == APPARMOR_SWITCH and profile_serves:
                remedy = f"{WITH_A_PROFILE}, or to {remedy}"
            fix = f"Ask your administrator to {remedy}."
            return Check("user namespaces", "fail", f"{name} is {forbidding}", fix)
    return Check("user namespaces", "ok", "no kernel setting forbids them")


def install_apptainer() -> Path:
    say("installing Apptainer from conda-forge")
    program, prefix = cache_dir() / OWN_COPY, cache_dir() / "apptainer"
    program.parent.mkdir(parents=True, exist_ok=True)
    # Not in /tmp, from which a site may let no library be loaded.
    with tempfile.TemporaryDirectory(dir=cache_dir(), ignore_cleanup_errors=True) as scratch:
        if not find_spec("rattler"):
            _fetch_rattler(scratch)
            sys.path.append(scratch)
        _install_from_conda(prefix)

    # Written last, so that a cut-off installation is never taken for a whole one.
    # Apptainer finds squashfuse and mksquashfs through the PATH.
    folder = shlex.quote(str(prefix / "bin"))
    with replacing(program) as wrapper:
        wrapper.write_text(f'#!/bin/sh\nPATH="$PATH":{folder} exec {folder}/apptainer "$@"\n')
        wrapper.chmod(0o755)
    return program


def _fetch_rattler(folder: str) -> None:
    """With the tool that installed aircask, and so through the user's own package index."""
    if find_spec("pip"):
        installer = [*PYTHON, "pip", "install", "--no-user"]
    elif shutil.which("uv"):  # whose environments have no pip
        installer = ["uv", "pip", "install", f"--python={sys.executable}"]
    else:
        raise AircaskError(
            f"this needs {RATTLER}, and there is neither pip nor uv to fetch it",
            "Put uv on the PATH, or install that package beside aircask.",
        )
    command = [*installer, "--no-cache-dir", "--only-binary=:all:", f"--target={folder}", RATTLER]
    output_of(command, f"could not fetch {RATTLER}", NEEDS_NETWORK, seconds=LONG_SECONDS)


def _install_from_conda(prefix: Path) -> None:
    import asyncio

    from rattler import Gateway, VirtualPackage, install, solve

    downloads = cache_dir() / "conda"

    async def solve_and_install() -> None:
        records = await solve(
            ["conda-forge"],
            [CONDA_SPEC],
            gateway=Gateway(cache_dir=downloads / "index"),
            virtual_packages=VirtualPackage.detect(),
        )
        await install(records, prefix, cache_dir=downloads / "packages", show_progress=False)

    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # rattler's errors share no base class
        message = f"could not install Apptainer from conda-forge: {error}"
        raise AircaskError(message, NEEDS_NETWORK) from None
