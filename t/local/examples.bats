# Each of examples/ does what it says.  read-store has a suite of its own.

load ../helpers

examples=$(realpath "$BATS_TEST_DIRNAME/../../examples")

# cron_runs PROGRAM: run that line of the crontab, as cron would.
cron_runs() {
	local line

	line=$(sed -nE 's/^([0-9*][^ ]* ){5}//p' "$examples/crontab" | grep -- "$1")
	[[ $line != *%* ]] || fail "cron would cut this line: $line" || return
	sh -c "$line"
}

@test "the demo loses nothing" {
	run -0 "$examples/demo"
	assert_output --partial '100 jobs: 0 lost'
}

@test "ship-logs keeps lines until they are forwarded, and no longer" {
	run -0 "$examples/ship-logs"
	assert_output - <<-'END'
		the link is down
		spooled: 3
		spooled: 0
		central: 3, with these errors:
		web1: ERROR disk is slow
	END
}

@test "trace-order finds one key in three formats" {
	run -0 "$examples/trace-order"
	assert_output - <<-'END'
		The story of A-17, oldest first:
		shop: {"order":{"id":"A-17"},"item":"kettle"}
		payments: paid,A-17,30.00
		warehouse: sent order A-17 by post
		Why A-18 was not sent:
		declined,A-18,12.00
	END
}

@test "replay does again just what the bad release did" {
	run -0 "$examples/replay"
	assert_equal "$(grep bills <<<"$output")" "$(printf 'v%s bills %s for %s\n' \
	    1 ann 10 1 bob 20 2 cat 0 2 dan 0 3 cat 30 3 dan 40)"
}

@test "webhook-buffer stores a repeated delivery once" {
	run -0 --separate-stderr "$examples/webhook-buffer"
	assert_output - <<-'END'
		delivered 3, stored 2
		push: {"ref":"main"}
		release: {"tag":"v2"}
	END
}

@test "sensors reads devices with a pipeline, and sends one a command" {
	run -0 --separate-stderr "$examples/sensors"
	assert_output - <<-'END'
		readings:
		farm/barn/temp 21
		farm/coop/temp 34
		farm/barn/temp 22
		the coop wakes up to:
		commands/coop/fan on
	END
}

@test "stomp-worker answers the good jobs, and gives up on the bad one" {
	run -0 --separate-stderr "$examples/stomp-worker"
	assert_output - <<-'END'
		square: 9
		square: 25
		dead: four
	END
}

@test "push-delivery retries, and keeps what is never taken" {
	run -0 --separate-stderr "$examples/push-delivery"
	assert_output - <<-'END'
		some were not taken
		o-1 paid on attempt 2
		o-2 paid on attempt 2
		dead: malformed, after 3 attempts
	END
}

@test "the alert rules fire when they should" {
	promtool test rules "$examples/prometheus/alerts.test.yml"
}

@test "job-queue retries, gives up and redrives" {
	run -0 --separate-stderr "$examples/job-queue"
	assert_equal "$(head -n 2 <<<"$output" | sort)" \
	    $'mailed ann@home on attempt 1\nmailed bob@busy on attempt 2'
	diff - <(tail -n +3 <<<"$output") <<-'END'
		some jobs are dead:
		cat@down: exit status 69, 3 times
		redriven: 1
		mailed cat@down on attempt 1
		still dead: 0
	END
}

@test "outbox announces just the orders that were saved" {
	run -0 "$examples/outbox"
	assert_output - <<-'END'
		announced before the check-back: kettle
		too late for the teapot
		announced: kettle,cook's knife
		saved: kettle,cook's knife
	END
}

@test "outbox's check-back takes a name as data, and leaves others' alone" {
	export SHOP_DB=shop.db
	sqlite3 shop.db 'CREATE TABLE outcomes (name TEXT PRIMARY KEY, outcome TEXT)'
	mq-append --txn "order-');--" t <<<ours
	mq-append --txn other t <<<theirs
	mq-txn resolve 'order-*' -- "$examples/outbox" check-back
	prints "order-');--|abort" sqlite3 shop.db 'SELECT * FROM outcomes'
	assert_equal "$(mq-txn list -j | jq -r .transaction)" other
}

@test "sql-sink has a row for each message, whatever it says or however often it comes" {
	run -0 "$examples/sql-sink"
	assert_output - <<-'END'
		crashed with 3 rows
		to come again: 3
		first
		first
		'); DROP TABLE comments; --
		last
	END
}

@test "fan-out gives each group its own view, and keeps messages for the slowest" {
	run -0 --separate-stderr "$examples/fan-out"
	assert_output - <<-'END'
		billing: paid ann
		mail gave up on: joined bob
		kept for audit: 3
		audit: joined ann
		audit: paid ann
		audit: joined bob
		kept: 0
	END
}

@test "jq-stage stores each result once, though it is killed" {
	run -0 --separate-stderr "$examples/jq-stage"
	assert_output - <<-'END'
		killed with 1 stored
		{"order":1,"total":20}
		{"order":3,"total":25}
		{"order":4,"total":15}
	END
}

@test "the crontab expires, packs and indexes quietly, and reports lag" {
	mq-topic defaults max-age=7d
	at_time '2020-01-01 00:00:00' mq-append old <<<expired
	at_time '2020-01-01 00:00:00' mq-topic create kept max-age=forever
	at_time '2020-01-01 00:00:00' mq-append -k key kept <<<packed
	prints '' cron_runs mq-gc
	prints '' mq-tail old
	assert [ -e store/commitlog/00000000000000000000.zst ]
	prints '' cron_runs mq-index
	assert [ -d store/index ]
	prints packed mq-query -k key

	seq 10001 | mq-append jobs
	prints 1 mq-tail -g slow -m 1 jobs
	prints '' cron_runs mq-stat
	mq-append jobs <<<more
	says 1 'slow.* 10001' cron_runs mq-stat
}

@test "a restored backup has the messages, ids, settings and cursors" {
	mq-topic create t queues=2 max-age=forever
	seq 50 | mq-append -K 1 t
	mq-gc --pack-after 0
	seq 51 100 | mq-append -K 1 t
	mq-tail -g g -m 30 t >/dev/null
	prints '' "$examples/backup" store copy
	prints 'checkpoint commitlog format whole' ls copy
	prints '' "$examples/restore" copy new
	for command in 'mq-tail -j t' 'mq-tail -g g t' 'mq-topic show t' 'mq-query -k 7'; do
		$command >expected
		$command -s new | cmp - expected
	done
}

@test "a replica's backup is restored as a replica, which can follow or be promoted" {
	seq 3 | mq-append t
	mq-gc --pack-after 0
	mq-replicate store replica
	prints '' "$examples/backup" replica copy
	prints '' "$examples/restore" copy new
	refuses 75 'is a replica' mq-append -s new t <<<x
	mq-append t <<<4
	prints '' mq-replicate store new
	prints '' "$examples/restore" copy other
	mq-replicate --promote other
	mq-append -s other t <<<5
	prints '1 2 3 4' mq-tail -s new t
	prints '1 2 3 5' mq-tail -s other t
}

@test "backup and restore overwrite nothing, and refuse what is no store" {
	mq-append t <<<x
	mkdir taken
	run -1 "$examples/backup" store taken
	run -1 "$examples/backup" taken copy
	"$examples/backup" store copy
	run -1 "$examples/restore" copy taken
	prints '' ls taken
	rm copy/format
	run ! "$examples/restore" copy new
}

@test "mq-gc packs nothing while a backup is copying" {
	seq 1000 | mq-append t
	# Stop the backup once it has the lock and has made its directory.
	spawn PYTHONDONTWRITEBYTECODE=1 strace -o /dev/null -e inject=?mkdir,mkdirat:signal=STOP:when=1 \
	    "$examples/backup" store copy
	tracer=$!
	eventually test -d copy
	backup=$(pgrep -P "$tracer")
	track "$backup"
	says 0 'left for the next run' mq-gc --max-age 0
	assert [ ! -e store/commitlog/00000000000000000000.zst ]
	kill -CONT "$backup"
	ends_with 0 "$tracer"
	prints '' mq-gc
}

# mq-gc drops the junk between the numbers, so segments are sealed, packed and
# merged all the time.  Only the last hundred numbers may be unflushed.
@test "backups are whole beside writers, a consumer and mq-gc" {
	mq-topic defaults segment-size=4k
	mq-topic create t max-age=forever
	mq-topic create junk max-age=0
	seq 100 | mq-append t
	cat >repeat <<-'END'
		for round in $(seq 2000); do
			[ -e stop ] && break
			eval "$1" || exit
		done
	END
	loops=()
	# shellcheck disable=SC2016 # the loop expands it
	for work in 'seq $((round * 100 + 1)) $((round * 100 + 100)) | mq-append --flush sync t' \
	    'seq 1500 | mq-append junk' 'mq-tail -g g -m 10 t' 'mq-gc -v'; do
		spawn sh repeat "$work" >>log 2>&1
		loops+=($!)
	done
	for n in 1 2 3 4; do
		: >log
		eventually grep -q 'mq-gc: packed' log
		flushed[n]=$(($(mq-tail -n 1 t) - 100))
		"$examples/backup" store "copy$n"
	done
	touch stop
	for loop in "${loops[@]}"; do
		ends_with 0 "$loop"
	done
	mq-tail -j t >all
	for n in 1 2 3 4; do
		"$examples/restore" "copy$n" "new$n"
		mq-tail -s "new$n" -j t >restored
		has_lines restored "${flushed[n]}"
		cmp -n "$(stat -c %s restored)" restored all
	done
}
