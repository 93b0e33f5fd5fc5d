#!/usr/bin/env bats
# Groups: cursors, and how members divide the queues.

load ../helpers

# keyed FIRST LAST: append those numbers to t, under seven keys.
keyed() {
	seq "$1" "$2" |
	    awk '{ printf "{\"key\":\"%d\",\"body\":\"%d\"}\n", $1 % 7, $1 }' |
	    mq-append -j t
}

# member FILE: start a follower in group g, and wait until it has joined.
member() {
	spawn mq-tail -g g -f -F '{queue} {key} {body}\n' t >"$1" 2>"$1.err"
	eventually is_waiting $!
}

@test "-m 1, a hundred times, gives each of a hundred messages once" {
	seq 100 | mq-append t
	for _ in {1..100}; do
		mq-tail -g g -m 1 t
	done | cmp - <(seq 100)
	prints "" mq-tail -g g t
}

@test "a run takes over only from one on the same store, whatever its address" {
	local address="exec:exec mq-serve --stdio -s \"\$PLACE\""

	seq 1 3 | mq-append -s a t
	seq 4 9 | mq-append -s b t
	for place in a b a b; do
		PLACE=$place mq-tail -s "$address" -g g -m 3 t
	done 2>errors | sort -n >out
	assert_equal "$(<errors)" ""
	assert_equal "$(<out)" "$(seq 9)"
	MQ_STORE=a eventually lags g t 0
	MQ_STORE=b eventually lags g t 0
}

@test "a group ends by itself on an empty, a full and a drained topic" {
	mq-topic create t
	prints "" mq-tail -g g t
	seq 3 | mq-append t
	prints "1 2 3" mq-tail -g g t
	prints "" mq-tail -g g t
}

@test "each group has its own cursor in each topic" {
	seq 1 3 | mq-append a
	seq 4 6 | mq-append b
	prints "1 2 3 4" mq-tail -g g -m 4 a b
	prints "4 5 6" mq-tail -g h b
	prints "5 6" mq-tail -g g '*'
	prints "1 2 3" mq-tail -g h '*'
	prints "1 2 3 4 5 6" mq-tail a b
}

@test "-m commits exactly so many, over several queues" {
	mq-topic create t queues=3
	keyed 1 50
	for left in 39 28 17 6 0; do
		mq-tail -g g -m 11 t >>out
		lags g t "$left"
	done
	sort -n out | cmp - <(seq 50)
}

@test "-q commits only its own queue" {
	mq-topic create t queues=2
	mq-append -q 0 t <<<a
	mq-append -q 1 t <<<b
	prints b mq-tail -g g -q 1 t
	prints a mq-tail -g g t
}

@test "a start given with -q skips nothing in the other queues" {
	mq-topic create t queues=2
	mq-append -q 0 t <<<old
	mq-append -q 1 t <<<old
	prints "" mq-tail -g g -q 0 -n 0 t
	prints old mq-tail -g g -q 1 t
}

@test "--peek reads from the cursor and writes nothing" {
	seq 3 | mq-append t
	prints 1 mq-tail -g g -m 1 t
	mq-check --dump >before
	prints "2 3" mq-tail -g g --peek t
	prints 3 mq-tail -g new --peek -n 1 t
	mq-check --dump | cmp - before
}

@test "a drained topic has no lag, whatever a filter left out" {
	mq-append -t no t <<<1
	seq 2 3 | mq-append -t yes t
	mq-append -t no t <<<4
	prints 2 mq-tail -g g -t yes -m 1 t
	prints 3 mq-tail -g g -t yes t
	lags g t 0
	for filter in --tag=none --key=none --header=a=b; do
		prints "" mq-tail -g "g$filter" "$filter" t
		lags "g$filter" t 0
	done
}

@test "--at-most-once commits before it prints" {
	seq 5 | mq-append t
	prints "1 2" mq-tail -g g --at-most-once -m 2 t
	says 75 'No space' mq-tail -g g --at-most-once -m 2 t >/dev/full
	prints 5 mq-tail -g g t
}

@test "--flush sync and --at-most-once flush the commit" {
	seq 3 | mq-append t
	traced fdatasync mq-tail -g g -m 1 --flush sync t >/dev/null
	grep -q commitlog/ trace
	traced fdatasync mq-tail -g g -m 1 --flush none t >/dev/null
	run -1 grep commitlog/ trace
	traced fdatasync,write mq-tail -g g --at-most-once t >out
	assert_regex "$(grep -E 'commitlog/|^write\(1' trace)" '^fdatasync.*write\(1'
}

@test "cursors survive a rebuild and a copy" {
	seq 4 | mq-append t
	mq-tail -g g -m 2 t >/dev/null
	cp -a store copy
	mq-index --rebuild
	prints "3 4" mq-tail -g g t
	prints "3 4" mq-tail -s copy -g g t
}

@test "a member leaves a queue that another is reading" {
	seq 3 | mq-append t
	spawn_piped mq-tail -g g -f t
	takes 1
	refuses 0 'another member of group g' mq-tail -g g t
	prints "1 2 3" mq-tail -g other t
}

@test "two members never share a queue" {
	mq-topic create t queues=4
	member one
	member two
	keyed 1 500
	eventually lags g t 0
	cut -d' ' -f3 one two | sort -n | cmp - <(seq 500)
	prints "" comm -12 <(cut -d' ' -f1 one | sort -u) <(cut -d' ' -f1 two | sort -u)
}

@test "members that race deliver each message once between them" {
	mq-topic create t queues=4
	keyed 1 2000
	for n in 1 2 3 4; do
		spawn mq-tail -g g t >"out$n" 2>/dev/null
		pids+=($!)
	done
	for pid in "${pids[@]}"; do
		ends_with 0 "$pid"
	done
	sort -n out? | cmp - <(seq 2000)
}

@test "when a member is killed the other takes over, in key order" {
	mq-topic create t queues=4
	member one
	first=$!
	keyed 1 100
	eventually lags g t 0
	member two
	kill -KILL "$first"
	keyed 101 200
	eventually has_lines two 100
	cut -d' ' -f3 one two | sort -n | cmp - <(seq 200)
	awk '$3 < last[$2] { exit 1 } { last[$2] = $3 }' one two
}

@test "a takeover delivers again what the dead member had not proven" {
	seq 3 | mq-append t
	spawn_piped mq-tail -g g -f t
	first=$!
	takes 1
	spawn mq-tail -g g -f t >out 2>err
	eventually is_waiting $!
	kill -KILL "$first"
	eventually has_lines out 3
	prints "1 2 3" cat out
}

@test "a group under way reads all of a topic that it has not met" {
	seq 3 | mq-append a1
	prints '' mq-tail -g g -n 0 'a*'
	seq 4 6 | mq-append a2
	says 0 'start given is ignored' mq-tail -g g -n 0 'a*' >out
	assert_equal "$(xargs <out)" '4 5 6'
}

@test "an offset does not apply to a queue that comes later" {
	seq 3 | mq-append t
	spawn mq-tail -g g -f -o 3 t >out
	eventually is_waiting $!
	kill -STOP $!
	mq-topic set t queues=2
	seq 11 15 | mq-append -q 1 t
	kill -CONT $!
	eventually has_lines out 5
	assert_equal "$(xargs <out)" '11 12 13 14 15'
}

@test "a start is flushed, and so is a command's output file" {
	mq-append t <<<a
	traced fdatasync mq-tail -g new -n 0 t
	grep -q commitlog trace
	traced fdatasync,pwritev mq-tail -g g t -- cat >out
	assert_regex "$(tail -n 2 trace | xargs)" '^fdatasync.*/out>.* pwritev.*commitlog'
}

@test "a member claims its queue again after run/ is deleted" {
	mq-append t <<<a
	spawn mq-tail -g g -f t >out
	eventually has_lines out 1
	eventually is_waiting $!
	rm -r store/run/groups
	mq-index --rebuild
	mq-append t <<<b
	eventually has_lines out 2
	says 0 'another member' mq-tail -g g t
}
