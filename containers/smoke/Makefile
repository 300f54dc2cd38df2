# make install PREFIX=/opt/aircask [BUILD=dir] [FFLAGS=...] [LDFLAGS=...]
PREFIX ?= /usr/local
MPIFORT ?= mpifort
NF_CONFIG ?= nf-config
FFLAGS ?= -O2

# Each module comes before those that use it.
SOURCES := job.f90 options.f90 globe.f90 blocks.f90 advection.f90 mass.f90 files.f90 main.f90
# These follow FFLAGS to overrule them. A fused or reordered operation can round one way in a
# vectorised loop and another in its remainder, and where that falls depends on the rank count.
REQUIRED := -std=f2008 -fopenmp -ffp-contract=off -fno-fast-math -fprotect-parens
# GCHP's traps. They hold inside MPI too, where some releases of UCX divide by zero.
REQUIRED += -ffpe-trap=zero,overflow

.PHONY: all install lint

ifndef BUILD
all install lint:
	@build=$$(mktemp -d) && trap 'rm -rf "$$build"' EXIT && \
	    $(MAKE) --no-print-directory BUILD="$$build" $@
else
all: $(BUILD)/aircask-smoke

# Not `nf-config --flibs`, which may name libraries that only a static link needs.
$(BUILD)/aircask-smoke: $(SOURCES) Makefile
	mkdir -p $(BUILD)
	$(MPIFORT) $(FFLAGS) $(REQUIRED) -J$(BUILD) -I"$$($(NF_CONFIG) --includedir)" $(SOURCES) \
	    $(LDFLAGS) $(filter -L%,$(shell $(NF_CONFIG) --flibs)) -lnetcdff -o $@

install: $(BUILD)/aircask-smoke
	install -D -m 755 $< "$(DESTDIR)$(PREFIX)/bin/aircask-smoke"

lint:
	$(MAKE) --no-print-directory -B all BUILD=$(BUILD)/lint \
	    FFLAGS="$(FFLAGS) -Wall -Wextra -pedantic -Werror"
endif
