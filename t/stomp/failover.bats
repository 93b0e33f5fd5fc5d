# A commit of mq-stomp while its broker group fails over.
# shellcheck disable=SC2154 # cluster.bash sets the variables

load ../helpers
load ../servers
load ../cluster

# A part is sealed and the next not begun; or it has been quicker, and committed.
has_prepared() {
	local between='"messages":(1,"unsealed":0|2,"unsealed":1)'

	[[ $(mq-txn list -s "$here/a1" -j) =~ $between || $(mq-tail -s "$here/a1" first) ]]
}

sends_commit() {
	printf '%s\n\n%s\0' \
	    $'STOMP\naccept-version:1.2' '' \
	    $'BEGIN\ntransaction:t' '' \
	    $'SEND\ntransaction:t\ndestination:/queue/first' 1 \
	    $'SEND\ntransaction:t\ndestination:/queue/second' 2 \
	    $'SEND\ntransaction:t\ndestination:/queue/third' 3 \
	    $'COMMIT\ntransaction:t\nreceipt:r' '' \
	    DISCONNECT '' >&"$1"
}

# Each request is held up, so the gateway can be stopped between the topics.
@test "a commit whose first part is lost in a failover is not made in part" {
	fresh_cluster
	name_servers 1
	broker_group a 2
	mq-topic create first
	mq-topic create second
	mq-topic create third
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
