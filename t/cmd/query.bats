#!/usr/bin/env bats
# mq-query, and the key index behind it.

load ../helpers

# finds_nothing ARGUMENT...: mq-query exits 1 without a word.
finds_nothing() {
	run mq-query "$@"
	assert_failure 1 && assert_output ""
}

# keyed TOPIC FIRST LAST: append the lines "kN N", keyed by the first field.
keyed() {
	seq "$2" "$3" | sed 's/.*/k& &/' | mq-append --flush none -K 1 "$1"
}

# flip FILE OFFSET
flip() {
	perl -e 'open F, "+<", $ARGV[0] or die; seek F, $ARGV[1], 0; read F, $_, 1;
	    seek F, $ARGV[1], 0; print F $_ ^ "\x10"' "$@"
}

# flip_text TEXT: damage the log where it holds that.
flip_text() {
	local segment=store/commitlog/00000000000000000000

	flip $segment "$(grep -abo -m1 "$1" $segment | cut -d: -f1)"
}

index_files() {
	find store/index -name '*-*' | sort
}

# indexed_past ID: a file of the index ends after that message's position.
indexed_past() {
	local last

	last=$(index_files 2>/dev/null | tail -1)
	[[ $last ]] && ((10#${last##*-} > 16#${1:8:14}))
}

@test "a key is found across topics and queues, oldest first" {
	mq-topic create orders queues=4
	printf 'a 1\nb 2\na 3\n' | mq-append -K 1 orders
	printf 'x\ny\n' | mq-append -z -k a payments
	echo keyless | mq-append orders
	echo 'a 4' | mq-append -K 1 orders
	prints 'a 1 a 3 x y a 4' mq-query -k a
	prints 'x y' mq-query -k a payments
	prints 'a 1 a 3 a 4' mq-query -k a 'o*'
	prints 'a 1 a 3 x' mq-query -k a -m 3
	prints '' mq-query -k a -m 0
	finds_nothing -k b payments
	finds_nothing -k c -m 0
	finds_nothing -k ''
	echo empty | mq-append -k '' orders
	prints empty mq-query -k ''
	refuses 66 'no such topic' mq-query -k a other
}

@test "output is as from mq-tail, for a bulky message too" {
	echo small | mq-append -k a -t tag -H h=v t
	head -c 3000000 /dev/zero | tr '\0' x | mq-append -w -k a t
	for form in -0 -w -j '-F{offset} {body}\n'; do
		cmp <(mq-query -k a "$form") <(mq-tail "$form" t)
	done
}

@test "times bound a lookup inclusively, even if the clock stepped back" {
	echo b | at_time '2026-01-02 00:00:00' mq-append -k k t
	echo c | at_time '2026-01-03 00:00:00' mq-append -k k t
	echo a | at_time '2026-01-01 00:00:00' mq-append -k k t
	prints 'b c' mq-query -k k --since 2026-01-02T00:00:00Z
	prints 'b a' mq-query -k k --until 2026-01-02T00:00:00Z
	finds_nothing -k k --since 2026-01-03T00:00:01Z
}

@test "two keys with one CRC-32C stay apart" {
	# Both have 0xf42893fb.
	printf 'rbrqsppx 1\nmgqrkwxb 2\nrbrqsppx 3\nmgqrkwxb 4\n' | mq-append -K 1 t
	echo 5 | mq-append -k rbrqsppx t
	prints 'rbrqsppx 1 rbrqsppx 3 5' mq-query -k rbrqsppx
	prints 'mgqrkwxb 2' mq-query -k mgqrkwxb -m 1
}

@test "misuse is refused before anything is printed" {
	id=$(echo a | mq-append -p t)
	refuses 64 'either -k' mq-query
	refuses 64 'either -k' mq-query -k a -i "$id"
	refuses 64 'needs an id' mq-query -i
	refuses 64 'need -k' mq-query -i "$id" -m 1
	refuses 64 'one topic' mq-query -k a t u
	for bad in '' abc "${id}0" "${id}x" "${id:1}g"; do
		refuses 64 'not an id' mq-query -i "$id" "$bad"
	done
	refuses 66 nowhere mq-query -s nowhere -k a
}

@test "an id finds its message, and a wrong one nothing" {
	mapfile -t ids < <(printf 'a\nb\nc\n' | mq-append -p t)
	id=${ids[0]}
	prints 'c a' mq-query -i "${ids[2]}" "${id^^}"
	# Another store, the middle of a frame, the epoch frame, past the end,
	# past the frame's last message, another epoch.
	for wrong in "$(printf %08x $((16#${id:0:8} ^ 1)))${id:8}" \
	    "${id:0:8}$(printf %014x $((16#${id:8:14} + 5)))${id:22}" \
	    "${id:0:8}00000000000000${id:22}" "${id:0:8}ffffffffffffff${id:22}" \
	    "${id:0:22}0003${id:26}" \
	    "${id:0:26}$(printf %06x $((16#${id:26} ^ 1)))"; do
		finds_nothing -i "$wrong"
	done
	says 1 "$wrong: no such message" mq-query -i "$wrong" "$id" >out
	assert_equal "$(<out)" a
}

@test "a deleted topic's messages are not found under its name" {
	id=$(echo old | mq-append -p -k k t)
	prints old mq-query -k k
	mq-topic delete t
	echo new | mq-append -k k t
	prints new mq-query -k k
	finds_nothing -i "$id"
}

@test "lookups keep up the index in few files, and leave a large one alone" {
	keyed t 1 20000
	mq-index
	large=$(index_files)
	for i in {1..30}; do
		echo "$i" | mq-append --flush none -k late t
		assert_equal "$(mq-query -k late)" "$(seq "$i")"
	done
	assert_equal "$(index_files | head -1)" "$large"
	assert_equal "$(index_files | wc -l)" 2
	keyed t 20001 40000
	prints 'k7 7' mq-query -k k7
	prints 'k39999 39999' mq-query -k k39999
	assert_equal "$(mq-query -k late)" "$(seq 30)"
	assert_equal "$(index_files | wc -l)" 1
}

@test "a key shared by a million lines costs little index and memory" {
	seq 1000000 | mq-append --flush none -k hot t
	within_memory 16384 mq-query -k hot >out
	cmp out <(seq 1000000)
	(($(cat store/index/* | wc -c) < 16384))
}

@test "a damaged index file is noticed and made again" {
	keyed t 1 400
	mq-index
	file=$(index_files)
	cp "$file" good
	size=$(wc -c <good)
	for mender in 'mq-query -k k400' mq-index; do
		for harm in "rm $file" "truncate -s 0 $file" \
		    "truncate -s $((size - 1)) $file" "flip $file 24" \
		    "flip $file $((size / 2))" "shred -n 0 -z -x $file"; do
			$harm
			run $mender
			assert_success
			[[ $mender == mq-index ]] || assert_output 'k400 400'
			cmp "$file" good
		done
	done
	mq-index --rebuild
	cmp "$file" good
}

@test "an index of another history is not believed, even once that is packed" {
	echo a | mq-append -k k t
	cp -a store fork
	keyed t 1 50
	mq-index
	mv store/index stale
	rm -r store && mv fork store
	seq 500 | mq-append -k k t
	for step in true 'mq-gc --pack-after 0'; do
		$step
		rm -rf store/index && cp -a stale store/index
		assert_equal "$(mq-query -k k | wc -l)" 501
		finds_nothing -k k7
	done
}

@test "what has expired is not found, packed away or not" {
	mq-topic create brief max-age=1h
	mq-topic create kept max-age=forever
	seq 3000 | sed 's/.*/k& kept/' | mq-append -K 1 kept
	id=$(seq 20000 | at_time '2020-01-01 00:00:00' mq-append -p -k k1 brief | tail -1)
	seq 9 | at_time '2020-01-01 00:00:00' mq-append -k k1 brief
	mq-index
	cp -a store/index before
	seq 9 | at_time '2020-01-01 00:00:00' mq-append -k k1 brief
	echo fresh | mq-append -k k1 brief
	mq-gc --pack-after 0
	# The old file points into padding, and ends in the middle of it.
	for step in true 'rm -r store/index'; do
		rm -rf store/index
		cp -a before store/index
		$step
		prints 'k1 kept fresh' mq-query -k k1
	done
	finds_nothing -i "$id"
}

@test "mq-gc drops the index of a large topic beside a small one kept forever" {
	mq-topic create kept max-age=forever
	echo here | mq-append -k k1 kept
	seq 20000 | at_time '2020-01-01 00:00:00' mq-append -K 1 large
	mq-index
	mq-gc --max-age 7d
	assert_equal "$(index_files)" ""
	prints here mq-query -k k1
	(($(cat store/index/* | wc -c) < 1024))
}

@test "damage to the log is reported after what precedes it, until repaired" {
	echo first | mq-append -k k t
	id=$(echo second | mq-append -p -k k t)
	echo third | mq-append -k k t
	mq-index
	cp -a store/index before
	flip_text second
	for step in true 'rm -r store/index'; do
		$step
		says 74 'damaged at position' mq-query -k k >out
		assert_equal "$(<out)" first
	done
	refuses 74 'damaged at position' mq-query -i "$id"
	refuses 74 'damaged at position' mq-index
	run mq-check --repair
	cp -aT before store/index
	prints 'first third' mq-query -k k
	finds_nothing -i "$id"
}

@test "damage to a packed segment is not taken for expiry" {
	keyed t 1 2000
	mq-index
	mq-gc --pack-after 0
	prints 'k9 9' mq-query -k k9
	flip store/commitlog/00000000000000000000.zst 2000
	refuses 74 damaged mq-query -k k9
}

@test "a user who may not write gets whole answers and changes nothing" {
	keyed t 1 400
	mq-index
	echo late | mq-append -k k9 t
	reader=()
	((EUID != 0)) || reader=(setpriv --bounding-set -dac_override)
	for step in true "flip $(index_files) 999"; do
		$step
		before=$(cksum store/index/*)
		chmod -R a-w store
		run "${reader[@]}" mq-query -k k9
		chmod -R u+w store
		assert_output $'k9 9\nlate'
		assert_equal "$(cksum store/index/*)" "$before"
	done
}

@test "a lookup answers when the index cannot be written" {
	keyed t 1 2000
	prints 'k9 9' bash -c "trap '' XFSZ; ulimit -f 1; exec mq-query -k k9"
	assert_equal "$(ls store/index)" ""
}

@test "a lookup does not wait for a stuck indexer, and mq-index gives up" {
	keyed t 1 10
	mkdir store/index
	prints 'k9 9' flock store/index mq-query -k k9
	refuses 75 'no progress' flock store/index mq-index --timeout 50ms
}

@test "lookups are right beside writers, indexers and mq-gc" {
	mq-topic defaults segment-size=64k
	keyed t 1 1
	spawn mq-index -f
	for i in {1..8}; do
		keyed t $((i * 2000)) $((i * 2000 + 1999))
		echo "$i" | mq-append --flush none -k probe t
		pids=()
		for job in mq-index 'mq-gc --pack-after 0' 'mq-query -k k1'; do
			$job >/dev/null 3>&- &
			pids+=($!)
		done
		assert_equal "$(mq-query -k probe)" "$(seq "$i")"
		for pid in "${pids[@]}"; do
			wait "$pid"
		done
	done
}

@test "mq-index -f sleeps, indexes what comes, and stops on SIGTERM" {
	local_store
	keyed t 1 10
	spawn mq-index -f
	follower=$!
	eventually is_waiting $follower
	id=$(echo new | mq-append -p -k k other)
	eventually indexed_past "$id"
	kill -TERM $follower
	ends_with 143 $follower
}
