# shellcheck shell=sh disable=SC2154 # the parts of image-env.sh share their variables
# Chooses the fabric and prints the variables to set.

# Speaks only in a parallel job, and once on each node.
warn() {
    inherited PMIX_RANK || return 0
    inherited OMPI_COMM_WORLD_LOCAL_RANK || inherited SLURM_LOCALID || value=0
    [ "$value" != 0 ] || printf 'aircask: %s\n' "$*" >&2
}

# offer NAME VALUE: the user's own value wins.
offer() {
    case $1 in '' | [0-9]* | *[!A-Za-z0-9_]*) return 0 ;; esac
    inherited "$1" || printf '%s=%s\n' "$1" "$2"
}

# Makes MPI_Init fail, and no other program: Open MPI reports the words as a missing component.
# Of two lines for one variable, the later counts.
refuse() {
    offer OMPI_MCA_pml "aircask:$1"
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

# Without PMIx each task would run alone as rank 0 of 1, and end well.
started_without_pmix() {
    case ${1##*/} in mpirun* | mpiexec*) return 1 ;; esac
    ! inherited PMIX_RANK && inherited SLURM_STEP_NUM_TASKS && [ "$value" != 1 ]
}

# Leaves in $fabric the one with the highest priority that is present, working or not.
choose_fabric() {
    fabric=tcp best=0
    list_fabrics
    for name in $fabrics; do
        read_fabric "$name" || continue
        if ! is_understood; then
            fabric=$name # it might have been the fast one
            return 0
        fi
        case $priority in '' | *[!0-9]*) continue ;; esac
        case $device_class in '' | net) continue ;; esac
        if [ "$priority" -gt "$best" ] ||
            { [ "$priority" = "$best" ] && [ "$best" != 0 ] && sorts_before "$name" "$fabric"; }; then
            if find_adapters; then
                fabric=$name best=$priority
            fi
        fi
    done
}

sorts_before() {
    # shellcheck disable=SC3012 # in POSIX since 2024, and in every shell that runs this
    [ "$1" \< "$2" ]
}

# True when the user has chosen a transport that the fabric's settings would work against.
user_chose_otherwise() {
    for choice in OMPI_MCA_pml OMPI_MCA_pml_ob1_priority OMPI_MCA_btl FI_PROVIDER \
        OMPI_MCA_opal_common_ofi_provider_include OMPI_MCA_mtl_ofi_provider_include \
        OMPI_MCA_opal_common_ofi_provider_exclude OMPI_MCA_mtl_ofi_provider_exclude; do
        inherited "$choice" || continue
        case $choice=$value in
        OMPI_MCA_pml=^*) case ,${value#^}, in *,"$pml",*) return 0 ;; esac ;;
        OMPI_MCA_pml=*) [ "$value" = "$pml" ] || return 0 ;;
        OMPI_MCA_pml_ob1_priority=-1) ;;
        OMPI_MCA_pml_ob1_priority=*) [ "$pml" != cm ] || return 0 ;;
        OMPI_MCA_btl=^*) ;;
        OMPI_MCA_btl=*tcp*) [ "$pml" = ob1 ] || [ "$windows_over_tcp" = true ] || return 0 ;;
        OMPI_MCA_btl=*) ;;
        *_exclude=*) [ -z "$provider" ] || return 0 ;;
        *) [ -z "$provider" ] || [ "${value%%;*}" = "${provider%%;*}" ] || return 0 ;;
        esac
    done
    return 1
}

print_adapter_settings() {
    if ! find_adapters; then
        warn "AIRCASK_FABRIC is $fabric, but this node has no such adapter. MPI will not start."
        refuse "this-node-has-no-$fabric-adapter"
        return 0
    elif [ -z "$devices" ]; then
        warn "$fabric is present but unusable: $fault. MPI will not start." \
            "Ask the administrator, or accept the slow path with AIRCASK_FABRIC=tcp."
        refuse "$fabric-is-present-but-unusable"
        return 0
    elif [ "$host_only" = true ]; then
        warn "$fabric needs the host's libraries, which \`aircask run\` brings into the image."
    fi
    # Among several, Open MPI takes the nearest from libfabric; UCX does so within the list.
    case $stripes:$devices in
    false:*,*) ;;
    *) offer "$device_variable" "$devices" ;;
    esac
    while IFS= read -r setting; do
        case $found_drivers in *" ${setting%%.*} "*)
            setting=${setting#*.}
            offer "${setting%%=*}" "${setting#*=}"
            ;;
        esac
    done <<END
$driver_env
END
}

# Open MPI would also try bridges that lead nowhere, and hang.
print_ethernet_settings() {
    inherited OMPI_MCA_btl_tcp_if_include && return 0
    bridges=
    for interface in "$root"/sys/class/net/*; do
        if matches "${interface##*/}" 'docker* br-* virbr* lxcbr* lxdbr* podman* cni* idrac*'; then
            bridges=$bridges,${interface##*/}
        fi
    done
    [ -z "$bridges" ] || offer OMPI_MCA_btl_tcp_if_exclude "lo$bridges"
}

print_fabric_settings() {
    if ! read_fabric "$fabric" || ! is_understood; then
        warn "the image cannot read a description of the fabric '$fabric'. MPI will not start."
        refuse "no-readable-description-of-the-fabric"
        return 0
    fi
    if user_chose_otherwise; then
        chosen=$choice=$value
        case $device_class in
        '' | net) ;;
        *) warn "$chosen is set, so the image leaves the network to you and may not use $fabric." ;;
        esac
        return 0
    fi
    while IFS= read -r setting; do
        case $own_namespace:$setting in true:UCX_TLS=^*) setting=$setting,cma ;; esac
        offer "${setting%%=*}" "${setting#*=}"
    done <<END
$env
END
    if [ "$device_class" = net ] || [ "$windows_over_tcp" = true ]; then
        print_ethernet_settings
    fi
    case $device_class in '' | net) ;; *) print_adapter_settings ;; esac
}

# Ranks in separate user namespaces can neither read each other's memory nor /proc/PID/fd.
print_namespace_settings() {
    own_namespace=false
    first_line "$root/proc/self/uid_map"
    case $line in '' | *4294967295) return 0 ;; esac
    inherited PMIX_RANK || return 0
    own_namespace=true
    offer UCX_POSIX_USE_PROC_LINK n
    offer FI_SHM_DISABLE_CMA 1
}

print_pmix_settings() {
    inherited PMIX_RANK || return 0
    # The one way of storing data that every version of PMIx has.
    offer PMIX_MCA_gds hash
    inherited PMIX_SECURITY_MODE || return 0
    case ,$value, in *,native,*) ;; *) return 0 ;; esac
    if inherited PMIX_MCA_psec && [ "$value" = munge ] && [ ! -d "$root/run/munge" ]; then
        warn "PMIX_MCA_psec=munge is replaced by native: the container cannot reach munge."
        echo PMIX_MCA_psec=native
    fi
    offer PMIX_MCA_psec native
}

# Under han, GCHP can crash on three nodes, and its sums depend on how many there are. A list of
# the components to use is the user's choice; one of those to leave out gains han.
print_collective_settings() {
    [ -e "$root/opt/aircask/bin/gchp" ] || [ "${1##*/}" = gchp ] || return 0
    inherited OMPI_MCA_coll || value=^
    case ,${value#^}, in *,han,*) return 0 ;; esac
    case $value in
    ^) echo 'OMPI_MCA_coll=^han' ;;
    ^*) printf 'OMPI_MCA_coll=%s,han\n' "$value" ;;
    esac
}

# print_settings COMMAND
print_settings() {
    # A host's MPI module sets this. Left empty, Apptainer removes it.
    if inherited OPAL_PREFIX && [ ! -d "$value" ]; then
        warn "OPAL_PREFIX=$value is ignored: there is no such folder in the container."
        echo OPAL_PREFIX=
    fi
    print_pmix_settings
    print_namespace_settings
    print_collective_settings "$1"
    find_description_folders
    if inherited AIRCASK_FABRIC && [ "$value" != auto ]; then
        fabric=$value
    elif started_without_pmix "$1"; then
        refuse 'start-this-with-srun---mpi=pmix'
        return 0
    elif spans_nodes; then
        choose_fabric
    else
        fabric=shm
    fi
    print_fabric_settings
}
