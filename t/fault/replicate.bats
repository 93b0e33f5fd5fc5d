#!/usr/bin/env bats
# mq-replicate killed, and its stores' power cut, at each step of each job.
# shellcheck disable=SC2030,SC2031,SC2154 # the fixtures set primary and disk

load replicas

STRACE+=(-y)

# steps CALLS DRAFTS: print "CALL N" for each such call in the trace.  Of a run on
# drafts, or on derived files, whose recovery has its own tests, the first stands
# for the rest.
steps() {
	awk -F '(' -v stride=$((MQ_SANITIZED ? 4 : 1)) -v calls="$1" \
	    -v minor="[/\"]((queues|state|run|index)[./\">]|$2)" '/^[a-z]/ {
		n = ++count[$1]
		if ($1 !~ calls || / = -1 /)
			next
		run = $0 ~ minor ? run + 1 : 0
		if (run <= 1 && points++ % stride == 0)
			print $1, n
	}' trace
}

# In place of the usual one: without a power cut, a sync changes nothing.
kill_points() {
	steps 'write|trunc|rename|mkdir|unlink' 'lost/new[/>]'
}

# cut_at_each PREPARE VERIFY COMMAND...: as kill_at_each, with a power cut after
# each kill, and last of all after a whole run.  Only syncs change the outcome.
cut_at_each() {
	local prepare=$1 verify=$2 points point

	shift 2
	"$prepare"
	traced -e "trace=$SYNC_CALLS" "$@"
	mapfile -t points < <(steps sync 'lost/new|[a-z]+[.]new')
	((${#points[@]} > 0))
	for point in "${points[@]}" "fsync 999"; do
		echo "cut at $point"
		rm -r "$MQ_STORE"
		"$prepare"
		sync -f "$disk"
		{
			traced -e "trace=${point% *}" \
			    -e "inject=${point% *}:signal=KILL:when=${point#* }" "$@"
		} 2>errors && finished=1 || (($? == 137)) || fail "$(<errors)"
		reboot_uncleanly
		[[ -z ${finished-} ]] || assert_done "$@"
		finished=
		"$verify"
	done
}

# assert_done COMMAND...: what it reported done has lasted.
assert_done() {
	if [[ $* == *--promote* ]]; then
		[[ ! -e $MQ_STORE/role ]]
	else
		assert_same_log
	fi
}

keep_pristine() {
	dump "$primary" >primary.dump
	[[ ! -e $MQ_STORE ]] || mv "$MQ_STORE" pristine
}

# It is recovered here, as recovery has its own tests.
restore() {
	rm -rf "$primary/replicas"
	[[ -e pristine ]] || return 0
	cp -a pristine "$MQ_STORE"
	mq-topic list >/dev/null 2>&1 || true
}

# Whatever it has is the start of the primary's log.
assert_part() {
	[[ -e $MQ_STORE/format ]] || return 0
	dump "$MQ_STORE" >part.dump
	assert_prefix part.dump primary.dump
}

# A first copy

# Topic t has been packed away, by an expiry that is in the next segment.
packed_primary() {
	local -x MQ_STORE=$primary

	long=$(printf %02000d 0)
	mq-topic defaults segment-size=4k
	mq-topic create kept max-age=forever
	mq-append --delay 1ms kept <<<once
	append_wide 1 9
	eventually holds kept 1
	mq-append kept <<<"$long"
	mq-gc --max-age 0
}

# Padding is never there without the file that forbids an early promotion.
verify_first() {
	assert_part
	if [[ -s part.dump ]] && grep -q ' padding' part.dump; then
		cmp "$primary/whole" "$MQ_STORE/whole"
	fi
	[[ ! -s part.dump || -e $MQ_STORE/role ]]
	rm -f part.dump
	copy
	assert_same_log
}

@test "a first copy is killed at each step" {
	packed_primary
	keep_pristine
	kill_at_each restore verify_first mq-replicate "$primary" store
	assert_holds kept once "$long"
}

@test "a first copy loses power at each step" {
	make_disk
	packed_primary
	keep_pristine
	cut_at_each restore verify_first mq-replicate "$primary" "$MQ_STORE"
}

@test "a first copy that has passed padding is not promoted before it is whole" {
	packed_primary
	run -75 traced -P "$(pwd -P)/store/commitlog/$(cd "$primary/commitlog" &&
	    printf '%s\n' * | tail -n 1)" -e inject=pwritev:error=ENOSPC \
	    mq-replicate "$primary" store
	dump store | grep -q ' padding'
	refuses 78 'not whole' mq-replicate --promote store
	copy
	mq-replicate --promote store
	assert_holds kept once "$long"
}

# A resumed copy

lagging_replica() {
	on "$primary" mq-topic defaults segment-size=4k
	on "$primary" append_wide 1 5
	copy
	on "$primary" append_wide 6 15 --batch 5
	keep_pristine
}

verify_resumed() {
	assert_part
	has_lines part.dump 4
	copy
	assert_same_log
	[[ ! -e $MQ_STORE/lost ]]
}

@test "a resumed copy is killed at each step" {
	lagging_replica
	kill_at_each restore verify_resumed mq-replicate "$primary" store
}

@test "a resumed copy loses power at each step" {
	make_disk
	lagging_replica
	cut_at_each restore verify_resumed mq-replicate "$primary" "$MQ_STORE"
}

@test "the source loses power, and its unflushed tail, at each step of a copy" {
	primary_on_disk
	for n in 1 2 3 4; do
		rm -rf store "$primary"
		mq-append -s "$primary" t <<<flushed
		copy
		sync -f "$disk"
		mq-append -s "$primary" --flush none t <<<unflushed
		run traced -e trace=pwritev -e "inject=pwritev:signal=KILL:when=$n" \
		    mq-replicate "$primary" store
		had=$(mq-tail t)
		reboot_uncleanly
		mq-append -s "$primary" t <<<after
		copy
		assert_same_log
		assert_holds t flushed after
		[[ $had == flushed ]] || assert_set_aside store unflushed
	done
	[[ $had != flushed ]]
}

# A rejoin

# The former primary's own tail runs into a second segment.
superseded_store() {
	mq-topic defaults segment-size=4k
	mq-append -k key t <<<shared
	mq-replicate "$MQ_STORE" "$primary"
	append_wide 1 9 -k key
	mq-append -k key t <<<stray
	mq-index
	mq-replicate --promote "$primary"
	mq-append -s "$primary" -k key t <<<new
	mapfile -t strays < <(wide 1 9; echo stray)
}

# It is still the primary that it was, or takes no writes; its tail is in its log
# or set aside.
verify_rejoin() {
	if [[ $(mq-tail t | tail -n 1) != stray ]]; then
		[[ -e $MQ_STORE/role ]]
		assert_set_aside "$MQ_STORE" "${strays[@]}"
	fi
	copy 2>remarks
	assert_same_log
	assert_set_aside "$MQ_STORE" "${strays[@]}"
}

@test "a rejoin is killed at each step" {
	superseded_store
	keep_pristine
	kill_at_each restore verify_rejoin mq-replicate "$primary" store
	prints "shared new" mq-query -k key
	assert_sound
}

@test "a rejoin loses power at each step" {
	make_disk
	superseded_store
	keep_pristine
	cut_at_each restore verify_rejoin mq-replicate "$primary" "$MQ_STORE"
}

# A power cut here does not lose a name that was not synced.
@test "a rejoin syncs its role, then the tail, then the checkpoint, then the cut" {
	superseded_store
	traced -e trace=fsync,fdatasync,ftruncate,renameat,pwritev \
	    mq-replicate "$primary" store
	assert_regex "$(sed -nE "s|$(pwd -P)/||g
	    s/^renameat.*(role|lost).*/name \1/p
	    s/^f[a-z]*sync\([0-9]+<store([^>]*)>.*/sync .\1/p
	    s/^ftruncate\([0-9]+<store.commitlog.*/cut/p
	    s/^pwritev\([0-9]+<store.commitlog.*/write/p" trace | tr '\n' ,)" \
	    "name role,sync \.,.*sync \./lost/new/commitlog,.*name lost,sync \./lost,sync \.,sync \./checkpoint,sync \./commitlog,cut,sync \./commitlog/0+,.*write,"
	# Had that run died before one of them, the next would have made up for it.
	traced -e trace=fsync mq-replicate "$primary" store
	grep -q '/store>) *= 0' trace
}

@test "a rejoin whose cut fails to sync writes again what was not flushed" {
	mq-append t <<<flushed
	mq-append --flush none t <<<shared
	mq-replicate store "$primary"
	mq-append --flush none t <<<stray
	mq-replicate --promote "$primary"
	traced -P "$(pwd -P)/store/$FIRST_SEGMENT" -e trace=fdatasync,pwritev \
	    -e inject=fdatasync:error=EIO:when=1 -s 200 mq-replicate "$primary" store
	grep -q '^pwritev.*shared' trace
	assert_same_log
}

# A reseed

# It has packed its log by frames that the new primary never had.
overpacked_store() {
	mq-topic defaults segment-size=4k
	mq-topic create t max-age=forever
	wide 1 9 | mq-append old
	mq-replicate "$MQ_STORE" "$primary"
	mq-append t <<<stray
	mq-replicate --forget "$(ls "$MQ_STORE/replicas")"
	mq-gc --max-age 0
	mq-replicate --promote "$primary"
	refuses 78 'packed by a history.*--reseed' copy
	keep_pristine
}

verify_reseed() {
	# Once the log is gone, the role says how much it must copy to be whole.
	[[ -n $(dump "$MQ_STORE" 2>/dev/null) ]] || grep -q '^seeding [1-9]' "$MQ_STORE/role"
	[[ $(mq-tail t 2>&1) == stray ]] || assert_set_aside "$MQ_STORE" stray
	copy --reseed 2>remarks
	assert_same_log
	assert_set_aside "$MQ_STORE" stray
	[[ ! -e $MQ_STORE/commitlog.old && ! -e $MQ_STORE/whole ]]
}

@test "a reseed is killed at each step" {
	overpacked_store
	kill_at_each restore verify_reseed mq-replicate --reseed "$primary" store
}

@test "a reseed loses power at each step" {
	make_disk
	overpacked_store
	cut_at_each restore verify_reseed \
	    mq-replicate --reseed "$primary" "$MQ_STORE"
}

@test "a tail that starts inside padding is set aside whole" {
	mq-topic -s old defaults segment-size=4k
	on old append_wide 1 3
	mq-replicate --name early old "$primary"
	mq-replicate --forget early old
	on old append_wide 4 12
	mq-gc -s old --max-age 0
	mq-append -s old t <<<stray
	mq-replicate old store
	mq-replicate --promote "$primary"
	says 0 'set aside' copy --reseed
	assert_same_log
	assert_set_aside store stray
	on store/lost/* assert_clean
}

@test "the reseed of a damaged replica keeps its log, though it is killed" {
	seq 3 | mq-append -s "$primary" --batch 1 t
	copy
	spoil store $(($(position_of messages 2) + 8))
	rm -r store/state
	refuses 78 'target is damaged.*--reseed' copy
	keep_pristine
	for file in lost checkpoint; do
		restore
		run -137 traced -P "$(pwd -P)/store/$file" \
		    -e inject=fsync:signal=KILL:when=1 mq-replicate --reseed "$primary" store
		run mq-tail t # which recovers the store if it can
		copy --reseed 2>remarks
		assert_same_log
		cat store/lost/damaged.*/commitlog/* | cmp - "pristine/$FIRST_SEGMENT"
		rm -r store
	done
}

# A promotion

# Whatever takes writes has the new term, and whatever has it follows no more.
verify_promotion() {
	if dump "$MQ_STORE" | grep -q term=1; then
		refuses 78 'target is the newer' copy
	else
		refuses 75 'is a replica' mq-append t <<<early
	fi
	mq-replicate --promote
	mq-append t <<<3
	assert_holds t 1 2 3
	assert_clean
}

whole_replica() {
	seq 2 | mq-append -s "$primary" t
	copy
	keep_pristine
}

@test "a promotion is killed at each step" {
	whole_replica
	kill_at_each restore verify_promotion mq-replicate --promote
}

@test "a promotion loses power at each step" {
	make_disk
	whole_replica
	cut_at_each restore verify_promotion mq-replicate --promote
}

# A power cut here keeps the removal whenever anything else has been synced.
@test "a promotion syncs its term, then removes the role, then syncs that" {
	seq 2 | mq-append -s "$primary" t
	copy
	traced -e trace=fsync,fdatasync,unlinkat mq-replicate --promote
	assert_regex "$(sed -nE "s|$(pwd -P)/||g
	    s/^unlinkat.*\"role\".*= 0$/remove role/p
	    s/^f[a-z]*sync\([0-9]+<store([^>]*)>.*/sync .\1/p" trace | tr '\n' ,)" \
	    "sync \./commitlog/0+,.*remove role,sync \.,"
}
