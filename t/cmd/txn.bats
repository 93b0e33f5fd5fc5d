#!/usr/bin/env bats
# mq-append --txn and mq-txn.
# shellcheck disable=SC2016 # the commands expand their own variables

load ../helpers

# open FIELDS OPTION...: those members of each open transaction.
open() (
	set -o pipefail
	mq-txn -j list "${@:2}" | jq -r "[$1] | map(tostring) | join(\":\")"
)

has_prepared() {
	[[ $(open .messages 2>/dev/null) == "$1" ]]
}

@test "prepared messages appear in all their topics at the commit, once" {
	seq 2 | mq-append -p --txn x a >ids
	seq 3 4 | mq-append -p --txn x b >>ids
	mq-append a <<<plain
	prints plain mq-tail -g g a b
	run -1 mq-query -i "$(head -n 1 ids)"
	for _ in first again; do
		prints "" mq-txn commit x
		prints "plain 1 2 3 4" mq-tail a b
	done
	mq-tail -g g -F '{id}\n' a b | diff ids -
	prints "1 2 3 4" xargs mq-query -i <ids
	prints "" mq-txn list
}

@test "an aborted transaction leaves no message and no lag" {
	seq 3 | mq-append --txn x t
	mq-group seek g t earliest
	prints "" mq-txn abort x
	prints "" mq-txn abort x
	prints "" mq-tail t
	mq-stat --max-lag 0
}

@test "a decision is flushed, and stands after gc and a rebuild" {
	mq-append --txn yes t <<<a
	mq-append --txn no t <<<b
	traced fdatasync,fsync mq-txn commit yes
	grep -q commitlog trace
	mq-txn abort no
	at_time +6d mq-gc --max-age 1d
	mq-index --rebuild
	refuses 65 'yes.*committed' mq-txn abort yes
	refuses 65 'no.*aborted' mq-txn commit no
	refuses 65 'yes.*committed' mq-append --txn yes t <<<c
	prints "" mq-txn commit yes
	prints "" mq-tail t
	refuses 66 'no such transaction' mq-txn commit other
	refuses 66 'no such transaction' mq-txn abort other
}

@test "an open transaction outlasts retention and a rebuild" {
	mq-topic defaults segment-size=1M max-age=7d
	at_time -30d mq-append --txn x -k key t <<<kept
	seq 500000 | at_time -30d mq-append t
	mq-gc
	mq-index --rebuild
	mq-txn commit x
	prints key:kept mq-tail -F '{key}:{body}\n' t
	mq-check
}

@test "a commit wakes a follower, but leaves a delay to run" {
	mq-append --txn x --delay 1h t <<<later
	mq-append --txn x t <<<now
	spawn_piped mq-tail -f t
	eventually is_waiting $!
	mq-txn commit x
	takes now
	prints now mq-tail t
	prints "now later" at_time +2h mq-tail t
}

@test "empty input makes a transaction that can be committed" {
	mq-append --txn x t </dev/null
	prints x:0:0 open '.transaction, .messages, .unsealed'
	prints "" mq-txn commit x
}

@test "it cannot be committed while a producer is at work" {
	spawn_fed mq-append --txn x t
	echo a >&7
	eventually has_prepared 1
	refuses 65 'transaction x' mq-txn commit x
	echo b >&7
	exec 7>&-
	ends_with 0 $!
	mq-txn commit x
	prints "a b" mq-tail t
}

@test "after a signal or a kill it can only be aborted" {
	for signal in TERM KILL; do
		mq-append --txn $signal t <<<whole
		spawn_fed mq-append --txn $signal t 2>$signal.err
		echo part >&7
		eventually has_prepared 2
		kill -$signal $!
		ends_with $((128 + $(kill -l $signal))) $!
		prints 1 open .unsealed
		refuses 65 $signal mq-txn commit $signal
		mq-txn abort $signal
	done
	grep -q 'transaction TERM can now only be aborted' TERM.err
	prints "" mq-tail t
}

@test "after bad input it can only be aborted, even if none of that was stored" {
	printf 'a\nb' | refuses 65 '1 message stored; .* only be aborted' mq-append --strict --txn x t
	refuses 65 'transaction x' mq-txn commit x
	mq-append --txn y t <<<a
	refuses 65 '0 messages stored; .* only be aborted' mq-append -j --txn y t <<<bad
	refuses 65 'transaction y' mq-txn commit y
}

@test "a producer whose transaction is aborted under it fails" {
	spawn_fed mq-append --txn x t 2>err
	echo a >&7
	eventually has_prepared 1
	mq-txn abort x
	exec 7>&-
	ends_with 65 $!
	grep -q 'aborted' err
	run -1 grep 'only be' err
}

@test "list has the oldest first, and --older leaves out the young" {
	seq 2 | at_time '2030-01-01 10:00:00' mq-append --txn old t
	at_time '2030-01-01 10:04:00' mq-append --txn new t <<<x
	run -0 at_time '2030-01-01 10:05:00' mq-txn list
	assert_line -n 0 --regexp '^TRANSACTION +MESSAGES +UNSEALED +OPENED +AGE$'
	assert_line -n 1 --regexp '^old +2 +0 +2030-01-01T10:00:00Z +5m00s$'
	assert_line -n 2 --regexp '^new +1 '
	prints "" at_time '2030-01-01 10:05:00' mq-txn resolve --older 2m -- sh -c 'echo commit'
	prints new:0 open '.transaction, .age_seconds + 0'
	prints "" open .transaction --older 1s
}

@test "resolve gives the name as it is, and no input" {
	mq-append --txn 'a$(b);"' t <<<x
	prints "" mq-txn resolve -- sh -c \
	    'printf "%s\n" "$0" "$1" "$MQ_TXN" >seen; cat >>seen; echo commit' first <<<input
	prints 'first a$(b);" a$(b);"' cat seen
	prints x mq-tail t
}

@test "resolve takes an answer as any program may print it" {
	local n=0

	for answer in commit 'COMMIT\r\n' '\xef\xbb\xbfCommit\n' '\n  commit\t\n\n' ' Abort\r\n'; do
		n=$((n + 1))
		printf '%b' "$answer" >$n
		mq-append --txn $n t <<<$n
	done
	prints "" mq-txn resolve -- cat
	prints "1 2 3 4" mq-tail t
	prints "" mq-txn list
}

@test "any other outcome leaves that one open, and the rest are tried" {
	local n=0

	mq-append --txn doubt t <<<doubt
	for script in : 'echo committed' 'echo commit; echo abort' 'printf "commit\0"' \
	    'echo commit; exit 3' 'echo abort; kill -9 $$' 'yes commit' "yes ''"; do
		mq-append --txn $((++n)) t <<<$n
		refuses 1 'transaction doubt stays open' mq-txn resolve -- \
		    sh -c "[ \$0 = doubt ] || exec echo commit; $script"
	done
	refuses 1 'stays open: run nothing: No such file' mq-txn resolve -- nothing
	prints doubt open .transaction
	prints "1 2 3 4 5 6 7 8" mq-tail t
}

@test "resolve commits nothing that is incomplete" {
	printf a | refuses 65 aborted mq-append --strict --txn x t
	mq-append --txn y t <<<b
	refuses 1 'transaction x' mq-txn resolve -- sh -c 'echo commit'
	prints b mq-tail t
}

@test "a glob keeps list and resolve to its transactions" {
	echo a | mq-append --txn ours-1 t
	echo b | mq-append --txn theirs t
	assert_equal "$(mq-txn list -j 'ours-*' | jq -r .transaction)" ours-1
	mq-txn resolve 'ours-*' -- sh -c 'echo commit'
	prints a mq-tail t
	assert_equal "$(mq-txn list -j | jq -r .transaction)" theirs
	refuses 64 'only one glob' mq-txn list a b
}

@test "one opened under a clock far ahead is old enough to be resolved" {
	at_time +365d mq-append --txn wrong t <<<a
	mq-append --txn young t <<<b
	prints "" mq-txn resolve --older 10m -- sh -c 'echo commit'
	prints a mq-tail t
}
