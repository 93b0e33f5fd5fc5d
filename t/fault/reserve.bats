#!/usr/bin/env bats
# A full disk can always be emptied again, on each kind of file system.

load helpers

AS_NOBODY=(setpriv --reuid=65534 --regid=65534 --clear-groups)

# make_small FILE-SYSTEM: put the store on one of 24M, or as small as it gets.
# ext4 keeps a tenth for root, so the blocks that a user frees are not free.
# So small a btrfs has 8M for metadata.  With the default size of node, some
# kernels reserve all of that, and then refuse even a rename.
make_small() {
	need_root
	[[ $1 == tmpfs ]] || command -v "mkfs.$1" >/dev/null || skip "no mkfs.$1"
	case $1 in
	tmpfs) mount_tmpfs disk 24m,nr_inodes=300 ;;
	ext4) truncate -s 24M image && mkfs.ext4 -q -b 4096 -m 10 -N 300 image ;;
	xfs) truncate -s 300M image && mkfs.xfs -q image ;;
	btrfs) truncate -s 120M image && mkfs.btrfs -q -m single -n 4096 image >/dev/null ;;
	esac
	if [[ $1 != tmpfs ]]; then
		loop=$(losetup --find --show image)
		mkdir disk
		mounts+=("$PWD/disk")
		mount "$loop" disk || skip "the kernel cannot mount $1"
	fi
	use_store disk/store
}

# Have the commands in $as run as a user who owns the store.
make_public() {
	make_small ext4
	mkdir disk/store
	cp "$MQ_BUILD"/bin/mq-{append,tail,group,topic,gc,work} .
	chown 65534:65534 disk/store
	chmod 755 . disk
	export MQ_STORE=disk/store
	as=(env PATH=.:/usr/bin:/bin "${AS_NOBODY[@]}")
}

# Take every block, root's too.  Some come free only after a sync.
take_blocks() {
	local size

	touch disk/filler
	for size in 16M 1M 64k 4k; do
		while fallocate -o "$(stat -c %s disk/filler)" -l "$size" disk/filler; do
			:
		done 2>/dev/null
		sync -f disk
	done
	run -1 dd if=/dev/zero of=disk/filler bs=4k oflag=append conv=notrunc
}

take_inodes() {
	local prefix=disk/names/$((++fills))

	mkdir -p disk/names
	touch disk/filler
	! touch "$prefix".{1..400} 2>/dev/null
}

# Two topics share each segment, and their bodies hardly compress.
interleave() {
	local i

	head -c "${1:-150}k" /dev/urandom | base64 -w 1000 >part
	: >kept
	for ((i = 0; i < ${2:-8}; i++)); do
		"${as[@]}" mq-append kept part
		"${as[@]}" mq-append doomed part
		cat part >>kept
	done
}

log_kb() {
	du -sk --apparent-size "$MQ_STORE/commitlog" | cut -f1
}

# What a reboot leaves of the control page: a file that cannot be trusted.
distrust() {
	dd if=/dev/zero of="$MQ_STORE/run/control" bs=4 count=1 conv=notrunc status=none
}

# empty_full_disk FILL: each step finds the disk full again.
empty_full_disk() {
	interleave
	distrust
	$1
	# A user gets nothing from released blocks while root has more than its share.
	((${#as[@]} == 0)) || rm disk/filler disk/names/*
	"${as[@]}" mq-tail -g idle -m 1 kept >/dev/null
	distrust
	$1
	run -75 "${as[@]}" mq-append kept <<<refused
	$1
	"${as[@]}" mq-group delete idle
	$1
	"${as[@]}" mq-topic set doomed max-size=500k
	$1
	"${as[@]}" mq-topic delete doomed
	$1
	"${as[@]}" mq-gc
	(($(log_kb) < 1500))
	mq-tail kept | cmp - kept

	rm -r disk/filler
	sync -f disk
}

take_both() {
	take_inodes
	take_blocks
}

@test "tmpfs: space is freed with no block or inode left, and the reserve returns" {
	make_small tmpfs
	empty_full_disk take_both
	rm -r disk/names
	mq-topic delete kept
	mq-gc
	empty_full_disk take_both
	assert_clean
}

@test "ext4: a user frees space on a disk that root has filled" {
	make_public
	empty_full_disk take_both
	assert_clean
}

@test "ext4: workers who meet a full disk leave mq-gc its reserve" {
	make_public
	interleave
	"${as[@]}" mq-append t < <(seq 300)
	take_blocks
	for _ in {1..4}; do
		run "${as[@]}" mq-work -g w --coprocess t -- \
		    sh -c 'while read -r _; do echo ok; done'
	done
	"${as[@]}" mq-topic delete doomed
	"${as[@]}" mq-gc
	(($(log_kb) < 1500))
}

@test "XFS: space is freed with no block left" {
	make_small xfs
	empty_full_disk take_blocks
	assert_clean
}

@test "btrfs: space is freed with no block left" {
	make_small btrfs
	empty_full_disk take_blocks
	assert_clean
}

@test "mq-gc frees a full replica" {
	make_small tmpfs
	use_store primary
	interleave
	mq-replicate primary disk/store
	mq-topic delete doomed
	mq-replicate primary disk/store
	use_store disk/store
	before=$(log_kb)
	distrust
	take_both
	mq-gc
	(($(log_kb) < before - 500))
	mq-tail kept | cmp - kept
}

@test "mq-gc is killed at each change of a name, and another program takes what it freed" {
	mount_tmpfs disk 2m
	use_store disk/store
	for call in renameat unlinkat; do
		for ((n = 1; ; n++)); do
			echo "killed at $call $n"
			rm -rf disk/*
			interleave 30 3
			mq-topic delete doomed
			fill_disk
			run traced -e "trace=$call" \
			    -e "inject=$call:signal=KILL:when=$n" mq-gc
			((status == 137)) || break
			distrust
			fill_disk
			mq-gc
			(($(log_kb) < 170))
			mq-tail kept | cmp - kept
		done
		((status == 0 && n > 2))
	done
}

# Each job takes a lease of its own, and the long name makes that large.
@test "workers go on through many times the room that is left to them" {
	mount_tmpfs disk 2m,nr_inodes=100
	use_store disk/store
	seq 1000 >input
	mq-append t input
	take_inodes
	fill_disk
	for n in 1 2; do
		# shellcheck disable=SC2016 # for the worker
		mq-work -g "$(printf %0190d "$n")" --ordered --coprocess t -- \
		    sh -c 'while read -r job; do echo "$job" >&9; echo ok; done' \
		    9>"done.$n" 3>&- &
		track
		workers[n]=$!
	done
	for n in 1 2; do
		wait "${workers[n]}"
		cmp "done.$n" input
	done
	assert_clean
}

@test "a dead letter that does not fit waits, and holds up no other job" {
	small_disk
	head -c 200k /dev/urandom | base64 -w 0 | mq-append t
	seq 3 | mq-append t
	fallocate -l $(($(stat -f -c %a disk) * 4 - 300))k disk/filler
	# shellcheck disable=SC2016 # for the worker
	run -75 mq-work -g w --attempts 1 t -- \
	    sh -c 'job=$(cat); [ ${#job} = 1 ] && echo "$job" >>done.jobs'
	assert_output --partial "store a dead letter"
	assert_equal "$(<done.jobs)" "$(seq 3)"

	rm disk/filler
	run -1 mq-work -g w --attempts 1 t -- false
	assert_output --partial "went to w.dead"
	mq-tail -m 1 t | cmp - <(mq-tail w.dead)
}

@test "consume queues are rebuilt in the room of the old ones" {
	mount_tmpfs disk 4m
	use_store disk/store
	seq 20000 >lines
	mq-append --batch 1 t lines
	rm "$MQ_STORE/state/snapshot"
	distrust
	fill_disk
	mq-topic set t max-size=100k
	mq-gc
	mq-append t <<<more
	assert_clean
}
