"""From a request to containers that stand ready on every node, and a plan that they confirm."""

import json
import logging
import os
import random
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from aircask.base import signals
from aircask.base.debug_log import Later
from aircask.base.errors import AircaskError, InputError, tolerated
from aircask.base.output import say
from aircask.base.processes import patience
from aircask.base.words import counted, some
from aircask.formats.fabric.files import load_fabrics
from aircask.formats.instance import find_instance, recognise
from aircask.formats.options import RunRequest
from aircask.formats.record.seen import FabricInUse
from aircask.host.mpi import CRAY_MPICH
from aircask.host.node import Node
from aircask.host.workplace import folders_on_the_way, needed_folders, working_directory
from aircask.image.reading import Image
from aircask.launch.agent import Agent
from aircask.launch.agents import Agents, AgentsLost
from aircask.launch.step import quoted, run_quietly
from aircask.plan import proof
from aircask.plan.facts import Facts
from aircask.plan.host_mpi import USE_THE_IMAGES, require_replaceable
from aircask.plan.mpi import mpi_of
from aircask.plan.placement import whole_cores
from aircask.plan.rendering import plan_as_text
from aircask.plan.run import (
    Plan,
    nodes_to_use,
    place,
    plan_run,
    refuse_a_second_launcher,
    wants_pmix,
    with_mendings,
)
from aircask.schedulers import ssh
from aircask.schedulers.interface import Allocation

NO_ROOM = "another `aircask run` has cores that this one needs"
BINDINGS = "aircask-bindings"

log = logging.getLogger(__name__)


class Session:
    """A trial says nothing and claims no cores. Any other session may have to wait for them."""

    def __init__(self, agents: Agents, request: RunRequest, facts: Facts, is_trial: bool) -> None:
        self.agents, self._request, self._is_trial = agents, request, is_trial
        began = time.monotonic()
        self._facts = facts if is_trial else _claim_cores(agents, request, facts)
        self.seconds_waited = time.monotonic() - began
        self._rejected: dict[str, str] = {}  # the host's stacks that have failed, and why
        self._settle(said=())

    def fabric_in_use(self) -> FabricInUse:
        if not proof.needs_proof(self.plan):
            return proof.as_planned(self.plan)
        in_use = self.prove()
        shape = f"{counted(self.plan.ranks, 'rank')} on {counted(len(self.plan.nodes), 'node')}"
        if self.plan.mpi.source == "host":
            shape += f", with the host's {self.plan.mpi}"
        say(f"{shape}: {proof.describe(in_use)}")
        return in_use

    def prove(self) -> FabricInUse:
        """A host stack that fails gives way to the next, and so `plan` may change."""
        while True:
            try:
                in_use = _probe(self.agents, self.plan)
                break
            except proof.ProofFailed as failure:
                if (stack := self.plan.fabric.netstack.stack_id) is None:
                    raise
                self._rejected[stack] = failure.message
            self._settle(said=self.plan.notes)
        if self.plan.mpi.source == "host":
            _check_bindings(self.agents, self.plan)
        return in_use

    def show(self, folders: Mapping[Path, str]) -> None:
        """Add folders, each with its reason, to those in the containers. `plan` changes."""
        self._facts = replace(self._facts, folders={**folders, **self._facts.folders})
        self._settle(said=self.plan.notes)

    def _settle(self, said: tuple[str, ...]) -> None:
        """Plan, and plan again for as long as the image's loader refuses the host's libraries."""
        agents, stage = self.agents, self._request.stage
        while True:
            plan = plan_run(self._request, self._facts, self._rejected)
            log.debug("the plan:\n%s", Later(plan_as_text, plan))
            refuse_a_second_launcher(plan)
            common = (plan.image.path, plan.folders, plan.workdir, stage)
            shared = agents.ask_each(Agent.hold, [(*common, node.binds) for node in plan.nodes])
            netstack = plan.fabric.netstack
            if not netstack.confirm or not (complaint := _loader_complaint(agents, plan)):
                break
            if (stack := netstack.stack_id) is None:
                message = f"the image's loader refuses the host's {plan.mpi}: {complaint}"
                raise AircaskError(message, USE_THE_IMAGES)
            self._rejected[stack] = f"the image's loader refused it ({complaint})"

        program = agents.ask_all(Agent.find_program, plan.command[0])[0]
        plan = replace(plan, command=(program, *plan.command[1:]))
        mendings = chain.from_iterable(agents.ask_all(Agent.mendings, program, plan.mpi.name))
        plan = with_mendings(plan, mendings, self._facts.environ)
        if not all(shared) and not plan.route.by_mpirun:
            note = (
                "each rank starts its own container (a setuid runtime, or no nsenter on the node)"
            )
            plan = replace(plan, notes=(*plan.notes, note))
        self.plan: Plan = plan
        for note in plan.notes:
            if not self._is_trial and note not in said:
                say(note)


@contextmanager
def open_session(
    request: RunRequest, image: Image, allocation: Allocation, is_trial: bool = False
) -> Iterator[Session]:
    mpi = mpi_of(image.manifest)
    if request.host_mpi:
        require_replaceable(image.manifest)
    fabrics = load_fabrics(mpi.key)
    workdir = working_directory(os.environ)
    folders = needed_folders(request.command, workdir, os.environ)
    for path in request.binds:
        if not path.exists():
            raise InputError(f"cannot bind {path}: it does not exist")
    for path in (*request.binds, *request.read_only, *request.writable):
        if os.path.exists(path):  # noqa: PTH110  (a branch's parent may be gone, or closed)
            folders = dict.fromkeys(folders_on_the_way(path), f"leads to {path}") | folders
        else:
            say(f"warning: there is no {path} to keep read-only or writable")
    named = find_instance(request.instance) if request.instance else None
    scheduler, count = allocation.scheduler, nodes_to_use(request, allocation)

    def survey(with_pmix: bool) -> tuple[Agents, tuple[Node, ...]]:
        stack.close()  # the agents of an earlier try
        agents = Agents(allocation, count, with_pmix, may_pack=not is_trial)
        stack.enter_context(closing(agents))
        return agents, tuple(agents.ask_all(Agent.survey, scheduler, fabrics, request, count == 1))

    with signals.handling(signals.interrupt), ExitStack() as stack:
        # The agents' own step shows whether the scheduler's PMIx works there, and what it offers.
        started = None
        if wants_pmix(request.launcher, mpi, allocation):
            with tolerated(AgentsLost):
                started = survey(with_pmix=True)
        agents, nodes = started or survey(with_pmix=False)
        if allocation.hosts:
            _refuse_twins(nodes)
        agents.names = [node.name for node in nodes]
        machines = {node.machine for node in nodes}
        instances = {machine: named or recognise(machine) for machine in machines}
        is_cray = any(node.host_mpi and node.host_mpi.name == CRAY_MPICH for node in nodes)
        if is_cray and (spool := scheduler.spool()):
            folders[spool] = "where Cray's PMI reads about the job step"
            request = replace(request, writable=(*request.writable, spool))
        environ = dict(os.environ)
        facts = Facts(image, allocation, nodes, fabrics, instances, workdir, folders, environ)
        session = Session(agents, request, facts, is_trial)
        if scheduler is ssh.SCHEDULER and not is_trial and (apart := agents.hosts_apart(workdir)):
            say(
                f"warning: {workdir} is another folder on {some(apart)}. "
                "The ranks there read its files, and what they write stays there."
            )
        yield session


def _refuse_twins(nodes: tuple[Node, ...]) -> None:
    """An MPI tells its nodes apart by their own names."""
    first: dict[str, Node] = {}
    for node in nodes:
        if (twin := first.setdefault(node.hostname, node)) is not node:
            raise InputError(
                f"{twin.name} and {node.name} both call themselves {node.hostname}",
                "List a machine under one name only, and give each machine a name of its own.",
            )


def _loader_complaint(agents: Agents, plan: Plan) -> str:
    complaints = agents.ask_all(Agent.loader_complaint, plan.fabric.netstack.confirm)
    named = zip(agents.names, complaints, strict=True)
    return next((f"on {name}, {complaint}" for name, complaint in named if complaint), "")


def _probe(agents: Agents, plan: Plan) -> FabricInUse:
    fabric, report_path = plan.fabric, agents.new_path("proof")
    plan = proof.plan_proof(plan, report_path)
    outcome, printed = run_quietly(agents, plan, patience())
    log.debug("the probe printed:\n%s", "\n".join(printed.splitlines()[:400]))
    lines = proof.GREETING.sub("", printed).splitlines()
    # Other libraries would do no better on a single bad node, and take as long again to fail.
    if outcome.timed_out and outcome.late:
        raise AircaskError(
            f"MPI did not start on {some(outcome.late)} in {patience():g} s, as it did on the rest",
            "Look for a hung file system there, or leave it out of the job.",
        )
    if outcome.status and (apart := proof.cut_off(plan, printed)):
        raise AircaskError(
            f"the other nodes reach each other over {fabric.name}, but not {some(apart)}",
            "Leave it out of the job, or check its link, firewall or security group.",
        )
    if outcome.timed_out:
        raise proof.ProofFailed(
            f"the ranks did not reach each other over {fabric.name} in {patience():g} s",
            "Check the firewall or security group between the nodes, and `aircask doctor`.",
        )
    if outcome.error:
        raise outcome.error
    for report in filter(None, agents.ask_all(Agent.read, report_path)):
        with suppress(json.JSONDecodeError):  # cut off when a rank crashed
            return proof.judge_proof(plan, json.loads(report))
    raise proof.ProofFailed(
        f"MPI did not start over {fabric.name} with the {fabric.netstack.origin}'s libraries. "
        f"The ranks said:{quoted(lines[:40])}",
        "The program was not run. `aircask doctor` checks a node.",
    )


def _check_bindings(agents: Agents, plan: Plan) -> None:
    """No file tells what an MPI takes for .true., say, so a Fortran program has to try it."""
    trial = replace(proof.plan_proof(plan, Path()), command=(BINDINGS,))
    outcome, printed = run_quietly(agents, trial, patience())
    if outcome.error:
        raise outcome.error
    if outcome.status or outcome.timed_out:
        lines = list(dict.fromkeys(printed.splitlines()))
        raise AircaskError(
            f"the image's Fortran interfaces do not work on the host's {plan.mpi}, "
            f"so results could be wrong. The check said:{quoted(lines[:12])}",
            f"The program was not run. {USE_THE_IMAGES}",
        )


def _claim_cores(agents: Agents, request: RunRequest, facts: Facts) -> Facts:
    """Returns the facts with the CPUs that other runs have. In a job it waits, as srun does.

    Each run writes its claim and then reads the others', so of two that collide at least one sees
    it. That one gives up its claim on all nodes, and no two can wait for each other.
    """
    job = facts.allocation.job_id or "none"
    is_waiting = False
    while True:
        wanted = [
            whole_cores(node.machine, placement.cpus)
            for node, placement in zip(facts.nodes, place(request, facts), strict=True)
        ]
        held = agents.ask_each(Agent.claim, [(job, own) for own in wanted])
        if not any(map(frozenset.intersection, wanted, held)):
            return facts
        taken = {node.name: cpus for node, cpus in zip(facts.nodes, held, strict=True)}
        has_no_room = taken == facts.taken
        if has_no_room and (request.oversubscribe or not facts.allocation.job_id):
            if not request.oversubscribe:
                say(f"{NO_ROOM}, so they share them and both will be slow")
            return facts
        agents.ask_all(Agent.claim, job, frozenset())
        if has_no_room and not is_waiting:
            is_waiting = True
            say(f"{NO_ROOM}; waiting for them (--oversubscribe would share them)")
        facts = replace(facts, taken=taken)
        # At random, so that two runs that began together do not collide again.
        time.sleep(random.uniform(0, 1 if is_waiting else 0.1))
