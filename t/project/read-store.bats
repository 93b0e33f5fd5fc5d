# examples/read-store follows mq-store(5) alone, so where it agrees with
# mq-tail, the page is right.

load ../helpers

read_store() {
	"$BATS_TEST_DIRNAME/../../examples/read-store" "$@"
}

# agree TOPIC COUNT [-g GROUP]: both print the same COUNT envelopes.
# It reads first, since mq-tail may recover the store.
agree() {
	read_store -j "${@:3}" store "$1" >our.json
	mq-tail -j "${@:3}" ${3:+--peek} "$1" >their.json
	# They spell \u001f in different cases.
	diff <(jq -c . our.json) <(jq -c . their.json)
	assert_equal "$(wc -l <our.json)" "$2"
}

# refuses WHY: the topic t is not read.
refuses() {
	run -1 read_store store t
	assert_output "read-store: store: $1"
}

# dump_has PATTERN: the test has made the frame that it means to.
dump_has() {
	mq-check --dump >dump
	grep -qE "$1" dump
}

# position_of PATTERN: of the first such frame.
position_of() {
	mq-check --dump | awk -v p="$1" '$0 ~ p && !seen++ { print $1 }'
}

first_segment=store/commitlog/00000000000000000000

spoil() {
	printf '\377' | dd of=$first_segment bs=1 seek="$1" conv=notrunc status=none
}

# Only the permanent files are left, as after the worst of power cuts.
forget() {
	rm -r store/run store/state store/queues
}

# forge TYPE FLAGS FIELDS BODY [MARK]: add a frame, given in hex, to the log.
forge() {
	python3 - "$BATS_TEST_DIRNAME/../../examples/read-store" $first_segment "$@" <<-'END'
		import runpy, struct, sys
		script, path, kind, flags, fields, body, *mark = sys.argv[1:]
		checksum = runpy.run_path(script)["checksum"]
		fields, body = bytes.fromhex(fields), bytes.fromhex(body)
		with open(path, "r+b") as segment:
		    log = segment.read()
		    size = 36 + len(fields)
		    head = struct.pack("<IIBBHQq", checksum(body), size + len(body),
		                       int(kind), int(flags), size, len(log), 1)
		    head += (bytes.fromhex(mark[0]) if mark else log[32:36]) + fields
		    segment.write(struct.pack("<I", checksum(head)) + head + body)
	END
}

# The topic t with one message, ready for forging.  Its frame follows the
# epoch's, so its generation is 69.  $second is a messages head, up to its
# options, for one more message.
one_message() {
	echo first | mq-append t
	forget
	second='0174 45 00 01 01'
}

@test "a group's filter, until a seek or a deletion clears it" {
	mq-topic create t queues=2
	seq 3 | mq-append -q 1 t
	mq-tail -g g -m 2 t
	mq-tail -g g -t b,a,b -k '' -H z=1 -H y= t
	mq-tail -g h -t c t
	mq-group delete h
	mq-group seek -q 0 g t current
	prints '{"group":"g","queue":1,"from":2,"key":"","tags":["a","b"],"headers":[["y",""],["z","1"]]}' \
	    read_store --filters store t
	dump_has ' cursors group=g from=2 key= tag=a tag=b header=y= header=z=1 t/1=3$'
}

@test "random head fields of a cursors frame are a filter to both, or to neither" {
	local pieces=(00 00 00 01 0161 020161 0401610162 05 80) terms group

	one_message
	RANDOM=1
	for group in {a..p}; do
		terms=
		for _ in 1 2 3; do
			terms+=${pieces[RANDOM % ${#pieces[@]}]}
		done
		forge 6 0 "00$(printf %02x $((${#terms} / 2)))$terms" \
		    "01$(printf %02x "'$group")0174450001"
	done
	read_store --filters store t | jq -r .group >ours
	mq-check --dump | sed -nE 's/.* cursors group=(.) from=.*/\1/p' | diff ours -
	(($(wc -l <ours) > 0 && $(wc -l <ours) < 16))
	for group in {a..p}; do
		run "-$(grep -qx "$group" ours && echo 78 || echo 0)" mq-tail -g "$group" t
	done
}

@test "lines, NULs and records" {
	printf 'a\n\n\xff\r\nnul\0here\n\x1f"\\é\n' | mq-append t
	printf 'two\nlines\0\0' | mq-append -0 t
	seq 100 | mq-append -w t
	mq-append -w t </dev/null
	echo '{"body":null}' | mq-append -j t
	dump_has layout=lines
	dump_has layout=nuls
	dump_has layout=records
	agree t 10
	cmp <(read_store store t) <(mq-tail t)
}

@test "attributes, shared and of each message" {
	seq 2 | mq-append -k $'\xff' -t tag -H a=1 -H b= t
	printf 'x\0' | mq-append -0 -k '' t
	mq-append -j t <<-'END'
		{"body":"all","key":"k","tag":"é","headers":{"z":"1","a":"2"},"unique":"u","event_time":"2026-12-25T10:00:00.5Z"}
		{"body":"bare"}
		{"body_base64":"/wA=","key_base64":"/g==","tag":"","event_time":"@-1.25"}
	END
	agree t 6
}

@test "compressed frames of each layout" {
	yes line | head -n 300 | mq-append -z -k key t
	yes nul | head -n 300 | tr '\n' '\0' | mq-append -z -0 t
	yes '{"body":"record","tag":"x"}' | head -n 300 | mq-append -z -j t
	dump_has 'layout=lines zstd='
	dump_has 'layout=nuls zstd='
	dump_has 'layout=records zstd='
	agree t 900
}

@test "several queues, segments, epochs and topics, with cursors between" {
	mq-topic defaults segment-size=1k queues=3
	for round in 1 2 3; do
		seq 200 | mq-append t
		seq 50 | mq-append -k "$round" other
		mq-tail -g g t other >/dev/null
		forget
	done
	dump_has ' seal'
	dump_has 'epoch number=3'
	agree t 600
	agree other 150
}

@test "a key's queue is its checksum modulo the number of queues" {
	mq-topic create t queues=1000
	echo x | mq-append -k 123456789 t
	assert_equal "$(read_store -j store t | jq .queue)" $((0xe3069283 % 1000))
}

@test "a deleted topic is gone, and inherits nothing when made again" {
	seq 5 | mq-append t
	mq-topic set t max-age=1d
	agree t 5
	mq-topic delete t
	refuses 'no such topic'
	echo new | mq-append t
	agree t 1
}

@test "a torn tail is ignored, with the whole of its unit" {
	mq-topic create t queues=2
	seq 4 | mq-append t
	seq 4 | mq-append --flush none t
	forget
	truncate -s -1 $first_segment
	agree t 4
}

@test "preallocated zeros are ignored" {
	seq 3 | mq-append --flush sync t
	tail -c 1000 $first_segment | cmp -n 1000 - /dev/zero
	agree t 3
}

@test "a frame of another epoch or another unit ends the log" {
	one_message
	cp -a store clean
	forge 5 0 "$second 01" 780a 01020304
	agree t 1
	rm -r store
	mv clean store
	forge 5 4 "$second 01" 780a
	agree t 1
}

@test "damage is refused until it is repaired" {
	for round in 1 2 3; do
		seq 10 | mq-append t
	done
	position=$(position_of offset=10)
	spoil $((position + 50))
	refuses "the log is damaged at position $position"
	mq-check --repair
	dump_has padding
	agree t 20
}

@test "a repair that takes the topic's frame leaves its messages" {
	seq 3 | mq-append t
	spoil $(($(position_of ' topic topic=t') + 16))
	mq-check --repair
	dump_has padding
	agree t 3
}

@test "a repair that takes the topic's frame leaves its held messages" {
	echo later | mq-append --delay 1h t
	spoil $(($(position_of ' topic topic=t') + 16))
	mq-check --repair
	agree t 0
	prints later read_store --held store t
}

@test "a flushed log that is cut short is refused" {
	seq 3 | mq-append t
	position=$(position_of ' messages ')
	truncate -s -1 $first_segment
	refuses "the log is damaged at position $position"
}

@test "with no checkpoint, zeros are still ignored but a torn tail is refused" {
	seq 3 | mq-append --flush sync t
	position=$(position_of ' messages ')
	forget
	rm store/checkpoint
	agree t 3
	forget
	rm store/checkpoint
	truncate -s $((position + 20)) $first_segment
	refuses "the log is damaged at position $position"
	run -74 mq-tail t
}

@test "a missing segment is refused, even past the checkpoint" {
	mq-topic defaults segment-size=1k
	for round in 1 2 3; do
		seq 400 | mq-append t
	done
	forget
	segments=(store/commitlog/*)
	rm "${segments[1]}"
	printf 'flushed %020d\n' 0 >store/checkpoint
	refuses "the log is damaged at position $((10#${segments[1]##*/}))"
	run -74 mq-tail t
}

@test "what may be ignored is" {
	local id=000102030405060708090a0b0c0d0e0f

	one_message
	forge 200 1 abcd ef
	# A topic frame with a head field, the setting x=y, and a trailing field.
	forge 4 128 ff '0174 45 01 04783d790a ff'
	# A restate record with a trailing field, between records of kinds 64 and 99.
	forge 10 0 '' '40 01ff 01 01ff 63 00'
	# Option bits 8 and 10, and a record with attributes of kinds 99 and 6.
	forge 5 0 "$second 800a $id 07 ff" "05 15 630100 0610$id 78"
	agree t 2
	refute [ "$(jq -rs 'last.id' our.json)" = $id ]
}

@test "moved messages count their ids from the head's" {
	local id=000102030405060708090a00ff0d0e0f

	one_message
	forge 5 0 "0174 45 00 01 02 c102 $id 07" 780a790a
	agree t 3
	assert_equal "$(jq -rs '.[1:][].id' our.json)" "$id"$'\n'"${id/00ff/0100}"
}

@test "a moved id that would overflow, or a private frame for no group, is damage" {
	one_message
	cp -a store clean
	for head in '02 41 000102030405060708090affff0d0e0f' '02 21 00'; do
		forge 5 0 "0174 45 00 01 $head" 780a790a
		refuses 'a frame is malformed'
		run -74 mq-tail t
		rm -r store
		cp -a clean store
	done
}

@test "a private message is for its group alone" {
	one_message
	forge 5 0 "$second 21 0167" 780a
	agree t 1
	agree t 1 -g other
	agree t 2 -g g
}

@test "an unknown kind of work record is refused" {
	one_message
	end=$(stat -c %s $first_segment)
	forge 10 0 '' '3f 00'
	refuses "unknown kind of record at position $end"
	run -78 mq-tail t
}

@test "an unknown type of frame is refused" {
	one_message
	end=$(stat -c %s $first_segment)
	forge 200 0 '' ''
	refuses "unknown frame type at position $end"
	run -78 mq-tail t
}

@test "an unknown mandatory option is refused" {
	one_message
	end=$(stat -c %s $first_segment)
	forge 5 0 "$second 8101" 780a
	refuses "unknown options at position $end"
	run -78 mq-tail t
}

@test "another format is refused" {
	one_message
	sed -i '1s/1/2/' store/format
	refuses 'not a store of format 1'
	run -78 mq-tail t
}

@test "the store id is in the first segment, where the page says" {
	one_message
	id=$(od -An -tx1 -j 53 -N 16 $first_segment | tr -d ' ')
	printf 'mq store 1\nid %s\n' "$id" | cmp - store/format
}

# Six segments or more, in which t has 60 messages and junk most of the bytes.
small_beside_large() {
	mq-topic defaults segment-size=1k
	mq-topic create t max-age=forever
	for round in 1 2 3 4 5 6; do
		seq 10 | mq-append -k "$round" t
		seq 400 | mq-append junk
	done
}

@test "expiry may end inside a frame, and differs by queue" {
	mq-topic create t queues=2 max-age=consumed
	seq 100 | mq-append -q 0 t
	seq 100 | mq-append -q 1 t
	mq-tail -g g -q 0 -m 7 t
	mq-tail -g g -q 1 -m 30 t
	mq-gc
	dump_has 'expiry t/0=7 t/1=30'
	agree t 163
	mq-topic delete t
	seq 10 | mq-append t
	agree t 10
}

@test "a queue that is packed away keeps its next offset and its topic" {
	seq 1000 | mq-append t
	mq-gc --max-age 0
	assert [ -e $first_segment.zst ]
	agree t 0
	forget
	echo new | mq-append t
	agree t 1
	assert_equal "$(jq .offset our.json)" 1000
}

@test "a packed segment has chunks that split frames, and gaps" {
	mq-topic create t max-age=forever
	head -c 600000 /dev/zero | mq-append -w t
	seq 300000 | mq-append junk
	seq 3 | mq-append t
	mq-gc --max-age 0
	(($(zstd -dc $first_segment.zst | wc -c) < 610000))
	agree t 4
}

@test "a packed segment is what zstd opens, with the tables of the page" {
	seq 1000 | mq-append t
	cp $first_segment plain
	mq-gc --pack-after 0
	zstd -dc $first_segment.zst | cmp -n "$(stat -c %s plain)" - plain
	segments=(store/commitlog/*)
	end=$((10#${segments[1]##*/}))
	read -ra words < <(tail -c 77 $first_segment.zst | od -An -v -w80 -N 68 -tu4)
	assert_equal "${words[*]:0:8}" "$((0x184d2a5d)) 36 0 0 $end 0 $end 0"
	# The seek table has an entry for each frame before it, skippable or not.
	assert_equal "${words[*]:11:6}" \
	    "$((0x184d2a5e)) 25 $(($(stat -c %s $first_segment.zst) - 77)) $end 44 0"
	assert_equal "$(tail -c 9 $first_segment.zst | od -An -tx1)" ' 02 00 00 00 00 b1 ea 92 8f'
}

@test "merged segments, with the topic's frame after its messages and a deleted group" {
	small_beside_large
	mq-tail -g g junk >/dev/null
	mq-group delete g
	mq-topic set t compress=yes
	mq-gc --max-age 0
	segments=(store/commitlog/*)
	assert_equal ${#segments[@]} 2
	dump_has 'ungroup group=g'
	(($(position_of ' topic topic=t') > $(position_of ' messages topic=t')))
	agree t 60
	agree junk 0
	forget
	agree t 60
}

@test "files that a crash left hidden are ignored, and then removed" {
	small_beside_large
	cp -a store/commitlog plain
	mq-gc --pack-after 0 --max-age forever
	cp -a store/commitlog packed
	mq-gc --max-age 0
	mv store clean
	plain=(plain/*)
	for left in 'plain/* packed/*' "${plain[*]:3}"; do
		cp -a clean store
		# shellcheck disable=SC2086 # a list of names and globs
		cp -u $left store/commitlog
		echo draft >store/pack.new
		agree t 60
		prints 10 mq-tail -n 1 t
		mq-gc
		diff <(ls clean/commitlog) <(ls store/commitlog)
		assert [ ! -e store/pack.new ]
		rm -r store
	done
}

@test "a damaged chunk or table is refused" {
	seq 1000 | mq-append t
	mq-gc --pack-after 0
	cp $first_segment.zst sound
	for at in 100 $(($(stat -c %s sound) - 40)); do
		cp sound $first_segment.zst
		printf spoilt | dd of=$first_segment.zst bs=1 seek="$at" conv=notrunc status=none
		refuses 'the log is damaged at position 0'
		run -74 mq-tail t
	done
}

# The topic t, with a message for each way of getting into a queue or not.
every_fate() {
	mq-topic defaults segment-size=1k
	mq-topic create t max-age=forever
	echo plain | mq-append -k key -t tag -H a=1 t
	run -1 mq-work -g g --attempts 1 t -- false
	prints 1 mq-group redrive g
	run -1 mq-work -g h --attempts 1 t -- false
	printf 'released\n%.0s' {1..300} |
	    at_time '2020-01-01 00:00:00' mq-append -z -t tag --delay 1s t
	echo delayed | mq-append --delay 1h t
	for name in committed aborted open; do
		echo $name | mq-append --txn $name t
		seq 400 | mq-append junk
	done
	echo both | mq-append --txn committed --delay 2h t
	mq-txn commit committed
	mq-txn abort aborted
	holds t 302
}

agree_on_fates() {
	agree t 302
	agree t 302 -g g
	assert_equal "$(jq -rs 'first.id' our.json)" "$(mq-tail -m 1 -F '{id}' t)"
	agree t 301 -g h
	agree g.dead 0
	agree h.dead 1
	prints 'delayed open both' read_store --held store t
}

@test "released, held, committed, aborted, dead and redriven, before and after packing" {
	every_fate
	agree_on_fates
	mq-gc --max-age 0 --pack-after 0
	dump_has ' work restate .* hold='
	assert_equal "$(grep -c ' held ' dump)" 3
	agree_on_fates
	forget
	agree_on_fates

	read_store -j --held store t | jq -c '{id, body}' | sort >held
	mq-txn commit open
	at_time '2100-01-01 00:00:00' mq-tail -j -n 3 t | jq -c '{id, body}' | sort | diff held -
	prints '' read_store --held store t
	agree t 305
}

@test "a held frame that outlasts its release record waits no more" {
	mq-topic defaults segment-size=8k
	mq-topic create t max-age=forever
	echo once | at_time '2020-01-01 00:00:00' mq-append --delay 1s t
	seq 3000 | at_time '2020-01-01 00:00:00' mq-append t
	prints once mq-tail -n 1 t
	seq 3000 | mq-append junk
	mq-gc --max-age 0
	dump_has ' held '
	run -1 grep ' release=' dump
	prints '' read_store --held store t
	forget
	agree t 3001
}

@test "a deleted topic takes its timers with it" {
	echo old | mq-append --delay 1h t
	mq-topic delete t
	echo new | mq-append --delay 1h t
	dump_has ' work release='
	prints new read_store --held store t
}

@test "a ledger says what is not done, before and after packing" {
	mq-topic create t max-age=forever
	seq 8 | mq-append t
	mq-tail -g g --lease 1h -m 6 -F '{receipt}\n' t >receipts
	sed -n '1p; 3p; 6p' receipts | mq-ack
	sed -n 4p receipts | mq-ack --nack --delay 1h
	prints '2 4 5 7 8' read_store -g g store t
	seq 1000 | mq-append junk
	mq-gc --max-age 0
	dump_has ' work restate group=g topic=t queue=0 next=6 '
	assert_equal "$(grep -c ' work ' dump)" 1
	prints '2 4 5 7 8' read_store -g g store t
	forget
	at_time '2100-01-01 00:00:00' mq-tail -g g --lease 1h -F '{body} {receipt}\n' t >again
	prints '2 4 5 7 8' cut -d ' ' -f 1 <(sort again)
	mq-group seek g t earliest
	agree t 8 -g g
}

@test "a uniques frame has digests and ids, and outlives its messages" {
	mq-topic create t queues=2
	printf '%s\n' a b a c | mq-append -U 1 t
	echo d | at_time '2020-01-01 00:00:00' mq-append -u d --delay 1s t
	holds t 4
	agree t 4
	mq-tail -F '{unique} {id}\n' t | while read -r unique id; do
		echo "$(printf %s "$unique" | sha256sum | head -c 32) $id"
	done | sort >expected
	read_store --uniques store t | sort | diff expected -
	seq 1000 | mq-append t
	mq-gc --max-age 0
	agree t 0
	read_store --uniques store t | sort | diff expected -
}
