#!/usr/bin/env bats
# mq-tail -g GROUP TOPIC | ... | worker: whatever the pipeline, a failure loses no
# message and a success leaves none to repeat.  t/pipelines/try runs each through
# success, an exit, a kill, Ctrl-C and a kill of all, and with --idle through -f.
# shellcheck disable=SC2016,SC2154 # another shell expands; the helpers set port

load ../helpers
load ../servers

setup() {
	fresh_store
	export WORKERS=$BATS_TEST_DIRNAME/workers
	PATH=$PATH:$MQ_BUILD/t
	# LeakSanitizer cannot check a process that traces, or is traced.
	export ASAN_OPTIONS=${ASAN_OPTIONS-}:detect_leaks=0
	# The sanitized run has the remote store to itself.
	[[ -z ${MQ_SANITIZED-} ]] || MQ_REMOTE=1 store_in "$STORE_DIRECTORY"
}

try() {
	"$BATS_TEST_DIRNAME/try" "$@" 3>&-
}

# For a variation on a pipeline that another test fails in every way.
try_briefly() {
	try --failures exit "$@"
}

@test "a lone worker resumes near its failure" {
	try --repeats 25 --long --idle 600 'TAIL | py-worker'
	try --repeats 25 --idle 600 'TAIL | sh-worker'
	try --repeats 25 --idle 600 'TAIL | perl-worker'
	try --repeats 25 --idle 600 'TAIL | gawk -f "$WORKERS/worker.awk"'
}

@test "so does one that has started mq-tail itself" {
	try --repeats 25 --idle 600 '. "$WORKERS/sh-worker" < <(TAIL)'
	try --repeats 25 --idle 600 'py-worker TAIL'
	try --repeats 25 --idle 600 --shell 'zsh -f' 'TAIL | . "$WORKERS/sh-worker"'
	try_briefly --shell 'fish -N' --total 60 'TAIL | while read job; sh-worker $job; or exit 1; end'
}

@test "a worker that reads with a timeout is still a lone worker" {
	try_briefly --repeats 25 'TAIL | while read -r -t 60 job; do
		[[ $job == "$FAIL_AT" ]] && exit 1
		echo "$job" >>finished
	done'
}

@test "xargs, also in parallel" {
	try --total 100 --repeats 40 'TAIL | xargs -n 1 sh-worker'
	try --total 100 --idle 600 'TAIL | xargs -P 4 -n 1 sh-worker'
}

@test "behind cat or tee" {
	try --repeats 40 --long --idle 600 'TAIL | cat | perl-worker'
	try --repeats 40 --idle 600 'TAIL | tee copy | sh-worker'
}

@test "a quiet worker with a log behind it" {
	try_briefly --idle 600 'TAIL | sh-worker 2>&1 | tee log'
	try_briefly --idle 600 'TAIL | sh-worker | tail'
}

@test "behind a filter that buffers" {
	try --long --idle 0 'TAIL | jq -c . | perl-worker'
	try --idle 0 'TAIL | grep . | sh-worker'
	try --idle 0 'TAIL | sed s/x// | sh-worker'
	try --idle 0 'TAIL | mawk -f "$WORKERS/worker.awk"'
}

@test "behind a reader that takes everything first" {
	try --long --idle 0 'TAIL | sort -n | perl-worker'
	try --idle 0 'TAIL | py-worker --all'
	try_briefly 'py-worker --all TAIL'
}

@test "an asynchronous worker, also as the parent" {
	try --idle 600 'TAIL | node-worker'
	try --idle 600 'node-worker TAIL'
}

@test "a parent that waits for a lock is not taken to wait for mq-tail" {
	echo 1 | mq-append t
	run -1 python3 -c 'import subprocess, threading
tail = subprocess.Popen("mq-tail -g g t".split(), stdout=subprocess.PIPE)
tail.stdout.read()
threading.Event().wait(1)
raise SystemExit(1)' 3>&-
	prints 1 mq-tail -g g --peek t
}

@test "a worker on the other side of ssh" {
	starts_sshd restrict
	try --idle 600 "TAIL | $MQ_SSH -p $port 127.0.0.1"' "cd $PWD; FAIL_AT=$FAIL_AT HOW=$HOW $WORKERS/sh-worker"' \
	    --failures exit,kill
}

@test "under dash, zsh, fish and ksh" {
	local shell

	for shell in dash 'zsh -f' 'fish -N' ksh93; do
		try --shell "$shell" --idle 600 'TAIL | cat | sh-worker'
		try_briefly --shell "$shell" 'TAIL | grep . | sort -n | sh-worker'
	done
	try_briefly --shell 'fish -N' 'function f; TAIL | cat; end; f | sort -n | sh-worker'
}

@test "a branch of tee" {
	try 'TAIL | tee >(sort -n | sh-worker) >/dev/null'
	try_briefly 'TAIL | tee >(sh-worker) | wc -l >count'
	try_briefly --shell 'zsh -f' 'TAIL | tee >(sort -n | sh-worker) >/dev/null'
}

# zsh is in this state until it has started the whole pipeline.
@test "a branch of tee is seen while the shell still holds its pipe" {
	seq 1000 | mq-append t
	PATH=$WORKERS:$PATH FAIL_AT=990 run bash -c 'exec 11> >(sort -n | sh-worker)
	    mq-tail -g g t 11>&- | tee /dev/fd/11 >/dev/null; :' 3>&-
	prints 1 mq-tail -g g --peek -m 1 t
}

@test "stages inside stages, and other ways to connect them" {
	try_briefly 'TAIL | sh -c "grep . | sh-worker"'
	try_briefly 'TAIL | timeout 100 grep . | sh-worker'
	try_briefly 'TAIL 2>&1 | grep . | sh-worker'
	try_briefly 'TAIL > >(grep . | sh-worker)'
	try_briefly 'sort -n <(TAIL) <(sleep 0.3) | sh-worker'
	try_briefly 'sort -n <(TAIL | jq .) | sh-worker'
	try 'paste <(TAIL) <(true) | cut -f 1 | grep . | sh-worker'
	try_briefly '. "$WORKERS/sh-worker" < <(TAIL | jq -c .)'
	try_briefly 'mkfifo p$$; grep . <p$$ | sh-worker & TAIL >p$$; wait'
	try_briefly 'mkfifo p$$; exec 3<>p$$; sort -n <p$$ 3>&- | sh-worker 3>&- &
	    until [[ $(</proc/$!/wchan) == *pipe_read ]]; do :; done
	    TAIL >p$$ 3>&-; exec 3>&-; wait'
	try_briefly '{ TAIL & } | grep . | sh-worker'
}

@test "under timeout, in braces and in functions, which keep the pipe open" {
	try --idle 600 'timeout --foreground 100 TAIL | cat | sh-worker'
	try_briefly 'timeout 100 TAIL | grep . | sh-worker'
	try_briefly '{ TAIL; true; } | sort -n | sh-worker'
	try_briefly '{ TAIL; true; } | node-worker'
	try_briefly 'f() { TAIL | jq -c .; }; f | sh-worker'
	try_briefly 'f() { TAIL | cat; }; f | sort -n | sh-worker'
}

@test "in a loop, each run takes over from the last" {
	try_briefly 'for i in 1 2 3 4; do TAIL -m 300; done | sort -n | sh-worker'
	try_briefly 'for i in 1 2 3 4; do TAIL -m 300 | cat; done | sort -n | sh-worker'
	seq 10 | mq-append t
	for _ in 1 2 3 4; do mq-tail -g g -m 3 t; done | sort -n >sorted
	seq 10 | cmp - sorted
	eventually lags g t 0
}

@test "on a kernel that hides exit statuses" {
	try --under hide-exits --repeats 25 'TAIL | sh-worker'
	try --under hide-exits 'TAIL | sort -n | perl-worker'
	try_briefly --under hide-exits 'TAIL | node-worker'
	try_briefly --under hide-exits 'TAIL | tee >(sort -n | sh-worker) >/dev/null'
	try_briefly --under hide-exits 'timeout 100 TAIL | grep . | sh-worker'
	try_briefly --under hide-exits 'py-worker --all TAIL'
}

@test "there, two groups can feed one pipeline, though it can have one tracer" {
	seq 1000 | mq-append t
	hide-exits bash -c '{ mq-tail -g g t; mq-tail -g h t; true; } | sort | wc -l >count'
	prints 2000 cat count
	eventually lags g t 0
	eventually lags h t 0
}

@test "a traced stage still gets its signals" {
	seq 3 | mq-append t
	spawn hide-exits bash -c 'mq-tail -g g t | sort |
	    sh -c "trap \"echo caught; exit 1\" USR1; cat; echo \$\$ >pid; while :; do sleep 0.02; done"' >out
	eventually test -s pid
	kill -STOP "$(<pid)"
	kill -CONT "$(<pid)"
	kill -USR1 "$(<pid)"
	ends_with 1 $!
	prints "1 2 3 caught" cat out
	lags g t 3
}

@test "where tracing is forbidden too, an unknown status commits nothing" {
	seq 3 | mq-append t
	mkfifo gate
	spawn hide-exits -t bash -c 'set -o pipefail; { echo $BASHPID >tail.pid; exec mq-tail -g g t; } |
	    perl -e "1 while <STDIN>; qx(echo \$\$ >pid); open GATE, q(gate)"' 2>errors
	eventually test -s pid
	signal_tail STOP "$(<tail.pid)"
	: >gate
	eventually test ! -e "/proc/$(<pid)"
	signal_tail CONT "$(<tail.pid)"
	ends_with 75 $!
	assert_regex "$(<errors)" 'does not tell how perl ended.*-- COMMAND'
	lags g t 3
}

# Root's tests become a user with no rights, who must be able to reach the files.
as_another_user() {
	((EUID == 0)) || skip "needs root"
	open=$(mktemp -d)
	cp -r "$MQ_BUILD"/bin/mq-{tail,serve} "$MQ_BUILD/t/hide-exits" "$WORKERS" "$open"
	chmod -R a+rwX "$open"
	cd "$open" && mkdir -m 777 store || return
	STORE_DIRECTORY=$open/store WORKERS=$open/workers PATH=$open:$PATH
	[[ $MQ_STORE == exec:* ]] || MQ_STORE=$STORE_DIRECTORY
	export ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=''
	nobody="setpriv --reuid 65534 --regid 65534 --clear-groups"
}

teardown() {
	end_started
	[[ -z ${open-} ]] || rm -rf "$open"
}

@test "as a user who is not root" {
	as_another_user
	try --under "$nobody" --repeats 25 --idle 600 'TAIL | "$WORKERS/sh-worker"'
	try --under "$nobody" 'TAIL | grep . | "$WORKERS/sh-worker"'
	try_briefly --under "$nobody hide-exits" 'TAIL | sort -n | "$WORKERS/sh-worker"'
}

@test "a worker that belongs to another user" {
	as_another_user
	# Before Linux 6.15 nothing tells its status; see the next test.
	printf '%s\n' 6.15 "$(uname -r)" | sort -CV || skip "needs Linux 6.15"
	try --idle 600 "$nobody TAIL"' | "$WORKERS/sh-worker"'
	try_briefly "$nobody TAIL | $nobody grep ."' | "$WORKERS/sh-worker"'
}

@test "without exit statuses, another user's worker commits nothing and says so" {
	as_another_user
	seq 3 | mq-append t
	run -75 hide-exits bash -c "set -o pipefail; $nobody mq-tail -g g t | cat"
	assert_output --partial -- '-- COMMAND'
	lags g t 3
}
