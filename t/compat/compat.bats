# What has been released keeps working.  Each directory of t/compat has stores
# and exchanges that one release made, and is never made again.  A new type of
# frame or request needs a new directory, numbered after the last.
# shellcheck disable=SC2154 # mqtt.bash sets the variables

load ../helpers
load ../mqtt

setup() {
	fresh_store
	root=$(realpath "$BATS_TEST_DIRNAME/../..")
	PATH=$root/t/compat:$PATH
	releases=("$root"/t/compat/[0-9]*)
	export XDG_CACHE_HOME=$PWD/cache
	unset MQ_CREDENTIALS NOTIFY_SOCKET
}

# enter RELEASE: go to a copy of its stores.  Sets release, and now to its time.
enter() {
	release=$root/t/compat/${1##*/}
	now=$(<"$release/now")
	cd "$(mktemp -d -p "$BATS_TEST_TMPDIR")" || return
	cp -r --no-preserve=mode "$release"/stores/* .
	export MQ_STORE=store
}

at() {
	at_time "$now" "$@"
}

# members ENUM: its names in the source, without their prefix, one a line.
members() {
	find "$root/lib" -name "*.[ch]" -exec cat {} + | sed -n "/^enum $1 {/,/^};/p" |
	    sed -nE 's/^\t(MQ_)?([A-Z_]+).*/\2/p' | grep .
}

# shown NAME REGEX FILE: some release has it in that file.
shown() {
	grep -qE -- "$2" "${releases[@]/%//$3}" || fail "t/compat has no $3 with $1"
}

# works [OPTION...]: run the jobs, printing BODY:ATTEMPT for each.
# shellcheck disable=SC2016 # sh expands it
works() {
	at mq-work -g workers "$@" jobs -- sh -c 'echo "$(cat):$MQ_ATTEMPT"'
}

name_server() {
	spawn mq-names -l "$PWD/names" --warm-up 0 2>names.log
	eventually grep -qs 'listening on' names.log
}

@test "the stores have every type of frame, option, attribute and work record" {
	local -A signs=(
		[BATCH_NEWLINES]=' layout=lines' [BATCH_NULS]=' layout=nuls'
		[BATCH_ZSTD]=' zstd=' [BATCH_TAGGED]=' tags=' [BATCH_MOVED]=' origin='
		[BATCH_PRIVATE]=' messages .* group='
		[BATCH_SHARED]=' layout=lines tags='
		[ATTRIBUTE_KEY]='"key":' [ATTRIBUTE_TAG]='"tag":'
		[ATTRIBUTE_HEADERS]='"headers":' [ATTRIBUTE_UNIQUE]='"unique":'
		[ATTRIBUTE_EVENT_TIME]='"event_time":'
		[WORK_SNAPSHOT]=' work restate' [WORK_DEFER]=' hold=' [WORK_RELEASE]=' release='
		[WORK_TRANSACTION]=' work open=' [WORK_INFLIGHT]=' next=' [WORK_RUN]=' leased='
	)

	for enum in mq_frame_type mq_batch_option attribute mq_work_kind; do
		members $enum
	done >names
	while read -r name; do
		case $name in
		BATCH_UNKNOWN | BATCH_MANDATORY) ;;
		FRAME_DEFERRED) shown "$name" '^[0-9]+ [0-9]+ [^ ]+ held\b' transcript ;;
		FRAME_*) type=${name#*_} && shown "$name" "^[0-9]+ [0-9]+ [^ ]+ ${type,,}\\b" transcript ;;
		*) shown "$name" "${signs[$name]-$name}" transcript ;;
		esac
	done <names
}

@test "the recordings have every type of packet, and the page has no other" {
	members mq_packet_type | sed 's/_GET$//' | sort >names
	sed -nE 's/^\.It [0-9]+ ([A-Z_]+)$/\1/p' "$root/man/mq-protocol.7" | sort | diff names -
	while read -r name; do
		[[ $name == PING || $name == PROGRESS ]] || shown "$name" "^[CS] $name " recording
	done <names
}

@test "each release's stores read as they did, and reading changes no log" {
	for each in "${releases[@]}"; do
		enter "$each"
		at transcribe <"$release/transcript" >found
		diff "$release/transcript" found
		diff -r "$release/stores/store/commitlog" store/commitlog
	done
}

@test "format 1 goes on: a group, leases, delays, transactions and unique ids" {
	enter 1
	at mq-append lines <<<new
	says 0 'reader missed 1 message of lines' at mq-tail -g reader lines >out
	cmp out <(printf '\nthree\r\n\xff\0\nx\ny\nafter\nlast\nnew\n')
	prints "" at mq-tail -g stage nuls

	printf '%s\n' 'ann 1' 'ann 8' 'eve 9' | at mq-append -K 1 -U 2 keyed
	prints "0/0 0/1 0/4" at mq-tail -k ann -F '{queue}/{offset}\n' keyed
	prints "2/0 2/1" at mq-query -k eve -F '{queue}/{offset}\n'

	refuses 65 committed at mq-txn abort committed
	refuses 65 aborted at mq-txn commit aborted
	at mq-txn commit open
	at mq-ack "$(<"$release/receipt")"
	prints "fresh:1 dead:1" works -m 2

	now='2026-01-31 23:59:59'
	prints released at mq-tail delayed
	now='2026-02-02 00:00:00'
	prints "released: pending:late" at mq-tail -F '{body}:{key}\n' delayed
	prints "committed prepared committed late" at mq-tail ledger
	prints waiting:2 works

	at mq-tail -j '*' >before
	at mq-replicate --name replica store replica
	at mq-gc --pack-after 0
	at mq-index --rebuild
	for store in store replica; do
		prints "" at mq-check -s $store
		at mq-tail -s $store -j '*' | cmp - before
	done
}

@test "format 1 goes on: a replica is promoted, and an elected store waits" {
	enter 1
	at mq-replicate --promote replica
	at mq-append -s replica lines <<<promoted
	prints "after promoted" at mq-tail -s replica -n 2 lines
	says 0 'lost/' at mq-replicate replica store
	prints last at mq-tail -s store/lost/*-* lines

	printf 'broker a\njoined\n' >small/elected
	refuses 75 'mq-elect has not made it the primary' at mq-append -s small t <<<a
}

# None of these expires, so the clock does not matter.
@test "format 1 goes on: mq-mqtt has its session, share, will and retained message" {
	enter 1
	gateway
	prints "retained a:b" sub -V 5 -t farm/state -C 1 -F '%p %P'
	collects sleeper 3 -V 5 >got
	prints "owed shared will" sort got
	stops_cleanly
}

@test "servers give the recorded answers to each release's clients" {
	for each in "${releases[@]}"; do
		enter "$each"
		name_server
		prints "$(grep -c '^C ' "$release/recording")" at wire servers "$release/recording"
	done
}

@test "clients give the recorded output from each release's servers" {
	for each in "${releases[@]}"; do
		enter "$each"
		rm -r ./*
		MQ_STORE=unix:store.sock at wire clients "$release/recording" >played
		prints "$(grep -c '^\$ ' "$release/recording")" cat played
	done
}

@test "a later protocol is refused by name, and no store is made for it" {
	name_server
	for server in store names; do
		# A HELLO for versions 7 to 8, which asks to create the store.
		run -0 --separate-stderr wire send $server 01036d7107080180ade2040000000000
		assert_output '78 the client speaks protocol versions 7 to 8, and the server only 1; upgrade the older'
	done
	[[ ! -e store ]]
}

@test "a later client's setting is refused by name, and the connection goes on" {
	mq-topic create t
	# HELLO, and then CHANGE to set "queues=2\nnew=1\n" and "flush=sync\n".
	run -0 wire send store 01036d7101010080ade2040000000000 \
	    22010274107175657565733d320a6e65773d310a 220102740c666c7573683d73796e630a
	assert_output --regexp '^64 unknown setting "new": [^'$'\n'']*$'
	prints "1 sync" jq -r '.queues, .flush' <(mq-topic list -j)
}

@test "a later record of mq-mqtt is refused by name, and nothing is written" {
	enter 1
	printf '\2later' | at mq-append -w -k Rfarm/state mq-mqtt.state
	at mq-check --dump >before
	refuses 78 'mq-mqtt.state: .* version 2, .*upgrade mq$' at timeout 30 mq-mqtt -l 127.0.0.1:0
	at mq-check --dump | cmp - before
}
