#!/usr/bin/env bats
# Replicas that are absent, full or damaged: none fills its primary, and each
# recovers by itself.
# shellcheck disable=SC2030,SC2031,SC2154 # the fixtures set primary and follower

load replicas

# numbered STORE FIRST LAST: topic t has just those lines of "wide".
numbered() {
	mq-tail -s "$1" t 2>/dev/null | cmp -s - <(wide "$2" "$3")
}

# put FIRST LAST OPTION...: append lines of 500 bytes at the primary.
put() {
	on "$primary" append_wide "$1" "$2" --batch 20 "${@:3}"
}

# consume COUNT: group g reads so many messages, and they expire.
consume() {
	mq-tail -s "$primary" -g g -m "$1" t >/dev/null &&
	    mq-gc -s "$primary" --max-age consumed 2>>gc.remarks
}

# A primary on a disk of 2 MiB, which holds about 3000 lines.
small_primary() {
	mount_tmpfs disk 2m
	primary=disk/primary
}

# The primary's disk

@test "an absent replica is kept for while there is room, and then skips what has expired" {
	small_primary
	put 1 100
	mq-append -s "$primary" deleted <<<gone
	mq-append -s "$primary" --delay 1h delayed <<<later
	copy --name standby
	put 101 200
	mq-topic -s "$primary" delete deleted
	consume 200
	numbered "$primary" 101 200
	for round in 0 1 2 3 4 5; do
		put $((201 + 1500 * round)) $((1700 + 1500 * round))
		consume 1500
	done
	put 9201 9300
	assert_regex "$(mq-stat -s "$primary")" standby
	says 0 'skips what has expired' copy --name standby
	numbered store 9201 9300
	run -66 mq-tail deleted
	assert_equal "$(mq-stat -j delayed | jq -s '.[0].delayed')" 1
	assert_clean
	mq-replicate --promote
	mq-tail -g g t | cmp - <(wide 9201 9300)
}

@test "a frozen follower does not fill the primary, and catches up" {
	small_primary
	put 1 100
	follow "$primary" store
	eventually numbered store 1 100
	kill -STOP "$follower"
	consume 100
	for round in 0 1 2 3; do
		put $((101 + 1500 * round)) $((1600 + 1500 * round))
		consume 1500
	done
	kill -CONT "$follower"
	put 6101 6200 --replicas 1 --timeout 30s
	numbered store 6101 6200
	assert_clean
}

@test "a follower that was forgotten skips what has expired" {
	mq-topic -s "$primary" defaults segment-size=4k
	put 1 10
	copy --name standby
	mq-replicate --forget standby "$primary"
	put 11 100
	consume 100
	follow "$primary" "exec:exec mq-serve --stdio -s store"
	put 101 110 --replicas 1 --timeout 30s
	numbered store 101 110
	remarks 'skips what has expired'
}

# The replica's disk

@test "a follower that is full of what has expired is reseeded, and only then" {
	small_disk
	mq-topic -s "$primary" defaults segment-size=64k
	follow "$primary" "exec:exec mq-serve --stdio -s $MQ_STORE"
	put 1 6000
	eventually remarks 'No space left.*trying again'
	eventually grep -q full "$primary"/replicas/*
	mq-tail -m 1000 t | cmp - <(wide 1 1000)
	run -1 remarks reseeding
	# What is left still comes before the expiry, and does not fit.
	consume 5000
	put 6001 6010 --replicas 1 --timeout 30s
	numbered "$MQ_STORE" 5001 6010
	remarks reseeding
	assert_clean
}

@test "a follower that another program has filled keeps its log" {
	small_disk
	put 1 1000
	follow "$primary" "$MQ_STORE"
	eventually numbered "$MQ_STORE" 1 1000
	fill_disk
	put 1001 1500
	eventually remarks 'No space left.*trying again'
	eventually grep -q full "$primary"/replicas/*
	mq-tail -m 1000 t | cmp - <(wide 1 1000)
	rm disk/filler
	eventually numbered "$MQ_STORE" 1 1500
	run -1 remarks reseeding
}

@test "a full follower stops the producers that wait for it, but not the consumers" {
	local stored

	small_disk
	mq-topic -s "$primary" defaults segment-size=64k
	mq-topic -s "$primary" create t replicas=1
	follow "$primary" "$MQ_STORE"
	put 1 20 --timeout 30s
	is_refused() {
		stored=$(mq-tail -s "$primary" t | wc -l)
		! put $((stored + 1)) 6000 --timeout 200ms 2>errors &&
		    grep -q 'No space left on device of a replica' errors
	}
	eventually is_refused
	stored=$(mq-tail -s "$primary" t | wc -l)
	eventually numbered "$MQ_STORE" 1 "$stored"
	consume "$stored"
	put 1 1000 --timeout 30s
	numbered "$MQ_STORE" 1 1000
	run -1 remarks reseeding
}

@test "a batch that a waited-for replica could not hold is not stored" {
	small_disk
	mq-topic -s "$primary" create t replicas=1
	follow "$primary" "$MQ_STORE"
	put 1 20 --timeout 30s
	printf '%03000000d\n' 0 >large
	refuses 75 'No space left on device of a replica' \
	    mq-append -s "$primary" --timeout 200ms t large
	put 21 40 --timeout 30s
	numbered "$MQ_STORE" 1 40
}

# Damage

# three_frames: both stores have three messages.  Sets body, a position in the
# second, and head, one in its frame's head.
three_frames() {
	printf '%s\n' one two three | mq-append -s "$primary" --batch 1 t
	copy
	head=$(($(position_of messages 2) + 8))
	body=$(($(position_of messages 3) - 2))
}

@test "damage leaves a mark, whoever finds it, until a repair or a clean check" {
	three_frames
	cp -a "$primary" pristine
	spoil "$primary" "$body"
	for store in "$primary" "exec:exec mq-serve --stdio -s $primary"; do
		run -74 mq-tail -s "$store" t
		rm "$primary/damaged"
		run -74 mq-replicate "$store" other
		rm "$primary/damaged"
	done
	run -1 mq-check -s "$primary"
	[[ -e $primary/damaged ]]
	mq-check -s "$primary" --repair 2>remarks
	[[ ! -e $primary/damaged ]]
	spoil store "$body"
	run -1 mq-check
	[[ -e store/damaged ]]
	cp "pristine/$FIRST_SEGMENT" "store/$FIRST_SEGMENT"
	assert_clean
	[[ ! -e store/damaged ]]
}

is_mended() {
	[[ ! -e store/damaged && -z $(ls store/lost 2>/dev/null) ]] &&
	    remarks reseeding && has_all "$primary" store
}

@test "a damaged follower is reseeded, and its old log goes once that is done" {
	three_frames
	spoil store "$body"
	run -74 mq-tail t
	follow "$primary" "exec:exec mq-serve --stdio -s store"
	eventually is_mended
	assert_same_log
}

@test "so is one that cannot be recovered" {
	three_frames
	spoil store "$head"
	rm -r store/state
	follow "$primary" store
	eventually remarks reseeding
	eventually holds t 3
	eventually is_mended
	assert_same_log
}

@test "a damaged log that has more than the source is kept" {
	three_frames
	cp -a "$primary" restored
	mq-append -s "$primary" t <<<only
	copy
	spoil store "$head"
	rm -r store/state
	follow restored store
	eventually holds t 3
	mq-check -s store/lost/damaged.* --repair 2>remarks
	prints "one three only" mq-tail -s store/lost/damaged.* t
}

@test "a damaged follower of a damaged source keeps its log, and follows" {
	three_frames
	spoil store "$body"
	spoil "$primary" $((head - 10))
	run -1 mq-check
	cp "store/$FIRST_SEGMENT" before
	follow "$primary" store
	eventually remarks 'not reseeded, as its source primary is damaged'
	mq-append -s "$primary" --replicas 1 --timeout 30s t <<<four
	cmp -n "$body" before "store/$FIRST_SEGMENT"
	[[ -e store/damaged && ! -e store/lost ]]
}
