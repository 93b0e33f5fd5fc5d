# A short, seeded run of each target in t/fuzz; "make fuzz" is the long one.

load ../helpers

# fuzz TARGET RUNS
fuzz() {
	run -0 "$BATS_TEST_DIRNAME/run" "$MQ_BUILD/fuzz" "$1" -seed=1 -runs="$2"
	assert_line --partial "Done $2 runs"
}

@test "core" {
	fuzz core 500
}

@test "frames" {
	fuzz frames 5000
}

@test "mqtt" {
	fuzz mqtt 20000
}

@test "names" {
	fuzz names 3000
}

@test "operations" {
	fuzz operations 20000
}

@test "replies" {
	fuzz replies 3000
}

@test "session" {
	fuzz session 300
}

@test "stomp" {
	fuzz stomp 20000
}

@test "text" {
	fuzz text 20000
}

@test "websocket" {
	fuzz websocket 10000
}
