#!/usr/bin/env bats
# Timers, transactions, leases and pipes under kills, power cuts, a full disk
# and damage.

load helpers

# long_ago COMMAND...: a delay or a lease that it starts has run out by now.
long_ago() {
	at_time '2001-01-01 00:00:00' "$@"
}

# lease GROUP TOPIC OPTION...: print "BODY RECEIPT" for each message taken.
lease() {
	mq-tail -g "$1" --lease 1h -F '{body} {receipt}\n' "${@:3}" "$2"
}

# settle FILE PATTERN OPTION...: acknowledge those whose bodies match.
settle() {
	sed -nE "s/^($2) //p" "$1" | mq-ack "${@:3}"
}

# offers WORDS GROUP TOPIC: just these can be leased now, and so they are.
offers() {
	lease "$2" "$3" >offered &&
	    assert_equal "$(cut -d ' ' -f 1 offered | xargs)" "$1"
}

# Kills

# A kill needs no disk, and without one the syncs take no time.
in_memory() {
	((EUID == 0)) || return 0
	mount_tmpfs memory 64m && cd memory && use_store store
}

keep_pristine() {
	mv store pristine
}

# A copy has to be recovered, which is not what these kills are after.
restore() {
	cp -a pristine store
	mq-index
}

# Half the time the log is replayed, which keeps a unit that was written whole.
forget_by_turns() {
	((turn ^= 1)) || forget
}

verify_released() {
	forget_by_turns
	mq-tail t | cmp - lines
	assert_equal "$(mq-stat -j | jq -s 'map(.delayed // 0) | add')" 1
	assert_clean
}

@test "a kill while 10,000 delayed messages are released" {
	in_memory
	seq 10000 >lines
	long_ago mq-append --delay 1h --batch 4 --flush none t lines
	mq-append --delay 1h t <<<early
	keep_pristine
	kill_at_each restore verify_released mq-tail t
	(($(frames work | wc -l) > 1))
}

verify_committed() {
	forget_by_turns
	mq-tail a b c | sort -n >found
	[[ ! -s found ]] || cmp found lines
	# It is open exactly if it is absent.
	assert_equal "$(mq-txn list -j | wc -l)" $((!$(wc -l <found)))
	mq-txn commit x
	mq-tail a b c | sort -n | cmp - lines
	assert_clean
}

@test "a kill leaves a commit to several topics whole or absent" {
	in_memory
	seq 30000 >lines
	mq-topic create b queues=2
	seq 10000 | mq-append --txn x a
	seq 10001 29990 | mq-append --txn x b
	seq 29991 30000 | long_ago mq-append --txn x --delay 1h c
	keep_pristine
	kill_at_each restore verify_committed mq-txn commit x
}

# More output than is kept in memory.
INFLATE=(xargs -I N cat lines.N)

verify_piped() {
	forget_by_turns
	mq-pipe -g g --batch 1 --flush none from to -- "${INFLATE[@]}"
	mq-tail to | cmp - <(cat lines.1 lines.2)
	assert_clean
}

@test "a kill in a pipe's step, with large output" {
	in_memory
	# Each is longer than a read, so the pipe's timing cannot change the frames.
	seq -f %0420000.0f 3 >lines.1
	wide 1 1 >lines.2
	seq 2 | mq-append from
	keep_pristine
	kill_at_each restore verify_piped \
	    mq-pipe -g g --batch 1 from to -- "${INFLATE[@]}"
}

# Each of the three is either leased or a dead letter, and is redriven once.
verify_buried() {
	local dead

	forget_by_turns
	dead=$(mq-tail g.dead 2>errors) || (($? == 66))
	if [[ $dead ]]; then
		run -65 mq-ack --nack "${receipts[@]}"
	else
		mq-ack --nack "${receipts[@]}" 2>errors
	fi
	assert_holds g.dead 1 2 3
	lags g t 0
	assert_clean
}

@test "a kill during a burial" {
	in_memory
	seq 3 | mq-append t
	mapfile -t receipts < <(lease g t --attempts 1 | cut -d ' ' -f 2)
	keep_pristine
	kill_at_each restore verify_buried mq-ack --nack "${receipts[@]}"
}

verify_buried_by_take() {
	forget_by_turns
	mq-tail -g g --lease 1h --attempts 1 t >found 2>errors
	[[ ! -s found ]]
	assert_holds g.dead 1 2 3
	assert_clean
}

@test "a kill while messages whose last lease ran out are buried" {
	in_memory
	seq 3 | mq-append t
	long_ago mq-tail -g g --lease 1h --attempts 1 t >/dev/null
	keep_pristine
	kill_at_each restore verify_buried_by_take \
	    mq-tail -g g --lease 1h --attempts 1 t
}

verify_redriven() {
	forget_by_turns
	{ mq-tail g.dead && mq-tail -g g --peek t; } | sort -n | cmp - lines
	mq-group redrive g >/dev/null
	mq-tail -g g --peek t | cmp - lines
	assert_holds g.dead
	assert_clean
}

@test "a kill during a redrive of several units" {
	in_memory
	seq 1100 >lines
	mq-append t lines
	lease g t --attempts 1 >taken
	settle taken '.*' --nack 2>errors
	keep_pristine
	kill_at_each restore verify_redriven mq-group redrive g
}

# Of each kind of work, some that is over and some that is not.
busy_store() {
	mq-topic defaults segment-size=4k
	mq-topic create t max-age=forever
	seq 4 | mq-append t
	lease g t >taken
	long_ago mq-append --delay 1h t <<<5
	at_time '2098-01-01 00:00:00' mq-append --delay 1h late <<<timer
	mq-append --txn open u <<<prepared
	mq-append --txn aborted u <<<never
	append_wide 1 9 --txn aborted
	settle taken '2|4'
	mq-txn abort aborted
	assert_holds t 1 2 3 4 5
}

verify_busy() {
	rm -r "$MQ_STORE"/{queues,state}
	assert_holds t 1 2 3 4 5
	offers 5 g t
	settle taken '1|3'
	refuses 65 'already been aborted' mq-txn commit aborted
	mq-txn commit open
	assert_holds u prepared
	assert_holds late
	prints timer at_time '2099-01-01 00:00:00' mq-tail late
}

verify_restated() {
	assert_clean
	mq-gc --pack-after 0
	assert_equal "$(frames work | wc -l) $(frames held | wc -l)" "1 2"
	verify_busy
}

@test "a kill while gc restates the work and packs its frames" {
	in_memory
	busy_store
	keep_pristine
	kill_at_each restore verify_restated mq-gc --pack-after 0
}

@test "a commit outlives a power cut, also as the repeat of one that was killed" {
	make_disk
	mq-append --txn x --flush none t <<<first
	mq-txn commit x
	cut_power && remount_disk
	assert_holds t first
	mq-append --txn y t <<<second
	run -137 traced -e inject=fdatasync:signal=KILL mq-txn commit y
	mq-txn commit y
	cut_power && remount_disk
	assert_holds t first second
}

@test "what mq-ack, mq-pipe and mq-work have reported outlives a power cut" {
	make_disk
	mq-topic create t queues=2 max-age=forever
	seq 3 | mq-append -q 1 t
	lease g t >taken
	settle taken '1|2'
	cut_power && remount_disk
	lags g t 1
	mq-pipe -g p t u -- cat
	cut_power && remount_disk
	prints "1 2 3" mq-tail -q 1 u
	lags p t 0
	# It is killed as soon as it has spoken, before any timed flush.
	spawn_piped sh -c 'exec "$@" 2>&1' - mq-work -f -g w --attempts 1 t -- grep -qv 3
	read -r -u 8 line
	kill -KILL $!
	ends_with 137 $!
	assert_regex "$line" 'moved to w.dead'
	cut_power && remount_disk
	assert_holds w.dead 3
}

# A full disk

@test "a full disk: leases are taken and settled, and gc makes room" {
	small_disk
	mq-topic defaults segment-size=64k
	mq-topic create t max-age=consumed
	append_wide 1 1000 --batch 50
	lease g t -m 1 --attempts 1 >poison
	fill_disk
	settle poison '.*' --nack 2>errors
	for _ in {1..9}; do
		lease g t -m 111 --attempts 1 >taken
		settle taken '.*[13579]'
		settle taken '.*[02468]'
	done
	# The dead letter has no room, so its job waits in the queue.
	refuses 75 'No space' lease g t -m 1 --attempts 1
	refuses 75 'No space' mq-append t < <(wide 1 400)
	mq-gc
	append_wide 1 400
	lease g t -m 1 --attempts 1 >taken
	mq-tail g.dead | cmp - <(wide 1 1)
	assert_clean
}

@test "a full disk: due messages wait, and then arrive" {
	small_disk
	mq-append t <<<0
	wide 1 100 >lines
	long_ago mq-append --delay 1h t lines
	fill_disk
	says 0 'have to wait: .*No space' mq-tail t >found
	assert_equal "$(<found)" 0
	says 0 'have to wait' mq-gc
	spawn mq-tail -f -o 1 -m 100 t >followed 2>errors
	eventually has_lines errors 1
	rm disk/filler
	ends_with 0 $!
	cmp followed lines
	assert_equal "$(wc -l <errors)" 1
	assert_sound
}

@test "a full disk: they do so also in a store that cannot be recovered" {
	small_disk
	mq-append t <<<0
	long_ago mq-append --delay 1h t <<<1
	rm -r "$MQ_STORE"/{run,queues}
	fill_disk
	says 0 'have to wait' mq-tail t >found
	assert_equal "$(<found)" 0
	spawn mq-tail -f -m 2 t >followed 2>errors
	eventually has_lines followed 1
	rm disk/filler
	ends_with 0 $!
	seq 0 1 | cmp - followed
}

@test "a full disk: a commit or a pipe's step is refused, and works later" {
	small_disk
	append_wide 1 100 --txn x
	mq-append --txn x u <<<last
	mq-append --txn y u <<<never
	mq-append from <<<one
	mq-topic create to
	fill_disk
	refuses 75 'No space' mq-txn commit x
	refuses 75 'No space' mq-pipe -g g from to -- sh -c 'cat >/dev/null; cat wide.lines'
	prints "" mq-tail t u to
	prints "" mq-txn abort y
	rm disk/filler
	mq-txn commit x
	mq-pipe -g g from to -- sh -c 'cat >/dev/null; cat wide.lines'
	mq-tail t u to | cmp - <(cat wide.lines - wide.lines <<<last)
	assert_sound
}

# Damage

# damage TYPE N: flip the last byte of the Nth frame of that type.
damage() {
	tamper flip "store/$FIRST_SEGMENT" \
	    "$(frames "$1" | awk -v n="$2" 'NR == n { print $1 + $2 - 1 }')"
}

# repairs REGEX: the repair says so, and leaves nothing for another.
repairs() {
	run -0 mq-check --repair
	assert_output --regexp "$1"
	assert_clean
	before=$(checksums commitlog)
	prints "" mq-check --repair
	assert_equal "$(checksums commitlog)" "$before"
}

three_timers() {
	mq-append t <<<0
	seq 3 | at_time '2098-01-01 00:00:00' mq-append --batch 1 --delay 1h t
}

later() {
	at_time '2099-01-01 00:00:00' "$@"
}

@test "damage to a delayed message holds up the others only until a repair" {
	three_timers
	damage held 2
	says 0 'have to wait: .*damaged' later mq-tail t >found
	assert_equal "$(<found)" 0
	repairs 'topic t.*1 delayed or prepared message'
	prints "0 1 3" later mq-tail t
}

@test "and so it is when a restatement names it" {
	three_timers
	lease g t >taken
	mq-gc
	damage held 2
	repairs 'topic t.*1 delayed or prepared message'
	prints "0 1 3" later mq-tail t
}

@test "a reader with messages due gets what lies before damage" {
	three_timers
	lease g t >taken
	damage work 1
	mq-append u <<<after
	rm -r store/{run,state}
	run -74 --separate-stderr later mq-tail t
	assert_output 0
}

@test "delayed messages outlive the frame that made their topic" {
	seq 2 | long_ago mq-append --delay 1h t
	damage topic 1
	repairs 'stepped over'
	assert_holds t 1 2
}

@test "a transaction with a damaged part can only be aborted" {
	seq 3 | mq-append --batch 1 --txn x t
	damage held 2
	refuses 74 damaged mq-txn commit x
	assert_holds t
	repairs 'stepped over'
	refuses 65 'a part of it is gone' mq-txn commit x
	mq-txn abort x
	assert_holds t
}

# Message 2 is leased, but the frame that says so is damaged.
lost_lease() {
	seq 3 | mq-append t
	lease g t -m 1 >first
	lease g t -m 1 >second
	lease g t -m 1 >third
	settle first 1
	damage work 2
}

@test "a message whose lease a repair took is offered again" {
	lost_lease
	repairs 'group g.*may be repeated'
	offers "2 3" g t
}

@test "also if the repair is killed before it has put the leases right" {
	lost_lease
	# The first write to the segment is the padding.
	run -137 traced -P "$MQ_STORE/$FIRST_SEGMENT" \
	    -e inject=pwritev:signal=KILL:when=2 mq-check --repair
	repairs '^mq-check: group g.*may be repeated$'
	offers "2 3" g t
}

@test "leases outlive damage to other messages" {
	seq 3 | mq-append --batch 1 t
	lease g t >taken
	settle taken 3
	damage messages 2
	repairs 'offsets 1 to 1 are lost'
	offers "" g t
	settle taken '1|2'
	lags g t 0
}

@test "new messages are not taken for the lost ones that had their offsets" {
	seq 3 | mq-append --batch 1 t
	lease g t >taken
	settle taken 3
	damage messages 3
	repairs 'offsets 2 to 2 are lost.*group g.*may be repeated'
	mq-append t <<<new
	offers "1 2 new" g t
}

@test "prepared messages whose transaction a repair took can be decided" {
	seq 2 | mq-append --txn x t
	mq-gc
	mq-append u <<<after
	for n in 3 2 1; do
		damage work "$n"
	done
	repairs 'transaction lost-[0-9]+'
	mq-txn commit "$(mq-txn list -j | jq -r .transaction)"
	assert_holds t 1 2
}

# Units that read what they write

@test "one call buries a group's messages and those of its dead letters" {
	seq 3 | mq-append t
	lease b t -m 2 --attempts 1 >taken
	settle taken '1|2' --nack 2>errors
	{
		lease a t -m 1 --attempts 1
		lease b t --attempts 1
		lease c b.dead --attempts 1
	} >taken
	sed -i 3d taken
	settle taken '.*' --nack 2>errors
	assert_holds a.dead 1
	assert_holds b.dead 1 2 3
	assert_holds c.dead 2
}

@test "a group does not lease its own dead letters" {
	mq-append t <<<1
	lease g t --attempts 1 >taken
	settle taken 1 --nack 2>errors
	offers "" g '*'
	refuses 64 'own dead letters' lease g g.dead
}

# All at once

@test "a seeded run of producers, workers, a pipe and gc, with kills and power cuts" {
	make_disk
	choose_seed
	export disk image loop
	export -f cut_power remount_disk is_disk_free mount_disk eventually
	env "$LEAKS_OFF" python3 "$BATS_TEST_DIRNAME/work.py" \
	    "${FAULT_SEED:-1}" "${FAULT_SECONDS:-6}"
}
