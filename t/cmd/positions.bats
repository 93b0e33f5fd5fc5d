#!/usr/bin/env bats
# Where mq-tail starts and stops: counts, offsets, times, and bad clocks.

load ../helpers

export TZ=UTC

# stored_at TIME WORD...: append the words to t, with the clock at TIME.
stored_at() {
	printf '%s\n' "${@:2}" | at_time "$1" mq-append t
}

three_days() {
	stored_at '2020-03-01 10:00:00' a b
	stored_at '2020-03-02 10:00:00' c
	stored_at '2020-03-03 10:00:00' d e
}

@test "-m, -n and -o, within batches and across them" {
	seq 0 9 | mq-append --batch 4 t
	prints "" mq-tail -m 0 t
	prints "0 1 2 3 4" mq-tail -m 5 t
	prints "" mq-tail -n 0 t
	prints "7 8 9" mq-tail -n 3 t
	prints "$(echo {0..9})" mq-tail -n 11 -m 11 t
	prints "7 8" mq-tail -n 3 -m 2 t
	prints "3 4" mq-tail -o 3 -m 2 t
	prints "8 9" mq-tail -o 8 t
	prints "" mq-tail -o 10 t
	prints "" mq-tail -o 9223372036854775807 t
}

@test "-n counts over all topics and queues, and -o needs one queue" {
	mq-topic create a queues=2
	seq 1 2 | mq-append -q 1 a
	seq 3 4 | mq-append b
	seq 5 6 | mq-append -q 0 a
	prints "4 5 6" mq-tail -n 3 a b
	prints "2 5 6" mq-tail -n 3 a
	prints 2 mq-tail -n 1 -q 1 a
	refuses 64 'add -q' mq-tail -o 1 a
	prints 2 mq-tail -o 1 -q 1 a
}

@test "-n 0 starts a new group at the end of one message or a million" {
	for count in 1 1000000; do
		seq "$count" | mq-append "t$count"
		prints "" mq-tail -g g -n 0 "t$count"
		mq-append "t$count" <<<new
		prints new mq-tail -g g "t$count"
	done
}

@test "--since and --until both include their own instant" {
	three_days
	prints "c d e" mq-tail --since 2020-03-02T10:00:00Z t
	prints "d e" mq-tail --since 2020-03-02T10:00:00.000001Z t
	prints "a b c" mq-tail --until 2020-03-02T10:00:00Z t
	prints "a b" mq-tail --until 2020-03-02T09:59:59.999999Z t
	prints c mq-tail --since 2020-03-02 --until 2020-03-03 t
	prints "" mq-tail --since 2020-03-04 t
	prints "" mq-tail --until 2020-03-01 t
	prints "b c" mq-tail -n 2 --until 2020-03-03 t
}

@test "a time may be written in any of its forms" {
	three_days
	for time in '2020-03-02 10:00' 2020-03-02T12:00:00+02:00 @1583143199.5 \
	    yesterday '26h ago'; do
		prints "c d e" at_time '2020-03-03 12:00:00' mq-tail --since "$time" t
	done
	prints "d e" at_time '2020-03-03 12:00:00' mq-tail --since today t
	prints "" mq-tail --since now t
	TZ=JST-9 prints "c d e" mq-tail --since '2020-03-02 19:00' t
	refuses 64 ambiguous mq-tail --since 01/02/2026 t
}

@test "a printed time finds its message under any zone" {
	for word in a b c; do
		mq-append t <<<"$word"
	done
	time=$(TZ=NPT-5:45 mq-tail -o 1 -m 1 -j t | jq -r .time)
	for zone in UTC PST8 LINT-14; do
		TZ=$zone prints b mq-tail --since "$time" --until "$time" t
	done
}

@test "--since starts at the first of a thousand messages with one time" {
	stored_at '2020-03-01 09:00:00' before
	seq 1000 | at_time '2020-03-01 10:00:00' mq-append --batch 3 t
	mq-tail --since '2020-03-01 10:00' t | cmp - <(seq 1000)
}

@test "a clock stepped back hides nothing from --since" {
	stored_at '2020-03-01 09:00:00' before
	seq 1000 | at_time '2020-03-01 10:00:00' mq-append --batch 100 t
	seq 1001 2000 | at_time '2020-03-01 09:59:58' mq-append --batch 9 t
	mq-tail --since '2020-03-01 10:00' t | cmp - <(seq 2000)
	mq-tail -F '{time}\n' t | sort -c
	seq 2001 3000 | at_time '2020-03-01 09:30:00' mq-append --batch 9 t
	mq-tail --since '2020-03-01 10:00' -m 2000 t | cmp - <(seq 2000)
}

# wrong_clock TIME: one write at TIME, amid good ones, spoils no later seek.
wrong_clock() {
	stored_at '2020-03-01 10:00:00' a
	stored_at '2020-03-02 10:00:00' b
	stored_at "$1" odd
	stored_at '2020-03-03 10:00:00' c
	stored_at '2020-03-04 10:00:00' d
	stored_at '2020-03-05 10:00:00' e
	for _ in 'as written' 'as rebuilt'; do
		prints "b odd c d e" mq-tail --since 2020-03-02 t
		prints "d e" mq-tail --since 2020-03-04 t
		prints d mq-tail --since 2020-03-04 --until 2020-03-05 t
		prints "a b odd c" mq-tail --until 2020-03-04 t
		assert_regex "$(mq-tail -n 1 -F '{time}' t)" ^2020-03-05T10
		mq-index --rebuild
	done
}

@test "one write from the far future spoils no seek" {
	wrong_clock '2099-01-01 00:00:00'
}

@test "one write from the far past spoils no seek" {
	wrong_clock '1971-01-01 00:00:00'
}

@test "a group that has a cursor ignores a start, and says so" {
	seq 5 | mq-append t
	prints 2 mq-tail -g g -o 1 -m 1 t
	for start in --last=0 --offset=0 --since=now; do
		says 0 'group g .*ignored' mq-tail -g g "$start" -m 1 t >>out
	done
	prints "3 4 5" cat out
}

@test "a group stopped by --until resumes with the next message" {
	three_days
	prints c mq-tail -g g --since 2020-03-02 --until 2020-03-03 t
	prints "d e" mq-tail -g g t
}

@test "a new group's -o past the end skips no more than is there" {
	seq 3 | mq-append t
	prints "" mq-tail -g g -o 100 t
	mq-append t <<<4
	prints 4 mq-tail -g g t
}
