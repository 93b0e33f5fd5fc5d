# examples/cluster/local, as its reader would use it.

load ../helpers
load ../etcd

example=$(realpath "$BATS_TEST_DIRNAME/../../examples/cluster/local")

setup() {
	fresh_store
	export XDG_CACHE_HOME=$PWD/cache
	command -v etcd >/dev/null || skip "make test unpacks etcd"
}

teardown() {
	local file

	for file in */first-port; do
		[[ ! -e $file ]] || "$example" down "${file%/*}"
	done
	end_started
}

# runs DIRECTORY N: so many of its daemons are running.
runs() {
	local file pid count=0

	for file in "$1"/*.pid; do
		read -r pid _ <"$file"
		has_ended "$pid" || count=$((count + 1))
	done
	assert_equal "$count" "$2"
}

@test "the example cluster outlives its primary, and comes back with its data" {
	MQ_STORE=$("$example" up 'a cluster' 2>&1)
	assert_regex "$MQ_STORE" '^cluster://127.0.0.1:[0-9]+,127.0.0.1:[0-9]+$'
	runs 'a cluster' 9
	seq 3 | mq-append --replicas 2 t

	prints '' "$example" kill-primary 'a cluster'
	runs 'a cluster' 7
	seq 4 6 | mq-append t
	prints '1 2 3 4 5 6' mq-tail t

	prints "$MQ_STORE" "$example" up 'a cluster'
	runs 'a cluster' 9
	echo 7 | mq-append --replicas 2 t

	other=$("$example" up other)
	echo elsewhere | mq-append -s "$other" t
	prints '' "$example" down 'a cluster'
	runs 'a cluster' 0
	prints elsewhere mq-tail -s "$other" t
	run -69 "$example" kill-primary 'a cluster'

	prints "$MQ_STORE" "$example" up 'a cluster'
	prints '1 2 3 4 5 6 7' mq-tail t
}

@test "the example cluster says why it cannot start, and leaves nothing running" {
	run -64 "$example" start dir
	run -66 "$example" down dir
	mkdir bin && ln -s "$(command -v realpath)" bin
	run -69 env PATH="$MQ_BUILD/bin:$PWD/bin" "$example" up dir
	assert_output 'local: etcd is not in PATH'
	[[ ! -e dir ]]

	mkdir dir && touch dir/precious
	run -73 "$example" up dir
	assert_output --regexp '^local: .*/dir is not a cluster'
	run -73 "$example" up dir/precious
	assert_equal "$(ls dir)" precious

	printf '#!/bin/sh\necho out of order\n' >bin/etcd
	chmod +x bin/etcd
	run -69 env PATH="$PWD/bin:$PATH" "$example" up broken
	assert_output 'local: etcd has ended: out of order'
	runs broken 0
}

@test "the example cluster spares a process that has a daemon's old id" {
	mkdir dir
	echo 10000 >dir/first-port
	spawn sleep 60
	echo "$! $(</proc/sys/kernel/random/boot_id)/1" >dir/etcd.pid
	prints '' "$example" down dir
	runs dir 1
}
