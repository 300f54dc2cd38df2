# make install PREFIX=/opt/aircask [BUILD=dir] [FFLAGS=...] [LDFLAGS=...]
MPIFORT ?= mpifort
NF_CONFIG ?= nf-config
FFLAGS ?= -O2

PROGRAM := aircask-smoke
# Each module comes before those that use it.
SOURCES := job.f90 options.f90 globe.f90 blocks.f90 advection.f90 mass.f90 files.f90 main.f90
# These follow FFLAGS to overrule them. A fused or reordered operation can round one way in a
# vectorised loop and another in its remainder, and where that falls depends on the rank count.
REQUIRED := -std=f2008 -fopenmp -ffp-contract=off -fno-fast-math -fprotect-parens
# GCHP's traps. They hold inside MPI too, where some releases of UCX divide by zero.
REQUIRED += -ffpe-trap=zero,overflow
# Not `nf-config --flibs`, which may name libraries that only a static link needs.
COMPILE = $(MPIFORT) $(FFLAGS) $(REQUIRED) -J$(BUILD) -I"$$($(NF_CONFIG) --includedir)" $(SOURCES) \
    $(LDFLAGS) $(filter -L%,$(shell $(NF_CONFIG) --flibs)) -lnetcdff

include ../program.mk
