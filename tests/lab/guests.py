"""Slurm clusters of emulated machines, for what namespaces cannot give: RDMA and many CPUs."""

import compileall
import os
import platform
import shlex
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.lab import software, systems
from tests.lab.base import Lab, LabError, LabUnavailable, require_programs
from tests.lab.host import TOOL_ENV, Host

FILES = Path(__file__).with_name("guest")
QEMU = "qemu-system-x86_64"
# With a thread for each CPU, the kernel often dies as it patches itself during boot.
ACCELERATOR = "tcg,thread=single"
# x86_64_v3 and no more. TCG's `max` passes for an AMD chip that has no SMT and an L3 per thread.
CPU = "Haswell-noTSX,-pcid,-x2apic,-tsc-deadline,-invpcid"
# Without `norandmaps` each new process has its code at new addresses, and TCG translates it anew.
KERNEL_OPTIONS = (
    "console=ttyS0 quiet panic=-1 norandmaps mitigations=off init_on_alloc=0"
    " nowatchdog no_timer_check tsc=reliable"
)


def _escaped(value):
    """As a value among QEMU's comma-separated options."""
    return str(value).replace(",", ",,")


class Guests(Lab):
    """Subclasses supply `nodes`, `slurm_shape` and `_hardware`. node1 is the login host too.

    `dmi` holds fields of SMBIOS's system table, such as manufacturer and product.
    """

    login = "node1"
    patience = 900  # emulation on a busy machine
    pause = 10  # a look costs the guest seconds
    memory_mib = 2048

    def __init__(self, dmi=None, **site):
        super().__init__(**site)
        self._dmi = dmi or {}
        self._machines = []

    def _start(self):
        if platform.machine() != "x86_64":
            raise LabUnavailable("the guests run this machine's Python, which must be x86_64")
        require_programs([QEMU, "ssh"], "packages-qemu.txt")
        needed = software.install(self.root, self._runtime)
        if Path("/usr") in needed:
            raise LabUnavailable(
                "the guests cannot use an Apptainer in /usr: point AIRCASK_APPTAINER at the one"
                " that `aircask install-apptainer` makes"
            )
        system = systems.built("guest", FILES / "build-root.sh")
        # The user cannot write bytecode there, and compiling under emulation takes long.
        for folder in (software.CHECKOUT / "src", software.PACKAGES):
            compileall.compile_dir(folder, quiet=2)
        self._write_configuration(system)
        exports = self._export(needed)

        # The emulators run on a host with no network, and end with it.
        self._host = Host("hypervisor", [*needed, system], {})
        self._cleanup.callback(self._host.close)
        for name in self.nodes:
            self._boot(name, system, exports)
        for name in self.nodes:
            self._await(self._control(name), f"{name} to boot")
        self._wait_in_service(self.nodes)

    def _write_configuration(self, system):
        etc = self.root / "etc"
        self._write_accounts(system)
        (etc / "shadow").write_text("root::::::::\n")
        (etc / "resolv.conf").touch()  # Apptainer will not start without one
        (etc / "munge.key").touch(0o600)
        (etc / "munge.key").write_bytes(os.urandom(128))
        names = "".join(f"10.77.0.{name.removeprefix('node')} {name}\n" for name in self.nodes)
        (etc / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        self._write_slurm_conf(
            "ProctrackType=proctrack/cgroup",
            "TaskPlugin=task/cgroup,task/affinity",
            "MessageTimeout=100",
            "TCPTimeout=30",
            "BatchStartTimeout=120",
            "UnkillableStepTimeout=500",
            f"NodeName=DEFAULT {self.slurm_shape} RealMemory={self.memory_mib * 3 // 4}",
            cgroup="CgroupPlugin=cgroup/v2\nIgnoreSystemd=yes\n"
            "ConstrainCores=yes\nConstrainRAMSpace=yes\n",
        )
        shutil.copytree(FILES, self.root / "guest")

    def _export(self, needed):
        """Tell the guests what to mount, and return QEMU's options that offer it."""
        options = dict.fromkeys(sorted(needed), "ro,cache=loose")
        options |= dict.fromkeys((self.home, self.root / "work"), "cache=none")
        tags = {f"folder{index}": folder for index, folder in enumerate(options)}
        (self.root / "guest" / "mounts").write_text(
            "".join(f"{tag} {options[folder]} {folder}\n" for tag, folder in tags.items())
        )
        arguments = []
        for tag, folder in {"lab": self.root, **tags}.items():
            access = "" if options.get(folder) == "cache=none" else ",readonly=on"
            arguments += [
                "-virtfs",
                f"local,path={_escaped(folder)},mount_tag={tag}{access}"
                ",security_model=passthrough,multidevs=remap",
            ]
        return arguments

    def _boot(self, name, system, exports):
        dmi = "".join(f",{field}={_escaped(value)}" for field, value in self._dmi.items())
        kernel_options = f"{KERNEL_OPTIONS} lab={self.root} number={name.removeprefix('node')}"
        qemu = [
            *(QEMU, "-nodefaults", "-no-reboot", "-display", "none", "-accel", ACCELERATOR),
            *("-cpu", CPU, "-m", str(self.memory_mib), "-smbios", f"type=1{dmi}"),
            *("-kernel", f"{system}/kernel", "-initrd", f"{system}/initrd"),
            *("-append", kernel_options, "-serial", f"file:{self.logs}/{name}-console.log"),
            *("-drive", f"file={_escaped(system)}/disk,format=raw,if=virtio,snapshot=on"),
            *("-chardev", "stdio,id=ssh,signal=off"),
            *("-device", "virtio-serial", "-device", "virtserialport,chardev=ssh"),
            *exports,
            *self._hardware(name),
        ]
        script = self.root / f"boot-{name}"
        script.write_text(f"exec {shlex.join(qemu)}\n")
        # One connection for the guest's whole life; each command is a channel in it.
        master = ["-MN", f"-oProxyCommand=sh {script}", "-oBatchMode=yes", "-oLogLevel=ERROR"]
        any_key = ["-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]
        cheap = ["-oKexAlgorithms=curve25519-sha256"]
        with (self.logs / f"{name}-qemu.log").open("w") as log:
            self._machines.append(
                self._host.spawn(
                    self._ssh(name, *master, *any_key, *cheap),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            )

    def _await(self, path, what):
        def appeared():
            if any(machine.poll() is not None for machine in self._machines):
                raise LabError(f"a guest stopped\n{self._log_tails()}")
            return path.exists()

        self.wait_for(appeared, what)

    def _control(self, name):
        return self.root / f"{name}.ssh"

    def _ssh(self, name, *options):
        return ["ssh", "-Fnone", f"-S{self._control(name)}", *options, f"root@{name}"]

    def _client(self, name, terminal):
        # Without the master, ssh would look for the name on the machine's network.
        return self._ssh(name, "-oProxyCommand=false", "-qt" if terminal else "-T")

    def _spawn(self, host, command, **options):
        terminal = options["stdin"] is None and os.isatty(0)
        argv = [*self._client(host, terminal), f"exec {shlex.join(command)}"]
        return subprocess.Popen(argv, env=TOOL_ENV, **options)

    def enter_script(self, host, login):
        """Shell text that runs its arguments on `host`, after the words of `login`."""
        plain, terminal = (shlex.join(self._client(host, wanted)) for wanted in (False, True))
        remote = f'{shlex.quote(shlex.join(login))} "${{@@Q}}"'
        return f"[ -t 0 ] && exec {terminal} {remote}\nexec {plain} {remote}"

    def run(self, argv, *, timeout=None, **options):
        # Killing our ssh does not end the command, so the guest keeps time too.
        limit = ["timeout", "--kill-after=10", (timeout or self.patience) + 1]
        done = super().run([*limit, *argv], timeout=timeout, **options)
        done.args = argv
        return done


class TwoGuests(Guests):
    """Two nodes, joined by each of `networks`."""

    nodes = ("node1", "node2")
    cpus = 2
    slurm_shape = "Sockets=1 CoresPerSocket=2 ThreadsPerCore=1"
    networks = (0,)

    def _hardware(self, name):
        arguments = ["-smp", "2,sockets=1,cores=2"]
        for network in self.networks:
            cable = self.root / f"eth{network}.socket"
            if name != "node1":
                self._await(cable, "node1 to offer its links")
            arguments += [
                "-netdev",
                f"stream,id=eth{network},addr.type=unix,addr.path={cable}"
                f",server={'on' if name == 'node1' else 'off'}",
                "-device",
                f"virtio-net,netdev=eth{network},romfile="
                f",mac=52:54:00:77:0{network}:0{name.removeprefix('node')}",
            ]
        return arguments


class NfsCluster(TwoGuests):
    """node1's kernel serves a folder by NFS 4, and both nodes mount it over eth0.

    The test cannot open a workdir's files itself: it has to run commands.
    """

    def _start(self):
        super()._start()
        self._mount = self.root / "work" / "nfs"
        self._mount.mkdir()
        self.run(["sh", self.root / "guest" / "serve-nfs.sh"], root=True, check=True)
        for name in self.nodes:
            mount = ["mount", "-t", "nfs4", "node1:/", self._mount]
            self.run(mount, host=name, root=True, check=True)

    def workdir(self):
        made = self.run(["mktemp", "--directory", self._mount / "job-XXXXXX"], check=True)
        return Path(made.stdout.strip())


class RdmaCluster(TwoGuests):
    """eth0 carries Slurm and any TCP; eth1 carries the Soft-RoCE device rxe0."""

    networks = (0, 1)
    port = "/sys/class/infiniband/rxe0/ports/1"

    def packets_sent(self):
        """The RDMA device's own count, for each node."""
        read = ["cat", f"{self.port}/hw_counters/sent_pkts"]
        return {name: int(self.run(read, host=name, check=True).stdout) for name in self.nodes}

    @contextmanager
    def unusable_device(self, how="forbidden", hosts=TwoGuests.nodes):
        """`forbidden`: the port is active, but only root may open it. `down`: it has no link."""
        breaking, mending = {
            "forbidden": ("chmod 600 /dev/infiniband/*", "chmod 666 /dev/infiniband/*"),
            "down": (
                "ip link set eth1 down",
                # Made anew, since a send on the dead link breaks its management queue for good.
                "ip link set eth1 up; rdma link delete rxe0"
                "; rdma link add rxe0 type rxe netdev eth1"
                f"; until grep -q ACTIVE {self.port}/state; do sleep 1; done"
                "; chmod 666 /dev/infiniband/*",
            ),
        }[how]
        with ExitStack() as undo:
            for name in [hosts] if isinstance(hosts, str) else hosts:
                self.run(["sh", "-c", breaking], host=name, root=True, check=True)
                undo.callback(self.run, ["sh", "-c", mending], host=name, root=True, check=True)
            yield


class NumaGuest(Guests):
    """One node: 2 sockets x 2 NUMA nodes x 2 cores x 2 threads. Siblings are CPUs 2N and 2N+1."""

    nodes = ("node1",)
    slurm_shape = "Sockets=2 CoresPerSocket=4 ThreadsPerCore=2"
    memory_mib = 4096

    def _hardware(self, name):
        arguments = ["-smp", "16,sockets=2,dies=2,cores=2,threads=2", "-nic", "none"]
        for node in range(4):
            arguments += [
                *("-object", f"memory-backend-ram,id=ram{node},size={self.memory_mib // 4}M"),
                *("-numa", f"node,memdev=ram{node},cpus={4 * node}-{4 * node + 3}"),
            ]
        return arguments
