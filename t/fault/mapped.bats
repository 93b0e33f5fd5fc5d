#!/usr/bin/env bats
# A full or dead disk under a mapped file is an error, never a signal.
# shellcheck disable=SC2154 # start_writer sets "writer"

load helpers

# A file system that has been shut down no longer looks like a mount point.
teardown() {
	end_started
	[[ -z ${disk-} ]] || umount -l "$disk"
}

# image_of TYPE SIZE: put the store on such a file system.
image_of() {
	need_root
	grep -qw "$1" /proc/filesystems || modprobe "$1" || skip "no $1 here"
	image=$PWD/image
	truncate -s "$2" "$image"
	"mkfs.$1" -q "$image" >/dev/null
	mkdir disk
	mount -o loop "$image" disk
	disk=$PWD/disk
}

small_btrfs() {
	image_of btrfs 120M
	btrfs -q subvolume create disk/volume
	use_store disk/volume/store
}

# Once they are written back, the store's pages need room to be changed again.
fill_btrfs() {
	local size

	sync -f disk
	for size in 1M 4k; do
		run dd if=/dev/zero of=disk/filler bs=$size oflag=append conv=notrunc
		sync -f disk
	done
}

@test "on a full btrfs the mapped files need no room" {
	small_btrfs
	seq 3 | mq-append t
	fill_btrfs
	prints "1 2 3" mq-tail t
	mq-topic delete t
}

@test "a recovery rewrites a control page that is copied on write" {
	small_btrfs
	mq-append t <<<a
	cp -r "$MQ_STORE" disk/copy
	assert_regex "$(lsattr disk/copy/run/control)" '^[^C]* '
	mq-append -s disk/copy t <<<b
	assert_regex "$(lsattr disk/copy/run/control)" '^[^ ]*C'
	assert_regex "$(lsattr disk/copy/state/table)" '^[^ ]*C'
}

@test "a full btrfs with a snapshot refuses writers, and serves readers" {
	small_btrfs
	start_writer --flush sync t
	send a
	btrfs -q subvolume snapshot disk/volume disk/snapshot
	fill_btrfs
	offer refused
	finish_writer 75
	assert_regex "$(<errors)" 'No space left on device'
	refuses 75 'No space left on device' mq-append t <<<refused
	assert_holds t a
	rm disk/filler
	sync -f disk
	mq-append t <<<b
	assert_holds t a b
	assert_clean
}

# Stop a writer of "b" once it has written to the log.  Its id is in $stopped.
stop_in_write() {
	mq-append t <<<a
	echo b >line
	start_traced -e trace=pwritev -e inject=pwritev:signal=STOP:when=1 \
	    mq-append t line 2>errors
	stopped=$!
	eventually grep -qs "stopped by SIGSTOP" trace
}

@test "a disk that dies in the middle of a write ends it with an error" {
	image_of xfs 320M
	use_store disk/store
	stop_in_write
	sync -f disk
	cut_power
	kill -CONT "$stopped"
	ends_with 74 "$stopped"
	assert_regex "$(<errors)" 'Input/output error'
}

@test "a control page that is truncated in the middle of a write loses nothing" {
	stop_in_write
	: >store/run/control
	kill -CONT "$stopped"
	ends_with 74 "$stopped"
	assert_regex "$(<errors)" 'may be stored'
	assert_holds t a b
	assert_sound
}

@test "a SIGBUS that is not from a store's file is still fatal" {
	mq-append t <<<a
	ulimit -c 0
	ASAN_OPTIONS=${ASAN_OPTIONS-}:handle_sigbus=0 start_writer t
	send b
	kill -BUS "$writer"
	ends_with 135 "$writer"
}

@test "a limit on the size of files is an error" {
	mq-append t <<<a
	wide 1 9 >lines
	refuses 74 'File too large' prlimit --fsize=1024 mq-append t lines
	assert_holds t a
}
