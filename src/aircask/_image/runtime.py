"""How containers can be started on this machine, by this user."""

import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path

from aircask._errors import AircaskError, Check
from aircask._image.apptainer import find_apptainer
from aircask._process import ask

# Capabilities 0 to 37. Apptainer as root fails without a user namespace if one is missing.
ALL_CAPABILITIES = (1 << 38) - 1


@dataclass(frozen=True)
class Runtime:
    program: Path
    bin_dir: Path  # of the installation; `program` may be a wrapper elsewhere
    name: str  # apptainer, singularity-ce, ...
    version: str
    setuid: bool
    root: bool
    all_capabilities: bool
    fuse: bool

    @property
    def privileged(self) -> bool:
        """The kernel mounts the image, and there is no user namespace."""
        return self.all_capabilities if self.root else self.setuid

    @property
    def unpacks(self) -> bool:
        return not (self.privileged or self.fuse)

    def exec_command(self) -> list[str]:
        command = [str(self.program), "--silent", "exec"]
        if self.root and not self.privileged:
            command.append("--userns")
        # SingularityCE has no such flag: it unpacks by itself.
        if self.unpacks and self.name == "apptainer":
            command.append("--unsquash")
        return command

    def explain_failure(self, image: Path, stderr: str) -> AircaskError:
        lines = [" ".join(line.split()) for line in stderr.splitlines() if line.strip()]
        last = lines[-1] if lines else "it printed nothing"
        message = f"{self.name} could not start {image}: {last}"
        if re.search(r"setgroups|uid_map|user namespace", stderr):
            return AircaskError(message, check_user_namespaces().fix or ALLOW_NAMESPACES)
        if re.search(r"squashf|superblock|corrupt", stderr, re.IGNORECASE):
            return AircaskError(message, "The image may be corrupt: copy or build it again.")
        return AircaskError(message, "`aircask doctor` checks this machine.")


def read_runtime() -> Runtime:
    program = find_apptainer()
    printed = ask([program, "buildcfg"])
    if printed.returncode:
        raise AircaskError(f"{program} does not run: {' '.join(printed.stderr.split())}")
    built = dict(line.split("=", 1) for line in printed.stdout.splitlines() if "=" in line)
    capabilities = re.findall(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[0]
    in_first_namespace = Path("/proc/self/uid_map").read_text().split()[2:] == ["4294967295"]
    return Runtime(
        program=program,
        bin_dir=Path(built.get("BINDIR", program.parent)),
        name=built.get("PACKAGE_NAME", program.name),
        version=built.get("PACKAGE_VERSION", "unknown"),
        setuid=is_setuid(built),
        root=os.geteuid() == 0,
        all_capabilities=in_first_namespace
        and int(capabilities, 16) & ALL_CAPABILITIES == ALL_CAPABILITIES,
        fuse=_opens("/dev/fuse"),
    )


def is_setuid(built: dict[str, str]) -> bool:
    """Whether the installation that `buildcfg` describes has a setuid starter, and may use it."""
    family = "apptainer" if built.get("PACKAGE_NAME") == "apptainer" else "singularity"
    starter = Path(built.get("LIBEXECDIR", ""), family, "bin", "starter-suid")
    configuration = Path(built.get("SYSCONFDIR", ""), family, f"{family}.conf")
    try:
        forbidden = re.search(r"^\s*allow setuid\s*=\s*no", configuration.read_text(), re.MULTILINE)
        return bool(starter.stat().st_mode & stat.S_ISUID) and not forbidden
    except OSError:
        return False


def _opens(device: str) -> bool:
    try:
        os.close(os.open(device, os.O_RDWR))
    except OSError:
        return False
    return True


ALLOW_NAMESPACES = (
    "Ask your administrator to allow unprivileged user namespaces, or to install apptainer-suid."
)
# Kernel setting, the value that forbids user namespaces, and the administrator's remedy.
NAMESPACE_SWITCHES = (
    (
        "kernel.apparmor_restrict_unprivileged_userns",
        "1",
        "install Apptainer's own .deb (1.3.4 or later), which has an AppArmor profile, "
        "or to run `sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`",
    ),
    ("kernel.unprivileged_userns_clone", "0", "run `sysctl -w kernel.unprivileged_userns_clone=1`"),
    ("user.max_user_namespaces", "0", "run `sysctl -w user.max_user_namespaces=15000`"),
)


def read_sysctl(name: str, root: Path = Path("/")) -> str | None:
    try:
        return " ".join((root / "proc/sys" / name.replace(".", "/")).read_text().split())
    except OSError:
        return None


def check_user_namespaces(root: Path = Path("/")) -> Check:
    for name, forbidding, remedy in NAMESPACE_SWITCHES:
        if read_sysctl(name, root) == forbidding:
            fix = f"Ask your administrator to {remedy}."
            return Check("user namespaces", "fail", f"{name} is {forbidding}", fix)
    return Check("user namespaces", "ok", "no kernel setting forbids them")
