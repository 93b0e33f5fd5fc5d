# One set of cases for lib/mq_submit.h, against each kind of store.
# shellcheck disable=SC2154 # cluster.bash sets them

load ../helpers
load ../cluster

setup() {
	fresh_cluster
}

# conforms KIND
conforms() {
	run -0 env CMOCKA_MESSAGE_OUTPUT=STDOUT "$MQ_BUILD/t/conformance" "$1"
	assert_line --regexp '^\[ +OK \] a_child_of_fork_is_refused$'
}

@test "a directory conforms" {
	conforms directory
	prints "" mq-check
}

@test "a server conforms" {
	starts server mq-serve
	MQ_STORE=${urls[server]} conforms server
	prints "" mq-check
}

@test "a cluster conforms" {
	name_servers 1
	broker_group a
	broker_group b
	conforms cluster
}

@test "a server without PERFORM does what it can, and refuses the rest" {
	cp "$BATS_TEST_DIRNAME/hide-requests" .
	spawn socat UNIX-LISTEN:old,fork,backlog=64 SYSTEM:'./hide-requests | mq-serve --stdio',pipes 2>old.log
	eventually test -S old
	MQ_STORE=unix:old conforms old-server
}
