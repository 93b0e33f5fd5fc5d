#!/usr/bin/env bats
# mq-replicate: copying over each transport, retention, and changes of role.
# shellcheck disable=SC2030,SC2031,SC2154 # the fixtures set url, copier and more

load ../helpers
load ../servers
load ../replicas

setup() {
	fresh_primary
}

# carries FROM TO: once and then following, where they stand for a and b.
carries() {
	mq-append t <<<1
	copies "$1" "$2"
	prints 1 mq-tail -s b t
	follows "$1" "$2"
	mq-append --replicas 1 t <<<2
	prints "1 2" mq-tail -s b t
	stops "$copier"
	assert_equal "$(<copier.log)" ""
	is_copy a b
}

# carries_each_way URL URL: pulled, pushed, and with both ends remote.
carries_each_way() {
	carries "$1" b
	eventually rm -rf a b # a server may still be writing there
	carries a "$2"
	eventually rm -rf a b
	carries "$1" "$2"
}

# serves_both ADDRESS ADDRESS [OPTION...]: sets first, and url to the second.
serves_both() {
	serve -s a -l "$1" "${@:3}"
	first=$url
	serve -s b -l "$2" "${@:3}"
}

# pair: a has 1, and b is its copy.
pair() {
	mq-append t <<<1
	copies a b
}

# holds_layout STORE: as a check or a backup does.  Sets holder.
holds_layout() {
	spawn python3 -c 'import fcntl, signal, sys
file = open(sys.argv[1])
fcntl.lockf(file, fcntl.LOCK_SH, 1, 3 << 32)
print(flush=True)
signal.pause()' "$1/format" >locked
	holder=$!
	eventually has_lines locked 1
}

# is_refused REGEX [OPTION...] FROM TO: and the target is left as it was.
is_refused() {
	local target=${*: -1} before

	before=$(cat "$target"/commitlog/* "$target/role" 2>&1 | cksum)
	refuses 78 "$1" mq-replicate "${@:2}"
	assert_equal "$(cat "$target"/commitlog/* "$target/role" 2>&1 | cksum)" "$before"
}

@test "between directories" {
	carries a b
	names_primary b "$here/a"
}

@test "through commands, which the replica is not told" {
	carries_each_way "$(through a)" "$(through b)"
	names_primary b "$here/a"
}

@test "through a command with a filter before or after the server" {
	head -c 2M /dev/zero | mq-append -w t
	copies 'exec:mq-serve --stdio -s a | cat' 'exec:cat | mq-serve --stdio -s b'
	is_copy a b
}

@test "over Unix sockets, which the replica knows by their whole path" {
	serves_both unix:a.socket unix:b.socket
	carries_each_way unix:a.socket unix:b.socket
	names_primary b "unix:$here/a.socket"
}

@test "over TCP" {
	serves_both tcp://127.0.0.1:0{,}
	carries_each_way "$first" "$url"
	names_primary b "$first"
}

@test "over TLS" {
	export keys=$here
	authority ca
	certificate server ca subjectAltName=IP:127.0.0.1
	trusts ca
	serves_both tls://127.0.0.1:0{,} --tls-cert server.pem --tls-key server.key
	carries_each_way "$first" "$url"
}

@test "over ssh" {
	starts_sshd restrict
	carries "ssh://127.0.0.1:$port$here"/{a,b}
	names_primary b "ssh://127.0.0.1:$port$here/a"
}

@test "every kind of frame arrives, and a promoted copy carries on from them" {
	mq-topic create u queues=3
	seq 3 | mq-append -k key -t tag -H h=v t
	seq 200 | mq-append -z -K 1 u
	all_bytes | mq-append -w bytes
	mq-append -s "$(through a)" -u once t <<<4
	mq-append --delay 1h t <<<delayed
	mq-append --txn open t <<<prepared
	mq-append --txn aborted t <<<never
	mq-txn abort aborted
	mq-append gone <<<x
	mq-tail -g gone t >/dev/null
	mq-topic delete gone
	mq-group delete gone
	mq-tail -g g -m 2 t >/dev/null
	receipt=$(mq-tail -g l --lease 1h -m 1 -F '{receipt}' t)
	copies a b
	is_copy a b
	diff <(mq-tail -j '*') <(mq-tail -s b -j '*')

	rm -r a
	store_in "$here/b"
	copies --promote
	prints "" mq-ack "$receipt"
	mq-append -u once t <<<twice
	mq-txn commit open
	prints "3 4 prepared" mq-tail -g g t
	prints delayed at_time +2h mq-tail -g g t
	refuses 66 gone mq-tail gone
	refuses 66 gone mq-group show gone
}

@test "a message and a transaction larger than a shipment arrive whole" {
	head -c 9M /dev/urandom >large
	mq-append --flush none -w t large
	mq-append --flush none --txn x -w t large
	mq-txn commit x
	copies "$(through a)" "$(through b)"
	mq-tail -s b -w t | cmp - <(cat large large)
}

@test "a copy resumes where it was, and leaves what it has alone" {
	fill 1 2000
	copies a b
	before=$(stat -c '%i %y' b/commitlog/00000000000000000000)
	fill 2001 4000
	copies a b
	copies a b
	assert_equal "$(stat -c '%i %y' b/commitlog/00000000000000000000)" "$before"
	is_copy a b
}

@test "a follower waits for its source, and for a server to come back" {
	follows unix:socket b
	eventually grep -q 'socket.*trying again' copier.log
	[[ ! -e b ]]
	mq-append t <<<1
	serve -l unix:socket
	eventually has b 1
	stops "$server"
	mq-append t <<<2
	serve -l unix:socket
	eventually has b "1 2"
	stops "$copier"
	assert_equal "$(tail -n 1 copier.log)" "mq-replicate: copying again"
}

@test "several replicas, and a chain that names the head as primary" {
	mq-append t <<<1
	follows a b
	follows a c
	follows b d
	mq-append --replicas 2 t <<<2
	eventually has d "1 2"
	is_copy a d
	names_primary d "$here/a"
	refuses 75 '2 of 3 are attached' mq-append --replicas 3 --timeout 50ms t <<<3
}

@test "the end of a chain learns that the middle has been promoted" {
	pair
	follows b c
	eventually has c 1
	copies --promote b
	eventually names_primary c "$here/b"
	mq-append -s b --replicas 1 t <<<2
	assert_equal "$(<copier.log)" ""
}

@test "--primary says where writers are sent" {
	mq-append t <<<1
	copies --primary tls://primary.invalid:7 a b
	names_primary b tls://primary.invalid:7
	copies b c
	names_primary c tls://primary.invalid:7
}

@test "a directory's name cannot add a line to the role" {
	mq-append -s $'a\nrepaired' t <<<1
	copies $'a\nrepaired' b
	copies $'a\nrepaired' b
	refuses 75 'not known; give mq-replicate --primary' mq-tail -s b -g g t
}

@test "a first copy passes what has expired" {
	mq-topic create kept max-age=forever
	mq-append kept <<<kept
	fill 1 3000
	mq-tail -g g -m 1 kept >/dev/null
	mq-gc --max-age 0 --pack-after 0
	fill 3001 3100
	copies "$(through a)" b
	spans b 3001 3100
	copies --promote b
	prints kept mq-tail -s b kept
	prints "" mq-tail -s b -g g kept
	prints 3000 mq-tail -s b -m 1 -F '{offset}\n' t
	prints "" mq-check -s b
}

@test "a replica has holes for what has expired, and so has its backup" {
	head -c 4M /dev/zero | mq-append -w t
	mq-gc --max-age 0
	mq-append t <<<kept
	copies a b
	"$BATS_TEST_DIRNAME/../../examples/backup" b c
	(($(du -sk --apparent-size c/commitlog | cut -f 1) > 4096))
	(($(du -skc b/commitlog c/commitlog | tail -n 1 | cut -f 1) < 1024))
	is_copy b c
}

@test "a known replica copies what has been packed since" {
	fill 1 10
	copies a b
	fill 11 3000
	says 0 'packed [0-9]+ segments' mq-gc -v --pack-after 0
	copies a b
	spans b 1 3000
	prints "" mq-check -s b
}

@test "a shipment arrives whole if the source is packed as it is read" {
	local segments

	fill 1 3000
	segments=("$PWD"/a/commitlog/*)
	spawn "${STRACE[@]}" -Dqq \
	    -P "${segments[0]}" -e inject=pread64:signal=STOP:when=1 \
	    mq-replicate a b 2>errors
	eventually grep -qs 'stopped by SIGSTOP' trace
	says 0 'packed [0-9]+ segments' mq-gc -v --pack-after 0
	kill -CONT $!
	ends_with 0 $!
	assert_equal "$(<errors)" ""
	spans b 1 3000
}

@test "mq-gc keeps what a replica lacks, and names it, until it is copied" {
	fill 1 2000
	copies --name standby a b
	fill 2001 4000
	says 0 'keeping 2000 .* replica standby' mq-gc --max-age 0
	spans a 2001 4000
	copies --name standby a b
	spans b 2001 4000
	prints "" mq-gc --max-age 0
	copies --name standby a b
	prints "" mq-tail -s b t
}

@test "--forget lets it go" {
	fill 1 10
	copies --name standby a b
	fill 11 2000
	copies --forget standby "$(through a)"
	refuses 66 'standby: no such replica' mq-replicate --forget standby a
	prints "" mq-gc --max-age 0
	prints "" mq-tail t
}

@test "a single copy to a replica that was left behind is refused until it is reseeded" {
	fill 1 10
	copies --name standby a b
	fill 11 3000
	says 0 'standby is left behind.*--reseed' mq-gc --max-age 0 --drop-unread
	fill 3001 3010
	refuses 78 'behind retention.*--reseed' mq-replicate --name standby a b
	refuses 78 'behind retention.*--reseed' mq-replicate --name standby a "$(through b)"
	spans b 1 10
	copies --reseed a "$(through b)"
	spans b 3001 3010
	prints "" mq-check -s b
}

@test "a reseed from a damaged source is refused, and keeps the target" {
	fill 1 3000
	copies a b
	printf XXXX | dd of=a/commitlog/00000000000000000000 bs=1 seek=2000 \
	    conv=notrunc status=none
	run -78 mq-replicate --reseed a b
	assert_output --partial 'reseed b: its source a is damaged'
	spans b 1 3000
	prints "" mq-check -s b
}

@test "a cut waits for the layout lock, but a plain reconnection does not" {
	local holder

	pair
	holds_layout b
	mq-append t <<<2
	copies a b
	prints "1 2" mq-tail -s b t
	copies a c
	copies --promote c
	mq-append t <<<lost
	copies a b
	spawn mq-replicate c b 2>log
	eventually grep -Eq -- "-> OFDLCK .*:$(stat -c %i b/format) " /proc/locks
	prints "1 2 lost" mq-tail -s b t
	kill "$holder"
	ends_with 0 $!
	prints "1 2" mq-tail -s b t
}

@test "a switchover loses nothing, and can be made back again" {
	mq-append t <<<1
	follows a b
	mq-append --replicas 1 t <<<2
	stops "$copier"
	copies --promote "$(through b)"
	follows b a
	mq-append -s b --replicas 1 t <<<3
	names_primary a "$here/b"
	stops "$copier"
	copies --promote a
	copies a b
	mq-append t <<<4
	copies a b
	prints "1 2 3 4" mq-tail -s b t
	is_copy a b
	[[ ! -e a/lost && ! -e b/lost ]]
}

@test "a follower whose target is promoted ends, and says so" {
	mq-append t <<<1
	follows a b
	mq-append --replicas 1 t <<<2
	freeze "$copier"
	copies --promote b
	mq-append t <<<3
	kill -CONT "$copier"
	ends_with 78 "$copier"
	assert_regex "$(<copier.log)" '^mq-replicate: copy a to b: the target has been promoted'
	prints "1 2" mq-tail -s b t
}

@test "a former primary sets its tail aside, to be read and appended again" {
	pair
	printf '%s\n' x y | mq-append -k key -t tag t
	copies --promote b
	mq-append -s b t <<<2
	says 0 "set aside .* mq-tail -s a/lost/[^ ]+ -j '\*'" mq-replicate b a
	is_copy a b
	mq-tail -s a/lost/* -j '*' | mq-append -s b -j t
	prints ":1 :2 key:x key:y" mq-tail -s b -F '{key}:{body}\n' t
}

@test "swapped with its replica, a primary is refused" {
	pair
	is_refused 'swapped.*promote the source' b a
	mq-append t <<<2
	is_refused swapped b a
	is_refused swapped --reseed b a
	is_refused swapped -f b a
}

@test "demoted in favour of a replica, it says that there is no primary" {
	pair
	says 0 'both replicas.*--promote' mq-replicate --demote b a
	refuses 75 'there is none.*--promote' mq-tail -s b -g g t
	copies --promote b
	names_primary a "$here/b"
}

@test "swapped after a promotion, the newer is refused whatever is given" {
	pair
	copies --promote b
	copies b c
	seq 100 | mq-append t
	for target in b c; do
		is_refused 'newer.*swapped' a "$target"
		is_refused 'newer.*swapped' --demote --reseed a "$target"
	done
}

@test "swapped within a chain, the longer replica is left as it is" {
	pair
	copies b c
	mq-append t <<<2
	copies a b
	refuses 75 'ahead of the source' mq-replicate c b
	prints "1 2" mq-tail -s b t
}

@test "if both were promoted, only --demote decides" {
	pair
	copies --promote a
	copies --promote b
	mq-append t <<<of-a
	mq-append -s b t <<<of-b
	is_refused 'both have been promoted.*--demote' a b
	is_refused 'both have been promoted.*--demote' b a
	says 0 'set aside' mq-replicate --demote a b
	is_copy a b
	prints of-b mq-tail -s b/lost/* t
}

@test "a copy made with cp is taken on, unless it has been written to" {
	mq-append t <<<1
	cp -a a b
	cp -a a c
	mq-append t <<<2
	is_refused swapped b a
	copies a b
	is_copy a b
	mq-append -s c t <<<stray
	is_refused 'not superseded.*--demote' a c
	says 0 'set aside' mq-replicate --demote a c
	is_copy a c
	prints stray mq-tail -s c/lost/* t
}

@test "the replica of a stray copy is not taken for one that is behind" {
	mq-append t <<<1
	cp -a a stray
	mq-append t <<<2
	cp -a a moved
	mq-append -s moved t <<<3
	mq-append -s stray t <<<x
	copies stray b
	is_refused 'logs differ.*--demote' moved b
}

@test "a replica that is ahead of a restored primary is refused" {
	mq-append t <<<1
	cp -a a backup
	mq-append t <<<2
	copies a b
	is_refused 'ahead of the source.*promote it' backup b
}

@test "a foreign store is never overwritten, nor a store by itself" {
	mq-append t <<<1
	mq-append -s b t <<<1
	is_refused 'another store' --demote --reseed a b
	ln -s a link
	is_refused 'same store' --demote --reseed a link
	refuses 78 'same store' mq-replicate "$(through a)" a
	mkdir home && touch home/file
	refuses 66 'holds other files' mq-replicate a home
	refuses 66 absent mq-replicate absent c
	[[ ! -e c ]]
}

@test "a push has left the replica free when it ends" {
	pair
	spawn "${STRACE[@]}" -Dfqq -o /dev/null \
	    -e trace=futex -e inject=futex:delay_enter=100ms \
	    mq-serve -s b -l unix:socket 2>serve.log
	eventually test -S socket
	copies a unix:socket
	copies a b
}

@test "a second copy to one target waits its turn" {
	mq-append t <<<1
	follows a b
	first=$copier
	eventually has b 1
	refuses 75 'another mq-replicate' mq-replicate a b
	follows a b
	eventually grep -q 'another mq-replicate.*trying again' copier.log
	stops "$first"
	mq-append --replicas 1 t <<<2
	is_copy a b
}

@test "of two replicas with one name, the earlier is told" {
	mq-append t <<<1
	follows --name twin a b
	mq-append --replicas 1 t <<<2
	freeze "$copier"
	spawn mq-replicate -f --name twin a c
	eventually has c "1 2"
	mq-append t <<<3
	kill -CONT "$copier"
	ends_with 78 "$copier"
	assert_regex "$(<copier.log)" 'named twin.*--name'
}

@test "a signal ends a follower cleanly, also while it waits" {
	mq-append t <<<1
	for signal in INT TERM; do
		follows "$(through a)" b
		mq-append --replicas 1 t <<<"$signal"
		kill -"$signal" "$copier"
		ends_with 0 "$copier"
	done
	follows absent c
	eventually grep -q 'trying again' copier.log
	stops "$copier"
}

@test "a follower outlives SIGHUP" {
	mq-append t <<<1
	follows a b
	eventually has b 1
	for n in 2 3 4; do
		kill -HUP "$copier"
		mq-append t <<<$n
		eventually has b "$(seq -s ' ' $n)"
	done
	stops "$copier"
}

@test "a single copy that is cut short dies of the signal" {
	mq-append t <<<1
	mkfifo gate
	spawn mq-replicate "exec:read -r _ <gate; exec mq-serve --stdio -s a" b
	exec 7>gate
	kill $!
	echo >&7
	ends_with 143 $!
}

@test "a slow copy shows progress on a terminal, and clears it" {
	for _ in 1 2 3; do
		head -c 5M /dev/zero | mq-append --flush none -w t
	done
	cat >slow <<-'END'
		while (sysread STDIN, $_, 65536) {
			syswrite STDOUT, $_;
			select undef, undef, undef, 0.01 unless -e "seen";
		}
	END
	spawn env SHELL=/bin/sh script -qfec \
	    "mq-replicate 'exec:mq-serve --stdio -s a | perl slow' b" /dev/null >screen
	eventually grep -Eq 'mq-replicate: copying \[[# ]+\] [0-9]+%' screen
	touch seen
	ends_with 0 $!
	[[ $(<screen) == *$'\e[K' ]]
}

@test "through a server it all takes admin on the store" {
	mq-user add access ops 'admin=*' >ops.key
	mq-user add access app 'read=*' 'write=*' >app.key
	mq-append t <<<1
	serves_both tcp://127.0.0.1:0{,} --access access
	export MQ_CREDENTIALS=app.key
	refuses 77 denied mq-replicate "$first" c
	refuses 77 denied mq-replicate a "$url"
	refuses 77 denied mq-replicate --promote "$first"
	refuses 77 denied mq-replicate --forget b "$first"
	MQ_CREDENTIALS=ops.key copies "$first" "$url"
	is_copy a b
}

@test "a read-only server is copied from, and learns nothing of it" {
	mq-append t <<<1
	follows "$(through a --read-only)" b
	eventually has b 1
	mq-append t <<<2
	eventually has b "1 2"
	[[ ! -e a/replicas ]]
	refuses 77 read-only mq-replicate a "$(through b --read-only)"
	refuses 77 read-only mq-replicate --promote "$(through b --read-only)"
}

@test "misuse" {
	refuses 64 'two stores' mq-replicate a
	refuses 64 'two stores' mq-replicate a b c
	refuses 64 'without -s' mq-replicate -s a a b
	refuses 64 empty mq-replicate a ''
	refuses 64 'one store' mq-replicate --promote a b
	refuses 64 alone mq-replicate --promote -f a
	refuses 64 alone mq-replicate --promote --forget b a
	refuses 64 'bad replica name' mq-replicate --name ../b a b
	refuses 64 'bad replica name' mq-replicate --forget ../format a
	for primary in a unix:socket exec:true; do
		refuses 64 'absolute path' mq-replicate --primary "$primary" a b
	done
	refuses 64 '--primary' mq-replicate --primary bogus://x a b
	refuses 64 'line ending' mq-replicate --primary $'/a\r' a b
	refuses 66 'open store a' mq-replicate --promote a
	[[ ! -e a && ! -e b ]]
}
