#!/usr/bin/env bats
# A group's filter is stored with its cursors, and holds later members to it.

load ../helpers

# orders [TOPIC]: five messages, of which 2 and 4 are paid.
orders() {
	printf '%s\n' '1 new' '2 paid' '3 sent' '4 paid' '5 new' |
	    mq-append -K 1 -T 2 "${1:-t}"
}

keys() {
	mq-tail -F '{key}\n' "$@"
}

filters() {
	mq-group list -j | jq -r '.filter // "none"' | tr ' ' _
}

# follow_advice: run the seek that the last refusal named.
follow_advice() {
	local words

	read -ra words < <(sed 's/.*, run mq-group //' "$BATS_TEST_TMPDIR/.says")
	mq-group "${words[@]}"
}

@test "another filter or none is refused, and the advice gets the messages" {
	orders
	prints "2 4" keys -g g -t paid t
	mq-check --dump >before
	for other in '-t new' '-t paid,new' '-t paid -k 2' '-t paid -H a=1' '-n 0'; do
		# shellcheck disable=SC2086 # several words
		refuses 78 '\(-t paid\) passed over 3 messages;.* seek g t earliest$' keys -g g $other t
	done
	refuses 78 'passed over 3' mq-work -g g t -- true
	refuses 78 'passed over 3' mq-tail -g g --lease 1m t
	mq-topic create out
	refuses 78 'passed over 3' mq-pipe -g g t out -- cat
	mq-topic delete out
	diff <(grep cursors before) <(mq-check --dump | grep cursors)
	follow_advice
	prints "1 5" keys -g g -t new t
}

@test "the order and repetition of terms do not matter, and a peek is free" {
	orders
	prints "" keys -g g -t paid,new -H a=1 -H b=2 t
	prints "" keys -g g -H b=2 -t new -H a=1 -t paid,new t
	orders
	prints "1 2 3 4 5" keys -g g --peek t
	prints 3 keys -g g --peek -t sent t
	prints -t_new,paid_-H_a=1_-H_b=2 filters
}

@test "a group without a filter takes the first that is given, from there on" {
	orders
	prints "1 2" keys -g g -m 2 t
	prints none filters
	prints 4 keys -g g -t paid t
	refuses 78 'passed over 2 messages;.* seek g t 2$' keys -g g t
	follow_advice
	prints "3 4 5" keys -g g t
}

@test "a filter is stored on joining, and current clears it without moving" {
	orders
	prints "" keys -g g -k 9 -n 0 t
	refuses 78 'passed over 0 messages;.* seek g t current$' keys -g g t
	mq-append -k 6 t <<<6
	follow_advice
	prints 6 keys -g g t
}

@test "leases and their settlements keep the filter" {
	orders
	mq-tail -g g -t paid --lease 1h -F '{receipt}\n' t >receipts
	refuses 78 'passed over 3 messages' mq-work -g g -t new t -- true
	mq-ack <receipts
	refuses 78 'passed over 3 messages' mq-work -g g t -- true
	orders
	prints "" mq-work -g g -t paid t -- true
	refuses 78 'passed over 6 messages' mq-work -g g t -- true
}

@test "each queue of each topic has the filter, until it is sought or deleted" {
	mq-topic create a queues=3
	orders a && orders b && orders c
	mq-tail -g g -t paid '[ab]' >/dev/null
	refuses 78 'passed over 6 messages;.* seek g a earliest, and the same for b$' keys -g g '*'
	prints "1 5" keys -g g -t new c
	prints "-t_paid -t_paid -t_new" filters
	mq-group seek -q 0 g a earliest
	refuses 78 'stored filter' keys -g g a
	mq-group seek g a earliest
	prints "none -t_paid -t_new" filters
	mq-topic delete b
	orders b
	prints "1 2 3 4 5" keys -g g b
	mq-group delete g
	prints "1 2 3 4 5" keys -g g c
}

@test "queues where the filter began at different offsets are counted apart" {
	mq-topic create t queues=2
	seq 4 | mq-append -q 0 t
	seq 4 | mq-append -q 1 t
	mq-group seek -q 0 g t 1
	mq-group seek -q 1 g t 3
	prints "" mq-tail -g g -t none t
	refuses 78 'passed over 4 messages' mq-tail -g g t
	refuses 78 'passed over 1 message;.* seek -q 1 g t 3$' mq-tail -g g -q 1 t
}

@test "a running member is named, and a glob is refused for any one of its topics" {
	orders a
	spawn mq-tail -f -g g '*' >out 2>errors
	eventually has_lines out 5
	refuses 78 'process .* different tag' keys -g g -t paid a
	kill $! && wait $! || true
	orders b
	prints "2 4" keys -g g -t paid b
	refuses 78 'passed over 3 messages;.* seek g b earliest$' mq-tail -f -g g '*'
}

@test "the filter outlasts packing, a rebuild and a failover" {
	local_store
	mq-topic defaults segment-size=1k
	orders
	prints "2 4" keys -g g -t paid t
	seq 1000 | mq-append --batch 100 filler
	mq-gc --pack-after 0
	compgen -G 'store/commitlog/*00.zst'
	rm -r store/{run,state,queues}
	refuses 78 'passed over 3 messages' keys -g g t
	prints "" mq-check
	mq-replicate store replica
	MQ_STORE=replica prints -t_paid filters
	refuses 78 'passed over 3 messages' keys -s replica -g g t
	mq-replicate --promote replica
	refuses 78 'passed over 3 messages' keys -s replica -g g t
}

@test "a filter is shown as safe text, and has a limit" {
	orders
	mq-tail -g g -k $'it\'s \e[2J' t
	prints "-k 'it'\\''s \\033[2J'" jq -r .filter <(mq-group show -j g)
	mq-tail -g long -k "$(printf 'é%.0s' {1..1990})" t
	mq-group show -j long | jq -e '.filter | test("^-k é+\\.\\.\\.$")'
	refuses 78 'passed over 5 messages' mq-tail -g long t
	refuses 64 'at most 4000' mq-tail -g longer -k "$(printf %04000d 0)" t
}
