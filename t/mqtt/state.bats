# mq-mqtt's own topic, and the groups that hold messages for its sessions.
# shellcheck disable=SC2154 # mqtt.bash and cluster.bash set the variables

load ../helpers
load ../servers
load ../cluster
load ../mqtt

# reads_as GROUP TOPIC: what that group has yet to read.
reads_as() {
	mq-tail -g "$1" --peek "$2"
}

has_shrunk() {
	mq-gc
	(($(mq-tail -F '.\n' mq-mqtt.state | wc -l) < $1))
}

@test "a second gateway needs a name of its own, and neither shows the state" {
	gateway
	pub -r -t farm/a -m first
	run -75 mq-mqtt -l 127.0.0.1:0
	assert_output --partial 'another mq-mqtt is running'
	gateway --name other
	follows -v -t '#'
	pub -r -t farm/b -m second
	pub -t farm/c -m end
	takes 'ready ready' 'farm/b second' 'farm/c end'
	run pub -d -V 5 -t mq-mqtt.state -m x
	assert_output --partial 'RC:135'
	run sub -d -t 'mq-mqtt.other/#' -E
	assert_output --partial 'Subscribed (mid: 1): 128'
	stops_cleanly
}

@test "old records expire, and the live ones are still there after a kill" {
	gateway
	subscribes sleeper 'news/#'
	pub -t news/a -m owed
	pub -r -t state/still -m kept
	perl -e 'printf "%d %s\n", $_, "x" x 20000 for 1 .. 300' | pub -r -t state/busy -l
	eventually has_shrunk 100
	kills_gateway
	gateway
	prints kept sub -t state/still -C 1
	prints 300 cut -c -3 <(sub -t state/busy -C 1)
	prints owed collects sleeper 1
	stops_cleanly
}

@test "a session's group stands at what it has not had" {
	gateway
	subscribes sleeper 'farm/#'
	seq 3 | pub -t farm/a -l
	prints '1 2 3' reads_as mq-mqtt.state:farm farm
	follows -c -i sleeper
	eventually prints '' reads_as mq-mqtt.state:farm farm
	stops_cleanly
}

@test "the will of a client of a killed gateway is published at the next start" {
	gateway
	pub -t farm/a -m 1 --will-topic gone/polite --will-payload no
	follows --will-topic gone/cut --will-payload yes --will-retain
	kills_gateway
	gateway
	eventually prints yes mq-tail gone
	prints yes sub -t 'gone/#' -C 1
	stops_cleanly
}

@test "a shared subscription keeps a long backlog across a kill" {
	gateway
	subscribes worker "\$share/g/jobs/#"
	seq 10000 | mq-append -k jobs/x jobs
	kills_gateway
	seq 10001 20000 | mq-append -k jobs/x jobs
	gateway
	collects worker 20000 | cmp - <(seq 20000)
	stops_cleanly
}

@test "a message that is refused is not retained" {
	mq-topic create small max-message=1k
	gateway --max-retained 4k
	pub -r -t small/x -m fits
	head -c 2k /dev/zero >large
	run pub -d -V 5 -r -t small/x -f large
	assert_output --partial 'RC:131'
	prints fits sub -t small/x -C 1
	pub -r -t big/1 -f large
	run pub -d -V 5 -r -t big/2 -f large
	assert_output --partial 'RC:151'
	holds big 1
	stops_cleanly
}

@test "a gateway whose name was taken while its server was away exits" {
	fresh_cluster
	starts server mq-serve -s "$here/store"
	gateway -s "${urls[server]}"
	first=$gateway
	kill -STOP "$first"
	kills server
	mv mqtt.log first.log
	gateway -s "$here/store"
	starts server mq-serve -s "$here/store"
	kill -CONT "$first"
	ends_with 75 "$first"
	grep -q 'another mq-mqtt is running' first.log
	stops_cleanly
}

@test "old records expire in a remote store too, though it is slow to answer" {
	spawn "${STRACE[@]}" -Dfqq -o /dev/null \
	    -e trace=ppoll -e inject=ppoll:delay_exit=30ms mq-serve -l unix:socket 2>serve.log
	eventually test -S socket
	gateway -s unix:socket
	perl -e 'printf "%d %s\n", $_, "x" x 200000 for 1 .. 30' | pub -r -t state/busy -l
	eventually has_shrunk 15
	stops_cleanly
}

@test "a topic that the gateway itself may not read does not stop the others" {
	gateway
	subscribes sleeper farm -t vault
	stops_cleanly
	chmod 700 "$MQ_STORE"
	printf '%s\n' '[gateway]' "uid = $EUID" 'admin = mq-mqtt.* group/mq-mqtt.* farm ready' >access
	spawn mq-serve -l unix:socket --access access 2>serve.log
	eventually test -S socket
	gateway -s unix:socket
	follows -t farm
	pub -t farm -m 1
	takes 1
	run sub -d -t vault -E
	assert_output --partial 'Subscribed (mid: 1): 128'
	prints 1 collects sleeper 1
	stops_cleanly
}
