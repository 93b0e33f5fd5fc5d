# What all daemons share: the foreground, the log, systemd, SIGHUP and SIGTERM.
# shellcheck disable=SC2154 # servers.bash sets the variables

load ../helpers
load ../servers

setup() {
	fresh_store
	unset MQ_CREDENTIALS NOTIFY_SOCKET
	# shellcheck disable=SC2016 # perl expands them
	spawn perl -MIO::Socket::UNIX -le '$| = 1;
	    $s = IO::Socket::UNIX->new(Local => "notify", Type => SOCK_DGRAM);
	    print while defined $s->recv($_, 999)' >states
	eventually test -S notify
}

knocks() {
	perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(Peer => "socket") or die $!'
}

# told STATE...: those are all that systemd has heard.
told() {
	[[ $(grep -v USEC states | tr '\n' ' ') == "$* " ]]
}

# behaves PROGRAM: on a socket from systemd, from its start to its end.
behaves() {
	local daemon

	printf '[ann]\nuid = %s\nread = *\n' "$EUID" >access
	spawn systemd-socket-activate -E MQ_STORE -E ASAN_OPTIONS -E "NOTIFY_SOCKET=$PWD/notify" \
	    -l "$PWD/socket" "$1" --access access >out 2>log
	daemon=$!
	eventually logs '^Listening on '
	knocks
	eventually told READY=1
	logs "^$1: listening on .*/socket$"

	echo nonsense >>access
	kill -HUP "$daemon"
	eventually logs "^$1: reload: .*access.*the old users stay"
	sed -i '$d' access
	kill -HUP "$daemon"
	eventually logs "^$1: reloaded"

	kill -TERM "$daemon"
	ends_with 0 "$daemon"
	eventually told READY=1 RELOADING=1 READY=1 RELOADING=1 READY=1 STOPPING=1
	[[ ! -s out ]]
}

@test "mq-serve" {
	behaves mq-serve
}

@test "mq-names" {
	behaves mq-names
}

@test "mq-http" {
	behaves mq-http
}

@test "mq-mqtt" {
	behaves mq-mqtt
}

@test "mq-stomp" {
	behaves mq-stomp
}

# Our own server stands in for an etcd that is out of order.
@test "mq-elect, which takes no socket and does not wait for etcd" {
	serve -l 127.0.0.1:0
	spawn NOTIFY_SOCKET="$PWD/notify" mq-elect --etcd "http://${url#tcp://}" \
	    --broker a --advertise "$url" >out 2>errors
	eventually told READY=1
	kill -HUP $!
	kill -TERM $!
	ends_with 0 $!
	eventually told READY=1 STOPPING=1
	[[ ! -s out ]]
}

@test "mq-replicate -f, whose helpers do not speak for it" {
	mq-append t <<<1
	spawn NOTIFY_SOCKET="$PWD/notify" mq-replicate -f 'exec:mq-serve --stdio' replica >out
	eventually mq-tail -s replica t 2>/dev/null
	kill -HUP $!
	kill -TERM $!
	ends_with 0 $!
	eventually told READY=1
	[[ ! -s out ]]
}
