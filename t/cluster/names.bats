# Name servers, registration, and a client's way to the primary.
# shellcheck disable=SC2030,SC2031,SC2154 # the fixtures set urls, pids and more

load ../helpers
load ../servers
load ../cluster

setup() {
	fresh_cluster
}

# pair: the group "a" of two nodes, with the topic t.
pair() {
	mq-topic -s a1 create t
	broker_group a 2
}

# logged NAME REGEX [COUNT]: so many lines of its log match, by default one.
logged() {
	(($(grep -Ec -- "$2" "$1.log") == ${3:-1}))
}

# has_copy NODE WORDS: those are the messages of t in its store.
has_copy() {
	[[ $(mq-tail -s "$1" t | tr '\n' ' ') == "$2 " ]]
}

# running: a producer that reads descriptor 7, and a follower that writes to 8,
# both of which are at work on a1, whose replica has all.
running() {
	spawn_fed mq-append --timeout 1h -p t >ids
	producer=$!
	spawn_piped mq-tail --timeout 1h -f t
	echo 1 >&7
	takes 1
	eventually has_lines ids 1
	eventually has_copy a2 1
}

carry_on() {
	echo 2 >&7
	takes 2
	exec 7>&-
	ends_with 0 "$producer"
	has_copy a2 '1 2'
}

# as USER COMMAND...
as() {
	MQ_CREDENTIALS=$1.credentials "${@:2}"
}

# exchange HEX...: send those packets to the first name server, and print the
# status and the text of each END.
exchange() {
	perl -MIO::Socket::INET -e '
	    $server = IO::Socket::INET->new(shift) or die $!;
	    print $server map { pack "V/a", pack "H*", s/ //gr } @ARGV;
	    shutdown $server, 1;
	    while (read $server, $size, 4) {
		read $server, $_, unpack "V", $size;
		($type, $status, $text) = unpack "CCa*";
		print $status, $status ? " " . substr($text, 6) : "", "\n" if $type == 128;
	    }' "${urls[1]#tcp://}" "$@"
}

hex() {
	printf '%02x' $((${#1} + 1))
	printf %s "$1" | od -An -v -tx1 | tr -d '\n'
}

# heartbeat ADDRESS LIST: print one of a primary of the group "x".
heartbeat() {
	echo "40 $(hex x) $(printf 'ab%.0s' {1..16}) $(hex "$1") 01 00 00 01 09 00 07 $(hex "$2")"
}

@test "nodes register their roles and topics with every name server" {
	name_servers 2
	run -1 mq-names --list
	refute_output
	mq-topic -s a1 create orders queues=4
	broker_group a 2
	broker_group b
	run -0 mq-names --list "${urls[2]}"
	assert_line -n 1 --regexp "^a +${urls[a1]} +primary +0 +1 +[0-9]+ +1 +4$"
	assert_line -n 2 --regexp "^a +${urls[a2]} +standby "
	assert_line -n 3 --regexp "^b +${urls[b1]} +primary +0 +0 +0 +0 +0$"
	mq-topic -s b1 create order
	mq-topic -s b1 create other queues=2
	eventually is_held other b
	is_held orders a
	is_held 'o*' a b
	is_held '*s' a
	run -1 mq-names --list -t ord
	prints '{"broker":"b","topics":2,"queues":3}' mq-names --list -j -t 'o*r'
	mq-topic -s b1 delete other
	eventually is_held other
}

@test "misuse is one line and status 64" {
	while read -r -a words; do
		refuses 64 "${words[@]}" </dev/null
	done <<-'EOF'
		nowhere mq-names
		only.for mq-names -l 127.0.0.1:0 cluster://127.0.0.1:1
		exclude mq-names -l 127.0.0.1:0 --list
		need.--list mq-names -j
		one.cluster mq-names --list
		broker mq-names --forget a/b
		no.port mq-tail -s cluster://127.0.0.1 t
		server.2:.give mq-tail -s cluster://127.0.0.1:1, t
		only.be.reached mq-tail -s cluster://exec:true t
		CREDENTIALS$ mq-tail -s cluster://me:secret@127.0.0.1:1 t
		each.other mq-serve -l 127.0.0.1:0 --broker a
		each.other mq-serve -l 127.0.0.1:0 --names 127.0.0.1:1
		needs.--names mq-serve -l 127.0.0.1:0 --advertise 127.0.0.1:1
		exclude mq-serve --stdio --names 127.0.0.1:1 --broker a
		--advertise mq-serve -l 127.0.0.1:0 --names 127.0.0.1:1 --broker a --advertise exec:true
	EOF
	refuses 64 'more than 16' mq-tail -s "cluster://$(seq -s , -f 127.0.0.1:%g 17)" t
	[[ ! -e store ]]
}

@test "a node advertises what it is told to, and a wildcard is no address" {
	name_servers 1
	node a1 --advertise localhost:1
	urls[a1]=tcp://localhost:1
	urls[b1]=unix:b.socket
	node b1
	urls[b1]=unix:$here/b.socket
	eventually is_listed a1 primary
	eventually is_listed b1 primary
	unshare -rn true || skip "no network namespaces"
	: >access
	refuses 64 'give --advertise' unshare -rn mq-serve -s c1 -l 0.0.0.0:0 \
	    --access access --names "$cluster" --broker c
}

@test "a name server and a broker are not taken for each other" {
	name_servers 1
	broker_group a
	refuses 78 'this is a name server' mq-topic -s "${urls[1]}" list
	refuses 78 'no name server' mq-topic -s "cluster://${urls[a1]}" list
}

@test "registering takes admin rights, and a user finds only its own topics" {
	mq-user add access ops 'admin=*' >ops.credentials
	mq-user add access acme prefix=acme. >acme.credentials
	chmod 600 ./*.credentials
	mq-topic -s a1 create acme.t
	mq-topic -s a1 create zed.t
	name_servers 1 --access access
	refuses 77 'credentials are needed' mq-names --list
	as acme node a1
	eventually logged a1 'register: .*acme may not administer'
	run -1 as acme mq-names --list
	kills a1
	as ops node a1 --access access
	as acme eventually is_listed a1 primary
	prints '{"broker":"a","topics":2,"queues":2}' as ops mq-names --list -j -t '*'
	prints '{"broker":"a","topics":1,"queues":1}' as acme mq-names --list -j -t '*'
	run -1 as acme mq-names --list -t zed.t
	refuses 77 administer as acme mq-names --forget b

	# The cluster's section is for all of its servers, but a node's own wins.
	(umask 077; { echo "[$cluster]"; cat acme.credentials; } >both.credentials)
	as both mq-append acme.t <<<x
	{ echo "[${urls[a1]}]"; echo user = acme; echo secret = wrong; } >>both.credentials
	refuses 77 'log in' as both mq-append acme.t <<<y
	prints x as acme mq-tail acme.t

	mq-user remove access ops
	kill -HUP "${pids[1]}"
	eventually logged a1 'register: .*log in'
}

@test "name servers and nodes speak TLS, with the cluster's credentials" {
	local tls=(--tls-cert server.pem --tls-key server.key --tls-ca ca.pem)

	authority ca
	certificate server ca subjectAltName=IP:127.0.0.1
	certificate client ca extendedKeyUsage=clientAuth
	name_servers 2 "${tls[@]}"
	export MQ_STORE=cluster://${urls[1]},${urls[2]#tls://} MQ_CREDENTIALS=credentials
	cluster=$MQ_STORE
	printf '%s\n' "[$cluster]" tls-ca=ca.pem tls-cert=client.pem tls-key=client.key >credentials
	kills 1
	node a1 "${tls[@]}"
	mq-topic -s a1 create t
	eventually is_held t a
	assert_regex "${urls[a1]}" ^tls://
	mq-append t <<<x
	prints x mq-tail t
	rm -r cache
	MQ_CREDENTIALS='' refuses 77 certificate mq-tail t
}

@test "a silent group stays listed with its topics, until it is forgotten" {
	name_servers 2
	pair
	broker_group b
	mq-append t <<<1
	refuses 75 'still has a node' mq-names --forget a
	kills a2
	eventually is_listed a2 silent
	signals STOP a1
	eventually is_listed a1 silent
	is_held t a
	refuses 75 'broker group a .*no primary' mq-append --timeout 200ms t <<<2
	run -66 mq-topic -s b1 show t
	kills a1
	prints '' mq-names --forget a
	run -1 mq-names --list -t t "${urls[2]}"
	mq-append t <<<3
	has_copy b1 3
}

@test "a store has one name, and a name has one store" {
	name_servers 1
	pair
	mq-append -s a3 t <<<stray
	node a3
	eventually logged a3 'register: .*broker group a has another store'
	mq-replicate a1 b1
	node b1
	eventually logged b1 'register: .*already that of broker group a'

	# An empty one may be a replica to be, and never stands in for the primary.
	node a4
	eventually is_listed a4 standby
	kills a1 a2
	refuses 75 'no primary' mq-append --timeout 300ms t <<<x
	is_held t a
	run -0 mq-names --list
	refute_output --partial "${urls[a3]} "
	refute_output --partial "${urls[b1]} "
	logged a3 register:
	mq-replicate a1 a4
	promotes a4
	mq-append t <<<x
	has_copy a4 x
}

@test "a node whose store was swapped for another's replica does not take the name" {
	name_servers 1
	pair
	mq-append t <<<1
	eventually has_copy a2 1
	mq-append -s other t <<<stray
	mq-replicate --promote other
	mq-replicate --promote other
	kills a1 a2
	eventually is_listed a1 silent
	rm -r a1
	mq-replicate other a1
	node a1
	eventually logged a1 'register: .*broker group a has another store'
	node a2
	promotes a2
	prints 1 mq-tail t
}

@test "a name server that restarts is told all again, and says that it is new" {
	name_servers 1
	pair
	mq-append t <<<1
	kills 1
	eventually logged a1 'register: '
	signals STOP a2
	starts 1 mq-names --warm-up 1h
	eventually is_held t a
	says 0 'only just started' mq-names --list
	eventually logged a1 'registered with'
	logged a1 'register: '
	mq-append t <<<2
	rm -r cache
	refuses 75 'only just started' mq-append --timeout 100ms t <<<3
	has_copy a1 '1 2'
}

@test "a frozen name server holds up neither brokers nor clients" {
	name_servers 2
	signals STOP 1
	node a1
	eventually is_listed a1 primary 2
	mq-append --timeout 1h t <<<1
	prints 1 "${STRACE[@]}" -fqq -e trace=connect mq-tail t
	assert_regex "$(grep -m 1 connect trace)" "htons\(${urls[2]##*:}\)"
	signals STOP 2
	prints 1 mq-tail --timeout 1h t
}

@test "with every name server down, the cache serves, even across a failover" {
	name_servers 2
	pair
	broker_group b
	mq-append t <<<1
	mq-append -s b1 unseen <<<old
	eventually has_copy a2 1
	kills 1 2
	prints 1 mq-tail t
	mq-append unseen <<<new
	prints 'old new' mq-tail -s b1 unseen
	kills a1
	promotes a2
	mq-append t <<<2

	# The old primary comes back, none the wiser.
	node a1
	kills a2
	refuses 75 'no primary' mq-append --timeout 200ms t <<<3
	has_copy a1 1
	has_copy a2 '1 2'

	printf x >>"$(echo cache/mq/*)"
	refuses 69 'no name server can be reached' mq-tail --timeout 100ms t
}

@test "a cache that cannot be written is no error, and a stranger's is not read" {
	name_servers 1
	broker_group a
	XDG_CACHE_HOME=/dev/null prints '' mq-append t <<<1
	prints 1 mq-tail t
	kills 1
	prints 1 mq-tail t
	chmod o+w cache/mq/*
	refuses 69 'no routes are cached' mq-tail --timeout 100ms t
}

@test "the cache gives way to a new cluster at the same URL" {
	name_servers 1
	pair
	broker_group b
	promotes a2
	eventually is_listed a2 primary
	mq-append t <<<old
	kills 1 a1 a2 b1
	rm -r a1 a2 b1
	name_server 1
	broker_group a
	mq-append t <<<new
	prints new mq-tail t
	prints '' mq-check
}

@test "a producer and a follower carry on when the primary is killed" {
	name_servers 1
	pair
	running
	kills a1
	promotes a2
	carry_on
}

@test "they leave a primary that is frozen" {
	name_servers 1
	pair
	running
	signals STOP a1
	promotes a2
	carry_on
}

@test "a producer that is stuck in writing to a frozen primary leaves it" {
	name_servers 1
	pair
	spawn_fed mq-append --timeout 1h -p t >ids
	producer=$!
	echo 1 >&7
	eventually has_lines ids 1
	eventually has_copy a2 1
	signals STOP a1
	{ head -c 15M /dev/zero; echo; } | tee large >&7
	exec 7>&-
	promotes a2
	ends_with 0 "$producer"
	mq-tail -s a2 -n 1 t | cmp - large
}

@test "a producer follows a switchover with no name server to tell it" {
	name_servers 1
	pair
	spawn_fed mq-append -p t >ids
	producer=$!
	echo 1 >&7
	eventually has_lines ids 1
	eventually has_copy a2 1
	kills 1
	promotes a2
	mq-replicate a2 a1
	echo 2 >&7
	exec 7>&-
	ends_with 0 "$producer"
	has_copy a2 '1 2'
}

@test "a group that has no primary is waited for, and then named" {
	name_servers 1
	pair
	kills a1
	refuses 75 "broker group a has no primary: .*the last was ${urls[a1]}, in term 0" \
	    mq-append --timeout 100ms t <<<1
	spawn mq-append --timeout 1h t <<<2
	producer=$!
	promotes a2
	ends_with 0 "$producer"
	has_copy a2 2
}

@test "a malformed request is refused, and harms nobody" {
	local hello='01 036d71 01 01 00 00 00 00 000000' broken='65 the client breaks the protocol'

	name_servers 1
	broker_group a
	run -0 exchange '41 00'
	assert_output "$broken: it does not begin with a hello; this is an mq name server"
	for request in 40 '40 0278 abab' 41 '42 00' '43 09'; do
		run -0 exchange "$hello" "$request" '41 00'
		assert_output "0"$'\n'"$broken: a request is malformed"
	done
	run -0 exchange "$hello" "42 $(printf '61%.0s' {1..5000})"
	assert_line -n 1 --partial 'past the limit'
	run -0 exchange "$hello" 4f "$(heartbeat exec:true $'t 1\n')" \
	    "$(heartbeat tcp://127.0.0.1:1 $'u 1\nt 1\n')" \
	    "$(heartbeat tcp://127.0.0.1:1 $'t 0\n')" \
	    "$(heartbeat tcp://127.0.0.1:1 't 1')"
	assert_line -n 1 --regexp '^78 .*upgrade it'
	assert_line -n 2 --regexp "^64 a node's address"
	assert_equal "$(grep -c '^65 the list of topics is malformed' <<<"$output")" 3
	run -1 mq-names --list -t t
	run -0 exchange "$hello" "$(heartbeat tcp://127.0.0.1:1 $'t 1\n')"
	is_held t x
	is_listed a1 primary
}
