#!/usr/bin/env bats
# Opening a store: what is created and for whom, and which names, addresses and
# file systems are refused.

load helpers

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
	local examples=$BATS_TEST_DIRNAME/../examples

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
