#!/usr/bin/env bats
# Replicas whose histories part, whose disks and links fail, and which take over.
# shellcheck disable=SC2016 # commands for sh
# shellcheck disable=SC2030,SC2031,SC2154 # the fixtures set primary and follower

load replicas
load ../servers

# Histories

@test "a replica that has what its primary lost is refused, and can take over" {
	primary_on_disk
	mq-append -s "$primary" t <<<flushed
	mq-append -s "$primary" --flush none t <<<unflushed
	copy
	reboot_uncleanly
	refuses 78 'target is ahead' copy
	refuses 78 'target is ahead' copy -f --reseed
	refuses 75 'too few replicas' \
	    mq-append -s "$primary" --replicas 1 --timeout 50ms t <<<refused
	mq-replicate --promote store
	mq-replicate store "$primary"
	assert_same_log store "$primary"
	assert_holds t flushed unflushed
}

# The two logs are then of one length, and the frames in the same places.
@test "a primary that has written over what it lost is followed" {
	mq-append -s primary t <<<kept
	cp -a primary flushed
	rm -r primary && cp -a flushed primary
	mq-append -s primary t <<<old
	copy
	rm -r primary && cp -a flushed primary
	mq-append -s primary t <<<new
	assert_equal "$(log_end)" "$(on primary log_end)"
	says 0 'set aside' copy
	assert_same_log
	assert_set_aside store old
}

@test "a follower starts over when its primary's log is cut under it" {
	mq-append -s primary t <<<kept
	size=$(on primary log_end)
	follow primary store
	mq-append -s primary --flush none --replicas 1 t <<<old
	eventually grep -qs "flushed 0*$(log_end)$" store/checkpoint
	kill -STOP "$follower"
	truncate -s "$size" "primary/$FIRST_SEGMENT"
	seq 100 | mq-append -s primary t
	kill -CONT "$follower"
	eventually has_all primary store
	assert_same_log
	assert_set_aside store old
}

@test "a log that is rolled back within an epoch is not followed" {
	mq-append -s primary t <<<kept
	cp -a primary before
	mq-append -s primary t <<<old
	copy
	# As a virtual machine is, with its memory; the files keep their inodes.
	cp -r before/{commitlog,queues,state,run,checkpoint} primary
	mq-append -s primary t <<<new
	refuses 78 'differs from primary .* within one epoch' copy
	assert_holds t kept old
}

@test "after two promotions in quick succession all follow the last" {
	mq-append -s a t <<<shared
	mq-replicate a b
	mq-append -s a t <<<of-a
	mq-replicate a behind
	mq-replicate --promote b
	mq-replicate b c
	mq-append -s b t <<<of-b
	mq-replicate b late
	mq-replicate --promote c
	for store in a b behind late; do
		refuses 78 'newer' mq-replicate --demote "$store" c
	done
	for store in a b behind late; do
		says 0 'set aside' mq-replicate c "$store"
		assert_same_log c "$store"
	done
	assert_set_aside a of-a
	assert_set_aside behind of-a
	assert_set_aside b of-b
	assert_set_aside late of-b
}

@test "of two that were both promoted, neither follows until one is demoted" {
	mq-append -s a t <<<shared
	mq-replicate a b
	for store in a b; do
		mq-replicate --promote "$store"
		mq-append -s "$store" t <<<"of-$store"
	done
	mq-replicate --promote a # a higher term is no proof
	refuses 78 'both have been promoted' mq-replicate a b
	refuses 78 'both have been promoted' mq-replicate --reseed b a
	on a assert_holds t shared of-a
	on b assert_holds t shared of-b
	says 0 'set aside' mq-replicate --demote a b
	assert_same_log a b
	assert_set_aside b of-b
}

@test "a replica that is promoted acknowledges no more" {
	mq-append -s primary t <<<first
	follow primary store
	mq-append -s primary --replicas 1 t <<<second
	mq-replicate --promote store
	run -75 mq-append -s primary --replicas 1 --timeout 200ms t <<<stray
	ends_with 78 "$follower"
	assert_holds t first second
}

@test "a write that waits for its replica fails when its store is demoted" {
	mq-append -s primary t <<<first
	follow primary store
	mq-append -s primary --replicas 1 t <<<second
	kill -STOP "$follower"
	on primary start_writer --replicas 1 --timeout 1m t
	offer stray
	eventually on primary holds t 3
	end "$follower"
	mq-replicate --promote store
	seq 100 | mq-append t
	says 0 'set aside' mq-replicate store primary
	mq-replicate primary third
	finish_writer 75
	[[ ! -s ids ]]
	assert_set_aside primary stray
}

@test "a write is not acknowledged for what another history has put in its place" {
	mq-append -s primary t <<<first
	follow primary store
	mq-append -s primary --replicas 1 t <<<second
	kill -STOP "$follower"
	on primary start_writer --flush sync --replicas 1 --timeout 1m t
	offer stray
	eventually on primary holds t 3
	eventually grep -qs "flushed 0*$(on primary log_end)$" primary/checkpoint
	# Once this has had the locks, the writer can be frozen without one.
	mq-append -s primary --flush sync t <<<later
	kill -STOP "$writer"
	end "$follower"
	mq-replicate --promote store
	says 0 'set aside' mq-replicate store primary
	mq-replicate --promote primary
	follow primary store
	seq 100 | mq-append -s primary --flush sync --replicas 1 t
	kill -CONT "$writer"
	eventually has_answered 1
	[[ ! -s ids ]]
	finish_writer 75
}

is_stopped_in() {
	[[ -e $1 ]] && grep -qs 'stopped by SIGSTOP' trace
}

@test "nothing comes between setting a tail aside and cutting it" {
	mq-append t <<<shared
	mq-replicate store primary
	mq-append t <<<stray
	mq-replicate --promote primary
	start_traced -P "$(pwd -P)/store/lost/new/commitlog" \
	    -e inject=fsync:signal=STOP:when=1 mq-replicate primary store
	eventually is_stopped_in store/lost/new
	refuses 75 'has held it' mq-replicate --timeout 50ms --promote store
	refuses 75 'has held it' copy --timeout 50ms
	kill -CONT $!
	ends_with 0 $!
	assert_same_log
	assert_set_aside store stray
}

# Disks

@test "a full replica acknowledges nothing, and goes on once it has room" {
	small_disk
	mq-append -s primary t <<<first
	follow primary "$MQ_STORE"
	mq-append -s primary --replicas 1 t <<<second
	fill_disk
	wide 1 1000 >lines
	run -75 mq-append -s primary -p --replicas 1 --timeout 200ms t lines
	assert_output --regexp '^mq-append: .*too few replicas'
	eventually remarks 'No space left.*trying again'
	assert_holds t first second
	rm disk/filler
	mq-append -s primary --replicas 1 --timeout 30s t <<<last
	assert_same_log
}

@test "a tail that there is no room to set aside is not cut" {
	small_disk
	mq-append t <<<shared
	mq-replicate "$MQ_STORE" primary
	append_wide 1 100
	mq-replicate --promote primary
	fill_disk
	truncate -s -16k disk/filler
	refuses 75 'No space left' copy
	holds t 101
	rm disk/filler
	says 0 'set aside' copy
	assert_same_log
}

@test "a full primary is copied" {
	small_disk
	seq 3 | mq-append t
	fill_disk
	mq-replicate "$MQ_STORE" copy 2>remarks
	assert_same_log "$MQ_STORE" copy
}

@test "sync: what is acknowledged survives a power cut of the replica" {
	make_disk
	mq-append -s primary t <<<first
	follow primary "$MQ_STORE"
	seq 3 | mq-append -s primary --batch 1 --flush sync --replicas 1 t
	end "$follower"
	reboot_uncleanly
	assert_same_log
}

@test "sync: a replica whose flushes fail acknowledges nothing" {
	mq-append -s primary t <<<first
	copy
	start_traced -P "$(pwd -P)/store/$FIRST_SEGMENT" \
	    -e inject=fdatasync:error=EIO mq-replicate -f primary store
	follower=$!
	on primary start_writer --flush sync --replicas 1 --timeout 1m t
	offer second
	ends_with 74 "$follower"
	[[ ! -s ids ]]
	start_traced -e trace=pwritev -s 200 mq-replicate -f primary store
	eventually has_lines ids 1
	grep -q second trace # written again, as the kernel may have dropped it
	assert_same_log
}

# A duplicate adds nothing to the log, so it asks about what is held already.
@test "sync: what a replica holds but has not flushed is not acknowledged" {
	mq-append -s primary t <<<first
	copy
	start_traced -P "$(pwd -P)/store/$FIRST_SEGMENT" \
	    -e inject=fdatasync:signal=STOP mq-replicate -f primary store
	echo '{"body": "second", "unique": "u"}' >message
	mq-append -s primary -j --replicas 1 t message
	refuses 75 '0 of 1 have confirmed' mq-append -s primary -j \
	    --flush sync --replicas 1 --timeout 100ms t message
}

# Damage

three_frames() {
	printf '%s\n' one two three | mq-append -s primary --batch 1 t
	second=$(on primary position_of messages 2)
	third=$(on primary position_of messages 3)
}

@test "damage in the source is not copied, and its repair is" {
	three_frames
	cp -a primary sound
	for byte in $((second + 8)) $((third - 1)); do
		spoil primary "$byte"
		refuses 74 "damaged at position $second" copy
		[[ $(mq-tail t 2>&1) != *t[wh]* ]]
		assert_clean
		run mq-check -s primary --repair
		copy
		assert_same_log
		assert_holds t one three
		rm -r primary store
		cp -a sound primary
		mq-index -s primary
	done
}

# As when a disk loses a write, and shows what was there before.
@test "an intact frame of another history is not copied" {
	mq-append -s primary t <<<kept
	cp -a primary other
	cp -a primary again
	mq-append -s other t <<<old
	mq-append -s again t <<<new
	at=$(on again position_of messages 2)
	dd if="other/$FIRST_SEGMENT" of="again/$FIRST_SEGMENT" bs=1 \
	    skip="$at" seek="$at" conv=notrunc status=none
	refuses 74 "position $at: the frame belongs to another epoch" \
	    mq-replicate again store
	[[ $(mq-tail t 2>&1) != *old* ]]
}

@test "a replica keeps what a repair has taken from its source" {
	three_frames
	copy
	spoil primary $((third - 1))
	run mq-check -s primary --repair
	refuses 78 "source was repaired at position $second" copy
	mq-gc -s primary --pack-after 0
	mq-index -s primary --rebuild
	refuses 78 "source was repaired at position $second" copy
	assert_holds t one two three
	says 0 'lost/replaced' copy --reseed
	assert_same_log
	on "$(echo store/lost/replaced.*)" assert_holds t one two three
}

@test "a repair that grows over an earlier one is not missed" {
	three_frames
	mq-append -s primary t <<<four
	spoil primary $((second + 8))
	run mq-check -s primary --repair
	copy
	spoil primary $((second + 8))
	spoil primary $((third + 8))
	run mq-check -s primary --repair
	on primary assert_holds t one four
	refuses 78 'repaired.*--reseed' copy
	says 0 'lost/replaced' copy --reseed
	assert_same_log
	on "$(echo store/lost/replaced.*)" assert_holds t one three four
}

@test "a primary that was repaired does not follow its sound replica as it is" {
	three_frames
	copy
	spoil primary $((third - 1))
	run mq-check -s primary --repair
	mq-replicate primary third
	mq-replicate --promote store
	for store in primary third; do
		refuses 78 'has been repaired; --reseed' mq-replicate store "$store"
		says 0 'set aside' mq-replicate --reseed store "$store"
		assert_same_log store "$store"
	done
}

@test "a replica that has been repaired follows only once it is reseeded" {
	three_frames
	copy
	spoil store $((third - 1))
	run mq-check --repair
	assert_output --partial 'will now differ from its primary'
	refuses 78 'has been repaired; --reseed' copy
	mq-append -s primary t <<<four
	refuses 78 'has been repaired; --reseed' copy
	copy --reseed
	assert_same_log
	copy
}

@test "a packed log whose end a repair has cut can be copied and promoted" {
	export MQ_STORE=primary
	mq-topic defaults segment-size=4k
	append_wide 1 9
	mq-topic create kept max-age=forever
	mq-append kept <<<last
	mq-topic delete t
	mq-append kept < <(wide 1 3)
	mq-gc
	segments=(primary/commitlog/*)
	truncate -s -1 "${segments[-1]}"
	run mq-check --repair
	assert_output --partial 'cut the damaged end'
	timeout 20 mq-replicate primary store
	assert_same_log primary store
	mq-replicate --promote store
}

# Links

# through FAULT N COMMAND...: "@" in the command leads to the server, by a link
# that fails at that packet.
through() {
	env "$LEAKS_OFF" "$MQ_BUILD/t/proxy" "$1" "$2" sock sh -c \
	    'exec mq-replicate $(echo "$*" | sed "s/@/$MQ_STORE/")' - "${@:3}" 4>seen
}

# The server's only socket is the one that it listens on.
has_no_session() {
	(($(sockets_of "$server" | wc -l) == 1)) && is_polling "$server"
}

# at_each_packet FAULT ARGUMENT...: the server's store is made again each time.
at_each_packet() {
	local count n

	for ((n = 0; n == 0 || n <= count; n += MQ_SANITIZED ? 3 : 1)); do
		echo "$1 at packet $n"
		# By renaming, as the server's housekeeping may be at work in it.
		cp -a pristine next
		eventually has_no_session
		mv store "used.$n"
		mv -T next store
		# A link that fails before the copy has begun is not tried again.
		through "$1" "$n" "${@:2}" 2>remarks || {
			((n > 0 && n < count - 4)) || fail "$(<remarks)"
			eventually has_no_session
			copy 2>remarks
		}
		((n > 0)) || read -r count _ <seen
		assert_same_log
		assert_set_aside store stray
	done
}

former_primary() {
	mq-topic defaults segment-size=4k
	mq-append t <<<shared
	mq-replicate store primary
	mq-append t <<<stray
	mq-replicate --promote primary
	on primary append_wide 1 20 --batch 10
	cp -a store pristine
}

@test "a pull whose link is cut at each packet" {
	former_primary
	serve -s primary -l sock
	at_each_packet cut @ store
}

@test "a push whose link is cut at each packet, and delivers it late" {
	former_primary
	serve -s store -l sock
	at_each_packet late primary @
}

@test "a stalled replica holds up only those who wait for it" {
	mq-append -s primary t <<<first
	serve -s primary -l sock
	follow unix:sock store
	mq-append -s primary --replicas 1 t <<<second
	kill -STOP "$follower"
	seq 300000 | mq-append -s primary t
	refuses 75 '0 of 1 have confirmed' \
	    mq-append -s primary -p --replicas 1 --timeout 100ms t <<<unsure
	kill -CONT "$follower"
	mq-append -s primary --replicas 1 t <<<last
	assert_same_log
}

@test "a link that falls silent is given up, and the copy resumed" {
	on primary append_wide 1 2000 --batch 100
	serve -s primary -l sock
	through stall 0 @ whole
	read -r count _ <seen
	through stall $((count - 5)) --timeout 300ms @ store
	assert_same_log
}

@test "units larger than a shipment are stored whole or not at all" {
	head -c 9M /dev/urandom >large
	mq-topic -s primary create t max-message=16m
	mq-append -s primary -w t large
	wide 1 10000 | mq-append -s primary --txn large t
	mq-txn -s primary commit large
	serve -s primary -l sock
	through cut 0 @ whole
	assert_same_log primary whole
	read -r count _ <seen
	run through sever $((count / 2 + 2)) --timeout 100ms @ store
	assert_failure
	assert_clean
	[[ $(mq-tail -F '\n' t | wc -l) == [01] ]]
	copy
	assert_same_log
	mq-tail -m 1 -w t | cmp - large
}

# Garbage

@test "gc and packing on both sides race a lagging replica" {
	mq-topic -s primary defaults segment-size=4k
	mq-topic -s primary create kept max-age=forever
	copy
	follow primary store
	for n in {1..12}; do
		((n % 4 != 1)) || kill -STOP "$follower"
		on primary append_wide 1 20 --batch 5 --flush none
		mq-append -s primary --flush none kept <<<"$n"
		mq-tail -s primary -g g -m 1 kept >/dev/null
		((n % 4 != 3)) || kill -CONT "$follower"
		spawn mq-gc --pack-after 0 2>>gc.remarks
		mq-gc -s primary --max-age 0 --pack-after 0 2>>gc.remarks
		((n % 4 == 1 || n % 4 == 2)) || wait $!
	done
	eventually has_all primary store
	assert_equal "$(<remarks)" ""
	grep -q 'has not copied' gc.remarks
	# Each has dropped frames of its own choosing; no position has two.
	dump primary >frames
	dump store >>frames
	assert_equal "$(grep -v ' padding' frames | sort -u | cut -d ' ' -f 1 | uniq -d)" ""
	rm -r store/{queues,state}
	assert_equal "$(mq-tail -j '*')" "$(mq-tail -s primary -j '*')"
	assert_holds kept {1..12}
	lags g kept 0
	assert_clean
}

@test "a replica that gc has left behind says so, and stores no gap" {
	mq-topic -s primary defaults segment-size=4k
	on primary append_wide 1 3
	copy
	on primary append_wide 4 30 --batch 9
	says 0 'left behind' mq-gc -s primary --max-age 0 --drop-unread
	refuses 78 'behind retention.*--reseed' copy
	holds t 3
	copy --reseed
	assert_same_log
}

@test "gc on a replica raises \"whole\" only under the write lock" {
	mq-topic -s primary defaults segment-size=4k
	on primary append_wide 1 20 --batch 9
	copy
	start_traced -P "$(pwd -P)/store/whole.new" \
	    -e inject=fsync,fdatasync:signal=STOP:when=1 mq-gc --pack-after 0
	eventually is_stopped_in store/whole.new
	refuses 75 'has held it' mq-replicate --timeout 50ms --promote store
	kill -CONT $!
	ends_with 0 $!
}

# The acceptance run

# fail_over FROM TO ROUND: destroy one in mid-stream, and promote the other.
fail_over() {
	local from=$1 to=$2 round=$3 writers=() n
	local -x MQ_STORE=$from

	follow "$from" "$to"
	mq-append --replicas 1 --delay 1h later <<<"later$round"
	mq-append --replicas 1 --txn "open$round" prepared <<<"prepared$round"
	mq-tail -g g -m 2 steps >>steps.read
	mq-append --replicas 1 mark <<<"$round"
	for n in 1 2; do
		spawn mq-append -p --replicas 1 --batch $((1 + RANDOM % 50)) \
		    --flush "${levels[RANDOM % 3]}" t lines >"ids.$round.$n" 2>/dev/null
		writers+=($!)
	done
	eventually has_lines "ids.$round.1" $((1 + RANDOM % 500))
	# The writers go last, to acknowledge all that they think they may.
	end "$follower"
	end "${writers[@]}"
	rm -r "$from"
	mq-replicate --promote "$to"
}

@test "the promoted replica has all that was acknowledged, and carries on" {
	choose_seed
	levels=(none async sync)
	seq 1000000 >lines
	mq-topic -s 0 defaults segment-size=64k
	mq-topic -s 0 create t queues=3
	seq 10 | mq-append -s 0 steps
	for round in 1 2 3 4; do
		fail_over $((round - 1)) "$round" "$round"
	done
	use_store 4
	mq-tail -F '{id}\n' t | sort >held
	assert_equal "$(uniq -d held)" ""
	assert_equal "$(grep -hE '^.{32}$' ids.* | sort | comm -13 held -)" ""

	mq-tail -g g steps | cat steps.read - | cmp - <(seq 10)
	assert_holds prepared
	for round in 1 2 3 4; do
		mq-txn commit "open$round"
	done
	assert_holds prepared prepared{1..4}
	assert_holds later
	prints "$(echo later{1..4})" at_time +2h mq-tail later
	assert_sound
}
