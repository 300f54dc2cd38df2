#!/bin/csh -f
# Stand-in. It is not executable, and its products are in the tree already.
cp $1 $2
