#!/usr/bin/env bats
# Opening a store: what is created and for whom, and which names, addresses and
# file systems are refused.

load ../helpers
load ../cluster

AS_NOBODY=(setpriv --reuid=65534 --regid=65534 --clear-groups)

setup() {
	fresh_store
	local_store
	mkdir here
	cd here || return
}

teardown() {
	end_started
	[[ -z ${public-} ]] || rm -rf "$public"
}

# A directory that the user nobody can reach, with programs that it can run.
enter_public() {
	((EUID == 0)) || skip "only root can act as another user"
	public=$(mktemp -d /tmp/mq-open.XXXXXX)
	chmod 755 "$public"
	cd "$public" || return
	install -D -t bin "$(command -v mq-append)" "$(command -v mq-tail)"
	install -d -o 65534 -g 65534 -m 755 home
	PATH=$public/bin:$PATH
	unset MQ_STORE XDG_STATE_HOME
}

# is_private DIRECTORY...: each has only directories of 0700 and files of 0600.
is_private() {
	prints "" find "$@" -type d ! -perm 700 -o -type f ! -perm 600
}

@test "a new store, its parents and its replica are private whatever the umask" {
	for mask in 000 022 277; do
		(
			umask "$mask"
			mq-append -s "$mask/parent/store" t <<<a
			mq-replicate "$mask/parent/store" "$mask/other/replica"
			MQ_STORE='' XDG_STATE_HOME='' HOME=$PWD/$mask mq-topic create t
		)
		assert [ -d "$mask/.local/state/mq" ]
		is_private "$mask"
	done
}

@test "a directory that exists keeps its mode" {
	mkdir -m 755 parent
	mkdir -m 750 parent/shared
	mq-append -s parent/shared t <<<a
	mq-append -s parent/new t <<<a
	prints "755 750 640 700" stat -c %a parent parent/shared{,/format} parent/new
}

@test "a backup, a restored store and what a demotion sets aside are private" {
	local examples=$BATS_TEST_DIRNAME/../../examples

	umask 000
	mkdir -m 755 open
	mq-append -s open t <<<a
	"$examples/backup" open backup
	"$examples/restore" open restored
	mq-replicate restored replica
	mq-replicate --promote replica
	mq-append -s restored t <<<b
	mq-replicate --demote replica restored 2>/dev/null
	prints b mq-tail -s restored/lost/* t
	is_private backup restored replica
}

@test "a umask that denies everything does not lock a user out of a new store" {
	enter_public
	(umask 777 && "${AS_NOBODY[@]}" mq-append -s home/a/store t <<<a)
	prints a "${AS_NOBODY[@]}" mq-tail -s home/a/store t
	is_private home/a
}

@test "what root creates with a user's HOME belongs to that user" {
	enter_public
	HOME=$PWD/home mq-append t <<<a
	prints "" find home ! -uid 65534 -o ! -gid 65534
	is_private home/.local
	HOME=$PWD/home prints a "${AS_NOBODY[@]}" mq-tail -g g t

	HOME=/ mq-append -s home/roots t <<<a
	refuses 77 denied "${AS_NOBODY[@]}" mq-tail -s home/roots t
}

# Names

# is_refused NAME REGEX: by a writer, a follower and both ends of a copy.
is_refused() {
	refuses 64 "$2" mq-append -s "$1" t <<<a
	MQ_STORE=$1 refuses 64 "$2" mq-tail -f t
	refuses 64 "$2" mq-replicate -f -- ../store "$1"
	refuses 64 "$2" mq-replicate -f -- "$1" copy
}

@test "an address without its scheme is refused with the URL that was meant" {
	mq-append t <<<a
	is_refused localhost:1 'mean tcp://localhost:1;.* write \./localhost:1$'
	is_refused '[::1]:1' 'mean tcp://\[::1]:1;'
	is_refused :1 'mean tcp://127.0.0.1:1;'
	is_refused localhost:1,localhost:2 'mean cluster://localhost:1,localhost:2;'
	is_refused db.invalid:/var/mq 'mean ssh://db.invalid/var/mq;'
	is_refused me@db.invalid:mq 'mean ssh://me@db.invalid/~/mq;'
	for name in {tcp:,tcp:/,tcp//,' tcp://'}localhost:1 '"tcp://localhost:1"'; do
		is_refused "$name" 'mean tcp://localhost:1;'
	done
	is_refused 127.0.0.1 'mean tcp://127.0.0.1:PORT'
	is_refused mq.sock 'mean unix:mq.sock'
	is_refused file:///srv/mq 'write /srv/mq$'
	is_refused http://localhost:1 'address of mq-serve'
	is_refused $'tcp://localhost:1\r' CRLF
	for name in u:hunter2@localhost:1 ' tcp://u:hunter2@localhost:1'; do
		run -64 mq-tail -s "$name" t
		refute_output --partial hunter2
	done
	prints "" ls -A
}

# shellcheck disable=SC2016,SC2088 # none of it is to be expanded
@test "a path that no shell has read is refused with the path that was meant" {
	export HOME=$PWD/home
	mq-append t <<<a
	for name in '~/mq' '$HOME/mq' '${HOME}/mq' '"~/mq"' %h/mq "'$HOME/mq'" \
	    "$HOME/mq " "$HOME/mq"$'\r' $'\xef\xbb\xbf'"$HOME/mq" " $HOME/mq"; do
		is_refused "$name" "mean $HOME/mq;"
	done
	is_refused "$PWD/\$USER/mq" variable
	is_refused "$PWD/base"$'\r/mq' CRLF
	is_refused "$PWD/mq # the store" comment
	is_refused 'unix:~/mq' "mean $HOME/mq;"
	MQ_STORE='' XDG_STATE_HOME='~/state' refuses 64 expanded mq-topic create t
	prints "" ls -A
}

@test "the servers, and a server's end of a URL, refuse such a store too" {
	for program in mq-serve mq-http mq-mqtt mq-stomp; do
		refuses 64 'mean tcp://' "$program" -s localhost:1 -l ../sock
	done
	refuses 64 'mean tcp://' mq-elect -s localhost:1 --etcd 127.0.0.1:1 --broker b \
	    --advertise 127.0.0.1:1
	# shellcheck disable=SC2016 # the first is for sh, and the second for nobody
	MQ_SSH='sh -c '\''eval "$2"'\'' ssh' refuses 64 variable \
	    mq-append -s "ssh://db.invalid$PWD"'/$HOME/mq' t <<<a
	prints "" ls -A
}

# shellcheck disable=SC2016,SC2088 # none of it is to be expanded
@test "./ or an existing directory makes such a name a store" {
	for name in localhost:1 '~' ' x' '"x"' '$HOME' localhost; do
		mq-append -s "./$name" t <<<a
		prints a mq-tail -s "./$name" t
		prints a mq-tail -s "$PWD/$name" t
	done
	refuses 64 'existing directory.*write \./localhost:1' mq-append -s localhost:1 t <<<b
	mkdir $'crlf\r'
	mq-append -s $'crlf\r' t <<<a
	mq-append -s "$PWD/at 10:00/a~b" t <<<a
}

@test "any name is either refused with nothing created, or is the store" {
	local parts=(a tcp : / '~' ' ' '"' '$' @ 1 ',' '[' ']' $'\r' file '#' '{') name i j

	RANDOM=1
	for i in {1..150}; do
		name=
		for ((j = RANDOM % 5; j >= 0; j--)); do
			name+=${parts[RANDOM % ${#parts[@]}]}
		done
		[[ $name != /* && $name != *://* ]] || continue
		mkdir "$i" && cd "$i"
		if mq-topic create --store="$name" t 2>../error; then
			[[ -f $name/format && ! $name =~ ^([^/]*:|[~\ \"]) ]] || fail "took [$name]"
		else
			[[ $? == 64 && $(echo ./*) == './*' ]] || fail "[$name]: $(<../error)"
		fi
		cd ..
	done
}

# shellcheck disable=SC2088 # it is not to be expanded
@test "an address to listen on never becomes a socket of a surprising name" {
	for address in 7700 :7700 localhost 127.0.0.1 db.invalid "$HOSTNAME" '*' '7700 ' @mq \
	    '~/mq.sock' $'./mq.sock\r' ./mq.sock,127.0.0.1:0 '127.0.0.1:0 127.0.0.1:0' \
	    tcp:/127.0.0.1:0 '"127.0.0.1:0"' unix:@mq; do
		refuses 64 listen timeout 10 mq-serve -l "$address"
	done
	prints "" ls -A
	spawn mq-serve -l ./localhost 2>../log
	eventually mq-append -s unix:localhost t <<<a
	refuses 64 'is a socket.*mean unix:./localhost' mq-append -s ./localhost t <<<a
}

@test "an address that others could not use is not advertised, or taken for etcd" {
	for address in 0.0.0.0:7700 '[::]:7700' localhost:0 localhost 7700 $'/mq.sock\r'; do
		refuses 64 advertise timeout 10 mq-elect --etcd 127.0.0.1:1 --broker b \
		    --advertise "$address"
		refuses 64 advertise timeout 10 mq-serve -l 127.0.0.1:0 --names 127.0.0.1:1 \
		    --broker b --advertise "$address"
	done
	refuses 64 'give http://HOST:PORT' mq-elect --etcd localhost --broker b --status
	refuses 64 commas mq-elect --etcd '127.0.0.1:1 127.0.0.1:2' --broker b --status
	refuses 64 commas mq-serve -l 127.0.0.1:0 --names '127.0.0.1:1 127.0.0.1:2' --broker b
	assert [ ! -e "$MQ_STORE" ]
}

# File systems

# on_type MAGIC COMMAND...: statfs gives that type, as 8 hex digits.
on_type() {
	local bytes=${1:6:2}${1:4:2}${1:2:2}${1:0:2}

	"${STRACE[@]}" -f -o ../trace -e trace=statfs \
	    -e "inject=statfs:poke_exit=@arg2=$bytes" "${@:2}"
}

@test "a store on a network file system is refused before anything is created" {
	for type in NFS=00006969 SMB=fe534d42 SMB=ff534d42 Ceph=00c36400 9p=01021997; do
		refuses 78 "\(${type%=*}\).*MQ_ALLOW_NETWORK_FS=1" \
		    on_type "${type#*=}" mq-append -s parent/store t <<<a
	done
	MQ_ALLOW_NETWORK_FS=0 refuses 78 NFS on_type 00006969 mq-append -s store t <<<a
	prints "" ls -A
	MQ_ALLOW_NETWORK_FS=1 on_type 00006969 mq-append -s store t <<<a
	refuses 78 NFS on_type 00006969 mq-tail -s store t
	MQ_ALLOW_NETWORK_FS=Yes prints a on_type 00006969 mq-tail -s store t
}

# in_fuse OPTIONS COMMAND...: with the directory "mnt" mounted by FUSE.
in_fuse() {
	# shellcheck disable=SC2016 # sh expands them
	unshare -m sh -c 'bindfs -o "$0" real mnt || exit; "$@"; s=$?; umount -l mnt; exit $s' "$@"
}

@test "a FUSE file system is refused only if it is a network one" {
	[[ $EUID == 0 && -c /dev/fuse ]] || skip "only root can mount"
	mkdir real mnt
	refuses 78 '\(sshfs\)' in_fuse subtype=sshfs mq-append -s mnt/a/store t <<<a
	prints "" ls -A real
	in_fuse subtype=gocryptfs mq-append -s mnt/store t <<<a
	prints a in_fuse rw mq-tail -s mnt/store t
}

# What followers and writers say

# check_waiting: for the store in MQ_STORE, which exists.
check_waiting() {
	mq-append here </dev/null
	spawn mq-tail -f here later 'h*' 'g*' >out 2>said
	eventually has_lines said 1
	mq-append later <<<a
	eventually has_lines out 1
	assert_equal "$(<said)" "mq-tail: waiting for topic later, a topic that matches g*: \
the store $MQ_STORE has no such topic yet"
	prints "" mq-tail --idle 1ms here 'h*'
	refuses 0 'waiting for topic jobs' mq-work -g g --idle 1ms jobs -- true
	refuses 0 'waiting for topic in' mq-pipe -g p --idle 1ms in here -- cat
}

@test "a follower says once that it waits for a store" {
	spawn mq-tail -f t >out 2>said
	eventually has_lines said 1
	mq-append other <<<a
	mq-append t <<<b
	eventually has_lines out 1
	assert_equal "$(<said)" "mq-tail: waiting for topic t: the store $MQ_STORE does not exist yet"
	refuses 0 'does not exist yet' mq-tail -s 'exec:mq-serve --stdio -s none' --idle 1ms t
}

@test "a follower says which topics it waits for" {
	check_waiting
}

@test "so does a follower of a remote store" {
	MQ_REMOTE=1 store_in "$STORE_DIRECTORY"
	check_waiting
}

@test "so does a follower of a cluster" {
	fresh_cluster
	name_servers 1
	node a1
	eventually is_listed a1 primary
	check_waiting
}

# at_terminal COMMAND: print what that shell text shows there.
at_terminal() {
	script -qec "$1" /dev/null </dev/null | tr -d '\r'
}

@test "a writer says on a terminal, and only there, what it has created" {
	for store in store 'exec:mq-serve --stdio -s remote'; do
		export MQ_STORE=$store
		run -0 at_terminal 'echo a | mq-append t'
		assert_output "mq-append: created store $store"$'\n'"mq-append: created topic t"
		prints "" at_terminal 'echo a | mq-append t'
		run -0 at_terminal 'mq-pipe -g g t u -- cat'
		assert_output "mq-pipe: created topic u"
		prints "" at_terminal 'mq-pipe -g g t u -- cat'
		prints "" mq-append v <<<a
	done
	prints "" mq-append -s quiet t <<<a
}
