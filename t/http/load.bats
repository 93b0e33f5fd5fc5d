# mq-http: many clients, waiting clients and stalled clients.
# shellcheck disable=SC2154 # http.bash sets the variables

load ../helpers
load ../servers
load ../http

T=/topics/t/messages

# clients SCENARIO: run one of load.py against the gateway.
clients() {
	python3 "$BATS_TEST_DIRNAME/load.py" "$1" "${base##*:}" "$gateway"
}

# peak_is_below MEGABYTES
peak_is_below() {
	local peak

	peak=$(awk '/^VmHWM/ { print $2 }' "/proc/$gateway/status")
	((MQ_SANITIZED || peak < $1 * 1024)) || fail "the peak was $peak kB"
}

@test "a POST that waits for a replica holds up no other of its topic" {
	gateway --timeout 1h
	spawn curl -q -sS --noproxy '*' -d waits -o waited "$base$T?replicas=1"
	eventually mq-topic show t >/dev/null
	answers 201 $T -d passes
	answers 201 "$T?format=jsonl" -d '{"body":"too"}'
	run ! has_ended $!
}

@test "streams, long polls and lease requests wait without threads, and are all served" {
	mq-topic create t
	gateway
	clients waiting
	stops_cleanly
}

@test "stalled uploads stay within --max-memory, and make way for others" {
	gateway --max-memory 16M
	clients uploads
	peak_is_below 60
	holds t 1
	stops_cleanly
}

@test "stalled readers stay within --max-memory, and make way for others" {
	for _ in {1..6}; do
		head -c 3M /dev/zero | tr '\0' x | mq-append -w -k k t
	done
	gateway --max-memory 16M
	clients downloads
	peak_is_below 80
	stops_cleanly
}

@test "a lookup is streamed whole, however its messages grow" {
	for size in 10 900k 900k 3M 10 7M 10; do
		head -c $size /dev/urandom | tee body.$size | mq-append -w -k k t
	done
	gateway
	cmp <(http '/messages?key=k') <(mq-query -j -k k)
	cmp <(http '/messages?key=k&max=4') <(mq-query -j -k k | head -n 4)
	id=$(mq-tail -n 2 -F '{id}\n' t | sed -n 1p)
	http "/messages/$id?format=raw" | cmp - body.7M
	stops_cleanly
}

@test "streams work over TLS, over HTTP/1.0 and for HEAD" {
	authority ca
	certificate server ca subjectAltName=IP:127.0.0.1
	seq 30000 | mq-append t
	gateway --tls-cert server.pem --tls-key server.key
	via=(--cacert ca.pem)
	cmp <(http $T) <(mq-tail -j t)
	cmp <(http $T -0 --no-alpn) <(mq-tail -j t)
	answers 200 "$T?format=sse" -I
	has_header 'Content-Type: text/event-stream'
	spawn curl -q -sS --noproxy '*' "${via[@]}" -X POST "$base/groups/g/lease?topic=u&wait=5m"
	mq-topic create u
	eventually has_members 1
	kill $!
	eventually has_members 0
	stops_cleanly
}
