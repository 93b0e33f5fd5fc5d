#!/usr/bin/env bats
# Logging in, rights and quotas, through mq-serve.  A command that is not run
# "as" a user opens the store's directory.
# shellcheck disable=SC2030,SC2031 # each test sets its own url

load ../helpers

# Each test starts from this store and these users.
setup_file() {
	cd "$BATS_FILE_TMPDIR" || return
	export MQ_STORE=$PWD/store
	user ops 'admin=*'
	user acme prefix=acme. 'read=public.*'
	user reader 'read=acme.*'
	user writer 'write=acme.*'
	user member 'read=acme.*,group/acme.*'
	mq-topic defaults flush=none
	for owner in acme zed public; do
		mq-append -k key "$owner.t" <<<"of-$owner"
		mq-group seek "$owner.g" "$owner.t" earliest >/dev/null
		mq-append --txn "$owner.x" "$owner.t" <<<"later-$owner"
	done
}

setup() {
	fresh_store
	cp -a "$BATS_FILE_TMPDIR"/. .
	unset MQ_CREDENTIALS NOTIFY_SOCKET
}

# user NAME [KEY=VALUE...]
user() {
	mq-user add access "$@" >"$1.credentials"
}

# serve [OPTION...]: sets server, and url to its TCP address.
serve() {
	rm -f log
	spawn mq-serve --access access -l "unix:$PWD/socket" -l tcp://127.0.0.1:0 "$@" 2>log
	server=$!
	eventually grep -qs 'listening on tcp:' log
	url=$(sed -n 's/.*listening on \(tcp:\)/\1/p' log)
}

# as USER COMMAND...
as() {
	MQ_STORE=$url MQ_CREDENTIALS=$1.credentials "${@:2}"
}

denied() {
	refuses 77 'permission denied' as "$@" </dev/null
}

# hidden COMMAND...: acme gets the same refusal whether % stands for the prefix
# of what exists or of what does not.
hidden() {
	run -77 as acme "${@//%/zed}" </dev/null
	local real=$output

	assert_equal "${#lines[@]}" 1
	run -77 as acme "${@//%/nil}" </dev/null
	assert_output "${real//zed/nil}"
}

# sees USER FILTER COMMAND...: what jq makes of its JSON.
sees() (
	set -o pipefail
	as "$1" "${@:3}" -j | jq -r "$2 // empty"
)

# follow USER: spawn a follower of acme.t, and wait until it is served.
follow() {
	rm -f "$1.out"
	as "$1" spawn mq-tail -f acme.t >"$1.out" 2>"$1.err"
	eventually has_lines "$1.out" 1
}

# lasts MILLISECONDS COMMAND...: it succeeds, and takes at least so long.
lasts() {
	local start=${EPOCHREALTIME/[.,]/} taken

	"${@:2}" || return
	taken=$(((${EPOCHREALTIME/[.,]/} - start) / 1000))
	((taken >= $1)) || fail "${*:2}: took only $taken ms"
}

@test "a secret logs in, and a wrong one looks like an unknown user" {
	serve
	sed 's/^secret = /&x/' acme.credentials >wrong.credentials
	sed 's/^user = /&x/' acme.credentials >unknown.credentials
	sed '/^secret/d' acme.credentials >bare.credentials
	chmod 600 ./*.credentials
	secret=$(sed -n 's/^secret = //p' acme.credentials)
	for url in "$url" "unix:$PWD/socket"; do
		prints of-acme as acme mq-tail acme.t
		refuses 77 MQ_CREDENTIALS mq-tail -s "$url" acme.t
		run -77 as wrong mq-tail acme.t
		refute_output --partial "$secret"
		first=$output
		for who in unknown bare; do
			run -77 as "$who" mq-tail acme.t
			assert_output "$first"
		done
	done
	run -1 grep -F "$secret" log
}

@test "a uid counts only on a Unix socket, and rescues no wrong secret" {
	user me "uid=$EUID" 'read=zed.*'
	user guest --no-secret anonymous=yes 'read=public.*'
	serve
	prints of-public mq-tail -s "$url" '*'
	url=unix:$PWD/socket
	prints of-zed mq-tail -s "$url" '*'
	prints of-acme as reader mq-tail '*'
	sed -i 's/^secret = /&x/' me.credentials
	refuses 77 'wrong user or secret' as me mq-tail zed.t
}

@test "credentials are private, checked, and chosen by URL" {
	serve
	{ cat reader.credentials; mq-user renew -s "$url" access ops; } >both.credentials
	prints of-acme as both mq-tail -s "unix:$PWD/socket" '*'
	kill -HUP "$server"
	eventually as both mq-tail zed.t
	chmod o+r both.credentials
	refuses 78 'everyone can read' as both mq-tail acme.t
	refuses 78 MQ_CREDENTIALS as missing mq-tail -f acme.t
	echo 'password = x' >>acme.credentials
	refuses 78 'acme.credentials:3: unknown key' as acme mq-tail acme.t
}

@test "a file that everyone can write is refused" {
	serve
	chmod 602 acme.credentials access
	refuses 78 'everyone can write' as acme mq-tail acme.t
	refuses 78 'everyone can write' mq-serve --stdio --access access
}

@test "a heading is a URL, whose scheme and host are in any case" {
	serve
	url=tcp://localhost:${url##*:}
	sed -i "1i [${url^^}]" acme.credentials
	prints of-acme as acme mq-tail acme.t
	sed -i "1c [UNIX:$PWD/SOCKET]" acme.credentials
	refuses 77 'credentials are needed' as acme mq-tail -s "unix:$PWD/socket" acme.t
	sed -i "1c [${url#tcp://}]" acme.credentials
	refuses 78 "credentials:1: a heading is a store's URL" as acme mq-tail acme.t
}

@test "rights in another broker's syntax are refused, not misread" {
	while IFS=: read -r line why; do
		printf '[u]\n%s\n' "$line" >access
		refuses 78 "access:2: .*$why" mq-serve --stdio --access access </dev/null
	done <<-'END'
		read = * !zed.t:nothing can be excluded
		read = .*:not a regular expression
		read = ^acme:not a regular expression
		read = acme.t|zed.t:not a regular expression
		write = acme.{a,b}:braces
		read = acme.#:the wildcard is
		read = acme.>:the wildcard is
		read = group/acme.+.x:the wildcard is
		certificate = /CN=acme:common name
	END
	refuses 64 'user' mq-serve --stdio --access access --user ''
}

@test "read, write and admin each allow their own" {
	serve
	url=unix:$PWD/socket
	prints '' as writer mq-append acme.new <<<x
	prints x as reader mq-tail acme.new
	denied writer mq-tail acme.t
	denied writer mq-query -k key acme.t
	denied reader mq-append acme.t
	denied writer mq-append --txn acme.x acme.t
	denied writer mq-txn commit acme.x
	for who in reader writer; do
		prints 'acme.new acme.t' sees "$who" .topic mq-topic list
		prints '' sees "$who" .group mq-stat
		as "$who" mq-topic show acme.t >/dev/null
		denied "$who" mq-topic create acme.u
		denied "$who" mq-topic set acme.t queues=2
		denied "$who" mq-topic delete acme.t
	done
	refuses 66 'no such topic' as writer mq-tail '*'
	denied reader mq-tail -g acme.g --peek acme.t
	prints of-acme as member mq-tail -g acme.g acme.t
	denied member mq-group seek acme.g acme.t earliest
	denied member mq-group redrive acme.g
	denied member mq-group delete acme.g
	as acme mq-group seek acme.g acme.t earliest >/dev/null
	prints '' as acme mq-txn commit acme.x
	prints 'of-acme later-acme' as acme mq-work -g acme.w acme.t -- awk 1
	prints '' as acme mq-group delete acme.g
	prints '' as acme mq-topic delete acme.new
}

@test "only admin = * has the store as a whole" {
	user all 'read=*' 'write=*' 'admin=?*,group/*,transaction/*'
	serve
	for command in mq-gc 'mq-gc -n' mq-check 'mq-check --dump' mq-index 'mq-topic defaults queues=2'; do
		read -ra words <<<"$command"
		denied all "${words[@]}"
		as ops "${words[@]}" >/dev/null
	done
	prints 'acme.x zed.x public.x' sees ops .transaction mq-txn list
}

@test "a tenant is refused another's names, and cannot tell which exist" {
	serve
	mq-check --dump >before
	hidden mq-tail %.t
	hidden mq-tail -f acme.t %.t
	hidden mq-tail -g acme.g %.t
	hidden mq-tail -g %.g acme.t
	hidden mq-tail -g %.g --peek public.t
	hidden mq-work -g acme.g %.t -- true
	hidden mq-work -g %.g acme.t -- true
	hidden mq-pipe -g acme.g %.t acme.t -- cat
	hidden mq-pipe -g acme.g acme.t %.t -- cat
	hidden mq-query -k key %.t
	hidden mq-append %.t
	hidden mq-append --txn %.x acme.t
	hidden mq-append --txn acme.x %.t
	hidden mq-txn commit %.x
	hidden mq-txn abort %.x
	hidden mq-stat %.t
	for verb in create show delete; do
		hidden mq-topic "$verb" %.t
	done
	hidden mq-topic set %.t max-age=1
	for verb in show redrive delete; do
		hidden mq-group "$verb" %.g
	done
	hidden mq-group seek %.g acme.t latest
	hidden mq-group seek -n acme.g %.t latest
	mq-check --dump | diff before -
}

@test "globs, listings and lookups leave out what is another's" {
	mq-group seek zed.g public.t earliest >/dev/null
	mq-group seek acme.g zed.t earliest >/dev/null
	serve
	prints 'of-acme of-public' as acme mq-tail '*'
	prints 'of-acme of-public' as acme mq-query -k key
	prints 'acme.t public.t' sees acme .topic mq-topic list
	prints acme.x sees acme .transaction mq-txn list
	for command in 'mq-group list' 'mq-group show acme.g' mq-stat 'mq-stat --prometheus' \
	    'mq-query -k key *' 'mq-tail -g acme.g *' 'mq-work -g acme.w * -- cat'; do
		read -ra words <<<"$command"
		run -0 as acme "${words[@]}"
		refute_output --regexp 'zed|public\.g|request'
	done
	for command in mq-tail mq-stat 'mq-query -k key'; do
		read -ra words <<<"$command"
		run as acme "${words[@]}" 'zed*'
		first=$status$output
		run as acme "${words[@]}" 'nil*'
		assert_equal "$status$output" "${first//zed/nil}"
	done
	mq-topic create acme.u
	mq-group seek zed.g acme.u earliest >/dev/null
	mq-append acme.u <<<x
	refuses 75 ': a group has a backlog' as acme mq-topic set acme.u queues=2
	mq-topic delete acme.u
	id=$(mq-tail -F '{id}' zed.t)
	prints of-zed as ops mq-query -i "$id"
	run -1 as acme mq-query -i "$id"
	first=$output
	mq-topic delete zed.t
	run -1 as acme mq-query -i "$id"
	assert_output "$first"

	as acme spawn mq-tail -f '*' >followed
	eventually has_lines followed 2
	mq-append zed.new <<<secret
	mq-append acme.new <<<new
	eventually has_lines followed 3
	prints 'of-acme of-public new' cat followed
}

@test "a receipt is no use without rights to its group and its topic" {
	serve
	receipt=$(mq-tail -g zed.g --lease 1h -F '{receipt}' zed.t)
	denied acme mq-ack "$receipt"
	# Its last attempt: to give it up would copy it to acme.w.dead.
	receipt=$(mq-tail -g acme.w --lease 1h --attempts 1 -F '{receipt}' zed.t)
	run ! as acme mq-ack --nack "$receipt"
	refute_output --partial zed
	run ! mq-tail acme.w.dead
	receipt=$(as member mq-tail -g acme.l --lease 1h -F '{receipt}' acme.t)
	prints '' as member mq-ack "$receipt"
}

@test "a redrive writes only where the user may" {
	serve
	run -1 as acme mq-work -g acme.w --attempts 1 acme.t public.t -- false
	mq-tail -j -m 1 acme.w.dead | sed 's/"\(acme\|public\)\.t"/"zed.t"/' |
	    as acme mq-append -j acme.w.dead
	run -0 --separate-stderr as acme mq-group redrive acme.w
	assert_output 1
	holds acme.w.dead 2
	prints '1 1' sees ops 'select(.type == "topic").messages' mq-stat zed.t public.t
}

@test "--read-only refuses every change, even an admin's" {
	serve --read-only
	mq-check --dump >before
	prints of-acme as ops mq-tail -g acme.g --peek acme.t
	prints of-zed as ops mq-query -k key zed.t
	for command in 'mq-append acme.t' 'mq-tail -g acme.g acme.t' 'mq-work -g w acme.t -- true' \
	    'mq-topic delete acme.t' 'mq-topic defaults queues=2' 'mq-group delete acme.g' \
	    'mq-group seek acme.g acme.t latest' 'mq-group redrive acme.g' 'mq-txn commit acme.x' \
	    mq-gc 'mq-check --repair' 'mq-index --rebuild'; do
		read -ra words <<<"$command"
		refuses 77 read-only as ops "${words[@]}" </dev/null
	done
	denied acme mq-tail zed.t
	mq-check --dump | diff before -
}

@test "SIGHUP ends the sessions of changed users, and only those" {
	serve
	follow acme
	sockets_of "$server" >before
	follow reader
	removed=$!
	follow member
	renewed=$!
	mq-user remove access reader
	mq-user renew access member >/dev/null
	kill -HUP "$server"
	ends_with 77 "$removed"
	ends_with 77 "$renewed"
	mq-append acme.t <<<more
	eventually has_lines acme.out 2
	sockets_of "$server" | diff before -
	prints 'of-acme of-acme' cat reader.out member.out

	echo nonsense >>access
	kill -HUP "$server"
	eventually grep -q 'access:[0-9]*: expected' log
	prints 'of-acme more' as acme mq-tail acme.t
	denied acme mq-tail zed.t
}

@test "the connection quota spans servers, and frees a dead client's place" {
	user few 'read=acme.*' connections=2
	serve
	follow few
	rm socket
	serve
	follow few
	follower=$!
	refuses 75 'over quota: connections = 2' as few mq-tail --timeout 0.1 acme.t
	prints of-acme as acme mq-tail acme.t
	kill -KILL "$follower"
	eventually as few mq-tail acme.t
}

@test "the byte quota slows a user, in both directions" {
	user slow prefix=acme. bytes-per-second=1M
	user slower prefix=acme. bytes-per-second=1M
	serve
	seq -f %099g 14000 >input
	lasts 300 as slow mq-append acme.big input
	lasts 100 as slower mq-tail acme.big >output
	cmp input output
}

@test "the byte quota refuses a user deep in debt, however it came about" {
	user slow prefix=acme. bytes-per-second=1k
	serve
	id=$(head -c 1M /dev/zero | mq-append -wp acme.big)
	as slow mq-query -i "$id" >/dev/null
	eventually refuses 75 'over quota: bytes-per-second = 1k' \
	    as slow mq-tail --timeout 5 acme.t 2>/dev/null
	refuses 75 'over quota' as slow mq-append --timeout 5 acme.t <<<x
	prints of-acme as acme mq-tail acme.t
}

@test "a reader of messages larger than its quota is slowed, not refused" {
	user slow prefix=acme. bytes-per-second=1M
	serve
	for _ in 1 2 3; do
		head -c 600k /dev/zero | mq-append -w acme.big
	done
	lasts 150 as slow mq-tail --timeout 0.15 -w acme.big >output
	prints $((3 * 600 * 1024)) stat -c %s output
}

@test "a client that keeps its connection full is revoked all the same" {
	serve
	as writer spawn timeout 20 mq-append acme.flood < <(seq 100000000) 2>err
	flood=$!
	eventually mq-tail -m 1 acme.flood
	mq-user remove access writer
	kill -HUP "$server"
	ends_with 77 "$flood"
}

# The server and its clients all run in a new network namespace.
@test "a secret leaves the machine in clear only when that is asked for" {
	unshare -rn true || skip "no network namespaces"
	rm -f log
	spawn unshare -rn sh -ec 'ip link set lo up; ip address add 192.0.2.1/32 dev lo
	    exec mq-serve --access access --plaintext -l tcp://192.0.2.1:0' 2>log
	inside=(nsenter -t $! -U -n --preserve-credentials)
	eventually grep -qs 'listening on' log
	url=$(sed -n 's/.*listening on //p' log)
	refuses 78 'cleartext = yes' as acme traced write,writev,sendto,sendmsg -s 999 \
	    "${inside[@]}" mq-tail acme.t
	run -1 grep -F "$(sed -n 's/^secret = //p' acme.credentials)" trace
	echo 'cleartext = yes' >>acme.credentials
	prints of-acme as acme "${inside[@]}" mq-tail acme.t
}

@test "mq-stat counts the requests that were served" {
	run -0 mq-stat
	refute_output --partial REQUEST
	serve
	as acme mq-topic create acme.a
	as acme mq-topic create acme.b
	denied acme mq-topic create zed.c
	prints '3 1 true' sees ops 'select(.request == "change") | (.count, .failures,
	    0 < .median_seconds and .median_seconds <= .p99_seconds)' mq-stat
	run -0 mq-stat
	assert_line --regexp '^REQUEST +COUNT +FAILURES +MEDIAN +P99 +TOTAL$'
	assert_line --regexp '^change +3 +1( +[0-9.]+[um]?s){3}$'
	mq-stat --prometheus >mq.prom
	promtool check metrics <mq.prom
	grep -Fx 'mq_request_duration_seconds_bucket{request="change",le="+Inf"} 3' mq.prom
	grep -Fx 'mq_request_duration_seconds_count{request="change"} 3' mq.prom
	grep -Fx 'mq_request_failures_total{request="change"} 1' mq.prom
	grep '_bucket{request="change"' mq.prom | sort -cs -nk 2
}
