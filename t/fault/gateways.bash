# All three gateways at once, on the topic t.
# shellcheck disable=SC2034,SC2154 # the suites use and set these variables

# shellcheck source=../mqtt.bash
source "$BATS_TEST_DIRNAME/../mqtt.bash"
# shellcheck source=../http.bash
source "$BATS_TEST_DIRNAME/../http.bash"

T=/topics/t/messages

# start_gateways [OPTION...]: sets mqtt to the id of mq-mqtt, and what the
# clients of each need.
start_gateways() {
	spawn mq-mqtt -l 127.0.0.1:0 "$@" 2>mqtt.log
	mqtt=$!
	spawn mq-stomp -l 127.0.0.1:0 "$@" 2>stomp.log
	gateway "$@"
	port=$(eventually port_in mqtt.log)
	stomp_port=$(eventually port_in stomp.log)
}

port_in() {
	grep -Pos 'listening on .*:\K[0-9]+' "$1"
}

# stomp_connects: on descriptor 9.
stomp_connects() {
	exec 9<>"/dev/tcp/127.0.0.1/$stomp_port"
	printf 'CONNECT\naccept-version:1.2\n\n\0' >&9
	stomp_hears CONNECTED
}

# stomp_says COMMAND HEADER...: with a receipt, and $body if that is set.
stomp_says() {
	printf '%s\n' "$@" receipt:r '' >&9
	printf '%s\0' "${body-}" >&9
}

# stomp_hears COMMAND [TEXT]: the next frame is such, and has the text.
stomp_hears() {
	local frame

	read -r -d '' -t 30 -u 9 frame
	[[ $frame == "$1"*"${2-}"* ]] || fail "wanted $*, got: $frame"
}

stomp_sends() {
	stomp_connects && body=$1 stomp_says SEND destination:/topic/t
}

stomp_stores() {
	stomp_sends "$1" && stomp_hears RECEIPT
}

# all_store WORD: each gateway acknowledges a message.
all_store() {
	answers 201 $T -d "http-$1" && stomp_stores "stomp-$1" &&
	    pub -t t -m "mqtt-$1"
}

# all_refuse STATUS: each gateway refuses one, mq-http with that status.
all_refuse() {
	fails "$1" . $T -d refused && stomp_sends refused && stomp_hears ERROR &&
	    ! pub -t t -m refused
}
