#!/usr/bin/env bats
# A process that is stopped, or dies, while it holds a lock.

load helpers

# stop_at CALL SIGNAL: have a writer of "held" stopped there.  Sets $holder.
stop_at() {
	echo first | mq-append t
	echo held >line
	set -m # the kernel discards SIGTSTP in an orphaned process group
	start_traced -e "trace=$1" -e "inject=$1:signal=$2:when=1" \
	    mq-append --flush sync t line
	holder=$!
	set +m
	eventually grep -qs "stopped by SIG$2" trace
}

@test "writers give up on a stopped holder, and name it" {
	stop_at pwritev STOP
	for command in "mq-append t" "mq-topic create u" "mq-index --rebuild" \
	    "mq-check --repair"; do
		read -ra words <<<"$command"
		run -75 "${words[@]}" --timeout 100ms <<<refused
		assert_output --partial "process $holder "
	done
	kill -CONT "$holder"
	wait "$holder"
	assert_holds t first held
	assert_sound
}

@test "readers go on past a stopped holder, and see only what is published" {
	stop_at pwritev STOP
	assert_holds t first
	assert_clean
	mq-tail -f t >followed 3>&- &
	track
	eventually has_lines followed 1
	kill -CONT "$holder"
	eventually has_lines followed 2
	assert_equal "$(<followed)" $'first\nheld'
}

@test "a waiting writer goes on when the holder is killed" {
	stop_at pwritev STOP
	echo next >next
	mq-append --timeout 1m t next 3>&- &
	track
	waiter=$!
	eventually is_waiting "$waiter"
	kill -KILL "$holder"
	wait "$waiter"
	assert_holds t first next
	assert_sound
}

@test "a writer stopped in its flush holds up only those who flush" {
	stop_at fdatasync STOP
	echo unflushed | mq-append --flush none --timeout 100ms t
	run -75 --separate-stderr mq-append -p --flush sync --timeout 100ms t <<<late
	assert_output ""
	assert_regex "${stderr-}" "process $holder "
	kill -CONT "$holder"
	wait "$holder"
	assert_holds t first held unflushed late
}

check_suspended() {
	echo next | mq-append --flush sync --timeout 100ms t
	kill -CONT "$holder"
	wait "$holder"
	assert_holds t first held next
}

@test "SIGTSTP waits until the write lock is released" {
	stop_at pwritev TSTP
	check_suspended
}

@test "SIGTSTP waits until the flush lock is released" {
	stop_at fdatasync TSTP
	check_suspended
}

# A follower's longest sleep is what bounds the delay, so that is what is checked.
@test "a follower finds what a writer published before it was killed" {
	echo first | mq-append t
	"${STRACE[@]}" -D -o sleeps -e trace=futex,clock_gettime \
	    mq-tail -f t >followed 3>&- &
	track
	follower=$!
	eventually has_lines followed 1
	eventually is_waiting "$follower"
	run -137 traced -e trace=futex -e inject=futex:signal=KILL:when=1 \
	    mq-append t <<<second
	eventually has_lines followed 2
	run awk -F 'tv_n?sec=' '{ time = $2 + $3 / 1e9 }
	    /^clock_gettime/ { now = time }
	    /FUTEX_WAIT_BITSET,/ { print (time - now < 1 ? "short" : $0) }' sleeps
	assert_equal "$(sort -u <<<"$output")" short
}

# Have a rebuild stopped when it has read the log and begins to write its own
# queues.  Sets $rebuilder.
stop_rebuild() {
	start_traced -e trace=mkdirat -e inject=mkdirat:signal=STOP:when=1 \
	    mq-index --rebuild
	rebuilder=$!
	eventually grep -qs "stopped by SIGSTOP" trace
	[[ -d store/queues.rebuild ]]
}

@test "writers go on during a rebuild, which keeps what they wrote" {
	mq-topic defaults segment-size=64k
	append_wide 1 10
	echo old | mq-append u
	# Few enough to be left for the locked replay, and then too many.
	for range in "11 20" "21 1000"; do
		stop_rebuild
		append_wide "${range% *}" "${range#* }" --batch 50 --timeout 100ms
		mq-topic delete u
		mq-append u <<<"$range"
		mq-tail -g g -m 3 t >/dev/null
		assert_clean
		kill -CONT "$rebuilder"
		wait "$rebuilder"
		rm trace
		[[ ! -e store/queues.rebuild ]]
		mq-tail t | cmp - <(wide 1 "${range#* }")
		assert_holds u "$range"
	done
	mq-tail -g g --peek t | cmp - <(wide 7 1000)
	assert_sound
}

@test "a rebuild starts again if a recovery cuts what it has replayed" {
	echo kept | mq-append --flush sync t
	echo lost | mq-append --flush none t
	stop_rebuild
	truncate -s "$(position_of messages 2)" "store/$FIRST_SEGMENT"
	echo "written after the cut" | mq-append t
	kill -CONT "$rebuilder"
	wait "$rebuilder"
	assert_holds t kept "written after the cut"
	assert_sound
}

@test "mq-gc removes the queues of a killed rebuild, and not of a live one" {
	echo first | mq-append t
	stop_rebuild
	mq-gc --timeout 100ms
	[[ -d store/queues.rebuild ]]
	kill -KILL "$rebuilder"
	wait "$rebuilder" || true
	mq-gc
	[[ ! -e store/queues.rebuild ]]
	assert_holds t first
	assert_sound
}

@test "a rebuild takes no room below min-free while others can write" {
	echo first | mq-append t
	mq-topic defaults min-free=1000000g
	traced -e trace=mkdirat mq-index --rebuild
	run -1 grep queues.rebuild trace
	assert_holds t first
	assert_clean
}
