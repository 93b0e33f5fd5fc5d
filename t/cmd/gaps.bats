#!/usr/bin/env bats
# Messages that expire behind a job that is not done.

load ../helpers

# lines FIRST LAST: each is 1000 bytes that hardly compress, after its number.
lines() {
	head -c 750k /dev/urandom | base64 -w 1000 | head -n $(($2 - $1 + 1)) |
	    paste -d ' ' <(seq "$1" "$2") -
}

numbers() {
	mq-tail "$@" | cut -d ' ' -f 1 | xargs
}

# Group w does jobs 0 to 399, in frames of 10, but 0 waits and 200 is leased.
leave_two_jobs() {
	mq-topic defaults segment-size=64k
	mq-topic create t "$@"
	lines 0 399 >input
	mq-append --batch 10 -K 1 t input
	mq-tail -g w --lease 1h -F '{receipt}\n' t >receipts
	sed -n 1p receipts | mq-ack --nack --delay 1d
	sed '1d;201d' receipts | mq-ack
}

# The frames of those two jobs, and the last.
KEPT=$(echo {0..9} {200..209} {390..399})

log_kb() {
	cat store/commitlog/* | wc -c | awk '{ print int($1 / 1024) }'
}

@test "what is done behind an unfinished job expires, by size, by age or as consumed" {
	for setting in max-size=1 max-age=1us max-age=consumed; do
		leave_two_jobs "$setting"
		assert_equal "$(mq-gc -nj 2>/dev/null | jq .expired)" 370
		assert_equal "$(mq-gc -vj 2>/dev/null | jq .expired)" 370
		assert_equal "$(numbers t)" "$KEPT"
		(($(log_kb) < 100))
		assert_equal "$(mq-gc -vj 2>/dev/null)" ""
		mq-topic delete t
	done
	prints "" mq-check
}

@test "a gap is skipped by every reader, and after a rebuild" {
	leave_two_jobs max-size=1
	mq-gc
	for pass in entries rebuilt; do
		assert_equal "$(numbers t)" "$KEPT"
		assert_equal "$(numbers -n 12 t)" "$(echo 208 209 {390..399})"
		assert_equal "$(numbers -g "$pass" --lease 1m t)" "$KEPT"
		assert_equal "$(mq-stat -j | jq 'select(.topic == "t" and .group == null) | .messages')" 30
		run -1 mq-query -k 100 t
		prints "" mq-check
		mq-index --rebuild
	done
}

@test "the unfinished jobs keep their leases, and then expire too" {
	leave_two_jobs max-size=1
	mq-gc
	sed -n 201p receipts | mq-ack --nack --delay 0
	mq-tail -g w --lease 1m -F '{offset} {attempt} {receipt}\n' t >again
	assert_equal "$(cut -d ' ' -f 1,2 again)" "200 2"
	cut -d ' ' -f 3 again | mq-ack
	assert_equal "$(mq-gc -vj 2>/dev/null | jq .expired)" 10
	assert_equal "$(numbers t)" "$(echo {0..9} {390..399})"

	mq-group delete w
	assert_equal "$(mq-gc -vj | jq .expired)" 20
	prints "" mq-tail t
}

@test "a gap takes nothing that another group has yet to read, or that fits the size" {
	leave_two_jobs max-size=105k
	mq-tail -g slow -m 100 t >/dev/null
	mq-gc
	assert_equal "$(numbers t)" "$(echo {0..9} {100..399})"
	mq-tail -g slow t >/dev/null
	for _ in 1 2; do
		mq-gc
		assert_equal "$(numbers t)" "$(echo {0..9} {200..209} {300..399})"
	done
}

@test "a replica follows the gaps, and frees their space" {
	leave_two_jobs max-size=1
	mq-replicate store replica
	mq-gc
	mq-replicate store replica
	assert_equal "$("$BATS_TEST_DIRNAME/../../examples/read-store" replica t | wc -l)" 30
	mq-gc -s "$PWD/replica"
	assert_equal "$(numbers -s "$PWD/replica" t)" "$KEPT"
	(($(cat replica/commitlog/* | wc -c) < 100000))
}

@test "a reader without a group is told of a gap that opens ahead of it" {
	leave_two_jobs max-size=1
	lines 0 699 >input
	for _ in 1 2 3 4 5 6; do mq-append --batch 100 t input; done
	mq-tail -g w --lease 1h -F '{receipt}\n' t | mq-ack
	mkfifo pipe
	mq-tail t >pipe 2>errors 3>&- &
	reader=$!
	exec {held}<pipe
	read -r -u "$held" _
	mq-gc
	cat <&"$held" >/dev/null
	wait "$reader" || (($? == 74))
	assert_regex "$(<errors)" 'missed [0-9]+ messages of t'
}

@test "a group's lag leaves out the gaps ahead of it" {
	leave_two_jobs max-size=1
	mq-gc
	mq-tail -g late -m 5 t >/dev/null
	assert_equal "$(mq-stat -j | jq 'select(.group == "late") | .lag')" 25
}
