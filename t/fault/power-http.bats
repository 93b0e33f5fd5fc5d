#!/usr/bin/env bats
# What mq-http has said is done survives a power cut.
# shellcheck disable=SC2154 # http.bash and servers.bash set the variables

load helpers
load ../http
load ../servers

T=/topics/t/messages

# on_directory [OPTION...], on_server [OPTION...]: start a gateway to the store.
on_directory() {
	server=
	gateway "$@"
}

on_server() {
	serve -l ./mq.sock
	gateway -s "$url" "$@"
}

# Killing comes first, as a sync that races the shutdown may wrongly succeed.
loses_power() {
	kill -KILL "$gateway" ${server:+"$server"}
	eventually has_ended "$gateway"
	cut_power
	remount_disk
}

# A flush that is due later must not save a reply that came too soon, so the
# topic's own level is none.
prepare() {
	make_disk
	mq-topic defaults flush=none
	seq 3 | mq-append --flush sync jobs
	mq-topic create t
}

# survives START [OPTION...]: each request is the last before a power cut, as a
# later flush would cover it.  Prints the names of those that were kept.
survives() {
	"$@"
	answers 201 $T -d small
	loses_power
	[[ $(mq-tail -n 1 t) != small ]] || echo small

	"$@"
	echo large | gzip | answers 201 $T -H 'Content-Encoding: gzip' --data-binary @-
	loses_power
	[[ $(mq-tail -n 1 t) != large ]] || echo large

	"$@"
	answers 201 "$T?format=jsonl&ids=no" -d $'{"body":"a"}\n{"body":"bulk"}'
	loses_power
	[[ $(mq-tail -n 1 t) != bulk ]] || echo bulk

	"$@"
	mq-append --flush none -u once t <<<original
	answers 201 "$T?unique=once" -d repeat
	loses_power
	[[ $(mq-tail -n 1 t) != original ]] || echo duplicate

	"$@"
	http '/groups/g/lease?topic=jobs&max=3' -X POST >leased
	answers 200 /receipts/ack --data-binary @leased
	loses_power
	[[ $(mq-group list -j) != *'"lag":0,'* ]] || echo ack
}

keeps_all() {
	prepare
	survives "$1" >kept
	prints 'small large bulk duplicate ack' cat kept
	assert_sound
}

@test "what a directory's gateway has acknowledged survives a power cut" {
	keeps_all on_directory
}

@test "what a remote store's gateway has acknowledged survives a power cut" {
	keeps_all on_server
}

@test "with --flush none all of that is lost, unless the request or the topic asks" {
	prepare
	survives on_directory --flush none >kept
	prints '' cat kept

	on_server --flush none
	answers 201 "$T?flush=sync" -d asked
	answers 201 $T -d lost
	loses_power
	mq-topic create floor flush=sync
	on_directory
	answers 201 '/topics/floor/messages?flush=none' -d kept
	answers 201 "$T?flush=none" -d lost
	loses_power
	assert_holds t asked
	assert_holds floor kept
}

@test "changes to topics and groups survive a power cut, whatever --flush is" {
	changes() {
		on_directory --flush none
		answers "$@"
		loses_power
	}
	prepare
	changes 201 /topics/new -X PUT -d queues=2
	changes 200 /topics/new -X PATCH -d max-age=5h
	prints '2 5h' jq -r 'select(.topic == "new") | .queues, .max_age' <(mq-topic list -j)
	changes 200 /topics/new -X DELETE
	run -66 mq-topic show new
	changes 200 '/groups/g/seek?topic=jobs&to=2' -X POST
	lags g jobs 1
	mq-tail -g g --lease 1h --attempts 1 -F '{receipt}\n' jobs | mq-ack --nack
	changes 200 /groups/g/redrive -X POST
	lags g jobs 1
	changes 200 /groups/g -X DELETE
	run -66 mq-group show g
}

# Each flush is held up, so that other requests arrive meanwhile.
@test "clients at once share their flushes" {
	mq-topic create t
	seq 32 | mq-append jobs
	mq-tail -g g --lease 1h -F '/receipts/ack?receipt={receipt}\n' jobs >acks
	seq -f "$T?unique=%.0f" 32 >posts
	for requests in posts acks; do
		gateway_by "${STRACE[@]}" -Dfqq --seccomp-bpf -P "$PWD/store/$FIRST_SEGMENT" \
		    -e trace=fdatasync -e inject=fdatasync:delay_exit=200000 mq-http -l 127.0.0.1:0
		sed "s|^|url = $base|" $requests >urls
		curl -q -fsS --noproxy '*' -X POST -Z --parallel-immediate -K urls >replies
		stops_cleanly
		assert_equal "$(wc -l <replies)" 32
		flushes=$(grep -c 'fdatasync(' trace)
		((flushes > 0 && flushes <= 16))
	done
}
