#!/usr/bin/env bats
# A whole store is replaced under the programs that are running on it.
# shellcheck disable=SC2154 # the loaded files set these variables

load helpers
load ../servers
load gateways

# The store holds "a" and "b".  Its successor, "next", is another store, or with
# "backup" a copy from before "b".
two_stores() {
	successor=${1-}
	mq-append t <<<a
	if [[ $successor == backup ]]; then
		cp -a store next
	else
		mq-topic -s next create t
	fi
	mq-append t <<<b
	# Longer than what it replaces, so that old places lie within it.
	wide 1 9 | mq-append -s next filler
}

# While the format file is there, the programs would mend what else is missing.
by_deletion() {
	rm store/format && rm -rf store && mv next store
}

by_renaming() {
	mv store old && mv next store
}

by_link() {
	ln -sfn next store
}

by_mount() {
	mounts+=("$PWD/store")
	mount --bind next store
}

# starts NAME COMMAND...: spawn it, printing to NAME.out and NAME.err.
starts() {
	spawn "${@:2}" >"$1.out" 2>"$1.err"
	pids[$1]=$!
}

# gives_up NAME STATUS REGEX: that program ends so, with one line that matches.
gives_up() {
	ends_with "$2" "${pids[$1]}" || fail "$1: $(<"$1.err")" || return
	[[ $(wc -l <"$1.err") == 1 && $(<"$1.err") =~ $3 ]] ||
	    fail "$1: $(<"$1.err")"
}

has_only_its_own_topics() {
	assert_equal "$(mq-topic list -j | jq -r .topic | xargs)" 'filler t'
}

# commands_stop HOW [served]: every command that follows the store ends when it
# is replaced, and none leaves a trace in its successor.
commands_stop() {
	local -A pids
	local name

	if [[ ${2-} ]]; then
		serve -l ./socket
		export MQ_STORE=$url
	fi
	starts tail mq-tail -f t
	# With a write still unflushed, a client would report that loss instead.
	starts group mq-tail --flush sync -f -g g t
	starts work mq-work --flush sync -f -g w t -- sh -c 'cat; echo'
	starts pipe mq-pipe --flush sync -f -g p t piped -- cat
	starts stat mq-stat -j --interval 100ms t
	starts copy mq-replicate -f "$MQ_STORE" replica
	[[ ${2-} ]] || starts index mq-index -f
	start_writer written
	send before
	for name in tail group work; do
		eventually grep -q b "$name.out"
	done
	eventually has_lines stat.out 1
	eventually lags w t 0
	eventually holds piped 2
	MQ_STORE=replica eventually holds piped 2
	[[ ${2-} ]] || eventually is_waiting "${pids[index]}"

	"$1"
	offer after
	finish_writer 75
	assert_regex "$(<errors)" 'replaced'
	assert_equal "$(wc -l <ids)" 1
	mq-append t <<<c
	for name in "${!pids[@]}"; do
		[[ $name == copy ]] || gives_up "$name" 75 replaced
	done
	# A replica follows a backup of its source, but no other store.
	if [[ $successor == backup ]]; then
		MQ_STORE=replica eventually holds filler 9
	else
		eventually has_ended "${pids[copy]}"
		assert_regex "$(<copy.err)" 'another store|not a store'
		MQ_STORE=replica assert_holds t a b
	fi
	has_only_its_own_topics
	prints '' mq-group list -j
	assert_clean
}

@test "commands stop when the store is deleted and made again" {
	two_stores
	commands_stop by_deletion
}

@test "commands stop when a backup is renamed into place" {
	two_stores backup
	commands_stop by_renaming
}

@test "commands stop when a link to the store is repointed" {
	mkdir first && ln -s first store
	two_stores
	commands_stop by_link
}

@test "commands stop when a backup is mounted over the store of mq-serve" {
	need_root
	two_stores backup
	commands_stop by_mount served
}

@test "a copy goes on into what has replaced its target" {
	two_stores
	spawn mq-replicate -f store replica 2>errors
	MQ_STORE=replica eventually holds t 2
	mv replica old
	mq-append t <<<c
	MQ_STORE=replica eventually holds t 3
	MQ_STORE=old assert_holds t a b
}

@test "a resolver's answer and a receipt mean nothing to a restored backup" {
	mq-append t <<<a
	mq-append --txn order t <<<b
	cp -a store next
	mq-tail -g g --lease 1m -F '{receipt}\n' t >receipt
	says 75 replaced mq-txn resolve -- \
	    sh -c 'mv store old && mv next store && echo commit'
	assert_holds t a
	mq-tail -g g --lease 1m -j t >/dev/null
	says 65 'stale receipt' mq-ack <receipt
}

# gateways_move_on HOW [served]
gateways_move_on() {
	local token

	if [[ ${2-} ]]; then
		serve -l ./socket
		export MQ_STORE=$url
	fi
	start_gateways
	subscribes device t
	all_store one
	spawn curl -q -sN --noproxy '*' "$base$T?format=sse" >events
	stream=$!
	stomp_connects
	stomp_says SUBSCRIBE destination:/topic/t id:1
	stomp_hears RECEIPT
	eventually grep -q mqtt-one events
	token=$(sed -n 's/^id: //p' events | tail -n 1)

	"$1"
	answers 201 "$T" -d http-two
	ends_with 18 "$stream"
	stomp_hears ERROR replaced
	stomp_stores stomp-two
	fails 409 'another store' "$T?format=sse" -H "Last-Event-ID: $token"
	ends_with 75 "$mqtt"
	assert_regex "$(tail -n 1 mqtt.log)" '^mq-mqtt: store .* replaced while in use'
	assert_equal "$(mq-tail t | grep -vx a | xargs)" 'http-two stomp-two'
	has_only_its_own_topics
}

@test "mq-mqtt saves nothing in a backup that it has yet to notice" {
	local state

	start_gateways
	mkdir next && cp -a store/{format,commitlog} next
	subscribes device t
	follows -t t
	pub -t t -m one
	takes one
	state=$(mq-tail -s next -j mq-mqtt.state)
	by_renaming
	run subscribes newcomer t
	ends_with 75 "$mqtt"
	assert_equal "$(mq-tail -j mq-mqtt.state)" "$state"
}

@test "gateways leave a store that is deleted and made again" {
	two_stores
	gateways_move_on by_deletion
}

@test "gateways leave a store whose backup is renamed into place behind mq-serve" {
	two_stores backup
	gateways_move_on by_renaming served
}

@test "a daemon exits if its sandbox leaves the new store read-only" {
	mount_tmpfs host 8m
	mq-append -s host/store t <<<a
	mkdir sandbox
	mounts+=("$PWD/sandbox")
	mount --bind --make-private -o ro host sandbox
	mount --bind host/store sandbox/store
	gateway -s sandbox/store
	answers 201 "$T" -d b
	umount -l sandbox/store
	mv host/store host/old
	mq-append -s host/store t <<<c
	run ! http "$T" -d d
	ends_with 75 "$gateway"
	assert_regex "$(<http.log)" 'replaced while in use, and is now read-only'
}
