# Included by the Makefile, and run from its directory.
#
# make test-deps test    install the test tools and test; TESTS=FILE... for some
# make test-full         the same, with the slowest suites on both builds
# make test-threads      the suites of the servers under ThreadSanitizer
# make test-quick        all but the slow and fault suites, without sanitizers
# make completions       bring completions/ up to date with the programs' options
# make lint              check format, warnings, scripts, types and manuals
# make lint-deep         run the C analyser at its full depth, before a release
# make cluster-rounds    as root, put a cluster through ROUNDS of faults from SEED
# make cluster-unfenced  as root, see those rounds catch builds without fencing
# make soak              run everything under kills for SOAK_SECONDS; also soak-sanitized
# make fuzz              fuzz each target for FUZZ_SECONDS
# make bench             measure; BENCH=ARGUMENTS, see t/bench/run --help
# make distcheck         build, install and run from the tarball, package and a clone;
#                        then, as root, on Debian 13, musl and 32 bits.
#                        CHROOTS=DIRECTORY keeps the chroot for the next run

QUICK_PACKAGES = bats bats-assert bats-support libcmocka-dev strace fiu-utils \
	xfsprogs btrfs-progs e2fsprogs faketime jq gawk python3 perl zstd zsh fish mount \
	util-linux procps time sqlite3 iproute2 openssl openssh-client systemd \
	ca-certificates curl mandoc mosquitto-clients python3-paho-mqtt \
	python3-stomp python3-wsproto man-db git mawk ksh socat bindfs nodejs acl
TEST_PACKAGES = $(QUICK_PACKAGES) shellcheck clang-format clang-tidy clang \
	libclang-rt-dev chromium chromium-driver python3-selenium mypy \
	debootstrap

UNIT_TESTS = $(patsubst t/unit/%.c,$(BUILD)/t/%,$(wildcard t/unit/*.c))
FAULT_HELPERS = $(patsubst t/fault/%.c,$(BUILD)/t/%,$(wildcard t/fault/*.c))
LOADS = $(patsubst t/bench/load/%.c,$(BUILD)/load/%,$(wildcard t/bench/load/*.c))

SUBMAKE = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

# Testing

test-deps: deps
	$(call install-packages,$(TEST_PACKAGES))

# The runtimes are linked in so that tests can preload other libraries.  A
# fixed address spares each start the relocation of the sanitizers' tables.
SANITIZE = CFLAGS='-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all \
	-fno-omit-frame-pointer -fno-pie' \
	LDFLAGS='-static-libasan -static-libubsan -no-pie'

$(BUILD)/t/routes: $(BUILD)/obj/cmd/mq-names/registry.o
$(BUILD)/t/server_core $(BUILD)/t/tracker: $(BUILD)/libmq.a
$(BUILD)/t/server_core $(BUILD)/t/tracker: MQ_LIBS := $(BUILD)/libmq.a $(MQ_LIBS) $(SERVER_LIBS)
$(UNIT_TESTS): $(BUILD)/t/%: $(BUILD)/obj/t/unit/%.o $(BUILD)/libmq-core.a
	$(LINK) $(BUILD)/libmq-core.a $(MQ_LIBS) -lcmocka

$(FAULT_HELPERS): $(BUILD)/t/%: $(BUILD)/obj/t/fault/%.o $(BUILD)/libmq.a
	$(LINK) $(MQ_LIBS)

$(BUILD)/t/conformance: $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard t/submit/*.c)) $(BUILD)/libmq.a
	$(LINK) $(MQ_LIBS) -lcmocka

test-programs: $(PROGRAMS) $(UNIT_TESTS) $(FAULT_HELPERS) $(BUILD)/t/conformance

# These are unpacked: installing the packages would start servers.
PROMETHEUS = $(BUILD)/peers/prometheus
OPENSSH = $(BUILD)/peers/openssh-server
ETCD = $(BUILD)/peers/etcd-server
MOSQUITTO = $(BUILD)/peers/mosquitto

$(PROMETHEUS) $(OPENSSH) $(ETCD) $(MOSQUITTO): | $(SETUP)
	t/tools/unpack $@ $(@F)

RUN_TESTS = PATH="$(abspath $(PROMETHEUS))/usr/bin:$(abspath $(ETCD))/usr/bin:$$PATH" \
	OPENSSH_ROOT="$(abspath $(OPENSSH))" t/run

test: test-programs fuzz-programs | $(SETUP) $(PROMETHEUS) $(OPENSSH) $(ETCD) $(MOSQUITTO)
	$(MAKE) $(SUBMAKE) -s BUILD=$(BUILD)/sanitize $(SANITIZE) test-programs
	@$(RUN_TESTS) -b $(BUILD) -s $(BUILD)/sanitize $(TESTS)

test-full: export TEST_FULL = yes
test-full: test

THREAD_SUITES = $(wildcard $(patsubst %,t/%/*.bats,net http mqtt stomp websocket submit))

test-threads: | $(SETUP) $(PROMETHEUS) $(OPENSSH) $(ETCD) $(MOSQUITTO)
	$(MAKE) $(SUBMAKE) -s BUILD=$(BUILD)/tsan CFLAGS='-O1 -g -fsanitize=thread -fno-pie' \
		LDFLAGS='-static-libtsan -no-pie' test-programs
	@$(RUN_TESTS) -s $(BUILD)/tsan $(or $(TESTS),$(THREAD_SUITES))

# Of the cluster's suites only the election's is kept, as it depends on etcd.
SLOW_SUITES = t/cluster/% t/console/% t/fault/% t/fuzz/% t/portable/% t/net/replicate% \
	$(patsubst %,t/cmd/%.bats,append gc property work) \
	$(patsubst %,t/project/%.bats,manual read-store)

test-quick: test-programs | $(SETUP) $(PROMETHEUS) $(OPENSSH) $(ETCD) $(MOSQUITTO)
	@$(RUN_TESTS) -b $(BUILD) t/cluster/elect.bats \
		$(filter-out $(SLOW_SUITES),$(wildcard t/*/*.bats t/unit/*.c))

ROUNDS = 100
SEED = 0

cluster-rounds: all | $(ETCD)
	@t/fault/cluster/run --build $(BUILD) --rounds $(ROUNDS) --seed $(SEED)

cluster-unfenced: all | $(ETCD)
	@set -e; for part in writers readers; do t/fault/cluster/run --build $(BUILD) \
		--unfenced $$part --rounds 5 --seed $(SEED) cut-all-but-clients; done

SOAK_SECONDS = 1800
SOAK_RATE = 500
SOAK = t/soak/run --seconds $(SOAK_SECONDS) --rate $(SOAK_RATE) --seed $(SEED)

soak: all
	@$(SOAK) --build $(BUILD)

soak-sanitized:
	$(MAKE) $(SUBMAKE) -s BUILD=$(BUILD)/sanitize $(SANITIZE) all
	@$(SOAK) --build $(BUILD)/sanitize --sanitized

distcheck: dist
	@t/distcheck "$(DISTDIR)/mq-$(VERSION).tar.gz"
	@t/portable/run "$(DISTDIR)/mq-$(VERSION).tar.gz" $(CHROOTS)

# Fuzzing

# For the short run only the decoders are compiled again; "make fuzz" takes all.
FUZZED = $(wildcard $(addprefix lib/,wire/packet.c wire/codec.c wire/operations.c wire/*records.c \
	$(addprefix server/core/,connection.c input.c memory.c output.c timeouts.c) \
	server/native/*.c \
	client/remote*.c log/messages.c store/state/work_records.c store/state/apply.c \
	cluster/route/route_table.c cluster/route/route_merge.c cluster/route/topic_list.c))
FUZZ_BUILD = $(BUILD)/fuzz
FUZZ_CFLAGS = -O0
FUZZ_SECONDS = 60
FUZZ_TARGETS = $(patsubst t/fuzz/%.c,%,$(wildcard t/fuzz/*.c))
FUZZ_CC = clang $(FUZZ_CFLAGS) -gline-tables-only -pthread \
	-fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all

$(FUZZ_BUILD)/obj/%.o: %.c | $(BUILD)/libraries.ok
	@mkdir -p $(@D)
	$(FUZZ_CC) $(MQ_CPPFLAGS) -std=c17 -MMD -MP -c -o $@ $<

$(FUZZ_BUILD)/mqtt: $(patsubst %,$(FUZZ_BUILD)/obj/cmd/mq-mqtt/%.o,compose names packet properties)
$(FUZZ_BUILD)/stomp: $(patsubst %,$(FUZZ_BUILD)/obj/cmd/mq-stomp/%.o,frame mapping)
$(FUZZ_BUILD)/names: $(patsubst %,$(FUZZ_BUILD)/obj/cmd/mq-names/%.o,name_service registry)
$(FUZZ_BUILD)/websocket: $(patsubst %,$(FUZZ_BUILD)/obj/lib/server/%.o,browser \
	websocket/framing websocket/upgrade websocket/websocket)
$(FUZZ_BUILD)/replies: MQ_LIBS += -Wl,--wrap=mq_dial
$(FUZZ_TARGETS:%=$(FUZZ_BUILD)/%): $(FUZZ_BUILD)/%: $(FUZZ_BUILD)/obj/t/fuzz/%.o \
	$(FUZZED:%.c=$(FUZZ_BUILD)/obj/%.o) $(BUILD)/libmq.a
	$(FUZZ_CC) -o $@ $(filter %.o,$^) $(BUILD)/libmq.a $(MQ_LIBS) $(SERVER_LIBS)

fuzz-programs: $(FUZZ_TARGETS:%=$(FUZZ_BUILD)/%)

fuzz: all
	$(MAKE) $(SUBMAKE) -s FUZZ_BUILD=$(BUILD)/fuzz-all FUZZ_CFLAGS=-O1 \
		FUZZED='$(sort $(filter lib/base/% lib/model/% lib/log/% lib/store/% lib/broker/%,$(LIB_SOURCES)) $(FUZZED))' fuzz-programs
	set -e; for t in $(FUZZ_TARGETS); do PATH="$(abspath $(BUILD))/bin:$$PATH" \
		t/fuzz/run $(BUILD)/fuzz-all $$t -max_total_time=$(FUZZ_SECONDS); done

# Measuring

$(BUILD)/load/clients: MQ_LIBS += -lgnutls
$(LOADS): $(BUILD)/load/%: $(BUILD)/obj/t/bench/load/%.o $(BUILD)/obj/t/bench/wire.o \
    $(BUILD)/obj/t/bench/turns.o $(BUILD)/libmq.a
	$(LINK) $(MQ_LIBS)

bench: all $(LOADS) | $(ETCD)
	@t/bench/run --build $(BUILD) $(BENCH)

# Generating

completions: all
	set -e; for f in mq.bash _mq mq.fish; do \
		completions/generate $(BUILD)/bin completions/$$f >$(BUILD)/$$f; \
		cp $(BUILD)/$$f completions/$$f; done

# Linting

C_FILES = $(shell find cmd lib t examples -name '*.[ch]')
SCRIPTS = $(shell find .ci completions examples t -type f -exec awk \
	'FILENAME ~ /\.(sh|bash|bats)$$/ || /^.!.*[\/ ](ba)?sh( |$$)/ \
	{ print FILENAME } { nextfile }' {} +)
PYTHON_EXAMPLES = $(shell grep -rl '^.!.*python' examples)

$(BUILD)/lint/lib/% $(BUILD)/lint/cmd/%: STRICT = -Wshadow \
	-Wstrict-prototypes -Wmissing-prototypes -Wcast-qual

# How many steps clang's analyser may explore in each function.  Its own default,
# which lint-deep uses, takes six times as long.
ANALYZER_NODES = 20000

# The object is only a stamp: it is deleted if clang-tidy then objects.
$(BUILD)/lint/%.o: %.c .clang-tidy | $(BUILD)/libraries.ok
	@mkdir -p $(@D)
	@echo lint $<
	@$(COMPILE) -g0 -Wconversion -Wmissing-field-initializers -Werror $(STRICT) -o $@ $<
	@clang-tidy --quiet $< -- $(MQ_CPPFLAGS) $(CPPFLAGS) -std=c17 -fno-caret-diagnostics \
		-Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_NODES)

lint: | $(SETUP)
	@$(MAKE) $(SUBMAKE) -k -Otarget lint-format lint-scripts lint-python \
		lint-manuals lint-c

lint-c: $(patsubst %.c,$(BUILD)/lint/%.o,$(filter %.c,$(C_FILES)))

lint-deep:
	@$(MAKE) $(SUBMAKE) -k -Otarget BUILD=$(BUILD)/deep ANALYZER_NODES=225000 lint-c

lint-format:
	@clang-format --dry-run -Werror $(C_FILES)

lint-scripts:
	@shellcheck -x -P SCRIPTDIR $(SCRIPTS)

lint-python:
	@mypy --strict --scripts-are-modules --no-error-summary \
		--cache-dir=$(BUILD)/lint/mypy $(PYTHON_EXAMPLES)
	@MYPYPATH=t/fault/cluster mypy --strict --no-error-summary --follow-imports=silent \
		--cache-dir=$(BUILD)/lint/mypy t/soak/run t/soak/*.py

# Which other manuals are installed says nothing about ours.  Whole lines
# keep the two outputs from splitting each other.
lint-manuals:
	@! stdbuf -oL mandoc -Tlint $(MANUALS:%=man/%) 2>&1 </dev/null | \
		grep -Ev 'referenced manual not found|outdated mandoc.db'

.PHONY: test-deps test-programs test test-full test-threads test-quick \
	cluster-rounds cluster-unfenced distcheck soak soak-sanitized fuzz fuzz-programs bench completions \
	lint lint-deep lint-c lint-format lint-scripts lint-python lint-manuals
