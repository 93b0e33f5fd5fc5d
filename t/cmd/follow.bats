#!/usr/bin/env bats
# mq-tail -f and --idle: waiting for messages, topics and stores.

load ../helpers

waits_for_store() {
	[[ $(<"/proc/$1/wchan") == *poll* ]]
}

@test "a waiting follower prints each message as it comes" {
	mq-append t <<<old
	for group in '' g; do
		spawn_piped mq-tail -f -n 0 ${group:+-g "$group"} t
		for word in a b c; do
			eventually is_waiting $!
			mq-append t <<<"$word"
			takes "$word"
		done
	done
}

@test "-m ends a follower, counting after the filter" {
	mq-append -t yes t <<<1
	spawn mq-tail -g g -f -t yes -m 2 t >out
	eventually is_waiting $!
	mq-append -t no t <<<2
	seq 3 4 | mq-append -t yes t
	ends_with 0 $!
	prints "1 3" cat out
	prints 4 mq-tail -g g -t yes t
}

@test "--idle ends after a silence, having committed" {
	refuses 0 'waiting for topic t: the store .* does not exist' mq-tail --idle 20ms t
	[[ ! -e store ]]
	seq 3 | mq-append t
	refuses 0 'waiting for topic absent' mq-tail --idle 20ms absent
	mq-tail -g g --idle 20ms --settle 1h t | cmp - <(seq 3)
	lags g t 0
}

@test "--idle waits for what comes before the silence is over" {
	mq-topic create t
	spawn_piped mq-tail --idle 1h t
	eventually is_waiting $!
	mq-append t <<<a
	takes a
}

@test "--until ends a follower when that time has come" {
	mq-append t <<<a
	spawn mq-tail -f --until "@$(date -d '0.3 seconds' +%s.%6N)" t >out
	ends_with 0 $!
	prints a cat out
}

@test "a follower waits for a store, and then all in it is new" {
	spawn_piped mq-tail -f -n 0 -g g t
	eventually waits_for_store $!
	[[ ! -e store ]]
	seq 2 | mq-append t
	takes 1 2
}

@test "a follower waits for a store in an empty directory" {
	mkdir store
	spawn_piped mq-tail -f t
	eventually waits_for_store $!
	mq-append t <<<a
	takes a
}

@test "a follower picks up topics that appear, by name and by glob" {
	mq-append log.old <<<old
	spawn_piped mq-tail -f -n 0 'log.*' named
	eventually is_waiting $!
	for topic in other log.new named log.old; do
		mq-append "$topic" <<<"$topic"
	done
	takes log.new named log.old
}

@test "a follower picks up queues that are added" {
	mq-topic create t
	spawn_piped mq-tail -f -g g t
	eventually is_waiting $!
	mq-topic set t queues=3
	mq-append -q 2 t <<<a
	takes a
}

@test "a follower reads a topic made again from its start" {
	seq 2 | mq-append t
	spawn_piped mq-tail -f -g g t
	takes 1 2
	mq-topic delete t
	mq-append t <<<again
	takes again
}

@test "a follower outlives a rebuild of the derived files" {
	mq-append t <<<a
	spawn_piped mq-tail -f t
	takes a
	mq-index --rebuild
	mq-append t <<<b
	takes b
}

@test "followers miss nothing as segments roll" {
	mq-topic defaults segment-size=4k
	seq -f '%050g' 2000 >in
	spawn mq-tail -f -m 2000 t >plain
	plain=$!
	spawn mq-tail -f -m 2000 -g g t >grouped
	eventually is_waiting "$plain"
	eventually is_waiting $!
	mq-append --batch 7 t in
	ends_with 0 "$plain"
	ends_with 0 $!
	cmp in plain
	cmp in grouped
	(($(find store/commitlog -type f | wc -l) > 20))
}

@test "a follower ends when its reader goes, whatever it waits for" {
	spawn_piped mq-tail -f t
	eventually waits_for_store $!
	exec 8<&-
	ends_with 141 $!
	mq-topic create t
	for topic in t absent; do
		spawn_piped mq-tail -f "$topic"
		eventually is_waiting $!
		exec 8<&-
		ends_with 141 $!
	done
}

@test "a signalled follower commits its file, and dies of the signal" {
	for signal in TERM INT HUP; do
		mq-append t <<<"$signal"
		spawn mq-tail -f -g g t >"$signal"
		eventually has_lines "$signal" 1
		kill "-$signal" $!
		ends_with $((128 + $(kill -l "$signal"))) $!
		lags g t 0
	done
}

@test "a stopped follower holds up no writer, and catches up" {
	mq-topic create t
	spawn mq-tail -f -m 100000 t >out
	eventually is_waiting $!
	kill -STOP $!
	seq 100000 | mq-append t
	kill -CONT $!
	ends_with 0 $!
	seq 100000 | cmp - out
}

# The clock runs ten times as fast, and a slow machine can only make it longer.
@test "by default a last message is committed after five seconds, not before" {
	local start

	local_store
	mq-append t <<<a
	start=${EPOCHREALTIME/[.,]/}
	spawn_worked ASAN_OPTIONS="${ASAN_OPTIONS-}:verify_asan_link_order=0" \
	    faketime -f '+0 x10' mq-tail -g g -f t
	works_on a
	eventually lags g t 0
	((${EPOCHREALTIME/[.,]/} - start >= 500000))
	# shellcheck disable=SC2154 # spawn_worked sets it
	kill "$worker"
	eventually has_ended $!
}
