#!/usr/bin/env bats
# A disk that is full, fails to flush, or takes less than it is given.

load helpers

@test "a disk that mq fills refuses producers, and serves consumers" {
	small_disk
	wide 1 8000 >lines
	run -75 sh -c 'mq-append -p --batch 50 t lines >ids'
	stored=$(wc -l <ids)
	((stored > 1000))
	(($(stat -f -c %a disk) >= 16)) # pages left for consumers
	assert_regex "$output" "No space left.*; $stored messages stored"
	mq-tail -g g t | cmp - <(wide 1 "$stored")
	assert_equal "$(mq-tail -g g t)" ""

	mount -o remount,size=16m disk
	wide $((stored + 1)) 8000 | mq-append t
	mq-tail t | cmp - lines
	assert_sound
}

@test "on a disk that another fills, the reserve lets consumers commit" {
	small_disk
	seq 40 | mq-append t
	fill_disk
	run -75 mq-append t <<<refused
	assert_output --partial "No space left"
	# With so long a name, the commits outgrow the log's last page.
	group=$(printf %0200d 0)
	for n in {1..25}; do
		mq-tail -g "$group" -m 1 t >>consumed
	done
	mq-tail -g "$group" t >>consumed
	seq 40 | cmp - consumed

	rm disk/filler
	echo 41 | mq-append t
	assert_holds t {1..41}
	[[ -s $MQ_STORE/run/reserve ]]
	assert_sound
}

@test "a store on a full disk is recovered, and read" {
	small_disk
	seq 3 | mq-append t
	forget
	fill_disk
	assert_equal "$(mq-tail -g g t)" "$(seq 3)"
	assert_equal "$(mq-tail -g g t)" ""
	# Now without the reserve, which that has spent.
	rm -r "$MQ_STORE"/{run,queues}
	fill_disk
	assert_holds t 1 2 3
	run -75 mq-append t <<<refused

	rm disk/filler
	echo 4 | mq-append t
	assert_holds t 1 2 3 4
	assert_sound
}

@test "a store cannot be created on a full disk, and can once there is room" {
	small_disk
	fill_disk
	run -75 mq-append t <<<refused
	rm disk/filler
	echo one | mq-append t
	assert_holds t one
}

@test "a write that fails, to the log or to any queue, stores nothing" {
	mq-topic create t queues=3
	echo kept | mq-append -q 0 t
	seq 6 >lines
	for n in 1 2 3 4; do
		run -75 traced -e "inject=pwritev:error=ENOSPC:when=$n" \
		    mq-append -p t lines
		assert_output --regexp '^mq-append: .*; 0 messages stored$'
		run -74 traced -e "inject=pwritev:error=EIO:when=$n" \
		    mq-append -p t lines
		assert_holds t kept
	done
	forget
	assert_holds t kept
	assert_sound
}

@test "sync: a failed fdatasync is not acknowledged, nor tried again" {
	echo 1 | mq-append t
	seq 2 4 >lines
	run -74 --separate-stderr traced -e trace=fdatasync \
	    -e inject=fdatasync:error=EIO:when=2 \
	    mq-append -p --flush sync --batch 1 t lines
	assert_equal "${#lines[@]}" 1
	assert_regex "${stderr-}" "Input/output error; 1 message stored, and 1 more"
	assert_equal "$(grep -c ^fdatasync trace)" 2

	echo 5 | mq-append --flush sync t
	assert_holds t 1 2 3 5
	assert_epochs 2
	assert_sound
}

@test "async: a failed fdatasync fails the producer" {
	echo 1 | mq-append t
	run -74 traced -e trace=fdatasync -e inject=fdatasync:error=EIO:when=1 \
	    mq-append t <<<2
	assert_output --partial "may not be on the disk"
	assert_equal "$(grep -c ^fdatasync trace)" 1
}

@test "a failed sync of the log's directory is not acknowledged" {
	mq-topic defaults segment-size=4k
	append_wide 1 9
	run -74 --separate-stderr traced -P "$(pwd -P)/store/commitlog" \
	    -e inject=fsync:error=EIO:when=1 mq-append -p --flush sync t <<<one
	assert_output ""
}

@test "a failed fdatasync fails a commit" {
	echo one | mq-append t
	# To a file: with a pipe, the commit may be left to a child that is not traced.
	run -74 traced -e inject=fdatasync:error=EIO \
	    sh -c 'exec mq-tail -g g --flush sync t >out'
	assert_output --partial "Input/output error"
}

# The image is sparse, and what holds it runs out of room.  Linux then reports
# one failed sync, and goes on serving the unwritten pages from its cache.
fail_writeback() {
	mount_tmpfs backing 12m
	make_disk backing/image
	fallocate -l 8M backing/image
	wide 1 40000 >lines
	mq-append -p --flush sync t lines >ids 2>errors || echo "exit $?" >>errors
	assert_regex "$(<errors)" '^mq-append: sync .*exit 7[45]$'
	mount -o remount,size=80m backing
}

@test "after a real writeback failure nothing is built on the lost pages" {
	fail_writeback
	mq-append -p --flush sync t <<<after >>ids || (($? == 74))
	remount_disk
	mq-tail -F '{id}\n' t | sort | comm -13 - <(sort ids) >missing
	[[ ! -s missing ]]
	mq-tail t | sed /^after$/d >kept
	assert_prefix kept lines
	assert_sound
}

# Once they are out of the cache, ext4 fails reads of those pages with EIO.
@test "after a real writeback failure the store goes on without a remount" {
	fail_writeback
	mq-tail t >kept
	assert_prefix kept lines
	has_lines kept "$(wc -l <ids)"
	echo after | mq-append --flush sync t
	remount_disk
	mq-tail t | cmp - <(cat kept - <<<after)
}

# shortened COMMAND...: its writes take a random part of what they are given.
shortened() {
	env "$LEAKS_OFF" fiu-run -x -f '' \
	    -c 'enable name=posix/io/rw/pwritev/reduce' \
	    -c 'enable name=posix/io/rw/writev/reduce' \
	    -c 'enable name=posix/io/rw/write/reduce' "$@"
}

@test "short writes lose nothing" {
	choose_seed
	export FIU_PRNG_SEED=$RANDOM
	seq 20000 >lines
	shortened mq-topic create t queues=4
	shortened strace -o trace -e trace=pwritev \
	    mq-append -p --batch 500 t lines >ids
	# Forty batches, each of them one write to the log and four to queues.
	(($(grep -c ^pwritev trace) > 40 * 5 + 10))
	shortened mq-tail -g g -F '{body} {id}\n' t >found
	sort -n found | cmp - <(paste -d ' ' lines ids)
	assert_sound
}

@test "a write cut short in the middle of a frame is taken back" {
	echo kept | mq-append t
	wide 1 100 >lines
	run bash -c 'trap "" XFSZ; ulimit -f 16; exec mq-append t lines'
	assert_regex "$status $output" '^7[45] .*File too large; 0 messages stored'
	assert_equal "$(stat -c %s "store/$FIRST_SEGMENT")" "$(log_end)"
	echo after | mq-append t
	assert_holds t kept after
	assert_sound
}

# The writer waits to fail on the consume queue until the log is on the disk.
@test "a refused write does not come back after a power cut" {
	make_disk
	echo kept | mq-append --flush sync t
	echo refused >line
	start_traced -P "$(pwd -P)/disk/store/queues/t/0/00000000000000000000" \
	    -e inject=pwritev:error=ENOSPC:signal=STOP mq-append t line 2>errors
	writer=$!
	eventually grep -qs 'stopped by SIGSTOP' trace
	sync -d "$MQ_STORE/$FIRST_SEGMENT"
	kill -CONT "$writer"
	wait "$writer" || (($? == 75))
	assert_regex "$(<errors)" '; 0 messages stored$'
	cut_power
	remount_disk
	assert_holds t kept
}

@test "a failed write that cannot be undone says that it may be stored" {
	echo kept | mq-append t
	for call in ftruncate fdatasync; do
		run -74 traced -e inject=pwritev:error=ENOSPC:when=2 \
		    -e "inject=$call:error=EIO:when=1" mq-append t <<<doubtful
		assert_output --regexp 'may be stored; 0 messages stored, and 1 more'
		assert_holds t kept
	done
}
