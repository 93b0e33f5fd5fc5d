#!/usr/bin/env bats
# Several users on one store.  Each has a group of their own and a umask of 077.

load helpers

ANN=61001 BOB=61002 EVE=61003 STAFF=61000

setup() {
	((EUID == 0)) || skip "only root can act as another user"
	fresh_store
	public=$(mktemp -d /tmp/mq-users.XXXXXX)
	mount -t tmpfs -o mode=755 tmpfs "$public"
	cd "$public" || return
	install -D -t bin "$MQ_BUILD"/bin/mq-{append,tail,gc,check,index,replicate,topic}
	PATH=$public/bin:$PATH
	use_store store
	staff=()
	umask 077
}

teardown() {
	end_started
	cd /
	[[ -z ${public-} ]] || { umount -l "$public" && rmdir "$public"; }
}

# as USER COMMAND...: those in the array "staff" are in that group too.
as() {
	local groups=$1

	[[ " ${staff[*]} " != *" $1 "* ]] || groups+=,$STAFF
	setpriv --reuid="$1" --regid="$1" --groups="$groups" "${@:2}"
}

# Each in turn changes or replaces every file that the other has made.
take_turns() {
	local user

	as "$ANN" mq-topic defaults segment-size=4k
	mq-gc
	for user in "$BOB" "$ANN"; do
		wide 1 20 | as "$user" mq-append --batch 9 -U 1 "t$user"
		as "$user" mq-tail -g g "t$user" | cmp - <(wide 1 20)
		as "$user" mq-topic set "t$user" max-size=1
		as "$user" mq-gc
		as "$user" mq-index --rebuild
		rm store/run/control
		: >store/checkpoint
		as "$user" mq-check --repair
		as "$user" mq-append last <<<"$user"
	done
	as "$BOB" mq-topic delete "t$ANN"
	as "$BOB" mq-gc
	prints "$BOB $ANN" as "$BOB" mq-tail last
	prints "" as "$ANN" mq-check
}

keeps_out() {
	refuses 77 denied as "$1" mq-tail last
	# Not even if the directory alone is opened by mistake.
	chmod o+rx store
	run ! as "$1" cat store/format
}

@test "a group without the setgid bit" {
	staff=("$ANN" "$BOB")
	install -d -m 770 -g "$STAFF" store
	take_turns
	keeps_out "$EVE"
}

@test "an owner who is not in the directory's group" {
	staff=("$BOB")
	install -d -m 770 -o "$ANN" -g "$STAFF" store
	take_turns
	keeps_out "$EVE"
}

@test "a user named in the directory's ACL" {
	staff=("$EVE")
	install -d -m 700 -o "$ANN" -g "$STAFF" store
	setfacl -m "u:$BOB:rwx" store
	take_turns
	keeps_out "$EVE"
}

@test "a default ACL" {
	install -d -m 700 -o "$ANN" -g "$ANN" store
	setfacl -m "u:$BOB:rwx,d:u:$BOB:rwx" store
	take_turns
	keeps_out "$EVE"
}

@test "a sticky directory" {
	install -d -m 1777 store
	take_turns
}

@test "a replica in a sticky directory changes its role and its log for anyone" {
	install -d -m 1777 store source
	as "$ANN" mq-append -s source t <<<a
	as "$ANN" mq-replicate source store
	as "$BOB" mq-replicate --promote store
	as "$BOB" mq-append t <<<b
	as "$BOB" mq-replicate --promote source
	as "$BOB" mq-replicate --demote source store
	refuses 75 'is a replica' as "$ANN" mq-append t <<<refused
	prints a as "$ANN" mq-tail t
	as "$ANN" mq-append -s source t <<<c
	as "$BOB" mq-replicate --reseed source store
	prints "a c" as "$ANN" mq-tail t
}

@test "a user who is killed while creating a file locks nobody out" {
	staff=("$ANN" "$BOB")
	install -d -m 770 -g "$STAFF" store
	as "$ANN" mq-append t <<<a
	for nth in 1 2 3; do
		run -137 as "$ANN" strace -o /dev/null -e trace=fchown \
		    -e "inject=fchown:signal=KILL:when=$nth" mq-append "t$nth" <<<a
		as "$BOB" mq-append "t$nth" <<<b
	done
	as "$BOB" mq-index --rebuild
	prints "" as "$BOB" mq-check
}
