#!/usr/bin/env bats
# mq-group: showing, moving and deleting cursors, and redriving dead letters.

load ../helpers

# rows FIELDS ARGUMENT...: those members of each row, joined by colons.
rows() (
	set -o pipefail
	mq-group -j "${@:2}" | jq -r "[$1] | map(tostring) | join(\":\")"
)

# member ARGUMENT...: start a follower in group g, and wait until it has joined.
member() {
	spawn mq-tail -g g -f "$@" >/dev/null 2>&1
	eventually is_waiting $!
}

members_are() {
	[[ $(rows .members list) == "$1" ]]
}

two_queues() {
	mq-topic create t queues=2
	seq 1 3 | mq-append -q 0 t
	seq 4 5 | mq-append -q 1 t
}

# bury GROUP ARGUMENT...: make dead letters of those messages.
bury() {
	mq-tail -g "$1" --lease 1h --attempts 1 -F '{receipt}\n' "${@:2}" |
	    says 0 'dead letter' mq-ack --nack
}

@test "list has each group in each of its topics, by name" {
	two_queues
	prints "" mq-group list
	mq-append a <<<x
	mq-tail -g h -m 1 t
	mq-tail -g g -m 0 t a
	prints "g:a:1:0 g:t:5:0 h:t:4:0" rows '.group, .topic, .lag, .members' list
}

@test "show has each queue, even one without a cursor" {
	two_queues
	mq-tail -g g -q 0 -m 1 t
	prints "t:0:1:3:2:false t:1:null:2:2:false" \
	    rows '.topic, .queue, .cursor, .end, .lag, .held' show g
	run -0 mq-group show g
	assert_line -n 0 --regexp '^TOPIC +QUEUE +CURSOR +END +LAG +BEHIND +HELD +MEMBERS +LEASES +RETRIES +DEAD$'
}

@test "lag in time is the age of the oldest unread message" {
	at_time '2026-01-01 10:00:00' mq-append t <<<a
	at_time '2026-01-01 10:01:00' mq-append t <<<b
	for age in 300 240 0; do
		mq-tail -g g -m $((age < 300)) t
		at_time '2026-01-01 10:05:00' mq-group -j show g |
		    jq -e ".lag_seconds == $age"
	done
}

@test "seek creates the group, and prints the old and the new position" {
	two_queues
	prints "0:null:3:0 1:null:2:0" rows '.queue, .old, .new, .lag' seek g t latest
	prints "" mq-tail -g g t
	prints "3:0 2:0" rows '.old, .new' seek g t earliest
	prints "1:0:2" rows '.queue, .old, .new' seek g t -q 1 latest
	prints "0:0:2" rows '.queue, .old, .new' seek g t -q 0 2
	prints 3 mq-tail -g g t
}

@test "seek takes a time in any form" {
	for hour in 10 11 12; do
		at_time "2026-01-01 $hour:00:00" mq-append t <<<$hour
	done
	export TZ=UTC
	for time in 2026-01-01T11:00:00Z 2026-01-01T12:00:00+01:00 \
	    '2026-01-01 10:30' @1767265200; do
		prints 1 rows .new seek g t "$time"
	done
	prints 0 rows .new seek g t 2026-01-01
	at_time '2026-01-01 12:10:00' mq-group seek g t '15m ago'
	prints 12 mq-tail -g g t
	prints 3 rows .new seek g t 2026-01-02
}

@test "seek is one frame, flushed; -n writes none" {
	two_queues
	mq-check --dump >before
	prints "3 2" rows .new seek -n g t latest
	mq-check --dump | cmp - before
	refuses 66 'no such group' mq-group show g
	traced fdatasync,fsync mq-group seek g t latest
	grep -q commitlog trace
	assert_equal "$(mq-check --dump | wc -l)" $(($(wc -l <before) + 1))
}

@test "what has expired is no lag, and no place to seek" {
	seq 3 | at_time '2020-01-01 00:00:00' mq-append t
	mq-tail -g g -m 1 t
	seq 4 5 | mq-append t
	mq-gc --drop-unread
	prints 1:5:2 rows '.cursor, .end, .lag' show g
	refuses 64 'from 3 to 5' mq-group seek g t 2
	refuses 64 'from 3 to 5' mq-group seek g t 6
	prints 5 rows .new seek g t 5
	prints 3 rows .new seek g t earliest
	prints "4 5" mq-tail -g g t
}

@test "a running member holds its queues against seek and delete" {
	two_queues
	mq-topic create other
	member -q 1 t
	prints "false true" rows .held show g
	refuses 75 'member is running' mq-group seek g t earliest
	refuses 75 'member is running' mq-group delete g
	mq-group seek -n g t earliest
	mq-group seek g t -q 0 latest
	mq-group seek g other latest
	mq-group seek h t latest
	kill -KILL $!
	ends_with 137 $!
	mq-group seek g t earliest
	lags g t 5
}

@test "members are counted once each, owning or standing by" {
	local pids=()

	two_queues
	member -q 1 t && pids+=($!)
	for count in 2 3 4; do
		member t && pids+=($!)
		eventually members_are $count
	done
	prints "4 4" rows .members show g
	for count in 3 2 1 0; do
		kill -KILL "${pids[3 - count]}"
		ends_with 137 "${pids[3 - count]}"
		eventually members_are $count
	done
}

@test "delete forgets one group, for good" {
	two_queues
	mq-append a <<<x
	mq-tail -g g t a
	mq-tail -g h t
	prints "" mq-group delete g
	refuses 66 'no such group' mq-group delete g
	mq-index --rebuild
	prints h rows .group list
	lags g t 5
	mq-topic delete t
	refuses 66 'no such group' mq-group show h
}

@test "show has the leases and retries of each queue" {
	two_queues
	bury g -q 0 -m 1 t
	mq-tail -g g --lease 1h -q 1 -m 1 -F '{receipt}\n' t | mq-ack --nack --delay 1h
	mq-tail -g g --lease 1h -j t >leased
	prints "0:2:0:1 1:1:1:1" rows '.queue, .leases, .retries, .dead' show g
	prints 3:1:1 rows '.leases, .retries, .dead' list
}

@test "redrive gives dead letters back to their group alone, as they were" {
	local form='{queue}:{id}:{key}:{tag}:{headers}:{body}'

	mq-topic create t queues=2
	seq 2 | mq-append -q 1 -k key -t tag -H a=b t
	mq-tail -g other -F "$form:1\n" t >before
	bury g t
	prints 2 mq-group redrive g
	holds g.dead 0
	prints g:0 rows '.group, .redriven' redrive g
	prints "" mq-tail -g other t
	prints "1 2" mq-tail t
	mq-tail -g g --lease 1h -F "{receipt} $form:{attempt}\n" t | cut -d ' ' -f 2 | diff before -
}

@test "redrive leaves a dead letter whose topic is gone" {
	mq-append gone <<<a
	mq-append t <<<b
	bury g gone t
	mq-topic delete gone
	says 0 '1 message with no topic' mq-group redrive g >out
	prints 1 cat out
	prints a mq-tail g.dead
	prints b mq-tail -g g t
}

@test "a position is taken in any case and with blanks, but not as a count" {
	seq 3 | mq-append t
	for place in LATEST:3 ' Earliest ':0 $'2\r':2 Current:2; do
		prints "${place##*:}" jq .new <(mq-group SEEK -j g t "${place%:*}")
	done
	refuses 64 '@SECONDS' mq-group seek g t 1798192800
	refuses 64 'not moved by a count' mq-group seek g t +1
	refuses 64 'not moved by a count' mq-group seek g t -- -1
	refuses 64 'earliest' mq-group seek g t --to-earliest
	refuses 64 'show GROUP' mq-group --describe --group g
	prints 3 mq-tail -g g t
}

@test "a seek with a mistyped name says what may have been meant" {
	mq-topic create orders queues=2
	mq-group seek billing orders latest
	mq-group seek worker-a orders latest
	for typo in biling Billing billnig billings bulling; do
		says 0 "group $typo is new to orders; did you mean billing" \
		    mq-group seek -n $typo orders earliest
	done
	says 0 'did you mean billing' mq-group seek biling orders earliest
	refuses 66 'did you mean orders' mq-group seek billing order earliest
	refuses 66 'the group first' mq-group seek orders billing earliest

	for group in biling billing billing2 worker-b; do
		mq-group seek "$group" orders latest 2>>errors
	done
	prints "" cat errors
}

@test "bad requests are refused and change nothing" {
	refuses 66 store mq-group list
	refuses 66 store mq-group seek g t latest
	two_queues
	mq-tail -g g -m 1 t
	mq-check --dump >before
	refuses 64 'say list, show, seek, redrive or delete' mq-group
	refuses 64 'unknown command' mq-group move
	refuses 64 'needs earliest' mq-group seek g t
	refuses 64 'unexpected "ago"' mq-group seek g t 5m ago
	refuses 64 'only for seek' mq-group delete -n g
	refuses 64 'only for seek' mq-group delete -q 0 g
	refuses 64 'only for seek' mq-group redrive -n g
	refuses 66 'no such group' mq-group redrive nobody
	refuses 64 'bad group name' mq-group delete ../g
	refuses 64 'bad topic name' mq-group seek g '*' latest
	refuses 64 'add -q' mq-group seek g t 1
	refuses 64 'no queue 2' mq-group seek g t -q 2 1
	refuses 64 'bad number' mq-group seek g t -q 0 99999999999999999999
	refuses 64 'earliest, latest' mq-group seek g t oldest
	refuses 64 ambiguous mq-group seek g t 01/02/2026
	refuses 66 'no such topic' mq-group seek g nothing latest
	mq-check --dump | cmp - before
}
