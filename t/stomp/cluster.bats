# mq-stomp on a cluster.
# shellcheck disable=SC2154 # cluster.bash sets the variables

load ../helpers
load ../servers
load ../cluster

# A part is sealed and the next not begun; or it has been quicker, and committed.
has_prepared() {
	local between='"messages":(1,"unsealed":0|2,"unsealed":1)'

	[[ $(mq-txn list -s "$here/a1" -j) =~ $between || $(mq-tail -s "$here/a1" first) ]]
}

# The ACK is for another broker group, so the commit takes two steps.
sends_commit() {
	printf '%s\n\n\0' $'STOMP\naccept-version:1.2' \
	    $'SUBSCRIBE\nid:1\ndestination:/queue/in\nack:client' >&"$1"
	read -r -d '' -t 30 -u "$1" _
	read -r -d '' -t 30 -u "$1" _
	printf '%s\n\n%s\0' \
	    $'BEGIN\ntransaction:t' '' \
	    $'ACK\ntransaction:t\nid:'"$(mq-tail -F '{id}' in)" '' \
	    $'SEND\ntransaction:t\ndestination:/queue/first' 1 \
	    $'SEND\ntransaction:t\ndestination:/queue/second' 2 \
	    $'SEND\ntransaction:t\ndestination:/queue/third' 3 \
	    $'COMMIT\ntransaction:t\nreceipt:r' '' \
	    DISCONNECT '' >&"$1"
}

@test "pipelines and commits that span two broker groups" {
	fresh_cluster
	name_servers 1
	broker_group a
	broker_group b
	mq-topic create on-a brokers=a
	mq-topic create on-b brokers=b max-message=4
	mq-topic create both brokers=a,b queues=2 max-message=4
	starts gateway mq-stomp --attempts 2 --backoff 20ms
	STOMP_PORT=${urls[gateway]##*:} /usr/bin/python3 -B "$BATS_TEST_DIRNAME/scenarios.py" \
	    across_groups mapping retries 3>&- || fail "$(<gateway.log)"
	kill -TERM "${pids[gateway]}"
	ends_with 0 "${pids[gateway]}"
}

# Each request is held up, so the gateway can be stopped between the topics.
@test "a commit whose first part is lost in a failover is not made in part" {
	fresh_cluster
	name_servers 1
	broker_group a 2
	mq-topic create first
	mq-topic create second
	mq-topic create third
	broker_group b
	mq-topic create in brokers=b
	mq-append in <<<job
	mq-append -s "$here/a1" copied <<<yes
	eventually prints yes mq-tail -s "$here/a2" copied
	stops_copying a2
	starts gateway mq-stomp
	spawn strace -f -o /dev/null -e trace=writev,sendto,sendmsg \
	    -e inject=writev,sendto,sendmsg:delay_enter=150ms -p "${pids[gateway]}" 2>log
	tracer=$!
	eventually logs attached
	exec {socket}<>"/dev/tcp/127.0.0.1/${urls[gateway]##*:}"
	sends_commit "$socket"
	eventually has_prepared
	kill -STOP "${pids[gateway]}"
	kill "$tracer"
	kills a1
	promotes a2
	eventually is_listed a2 primary
	kill -CONT "${pids[gateway]}"
	timeout 30 tr '\0' '\n' <&"$socket"
	assert_equal "$(mq-tail first | wc -l)" "$(mq-tail third | wc -l)"
}
