#!/usr/bin/env bats
# mq-elect with a real etcd: elections, and switching over.
# shellcheck disable=SC2154,SC2030,SC2031 # etcd.bash sets them

load ../helpers
load ../servers
load ../etcd

setup_file() {
	shares_etcd
}

teardown_file() {
	end_started
}

setup() {
	fresh_group
}

teardown() {
	end_group
}

# From here on, etcd is reached by way of etcd_gateway.py.
runs_gateway() {
	spawn python3 "$BATS_TEST_DIRNAME/etcd_gateway.py" "$etcd" >gateway
	eventually has_lines gateway 1
	etcd=$(<gateway)
}

@test "a member takes over from a killed primary, which rejoins without its tail" {
	forms a b c
	seq 3 | mq-append -s a t
	prints '1' mq-tail -s a -g g -m 1 t
	signals STOP b c
	says 75 'in-sync set has not confirmed' mq-append -s a --timeout 100ms t <<<stray
	prints '1 2 3' mq-tail -s a t
	signals KILL a
	# They lose what was on its way to them.
	kill -KILL "$(children_of "${elect_pid[b]}" mq-replicate)" \
	    "$(children_of "${elect_pid[c]}" mq-replicate)"
	signals CONT b c
	eventually has_primary '[bc]'
	mq-append -s "$primary" t <<<4
	prints '2 3 4' mq-tail -s "$primary" -g g t

	starts a
	eventually stands a replica yes
	eventually reads a '1 2 3 4'
	says 75 "write to its primary, unix:.*/$primary.sock" mq-append -s a t <<<5
	prints stray mq-tail -s a/lost/* t
}

@test "a primary that was frozen acknowledges nothing once another is elected" {
	forms a b c
	seq 2 | mq-append -s a t
	kill -STOP "${elect_pid[a]}"
	eventually has_primary '[bc]'
	mq-append -s "$primary" t <<<3
	says 75 'too few replicas' mq-append -s a --timeout 200ms t <<<stale
	mq-topic -s "$primary" create lax replicas=0
	says 75 'in-sync set has not confirmed' mq-topic -s a --timeout 200ms create lax replicas=0
	says 75 'in-sync set has not confirmed' mq-append -s a --timeout 200ms lax <<<stale
	prints '' mq-tail -s a lax
	kill -CONT "${elect_pid[a]}"
	eventually stands a replica yes
	eventually reads a '1 2 3'
}

@test "a write that a failover cuts before its flush is refused, not called lost" {
	local writer

	forms a b c
	mq-append -s a t <<<1
	kill -STOP "${elect_pid[a]}"
	eventually has_primary '[bc]'
	mq-append -s "$primary" t <<<2
	says 75 'has not confirmed' mq-topic -s a --timeout 1ms create lax replicas=0
	# It is stopped as it lets go of the write lock.
	spawn "${STRACE[@]}" -Dqq \
	    -P "$PWD/a/format" -e trace=fcntl -e inject=fcntl:signal=STOP:when=2 \
	    mq-append -s a --flush sync lax <<<stale 2>errors
	writer=$!
	eventually grep -qs 'stopped by SIGSTOP' trace
	assert grep -q F_UNLCK trace
	kill -CONT "${elect_pid[a]}"
	eventually stands a replica yes
	kill -CONT "$writer"
	ends_with 75 "$writer"
	assert_regex "$(<errors)" 'cut before its replicas had it; 0 messages stored'
	eventually reads a '1 2'
}

@test "a writer that loses the control page still waits for the in-sync set" {
	local writer

	forms a b
	mq-topic -s a create lax replicas=0
	signals KILL a b
	mq-tail -s a --timeout 1ms lax || true # finishes what a kill has left
	# It is stopped as it lets go of the write lock.
	spawn "${STRACE[@]}" -Dqq \
	    -P "$PWD/a/format" -e trace=fcntl -e inject=fcntl:signal=STOP:when=2 \
	    mq-append -s a --flush none --timeout 200ms lax <<<alone
	writer=$!
	eventually grep -qs 'stopped by SIGSTOP' trace
	assert grep -q F_UNLCK trace
	: >a/run/control
	kill -CONT "$writer"
	ends_with 75 "$writer"
}

@test "a rebooted member is not elected while another may be intact" {
	forms a b c
	seq 2 | mq-append -s a t
	signals KILL a b c
	reboots a
	reboots b
	says 75 'mq-elect has not made it the primary' mq-append -s a t <<<x
	says 75 'in-sync set has not confirmed the log' mq-tail -s a --timeout 100ms t
	starts a
	starts b
	eventually grep -q 'no primary: c may hold writes' a.log
	starts c
	eventually stands c primary yes a replica yes b replica yes
	prints '1 2' mq-tail -s c t
}

@test "when all have rebooted, the longest log wins" {
	forms a b c
	mq-append -s a t <<<1
	signals STOP a b c
	cp -a a a.old
	cp -a b b.old
	signals CONT a b c
	mq-append -s a --flush sync t <<<2
	signals KILL a b c
	rm -r a b
	mv a.old a
	mv b.old b
	reboots c
	starts a
	starts b
	starts c
	eventually stands c primary yes a replica yes b replica yes
	eventually reads a '1 2'
}

@test "a switchover loses and repeats nothing, and so does a primary's clean stop" {
	forms a b c
	spawn_fed mq-append -s a -p t >ids 2>/dev/null
	seq 100 >&7
	elect --switch-to c
	stands c primary yes a replica yes b replica yes
	elect --switch-to c
	mq-append -s c t <<<last
	assert_equal "$(mq-tail -s c -F '{id}\n' t | head -n -1)" "$(<ids)"
	refute [ -e a/lost ]

	kill "${elect_pid[c]}"
	ends_with 0 "${elect_pid[c]}"
	grep -q 'handing over to' c.log
	eventually has_primary '[ab]'
	says 66 'no such node of group[0-9]+ is running' elect --switch-to c
}

# guards NODE...: their servers are to start with an access file that admits us.
guards() {
	local node

	for node; do
		printf '[node]\nuid = %d\nadmin = *\n' "$EUID" >"$node.access"
		chmod 600 "$node.access"
	done
}

# shuts_out NODE...: their servers still answer, but refuse the other nodes.
shuts_out() {
	local node

	for node; do
		echo '[nobody]' >"$node.access"
		kill -HUP "${serve_pid[$node]}"
	done
}

@test "a primary that nobody can reach hands over, until one is reached" {
	guards a b
	forms a b c
	mq-append -s a t <<<1
	shuts_out a b
	eventually has_primary c
	mq-append -s c t <<<2
	eventually reads a '1 2'
}

@test "when none can be reached, the office goes round only once" {
	guards a b
	forms a b
	mq-append -s a t <<<1
	shuts_out a b
	eventually grep -q 'handing over to a' b.log
	eventually grep -q 'b leaves the in-sync set' a.log
	prints 1 mq-tail -s a t
}

@test "a member that is busy flushing is still intact when it stops following" {
	starts a
	starts_slowed b fdatasync 150ms
	eventually stands b '[a-z]+' yes
	elect --switch-to a
	eventually mq-append -s a ready <<<'' 2>/dev/null
	seq 1000 >numbers
	spawn mq-append -s a -p --batch 1 --flush sync t <numbers >ids 2>/dev/null
	eventually has_lines ids 1
	kill -STOP "${elect_pid[a]}"
	eventually has_primary b
	assert [ "$(mq-tail -s b t | wc -l)" -ge "$(wc -l <ids)" ]
}

@test "delays, transactions, leases, unique ids and a pipe's cursor outlive a primary" {
	forms a b c
	seq 2 | mq-append -s a t
	mq-append -s a -u once u <<<first
	mq-append -s a --txn x v <<<held
	mq-pipe -s a -g p t piped -- cat
	mq-tail -s a -g l --lease 1h -m 1 -F '{receipt}\n' t >receipt
	mq-topic -s a create late
	spawn mq-tail -s b -f late >at-b 2>/dev/null
	spawn mq-tail -s c -f late >at-c 2>/dev/null
	mq-append -s a --delay 1s late <<<due
	signals KILL a
	eventually has_primary '[bc]'
	export MQ_STORE=$primary
	mq-append -u once u <<<again 2>/dev/null
	mq-txn commit x
	mq-pipe -g p t piped -- cat
	run -0 mq-tail -g l --lease 1h -F '{body} {receipt}\n' t
	assert_output --regexp '^2 [^ ]+$'
	mq-ack "$(<receipt)"
	prints 'first 1 2 held' mq-tail piped u v
	eventually has_lines at-b 1
	eventually has_lines at-c 1
	prints 'due due' cat at-b at-c
}

@test "a primary whose store is deleted is replaced, and copies it again" {
	forms a b c
	mq-append -s a t <<<1
	mv a gone
	eventually rm -r gone # the node may be making a file in it
	eventually has_primary '[bc]'
	eventually stands a replica yes
	eventually reads a 1
}

@test "the status names a node whose store is not the group's" {
	mq-append -s b t <<<foreign
	starts a
	eventually has_primary a
	starts b
	eventually has_problem b "another store than the group's"
	eventually has_problem a ' -$'
}

@test "a node that died while setting another store's log aside joins" {
	seq 3 | mq-append -s a t
	starts a
	eventually stands a primary yes
	mq-append -s b other <<<foreign
	mv b/commitlog aside
	starts b
	eventually reads b '1 2 3'
	eventually stands b replica yes
}

@test "a damaged replica is copied afresh, and an existing store founds its group" {
	seq 3 | mq-append -s c t
	starts a
	starts b
	starts c
	eventually stands c primary yes a replica yes b replica yes
	says 78 'mq-elect decides that' mq-replicate --promote a
	says 78 'mq-elect decides that' mq-replicate --demote a c
	says 75 'another mq-elect is running' elect -s a --advertise "$PWD/a.sock"
	signals KILL a
	reboots a
	rm -r a/state
	printf XXXX | dd of="$(echo a/commitlog/*0)" bs=1 seek=20 conv=notrunc status=none
	starts a
	eventually reads a '1 2 3'
	eventually stands a replica yes
	grep -q 'reseeding a' a.log
	mq-check -s a
	# The primary has all that the damaged log had, so that is not kept.
	eventually test ! -e a/lost/reseeding
	refute [ -d a/lost/damaged.* ]

	signals KILL b
	says 78 "belongs to broker group $broker" mq-elect -s b --etcd "$etcd" \
	    --broker other --advertise localhost:1
	says 0 'no longer under mq-elect' mq-replicate --promote b
	mq-append -s b t <<<alone
}

@test "writes go on while etcd is down, and its loss needs a decision" {
	etcd=http://127.0.0.1:$(free_port)
	runs_etcd data "$etcd"
	forms a b
	kill -KILL "$etcd_pid"
	eventually grep -q 'reach etcd' a.log
	says 69 'reach etcd at http' elect --status
	mq-append -s a t <<<1
	rm -r data
	runs_etcd data "$etcd"
	eventually grep -q 'etcd has lost broker group' a.log
	eventually grep -q 'etcd has lost broker group' b.log
	mq-append -s a t <<<2
	elect --switch-to a --force
	eventually stands a primary yes b replica yes
	mq-append -s a t <<<3
	eventually reads b '1 2 3'
}

@test "when an empty node has founded a lost group, --force brings the data back" {
	local lost=(--etcd-prefix /lost)

	runs_names
	forms a b
	seq 3 | mq-append t
	signals KILL a b
	runs_names
	elect() {
		mq-elect --etcd "$etcd" --broker "$broker" "${lost[@]}" "$@"
	}
	starts c "${lost[@]}"
	eventually has_primary c
	eventually mq-topic list
	starts a "${lost[@]}"
	starts b "${lost[@]}"
	eventually has_problem a 'data of an earlier group'
	eventually stands c replica yes
	says 1 'no primary.*--switch-to [ab] --force' elect --status >/dev/null
	elect --switch-to a --force --timeout 30s
	eventually stands a primary yes b replica yes c replica yes
	eventually reads "$MQ_STORE" '1 2 3'
	assert [ -d c/lost/replaced.* ]
}

@test "name servers follow --force from a new group that has taken writes" {
	mq-append -s a t <<<earlier
	mq-replicate --promote a
	runs_names
	starts c
	eventually has_primary c
	mq-topic -s c defaults replicas=0
	mq-append --timeout 30s t <<<later
	eventually mq-names --list -t t >/dev/null
	starts a
	eventually has_problem a 'data of an earlier group'
	elect --switch-to a --force --timeout 30s
	eventually reads "$MQ_STORE" earlier
	prints later mq-tail -s c/lost/replaced.* t
}

@test "a stale token is renewed, in either form of a stream's error" {
	local form

	echo secret >password
	runs_gateway
	starts a --etcd-user me --etcd-password-file password
	eventually grep -q 'primary in term' a.log
	for form in grpc_code code; do
		rm -f logins
		echo "$form" >next && mv next stale
		eventually test -e logins
	done
}

@test "a dead member is not handed the office while etcd's longer lease lasts" {
	echo 7 >ttl
	runs_gateway
	forms a b
	: >a.log
	signals KILL b
	eventually stands b down yes
	refute grep -q 'handing over' a.log
}

@test "an etcd without its JSON gateway is explained" {
	touch no-gateway
	runs_gateway
	says 69 'no JSON gateway.*enable-grpc-gateway' elect --status
}

@test "etcd is reached over TLS, as a user, at whichever endpoint answers" {
	local url tls=(--etcd-ca ca.pem --etcd-user root --etcd-password-file password)

	authority ca
	authority stranger
	certificate etcd ca subjectAltName=IP:127.0.0.1
	url=https://127.0.0.1:$(free_port)
	runs_etcd data "$url" --cert-file etcd.pem --key-file etcd.key --bcrypt-cost 4
	asks() {
		curl -fsS --noproxy '*' --cacert ca.pem "$url/v3/auth/$1" -d "$2" >/dev/null
	}
	asks user/add '{"name":"root","password":"open sesame"}'
	asks user/grant '{"user":"root","role":"root"}'
	asks enable '{}'
	printf 'open sesame\r\n' >password
	etcd="https://127.0.0.1:$(free_port), $url"

	says 69 'certificate' mq-elect --etcd "$url" --broker b --status --etcd-ca stranger.pem
	says 77 'user name is empty' elect --status --etcd-ca ca.pem
	says 77 'authentication failed' elect --status "${tls[@]}" --etcd-password-file ca.key
	says 66 'etcd knows none' elect --status "${tls[@]}"
	starts a "${tls[@]}"
	eventually elect --status "${tls[@]}"

	# It forgets its tokens.
	kill -KILL "$etcd_pid"
	eventually has_ended "$etcd_pid"
	runs_etcd data "$url" --cert-file etcd.pem --key-file etcd.key --bcrypt-cost 4
	starts b "${tls[@]}"
	eventually grep -q 'b is in sync' a.log
}

@test "misuse is refused before the store is touched" {
	local node=(-s a --broker b --advertise localhost:1)

	refuses 64 'give --etcd and --broker' mq-elect "${node[@]}"
	refuses 64 'give one of' elect
	refuses 64 'give http://HOST:PORT' mq-elect "${node[@]}" --etcd file:///etc
	refuses 64 'give http://HOST:PORT' mq-elect "${node[@]}" --etcd "$etcd,"
	refuses 64 '^[^:]*: --etcd: a user does not belong in a URL; give --etcd-user' \
	    mq-elect "${node[@]}" --etcd http://me:secret@localhost:1
	refuses 64 'in clear' mq-elect "${node[@]}" --etcd http://etcd.invalid:1 \
	    --etcd-user me --etcd-password-file /dev/null
	refuses 64 'give HOST:PORT' elect -s a --advertise 'exec:true'
	refuses 64 'whole seconds' elect "${node[@]}" --lease 1s
	refuses 64 'must be a directory' elect "${node[@]}" -s tcp://localhost:1
	refute [ -e a ]
}
