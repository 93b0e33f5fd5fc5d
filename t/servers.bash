# Starting servers: certificates, mq-serve and sshd.
# shellcheck disable=SC2034,SC2154 # the suites use and set these variables

# authority NAME; certificate NAME AUTHORITY EXTENSION: make NAME.pem and .key.
# From 3.13, Python refuses an authority that has no keyUsage.
authority() {
	make_certificate "$1" -addext keyUsage=critical,keyCertSign,cRLSign
}

make_certificate() {
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
	    -keyout "$1.key" -out "$1.pem" -subj "/CN=$1" "${@:2}" 2>/dev/null
}

certificate() {
	make_certificate "$1" -CA "$2.pem" -CAkey "$2.key" \
	    -addext basicConstraints=CA:FALSE -addext "$3"
}

# trusts AUTHORITY [CERTIFICATE]: set the client's credentials.
trusts() {
	export MQ_CREDENTIALS=$PWD/credentials
	echo "tls-ca = $keys/$1.pem" >credentials
	[[ -z ${2-} ]] ||
	    printf 'tls-cert = %s\ntls-key = %s\n' "$keys/$2".{pem,key} >>credentials
}

logs() {
	grep -Eqs -- "$1" log
}

# listens COMMAND...: spawn a server.  Sets server, and url to its first.
listens() {
	rm -f log
	spawn "$@" 2>log
	server=$!
	eventually logs '^mq-serve: listening on '
	url=$(sed -n 's/^mq-serve: listening on //p' log | head -n 1)
}

serve() {
	listens mq-serve "$@"
}

free_port() {
	perl -MIO::Socket::INET -e \
	    'print IO::Socket::INET->new(LocalAddr => "127.0.0.1", Listen => 1)->sockport'
}

# prepares_sshd OPTIONS: make a key that is admitted with those.  Sets port.
prepares_sshd() {
	port=$(free_port)
	ssh-keygen -q -t ed25519 -N '' -f host
	ssh-keygen -q -t ed25519 -N '' -f key
	echo "$1 $(<key.pub)" >authorized
	echo "[127.0.0.1]:$port $(<host.pub)" >known
	{ cat /etc/passwd; echo sshd:x:65534:65534::/:/bin/false; } >passwd
	export MQ_SSH="ssh -F /dev/null -i key -o IdentitiesOnly=yes -o BatchMode=yes \
	    -o KexAlgorithms=curve25519-sha256 -o UserKnownHostsFile=known"
}

# Root's needs a user and a directory, which it gets in mounts of its own.
# shellcheck disable=SC2016 # sh expands it
runs_sshd() {
	local openssh=${OPENSSH_ROOT:-$MQ_BUILD/peers/openssh-server} private=()
	local helpers=() part

	[[ -d $openssh ]] || skip "make test unpacks sshd"
	((EUID != 0)) || private=(unshare -m sh -c 'mount -t tmpfs tmpfs /run &&
	    mkdir /run/sshd && mount --bind passwd /etc/passwd && exec "$@"' -)
	# From version 9.8, sshd runs other programs for each connection.
	for part in session auth; do
		[[ ! -e $openssh/usr/lib/openssh/sshd-$part ]] ||
		    helpers+=(-o "Sshd${part^}Path $openssh/usr/lib/openssh/sshd-$part")
	done
	rm -f log
	spawn "${private[@]}" env LD_LIBRARY_PATH="$(echo "$openssh"/usr/lib/*-linux-*)" \
	    "$openssh/usr/sbin/sshd" -D -e -f /dev/null -h "$PWD/host" "${helpers[@]}" \
	    -o "ListenAddress 127.0.0.1:$port" -o "AuthorizedKeysFile $PWD/authorized" \
	    -o "SetEnv PATH=$MQ_BUILD/bin HOME=$PWD" -o 'StrictModes no' -o 'PidFile none' \
	    -o 'PasswordAuthentication no' -o 'KbdInteractiveAuthentication no' 2>log
	server=$!
	eventually logs 'Server listening'
}

starts_sshd() {
	prepares_sshd "$1"
	runs_sshd
}
