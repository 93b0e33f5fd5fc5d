#!/usr/bin/env bats
# Members that share by queue: balance, handover, fencing and agreement.

load ../helpers

# keyed FIRST LAST: append those numbers to t, under 31 keys.
keyed() {
	seq "$1" "$2" | awk '{ print $1 % 31, $1 }' | mq-append -K 1 --batch 50 t
}

# member NAME ARGUMENT...: start a follower in group g, and wait until it has
# joined.  All write to "all", which shows the order between them.
member() {
	spawn mq-tail -g g -f -F "$1 {topic}/{queue} {body}\n" "${@:2}" \
	    >>all 2>"$1.err"
	eventually is_waiting $!
}

members_are() {
	[[ $(mq-group -j list | jq -s 'map(.members) | max') == "$1" ]]
}

# shares_are 'NAME=COUNT...': put one more message in each queue, and
# see who reads how many.
shares_are() {
	local before topic queue count=0

	before=$(wc -l <all)
	while read -r topic queue; do
		mq-append -q "$queue" --flush none "$topic" <<<probe
		count=$((count + 1))
	done < <(mq-group -j show g | jq -r '"\(.topic) \(.queue)"')
	eventually has_lines all $((before + count))
	[[ $(tail -n "$count" all | cut -d' ' -f1 | sort | uniq -c |
	    awk '{ print $2 "=" $1 }' | xargs) == "$1" ]]
}

# Each of the numbers came once, and each key's in order.
assert_whole() {
	eventually lags g t 0
	awk '{ print $4 }' all | sort -n | cmp - <(seq "$1")
	awk '$4 < last[$3] { exit 1 } { last[$3] = $4 }' all
}

# has_groups N: so many have a member.
has_groups() {
	[[ $(mq-group -j list | jq -s 'map(select(.members > 0)) | length') == "$1" ]]
}

@test "members divide the queues, and again as they come and go" {
	mq-topic create t queues=6
	member a t
	first=$!
	member b t
	eventually shares_are 'a=3 b=3'
	member c t
	eventually shares_are 'a=2 b=2 c=2'
	kill -TERM "$first"
	eventually shares_are 'b=3 c=3'
	prints "" cat ./*.err
}

@test "joins and clean leaves under load lose, repeat and reorder nothing" {
	local pids=() n

	mq-topic create t queues=5
	for n in 0 1 2 3 4 5; do
		keyed $((n * 5000 + 1)) $((n * 5000 + 5000)) 3>&- &
		writer=$!
		member "m$n" t
		pids+=($!)
		if ((n >= 2)); then
			kill -TERM "${pids[n - 2]}"
			ends_with 143 "${pids[n - 2]}"
		fi
		wait "$writer"
	done
	assert_whole 30000
}

# gated_owner: a follower whose worker does one message, and the rest only once a
# line is written to "gate".
gated_owner() {
	mkfifo stage gate
	# shellcheck disable=SC2016 # sh expands it
	spawn sh -c 'exec <stage >worked; read -r line; echo "$line"; read -r _ <gate; exec cat'
	spawn sh -c 'exec mq-tail -g g -f --settle 0 t >stage'
	eventually has_lines worked 1
}

@test "a queue moves only when what was read from it is committed" {
	mq-topic create t queues=2
	seq 3 | mq-append -q 1 t
	gated_owner
	member b t
	mq-append -q 1 t <<<4
	eventually members_are 2
	[[ ! -s all ]]
	echo >gate
	eventually has_lines all 1
	assert_equal "$(<all)" 'b t/1 4'
}

@test "the queues of a killed member are taken over" {
	mq-topic create t queues=4
	member a t
	member b t
	keyed 1 200
	eventually lags g t 0
	kill -KILL $!
	keyed 201 400
	assert_whole 400
	assert_equal "$(find store/run/groups -type f | wc -l)" 1
}

@test "a member with nothing to own says so once, and stands by" {
	mq-topic create t
	member a t
	first=$!
	member b t
	member c t
	shares_are a=1
	kill -TERM "$first"
	shares_are b=1
	prints "" cat a.err
	for name in b c; do
		assert_equal "$(<$name.err)" \
		    'mq-tail: another member of group g is reading t, queue 0; standing by'
	done
}

@test "the topics of a glob are divided like queues" {
	for n in {0..9}; do
		mq-topic create "t$n"
	done
	member a 't*'
	member b 't*'
	eventually shares_are 'a=5 b=5'
}

@test "a queue goes only to a member that asks for it" {
	mq-topic create t queues=4
	member a t
	member b -q 0 t
	eventually shares_are 'a=3 b=1'
	assert_equal "$(grep ^b all | sort -u)" 'b t/0 probe'
}

@test "a member without -f waits for its share of a backlog" {
	mq-topic create t queues=2
	seq 3 | mq-append -q 1 t
	gated_owner
	mq-append -q 1 t <<<4
	spawn mq-tail -g g t >out
	eventually members_are 2
	echo >gate
	ends_with 0 $!
	prints 4 cat out
}

@test "a member without -f takes what has become free before it ends" {
	mq-topic create t queues=2
	mq-append -q 0 t <<<a
	mq-append -q 1 t <<<b
	mkfifo gate
	spawn mq-tail -g g -q 1 t -- sh -c ': >has; read -r _ <gate'
	owner=$!
	eventually test -e has
	spawn mq-tail -g g --batch 1 t -- \
	    sh -c 'cat; until [ -e go ]; do sleep 0.02; done' >out
	eventually has_lines out 1
	kill -KILL "$owner"
	echo >gate
	ends_with 137 "$owner"
	touch go
	ends_with 0 $!
	prints "a b" cat out
}

@test "an owner whose reader never reads is evicted, and cannot commit" {
	seq 3 | mq-append t
	spawn_piped mq-tail -g g -f --stuck 1s --settle 0 t 2>err
	owner=$!
	eventually members_are 1
	member=$(server_of "$owner")
	mkfifo gate
	# The heir commits nothing yet, so the cursor alone would not tell.
	spawn mq-tail -g g -f t -- sh -c 'cat; read -r _ <gate' >out 2>heir.err
	eventually has_lines out 3
	grep -q "process $member of group g has been stuck for 1s" heir.err
	cat <&8 >/dev/null 3>&- &
	ends_with 75 "$owner"
	assert_regex "$(<err)" '^mq-tail: group g: t, queue 0 was taken[^'$'\n'']*$'
	lags g t 3
	echo >gate
	eventually lags g t 0
}

@test "a stopped owner is evicted, and does not move the cursor back" {
	seq 3 | mq-append t
	spawn_worked mq-tail -g g -f --stuck 1s --settle 1h t 2>err
	owner=$!
	works_on 3
	eventually lags g t 1
	eventually is_waiting "$owner"
	kill -STOP "$owner"
	seq 4 6 | mq-append t
	spawn mq-tail -g g -f -m 4 t >out 2>/dev/null
	ends_with 0 $!
	prints "3 4 5 6" cat out
	kill -CONT "$owner"
	ends_with 75 "$owner"
	prints "1 2 3" cat worked
	lags g t 0
}

@test "a queue is handed over though a stage of the owner's pipeline holds it" {
	mq-topic create t queues=2
	mq-append -q 0 t <<<x0
	mq-append -q 1 t <<<x1
	mkfifo stage
	spawn bash -c 'grep x <stage | cat >worked'
	spawn bash -c 'exec mq-tail -g g -f --stuck 1s --idle 1h t >stage 2>err'
	owner=$!
	eventually is_waiting "$owner"
	spawn mq-tail -g g -f -m 1 t >out
	ends_with 0 $!
	grep -x 'x[01]' out
	grep 'leaving t, queue . to another member' err

	# The owner goes on, and what it then proves of that queue does no harm.
	seq -f x%g 5000 | mq-append -q 0 t
	seq -f x%g 5001 10000 | mq-append -q 1 t
	eventually has_lines worked 8000
	refute has_ended "$owner"
	kill "$owner"
	eventually has_ended "$owner"
	mq-tail -g g t >>out
	# shellcheck disable=SC2016 # eval expands it
	eventually eval '[[ $(sort -u worked out | grep -cx "x[0-9]*") == 10001 ]]'
}

# hold NAME ARGUMENT...: a member whose command takes its input, and ends only
# when a line is written to NAME.gate.  Its next step is then to commit.
hold() {
	mkfifo "$1.gate"
	spawn mq-tail -g g "${@:2}" -- sh -c "cat; read -r _ <$1.gate" \
	    >"$1" 2>"$1.err"
	eventually has_lines "$1" 1
}

@test "a commit is refused once another member owns the queue" {
	seq 3 | mq-append t
	hold old t
	old=$!
	rm -r store/run/groups
	hold new t
	echo >old.gate
	ends_with 75 "$old"
	lags g t 3
	echo >new.gate
	ends_with 0 $!
	lags g t 0
}

@test "a commit is refused once the cursor has moved, whatever the roster says" {
	seq 3 | mq-append t
	hold old -m 1 t
	mv store/run/groups aside
	prints "1 2 3" mq-tail -g g t
	echo >old.gate
	ends_with 75 $!
	lags g t 0
}

@test "an evicted member that owed nothing joins again" {
	mq-topic create t
	member a --stuck 1s t
	first=$!
	kill -STOP "$first"
	member b t
	# Until then its server might send it the probe, which it would owe.
	eventually grep -q 'has been stuck' b.err
	shares_are b=1
	kill -CONT "$first"
	eventually members_are 2
	eventually grep -q 'standing by' a.err
}

# The stopped member of another group is the clock: it has twice as long.
@test "no member is stuck that is idle, settling or running a command" {
	local group

	seq 100000 | mq-append big
	mq-append t <<<a
	mkfifo gate
	spawn mq-tail -g feeding --stuck 1s big -- sh -c 'read -r _ <gate'
	spawn mq-tail -g once --stuck 1s --at-most-once -F '{body}{id}\n' big -- \
	    sh -c 'read -r _ <gate'
	spawn mq-tail -g running --stuck 1s t -- sh -c 'cat; read -r _ <gate' >/dev/null
	spawn mq-tail -g idle --stuck 1s -f t >/dev/null
	spawn_piped mq-tail -g settling --stuck 1s --settle 1h -f t
	takes a
	spawn mq-tail -g clock --stuck 2s -f t >/dev/null
	eventually lags clock t 0
	eventually is_waiting $!
	kill -STOP $!
	eventually has_groups 6
	for group in feeding:big once:big running:t idle:t settling:t clock:t; do
		spawn mq-tail -g "${group%:*}" -f "${group#*:}" >/dev/null 2>>err
		eventually is_waiting $!
	done
	eventually grep -q 'group clock has been stuck' err
	exec 7<>gate
	printf '\n\n\n' >&7
	assert_equal "$(grep -c 'has been stuck' err)" 1
}

@test "a member with another filter is refused, and writes nothing" {
	mq-topic create t
	mq-topic create other
	member a -t x,y -H a=1 -H b=2 t
	mq-check --dump >before
	refuses 78 "process $(server_of $!) .*different tag" \
	    mq-tail -g g -t x -H a=1 -H b=2 other
	refuses 78 'different header' mq-tail -g g -t x,y -H a=1 -n 0 t
	refuses 78 'different key' mq-tail -g g -t x,y -H a=1 -H b=2 -k '' t
	mq-check --dump | cmp - before
	prints "" mq-tail -g g -t y,x,y -H b=2 -H a=1 other
	prints "" mq-tail -g g --peek t
	kill -KILL $!
	ends_with 137 $!
	mq-group seek g t current
	prints "" mq-tail -g g t
}

@test "members carry on when run/ is deleted, or their files are spoilt" {
	local pids=() file

	mq-topic create t queues=4
	for name in a b; do
		member $name t
		pids+=($!)
	done
	keyed 1 200
	eventually lags g t 0
	eventually rm -r store/run
	eventually members_are 2
	for file in store/run/groups/g/*; do
		: >"$file"
	done
	member c t
	keyed 201 400
	eventually members_are 3
	assert_whole 400
	kill -0 "${pids[@]}"
}

@test "a member that loses its file keeps what nobody has touched" {
	seq 3 | mq-append t
	spawn_piped mq-tail -g g t
	takes 1
	rm -r store/run/groups
	takes 2 3
	ends_with 0 $!
	lags g t 0
}
