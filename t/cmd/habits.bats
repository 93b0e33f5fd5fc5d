#!/usr/bin/env bats
# Options typed as for tail, kcat, curl and journalctl: understood, or refused
# before anything is stored or committed.

load ../helpers

# all_refused: each line of input is a regex for the error, and a command.
# shellcheck disable=SC2120 # the eval sets its arguments
all_refused() {
	local regex command

	while read -r regex command; do
		eval "set -- $command"
		refuses 64 "$regex" "$@" </dev/null || return
	done
}

@test "a reader's habit is refused with what to type, and commits nothing" {
	seq 3 | mq-append t
	all_refused <<-'EOF'
		give.-o mq-tail -g g -n +2 t
		-n.N mq-tail -g g -5 t
		-n.N mq-tail -g g -o -5 t
		without.-o mq-tail -g g -o Beginning t
		-j.prints mq-tail -g g -o json t
		-m.N mq-tail -g g -c 1 t
		-F mq-tail -g g -f '%k:%s\n' t
		-f.follows mq-tail -g g -F orders t
		-j.prints mq-tail -g g --format json t
		no.field mq-tail -g g -F '%s\n' t
		\{body\} mq-tail -g g -F '${body}\n' t
		\{body\} mq-tail -g g -F '{{.body}}' t
		--format=-j mq-tail -g g -F -j t
		--key=--json mq-tail -g g -k --json t
		--tag=-fn5 mq-tail -g g -t -fn5 t
		--group mq-tail -group g t
		--json mq-tail -g g -json t
		without.an.option mq-tail -g g -topic t
		-t.a mq-tail -g g -t=a t
		twice mq-tail -g g -k a -k b t
		twice mq-tail -g g -q 0 -q 1 t
		twice mq-tail -g h -g g t
		second.value mq-tail -g g -H a=1 -H a=2 t
		operator mq-tail -g g -H 'a!=1' t
		one.= mq-tail -g g -H a==1 t
		commas mq-tail -g g -t 'a || b' t
		patterns mq-tail -g g -t '*' t
		blank mq-tail -g g -t 'a ' t
		ago mq-tail -g g --since 1h t
		-P.N mq-work -g g -j 4 t -- true
	EOF
	lags g t 3
}

@test "a writer's habit is refused with what to type, and stores nothing" {
	echo a >rows.csv
	all_refused <<-'EOF'
		is.a.file mq-append -t orders rows.csv
		--tag mq-append -tag paid t
		-d.':' mq-append -K: t
		from.1 mq-append -K 0 t
		after.the.topic mq-append -d @rows.csv t
		itself mq-append -d TAB -K 1 t
		-0 mq-append -d '\0' t
		no.value mq-append -z gzip t
		echo.TEXT mq-append -m hello t
		one.tag mq-append -t a,b t
		one.tag mq-append -t a -t b t
		twice mq-append -K 1 -K 2 t
		ambiguous mq-append -H Cookie:a=b t
		blank mq-append -H 'a = b' t
		--delay mq-append --at 1h t
		--at mq-append --delay 10:00 t
		--at mq-append --delay 'tomorrow 9am' t
	EOF
	refuses 66 'echo TEXT' mq-append t hello
	[[ ! -e store ]]
	printf 'a\0b\0' | refuses 65 '-0 reads.*0 messages' mq-append -z t
}

@test "the value of another option is not taken for a habit" {
	echo a | mq-append -zt gzip fresh
	prints gzip mq-tail -m 1 -fF '{tag}\n' fresh
	prints a mq-tail -m 1 -f -F'{body}\n' fresh
	prints a mq-tail -m 1 -f --format='{body}\n' fresh
	prints "" mq-work -g w --coprocess -jP 4 fresh -- sed -u 's/.*/ok/'
}

@test "a habit with one meaning has that meaning" {
	mq-append -t paid -H 'Content-Type: text/plain; charset=utf-8' -H Accept:all t <<<1
	mq-append -t sent -k -x --flush none --flush SYNC --key=-x t <<<2
	prints "1 2" mq-tail -t ' paid , sent' t
	prints 1 mq-tail -H 'Content-Type=text/plain; charset=utf-8' -H 'Accept: all' t
	prints 2 mq-tail -k -x --since -1h --until 'in 1h' -F '{BODY}\n' t
	mq-append --at +1h --txn x t <<<3
	mq-txn COMMIT x
	holds t 2
}

@test "a filter can name whatever an envelope can store" {
	mq-append -j t <<-'EOF'
		{"body":"1","tag":"a,b","headers":{"x=y:":" 1"}}
		{"body":"2","tag":" a ","headers":{" x":"=2"}}
		{"body":"3","tag":"*|\\\u0000","key_base64":"AAE="}
		{"body":"4","tag":"dom\\user"}
	EOF
	mq-append -t 'a\,b' -H 'x\=y\:= 1' t <<<5
	prints "1 2 5" mq-tail -t 'a\,b, \ a\ ' t
	prints "3 4" mq-tail -t '\*\|\\\0,dom\user' t
	prints "1 5" mq-tail -H 'x\=y\:= 1' t
	prints 2 mq-tail -H '\ x: =2' t
	prints 3 mq-query --key-base64 AAE= t
	refuses 64 base64 mq-query --key-base64 '*' t
}

@test "a template with no field counts messages, but never for a group that commits" {
	seq 2 | mq-append t
	prints ". ." mq-tail -g g --peek -F '.\n' t
	refuses 64 --peek mq-tail -g g -F '.\n' t
	refuses 64 --peek mq-tail -g g --lease 1m -F '' t
	refuses 64 '%s is not replaced' mq-tail -g g -F '{key} %s\n' t
	lags g t 2
}
