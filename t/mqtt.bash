# Starting mq-mqtt and mosquitto, and running the clients of t/mqtt.
# shellcheck disable=SC2034,SC2154 # the suites use and set these variables

# gateway_by COMMAND...: spawn it, logging to mqtt.log.  Sets gateway to its id,
# and port.
gateway_by() {
	rm -f mqtt.log
	spawn "$@" 2>mqtt.log
	gateway=$!
	eventually grep -qs '^mq-mqtt: listening on ' mqtt.log
	port=$(sed -n '/^mq-mqtt: listening on .*:/{s///p;q}' mqtt.log)
}

# gateway [OPTION...]: on a free port of loopback.
gateway() {
	gateway_by mq-mqtt -l 127.0.0.1:0 "$@"
}

kills_gateway() {
	kill -KILL "$gateway"
	wait "$gateway" 2>/dev/null || true
}

# stops_cleanly: the gateway ends well when told to, and so has leaked nothing.
stops_cleanly() {
	kill -TERM "$gateway"
	ends_with 0 "$gateway" || fail "$(<mqtt.log)"
}

# peaks_below MEGABYTES: the gateway has never had so much in memory.
peaks_below() {
	[[ ${MQ_SANITIZED-} ]] ||
	    assert [ "$(awk '/^VmHWM/ { print $2 }' "/proc/$gateway/status")" -lt "${1}000" ]
}

# Sets port.
runs_mosquitto() {
	local root=$MQ_BUILD/peers/mosquitto

	[[ -d $root ]] || root=$MQ_BUILD/../peers/mosquitto
	[[ -d $root ]] || skip "make test unpacks mosquitto"
	port=$(free_port)
	printf '%s\n' "listener $port 127.0.0.1" 'allow_anonymous true' \
	    'set_tcp_nodelay true' >mosquitto.conf
	spawn LD_LIBRARY_PATH="$(echo "$root"/usr/lib/*-linux-*)" \
	    "$root/usr/sbin/mosquitto" -c mosquitto.conf 2>mosquitto.log
	eventually grep -qs ' running$' mosquitto.log
}

# client NAME ARGUMENT...: run that program of t/mqtt.
client() {
	python3 -B "$BATS_TEST_DIRNAME/../mqtt/$1.py" "${@:2}"
}

# pub OPTION...; sub OPTION...: mosquitto's clients, at QoS 1 unless told.
pub() {
	timeout 30 mosquitto_pub -h 127.0.0.1 -p "$port" -q 1 "$@"
}

sub() {
	timeout 60 mosquitto_sub -h 127.0.0.1 -p "$port" -q 1 "$@"
}

# subscribes CLIENT FILTER [OPTION...]: leave a stored session behind.
subscribes() {
	sub -c -i "$1" -t "$2" -E "${@:3}"
}

# collects CLIENT COUNT [OPTION...]: print so many messages of that session.
# mosquitto_sub needs a filter, so it is given one that matches nothing.
collects() {
	sub -c -i "$1" -t farm/nothing -C "$2" "${@:3}"
}

# follows OPTION...: spawn a subscriber for "takes", and wait until it has
# subscribed, which a retained message shows.
follows() {
	pub -r -t ready -m ready
	spawn_piped mosquitto_sub -h 127.0.0.1 -p "$port" -q 1 "$@" -t ready
	IFS= read -r -t 30 -u 8 _ || fail "it never subscribed"
}
