#!/usr/bin/env bats
# Reading across the broker groups of a cluster.
# shellcheck disable=SC2154,SC2016 # cluster.bash sets them; sh expands them

load ../helpers
load ../cluster

# A command that prints its input, and if that is "slow" waits at the gate.
gated='body=$(cat); echo "$body"; [ "$body" != slow ] || read -r _ <gate'

setup() {
	fresh_cluster
	name_servers 1
}

# spread QUEUES GROUP...: topic t, on those groups, which are started if need be.
spread() {
	local group list=${*:2}

	for group in "${@:2}"; do
		[[ ${pids[${group}1]-} ]] || node "${group}1"
	done
	for group in "${@:2}"; do
		eventually is_listed "${group}1" primary
	done
	mq-topic create t "queues=$1" "brokers=${list// /,}"
}

# puts NODE QUEUE BODY...: straight into that store's part of t.
puts() {
	printf '%s\n' "${@:3}" | mq-append -s "$here/$1" --flush none -q "$2" t
}

# cursor_lags NODE N: group g has so many of t left to read in that store.
cursor_lags() {
	MQ_STORE=$here/$1 lags g t "$2"
}

members_are() {
	local node

	for node in "${@:2}"; do
		[[ $(mq-group -s "$here/$node" -j list) == *"\"members\":$1,"* ]] || return
	done
}

# shares_are 'COUNT...': put a message in each of six queues, and see how many
# each member reads.
shares_are() {
	local before queue nodes=(a1 b1 c1)

	before=$(wc -l <all)
	for queue in 0 1 2 3 4 5; do
		puts "${nodes[queue % 3]}" "$queue" probe
	done
	eventually has_lines all $((before + 6))
	[[ $(tail -n 6 all | sort | uniq -c | awk '{ print $1 }' | xargs) == "$1" ]]
}

# read_by NODE: the bytes that the node's event loop has read or sent from files.
read_by() {
	awk '$1 == "rchar:" { print $2 }' "/proc/${pids[$1]}/task/${pids[$1]}/io"
}

@test "history is merged by store time, and starts and filters are as for one store" {
	spread 3 a b c
	puts b1 1 1 2
	puts a1 0 3
	echo 4 | mq-append -s "$here/c1" -q 2 -t red t
	middle=@$(date +%s.%N)
	echo 5 | mq-append -s "$here/a1" -q 0 -t red t
	puts c1 2 6 7
	puts b1 1 8
	prints '1 2 3 4 5 6 7 8' mq-tail t
	prints '1 2 3 4 5 6 7 8' mq-tail -f -m 8 t
	prints '7 8' mq-tail -n 2 t
	prints '4 5 6 7 8' mq-tail -n 5 '[t]'
	prints '1 2 3 4 5 6 7 8' mq-tail -n 100 t
	prints '' mq-tail -n 0 t
	prints '4 5' mq-tail -t red t
	prints 5 mq-tail -t red -n 1 t
	prints '5 6 7 8' mq-tail --since "$middle" t
	prints '1 2 3 4' mq-tail --until "$middle" t
	prints '1 2 3 4' mq-tail -f --until "$middle" t
	prints '2 8' mq-tail -q 1 -o 1 t
	refuses 64 'needs one: add -q' mq-tail -o 1 t
	refuses 66 'topic u: no such topic' mq-tail t u

	prints '1 2 3' mq-tail -g g -m 3 t
	prints '4 5 6 7 8' mq-tail -g g --peek t
	says 0 'resumes at its cursor' mq-tail -g g -n 0 -m 2 t >out
	prints '4 5' cat out
	prints '6 7 8' mq-tail -g g t
	prints '' mq-tail -g g t
	prints '6 7 8' mq-tail -g h -n 3 t
}

@test "a follower finds topics and broker groups that appear later" {
	broker_group a
	echo old | mq-append -s "$here/a1" t.a
	spawn_piped mq-tail -f -n 1 't.*'
	takes old
	printf '%s\n' one two | mq-append -s "$here/b1" t.b
	node b1
	takes one two
	echo three | mq-append -s "$here/a1" t.c
	takes three
}

@test "a follower that has paused keeps the order between groups" {
	spread 2 a b
	spawn_piped mq-tail -f t
	reader=$!
	puts a1 0 0
	puts b1 1 1
	takes 0 1
	kill -STOP "$reader"
	puts a1 0 2
	puts a1 0 3
	puts b1 1 4
	sleep 0.3 # for longer than an answer is believed
	kill -CONT "$reader"
	takes 2 3 4
}

@test "members have equal shares of the queues that are written" {
	spread 6 a b c
	: >all
	for n in 1 2 3 4 5 6; do
		spawn mq-tail -g g -f -F "$n{tag}\n" t >>all 2>>errors
		case $n in
		2) shares='3 3' ;;
		3) shares='2 2 2' ;;
		6) shares='1 1 1 1 1 1' ;;
		*) continue ;;
		esac
		eventually members_are "$n" a1 b1 c1
		eventually shares_are "$shares"
	done
	prints '' cat errors
}

@test "a follower goes on while a group fails over, and commits there afterwards" {
	broker_group a 2
	spread 2 a b
	spawn_worked mq-tail -g g -f --settle 1h t 2>errors
	reader=$!
	puts a1 0 1
	works_on 1
	eventually prints 1 mq-tail -s "$here/a2" t
	kills a1
	for n in 2 3 4; do
		puts b1 1 "$n"
		works_on "$n"
	done
	eventually cursor_lags b1 1
	cursor_lags a2 1
	promotes a2
	eventually cursor_lags a2 0
	puts a2 0 5
	works_on 5
	kill -TERM "$reader"
	ends_with 143 "$reader"
	says 0 'broker group a is down' bash -c 'cat errors >&2'
}

@test "a group that is frozen holds up no other" {
	spread 2 a b
	spawn_worked mq-tail -g g -f --timeout 1h --settle 1h t 2>errors
	puts a1 0 1
	works_on 1
	signals STOP a1
	for n in 2 3 4; do
		puts b1 1 "$n"
		works_on "$n"
	done
	eventually cursor_lags b1 1
	eventually grep -q 'broker group a is down' errors
	signals CONT a1
	puts a1 0 5
	works_on 5
	eventually cursor_lags b1 0
}

@test "what cannot be read or committed in time is exit 75, naming the group" {
	spread 2 a b
	spawn_worked mq-tail -g g -f --timeout 200ms --settle 1h t 2>errors
	reader=$!
	puts a1 0 1
	works_on 1
	kills a1
	puts b1 1 2
	works_on 2
	kill -TERM "$reader"
	ends_with 75 "$reader"
	grep -q 'broker group a is down.*not all committed' errors
	cursor_lags a1 1
	refuses 75 'broker group a is down' mq-tail --timeout 200ms t
}

@test "a worker that drains does what it can, and waits for a group that is down" {
	spread 2 a b
	puts a1 0 slow next
	puts b1 1 last
	mkfifo gate
	spawn_piped mq-work -g g t -- sh -c "$gated" 2>errors
	worker=$!
	takes slow
	kills b1
	echo >gate
	takes next
	eventually cursor_lags a1 0
	node b1
	takes last
	ends_with 0 "$worker"
}

@test "a follower that runs a command for each batch goes on without a group" {
	spread 2 a b
	mkfifo gate
	spawn_piped mq-tail -g g -f --timeout 1h t -- sh -c "$gated" 2>errors
	puts a1 0 slow
	takes slow
	kills a1
	echo >gate
	for n in 2 3; do
		puts b1 1 "$n"
		takes "$n"
	done
	eventually cursor_lags b1 0
}

@test "a follower leaves a frozen primary for the one that has taken over" {
	broker_group a 2
	spread 2 a b
	spawn_piped mq-tail -f --timeout 1h t 2>errors
	puts a1 0 1
	takes 1
	eventually prints 1 mq-tail -s "$here/a2" t
	signals STOP a1
	promotes a2
	puts a2 0 2
	takes 2
}

@test "with one group, a follower carries on across a failover" {
	broker_group a 2
	mq-topic create t
	spawn_piped mq-tail -f t 2>errors
	puts a1 0 1
	takes 1
	eventually prints 1 mq-tail -s "$here/a2" t
	kills a1
	promotes a2
	puts a2 0 2
	takes 2
	prints '' cat errors
}

@test "leases come from the groups in turn, and a receipt finds its own" {
	spread 2 a b
	puts a1 0 a1 a2 a3
	puts b1 1 b1 b2 b3
	prints 'a1 b1 a2 b2 a3 b3' mq-work -g w --ordered t -- sh -c 'cat; echo'
	prints '' mq-work -g c --coprocess t -- sh -c \
	    'while read -r line; do echo "$line" >>seen; echo ok; done'
	prints 'a1 a2 a3 b1 b2 b3' sort seen

	mq-tail -s "$here/b1" -g g --lease 1h -m 1 -F '{receipt}\n' t >plain
	mq-tail -g g --lease 1h -F '{receipt}\n' t >receipts
	cursor_lags a1 3
	prints '' mq-ack <plain
	prints '' mq-ack <receipts
	cursor_lags a1 0
	cursor_lags b1 0
	says 65 'stale receipt' mq-ack "$(head -n 1 receipts)"
}

@test "a worker keeps the result of a job whose group is down, and works on" {
	spread 2 a b
	mkfifo gate
	spawn_piped mq-work -g g -f --lease 1h t -- sh -c "$gated" 2>errors
	puts a1 0 slow
	takes slow
	kills a1
	echo >gate
	puts b1 1 next
	takes next
	eventually cursor_lags b1 0
	cursor_lags a1 1
	node a1
	eventually cursor_lags a1 0
	puts a1 0 last
	takes last
}

@test "a backlog is read from a replica, or from the primary if that fails" {
	seq -f '%0999g' 40000 >input
	mq-append -s "$here/a1" --flush none t <input
	broker_group a 2
	spawn mq-tail -f -g g t >out 2>errors
	eventually cursor_lags a1 0
	cmp out input
	(($(read_by a1) < 10000000))
	prints '' cat errors

	spawn_piped mq-tail t 2>errors
	head -c 10000000 <&8 >out
	kills a2
	cat <&8 >>out
	cmp out input
	grep -q 'reading from the primary' errors

	spawn mq-tail -f -g h t >/dev/null 2>&1
	eventually eval 'MQ_STORE=$here/a1 lags h t 0'
	(($(read_by a1) > 40000000))
}
