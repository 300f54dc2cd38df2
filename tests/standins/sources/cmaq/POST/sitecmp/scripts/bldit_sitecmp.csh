#! /bin/csh -f
# Stand-in.
setenv compiler $1
cd ../../..
source ./config_cmaq.csh
UTIL/bldmake/scripts/bldit_bldmake.csh POST/sitecmp/scripts/BLD_sitecmp_v55_$1 sitecmp_v55.exe \
    UTIL/serial.F90 -DNAME=\'sitecmp\'
