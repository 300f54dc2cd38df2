#!/bin/bash -p
# shellcheck shell=bash
# The installed `aircask`. An entry script in Python would die of a module's PYTHONHOME before
# its first line. This one has Python ignore such variables, and leaves them set for the user's
# programs. It is bash, since dash would drop exported functions such as `module`; -p keeps it
# from running them, or BASH_ENV.

bin=$(command -p readlink -f -- "$0")
bin=${bin%/*}

# The Python that aircask was installed for: beside it, or after `pip install --user` on the PATH.
python=python3
for installed in "$bin"/../lib*/python3.*/*-packages/aircask-*.dist-info; do
    [ -d "$installed" ] && installed=${installed%/*/*} && python=${installed##*/}
done
[ -x "$bin/$python" ] && python=$bin/$python

exec "$python" -E -P -m aircask "$@"
