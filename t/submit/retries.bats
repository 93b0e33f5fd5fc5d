# Submitted writes are stored once, whatever happens to their connection.
# shellcheck disable=SC2154 # cluster.bash sets them

load ../helpers
load ../cluster

PERFORM=14

setup() {
	fresh_cluster
}

# has_what_was_acknowledged STORE TOPICS COUNT: each line once, under its id.
has_what_was_acknowledged() {
	diff <(cut -d ' ' -f 1 acknowledged) <(seq "$3")
	mq-tail -s "$1" -F '{body} {id}\n' "$2" | sort -n | diff - acknowledged
}

@test "any packet of merged writes may be lost" {
	local packet=3 held=1 types=' '

	spawn mq-serve -l "$PWD/sock" 2>server.log
	eventually announces server
	seq 6 >six
	while ((held != 0)); do
		packet=$((packet + 1))
		"$MQ_BUILD/t/proxy" cut $packet sock \
		    "$MQ_BUILD/t/submitter" 30000 "p$packet."{t,t,u} <six >acknowledged 4>report
		has_what_was_acknowledged store "p$packet.*" 6
		read -r _ held <report
		types+="$held "
	done
	assert_regex "$types" " $PERFORM 129 128 "
}

@test "writes that a replica has are not stored again after a failover" {
	name_servers 1
	broker_group a 3
	mq-topic create t queues=2 replicas=2
	mq-topic create u queues=1 replicas=2
	spawn_fed "$MQ_BUILD/t/submitter" 60000 t u >acknowledged
	submitter=$!
	seq 2 >&7
	eventually has_lines acknowledged 2

	# With one replica frozen, the primary stores the writes and cannot answer.
	kill -STOP "${copiers[a3]}"
	seq 3 8 >&7
	MQ_STORE=a2 eventually holds u 4
	kills a1
	run -1 has_lines acknowledged 3
	stops_copying a3
	promotes a2
	copies_to a3 a2
	copies_to a4 a2
	seq 9 10 >&7
	exec 7>&-
	ends_with 0 $submitter
	has_what_was_acknowledged a2 '*' 10
}

@test "writes outlast a restart of the server, and fail while it stays down" {
	starts server mq-serve
	MQ_STORE=${urls[server]} spawn_fed "$MQ_BUILD/t/submitter" 200 t >acknowledged
	submitter=$!
	echo 1 >&7
	eventually has_lines acknowledged 1
	kills server
	starts server mq-serve
	echo 2 >&7
	eventually has_lines acknowledged 2
	kills server
	echo 3 >&7
	ends_with 69 $submitter
	has_what_was_acknowledged store t 2
}
