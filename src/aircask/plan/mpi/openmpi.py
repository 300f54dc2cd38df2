"""Open MPI 4.1 and 5."""

from collections.abc import Callable, Sequence
from pathlib import Path

from aircask.base.errors import AircaskError
from aircask.formats.fabric import Fabric
from aircask.plan.mpi.interface import Algorithm, Collective, Mpi, Rule, Rules
from aircask.plan.parts import Setting

# The numbers are the same in 4.1 and 5.0.
COLLECTIVES = {
    "broadcast": Collective(
        "bcast",
        7,
        (
            "basic_linear",
            "chain",
            "pipeline",
            "split_binary_tree",
            "binary_tree",
            "binomial",
            "knomial",
            "scatter_allgather",
            "scatter_allgather_ring",
        ),
        # None that cuts a message up, into segments or shares. Each rank would cut by its own
        # datatype, and those may differ: the broadcast then hangs, or delivers wrong data.
        (Algorithm(1), Algorithm(2, 4), *(Algorithm(number) for number in (3, 5, 6, 7))),
    ),
    "allreduce": Collective(
        "allreduce",
        2,
        (
            "basic_linear",
            "nonoverlapping",
            "recursive_doubling",
            "ring",
            "segmented_ring",
            "rabenseifner",
        ),
        # Not the two rings: a rule would also apply them to an operation that does not commute,
        # for which they give a wrong result.
        tuple(Algorithm(number) for number in (1, 2, 3, 6)),
    ),
}


class OpenMpi(Mpi):
    name = "Open MPI"
    key = "openmpi"
    soname = r"libmpi\.so\.\d+"
    launchers = ("mpirun", "mpiexec", "orterun", "prterun")
    settings_file = "~/.openmpi/mca-params.conf"
    pmi = "pmix"

    local_rank_variable = "OMPI_COMM_WORLD_LOCAL_RANK"
    included_interfaces_variable = "OMPI_MCA_btl_tcp_if_include"
    excluded_interfaces_variable = "OMPI_MCA_btl_tcp_if_exclude"
    collectives_variable = "OMPI_MCA_coll"
    yield_when_idle = (
        Setting("OMPI_MCA_mpi_yield_when_idle", "1", "a waiting rank must give way on its CPU"),
    )
    choosable_algorithms = Setting(
        "OMPI_MCA_coll_tuned_use_dynamic_rules", "1", "the probe chooses algorithms"
    )
    collectives = COLLECTIVES
    if_no_algorithm_runs = (
        "See that OMPI_MCA_coll, or mca-params.conf, does not leave out the component `tuned`."
    )
    if_rules_are_ignored = (
        "Look for a raised priority of adapt, han, hcoll or ucc, in OMPI_MCA_coll_* and "
        "in mca-params.conf."
    )

    @property
    def _is_4(self) -> bool:
        return self.version.startswith("4.")

    def require_support(self, fabric: Fabric) -> None:
        if not fabric.pml:
            raise AircaskError(
                f"the file of the {fabric.name} fabric is for MPICH alone",
                "Give it a table [openmpi], as the shipped files have, or use an MPICH image.",
            )

    def rank_settings(self, folder: Path) -> list[Setting]:
        return [
            Setting(f"OMPI_MCA_{user}_backing_directory", str(folder), "removed even after a kill")
            for user in ("btl_sm", "osc_sm", "osc_rdma")
        ]

    def launcher_command(
        self, ranks_by_host: Sequence[tuple[str, int]], address: str, relay: Sequence[str]
    ) -> list[str]:
        total = sum(ranks for _, ranks in ranks_by_host)
        hosts = ",".join(f"{host}:{ranks}" for host, ranks in ranks_by_host)
        command = ["mpirun", "--allow-run-as-root", "-n", str(total), "--host", hosts]
        command += ["--map-by", "slot", "--bind-to", "none"]
        if not self._is_4:
            command += ["--output", ":raw"]  # or it may move an unfinished line to the other stream
        return command

    def launcher_settings(self, relay: Sequence[str], folder: Path) -> list[Setting]:
        if self._is_4:
            prefix, runtime, remote = "OMPI_MCA_", "orte", "rsh"
        else:
            prefix, runtime, remote = "PRTE_MCA_", "prte", "ssh"
        agent = " ".join(["/bin/sh", *relay])
        settings = (
            ("ras", "^slurm,tm,pbs,lsf,gridengine", "the plan names the hosts"),
            ("plm", remote, "the container has no srun"),
            (f"plm_{remote}_agent", agent, "daemons start in the waiting job step"),
            (f"plm_{remote}_no_tree_spawn", "1", "only the first node's relay is read"),
            (f"{runtime}_leave_session_attached", "1", "a daemon must outlive its ranks' start"),
            (f"{runtime}_tmpdir_base", str(folder), "removed with the run"),
        )
        return [Setting(prefix + name, value, reason) for name, value, reason in settings]

    def tuning(
        self, rules: Rules, ranks: int, folder: Path
    ) -> tuple[dict[str, str], tuple[Setting, ...]]:
        """A file that Open MPI cannot read is ignored in silence."""
        files = {"tuned": _rules_file(rules, ranks, [], _tuned_line)}
        settings = [
            ("tuned_use_dynamic_rules", "1", "the tuning's algorithms"),
            ("tuned_dynamic_rules_filename", f"{folder}/tuned", "the tuning's algorithms"),
        ]
        settings += [
            (f"tuned_{collective.name}_algorithm", "0", "a forced algorithm outranks the rules")
            for collective in COLLECTIVES.values()
        ]
        # From 5.0 on, han outranks tuned between nodes. Its own rules hand over just these calls,
        # whereas a higher priority for tuned would change every collective.
        if not self._is_4:
            whole_communicator = ["1", "2"]  # one level of han's hierarchy, and its number
            files["han"] = _rules_file(rules, ranks, whole_communicator, _han_line)
            settings += [
                ("han_use_dynamic_file_rules", "1", "han would hide the rules"),
                ("han_dynamic_rules_filename", f"{folder}/han", "han would hide the rules"),
            ]
        return files, tuple(Setting(f"OMPI_MCA_coll_{name}", *rest) for name, *rest in settings)


def _tuned_line(rule: Rule) -> str:
    return " ".join(map(str, (rule.from_bytes, *rule.algorithm)))


def _han_line(rule: Rule) -> str:
    return f"{rule.from_bytes} {'tuned' if rule.algorithm.number else 'han'}"


def _rules_file(rules: Rules, ranks: int, level: list[str], line: Callable[[Rule], str]) -> str:
    """Each list is its length, then its items. Only communicators of `ranks` are affected."""
    untouched = [Rule(0, Algorithm())]
    lines = [str(len(rules))]
    for operation, own in rules.items():
        by_least_ranks = {1: untouched, ranks: own, ranks + 1: untouched}
        lines += [str(COLLECTIVES[operation].number), *level, str(len(by_least_ranks))]
        for least_ranks, by_size in by_least_ranks.items():
            lines += [str(least_ranks), str(len(by_size)), *map(line, by_size)]
    return "\n".join(lines) + "\n"
