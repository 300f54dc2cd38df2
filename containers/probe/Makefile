# make install PREFIX=/opt/aircask [BUILD=dir] [CFLAGS=...] [LDFLAGS=...]
MPICC ?= mpicc
CFLAGS ?= -O2

PROGRAM := aircask-probe
SOURCES := $(sort $(wildcard *.c))
HEADERS := $(wildcard *.h)
# Exported are only the functions of ofi.c and algorithms.c that Open MPI's calls should reach.
REQUIRED := -std=c11 -D_GNU_SOURCE -fvisibility=hidden -rdynamic
COMPILE = $(MPICC) $(CFLAGS) $(REQUIRED) $(SOURCES) $(LDFLAGS) -ldl

include ../program.mk
