AM_CFLAGS = -frecord-gcc-switches
lib_LTLIBRARIES = libipm.la libipmf.la
libipm_la_SOURCES = c.c
libipmf_la_SOURCES = fortran.c
# So that the Fortran compiler links it.
nodist_EXTRA_libipmf_la_SOURCES = absent.f90
