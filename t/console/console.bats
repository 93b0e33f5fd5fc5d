#!/usr/bin/env bats
# The console of mq-http, in Chromium.  The browser's side is in console.py.
# shellcheck disable=SC2154 # http.bash sets gateway and base

load ../helpers
load ../http

setup_file() {
	cd "$BATS_FILE_TMPDIR" || return
	mkfifo stories outcomes
	HOME=$PWD python3 -B "$BATS_TEST_DIRNAME/console.py" stories outcomes "$PWD/profile" \
	    >browser.log 2>&1 3>&- &
	browser=$!
	exec 5>stories 6<outcomes
}

teardown_file() {
	exec 5>&-
	wait "$browser"
}

# story NAME [GATEWAY-OPTION...]
story() {
	local outcome

	gateway "${@:2}" 5>&-
	echo "$gateway" >gateway.pid
	printf '%s\t%s\t%s\n' "$1" "$base" "$MQ_STORE" >&5
	IFS= read -r -d '' -u 6 outcome || outcome=$(<"$BATS_FILE_TMPDIR/browser.log")
	[[ $outcome == ok ]] || fail "$outcome"
}

# The group billing gave up on three old orders, and never read the other two.
stuck_group() {
	seq 5 | at_time -1h mq-append orders
	run mq-work -g billing -m 3 --attempts 1 orders -- sh -c 'exit 3'
	holds billing.dead 3
}

@test "each of the console's files is served, under a policy that allows no other" {
	local file directory=$BATS_TEST_DIRNAME/../../cmd/mq-http/console

	mq-topic create orders
	gateway 5>&-
	answers 200 /
	cmp reply "$directory/index.html"
	has_header "Content-Security-Policy: default-src 'none'; script-src 'self'; .*frame-ancestors 'none'.*"
	for file in "$directory"/*.{css,js,svg}; do
		http "/console/${file##*/}" | cmp - "$file"
	done
	fails 404 'no such file' /console/absent.js
}

@test "an empty page says what to run" {
	mq-topic defaults flush=none
	story empty_store
}

@test "a stuck group is found and its dead letters redriven, by keyboard alone" {
	stuck_group
	story redrive
}

@test "a seek is previewed, and can be cancelled or confirmed" {
	seq 5 | mq-append orders
	mq-group seek billing orders latest
	story seek
}

@test "pages of messages neither repeat nor skip any, even within a batch" {
	seq 120 | mq-append -K 1 orders
	story browse
}

@test "a live tail pauses without loss, and keeps only the newest" {
	echo old | mq-append orders
	story tail
}

@test "the search finds a key, a name or an id" {
	echo other | mq-append -k other orders
	story search
}

@test "topics are paged, filtered and sorted, and a refresh keeps the focus" {
	local i

	for i in {1..120}; do
		mq-append --flush none "t$i" <<<x
	done
	story topic_list
}

@test "names, keys, tags, headers and bodies stay text" {
	mq-topic defaults flush=none
	story users_text
}

@test "a body is shown as JSON, as hex or cut short, and long numbers stay exact" {
	mq-topic create orders
	story bodies
}

@test "the overview draws the figures, keeps its theme, and tells when the gateway goes" {
	mq-topic create orders
	mq-group seek billing orders latest
	story overview
}

@test "a user who may only read is told so" {
	stuck_group
	mq-user add access watcher 'read=*,group/*' >credentials
	story rights --access access
}
