#!/usr/bin/env bats
# mq-stat: the figures, their three forms, --max-lag and --watch.

load ../helpers

teardown() {
	end_started
	chmod -R u+w "$BATS_TEST_TMPDIR"
}

# rows TYPE FIELDS ARGUMENT...: those members of each row, joined by colons.
rows() (
	set -o pipefail
	mq-stat -j "${@:3}" |
	    jq -r "select(.type == \"$1\") | [$2] | map(tostring) | join(\":\")"
)

# Without its capabilities, root too obeys the modes of its own files.
unprivileged() {
	if ((EUID == 0)); then
		setpriv --bounding-set=-all --inh-caps=-all "$@"
	else
		"$@"
	fi
}

# watch_in ROWS COLUMNS ARGUMENT...: watch on a terminal, whose output goes to
# "screen" and whose keyboard is descriptor 7.
watch_in() {
	spawn_fed env TERM=xterm LC_ALL=C.UTF-8 SHELL=/bin/bash script -qfec \
	    "stty rows $1 cols $2; stty -g >modes; trap : INT
	    mq-stat --interval 20ms ${*:3}; echo \$? >status; stty -g >>modes" \
	    /dev/null >screen
	eventually grep -q TOPIC screen
}

# The rows that have been drawn, each on a line.
drawn() {
	sed -E 's/\x1b\[[0-9]+H/\n/g; s/\x1b\[[?0-9]*[a-zA-Z]//g' screen
}

shows() {
	drawn | grep -E "$1" >/dev/null
}

# ends_restored STATUS
ends_restored() {
	ends_with 0 $!
	assert_equal "$(<status)" "$1"
	assert_equal "$(uniq modes | wc -l)" 1
	[[ $(tail -c 30 screen) == *$'\e[?25h\e[?1049l'* ]]
}

@test "a topic's figures add up its queues" {
	mq-topic create empty
	mq-topic create t queues=3
	seq 5 | at_time '2026-01-01 10:00:00' mq-append -q 2 t
	seq 60 | at_time '2026-01-01 10:04:30' mq-append -q 0 t
	seq 30 | at_time '2026-01-01 10:04:45' mq-append -q 2 t
	run -0 at_time '2026-01-01 10:05:00' mq-stat
	assert_line -n 0 --regexp '^TOPIC +QUEUES +MESSAGES +BYTES +RATE +OLDEST +NEWEST +DELAYED$'
	assert_line -n 1 --regexp '^empty +1 +0 +0 +0 +- +- +0$'
	assert_line -n 2 --regexp '^t +3 +95 +[0-9]+ +1.5 +2026-01-01T10:00:00Z +2026-01-01T10:04:45Z +0$'
	prints "null 2026-01-01T10:00:00.000000Z" rows topic .oldest
}

@test "delayed messages, leases, retries and dead letters are in every form" {
	seq 6 | mq-append t
	mq-append u <<<x
	seq 4 | mq-append --delay 1h t
	mq-tail -g g --lease 1h --attempts 1 -m 1 -F '{receipt}\n' t | says 0 dead mq-ack --nack
	mq-tail -g g --lease 1h -m 2 -F '{receipt}\n' t | mq-ack --nack --delay 1h
	mq-tail -g g --lease 1h -F '{receipt}\n' t u >receipts
	prints "g.dead:1:0 t:6:4 u:1:0" rows topic '.topic, .messages, .delayed'
	prints "t:3:2:1 u:1:0:1" rows group '.topic, .leases, .retries, .dead'
	mq-stat | grep -E '^g +t +5 +[^ ]+ +0 +3 +2 +1$'
	mq-stat --prometheus >mq.prom
	grep -Fx 'mq_topic_delayed_messages{topic="t"} 4' mq.prom
	grep -Fx 'mq_group_leases{group="g",topic="t"} 3' mq.prom
	grep -Fx 'mq_group_retries{group="g",topic="t"} 2' mq.prom
	prints 'mq_group_dead_letters{group="g"} 1' grep ^mq_group_dead mq.prom
	watch_in 24 80
	eventually shows 'IN/S +DELAYED +TREND'
	eventually shows '^g +t +0 +0 +5 +[^ ]+ +3 +2 +1 .*█'
	printf q >&7
	ends_restored 0
}

@test "the store's size is what du says" {
	seq 100000 | mq-append t
	prints "$(du -sB1 store | cut -f 1):true" rows store '.bytes, .free_bytes > 0'
}

@test "what has expired is not counted, even after a rebuild" {
	seq 1000 | at_time '2020-01-01 00:00:00' mq-append t
	mq-tail -g g -m 1 t
	seq 3 | mq-append t
	seq 3 | mq-append u
	mq-gc --drop-unread
	for _ in before after; do
		prints "3:$(rows topic .bytes u):false" \
		    rows topic '.messages, .bytes, .oldest < "2021"' t
		prints 3 rows group .lag
		mq-index --rebuild
	done
	mq-stat --prometheus | grep -Fx 'mq_topic_appended_total{topic="t"} 1003'
}

@test "names and globs narrow the topics and the groups" {
	for topic in a1 aé b; do
		mq-append $topic <<<x
	done
	mq-tail -g g -m 0 '*'
	LC_ALL=C prints "a1 aé" rows topic .topic 'a?' a1
	prints g:b rows group '.group, .topic' b
	refuses 66 'topic c: no such' mq-stat b c
	refuses 66 'no such topic' mq-stat 'c*'
	refuses 64 'bad topic name' mq-stat ..
}

@test "any name passes promtool, and leaves the table aligned" {
	mq-topic defaults flush=none
	mq-stat --prometheus | promtool check metrics
	for name in 'a"b' "c\\" 'd\n{x}' 日本語 $'e\xcc\x81'; do
		mq-append "$name" <<<x
		mq-tail -g "$name" -m 0 "$name"
	done
	mq-topic create empty
	mq-stat --prometheus >mq.prom
	promtool check metrics <mq.prom
	grep -Fx 'mq_group_lag_messages{group="a\"b",topic="a\"b"} 1' mq.prom
	grep -Fx 'mq_topic_messages{topic="c\\"} 1' mq.prom
	assert_equal "$(cut -d ' ' -f 1 mq.prom | grep -v '^#' | sort | uniq -d)" ""
	mq-group list | while IFS= read -r line; do
		LC_ALL=C.UTF-8 wc -L <<<"$line"
	done | uniq >widths
	assert_equal "$(wc -l <widths)" 1
}

@test "a store's path cannot garble the output" {
	mq-append -s $'odd\n\xff' t <<<x
	prints 'odd\n\377' rows store .store -s $'odd\n\xff'
}

@test "--max-lag names each group past it, in messages or in time" {
	seq 5 | at_time '2026-01-01 10:00:00' mq-append t
	mq-tail -g slow -m 0 t
	mq-tail -g fair -m 3 t
	mq-tail -g fast t
	mq-stat --max-lag 5
	says 1 'group slow is 5 messages .* topic t$' mq-stat --max-lag 4 >out
	grep -q '^fast ' out
	run -1 --separate-stderr mq-stat -j --max-lag 0
	# shellcheck disable=SC2154 # run sets it
	assert_equal "${#stderr_lines[@]}" 2
	run -0 at_time '2026-01-01 10:05:00' mq-stat --max-lag 5m
	run -1 at_time '2026-01-01 10:05:01' mq-stat --max-lag 5m --max-lag 100
	assert_line --partial 'fair is 2 messages and 5m01s behind'
}

@test "bad options are refused" {
	refuses 66 store mq-stat
	for limit in '' -1 1.5 10k soon; do
		refuses 64 max-lag mq-stat --max-lag "$limit"
	done
	refuses 64 'at least' mq-stat --interval 0
	refuses 64 'only one' mq-stat -j --prometheus
}

@test "a user who may only read sees it all, but moves nothing" {
	seq 3 | mq-append t
	mq-tail -g idle -m 1 t
	spawn mq-tail -g busy -f t >/dev/null
	eventually lags busy t 0
	eventually is_waiting $!
	chmod -R a-w store
	run -0 unprivileged mq-stat
	assert_line --regexp '^busy +t +0 +0s +1 +0 +0 +0$'
	assert_line --regexp '^idle +t +2 +[^ ]+ +0 +0 +0 +0$'
	unprivileged mq-group show busy | grep ' yes '
	unprivileged mq-group seek -n idle t latest
	refuses 77 denied unprivileged mq-group seek idle t latest
	refuses 77 denied unprivileged mq-group delete idle
}

@test "a lost consume queue changes no figure" {
	seq 3 | mq-append t
	rows topic '.messages, .bytes, .oldest' >before
	rm -r store/queues
	rows topic '.messages, .bytes, .oldest' | cmp - before
}

@test "--watch into a file repeats, and outlives its topic" {
	mq-append t <<<a
	spawn mq-stat -j --watch --interval 20ms t >out
	eventually grep -q '"messages":1,' out
	mq-topic delete t
	eventually has_lines out $(($(wc -l <out) + 5))
	seq 2 | mq-append t
	eventually grep -q '"messages":2,' out
	kill -TERM $!
	ends_with 143 $!
	jq -e .type out
}

@test "--watch on a terminal follows the store, and restores it on ^C" {
	mq-append t <<<a
	mq-tail -g g t
	watch_in 24 80 --max-lag 5
	seq 10 | mq-append t
	eventually shows '^t +1 +11 .*█'
	eventually shows '^! g +t +0 +0 +10 '
	printf '\003' >&7
	ends_restored 130
}

@test "--watch fits a small window, shows who is behind, and quits on q" {
	for topic in {a..h} "$(printf 'z%.0s' {1..200})"; do
		mq-topic create "$topic"
	done
	mq-append "$topic" <<<x
	mq-tail -g g -m 0 '*'
	watch_in 11 60
	eventually shows '^g +z+… +0 +0 +1 '
	eventually shows '^\(7 more\)'
	printf q >&7
	ends_restored 0
	(($(drawn | LC_ALL=C.UTF-8 wc -L) <= 60))
	run -1 grep -F $'\e[12H' screen
}

@test "a lone store has a role in JSON and Prometheus, and no more tables" {
	mq-append t <<<x
	prints primary:1:0:true:null rows store '.role, .epoch, .term, .position > 0, .primary'
	prints '' rows replica .replica
	run -0 mq-stat
	refute_line --regexp '^(ROLE|REPLICA) '
	run -0 mq-stat --prometheus
	assert_line 'mq_store_role{role="primary"} 1'
	assert_line 'mq_store_role{role="replica"} 0'
	assert_line 'mq_store_epoch 1'
	assert_line 'mq_store_term 0'
}

@test "each replica's lag is in every form, and fails no --max-lag" {
	mq-append t <<<x
	mq-replicate --name 'a"\é' "$MQ_STORE" idle
	held=$(rows store .position)
	at_time '2040-01-01 10:00:00' mq-append t <<<y
	lag=$(($(rows store .position) - held))
	spawn mq-replicate -f --name live "$MQ_STORE" live
	eventually prints "a\"\\é:false:$lag live:true:0" \
	    rows replica '.replica, .attached, .lag_bytes' 2>/dev/null
	run -0 at_time '2040-01-01 10:05:00' mq-stat --max-lag 0 --max-lag 1s
	assert_line --regexp "^a...+ +no +$lag +5m00s$"
	assert_line --regexp '^live +yes +0 +0s$'
	assert_line --regexp "^primary +1 +0 +$((held + lag)) +-$"
	assert_regex "${lines[-2]}" '^STORE +BYTES +FREE +TIME$'
	at_time '2040-01-01 10:05:00' mq-stat -j | jq -se '
	    map(select(.type == "replica").lag_seconds) == [300, 0] and last.type == "store"'
	at_time '2040-01-01 10:05:00' mq-stat --prometheus >mq.prom
	promtool check metrics <mq.prom
	grep -Fx 'mq_replica_attached{replica="live"} 1' mq.prom
	grep -Fx 'mq_replica_lag_bytes{replica="a\"\\é"} '"$lag" mq.prom
	grep -Fx 'mq_replica_lag_seconds{replica="a\"\\é"} 300.000' mq.prom
}

@test "a replica names its primary, whatever the path, until it is promoted" {
	mq-append -s first t <<<x
	mq-replicate --primary $'/odd"\xff' first "$MQ_STORE"
	prints 'replica:0:/odd"\377' rows store '.role, .term, .primary'
	mq-stat | grep -E '^replica +1 +0 +[0-9]+ +/odd"\\377$'
	mq-stat --prometheus >mq.prom
	promtool check metrics <mq.prom
	grep -Fx 'mq_store_role{role="replica"} 1' mq.prom
	grep -Fx 'mq_store_primary_info{primary="/odd\"\\377"} 1' mq.prom
	watch_in 24 80
	eventually shows '^epoch 1, term 0, replica of /odd'
	mq-replicate --promote
	eventually shows '^epoch 2, term 1, primary$'
	printf q >&7
	ends_restored 0
	prints primary:2:1:null rows store '.role, .epoch, .term, .primary'
	mq-stat | grep -E '^primary +2 +1 '
}

@test "--watch shows the replicas furthest behind, and leaves room for the rest" {
	mq-append t <<<x
	mq-replicate --name "$(printf 'z%.0s' {1..200})" "$MQ_STORE" slow
	mq-tail -g g t
	for name in a b c d; do
		mq-replicate --name $name "$MQ_STORE" $name
	done
	watch_in 14 60
	eventually shows '^z+… +no +[1-9][0-9]* +[0-9.]+m?s$'
	eventually shows '^\(3 more\)'
	eventually shows '^g +t '
	printf q >&7
	ends_restored 0
	run -1 grep -F $'\e[15H' screen
}

@test "a server that cannot describe the store still gives the other figures" {
	mq-append t <<<x
	# Request 48 becomes one that no server knows.
	cat >older <<-'END'
		$| = 1;
		while (read(STDIN, $head, 5) == 5) {
			($size, $type) = unpack "VC", $head;
			read STDIN, $fields, $size - 1;
			print pack("VC", $size, $type == 48 ? 127 : $type), $fields;
		}
	END
	MQ_STORE='exec:perl older | mq-serve --stdio -s store'
	refuses 78 upgrade mq-replicate "$MQ_STORE" copy
	prints t:1 rows topic '.topic, .messages'
	prints null:true rows store '.role, .bytes > 0'
	run -0 mq-stat --prometheus
	assert_line 'mq_topic_messages{topic="t"} 1'
	refute_output --partial mq_store_role
	watch_in 24 80
	printf q >&7
	ends_restored 0
}
