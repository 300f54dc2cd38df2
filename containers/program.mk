# How probe, smoke and storage are built. Each Makefile sets PROGRAM, SOURCES, HEADERS if it has
# any, and COMPILE, which is a command without its output file.
PREFIX ?= /usr/local
WARNINGS :=

.PHONY: all install lint

ifndef BUILD
all install lint:
	@build=$$(mktemp -d) && trap 'rm -rf "$$build"' EXIT && \
	    $(MAKE) --no-print-directory BUILD="$$build" $@
else
all: $(BUILD)/$(PROGRAM)

$(BUILD)/$(PROGRAM): $(SOURCES) $(HEADERS) $(MAKEFILE_LIST)
	mkdir -p $(BUILD)
	$(COMPILE) $(WARNINGS) -o $@

install: $(BUILD)/$(PROGRAM)
	install -D -m 755 $< "$(DESTDIR)$(PREFIX)/bin/$(PROGRAM)"

lint:
	$(MAKE) --no-print-directory -B all BUILD=$(BUILD)/lint WARNINGS="-Wall -Wextra -pedantic -Werror"
endif
