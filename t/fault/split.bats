#!/usr/bin/env bats
# A segment that is closed without a seal, as on a small or full disk.

load helpers

# After a writer was killed, what the next one stores must outlast a rebuild.
assert_writable() {
	mq-append t <<<acknowledged
	mq-index --rebuild
	prints acknowledged mq-tail -n 1 t
	assert_clean
}

@test "a writer is killed as it starts a segment early on a small disk" {
	mount_tmpfs disk 4m
	use_store disk/store
	head -c 150k /dev/urandom | base64 -w 1000 >part
	for call in openat statx; do
		rm -rf disk/store
		mq-append t part
		name=commitlog/$(printf %020d "$(cat disk/store/commitlog/* | wc -c)")
		run -137 traced -P "$name" -P "$PWD/disk/store/$name" \
		    -e "inject=$call:signal=KILL" mq-append t part
		assert_writable
	done
}
