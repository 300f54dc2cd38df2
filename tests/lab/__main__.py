"""`python -m tests.lab`: start a test cluster and use it by hand."""

import os
import signal
import sys
from functools import partial
from pathlib import Path

import click

from tests.lab.base import LabError, LabUnavailable
from tests.lab.cluster import MAX_NODES, Cluster
from tests.lab.guests import NfsCluster, NumaGuest, RdmaCluster
from tests.lab.software import CHECKOUT

GUESTS = {"rdma": RdmaCluster, "nfs": NfsCluster, "numa": NumaGuest}
UNALTERED = {"pmix": True, "fuse": True, "bare_nodes": False, "second_interface": False}
DEMO_IMAGE = CHECKOUT / "build" / "mpi.sif"

HINT = """\
You are {user} on {login}. The nodes are {nodes}. Leaving this shell removes the cluster. Try:
  sinfo
  srun -N{count} hostname"""
IMAGE_HINT = """\
  srun -N{count} --mpi=pmix apptainer exec $IMAGE aircask-probe
  salloc -N{count} aircask run $IMAGE -n {count} -- aircask-smoke"""


def _keep(lab, env):
    login = lab.login_command([], env=env)
    for host in dict.fromkeys((lab.login, *lab.nodes)):
        script = lab.root / f"on-{host}"
        enter = lab.enter_script(host, login)
        script.write_text(f"#!/bin/bash\n[ $# -gt 0 ] || set -- bash\n{enter}\n")
        script.chmod(0o755)
        click.echo(f"{script} [COMMAND...]")
    click.echo(f"Run those as root in any terminal. To stop: Ctrl-C, or kill {os.getpid()}")
    signal.pause()


def _attend(lab, command, env):
    if not command:
        hint = f"{HINT}\n{IMAGE_HINT}" if "IMAGE" in env else HINT
        names = {"user": lab.user, "login": lab.login, "nodes": ", ".join(lab.nodes)}
        click.echo(hint.format(count=len(lab.nodes), **names))
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the command
    status = lab.popen(command or ["bash"], env=env, stdin=None, stdout=None, stderr=None).wait()
    return status if status >= 0 else 128 - status


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--guests", type=click.Choice(GUESTS), help="Emulated machines, not namespaces.")
@click.option("--image", type=click.Path(exists=True, path_type=Path), help="Share it as $IMAGE.")
@click.option("--nodes", type=click.IntRange(1, MAX_NODES), default=2, help="How many there are.")
@click.option("--slurm-conf", multiple=True, metavar="LINE", help="A line of slurm.conf.")
@click.option("--debian", metavar="RELEASE", help="Take Slurm from trixie or unstable.")
@click.option(
    "--runtime",
    type=click.Path(exists=True, dir_okay=False),
    help="The program of another installation of Apptainer or SingularityCE.",
)
@click.option("--keep", is_flag=True, help="Keep running, to be entered from other terminals.")
@click.option("--pmix/--no-pmix", default=True, help="Whether Slurm has its PMIx plug-in.")
@click.option("--fuse/--no-fuse", default=True, help="Whether the user may open /dev/fuse.")
@click.option("--bare-nodes", is_flag=True, help="No hwloc programs or system Python on the nodes.")
@click.option("--second-interface", is_flag=True, help="Give each node an eth1.")
@click.argument("command", nargs=-1)
def main(guests, image, nodes, slurm_conf, debian, runtime, keep, command, **alterations):
    """Start a Slurm cluster, and run COMMAND or a shell on it as an ordinary user."""
    if guests and (alterations != UNALTERED or nodes != 2 or debian):
        raise click.UsageError("--guests goes only with --image, --slurm-conf, --runtime, --keep")
    kind = GUESTS[guests] if guests else partial(Cluster, nodes, debian=debian, **alterations)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        with kind(slurm_conf=slurm_conf, runtime=runtime) as lab:
            env = {"TERM": os.environ.get("TERM", "dumb")}
            if image or DEMO_IMAGE.exists():
                env["IMAGE"] = lab.share(image or DEMO_IMAGE)
            sys.exit(_keep(lab, env) if keep else _attend(lab, command, env))
    except (LabUnavailable, LabError) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
