#!/usr/bin/env bats
# mq-gc: what expires, what is kept, and the space that comes back.

load ../helpers

# aged DAYS COMMAND...: run it as if so many days ago.
aged() {
	at_time "-$1d" "${@:2}"
}

# bulk FIRST LAST: numbered lines of 500 bytes.
bulk() {
	seq -f %0499.0f "$1" "$2"
}

# fill TOPIC FIRST LAST: such lines, ten to a frame.  Each file is small enough
# for one read, since a frame also ends where a read does.
fill() {
	rm -f bulk.part.*
	bulk "$2" "$3" | split -l 400 - bulk.part.
	mq-append --flush none --batch 10 "$1" bulk.part.*
}

log_bytes() {
	cat store/commitlog/* | wc -c
}

log_files() {
	find store/commitlog -type f | wc -l
}

# Each file's name, inode and content.
inventory() {
	find store -type f ! -name control ! -name requests \
	    -printf '%p %i ' -exec cksum {} \; | sort
}

drop_derived() {
	rm -rf store/queues store/state store/index store/run
}

# Nothing to report, not even a derived file that had to be made again.
is_clean() {
	prints "" mq-check
}

holds_no_deleted_file() {
	[[ -z $(find "/proc/$1/fd" -lname '*/store/*(deleted)') ]]
}

@test "by default a topic with no group keeps its messages, and is named" {
	for topic in t u; do
		printf 'older\nold\n' | aged 8 mq-append $topic
	done
	aged 6 mq-append t <<<young
	aged 6 mq-append recent <<<young
	mq-topic set u max-age=7d
	says 0 'topic t: keeping 2 messages older than 7d.*set t max-age=7d' mq-gc
	prints "older old young" mq-tail t
	prints "" mq-tail u
	prints "" mq-gc --max-age forever
	prints "" mq-gc --max-age 9d
	mq-topic defaults max-age=7d
	prints "" mq-gc
	prints young mq-tail t
	mq-topic defaults max-age=default
	prints "" mq-gc --max-size 0
	prints "" mq-tail '*'
}

@test "an age without a unit is refused" {
	aged 1 mq-append t <<<kept
	for age in 7 30 604800000; do
		refuses 64 'needs a unit' mq-gc --max-age "$age"
	done
	prints "" mq-gc --max-age FOREVER --max-size Unlimited
	prints kept mq-tail t
}

@test "by default a group's topic loses messages after seven days, and offsets go on" {
	aged 8 mq-append t <<<old
	aged 6 mq-append t <<<young
	mq-group seek g t latest
	prints "" mq-gc
	mq-append t <<<new
	prints "1:young 2:new" mq-tail -F '{offset}:{body}\n' t
	prints "young new" mq-tail -o 0 t
	prints "young new" mq-tail -n 9 t
	prints "young new" mq-tail --since '30d ago' t
	is_clean
}

@test "a store with nothing in it is left alone, and none is made" {
	refuses 66 store mq-gc
	mq-append t </dev/null
	prints "" mq-gc --pack-after 0
	is_clean
	refuses 64 soon mq-gc --max-age soon
	refuses 64 unexpected mq-gc t
}

@test "a topic's own age comes before the option, and that before the default" {
	mq-topic defaults max-age=2d
	mq-topic create own max-age=6d
	mq-topic create ever max-age=forever
	for days in 7 5 3 1; do
		for topic in own ever plain; do
			aged "$days" mq-append "$topic" <<<"$days"
		done
	done
	mq-gc --max-age 4d
	prints "5 3 1" mq-tail own
	prints "3 1" mq-tail plain
	mq-gc
	prints "5 3 1" mq-tail own
	prints 1 mq-tail plain
	prints "7 5 3 1" mq-tail ever
}

@test "so does its size, and the oldest go first from whichever queue" {
	mq-topic defaults max-size=6k
	mq-topic create own max-size=16k queues=2
	for n in 0 1 2 3; do
		bulk "${n}0" "${n}9" >lines
		mq-append -q $((n < 3)) own lines
		mq-append plain lines
	done
	mq-gc --max-size 11k
	mq-tail plain | cmp - <(bulk 20 39)
	mq-gc
	mq-tail plain | cmp - <(bulk 30 39)
	mq-tail own | cmp - <(bulk 10 39)
}

@test "max-age=consumed drops what every group has read, and nothing without one" {
	mq-topic create t max-age=consumed
	seq 5 | aged 30 mq-append t
	prints "" mq-gc
	holds t 5
	prints "1 2 3 4" mq-tail -g fast -m 4 t
	prints "1 2" mq-tail -g slow -m 2 t
	prints "" mq-gc --drop-unread
	prints "3 4 5" mq-tail t
	prints "3 4 5" mq-tail -g slow t
	mq-gc
	prints 5 mq-tail t
}

@test "what a group has not read is kept, and the group is named" {
	seq 5 | aged 8 mq-append t
	mq-tail -g slow -m 2 t
	mq-tail -g fast t
	refuses 0 'topic t: keeping 3 .* group slow' mq-gc
	refuses 0 'keeping 3 .* group slow' mq-gc --max-age forever --max-size 1
	prints "3 4 5" mq-tail t
	prints "3 4 5" mq-tail -g slow t
	prints "" mq-gc
	holds t 0
}

@test "--drop-unread passes a group, which is told once" {
	mq-topic create safe unread=keep
	for topic in t safe; do
		seq 5 | aged 8 mq-append "$topic"
		mq-tail -g g -m 2 "$topic"
	done
	mq-append t <<<6
	refuses 0 'topic safe: keeping 3' mq-gc --drop-unread
	says 0 'group g missed 3 messages of t' mq-tail -g g t >out
	assert_equal "$(<out)" 6
	prints "" mq-tail -g g t
	prints 6 mq-tail -g new t
}

@test "unread=drop can take a whole queue; a reader and a follower go on" {
	mq-topic create t unread=drop
	seq 5 | aged 8 mq-append t
	mq-tail -g reader -m 1 t
	mq-tail -g follower -m 2 t
	prints "" mq-gc
	drop_derived
	refuses 0 'missed 4 messages' mq-tail -g reader t
	prints "" mq-tail -g reader t
	spawn mq-tail -f -m 1 -g follower t >out 2>errors
	follower=$!
	eventually is_waiting "$follower"
	mq-append t <<<6
	ends_with 0 "$follower"
	assert_equal "$(<out)" 6
	assert_regex "$(<errors)" '^[^:]*: group follower missed 3 [^:]*:[^:]*$'
	prints "" mq-tail -g follower t
}

@test "a group that is overtaken while it reads gets or is told of every message" {
	mq-topic defaults segment-size=16k
	fill t 1 3000
	spawn_piped mq-tail -g g t 2>errors
	reader=$!
	takes "$(bulk 1 1)"
	mq-gc --drop-unread --max-size 51k
	cat <&8 >out
	ends_with 0 "$reader"
	tail -n 100 out | cmp - <(bulk 2901 3000)
	assert_regex "$(<errors)" "missed $((2999 - $(wc -l <out))) messages"
}

@test "-n reports what a run then does, and changes no file" {
	mq-topic defaults segment-size=16k
	fill t 1 200
	before=$(inventory)
	says 0 'would pack [1-9]' mq-gc -n -j --max-size 11k >planned
	assert_equal "$(inventory)" "$before"
	says 0 'packed [1-9]' mq-gc -j --max-size 11k >performed
	cmp planned performed
	assert_equal "$(jq -c '[.topic, .expired]' performed)" '["t",180]'
}

@test "offsets, cursors, settings and deletions outlive their segments" {
	mq-topic defaults segment-size=4k max-message=1M
	mq-topic create kept max-age=forever queues=2
	mq-topic create t queues=2
	for topic in kept gone again; do
		seq 4 | mq-append -q 0 "$topic"
	done
	mq-tail -g g -m 3 kept
	mq-tail -g g -m 1 again
	fill t 1 100
	mq-topic delete gone
	mq-topic delete again
	mq-topic create again max-age=forever
	mq-append again <<<anew
	mq-topic set t queues=3 flush=sync
	fill t 101 200
	mq-tail -g g t >/dev/null
	settings=$(mq-topic defaults && mq-topic show kept)
	mq-gc --max-age 0
	(($(log_bytes) < 4096))
	for _ in before after; do
		is_clean
		assert_equal "$(mq-topic defaults && mq-topic show kept)" "$settings"
		prints "again kept t" jq -r .topic <(mq-topic list -j)
		prints 4 mq-tail -g g --peek kept
		prints anew mq-tail -g g --peek again
		prints "" mq-tail -g g --peek t
		drop_derived
	done
	seq 3 | mq-append t
	assert_equal "$(mq-tail -g g -j t | jq -s 'map(.offset) | add')" 200
}

@test "a deleted group holds nothing back, and stays deleted" {
	mq-topic defaults segment-size=4k
	mq-topic create empty
	mq-tail -g g empty
	fill t 1 50
	mq-tail -g g -m 1 t >/dev/null
	mq-group delete g
	prints "" mq-gc --max-age 0
	holds t 0
	is_clean
	drop_derived
	prints "" mq-group list -j
}

@test "a small topic that is kept forever does not pin a large one" {
	mq-topic defaults segment-size=64k
	mq-topic create small max-age=forever
	for n in {1..10}; do
		mq-append --flush none small <<<"$n"
		head -c 75000 /dev/urandom | base64 | mq-append --flush none large
	done
	before=$(mq-tail -j small)
	mq-gc --max-age 0
	(($(log_bytes) < 4096 && $(log_files) == 2))
	assert_equal "$(mq-tail -j small)" "$before"
}

@test "a quiet store's open segment expires too" {
	mq-topic defaults max-age=7d
	bulk 1 10 | aged 8 mq-append t
	mq-gc
	(($(log_bytes) < 1024))
	mq-append t <<<next
	prints 10:next mq-tail -F '{offset}:{body}\n' t
	is_clean
}

@test "--pack-after changes no read, and zstd opens the result" {
	mq-topic defaults segment-size=1M
	mq-topic create t queues=3
	bulk 1 3000 | aged 3 mq-append -t old t
	bulk 1 3000 | tr -d '\n' | aged 3 mq-append -w t
	aged 3 mq-append -z -k key t <<<compressed
	mq-tail -j t >before
	cat store/commitlog/* >plain
	prints "" mq-gc --pack-after 4d
	cat store/commitlog/* | cmp - plain
	prints "" mq-gc --pack-after 2d
	(($(log_bytes) < 100000))
	zstd -dc store/commitlog/*.zst >unpacked
	grep -aqF "$(bulk 2999 2999)" unpacked
	for _ in before after; do
		mq-tail -j t | cmp - before
		prints compressed mq-tail -n 1 -k key t
		is_clean
		drop_derived
	done
}

@test "-v reports what expired, and without it nothing is said" {
	for store in quiet loud; do
		seq 3 | aged 8 mq-append -s $store t
		mq-topic -s $store defaults max-age=7d
	done
	prints "" mq-gc -s quiet
	mq-gc -s loud -v >report
	# shellcheck disable=SC2016 # awk expands them
	prints "TOPIC:EXPIRED t:3" awk '{ print $1 ":" $2 }' report
}

@test "a second run does nothing" {
	mq-topic defaults segment-size=16k
	for n in 1 2 3; do
		fill a "${n}00" "${n}99"
		fill b "${n}0" "${n}9"
	done
	for option in --max-size=40k --pack-after=0 --max-age=0; do
		mq-gc "$option"
		before=$(inventory)
		prints "" mq-gc -j "$option"
		assert_equal "$(inventory)" "$before"
	done
}

@test "files and disk use stay flat, round after round" {
	mq-topic defaults segment-size=16k
	mq-topic create small max-age=forever
	mq-append small <<<kept
	seq 1000 >lines
	for round in {1..20}; do
		mq-append --flush none --batch 2 t lines
		mq-tail -g g --flush none t >/dev/null
		mq-gc --max-size 8k
		files=$(find store -type f | wc -l) used=$(du -sk store | cut -f 1)
		((round != 4)) || most_files=$((files + 2)) most_used=$((used + 48))
		((round < 4 || (files <= most_files && used <= most_used))) ||
		    fail "round $round: $files files, $used KiB"
	done
	prints kept mq-tail small
	is_clean
}

@test "a write from the far future goes with its neighbours, not sooner or later" {
	mq-topic defaults max-age=7d
	aged 9 mq-append t <<<old
	at_time '2099-01-01 00:00:00' mq-append t <<<future
	aged 3 mq-append t <<<young
	mq-append t <<<new
	mq-gc --pack-after 0
	prints "future young new" mq-tail t
	[[ -e store/commitlog/00000000000000000000.zst ]]
	mq-gc --max-age 2d
	prints new mq-tail t
}

@test "a write from the far past takes no younger message with it" {
	mq-topic defaults max-age=7d
	aged 9 mq-append t <<<old
	aged 3 mq-append t <<<young
	at_time '1980-01-01 00:00:00' mq-append t <<<past
	mq-gc
	prints "young past" mq-tail t
	mq-append t <<<new
	mq-gc --max-age 2d
	prints new mq-tail t
}

@test "-n with a filter does not look for frames that were packed away" {
	mq-topic defaults max-age=7d
	aged 8 mq-append -k k t <<<old
	fill t 1 20
	mq-append -k k t <<<new
	mq-gc
	mq-index --rebuild
	mq-gc --pack-after 0
	before=$(inventory)
	prints new mq-tail -n 2 -k k t
	assert_equal "$(inventory)" "$before"
}

@test "a reader misses nothing when its queue is rebuilt shorter" {
	mq-topic defaults max-age=7d
	mq-topic defaults segment-size=64k
	mq-topic create t queues=65 # more than a reader keeps open
	seq 100 | aged 8 mq-append --batch 1 -q 0 t
	mq-gc
	seq -f %04999.0f 400 >lines
	mq-append --batch 1 -q 0 t lines
	mq-append -q 64 t <<<last
	spawn_piped mq-tail t
	reader=$!
	takes "$(head -n 1 lines)"
	mq-index --rebuild
	cmp - <(sed 1d lines && echo last) <&8
	ends_with 0 "$reader"
}

@test "an idle follower lets go of deleted segments at once" {
	fill t 1 100
	spawn mq-tail -f -m 101 -g g t >out
	follower=$!
	eventually lags g t 0
	eventually is_waiting "$follower"
	traced futex mq-gc --max-age 0
	grep -q FUTEX_WAKE_BITSET trace
	eventually holds_no_deleted_file "$follower"
	mq-append t <<<next
	ends_with 0 "$follower"
	has_lines out 101
}

@test "work frames that are not worth restating yet are packed only once" {
	mq-topic defaults segment-size=4k
	seq 3000 | mq-append --batch 1 --delay 1h --flush none late
	seq 100 | mq-append t
	mq-tail -g g --lease 1h -m 1 -j t >/dev/null
	mq-gc
	mq-tail -g g --lease 1h -m 1 -j t | jq -r .receipt >receipt
	for _ in {1..80}; do
		mq-ack --extend 1h <receipt
	done
	mq-append t <<<last
	says 0 'packed' mq-gc -v
	prints "" mq-gc -v
}

@test "messages from the future expire, though none comes after them" {
	mq-topic defaults max-age=7d
	mq-append t <<<now
	at_time +365d mq-append t <<<future
	at_time +1d mq-gc --pack-after 0
	at_time +170h mq-gc --pack-after 0
	prints future mq-tail t
	at_time +15d mq-gc
	holds t 0
	prints "" mq-check
}

@test "a run keeps what a wrong clock needs: the time of a lease, and unique ids" {
	mq-topic defaults max-age=7d segment-size=4k
	seq 900 | mq-append -U 1 --batch 100 t
	at_time +365d mq-tail -g g --lease 1h -m 1 -j t >/dev/null
	mq-gc
	mq-tail -g g --lease 1h -m 1 -j t >/dev/null
	at_time +61m mq-tail -g g --lease 1h -m 1 -j t | grep -q '"attempt":2'
	mq-group delete g
	at_time -365d mq-gc --pack-after 0
	mq-gc
	rm -r store/state/unique
	seq 900 | mq-append -U 1 t
	holds t 900
}
