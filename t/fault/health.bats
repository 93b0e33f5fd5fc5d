#!/usr/bin/env bats
# Nodes that are running but cannot store or serve, under mq-elect.
# shellcheck disable=SC2154,SC2030,SC2031,SC2034 # etcd.bash sets and uses them

load helpers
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
	mounts=() loop=
}

teardown() {
	show_logs
	end_started
	cd /
	((${#mounts[@]} == 0)) || umount -ql "${mounts[@]}"
	[[ -z $loop ]] || losetup -d "$loop"
}

# Form a group, and start a producer of the cluster that has stored "1".
forms_with_writer() {
	runs_names
	forms "$@"
	spawn_fed mq-append -p --timeout 1m t >ids
	writer=$!
	echo 1 >&7
	eventually has_lines ids 1
}

# The producer goes on by way of another primary, and nothing is stored twice.
carries_on() {
	echo 2 >&7
	eventually has_lines ids 2
	exec 7>&-
	ends_with 0 "$writer"
	eventually has_primary '[bc]'
	prints '1 2' mq-tail t
}

term_of() {
	elect --status -j | jq --arg node "$1" 'select(.node == $node).term'
}

@test "a primary whose write lock is held by a frozen process is replaced" {
	local holder

	forms_with_writer a b c
	spawn "${STRACE[@]}" -Dqq -e trace=pwritev -e inject=pwritev:signal=STOP:when=1 \
	    mq-append -s a other <<<frozen
	holder=$!
	eventually grep -qs 'stopped by SIGSTOP' trace
	carries_on
	eventually has_problem a 'holds its write lock'
	kill -KILL "$holder"
	eventually stands a replica yes
	eventually has_problem a ' -$'
}

@test "a long write that makes progress is no problem" {
	mq-topic -s a defaults replicas=0
	starts a
	eventually has_primary a
	head -c 3000000 /dev/urandom | base64 -w 400000 | mq-append -s a --txn large t
	"${STRACE[@]}" -qq -P "$(pwd -P)/a/$FIRST_SEGMENT" -e trace=pwritev \
	    -e inject=pwritev:delay_exit=400ms mq-txn -s a commit large
	assert [ "$(grep -c DELAYED trace)" -ge 10 ]
	refute grep -q 'holds its write lock' a.log
}

@test "a primary is replaced if only its server's writes fail" {
	runs_names
	serve_under=("${STRACE[@]}" -Dfqq --seccomp-bpf -o /dev/null
		-P "$(pwd -P)/a/queues/t/1/00000000000000000000"
		-e trace=pwritev -e inject=pwritev:error=EIO)
	starts a
	serve_under=()
	eventually has_primary a
	eventually has_problem a ' -$'
	starts b
	starts c
	eventually stands a primary yes b replica yes c replica yes
	mq-topic create t queues=2
	mq-append -q 0 t <<<1
	mq-append --timeout 1m -q 1 t <<<2
	has_primary '[bc]'
	prints '1 2' mq-tail t
	grep -q 'taking over from a: .*Input/output error' b.log c.log
}

@test "a frozen server is replaced, and not by a node whose server is dead" {
	max_lag=1m forms_with_writer a b c
	kill -KILL "${serve_pid[b]}"
	eventually has_problem b 'mq-serve'
	says 75 'switch to b: mq-serve' elect --switch-to b --timeout 500ms
	kill -STOP "${serve_pid[a]}"
	carries_on
	has_primary c
	eventually has_problem a 'mq-serve does not answer|write lock'
}

@test "a primary that stops hands over to the healthy member" {
	forms a b c
	kill -KILL "${serve_pid[b]}"
	eventually has_problem b 'mq-serve'
	eventually has_problem c ' -$'
	: >a.log
	kill "${elect_pid[a]}"
	eventually has_primary c
	refute grep -q 'handing over to b' a.log
}

@test "a damaged primary is replaced" {
	local at

	forms a b c
	mq-append -s a t <<<precious
	at=$(grep -abo precious "a/$FIRST_SEGMENT")
	printf X | dd of="a/$FIRST_SEGMENT" bs=1 seek="${at%:*}" conv=notrunc status=none
	run -1 mq-check -s a
	eventually has_primary '[bc]'
	prints precious mq-tail -s "$primary" t
}

@test "a probe that hangs is reported, and mq-elect goes on" {
	starts_slowed a fdatasync 60s "$(pwd -P)/a/run/probe"
	eventually has_problem a 'its disk does not respond'
	eventually stands a primary yes
}

@test "a full primary is replaced once another node has room, and not before" {
	local node term

	for node in a b c; do
		mount_tmpfs "$node" 16m
		chmod 700 "$node"
	done
	forms_with_writer a b c
	term=$(term_of a)
	for node in b c a; do
		run -1 dd if=/dev/zero of="$node/filler" bs=64k
		eventually has_problem "$node" 'full|No space'
	done
	says 75 'No space left' mq-append --timeout 3s t <<<refused
	assert_equal "$(term_of a)" "$term"
	rm b/filler c/filler
	carries_on
}

@test "a primary whose disk dies is replaced, and rejoins when it is mounted again" {
	make_disk
	ln -s disk/store a
	mkdir -m 700 disk/store
	forms_with_writer a b c
	cut_power
	carries_on
	eventually has_problem a 'Input/output error'
	umount -l disk
	eventually grep -q 'no longer mounted' a.log
	kill -KILL "${serve_pid[a]}"
	eventually is_disk_free
	mount_disk
	serves a
	eventually stands a replica yes
	eventually reads a '1 2'
}
