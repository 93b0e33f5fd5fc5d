# make deps demo         install the libraries, build, and show a pipeline
# make install           under $(DESTDIR)$(PREFIX); also uninstall, clean
# make core-deps core    just the programs that need no server's libraries
# make install-core      install just those
# make dist              the source, as build/mq-VERSION.tar.gz
# make deb               a Debian package, in build/
#
# The targets that test, lint and measure are in t/rules.mk.

VERSION = 0.2.0
# Every file in the tarball and the package has this date.
RELEASED = 2027-01-02

BUILD ?= build
PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
MANDIR ?= $(PREFIX)/share/man
BASHDIR ?= $(PREFIX)/share/bash-completion/completions
ZSHDIR ?= $(PREFIX)/share/zsh/site-functions
FISHDIR ?= $(PREFIX)/share/fish/vendor_completions.d
UNITDIR ?= $(PREFIX)/lib/systemd/system
SYSUSERSDIR ?= $(PREFIX)/lib/sysusers.d

CFLAGS ?= -O2 -g
MQ_CPPFLAGS = -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -D_TIME_BITS=64 \
	-DPCRE2_CODE_UNIT_WIDTH=8 -DMQ_VERSION='"$(VERSION)"' -Ilib
# Members left out of an initializer are meant to be zero, and clang objects
# even to { NULL }.  "make lint" has gcc look for the doubtful cases.  On
# 32-bit x86, gcc would note in every file that version 11 realigned atomics.
MQ_CFLAGS = -std=c17 -pthread -Wall -Wextra -Wno-missing-field-initializers \
	-Wno-psabi -ffunction-sections -fdata-sections
MQ_LDFLAGS = -pthread -Wl,--gc-sections -Wl,--as-needed

# Each shared library adds to the start-up of every call, so those that
# Debian ships as archives are linked in.  STATIC=no links them as usual.
STATIC ?= yes
ARCHIVES = -lzstd -ljansson -lpcre2-8 -lbsd -lmd
ifeq ($(STATIC),yes)
MQ_LIBS = -Wl,-Bstatic $(ARCHIVES) -Wl,-Bdynamic -lisal -lcrypt
else
MQ_LIBS = $(ARCHIVES) -lisal -lcrypt
endif

# Filters get by without these.
SERVER_LIBS = -lev -lwslay -lgnutls -lsystemd
$(BUILD)/bin/mq-tls: MQ_LIBS += -lgnutls
$(BUILD)/bin/mq-serve $(BUILD)/bin/mq-names: MQ_LIBS += $(SERVER_LIBS)
$(BUILD)/bin/mq-replicate: MQ_LIBS += -lsystemd
$(BUILD)/bin/mq-elect: MQ_LIBS += -lcurl -lsystemd
$(BUILD)/bin/mq-mqtt $(BUILD)/bin/mq-stomp: MQ_LIBS += $(SERVER_LIBS)
$(BUILD)/bin/mq-http: MQ_LIBS += -lmicrohttpd -lz $(SERVER_LIBS)

# Debian packages; a library is given as PACKAGE:HEADER.
CORE_LIBRARIES = libc6-dev:stdio.h libbsd-dev:bsd/string.h libzstd-dev:zstd.h \
	libisal-dev:isa-l/crc.h libjansson-dev:jansson.h libpcre2-dev:pcre2.h \
	libcrypt-dev:crypt.h
SERVER_LIBRARIES = libgnutls28-dev:gnutls/gnutls.h libsystemd-dev:systemd/sd-daemon.h \
	libcurl4-gnutls-dev:curl/curl.h libmicrohttpd-dev:microhttpd.h \
	zlib1g-dev:zlib.h libev-dev:ev.h libwslay-dev:wslay/wslay.h
packages-of = $(foreach l,$1,$(firstword $(subst :, ,$l)))
headers-of = $(foreach l,$1,$(lastword $(subst :, ,$l)))

# A program is a file in cmd, or a directory there with a main.c.
NAMES = $(basename $(notdir $(patsubst %/main.c,%,$(wildcard cmd/*.c cmd/*/main.c))))
PROGRAMS = $(NAMES:%=$(BUILD)/bin/%)
LIB_SOURCES = $(wildcard lib/*/*.c lib/*/*/*.c)
LIB_OBJECTS = $(LIB_SOURCES:%.c=$(BUILD)/obj/%.o)
MANUALS = $(notdir $(wildcard man/*.[157]))
UNITS = $(notdir $(wildcard $(addprefix examples/systemd/*.,service socket timer)))

# The core is all but these programs, and the files of lib that include a
# header of SERVER_LIBRARIES.
SERVER_NAMES = mq-elect mq-http mq-mqtt mq-names mq-replicate mq-serve mq-stomp mq-tls
SERVER_SOURCES := $(shell grep -lF \
	$(patsubst %,-e '<%>',$(call headers-of,$(SERVER_LIBRARIES))) $(LIB_SOURCES))
CORE_NAMES = $(filter-out $(SERVER_NAMES),$(NAMES))
CORE_PROGRAMS = $(CORE_NAMES:%=$(BUILD)/bin/%)
CORE_OBJECTS = $(filter-out $(SERVER_SOURCES:%.c=$(BUILD)/obj/%.o),$(LIB_OBJECTS))

objects-of = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(1:%=cmd/%.c) $(1:%=cmd/%/*.c)))

COMPILE = $(CC) $(MQ_CPPFLAGS) $(CPPFLAGS) $(MQ_CFLAGS) $(CFLAGS) -MMD -MP -c
LINK = mkdir -p $(@D) && $(CC) $(CFLAGS) $(MQ_LDFLAGS) $(LDFLAGS) -o $@ $^

# Building

all: $(BUILD)/libraries.ok $(PROGRAMS)

core: $(CORE_PROGRAMS)

$(BUILD)/obj/%.o: %.c | $(BUILD)/core-libraries.ok
	@mkdir -p $(@D)
	$(COMPILE) -o $@ $<

$(SERVER_SOURCES:%.c=$(BUILD)/obj/%.o) $(call objects-of,$(SERVER_NAMES)): | $(BUILD)/libraries.ok

$(BUILD)/obj/cmd/mq-http/routes.o: cmd/mq-http/openapi.json
$(BUILD)/obj/cmd/mq-http/console.o: $(wildcard cmd/mq-http/console/*)

$(BUILD)/libmq.a: $(LIB_OBJECTS)
$(BUILD)/libmq-core.a: $(CORE_OBJECTS)
$(BUILD)/libmq.a $(BUILD)/libmq-core.a:
	rm -f $@
	$(AR) rcs $@ $^

.SECONDEXPANSION:
$(CORE_PROGRAMS): $(BUILD)/bin/%: $$(call objects-of,$$*) $(BUILD)/libmq-core.a
	$(LINK) $(MQ_LIBS)

$(SERVER_NAMES:%=$(BUILD)/bin/%): $(BUILD)/bin/%: $$(call objects-of,$$*) $(BUILD)/libmq.a
	$(LINK) $(MQ_LIBS)

demo: all
	@PATH="$(abspath $(BUILD))/bin:$$PATH" examples/demo

clean:
	rm -rf $(BUILD)

# Dependencies

SUDO = $(if $(filter 0,$(shell id -u)),,sudo)
APT = $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get -q

# Even under -j, nothing is compiled until these goals, if given, are done.
SETUP = $(filter core-deps deps test-deps,$(MAKECMDGOALS))

define install-packages
@native=$$(dpkg --print-architecture); missing=$$(for p in $1; do \
	dpkg-query -W -f '$${Status}' $$p:$$native $$p:all 2>/dev/null | \
	grep -q 'ok installed' || echo $$p; done); \
[ -z "$$missing" ] || { $(APT) update && \
	$(APT) install -y --no-install-recommends $$missing; }
endef

core-deps:
	$(call install-packages,gcc $(call packages-of,$(CORE_LIBRARIES)))

deps:
	$(call install-packages,gcc dpkg-dev $(call packages-of,$(CORE_LIBRARIES) $(SERVER_LIBRARIES)))

# check-libraries LIBRARIES,GOAL: name those that are missing.
define check-libraries
@missing=; for l in $1; do \
	$(CC) $(MQ_CPPFLAGS) $(CPPFLAGS) -E -include $${l#*:} - \
	</dev/null >/dev/null 2>&1 || \
	missing="$$missing $${l%:*}"; done; \
command -v $(firstword $(CC)) >/dev/null || missing=" $(firstword $(CC))"; \
[ -z "$$missing" ] || { \
	echo "missing Debian packages:$$missing; run 'make $2'" >&2; exit 1; }
@mkdir -p $(@D) && touch $@
endef

$(BUILD)/libraries.ok: | $(SETUP)
	$(call check-libraries,$(CORE_LIBRARIES) $(SERVER_LIBRARIES),deps)

$(BUILD)/core-libraries.ok: | $(SETUP)
	$(call check-libraries,$(CORE_LIBRARIES),core-deps)

# Installing

# install-programs NAMES: with their completions and pages, and the pages that
# belong to no program.
define install-programs
install -D -t "$(DESTDIR)$(BINDIR)" $(1:%=$(BUILD)/bin/%)
install -D -m 644 -t "$(DESTDIR)$(ZSHDIR)" completions/_mq
set -e; for n in $1; do \
	install -D -m 644 completions/mq.bash "$(DESTDIR)$(BASHDIR)/$$n"; \
	install -D -m 644 completions/mq.fish "$(DESTDIR)$(FISHDIR)/$$n.fish"; done
set -e; for m in $(1:%=%.1) $(filter-out %.1,$(MANUALS)); do \
	install -D -m 644 -t "$(DESTDIR)$(MANDIR)/man$${m##*.}" man/$$m; done
endef

install-core: core
	$(call install-programs,$(CORE_NAMES))

install: all
	$(call install-programs,$(NAMES))
	set -e; for u in $(UNITS); do \
		sed 's|/usr/local/bin|$(BINDIR)|' examples/systemd/$$u | \
		install -D -m 644 /dev/stdin "$(DESTDIR)$(UNITDIR)/$$u"; done
	install -D -m 644 examples/systemd/mq.sysusers "$(DESTDIR)$(SYSUSERSDIR)/mq.conf"

uninstall:
	rm -f "$(DESTDIR)$(ZSHDIR)/_mq" "$(DESTDIR)$(SYSUSERSDIR)/mq.conf" \
		$(UNITS:%="$(DESTDIR)$(UNITDIR)/%")
	set -e; for n in $(NAMES); do rm -f "$(DESTDIR)$(BINDIR)/$$n" \
		"$(DESTDIR)$(BASHDIR)/$$n" "$(DESTDIR)$(FISHDIR)/$$n.fish"; done
	set -e; for m in $(MANUALS); do \
		rm -f "$(DESTDIR)$(MANDIR)/man$${m##*.}/$$m"; done

# Packing

DISTDIR ?= $(BUILD)
SOURCE = .ci $(wildcard .clang-* .gitattributes) .gitignore Makefile README.md \
	cmd completions examples lib man t
SOURCE_DATE_EPOCH ?= $(shell date -u -d $(RELEASED) +%s)

# The bytes depend on the files' names and contents, and on which are programs.
dist:
	@mkdir -p "$(DISTDIR)"
	tar -c -f "$(DISTDIR)/mq-$(VERSION).tar.gz" -I 'gzip -n' --format=ustar \
		--sort=name --mtime=@$(SOURCE_DATE_EPOCH) --mode=a-st,u+rw,go=rX \
		--owner=0 --group=0 --numeric-owner --hard-dereference \
		--exclude-backups --exclude=__pycache__ --exclude='.*.sw?' \
		--transform='s|^|mq-$(VERSION)/|S' $(SOURCE)

deb: all
	rm -rf "$(DISTDIR)/deb"
	umask 022 && $(MAKE) -s -o all install DESTDIR="$(DISTDIR)/deb/debian/tmp" \
		PREFIX=/usr ZSHDIR=/usr/share/zsh/vendor-completions
	CC='$(CC)' SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) examples/debian/pack \
		"$(DISTDIR)/deb" $(VERSION) $(if $(filter yes,$(STATIC)),$(ARCHIVES))

-include t/rules.mk
-include $(shell find $(BUILD)/obj $(BUILD)/lint $(FUZZ_BUILD) -name '*.d' 2>/dev/null)

.PHONY: all core demo clean core-deps deps install-core install uninstall dist deb
.DELETE_ON_ERROR:
