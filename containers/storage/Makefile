# make install PREFIX=/opt/aircask [BUILD=dir] [CFLAGS=...] [LDFLAGS=...]
MPICC ?= mpicc
NC_CONFIG ?= nc-config
CFLAGS ?= -O2

PROGRAM := aircask-storage
SOURCES := $(sort $(wildcard *.c)) ../probe/launch.c ../probe/world.c
HEADERS := storage.h ../probe/probe.h
REQUIRED := -std=c11 -D_GNU_SOURCE -DPROGRAM='"aircask-storage"'
COMPILE = $(MPICC) $(CFLAGS) $(REQUIRED) -I"$$($(NC_CONFIG) --includedir)" $(SOURCES) \
    $(LDFLAGS) -L"$$($(NC_CONFIG) --libdir)" -lnetcdf

include ../program.mk
