# mq-http: compressed bodies, and duplicates in replies.
# shellcheck disable=SC2154 # http.bash sets the variables

load ../helpers
load ../http
load ../cluster

T=/topics/t/messages
BULK="$T?format=jsonl"

# deflate WINDOW-BITS: zlib's format, or with a negative number the bare stream.
deflate() {
	python3 -c 'import sys, zlib
c = zlib.compressobj(wbits=int(sys.argv[1]))
sys.stdout.buffer.write(c.compress(sys.stdin.buffer.read()) + c.flush())' "$1"
}

# coded CODING FILE: set "sent" to curl's options for that body.
coded() {
	sent=(-H "Content-Encoding: $1" --data-binary "@$2")
}

envelopes() {
	seq "$@" | sed 's/.*/{"body":"&"}/'
}

@test "a compressed body is stored decompressed, under any spelling of its coding" {
	gateway
	{ all_bytes; seq 300000; } >plain
	while IFS=: read -r coding command; do
		$command <plain >packed
		coded "$coding" packed
		answers 201 $T "${sent[@]}"
		answers 201 $T "${sent[@]}" -H 'Transfer-Encoding: chunked'
		mq-tail -w -n 2 t | cmp - <(cat plain plain)
	done <<-'END'
		gzip:gzip -1
		X-GZip:gzip -1
		identity, GZIP ,:gzip -1
		deflate:deflate 15
		Deflate:deflate -15
		zstd:zstd -q
		Identity:cat
	END
	for tool in gzip zstd; do
		{ echo one | $tool -c; $tool -c </dev/null; echo two | $tool -c; } >packed
		coded $tool packed
		answers 201 "$T?keep=content-*" "${sent[@]}"
		prints 'one two' mq-tail -w -n 1 t
		prints content-type jq -r '.headers | keys[]' <(mq-tail -j -n 1 t)
	done
	echo queues=3 | gzip >packed
	coded gzip packed
	answers 201 /topics/u -X PUT "${sent[@]}"
	answers 200 /topics/u -H 'Content-Encoding: gzip'
	prints 3 jq .queues reply
	stops_cleanly
}

@test "an unknown coding, or a stream that is not whole, is refused and not stored" {
	mq-topic create t
	gateway
	fails 415 'unknown Content-Encoding ..br' $T -H 'Content-Encoding: br' -d x
	has_header 'Accept-Encoding: gzip, deflate, zstd'
	fails 415 'both gzip and zstd' $T -H 'Content-Encoding: gzip' -H 'Content-Encoding: zstd' -d x
	envelopes 1000 >plain
	for pair in gzip:gzip zstd:zstd 'deflate:deflate 15'; do
		${pair#*:} <plain >whole
		head -c -1 whole >short
		{ cat short; tail -c 1 whole | tr '\0-\377' '\1-\377\0'; } >altered
		cat whole plain >followed
		for file in short altered followed plain /dev/null; do
			coded "${pair%:*}" $file
			fails 400 "not valid ${pair%:*}" $T "${sent[@]}"
			fails 400 "not valid ${pair%:*}.*\"stored\":0" "$BULK" "${sent[@]}"
		done
	done
	zstd -q --long=27 <plain >packed
	coded zstd packed
	fails 400 'window is larger than 8M' $T "${sent[@]}"
	holds t 0
	stops_cleanly
}

@test "random streams, whole or damaged, are stored exactly or refused" {
	gateway
	python3 "$BATS_TEST_DIRNAME/codings.py" "${base##*:}" "${FAULT_SEED:-1}"
	stops_cleanly
}

@test "limits apply to the decompressed bytes, and a flood of them takes no memory" {
	mq-topic create t max-message=1k
	gateway
	head -c 1024 /dev/urandom | gzip >packed
	coded gzip packed
	answers 201 $T "${sent[@]}"
	head -c 1025 /dev/zero | gzip >packed
	fails 413 'decompressed body is larger.*max-message' $T "${sent[@]}"
	head -c 10M /dev/zero | zstd -q >frame
	yes frame | head -n 100 | xargs cat >packed
	coded zstd packed
	fails 413 max-message $T "${sent[@]}"
	fails 413 'too long' "$BULK" "${sent[@]}"
	fails 413 "route's limit" /receipts/ack "${sent[@]}"
	holds t 1
	((MQ_SANITIZED || $(awk '/^VmHWM/ { print $2 }' "/proc/$gateway/status") < 100000))
}

@test "compressed envelopes are stored as they come" {
	gateway
	envelopes 200000 | gzip -1 >packed
	coded gzip packed
	answers 201 "$BULK&ids=no" "${sent[@]}"
	mq-tail t | cmp - <(seq 200000)
	head -c -100 packed >short
	coded gzip short
	fails 400 'cut short' '/topics/u/messages?format=jsonl&ids=no' "${sent[@]}"
	mq-tail u | cmp - <(seq "$(jq .stored reply)")

	connects
	printf '%s\r\n' 'POST /topics/v/messages?format=jsonl&ids=no HTTP/1.1' 'Host: localhost' \
	    'Transfer-Encoding: chunked' 'Content-Encoding: gzip' '' >&9
	for n in 1 2; do
		# A chunk for each byte.
		envelopes $n $n | gzip | perl -0777 -pe 's/./1\r\n$&\r\n/gs' >&9
		eventually holds v $n
	done
	printf '0\r\n\r\n' >&9
	hears 201
	assert_equal "$reply" '{"stored":2}'
}

# uniques ID...: an envelope for each; "-" has no unique id.
uniques() {
	printf '{"body":"","unique":"%s"}\n' "$@" | sed 's/,"unique":"-"//'
}

marks_duplicates() {
	answers 201 "$T?unique=a" -d first
	first=$reply
	answers 201 $T -H 'Idempotency-Key: a' -d again
	assert_equal "$reply" "${first%\}},\"duplicate\":true}"
	answers 201 "$BULK" -d "$(uniques b a - c b - d a c)"$'\n'
	prints '9 4 [1,4,7,8]' jq -c '.stored, .duplicates, .duplicate_indexes' reply
	answers 201 "$BULK&ids=no" -d "$(uniques e d -)"
	assert_equal "$reply" '{"stored":3,"duplicates":1}'
	answers 201 "$BULK&ids=no" -d "$(uniques f)"
	assert_equal "$reply" '{"stored":1}'
	fails 400 '"stored":2,"duplicates":1}' "$BULK&ids=no" -d "$(uniques g f)"$'\nbad'

	# Clients that share a batch: of each id's three, just one is the original.
	for n in {1..150}; do
		printf '%s\n' next "url=$base$T?unique=n$((n / 3 % 50))" "data=$n" "output=r.$n" 'noproxy=*'
	done | tail -n +2 >config
	curl -q -fsS -Z --parallel-immediate --parallel-max 16 -K config
	diff <(grep -L duplicate r.* | sort) \
	    <(mq-tail -F '{unique} r.{body}\n' t | sed -n 's/^n[0-9]* //p' | sort)
	stops_cleanly
}

@test "duplicates are marked in the reply" {
	mq-topic create t queues=4
	gateway
	marks_duplicates
}

@test "duplicates are marked through a server" {
	mq-topic create t queues=4
	spawn mq-serve -l ./mq.sock 2>log
	eventually test -S mq.sock
	gateway -s unix:mq.sock
	marks_duplicates
}

@test "duplicates are marked in a cluster of two broker groups" {
	fresh_cluster
	name_servers 1
	broker_group a
	broker_group b
	mq-topic create t queues=4 brokers=a,b
	gateway
	marks_duplicates
}
