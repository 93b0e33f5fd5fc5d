#!/usr/bin/env bats
# What operations on a server are told about their flushes.
# shellcheck disable=SC2154 # the loaded files set these variables

load helpers
load ../servers

# start_performer [-b]: with a server of its own.
start_performer() {
	mq-topic create t queues=1 "flush=${topic_flush-async}"
	mq-append t <<<first
	serve -l ./socket
	MQ_STORE=$url spawn_fed "$MQ_BUILD/t/performer" "$@" >answers
	answered=0
}

# performs LINES ANSWERS: commas separate the lines, which go in one write.
performs() {
	local from=$((answered + 1))

	answered=$((answered + $(tr , '\n' <<<"$1" | wc -l)))
	tr , '\n' <<<"$1" >&7
	eventually has_lines answers "$answered"
	assert_equal "$(tail -n "+$from" answers | paste -sd ,)" "$2"
}

# break_calls CALLS [STRACE-OPTION...]: they fail in the server, until mend_calls.
break_calls() {
	((EUID == 0)) || skip "only root can attach to the server"
	spawn "${STRACE[@]}" -f -p "$server" -e "trace=$1" "${@:2}" \
	    -e "inject=$1:error=EIO" 2>tracer.log
	tracer=$!
	eventually grep -qs attached tracer.log
}

mend_calls() {
	kill "$tracer"
	eventually has_ended "$tracer"
}

# loses_a_write FLUSH: the server's next sync fails, after a write of channel a.
loses_a_write() {
	start_performer
	performs 'a s 0 kept' 'kept stored'
	break_calls fdatasync
	performs "a $1 0 lost" 'lost stored'
	eventually logs 'Input/output error'
	mend_calls
}

@test "a loss that other channels' merged writes meet still reaches its own" {
	loses_a_write a
	performs 'b s 0 one,c s 0 two' 'one failed,two failed'
	performs 'a s 0 covering' 'covering failed'
	performs 'a s 0 again' 'again stored'
}

@test "a loss that another channel's single write meets still reaches its own" {
	loses_a_write a
	performs 'b s 0 one' 'one failed'
	performs 'b s 0 two' 'two stored'
	performs 'a s 0 covering' 'covering failed'
}

@test "a sync that fails for one channel fails another's earlier writes too" {
	topic_flush=none start_performer
	performs 'a s 0 kept' 'kept stored'
	performs 'a n 0 lost' 'lost stored'
	break_calls fdatasync
	performs 'b s 0 one' 'one in doubt'
	mend_calls
	performs 'a s 0 covering' 'covering failed'
	performs 'a s 0 again' 'again stored'
}

@test "writes go on after a flush has failed" {
	start_performer
	performs 'a s 0 kept' 'kept stored'
	break_calls fdatasync
	performs 'a a 0 lost,a s 0 -' 'lost stored,- failed'
	mend_calls
	performs 'b s 0 later' 'later stored'
}

@test "a write is in doubt if flushing those of the epoch before it fails" {
	start_performer -b
	performs 'a a 0 old' 'old stored'
	# A writer that dies in its sync leaves the store to be recovered.
	run -137 traced -e inject=fdatasync:signal=KILL mq-append --flush sync u <<<killed
	performs 'a s 0 recovered' 'recovered stored'
	# That flush has to open the store again.
	break_calls read,pread64 -P "$(pwd -P)/store/format"
	performs 'a a 0 new' 'new in doubt'
	mend_calls
	performs 'a a 0 next' 'next stored'
	assert_holds t first old recovered new next
}
