#!/usr/bin/env bats
# Stored filters, missed messages and handovers, across a cluster's broker groups.
# shellcheck disable=SC2154 # cluster.bash sets them

load ../helpers
load ../cluster

setup() {
	fresh_cluster
	name_servers 1
}

two_groups() {
	node a1
	node b1
	eventually is_listed a1 primary
	eventually is_listed b1 primary
	mq-topic create t queues=2 brokers=a,b
}

# accounts_for TOTAL PID: the reader on descriptor 8, of which one line has been
# taken, prints or tells of just so many messages, and exits 74.
accounts_for() {
	local told

	cat <&8 >out
	ends_with 74 "$2"
	told=$(sed -nE 's/.*missed ([0-9]+) messages.*/\1/p' errors | paste -sd +)
	assert_equal $((1 + $(wc -l <out) + told)) "$1"
	grep -q "lacks $((told)) messages" errors
}

@test "a filter holds on every broker group, and one seek clears it" {
	two_groups
	mq-append -q 0 -t paid t <<<1
	mq-append -q 1 -t new t <<<2
	prints 1 mq-tail -g g -t paid t
	prints '-t paid' jq -r .filter <(mq-group list -j)
	refuses 78 'passed over at least .* seek g t earliest$' mq-tail -g g t
	mq-group seek g t earliest
	prints 2 mq-tail -g g -t new t
	mq-group seek g t current
	prints "" mq-tail -g g t
}

@test "a filter holds after a move, and a refused one is stored nowhere" {
	local from to

	two_groups
	for from in a b; do
		[[ $from == a ]] && to=b || to=a
		mq-topic create "on-$from" brokers="$from"
		mq-append -t paid "on-$from" <<<1
		prints 1 mq-tail -g g -t paid "on-$from"
		mq-topic set "on-$from" brokers="$to"
		mq-append -t paid "on-$from" <<<2
		refuses 78 'stored filter .-t paid' mq-tail -g g -t new "on-$from"
		prints 2 mq-tail -g g -t paid "on-$from"
	done
}

@test "a reader is told what it missed on each broker group" {
	two_groups
	for node in a1:0 b1:1; do
		mq-topic -s "$here/${node%:*}" defaults segment-size=256k
		seq -f %0999g 16000 | mq-append -s "$here/${node%:*}" -q "${node#*:}" --flush none t
	done
	spawn_piped mq-tail t 2>errors
	read -r -u 8 _
	mq-gc --max-size 1M
	accounts_for 32000 $!
}

@test "so is one whose backlog is packed away after the primary has named it" {
	mq-topic -s "$here/a1" defaults segment-size=1M
	seq -f %0999g 40000 | mq-append -s "$here/a1" --flush none t
	broker_group a 2
	spawn_piped mq-tail t 2>errors
	reader=$!
	head -c 5000000 <&8 >/dev/null
	kills a2
	mq-gc -s "$here/a1" --max-size 1M --drop-unread
	accounts_for 35001 $reader
	grep -q 'missed [0-9]* messages: ' errors
}

@test "a queue that the owner's pipeline holds is handed over on any broker group" {
	two_groups
	mq-append -q 0 t <<<x0
	mq-append -q 1 t <<<x1
	mkfifo stage
	spawn sh -c 'grep x <stage | cat >worked'
	spawn sh -c 'exec mq-tail -g g -f --stuck 1s t >stage 2>errors'
	owner=$!
	eventually eval "mq-group show -j g | jq -se 'map(.held) == [true, true]'"
	spawn mq-tail -g g -f -m 1 t >out
	ends_with 0 $!
	grep -x 'x[01]' out
	refute has_ended "$owner"
}
