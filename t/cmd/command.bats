#!/usr/bin/env bats
# mq-tail TOPIC -- COMMAND: committed only if it reads all and exits 0.

load ../helpers

setup() {
	fresh_store
	seq 5 | mq-append t
}

@test "a command that reads all and succeeds commits" {
	prints "5 4 3 2 1" mq-tail -g g t -- tac
	lags g t 0
}

@test "a command's failure is passed on, and commits nothing" {
	run -3 mq-tail -g g t -- sh -c 'cat; exit 3'
	run -137 mq-tail -g g t -- perl -e '@_ = <>; kill 9, $$'
	run -4 mq-tail -g g t -- sh -c 'exit 4'
	run -1 mq-tail t -- false
	lags g t 5
}

@test "a command that succeeds without reading all commits nothing" {
	refuses 0 'true did not read all' mq-tail -g g t -- true
	says 0 'head did not read all' mq-tail -g g t -- head -n 1 >out
	lags g t 5
	seq 400000 | mq-append big
	says 0 'did not read all' mq-tail -g g big -- head -n 300000 >out
	lags g big 400000
}

@test "a command that cannot be started commits nothing" {
	touch plain
	refuses 66 'run no-such-command: No such file' mq-tail -g g t -- no-such-command
	refuses 77 'run ./plain: Permission denied' mq-tail -g g t -- ./plain
	lags g t 5
}

@test "the command is not run when there is nothing to deliver" {
	prints "" mq-tail -t none t -- touch ran
	prints "" mq-tail -g g -n 0 t -- touch ran
	prints "" mq-tail -g g --idle 10ms t -- touch ran
	[[ ! -e ran ]]
}

@test "arguments reach the command untouched by options or a shell" {
	prints '-f * --help -- ~' mq-tail t -- printf '%s\n' -f '*' --help -- '~'
}

@test "output forms, -m and --peek apply to a command" {
	prints "1 2" mq-tail -g g --peek -m 2 -j t -- jq -r .body
	prints "1 2 3" mq-tail -g g -m 3 -0 t -- xargs -0 -n 1
	lags g t 2
}

@test "--batch runs the command once a batch" {
	prints "1,2 3,4 5" mq-tail -g g --batch 2 t -- paste -sd,
	prints "0,1,2 3" mq-tail -m 4 --batch 3 -F '{offset}\n' t -- paste -sd,
	lags g t 0
}

@test "a batch that fails stops the run, and keeps those before it" {
	run -9 mq-tail -g g --batch 2 t -- gawk '{ print } /4/ { s = 9 } END { exit s }'
	assert_output "$(seq 4)"
	prints "3 4 5" mq-tail -g g t
}

@test "--at-most-once does not deliver a failed batch again" {
	run -1 mq-tail -g g --at-most-once --batch 2 t -- sh -c 'cat; false'
	prints "3 4 5" mq-tail -g g t
}

@test "with -f the command runs for each arrival, until it fails" {
	spawn mq-tail -g g -f t -- gawk '/bad/ { exit 7 } END { print NR }' >out
	eventually lags g t 0
	seq 2 | mq-append t
	eventually lags g t 0
	mq-append t <<<bad
	ends_with 7 $!
	prints "5 2 1" cat out
	prints bad mq-tail -g g t
}

@test "a signal lets the running command finish and commit, and starts no other" {
	mkfifo go
	spawn mq-tail -g g --batch 2 t -- sh -c 'cat; [ ! -p go ] || cat go' >out
	exec 7>go
	rm go
	kill $!
	exec 7>&-
	ends_with 143 $!
	prints "1 2" cat out
	lags g t 3
}

@test "if mq-tail is killed, the batch is delivered again" {
	mkfifo go
	spawn mq-tail -g g t -- sh -c 'cat; cat go' >out
	exec 7>go
	kill -KILL $!
	ends_with 137 $!
	prints "1 2 3 4 5" mq-tail -g g t
	exec 7>&-
}

@test "the command inherits no file of the store, and no ignored signal" {
	env --default-signal mq-tail -g g t -- \
	    sh -c 'cat >/dev/null; ls -l /proc/self/fd; env --list-signal-handling true' >out 2>&1
	grep -q pipe: out
	run -1 grep -E '/store/|IGNORE' out
}

@test "the command may write to the same store" {
	prints "" mq-tail -g g --batch 2 t -- mq-append u
	prints "1 2 3 4 5" mq-tail u
	lags g t 0
}
