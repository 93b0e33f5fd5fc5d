#!/usr/bin/env bats
# Stores that are shared between users: readers, owners and root.

load ../helpers

AS_NOBODY=(setpriv --reuid=65534 --regid=65534 --clear-groups)

# Neither the test's directory nor the build need be open to other users.
setup() {
	fresh_store
	((EUID == 0)) || skip "only root can act as another user"
	umask 022
	public=$(mktemp -d /tmp/mq-access.XXXXXX)
	chmod 755 "$public"
	cd "$public" || return
	mkdir bin
	for program in mq-append mq-tail mq-topic; do
		install "$(command -v "$program")" bin
	done
	export PATH=$public/bin:$PATH MQ_STORE=$public/store
}

teardown() {
	end_started
	[[ -z ${public-} ]] || rm -rf "$public"
}

nobody() {
	"${AS_NOBODY[@]}" "$@"
}

# Past a user's quota, every new pipe of that user would get only 8 KiB.
@test "of a user's readers, only 16 have their pipes enlarged, and none that never reads" {
	# shellcheck disable=SC2016 # Perl expands these
	local count='use Fcntl "F_GETPIPE_SZ";
	    for (1 .. 20) {
		open my $pipe, "-|", "mq-tail", "t" or die;
		read $pipe, my $text, $ARGV[0];
		push @pipes, $pipe;
	    }
	    printf "%d\n", scalar grep { fcntl($_, F_GETPIPE_SZ, 0) >= 1 << 20 } @pipes'

	mkdir store
	head -c 4M /dev/zero | base64 | mq-append t
	prints 16 unshare -n "${AS_NOBODY[@]}" perl -e "$count" 3000000
	prints 0 unshare -n "${AS_NOBODY[@]}" perl -e "$count" 1
}

@test "a user who may only read can tail, seek, peek and list" {
	mkdir store
	seq 3 | mq-append t
	mq-tail -g g -m 1 t >/dev/null
	prints "1 2 3" nobody mq-tail t
	prints 3 nobody mq-tail -n 1 t
	prints "2 3" nobody mq-tail -g g --peek t
	nobody mq-topic list | grep -q '^t '
}

@test "a user who may only read cannot append, commit or change topics" {
	mkdir store
	mq-append t <<<a
	mq-tail -g known -m 0 t
	refuses 77 denied nobody mq-append t <<<b
	refuses 77 denied nobody mq-tail -g new t
	refuses 77 denied nobody mq-tail -g known t
	refuses 77 denied nobody mq-topic delete t
	refuses 77 denied nobody mq-append -s new t <<<b
	prints a mq-tail t
}

@test "a private store is denied, not waited for" {
	mq-append t <<<a
	refuses 77 denied nobody mq-tail t
	refuses 77 denied nobody mq-tail -f t
}

@test "a user who may only read can read a copy, or the log alone" {
	mkdir store
	mq-topic defaults segment-size=4k
	seq 5000 | mq-append --batch 100 t
	cp -a store copy
	nobody mq-tail -s copy t | cmp - <(seq 5000)
	rm -r copy/{run,state,queues}
	prints "4999 5000" nobody mq-tail -s copy -n 2 t
}

@test "a user who may only read can follow" {
	mkdir store
	mq-append t <<<a
	spawn_piped "${AS_NOBODY[@]}" mq-tail -f t
	takes a
	eventually is_waiting $!
	mq-append t <<<b
	takes b
}

@test "such a follower carries on when a copy is first written to" {
	mkdir original
	mq-append -s original t <<<a
	cp -a original store
	spawn_piped "${AS_NOBODY[@]}" mq-tail -f t
	takes a
	for word in b c; do
		mq-append t <<<"$word"
		takes "$word"
	done
}

@test "what root writes takes its owner and mode from the store" {
	install -d -o 65534 -g 65534 -m 750 store
	umask 077
	mq-topic defaults segment-size=4k
	seq 5000 | mq-append --batch 100 t
	mq-tail -g g -m 4999 t >/dev/null
	mq-index --rebuild
	prints "" find store ! -uid 65534 -o ! -gid 65534 \
	    -o -type d ! -perm 750 -o -type f ! -perm 640
	nobody mq-append t <<<mine
	prints "5000 mine" nobody mq-tail -g g t
}

@test "users of a group-writable store do not lock each other out" {
	local other=(setpriv --reuid=65533 --regid=65533 --groups=65534)

	install -d -g 65534 -m 770 store
	"${other[@]}" mq-append t <<<a
	prints a "${other[@]}" mq-tail -g g t
	nobody mq-append t <<<b
	prints b nobody mq-tail -g g t
}

@test "the owner's symbolic links do not lead root out of the store" {
	install -d -o 65534 -g 65534 original
	nobody mq-append -s original t <<<a
	nobody mq-tail -s original -g g t >/dev/null
	mapfile -t paths < <(find original -mindepth 1 -printf '%P\n')
	for path in "${paths[@]}"; do
		rm -rf store outside
		cp -a original store
		mkdir outside
		mv "store/$path" outside/target
		chown -R 0:0 outside
		nobody ln -s "$PWD/outside/target" "store/$path"
		tar -cf before outside
		run mq-append t <<<b
		run mq-tail -g g t
		run mq-index --rebuild
		tar -cf - outside | cmp - before || fail "followed $path"
	done
}
