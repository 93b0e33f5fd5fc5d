# What every bats file loads: assertions, a fresh store, and waiting.

bats_require_minimum_version 1.5.0

# Their own loaders start a process for each file, which doubles a short test.
for part in "${BATS_LIB_PATH%%:*}"/bats-{support,assert}/src/*.bash; do
	# shellcheck source=/dev/null
	source "$part"
done

# LeakSanitizer cannot work in a process that is traced or has a preload, so run
# strace as "${STRACE[@]}".  It writes to the file "trace", unless given a -o.
LEAKS_OFF=ASAN_OPTIONS=${ASAN_OPTIONS-}:detect_leaks=0
STRACE=(env "$LEAKS_OFF" strace -o trace)

# Bats notes the stack before every command, in case that one fails, which costs
# more than most commands do.  Have it noted once one has failed.  That misses
# the line of an error that ends the shell outright; "bats --trace" finds it.
trace_failures_only() {
	((${BATS_TRACE_LEVEL:-0} == 0)) || return 0
	trap - DEBUG
	trap 'note_failure "$?"' ERR
	# shellcheck disable=SC2034 # bats would blame the lines above
	BATS_DEBUG_LASTLAST_STACK_TRACE=()
}

note_failure() {
	bats_capture_stack_trace
	# shellcheck disable=SC2034 # bats reads them
	BATS_ERROR_STATUS=${BATS_ERROR_STATUS:-$1} BATS_DEBUG_LAST_STACK_TRACE_IS_VALID=1
}

# Each test runs in an empty directory of its own, with its store in "store".
fresh_store() {
	trace_failures_only
	cd "$BATS_TEST_TMPDIR" || return
	store_in "$BATS_TEST_TMPDIR/store"
	started=() births=()
}

# store_in DIRECTORY: with MQ_REMOTE set, each command reaches it through a
# server of its own, which shares its clock, its limits and its tracer.
store_in() {
	export MQ_STORE=$1 STORE_DIRECTORY=$1
	[[ -z ${MQ_REMOTE-} ]] ||
	    MQ_STORE="exec:exec mq-serve --stdio -s \"\$STORE_DIRECTORY\""
}

# For a test that is about a local store by its nature.
local_store() {
	unset MQ_REMOTE
	store_in "$STORE_DIRECTORY"
}

# children_of PID NAME: as "pgrep -x -P", without reading every process's entry.
children_of() {
	local children child name status=1

	read -ra children 2>/dev/null <"/proc/$1/task/$1/children" || true
	for child in "${children[@]}"; do
		read -r name 2>/dev/null <"/proc/$child/comm" &&
		    [[ $name == "$2" ]] && echo "$child" && status=0
	done
	return "$status"
}

# signal_tail SIGNAL PID: mq-tail may do its work in a second process.
signal_tail() {
	# shellcheck disable=SC2046 # there may be none
	kill "-$1" "$2" $(children_of "$2" mq-tail)
}

# server_of PID: print the process that has the command's store open.
server_of() {
	if [[ ${MQ_REMOTE-} ]]; then
		children_of "$1" mq-serve
	else
		echo "$1"
	fi
}

# read_birth VARIABLE PID: when the process began, or nothing if it is gone.
read_birth() {
	local stat='' fields

	read -r stat 2>/dev/null <"/proc/$2/stat" || true
	IFS=' ' read -ra fields <<<"${stat##*) }"
	printf -v "$1" %s "${fields[19]-}"
}

# Note a background process, by default the last, for end_started.
track() {
	local pid=${1:-$!} birth

	read_birth birth "$pid"
	started+=("$pid")
	births[pid]=$birth
}

# Ids come round again within a long test, so one that has ended may by now be
# another's.  Only those that were killed here are left in the list.
end_started() {
	local pid birth killed=()

	for pid in "${started[@]}"; do
		read_birth birth "$pid"
		[[ $birth && $birth == "${births[pid]-$birth}" ]] || continue
		kill -KILL "$pid" 2>/dev/null || true
		killed+=("$pid")
	done
	started=("${killed[@]}")
}

setup() {
	fresh_store
}

teardown() {
	end_started
}

# eventually COMMAND...: run it until it succeeds, for at most 30 seconds.
eventually() {
	local deadline=$((SECONDS + 30))

	until "$@"; do
		((SECONDS < deadline)) || fail "never true: $*" || return
		sleep 0.02
	done
}

# has_lines FILE N: the file has at least so many lines.
has_lines() {
	[[ -e $1 ]] && (($(wc -l <"$1") >= $2))
}

# has_ended PID: the process is gone, or waits only to be reaped.
has_ended() {
	local stat

	# ps would read the entry of every process on the machine.
	! read -r stat 2>/dev/null <"/proc/$1/stat" || [[ ${stat##*) } == Z* ]]
}

# is_polling PID: it waits for its descriptors, and none of its threads is at work.
is_polling() {
	[[ $(<"/proc/$1/wchan") == *poll* ]] &&
	    ! grep -qs '^State:.[^S]' "/proc/$1/task/"*/status
}

# waits_for SERVER CLIENT: neither has anything to do, so the client is in a long
# poll.  It is looked at twice, in case its answer came in between.
waits_for() {
	is_polling "$2" && is_polling "$1" && is_polling "$2"
}

# is_waiting PID: a follower is asleep on the store's futex, or in a long poll.
is_waiting() {
	local pid

	if [[ ${MQ_REMOTE-} ]]; then
		pid=$(server_of "$1") && waits_for "$pid" "$1"
	else
		[[ $(<"/proc/$1/wchan") == *futex* ]]
	fi
}

# sockets_of PID: name the sockets that it has opened.
sockets_of() {
	find "/proc/$1/fd" -lname 'socket:*' ! -name '[012]' -printf '%l\n' 2>/dev/null | sort
}

# spawn COMMAND...: start it in the background, with signals as they are at a
# prompt and without the test's ends of any pipe.  Its id is in $!.
spawn() {
	env --default-signal "$@" <&0 3>&- 7>&- 8<&- &
	track $!
}

# spawn_fed COMMAND...: spawn it, reading what the test writes to descriptor 7.
spawn_fed() {
	rm -f fed.fifo && mkfifo fed.fifo
	env --default-signal "$@" <fed.fifo 3>&- 7>&- 8<&- &
	track $!
	exec 7>fed.fifo
}

# spawn_piped COMMAND...: spawn it, writing to a pipe that the test reads on
# descriptor 8.
spawn_piped() {
	rm -f piped.fifo && mkfifo piped.fifo
	env --default-signal "$@" >piped.fifo 3>&- 7>&- 8<&- &
	track $!
	exec 8<piped.fifo
}

# spawn_worked COMMAND...: spawn it, writing to a worker that copies each line to
# the file "worked".  The worker's id is in $worker.
spawn_worked() {
	rm -f worked.fifo && mkfifo worked.fifo
	cat <worked.fifo >worked 3>&- 7>&- 8<&- &
	worker=$!
	track "$worker"
	env --default-signal "$@" >worked.fifo 3>&- 7>&- 8<&- &
	track $!
}

# works_on LINE: that worker comes to the line.
works_on() {
	eventually grep -qxF -- "$1" worked
}

# takes LINE...: read just these lines from that pipe.
takes() {
	local expected line

	for expected; do
		IFS= read -r -t 30 -u 8 line || fail "never came: $expected" || return
		assert_equal "$line" "$expected" || return
	done
}

# ends_with STATUS PID: a background process ends, with that status.
ends_with() {
	local code=0

	eventually has_ended "$2" || return
	wait "$2" || code=$?
	assert_equal "$code" "$1"
}

# read_whole VARIABLE FILE: as $(<FILE), but with the newlines at its end.
read_whole() {
	local pieces

	mapfile -d '' pieces <"$2" && printf -v "$1" %s "${pieces[@]}"
}

# prints WORDS COMMAND...: it succeeds quietly, with a line for each word.
prints() {
	local expected=$1 scratch=$BATS_TEST_TMPDIR/.prints code=0 printed

	shift
	"$@" >"$scratch.out" 2>"$scratch.err" || code=$?
	[[ $code == 0 && ! -s $scratch.err ]] ||
	    fail "$*: status $code: $(<"$scratch.err")" || return
	read_whole printed "$scratch.out" || return
	assert_equal "${printed//$'\n'/ }" "${expected:+$expected }"
}

# says STATUS REGEX COMMAND...: it exits so, with one line on standard error,
# which starts with a program's name and matches.
says() {
	local expected=$1 regex=$2 file=$BATS_TEST_TMPDIR/.says code=0 text whole

	shift 2
	"$@" 2>"$file" || code=$?
	text=$(<"$file")
	read_whole whole "$file" || return
	[[ $code == "$expected" && ${whole//[!$'\n']/} == $'\n' &&
	    $text =~ ^mq-[a-z]+:\  && $text =~ $regex ]] ||
	    fail "$*: wanted $expected and /$regex/, got $code and: $text"
}

# refuses STATUS REGEX COMMAND...: as says, with nothing on standard output.
refuses() {
	says "$@" >"$BATS_TEST_TMPDIR/.refuses" || return
	assert_equal "$(<"$BATS_TEST_TMPDIR/.refuses")" ""
}

# holds TOPIC N: the topic has exactly so many messages.
holds() {
	(($(mq-tail -F '\n' "$1" 2>/dev/null | wc -l) == $2))
}

# lags GROUP TOPIC N: exactly so many messages lie past the group's cursors.
lags() {
	local count

	count=$(set -o pipefail; mq-tail -g "$1" --peek -F '\n' "$2" | wc -l) &&
	    ((count == $3))
}

# at_time TIME COMMAND...: run it with the wall clock stopped at TIME, in UTC.
at_time() {
	TZ=UTC ASAN_OPTIONS=${ASAN_OPTIONS-}:verify_asan_link_order=0 \
	    faketime --exclude-monotonic -f "$@"
}

# traced CALLS COMMAND...: run it, noting those system calls in "trace".
traced() {
	"${STRACE[@]}" -qq -y ${MQ_REMOTE:+-f -z -e signal=none} -e trace="$1" \
	    "${@:2}" || return
	sed -i -E 's/^[0-9]+ +//' trace
}

# within_memory KIB COMMAND...: it succeeds, and its resident set stays under
# the bound.  A sanitizer's shadow memory leaves only the first to check.
within_memory() {
	local bound=$1 file=$BATS_TEST_TMPDIR/.peak

	shift
	command time -f %M -o "$file" "$@" || return
	[[ ${MQ_SANITIZED-} ]] || (($(<"$file") <= bound)) ||
	    fail "$*: peak of $(<"$file") KiB is over $bound"
}

# all_bytes: print each of the 256 byte values once.
all_bytes() {
	perl -e 'binmode STDOUT; print map chr, 0 .. 255'
}
