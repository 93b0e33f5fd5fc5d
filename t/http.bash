# Starting mq-http, and asking it things with curl.
# shellcheck disable=SC2034 # the suites use these variables

# gateway_by COMMAND...: spawn it, logging to http.log.  Sets gateway to its id,
# base to the URL of its first listener, and via to what curl needs to reach it.
gateway_by() {
	local address

	rm -f http.log
	spawn "$@" 2>http.log
	gateway=$!
	eventually grep -qs '^mq-http: listening on ' http.log
	address=$(sed -n '/^mq-http: listening on /{s///p;q}' http.log)
	case $address in
	tcp://*) base=http://${address#tcp://} via=() ;;
	tls://*) base=https://${address#tls://} via=() ;;
	*) base=http://localhost via=(--unix-socket "${address#unix:}") ;;
	esac
}

# gateway [OPTION...]: on a free port of loopback.
gateway() {
	gateway_by mq-http -l 127.0.0.1:0 "$@"
}

# gateway_at_socket [OPTION...]
gateway_at_socket() {
	gateway_by mq-http -l ./http.sock "$@"
}

# http PATH [CURL-OPTION...]: print the reply's body, and fail on an error status.
http() {
	curl -q -sS -g --noproxy '*' -m 30 --fail-with-body "${via[@]}" "${@:2}" "$base$1"
}

# answers STATUS PATH [CURL-OPTION...]: the reply has that status.  Its body is
# left in the file "reply" and in $reply, and its head in "head".
answers() {
	local code

	: >reply
	code=$(curl -q -sS -g --noproxy '*' -m 30 -o reply -D head -w '%{http_code}' \
	    "${via[@]}" "${@:3}" "$base$2") || fail "$2: curl failed" || return
	read_whole reply reply
	reply=${reply%$'\n'}
	[[ $code == "$1" ]] || fail "$2: wanted $1, got $code and: $reply"
}

# fails STATUS REGEX PATH [CURL-OPTION...]: it is a JSON error that matches.
fails() {
	answers "$1" "${@:3}" || return
	[[ $reply == '{"error":"'*'","status":'"$1"* && $reply =~ $2 ]] ||
	    fail "$3: wanted /$2/, got: $reply"
}

# has_header REGEX: a line of the last head matches, in any letter case.
has_header() {
	grep -Eqi -- "^$1"$'\r$' head || fail "no header /$1/ in: $(<./head)"
}

# stops_cleanly: the gateway ends well when told to, and so has leaked nothing.
stops_cleanly() {
	kill -TERM "$gateway"
	ends_with 0 "$gateway" || fail "$(<http.log)"
}

# connects: open descriptor 9 to a gateway on TCP, for what curl would not send.
connects() {
	exec 9<>"/dev/tcp/127.0.0.1/${base##*:}"
}

# hears STATUS: the next reply there has that status.  Sets reply to its body.
hears() {
	local first line

	IFS= read -r -t 30 -u 9 first || fail "no reply came" || return
	while IFS= read -r -t 30 -u 9 line && [[ $line != $'\r' ]]; do :; done
	reply=
	((${1} == 100)) || IFS= read -r -t 30 -u 9 reply
	[[ $first == "HTTP/1.1 $1 "* ]] || fail "wanted $1, got $first $reply"
}

# is_dropped: the gateway closes it, with nothing more to say.
is_dropped() {
	local code=0 line=

	IFS= read -r -t 30 -u 9 line 2>/dev/null || code=$?
	[[ $code == 1 && -z $line ]] || fail "still open, or heard: $line"
}

# has_members COUNT: some group has so many.
has_members() {
	[[ $(mq-group list -j) == *"\"members\":$1,"* ]]
}
