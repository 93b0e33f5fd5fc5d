# Starting etcd, and broker groups under mq-elect.
# shellcheck disable=SC2034,SC2154 # the suites use and set these variables

PATH=$PATH:$MQ_BUILD/peers/etcd-server/usr/bin:$MQ_BUILD/../peers/etcd-server/usr/bin

# runs_etcd DIRECTORY URL [OPTION...]: spawn a cluster of one.
runs_etcd() {
	local peer

	command -v etcd >/dev/null || skip "make test unpacks etcd"
	[[ -e $1.port ]] || free_port >"$1.port"
	peer=http://127.0.0.1:$(<"$1.port")
	spawn etcd --data-dir "$1" --listen-client-urls "$2" \
	    --advertise-client-urls "$2" --listen-peer-urls "$peer" \
	    --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer" \
	    --heartbeat-interval 50 --election-timeout 250 "${@:3}" &>"$1.log"
	etcd_pid=$!
	eventually grep -qsE 'serving.* client (requests|traffic)' "$1.log"
}

# For setup_file: one etcd for all the tests, each with a group of its own.
shares_etcd() {
	cd "$BATS_FILE_TMPDIR" || return
	started=() births=()
	etcd=http://127.0.0.1:$(free_port)
	export etcd
	runs_etcd data "$etcd"
}

fresh_group() {
	fresh_store
	broker=group$BATS_TEST_NUMBER
}

end_group() {
	end_started
	show_logs
}

show_logs() {
	[[ ${BATS_TEST_COMPLETED-} ]] || tail -n 20 ./?.log
}

# reads NODE WORDS: those are the messages of t.
reads() {
	[[ $(mq-tail -s "$1" t 2>&1 | xargs) == "$2" ]]
}

declare -gA serve_pid elect_pid
declare -ga serve_under=() # a command that runs each server

elect() {
	mq-elect --etcd "$etcd" --broker "$broker" "$@"
}

# Nodes that start after this register with a name server, and MQ_STORE is the
# cluster.
runs_names() {
	MQ_STORE=cluster://127.0.0.1:$(free_port)
	export MQ_STORE XDG_CACHE_HOME=$PWD/cache
	spawn mq-names -l "${MQ_STORE#*//}" --warm-up 0 2>>names.log
	names_pid=$!
}

# serves NODE; elects NODE [OPTION...]: the store is the directory NODE.  The
# server has the access file NODE.access, if there is one.
serves() {
	local options=()

	[[ ! -e $1.access ]] || options+=(--access "$1.access")
	[[ -z ${names_pid-} ]] || options+=(--names "$MQ_STORE" --broker "$broker")
	spawn "${serve_under[@]}" mq-serve -s "$1" -l "$PWD/$1.sock" "${options[@]}" \
	    2>>"$1.log"
	serve_pid[$1]=$!
}

elects() {
	spawn mq-elect -s "$1" --etcd "$etcd" --broker "$broker" --name "$1" \
	    --advertise "$PWD/$1.sock" "${@:2}" 2>>"$1.log"
	elect_pid[$1]=$!
}

starts() {
	serves "$1"
	elects "$@"
}

# starts_slowed NODE CALL DELAY [FILE]: that system call is slow for mq-elect
# and its child.
starts_slowed() {
	serves "$1"
	spawn "${STRACE[@]}" -Dfqq -o /dev/null \
	    -e "trace=$2" -e "inject=$2:delay_exit=$3" ${4:+-P "$4"} \
	    mq-elect -s "$1" --etcd "$etcd" --broker "$broker" --name "$1" \
	    --advertise "$PWD/$1.sock" 2>>"$1.log"
	elect_pid[$1]=$!
}

# processes_of NODE: its daemons and their children.
processes_of() {
	local pid

	for pid in "${elect_pid[$1]}" "${serve_pid[$1]}"; do
		echo "$pid"
		cat "/proc/$pid/task/$pid/children" 2>/dev/null || true
	done
}

# signals SIGNAL NODE...
signals() {
	local node pids=()

	for node in "${@:2}"; do
		# shellcheck disable=SC2207 # they are numbers
		pids+=($(processes_of "$node"))
	done
	kill "-$1" "${pids[@]}" 2>/dev/null || true
	[[ $1 != KILL ]] || for node in "${pids[@]}"; do
		eventually has_ended "$node"
	done
}

# reboots NODE: once it is dead, have its store distrust what it has not flushed.
reboots() {
	rm "$1/run/control"
}

# Each look costs etcd some work, so they are not made as often as others.
not_yet() {
	sleep 0.1
	false
}

# stands NODE ROLE IN-SYNC...: so says the status.
stands() {
	local table

	table=$(elect --status 2>/dev/null) || true
	for (( ; $# > 0; )); do
		[[ $table =~ (^|$'\n')$1\ +$2\ +$3\  ]] || not_yet || return
		shift 3
	done
}

# has_problem NODE PATTERN: so says the status; a healthy node has "-".
has_problem() {
	local row

	row=$(elect --status 2>/dev/null | grep "^$1 ") || true
	[[ $row =~ \ .*($2) ]] || not_yet
}

# has_primary [PATTERN]: sets primary, whose name matches.
has_primary() {
	local table

	table=$(elect --status 2>/dev/null) || table=
	[[ $table =~ $'\n'(${1:-[a-z]+})\ +primary ]] || not_yet || return
	primary=${BASH_REMATCH[1]}
}

# forms NODE...: start a group, whose primary is the first.
forms() {
	local node

	for node; do
		starts "$node" --max-lag "${max_lag:-1s}"
	done
	for node; do
		eventually stands "$node" '[a-z]+' yes
	done
	elect --switch-to "$1" --timeout 30s
	eventually mq-append -s "$1" --replicas $(($# - 1)) ready <<<'' 2>/dev/null
}
