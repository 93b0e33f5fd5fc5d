#!/usr/bin/env bats
# mq-append --delay and --at.

load ../helpers

at() {
	at_time "2030-01-01 $1" "${@:2}"
}

@test "a delayed message is never early, and comes once" {
	mq-topic create t
	prints "" at 10:00:00 mq-append --delay 90s t <<<late
	at 10:00:01 mq-append t <<<prompt
	prints prompt at 10:01:29 mq-tail -g g t
	prints late at 10:01:30 mq-tail -g g t
	prints "" at 10:05:00 mq-tail -g g t
	prints "0:prompt 1:late" at 10:05:00 mq-tail -F '{offset}:{body}\n' t
}

@test "messages come in the order due, and equals in the order stored" {
	at 10:00:00 mq-append --delay 3m t <<<d
	printf 'a\nb\n' | at 10:00:00 mq-append --delay 1m t
	at 10:00:00 mq-append --at '2030-01-01 10:01' t <<<c
	at 10:00:00 mq-append --at '2030-01-01T11:04:00+01:00' t <<<e
	prints "a b c d" at 10:03:30 mq-tail t
	prints "a b c d e" at 10:04:00 mq-tail t
}

@test "a time that has passed, or no delay, is at once" {
	mq-append --at 1969-07-20 t <<<a
	mq-append --at '5m ago' t <<<b
	mq-append --at now t <<<c
	mq-append --delay 0 t <<<d
	mq-append t <<<e
	prints "a b c d e" mq-tail t
}

@test "a follower is woken for one that is due before the one it waits for" {
	mq-append --delay 1h t <<<later
	spawn_piped mq-tail -f t
	eventually is_waiting $!
	mq-append --delay 200ms t <<<soon
	takes soon
	mq-append t <<<now
	takes now
}

@test "a delay of years outlasts retention and a rebuild" {
	mq-topic defaults segment-size=1M max-age=1h
	at 10:00:00 mq-append --delay 3653d t <<<kept
	seq 500000 | at 10:00:00 mq-append t
	at_time '2035-01-01 00:00:00' mq-gc
	at_time '2035-01-01 00:00:00' mq-index --rebuild
	prints "" at_time '2040-01-01 10:00:00' mq-tail t
	prints kept at_time '2040-01-02 10:00:00' mq-tail t
	at_time '2040-01-02 10:00:00' mq-index --rebuild
	prints kept at_time '2040-01-02 10:00:00' mq-tail t
	mq-check
}

@test "a delayed message keeps its id, queue, key, tag and headers" {
	local form='{id}:{queue}:{key}:{tag}:{headers}:{body}\n'

	mq-topic create t queues=4
	mq-topic create prompt queues=4
	seq -f 'k%g,x' 20 >in
	at 10:00:00 mq-append -p --delay 1m -d , -K 1 -T 2 -H a=b t in >ids
	at 10:00:00 mq-append -d , -K 1 -T 2 -H a=b prompt in
	run -1 at 10:00:30 mq-query -i "$(head -n 1 ids)"
	at 10:01:00 mq-tail -F "$form" t | sort >out
	cut -d : -f 1 out | diff - <(sort ids)
	diff <(cut -d : -f 2- out | sort) <(mq-tail -F "${form#*:}" prompt | sort)
	xargs mq-query -i <ids | diff in -
	prints k7,x mq-query -k k7 t
	holds t 20
}

@test "delayed messages stay compressed, and large ones whole" {
	yes 'the same line again' | head -n 100000 >lines
	head -c 3M /dev/urandom >blob
	at 10:00:00 mq-append -z --delay 1m t lines
	at 10:00:00 mq-append -w --delay 1m large blob
	at 10:01:00 mq-tail t | cmp - lines
	at 10:01:00 mq-tail -w large | cmp - blob
	mq-stat -j t | jq -se '.[0] | .messages == 100000 and .bytes < 200000'
}

@test "readers that race to release see each message once" {
	local pids=() pid

	seq 10000 | at 10:00:00 mq-append --delay 1m --batch 100 t
	for reader in a b c; do
		at 10:01:00 mq-tail t >$reader 3>&- &
		pids+=($!)
	done
	for pid in "${pids[@]}"; do
		wait "$pid"
	done
	seq 10000 >expected
	for reader in a b c; do
		cmp expected $reader
	done
}

@test "a topic that is made anew inherits no delayed message" {
	at 10:00:00 mq-append --delay 1m t <<<old
	mq-topic delete t
	mq-topic create t
	prints "" at 10:02:00 mq-tail t
}

@test "a delay from a clock far ahead runs its length, and a date stays a date" {
	local ahead

	for ahead in '2031-01-01 10:00:00' '2030-01-01 11:00:00'; do
		rm -rf store
		at 09:59:00 mq-append --delay 40m t <<<right
		at_time "$ahead" mq-append --delay 20m t <<<long
		at_time "$ahead" mq-append --delay 10m -p t <<<short >id
		at_time "$ahead" mq-append --at '2031-01-01 10:01:00' t <<<dated
		prints "" at 10:00:00 mq-tail t
		prints "" at 10:09:59 mq-tail t
		prints "$(<id)" at 10:10:30 mq-tail -F '{id}\n' t
		at 10:15:00 mq-gc --pack-after 0
		prints "short long" at 10:20:30 mq-tail t
		prints "short long right" at 12:00:00 mq-tail t
		prints "" mq-check
		mq-index --rebuild
		prints "short long right dated" at_time '2032-01-01 00:00:00' mq-tail t
	done
}

@test "a follower gets a short delay from a clock far ahead" {
	at_time +365d mq-append --delay 100ms t <<<soon
	prints soon timeout 30 mq-tail -f -m 1 t
}

@test "a clock far behind brings no delayed message early" {
	at 10:00:00 mq-append --delay 1h t <<<late
	prints "" at_time '2029-01-01 10:00:00' mq-tail t
	prints "" at_time '2029-12-31 10:00:00' mq-tail t
	prints "" at 10:59:59 mq-tail t
	prints late at 11:00:00 mq-tail t
}

@test "the many timers of a deleted topic go in steps, and after a kill with mq-gc" {
	local_store
	seq 9000 | mq-append --flush none --batch 1 --delay 1h t
	mq-append --delay 1h kept <<<kept
	mq-append --txn x kept <<<aborted
	mq-txn abort x
	seq 9 | mq-append jobs
	mq-tail -g g --lease 1h -m 2 -j jobs >/dev/null
	mq-gc --pack-after 0
	prints "" mq-check
	cp -a store whole
	mq-topic -s whole delete t
	mq-check -s whole --dump | grep -c release >steps
	prints 2 cat steps
	run -137 "${STRACE[@]}" -P "$(realpath store/commitlog/* | tail -n 1)" \
	    -e inject=pwritev:signal=KILL:when=2 mq-topic delete t
	refuses 66 "no such topic" mq-topic show t
	mq-gc --pack-after 0
	assert_equal "$(mq-check --dump | grep -c ' held ')" 1
	prints kept at_time +2h mq-tail kept
}
