# shellcheck shell=sh disable=SC2154 # the parts share their variables
# The rules for MPICH's own variables.

# The variable is $name, and has $value.
mend_mpi_variable() {
    case $name=$value in
    # Slurm sets these for every job from 23.11 on.
    HYDRA_BOOTSTRAP=slurm | HYDRA_LAUNCHER=slurm | HYDRA_LAUNCHER_EXTRA_ARGS=--external-launcher)
        mend "$name" '' "the container has no srun" quietly
        ;;
    MPIR_CVAR_CH4_NETMOD=ucx) mend "$name" '' "the image's MPICH has libfabric alone" ;;
    esac
}

mend_mpi() {
    :
}

# steady_sums MPI: each of them would add within each node first.
steady_sums() {
    why="GCHP's sums would depend on the nodes"
    by_default MPIR_CVAR_ALLREDUCE_DEVICE_COLLECTIVE 0 "$why"
    by_default MPIR_CVAR_REDUCE_DEVICE_COLLECTIVE 0 "$why"
    case $1 in
    'Intel MPI')
        by_default I_MPI_CBWR 1 "$why"
        by_default I_MPI_ADJUST_ALLREDUCE 12 "GCHP's manual asks for it"
        by_default I_MPI_ADJUST_GATHERV 3 "GCHP's manual asks for it"
        ;;
    'Cray MPICH')
        by_default MPICH_ALLREDUCE_NO_SMP 1 "$why"
        by_default MPICH_REDUCE_NO_SMP 1 "$why"
        ;;
    esac
}

# by_default NAME VALUE WHY: a user's own value stays.
by_default() {
    inherited "$1" || mend "$@" quietly
}
