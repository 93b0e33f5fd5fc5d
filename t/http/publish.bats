# mq-http: publishing, one message and many; limits; stopping.
# shellcheck disable=SC2154 # http.bash sets the variables

load ../helpers
load ../http

T=/topics/t/messages
BULK="$T?format=jsonl"

# begins TARGET HEADER...: send the head of a POST.
begins() {
	printf '%s\r\n' "POST $1 HTTP/1.1" 'Host: localhost' "${@:2}" '' >&9
}

chunk() {
	printf '%x\r\n%s\r\n' "${#1}" "$1" >&9
}

last_has() {
	assert_equal "$(mq-tail -j -n 1 t | jq -c "$1")" "$2"
}

# gateway_with_flush FAULT: strace injects that at its first.
gateway_with_flush() {
	gateway_by "${STRACE[@]}" -Dfqq \
	    -P "$(echo "$PWD"/store/commitlog/*)" -e trace=fdatasync \
	    -e inject=fdatasync:"$1":when=1 mq-http -l 127.0.0.1:0
}

publishes_everything() {
	all_bytes >small
	for _ in {1..600}; do echo small; done | xargs cat >large
	for file in small large /dev/null; do
		for header in 'Content-Type: application/json' 'Transfer-Encoding: chunked' \
		    'Expect: 100-continue'; do
			answers 201 $T --data-binary "@$file" -H "$header"
			mq-tail -w -n 1 t | cmp - "$file"
		done
	done
	assert_equal "$reply" "$(mq-tail -n 1 -F '{"id":"{id}"}' t)"
	seq 20000 | sed 's/.*/{"body":"&"}/' >lines
	answers 201 '/topics/u/messages?format=jsonl' --data-binary @lines
	mq-tail u | cmp - <(seq 20000)
	jq -r '.ids[]' reply | cmp - <(mq-tail -F '{id}\n' u)
	mq-topic create tiny max-message=1k
	fails 413 max-message /topics/tiny/messages --data-binary @large
	fails 413 max-message /topics/tiny/messages -d "$(seq 1000)"
	holds tiny 0
	stops_cleanly
}

@test "a body is stored byte for byte, however it is sent" {
	gateway
	publishes_everything
}

@test "the same goes for a remote store, and a Unix socket" {
	spawn mq-serve -l ./mq.sock 2>log
	eventually test -S mq.sock
	gateway_at_socket -s unix:mq.sock
	publishes_everything
}

@test "a helper outlives the connection that started it" {
	count_sockets() {
		find "/proc/$gateway/fd" -lname 'socket:*' | wc -l
	}
	has_sockets() {
		(($(count_sockets) <= $1))
	}
	gateway -s 'exec:test -e up && echo >>starts && exec mq-serve --stdio -s store; exit 69'
	sockets=$(count_sockets)
	touch up
	for _ in 1 2 3; do
		fails 413 max-message $T -H 'Content-Length: 1000000000000' -d ''
		# Two more lead to the helper.
		eventually has_sockets $((sockets + 2))
	done
	assert_equal "$(wc -l <starts)" 1
}

@test "a store that is away is 503, until it comes" {
	gateway -s unix:mq.sock --timeout 100ms
	fails 503 'mq.sock.*"uncertain":0' $T -d lost
	has_header 'Retry-After: 1'
	spawn mq-serve -l ./mq.sock 2>log
	eventually http $T -d found -o /dev/null
	prints found mq-tail t
}

@test "the query and the request's headers fill in the message" {
	mq-topic create t queues=3
	gateway
	answers 201 "$T?key=a%00%2F+%2B&tag=%C3%A9&header=h=1=2&header=g%3D&queue=2&" -d x
	last_has '[.key, .tag, .headers, .queue]' '["a\u0000/ +","é",{"h":"1=2","g":""},2]'
	answers 201 "$T?key-header=x-key&tag-header=X-Event&unique-header=none&keep=X-S*,accept" \
	    -H 'X-Key: k' -H 'x-event: push' -H 'X-Sig: s' -d x
	last_has '[.key, .tag, .unique, .headers]' '["k","push",null,{"accept":"*/*","x-sig":"s"}]'
	answers 201 "$T?keep=*" -u a:b -b c=d -H 'Proxy-Authorization: e' -d x
	last_has '.headers | keys' '["accept","content-length","content-type","host","user-agent"]'
	answers 201 "$T?keep=Cookie" -b c=d -d x
	last_has .headers '{"cookie":"c=d"}'
	answers 201 $T -H 'Idempotency-Key: once' -d x
	first=$reply
	answers 201 "$T?unique=once" -d again
	assert_equal "$reply" "${first%\}},\"duplicate\":true}"
	answers 201 "$T?delay=1h" -d later
	answers 201 "$T?at=2040-01-01" -d later
	holds t 5
	answers 201 /topics/a+%E6%97%A5%25/messages -d x
	prints x mq-tail a+日%
}

@test "what is wrong with a request is named, and nothing is stored" {
	mq-topic create t
	gateway
	while read -r regex query; do
		fails 400 "$regex" "$T?$query" -d x
	done <<-'END'
		unknown.parameter...kee kee=1
		one.of.delay.and.at delay=1s&at=tomorrow
		unknown.parameter key%00=1
		delay:.*soon delay=soon
		flush:.*NUL flush=sync%00
		key:.*twice key=a&key=b
		only.one key=a&key-header=b
		tag.*UTF-8 tag=%ff
		empty unique=
		header:.*NAME=VALUE header=a
		queue queue=5
		neither format=xml
		needs.format ids=no
	END
	fails 400 'UTF-8' "$T?keep=x" -H $'x: \xff' -d x
	fails 400 topic /topics/a%2Fb/messages -d x
	fails 400 NUL /topics/t%00x/messages -d x
	fails 400 topic /topics/%0D%0A%22%ff/messages -d x
	jq -e .error reply
	fails 400 Content-Length $T -H 'Transfer-Encoding: chunked' -H 'Content-Length: 1' -d x
	fails 404 route /topics/t/messages/more -d x
	fails 405 POST $T -X PUT
	has_header 'Allow: POST.*'
	has_header 'X-Content-Type-Options: nosniff'
	has_header 'Cache-Control: no-store'
	answers 200 /health -I
	mq-topic defaults auto-create=no
	fails 404 other /topics/other/messages -d x
	holds t 0
}

@test "clients at once each get their own id, and a refusal fails no other" {
	mq-topic create t flush=sync max-message=1k
	gateway
	for n in {1..300}; do
		((n % 10)) && body=$n || printf -v body %02000d "$n"
		printf '%s\n' next "url=$base$T" "data=$body" "output=r.$n" 'noproxy=*'
	done | tail -n +2 >config
	curl -q -sS --no-progress-meter -Z --parallel-immediate --parallel-max 16 -K config
	mq-tail -F 'r.{body}:{"id":"{id}"}\n' t | sort >stored
	grep '"id"' r.* | sort | diff stored -
	holds t 270
	assert_equal "$(cat r.*0 | grep -c '"status":413')" 30
}

@test "no reply comes before the flush, and a stop waits for both" {
	mq-topic create t flush=sync
	gateway_with_flush signal=STOP
	connects
	begins $T 'Content-Length: 1'
	printf x >&9
	eventually grep -qs 'stopped by SIGSTOP' trace
	run ! read -r -t 0 -u 9
	kill -TERM "$gateway"
	kill -CONT "$gateway"
	hears 201
	ends_with 0 "$gateway"
	prints x mq-tail t
}

@test "a flush that fails is not acknowledged, and is told as a doubt" {
	mq-topic create t
	gateway_with_flush error=EIO
	fails 500 '"line":1,"uncertain":2,"stored":0' "$BULK&flush=sync" \
	    --data-binary $'{"body":"a"}\n{"body":"b"}\n'
	answers 201 $T -d next
}

@test "envelopes may have CRLF, a BOM and blank lines, and share the query's parts" {
	gateway
	printf '\xef\xbb\xbf{"body":"a","key":"own"}\r\n\r\n \n{"body":"b","headers":{"h":"0","g":"2"}}' >lines
	answers 201 "$BULK&tag=x&header=h=1&ids=no" -H 'Idempotency-Key: u' --data-binary @lines
	assert_equal "$reply" '{"stored":2}'
	answers 201 "$BULK&unique=u" --data-binary @lines
	run -0 jq -c '[.body, .key, .tag, .unique, .headers]' <(mq-tail -j t)
	assert_output $'["a","own","x","u/1",{"h":"1"}]\n["b",null,"x","u/2",{"g":"2","h":"1"}]'
	answers 201 "$BULK" -d ''
	assert_equal "$reply" '{"stored":0,"ids":[]}'
}

@test "an envelope means what it does to mq-append, and so does a bad one" {
	gateway
	{
		perl -e 'print "{\"body\":\"", "a" x $_, "\\\"é\\\\\\n\\/\\t", "b" x 9, "\"}\n" for 0 .. 17'
		perl -e 'print "{\"body\":\"", "long" x 100000, "\"}\n"'
		cat <<-'END'
			{ "key": "", "tag": "t", "unique": "u", "body": "" }
			{"body":"\u00e9\b\f\r","key":7}
			{"body":null,"key_base64":"/w=="}
		END
	} >lines
	answers 201 "$BULK" --data-binary @lines
	mq-append -j u lines
	for topic in t u; do
		mq-tail -j $topic | jq -c 'del(.topic, .id, .time)' >$topic.out
	done
	cmp t.out u.out
	for line in '{"body":"a","body":"b"}' '{"key":"k"}' '{"body":"a"}x' '{"body":"a",}' \
	    '{"body":"a\x"}' '{"body":"a\"}' $'{"body":"12345678\t12345678"}' $'{"body":"\xff"}'; do
		fails 400 'line 1: ' "$BULK" --data-binary "$line"
	done
	holds t 22
}

@test "a line that is all structure is refused before it takes the memory" {
	gateway
	for item in '{},' '0,'; do
		perl -e 'print q({"body":"","id":[), $ARGV[0] x $ARGV[1], "0]}\n"' "$item" \
		    $((${#item} == 3 ? 1000 : 400000)) >line
		fails 400 'line 1: an envelope has at most' "$BULK" --data-binary @line
		fails 400 'line 1: an envelope has at most' /receipts/ack --data-binary @line
	done
	perl -e 'print q({"key":1,"body":"), q(\"{[,) x 400001, qq("}\n)' >line
	answers 201 "$BULK" --data-binary @line
}

@test "a bad line is named, and all before it is stored, and nothing after" {
	mq-topic create t max-message=1k
	gateway
	{ seq 30000 | sed 's/.*/{"body":"&"}/'; printf '\n{"body":\n'; seq 300000; } >lines
	fails 400 '"line 30002: bad JSON.*"line":30002,"uncertain":0,"stored":30000}' \
	    "$BULK&ids=no" --data-binary @lines
	mq-tail t | cmp - <(seq 30000)
	printf '{"body":"%s"}\n\n' a "$(printf %02000d 0)" b >lines
	fails 413 '"line 3: .*"stored":1,"ids":\["[0-9a-f]{32}"]' "$BULK" --data-binary @lines
	fails 413 'line 1: it is too long' "$BULK" -X POST -T - < <(head -c 100M /dev/zero)
	holds t 30001
}

@test "an oversized body is refused before it is sent, or as soon as it passes" {
	mq-topic create t max-message=1k
	gateway
	connects
	begins $T 'Content-Length: 1000000000000' 'Expect: 100-continue'
	hears 413
	connects
	begins $T 'Transfer-Encoding: chunked'
	chunk "$(printf %01025d 0)"
	hears 413
	is_dropped
	holds t 0
	answers 201 $T -H 'Transfer-Encoding: chunked' -d "$(printf %01024d 0)"
}

@test "a refusal is not lost to the rest of its body" {
	mq-topic create t max-message=1k
	gateway_by "${STRACE[@]}" -Dfqq \
	    -e trace=sendto,sendmsg -e inject=sendto,sendmsg:delay_enter=100000 mq-http -l 127.0.0.1:0
	connects
	begins $T 'Transfer-Encoding: chunked'
	chunk "$(printf %01025d 0)"
	eventually grep -q 'HTTP/1.1 413' trace
	chunk more
	hears 413
}

@test "a body that is cut short is not stored, though its whole lines are" {
	gateway
	for length in 'Content-Length: 10' 'Content-Length: 100000'; do
		connects
		begins $T "$length"
		printf short >&9
	done
	connects
	begins $T 'Transfer-Encoding: chunked'
	chunk short
	connects
	begins "$BULK" 'Transfer-Encoding: chunked'
	chunk $'{"body":"whole"}\n{"body":"unended"}'
	eventually holds t 1
	exec 9>&-
	stops_cleanly
	prints whole mq-tail t
}

@test "clients that stall or trickle are dropped" {
	trickles() {
		for _ in {1..600}; do
			! read -r -t 0 -u 9 && printf a >&9 || return 0
			sleep 0.05
		done
		fail "it was never dropped"
	}
	trap '' PIPE
	gateway --client-timeout 300ms
	connects
	is_dropped
	connects
	printf 'GET /health HTTP/1.1\r\nX: ' >&9
	trickles
	is_dropped
	for length in 1000 100000; do
		connects
		begins $T "Content-Length: $length"
		trickles
		hears 408
		is_dropped
	done
	holds t 0
}

@test "large bodies share a bounded memory, and small ones still pass" {
	gateway --max-buffered 300k
	head -c 200k /dev/zero >large
	sends_half() {
		connects
		begins $T 'Content-Length: 409600'
		cat large >&9
	}
	is_refused() {
		! http /topics/u/messages --data-binary @large >reply 2>&1 &&
		    grep -q 'max-buffered is 300k","status":503' reply
	}
	# Until it has all been read, the half may be the one that is refused.
	half_is_held() {
		! read -rt 0 -u 9 || sends_half
		is_refused && is_refused && ! read -rt 0 -u 9
	}
	sends_half
	eventually half_is_held
	answers 201 $T -d small
	cat large >&9
	hears 201
	answers 201 $T --data-binary @large
}

@test "a stop closes idle connections, and answers the bodies under way" {
	gateway
	connects
	exec 6<&9
	connects
	begins "$BULK&ids=no" 'Transfer-Encoding: chunked'
	chunk $'{"body":"a"}\n'
	eventually holds t 1
	kill -TERM "$gateway"
	is_dropped 9<&6
	chunk $'{"body":"b"}\n'
	hears 503
	assert_regex "$reply" 'stopping.*"line":3,"uncertain":0,"stored":2'
	ends_with 0 "$gateway"
}
