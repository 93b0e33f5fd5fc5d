# mq-http: logins, rights, quotas, origins, TLS, reloading and systemd.
# shellcheck disable=SC2154 # http.bash sets the variables

load ../helpers
load ../servers
load ../http

T=/topics/t/messages

# adds_user NAME [KEY=VALUE...]: sets login to NAME:SECRET.
adds_user() {
	login=$1:$(mq-user add access "$@" | sed -n 's/^secret *= *//p')
}

# posts HEADER...: a message of two bytes, on descriptor 9.
posts() {
	printf '%s\r\n' "POST $T HTTP/1.1" 'Host: localhost' 'Content-Length: 2' "$@" '' '' >&9
}

@test "a secret logs in, by Basic or Bearer, to the user's rights and no more" {
	adds_user ann write=t
	gateway --access access
	answers 201 $T -u "$login" -d basic
	answers 201 $T -H "Authorization: bearer $login" -d bearer
	fails 401 'secret are needed' $T -d x
	has_header 'WWW-Authenticate: Basic .*'
	fails 401 'wrong user or secret' $T -u "${login}x" -d x
	fails 401 'wrong user or secret' $T -u "bob:${login#*:}" -d x
	for header in 'Basic !' 'Basic YW5u' 'Bearer ann:' "Digest $login"; do
		fails 401 'must be Basic' $T -H "Authorization: $header" -d x
	done
	fails 403 'ann may not write to topic u' /topics/u/messages -u "$login" -d x
	fails 403 'ann may not' '/topics/u/messages?format=jsonl' -u "$login" -d '{"body":""}'
	answers 200 /health
	prints 'basic bearer' mq-tail t
	stops_cleanly
	grep -q "^mq-http: 127.0.0.1:.*wrong user or secret" http.log
	run -1 grep -F -- "${login#*:}" http.log
}

@test "each request of a connection has the rights of its own credential" {
	adds_user bob read=t
	bob=$login
	adds_user ann write=t
	gateway --access access
	for case in '401' "401 ${login%?}" "403 $bob"; do
		connects
		for _ in 1 2; do
			posts "Authorization: Bearer $login"
			hears 201
		done
		read -r code given <<<"$case"
		posts ${given:+"Authorization: Bearer $given"}
		hears "$code"
	done
	holds t 6
}

@test "a uid and the anonymous user log in, but not under an unknown name" {
	mq-user add access me --no-secret "uid=$EUID" write=t
	mq-user add access guest --no-secret anonymous=yes write=open
	adds_user ann write=t
	gateway_at_socket --access access
	answers 201 $T -d uid
	fails 403 'user me may not' /topics/open/messages -d x
	fails 403 'unknown host' $T -H 'Host: rebound.example' -d x
	gateway --access access
	answers 201 /topics/open/messages -d x
	fails 401 'user guest may not' $T -d x
	fails 403 'unknown host' /topics/open/messages -H 'Host: rebound.example' -d x
	answers 201 $T -H 'Host: any.example' -u "$login" -d secret
	prints 'uid secret' mq-tail t
}

@test "without users, only our own names are answered" {
	gateway --host mq.example
	for host in localhost LocalHost:1 127.0.0.2 '[::1]:80' MQ.example:8080; do
		answers 201 $T -H "Host: $host" -d x
	done
	for host in rebound.example localhost.example 127.0.0.1.example 192.0.2.1 'a b'; do
		fails 403 'unknown host' $T -H "Host: $host" -u any:thing -d x
	done
	fails 403 'unknown host' /health -H 'Host: rebound.example'
	holds t 5
	refuses 78 access mq-http -l 0.0.0.0:0
}

@test "a target that is a whole URL is routed, and overrules Host" {
	gateway
	answers 200 / --request-target HTTP://localhost:1/health -H 'Host: rebound.example'
	answers 200 / --request-target http://localhost
	fails 403 'unknown host' / --request-target http://rebound.example/health
	for target in http:///health http://ann@localhost/health; do
		fails 400 'must have a host' / --request-target "$target"
	done
	target=(--request-target "http://localhost:1$T?key=k" -d x)
	fails 403 'another origin' / "${target[@]}" -H "Origin: $base"
	answers 201 / "${target[@]}" -H 'Origin: http://localhost:1'
	prints k mq-tail -F '{key}\n' t
}

@test "a page of another origin may not write" {
	gateway
	for header in 'Origin: http://other.example' 'Origin: null' 'Origin: http://127.0.0.1:1' \
	    'Sec-Fetch-Site: cross-site' 'Sec-Fetch-Site: same-site'; do
		fails 403 'another origin' $T -H "$header" -d x
	done
	fails 403 'another origin' "$T?format=jsonl" -H 'Origin: null' -d '{"body":""}'
	answers 200 /health -H 'Sec-Fetch-Site: cross-site'
	answers 201 $T -H "Origin: $base" -d x
	answers 201 $T -H 'Origin: https://proxy.example' -H 'Sec-Fetch-Site: same-origin' -d x
	holds t 2
}

@test "connections are limited, for a user and in all" {
	adds_user ann write=t connections=1
	gateway --access access
	connects
	posts "Authorization: Bearer $login"
	hears 201
	fails 429 'connections = 1' $T -u "$login" -d x
	has_header 'Retry-After: 1'
	exec 9>&-
	eventually http $T -u "$login" -d x -o /dev/null
	gateway --max-connections 1
	connects
	posts
	hears 201
	fails 503 'too many connections' /health
}

@test "bytes count against the quota, in and out" {
	adds_user in write=t bytes-per-second=1k
	in=$login
	adds_user out write=t bytes-per-second=10k
	gateway --access access
	head -c 60k /dev/zero >large
	run -28 http $T -u "$in" --data-binary @large -m 0.5
	fails 429 'bytes-per-second = 1k' $T -u "$in" -d x
	# The ids are three times the size of these lines.
	yes '{"body":""}' | head -n 1500 >lines
	spawn curl -q -s --noproxy '*' -u "$login" --data-binary @lines "$base$T?format=jsonl" >ids
	eventually holds t 1500
	assert [ ! -s ids ]
	stops_cleanly
}

@test "a reload cuts off a user who is changed, and admits a new one" {
	adds_user ann write=t
	ann=$login
	gateway --access access
	connects
	posts "Authorization: Bearer $ann"
	hears 201
	adds_user bob write=t
	kill -HUP "$gateway"
	eventually grep -q reloaded http.log
	answers 201 $T -u "$login" -d x
	posts "Authorization: Bearer $ann"
	hears 201
	mq-user remove access ann
	kill -HUP "$gateway"
	is_dropped
	fails 401 wrong $T -u "$ann" -d x
	stops_cleanly
}

@test "under TLS a certificate logs in, and a new one of ours is taken up" {
	authority ca
	authority other
	certificate server ca subjectAltName=IP:127.0.0.1
	certificate ann ca extendedKeyUsage=clientAuth
	mq-user add access ann --no-secret certificate=ann write=t
	mq-topic create t max-message=1M
	gateway --access access --tls-cert server.pem --tls-key server.key --tls-ca ca.pem
	via=(--cacert ca.pem)
	fails 401 needed $T -d x
	via+=(--cert ann.pem --key ann.key)
	head -c 1M /dev/urandom >large
	answers 201 $T --data-binary @large
	mq-tail -w t | cmp - large
	fails 413 max-message $T -X POST -T - < <(head -c 100M /dev/zero)
	fails 403 'another origin' $T -H "Origin: ${base/https/http}" -d x
	certificate server other subjectAltName=IP:127.0.0.1
	kill -HUP "$gateway"
	eventually grep -q reloaded http.log
	answers 201 $T -d x --cacert other.pem
	stops_cleanly
}

@test "it takes a socket from systemd, and exits when idle" {
	spawn systemd-socket-activate -E MQ_STORE -E ASAN_OPTIONS -l "$PWD/http.sock" \
	    mq-http --idle-exit 200ms 2>log
	eventually logs '^Listening on '
	base=http://localhost via=(--unix-socket http.sock)
	answers 201 $T -d woken
	ends_with 0 $!
	prints woken mq-tail t
}

@test "with users, a directory that others can read is refused" {
	adds_user ann write=t
	mq-topic create t
	for mode in 755 705; do
		chmod $mode store
		refuses 78 chmod mq-http -l 127.0.0.1:0 --access access
	done
	spawn systemd-socket-activate -E MQ_STORE -E ASAN_OPTIONS -l "$PWD/http.sock" \
	    mq-http --access access 2>log
	eventually logs '^Listening on '
	run ! curl -q -s --unix-socket http.sock http://localhost/health
	ends_with 78 $!
	logs chmod
	chmod 700 store
	gateway --access access
	answers 201 $T -u "$login" -d x
}

# A network namespace keeps the wildcard address from being reachable.  The
# kernel lists port 7780 as 1E64.
@test "secrets off loopback need TLS or --plaintext, also on a socket from systemd" {
	unshare -rn true || skip "no network namespace can be made"
	adds_user ann write=t
	# shellcheck disable=SC2016 # the inner shell expands it
	isolated=(unshare -rn sh -c 'ip link set lo up && exec "$@"' -)
	# shellcheck disable=SC2016 # likewise
	activation=(sh -c 'systemd-socket-activate -E MQ_STORE -E ASAN_OPTIONS -l 0.0.0.0:7780 "$@" &
	    until grep -q ":1E64 " /proc/net/tcp; do kill -0 $! || exit; done
	    curl -q -s --noproxy "*" -u "$0" -d x http://127.0.0.1:7780/topics/t/messages
	    wait $!' "$login")
	refuses 78 'TLS.*--plaintext' "${isolated[@]}" mq-http -l 0.0.0.0:7780 --access access
	run -78 "${isolated[@]}" "${activation[@]}" mq-http --access access
	assert_output --partial --plaintext
	run -0 "${isolated[@]}" "${activation[@]}" mq-http --access access --plaintext --idle-exit 500ms
	holds t 1
}
