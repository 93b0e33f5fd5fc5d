#!/usr/bin/env bats
# The quota on stored bytes, through mq-serve and through a gateway.

load ../helpers

setup() {
	fresh_store
	mq-topic defaults flush=none
	mq-user add access acme prefix=acme. stored-bytes=100k >acme.credentials
	mq-user add access zed prefix=zed. >zed.credentials
	spawn mq-serve --access access -l "unix:$PWD/socket" 2>log
	eventually grep -qs listening log
}

# as USER COMMAND...
as() {
	MQ_STORE=unix:$PWD/socket MQ_CREDENTIALS=$1.credentials "${@:2}"
}

# store USER SIZE OPTION... TOPIC
store() {
	head -c "$2" /dev/urandom | as "$1" mq-append -w --timeout 1 "${@:3}"
}

over_quota() {
	refuses 75 'user acme is over quota: stored-bytes = 100k' "$@"
}

@test "the quota covers the user's topics together, and nobody else's" {
	store zed 500k zed.t
	store acme 40k acme.a
	store acme 40k acme.b
	over_quota store acme 40k acme.c
	store acme 1k acme.a
	store zed 500k zed.t
	prints $((41 * 1024)) eval 'mq-tail -w acme.a | wc -c'
}

@test "what was stored before the server measured counts" {
	head -c 90k /dev/urandom | mq-append -w acme.a
	over_quota store acme 20k acme.b
}

@test "delayed and prepared messages count" {
	head -c 45k /dev/urandom | mq-append -w --delay 1h acme.a
	head -c 45k /dev/urandom | mq-append -w --txn acme.x acme.a
	over_quota store acme 20k acme.a
}

@test "a user over the quota can consume, and can append after deleting" {
	seq -f %0999g 200 | mq-append acme.a
	over_quota store acme 1 acme.b
	as acme mq-tail -g acme.g acme.a >/dev/null
	lags acme.g acme.a 0
	mq-topic delete acme.a
	eventually store acme 90k acme.b
}

@test "a stream stops at the quota, with no gap" {
	over_quota as acme mq-append --timeout 1 acme.a < <(
		for i in {1..300}; do
			printf '%0999d\n' "$i"
			((i % 20)) || eventually mq-tail -m 1 acme.a >/dev/null
		done
		seq -f %0999g 301 5000)
	mq-tail acme.a >stored
	(($(stat -c %s stored) <= 100 * 1024))
	seq -f %0999g "$(wc -l <stored)" | cmp - stored
}

@test "a gateway to a remote store applies the quota" {
	local secret port

	spawn mq-serve -l "unix:$PWD/open" 2>open.log
	eventually grep -qs listening open.log
	spawn mq-http -s "unix:$PWD/open" --access access -l 127.0.0.1:0 2>http.log
	eventually grep -qs listening http.log
	port=$(sed -n 's/.*listening on .*://p' http.log)
	secret=$(sed -n 's/^secret *= *//p' acme.credentials)
	head -c 60k /dev/urandom >body
	for status in 201 429; do
		prints "$status" curl -s -o reply -w '%{http_code}\n' -u "acme:$secret" \
		    --data-binary @body "http://127.0.0.1:$port/topics/acme.a/messages"
	done
	grep -q 'over quota: stored-bytes' reply
}
