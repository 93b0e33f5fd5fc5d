# WebSocket on the listeners of mq-stomp and mq-mqtt; the clients' side is in
# scenarios.py.

load ../helpers
load ../servers

# gateway PROGRAM [OPTION...]: on a free port of loopback.
gateway() {
	rm -f log
	spawn "$@" -l 127.0.0.1:0 2>log
	gateway=$!
	eventually logs 'listening on t'
	PORT=$(sed -n 's/.*listening on t.*://p' log)
	export PORT
}

# plays SCENARIO...: and then the gateway stops cleanly, having leaked nothing.
plays() {
	HOME=$PWD /usr/bin/python3 -B "$BATS_TEST_DIRNAME/scenarios.py" "$@" 3>&- ||
	    fail "$(<log)"
	kill -TERM "$gateway"
	ends_with 0 "$gateway" || fail "$(<log)"
}

tls_gateway() {
	authority ca
	certificate server ca subjectAltName=IP:127.0.0.1
	CA=ca.pem
	export CA
	gateway "$1" --tls-cert server.pem --tls-key server.key
}

@test "STOMP, in whole messages, in fragments, and in bulk" {
	gateway mq-stomp
	plays stomp_messages stomp_fragments stomp_bulk stomp_drops
}

@test "STOMP over TLS" {
	tls_gateway mq-stomp
	plays stomp_messages stomp_fragments stomp_bulk
}

@test "a bad handshake gets an HTTP error, and a bad frame closes its connection" {
	gateway mq-stomp
	plays bad_handshakes bad_frames unread_pongs stomp_messages
}

@test "another origin or host is refused, unless an option names it" {
	gateway mq-stomp --origin https://app.example --host mq.example
	plays origins
	says 64 'an origin is' mq-stomp --origin https://app.example/ -l 127.0.0.1:0
}

@test "with an access file, an unknown host needs a secret" {
	SECRET=$(mq-user add access ann write=t | sed -n 's/^secret *= *//p')
	export SECRET
	mq-user add access guest --no-secret anonymous=yes write=t
	gateway mq-stomp --access access
	plays unknown_host
}

@test "a page in Chromium connects only if its origin is allowed" {
	command -v chromedriver >/dev/null || skip "make test-deps installs Chromium"
	PAGE_PORT=$(free_port)
	export PAGE_PORT
	gateway mq-stomp --origin "http://127.0.0.1:$PAGE_PORT"
	plays chromium
}

@test "MQTT, with paho" {
	gateway mq-mqtt
	plays paho
}

@test "MQTT over TLS, with paho" {
	tls_gateway mq-mqtt
	plays paho
}
