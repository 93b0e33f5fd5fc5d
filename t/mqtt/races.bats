# What mq-mqtt must not lose or pile up when things happen in an awkward order.
# shellcheck disable=SC2154 # mqtt.bash and cluster.bash set the variables

load ../helpers
load ../servers
load ../cluster
load ../mqtt

@test "a shared subscription keeps what came before its latest member, across a kill" {
	gateway
	subscribes older "\$share/g/jobs/#"
	seq 5 | pub -t jobs/x -l
	client misuse joins "$port" newer "\$share/g/jobs/#"
	kills_gateway
	gateway
	pub -t jobs/x -m 6
	prints 1 collects older 1
	stops_cleanly
}

@test "a client that acknowledges nothing cannot pile up replaced retained messages" {
	gateway --max-retained 4k
	client misuse hoards "$port" 6 >codes
	prints 1 head -n 1 codes
	prints 151 tail -n 1 codes
	stops_cleanly
}

@test "what a client sent before it reset the connection still counts" {
	gateway
	client misuse hurries "$port" 10
	eventually holds last 10
	stops_cleanly
	run ! mq-tail wills
}

# Each request to the server is held up, so appends come between any two.
@test "a leading wildcard misses no topic that is made as its backlog is opened" {
	fresh_cluster
	starts server mq-serve
	gateway -s "${urls[server]}"
	subscribes sleeper '#'
	pub -t old -m 0
	stops_cleanly
	gateway -s "${urls[server]}"
	spawn strace -f -o /dev/null -e trace=writev,sendto,sendmsg \
	    -e inject=writev,sendto,sendmsg:delay_enter=150ms -p "$gateway" 2>log
	tracer=$!
	eventually logs attached
	spawn_piped python3 -B "$BATS_TEST_DIRNAME/misuse.py" resumes "$port" sleeper
	takes connecting
	for ((made = 0; made < 200; made++)); do
		! read -r -t 0 -u 8 || break
		mq-append "new$made" <<<"new$made"
		mq-append old <<<"old$made"
	done
	kill "$tracer"
	takes 0
	for ((i = 0; i < made; i++)); do
		takes "new$i" "old$i"
	done
}
