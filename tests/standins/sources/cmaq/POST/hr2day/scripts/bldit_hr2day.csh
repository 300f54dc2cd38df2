#! /bin/csh -f
# Stand-in.
setenv compiler $1
cd ../../..
source ./config_cmaq.csh
UTIL/bldmake/scripts/bldit_bldmake.csh POST/hr2day/scripts/BLD_hr2day_v55_$1 hr2day_v55.exe \
    UTIL/serial.F90 -DNAME=\'hr2day\'
