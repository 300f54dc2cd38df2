#!/bin/sh
# Installs Apptainer, without setuid, on Ubuntu, AlmaLinux or Rocky Linux. Run it as root.
# Unless it is given --compute-node, it also installs what aircask needs for its own installation
# and for building images. What a node has already, as from a custom image, is left alone.
set -eu

lacks() {
    ! command -v "$1" >/dev/null
}

tools="make git buildah newuidmap uv"
if [ "${1-}" = --compute-node ]; then
    tools=
fi
is_bare=
for tool in $tools; do
    if lacks "$tool"; then
        is_bare=yes
    fi
done
if [ -z "$is_bare" ] && ! lacks apptainer; then
    exit 0
fi

# A node that has just booted may find the package manager busy, and when many nodes boot at
# once a mirror may refuse some of them.
retry() {
    for pause in 5 20 60; do
        "$@" && return
        sleep "$pause"
    done
    "$@"
}

if command -v apt-get >/dev/null; then
    export DEBIAN_FRONTEND=noninteractive
    # Left alone, needrestart would restart the node's daemons while it is being set up.
    export NEEDRESTART_SUSPEND=1
    retry apt-get update
    if lacks apptainer; then
        retry apt-get install -y software-properties-common
        retry add-apt-repository -y ppa:apptainer/ppa
        retry apt-get install -y apptainer
    fi
    if [ -n "$is_bare" ]; then
        retry apt-get install -y make git buildah uidmap python3-pip
    fi
    python=python3
elif command -v dnf >/dev/null; then
    if lacks apptainer; then
        retry dnf install -y epel-release
        retry dnf install -y apptainer
    fi
    if [ -n "$is_bare" ]; then
        retry dnf install -y make git buildah shadow-utils python3.11-pip
    fi
    python=python3.11
else
    echo "$0: found neither apt-get nor dnf. Use Ubuntu, AlmaLinux or Rocky Linux." >&2
    exit 1
fi

# Ubuntu 22.04's Python is too old for aircask. uv brings a newer one into the user's home, which
# the compute nodes share.
if [ -n "$is_bare" ] && lacks uv; then
    retry "$python" -m pip install --quiet --target=/opt/uv uv
    ln -s /opt/uv/bin/uv /usr/local/bin/uv
fi

restricted=$(cat /proc/sys/kernel/apparmor_restrict_unprivileged_userns 2>/dev/null || true)
if [ "$restricted" = 1 ] && [ ! -e /etc/apparmor.d/apptainer ]; then
    echo "$0: warning: users cannot run Apptainer until it has an AppArmor profile." >&2
    echo "See the Apparmor section of Apptainer's INSTALL.md." >&2
fi

apptainer --version
