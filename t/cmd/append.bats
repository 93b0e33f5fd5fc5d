#!/usr/bin/env bats
# mq-append: framing, limits, attributes, acknowledgement and signals.

load ../helpers

MIB=$((1024 * 1024))

# repeated N: so many bytes, none of them a newline.
repeated() {
	head -c "$1" /dev/zero | tr '\0' x
}

is_all_read() {
	! read -rt 0 <fed.fifo
}

is_polling() {
	[[ $(<"/proc/$1/wchan") == *poll* ]]
}

# hand_over PID TEXT: write to the fed process, and wait until it has read it.
hand_over() {
	printf %s "$2" >&7
	eventually is_all_read
	eventually is_polling "$1"
}

# An F for each flush of the log in the trace, and an A for each write of ids.
flushes_and_ids() {
	sed -n 's/^fdatasync.*commitlog.*/F/p; s/^write(1.*/A/p' trace | tr -d '\n'
}

log_bytes() {
	mq-check --dump -s "$1" | awk '{ sum += $2 } END { print sum }'
}

@test "lines come out byte for byte" {
	local n=0 count text

	while read -r count text; do
		printf %b "$text" >in
		n=$((n + 1))
		prints "" mq-append "t$n" <in
		holds "t$n" "$count"
		mq-tail "t$n" | cmp - in
	done <<-'EOF'
		4 a\n\n\nb\n
		2 a\0b\nc\0\n
		2 a\r\nb\r\n
		1 \n
		1 a\rb\r\n
		2 \xef\xbb\xbfa\n\xef\xbb\xbf\n
		2 \xff\xfe\n\xc3\n
		1 \x20\ta\x20\n
	EOF
}

@test "a last line without a newline is a message, unless --strict" {
	printf 'a\nlast' >in
	mq-append t in
	prints "a last" mq-tail t
	refuses 65 'in, line 2: .*newline.*; 1 message stored' mq-append --strict s in
	prints a mq-tail s
	prints "" mq-append --strict s <<<b
	printf 'a\0last' | refuses 65 'NUL.*1 message' mq-append -0 --strict z
	printf '{"body":"a"}' | refuses 65 '0 messages' mq-append -j --strict j
}

@test "empty input stores nothing, but with -w one empty message" {
	for option in --strict -0 -j -z -p --linger=1h; do
		prints "" mq-append "$option" t </dev/null
		prints "" mq-tail t
	done
	mq-append -w t </dev/null
	prints 0 mq-tail -F '{size}\n' t
}

@test "files are stored in order, and their ends are not joined" {
	printf 'a\nb' >one
	printf 'd\n' >two
	mq-append t one - two <<<c
	prints "a b c d" mq-tail t
}

@test "a file that cannot be read stops everything before it starts" {
	echo a >good
	mkdir folder
	refuses 66 'missing: No such file' mq-append t good missing
	refuses 66 'folder: Is a directory' mq-append t good folder
	[[ ! -e store ]]
}

@test "-0 splits at NUL alone" {
	printf 'a\nb\0\0c' | mq-append -0 t
	prints "3 0 1" mq-tail -F '{size}\n' t
	mq-tail -0 t | cmp - <(printf 'a\nb\0\0c\0')
}

@test "-w keeps a file, a pipe, a FIFO and a substitution whole" {
	{ all_bytes; seq 100000; printf end; } >in
	mkfifo fifo
	spawn cp in fifo
	dd if=in status=none | mq-append -w t in - fifo <(cat in)
	holds t 4
	mq-tail -w t | cmp - <(cat in in in in)
}

@test "a FIFO is waited for until its writer comes" {
	mkfifo fifo
	spawn mq-append t fifo
	eventually is_polling $!
	echo a >fifo
	ends_with 0 $!
	prints a mq-tail t
}

@test "-j carries every byte value in body and key, there and back" {
	local fields='del(.topic, .id, .time)'

	all_bytes >bytes
	jq -nc --arg b "$(base64 -w0 bytes)" '
	    { body_base64: $b, key_base64: $b },
	    ([range(128)] | implode | { body: ., key: . }),
	    { body: null }, { body: "", key: "" },
	    { body: "\u00e9\ud83d\ude00", tag: "\u00fc", unique: "u",
	      headers: { a: "", b: "x\ny" },
	      event_time: "2020-02-29T01:02:03.000004Z" }' >in
	mq-append -j a in
	mq-tail -j a | mq-append -j b
	mq-tail -j b | jq -Sc "$fields | del(.queue, .offset)" |
	    diff - <(jq -Sc . in)
	mq-tail -m 1 -F '{key}{body}' b | cmp - <(cat bytes bytes)
}

@test "-j reads a BOM, CRLF, blank lines and escapes as a person would" {
	printf '%b\r\n' '\xef\xbb\xbf{"body":"a","key":"\\u00e9"}' '' \
	    '{"body":"b","key":12345678901234567890}' | mq-append -j t
	prints "é:a 12345678901234567890:b" mq-tail -F '{key}:{body}\n' t
}

@test "-j stops at a bad envelope, naming its line" {
	local n=0

	for bad in 'text' '{"body":"a"' '[1]' '{"body_base64":"*"}' \
	    '{"body":"a"} x' '{"body":"a","headers":[]}' \
	    '{"body":"a","event_time":"soon"}' $'{"body":"\xff"}'; do
		n=$((n + 1))
		printf '%s\n' '{"body":"ok"}' '' "$bad" '{"body":"late"}' |
		    refuses 65 'line 3: .*; 1 message stored' mq-append -j "t$n"
		prints ok mq-tail "t$n"
	done
}

@test "-k, -t and -H go on every message, and over an envelope's own" {
	local format='{key},{tag},{headers}\n'

	seq 2 | mq-append -k k -t g -H a=0 -H b=x=y -H a=1 t
	prints 'k,g,{"b":"x=y","a":"1"} k,g,{"b":"x=y","a":"1"}' mq-tail -F "$format" t
	mq-tail -m 1 -j t | mq-append -j -k K -t G -H a=2 u
	prints 'K,G,{"b":"x=y","a":"2"}' mq-tail -F "$format" u
}

@test "equal keys share a queue, however they are given" {
	mq-topic create t queues=4
	for key in {a..l}; do
		echo x | mq-append -k "$key" t
		echo x | mq-append -w -k "$key" t
		echo "{\"body\":\"x\",\"key\":\"$key\"}" | mq-append -j t
	done
	mq-tail -F '{queue} {key}\n' t | sort -u >pairs
	assert_equal "$(wc -l <pairs)" 12
	(($(cut -d' ' -f1 pairs | uniq | wc -l) > 1))
}

@test "-q chooses a queue, which has to exist" {
	mq-topic create t queues=3
	mq-append -q 2 t <<<a
	refuses 64 'no queue 3' mq-append -q 3 t <<<b
	prints 2:a mq-tail -F '{queue}:{body}\n' t
}

@test "a message of 16 MiB is stored, and one a byte longer is not" {
	repeated $((16 * MIB)) >most
	{ echo a; cat most; echo; } >fits
	{ cat fits most; printf 'x\nlate\n'; } |
	    refuses 65 'line 3: .*max-message.*; 2 messages stored' mq-append t
	mq-tail t | cmp - fits
	mq-append -w w most
	{ cat most; printf x; } | refuses 65 '0 messages stored' mq-append -w w
	mq-tail -w w | cmp - most
}

@test "max-message bounds the body in every framing" {
	mq-topic create t max-message=4
	printf '1234\n12345\nb\n' | refuses 65 'line 2' mq-append t
	printf '1234\n12345' | refuses 65 'line 2' mq-append t
	printf '%s\0' 1234 12345 | refuses 65 'line 2' mq-append -0 t
	printf '{"body":"%s"}\n' 1234 12345 | refuses 65 'line 2' mq-append -j t
	printf 12345 | refuses 65 max-message mq-append -w t
	prints "1234 1234 1234 1234" mq-tail t
}

@test "an endless line is refused under a memory cap" {
	# An envelope may be six times as long as its body.
	local cap=(prlimit --as=$((256 * MIB)))

	# A sanitizer reserves terabytes of address space.
	[[ ${MQ_SANITIZED-} ]] &&
	    cap=(env "ASAN_OPTIONS=$ASAN_OPTIONS:hard_rss_limit_mb=512")
	{ seq 2; cat /dev/zero; } |
	    refuses 65 'line 3: .*; 2 messages stored' "${cap[@]}" mq-append t
	prints "1 2" mq-tail t
	yes | refuses 65 'line 1' "${cap[@]}" mq-append -0 t
	yes | refuses 65 max-message "${cap[@]}" mq-append -w t
	refuses 65 'line 1' "${cap[@]}" mq-append -j t /dev/zero
}

@test "a writer does not keep the copy of the state that it saved" {
	local writer before saved sent=0

	anon_kib() {
		awk '/^RssAnon/ { print $2 }' "/proc/$writer/status"
	}
	sends() {
		printf '%20000s\n' x >&7
		eventually has_lines ids $((++sent))
	}
	saves_anew() {
		sends && ! cmp -s "$saved" "$STORE_DIRECTORY/state/snapshot"
	}
	is_as_small() {
		[[ ${MQ_SANITIZED-} ]] || (($(anon_kib) < before + 500))
	}
	mq-topic create wide queues=10000
	seq 50000 | mq-append -K 1 wide
	spawn_fed mq-append -p t >ids
	sends
	writer=$(server_of $!)
	before=$(anon_kib)
	for saved in first second third; do
		cp "$STORE_DIRECTORY/state/snapshot" "$saved"
		eventually saves_anew
	done
	eventually is_as_small
}

@test "memory does not grow with the input" {
	yes "$(repeated 99)" | head -n 400000 >in
	within_memory 16000 mq-append t in
	within_memory 16000 mq-append -z t in
	within_memory 16000 mq-tail -g g t | cmp - <(cat in in)
	lags g t 0
	yes '' | head -n 2000000 | within_memory 16000 mq-append -p empty >/dev/null
	yes '' | head -n 2000000 >in
	within_memory 16000 mq-append -p --flush sync empty in >/dev/null
}

@test "memory stays within 16 MB and the largest message" {
	local bound=$((16000 + 16 * 1024))

	{ head -c $((12 * MIB)) /dev/urandom | base64 -w0; echo; } >in
	within_memory "$bound" mq-append t in
	within_memory "$bound" mq-tail t >out
	cmp in out
	within_memory "$bound" mq-append -z z in
	within_memory "$bound" mq-tail z >out
	cmp in out
}

@test "envelopes and templates keep to the same bound" {
	local bound=$((16000 + 16 * 1024))

	repeated $((16 * MIB)) | mq-append t
	within_memory "$bound" mq-tail -F '{offset} {body}\n' t >out
	within_memory "$bound" mq-tail -j t >out
	within_memory "$bound" mq-append -j u out
}

@test "-z and the compress setting shrink the log and change no byte" {
	seq -f 'a line that repeats itself %g' 20000 >in
	mq-append -s plain t in
	mq-append -s option -z t in
	mq-topic -s setting create t compress=yes
	mq-append -s setting t in
	for store in option setting; do
		mq-tail -s "$store" t | cmp - in
		mq-tail -s "$store" -o 12345 -m 1 t | cmp - <(sed -n 12346p in)
		(($(log_bytes "$store") * 4 < $(log_bytes plain)))
	done
}

@test "a line is visible, and its id printed, while the input stays open" {
	spawn_fed mq-append -p t >ids
	echo a >&7
	eventually has_lines ids 1
	prints a mq-tail t
	exec 7>&-
	ends_with 0 $!
}

@test "--linger gathers lines into one batch" {
	mq-topic create t
	spawn_fed mq-append --linger 1h t
	hand_over $! $'a\n'
	hand_over $! $'b\n'
	prints "" mq-tail t
	exec 7>&-
	ends_with 0 $!
	prints "a b" mq-tail t
	assert_equal "$(mq-check --dump | grep -c ' messages ')" 1
}

@test "--linger runs out though the input stays open" {
	spawn_fed mq-append --linger 50ms t
	echo a >&7
	eventually holds t 1
	echo b >&7
	eventually holds t 2
}

@test "a signal stores the whole lines that were read, and then kills" {
	for signal in TERM INT HUP; do
		spawn_fed mq-append --linger 1h -p "$signal" >ids 2>err
		hand_over $! $'a\nb\npart'
		kill "-$signal" $!
		ends_with $((128 + $(kill -l "$signal"))) $!
		prints "a b" mq-tail "$signal"
		mq-tail -F '{id}\n' "$signal" | cmp - ids
		grep -q '4 bytes are not stored' err
	done
}

@test "a signal stores no part of a -w message" {
	spawn_fed mq-append -w t 2>err
	hand_over $! $'a\nb\n'
	kill $!
	ends_with 143 $!
	prints "" mq-tail t
}

@test "a signal ends a busy writer on a line's boundary" {
	seq 300000 >in
	spawn_fed mq-append t 2>err
	cat in >&7
	kill $!
	ends_with 143 $!
	mq-tail t >out
	head -n "$(wc -l <out)" in | cmp - out
	[[ -s out ]]
}

@test "under nohup a hangup is ignored" {
	spawn_fed nohup mq-append t >out 2>&1
	hand_over $! $'a\n'
	kill -HUP $!
	hand_over $! $'b\n'
	exec 7>&-
	ends_with 0 $!
	prints "a b" mq-tail t
}

@test "-p prints ids in input order, over several queues" {
	mq-topic create t queues=5
	seq 20000 | awk '{ printf "{\"key\":\"%d\",\"body\":\"%d\"}\n", $1 % 17, $1 }' |
	    mq-append -j -p t >ids
	seq 20001 90000 | mq-append -p t >>ids
	mq-tail -F '{body} {id}\n' t | sort -n | cut -d' ' -f2 | cmp - ids
	assert_equal "$(sort -u ids | LC_ALL=C grep -cxE '[0-9a-f]{32}')" 90000
}

@test "-p prints the ids of what was stored before an error" {
	printf 'a\nb\nc' | says 65 '2 messages' mq-append --strict -p t >ids
	mq-tail -F '{id}\n' t | cmp - ids
}

@test "-v counts what is stored and what is dropped" {
	printf '%s\n' a b a | says 0 ': 2 messages stored, 1 duplicate dropped$' mq-append -v -U 1 t
	printf 'b\nc\ncut' |
	    says 65 '2 messages stored, counting 1 duplicate$' mq-append -v --strict -U 1 t
	prints "a b c" mq-tail t
}

@test "-u drops a second run, and no line of the first" {
	seq 3 | prints "" mq-append -u run t
	seq 3 | says 0 '0 messages stored, 3 duplicates' mq-append -v -u run t
	prints "run:1 run/2:2 run/3:3" mq-tail -F '{unique}:{body}\n' t
}

@test "ids that cannot be printed are an error that says what is stored" {
	says 75 'No space.*; 1 message stored' mq-append -p t <<<a >/dev/full
	prints a mq-tail t
}

@test "-p flushes once before the ids of each --batch, unless told otherwise" {
	mq-topic create t
	seq 5 >in
	traced fdatasync,write mq-append --batch 2 -p t in >ids
	assert_regex "$(flushes_and_ids)" '^(F+A){3}$'
	traced fdatasync,write mq-append --flush none --batch 2 -p t in >ids
	assert_equal "$(flushes_and_ids)" AAA
}

@test "the default flushes before exit, none never, and a topic sets a floor" {
	mq-topic create t
	traced fdatasync,fsync mq-append t <<<a
	grep -q commitlog/ trace
	traced fdatasync,fsync mq-append --flush none t <<<a
	run -1 grep commitlog/ trace
	mq-topic set t flush=sync
	traced fdatasync,fsync mq-append --flush none t <<<a
	grep -q commitlog/ trace
}

@test "writers that start together in a new store each keep their order" {
	for writer in a b c d; do
		seq -f "$writer%g" 500 >"$writer"
		spawn mq-append --batch 7 t "$writer"
		pids+=($!)
	done
	for pid in "${pids[@]}"; do
		ends_with 0 "$pid"
	done
	mq-tail t | sort -s -k1.1,1.1 | cmp - <(cat a b c d)
}

@test "bulky bodies of every kind pass through -j and -F unchanged" {
	local kind

	head -c $((3 * MIB + 1)) /dev/urandom >binary
	python3 -c 'print("é\\\"\0😀\n€x" * 300001)' >text
	for kind in binary text; do
		mq-append -w -k key "$kind" "$kind"
		mq-tail -j "$kind" >envelope
		mq-append -j "$kind.copy" envelope
		mq-tail -w -k key "$kind.copy" | cmp - "$kind"
		# Spelt with escapes, surrogate pairs among them.
		jq -ac . envelope | mq-append -j "$kind.ascii"
		mq-tail -w "$kind.ascii" | cmp - "$kind"
		mq-tail -F '{body}{key}{body}' "$kind" |
		    cmp - <(cat "$kind"; printf key; cat "$kind")
	done
}
