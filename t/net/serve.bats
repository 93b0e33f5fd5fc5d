# mq-serve and the ways to reach it: sockets, TLS, helpers, ssh and systemd.
# shellcheck disable=SC2030,SC2031,SC2154 # the fixtures set url, port and more

load ../helpers
load ../servers

setup_file() {
	cd "$BATS_FILE_TMPDIR" || return
	authority ca
	authority other-ca
	certificate server ca subjectAltName=DNS:localhost,IP:127.0.0.1
	certificate elsewhere ca subjectAltName=DNS:elsewhere.invalid
	certificate alice ca extendedKeyUsage=clientAuth
	certificate web ca extendedKeyUsage=serverAuth
	certificate stranger other-ca extendedKeyUsage=clientAuth
}

setup() {
	fresh_store
	root=$(realpath "$BATS_TEST_DIRNAME/../..")
	keys=$BATS_FILE_TMPDIR
	tls=(--tls-cert "$keys/server.pem" --tls-key "$keys/server.key")
	unset MQ_CREDENTIALS MQ_SSH NOTIFY_SOCKET
}

# works URL: a message goes in and comes out.
works() {
	local word=w$RANDOM

	prints '' mq-append -s "$1" t <<<"$word"
	prints "$word" mq-tail -s "$1" -n 1 t
}

# follow URL: spawn a follower, and wait until it is served.  Sets follower.
follow() {
	mq-append t <<<first
	rm -f followed
	spawn mq-tail -s "$1" -f -n 1 t >followed 2>follower.log
	follower=$!
	eventually has_lines followed 1
}

# has_clients N: the server has just so many connections.
has_clients() {
	(($(sockets_of "$server" | wc -l) == $(grep -c 'listening on' log) + $1))
}

# own_network: make one, with 192.0.2.1 for an address that is not loopback.
# Sets inside to the words that run a command there.
own_network() {
	((EUID == 0)) || skip "only root can make a network"
	spawn unshare -n sh -c 'ip link set lo up && ip address add 192.0.2.1 dev lo &&
	    touch network && exec sleep 60'
	inside=(nsenter -t $! -n)
	eventually test -e network
}

# activates WORDS...: spawn systemd-socket-activate, and wait for its sockets.
activates() {
	rm -f log
	spawn "${inside[@]}" systemd-socket-activate -E MQ_STORE -E ASAN_OPTIONS "$@" 2>log
	server=$!
	eventually logs '^Listening on '
}

@test "it listens on paths, IPv4, IPv6 and names, and creates the store" {
	serve -l a.sock --listen "unix:$PWD/b.sock" -l 127.0.0.1:0 -l 'tcp://[::1]:0' \
	    -l TCP://localhost:0
	assert [ -e store/format ]
	eventually has_lines log 5
	mapfile -t urls < <(sed 's/.* on //' log)
	assert_regex "${urls[*]}" '^unix:a.sock unix:/.*/b.sock tcp://127.0.0.1:[0-9]+ tcp://\[::1]:'
	for store in "${urls[@]}" "TCP://localhost:${urls[4]##*:}/" UNIX:a.sock; do
		works "$store"
	done
}

@test "a stale socket is replaced; a live one, a port in use and a file are not" {
	serve -l sock
	refuses 69 'unix:sock: Address already in use' mq-serve -l sock
	works unix:sock
	kill -KILL "$server"
	eventually has_ended "$server"
	refuses 69 'reach unix:sock: Connection refused' mq-topic list -s unix:sock --timeout 0.1
	serve -l 127.0.0.1:0 -l sock
	works unix:sock
	refuses 69 'Address already in use' mq-serve -l fresh -l "$url"
	assert [ ! -e fresh ]
	echo precious >file
	refuses 69 'File exists' mq-serve -l file
	assert_equal "$(<file)" precious
}

@test "misuse and bad files are refused before anything is made" {
	refuses 64 'give --listen or --stdio' mq-serve
	refuses 64 'exclude' mq-serve --stdio -l sock
	refuses 64 'needs --stdio and --access' mq-serve --stdio --user u
	refuses 64 'must be a directory' mq-serve --stdio -s unix:sock
	refuses 64 'no port' mq-serve -l 7700
	refuses 64 'port is not' mq-serve -l 127.0.0.1:65536
	refuses 64 'unknown scheme' mq-serve -l http://127.0.0.1:0
	refuses 64 'from 1 to 107' mq-serve -l "$(printf %0200d/s 0)"
	refuses 64 'needs --tls-cert' mq-serve -l tls://127.0.0.1:0
	refuses 64 'need each other' mq-serve -l sock --tls-key k
	refuses 64 'needs --tls-cert' mq-serve -l sock --tls-ca ca
	refuses 64 'no TCP socket' mq-serve -l sock "${tls[@]}"
	refuses 64 'max-connections' mq-serve -l sock --max-connections 0
	refuses 78 'read none: No such' mq-serve -l 127.0.0.1:0 --tls-cert none --tls-key none
	refuses 78 'do not match' mq-serve -l 127.0.0.1:0 "${tls[@]}" --tls-key "$keys/ca.key"
	echo nonsense >access
	refuses 78 access mq-serve -l sock --access access
	refuses 66 store mq-serve -l sock --read-only
	assert [ ! -e store ]
	assert [ ! -e sock ]
}

@test "beyond loopback it serves only those who prove who they are" {
	own_network
	for address in 0.0.0.0:0 '[::]:0' 192.0.2.1:0; do
		refuses 78 'not loopback' "${inside[@]}" mq-serve -l "$address"
	done
	refuses 78 'not loopback' "${inside[@]}" mq-serve -l 192.0.2.1:0 "${tls[@]}"
	refuses 78 'not loopback' "${inside[@]}" mq-serve -l tcp://192.0.2.1:0 "${tls[@]}" \
	    --tls-ca "$keys/ca.pem"
	listens "${inside[@]}" mq-serve -l 192.0.2.1:0 "${tls[@]}" --tls-ca "$keys/ca.pem"
	port=7700
	for how in --fdname=mq --accept; do
		activates -l "192.0.2.1:$((++port))" "$how" mq-serve
		run -69 "${inside[@]}" mq-topic list -s "tcp://192.0.2.1:$port" --timeout 0.1
		eventually logs 'not loopback'
	done
}

@test "a secret crosses plain TCP only on loopback, unless that is asked for" {
	own_network
	export MQ_CREDENTIALS=$PWD/credentials
	(umask 077 && mq-user add access ops 'admin=*' >credentials)
	listens "${inside[@]}" mq-serve -l 0.0.0.0:7700 --access access --plaintext
	"${inside[@]}" mq-append -s tcp://127.0.0.1:7700 t <<<1
	run ! "${inside[@]}" mq-tail -s tcp://192.0.2.1:7700 t
	assert_output --partial cleartext
	echo 'cleartext = yes' >>credentials
	prints 1 "${inside[@]}" mq-tail -s tcp://192.0.2.1:7700 t
}

@test "no server takes secrets off loopback without TLS, unless given --plaintext" {
	own_network
	mq-user add access ops 'admin=*' >/dev/null
	for name in serve names http mqtt stomp; do
		command=("${inside[@]}" "mq-$name" --access access)
		for address in 0.0.0.0:0 '[::]:0' 192.0.2.1:0; do
			refuses 78 'unencrypted.*--plaintext' "${command[@]}" -l 127.0.0.1:0 -l "$address"
		done
		refuses 78 unencrypted "${command[@]}" "${tls[@]}" -l 192.0.2.1:0 -l tcp://192.0.2.1:0
		for allowed in '-l 127.0.0.2:0' '-l [::1]:0' '-l 0.0.0.0:0 --plaintext' \
		    "-l 0.0.0.0:0 ${tls[*]}"; do
			read -ra words <<<"$allowed"
			rm -f log
			spawn "${command[@]}" "${words[@]}" 2>log
			eventually logs 'listening on'
			kill $!
			ends_with 0 $!
		done
	done
	refuses 78 'not loopback' "${inside[@]}" mq-serve -l 0.0.0.0:0 --plaintext
}

@test "nor on a socket from systemd or inetd" {
	own_network
	mq-user add access ops 'admin=*' >/dev/null
	port=7700
	for how in '--fdname=mq mq-serve' '--accept mq-serve' '--accept --inetd mq-serve --stdio'; do
		read -ra words <<<"$how"
		# The second takes IPv4 too, as a mapped address.
		for host in 192.0.2.1 '[::]'; do
			activates -l "$host:$((++port))" "${words[@]}" --access access
			run -69 "${inside[@]}" mq-topic list -s "tcp://192.0.2.1:$port" --timeout 0.1
			eventually logs 'secrets would cross'
		done
	done
	activates -l "[::]:$((++port))" --accept mq-serve --access access
	refuses 77 'credentials are needed' "${inside[@]}" mq-topic list -s "tcp://127.0.0.1:$port"
}

@test "nor after a reload that adds the first secret" {
	own_network
	mq-user add access guest --no-secret anonymous=yes 'admin=*'
	listens "${inside[@]}" mq-serve -l 192.0.2.1:0 --access access
	mq-user add access ops 'admin=*' >credentials
	echo 'cleartext = yes' >>credentials
	kill -HUP "$server"
	eventually logs 'secrets would cross.*the old users stay'
	prints '' "${inside[@]}" mq-topic list -s "$url" -j
	MQ_CREDENTIALS=credentials refuses 77 'wrong user' "${inside[@]}" mq-topic list -s "$url"
}

@test "--access is refused on a store that other users can read" {
	mq-user add access me --no-secret "uid=$EUID" 'admin=*'
	export MQ_STORE="it's open"
	mkdir -m 755 "$MQ_STORE"
	for how in 'serve -l sock' 'serve --stdio' 'serve --read-only -l sock' 'http -l sock' \
	    'mqtt -l sock' 'stomp -l sock'; do
		read -ra words <<<"mq-$how"
		refuses 78 'other users can read' "${words[@]}" --access access
	done
	prints '' ls "$MQ_STORE"
	run -78 mq-serve --stdio --access access
	eval "${output##*run: }"
	serve -l sock --access access
	works "$url"
}

@test "--access allows a group that shares the store on purpose" {
	((EUID == 0)) || skip "only root can choose any group"
	mq-user add access me --no-secret "uid=$EUID" 'admin=*'
	command=(mq-serve --access access -l sock --idle-exit 1ms)
	mkdir -m 750 store
	says 0 listening "${command[@]}"
	chgrp 4242 store
	refuses 78 'in its group.*chmod 700 ' "${command[@]}"
	for mode in 770 2750; do
		chmod "$mode" store
		says 0 listening "${command[@]}"
	done
	chmod 2771 store
	refuses 78 'chmod o-rwx ' "${command[@]}"
}

@test "--read-only serves, refuses changes and keeps no house" {
	seq 2 | mq-append -k key t
	serve -l sock --read-only
	prints '1 2' mq-tail -s "$url" t
	refuses 77 'read-only' mq-append -s "$url" t <<<3
	kill "$server"
	ends_with 0 "$server"
	run ! compgen -G 'store/index/*[0-9]*'
}

@test "a Unix socket tells who is there, and a pair of sockets does not" {
	mq-user add access me --no-secret "uid=$EUID" 'admin=*'
	serve -l sock -l 127.0.0.1:0 --access access
	works unix:sock
	refuses 77 . mq-tail -s "$(sed -n '2s/.* on //p' log)" t
	eventually logs '^mq-serve: 127.0.0.1:[0-9]+: '
	refuses 77 . mq-tail -s 'exec:mq-serve --stdio --access access' t
	works 'exec:mq-serve --stdio --access access --user me'
}

@test "SIGHUP takes up a changed access file, and not a broken one" {
	mq-user add access me --no-secret "uid=$EUID" 'admin=*'
	serve -l sock --access access
	follow "$url"
	echo nonsense >>access
	kill -HUP "$server"
	eventually logs 'the old users stay'
	works "$url"
	eventually has_lines followed 2
	printf '[me]\nuid = %s\nread = other\n' "$EUID" >access
	kill -HUP "$server"
	ends_with 77 "$follower"
	refuses 77 . mq-tail -s "$url" t
}

@test "SIGTERM ends a server that has a waiting client, and removes the socket" {
	serve -l sock
	follow "$url"
	kill -TERM "$server"
	ends_with 0 "$server"
	assert [ ! -e sock ]
	assert_equal "$(wc -l <log)" 1
}

@test "sessions end with a killed server, and their clients find the next" {
	serve -l 127.0.0.1:0
	follow "$url"
	kill -KILL "$server"
	eventually has_ended "$server"
	serve -l "$url"
	mq-append t <<<second
	eventually has_lines followed 2
}

@test "--idle-exit waits for the last client" {
	mq-topic create t
	activates -l "$PWD/sock" mq-serve --idle-exit 200ms
	follow unix:sock
	# Once one with a longer limit has gone, this one's has passed.
	mq-serve -l other --idle-exit 400ms 2>/dev/null
	works unix:sock
	kill "$follower"
	ends_with 0 "$server"
	assert [ -S sock ]
}

@test "past --max-connections a client is told to try later" {
	trusts ca
	serve -l sock -l 127.0.0.1:0 "${tls[@]}" --max-connections 1
	follow unix:sock
	refuses 75 'too many connections' mq-tail -s unix:sock --timeout 0.5 t
	refuses 75 'too many connections' mq-tail -s "$(sed -n '2s/.* on //p' log)" --timeout 0.5 t
	eventually logs 'local client: too many connections'
	kill "$follower"
	eventually has_clients 0
	prints first mq-tail -s unix:sock t
}

# shellcheck disable=SC2016 # perl expands it
@test "silent clients are bounded, and make way for others" {
	serve -l sock
	spawn perl -MIO::Socket::UNIX -e \
	    '@held = map { IO::Socket::UNIX->new("sock") or die } 1 .. 150; open F, ">held"; sleep 60'
	eventually test -e held
	works "$url"
	logs 'dropped the clients'
}

# shellcheck disable=SC2016 # perl expands it
@test "a flood of failures is counted, not logged" {
	serve -l sock
	perl -MIO::Socket::UNIX -e 'for (1 .. 150) { $s = IO::Socket::UNIX->new("sock") or die;
	    print $s "GET / HTTP/1.0\r\n\r\n"; 1 while <$s> }'
	eventually has_clients 0
	kill "$server"
	ends_with 0 "$server"
	logs 'more failures were not logged'
	assert_equal "$(awk '/local client/ { n++ } /not logged/ { n += $2 } END { print n }' log)" 150
}

@test "the housekeeper indexes and releases, and starts again if it fails" {
	serve -l sock
	mq-append -k key t <<<first
	eventually compgen -G 'store/index/*[0-9]*'
	mv store old
	mq-topic create t
	eventually logs 'housekeeping.*replaced'
	mq-append -k key t <<<now
	eventually compgen -G 'store/index/*[0-9]*'
	mq-append --delay 300ms t <<<later
	# A dump, unlike a reader, releases nothing itself.
	has_two_batches() { (($(mq-check --dump | grep -c ' messages ') == 2)); }
	eventually has_two_batches
	eventually is_polling "$server"
}

# shellcheck disable=SC2016 # perl expands it
@test "--stdio leaves its descriptors blocking, as it found them" {
	mq-topic create t
	: | {
		mq-serve --stdio
		perl -MFcntl -e 'exit !!((fcntl(STDIN, F_GETFL, 0) | fcntl(STDOUT, F_GETFL, 0)) & O_NONBLOCK)'
	} >output
}

@test "TLS carries bulk both ways, to a name or an address" {
	trusts ca
	serve -l 127.0.0.1:0 "${tls[@]}"
	assert_regex "$url" ^tls://
	seq 1000000 >input
	mq-append -s "$url" t input
	mq-tail -s "tls://localhost:${url##*:}" t | cmp - input
	prints '' mq-tls -s "$url" </dev/null
	assert_equal "$(wc -l <log)" 1
}

@test "a server that is not trusted, or has another name, is refused for good" {
	cp "$keys/elsewhere.pem" "$keys/elsewhere.key" .
	serve -l 127.0.0.1:0 --tls-cert elsewhere.pem --tls-key elsewhere.key
	refuses 77 'issuer is unknown' mq-tail -s "$url" -f t
	trusts ca
	refuses 77 'name .* does not match' mq-tail -s "$url" -f t
	eventually has_lines log 3
	cp "$keys/server.pem" elsewhere.pem
	kill -HUP "$server"
	eventually logs 'the old certificates stay'
	refuses 77 'name .* does not match' mq-tls -s "$url"
	cp "$keys/server.key" elsewhere.key
	kill -HUP "$server"
	eventually logs reloaded
	works "$url"
	trusts none
	refuses 78 'none.pem: No such file' mq-tail -s "$url" t
}

@test "--tls-ca alone admits only a client with its certificate" {
	serve -l tls://127.0.0.1:0 "${tls[@]}" --tls-ca "$keys/ca.pem"
	for certificate in '' stranger web; do
		trusts ca "$certificate"
		refuses 77 'refused by the peer: Certificate' mq-topic list -s "$url"
	done
	trusts ca alice
	works "$url"
}

@test "with --access, a certificate is one way to log in" {
	mq-user add access a --no-secret certificate=alice read=t write=t
	mq-user add access ops 'admin=*' >secret
	serve -l 127.0.0.1:0 "${tls[@]}" --tls-ca "$keys/ca.pem" --access access
	trusts ca alice
	works "$url"
	refuses 77 other mq-append -s "$url" other <<<x
	trusts ca
	refuses 77 . mq-tail -s "$url" t
	chmod 600 credentials
	cat secret >>credentials
	mq-append -s "$url" other <<<x
}

@test "TLS and plain TCP fail cleanly against each other" {
	trusts ca
	serve -l tls://127.0.0.1:0 -l tcp://127.0.0.1:0 "${tls[@]}"
	eventually has_lines log 2
	refuses 69 TLS mq-tls -s "$(sed -n '2s/.* on tcp/tls/p' log)" </dev/null
	run ! mq-topic list -s "${url/tls/tcp}" --timeout 0.1
	eventually logs ': TLS: '
}

@test "mq-tls is found in PATH too, and no filter links what it does" {
	trusts ca
	serve -l 127.0.0.1:0 "${tls[@]}"
	cp "$MQ_BUILD/bin/mq-append" .
	./mq-append -s "$url" t <<<x
	refuses 78 'mq-tls: .*not found' env PATH=/nowhere ./mq-append -s "$url" t <<<x
	for program in "$MQ_BUILD"/bin/*; do
		[[ $program == */mq-@(elect|http|mqtt|names|replicate|serve|stomp|tls) ]] || readelf -d "$program"
	done >libraries
	run -1 grep -E 'gnutls|systemd' libraries
}

@test "a helper's last words are the error, however much it has said" {
	works 'exec:seq 200000 >&2; mq-serve --stdio'
	refuses 77 ': go away$' mq-topic list -s 'exec:seq 200000 >&2; echo go away >&2; exit 77'
	refuses 69 'exited with status 3' mq-topic list -s 'exec:exit 3' --timeout 0.3
	refuses 78 'not found' mq-topic list -s exec:./no-such-program
}

# shellcheck disable=SC2016 # the helper's shell expands it
@test "a helper gets none of the client's descriptors, and dies with it" {
	spawn mq-topic list -s 'exec:echo $$ >pid; exec sleep 60' 9>held
	client=$!
	is_asleep() { [[ -s pid && $(<"/proc/$(<pid)/comm") == sleep ]]; }
	eventually is_asleep
	assert [ ! -e "/proc/$(<pid)/fd/9" ]
	kill -KILL "$client"
	eventually has_ended "$(<pid)"
}

@test "^C lets the client commit through the helper that it has" {
	seq 3 | mq-append t
	spawn setsid mq-tail -s 'exec:echo >>starts; mq-serve --stdio' -g g -f t >output
	client=$!
	eventually has_lines output 3
	kill -INT -- "-$client"
	ends_with 130 "$client"
	lags g t 0
	assert_equal "$(wc -l <starts)" 1
}

# shellcheck disable=SC2016 # none of it is to be expanded
@test "a malformed URL is refused, and runs and creates nothing" {
	serve -l 127.0.0.1:0 -s served
	at=${url#tcp://} number=${url##*:}
	for store in unix: exec: tcp:// tcp://127.0.0.1{,:,:x,:-1} "tcp://$at/dir" "tcp://u@$at" \
	    tcp://{,::1,\[::1,\[localhost\]}":$number" "tcp://[::1]$number" "tls://-$at" \
	    "http://$at" cluster:// ssh://h ssh://h/ ssh:///dir ssh://-oProxyCommand=x/dir \
	    ssh://-u@h/dir ssh://u@-h/dir ssh://@h/dir 'ssh://h;x/dir' 'ssh://$(x)@h/dir' \
	    'ssh://h:1 -v/dir' 'ssh://[-v]/dir' $'ssh://h/a\nb'; do
		MQ_SSH='touch ran --' refuses 64 reach mq-append -s "$store" t <<<x
	done
	for store in {tcp,tls,ssh,amqp}"://u:hunter2@$at/d" "ssh://u:hunter2/x@$at/d"; do
		MQ_SSH='touch ran --' run -64 mq-append -s "$store" t <<<x
		refute_output --partial hunter2
	done
	prints 'log served' ls
}

@test "ssh is given the port, the login and one command" {
	export MQ_SSH='sh -c '\''printf "%s\n" "$@" >given; exit 77'\'' ssh -4'
	run -77 mq-topic list -s 'SSH://me@[::1]:2222/a b'
	assert_equal "$(<given)" "$(printf '%s\n' -4 -p 2222 me@::1 "mq-serve --stdio -s '/a b'")"
}

# shellcheck disable=SC2016 # none of it is to be expanded
@test "over a real ssh, any directory arrives as it was written" {
	local name='-a b'\''"$(>ran)`>ran`;\!*%41'

	starts_sshd restrict
	works "ssh://127.0.0.1:$port$PWD/$name"
	prints '' mq-append -s "ssh://$(id -un)@127.0.0.1:$port/~/$name" t <<<home
	prints home mq-tail -s "./$name" -n 1 t
	assert [ ! -e ran ]
	: >authorized
	refuses 77 'Permission denied' mq-tail -s "ssh://127.0.0.1:$port/~/x" -f t
	: >known
	refuses 77 'Host key verification' mq-tail -s "ssh://127.0.0.1:$port/~/x" -f t
}

@test "a forced command confines a key to one store and its rights" {
	mq-user add access u --no-secret read=t write=t
	starts_sshd "restrict,command=\"mq-serve --stdio -s $MQ_STORE --access $PWD/access --user u\""
	mq-append other <<<secret
	works "ssh://127.0.0.1:$port$PWD/elsewhere"
	holds t 1
	assert [ ! -e elsewhere ]
	refuses 77 other mq-tail -s "ssh://127.0.0.1:$port$MQ_STORE" other
}

# shellcheck disable=SC2016 # perl expands it
@test "it takes sockets from systemd, and tells it how it is" {
	spawn perl -MIO::Socket::UNIX -le '$| = 1;
	    $s = IO::Socket::UNIX->new(Local => "notify", Type => SOCK_DGRAM);
	    print while defined $s->recv($_, 999)' >states
	eventually test -S notify
	trusts ca
	port=$(free_port)
	activates -l "$PWD/sock" -l "127.0.0.1:$port" -E "NOTIFY_SOCKET=$PWD/notify" \
	    -E WATCHDOG_USEC=100000 mq-serve "${tls[@]}"
	works unix:sock
	works "tls://127.0.0.1:$port"
	is_fed() { (($(grep -c WATCHDOG=1 states) >= 3)); }
	eventually is_fed
	kill -HUP "$server"
	eventually logs reloaded
	kill -TERM "$server"
	ends_with 0 "$server"
	eventually grep -q STOPPING states
	prints 'READY=1 RELOADING=1 READY=1 STOPPING=1' grep -Ev 'WATCHDOG|USEC' states
}

@test "it takes one connection from systemd, or as from inetd" {
	mq-user add access me --no-secret "uid=$EUID" 'admin=*'
	activates -l "$PWD/sock" --accept mq-serve --access access
	works unix:sock
	trusts ca
	port=$(free_port)
	activates -l "127.0.0.1:$port" --accept --inetd mq-serve --stdio "${tls[@]}"
	works "tls://127.0.0.1:$port"
}

@test "the installed units are valid and confined" {
	make -s -C "$root" BUILD="$MQ_BUILD" -o all install PREFIX="$PWD/usr"
	cd usr/lib/systemd/system
	grep -q "^ExecStart=$BATS_TEST_TMPDIR/usr/bin/mq-serve " mq.service
	prints '' systemd-analyze verify --man=no --recursive-errors=no ./*
	for unit in ./*.service; do
		run -0 systemd-analyze security --offline=true --threshold=20 "$unit"
	done
	mkdir "$BATS_TEST_TMPDIR/etc"
	systemd-sysusers --root="$BATS_TEST_TMPDIR"
	grep -q '^mq:' "$BATS_TEST_TMPDIR/etc/passwd"
}
