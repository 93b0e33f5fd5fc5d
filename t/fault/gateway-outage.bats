#!/usr/bin/env bats
# While their store is unwell the gateways answer with errors, and afterwards
# they serve again by themselves.
# shellcheck disable=SC2154 # the loaded files set these variables

load helpers
load ../servers
load gateways

# before_outage [OPTION...]: with an MQTT subscriber that stays connected.
before_outage() {
	start_gateways "$@"
	subscribes device t
	follows -t t
	all_store one
	takes http-one stomp-one mqtt-one
}

after_outage() {
	all_store two
	takes http-two stomp-two mqtt-two
	eventually subscribes newcomer t
	prints "$(echo {http,stomp,mqtt}-one {http,stomp,mqtt}-two)" collects device 6
	prints "$(echo {http,stomp,mqtt}-one {http,stomp,mqtt}-two)" mq-tail t
	answers 200 "$T?format=sse&last=1&max=1"
	assert_regex "$reply" mqtt-two
}

tells_browsers_to_retry() {
	answers 200 "$T?format=sse&max=1" && has_header 'Content-Type: text/event-stream' &&
	    [[ $reply == ': '*$'\nretry: 1000\n' ]]
}

@test "a full disk" {
	mount_tmpfs disk 8m
	use_store disk/store
	before_outage
	fill_disk
	head -c 900000 /dev/zero >large
	fails 503 . "$T" --data-binary @large
	run ! pub -t t -f large
	answers 200 "$T?max=1"
	rm disk/filler
	after_outage
}

# mosquitto_sub leaves without acknowledging its last messages.
is_emptied() {
	mq-gc --max-age 0 && (($(mq-tail t | wc -l) <= 2000))
}

is_refused() {
	! mq-append t <<<x 2>/dev/null
}

@test "an MQTT session whose backlog has filled the disk can empty it" {
	local count

	mount_tmpfs disk 8m
	use_store disk/store
	start_gateways
	subscribes device t
	wide 1 20000 >lines
	run -75 mq-append --batch 100 t lines
	fill_disk
	eventually is_refused
	count=$(mq-tail t | wc -l)
	for _ in 1 2; do
		run ! subscribes newcomer t
	done
	mq-gc --max-age 0
	sub -c -i device -t t -C "$count" >got
	mq-tail t | cmp - got
	eventually is_emptied
	eventually subscribes newcomer t
}

@test "a disk that dies, and is mounted again" {
	make_disk
	before_outage --flush sync
	cut_power
	all_refuse 500
	umount -l disk
	all_refuse 503
	tells_browsers_to_retry
	# The gateways have let go of the disk, and made no store in its place.
	eventually is_disk_free
	prints '' ls disk
	mount_disk
	after_outage
}

@test "a store that is moved away and back" {
	before_outage
	mv store away
	all_refuse 503
	tells_browsers_to_retry
	fails 400 'parameter max' "$T?format=sse&max=x"
	fails 503 . "$T?format=jsonl"
	mv -T away store
	after_outage
}

@test "a server that is down" {
	serve -l ./socket
	export MQ_STORE=$url
	before_outage --timeout 2s
	kill "$server"
	ends_with 0 "$server"
	all_refuse 503
	tells_browsers_to_retry
	serve -s store -l ./socket
	after_outage
}
