#!/usr/bin/env bats
# A remote store whose link is cut, stalls or delivers late, and whose server is
# killed or loses power.  MQ_STORE stays the directory, for judging the outcome.
# shellcheck disable=SC2016 # commands for sh
# shellcheck disable=SC2030,SC2031,SC2154 # the fixtures set url, server and port

load helpers
load ../servers

# A sanitized build gets a quarter of the lines, and every third packet.
MILLION=$((MQ_SANITIZED ? 250000 : 1000000))
STRIDE=$((MQ_SANITIZED ? 3 : 1))
ROUNDS=5
HELLO_PACKETS=3

# Packet types.
APPEND=9 SEAL=11

# family PID: print it and all its descendants.
family() {
	local generation=$1

	while [[ $generation ]]; do
		echo "${generation//,/$'\n'}"
		generation=$(pgrep -d , -P "$generation") || true
	done
}

have_ended() {
	local pid

	for pid; do
		has_ended "$pid" || return
	done
}

kill_all() {
	kill -KILL "$@" 2>/dev/null || true
	eventually have_ended "$@"
}

# A process shows as ended while another of its threads still holds its socket.
has_no_threads() {
	local tasks=("/proc/$1/task/"*)

	((${#tasks[@]} <= 1))
}

kill_server() {
	local pids pid

	pids=$(family "$server")
	# shellcheck disable=SC2086 # one word each
	kill_all $pids
	for pid in $pids; do
		eventually has_no_threads "$pid"
	done
}

start_unix() {
	serve -l sock
}

# The acceptance run

start_tcp() {
	serve -l "${url:-127.0.0.1:0}"
}

start_tls() {
	serve -l "${url:-tls://127.0.0.1:0}" --tls-cert server.pem --tls-key server.key
}

start_ssh() {
	runs_sshd
	url=ssh://127.0.0.1:$port$MQ_STORE
}

start_exec() {
	url="exec:exec mq-serve --stdio -s store"
}

servers() {
	family "$server"
}

helpers() {
	pgrep -P "$appender,$follower"
}

# serve_both PID...: they are a server for each client, or one with two clients.
serve_both() {
	(($(ps -o comm= -p "$*" | grep -cx mq-serve) >= 2 || $(sockets_of "$1" | wc -l) >= 3))
}

# has_printed FILE LINE: the follower has, or never will.
has_printed() {
	[[ $(tail -n 1 "$1") == "$2" ]] || has_ended "$follower"
}

# million START VICTIMS: each round offers a part of the lines.  The first shows
# that both clients are connected; the server dies at a random one of the rest.
million() {
	local start=$1 list=$2 part=$((MILLION / ROUNDS)) in_flight=0
	local round first victims trigger feeder stored

	choose_seed
	seq $MILLION >lines
	split -d -a 1 -l $part lines part.
	mq-topic create t
	"$start"
	spawn mq-tail -s "$url" -f -g g -m $MILLION t >followed
	follower=$!
	spawn_fed mq-append -s "$url" --batch $((40 + RANDOM % 20)) t
	appender=$!
	for ((round = 0; round < ROUNDS; round++)); do
		first=$((round * part + 1))
		echo $first >&7
		eventually has_printed followed $first
		mapfile -t victims < <("$list")
		serve_both "${victims[@]}"
		spawn mq-tail --idle 30s -o $first -m $((1 + RANDOM)) t >/dev/null
		trigger=$!
		tail -n +2 "part.$round" >&7 3>&- &
		feeder=$!
		track
		wait $trigger
		# Or with exec: it would have gone on before we could look.
		kill -STOP "$appender"
		kill_all "${victims[@]}"
		stored=$(mq-tail -n 1 t)
		kill -CONT "$appender"
		echo "killed with $stored stored"
		((stored > first))
		in_flight=$((in_flight + (stored < first + part - 1)))
		"$start"
		wait $feeder
	done
	exec 7>&-
	ends_with 0 "$appender"
	ends_with 0 "$follower"
	((in_flight > 0))
	mq-tail t | cmp - lines
	cmp followed lines
	lags g t 0
	assert_clean
}

@test "a million lines outlast a server that keeps being killed: unix" {
	million start_unix servers
}

@test "a million lines outlast a server that keeps being killed: tcp" {
	million start_tcp servers
}

@test "a million lines outlast a server that keeps being killed: tls" {
	authority ca
	certificate server ca subjectAltName=IP:127.0.0.1
	keys=$PWD trusts ca
	million start_tls servers
}

@test "a million lines outlast a server that keeps being killed: ssh" {
	prepares_sshd restrict
	million start_ssh servers
}

@test "a million lines outlast a server that keeps being killed: exec" {
	million start_exec helpers
}

# A fault at each packet

# linked COMMAND...: run it through the proxy.  The case's name is in $at.
linked() {
	"$MQ_BUILD/t/proxy" "$fault" "$packet" sock "$@" 4>"$at.report"
}

# start_case CASE FAULT PACKET: in the background, with names of its own.
start_case() {
	local fault=$2 packet=$3 at=$2$3 timeout=--timeout=30s

	[[ $fault != stall ]] || timeout=--timeout=2s
	[[ $fault != sever ]] || timeout=--timeout=100ms
	("$1" && touch "$at.passed") >"$at.log" 2>&1 3>&- &
	cases[$!]=$at
	track
}

finish_cases() {
	local pid

	for pid in "${!cases[@]}"; do
		wait "$pid" || true
		[[ -e ${cases[pid]}.passed ]] ||
		    fail "${cases[pid]} ($(<"${cases[pid]}.report")): $(<"${cases[pid]}.log")"
	done
	cases=()
}

# sweep CASE FAULT...: a case is a function that succeeds if all was well.
sweep() {
	local fault first packet packets

	cases=()
	choose_seed
	start_unix
	start_case "$1" cut 0
	finish_cases
	read -r packets _ <cut0.report
	((packets >= 10))
	for fault in "${@:2}"; do
		# A server that is silent from the start has used up the timeout.
		[[ $fault == stall ]] && first=$((HELLO_PACKETS + 1)) || first=1
		for ((packet = first + RANDOM % STRIDE; packet <= packets; packet += STRIDE)); do
			start_case "$1" "$fault" $packet
		done
		finish_cases
		# Packets can be fewer in one run than in another, but hardly.
		(($(cat "$fault"[1-9]*.report | grep -cv ' 0$') >= packets / STRIDE / 2))
	done
	assert_clean
}

append_case() {
	linked mq-append "$timeout" -p --batch 2 "$at" six >"$at.ids" &&
	    mq-tail -F '{id} {body}\n' "$at" | diff - <(paste -d ' ' "$at.ids" six)
}

@test "any packet of an append may fail: each line is stored once, under its id" {
	seq 6 >six
	sweep append_case cut late stall
}

unique_case() {
	linked mq-append "$timeout" -p -U 1 --batch 3 "$at" words >"$at.ids" &&
	    assert_holds "$at" a b c d &&
	    xargs mq-query -i <"$at.ids" | diff - words
}

@test "any packet of an append with unique ids may fail: a repeat has the first's id" {
	printf '%s\n' a b a c b d >words
	sweep unique_case cut late
}

txn_case() {
	linked mq-append "$timeout" --txn "$at" --batch 2 "$at" six &&
	    assert_holds "$at" && mq-txn commit "$at" && assert_holds "$at" {1..6}
}

@test "any packet of a transaction may fail: it is joined once, and sealed" {
	seq 6 >six
	sweep txn_case cut late stall
}

pipe_case() {
	linked mq-pipe "$timeout" -g "$at" --batch 2 t "$at" -- cat &&
	    assert_holds "$at" {1..4} && lags "$at" t 0
}

@test "any packet of mq-pipe may fail: each step is taken once" {
	seq 4 | mq-append t
	sweep pipe_case cut late later stall
}

group_case() {
	linked mq-tail "$timeout" -g "$at" --batch 2 t -- cat >"$at.out" &&
	    diff "$at.out" six && lags "$at" t 0
}

@test "any packet of a group's reading may fail: each line is read once, and committed" {
	seq 6 | tee six | mq-append --batch 3 t
	sweep group_case cut late later stall
}

# With one attempt and a long lease, a job that went astray would be missed.
work_case() {
	linked timeout 20 mq-work -g "$at" --attempts 1 --lease 1h "${way[@]}" t -- cat \
	    >"$at.out" && assert_equal "$(<"$at.out")" 123 && lags "$at" t 0
}

@test "any packet of mq-work may fail: each job is run once" {
	seq 3 | mq-append t
	way=()
	sweep work_case cut late
}

@test "any packet of mq-work --ordered may fail: each job is run once, in order" {
	seq 3 | mq-append t
	way=(--ordered)
	sweep work_case cut late
}

# A link that stays cut

# The count that it gives is exact unless it says that it is not.
severed_case() {
	local status=0 said stored maybe=0 found

	linked mq-append "$timeout" -p --flush sync --batch 2 "$at" six \
	    >"$at.ids" 2>"$at.said" || status=$?
	said=$(<"$at.said") stored=$(wc -l <"$at.ids")
	echo "$status: $said"
	((status == 69 || (status == 0 && stored == 6))) || return
	[[ $said != *stored* || $said == *"; $stored messages stored"* ]] || return
	[[ $said =~ outcome\ unknown.*\ ([0-9]+)\ more\ may ]] && maybe=${BASH_REMATCH[1]}
	mq-tail -F '{id}\n' "$at" >"$at.found" 2>/dev/null
	found=$(wc -l <"$at.found")
	assert_prefix "$at.ids" "$at.found" && ((found <= stored + maybe && maybe <= 2)) &&
	    { [[ $(<"$at.report") != *" $APPEND" ]] || ((maybe == 2)); }
}

@test "a link cut for good: what was acknowledged is there, and any doubt is told" {
	seq 6 >six
	sweep severed_case sever
}

@test "a link cut for good between batches leaves no doubt" {
	for start in start_unix start_tcp; do
		url=
		"$start"
		start_writer -s "$url" --timeout 100ms --flush sync "$start"
		send a b
		kill_server
		offer c
		finish_writer 69
		assert_regex "$(<errors)" '; 2 messages stored$'
		refute_regex "$(<errors)" unknown
		assert_holds "$start" a b
		rm input
	done
}

severed_txn_case() {
	local said

	said=$(linked mq-append "$timeout" --txn "$at" --flush sync "$at" six 2>&1)
	echo "$said"
	[[ $(<"$at.report") != *" $SEAL" || $said == *'may be sealed'* ]] || return
	[[ $said != *'only be aborted'* ]] || ! mq-txn commit "$at"
}

@test "a link cut for good: a transaction that may be sealed is not called lost" {
	seq 6 >six
	sweep severed_txn_case sever
}

# Outages

# follow NAME OPTION...: spawn a follower of t, which prints to the file NAME.
follow() {
	spawn mq-tail -f "${@:2}" t >"$1" 2>"$1.said"
}

has_members() {
	[[ $(mq-group -j list | jq .members) == "$1" ]]
}

# is_served_waiting PID...: those clients are in a long poll, at a server that
# has a connection for each.
is_served_waiting() {
	local pid

	(($(sockets_of "$server" | wc -l) > $#)) || return
	for pid; do
		waits_for "$server" "$(children_of "$pid" mq-tail || echo "$pid")" || return
	done
}

@test "a power cut that takes acknowledged messages is not a success" {
	make_disk
	mq-append t <<<kept
	# A server that is killed at its first sync has flushed nothing.
	start_writer --flush async --timeout 30s t -s "exec:test -e cut && exec mq-serve --stdio
	    test -e trace && exit 69
	    exec ${STRACE[*]} -f -e trace=fdatasync -e inject=fdatasync:signal=KILL mq-serve --stdio"
	send lost
	eventually grep -q SIGKILL trace
	cut_power
	remount_disk
	touch cut
	finish_writer 74
	assert_regex "$(<errors)" 'may not be on the disk'
	assert_holds t kept
}

# Other messages take the place of what was lost, and mq-gc packs it.
refill_and_pack() {
	seq 2000 | mq-append t
	seq 20000 | mq-append dross
	mq-topic delete dross
	mq-gc
	[[ -e $MQ_STORE/$FIRST_SEGMENT.zst ]]
}

@test "a follower is told of a power cut whose traces have been packed away" {
	make_disk
	mq-append t <<<kept
	mq-append --flush none t <<<lost
	start_unix
	spawn mq-tail -s "$url" --timeout 30s -f t >out 2>errors
	reader=$!
	eventually has_lines out 2
	kill -STOP "$server"
	cut_power
	kill_server
	remount_disk
	assert_holds t kept
	refill_and_pack
	start_unix
	eventually has_ended_or_printed "$reader" 3
	assert_equal "$(xargs <out)" 'kept lost'
	ends_with 75 "$reader"
	assert_regex "$(<errors)" 'the end of the log was cut'
}

has_ended_or_printed() {
	has_ended "$1" || has_lines out "$2"
}

@test "a producer is told of a power cut whose traces have been packed away" {
	make_disk
	mq-append t <<<kept
	start_writer --flush async --timeout 30s t -s "exec:test -e cut && exec mq-serve --stdio
	    test -e trace && exit 69
	    exec ${STRACE[*]} -f -e trace=fdatasync -e inject=fdatasync:signal=KILL mq-serve --stdio"
	send lost
	eventually grep -q SIGKILL trace
	cut_power
	remount_disk
	refill_and_pack
	touch cut
	finish_writer 74
	assert_regex "$(<errors)" 'may not be on the disk'
}

@test "what a killed server had not flushed is flushed by the next" {
	make_disk
	mq-append t <<<kept
	start_writer --flush async --timeout 30s t -s "exec:test -e trace && exec mq-serve --stdio
	    exec ${STRACE[*]} -f -e trace=fdatasync -e inject=fdatasync:signal=KILL mq-serve --stdio"
	send saved
	eventually grep -q SIGKILL trace
	finish_writer
	cut_power
	remount_disk
	assert_holds t kept saved
}

@test "local and remote members share a group, and keep to it through restarts" {
	mq-topic create t queues=6
	start_unix
	follow near -g g
	members=($!)
	for name in far1 far2; do
		follow $name -g g -s "$url"
		members+=($!)
	done
	eventually has_members 3
	for round in 0 1 2; do
		seq $((round * 600 + 1)) $((round * 600 + 600)) | mq-append t
		eventually lags g t 0
		kill_server
		start_unix
		eventually has_members 3
	done
	kill -TERM "${members[@]}"
	for pid in "${members[@]}"; do
		ends_with 143 "$pid"
	done
	assert [ -s near -a -s far1 -a -s far2 ]
	sort -n near far1 far2 | cmp - <(seq 1800)
}

@test "remote members that are in mid-batch get their own queues back" {
	mq-topic create t queues=2
	start_unix
	for name in one two; do
		spawn mq-tail -s "$url" -f -g g t -- sh -c \
		    'cat >>"$0"; until [ -e go ]; do sleep 0.02; done' $name
		members+=($!)
	done
	eventually has_members 2
	eventually is_served_waiting "${members[@]}"
	seq 100 | mq-append t
	eventually test -s one -a -s two
	kill_server
	start_unix
	touch go
	eventually lags g t 0
	kill -TERM "${members[@]}"
	for pid in "${members[@]}"; do
		ends_with 143 "$pid"
	done
	sort -n one two | cmp - <(seq 100)
}

@test "a follower and a producer go on after gc has run in their absence" {
	mq-topic defaults segment-size=4k
	append_wide 1 20 --batch 4
	start_unix
	follow out -s "$url" -n 0
	eventually is_served_waiting $!
	start_writer --flush async -s "$url" t
	send one
	eventually has_lines out 1
	kill_server
	append_wide 1 40 --batch 4
	mq-gc --max-age 0
	assert_holds t
	start_unix {feed}>&-
	send two
	finish_writer
	eventually has_lines out 2
	prints "one two" cat out
	assert_regex "$(<out.said)" '^mq-tail: missed 40 messages of t[^'$'\n'']*$'
}

@test "a follower goes on after gc has removed the segment that it was in" {
	mq-topic defaults segment-size=4k
	append_wide 1 20 --batch 4
	start_unix
	follow out -s "$url" -n 1
	follower=$!
	eventually has_lines out 1
	segment=$(find store/commitlog -type f | sort | tail -n 1)
	kill_server
	append_wide 21 60 --batch 4
	mq-gc --max-age 0
	refute compgen -G "$segment*"
	start_unix
	mq-append t <<<next
	eventually has_printed out next
	prints "$(wide 20 20) next" cat out
	assert_regex "$(<out.said)" '^mq-tail: missed 40 messages of t[^'$'\n'']*$'
}

@test "a group that is moved back in an outage commits only what it does again" {
	seq 4 | mq-append t
	start_unix
	spawn mq-tail -s "$url" -f -g g --batch 2 t -- sh -c \
	    'cat >>out; [ "$(wc -l <out)" -le 6 ]'
	follower=$!
	eventually lags g t 0
	eventually has_lines out 4
	# Its answer comes after that to the commit.
	eventually is_served_waiting "$follower"
	kill_server
	mq-group seek g t earliest
	start_unix
	ends_with 1 "$follower"
	lags g t 2
}

@test "a signal ends a follower that is waiting for its server" {
	mq-append t <<<a
	for group in '' --group=g; do
		start_unix
		follow out -s "$url" --timeout 1h --flush none $group
		follower=$!
		eventually has_lines out 1
		[[ -z $group ]] || eventually lags g t 0
		eventually is_served_waiting "$follower"
		kill_server
		kill -TERM "$follower"
		ends_with 143 "$follower"
	done
}
