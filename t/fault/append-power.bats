#!/usr/bin/env bats
# Whatever mq-append has said is stored, by default, survives a power cut.

load helpers

# Have commands reach the store on the disk through a server of their own.
use_server() {
	export MQ_STORE="exec:exec mq-serve --stdio -s '$PWD/disk/store'"
}

# The writer is still running, so it has not flushed on its way out.
cut_under_writer() {
	cut_power
	kill_writer
	remount_disk
	use_store disk/store
}

printed_ids_survive() {
	start_writer t
	send {1..1000}
	send last
	cut_under_writer
	mq-tail -F '{id}\n' t | cmp - ids
	assert_sound
}

original_survives() {
	mq-topic create t
	mq-append --flush none -U 1 t <<<original
	start_writer -U 1 t
	send "original again"
	cut_under_writer
	prints original mq-query -i "$(<ids)"
}

@test "a message whose id was printed survives" {
	make_disk
	printed_ids_survive
}

@test "a message whose id was printed survives at a server" {
	make_disk
	use_server
	printed_ids_survive
}

@test "a duplicate's id is printed only once its original is flushed" {
	make_disk
	original_survives
}

@test "a duplicate's id is printed only once its original is flushed at a server" {
	make_disk
	use_server
	original_survives
}

@test "the messages that an error counts as stored survive, duplicates too" {
	make_disk
	mq-topic create t
	mq-append --flush none -U 1 t <<<a
	printf 'a\ncut' | says 65 '1 message stored' mq-append --strict -U 1 t
	cut_power
	remount_disk
	assert_holds t a
	printf 'b\nc\ncut' | says 65 '2 messages stored' mq-append --strict t
	cut_power
	remount_disk
	assert_holds t a b c
}
