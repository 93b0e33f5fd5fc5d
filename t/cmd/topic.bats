#!/usr/bin/env bats
# mq-topic: topics, their settings, and the store's defaults.

load ../helpers

# setting NAME ARGUMENT...: its value and origin, as mq-topic shows them.
setting() {
	mq-topic -j "${@:2}" |
	    jq -r --arg name "$1" 'select(.setting == $name) | .value, .from'
}

topics() {
	mq-topic list -j | jq -r .topic
}

@test "list is sorted, as an aligned table or as JSON Lines" {
	prints "" mq-topic create orders queues=12 flush=sync
	mq-append a </dev/null
	run -0 mq-topic list
	assert_output - <<-'EOF'
		TOPIC   QUEUES  FLUSH  MAX-AGE  MAX-SIZE
		a            1  none   7d       unlimited
		orders      12  sync   7d       unlimited
	EOF
	mq-topic list -j | jq -se 'map([.topic, .queues]) == [["a", 1], ["orders", 12]]'
}

@test "the built-in settings" {
	mq-topic create t
	mq-topic defaults -j | jq -r '"\(.setting)=\(.value)"' >found
	prints "queues=1 flush=none replicas=0 compress=no max-age=7d max-size=unlimited \
unread=keep max-message=16M unique-window=1h segment-size=128M min-free=auto \
auto-create=yes" cat found
}

@test "every setting is kept, and shown in a form that can be set again" {
	mq-topic create t
	while read -r name given shown; do
		for value in "$given" "$shown"; do
			prints "" mq-topic set t "$name=$value"
			prints "$shown topic" setting "$name" show t
		done
	done <<-'EOF'
		queues 3 3
		flush sync sync
		replicas 2 2
		compress on yes
		max-age 1h30m 90m
		max-age forever forever
		max-age consumed consumed
		max-size 10MiB 10M
		unread drop drop
		max-message 2048 2k
		unique-window 30 30s
	EOF
	mq-index --rebuild
	prints "sync topic" setting flush show t
}

@test "a topic's setting overrides the store's, until it is set to default" {
	mq-topic create t
	prints "7d built-in" setting max-age show t
	mq-topic defaults max-age=1d
	prints "1d store" setting max-age defaults
	prints "1d store" setting max-age show t
	mq-topic set t max-age=2d
	prints "2d topic" setting max-age show t
	mq-topic set t max-age=default
	prints "1d store" setting max-age show t
}

@test "the default number of queues is for new topics alone" {
	mq-append old <<<a
	mq-topic defaults queues=3
	mq-append new <<<a
	prints "1 topic" setting queues show old
	prints "3 topic" setting queues show new
}

@test "the table says when the built-in max-age applies" {
	mq-topic create t
	mq-topic show t | grep -E '^max-age +7d +built-in .*only for a topic that has a group'
	script -qec 'mq-topic list' /dev/null | grep 'applies only to topics that have a group'
	mq-topic defaults max-age=7d
	mq-topic show t | grep -E '^max-age +7d +store$'
	run -0 script -qec 'mq-topic list' /dev/null
	refute_output --partial group
}

@test "settings may be the text of a file, with comments, CRLF and a BOM" {
	printf '\xef\xbb\xbf# orders\r\n\r\nQueues = 3\r\n\t; flush=sync\r\n MAX_AGE=Forever \r\n' >file
	prints "" mq-topic create t "$(<file)"
	prints "3 topic" setting queues show t
	prints "forever topic" setting max-age show t
	prints "none built-in" setting flush show t
	refuses 64 'split into words' mq-topic set t '#' max-age=1s
	refuses 64 'a line of its own' mq-topic set t 'max-age=1s # short'
	refuses 64 'a CR within' mq-topic set t $'# old\rmax-age=1s'
	refuses 64 'needs KEY=VALUE' mq-topic set t '# max-age=1s'
	refuses 64 'longer than' mq-topic set t "max-age=$(printf %09000d 1)"
	prints "forever topic" setting max-age show t
}

@test "a setting is the same however its line is decorated" {
	local blanks=('' ' ' $'\t' '  ') ends=($'\n' $'\r\n') text size
	local noise=('' '#' '# queues=9' ';flush=sync' ' # a = b & c')

	RANDOM=1
	mq-topic create t
	for size in {1..25}; do
		text=${noise[RANDOM % 5]}${ends[RANDOM % 2]}${blanks[RANDOM % 4]}Max-Message
		text+=${blanks[RANDOM % 4]}=${blanks[RANDOM % 4]}$size${blanks[RANDOM % 4]}
		text+=${ends[RANDOM % 2]}${noise[RANDOM % 5]}
		mq-topic set t "$text"
		run -0 mq-topic show t
		assert_line --regexp "^max-message +$size +topic"
		assert_line --regexp '^queues +1 '
		assert_line --regexp '^flush +none '
	done
}

@test "habits from kafka-topics are refused with what to write" {
	refuses 64 'use queues=N' mq-topic create t partitions=3
	refuses 64 'does not count the primary' mq-topic create t replication-factor=3
	refuses 64 'use max-age with a unit' mq-topic create t retention.ms=604800000
	refuses 64 'needs a unit' mq-topic create t max-age=604800000
	refuses 64 'needs a unit, as in 7d' mq-topic defaults max-age=7
	refuses 64 'needs a topic before queues=3' mq-topic create queues=3
	refuses 64 queues mq-topic create t queues=3,flush=sync
	[[ ! -e store ]]
	mq-topic create t max-age=604800000ms unique-window=3600
	prints "7d topic" setting max-age show t
}

@test "a bad setting changes nothing" {
	for bad in queues=0 queues=65537 queues=x queues flush=maybe max-age=-1 \
	    max-size=1x max-message=0 max-message=2g colour=red segment-size=4k =1; do
		refuses 64 "${bad%%=*}" mq-topic create t compress=yes "$bad"
	done
	refuses 64 segment-size mq-topic defaults segment-size=1
	[[ ! -e store ]]
}

@test "creating a topic again is fine only if it is as asked" {
	mq-topic create t queues=2
	mq-append t <<<a
	prints "" mq-topic create t
	prints "" mq-topic create t queues=2
	refuses 65 'exists.*mq-topic set' mq-topic create t queues=3
	prints a mq-tail t
}

@test "a missing store or topic is an error" {
	refuses 66 store mq-topic list
	refuses 66 store mq-topic delete t
	[[ ! -e store ]]
	mq-topic create other
	refuses 66 'no such topic' mq-topic show t
	refuses 66 'no such topic' mq-topic set t queues=2
	refuses 66 'no such topic' mq-topic delete t
}

@test "queues only grow, and only while no group has a backlog" {
	mq-topic create t queues=2
	seq 2 | mq-append t
	prints 1 mq-tail -g g -m 1 t
	refuses 64 'only grow' mq-topic set t queues=1
	refuses 75 'group g has a backlog' mq-topic set t queues=3
	prints 2 mq-tail -g g t
	mq-topic set t queues=3
	mq-append -q 2 t <<<3
	prints 3 mq-tail -g g t
}

@test "a deleted topic leaves nothing to its successor" {
	mq-topic create t queues=2 flush=sync
	seq 3 | mq-append -q 0 t
	mq-append other <<<kept
	mq-tail -g g t >/dev/null
	prints "" mq-topic delete t
	prints other topics
	refuses 66 'no such topic' mq-tail t
	mq-append t <<<new
	prints "none built-in" setting flush show t
	prints 0:new mq-tail -g g -F '{offset}:{body}\n' t
	mq-index --rebuild
	prints "kept new" mq-tail '*'
}

@test "with auto-create off, only mq-topic makes topics" {
	mq-topic defaults auto-create=no
	refuses 66 'auto-create is off' mq-append t <<<a
	mq-topic create t
	mq-append t <<<b
	prints b mq-tail t
}

@test "a running writer obeys a new setting" {
	spawn_fed mq-append t 2>err
	echo long >&7
	eventually holds t 1
	mq-topic set t max-message=3
	echo long >&7
	exec 7>&-
	ends_with 65 $!
	holds t 1
}

@test "min-free refuses writers, and lets groups commit" {
	mq-append t <<<a
	mq-topic defaults min-free=1000000g
	refuses 75 '0 messages stored' mq-append t <<<b
	prints a mq-tail -g g t
	mq-topic defaults min-free=auto
	mq-append t <<<c
	prints c mq-tail -g g t
}

@test "queues do not grow past a backlog in a queue that has no cursor yet" {
	mq-append t <<<1
	prints 1 mq-tail -g g t
	mq-topic set t queues=2
	mq-append -q 1 t <<<2
	refuses 75 'group g has a backlog' mq-topic set t queues=3
}

@test "queues do not grow while messages are prepared or delayed" {
	mq-append --txn elsewhere u <<<other
	mq-append -k c --txn x t <<<1
	refuses 75 'prepared messages.*commit or abort' mq-topic set t queues=4
	mq-txn commit x
	mq-append -k c --delay 1h t <<<2
	refuses 75 'delayed messages.*wait until' mq-topic set t queues=4
	mq-topic set t max-age=1d queues=1
	at_time +2h mq-topic set t queues=4
	prints "0:1 0:2" mq-tail -F '{queue}:{body}\n' t
}

@test "deleting topics takes only their own cursors, in a replay too" {
	local_store
	local n

	mq-append kept <<<a
	prints a mq-tail -g g kept
	for n in {1..12}; do
		mq-topic create "t$n" queues=9
		mq-group seek g "t$n" earliest >/dev/null
	done
	for n in {1..12}; do
		mq-topic delete "t$n"
	done
	mq-index --rebuild
	prints kept eval 'mq-group -j show g | jq -r .topic'
	prints "" mq-check
}
