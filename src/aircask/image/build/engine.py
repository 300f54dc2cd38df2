"""Run the programs that build a Containerfile. One more is a class, and an entry in ENGINES."""

import json
import os
import platform
import pwd
import secrets
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from aircask.base.errors import AircaskError
from aircask.base.processes import PYTHON, ask, last_line
from aircask.image.build.alone.sandbox import CALLS, PROXIES
from aircask.image.build.alone.store import own_store
from aircask.image.runtime import check_user_namespaces, locate_apptainer, no_apptainer

AS_ROOT = ("unshare", "--user", "--map-root-user")
ALLOW_NAMESPACES = "Ask your administrator to allow unprivileged user namespaces."

Mounts = Mapping[Path, str]
Steps = Mapping[str, list[str]]  # commands, by what the user is told of each


class Engine:
    """Podman. The others say where they differ. For a long step, it gives the command to run."""

    name = "podman"
    package = "podman"  # as an administrator installs it
    mounts_while_building = True
    needs_user_ids = True

    def is_installed(self) -> bool:
        return shutil.which(self.name) is not None

    def obstacle(self) -> AircaskError | None:
        """Why this user cannot build with it, if they cannot."""
        if self.needs_user_ids and os.geteuid() and (lack := _lack_of_ids()):
            return lack
        done = ask([self.name, "images", "--quiet"])
        if done.returncode == 0:
            return None
        fix = f"Mend it until `{self.name} images` works, or choose another with --engine."
        return AircaskError(f"{self.name} does not work for this user: {last_line(done)}", fix)

    def has(self, reference: str) -> bool:
        return ask([self.name, "inspect", "--type=image", reference]).returncode == 0

    def pull(self, reference: str) -> list[str]:
        return [self.name, "pull", reference]

    def bootstrap(self, suite: str, options: Sequence[str], tag: str, scratch: Path) -> Steps:
        """Make a base image with mmdebstrap, which takes the `options`."""
        if not shutil.which("mmdebstrap"):
            raise AircaskError(
                f"making a base image for {self.name} without a registry needs mmdebstrap, "
                "which is not on the PATH",
                f"{administrator_installs('mmdebstrap', 'debian-archive-keyring')}. "
                f"Or name a Debian {suite} image with --base, or use --engine apptainer.",
            )
        scratch.mkdir()
        (scratch / "Containerfile").write_text("FROM scratch\nADD root.tar /\n")
        mmdebstrap = ["mmdebstrap", f"--mode={'unshare' if os.geteuid() else 'root'}", *options]
        return {
            f"bootstrapping Debian {suite}": [*mmdebstrap, suite, str(scratch / "root.tar")],
            "storing the base image": self.build(scratch, tag, {}),
        }

    def build(
        self, context: Path, tag: str, mounts: Mounts, stage: str = "", **arguments: str
    ) -> list[str]:
        """Afterwards, the file CONTEXT.id names the image."""
        command = [self.name, "build", *self._build_options(mounts), "--force-rm", f"--tag={tag}"]
        command += [f"--build-arg={key}={value}" for key, value in arguments.items()]
        command.append(f"--iidfile={context}.id")
        if stage:
            command.append(f"--target={stage}")
        return [*command, f"--file={context / 'Containerfile'}", str(context)]

    def _build_options(self, mounts: Mounts) -> list[str]:
        # chroot needs no cgroups and no OCI runtime, which login nodes seldom offer.
        isolation = os.environ.get("BUILDAH_ISOLATION", "chroot")
        return [*_access(mounts), "--layers", f"--isolation={isolation}"]

    def run(self, image: str, mounts: Mounts, step: str, scratch: Path, tag: str) -> list[str]:
        """As a build, which needs no OCI runtime, where `podman run` would."""
        scratch.mkdir()
        uncached = f"RUN {step} # {secrets.token_hex(8)}"
        (scratch / "Containerfile").write_text(f"FROM {image}\n{uncached}\n")
        return self.build(scratch, tag, mounts)

    def save(self, image: str, archive: Path) -> list[str]:
        return [self.name, "save", f"--output={archive}", image]


class Buildah(Engine):
    name = "buildah"
    package = "buildah"

    def save(self, image: str, archive: Path) -> list[str]:
        return ["buildah", "push", image, f"docker-archive:{archive}"]


class Docker(Engine):
    name = "docker"
    package = "docker.io"
    mounts_while_building = False
    needs_user_ids = False

    def _build_options(self, mounts: Mounts) -> list[str]:
        return [*_access({}), *(f"--build-arg={name}" for name in PROXIES if name in os.environ)]

    def run(self, image: str, mounts: Mounts, step: str, scratch: Path, tag: str) -> list[str]:
        proxies = [f"--env={name}" for name in PROXIES if name in os.environ]
        options = ["--rm", "--init", "--env=TINI_KILL_PROCESS_GROUP=1", *proxies]
        return ["docker", "run", *options, *_access(mounts), image, *step.split()]


class Apptainer(Engine):
    """Our own builder, in `alone/`. It needs nothing from an administrator but user namespaces."""

    name = "apptainer"

    def is_installed(self) -> bool:
        return locate_apptainer() is not None

    def obstacle(self) -> AircaskError | None:
        if platform.machine() not in CALLS:
            return AircaskError(f"a build with Apptainer alone needs {' or '.join(CALLS)}")
        if not shutil.which("unshare"):
            missing = "a build with Apptainer alone needs unshare, which is not on the PATH"
            return AircaskError(missing, administrator_installs("util-linux"))
        done = ask([*AS_ROOT, "true"])
        if done.returncode == 0:
            return None
        # Apptainer's AppArmor profile and its setuid mode serve only for running images.
        fix = check_user_namespaces(profile_serves=False).fix or ALLOW_NAMESPACES
        return AircaskError(
            f"a build with Apptainer alone needs a user namespace: {last_line(done)}",
            f"{fix} Or build on another machine, and copy the SIF file here.",
        )

    def has(self, reference: str) -> bool:
        return own_store().image(reference) is not None

    def pull(self, reference: str) -> list[str]:
        """Not AS_ROOT: there, Apptainer would have real root give files to their owners."""
        return self._task("pull", reference=reference)

    def bootstrap(self, suite: str, options: Sequence[str], tag: str, scratch: Path) -> Steps:
        task = self._task("bootstrap", tag=tag, suite=suite, options=options)
        return {f"bootstrapping Debian {suite}": [*AS_ROOT, *task]}

    def build(
        self, context: Path, tag: str, mounts: Mounts, stage: str = "", **arguments: str
    ) -> list[str]:
        binds = {there: str(here) for here, there in mounts.items()}
        settings = {"tag": tag, "stage": stage, "mounts": binds, "arguments": arguments}
        return [*AS_ROOT, *self._task("build", context=str(context), **settings)]

    def save(self, image: str, archive: Path) -> list[str]:
        return self._task("save", name=image, archive=str(archive))

    def _task(self, task: str, **settings: object) -> list[str]:
        program = [*PYTHON, "aircask.image.build.alone"]
        return [*program, str(own_store().folder), task, json.dumps(settings)]


# The best first.
ENGINES = {engine.name: engine for engine in (Buildah(), Engine(), Docker(), Apptainer())}


def find_engine(chosen: str | None) -> Engine:
    """The chosen engine, or else the first that works."""
    obstacle = None
    for engine in [ENGINES[chosen]] if chosen else ENGINES.values():
        if engine.is_installed() and (obstacle := engine.obstacle()) is None:
            return engine
    if obstacle:
        raise obstacle  # the last one's, which needs the least
    if chosen is None or chosen == Apptainer.name:
        raise no_apptainer()
    fix = administrator_installs(ENGINES[chosen].package)
    raise AircaskError(f"{chosen} is not on the PATH", fix)


def _access(mounts: Mounts) -> list[str]:
    options = ["--network=host", *(f"--volume={here}:{there}" for here, there in mounts.items())]
    if mounts and Path("/sys/fs/selinux/enforce").exists():
        options.append("--security-opt=label=disable")  # rather than relabel the user's files
    return options


def _lack_of_ids() -> AircaskError | None:
    """Without root, apt needs a range of user ids for the files that it installs."""
    elsewhere = "Or use --engine apptainer."
    if not shutil.which("newuidmap"):
        package = "uidmap" if shutil.which("apt-get") else "shadow-utils"
        return AircaskError(
            "a build without root needs newuidmap, which is not on the PATH",
            f"{administrator_installs(package)}. {elsewhere}",
        )
    user = pwd.getpwuid(os.geteuid()).pw_name
    table = Path("/etc/subuid")
    rows = [line.split(":") for line in table.read_text().split()] if table.exists() else []
    if any(row[0] in (user, str(os.geteuid())) for row in rows):
        return None
    if shutil.which("getsubids") and ask(["getsubids", user]).returncode == 0:
        return None  # from a directory service
    ends = (
        int(row[1]) + int(row[2]) for row in rows if len(row) == 3 and "".join(row[1:]).isdigit()
    )
    first = max(ends, default=100000)
    ids = f"{first}-{first + 65535}"
    return AircaskError(
        f"a build without root needs a range of user ids, and /etc/subuid has none for {user}",
        f"An administrator can run: sudo usermod --add-subuids {ids} --add-subgids {ids} {user}. "
        f"{elsewhere}",
    )


def administrator_installs(*packages: str) -> str:
    manager = "dnf" if shutil.which("dnf") and not shutil.which("apt-get") else "apt-get"
    sudo = "sudo " if os.geteuid() else ""
    return f"An administrator can run: {sudo}{manager} install {' '.join(packages)}"
