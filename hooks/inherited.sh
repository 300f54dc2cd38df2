# shellcheck shell=sh disable=SC2154,SC2317
# The variables of the host that cannot work in the container. The image alone and `aircask run`
# both source this inside it, each with its own `mended`, which gets the arguments of `mend`.

# shellcheck source=hooks/inherited/variables.sh
. "$hooks/inherited/variables.sh"

# Each MPI has a file here and in image-env, with the same functions.
mpi=openmpi
[ ! -e "$root/opt/aircask/bin/mpiexec.hydra" ] || mpi=mpich
# shellcheck source=/dev/null
. "$hooks/inherited/$mpi.sh"

# mend_inherited PROGRAM [MPI]: only `aircask run` names the MPI, which may then be the host's.
mend_inherited() {
    for name in $names; do
        eval "value=\$host_$name"
        [ -n "$value" ] || continue
        case $name in
        PMIX_*TMPDIR) ;;
        OPAL_*PREFIX | OPAL_*DIR | PMIX_*PREFIX | PMIX_*DIR | PRTE_*PREFIX | PRTE_*DIR | \
            *_MCA_mca_*component_path | FI_PROVIDER_PATH | UCX_MODULE_DIR | HWLOC_PLUGINS_PATH | \
            GCONV_PATH | LOCPATH)
            mend "$name" '' "it leads to the host's software"
            ;;
        LD_PRELOAD | LD_AUDIT)
            mend "$name" '' "it is for the host's C library; APPTAINERENV_$name sets one inside"
            ;;
        TMPDIR | *_MCA_*_tmpdir_base | *_MCA_*_backing_directory)
            can_write || mend "$name" '' "the container cannot write there"
            ;;
        HDF5_PLUGIN_PATH | UDUNITS2_XML_PATH | SSL_CERT_FILE | SSL_CERT_DIR | CURL_CA_BUNDLE)
            any : test -e || mend "$name" '' "the container does not show it" quietly
            ;;
        LANG | LC_*)
            case $value in *_[A-Z][A-Z]* | UTF-8)
                [ -e "$root/usr/lib/locale/locale-archive" ] ||
                    mend "$name" C.UTF-8 "the image has no other locale" quietly
                ;;
            esac
            ;;
        UCX_NET_DEVICES | FI_*_IFACE | FI_*_DEVICE_NAME | OMPI_MCA_btl_tcp_if_include)
            any , may_be_a_device || mend "$name" '' "this node has no such device"
            ;;
        PMIX_MCA_psec | PMIX_MCA_gds | PMIX_MCA_ptl)
            case $value in ^* | *native* | none | *hash*) ;; *)
                { [ "$value" = munge ] && [ -d "$root/run/munge" ]; } ||
                    mend "$name" '' "the image's PMIx cannot use it"
                ;;
            esac
            ;;
        *) mend_mpi_variable ;;
        esac
    done
    # PMIx tries these next. They stay, since they may mean something else to the program.
    if ! inherited TMPDIR && { inherited TEMP || inherited TMP; }; then
        can_write || mend TMPDIR /tmp "the container cannot write in TEMP or TMP" quietly
    fi
    mend_mpi
    if [ -e "$root/opt/aircask/bin/gchp" ] || [ "${1##*/}" = gchp ]; then
        steady_sums "${2:-}"
    fi
}

# Not the built-in test, which in Apptainer takes no folder for writable.
can_write() {
    [ -d "$value" ] && /usr/bin/test -w "$value"
}

may_be_a_device() {
    case $1 in all | ^* | */* | *'*'*) return 0 ;; esac
    set -- "$root"/sys/class/*/"${1%%:*}"*
    [ -e "$1" ]
}
