#!/usr/bin/env bats
# What the commands that change or copy a store have reported survives a power cut.
# shellcheck disable=SC2034,SC2154 # the fixtures read broker, and set follower

load replicas
load ../servers
load ../etcd

cut_and_reboot() {
	cut_power && remount_disk
}

@test "a topic's creation, settings and deletion survive a power cut" {
	make_disk
	mq-topic create -s disk/a/b/store t queues=2
	use_store disk/a/b/store
	cut_and_reboot
	mq-topic set t max-age=forever
	cut_and_reboot
	mq-topic show t | grep -E '^max-age +forever '
	mq-topic delete t
	cut_and_reboot
	prints "" mq-topic list
}

@test "to create a topic that an unflushed writer made flushes it" {
	make_disk
	mq-topic create other
	mq-append --flush none t <<<a
	mq-topic create t
	cut_and_reboot
	mq-topic show t
}

@test "a transaction's commit survives a power cut, with its unflushed messages" {
	make_disk
	mq-topic create t
	seq 3 | mq-append --flush none --txn x t
	mq-txn commit x
	cut_and_reboot
	assert_holds t 1 2 3
}

@test "a finished copy and a promotion survive a power cut" {
	make_disk
	seq 3 | mq-append -s primary --flush none t
	mq-replicate primary "$MQ_STORE"
	cut_and_reboot
	assert_holds t 1 2 3
	mq-replicate --promote
	cut_and_reboot
	mq-append t <<<4
	assert_holds t 1 2 3 4
}

@test "an id printed with --replicas is on the replica's disk" {
	make_disk
	mq-topic create -s primary t
	follow primary "$MQ_STORE"
	seq 3 | mq-append -s primary -p --replicas 1 t >ids
	end "$follower"
	cut_and_reboot
	mq-tail -F '{id}\n' t | cmp - ids
}

@test "what a broker group has stored survives a power cut of all its nodes" {
	local node

	make_disk
	etcd=http://127.0.0.1:$(free_port) broker=group
	runs_etcd etcd-data "$etcd"
	for node in a b c; do
		mkdir "disk/$node" && ln -s "disk/$node" "$node"
	done
	forms a b c
	mq-append -s "unix:$PWD/a.sock" -p t <<<1 >ids
	mq-append -s "unix:$PWD/a.sock" t <<<2
	signals KILL a b c
	cut_and_reboot
	for node in a b c; do
		starts "$node"
	done
	eventually reads b '1 2'
}
