#!/usr/bin/env bats
# A moment of "make soak", which is too short to judge growth.

load helpers

@test "all the programs keep their promises together, under kills" {
	export TMPDIR=$BATS_TEST_TMPDIR
	run -0 "$BATS_TEST_DIRNAME/../soak/run" --build "$MQ_BUILD" --seconds 3 \
	    --rate 100 --seed "${FAULT_SEED:-0}"
	assert_line --partial "passed: nothing was lost; flatness is not judged"
	((EUID != 0)) || assert_line --regexp ' 1  full disks$'
}
