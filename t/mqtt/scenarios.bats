# The scenarios of t/mqtt: what a stock client sees of an MQTT server.
# shellcheck disable=SC2154 # mqtt.bash and cluster.bash set the variables

load ../helpers
load ../servers
load ../cluster
load ../mqtt

@test "mosquitto gives the results that the scenarios expect" {
	runs_mosquitto
	client scenarios --mosquitto "$port"
}

@test "mq-mqtt gives them too" {
	gateway
	client scenarios "$port"
	stops_cleanly
	prints '' mq-check
}

@test "so it does for a remote store" {
	fresh_cluster
	starts server mq-serve
	gateway -s "${urls[server]}"
	client scenarios "$port"
	stops_cleanly
}

@test "and for a cluster" {
	fresh_cluster
	name_servers 1
	broker_group a 1
	broker_group b 1
	gateway
	client scenarios "$port"
	stops_cleanly
}

@test "and to paho over WebSocket, while other HTTP is refused" {
	gateway
	client scenarios --websocket "$port" 'qos_is|bodies|order|lost_conn|queues|properties_are'
	run -0 curl -q -s --noproxy '*' -o /dev/null -w '%{http_code}' "http://127.0.0.1:$port/"
	assert_output --regexp '^4'
	stops_cleanly
}
