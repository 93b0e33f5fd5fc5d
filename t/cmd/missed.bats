#!/usr/bin/env bats
# A reader that mq-gc overtakes is told how many messages it missed.

load ../helpers

TOTAL=24000

# More than a server reads ahead, in segments that packing can drop.
backlog() {
	mq-topic defaults segment-size=256k
	seq -f %0499.0f $TOTAL | mq-append --flush none t
}

# overtaken STATUS OPTION...: a reader of t stalls after one line, while
# $collect runs.  It then ends so, having told of all that it did not print.
overtaken() {
	local pid told

	spawn_piped mq-tail "${@:2}" t 2>errors
	pid=$!
	read -r -u 8 _
	"${collect:-expire}"
	cat <&8 >out
	ends_with "$1" $pid
	told=$(sed -nE 's/.*missed ([0-9]+) messages.*/\1/p' errors | paste -sd +)
	((told > 0))
	assert_equal $((1 + $(wc -l <out) + told)) $TOTAL
}

expire() {
	mq-gc --max-size 1M --drop-unread
}

expire_all() {
	mq-append t <<<'after the start'
	mq-gc --max-age 0
}

expire_replica() {
	expire
	mq-replicate store replica
	mq-gc -s replica
}

@test "a reader without a group goes on, and exits 74" {
	backlog
	overtaken 74
	prints "$(printf %0499d $TOTAL)" tail -n 1 out
}

@test "so does a follower, when it ends" {
	backlog
	overtaken 74 --idle 100ms
}

@test "only what it would have read counts, even if nothing is left" {
	backlog
	collect=expire_all overtaken 74
}

@test "so does a reader of a replica" {
	local_store
	backlog
	mq-replicate store replica
	collect=expire_replica overtaken 74 -s replica
}

@test "a group is told, and exits 0" {
	backlog
	overtaken 0 -g g
}

@test "a follower is told of a topic that came and expired while it was stopped" {
	local_store
	mq-append a <<<first
	spawn mq-tail -f -m 2 '*' >out 2>errors
	eventually has_lines out 1
	eventually is_waiting $!
	kill -STOP $!
	seq 3 | mq-append b
	mq-gc --max-age 0
	mq-append b <<<last
	kill -CONT $!
	ends_with 74 $!
	grep 'missed 3 messages of b, queue 0' errors
}

@test "what had expired before the start is not missed" {
	seq 5 | mq-append t
	mq-gc --max-age 0
	mq-append t <<<6
	for start in -o2 -n9 --since=@0 -q0; do
		prints 6 mq-tail $start t
	done
}

# page QUERY: read t over HTTP, keeping the reply's token and count of missed.
page() {
	curl -q -sS --noproxy '*' -D head "$url/topics/t/messages?wait=0&$1" | jq -r .body
	token=$(sed -nE 's/^mq-after: (.*)\r/\1/ip' head)
	missed=$(sed -nE 's/^mq-missed: (.*)\r/\1/ip' head)
}

@test "a reader that resumes from a bookmark is told what expired after it" {
	mq-topic create t queues=3
	for i in 1 2 3 4 5 6 7; do
		mq-append -q $((i % 3)) t <<<$i
	done
	spawn mq-http -l 127.0.0.1:0 2>log
	eventually grep -q listening log
	url=http://$(grep -om 1 '127.0.0.1:[0-9]*' log)
	prints "1 2" page max=2
	mq-gc --max-age 0
	mq-append t <<<8
	prints 8 page "after=$token"
	assert_equal "$missed" 5

	mq-gc --max-age 0
	mq-append t <<<9
	prints 9 page "after=$token"
	assert_equal "$missed" ""
}

@test "a remote reader is told what expired while its link was down" {
	local_store
	seq 3 | mq-append t
	spawn_piped mq-tail -s 'exec:exec mq-serve --stdio -s store' -f -m 4 t 2>errors
	takes 1 2 3
	kill -STOP $!
	kill -KILL "$(children_of $! mq-serve)"
	seq 4 8 | mq-append t
	mq-gc --max-age 0
	mq-append t <<<9
	kill -CONT $!
	takes 9
	ends_with 74 $!
	grep 'lacks 5 messages' errors
}
