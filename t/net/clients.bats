# What the clients of one mq-serve share, and what they cannot do to each other.
# shellcheck disable=SC2154 # the fixtures set url and server

load ../helpers
load ../servers

setup() {
	fresh_store
	unset MQ_CREDENTIALS
}

# status_of FIELD: the number in that line of the server's status.
status_of() {
	awk -v field="$1:" '$1 == field { print $2 }' "/proc/$server/status"
}

# requests_of KIND: how many of them the server has answered.
requests_of() {
	mq-stat --prometheus | awk -v kind="\"$1\"" \
	    '/^mq_request.*_count/ && index($1, kind) { n = $2 } END { print n + 0 }'
}

has_members() {
	[[ $(mq-group -j list | jq .members) == "$1" ]]
}

@test "waiting clients take no process, no thread and no descriptor but their own" {
	mq-append t <<<first
	serve -l sock
	for _ in {1..40}; do
		spawn mq-tail -s "$url" -f t >>output
	done
	eventually has_lines output 40
	prints '' cat "/proc/$server/task/"*/children
	assert [ "$(status_of Threads)" -lt 20 ]
	has_few_descriptors() { (($(find "/proc/$server/fd" -mindepth 1 | wc -l) < 80)); }
	eventually has_few_descriptors
	mq-append t <<<second
	eventually has_lines output 80
}

@test "a message wakes one of a group's waiting workers, not all" {
	mq-topic create t
	serve -l sock
	for _ in {1..12}; do
		spawn mq-work -s "$url" -f -g g t -- awk 1 >>output
	done
	eventually has_members 12
	before=$(requests_of take)
	for n in {1..10}; do
		mq-append t <<<"$n"
		eventually has_lines output "$n"
	done
	takes=$(($(requests_of take) - before))
	((takes >= 10 && takes < 80)) || fail "$takes requests to lease 10 messages"
}

@test "a producer that waits for a replica holds up no other" {
	mq-topic create t
	serve -l sock
	spawn mq-append -s "$url" --replicas 1 --timeout 1m t <<<replicated
	waiting=$!
	eventually waits_for "$server" "$waiting"
	mq-append -s "$url" --flush sync t <<<alone
	run ! has_ended "$waiting"
	spawn mq-replicate -f "$url" copy
	ends_with 0 "$waiting"
	mq-tail -s copy t | grep -qx replicated
}

@test "stored-bytes limits plain appends, transactions and steps" {
	printf '[u]\nread = * group/*\nwrite = out transaction/*\nstored-bytes = 50k\n' >access
	mkdir -m 700 store
	remote='exec:mq-serve --stdio --access access --user u'
	head -c 60000 /dev/zero | tr '\0' x >large
	mq-append -w in large
	refuses 75 stored-bytes mq-append -s "$remote" -w out large
	refuses 75 stored-bytes mq-append -s "$remote" -w --txn x out large
	refuses 75 stored-bytes mq-pipe -s "$remote" -g g in out -- cat
	lags g in 1
	mq-append -s "$remote" out <<<small
	prints small mq-tail out
}

@test "followers that read nothing stay within --max-memory, and others go on" {
	mq-append -t x t <<<first
	serve -l sock --max-memory 48M
	# With a filter the server has to copy the messages.
	for _ in {1..24}; do
		spawn mq-tail -s "$url" -f -t x t >>output
		stalled+=($!)
	done
	eventually has_lines output 24
	kill -STOP "${stalled[@]}"
	head -c 8M /dev/zero | mq-append -w -t x t
	eventually is_polling "$server"
	mq-append -s "$url" other <<<passes
	prints passes mq-tail -s "$url" other
	[[ ${MQ_SANITIZED-} ]] || assert [ "$(status_of VmHWM)" -lt $(((48 + 64) << 10)) ]
}

# crowds KIND: see t/tools/crowd.
crowds() {
	mq-topic create t queues=1
	serve -l ./sock --max-memory 48M
	spawn_fed "$BATS_TEST_DIRNAME/../tools/crowd" sock "$1" >answers
	crowd=$!
	eventually has_lines answers 1
}

# crowd_gets STATUS
crowd_gets() {
	echo >&7
	ends_with 0 "$crowd"
	prints "40 of status $1" tail -n +2 answers
	[[ ${MQ_SANITIZED-} ]] || assert [ "$(status_of VmHWM)" -lt $(((48 + 64) << 10)) ]
}

@test "operations that wait for memory stay within --max-memory" {
	crowds appends
	crowd_gets 75
}

@test "reads that one write wakes stay within --max-memory" {
	crowds reads
	eventually is_polling "$server"
	seq -f %0999.0f 4000 >lines
	mq-append --batch 4000 t lines
	eventually is_polling "$server"
	crowd_gets 0
}
