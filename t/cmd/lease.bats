#!/usr/bin/env bats
# mq-tail --lease and mq-ack.

load ../helpers

FORM='{receipt} {body}:{attempt}\n'

setup() {
	fresh_store
	seq 3 | mq-append t
	clock=+0
}

# takes_leases WORDS OPTION...: at $clock, an hour's leases on t are for these
# bodies and attempts.  Their receipts are added to "leased".
takes_leases() {
	at_time "$clock" mq-tail -g g --lease 1h -F "$FORM" "${@:2}" t >out || return
	cat out >>leased
	prints "$1" cut -d ' ' -f 2 out
}

# receipt BODY:ATTEMPT...
receipt() {
	local name

	for name; do
		grep " $name\$" leased | cut -d ' ' -f 1
	done
}

# figures FIELDS: of group g in its one queue.
figures() {
	mq-group -j show g | jq -r "[$1] | map(tostring) | join(\":\")"
}

figures_are() {
	[[ $(figures "$1" 2>/dev/null) == "$2" ]]
}

@test "-m leases exactly so many, which no other member then gets" {
	takes_leases "" -m 0
	takes_leases "1:1 2:1" -m 2
	prints 2 figures .leases
	takes_leases 3:1
	takes_leases ""
	prints "1 2 3" mq-tail -g other t
}

@test "acknowledged in any order, the cursor passes only what is all done" {
	takes_leases "1:1 2:1 3:1"
	prints "" mq-ack "$(receipt 3:1)"
	prints 0 figures .cursor
	prints "" mq-ack "$(receipt 1:1)"
	prints 1 figures .cursor
	clock=+2h takes_leases 2:2
	receipt 2:2 | at_time +2h mq-ack
	prints 3:0:0 figures '.cursor, .lag, .leases'
	clock=+9h takes_leases ""
}

@test "a lease that runs out is offered again, counted, and its receipt is stale" {
	takes_leases 1:1 -m 1
	clock=+59m takes_leases 2:1 -m 1
	refuses 65 'operand 1: stale' at_time +61m mq-ack "$(receipt 1:1)"
	clock=+61m takes_leases "1:2 3:1"
	refuses 65 stale mq-ack "$(receipt 1:1)"
	mq-ack "$(receipt 1:2)"
	refuses 65 stale mq-ack "$(receipt 1:2)"
}

@test "--extend moves the end of a lease, and keeps its receipt good" {
	takes_leases "1:1 2:1 3:1"
	receipt 1:1 2:1 | prints "" mq-ack --extend 3h
	clock=+2h takes_leases 3:2
	at_time +2h mq-ack "$(receipt 1:1)" "$(receipt 3:2)"
	clock=+4h takes_leases 2:2
}

@test "--nack offers it again, at once or after --delay, to this group only" {
	takes_leases "1:1 2:1 3:1"
	mq-ack "$(receipt 3:1)"
	prints "" mq-ack --nack --delay 10m "$(receipt 1:1)"
	prints "" mq-ack --nack --delay 0 "$(receipt 2:1)"
	takes_leases 2:2
	clock=+9m takes_leases ""
	clock=+11m takes_leases 1:2
	prints "1 2 3" mq-tail -g other t
}

@test "refused at its last attempt, a message is a dead letter with its origin" {
	id=$(mq-append -p -k key -t tag -H a=b t <<<bad)
	takes_leases bad:1 --attempts 2 -o 3
	mq-ack --nack --delay 0 "$(receipt bad:1)"
	takes_leases bad:2 --attempts 2
	refuses 0 '1 message .* dead letter' mq-ack --nack "$(receipt bad:2)"
	takes_leases ""
	prints 4:1 figures '.cursor, .dead'
	mq-tail -j g.dead | jq -e --arg id "$id" '[.body, .key, .tag, .headers] ==
	    ["bad", "key", "tag", {a: "b", "mq-origin-topic": "t", "mq-origin-queue": "0",
	    "mq-origin-offset": "3", "mq-origin-id": $id, "mq-attempts": "2",
	    "mq-error": "refused with mq-ack --nack"}]'
}

@test "after five leases have run out, a message is a dead letter" {
	for n in 1 2 3 4 5; do
		clock=+$((2 * n))h takes_leases "1:$n 2:$n 3:$n"
	done
	refuses 0 '3 messages .* g.dead' at_time +12h mq-tail -g g --lease 1h -j t
	prints "1:5 2:5 3:5" mq-tail -F '{body}:{header.mq-attempts}\n' g.dead
}

@test "leases, retries and what is done survive gc and a rebuild" {
	takes_leases "1:1 2:1 3:1"
	mq-ack "$(receipt 2:1)"
	mq-ack --nack --delay 30m "$(receipt 3:1)"
	mq-topic defaults segment-size=1M
	seq 500000 | mq-append filler
	at_time +10m mq-gc --max-age 1m
	mq-index --rebuild
	clock=+10m takes_leases ""
	mq-ack "$(receipt 1:1)"
	clock=+2h takes_leases 3:2
	mq-check
}

@test "envelopes have attempt and receipt, large ones too, and can be stored" {
	head -c 2M /dev/urandom | mq-append -w t
	mq-tail -g g --lease 1h -j t >leased
	prints "1 1 1 1" jq .attempt leased
	mq-append -j copy <leased
	cmp <(mq-tail -w t) <(mq-tail -w copy)
	jq .receipt leased | mq-ack
	prints 4 figures .cursor
	mq-tail -j t | jq -se 'all(has("attempt") or has("receipt") | not)'
	prints : mq-tail -m 1 -F '{attempt}:{receipt}\n' t
}

@test "an output without receipts gets one notice" {
	says 0 'no receipts' mq-tail -g g --lease 1h t >out
	prints "1 2 3" cat out
	says 0 'no receipts' mq-tail -g h --lease 1h -F '{attempt}\n' t >out
}

@test "several members share one queue, and each message goes to one" {
	local pids=() pid

	seq 4 30000 | mq-append t
	for member in a b c; do
		spawn mq-tail -g g --lease 1h -F '{receipt} {body}\n' t >$member
		pids+=($!)
	done
	for pid in "${pids[@]}"; do
		ends_with 0 "$pid"
	done
	cut -d ' ' -f 2 a b c | sort -n | cmp - <(seq 30000)
	cut -d ' ' -f 1 a b c | shuf | mq-ack
	prints 30000:0 figures '.cursor, .leases'
}

@test "nothing more is leased until the pipe is read, and unread is given back" {
	spawn_piped mq-tail -g g --lease 1h -F "$FORM" t
	eventually figures_are .leases 1
	takes_leases 2:1 -m 1
	exec 8<&-
	ends_with 141 $!
	takes_leases "1:1 3:1"
}

@test "a signal gives back what was not written, but not what may yet be read" {
	spawn_piped mq-tail -g g --lease 1h -F "$FORM" t
	eventually read -t 0 -u 8
	kill $!
	ends_with 143 $!
	takes_leases "2:1 3:1"
	head -c 4M /dev/zero | mq-append -w t
	spawn_piped mq-tail -g g --lease 1h -w t 2>/dev/null
	eventually read -t 0 -u 8
	kill $!
	ends_with 143 $!
	prints 1 jq .attempt <(mq-tail -g g --lease 1h -j t)
}

@test "a failed write costs no attempt" {
	says 75 'No space' mq-tail -g g --lease 1h -j t >/dev/full
	takes_leases "1:1 2:1 3:1"
}

@test "a follower wakes for news, a retry and a lease that runs out" {
	local receipt line

	takes_leases "1:1 2:1 3:1"
	spawn_piped mq-tail -g g --lease 1h -f -F "$FORM" t
	eventually is_waiting $!
	mq-append t <<<4
	read -r -t 30 -u 8 receipt line
	assert_equal "$line" 4:1
	mq-ack --nack --delay 50ms "$receipt"
	read -r -t 30 -u 8 receipt line
	assert_equal "$line" 4:2
	mq-ack --extend 50ms "$receipt"
	read -r -t 30 -u 8 receipt line
	assert_equal "$line" 4:3
	exec 8<&-
	ends_with 141 $!
	takes_leases "" --idle 20ms
}

@test "members must agree on the way and the filter" {
	spawn mq-tail -g g --lease 1h -f -j t >leased
	eventually has_lines leased 3
	refuses 78 'group g' mq-tail -g g --lease 1h -j -t other t
	refuses 78 'group g' mq-tail -g g t
	kill $!
	ends_with 143 $!
	refuses 78 lease mq-tail -g g t
	jq .receipt leased | mq-ack
	mq-append t <<<4
	spawn mq-tail -g g -f t >out
	eventually has_lines out 1
	refuses 78 'group g' mq-tail -g g --lease 1h -j t
}

@test "mq-ack reads receipts as editors and jq write them" {
	takes_leases "1:1 2:1 3:1"
	printf '\xef\xbb\xbf%s\r\n\r\n \n\t"%s" \n%s' "$(receipt 1:1)" "$(receipt 2:1)" \
	    "$(receipt 3:1 | tr a-f A-F)" | prints "" mq-ack
	prints 3 figures .cursor
	prints "" mq-ack </dev/null
}

# shellcheck disable=SC2154 # run sets stderr_lines
@test "each bad receipt gets one line, and the good are still settled" {
	takes_leases "1:1 2:1 3:1"
	good=$(receipt 2:1)
	{
		receipt 1:1
		printf '%s\n' null "${good%??}" "01${good:2}" "$good $good"
		printf '%s\0\n' "$good"
		receipt 1:1
		head -c 50M /dev/zero
		printf '%s\n' "$good" "$(receipt 3:1)"
	} >receipts
	run -65 --separate-stderr mq-ack <receipts
	assert_equal "$(printf '%s\n' "${stderr_lines[@]}" | cut -d ' ' -f 3,4 | sort | xargs)" \
	    "2: not 3: not 4: not 5: not 6: not 7: stale 8: not"
	prints 1:1 figures '.cursor, .leases'
	refuses 65 'operand 1: not a whole receipt' mq-ack '' "$good"
	prints 3 figures .cursor
}

@test "a receipt is stale in another store, or once its topic is made anew" {
	takes_leases 1:1 -m 1
	seq 3 | mq-append -s other t
	mq-tail -s other -g g --lease 1h -j t >out
	refuses 65 stale mq-ack -s other "$(receipt 1:1)"
	refuses 66 store mq-ack -s none "$(receipt 1:1)"
	mq-topic delete t
	seq 3 | mq-append t
	takes_leases "1:1 2:1 3:1"
	refuses 65 stale mq-ack "$(receipt 1:1 | head -n 1)"
}

@test "mq-ack holds back no receipt while its input pauses, and flushes" {
	takes_leases "1:1 2:1 3:1"
	spawn_fed mq-ack
	receipt 1:1 >&7
	eventually figures_are .cursor 1
	kill $!
	ends_with 143 $!
	traced fdatasync,fsync mq-ack "$(receipt 2:1)"
	grep -q commitlog trace
}

@test "passing over a long filtered backlog is no silence for --idle" {
	seq 2000000 | mq-append -k other t
	echo wanted | mq-append -k rare t
	assert_equal "$(mq-tail -g a -k rare --lease 1m --idle 0 -j t | jq -r .body)" wanted
	assert_equal "$(mq-work -g b -k rare --idle 0 t -- cat)" wanted
}

@test "a nack with no delay backs off by its attempt" {
	for step in 1:00.0:00.9 2:01.3:03.2 3:03.9:07.8 4:09.0:16.9; do
		IFS=: read -r n start early <<<"$step"
		clock="2040-01-01 10:00:$start"
		takes_leases "1:$n" -m 1
		at_time "$clock" mq-ack --nack "$(receipt "1:$n")"
		if ((n == 1)); then
			takes_leases "2:1 3:1"
		fi
		clock="2040-01-01 10:00:$early" takes_leases ""
	done
}

@test "mq-ack takes envelopes, on its input or as operands" {
	printf 'a\0"receipt":"x"' | mq-append -w -H receipt=x t
	head -c 2M /dev/urandom | mq-append -w t
	seq 3 | mq-append t
	mq-tail -g g --lease 1h -j t >leased
	{ printf '\xef\xbb\xbf'; sed 's/$/\r\n/; 5q' leased; } | prints "" mq-ack -
	prints "" mq-ack "$(sed -n 6p leased | jq .)" "$(sed -n 7,8p leased)"
	prints 8:0 figures '.cursor, .leases'
}

@test "mq-ack refuses other JSON in one line, and says what to do" {
	mq-tail -g g --lease 1h -j t >leased
	jq . leased | refuses 65 'line 1: JSON on several lines.*jq -c \. ' mq-ack
	jq -s . leased | refuses 65 "jq -c '\.\[\]'" mq-ack
	jq -sc . leased | refuses 65 "an array.*jq -c '\.\[\]'" mq-ack
	mq-tail -m 1 -j t | refuses 65 'no receipt.*--lease' mq-ack
	line=$(head -n 1 leased)
	for ((size = 2; size < ${#line}; size++)); do
		echo "${line:0:size}"
	done >short
	run -65 mq-ack <short
	assert_equal "${#lines[@]}" "$(wc -l <short)"
	prints 3 figures .leases
}

@test "a dead letter is flushed before it is reported" {
	# reported_after_flush COMMAND...: no write to the log is unflushed by then.
	reported_after_flush() {
		run traced fdatasync,pwritev,pwritev2,pwrite64,write,writev "$@"
		gawk '/commitlog/ { flushed = /fdatasync/ } /write.*\(2[<,].*(mq-|dead)/ { told = 1; exit }
		    END { exit !(told && flushed) }' trace
	}
	local_store
	reported_after_flush mq-work -g g --attempts 1 -m 1 t -- false
	takes_leases "2:1 3:1" --attempts 1
	reported_after_flush mq-ack --nack "$(receipt 2:1)"
	mq-ack --extend 0 "$(receipt 3:1)"
	reported_after_flush mq-tail -g g --lease 1h --attempts 1 -j t
}

@test "a lease is renewed while its message lies in the pipe" {
	spawn_piped mq-tail -g g --lease 400ms --flush none -F "$FORM" t
	eventually read -t 0 -u 8
	takes_leases "2:1 3:1" --idle 800ms
	read -r -u 8 receipt line
	assert_equal "$line" 1:1
	mq-ack "$receipt"
}

@test "behind a buffer, leases last while the reader settles others, and then run out" {
	seq 4 12 | mq-append t
	mkfifo pipe
	spawn sh -c 'exec cat <pipe >leased'
	spawn sh -c 'exec "$@" >pipe' - mq-tail -g g --lease 1s --flush none -f -F "$FORM" t
	eventually has_lines leased 12
	mq-ack --extend 1h "$(receipt 12:1)"
	for n in {1..8}; do
		sleep 0.2 # the work, which takes longer in all than a lease
		mq-ack "$(receipt "$n:1")"
	done
	eventually has_lines leased 15
	prints "9:2 10:2 11:2" sed -n '13,15s/.* //p' leased
	mq-ack "$(receipt 12:1)"
}

@test "after its last message, mq-tail renews for the rest of the pipeline" {
	seq 4 8 | mq-append t
	mq-tail -g g --lease 1s --flush none -j t 2>&1 | jq -cn '[inputs][]' | while read -r job; do
		sleep 0.2 # the work, which takes longer in all than a lease
		echo "$job"
	done | mq-ack
	prints 8 figures .cursor
}

@test "mq-tail does not wait for leases that its parent or a finished pipeline has" {
	leased=$(mq-tail -g a --lease 1h -j t)
	mq-tail -g b --lease 1h -j t | cat | prints 3 wc -l
	timeout 1h mq-tail -g c --lease 1h -j t | prints 3 wc -l
	sh -c 'mq-tail -g d --lease 1h -j t | cat; echo' | prints 4 wc -l
	mq-ack "$leased"
}

@test "a lease or a retry from a clock far ahead lasts only its own length" {
	local ahead

	for ahead in +365d +3h; do
		mq-group delete g 2>/dev/null || true
		: >leased
		clock=$ahead takes_leases "1:1 2:1 3:1"
		at_time "$ahead" mq-ack --nack --delay 10m "$(receipt 2:1)"
		clock=+0 takes_leases ""
		clock=+9m takes_leases ""
		clock=+11m takes_leases "2:2"
		mq-index --rebuild
		clock=+59m takes_leases ""
		clock=+61m takes_leases "1:2 3:2"
		prints "" mq-check
	done
}

@test "a lease from the future can be acknowledged, or left for a plain reader" {
	clock=+365d takes_leases "1:1 2:1 3:1"
	says 0 'was sharing t by lease' mq-tail -g g -m 1 t
	clock=+365d takes_leases "2:1 3:1"
	mq-ack "$(receipt 2:1 | tail -n 1)"
	clock=+61m takes_leases "3:2"
}

@test "a clock far behind takes no lease from its holder" {
	takes_leases "1:1 2:1 3:1"
	clock=-365d takes_leases ""
	takes_leases ""
	clock=-365d takes_leases ""
	at_time -365d mq-gc
	takes_leases ""
	receipt 1:1 2:1 3:1 | mq-ack
	lags g t 0
}
