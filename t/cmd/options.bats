#!/usr/bin/env bats
# What the programs share: usage, names, finding the store, standard files.

load ../helpers

@test "--help and --version print, and touch no store" {
	for program in $(basename -s .c "$BATS_TEST_DIRNAME"/../../cmd/mq-*); do
		"$program" --help | grep -q "^usage: $program "
		"$program" --version | grep -qxE "$program [0-9]+\.[0-9]+\.[0-9]+"
		says 75 'No space' "$program" --help >/dev/full
	done
	[[ ! -e store ]]
}

@test "every short option has a long one" {
	for program in $(basename -s .c "$BATS_TEST_DIRNAME"/../../cmd/mq-*); do
		"$program" --help
	done | grep -E '^ +-[^-]' >short
	run -1 grep -vE '^ +-., --[a-z]' short
}

@test "misuse is one line and status 64, and creates nothing" {
	while read -r -a words; do
		refuses 64 "${words[@]}" </dev/null
	done <<-'EOF'
		topic mq-append
		topic mq-tail
		list mq-topic
		--bogus mq-append t --bogus
		--comp mq-append t --comp
		-Y mq-tail -Y t
		--key.needs mq-append t -k
		no.value mq-append t --strict=yes
		only.one mq-append t -0 -w
		only.one mq-append t -j -0
		only.one mq-tail t -j -F x
		only.one mq-tail t -n 1 -o 1
		only.one mq-tail t -n 1 --since now
		needs.-g mq-tail t --at-most-once
		--peek mq-tail t -g g --at-most-once --peek
		command mq-tail t --batch 2
		--batch mq-append t --batch 0
		--flush mq-append t --flush often
		--linger mq-append t --linger 5x
		--timeout mq-append t --timeout soon
		--queue mq-append t -q -1
		NAME=VALUE mq-append t -H name
		NAME=VALUE mq-tail t -H =value
		--max mq-tail t -m 1x
		--max mq-tail t -m 99999999999999999999
		--last mq-tail t -n -1
		--offset mq-tail t -o 1.5
		--idle mq-tail t --idle -1
		--settle mq-tail t --settle=
		--until mq-tail t --until 2026-02-30
		--store mq-tail t --store=
		only.one mq-append t --delay 0 --at now
		only.one mq-append t -u a -U 1
		--unique mq-append t --unique=
		--delay mq-append t --delay -1
		--at mq-append t --at 01/02/2030
		transaction mq-append t --txn a/b
		--stuck mq-tail t --stuck 0
		needs.-g mq-tail t --lease 1s
		--lease mq-tail t -g g --lease 0
		--peek mq-tail t -g g --lease 1s --peek
		--at-most-once mq-tail t -g g --lease 1s --at-most-once
		--until mq-tail t -g g --lease 1s --until now
		mq-work mq-tail t -g g --lease 1s -- cat
		needs.--lease mq-tail t -g g --attempts 2
		--attempts mq-tail t -g g --lease 1s --attempts 0
		only.one mq-ack --nack --extend 1s
		needs.--nack mq-ack --delay 1s
		resolve mq-txn
		transaction mq-txn commit
		transaction mq-txn abort ../x
		--older mq-txn commit x --older 1s
		command mq-txn resolve
		command mq-txn list -- cat
		group mq-pipe a b -- cat
		two.topics mq-pipe -g g a -- cat
		filter mq-pipe -g g a b
		own.output mq-pipe -g g a a -- cat
		own.output mq-pipe -g g a? ab -- cat
		topic mq-pipe -g g a b? -- cat
		only.one mq-pipe -g g -0 -j a b -- cat
		frob mq-topic frob
		topic mq-topic create
		KEY=VALUE mq-topic set t
		extra mq-topic list extra
		extra mq-topic delete t extra
	EOF
	refuses 64 UTF-8 mq-append t -t $'\xff' </dev/null
	refuses 64 UTF-8 mq-append t -u $'\xff' </dev/null
	refuses 64 UTF-8 mq-append t -H $'a=\xff' </dev/null
	[[ ! -e store ]]
}

@test "a bad name is refused before anything is written" {
	for name in '' . .. .a -x a/b 'a b' a,b 'a*' 'a?' 'a[' $'a\nb' $'a\tb' \
	    $'a\x7f' $'\xff' "$(printf '%0201d' 0)" "$(printf 'é%0199d' 0)"; do
		refuses 64 topic mq-append -- "$name" <<<a
		refuses 64 topic mq-topic create -- "$name"
		refuses 64 group mq-tail -g "$name" t
		refuses 64 transaction mq-append --txn "$name" t <<<a
	done
	refuses 64 topic mq-tail ../t
	refuses 64 topic mq-tail '../*'
	[[ ! -e store ]]
}

@test "any other name is a topic, a group and a transaction of its own" {
	for name in a A a.b a-b a:b 'a\b' 'a"b' %s 日本語 "$(printf '%0200d' 0)"; do
		mq-append --txn "$name" "$name" <<<"$name"
		mq-txn commit "$name"
		prints "$name" mq-tail -g "$name" "$name"
		assert_equal "$(mq-tail -j "$name" | jq -r .topic)" "$name"
	done
}

@test "long options work, and may follow operands" {
	mq-topic create t queues=2 --store other --timeout 1m
	printf 'a\0b\0c\0' | mq-append t --store=other --null --key k --tag g \
	    --header h=v --queue 1 --compress --print-id >ids
	POSIXLY_CORRECT=1 prints b mq-tail t --store other --group g --follow \
	    --max 1 --offset 1 --queue 1 --key k --tag g --header h=v
	mq-tail t -s other --last 1 --json | mq-append u --json
	mq-tail u --whole | mq-append v --whole
	mq-tail v --null | cmp - <(printf 'c\0')
	mq-topic list --json | jq -se 'length == 2'
}

@test "the store is -s, else MQ_STORE, else under XDG_STATE_HOME or HOME" {
	export HOME=$PWD/home XDG_STATE_HOME=$PWD/state
	mq-append -s 'a b/c' t <<<option
	mq-append t <<<variable
	MQ_STORE='' mq-append t <<<state
	MQ_STORE='' XDG_STATE_HOME='' mq-append t <<<home
	prints option mq-tail -s 'a b/c/' t
	prints variable mq-tail -s store t
	prints state mq-tail -s state/mq t
	prints home mq-tail -s home/.local/state/mq t
	refuses 64 'no store' env -u MQ_STORE -u XDG_STATE_HOME -u HOME mq-tail t
}

@test "a directory that holds other files is not taken over" {
	for file in notes .hidden format run/notes commitlog/notes queues/notes; do
		rm -rf store
		install -D /dev/stdin "store/$file" <<<mine
		find store | sort >before
		run ! mq-append t <<<a
		assert_output --regexp '^mq-append: .*store'
		run ! mq-topic create t
		find store | sort | diff before -
		prints mine cat "store/$file"
	done
}

@test "an empty directory, or a link to one, becomes a store; a file does not" {
	mkdir real
	ln -s real store
	mq-append t <<<a
	prints a mq-tail -s real t
	echo mine >file
	refuses 66 'Not a directory' mq-append -s file t <<<a
	prints mine cat file
}

@test "closed standard files are errors, and never alias the store's" {
	seq 2 | mq-append t
	refuses 74 'standard input' sh -c 'exec mq-append t <&-'
	refuses 74 'standard output' sh -c 'exec mq-tail -g g t >&-'
	refuses 74 'standard output' sh -c 'exec mq-tail -f t >&-'
	refuses 74 'standard output' sh -c 'exec mq-topic list >&-'
	refuses 74 '1 message stored' sh -c 'echo 3 | mq-append -p t >&-'
	run -65 sh -c 'printf x | mq-append --strict t >&- 2>&-'
	prints "" sh -c 'echo 4 | mq-append t >&- 2>&-'
	prints "1 2 3 4" sh -c 'exec mq-tail -g g t <&- 2>&-'
	mq-check
}

# Each look at the clock moves it on a second, so that any work is long.
@test "long work shows progress on a terminal, and nowhere else" {
	local slowly="faketime -f '+0 i1,0'"

	local_store
	mq-topic defaults segment-size=1k
	seq 1000 | mq-append --flush none --batch 200 -K 1 t
	export ASAN_OPTIONS=${ASAN_OPTIONS-}:verify_asan_link_order=0 SHELL=/bin/sh
	cp -a store copy
	for command in mq-check 'mq-index --rebuild' 'mq-gc --pack-after 0'; do
		prints "" sh -c "$slowly $command -s copy"
		script -qec "$slowly $command" /dev/null >screen </dev/null
		grep -Eq "${command%% *}: [a-z]+ \[[# ]+\] [0-9]+%" screen
		[[ $(<screen) == *$'\e[K' ]]
	done
}
