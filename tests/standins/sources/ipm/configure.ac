dnl A stand-in for IPM's source tree.
AC_INIT([standin], [2.0.6])
AM_INIT_AUTOMAKE([foreign no-dependencies])
AC_PROG_CXX

dnl The tests of the other compilers are expanded here, and so skipped when MPICC is set.
AC_DEFUN([FIND_MPI], [
  AC_REQUIRE([AC_PROG_CC]) AC_REQUIRE([AC_PROG_F77]) AC_REQUIRE([AC_PROG_FC])
  AC_CHECK_PROGS([MPICC], [mpicc]) AC_CHECK_PROGS([MPIFC], [mpif90])
])
if test -z "$MPICC"; then
  FIND_MPI
fi
AM_PROG_CC_C_O
CC=$MPICC FC=$MPIFC

LT_INIT
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
