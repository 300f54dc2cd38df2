# shellcheck shell=sh disable=SC2154,SC2317 # the parts of image-env.sh share their variables
# Chooses the fabric, and prints the variables to set.

# set_up_mpi PROGRAM
set_up_mpi() {
    own_namespace=false
    if inherited PMIX_RANK; then
        offer PMIX_MCA_gds hash # the one way of storing data that every version of PMIx has
        inherited PMIX_SECURITY_MODE && any , test native = && offer PMIX_MCA_psec native
        # Ranks in separate user namespaces can neither read each other's memory nor /proc/PID/fd.
        case $(first_line "$root/proc/self/uid_map") in '' | *4294967295) ;; *)
            own_namespace=true
            offer UCX_POSIX_USE_PROC_LINK n
            offer FI_SHM_DISABLE_CMA 1
            ;;
        esac
    fi
    if inherited AIRCASK_FABRIC && [ "$value" != auto ]; then
        use_fabric "$value"
    elif started_without_pmix "$1"; then
        refuse 'start-this-with-srun---mpi=pmix'
    elif spans_nodes; then
        use_fabric "$(best_fabric)"
    else
        use_fabric shm
    fi
}

# Each task would run alone as rank 0 of 1, and end well.
started_without_pmix() {
    case ${1##*/} in mpirun* | mpiexec*) return 1 ;; esac
    ! inherited PMIX_RANK && inherited SLURM_STEP_NUM_TASKS && [ "$value" != 1 ]
}

spans_nodes() {
    if inherited OMPI_COMM_WORLD_LOCAL_SIZE; then
        local_size=$value
        inherited OMPI_COMM_WORLD_SIZE && [ "$value" != "$local_size" ]
    elif inherited SLURM_STEP_NUM_NODES || inherited SLURM_JOB_NUM_NODES; then
        [ "$value" != 1 ]
    else
        inherited PMIX_RANK
    fi
}

# each_folder COMMAND...: with each folder of fabrics, the most important first, until it succeeds.
each_folder() {
    inherited XDG_CONFIG_HOME || value=${HOME:-}/.config
    usual=$value/aircask:/etc/aircask
    inherited AIRCASK_CONFIG || value=$usual
    value=$value:$hooks
    any : "$@"
}

list_fabrics() {
    printf '%s\n' "$1"/fabrics/*.toml
    false
}

has_fabric() {
    file=$2/fabrics/$1.toml
    [ -f "$file" ]
}

# load_fabric NAME: `aircask compile-fabrics` has turned its file into variables and functions.
load_fabric() {
    each_folder has_fabric "$1" || { file= && return 1; }
    sum=$(sha256sum <"$file")
    [ "$(first_line "${file%.toml}.compiled.sh")" = "# ${sum%% *}" ] || return 1
    # shellcheck source=/dev/null
    . "${file%.toml}.compiled.sh"
}

# The one with the highest priority that is present, working or not.
best_fabric() {
    best=tcp highest=0
    for fabric in $(each_folder list_fabrics | sed -n 's|.*/\([A-Za-z0-9_.-]*\)\.toml$|\1|p' | sort -u); do
        load_fabric "$fabric" || { best=$fabric && break; } # it might have been the fast one
        [ "$priority" -gt "$highest" ] && find_adapters && best=$fabric highest=$priority
    done
    echo "$best"
}

use_fabric() {
    if ! load_fabric "$1"; then
        if [ -n "$file" ]; then
            refuse run-aircask-compile-fabrics "$file is new or has changed: run \`aircask compile-fabrics\`"
        else
            refuse no-readable-description-of-the-fabric "there is no fabric '$1'"
        fi
    elif user_chose_otherwise; then
        [ "$has_adapters" = false ] ||
            warn "$choice=$value is set, so the image leaves the network to you and may not use $1."
    else
        fabric_settings
        [ "$uses_tcp" = false ] || keep_off_bridges
        [ "$has_adapters" = false ] || use_adapters "$1"
    fi
}

# True when the user has chosen a transport that the fabric's settings would work against.
user_chose_otherwise() {
    for choice in OMPI_MCA_pml OMPI_MCA_pml_ob1_priority OMPI_MCA_btl FI_PROVIDER $provider_lists; do
        inherited "$choice" || continue
        case $choice=$value in
        OMPI_MCA_pml=^*) case ,${value#^}, in *,"$pml",*) return 0 ;; esac ;;
        OMPI_MCA_pml=*) [ "$value" = "$pml" ] || return 0 ;;
        OMPI_MCA_pml_ob1_priority=-1 | OMPI_MCA_btl=^*) ;;
        OMPI_MCA_pml_ob1_priority=*) [ "$pml" != cm ] || return 0 ;;
        OMPI_MCA_btl=*tcp*) [ "$pml" = ob1 ] || [ "$uses_tcp" = true ] || return 0 ;;
        OMPI_MCA_btl=*) ;;
        *_exclude=*) return 0 ;;
        *) [ -z "$provider" ] || [ "${value%%;*}" = "${provider%%;*}" ] || return 0 ;;
        esac
    done
    return 1
}

use_adapters() {
    if ! find_adapters; then
        refuse "this-node-has-no-$1-adapter" "AIRCASK_FABRIC is $1, but this node has no such adapter"
    elif [ -z "$devices" ]; then
        refuse "$1-is-present-but-unusable" "$1 is present but unusable: $fault. Ask the" \
            "administrator, or accept the slow path with AIRCASK_FABRIC=tcp"
    else
        [ "$host_only" = false ] || warn "$1 needs the host's libraries, which \`aircask run\` brings in."
        # Among several, Open MPI takes the nearest from libfabric; UCX does so within the list.
        case $stripes:$devices in false:*,*) ;; *) offer "$device_variable" "$devices" ;; esac
        for driver in $drivers; do driver_settings "$driver"; done
    fi
}

# Open MPI would also try bridges that lead nowhere, and hang.
keep_off_bridges() {
    bridges=
    for interface in "$root"/sys/class/net/*; do
        case ${interface##*/} in docker* | br-* | virbr* | lx[cd]br* | podman* | cni* | idrac*)
            bridges=$bridges,${interface##*/}
            ;;
        esac
    done
    [ -z "$bridges" ] || inherited OMPI_MCA_btl_tcp_if_include || offer OMPI_MCA_btl_tcp_if_exclude "lo$bridges"
}

# offer NAME VALUE: the user's own value wins. Of two lines for one variable, the later counts.
offer() {
    case $own_namespace:$1=$2 in true:UCX_TLS=^*) set -- "$1" "$2,cma" ;; esac
    [ -z "$1" ] || inherited "$1" || printf '%s=%s\n' "$1" "$2"
}

# forbid NAME [REGULAR_EXPRESSION]: a value that matches it may stay.
forbid() {
    inherited "$1" || return 0
    printf '%s\n' "$value" | grep -Pqx -- "${2:-}" || mend "$1" '' "it can stop the fabric from starting"
}

mended() {
    [ "${4:-}" = quietly ] || (warn "inherited $1=$value is removed: $3.")
    printf '%s\n' "$1${2:+=$2}"
}

# refuse WORD [WHY...]: makes MPI_Init fail, and no other program. Open MPI shows the word as a
# missing component.
refuse() {
    offer OMPI_MCA_pml "aircask:$1"
    shift
    [ $# = 0 ] || warn "MPI will not start: $*."
}

# Speaks only in a parallel job, and once on each node.
warn() {
    inherited PMIX_RANK || return 0
    inherited OMPI_COMM_WORLD_LOCAL_RANK || inherited SLURM_LOCALID || value=0
    [ "$value" != 0 ] || printf 'aircask: %s\n' "$*" >&2
}
