#!/bin/sh
# Stand-in. It mends libtool before 2.5, which misreads the `-l NAME` that gfortran prints.
set -e
autoreconf --install --force
sed -i 's/if test x-L = "$p" ||/& test x-l = "$p" ||/' configure
