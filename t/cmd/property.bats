#!/usr/bin/env bats
# Random work on a store, against a model.  MQ_SEED=N tries another run.

load ../helpers

@test "random appends, reads, commits, gc and kills agree with a model" {
	python3 "$BATS_TEST_DIRNAME/model.py" "${MQ_SEED:-1}" 200
}
