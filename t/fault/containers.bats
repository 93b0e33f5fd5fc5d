#!/usr/bin/env bats
# A container that shares a store is a local process, and a power cut is still
# noticed, whoever comes first after it.

load helpers

# Each of these runs a command in a new container.

with_mounts() {
	unshare -m "$@"
}

with_boot_id() {
	cat /proc/sys/kernel/random/uuid >boot_id
	unshare -m sh -ec 'mount --bind boot_id /proc/sys/kernel/random/boot_id
	    exec "$@"' - "$@"
}

# It shares only the store, and sees that at another path.
# shellcheck disable=SC2016 # the inner shell expands them
with_nothing_shared() {
	mkdir -p volume
	with_boot_id sh -ec 'mount -t tmpfs none /sys
	    mount --bind "$MQ_STORE" volume
	    MQ_STORE=volume exec unshare -rpfnT --monotonic 99999 "$@"' - \
	    env "$LEAKS_OFF" "$@"
}

CONTAINERS=(with_mounts with_boot_id with_nothing_shared)

# As memory pressure would.
evict_pattern() {
	dd if="$MQ_STORE/run/cached" iflag=nocache count=0 status=none
}

@test "host and containers take turns without a recovery" {
	make_disk
	with_boot_id mq-append t <<<first
	for container in env "${CONTAINERS[@]}" env; do
		"$container" mq-append t <<<"$container"
	done
	assert_epochs 1
	assert_holds t first env "${CONTAINERS[@]}" env
}

@test "a container that sees /sys needs nothing to stay cached" {
	make_disk
	for container in env with_mounts with_mounts env; do
		"$container" mq-append t <<<a
		evict_pattern
	done
	assert_epochs 1
}

@test "a running process vouches for the store to any container" {
	make_disk
	start_writer t
	send a
	evict_pattern
	with_nothing_shared mq-append t <<<b
	finish_writer
	assert_epochs 1
}

@test "whoever comes first after a power cut recovers the store" {
	local epochs=1

	make_disk
	mq-append t <<<kept
	for container in env "${CONTAINERS[@]}"; do
		# All that the control page says is on the disk, and still stale.
		sync -f disk
		mq-append --flush none t <<<lost
		cut_power
		remount_disk
		# A backup's reading must not look like the pattern.
		[[ $container != with_boot_id ]] || cat "$MQ_STORE"/run/cached >/dev/null
		"$container" mq-append t <<<kept
		assert_epochs $((++epochs))
	done
	assert_holds t kept kept kept kept kept
}

@test "a restore that leaves the format file alone opens an epoch" {
	mq-append t <<<a
	cp -a store backup
	mq-append t <<<b
	for part in run state queues commitlog checkpoint; do
		rm -r "store/${part:?}"
		cp -a "backup/$part" store
	done
	mq-append t <<<c
	assert_epochs 2
	assert_holds t a c
}

@test "a member in another pid namespace is not named by its pid alone" {
	need_root
	mq-append t <<<a
	spawn unshare -pf --kill-child mq-tail -f -g g t >followed
	eventually has_lines followed 1
	refuses 78 'a process in another pid namespace \([0-9]+ there\) shares it' \
	    mq-tail -g g --lease 1m t
	refuses 75 'stop a process in another pid namespace' mq-group delete g
}

@test "nor is the holder of a lock, from either side" {
	need_root
	mq-append t <<<a
	start_traced -e trace=pwritev -e inject=pwritev:signal=STOP:when=1 \
	    mq-topic create u
	holder=$!
	eventually grep -qs "stopped by SIGSTOP" trace
	refuses 75 ": process $holder has" mq-append --timeout 50ms t <<<b
	refuses 75 "another pid namespace \\($holder there\\)" \
	    unshare -pf --mount-proc env "$LEAKS_OFF" mq-append --timeout 50ms t <<<b
}

@test "a byte quota is shared with a container whose clock is ahead" {
	local server="exec:mq-serve --stdio -s store --access access --user u"

	need_root
	mq-append t <<<a
	printf '[u]\nwrite = *\nbytes-per-second = 1M\n' >access
	unshare -Tf --monotonic 99999 mq-append -s "$server" t <<<b
	mq-append -s "$server" t <<<c
	assert_holds t a b c
}
