#!/usr/bin/env bats
# mq-pipe: a filter's output and the cursor move together, or not at all.
# shellcheck disable=SC2016 # the filters expand their own variables

load ../helpers

setup() {
	fresh_store
	seq 5 | mq-append a
}

@test "each message goes through once" {
	prints "" mq-pipe -g g a b -- sed 's/^/x/'
	prints "" mq-pipe -g g a b -- touch ran
	mq-append a <<<6
	prints "" mq-pipe -g g a b -- sed 's/^/y/'
	prints "x1 x2 x3 x4 x5 y6" mq-tail b
	[[ ! -e ran ]]
}

@test "no output still moves the cursor" {
	prints "" mq-pipe -g g a b -- sed d
	lags g a 0
	prints "" mq-tail b
}

@test "an empty line is a message, and so is a last one with no newline" {
	mq-pipe -g g --batch 3 a b -- sh -c 'echo; tr -d "\n"'
	prints "<> <123> <> <45>" mq-tail -F '<{body}>\n' b
}

@test "a filter that fails stores and commits nothing, and gives its status" {
	run -3 mq-pipe -g g a b -- sh -c 'cat; seq 1000000; exit 3'
	run -137 mq-pipe -g g a b -- sh -c 'cat; kill -9 $$'
	run -4 mq-pipe -g g a b -- sh -c 'exec <&- >&-; exit 4'
	refuses 66 'run nothing: No such file' mq-pipe -g g a b -- nothing
	prints "" mq-tail b
	lags g a 5
}

@test "a batch that fails is the last, and those before it stand" {
	run -9 mq-pipe -g g --batch 2 a b -- gawk '{ print } /4/ { s = 9 } END { exit s }'
	prints "1 2" mq-tail b
	mq-pipe -g g --batch 2 a b -- paste -sd,
	prints "1 2 3,4 5" mq-tail b
}

@test "output that cannot be stored fails its batch, and names the line" {
	mq-topic create b max-message=1k
	refuses 65 'output of sh, line 6: .*max-message' \
	    mq-pipe -g g a b -- sh -c 'cat; exec cat /dev/zero'
	refuses 65 'output of sh, line 6: .*max-message' \
	    mq-pipe -g g a b -- sh -c 'cat; printf "%2000s\n"'
	refuses 65 'output of jq, line 1' mq-pipe -g g -j a b -- jq .body
	prints "" mq-tail b
	lags g a 5
}

@test "a filter may stream, or read everything first, or write everything first" {
	seq 6 500000 | mq-append a
	mq-pipe -g streams a b -- cat
	mq-tail b | cmp - <(seq 500000)
	mq-pipe -g slurps a c -- tac
	mq-tail c | cmp - <(seq 500000 -1 1)
	mq-pipe -g spews a d -- sh -c 'seq 499999; wc -l'
	mq-tail d | cmp - <(seq 500000)
	mq-pipe -g closes a e -- sh -c 'exec wc -l >count'
	prints 500000 cat count
}

@test "a filter that exits 0 without reading its batch stores nothing" {
	refuses 65 'true did not read all of its input' mq-pipe -g g a b -- true
	refuses 65 'did not read' mq-pipe -g g a b -- sh -c 'read -r _; exec <&-; seq 100000'
	seq 6 900000 | mq-append a
	refuses 65 'did not read' mq-pipe -g g a b -- head -n 1
	lags g a 900000
	prints "" mq-pipe -g g --batch 400000 a b -- sh -c 'head -n 1; cat >/dev/null'
	prints "1 400001 800001" mq-tail b
}

@test "output far larger than the input takes bounded memory" {
	within_memory 40000 mq-pipe -g g --flush none a b -- \
	    sh -c 'cat >/dev/null; yes "$(printf %0999d 0)" | head -n 100000'
	holds b 100000
}

@test "-0 and -j apply to both sides" {
	printf 'b\nb\0a\na\0' | mq-append -0 -k key -t tag -H h=v nuls
	mq-pipe -g g -0 nuls sorted -- sort -z
	mq-tail -0 sorted | cmp - <(printf 'a\na\0b\nb\0')
	mq-pipe -g h -j nuls sizes -- jq -c '.body |= (length | tostring)'
	prints "key:tag:v:3 key:tag:v:3" mq-tail -F '{key}:{tag}:{header.h}:{body}\n' sizes
}

@test "the output can be given keys, tags and headers" {
	says 0 '1 message stored without a key' \
	    mq-pipe -g g -z -d , -K 2 -t tag -H h=v a b -- sed -n '1,2s/.*/x,&/p; 3p'
	prints "1:tag:v 2:tag:v :tag:v" mq-tail -F '{key}:{tag}:{header.h}\n' b
}

@test "a glob reads several topics into one" {
	mq-append a2 <<<6
	mq-pipe -g g 'a*' b -- paste -sd,
	prints 1,2,3,4,5,6 mq-tail b
}

@test "with -f it waits for the store, and for each arrival" {
	refuses 66 store mq-pipe -s none -g g a b -- cat
	store_in new
	spawn mq-pipe -g g -f a b -- sed 's/^/x/'
	for n in 1 2; do
		mq-append a <<<$n
		eventually holds b $n
	done
	kill $!
	ends_with 143 $!
	prints "" mq-pipe -g g --idle 20ms a b -- cat
	prints "x1 x2" mq-tail b
}

@test "a signal lets the running batch finish, and starts no other" {
	mkfifo go
	spawn mq-pipe -g g --batch 2 a b -- sh -c 'cat; [ ! -p go ] || cat go'
	exec 7>go
	rm go
	kill $!
	seq 3 100000 >&7
	exec 7>&-
	ends_with 143 $!
	mq-tail b | cmp - <(seq 100000)
	lags g a 3
}

@test "nothing shows while the filter runs, nor after a kill" {
	mkfifo go
	spawn mq-pipe -g g a b -- sh -c 'cat; seq 1000000; cat go'
	exec 7>go
	prints "" mq-tail b
	kill -KILL $!
	ends_with 137 $!
	exec 7>&-
	mq-pipe -g g a b -- cat
	prints "1 2 3 4 5" mq-tail b
	mq-check
}

@test "killed again and again, it still stores each line once" {
	seq 6 3000 | mq-append a
	for n in 200 700 1300 2100; do
		spawn mq-pipe -g g -f --batch 20 a b -- cat
		eventually sh -c '[ "$(mq-tail b | wc -l)" -ge $0 ]' $n
		kill -KILL $!
		ends_with 137 $!
	done
	# A filter that was just being started holds the queue until its exec.
	eventually prints "" mq-pipe -g g a b -- cat
	mq-tail b | cmp - <(seq 3000)
}

@test "a frozen member loses its queue, and its output is not stored" {
	mkfifo go
	spawn mq-pipe -g g --stuck 1s a b -- sh -c 'cat; cat go'
	frozen=$!
	exec 7>go
	kill -STOP $frozen
	spawn mq-pipe -g g -f a b -- sed 's/^/x/'
	eventually holds b 5
	kill -CONT $frozen
	exec 7>&-
	ends_with 75 $frozen
	prints "x1 x2 x3 x4 x5" mq-tail b
}

# settings TOPIC: those that can be inherited, each with where it is from.
settings() {
	mq-topic show "$1" | gawk '$1 ~ /^(queues|max-age|max-size|unread)$/ { print $2 ":" $3 }'
}

@test "a new output topic is like the input, and one that exists is left alone" {
	mq-topic create in queues=4 max-age=forever max-size=1G unread=drop
	mq-pipe -g g in out -- cat
	prints "4:topic forever:topic 1G:topic drop:topic" settings out
	mq-pipe -g g in a -- cat
	prints "1:topic 7d:built-in unlimited:built-in keep:built-in" settings a
	mq-topic defaults auto-create=no
	refuses 66 auto-create mq-pipe -g g in other -- cat
}

@test "the output of a glob keeps as much as any input, also one that comes later" {
	mq-topic create x1 queues=2 max-age=30d max-size=1G unread=drop
	mq-topic create x2 queues=3 max-age=consumed
	mq-pipe -g g 'x*' out -- cat
	prints "3:topic 30d:topic unlimited:built-in keep:built-in" settings out
	spawn mq-pipe -g g -f late out2 -- cat 2>err
	eventually has_lines err 1
	mq-topic create late queues=5
	mq-append -q 4 late <<<m
	eventually holds out2 1
	prints 4 mq-tail -F '{queue}\n' out2
}

@test "output without keys goes to the queue of its input, in order" {
	mq-topic create in queues=20
	mq-topic create few queues=3
	for from in 1 201 401; do
		seq $from $((from + 199)) | mq-append -K 1 in
	done
	mq-pipe -g lines in lines -- cat
	mq-pipe -g batches --batch 7 in batches -- cat
	mq-pipe -g json -j in json -- jq -cn 'inputs | del(.key)'
	mq-pipe -g few in few -- cat
	placed() {
		mq-tail -F '{queue} {body}\n' "$1" | sort -s -n -k 1,1
	}
	for topic in lines batches json; do
		cmp <(placed in) <(placed $topic)
		lags $topic in 0
	done
	cmp <(placed in | gawk '{ print $1 % 3, $2 }' | sort) <(placed few | sort)
}

@test "in one batch, keys from the output choose queues and the rest keep their own" {
	mq-topic create in queues=4
	mq-topic create keyed queues=4
	seq 40 | mq-append -q 2 -k old -t old in
	seq -f '%g t' 2 2 40 | mq-append -K 1 keyed
	says 0 '20 messages stored without a key' \
	    mq-pipe -g g -K 1 -T 2 in out -- gawk '{ print $1 % 2 ? "" : $1 " t" }'
	cmp <(mq-tail -F '{queue} {key}\n' keyed | sort) <(mq-tail -t t -F '{queue} {key}\n' out | sort)
	assert_equal "$(mq-tail -q 2 out | grep -cx '')" 20
}

@test "when one queue's run fails, the others stand and nothing is stored twice" {
	mq-topic create in queues=3
	seq 30 | mq-append -K 1 in
	last=$(mq-tail -q 2 -m 1 in)
	run -9 mq-pipe -g g in out -- gawk -v n="$last" '{ print } $1 == n { s = 9 } END { exit s }'
	prints "" mq-tail -q 2 out
	mq-pipe -g g in out -- cat
	mq-tail out | sort -n | cmp - <(seq 30)
}

@test "a body that holds the separator is refused, and those before it stand" {
	printf 'x\ny' | mq-append -w a
	refuses 65 'a, queue 0, offset 5: the body holds a newline, which needs -0 or -j' \
	    mq-pipe -g g a b -- cat
	holds b 5
	printf 'x\0y' | mq-append -w a
	refuses 65 'offset 6: the body holds a NUL' mq-pipe -g g -0 a b -- cat
	mq-pipe -g g -j a b -- cat
	cmp <(mq-tail -F '<{body}>' a) <(mq-tail -F '<{body}>' b)
}

@test "messages that another group redrove are passed over" {
	mq-topic set a queues=2
	run -1 mq-work -g other --attempts 1 a -- false
	mq-group redrive other >/dev/null
	mq-append -q 0 a <<<6
	mq-pipe -g g a b -- cat
	prints "1 2 3 4 5 6" mq-tail b
	lags g a 0
}

@test "a misspelt or quoted filter creates nothing" {
	refuses 66 'run caat' mq-pipe -g g a b -- caat
	refuses 64 'sh -c' mq-pipe -g g a b -- 'sort | uniq'
	refuses 66 'no such topic' mq-tail b
}

@test "the output topic inherits also for a user who may not set topics" {
	local_store
	mq-topic create in queues=2 max-age=forever
	mq-append -q 1 in <<<m
	mq-user add access writer 'read=in,group/g' 'write=out' >credentials
	spawn mq-serve --access access -l tcp://127.0.0.1:0 2>log
	eventually grep -qs 'listening on tcp:' log
	MQ_CREDENTIALS=credentials mq-pipe -s "$(sed -n 's/.*listening on //p' log)" -g g in out -- cat
	prints "2:topic forever:topic unlimited:built-in keep:built-in" settings out
	prints m mq-tail -q 1 out
}
