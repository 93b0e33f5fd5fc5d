# The scenarios of t/mqtt: what a stock client sees of an MQTT server.
# shellcheck disable=SC2154 # mqtt.bash sets port

load ../helpers
load ../servers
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
