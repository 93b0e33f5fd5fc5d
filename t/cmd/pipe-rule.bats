#!/usr/bin/env bats
# mq-tail -g GROUP TOPIC | worker: a worker that dies loses no message.
# shellcheck disable=SC2016,SC2154 # other shells expand; the helpers set worker

load ../helpers

# survives WORKER...: the worker copies lines, and dies on taking its 6,001st.
# Run again and again, it must see every line, and so has to make progress.
survives() {
	local total=20000 round

	seq -f "%0${width:-99}g" "$total" >in
	mq-append t in
	for ((round = 1; round <= 12; round++)); do
		mq-tail -g g t | "$@" >>worked || true
		sort -u worked >seen
		head -n "$(wc -l <seen)" in | cmp - seen
		cmp -s in seen && break
	done
	cmp in seen
	((round > 3))
}

bash_worker() {
	bash -c 'while IFS= read -r line; do
		((++n > 6000)) && exit 1
		printf "%s\n" "$line"
	done'
}

@test "a bash worker that dies loses nothing" {
	width=9 survives bash_worker # it reads a byte at a time
}

@test "a Python worker that is killed loses nothing" {
	survives python3 -c 'import os, sys
for n, line in enumerate(sys.stdin):
    if n == 6000:
        os.kill(os.getpid(), 9)
    os.write(1, line.encode())'
}

@test "a Perl worker that dies loses nothing" {
	survives perl -ne 'exit 1 if $. > 6000; print'
}

@test "a gawk worker that dies loses nothing" {
	survives gawk 'NR > 6000 { exit 1 } { print }'
}

@test "a jq worker that stops loses nothing" {
	survives jq -nRr 'limit(6000; inputs)'
}

@test "head loses nothing" {
	survives head -n 6000
}

# Or one that dies early could take it all unseen, and never get on.
@test "a new worker is given no more than an ordinary pipe holds" {
	seq 500000 | mq-append t
	spawn_piped mq-tail -g g t
	eventually read -rt 0 -u 8
	run -0 perl -e 'pipe PLAIN, OUT or die; use Fcntl "F_GETPIPE_SZ";
	    print fcntl(STDIN, F_GETPIPE_SZ, 0) - fcntl(PLAIN, F_GETPIPE_SZ, 0)' <&8
	assert_output 0
}

@test "a backlog that fits in one read is not committed by that read" {
	seq 10 | mq-append t
	for form in --null --json --format='{body}\n' --max=10; do
		mq-tail -g g "$form" t | head -c 1 >/dev/null
		lags g t 10
	done
}

@test "a reader that reads nothing commits nothing" {
	seq 3 | mq-append t
	spawn_piped mq-tail -g g t
	exec 8<&-
	ends_with 141 $!
	lags g t 3
}

@test "a reader that reads to the end commits everything" {
	seq 100000 | mq-append t
	mq-tail -g g t | cmp - <(seq 100000)
	lags g t 0
}

@test "a long message that is half read is delivered again" {
	{ echo first; head -c 3000000 /dev/zero; echo; } | mq-append t
	mq-tail -g g t | head -c 2000000 >/dev/null
	assert_equal "$(mq-tail -g g -F '{size}\n' t | tail -n 1)" 3000000
}

@test "the last message is committed when the reader takes another" {
	seq 2 | mq-append t
	spawn_worked mq-tail -g g -f --settle 1h t
	eventually has_lines worked 2
	eventually lags g t 1
	mq-append t <<<3
	eventually has_lines worked 3
	eventually lags g t 1
	prints 3 mq-tail -g g --peek t
}

@test "the last message is committed once the reader outlives --settle" {
	seq 2 | mq-append t
	spawn_worked mq-tail -g g -f --settle 50ms t
	eventually lags g t 0
}

@test "--settle does not commit a message that is still in the pipe" {
	seq 2 | mq-append t
	spawn_piped mq-tail -g g -f --settle 0 t
	takes 1
	eventually is_waiting $!
	exec 8<&-
	ends_with 141 $!
	assert_equal "$(mq-tail -g g t | tail -n 1)" 2
}

@test "a worker that dies while the topic is idle frees its queue" {
	seq 3 | mq-append t
	spawn_worked mq-tail -g g -f --settle 1h t
	eventually lags g t 1
	kill -KILL "$worker"
	ends_with 141 $!
	prints 3 mq-tail -g g t
}

@test "a signal commits what a live reader has taken" {
	seq 3 | mq-append t
	spawn_worked mq-tail -g g -f --settle 1h t
	eventually has_lines worked 3
	kill $!
	ends_with 143 $!
	lags g t 0
}

@test "a signal ends a wait for a stuck reader, and commits nothing unread" {
	seq 400000 | mq-append t
	spawn_piped mq-tail -g g t
	takes 1 2 3
	kill -INT $!
	ends_with 130 $!
	(($(mq-tail -g g -m 1 t) <= 3))
}

@test "a regular file is flushed before the commit" {
	seq 3 | mq-append t
	mq-tail -g g -m 1 t >out
	traced fdatasync,pwritev,pwrite64,pwritev2 mq-tail -g g t >>out
	assert_regex "$(grep -E 'commitlog/|/out>' trace)" '^fdatasync\(1<.*commitlog/'
	prints "1 2 3" cat out
	lags g t 0
}

@test "a failed write commits nothing" {
	seq 3 | mq-append t
	says 75 'No space' mq-tail -g g t >/dev/full
	lags g t 3
}

@test "a file that fills up loses no message" {
	seq 300000 | mq-append -z t
	run ! prlimit --fsize=1500000 sh -c 'exec mq-tail -g g t >out'
	assert_output --partial 'write standard output: File too large'
	(($(mq-tail -g g -m 1 t) <= $(wc -l <out) + 1))
}

@test "a stage that fails at the end of its input commits nothing, and is named" {
	seq 1000 | mq-append t
	run -75 bash -c 'mq-tail -g g t | gzip 2>/dev/null >/dev/full; exit "${PIPESTATUS[0]}"'
	assert_output --regexp '^mq-tail: gzip exited 1, so .* delivered again$'
	lags g t 1000
}

@test "filters that succeed commit everything, even grep without a match" {
	local filter group=0

	seq 1000 | mq-append t
	for filter in 'wc -l' gzip 'jq .' 'grep none' 'timeout 60 grep none' \
	    'grep none | sort' 'tail -n 1' tac; do
		bash -c "mq-tail -g g$((++group)) t | $filter >out" || true
		lags "g$group" t 0
	done
}

@test "a stage that exits 0 with input left over has not finished" {
	seq 1000 | mq-append t
	mq-tail -g g t | jq . | head -n 990 >out
	(($(mq-tail -g g --peek -m 1 t) <= 991))
	mq-tail -g h t | sort -n | head -n 5 >out
	lags h t 1000
}

@test "a reader may exit as soon as it has the last message" {
	seq 9 | mq-append t
	mq-tail -g g -m 3 t | head -n 3 >out
	lags g t 6
	mq-tail -g g -m 1 t | jq . | { read -r _; }
	lags g t 5
	read -r _ < <(mq-tail -g g -m 1 t)
	lags g t 4
}

@test "a script that takes one message at a time, and never waits for mq-tail, gets each once" {
	seq 40 | mq-append t
	bash -c 'for _ in {1..40}; do read -r n < <(mq-tail -g g -m 1 t); echo "$n"; done' >out
	seq 40 | cmp - out
}

@test "a job that looks at its own group does not make its message count as done" {
	seq 2 | mq-append t
	run -1 bash -c 'while read -r n; do
		mq-tail -g g --peek t >"seen$n"
		((n == 1)) || exit 1
	done < <(mq-tail -g g t)'
	[[ $(tail -n 1 seen2) == 2 && $(mq-tail -g g --peek t | tail -n 1) == 2 ]]
}

@test "a script's next command finds the cursor moved" {
	local lines

	seq 12 | mq-append t
	assert_equal "$(mq-tail -g g -m 2 t)" $'1\n2'
	mapfile -t lines < <(mq-tail -g g -m 2 t)
	assert_equal "${lines[*]}" "3 4"
	timeout 60 mq-tail -g g -m 2 t | sort >out
	assert_equal "$(mq-tail -g g -m 1 t | sort)" 7
	{
		mq-tail -g g -m 2 t | sort
		mq-tail -g g -m 2 t
		mq-tail -g g --peek t | wc -l
	} | tail
	lags g t 1
}

@test "a parent that waits before it reads has its messages committed only if it reads" {
	local start='import subprocess, sys
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE)
status = child.wait()'

	seq 3 | mq-append t
	python3 -c "$start" mq-tail -g g t
	lags g t 3
	python3 -c "$start; child.stdout.read()" mq-tail -g g t
	eventually lags g t 0
	# Under a parent that is still running, mq-tail would prepare to detach.
	says 75 'not being read' python3 -c "$start; sys.exit(status)" sh -c '(
		until grep -q wait /proc/$$/wchan && grep -q wait /proc/$PPID/wchan; do :; done
		exec mq-tail -g h t
	); exit'
	lags h t 3
}

@test "an asynchronous parent with slow jobs loses nothing, and one that waits is not kept" {
	seq 9 | mq-append t
	run -1 node -e 'const child = require("child_process").spawn("mq-tail", ["-g", "g", "t"]);
	    child.stdout.resume().on("end", () => setTimeout(() => process.exit(1), 500))'
	lags g t 9
	prints "1 2 3 4" node -e 'for (const _ of [1, 2])
	    process.stdout.write(require("child_process").execSync("mq-tail -g g -m 2 --settle 1h t"))'
	eventually lags g t 5
}

@test "a worker's background process does not keep a follower from committing" {
	seq 9 | mq-append t
	spawn bash -c 'mq-tail -g g -f --settle 20ms t |
	    { sleep 60 & echo $! >job; while read -r line; do echo "$line" >>out; done; }'
	eventually lags g t 0
	kill "$(<job)"
	pkill -P $!
}

@test "a file that the script's caller gave is no terminal" {
	seq 9 | mq-append t
	run ! bash -c '{ timeout 60 mq-tail -g g t | sort -n; } >/dev/full'
	lags g t 9
}

@test "what a compressor or sort still holds is not committed when it is killed" {
	seq 1700000 | mq-append t
	for filter in gzip sort; do
		rm -f fifo && mkfifo fifo
		TMPDIR=$PWD "$filter" <fifo >"$filter.out" 3>&- &
		reader=$!
		track "$reader"
		spawn sh -c "exec mq-tail -g $filter -f --settle 0 t >fifo"
		eventually has_read "$reader" "$(seq 1700000 | wc -c)"
		eventually is_waiting $!
		kill -KILL "$reader"
		ends_with 141 $!
	done
	lags sort t 1700000
	(($(mq-tail -g gzip -m 1 t) <= $(zcat <gzip.out 2>/dev/null | wc -l) + 1))
	(($(mq-tail -g gzip -m 1 t) > 1))
}

has_read() {
	(($(awk '/^rchar/ { print $2 }' "/proc/$1/io") >= $2))
}

@test "a worker's buffered results are not committed because it sleeps" {
	seq 100 | mq-append t
	mq-tail -g g t | python3 -I -c 'import os, sys, time
for line in sys.stdin:
    if line == "90\n":
        os.kill(os.getpid(), 9)
    time.sleep(0.002)
    print(line, end="")' >out || true
	prints "" cat out
	lags g t 100
}

@test "nor because it logs, or writes a temporary file" {
	seq 200000 | mq-append t
	mq-tail -g g t | python3 -I -c 'import os, sys
for line in sys.stdin:
    if line == "900\n":
        os.kill(os.getpid(), 9)
    print("working on", line, file=sys.stderr)
    print(line, end="")' >out 2>log || true
	prints "" cat out
	lags g t 200000
	mq-tail -g g t 2>/dev/null | tac 2>/dev/null >/dev/full || true
	lags g t 200000
}

@test "a follower does not trust a compressor that has threads" {
	seq 1000 | mq-append t
	run ! bash -c 'mq-tail -g g -f --idle 200ms --settle 10ms t | zstd >/dev/full'
	lags g t 1000
}

@test "a worker that logs in first still resumes near its failure" {
	seq 1000 | mq-append t
	mq-tail -g g t | python3 -I -c 'import os, select, sys
select.select([os.pipe()[0]], [], [], 0.1)
for line in sys.stdin:
    if line == "500\n":
        sys.exit(1)
    os.write(1, line.encode())' >out || true
	is_past 250
}

@test "a worker that answers a signal by exiting 0 has not finished its backlog" {
	seq 100 | mq-append t
	spawn bash -c '{ echo $BASHPID >tail.pid; exec mq-tail -g g t; } |
	    perl -e "\$SIG{TERM} = sub { exit }; @all = <>; qx(echo \$\$ >worker.pid); sleep 60"'
	eventually test -s worker.pid
	signal_tail STOP "$(<tail.pid)"
	signal_tail TERM "$(<tail.pid)"
	kill "$(<worker.pid)"
	eventually has_ended "$(<worker.pid)"
	signal_tail CONT "$(<tail.pid)"
	ends_with 0 $!
	lags g t 100
}

@test "a follower commits what has left a filter's buffer, and no more" {
	seq 10000 | mq-append t
	spawn bash -c 'mq-tail -g g -f --settle 20ms t | jq . | cat >out'
	eventually has_lines out 9000
	eventually is_past 5000
	(($(mq-tail -g g --peek -m 1 t) <= $(wc -l <out) + 1))
	pkill -P $!
}

is_past() {
	(($(mq-tail -g g --peek -m 1 t) > $1))
}

@test "parallel jobs that wait for each other are all given their messages" {
	seq 4 | mq-append t
	mq-tail -g g t | timeout 60 xargs -P 4 -n 1 sh -c \
	    'echo >>started; until [ "$(wc -l <started)" = 4 ]; do sleep 0.02; done'
	lags g t 0
}

@test "a worker with a coprocess or a background job ends, and commits" {
	seq 100 | mq-append t
	mq-tail -g g t | gawk '{ print |& "cat"; "cat" |& getline echo; print echo }' >out
	lags g t 0
	mq-tail -g h t | { sleep 60 3>&- & echo $! >job; cat >out; }
	kill "$(<job)"
	lags h t 0
}

@test "a failure that a job tolerates is not the pipeline's" {
	seq 2 | mq-append t
	mq-tail -g g t | while read -r n; do sleep "$((n == 1 ? 3 : 0))" | (cat; exit 3) || true; done
	lags g t 0
}

@test "a follower that timeout ends commits what its pipeline then finishes" {
	seq 5 | mq-append t
	timeout 1 mq-tail -g g -f t | sort -n >out
	eventually lags g t 0
	seq 5 | cmp - out
}

@test "an idle follower leaves its pipeline alone" {
	local before

	seq 3 | mq-append t
	spawn_worked mq-tail -g g -f --settle 10ms t
	eventually lags g t 0
	eventually is_waiting $!
	before=$(grep ^syscr "/proc/$!/io")
	refuses 0 'waiting' mq-tail --idle 300ms absent
	[[ ${MQ_REMOTE-} ]] || assert_equal "$(grep ^syscr "/proc/$!/io")" "$before"
}
