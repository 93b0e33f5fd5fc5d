#!/usr/bin/env bats
# SIGKILL at each call that changes the store, in turn.

load helpers

# Topic t has a prefix of "lines", with all that was acknowledged, and takes
# more.  The writer and the reader take turns to be first on the scene.
verify_prefix() {
	if ((turn ^= 1)); then
		mq-tail t >early 2>errors || (($? == 66))
	fi
	echo after | mq-append --flush none t
	mq-tail -F '{id} {body}\n' t >found
	assert_equal "$(sed -n '$s/.* //p' found)" after
	sed '$d; s/.* //' found >bodies
	assert_prefix bodies lines
	((!turn)) || cmp early bodies
	cut -d ' ' -f 1 found >found-ids
	assert_prefix out found-ids
	assert_sound
}

@test "a kill while the store is created" {
	seq 3 >lines
	kill_at_each true verify_prefix mq-append -p --flush sync t lines
}

small_segments() {
	mq-topic defaults segment-size=4k
}

@test "a kill while appending across segments" {
	wide 1 27 >lines
	kill_at_each small_segments verify_prefix \
	    mq-append -p --flush sync --batch 9 t lines
	(($(frames seal | wc -l) >= 2))
}

four_queues() {
	mq-topic create t queues=4
}

verify_whole_or_absent() {
	mq-tail t | sort -n >found
	[[ ! -s found && ! -s out ]] || cmp found lines
	forget
	mq-tail t | sort -n | cmp - found
	mq-append --flush none t lines
	mq-tail t | sort -n | cmp - <(sort -n found lines)
	assert_sound
}

@test "a kill leaves a batch for several queues whole or absent" {
	seq 40 >lines
	kill_at_each four_queues verify_whole_or_absent mq-append -p --flush sync t lines
	assert_equal "$(frames messages | tail -n 4 | grep -c ' +$')" 3
}

many_queues() {
	mq-topic create t queues=64
}

@test "a kill while the state table grows" {
	seq 64 >lines
	many_queues
	traced -e trace=renameat mq-append t lines
	grep -q table.new trace
	rm -r store

	# The writes to one queue after another are covered above.
	kill_points() {
		awk -F '(' '/^[a-z]/ { n = ++count[$1] }
		    /^(pwritev|fallocate|renameat)/ && n <= 4 { print $1, n }' trace
	}
	kill_at_each many_queues verify_whole_or_absent mq-append -p t lines
}

half_consumed() {
	mq-append t lines
	mq-tail -g g -m 3 t >/dev/null
}

verify_resumes() {
	mq-tail -g g t >rest
	# What was not committed comes again, and nothing else does.
	tail -n "$(wc -l <rest)" lines | cmp - rest
	sort -nu out rest | cmp - <(seq 4 9)
	assert_equal "$(mq-tail -g g t)" ""
	assert_sound
}

@test "a kill while a group commits" {
	seq 9 >lines
	kill_at_each half_consumed verify_resumes mq-tail -g g --flush sync t
}

# Two segments, a cursor, and a snapshot that is behind the log.
used_store() {
	small_segments
	append_wide 1 9 --flush none
	mq-tail -g g -m 3 --flush none t >/dev/null
	mq-index
	append_wide 10 12
}

verify_used_store() {
	mq-tail t 2>errors | cmp - <(wide 1 12)
	mq-tail -g g --peek t | cmp - <(wide 4 12)
	echo after | mq-append --flush none t
	assert_sound
}

torn_store() {
	local segments

	used_store
	append_wide 13 14 --flush none
	segments=(store/commitlog/*)
	truncate -s -100 "${segments[-1]}"
	forget
}

@test "a kill during recovery" {
	kill_at_each torn_store verify_used_store mq-tail t
}

@test "a kill during a rebuild" {
	kill_at_each used_store verify_used_store mq-index --rebuild
}

# Damage in the middle, which is stepped over, and at the end, which is cut.
damaged_store() {
	local word

	printf '%s\n' one two three four | mq-append --batch 1 t
	for word in two four; do
		tamper flip "store/$FIRST_SEGMENT" \
		    "$(grep -abo "$word" "store/$FIRST_SEGMENT" | cut -d : -f 1)"
	done
}

verify_repairable() {
	mq-tail t >found 2>errors || (($? == 74))
	assert_prefix found <(printf '%s\n' one three)
	mq-check --repair 2>errors
	echo after | mq-append --flush none t
	assert_holds t one three after
	cat store/lost/* | grep -aq 'wo$'
	cat store/lost/* | grep -aq 'our$'
	assert_clean
}

@test "a kill during a repair" {
	kill_at_each damaged_store verify_repairable mq-check --repair
}

@test "a running writer drops the unit of one that died before publishing" {
	mq-topic create t queues=4
	start_writer --flush async -q 0 t
	send before
	wide 1 8 >lines
	run -137 traced -e inject=pwritev:signal=KILL:when=3 mq-append t lines
	grep -aqf lines "store/$FIRST_SEGMENT"
	send after
	finish_writer
	assert_equal "$(stat -c %s "store/$FIRST_SEGMENT")" "$(log_end)"
	assert_holds t before after
	assert_epochs 1
	assert_sound
}
