# make install PREFIX=/opt/aircask [CFLAGS=...]
PREFIX ?= /usr/local
CFLAGS ?= -O2
COMPILE = $(CC) $(CFLAGS) -std=c11 -D_GNU_SOURCE -fvisibility=hidden -fPIC -shared witness.c

.PHONY: install lint

install:
	mkdir -p "$(DESTDIR)$(PREFIX)/libexec"
	$(COMPILE) -o "$(DESTDIR)$(PREFIX)/libexec/witness.so"

lint:
	$(COMPILE) -Wall -Wextra -pedantic -Werror -fsyntax-only
