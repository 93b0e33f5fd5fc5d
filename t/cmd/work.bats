#!/usr/bin/env bats
# mq-work: a job for each message, or a coprocess for all.
# shellcheck disable=SC2016 # the commands expand their own variables

load ../helpers

# The group, and next to no wait for a retry.
G=(-g g --backoff 1ms)

# A job that logs its body, and its process id, and then waits for a file "go".
GATED=(sh -c 'echo $$ >>pids; echo "$(cat)" >>begun; until [ -e go ]; do sleep 0.02; done')

# Where a lease or a timeout is short, --flush none keeps a busy disk out of it.

# What a job has started outlives a killed worker, so it is let go.
teardown() {
	touch go
	end_started
}

# drained TOPIC: a newcomer to the group finds nothing to do.
drained() {
	prints "" mq-work -g g "$1" -- false
}

# letters TEMPLATE: print it for each dead letter, as a line.
letters() {
	mq-tail -F "$1\n" g.dead
}

# attempts TOPIC: work off what is left, printing BODY:ATTEMPT for each.
attempts() {
	mq-work -g g "$1" -- sh -c 'echo "$(cat):$MQ_ATTEMPT"'
}

# all_ended FILE: every process whose id is in it has.
all_ended() {
	local pid

	has_lines "$1" 1 || return
	while read -r pid; do
		has_ended "$pid" || return
	done <"$1"
}

# insist PID: signal it once more, and see whether it has ended.
insist() {
	kill "$1" 2>/dev/null || true
	has_ended "$1"
}

# freeze PID: stop it, at a moment when it does not hold the store's lock.
freeze() {
	kill -CONT "$1" && kill -STOP "$1" && mq-append --timeout 100ms probe <<<a
}

# answering PERL: set "co" to a coprocess that runs this for each line, in $_.
answering() {
	co=(perl -lne 'BEGIN { $| = 1; open P, ">>pids"; print P $$; close P }' -e "$1")
}

@test "misuse is refused before anything is run" {
	while read -r -a words; do
		refuses 64 "${words[0]}" mq-work "${words[@]:1}"
	done <<-'EOF'
		group t -- true
		command -g g t
		command -g g t --
		topic -g g -- true
		topic -g g a/b -- true
		--parallel -g g -P 0 t -- true
		--parallel -g g -P 1025 t -- true
		--attempts -g g --attempts 0 t -- true
		less.than.100ms -g g --lease 99ms t -- true
		--timeout -g g --timeout 0 t -- true
		--backoff -g g --backoff soon t -- true
		needs.--coprocess -g g -j t -- true
		only.one -g g --coprocess -j -0 t -- true
		-P.N -g g -j 4 t -- true
		needs.--coprocess -g g --window 2 t -- true
		--window -g g --coprocess --window 0 t -- true
		unknown -g g -n 1 t -- true
		unknown -g g -I {} t -- echo {}
		standard.input -g g t -- rm {}
		standard.input -g g t -- convert - out/{.}.png
		sh.-c -g g t -- cat|wc
	EOF
	refuses 66 store mq-work -g g t -- true
	[[ ! -e store ]]
	assert_equal "$(mq-work --help | grep -c -- --timeout)" 1
}

@test "each message is run once, and each group runs them all" {
	seq 5 | mq-append t
	prints "1 2 3 4 5" mq-work -g g t -- sh -c 'cat; echo'
	drained t
	prints "1 2 3 4 5" mq-work -g other --flush sync t -- sh -c 'cat; echo'
}

@test "a body of any size arrives unaltered, and need not be read" {
	all_bytes >body.all
	for size in 0 4096 4097 65536 65537 3000000; do
		head -c "$size" /dev/urandom >"body.$size"
	done
	mq-append -w t body.*
	mq-append -j t <<<'{"body":null}'
	mq-work -g g t -- cat >out
	cat body.* | cmp - out
	prints "" mq-work -g deaf t -- true
}

@test "the environment tells of the message, and of no other" {
	mq-topic create t queues=2
	id=$(mq-append -p -q 1 -k key -t tag t <<<a)
	mq-append -q 1 t <<<b
	export MQ_KEY=old MQ_TAG=old MQ_ATTEMPT=old MQ_ID=old MQ_KEYS=kept
	mq-work -g g -m 1 t -- env | sort >out
	prints "MQ_ATTEMPT=1 MQ_GROUP=g MQ_ID=$id MQ_KEY=key MQ_KEYS=kept MQ_OFFSET=0 \
MQ_QUEUE=1 MQ_TAG=tag MQ_TOPIC=t" grep -E '^MQ_(A|G|I|K|O|Q|T)' out
	prints "1 none none" mq-work -g g t -- \
	    sh -c 'printf "%s\n" "$MQ_OFFSET" "${MQ_KEY-none}" "${MQ_TAG-none}"'
}

@test "a key that cannot be in the environment is left out, with one notice" {
	printf '{"body":"","key":"a\\u0000b","tag":"%s"}\n' x y | mq-append -j t
	says 0 'MQ_KEY left out.*NUL' mq-work -g g t -- \
	    sh -c 'echo "${MQ_KEY-none}$MQ_TAG"' >out
	prints "nonex noney" cat out
	long=$(printf '%065536d' 0)
	seq 2 | mq-append -k "$long" -t "$long" u
	prints "65536 65536" mq-work -g h u -- sh -c 'echo ${#MQ_KEY}'
	says 0 'left out.*too long' prlimit --stack=524288 mq-work -g i u -- \
	    sh -c 'echo "${MQ_KEY-none}$(cat)"' >out
	prints "none1 none2" cat out
}

@test "no shell sees a body, a key or an argument" {
	text='$(touch ran);`touch ran`|'\''"*>ran'
	mq-append -k "$text" t <<<"$text"
	run -0 mq-work -g g t -- perl -le 'print for <STDIN>, $ENV{MQ_KEY}, @ARGV' "$text"
	assert_output "$text"$'\n'"$text"$'\n'"$text"
	[[ ! -e ran ]]
}

@test "a command that cannot be started costs no attempt" {
	seq 2 | mq-append t
	touch plain
	echo 'touch ran' >bare
	echo '#!/no/such/shell' >orphan
	chmod +x bare orphan
	for way in -P2 --coprocess; do
		refuses 66 'run missing: No such file' mq-work -g g $way t -- missing
		refuses 77 'run ./plain: Permission' mq-work -g g $way t -- ./plain
		refuses 77 'run /: Permission' mq-work -g g $way t -- /
		refuses 66 'interpreter is missing' mq-work -g g $way t -- ./orphan
		PATH=$PATH:$PWD refuses 74 'must start with #!' mq-work -g g $way t -- bare
	done
	[[ ! -e ran ]]
	prints "1:1 2:1" attempts t
}

@test "a quoted command and {} are refused, unless the command knows {}" {
	mq-append t <<<a
	refuses 64 'leave out the quotes or put sh -c' mq-work -g g t -- 'echo hi'
	refuses 64 '\{\} is not replaced' mq-work -g g t -- sh -c 'echo "{}" >ran'
	prints a.png mq-work -g g t -- xargs -0 -I {} echo {}.png
	prints a mq-work -g h t -- sh -c 'xargs -I {} echo {}'
	prints "{}" mq-work -g i t -- perl -le 'sub x {} print "{}"'
	prints "{}" mq-work -g j t -- sh -c 'echo "$2"' - --data {}
}

@test "a typo behind a shell or an interpreter stops the work, and costs no attempt" {
	touch plain
	for count in 1 8; do
		rm -rf store
		seq $count | mq-append t
		for way in -P3 --ordered --coprocess; do
			work=(mq-work -g g --attempts 1 "$way" t --)
			run -66 "${work[@]}" sh -c 'ehco ok'
			assert_line --regexp '^mq-work: sh: exit status 127; the command seems broken'
			run -77 "${work[@]}" env ./plain
			run -66 "${work[@]}" perl missing.pl
		done
		run -69 "${work[@]}" perl -e 'syntax error ('
		run -65 "${work[@]}" perl -lne '$| = 1; print "got $_"; print "ok"'
		assert_output --regexp '^mq-work: perl: answered "got .", not ok, retry or dead; '
		prints "$(seq -f %g:1 $count | xargs)" attempts t
	done
}

@test "a job's failure counts though an argument looks like a missing script" {
	mq-append t <<<a
	mkdir elsewhere
	echo 'exit 3' >elsewhere/job.sh
	run -1 mq-work -g g --attempts 1 t -- env -C elsewhere sh job.sh
	assert_output --partial 'exit status 3; moved to g.dead'
	run -1 mq-work -g h --attempts 1 t -- sh elsewhere/job.sh output.js
	assert_output --partial 'exit status 3; moved to h.dead'
	run -66 mq-work -g i --attempts 1 t -- "$(command -v perl)" -w job.pl
}

@test "status 127 is an ordinary failure once another message shows that the command works" {
	printf '%s\n' 'exit 127' true 'exit 127' | mq-append t
	run -1 mq-work "${G[@]}" --attempts 1 t -- sh
	prints "0 2" letters '{header.mq-origin-offset}'
	drained t
}

@test "a job inherits no file of ours, and no ignored or blocked signal" {
	mq-append t <<<a
	env --default-signal mq-work -g g t -- \
	    sh -c 'ls -l /proc/self/fd; env --list-signal-handling true' >out 2>&1
	grep -q pipe: out
	run -1 grep -E '/store/|anon_inode|IGNORE|BLOCK' out
	prints "" env --ignore-signal=CHLD mq-work -g h t -- true
}

@test "a failure is retried after a wait that doubles, with a line for each" {
	mq-append t <<<a
	run -0 mq-work -g g --backoff 10ms t -- sh -c '[ "$MQ_ATTEMPT" = 4 ] || exit 3'
	assert_output - <<-'EOF'
		mq-work: t, queue 0, offset 0: attempt 1 of 5: exit status 3; again in 10ms
		mq-work: t, queue 0, offset 0: attempt 2 of 5: exit status 3; again in 20ms
		mq-work: t, queue 0, offset 0: attempt 3 of 5: exit status 3; again in 40ms
	EOF
	drained t
}

@test "by default a lease lasts 30 seconds, and the first retry waits one" {
	at_time '2030-01-01 10:00:00' mq-append t <<<a
	says 0 'attempt 1 of 5: .*again in 1s$' \
	    at_time '2030-01-01 10:00:00' mq-work -g g -m 1 t -- false
	mq-check --dump >frames
	grep -q ' leased=0+1 attempts=1 until=2030-01-01T10:00:30.000000Z' frames
	grep -q ' waiting=0+1 attempts=1 until=2030-01-01T10:00:01.[012]' frames
}

@test "messages that fail together are not retried together" {
	seq 20 | at_time '2030-01-01 10:00:00' mq-append t
	at_time '2030-01-01 10:00:00' mq-work -g g -m 20 --backoff 4s t -- false 2>err
	mq-check --dump | grep -o ' waiting=[^ ]* attempts=1 until=[^ ]*' | sed 's/.*=//' | sort -u >ends
	has_lines ends 10
	run -1 grep -v T10:00:04 ends
}

@test "dead letters outlast the store's retention, and mq-gc's options" {
	mq-topic defaults max-age=1h max-size=1
	mq-append t <<<a
	says 1 'moved to g.dead' mq-work -g g --attempts 1 t -- false
	at_time +3650d mq-gc
	at_time +3650d mq-gc --max-age 0 --max-size 1 --drop-unread
	holds t 0
	prints a letters '{body}'
}

@test "the wait stops doubling at its cap, and holds up no other message" {
	seq 2 | mq-append t
	says 0 'attempt 1 .*again in 0s' mq-work -g g -m 1 --backoff 0 t -- false
	says 0 'attempt 2 .*again in 10m' mq-work -g g -m 1 --backoff 6m t -- false
	prints 2 mq-work -g g --idle 10ms t -- sh -c 'cat; echo'
}

@test "after its last attempt a message is a dead letter, which can be redriven" {
	mq-append t <<<good
	id=$(mq-append -p -k key -t tag -H h=v t <<<bad)
	run -1 mq-work "${G[@]}" t -- sh -c '[ "$(cat)" = good ] || kill -9 $$'
	assert_equal "${#lines[@]}" 5
	assert_line -n 4 --partial 'attempt 5 of 5: killed by signal 9 (Killed); moved to g.dead'
	run -0 letters '{body} {key} {tag} {header.h} {header.mq-attempts} {header.mq-error}'
	assert_output 'bad key tag v 5 killed by signal 9 (Killed)'
	prints "t/0/1/$id" letters \
	    '{header.mq-origin-topic}/{header.mq-origin-queue}/{header.mq-origin-offset}/{header.mq-origin-id}'
	drained t
	mq-group redrive g
	prints bad:1 attempts t
}

@test "filters, globs and -m choose what is run" {
	mq-topic create a1 queues=2
	mq-append -q 0 -t x a1 <<<1
	mq-append -q 1 -t y -k k a1 <<<2
	mq-append -t z -H h=v a2 <<<3
	mq-append b <<<4
	show=(-- sh -c 'cat; echo')
	prints "1 3" mq-work -g tags -t x,z 'a*' "${show[@]}"
	prints 2 mq-work -g key -k k 'a*' b "${show[@]}"
	prints 3 mq-work -g header -H h=v 'a*' b "${show[@]}"
	prints 2 mq-work -g queue -q 1 a1 "${show[@]}"
	prints "" mq-work -g g -m 0 'a*' b "${show[@]}"
	mq-work -g g -m 3 -P 8 'a*' b "${show[@]}" >first
	mq-work -g g 'a*' b "${show[@]}" >rest
	assert_equal "$(wc -l <first) $(wc -l <rest)" "3 1"
}

@test "a glob does not feed a group its own dead letters" {
	mq-append t <<<a
	says 1 'moved to g.dead' mq-work -g g --attempts 1 '*' -- false
	drained '*'
	holds g.dead 1
}

@test "-P runs so many at once, and no more" {
	seq 4 | mq-append t
	spawn mq-work -g g -P 3 t -- "${GATED[@]}"
	eventually has_lines begun 3
	prints 4 mq-work -g g -m 1 t -- sh -c 'cat; echo'
	touch go
	ends_with 0 $!
	prints "1 2 3" sort begun
}

@test "several workers on one queue run each message once" {
	seq 150 | mq-append t
	answering 'print STDERR; print "ok"'
	spawn mq-work -g g -P 2 t -- sh -c 'echo "$(cat)"' >one
	first=$!
	spawn mq-work -g g t -- sh -c 'echo "$(cat)"' >two
	mq-work -g g -m 50 --coprocess t -- "${co[@]}" 2>three
	ends_with 0 "$first"
	ends_with 0 $!
	sort -n one two three | cmp - <(seq 150)
}

@test "-f waits for a store, a topic and messages, and dead letters do not fail it" {
	spawn mq-work -f -g g --attempts 1 t -- grep -v bad >out 2>err
	mq-append other <<<0
	mq-append t <<<1
	eventually has_lines out 1
	eventually is_waiting $!
	printf 'bad\n2\n' | mq-append t
	eventually has_lines out 2
	eventually is_waiting $!
	kill -HUP $!
	ends_with 0 $!
	prints "1 2" cat out
	prints bad letters '{body}'
	refuses 0 'waiting for topic t: the store none does not exist' mq-work -s none -g g --idle 1ms t -- false
}

@test "a timeout fails the attempt, and kills all of the job" {
	mq-append t <<<a
	# The leader exits 0 on SIGTERM; one child obeys it and one does not.
	spawn mq-work -g g --attempts 1 --timeout 500ms --kill-after 100ms t -- sh -c '
	    trap "" TERM; sleep 100 & echo $! >>pids
	    trap "touch asked; exit 0" TERM; sleep 100 & echo $! >>pids
	    wait' 2>err
	ends_with 1 $!
	eventually all_ended pids
	[[ -e asked ]]
	assert_equal "$(letters '{header.mq-error}')" 'timed out after 500ms'
}

@test "a job that obeys SIGTERM is not waited for until SIGKILL is due" {
	mq-append t <<<a
	says 1 'timed out after 50ms' mq-work -g g --attempts 1 --timeout 50ms \
	    --kill-after 1h t -- sleep 100
}

@test "renewal keeps a long job, which reads nothing, from other workers" {
	head -c 1000000 /dev/zero | mq-append -w t
	spawn mq-work -g g --lease 600ms --flush none t -- \
	    sh -c 'touch begun; until [ -e go ]; do sleep 0.02; done'
	eventually test -e begun
	prints "" mq-work -g g --idle 1s t -- echo stolen
	touch go
	ends_with 0 $!
	drained t
}

@test "a worker that has lost its lease says so, and ends the job" {
	mq-append t <<<a
	spawn mq-work -f -g g --lease 500ms t -- "${GATED[@]}" 2>err
	eventually test -s begun
	eventually freeze $!
	prints a:2 attempts t
	kill -CONT $!
	eventually all_ended pids
	kill $!
	ends_with 0 $!
	assert_regex "$(<err)" '^mq-work: t, queue 0, offset 0: the lease was lost[^:]*$'
}

@test "a job dies with its worker, and one that kills its workers ends dead" {
	mq-append t <<<a
	poison=(mq-work -g g --attempts 2 --lease 100ms t --
	    sh -c 'echo $$ >>pids; kill -9 $PPID; exec sleep 100')
	run -137 "${poison[@]}"
	run -137 "${poison[@]}"
	eventually all_ended pids
	says 1 '1 message .* g.dead' "${poison[@]}"
	prints a:2 letters '{body}:{header.mq-attempts}'
}

@test "a signal lets running jobs finish, renewing them, and starts no other" {
	seq 3 | mq-append t
	spawn mq-work -g g -P 2 --lease 600ms --flush none t -- "${GATED[@]}"
	eventually has_lines pids 2
	kill -INT $!
	prints 3 mq-work -g g --idle 800ms t -- sh -c 'cat; echo'
	touch go
	ends_with 0 $!
	drained t
}

@test "a second signal kills the jobs, and returns their messages" {
	seq 3 | mq-append t
	spawn mq-work -g g -P 2 t -- sh -c 'trap "" TERM; sleep 100 & echo $! >>pids; wait'
	eventually has_lines pids 2
	eventually insist $!
	ends_with 0 $!
	eventually all_ended pids
	prints "1:1 2:1 3:1" attempts t
}

@test "when the reader of the jobs' output goes, no message pays for it" {
	seq 2 | mq-append t
	spawn_piped mq-work -g g t -- sh -c 'until [ -e go ]; do sleep 0.02; done; echo'
	exec 8<&-
	touch go
	ends_with 141 $!
	prints "1:1 2:1" attempts t
}

@test "--ordered holds a queue for a failing message while the others go on" {
	mq-topic create t queues=2
	printf 'a1\na2\na3\n' | mq-append -q 0 t
	printf 'b1\nb2\nb3\n' | mq-append -q 1 t
	spawn mq-work -g g --ordered -P 4 --backoff 20ms --attempts 99 t -- \
	    sh -c 'b=$(cat); { [ "$b" != a1 ] || [ -e go ]; } && echo "$b"' >out 2>err
	eventually has_lines out 3
	eventually has_lines err 2
	touch go
	ends_with 0 $!
	prints "b1 b2 b3 a1 a2 a3" cat out
}

@test "--ordered goes on past a dead letter, and after a member is killed" {
	seq 4 | mq-append t
	spawn mq-work -g g --ordered --lease 300ms t -- "${GATED[@]}"
	first=$!
	eventually test -s begun
	spawn mq-work "${G[@]}" --ordered --attempts 2 -P 4 t -- \
	    sh -c 'b=$(cat); echo "$b:$MQ_ATTEMPT"; [ "$b" != 3 ]' >out 2>err
	kill -KILL "$first"
	ends_with 1 $!
	prints "1:2 2:1 3:1 3:2 4:1" cat out
}

@test "a group's running members must work in one way" {
	mq-append t <<<a
	spawn mq-tail -g g -f t >out
	eventually has_lines out 1
	refuses 78 group mq-work -g g t -- true
	spawn mq-work -g h -f t -- touch ran
	eventually test -e ran
	refuses 78 group mq-work -g h --ordered t -- true
	refuses 78 group mq-work -g h -t tag t -- true
}

@test "one coprocess gets every body in order, then the end of its input" {
	seq 30000 | mq-append t
	answering 'print STDERR; print "ok"; END { print STDERR "end" }'
	mq-work -g g --coprocess t -- "${co[@]}" 2>out
	{ seq 30000; echo end; } | cmp - out
	assert_equal "$(wc -l <pids)" 1
	drained t
}

@test "answers may be spelt loosely, and give the error" {
	printf '%s\n' OK $' ok \r' $'Dead\r' 'dead: no such user' $'retry  caf\xe9 ' RETRY |
	    mq-append t
	run -1 mq-work "${G[@]}" --attempts 2 --coprocess t -- cat
	letters '{header.mq-origin-offset} {header.mq-attempts} {header.mq-error}' | sort >out
	diff out - <<-'EOF'
		2 1 answered dead
		3 1 no such user
		4 2 caf\351
		5 2 answered retry
	EOF
}

@test "a body that holds the separator is dead, unless the form can carry it" {
	printf '{"body":%s}\n' '"a"' '"b\nc"' '"d\u0000e"' null | mq-append -j t
	answering 'print STDERR length; print "ok"'
	run -1 mq-work -g g --coprocess t -- "${co[@]}"
	assert_equal "$(grep -v mq-work <<<"$output" | xargs)" "1 3 0"
	assert_regex "$(letters '{header.mq-origin-offset} {header.mq-error}')" '^1 .*newline.*-j$'
	says 1 'offset 2: .*NUL.*-j' mq-work -g h --coprocess -0 t -- \
	    perl -0ne '$| = 1; open O, ">>out"; print O; print "ok\0"'
	printf 'a\0b\nc\0\0' | cmp - out
	head -c 2000000 /dev/zero | tr '\0' '\n' | mq-append -w t
	answering 'print STDERR; print "ok"'
	mq-work -g i --coprocess -j t -- "${co[@]}" 2>out
	prints "1:1 1:3 1:3 1:0 1:2000000" jq -r '"\(.attempt):\(.body | length)"' out
}

@test "pipes that fill in both directions are no deadlock" {
	perl -e 'print "x" x ($_ % 50 ? 1000 : 300000), "\n" for 1 .. 600' | mq-append t
	answering 'print "ok", " " x 4000'
	prints "" mq-work -g g --coprocess --window 500 -P 2 t -- "${co[@]}"
	assert_equal "$(wc -l <pids)" 2
	drained t
}

@test "a slow coprocess holds one message, and a signal lets it finish that" {
	seq 6 | mq-append t
	answering 'print STDERR; select undef, undef, undef, 0.06;
	    select undef, undef, undef, 0.02 until $. < 3 || -e "go"; print "ok"'
	spawn mq-work -g g --coprocess t -- "${co[@]}" 2>out
	eventually has_lines out 3
	prints "4 5" mq-work -g g -m 2 t -- sh -c 'cat; echo'
	kill $!
	touch go
	ends_with 0 $!
	prints 6:1 attempts t
}

# fails_on_500 PERL ERROR: only that message is charged for what the code does.
fails_on_500() {
	rm -rf store
	seq 1000 | mq-append t
	answering "if (\$_ == 500) { $1 } else { print STDERR; print 'ok' }"
	spawn mq-work "${G[@]}" --attempts 2 --flush none --coprocess "${@:3}" t -- "${co[@]}" 2>err
	ends_with 1 $!
	assert_equal "$(grep -c '^mq-work: t, queue 0, offset 499: ' err)" 2
	grep -v 'offset 499' err | sort -n | cmp - <(seq 1000 | grep -vx 500)
	assert_equal "$(letters '{body} {header.mq-error}')" "500 $2"
	eventually all_ended pids
}

@test "a coprocess that dies or talks nonsense is restarted, and one message pays" {
	fails_on_500 'exit 0' 'exit status 0'
	fails_on_500 'exit 0' 'exit status 0' --window 100
	fails_on_500 'kill 9, $$' 'killed by signal 9 (Killed)'
	fails_on_500 'print "okay"; sleep' 'answered "okay", not ok, retry or dead'
	fails_on_500 'printf "x" while 1' \
	    "answered \"$(printf 'x%.0s' {1..40})...\", not ok, retry or dead"
}

@test "a coprocess that hangs is restarted, and one message pays" {
	fails_on_500 sleep 'timed out after 500ms' --timeout 500ms
}

@test "a coprocess that closes its output has failed" {
	mq-append t <<<a
	says 1 'closed its output' mq-work -g g --attempts 1 --coprocess t -- \
	    sh -c 'exec sleep 100 >&-'
}

@test "a coprocess that dies idle is started again for the next message" {
	mq-append t <<<1
	spawn mq-work -f -g g --coprocess t -- \
	    sh -c 'echo $$ >>pids; read -r b; echo "$b" >>out; echo ok' 2>err
	eventually has_lines err 1
	eventually is_waiting $!
	assert_equal "$(wc -l <pids) $(<err)" '1 mq-work: sh: exit status 0'
	mq-append t <<<2
	eventually has_lines out 2
	prints "1 2" cat out
}

@test "an answer too many acknowledges nothing" {
	seq 2 | mq-append t
	answering 'print STDERR; print "ok\nok"'
	run -0 mq-work -g g --coprocess t -- "${co[@]}"
	line='mq-work: perl: answered "ok", when no answer was due'
	assert_output "1"$'\n'"$line"$'\n'"2"$'\n'"$line"
}

@test "a message that kills the worker takes no other to the dead letters" {
	seq 300 | mq-append t
	answering 'if ($_ == 200) { kill 9, getppid; sleep } print "ok"'
	poison=(mq-work -g g --attempts 2 --lease 300ms --coprocess t -- "${co[@]}")
	run -137 "${poison[@]}"
	run -137 "${poison[@]}"
	run -1 "${poison[@]}"
	prints 200 letters '{body}'
	drained t
}

@test "a coprocess that does not flush gets one notice, and its say at the end" {
	mq-append t <<<a
	spawn mq-work -g g --coprocess t -- sed 's/.*/ok/' 2>err
	eventually has_lines err 1
	kill $!
	ends_with 0 $!
	assert_regex "$(<err)" '^mq-work: sed has yet to answer[^:]* flush [^:]*$'
	drained t
}

@test "a coprocess is waited for at the end, but not past --timeout" {
	mq-append t <<<a
	says 0 'sh: exit status 4' mq-work -g g --coprocess t -- \
	    sh -c 'read -r _; echo ok; cat; exit 4'
	says 0 'sh: timed out after 500ms' mq-work -g h --coprocess --timeout 500ms t -- \
	    sh -c 'read -r _; echo ok; exec sleep 100'
}

@test "blank lines and a byte order mark are not answers" {
	seq 3 | mq-append t
	answering 'print "\xef\xbb\xbf" x ($. == 1), "\r\n", $_ == 2 ? "dead" : "OK\r", "\n "'
	says 1 'offset 1: .*answered dead' mq-work -g g --coprocess t -- "${co[@]}"
	assert_equal "$(wc -l <pids)" 1
	drained t
}

@test "an answer to a message that was not read acknowledges nothing" {
	seq 2 | mq-append t
	refuses 65 'when no answer was due' mq-work -g g --coprocess t -- \
	    sh -c 'echo ok; exec sleep 100'
	prints "1:1 2:1" attempts t
}

@test "a coprocess that exits between messages costs none an attempt" {
	seq 20 | mq-append t
	mq-work -g g --attempts 1 --coprocess t -- sh -c 'read -r b; echo "$b" >>out; echo ok' 2>err
	seq 20 | cmp - out
}

@test "an asynchronous Node coprocess has only its failures made dead" {
	cat >worker.js <<-'EOF'
		const json = process.argv[2] == "json";
		require("readline").createInterface({input: process.stdin}).on("line", line => {
			const job = json ? JSON.parse(line) : {body: line}, n = Number(job.body);
			const result = n % 10 ? "ok" : "dead";
			setTimeout(() => console.log(json ? JSON.stringify({id: job.id, result}) : result), n * 7 % 3);
		});
	EOF
	seq 200 | mq-append t
	run -1 mq-work -g g --coprocess t -- node worker.js
	letters '{body}' | cmp - <(seq 10 10 200)
	run -1 mq-work -g h --coprocess -j --window 32 t -- node worker.js json
	mq-tail h.dead | sort -n | cmp - <(seq 10 10 200)
}

@test "a window is filled at once and never passed, and answers by id come in any order" {
	seq 12 | mq-append t
	run -1 mq-work -g g --attempts 1 --coprocess -j --window 4 t -- python3 -c '
import json, os
answers = {"2": {"result": "ERROR"}, "3": {"result": "retry", "error": "busy \u00e9"},
           "5": {"error": {"errno": "E"}}, "8": {"result": "dead", "error": "x" * 9000}}
text = b""
while more := os.read(0, 99999):
    text += more
    if text.count(b"\n") >= 4:
        jobs, text = [json.loads(line) for line in text.splitlines()], b""
        assert len(jobs) == 4
        for job in reversed(jobs):
            answer = answers.get(job["body"], {"result": "ok", "error": None})
            print(json.dumps({"id": job["id"], **answer}), end="\r\n", flush=True)'
	letters '{body} {header.mq-error}' | cut -c -24 | sort | diff - <(
		printf '%s\n' '2 answered retry' '3 busy é' '5 {"errno":"E"}' "8 $(printf 'x%.0s' {1..22})"
	)
	drained t
}

# by_id PERL: as answering, for -j; $n is the body, and ok() answers for it.
by_id() {
	answering '($n) = /"body":"(\d+)"/; ($id) = /"id":"(\w+)"/;
	    sub ok { print qq({"id":"$id","result":"ok"}) }'"$1"
}

@test "an answer with an unknown id, or none, acknowledges nothing" {
	seq 2 | mq-append t
	for answer in '{"id":"@{[ 0 x length $id ]}","result":"ok"}' '{"result":"ok"}' '{"id":"$id"}' \
	    '{"id":"$id","result":"ok","error":"but"}' '{"id":"$id","result":true}' '{"id":"$id",'; do
		by_id "print qq($answer)"
		refuses 65 'answered "\{' mq-work -g g --coprocess -j t -- "${co[@]}"
	done
	refuses 65 'needs -j' mq-work -g g --coprocess t -- "${co[@]}"
	prints "1:1 2:1" attempts t
}

@test "no damaged answer acknowledges a message" {
	seq 60 | mq-append t
	by_id 'srand $n; $answer = qq({"id":"$id","result":"ok"});
	    substr($answer, rand length $answer, 1) = substr q(\"{[,:z), rand 7, 1 if $n % 2 == 0;
	    print STDERR $n if $answer ne qq({"id":"$id","result":"ok"}); print $answer'
	run -1 --separate-stderr mq-work -g g --attempts 1 --coprocess -j t -- "${co[@]}"
	# shellcheck disable=SC2154 # run sets it
	letters '{body}' | diff - <(grep -v mq-work <<<"$stderr")
}

@test "when a coprocess that answers by id dies, only the message that kills it pays" {
	seq 40 | mq-append t
	by_id 'exit 3 if $n == 25; ok() unless $n == 20 && !-e "held" && open H, ">held"'
	run -1 mq-work -g g --attempts 1 --coprocess -j --window 16 t -- "${co[@]}"
	prints 25 letters '{body}'
	drained t
}

@test "answers to other messages do not put off a timeout" {
	mq-append t <<<1
	by_id 'ok() if $n != 1'
	spawn mq-work -f -g g --attempts 1 --timeout 500ms --flush none --coprocess -j --window 2 t -- \
	    "${co[@]}" 2>err
	eventually sh -c 'echo 2 | mq-append t; grep -q "offset 0: .*timed out" err'
}

@test "quick messages do not wait behind a slow one, here or for another member" {
	seq 4000 | mq-append t
	answering 'select undef, undef, undef, 0.02 until $_ != 2000 || -e "go"; print STDERR; print "ok"'
	spawn mq-work -g g -P 2 --coprocess t -- "${co[@]}" 2>out
	eventually has_lines out 3999
	spawn mq-work -g h --lease 1h --coprocess t -- "${co[@]}" 2>one
	eventually has_lines one 1999
	spawn mq-work -g h --coprocess t -- "${co[@]}" 2>two
	eventually has_lines two 2000
}
