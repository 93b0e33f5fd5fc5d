#!/usr/bin/env bats
# Unique ids: a message is stored once, whoever sends it and however often.

load ../helpers

NOON='2026-06-01 12:00:00'

teardown() {
	end_started
	[[ ! $BATS_TEST_COMPLETED ]] || prints "" mq-check
}

# put WORDS [OPTION...]: append each word to topic t as its own unique id.
put() {
	tr ' ' '\n' <<<"$1" >words
	mq-append --flush none -U 1 "${@:2}" t words
}

# put_at TIME WORDS [OPTION...]
put_at() {
	tr ' ' '\n' <<<"$2" >words
	at_time "$1" mq-append --flush none -U 1 "${@:3}" t words
}

uniques_frames() {
	mq-check --dump | awk '$4 == "uniques"' | wc -l
}

no_tables() {
	assert_equal "$(ls store/state/unique)" ""
}

@test "a repeat is dropped, within a batch or later, and nothing else is" {
	put "a b a c"
	put "c d b"
	put "a"
	printf '%s\n' '{"body":"a"}' '{"body":"x","unique":"d"}' '{"body":"a"}' \
	    '{"body":"e","unique":""}' '{"body":"y","unique":""}' | mq-append -jz t
	prints "a b c d a a e y" mq-tail t
	assert_equal "$(uniques_frames)" 2
}

@test "a large message is dropped like any other" {
	head -c 300000 /dev/urandom >large
	mq-append -wp -u x t large >first
	mq-append -wp -u x t large | cmp - first
	holds t 1
}

@test "a duplicate has the id of its original, in whichever queue" {
	mq-topic create t queues=5
	seq 1 2 20001 >odd
	{ seq 20001 && seq 19990 20001; } >all
	mq-append -p -U 1 t odd | paste - odd >pairs
	mq-append -p -U 1 -K 1 t all | paste - all >>pairs
	has_lines pairs 30014
	mq-tail -F '{id}\t{body}\n' t | sort | cmp - <(sort -u pairs)
	holds t 20001
}

@test "a duplicate is acknowledged only once its original is flushed" {
	put a
	traced fdatasync mq-append --flush sync -U 1 t words
	grep -q commitlog trace
	prints a mq-tail t
}

@test "racing producers store each id once, and agree on its message" {
	local i pids=()

	mq-topic create t queues=3
	seq 3000 >lines
	for i in 1 2 3 4; do
		spawn mq-append -p -U 1 --batch $((i * 17)) t lines >"ids$i"
		pids[i]=$!
	done
	for i in 1 2 3 4; do
		ends_with 0 "${pids[i]}"
		cmp ids1 "ids$i"
	done
	mq-tail t | sort -n | cmp - lines
}

@test "an id counts for the window from when it was stored" {
	put_at "$NOON" "a b"
	put_at '2026-06-01 12:59:59' "a c"
	put_at '2026-06-01 13:00:00' "a c"
	put_at '2026-06-01 13:59:59' "a b c"
	prints "a b c a b c" mq-tail t
}

@test "a shorter window applies at once, and 0 neither checks nor records" {
	put_at "$NOON" a
	mq-topic set t unique-window=1m
	put_at '2026-06-01 12:01:00' "a a"
	mq-topic set t unique-window=0
	put_at '2026-06-01 12:01:01' "a b b"
	prints "a a a b b" mq-tail t
	assert_equal "$(uniques_frames)" 2
}

@test "the table of a steady stream stops growing" {
	local hour

	for hour in 1 2 3 4 5 6 7 8; do
		put_at "2026-06-0$hour 12:00:00" "$(seq -f "$hour.%g" 100)" --batch 99
	done
	assert_equal "$(stat -c %s store/state/unique/*)" 8192
}

@test "ids outlive their messages, and are packed away in their turn" {
	at_time "$NOON" mq-topic defaults segment-size=4k max-age=1s unread=drop
	put_at "$NOON" "$(seq 300)" -p --batch 100 >first
	at_time '2026-06-01 12:30:00' mq-gc
	holds t 0
	assert_equal "$(mq-check --dump | grep -c ' messages ')" 0
	# What is left counts as live, so it is not packed again.
	stat -c '%n %i %y' store/commitlog/* >packed
	at_time '2026-06-01 12:30:00' mq-gc
	stat -c '%n %i %y' store/commitlog/* | cmp - packed
	mq-index --rebuild
	put_at '2026-06-01 12:31:00' "$(seq 300)" -p | cmp - first
	holds t 0

	at_time '2026-06-01 13:01:00' mq-gc
	no_tables
	assert_equal "$(uniques_frames)" 1
	put_at '2026-06-01 13:02:00' "1 300 1"
	prints "1 300" mq-tail t
}

@test "one write under a wrong clock spoils nothing, and its ids do not stay" {
	local wrong

	for wrong in '1980-01-01 00:00:00' '2099-01-01 00:00:00'; do
		rm -rf store
		at_time "$NOON" mq-topic defaults segment-size=4k
		put_at "$NOON" "$(seq 100)"
		put_at "$wrong" "1 $(seq -f wrong%g 600)" --batch 200
		put_at "$NOON" "$(seq 101)"
		holds t 702
		at_time "$NOON" mq-gc --pack-after 0
		rm -r store/state/unique
		put_at "$NOON" "$(seq 101) wrong1 wrong1"
		holds t 703
		at_time '2026-06-01 14:00:00' mq-gc --pack-after 0
		assert_equal "$(uniques_frames)" 1
	done
}

@test "a table that is missing, cut, zeroed or old is made again" {
	local table harm

	put "$(seq 500)" --batch 400
	table=$(echo store/state/unique/*)
	cp "$table" old
	for harm in "rm $table" "truncate -s 0 $table" "truncate -s -100 $table" \
	    "fallocate -p -l 1M $table" "fallocate -p -o 8k -l 4k $table" \
	    "dd if=$table of=$table bs=4k skip=1 seek=2 count=1 conv=notrunc" \
	    "cp old $table" "mq-index --rebuild" "rm store/run/control"; do
		$harm
		put "$(seq 500)"
		holds t 500 || fail "after $harm"
	done
}

@test "after a reboot no table is trusted, and ids that were lost are free" {
	local table

	put a
	table=$(echo store/state/unique/*)
	cp "$table" old
	put b
	cp -a store/commitlog before
	put c
	# The disk has the table's header, but not its bucket or the last unit.
	dd if=old of="$table" bs=4k skip=1 seek=1 conv=notrunc
	rm -r store/commitlog store/run
	mv before store/commitlog
	put "a b c d"
	prints "a b c d" mq-tail t
}

@test "a producer killed at any write is simply run again" {
	local_store
	local n status=137

	mq-topic create t
	put "$(seq 100)"
	mv store start
	seq 90 220 >lines
	for ((n = 1; status == 137; n++)); do
		rm -rf store && cp -a start store && put 1 && put "$(seq 101 110)"
		status=0
		"${STRACE[@]}" -e "inject=pwritev:signal=KILL:when=$n" \
		    mq-append --flush none -U 1 --batch 70 t lines || status=$?
		put "$(seq 220)"
		mq-tail t | cmp - <(seq 220)
		prints "" mq-check
	done
	((status == 0 && n > 10))
}

@test "a repair ends the chain, and later ids still count" {
	local position

	put a && put b && put c
	position=$(mq-check --dump | awk '$4 == "uniques" && ++n == 2 { print $1 }')
	"$MQ_BUILD/t/tamper" flip store/commitlog/* "$position"
	rm -r store/state/unique
	says 74 'damaged.*--repair' put c
	mq-check --repair
	put "a c"
	prints "a b c a" mq-tail t
}

@test "topics are independent, and one made again inherits nothing" {
	put "a b"
	mq-append -U 1 other words
	prints "a b" mq-tail other
	mq-topic delete other
	mq-topic delete t
	mq-gc
	no_tables
	put "b a b"
	prints "b a" mq-tail t
}

@test "a deleted topic leaves no state when only its ids are left in the log" {
	seq 5000 >lines
	mq-topic defaults segment-size=16k
	mq-topic create t
	mq-append --flush none junk lines
	# These keep the second segment from being packed twice.
	seq 2000 | mq-append --flush none kept
	mq-append --flush none -w -u a --txn x t lines
	mq-txn abort x
	mq-gc
	mq-topic delete junk
	mq-topic delete t
	mq-gc
	assert_equal "$(mq-check --dump | awk '/ topic=t / { print $4 }' | xargs)" \
	    "uniques topic"
}

@test "an open transaction holds its ids, and a commit keeps them" {
	put a
	put "a b c b" --txn x -p >prepared
	put "c d" --txn x
	says 75 'open transaction x;' put "e a b f e"
	says 75 'open transaction x;' put "d" --txn y
	prints "a e" mq-tail t
	mq-txn commit x
	put "a b c b" -p | cmp - prepared
	put "d f"
	prints "a e b c d f" mq-tail t
}

@test "the ids of a transaction that is aborted or forgotten are free" {
	at_time "$NOON" mq-topic create t unique-window=30d max-age=forever
	put_at "$NOON" "a b" --txn x
	at_time "$NOON" mq-txn abort x
	put_at "$NOON" "a a"
	# Outcomes are kept for as long as the window that mq-gc finds.
	at_time "$NOON" mq-topic set t unique-window=1h
	at_time '2026-06-10 12:00:00' mq-gc
	at_time '2026-06-10 12:00:00' mq-topic set t unique-window=30d
	put_at '2026-06-10 12:00:00' c --txn x
	put_at '2026-06-10 12:00:00' "a b b"
	prints "a b" mq-tail t
}

@test "a delayed message is checked when it is appended" {
	put_at "$NOON" a --delay 10m -p >first
	put_at "$NOON" a -p | cmp - first
	prints "" at_time "$NOON" mq-tail t
	put_at '2026-06-01 12:20:00' "a b" --delay 1s
	prints "a b" at_time '2026-06-01 12:30:00' mq-tail t
}

@test "mq-pipe neither checks nor records" {
	put a
	printf '{"body":"%s","unique":"%s"}\n' a a b b >envelopes
	mq-append -j in envelopes
	mq-pipe -j -g g in t -- cat
	put "a b"
	prints "a a b b" mq-tail t
}

@test "memory does not grow with the ids in the window" {
	local_store
	seq 300000 >lines
	within_memory 10240 mq-append --flush none -U 1 t lines
	rm -r store/state/unique
	seq 290001 300001 >lines
	within_memory 10240 mq-append -p --flush sync -U 1 t lines >ids
	holds t 300001
}

@test "a committed transaction's ids count for the whole of a long window" {
	mq-topic create t unique-window=30d max-age=forever
	echo a | mq-append -u x --txn T t
	mq-txn commit T
	at_time +8d mq-gc
	echo again | at_time +8d mq-append -u x t
	prints a mq-tail t
}

@test "messages that a repair has lost can be sent again with their ids" {
	seq 3 | sed 's/^/lost/' | mq-append -U 1 t
	echo later | mq-append t
	perl -0777 -pi -e 's/lost2/LOST2/' store/commitlog/*
	mq-check --repair 2>/dev/null
	seq 3 | sed 's/^/lost/' | mq-append -U 1 t
	prints 'later lost1 lost2 lost3' mq-tail t
	mq-check
}

@test "other writers do not wait for a table to be made again" {
	local_store
	local builder

	seq 80000 | mq-append --flush none -U 1 t
	rm -r store/state/unique
	seq 80000 80001 >lines
	# It stops for good in the midst of filling the table.
	spawn "${STRACE[@]}" -D \
	    -e inject=pwritev:signal=STOP:when=100 mq-append -U 1 t lines
	builder=$!
	eventually grep -qs 'stopped by SIGSTOP' trace
	mq-append t <<<plain
	mq-append -u x other <<<unique
	# A producer that needs this table gives up on it, and makes its own.
	ASAN_OPTIONS=${ASAN_OPTIONS-}:verify_asan_link_order=0 faketime -f '+0 x10' \
	    mq-append --flush none -U 1 t lines
	kill -CONT "$builder"
	ends_with 0 "$builder"
	holds t 80002
}
