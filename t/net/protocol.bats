# mq-protocol(7): examples/client follows the page alone, and t/tools/peer
# breaks its rules, as a client and as a server.

load ../helpers

setup() {
	fresh_store
	root=$(realpath "$BATS_TEST_DIRNAME/../..")
	client=$root/examples/client
	peer=$root/t/tools/peer
	unset MQ_CREDENTIALS
}

# listens COMMAND...: spawn a server.  Sets url and port.
listens() {
	rm -f log
	spawn "$@" 2>log
	server=$!
	eventually grep -qs '^mq-serve: listening on ' log
	url=$(sed -n 's/^mq-serve: listening on //p' log)
	port=${url##*:}
}

serve() {
	listens mq-serve -l "127.0.0.1:${port:-0}" "$@"
}

restart() {
	kill -KILL "$server"
	wait "$server" || true
	serve
}

# watched [WRAPPER...]: serve, with the peak of memory measured and a client
# that follows the topic "bystander" throughout.
# shellcheck disable=SC2016 # sh expands it
watched() {
	mq-topic create t
	listens time -f %M -o peak "$@" sh -c 'echo $$ >pid; exec mq-serve -l 127.0.0.1:0'
	track "$(<pid)"
	spawn_piped mq-tail -s "$url" -f bystander
	follower=$!
	others_go_on
}

others_go_on() {
	mq-append -s "$url" bystander <<<hello
	takes hello
}

# unharmed MIB: others go on, no process has taken more, and the store is sound.
unharmed() {
	others_go_on
	kill "$follower" "$(<pid)"
	ends_with 0 "$server"
	[[ ${MQ_SANITIZED-} ]] || (($(<peak) < $1 * 1024)) || fail "peak of $(<peak) KiB"
	prints '' mq-check
}

# answers: try each case of the input, whose lines are as the peer prints them.
answers() {
	local cases

	cat >expected
	mapfile -t cases < <(cut -d : -f 1 expected)
	"$peer" client "$port" "${cases[@]}" >got
	diff expected got
}

# fakes CASE...: start a bad server for each; "url_of CASE" finds it.
fakes() {
	spawn "$peer" server "$@" >urls
	eventually has_lines urls $#
}

url_of() {
	sed -n "s/^$1 //p" urls
}

# gives_up CASE STATUS REGEX [OPTION...]: in one line, and in little memory.
gives_up() {
	BATS_TEST_TMPDIR=$(mktemp -d -p "$PWD") refuses "$2" "$3" \
	    command time -q -f %M -o "peak.$1" timeout 60 mq-tail -s "$(url_of "$1")" "${@:4}" t
	[[ ${MQ_SANITIZED-} ]] || (($(<"peak.$1") < 16384)) || fail "$1: peak of $(<"peak.$1") KiB"
}

has_members() {
	(($(mq-stat -j | jq -s 'map(.members // 0) | add') == $1))
}

@test "the page's transcript is what the server says" {
	serve
	sides=$("$peer" transcript "$port" "$root/man/mq-protocol.7")
	assert_equal "$sides" CSSCCSSSSCSCCSSSS
}

@test "the example appends and prints, over TCP and over --stdio" {
	serve
	{ seq 15000; printf '\n\xff\nno newline'; } >input
	for store in "$url" 'exec:mq-serve --stdio'; do
		"$client" "$store" append "${store%%:*}" <input
		cmp <(cat input; echo) <(mq-tail "${store%%:*}")
		cmp <(cat input; echo) <("$client" "$store" tail "${store%%:*}")
	done
	run -66 "$client" "$url" tail missing
}

@test "the example reads every layout, a filter's messages, and a group's share" {
	yes line | head -n 100 | mq-append -z -H h=v t
	printf 'nul\0' | mq-append -0 t
	printf '{"body":"%s","tag":"%s","event_time":"now"}\n' a x b y c x | mq-append -j t
	serve
	cmp <(mq-tail t) <("$client" "$url" tail t)
	prints 'a c' "$client" "$url" tail t -t x
	mq-tail -g g -m 99 t >/dev/null
	prints 'line nul a b c' "$client" "$url" tail t -g g
	lags g t 0
}

@test "the example follows and resends across restarts, and repeats nothing" {
	serve
	spawn "$client" "$url" tail t -f >plain
	spawn "$client" "$url" tail t -f -g g >grouped
	spawn_fed "$client" "$url" append t
	appender=$!
	for round in 1 2 3; do
		seq $((round * 20000 - 19999)) $((round * 20000)) >&7
		eventually has_lines grouped $((round * 20000 - 19999))
		restart
	done
	exec 7>&-
	ends_with 0 "$appender"
	eventually has_lines plain 60000
	eventually lags g t 0
	seq 60000 | cmp - <(mq-tail t)
	seq 60000 | cmp - plain
	seq 60000 | cmp - grouped
	mq-check --dump | grep -qE ' progress producing=[0-9a-f]{32} messages=60000$'
	seq 60000 | cmp - <("$root/examples/read-store" store t)
}

@test "bad greetings, lengths, batches and handles are refused, and harm nobody" {
	mq-topic create wide queues=1000
	watched
	answers <<-END
		garbage: 65 it does not begin with a hello; this is an mq server
		http: 65 it does not begin with a hello; this is an mq server
		tls: 65 it does not begin with a hello; this is an mq server
		no-hello: 65 it does not begin with a hello; this is an mq server
		long-hello: 65 it does not begin with a hello; this is an mq server
		wrong-magic: 65 a request is malformed
		too-new: 78 the client speaks protocol versions 2 to 9, and the server only 1; upgrade the older
		newer-too: 0 0
		oversized: 0 65 a request's length is past the limit
		long-append: 0 0 65 a request's length is past the limit
		no-length: 0 65 a request's length is past the limit
		unknown: 0 78 78 78 0 the server does not know request 128; upgrade it
		bomb: 0 0 65 a batch expands past the limit
		shy-bomb: 0 0 65 a batch is malformed
		frame-as-batch: 0 0 65 a batch is malformed
		frame-as-packet: 0 78 0 the server does not know request 131; upgrade it
		moved: 0 0 65 a request is malformed
		checksum: 0 0 65 a batch fails its checksum
		bad-tag: 0 0 65 a batch is malformed
		bad-header: 0 0 65 a batch is malformed
		nul-header: 0 0 65 a batch is malformed
		half-header: 0 0 65 a batch is malformed
		shared-tag: 0 0 65 a batch is malformed
		few-lines: 0 0 65 a batch is malformed
		many-lines: 0 0 65 a batch is malformed
		open-line: 0 0 65 a batch is malformed
		few-records: 0 0 65 a batch is malformed
		long-record: 0 0 65 a batch is malformed
		few-topics: 0 65 a request is malformed
		gap: 0 0 74 a batch follows message 5 of its producer, but only 0 are stored
		closed: 0 0 0 0 64 handle 0 is not open for that
		in-use: 0 0 64 handle 0 is in use
		wrong-kind: 0 0 64 64 handle 7 is not open for that
		wrong-way: 0 0 65 the consumer shares in another way
		high-handle: 0 65 a request is malformed
		no-source: 0 0 65 a commit is malformed
		bad-name: 0 64 64 bad group name '../g': a name cannot start with '.' or '-'
		shared-records: 0 0 65 only lines may share attributes, and not a unique id
		shared-widely: 0 0 65 the lines' attributes are too large to copy to so many queues; give a key or a queue
		globs: 0 64 a server takes at most 1024 topic patterns, of 1024 bytes each
		tags: 0 64 a server filters by at most 1024 tags, and as many headers
	END
	unharmed 32
	holds t 0
	holds wide 0
}

@test "a batch that overlaps is stored once, and a frame in a body is just a body" {
	mq-topic create t
	mq-group seek g t earliest
	serve
	answers <<<'twice: 0 0 0 0 0'
	prints 'a b' mq-tail t
	answers <<<'frame-as-body: 0 0 0'
	mq-index --rebuild
	mq-group show g
	holds t 3
}

@test "handles cannot pile up memory" {
	mq-topic defaults compress=yes
	watched
	answers <<<"heavy:$(printf ' 0%.0s' {1..15})"
	unharmed 96
}

@test "what a batch expands to counts against a quota" {
	printf '[u]\nwrite = *\nbytes-per-second = 10k\n' >access
	remote='exec:mq-serve --stdio --access access --user u'
	head -c 3M /dev/zero | mq-append -s "$remote" -z -w t
	refuses 75 quota mq-append -s "$remote" t <<<more
}

@test "clients that are mute, stall, trickle, never read or vanish are dropped" {
	head -c 16000000 /dev/zero | mq-append -w large
	seq 1000000 | mq-append large
	ASAN_OPTIONS=${ASAN_OPTIONS-}:verify_asan_link_order=0 watched faketime -f '+0 x10'
	seq 3 | mq-append t
	mq-group seek g t earliest
	spawn "$peer" client "$port" mute stall trickle deaf vanish >got
	slow=$!
	eventually has_members 1
	others_go_on
	ends_with 0 "$slow"
	assert_equal "$(<got)" $'mute:\nstall: 0 0\ntrickle: dropped\ndeaf: dropped\nvanish: 0 0 0'
	has_members 0
	prints '1 2 3' mq-tail -s "$url" -g g t
	unharmed 32
}

@test "one connection too many is told so, and the others go on" {
	echo first | mq-append t
	serve --max-connections 1
	spawn_piped mq-tail -s "$url" -f t
	follower=$!
	takes first
	run -75 "$client" "$url" tail t
	echo second | mq-append t
	takes second
	kill "$follower"
	eventually mq-topic -s "$url" list
}

@test "a frame that expands past the limit comes expanded, with its ids" {
	mq-topic create t max-message=32M
	{ echo short; head -c 21M /dev/zero; echo; } >input
	mq-append -z -t x t input
	mq-check --dump | grep -q ' zstd=220'
	serve
	mq-tail -s "$url" t | cmp input -
	cmp <(mq-tail -F '{id} {tag}\n' t) <(mq-tail -s "$url" -t x -F '{id} {tag}\n' t)
}

@test "a bad server is refused at once" {
	fakes sound garbage oversized bomb shy-bomb checksum control-frame request unasked \
	    wrong-type too-new escapes pings notices
	prints a mq-tail -s "$(url_of sound)" t
	gives_up garbage 69 'that is no mq server: it says "SSH-2.0-[[:print:]]*$'
	gives_up oversized 69 'impossible length'
	gives_up bomb 69 'expands past the limit'
	gives_up shy-bomb 74 'malformed'
	gives_up checksum 74 'fails its checksum'
	gives_up control-frame 69 'a frame is malformed'
	gives_up request 69 'impossible length or type'
	gives_up unasked 69 'more than was asked for'
	gives_up wrong-type 69 'wrong type'
	gives_up too-new 78 'server speaks protocol version 2, and this client only 1; upgrade mq$'
	gives_up escapes 77 '^[[:print:]]*$'
	gives_up pings 69 'talks and never answers'
	run -69 timeout 60 mq-tail -s "$(url_of notices)" t
	assert_equal "${#lines[@]}" 513
	assert_line -n 512 --partial 'talks and never answers'
}

@test "a server that is mute, falls silent or trickles is given up" {
	local waits=()

	fakes mute silence hollow trickle
	for case in mute silence hollow trickle; do
		gives_up $case 69 'does not answer' --timeout 500ms 3>&- &
		waits+=($!)
	done
	for pid in "${waits[@]}"; do
		wait "$pid"
	done
}

@test "mq-gc forgets a producer that has been silent for a day, and no sooner" {
	serve
	spawn_fed "$client" "$url" append t
	appender=$!
	echo one >&7
	eventually prints one mq-tail t
	kill -KILL "$appender"
	wait "$appender" || true
	mq-gc
	mq-check --dump | grep ' progress ' >before
	run -1 grep forgotten before
	at_time +2d mq-gc
	mq-check --dump | grep -q ' progress forgotten='
}
