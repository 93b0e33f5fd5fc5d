# What the fault suites share: tracing, damage, disks, and the verdict on a store.
#
# FAULT_SEED     try other random choices (default 1)
# FAULT_SAMPLE   how many bytes of a file are flipped in turn; "all" for each
# FAULT_SECONDS  for how long work.bats kills at random (default 6)

# shellcheck source=../helpers.bash
source "$BATS_TEST_DIRNAME/../helpers.bash"

export FIRST_SEGMENT=commitlog/00000000000000000000
export SYNC_CALLS=fsync,fdatasync,syncfs,sync,sync_file_range,msync

setup() {
	fresh_store
	mounts=() loop=
}

teardown() {
	local i pid

	end_started
	for pid in "${started[@]}"; do
		eventually has_ended "$pid"
	done
	cd /
	for ((i = ${#mounts[@]} - 1; i >= 0; i--)); do
		! mountpoint -q "${mounts[i]}" || umount -l "${mounts[i]}"
	done
	[[ -z $loop ]] || losetup -d "$loop"
}

need_root() {
	((EUID == 0)) || skip "only root can mount"
}

use_store() {
	export MQ_STORE=$PWD/$1
}

# Chance

choose_seed() {
	seed=${FAULT_SEED:-1}
	echo "FAULT_SEED=$seed"
	RANDOM=$seed
}

# sample SIZE N: print N of the offsets below SIZE, a third as many if sanitized.
sample() {
	awk -v size="$1" -v n="${FAULT_SAMPLE:-$(($2 / (MQ_SANITIZED ? 3 : 1)))}" \
	    -v seed="$((seed % 1000000))" 'BEGIN {
		srand(seed)
		if (n == "all")
			n = size
		for (i = 0; i < size; i++)
			if (rand() * (size - i) < n) { print i; n-- }
	}'
}

# Processes

# traced STRACE-ARGUMENT...: the calls go to the file "trace".
traced() {
	"${STRACE[@]}" "$@"
}

# start_traced STRACE-ARGUMENT...: in the background; $! is the program itself.
start_traced() {
	"${STRACE[@]}" -D "$@" 3>&- &
	track
}

# start_writer ARGUMENT...: an mq-append that stays running, and prints to the
# files "ids" and "errors".
start_writer() {
	mkfifo input
	: >ids
	mq-append -p "$@" <input >ids 2>errors 3>&- &
	writer=$!
	track
	exec {feed}>input
}

# offer LINE...: give that writer the lines.
offer() {
	printf '%s\n' "$@" >&"$feed"
}

# send LINE...: and wait until they are acknowledged.
send() {
	local due

	due=$(($(wc -l <ids) + $#))
	offer "$@"
	eventually has_answered "$due"
	has_lines ids "$due" || fail "the writer ended: $(<errors)"
}

has_answered() {
	has_lines ids "$1" || has_ended "$writer"
}

kill_writer() {
	kill -KILL "$writer"
	wait "$writer" || true
}

# finish_writer [STATUS]: end its input, and expect that exit status.
finish_writer() {
	local status=0

	exec {feed}>&-
	wait "$writer" || status=$?
	cat errors
	assert_equal "$status" "${1:-0}"
}

# Kills

CHANGING_CALLS=pwritev,fdatasync,fsync,syncfs,ftruncate,fallocate
CHANGING_CALLS+=,renameat,renameat2,mkdir,mkdirat,unlinkat

# Print "CALL N" for each call in the trace that had an effect.  Of a run of
# writes that only preallocate, the first two stand for the rest.  The plain
# build is killed at every point, and the sanitized one at every fourth.
kill_points() {
	awk -F '(' -v stride=$((MQ_SANITIZED ? 4 : 1)) '/^[a-z]/ {
		n = ++count[$1]
		zeros = /"(\\0)+"\.\.\., iov_len=4096/ ? zeros + 1 : 0
		if (zeros <= 2 && !/ = -1 / && points++ % stride == 0)
			print $1, n
	}' trace
}

# kill_at_each PREPARE VERIFY COMMAND...: for each point, make a store, kill the
# command there, and judge what is left.  Its output is in the file "out".
kill_at_each() {
	local prepare=$1 verify=$2 points point status kills=0

	shift 2
	"$prepare"
	traced -e "trace=$CHANGING_CALLS" "$@" >out
	mapfile -t points < <(kill_points)
	for point in "${points[@]}"; do
		echo "killed at $point"
		rm -r store
		"$prepare"
		status=0
		{
			traced -e "trace=${point% *}" \
			    -e "inject=${point% *}:signal=KILL:when=${point#* }" \
			    "$@" >out || status=$?
		} 2>errors
		((status == 137 || status == 0)) || fail "$(<errors)"
		kills=$((kills + (status == 137)))
		"$verify"
	done
	# A slow run can sync its checkpoint once more than a quick one.
	((kills > 0 && kills >= ${#points[@]} - 1))
}

# Logs

# wide FIRST LAST: numbered lines of 500 bytes.
wide() {
	seq -f %0499.0f "$1" "$2"
}

# append_wide FIRST LAST OPTION...: from a file, so that batches do not depend
# on how a pipe is filled.  Nine lines fill a segment of 4k.
append_wide() {
	wide "$1" "$2" >wide.lines
	mq-append "${@:3}" t wide.lines
}

# frames TYPE: the lines of the dump for frames of that type.
frames() {
	mq-check --dump | awk -v type="$1" '$4 == type'
}

# position_of TYPE N: where the Nth frame of that type starts.
position_of() {
	frames "$1" | awk -v n="$2" 'NR == n { print $1 }'
}

log_end() {
	mq-check --dump | awk 'END { print $1 + $2 }'
}

assert_epochs() {
	assert_equal "$(frames epoch | wc -l)" "$1"
}

tamper() {
	"$MQ_BUILD/t/tamper" "$@"
}

# Have the store distrust what it held in memory, as a reboot does.
forget() {
	rm "$MQ_STORE/run/control"
}

# checksums DIRECTORY: of the files under it in the store that hold anything.
checksums() {
	find "$MQ_STORE" -path "$MQ_STORE/$1/*" -type f ! -empty \
	    -exec cksum {} + | sort
}

# Verdicts

# assert_holds TOPIC WORD...: a reader gets just these lines, and no remark.
assert_holds() {
	local found

	found=$(mq-tail "$1" 2>&1) || fail "mq-tail failed: $found" || return
	assert_equal "${found//$'\n'/ }" "${*:2}"
}

# assert_prefix FILE WHOLE: the file is the first so many lines of the whole.
assert_prefix() {
	head -n "$(wc -l <"$1")" "$2" | cmp - "$1"
}

# The check finds nothing to report or to mend.
assert_clean() {
	local said

	said=$(mq-check 2>&1) || fail "mq-check failed: $said" || return
	assert_equal "$said" ""
}

# That, and the consume queues are what a rebuild makes.
assert_sound() {
	local before

	assert_clean && before=$(checksums queues) && mq-index --rebuild &&
	    assert_equal "$before" "$(checksums queues)"
}

# Disks

# mount_tmpfs DIRECTORY SIZE
mount_tmpfs() {
	need_root
	mkdir "$1"
	mounts+=("$PWD/$1")
	mount -t tmpfs -o "size=$2" tmpfs "$1"
}

small_disk() {
	mount_tmpfs disk 2m
	use_store disk/store
}

fill_disk() {
	run -1 dd if=/dev/zero of=disk/filler bs=4k oflag=append conv=notrunc
	assert_equal "$(stat -f -c %a disk)" 0
}

# make_disk [IMAGE]: put the store on an ext4 image, mounted on "disk".  The
# device stays the same from one mount to the next, as a real one does.
make_disk() {
	need_root
	image=$PWD/${1:-image} disk=$PWD/disk
	truncate -s 64M "$image"
	mkfs.ext4 -q -b 4096 "$image"
	loop=$(losetup --find --show "$image")
	mkdir "$disk"
	mounts+=("$disk")
	mount_disk
	use_store disk/store
}

# Nothing reaches the image in the time of a test unless it is synced.
mount_disk() {
	mount -o commit=600,noauto_da_alloc "$loop" "$disk"
}

is_disk_free() {
	[[ ! -e /sys/fs/ext4/${loop##*/} ]]
}

# A child of a killed program may still have files open.  And a mount namespace
# that another test has made holds a copy of the mount: until that goes, a new
# mount gets the old file system, with its cache or shut down.
remount_disk() {
	eventually umount "$disk" && eventually is_disk_free && mount_disk
}

# The shutdown stops whichever file system holds the path, so be sure of it.
cut_power() {
	local device

	device=$(findmnt -no SOURCE -M "$disk") &&
	    [[ $device == "$(losetup -nO NAME -j "$image")" ]] ||
	    fail "$disk is not the mounted image" || return
	xfs_io -x -c shutdown "$disk"
}
