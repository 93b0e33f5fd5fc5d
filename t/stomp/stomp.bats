# mq-stomp, with stomp.py and bare sockets; the clients' side is in t/stomp.
# shellcheck disable=SC2154 # servers.bash sets url

load ../helpers
load ../servers

# gateway [OPTION...]: on a free port of loopback, run by the words in $under.
gateway() {
	rm -f stomp.log
	spawn "${under[@]}" mq-stomp -l 127.0.0.1:0 "$@" 2>stomp.log
	export STOMP_PID=$! STOMP_PORT
	eventually grep -qs 'listening on t' stomp.log
	STOMP_PORT=$(sed -n 's/.*listening on t.*://p' stomp.log)
	((${#under[@]} == 0)) || track "$(children_of "$STOMP_PID" mq-stomp)"
}

# faulty FAULT [OPTION...]: a gateway whose flushes of the log meet that.
faulty() {
	local under=(strace -f -qq -o /dev/null -P "$MQ_STORE/commitlog/00000000000000000000"
	    -e trace=fdatasync -e "inject=fdatasync:$1")

	mq-topic create safe flush=sync
	mq-topic create loose flush=none
	gateway "${@:2}"
}

plays() {
	/usr/bin/python3 -B "$BATS_TEST_DIRNAME/scenarios.py" "$@" 3>&- ||
	    fail "$(<stomp.log)"
}

# It has then leaked nothing.
stops_cleanly() {
	kill -TERM "$STOMP_PID"
	ends_with 0 "$STOMP_PID" || fail "$(<stomp.log)"
}

has_no_transaction() {
	[[ $(mq-txn list -j "$1") == '' ]]
}

@test "bodies, headers and filters, in both versions and with the shell" {
	gateway
	plays mapping spellings fan_out framing
	stops_cleanly
}

@test "a subscriber is told what gc took first, and a group keeps its filter" {
	gateway
	plays overtaken stored_filter
	stops_cleanly
}

@test "a queue is shared with mq-work, retried, and given back" {
	gateway --attempts 2 --backoff 20ms
	plays sharing retries stopping
	ends_with 0 "$STOMP_PID"
}

@test "a transaction is all or nothing, and a NACK waits for the backoff" {
	gateway --backoff 1h
	plays transactions backoff
	stops_cleanly
}

@test "heart-beats go both ways, and leases are renewed" {
	gateway --lease 2s
	plays beats_and_renewal
	stops_cleanly
}

@test "durable subscriptions miss nothing across a kill, and can be deleted" {
	gateway --lease 1s
	plays before_kill
	ends_with 137 "$STOMP_PID"
	gateway
	plays after_kill
	stops_cleanly
}

@test "bad input gets ERROR, and closes only its own connection" {
	gateway --max-body 1k --max-transaction 1k --max-subscriptions 1
	plays bad_input
	stops_cleanly
}

@test "a subscriber that does not read costs little, and holds up nobody" {
	gateway
	plays slow_subscriber
	stops_cleanly
}

@test "with ack:auto, a client that drops consumes nothing that it has left unread" {
	gateway
	plays auto_drops auto_waits
	stops_cleanly
}

@test "transactions and subscriptions count against --max-memory" {
	gateway --max-memory 8m
	plays bounded_memory
	stops_cleanly
}

@test "a pipeline is stored up to the frame that is refused" {
	gateway --lease 1h
	plays refused_in_pipeline
	stops_cleanly
}

@test "on a sync topic there is no RECEIPT without the flush, even with --flush none" {
	faulty error=EIO --flush none
	plays failed_flush
}

@test "a kill in the flush of a commit leaves all of it" {
	faulty signal=KILL
	plays killed_in_commit
	prints 'x y' mq-tail a safe
	has_no_transaction 'stomp-commit.*'
}

@test "what is left of a commit in two steps is aborted once it is old" {
	for name in stomp-commit.old other; do
		at_time '2020-01-01 00:00:00' mq-append --txn "$name" t <<<x
	done
	mq-append --txn stomp-commit.new t <<<x
	gateway
	eventually has_no_transaction stomp-commit.old
	stops_cleanly
	mq-txn commit other
	mq-txn commit stomp-commit.new
}

@test "the store may be remote" {
	serve -l 127.0.0.1:0
	gateway -s "$url" --attempts 2 --backoff 20ms
	plays mapping sharing retries transactions before_kill
	ends_with 137 "$STOMP_PID"
	prints 'old 1 2' mq-tail news
}

@test "a login or a uid has its user's rights and quota" {
	SECRET=$(mq-user add access ann write=t 'read=t group/stomp.app.*' |
	    sed -n 's/^secret *= *//p')
	export SECRET
	mq-user add access me --no-secret "uid=$EUID" write=t bytes-per-second=10
	gateway --access access -l ./stomp.sock
	plays rights quota
	stops_cleanly
}

@test "under TLS a certificate logs in" {
	authority ca
	certificate server ca subjectAltName=IP:127.0.0.1
	certificate ann ca extendedKeyUsage=clientAuth
	mq-user add access ann --no-secret certificate=ann write=t read=t
	gateway --access access --tls-cert server.pem --tls-key server.key --tls-ca ca.pem
	plays under_tls
	stops_cleanly
}
