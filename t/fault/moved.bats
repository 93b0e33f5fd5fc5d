#!/usr/bin/env bats
# A handle whose store is no longer at its path says so, and changes nothing.
# shellcheck disable=SC2154 # start_writer sets "feed"

load helpers

REPLACED='store .* was deleted or replaced while in use'

rename_away() {
	mv store old
}

empty_directory() {
	mkdir old
	mv store/* old
}

delete() {
	cp -a store old
	rm -r store
}

listing() {
	find "$1" -type f -exec cksum {} + | sort
}

# is_noticed ACTION: by a writer at its next message, and by an idle member.
is_noticed() {
	local follower before

	start_writer --flush none t
	send a
	spawn mq-tail -f -g g t >followed 2>remarks {feed}>&-
	follower=$!
	eventually lags g t 0
	eventually is_waiting "$follower"
	kill -STOP "$follower"
	"$1"
	mq-append t <<<new
	before=$(listing store)
	kill -CONT "$follower"
	offer b
	finish_writer 75
	assert_regex "$(<errors)" "$REPLACED"
	assert_equal "$(wc -l <ids)" 1
	ends_with 75 "$follower"
	assert_regex "$(<remarks)" "$REPLACED"
	assert_equal "$(listing store)" "$before"
	prints a mq-tail -s old t
}

@test "a store that is renamed away" {
	is_noticed rename_away
}

@test "a store that is deleted and made again" {
	is_noticed delete
}

@test "a new store in the same directory" {
	is_noticed empty_directory
}

@test "a flush that outlasts its store leaves the new checkpoint alone" {
	wide 1 9 | mq-append t
	echo a >line
	start_traced -e trace=fdatasync -e inject=fdatasync:signal=STOP:when=1 \
	    mq-append --flush sync t line 2>errors
	stopped=$!
	eventually grep -qs "stopped by SIGSTOP" trace
	empty_directory
	mq-append t <<<new
	cp store/checkpoint before
	kill -CONT "$stopped"
	ends_with 75 "$stopped"
	cmp store/checkpoint before
}

@test "a backup that is copied over the store's files" {
	start_writer --flush none t
	send a
	cp -a store backup
	send b
	cp -a backup/. store
	offer c
	finish_writer 75
	assert_regex "$(<errors)" "$REPLACED"
	mq-append t <<<d
	assert_holds t a d
	assert_epochs 2
}

@test "a change of mode is no replacement" {
	start_writer t
	send a
	chmod -R g+rX store
	mq-append t <<<b
	send c
	finish_writer
	assert_holds t a b c
}

@test "a store is created where a rename cannot refuse to replace" {
	mkdir -m 770 store
	traced -e trace=renameat2 -e inject=renameat2:error=EINVAL \
	    mq-append t <<<a
	grep -q INJECTED trace
	assert_holds t a
	prints "" find store -name '.*'
}
