# shellcheck shell=sh disable=SC2154,SC2317
# The variables of the host that cannot work in the container. The image alone and `aircask run`
# both source this inside it, each with its own `mended`, which gets the arguments of `mend`.
#
# $__exported_env__ has the host's variables, one on a line. Apptainer and SingularityCE hide them
# there while they source an image's scripts, and later restore those that no script has set.

# Line by line: in their older interpreters, * does not match the end of a line.
names='' components=''
while IFS='=' read -r name value; do
    case $name in '' | *[!A-Za-z0-9_]*) ;; *)
        eval "host_$name=\$value"
        names="$names $name"
        ;;
    esac
done <<END
${__exported_env__:-}
END

# inherited NAME: true when the variable is set and not empty; leaves its value in $value.
inherited() {
    eval "value=\${$1:-\${host_$1:-}}"
    [ -n "$value" ]
}

# mend NAME NEW_VALUE WHY [quietly]: an empty value removes it.
mend() {
    eval "own=\${$1:-\$value}"
    [ "$own" = "$value" ] || return 0 # the image, or APPTAINERENV_, has set another
    mended "$@"
    unset "$1"
    eval "host_$1=\$2"
}

# mend_inherited PROGRAM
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
        OMPI_MCA_*_cuda_support) mend "$name" '' "the image has no CUDA" quietly ;;
        OMPI_MCA_*_*) ;;
        OMPI_MCA_*)
            [ "${value#^}" != "$value" ] || ! any , is_lacking ||
                mend "$name" '' "it names a component that the image lacks"
            ;;
        esac
    done
    # PMIx tries these next. They stay, since they may mean something else to the program.
    if ! inherited TMPDIR && { inherited TEMP || inherited TMP; }; then
        can_write || mend TMPDIR /tmp "the container cannot write in TEMP or TMP" quietly
    fi
    if inherited OMPI_MCA_btl_tcp_if_include && inherited OMPI_MCA_btl_tcp_if_exclude; then
        mend OMPI_MCA_btl_tcp_if_exclude '' "Open MPI refuses it beside a list of included ones"
    fi
    if [ -e "$root/opt/aircask/bin/gchp" ] || [ "${1##*/}" = gchp ]; then
        leave_out_han
    fi
}

# A list of the components to use is the user's choice; one of those to leave out gains han.
leave_out_han() {
    inherited OMPI_MCA_coll || :
    case $value, in
    , | ^,) set -- ^han ;;
    ^han,* | *,han,* | [!^]*) set -- "$value" ;;
    *) set -- "$value,han" ;;
    esac
    mend OMPI_MCA_coll "$1" "under han, GCHP can crash, and its sums depend on the nodes" quietly
}

# any SEPARATOR TEST...: whether the test holds for an item of $value.
any() {
    separator=$1 items=$value$1
    shift
    while [ -n "$items" ]; do
        "$@" "${items%%"$separator"*}" && return 0
        items=${items#*"$separator"}
    done
    return 1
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

# Open MPI 5 calls vader sm, and no longer lists its one component of pmix.
is_lacking() {
    : "${components:=$(env -i HOME=/ PATH="$PATH" ompi_info --parsable 2>/dev/null | tr '\n' ' ')}"
    framework=${name#OMPI_MCA_}
    case $components in
    *"mca:$framework:$1:"* | *"mca:$framework:${1#vader}sm:"*) false ;;
    *"mca:$framework:"*) ;;
    *) [ "$framework" = pmix ] ;;
    esac
}
