#!/bin/sh
# A stand-in for combine, ICON, MCIP and the I/O API's tools. Like them it takes its files from
# variables and its answers from its input, and adds to an output that is there already.
[ -r "$INFILE1" ] || { echo " *** ERROR ABORT in subroutine OPEN_FILES" && exit 2; }
echo "${0##*/} in $(basename "$APPTAINER_CONTAINER") $* $(cat) $(cat "$INFILE1")" >>"$OUTFILE"
