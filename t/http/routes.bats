# The routes of mq-http, with curl: reading, leases, administration and figures.
# shellcheck disable=SC2154 # http.bash sets its variables
# shellcheck disable=SC2030,SC2031 # each test has its own token

load ../helpers
load ../http
load ../cluster

root=$(realpath "$BATS_TEST_DIRNAME/../..")

# remote_gateway [OPTION...]: one that reaches the store through a server.
remote_gateway() {
	gateway -s "exec:exec mq-serve --stdio -s \"\$STORE_DIRECTORY\"" "$@"
}

# gives JQ WORDS PATH [CURL-OPTION...]: the filter makes those of the reply.
gives() {
	answers 200 "${@:3}" || return
	prints "$2" jq -r "$1" reply
}

bodies() {
	gives .body "$@"
}

take_token() {
	after=$(sed -n 's/^MQ-After: \(.*\)\r$/\1/p' head)
	[[ $after ]] || fail "no token in: $(<./head)"
}

# page WORDS PATH: going on from $after, it has those bodies.  Sets after.
page() {
	bodies "$1" "$2&after=${after-}" && take_token
}

# pages PATH: print the bodies of page after page, until one is empty.
pages() {
	local after=

	while answers 200 "$1&after=$after" && take_token && [[ $reply ]]; do
		cat reply
	done >paged
	jq -r .body paged
}

# stream PATH [CURL-OPTION...]: start reading events into the file "events".
stream() {
	rm -f events
	spawn curl -q -sSN -g --noproxy '*' -H 'Accept: text/event-stream' \
	    -o events "${@:2}" "$base$1"
	streamer=$!
	eventually grep -qs '^id: ' events
}

# has_events WORDS: the stream comes to have just those bodies.  Sets after.
has_events() {
	eventually grep -q "\"body\":\"${1##* }\"" events
	prints "$1" jq -r .body <(sed -n 's/^data: //p' events)
	after=$(sed -n 's/^id: //p' events | tail -n 1)
}

@test "curl alone publishes, consumes, acknowledges and traces a message" {
	gateway
	all_bytes >bytes
	answers 201 '/topics/orders/messages?key=A%2017&tag=new' --data-binary @bytes
	id=$(jq -r .id reply)
	answers 201 '/topics/bills/messages?key=A%2017' -d paid
	gives '.id, .attempt' "$id 1" '/groups/g/lease?topic=orders' -X POST
	mv reply leased
	bodies '' '/groups/g/lease?topic=orders' -X POST
	gives '.lag, .leases' '1 1' /groups
	gives '.settled, .dead' '1 0' /receipts/ack --data-binary @leased
	gives '.lag, .leases' '0 0' /groups
	gives .topic 'orders bills' '/messages?key=A%2017'
	gives .topic bills '/messages?key=A%2017&topic=b*'
	gives .topic orders '/messages?key=A%2017&max=1'
	gives .topic '' '/messages?key=A%2017&until=2020-01-01'
	assert_equal "$(http "/messages/$id")" "$(mq-query -j -i "$id")"
	answers 200 "/messages/$id?format=raw"
	cmp reply bytes
	has_header 'Content-Type: application/octet-stream'
	has_header 'Content-Disposition: attachment'
	stops_cleanly
}

@test "reading takes mq-tail's positions and filters" {
	at_time '2026-01-01 10:00:00' mq-append -k k -t red t <<<$'a\nb'
	at_time '2026-01-01 11:00:00' mq-append -H h=1 -t blue t <<<c
	mq-append u <<<d
	mq-tail -g g -m 1 t >/dev/null
	gateway
	assert_equal "$(http /topics/t/messages)" "$(mq-tail -j t)"
	bodies 'a b c d' '/topics/*/messages'
	for asked in 'last=2:b c' offset=2:c 'max=2:a b' 'key=k:a b' tag=green,blue:c \
	    'tag=red&tag=blue:a b c' header=h=1:c 'group=g:b c' 'queue=0&last=0:' \
	    since=2026-01-01T11%3A00Z:c 'until=2026-01-01T10%3A30Z:a b'; do
		bodies "${asked#*:}" "/topics/t/messages?${asked%%:*}"
	done
	lags g t 2
	page b '/topics/t/messages?group=g&max=1'
	page c '/topics/t/messages?group=g&max=1'
}

resumes_exactly() {
	mq-topic create t.a queues=7
	mq-append --at '2026-01-01T11:30Z' t.b <<<''
	at_time '2026-01-01 11:00:00' mq-append --delay 1h t.a <<<delayed
	seq 12 | at_time '2026-01-01 11:00:00' mq-append -K 1 -t x t.a
	seq 13 15 | at_time '2026-01-01 11:00:00' mq-append t.b
	seq 16 20 | at_time '2026-01-01 09:00:00' mq-append -K 1 -t x t.a
	mq-tail 't.*' >/dev/null
	seq 21 23 | mq-append -t x t.c
	"$1"
	diff <(pages '/topics/t.*/messages?max=2') <(mq-tail 't.*')
	diff <(pages '/topics/t.*/messages?max=5&tag=x&last=9') <(mq-tail -t x -n 9 't.*')

	page '' '/topics/t.*/messages?last=0'
	((${#after} < 64))
	stops_cleanly
	mq-append t.new <<<one
	mq-append --delay 1ms t.a <<<two
	"$1"
	eventually holds t.a 19
	page 'one two' '/topics/t.*/messages?last=0'
	page '' '/topics/t.*/messages?last=0'
	stops_cleanly
}

@test "a token resumes exactly: many queues, a glob, delays, and a clock that steps back" {
	resumes_exactly gateway
}

@test "a token resumes exactly from a remote store" {
	resumes_exactly remote_gateway
}

@test "a token outlasts expiry, and one that is not this store's is refused" {
	mq-topic create t max-age=1h
	at_time '2026-01-01 10:00:00' mq-append t <<<$'a\nb'
	mq-append t <<<c
	gateway
	page a '/topics/t/messages?max=1'
	mq-gc >/dev/null
	page c '/topics/t/messages?max=1'
	fails 400 'not a whole token' "/topics/t/messages?after=${after%??}"
	fails 400 'Last-Event-ID' /topics/t/messages -H 'Last-Event-ID: 00'
	seq 1000 | mq-append -s other t
	gateway -s other
	fails 409 "not in this store's log" "/topics/t/messages?after=$after"
}

tells_of_expiry() {
	mq-topic create t queues=2 max-age=1h
	seq 5 | at_time '2026-01-01 10:00:00' mq-append t
	mq-append t <<<live
	"$1"
	page 1 '/topics/t/messages?max=1'
	run -1 grep -i missed head
	mq-gc >/dev/null
	answers 200 "/topics/t/messages?format=sse&max=1&after=$after"
	assert_regex "$reply" $'\nevent: missed\ndata: \\{"missed":4}\n\ndata: [^\n]*"live"'
	page live '/topics/t/messages?max=1'
	has_header 'MQ-Missed: 4'
	page '' '/topics/t/messages?max=1'
	run -1 grep -i missed head

	# This reader is overtaken while it waits for its client.
	mq-topic create big max-age=1h
	seq -f %0999.0f 40000 | at_time '2026-01-01 10:00:00' mq-append big
	http /topics/big/messages 2>error | { head -c 1; mq-gc; wc -l >count; } >/dev/null || true
	(($(<count) < 40000))
	grep -F 'curl: (18)' error
}

@test "a reader is told of messages that expired before it reached them" {
	tells_of_expiry gateway
}

@test "a reader of a remote store is told of messages that expired" {
	tells_of_expiry remote_gateway
}

@test "a lease with another filter than its group's is refused, and no read commits" {
	mq-append -t red t <<<a
	mq-append -t blue t <<<b
	gateway
	bodies b '/groups/g/lease?topic=t&tag=blue' -X POST
	mv reply leased
	fails 409 'filter.*passed over' '/groups/g/lease?topic=t&tag=red' -X POST
	fails 409 filter '/groups/g/lease?topic=t' -X POST
	gives .settled 1 /receipts/ack --data-binary @leased
	answers 200 '/groups/g/seek?topic=t&to=EARLIEST' -X POST
	for query in '' '&wait=1s' '&format=sse&max=2'; do
		answers 200 "/topics/t/messages?group=g$query"
		assert_regex "$reply" '"a".*"b"'
	done
	lags g t 2
	bodies a '/groups/g/lease?topic=t&tag=red' -X POST
}

@test "parameters are read as people type them" {
	at_time '2026-06-01 07:59:00' mq-append -t paid t <<<early
	at_time '2026-06-01 08:01:00' mq-append -t sent -H X-Id=a=b t <<<late
	gateway
	for time in 2026-06-01T10:00:00+02:00 2026-06-01T10:00%2B02 20260601T100000+0200 \
	    '01/Jun/2026:10:00:00%20+0200' 'Mon+Jun+01+2026+10:00:00+GMT+0200+(CEST)' \
	    %202026-06-01T08:00Z; do
		bodies late "/topics/t/messages?since=$time"
		bodies early "/topics/t/messages?until=$time"
		gives .new 1 "/groups/g/seek?topic=t&to=$time&dry-run=ON" -X POST
	done
	bodies 'early late' '/topics/t/messages?Tag=paid,+sent&FORMAT=JSONL'
	bodies late '/topics/t/messages?header=X-Id:+a=b'
	answers 201 '/topics/t/messages?at=+1h' -d held
	answers 201 '/topics/t/messages?at=2040-01-01T10:00+02:00' -d held
	answers 201 '/topics/t/messages?tag-header=X-Event&header=a=1&header=a:+2' \
	    -H 'X-Event: push  ' -d hook
	bodies hook '/topics/t/messages?tag=push&header=a=2'
	answers 201 '/topics/t/messages?tag=a\,b' -d comma
	answers 201 '/topics/t/messages?tag-header=X-Event' -H 'X-Event: a,b' -d data
	bodies 'comma data' '/topics/t/messages?tag=a\,b'
	while read -r method path regex; do
		fails 400 "$regex" "$path" -X "$method"
	done <<-'END'
		GET /topics/t/messages?last=+5 give offset
		GET /topics/t/messages?since=2026-06-01+10 bad time
		POST /groups/g/seek?topic=t&to=+5 not moved by a count
		POST /topics/t/messages?tag=a,b only one tag
		POST /topics/t/messages?at=1h with delay=
		POST /topics/t/messages?delay=tomorrow with at=
		POST /topics/t/messages?unique-header= not the name of one header
		POST /topics/t/messages?unique-header=X-Id: not the name of one header
	END
	holds t 5
}

@test "bodies are read as people save them, or the mistake is named" {
	gateway
	answers 201 /topics/t -X PUT \
	    --data-binary $'\xef\xbb\xbf# queues=9\r\n\r\n Queues = 2\r\n; more\r\nmax-age=3+hours&flush=sync'
	gives '.queues, .max_age, .flush' '2 3h sync' /topics
	printf '%s\n' '# orders' queues=3 >settings
	fails 400 'one comment.*data-binary' /topics/u -X PUT -d @settings
	fails 400 'JSON object' /topics/u -X PUT -d '[{"queues":2}]'
	fails 400 'takes no body' /groups/g/lease -d topic=t
	printf '{"body":"%s","receipt":"00"}\n' a b >lines
	for path in '/topics/t/messages?format=jsonl' /receipts/ack; do
		fails 400 'one a line.*jq -c' "$path" --data-binary "$(jq . lines)"
		fails 400 'one a line.*jq -c' "$path" --data-binary "$(jq -sc . lines)"
		fails 400 data-binary "$path" -d @lines
	done
	fails 400 'format=jsonl takes envelopes' '/topics/t/messages?format=jsonl' -d '{"a":1}'
	gzip lines
	fails 400 'send Content-Encoding: gzip' '/topics/t/messages?format=jsonl' --data-binary @lines.gz
	holds t 0
	gives .topic t /topics
}

@test "a long reply is streamed, and a page of it ends where its token says" {
	seq 20000 | mq-append t
	head -c 3000000 /dev/zero | tr '\0' x | mq-append -w t
	mq-append t <<<end
	gateway
	cmp <(http /topics/t/messages) <(mq-tail -j t)
	answers 200 '/topics/t/messages?after='
	(($(wc -l <reply) < 20000))
	cmp <(pages '/topics/t/messages?wait=0') <(mq-tail t)
}

@test "a long poll ends with the first message, or empty when its time is up" {
	gateway
	page '' '/topics/t/messages?wait=10ms'
	spawn curl -q -sS --noproxy '*' -o polled "$base/topics/t/messages?wait=5m&after=$after"
	mq-append t <<<news
	ends_with 0 $!
	prints news jq -r .body polled
}

@test "events resume from Last-Event-ID across a restart" {
	mq-topic create t queues=3
	mq-append t <<<old
	gateway
	stream '/topics/t/messages?last=0'
	after=$(sed -n 's/^id: //p' events)
	stops_cleanly
	ends_with 0 "$streamer"
	mq-append t <<<missed
	gateway
	stream '/topics/t/messages?last=0' -H "Last-Event-ID: $after"
	mq-append t <<<live
	has_events 'missed live'
	mq-append t <<<more
	answers 200 '/topics/t/messages?last=0&format=sse&max=1' -H "Last-Event-ID: $after"
	has_header 'Content-Type: text/event-stream'
	assert_regex "$reply" $'^id: [0-9a-f]+\n\ndata: [^\n]*"more"}\nid: [0-9a-f]+\n\nevent: end\n'
	stops_cleanly
}

@test "leases are refused, extended, made dead and redriven" {
	mq-append t <<<$'a\nb\nc'
	gateway
	lease='/groups/g/lease?topic=t&attempts=2&lease=1h'
	bodies 'a b' "$lease&max=2" -X POST
	mapfile -t receipts < <(jq -r .receipt reply)
	gives .settled 1 "/receipts/extend?lease=2h&receipt=${receipts[0]}" -X POST
	gives '.settled, .dead' '1 0' '/receipts/nack?delay=0' -d $'\xef\xbb\xbf"'"${receipts[0]}"$'"\r\n\r\n'
	fails 409 'stale receipt' /receipts/ack -d "${receipts[0]}"$'\n'"${receipts[1]}"
	prints "1 ${receipts[0]}" jq -r '.settled, .stale[]' reply
	gives '.body, .attempt' 'a 2 c 1' "$lease&max=9" -X POST
	mv reply leased
	fails 400 'line 3: not a whole receipt' /receipts/ack --data-binary "$(<leased)"$'\nxx'
	gives .dead 2 '/receipts/nack?dead=yes&error=no%20good' --data-binary @leased
	gives '.headers."mq-error"' 'no good no good' /topics/g.dead/messages
	gives .redriven 2 /groups/g/redrive -X POST
	bodies 'a c' "$lease&max=9" -X POST
	mv reply leased
	gives .settled 2 '/receipts/nack?delay=1h' --data-binary @leased
	bodies '' "$lease" -X POST
	gives .retries 2 /groups/g
	stops_cleanly
}

@test "a nack with no delay backs off, each message for a time of its own" {
	seq 40 | mq-append t
	gateway
	lease='/groups/g/lease?topic=t&max=40&lease=1h'
	for _ in {1..10}; do
		http "$lease&attempts=99" -X POST >leased
		gives .settled 40 '/receipts/nack?delay=0&flush=none' --data-binary @leased
	done
	gives .attempt "$(yes 11 | head -n 40 | xargs)" "$lease&attempts=99" -X POST
	mv reply leased
	gives .settled 40 /receipts/nack --data-binary @leased
	bodies '' "$lease" -X POST
	# The eleventh waits ten minutes, and up to a quarter more.
	for minutes in 9 11 13; do
		at_time "$(date -u -d "$minutes minutes 15 seconds" '+%F %T')" \
		    mq-tail -g g --lease 1h --attempts 99 -j t | wc -l
	done >counts
	mapfile -t due <counts
	((due[0] == 0 && due[1] > 0 && due[2] > 0 && due[1] + due[2] == 40))
}

@test "lease requests share a group with each other and with mq-work" {
	mq-topic create t
	gateway
	spawn mq-work -f -g g t -- sh -c 'cat >>worked; exec sleep 600'
	worker=$!
	eventually has_members 1
	# Requests that differ are members of their own, and so can be counted.
	for i in 1 2 3; do
		spawn curl -q -sS --noproxy '*' -o "leased.$i" -X POST \
		    "$base/groups/g/lease?topic=t&wait=5m&lease=${i}m"
	done
	eventually has_members 4
	seq 4 | mq-append t
	eventually has_members 1
	eventually test -s worked -a -s leased.1 -a -s leased.2 -a -s leased.3
	prints '1 2 3 4' sort worked <(jq -r .body leased.?)
	track "$(children_of "$worker" sleep)"
}

@test "a client that goes while it waits for a lease costs no attempt" {
	mq-topic create t
	gateway
	spawn curl -q -sS --noproxy '*' -X POST "$base/groups/g/lease?topic=t&wait=5m"
	eventually has_members 1
	kill $!
	eventually has_members 0

	# This one goes in mid-reply, with its messages leased.
	yes "$(printf %01000d 0)" | head -n 10000 | mq-append t
	http '/groups/g/lease?topic=t&max=10000&lease=1h' -X POST 2>/dev/null | head -c 1
	eventually has_members 0
	gives .attempt 1 '/groups/g/lease?topic=t&wait=20s' -X POST
	prints 0 jq .offset reply
}

@test "topics and groups are administered, and listed as the programs list them" {
	gateway
	answers 201 /topics/a -X PUT -d '{"queues":2,"max-age":"1h","compress":true}'
	answers 201 /topics/b -X PUT -d 'queues=3&max-size=1%4d'
	answers 201 /topics/c -X PUT
	answers 200 /topics/a -X PATCH -d $'flush=sync\r\nmax-age=2h\r\n'
	answers 200 /topics/b -X PATCH -d '{"max-size":null}'
	gives '.queues, .max_age' '2 2h' '/topics?max=1'
	has_header 'MQ-Total: 3'
	gives .topic c '/topics?match=[bc]&after=b'
	assert_equal "$(http /topics)" "$(mq-topic list -j)"
	seq 5 | mq-append -q 1 a
	gives .messages '5 0' '/topics?figures=yes&max=2'
	gives '.queue, .first, .next' '0 0 0 1 0 5' /topics/a/queues
	gives .new '0 5' '/groups/g/seek?topic=a&to=latest' -X POST
	gives .lag 5 '/groups/g/seek?topic=a&to=earliest&queue=1&dry-run=yes' -X POST
	lags g a 0
	gives .lag 2 '/groups/g/seek?topic=a&to=3&queue=1' -X POST
	gives '.messages, .groups[].lag' '5 2' /topics/a
	assert_equal "$(jq -c '.settings[]' reply)" "$(mq-topic show -j a)"
	gives '.cursor' '0 3' /groups/g
	gives .group '' '/groups?match=x*'
	gives '.topics, .groups, .messages, .lag, .user' '3 1 5 2 null' /status
	gives '.type, .role' 'store primary' /brokers
	answers 200 /groups/g -X DELETE
	answers 200 /topics/a -X DELETE
	fails 404 'group' /groups/g
	fails 404 'no such topic' /topics/a
	stops_cleanly
}

@test "bad input is named" {
	mq-append t <<<a
	gateway
	while read -r status method path regex; do
		fails "$status" "$regex" "$path" -X "$method"
	done <<-'END'
		404 GET /topics/none/messages no such topic
		400 GET /topics/a%20b/messages topic
		400 GET /topics/t/messages?last=x parameter last
		400 GET /topics/t/messages?last=1&offset=1 only one of
		400 GET /topics/t/messages?max=1&max=2 more than once
		400 GET /topics/t/messages?wait=1h at most 5m
		400 GET /topics/t/messages?since=%ff parameter since
		400 GET /topics/t/messages?group=a%00b holds a NUL
		400 GET /topics/t/messages?header=x NAME=VALUE
		400 GET /topics/t/messages?format=xml jsonl or sse
		400 GET /messages parameter key: it is missing
		400 GET /messages/12 32 hex digits
		404 GET /messages/00000000000000000000000000000000 no such message
		400 POST /groups/g/lease parameter topic
		400 POST /groups/g/lease?topic=t&max=10001 parameter max
		400 POST /groups/g/lease?topic=t&lease=0 at least
		400 POST /receipts/extend parameter lease
		400 POST /receipts/nack?dead=maybe neither yes nor no
		400 POST /receipts/nack?error=%ff UTF-8
		400 POST /groups/g/seek?topic=t&to=there earliest, latest
		400 DELETE /topics/* topic
		404 PATCH /topics/none no such topic
	END
	fails 400 colour /topics/t -X PATCH -d colour=red
	fails 400 'bad JSON' /topics/t -X PATCH -d '{"queues":'
	fails 400 'must be a string' /topics/t -X PATCH -d '{"queues":[]}'
	fails 400 NUL /topics/t -X PATCH -d 'queues=2%00x'
	fails 400 'line 1: not an envelope' /receipts/ack -d '{"body":"a"}'
	stops_cleanly
}

keeps_to_rights() {
	mq-user add access ops 'admin=*' >ops.secret
	mq-user add access acme prefix=acme. >acme.secret
	mq-user add access reader 'read=acme.*' >reader.secret
	for owner in acme zed; do
		mq-append -k key "$owner.t" <<<"of-$owner"
		mq-tail -j -g "$owner.g" --lease 1h "$owner.t" >"$owner.leased"
	done
	"$1" --access access
	for user in ops acme reader; do
		declare "$user=$user:$(sed -n 's/^secret *= *//p' "$user.secret")"
	done

	# Each route, about another's names, and about its own by one who may only read.
	while read -r method path may_read; do
		fails 401 . "${path//%/acme}" -X "$method"
		fails 403 'permission denied' "${path//%/zed}" -X "$method" -u "$acme"
		answers "$may_read" "${path//%/acme}" -X "$method" -u "$reader"
	done <<-END
		GET /topics/%.t/messages 200
		GET /topics/acme.t/messages?group=%.g 403
		GET /messages?key=key&topic=%.t 200
		GET /topics/%.t 200
		GET /topics/%.t/queues 200
		PUT /topics/%.new 403
		PATCH /topics/%.t 403
		DELETE /topics/%.t 403
		POST /groups/%.g/lease?topic=acme.t 403
		POST /groups/acme.g/lease?topic=%.t 403
		GET /groups/%.g 403
		DELETE /groups/%.g 403
		POST /groups/%.g/seek?topic=acme.t&to=0 403
		POST /groups/acme.g/seek?topic=%.t&to=0 403
		POST /groups/%.g/redrive 403
	END
	for verb in ack nack extend?lease=1h; do
		fails 403 'permission denied' "/receipts/$verb" -d @zed.leased -u "$acme"
	done
	fails 404 'no such message' "/messages/$(jq -r .id zed.leased)" -u "$acme"
	bodies of-acme "/messages/$(jq -r .id acme.leased)" -u "$acme"
	for path in /topics '/topics?figures' /groups '/messages?key=key' /metrics; do
		fails 401 . "$path"
		answers 200 "$path" -u "$acme"
		[[ $reply == *acme.t* && $reply != *zed* && $reply != *request* ]]
		answers 200 "$path" -u "$ops"
		[[ $reply == *zed.t* ]]
	done
	gives '.user, .topics, .groups, (.gateway | length)' 'acme 1 1 0' /status -u "$acme"
	gives '.topics, .groups' '1 0' /status -u "$reader"
	gives '.topics, .groups' '2 2' /status -u "$ops"
	gives .type store /brokers -u "$acme"
	answers 200 /health

	gives .dead 1 '/receipts/nack?dead' -d @acme.leased -u "$acme"
	answers 201 /topics/acme.new -X PUT -u "$acme"
	gives .new 0 '/groups/acme.h/seek?topic=acme.t&to=0' -X POST -u "$acme"
	bodies of-acme '/groups/acme.h/lease?topic=acme.t' -X POST -u "$acme"
	bodies of-acme '/topics/*.t/messages' -u "$acme"
	gives .redriven 1 /groups/acme.g/redrive -X POST -u "$acme"
	bodies 'of-acme of-zed' '/topics/*.t/messages' -u "$ops"
	stops_cleanly
}

@test "each route keeps to its user's rights in a directory" {
	local_store
	keeps_to_rights gateway
}

@test "each route keeps to its user's rights in a remote store" {
	keeps_to_rights remote_gateway
}

@test "metrics pass promtool whatever the names" {
	mq-append 'é"}{\#' <<<a
	mq-group seek '"}\n' 'é"}{\#' earliest >/dev/null
	remote_gateway --timeout 30s
	answers 404 /topics/none
	answers 200 /metrics
	promtool check metrics <reply
	grep -F 'mq_group_lag_messages{group="\"}\\n",topic="é\"}{\\#"} 1' reply
	grep '^mq_http_request_failures_total{.*} 1$' reply
	grep '^mq_request_duration_seconds_count' reply
}

is_unhealthy() {
	! http /health >/dev/null 2>&1
}

@test "health tells whether the store answers, and nothing else" {
	fresh_cluster
	starts server mq-serve -s store
	gateway -s "${urls[server]}"
	gives .healthy true /health
	kills server
	eventually is_unhealthy
	fails 503 '"the store does not answer"' /health
}

@test "the routes work over a cluster of two broker groups" {
	fresh_cluster
	name_servers 1
	broker_group a
	broker_group b
	gateway --timeout 1s
	answers 201 /topics/t -X PUT -d 'queues=4&brokers=a,b'
	gives .broker 'a b a b' /topics/t/queues
	seq 12 | mq-append -K 1 t
	diff <(pages '/topics/t/messages?max=5' | sort -n) <(seq 12)
	diff <(pages '/topics/t/messages?max=1&last=5' | sort) <(mq-tail -n 5 t | sort)
	page '' '/topics/t/messages?last=0'
	mq-append -q 1 t <<<on-b
	page on-b '/topics/t/messages?last=0&wait=20s'
	mq-append -q 0 t <<<on-a
	stream '/topics/t/messages?last=0' -H "Last-Event-ID: $after"
	has_events on-a
	bodies 7 '/messages?key=7'
	answers 200 '/groups/g/lease?topic=t&max=99' -X POST
	mv reply leased
	gives .settled 14 /receipts/ack --data-binary @leased
	gives '.cluster, .messages, .lag' 'true 14 0' /status
	gives 'select(.type == "broker").broker' 'a b' /brokers
	gives .healthy true /health
	stops_cleanly

	gateway --timeout 1s
	gives .group g /groups
	kills b1
	answers 200 /metrics
	grep -Fx 'mq_broker_up{broker="b"} 0' reply
	gives .group g /groups
	has_header 'MQ-Incomplete: .*'
}

# With such a timeout, a route that waited for the failover would never answer.
@test "figures do not wait for a failover, and publishing does" {
	fresh_cluster
	name_servers 1
	broker_group a 2
	gateway --timeout 1h
	answers 201 '/topics/t/messages?replicas=1' -d before
	gives .messages 1 /status
	kills a1
	spawn curl -q -fsS --noproxy '*' -d during -o during "$base/topics/t/messages"
	publisher=$!
	eventually gives '.incomplete != null' true /status
	gives 'select(.type == "broker").broker' a /brokers
	for path in /groups /topics /metrics; do
		answers 200 $path
		has_header 'MQ-Incomplete: .*'
	done
	fails 503 'does not answer' /health
	run ! has_ended "$publisher"
	promotes a2
	ends_with 0 "$publisher"
	bodies during "/messages/$(jq -r .id during)"
	prints 'before during' mq-tail t
	eventually gives '.incomplete, .messages' 'null 2' /status
}

has_confirmed() {
	mq-stat --prometheus | grep -q "_count{.*request=\"flush\".*} $1\$"
}

@test "idle handles have their flushes confirmed, and owe nothing to a server that dies" {
	fresh_cluster
	starts server mq-serve -s store
	export MQ_STORE=${urls[server]}
	gateway --timeout 1s
	answers 201 '/topics/t/messages?flush=async' -d x
	eventually has_confirmed 1
	answers 200 '/groups/g/lease?topic=t' -X POST
	mv reply leased
	gives .settled 1 '/receipts/ack?flush=async' --data-binary @leased
	eventually has_confirmed 2
	kills server
	stops_cleanly
}

@test "with --flush async, acknowledgements share their flushes, which come by themselves" {
	seq 51 | mq-append t
	mq-tail -g g --lease 1h -j t | jq -r '.receipt | @uri' >receipts
	gateway_by "${STRACE[@]}" -Dfqq \
	    -P "$(echo "$PWD"/store/commitlog/*)" -e trace=fdatasync \
	    mq-http -l 127.0.0.1:0 --flush async
	gives .settled 1 "/receipts/ack?receipt=$(head -n 1 receipts)" -X POST
	eventually grep -q fdatasync trace
	sed "1d; s|.*|url = $base/receipts/ack?receipt=&|" receipts >urls
	assert_equal "$(curl -q -fsS --noproxy '*' -X POST -K urls | grep -c '"settled":1')" 50
	stops_cleanly
	(($(grep -c 'fdatasync(' trace) < 50))
}

@test "the OpenAPI file has just the routes and parameters of the table" {
	gateway
	answers 200 /openapi.json
	has_header 'Content-Type: application/json'
	jq -e '. as $all | [.. | ."$ref"? // empty | ltrimstr("#/") / "/"] |
	    all(. as $path | $all | getpath($path))' reply
	jq -r '.components.parameters as $shared | .paths | to_entries[] |
	    .key as $path | .value | to_entries[] | [(.key | ascii_upcase), $path] +
	    [.value.parameters[]? | $shared[."$ref" // "" | sub(".*/"; "")] // . |
	    select(.in == "query").name] | join(" ")' reply | sort >described
	perl -0ne 'while (/\{ "([A-Z]+)", "(\/.*?)",((?:\s*".*?")+),/g) {
	    my @route = ($1, $2, $3);
	    print join(" ", @route[0, 1], $route[2] =~ /[a-z-]+/g), "\n" }' \
	    "$root"/cmd/mq-http/{publish,routes}.c | sort | diff - described
}

@test "the manual has a curl line for each route, and each works" {
	gateway
	sed -n '/^\.Sh ROUTES/,/^\.Sh /{/^\.Bd -literal/,/^\.Ed/{/^\./!p}}' "$root/man/mq-http.1" |
	    sed 's/\\e/\\/g; s/\\&//g; s/^while /if /; s/^do$/then/; s/^done$/fi/' >lines
	# shellcheck disable=SC2016 # the inner shell expands it
	url=$base bash -o pipefail -ec 'curl() {
	    command curl -q --noproxy "*" -fsSv -m 30 "$@" 2>>asked; }; . ./lines' >said
	grep -q '^{"settled":1,' said
	[[ -s page ]]
	http /openapi.json | jq -r '.paths | to_entries[] | .key as $path | .value |
	    keys[] | "\(ascii_upcase) \($path)"' >routes
	while read -r method path; do
		grep -Eq "^> $method ${path//'{name}'/[^/]+}[? ]" asked ||
		    fail "no line for $method $path"
	done <routes
}
