# mq-mqtt beside the shell: names, durability, crashes, limits, users and TLS.
# What any MQTT server does is in scenarios.bats.
# shellcheck disable=SC2154 # mqtt.bash and cluster.bash set the variables

load ../helpers
load ../servers
load ../cluster
load ../mqtt

# adds_user NAME [KEY=VALUE...]: sets login to the options that log in so.
adds_user() {
	login=(-u "$1" -P "$(mq-user add access "$@" | sed -n 's/^secret *= *//p')")
}

# gateway_traced STRACE-OPTION...: its calls go to the file "trace".
gateway_traced() {
	gateway_by "${STRACE[@]}" -Dfqq "$@" mq-mqtt -l 127.0.0.1:0
}

@test "the first level is the topic, and the whole name is the key" {
	gateway
	pub -t farm/a/temp -m 21
	pub -t farm -m 22 -q 2 -V 5
	pub -t farm/b/temp -m 23 -q 0
	eventually holds farm 3
	prints 'farm/a/temp=21 farm=22 farm/b/temp=23' mq-tail -F '{key}={body}\n' farm
	prints 21 mq-query -k farm/a/temp farm
	stops_cleanly
}

@test "what the shell appends reaches subscribers, whatever its key" {
	gateway
	follows -v -t 'farm/#' -t '+/new'
	mq-append -k farm/a/temp farm <<<21
	mq-append -k b farm <<<22
	mq-append farm <<<23
	takes 'farm/a/temp 21' 'farm/b 22' 'farm 23'
	mq-append -k later/new later <<<24
	takes 'later/new 24'
	stops_cleanly
}

@test "binary bodies pass both ways" {
	all_bytes >bytes
	gateway
	subscribes a 'down/#'
	pub -t up/x -f bytes
	mq-tail -w up | cmp - bytes
	mq-append -w -k down/x down <bytes
	collects a 1 -N | cmp - bytes
}

@test "user properties are headers, both ways" {
	gateway
	pub -V 5 -t up/x -m 1 -D publish user-property unit '°C' -D publish user-property a 'b c'
	run -0 mq-tail -F '{header.unit},{header.a}' up
	assert_output '°C,b c'
	follows -V 5 -t 'down/#' -F '%P=%p'
	mq-append -k down/x -H unit=°F -H 'a=b c' down <<<2
	takes 'unit:°F a:b c=2'
}

@test "a first level that is no topic's name is escaped" {
	gateway
	follows -v -t '/#' -t 'living room/#'
	pub -t /lead -m 1
	takes '/lead 1'
	pub -t 'living room/lamp' -m 2
	takes 'living room/lamp 2'
	pub -t 'living%20room/lamp' -m 3
	pub -t '../up' -m 4
	prints 1 mq-tail %
	prints 2 mq-tail living%20room
	prints 3 mq-tail living%2520room
	mq-append -k 'living room/fan' living%20room <<<5
	takes 'living room/fan 5'
	run pub -d -V 5 -t "$(printf %0201d 0)/x" -m 'too long'
	assert_output --partial RC:144
	prints '' mq-check
}

@test "on a sync topic the flush comes between the write and the acknowledgement" {
	mq-topic create t flush=sync
	gateway_traced -s 4096 -e trace=fdatasync,pwrite64,pwritev,write,writev,sendto,sendmsg \
	    -e inject=fdatasync:delay_enter=100ms
	pub -t t/x -m precious
	pub -t t/x -m precious -q 2
	stops_cleanly
	eventually grep -q '"P\\2\\0\\1' trace
	prints 'write flush ack write flush ack' awk '
	    /precious/ && !open { print "write"; open = 1; flushed = 0 }
	    /fdatasync.*= 0/ && open && !flushed++ { print "flush" }
	    /"[@P]\\2\\0\\1/ { print "ack"; open = 0 }' trace
}

@test "a flush that fails is not acknowledged" {
	mq-topic create t flush=sync
	gateway
	spawn strace -f -o /dev/null -e trace=fdatasync -e inject=fdatasync:error=EIO \
	    -p "$gateway" 2>log
	eventually logs attached
	run pub -d -t t/x -m doubtful
	assert_output --partial 'sending PUBLISH'
	refute_output --partial 'received PUBACK'
	eventually grep -q 'Input/output error' mqtt.log
}

@test "an absent subscriber misses nothing across SIGKILL and mq-gc" {
	mq-topic defaults segment-size=64k
	gateway
	subscribes sleeper 'farm/+/temp'
	seq 5000 | pub -t farm/a/temp -l
	kills_gateway
	seq 5001 20000 | mq-append -k farm/a/temp farm
	echo other | mq-append -k farm/a/wind farm
	mq-gc --max-age 0 --pack-after 0 2>/dev/null
	gateway
	pub -t farm/a/temp -m 20001
	collects sleeper 20001 | cmp - <(seq 20001)
	stops_cleanly
}

@test "nor does one with a leading wildcard, in a topic made while all was down" {
	gateway
	subscribes sleeper '+/temp'
	kills_gateway
	seq 3 | mq-append -k new/temp new
	gateway
	prints '1 2 3' collects sleeper 3
}

@test "a session that is discarded holds nothing back from mq-gc" {
	gateway
	subscribes sleeper 'farm/#'
	pub -t farm/a -m 1
	pub -i sleeper -t other -m 'a clean start'
	stops_cleanly
	prints '' mq-gc --max-age 0
	holds farm 0
}

@test "QoS 2 is stored once, wherever the gateway is killed" {
	for version in 4 5; do
		store_in "$PWD/store$version"
		client crash in "$version" 200 "${SEED:-$RANDOM}"
		mq-tail jobs | diff - <(seq 200)
	done
}

@test "QoS 2 is delivered once, wherever the gateway is killed" {
	for version in 4 5; do
		store_in "$PWD/store$version"
		client crash out "$version" 200 "${SEED:-$RANDOM}" >given
		diff given <(seq 200; echo end)
	done
}

@test "retained messages and subscriptions outlast SIGKILL and expiry of the topic" {
	gateway
	pub -r -t state/a -m old
	pub -r -t state/a -m kept
	pub -r -t state/b -m cleared
	pub -r -t state/b -n
	subscribes a 'news/+' -t 'dropped/+'
	spawn stdbuf -oL mosquitto_sub -h 127.0.0.1 -p "$port" -d -c -i a -t news/nothing \
	    -U 'dropped/+' >log
	eventually logs 'received UNSUBACK'
	kill -KILL $!
	kills_gateway
	mq-gc --max-age 0 2>/dev/null
	holds state 0
	gateway
	pub -r -t state/c -m last
	sub -t 'state/#' -C 2 -F '%t:%r:%p' >retained
	prints 'state/a:1:kept state/c:1:last' sort retained
	pub -t dropped/x -m unwanted
	pub -t news/x -m wanted
	prints wanted collects a 1
	stops_cleanly
}

@test "it serves a remote store, and outlasts a restart of its server" {
	fresh_cluster
	starts server mq-serve -s "$here/store"
	gateway -s "${urls[server]}"
	follows -t 'farm/#'
	pub -t farm/a -m 1
	takes 1
	mq-append -k farm/a farm <<<2
	takes 2
	subscribes sleeper 'farm/#'
	kills server
	mq-append -k farm/a farm <<<3
	starts server mq-serve -s "$here/store"
	eventually pub -t farm/a -m 4
	prints '3 4' collects sleeper 2
	stops_cleanly
}

@test "sessions and retained messages outlast a failover" {
	fresh_cluster
	name_servers 1
	broker_group a 2
	gateway
	subscribes sleeper 'farm/#'
	pub -r -t farm/a -m 1
	pub -t farm/a -m 2
	mq-append -s "$here/a1" copied <<<yes
	eventually prints yes mq-tail -s "$here/a2" copied
	kills a1
	promotes a2
	eventually is_listed a2 primary
	eventually pub -t farm/a -m 3
	prints '1 2 3' collects sleeper 3
	prints 1 sub -t farm/a -C 1
	kills_gateway
	gateway
	prints 1 sub -t farm/a -C 1
}

@test "subscribers that do not read cost bounded memory, hold up nobody and lose nothing" {
	gateway
	spawn_piped python3 -B "$BATS_TEST_DIRNAME/misuse.py" deaf "$port" 'flood/#' 4000
	deaf=$!
	takes subscribed
	subscribes reader 'flood/#'
	perl -e 'print "x" x 25000, "\n" for 1 .. 4000' | mq-append -k flood/x flood
	pub -t flood/x -m end
	collects reader 4001 -F %l | uniq -c >sizes
	assert_equal "$(xargs <sizes)" '4000 25000 1 3'
	peaks_below 50
	kill -USR1 "$deaf"
	takes 100000000
	stops_cleanly
}

@test "an oversized packet or message harms only its own connection" {
	mq-topic create small max-message=1k
	gateway
	follows -t 'small/#'
	prints 'closed DISCONNECT 0x95' client misuse oversized "$port"
	head -c 2k /dev/zero >large
	run pub -d -t small/x -f large
	refute_output --partial 'received PUBACK'
	run pub -d -V 5 -t small/x -f large
	refute_output --regexp 'PUBACK.*RC:(0|16)\)'
	pub -t small/x -m fits
	takes fits
	holds small 1
	stops_cleanly
}

@test "a user has their rights and no more" {
	adds_user ann 'write=farm' 'read=farm'
	gateway --access access
	run ! pub -t farm/a -m x
	assert_output --regexp 'not authorised|bad user name'
	run ! pub -t farm/a -m x -u ann -P wrong
	assert_output --regexp 'not authorised|bad user name'
	pub -t farm/a -m 1 -r "${login[@]}"
	prints 1 sub -t 'farm/#' -C 1 "${login[@]}"

	run pub -d -V 5 -t vault/a -m x "${login[@]}"
	assert_output --partial 'RC:135'
	run pub -t vault/a -m x -r "${login[@]}"
	run pub -t farm/a -m 2 --will-topic vault/a --will-payload x "${login[@]}"
	run sub -d -t 'vault/#' -E "${login[@]}"
	assert_output --partial 'Subscribed (mid: 1): 128'
	holds vault 0
	stops_cleanly
	run -1 grep -F -- "${login[3]}" mqtt.log
}

@test "a message past the user's quota on stored bytes is not acknowledged" {
	adds_user ann write=farm stored-bytes=10k
	gateway --access access
	head -c 6k /dev/zero >large
	pub -t farm/a -f large "${login[@]}"
	run pub -d -V 5 -t farm/a -f large "${login[@]}"
	assert_output --partial 'Received DISCONNECT (151)'
	refute_output --partial 'received PUBACK'
	holds farm 1
}

@test "a leading wildcard gives only what the user may read" {
	adds_user root 'admin=*'
	root=("${login[@]}")
	adds_user ann read=farm
	gateway --access access
	pub -r -t vault/a -m secret "${root[@]}"
	subscribes a '#' "${login[@]}"
	pub -t vault/a -m secret "${root[@]}"
	pub -r -t farm/a -m 1 "${root[@]}"
	prints 1 collects a 1 "${login[@]}"
	prints 1 sub -t '+/a' -C 1 "${login[@]}"
}

@test "one user cannot take or discard another's session" {
	adds_user bob read=farm write=farm
	bob=("${login[@]}")
	adds_user ann read=farm write=farm
	gateway --access access
	subscribes shared 'farm/a' "${login[@]}"
	pub -t farm/a -m ann "${login[@]}"
	subscribes shared 'farm/b' "${bob[@]}"
	pub -t farm/b -m bob "${bob[@]}"
	prints bob collects shared 1 "${bob[@]}"
	pub -i shared -t farm/c -m 'a clean start' "${bob[@]}"
	prints ann collects shared 1 "${login[@]}"
}

@test "no-local holds back nothing of another user with the same client id" {
	adds_user bob read=farm write=farm
	his_secret=${login[3]}
	adds_user ann read=farm write=farm
	gateway --access access
	prints 'bob ann' client misuse namesakes "$port" "ann:${login[3]}" "bob:$his_secret"
}

@test "under TLS a certificate logs in, and large messages pass" {
	authority ca
	certificate server ca subjectAltName=IP:127.0.0.1
	certificate ann ca extendedKeyUsage=clientAuth
	mq-user add access ann --no-secret certificate=ann read=t write=t
	head -c 500k /dev/urandom >large
	gateway --access access --tls-cert server.pem --tls-key server.key --tls-ca ca.pem
	run ! pub -t t/x -m plain
	run ! pub -t t/x -m nameless --cafile ca.pem
	login=(--cafile ca.pem --cert ann.pem --key ann.key)
	subscribes a t/x "${login[@]}"
	pub -t t/x -f large "${login[@]}"
	sub -c -i a -t t/x -C 1 -N "${login[@]}" | cmp - large
	holds t 1
	stops_cleanly
}

@test "it takes a socket from systemd, and exits when idle" {
	spawn systemd-socket-activate -E MQ_STORE -E ASAN_OPTIONS -l "$PWD/mqtt.sock" \
	    mq-mqtt --idle-exit 200ms 2>log
	eventually logs '^Listening on '
	mosquitto_pub --unix mqtt.sock -q 1 -t t -m woken
	ends_with 0 $!
	prints woken mq-tail t
}
