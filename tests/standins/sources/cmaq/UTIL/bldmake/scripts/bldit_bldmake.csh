#!/bin/csh -f
# Stand-in. Arguments: the folder, the program, its source, then flags. It exits 0 whatever happens.
mkdir -p $1
cd $1
cp $CMAQ_HOME/$3 standin.F90
touch Makefile
$myFC $myFSTD -I$IOAPI_LIB_DIR -I$IOAPI_INCL_DIR -I$CMAQ_HOME/CCTM/src $argv[4-]:q -c standin.F90
$myFC standin.o $LIBRARIES -o $2
exit 0
