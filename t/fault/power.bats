#!/usr/bin/env bats
# Power cuts, reboots and copies, and the syncs that each flush level makes.

load helpers

reboot_uncleanly() {
	cut_power && remount_disk
}

# The checkpoint says that the whole log is flushed.
is_flushed() {
	local position

	read -r _ position <"$MQ_STORE/checkpoint" &&
	    ((10#$position == $(log_end)))
}

# The syncs and the writes to stdout in the trace, as "CALL PATH".
sync_calls() {
	sed -nE "s|$(pwd -P)|.|; s/^write\(1<.*/print/p
	    s/^(f[a-z]*sync)\([0-9]+<([^>]*)>.*/\1 \2/p" trace
}

@test "sync: what is acknowledged survives a power cut" {
	make_disk
	mq-topic defaults segment-size=4k
	wide 1 20 >lines
	start_writer --flush sync t
	mapfile -t twenty <lines
	send "${twenty[@]}"
	send next
	send last
	cut_power
	kill_writer
	remount_disk
	mq-tail t | cmp - <(cat lines - <<<$'next\nlast')
	mq-tail -F '{id}\n' t | cmp - ids
	assert_sound
}

@test "sync: a unit that a full disk refused is not there after a power cut" {
	make_disk
	mq-append --flush sync t <<<0
	printf '%s\n' 1 2 refused >lines
	# Its third entry fails.  The power goes before its parting fsync counts.
	run -75 traced -P "$(pwd -P)/disk/store/queues/t/0/00000000000000000000" \
	    -P "$(pwd -P)/disk/store/checkpoint" -e trace=pwritev,fsync \
	    -e inject=pwritev:error=ENOSPC:when=5 -e inject=fsync:retval=0 \
	    mq-append --flush sync --batch 1 t lines
	reboot_uncleanly
	assert_holds t 0 1 2
}

@test "sync: nothing is acknowledged after the power has gone" {
	make_disk
	start_writer --flush sync t
	send kept
	cut_power
	offer refused
	finish_writer 74
	assert_equal "$(wc -l <ids)" 1
	remount_disk
	assert_holds t kept
}

@test "async: all is flushed before exit" {
	make_disk
	seq 100000 >lines
	mq-append t lines
	reboot_uncleanly
	mq-tail t | cmp - lines
	assert_sound
}

@test "async: a producer flushes while it waits for input" {
	make_disk
	start_writer --flush async t
	send one
	eventually is_flushed
	send two
	eventually is_flushed
	cut_power
	kill_writer
	remount_disk
	assert_holds t one two
}

@test "none: a power cut takes only what was not flushed" {
	make_disk
	echo kept | mq-append t
	echo lost | mq-append --flush none t
	reboot_uncleanly
	assert_holds t kept
	echo after | mq-append t
	assert_holds t kept after
	assert_epochs 2
	assert_sound
}

@test "a topic's flush setting is a floor" {
	make_disk
	mq-topic create t flush=sync
	echo kept | mq-append --flush none t
	reboot_uncleanly
	assert_holds t kept
}

@test "a flushed commit survives a power cut, with the messages before it" {
	make_disk
	seq 5 | mq-append --flush none t
	mq-tail -g g -m 3 --flush async t >/dev/null
	reboot_uncleanly
	assert_holds t 1 2 3 4 5
	assert_equal "$(mq-tail -g g t)" "$(seq 4 5)"
}

@test "derived files that reached the disk ahead of the log are not believed" {
	make_disk
	echo kept | mq-append --flush sync t
	echo lost | mq-append --flush none t
	find "$MQ_STORE"/{run,state,queues} -exec sync {} +
	reboot_uncleanly
	assert_holds t kept
	echo after | mq-append t
	assert_holds t kept after
	assert_sound
}

@test "a snapshot outlives a power cut only with the queues that it counts" {
	make_disk
	seq 3 | mq-append t
	mq-index
	seq 4 6 | mq-append t
	reboot_uncleanly
	[[ -s $MQ_STORE/state/snapshot ]]
	assert_sound
	assert_holds t 1 2 3 4 5 6
}

@test "a repair survives a power cut" {
	make_disk
	seq 3 | mq-append --batch 1 t
	tamper flip "$MQ_STORE/$FIRST_SEGMENT" "$(position_of messages 2)"
	sync -f disk
	mq-check --repair
	reboot_uncleanly
	assert_holds t 1 3
	assert_equal "$(checksums lost | wc -l)" 1
	assert_sound
}

@test "none makes no sync call on an existing store" {
	mq-topic defaults segment-size=4k
	wide 1 1000 >lines
	traced -f -e "trace=$SYNC_CALLS" mq-append --flush none --batch 100 t lines
	refute grep sync trace
	mq-tail t | cmp - lines
}

@test "a new store's names are synced before the first acknowledgement" {
	echo one | traced -y -e "trace=$SYNC_CALLS,write" \
	    mq-append -s a/store -p --flush sync t >ids
	run sed /^print/q <(sync_calls)
	assert_line "fdatasync ./a/store/$FIRST_SEGMENT"
	assert_line "fsync ./a/store/commitlog"
	assert_line "fsync ./a/store/format"
	assert_line "fsync ./a/store"
	assert_line "fsync ./a"
	assert_line "fsync ."
	assert_equal "${lines[-1]}" print
}

@test "a new segment, its name and the seal before it are synced first" {
	mq-topic defaults segment-size=4k
	append_wide 1 9
	echo one | traced -y -e "trace=$SYNC_CALLS,write" \
	    mq-append -p --flush sync t >ids
	segments=(./store/commitlog/*)
	run sed /^print/q <(sync_calls)
	assert_output "$(printf '%s\n' "${segments[@]/#/fdatasync }" \
	    "fsync ./store/commitlog" print)"
	assert_equal "${#segments[@]}" 2
}

@test "sync makes one sync call before each acknowledgement" {
	echo one | mq-append t
	seq 3 | traced -y -e "trace=$SYNC_CALLS,write" \
	    mq-append -p --flush sync --batch 1 t >ids
	run grep -v checkpoint <(sync_calls)
	assert_output "$(printf "fdatasync ./store/%s\nprint\n" "$FIRST_SEGMENT"{,,})"
}

@test "a copy opens a new epoch, and the original does not" {
	seq 2 | mq-append t
	mq-tail -g g -m 1 t >/dev/null
	cp -a store copy
	echo original | mq-append t
	assert_epochs 1
	assert_holds t 1 2 original

	use_store copy
	assert_holds t 1 2
	assert_epochs 1
	echo copy | mq-append t
	assert_epochs 2
	assert_equal "$(mq-tail -g g t)" $'2\ncopy'
	assert_sound
}

@test "a copy is flushed whole before it acknowledges anything" {
	make_disk
	mq-topic -s source defaults segment-size=4k
	append_wide 1 30 -s source --batch 9
	cp -a source "$MQ_STORE"
	append_wide 31 31 --flush sync
	reboot_uncleanly
	mq-tail t | cmp - <(wide 1 31)
}

# gateway_survives PROTOCOL directory|remote
gateway_survives() {
	make_disk
	python3 -B "$BATS_TEST_DIRNAME/gateway_power.py" before "$@" 3>&-
	reboot_uncleanly
	python3 -B "$BATS_TEST_DIRNAME/gateway_power.py" after "$@" 3>&-
}

@test "gateways: what MQTT acknowledges survives a power cut" {
	gateway_survives mqtt directory
}

@test "gateways: what MQTT acknowledges survives a power cut at a remote store" {
	gateway_survives mqtt remote
}

@test "gateways: what STOMP acknowledges survives a power cut" {
	gateway_survives stomp directory
}

@test "gateways: what STOMP acknowledges survives a power cut at a remote store" {
	gateway_survives stomp remote
}

# loads_gateway LOAD [STRACE-ARGUMENT...]: start the gateway that the load is
# for, trace its flushes of the log, and leave it running.
loads_gateway() {
	end_started
	use_store "$1"
	mq-topic create a
	mq-topic create b
	# The first start flushes, as it makes the gateway's own topic.
	"mq-${1%_*}" -l ./socket --idle-exit 1ms 2>log
	rm -f log trace
	start_traced -f -qq -P "$(pwd -P)/$1/$FIRST_SEGMENT" -e trace=fdatasync "${@:2}" \
	    "mq-${1%_*}" -l 127.0.0.1:0 2>log
	eventually grep -qs 'listening on' log
	python3 -B "$BATS_TEST_DIRNAME/gateway_load.py" "$1" \
	    "$(sed -n 's/.*listening on .*://p' log)" 3>&-
}

@test "gateways: pipelined and concurrent clients share flushes" {
	for load in mqtt_pipelined mqtt_concurrent stomp_pipelined; do
		began=$SECONDS
		loads_gateway "$load" -e inject=fdatasync:delay_enter=20000
		# Unshared, there would be 200.  The gateway's timers add a few a second.
		assert [ "$(grep -c 'fdatasync(' trace)" -le $((20 + 4 * (SECONDS - began))) ]
	done
}

@test "gateways: what is not acknowledged is flushed, but not each by itself" {
	for load in mqtt_unacknowledged stomp_unacknowledged; do
		loads_gateway "$load"
		eventually is_flushed
		assert [ "$(grep -c 'fdatasync(' trace)" -le 100 ]
	done
}

@test "gateways: nothing is acknowledged after a shared flush has failed" {
	for load in mqtt_unflushable stomp_unflushable; do
		loads_gateway "$load" -e inject=fdatasync:error=EIO
	done
}

@test "gateways: no RECEIPT covers a SEND that a remote store has lost meanwhile" {
	make_disk
	mq-topic create a
	# This server is killed while its first flush waits to begin.
	spawn setsid "${STRACE[@]}" -f -qq -e trace=fdatasync,fsync \
	    -e inject=fdatasync,fsync:delay_enter=60s mq-serve -l ./store.socket 2>server.log
	server=$!
	eventually grep -qs 'listening on' server.log
	spawn mq-stomp -s unix:store.socket -l 127.0.0.1:0 2>log
	eventually grep -qs 'listening on' log
	exec {client}<>"/dev/tcp/127.0.0.1/$(sed -n 's/.*listening on .*://p' log)"
	printf 'STOMP\naccept-version:1.2\n\n\0SEND\ndestination:/queue/a\n\nx\0' >&"$client"
	eventually holds a 1
	kill -KILL -- "-$server"
	reboot_uncleanly
	assert_holds a
	spawn mq-serve -l ./store.socket 2>server.log
	printf 'DISCONNECT\nreceipt:bye\n\n\0' >&"$client"
	run timeout 30 tr -d '\0' <&"$client"
	assert_line ERROR
	refute_line RECEIPT
	assert_line receipt-id:bye
}
