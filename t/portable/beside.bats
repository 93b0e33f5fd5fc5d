# The build in PATH, for another C library or word size, shares a store with the
# usual build, whose programs are in $MQ_NATIVE.

load ../helpers

# both_ways FUNCTION: call it twice, on new stores, with $a and $b as the
# directories of the two builds' programs.
both_ways() {
	local a=$MQ_NATIVE b=$MQ_BUILD/bin

	run -1 cmp -s "$a/mq-tail" "$b/mq-tail"
	store_in "$PWD/first"
	"$1"
	a=$MQ_BUILD/bin b=$MQ_NATIVE
	store_in "$PWD/second"
	"$1"
}

read_what_the_other_wrote() {
	"$a/mq-topic" defaults segment-size=16k
	"$a/mq-topic" create jobs queues=4
	seq 5000 | sed 's/.*/{"key":"k&","body":"&"}/' | "$a/mq-append" -j --batch 200 jobs
	"$a/mq-tail" -g g -m 2000 jobs >seen
	"$b/mq-tail" -g g jobs >>seen
	sort -n seen | cmp - <(seq 5000)
	"$a/mq-index"
	"$a/mq-gc" --pack-after 0s
	ls "$STORE_DIRECTORY"/commitlog/*.zst
	prints 4321 "$b/mq-query" -k k4321 jobs
	"$a/mq-tail" -j jobs | sort >expected
	"$b/mq-tail" -j jobs | sort | cmp - expected
	"$b/mq-check"
	rm -r "$STORE_DIRECTORY/run"
	"$b/mq-tail" -j jobs | sort | cmp - expected
	"$a/mq-check"
}

@test "each build reads, resumes, searches and recovers a store of the other" {
	both_ways read_what_the_other_wrote
}

write_together() {
	local writer

	"$a/mq-topic" create t
	for i in {1..50}; do "$a/mq-append" t <<<"$i"; done 3>&- &
	writer=$!
	track
	for i in {51..100}; do "$b/mq-append" t <<<"$i"; done
	ends_with 0 "$writer"
	"$a/mq-tail" t | sort -n | cmp - <(seq 100)
	"$b/mq-check"
}

@test "both builds write to one store at once" {
	both_ways write_together
}

follow_the_other() {
	local follower

	"$a/mq-topic" create t
	spawn_piped "$b/mq-tail" -f t
	follower=$!
	eventually is_waiting "$follower"
	"$a/mq-append" t <<<first
	takes first
	kill "$follower"

	# A wait that the kernel refuses, or ends at once, is repeated thousands
	# of times a second.
	strace -f -o waits -e trace=/futex "$b/mq-tail" -n 0 --idle 1s t
	grep -q 'FUTEX_WAIT.*ETIMEDOUT' waits
	assert [ "$(grep -c FUTEX_WAIT waits)" -lt 50 ]
}

@test "a follower sleeps, and a writer of the other build wakes it" {
	both_ways follow_the_other
}

@test "times after 2038 and before 1902 are understood" {
	mq-append t <<<now
	prints now mq-tail --since 1900-01-01 --until 2100-01-01T01:00+01:00 t
	prints '' mq-tail --since 2040-01-01 t
}
