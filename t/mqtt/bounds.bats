# What clients can make mq-mqtt hold, write and read.
# shellcheck disable=SC2154 # mqtt.bash sets the variables

load ../helpers
load ../servers
load ../mqtt

# has_saved COUNT: the state has so many sessions with messages in flight.
has_saved() {
	mq-tail -F '{key} {body}\n' mq-mqtt.state | grep -aoP '^P/c\d+(?= \x02)' >saved
	(($(sort -u saved | wc -l) == $1))
}

@test "stored sessions refer to a message in flight, and get it after a kill and mq-gc" {
	for qos in 1 2; do
		store_in "$PWD/store$qos"
		gateway
		client bounds owe "$port" 60 "$qos"
		eventually has_saved 60
		stops_cleanly
		assert [ "$(mq-tail -F '{body}' mq-mqtt.state | wc -c)" -lt 100000 ]
		mq-gc --max-age 0
		gateway
		kills_gateway
		gateway
		client bounds repay "$port" 60 "$qos"
		peaks_below 30
		stops_cleanly
	done
}

@test "a message in flight that is gone frees its packet id" {
	gateway
	client bounds owe "$port" 1 2
	stops_cleanly
	mq-topic delete t
	gateway
	client bounds release "$port"
	stops_cleanly
}

# The session has QoS 1 in flight as packet 7: "owed", under the name t/x.
@test "a record of version 1 has its own copy of a message, which is kept until it is taken" {
	gateway
	subscribes old none
	stops_cleanly
	printf '\1\0\0\0\7\1\0\0\0\3t/x\0\4owed\0' | mq-append -w -k P/old mq-mqtt.state
	gateway
	client misuse joins "$port" old none
	stops_cleanly
	gateway
	prints '7 t/x owed' collects old 1 -F '%m %t %p'
	stops_cleanly
}

@test "stalled uploads stay within --max-memory, and do not keep others out" {
	gateway --max-memory 40M
	spawn_piped python3 -B "$BATS_TEST_DIRNAME/bounds.py" stall "$port" 10
	takes stalled
	head -c 15M /dev/zero >large
	pub -t other -f large
	holds other 1
	peaks_below 104
	stops_cleanly
}

@test "queues that do not fit in memory are read again, with nothing lost or repeated" {
	gateway --max-memory 4M
	client bounds lag "$port" 30
	peaks_below 40
	client bounds desert "$port"
	stops_cleanly
}

@test "a share that is behind skips nothing that comes as it starts to catch up" {
	gateway
	client bounds chain "$port"
	stops_cleanly
}

@test "a message that is larger than --max-memory is still delivered" {
	gateway --max-memory 2M
	subscribes plain t -q 2
	subscribes member "\$share/g/t"
	head -c 3M /dev/urandom >large
	mq-append -w t <large
	collects plain 1 -N -W 20 | cmp - large
	collects member 1 -N -W 20 | cmp - large
	stops_cleanly
}

@test "retained messages and stored sessions leave memory for other clients" {
	gateway --max-memory 4M
	client bounds fill "$port" >refusals
	assert_regex "$(xargs <refusals)" '^(3[5-9]|4[01]) 0x97 CONNACK has the code 0x97$'
	sub -t kept/0 -C 1 -F %l >size
	prints 50000 cat size
	stops_cleanly
	gateway --max-memory 3M
	pub -r -t kept/0 -n
	run pub -d -V 5 -r -t kept/new -m x
	assert_output --partial 'RC:151'
	stops_cleanly
}

@test "it reads a topic only while someone subscribes to it" {
	gateway
	client bounds ignore "$port" "$gateway"
	stops_cleanly
}

@test "clients can subscribe to very many topics" {
	gateway
	client bounds spread "$port"
	stops_cleanly
}

@test "a message that is refused does not affect those sent with it" {
	mq-topic create small max-message=1k
	gateway
	prints '7 8 31' client bounds mix "$port"
	prints "$(seq 40 | grep -Evx '7|8|31|.?[05]' | xargs)" mq-tail small
	prints "$(seq 5 5 40 | xargs)" mq-tail large
	stops_cleanly
}
