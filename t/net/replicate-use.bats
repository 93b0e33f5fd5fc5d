#!/usr/bin/env bats
# The other commands among replicas: waiting for them, and working on one.
# shellcheck disable=SC2030,SC2031,SC2154 # the fixtures set url, copier and more

load ../helpers
load ../servers
load ../replicas

BRIEFLY=(--timeout 100ms)

setup() {
	fresh_primary
}

# spoil STORE WORD: change a byte of that word in the log.
spoil() {
	local file=$1/commitlog/00000000000000000000 at

	at=$(grep -abo "$2" "$file") &&
	    printf X | dd of="$file" bs=1 seek="${at%%:*}" conv=notrunc status=none
}

# is_sent_on COMMAND...: b refuses it, and names a.
is_sent_on() {
	refuses 75 "it is a replica; write to its primary, $here/a" "$@"
}

@test "with too few replicas attached, nothing is stored" {
	mq-append t <<<1
	copies a b
	for store in a "$(through a)"; do
		refuses 75 '0 of 1 are attached; 0 messages stored$' \
		    mq-append -s "$store" --replicas 1 "${BRIEFLY[@]}" t <<<2
		refuses 75 '0 of 1 are attached' \
		    mq-pipe -s "$store" --replicas 1 "${BRIEFLY[@]}" -g p t u -- cat
	done
	prints 1 mq-tail '*'
	refuses 64 '0 to 16' mq-append --replicas 17 t
}

@test "a writer waits for a replica to attach" {
	mq-append t <<<1
	spawn mq-append --replicas 1 --flush sync t <<<2
	writer=$!
	eventually is_waiting "$writer"
	follows a b
	ends_with 0 "$writer"
	prints "1 2" mq-tail -s b t
}

@test "a frozen replica leaves the outcome open, and no id is printed" {
	mq-append t <<<1
	follows a b
	mq-append -s "$(through a)" --replicas 1 --flush sync t <<<2
	freeze "$copier"
	for store in a "$(through a)"; do
		refuses 75 '0 of 1 have confirmed.*0 messages stored, and 1 more may be' \
		    mq-append -s "$store" -p --replicas 1 "${BRIEFLY[@]}" t <<<3
	done
	for _ in first again; do
		refuses 75 confirmed mq-append -u id --replicas 1 "${BRIEFLY[@]}" v <<<x
	done
	prints "" mq-append t <<<4
	kill -CONT "$copier"
	prints "" mq-pipe --replicas 1 -g p t u -- cat
	prints "1 2 3 3 4" mq-tail -s b u
}

@test "a topic's floor binds writers, commits, leases and transactions" {
	mq-topic create t replicas=1
	follows a b
	seq 3 | mq-append t
	prints "1 2 3" mq-tail -s b t
	mq-append --txn x t <<<4
	mq-tail -g g -m 1 t >/dev/null
	prints "2 3" mq-tail -s b -g g --peek t
	mq-tail -g l --lease 1h -m 2 -F '{receipt}\n' t >receipts
	freeze "$copier"
	for store in a "$(through a)"; do
		few=(75 'too few replicas' env MQ_STORE="$store")
		refuses "${few[@]}" mq-append "${BRIEFLY[@]}" --replicas 0 t <<<5
		says "${few[@]}" mq-tail "${BRIEFLY[@]}" -g g -m 1 t
		refuses "${few[@]}" mq-tail "${BRIEFLY[@]}" -g l --lease 1h -m 1 t
		read -r -u 4 receipt
		refuses "${few[@]}" mq-ack "${BRIEFLY[@]}" "$receipt"
		refuses "${few[@]}" mq-txn "${BRIEFLY[@]}" commit x
		refuses "${few[@]}" mq-txn "${BRIEFLY[@]}" abort x
	done 4<receipts
	prints "" mq-append u <<<free
	kill -CONT "$copier"
	prints "" mq-txn commit x
	refuses 65 'already been committed' mq-txn abort x
	stops "$copier"
	mq-topic set t replicas=0
	prints "" mq-append t <<<6
}

@test "a lease that the replicas did not confirm costs no attempt" {
	mq-topic create t replicas=1
	follows a b
	seq 2 | mq-append t
	mq-tail -g l --lease 1h -m 1 -j t >/dev/null
	freeze "$copier"
	for store in a "$(through a)"; do
		refuses 75 'too few replicas' \
		    mq-tail -s "$store" "${BRIEFLY[@]}" -g l --lease 1h -m 1 -j t
	done
	kill -CONT "$copier"
	run -0 mq-tail -g l --lease 1h -F '{body} {attempt} {receipt}\n' t
	assert_output --regexp '^2 1 [^ ]+$'
}

@test "a replica refuses every write, and names the primary" {
	mq-append t <<<1
	mq-append --txn x t <<<2
	run -1 mq-work -g d --attempts 1 t -- false
	receipt=$(mq-tail -g l --lease 1h -F '{receipt}' t)
	copies a b
	for store in b "$(through b)"; do
		export MQ_STORE=$store
		is_sent_on mq-append t <<<x
		is_sent_on mq-append --delay 1h new <<<x
		is_sent_on mq-pipe -g p t u -- cat
		is_sent_on mq-ack "$receipt"
		is_sent_on mq-txn commit x
		is_sent_on mq-txn abort x
		is_sent_on mq-topic create u
		is_sent_on mq-topic set t queues=2
		is_sent_on mq-topic defaults max-age=1d
		is_sent_on mq-topic delete t
		is_sent_on mq-group seek l t latest
		is_sent_on mq-group redrive d
		is_sent_on mq-group delete l
	done
	is_copy a b
}

@test "a replica is indexed and queried while it follows" {
	mq-append -k key t <<<1
	follows a b
	id=$(mq-append --replicas 1 -p -k key t <<<2)
	prints "" mq-index -s b
	mq-append --replicas 1 -k key t <<<3
	prints "1 2 3" mq-query -s b -k key
	prints "" mq-index -s b --rebuild
	mq-append --replicas 1 -k key t <<<4
	prints "1 2 3 4" mq-query -s b -k key
	prints 2 mq-query -s b -i "$id"
	is_copy a b
}

@test "mq-gc on a replica frees only what the primary has expired" {
	fill 1 3000
	follows a b
	mq-append --replicas 1 t <<<3001
	prints "" mq-gc -s b --max-age 0
	spans b 1 3001
	stops "$copier"
	mq-gc --max-age 0
	follows a b
	mq-append --replicas 1 t <<<new
	prints "" mq-gc -s b
	(($(cat b/commitlog/* | wc -c) < 8192))
	mq-append --replicas 1 t <<<newer
	prints "new newer" mq-tail -s b t
	prints "" mq-check -s b
}

@test "a delayed message reaches a replica's reader with none at the primary" {
	mq-append t <<<1
	follows "$(through a)" b
	spawn_piped mq-tail -s b -f t
	takes 1
	mq-append --delay 100ms t <<<2
	takes 2
}

@test "a replica releases nothing itself" {
	at_time -2h mq-append --delay 1h t <<<due
	copies "$(through a --read-only)" b
	prints "" mq-tail -s b t
	prints due mq-tail t
}

@test "a group on a replica commits at the primary" {
	seq 5 | mq-append t
	seq 6 9 | mq-append -z -K 1 t
	copies a b
	prints "1 2" mq-tail -s b -g g -m 2 t
	prints 3 mq-tail -g g -m 1 t
	prints "4 5 6 7" mq-tail -s "$(through b)" -g g -m 4 t
	prints "8 9" mq-tail -s b -g g t
	prints "" mq-tail -g g t
}

@test "it prints what the primary would, whatever the filter" {
	mq-topic create t queues=3
	seq 30 | awk '{ print $1, "k" $1 % 4, "t" $1 % 3 }' | mq-append -K 2 -T 3 t
	seq 3 | mq-append -k k1 -t t2 -H h=v t
	mq-append -w u <<<whole
	copies a b
	for options in '' '-t t1,t2' '-k k1' '-H h=v' '-n 4' '-q 1 -o 2' '-t t2 -m 3'; do
		read -ra words <<<"$options"
		mq-tail -g "a${options//[ ,]/}" -j "${words[@]}" t >expected
		mq-tail -s b -g "b${options//[ ,]/}" -j "${words[@]}" t >actual
		[[ -s expected ]]
		diff expected actual
		diff <(mq-tail -g "a${options//[ ,]/}" -j '*') \
		    <(mq-tail -s b -g "b${options//[ ,]/}" -j '*')
	done
}

@test "the bodies come from the replica, and only the rest from the primary" {
	mq-append t <<<copied-body
	serve -s a -l unix:a.socket
	copies unix:a.socket b
	mq-append t <<<later-body
	serve -s b -l tcp://127.0.0.1:0
	spoil a copied-body
	prints "copied-body later-body" mq-tail -s "$url" -g g t
	refuses 74 'position' mq-tail -g other t
}

@test "it follows, though the replica lags or dies" {
	mq-append t <<<1
	copies a b
	serve -s b -l unix:socket
	spawn mq-tail -s unix:socket "${BRIEFLY[@]}" -g g -f t >out 2>err
	eventually has_lines out 1
	mq-append t <<<2
	eventually has_lines out 2
	[[ ! -s err ]]
	stops "$server"
	mq-append t <<<3
	eventually has_lines out 3
	eventually lags g t 0
	prints "1 2 3" cat out
	assert_regex "$(<err)" 'socket.*; reading from the primary$'
}

@test "what is damaged on the replica is read from the primary" {
	for word in first second third; do
		mq-append t <<<"$word"
	done
	copies a b
	spoil b second
	says 0 'reading from the primary' mq-tail -s b -g g t >out
	prints "first second third" cat out
}

@test "what a replica has of another history is not read" {
	mq-append t <<<1
	cp -a a backup
	mq-append t <<<x
	copies a b
	rm -r a && mv backup a
	mq-append t <<<2
	prints "1 2" mq-tail -s b -g g t
}

@test "workers lease at the primary, and what is redriven goes to one group" {
	mq-append t <<<1
	copies a b
	run -1 mq-work -s b -g w --attempts 1 t -- false
	prints 1 mq-tail w.dead
	mq-group redrive w >/dev/null
	copies a b
	prints 1 mq-tail -s b -g other t
	prints 1 mq-tail -s b -g w t
	receipt=$(mq-tail -s b -g l --lease 1h -F '{receipt}' t)
	prints "" mq-ack "$receipt"
}

@test "a group finds the primary by way of one that has stepped down" {
	seq 2 | mq-append t
	copies a b
	copies a c
	copies --promote c
	copies c a
	prints 1 mq-tail -s b -g g -m 1 t
	prints 2 mq-tail -s c -g g t
}

@test "a group does not commit to an absent, foreign or superseded primary" {
	mq-append t <<<1
	copies a c
	copies --promote c
	copies --primary "$here/a" c b
	refuses 75 'a has been superseded' mq-tail -s b -g g t
	rm -r a
	refuses 66 'b is a replica, and a group commits to its primary' mq-tail -s b -g g t
	prints 1 mq-tail -s b -g g --peek t
	mq-append t <<<foreign
	refuses 78 'another store.*--primary' mq-tail -s b -g g t
}

@test "a replica's server gives only the frames that its user may read" {
	mq-user add access reader 'read=t,group/g' >credentials
	mq-append t <<<allowed-body
	mq-append u <<<secret-body
	copies a b
	spoil a allowed-body
	spoil a secret-body
	serve -s b -l tcp://127.0.0.1:0 --access access
	MQ_CREDENTIALS=credentials run -74 mq-tail -s "$url" -g g '*'
	assert_line allowed-body
	refute_output --partial secret-body
}

@test "frames that were asked for ahead are not taken for those a replica withholds" {
	mq-user add access reader 'read=t,group/g' >credentials
	for i in {1..10}; do
		for topic in t u t t t; do
			printf '%0270000d\n' "$i" | mq-append --flush none "$topic"
		done
	done
	copies a b
	serve -s b -l tcp://127.0.0.1:0 --access access
	MQ_CREDENTIALS=credentials mq-tail -s "$url" -g g '*' >out 2>errors
	prints '' cat errors
	mq-tail '*' | cmp - out
}

# At one of the two places, the next frames have been asked for.
@test "a reader that ends does not wait for a frozen replica's frames" {
	full_pipes() {
		# It waits for room, or in a small round for the pipe to be emptied.
		grep -cE 'fd=1, events=(POLLOUT|0).*Timeout' "trace.$bytes" || true
	}
	is_held_up() {
		(($(full_pipes) >= before + 2))
	}
	seq -f %0999g 20000 | mq-append --flush none t
	copies a b
	for bytes in 15000000 15500000; do
		serve -s b -l "unix:$bytes"
		spawn_piped "${STRACE[@]}" -Dqq -o "trace.$bytes" -e trace=ppoll \
		    mq-tail -s "unix:$bytes" --timeout 1h -g "g$bytes" t
		reader=$!
		head -c "$bytes" <&8 >/dev/null
		before=$(full_pipes)
		eventually is_held_up
		kill -STOP "$server"
		exec 8<&-
		eventually has_ended "$reader"
		kill -CONT "$server"
	done
}
