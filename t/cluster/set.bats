#!/usr/bin/env bats
# mq-elect with a real etcd: the in-sync set, and what waits for it.
# shellcheck disable=SC2154,SC2030,SC2031 # etcd.bash sets them

load ../helpers
load ../servers
load ../etcd

setup_file() {
	shares_etcd
}

teardown_file() {
	end_started
}

setup() {
	fresh_group
}

teardown() {
	end_group
}

# stores NODE N: its log has so many messages in t, whether or not they show.
stores() {
	[[ $(mq-stat -s "$1" -j t | jq 'select(.type == "topic").messages') == "$2" ]]
}

is_gone() {
	[[ $(elect --status) != *$'\n'"$1 "* ]] || not_yet
}

freezes_copier() {
	kill -STOP "$(children_of "${elect_pid[$1]}" mq-replicate)"
}

# Form a group of a and b, and have c try to join while a's swaps are held up.
joins_in_doubt() {
	spawn python3 "$BATS_TEST_DIRNAME/late_swaps.py" "$etcd" >relay
	eventually has_lines relay 1
	etcd=$(<relay) starts a --max-lag 1m
	starts b
	eventually stands b '[a-z]+' yes
	elect --switch-to a
	eventually mq-append -s a t <<<1 2>/dev/null
	touch holding
	starts c
	eventually has_lines held 1
}

# Let etcd have the first swap that was held up.
swaps_late() {
	curl -fsS --noproxy '*' "$etcd/v3/kv/txn" -d "$(head -n 1 held)"
}

@test "readers, at the primary and at a replica, see only what the set holds" {
	local id

	max_lag=1m forms a b c
	mq-append -s a -k key t <<<1
	spawn mq-tail -s a -f t >at-a
	spawn mq-tail -s b -f t >at-b
	eventually has_lines at-b 1
	kill -STOP "$(children_of "${elect_pid[c]}" mq-replicate)"
	spawn mq-append -s a -p --timeout 1m -k key t <<<2 >id
	eventually stores b 2
	prints 1 mq-tail -s a t
	prints 1 mq-tail -s b -n 1 t
	prints 1 mq-query -s a -k key
	prints 1 mq-query -s b -k key
	spawn mq-tail -s a -f -n 0 t >only-new
	eventually is_waiting $!
	prints '1 1' cat at-a at-b id
	signals CONT c
	eventually has_lines id 1
	eventually has_lines at-a 2
	eventually has_lines at-b 2
	eventually has_lines only-new 1
	id=$(<id)
	prints 2 mq-query -s b -i "$id"
}

@test "a slow replica leaves the set, is not elected, and comes back" {
	forms a b c
	signals STOP c
	seq 3 | mq-append -s a t
	stands a primary yes b replica yes
	run ! stands c '[a-z]+' yes
	says 75 '1 of 2 are attached and in sync' mq-append -s a --replicas 2 --timeout 100ms t <<<x
	signals KILL a b
	signals CONT c
	eventually stands a down yes b down yes c replica no
	says 1 'no primary: . may hold writes that no other has, and is not running' \
	    elect --status >/dev/null
	says 75 'it is a replica' mq-append -s c t <<<x
	says 75 '--force appoints one' elect --switch-to c --timeout 100ms

	starts b
	eventually stands b primary yes c replica yes
	mq-append -s b t <<<4
	eventually reads c '1 2 3 4'
}

@test "the last replica stays in the set, and the survivor of two can be read" {
	forms a b
	seq 2 | mq-append -s a t
	signals KILL b
	says 75 '0 of 1 are attached and in sync' mq-append -s a --timeout 100ms t <<<x
	eventually grep -q 'no replica keeps up' a.log
	eventually stands a primary yes b down yes
	signals KILL a
	starts b
	eventually stands b primary yes
	prints '1 2' mq-tail -s b t
	says 75 '0 of 1' mq-append -s b --timeout 100ms t <<<x
	mq-topic -s b defaults replicas=0
	mq-append -s b t <<<3
	prints '1 2 3' mq-tail -s b t
}

@test "a learner is neither waited for nor elected" {
	max_lag=1m forms a b
	starts c --learner
	mq-append -s a t <<<1
	eventually reads c 1
	stands c learner no
	signals STOP c
	mq-append -s a t <<<2
	says 78 'it is a learner' elect --switch-to c
	signals CONT c
	eventually reads c '1 2'
	signals KILL a b
	eventually stands a down yes b down yes c learner no
	run -1 elect --status
}

@test "a replica that is always a little behind joins all the same" {
	max_lag=4s forms a b
	mq-topic -s a create t queues=1
	spawn_piped perl -e \
	    '$| = 1; for (1 .. 20000) { print "x\n"; select undef, undef, undef, .002 }'
	spawn mq-append -s a t <piped.fifo
	eventually test -d a/queues/t/0
	starts_slowed c pwritev 400ms "$(pwd -P)/c/queues/t/0/00000000000000000000"
	eventually stands c replica yes
}

@test "a joiner is waited for while etcd may yet record it" {
	joins_in_doubt
	freezes_copier c
	says 75 'in-sync set has not confirmed' mq-append -s a --timeout 200ms t <<<2
	run -0 swaps_late
	assert_output --partial '"succeeded":true'
	stands c replica yes
}

@test "a joiner that vanishes cannot be recorded once it is no longer waited for" {
	joins_in_doubt
	signals KILL c
	eventually is_gone c
	rm holding
	mq-append -s a t <<<2
	run -0 swaps_late
	refute_output --partial succeeded
}

@test "a change that is asked for again still waits for the set" {
	max_lag=1m forms a b
	freezes_copier b
	for _ in first again; do
		says 75 'in-sync set has not confirmed' mq-topic -s a --timeout 100ms create t
	done
	signals CONT b
	mq-topic -s a create t
}

@test "an abort is not told of a commit that the set has not confirmed" {
	max_lag=1m forms a b
	mq-append -s a --txn x t <<<1
	freezes_copier b
	says 75 'has not confirmed' mq-txn -s a --timeout 100ms commit x
	says 75 'has not confirmed' mq-txn -s a --timeout 100ms abort x
	signals CONT b
	says 65 'already been committed' mq-txn -s a abort x
}

# shows_once_flushed BEFORE AFTER COMMAND...: t is so while the command is held
# in its flush, and then so.
shows_once_flushed() {
	rm -f trace
	spawn "${STRACE[@]}" -Dqq \
	    -P "$(echo "$PWD"/a/commitlog/*)" -e inject=fdatasync:signal=STOP:when=1 "${@:3}"
	eventually grep -qs 'stopped by SIGSTOP' trace
	stores a "${2##* }"
	prints "$1" mq-tail -s a t
	kill -CONT $!
	ends_with 0 $!
	prints "$2" mq-tail -s a t
}

@test "what is to be flushed is not read before it is" {
	starts a
	eventually has_primary a
	mq-topic -s a defaults replicas=0
	mq-append -s a t <<<1
	mq-append -s a --txn x t <<<3
	mq-append -s a from <<<4
	kill -STOP "${elect_pid[a]}"
	shows_once_flushed 1 '1 2' mq-append -s a --flush sync t <<<2
	mq-topic -s a set t flush=sync
	shows_once_flushed '1 2' '1 2 3' mq-txn -s a commit x
	shows_once_flushed '1 2 3' '1 2 3 4' mq-pipe -s a -g g from t -- cat
}

@test "mq-gc frees nothing on the strength of what the set has not confirmed" {
	local before

	max_lag=1m forms a b c
	mq-topic -s a defaults segment-size=4k
	seq 3000 | mq-append -s a --batch 100 t
	freezes_copier c
	says 75 'has not confirmed' mq-topic -s a --timeout 100ms delete t
	eventually stores b '' 2>/dev/null
	before=$(ls b/commitlog)
	says 75 'has not confirmed the log' mq-gc -s b --timeout 100ms
	# While it waits, the replica could not cut its log to follow a new primary.
	says 75 'after 1s, .* has not confirmed the log' mq-gc -s b --timeout 5s
	says 75 'after 1100ms, .* has not confirmed' mq-gc -s a --timeout 1100ms
	assert_equal "$(ls b/commitlog)" "$before"
	signals CONT c
	mq-gc -s b
	refute [ "$(ls b/commitlog)" = "$before" ]
}

@test "one who may only read is not left waiting after a chmod" {
	local reader=()

	((EUID != 0)) || reader=(setpriv --bounding-set -dac_override)
	elects a
	eventually has_primary a
	mq-topic -s a defaults replicas=0
	mq-append -s a t <<<1
	chmod a-w a/format
	prints 1 "${reader[@]}" mq-tail -s a t
}
