/* The reading operations of mq_submit.h on a directory: how they wait, and what
 * they hold meanwhile.  A second handle plays the other processes. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/io.h"
#include "broker/consume/read_pool.h"
#include "log/error_codes.h"
#include "scratch_store.h"

/* A consumer, with its options and its one operation. */
struct client {
	const char *topic;
	struct mq_consumer_options options;
	struct mq_consumer *consumer;
	struct mq_op op;
};

static struct mq_async *async;

static int
set_up(void **unused)
{
	const struct mq_options options = { path, .timeout_us = PATIENCE_US };

	(void)unused;
	create_store();
	return mq_async_open(&async, &options, &error);
}

static int
tear_down(void **unused)
{
	(void)unused;
	assert_ok(mq_async_close(async, &error));
	return remove_store();
}

/* Wait for the next operation to complete, and return its result. */
static int
complete_any(struct mq_op **op)
{
	const int64_t end_us = mq_clock_steady_us() + PATIENCE_US;
	struct pollfd ready = { mq_poll_fd(async), .events = POLLIN };
	int rc;

	while ((rc = mq_complete(async, op, &error)) == 0) {
		assert_true(mq_clock_steady_us() < end_us);
		(void)mq_poll(&ready, 1, mq_sooner(mq_poll_due(async), end_us));
	}
	return rc;
}

static int
complete(const struct mq_op *expected)
{
	struct mq_op *op;
	const int rc = complete_any(&op);

	assert_ptr_equal(op, expected);
	return rc;
}

static int
run(struct mq_op *op)
{
	mq_submit(async, op);
	return complete(op);
}

static void
assert_none_completes(void)
{
	struct mq_op *op;

	do
		assert_int_equal(mq_complete(async, &op, &error), 0);
	while (mq_poll_due(async) == 0);
}

static void
prepare(struct client *c, const char *topic, const char *group,
    enum mq_sharing sharing)
{
	*c = (struct client){ topic,
		{ &c->topic, 1, MQ_ANY_QUEUE, .until_us = MQ_NEVER,
		    .follow = true, .group = group, .sharing = sharing,
		    .lease_us = 3600 * MQ_SECOND, .attempts = 5 },
		.op = { MQ_OP_OPEN, .consume = { .options = &c->options } } };
}

static void
open_prepared(struct client *c)
{
	assert_ok(run(&c->op));
	c->consumer = c->op.consume.consumer;
}

static void
open_client(struct client *c, const char *topic, const char *group,
    enum mq_sharing sharing)
{
	prepare(c, topic, group, sharing);
	open_prepared(c);
}

static void
submit(struct client *c, enum mq_op_type type, int64_t deadline_us)
{
	c->op = (struct mq_op){ type,
		.consume = { c->consumer, .max_new = 1, .max_again = 1 },
		.deadline_us = deadline_us };
	mq_submit(async, &c->op);
}

static void
cancel_and_close(struct client *c)
{
	mq_cancel(async, &c->op);
	assert_ok(complete(&c->op));
	assert_int_equal(c->op.consume.count, 0);
	mq_consumer_close(c->consumer);
}

/* Get the next message, waiting for it if necessary. */
static struct mq_message
receive(struct client *c)
{
	struct mq_message message;
	struct mq_batch batch;
	int rc;

	while ((rc = mq_next(c->consumer, &message, &error)) == 0) {
		assert_ok(rc = mq_fetch(c->consumer, &batch, &error));
		if (rc == 0) {
			submit(c, MQ_OP_FETCH, MQ_NEVER);
			assert_ok(complete(&c->op));
		}
	}
	assert_ok(rc);
	return message;
}

static void
assert_receives(struct client *c, int number)
{
	const struct mq_message message = receive(c);

	assert_int_equal(number_of(&message), number);
}

static size_t
count_descriptors(void)
{
	DIR *const dir = opendir("/proc/self/fd");
	size_t count = 0;

	assert_non_null(dir);
	while (readdir(dir) != NULL)
		count++;
	assert_int_equal(closedir(dir), 0);
	return count;
}

static void
a_fetch_waits_for_its_own_topic(void **unused)
{
	struct client a, b;

	(void)unused;
	open_client(&a, "a", NULL, MQ_BY_QUEUE);
	open_client(&b, "b", NULL, MQ_BY_QUEUE);
	submit(&b, MQ_OP_FETCH, MQ_NEVER);
	for (int i = 0; i < 20; i++) {
		struct pollfd ready = { mq_poll_fd(async), .events = POLLIN };

		submit(&a, MQ_OP_FETCH, MQ_NEVER);
		assert_none_completes();
		append("a", i, 1);
		assert_int_equal(mq_poll(&ready, 1,
				     mq_clock_steady_us() + PATIENCE_US),
		    1);
		assert_ok(complete(&a.op));
		assert_receives(&a, i);
	}
	cancel_and_close(&b);
	mq_consumer_close(a.consumer);
}

static void
a_wait_ends_at_its_deadline(void **unused)
{
	struct client late, early;
	int64_t deadline_us;

	(void)unused;
	open_client(&late, "a", NULL, MQ_BY_QUEUE);
	open_client(&early, "a", "g", MQ_BY_LEASE);
	deadline_us = mq_clock_steady_us() + 20 * MQ_MS;
	submit(&late, MQ_OP_FETCH, deadline_us + 3600 * MQ_SECOND);
	submit(&early, MQ_OP_LEASE, deadline_us);
	assert_ok(complete(&early.op));
	assert_true(mq_clock_steady_us() >= deadline_us);
	assert_int_equal(mq_consumer_fetch_state(early.consumer), MQ_CAUGHT_UP);
	cancel_and_close(&late);
	mq_consumer_close(early.consumer);
}

static void
followers_share_a_frame_and_hold_no_descriptor(void **unused)
{
	static struct client clients[100];
	static char groups[MQ_COUNT(clients)][16];
	const uint8_t *shared = NULL;
	size_t before = 0;

	(void)unused;
	append("a", 7, 1);
	for (size_t i = 0; i < MQ_COUNT(clients); i++) {
		struct mq_message message;

		(void)snprintf(groups[i], sizeof(groups[i]), "g%zu", i);
		open_client(&clients[i], "a", i % 2 == 0 ? groups[i] : NULL,
		    MQ_BY_QUEUE);
		message = receive(&clients[i]);
		if (i == 0) {
			shared = message.body.data;
			before = count_descriptors();
		}
		assert_ptr_equal(message.body.data, shared);
	}
	assert_in_range(count_descriptors(), 1, before + 2);
	for (size_t i = 0; i < MQ_COUNT(clients); i++)
		mq_consumer_close(clients[i].consumer);
}

/* The member's file is locked although no descriptor is open for it. */
static void
other_processes_see_a_member(void **unused)
{
	struct mq_consumer *other;
	struct client c, by_lease;

	(void)unused;
	append("a", 0, 1);
	open_client(&c, "a", "g", MQ_BY_QUEUE);
	prepare(&by_lease, "a", "g", MQ_BY_LEASE);
	assert_int_equal(mq_consumer_open(mq, &by_lease.options, &other,
			     &error),
	    -1);
	assert_int_equal(error.status, EX_CONFIG);
	mq_consumer_close(c.consumer);
	assert_ok(mq_consumer_open(mq, &by_lease.options, &other, &error));
	mq_consumer_close(other);
}

static void
a_synced_commit_is_flushed_and_resumed(void **unused)
{
	struct client c;

	(void)unused;
	append("a", 0, 5);
	prepare(&c, "a", "g", MQ_BY_QUEUE);
	c.options.flush = MQ_FLUSH_SYNC;
	open_prepared(&c);
	assert_receives(&c, 0);
	mq_done(c.consumer, 0, 3);
	submit(&c, MQ_OP_COMMIT, 0);
	assert_ok(complete(&c.op));
	assert_int_equal(mq->store.control->flushed, mq->store.control->end);
	mq_consumer_close(c.consumer);
	open_client(&c, "a", "g", MQ_BY_QUEUE);
	assert_receives(&c, 3);
	mq_consumer_close(c.consumer);
}

/* The group's first cursor in the new topic is synced during the fetch. */
static void
a_fetch_goes_on_after_its_own_write(void **unused)
{
	struct client c;

	(void)unused;
	prepare(&c, "a", "g", MQ_BY_QUEUE);
	c.options.flush = MQ_FLUSH_SYNC;
	open_prepared(&c);
	append("a", 6, 1);
	submit(&c, MQ_OP_FETCH, 0);
	assert_ok(complete(&c.op));
	assert_int_equal(mq->store.control->flushed, mq->store.control->end);
	assert_receives(&c, 6);
	mq_consumer_close(c.consumer);
}

static void
waiting_leases_are_served_in_turn(void **unused)
{
	static struct client clients[20];

	(void)unused;
	for (size_t i = 0; i < MQ_COUNT(clients); i++) {
		open_client(&clients[i], "a", "g", MQ_BY_LEASE);
		submit(&clients[i], MQ_OP_LEASE, MQ_NEVER);
		assert_none_completes();
	}
	/* The first is the one that watches for the others. */
	cancel_and_close(&clients[0]);
	cancel_and_close(&clients[19]);
	append("a", 1, 18);
	for (int i = 1; i < 19; i++) {
		const struct mq_op_consume *const lease =
		    &clients[i].op.consume;

		assert_ok(complete(&clients[i].op));
		assert_int_equal(lease->count, 1);
		assert_int_equal(number_of(&lease->jobs[0].message), i);
		assert_non_null(lease->jobs[0].message.key.data);
		assert_null(lease->jobs[0].message.tag.data);
		mq_consumer_close(clients[i].consumer);
	}
}

/* A member that leases reads only a sample of the others' files. */
static void
a_large_group_refuses_another_way_of_sharing(void **unused)
{
	static struct client clients[50];
	struct client other;

	(void)unused;
	for (size_t i = 0; i < MQ_COUNT(clients); i++)
		open_client(&clients[i], "a", "g", MQ_BY_LEASE);
	prepare(&other, "a", "g", MQ_IN_ORDER);
	assert_int_equal(run(&other.op), -1);
	assert_int_equal(error.status, EX_CONFIG);
	for (size_t i = 0; i < MQ_COUNT(clients); i++)
		mq_consumer_close(clients[i].consumer);
}

static void
leases_and_commits_share_a_write(void **unused)
{
	struct client first, second, third, reader;
	struct mq_op *op;
	uint32_t sequence;

	(void)unused;
	append("a", 0, 2);
	open_client(&first, "a", "g", MQ_BY_LEASE);
	open_client(&second, "a", "g", MQ_BY_LEASE);
	open_client(&third, "a", "g", MQ_BY_LEASE);
	open_client(&reader, "a", "h", MQ_BY_QUEUE);
	assert_receives(&reader, 0);
	mq_done(reader.consumer, 0, 1);
	sequence = mq->store.control->sequence;
	submit(&first, MQ_OP_LEASE, 0);
	submit(&reader, MQ_OP_COMMIT, 0);
	submit(&second, MQ_OP_LEASE, 0);
	submit(&third, MQ_OP_LEASE, 0);
	for (int i = 0; i < 4; i++)
		assert_ok(complete_any(&op));
	/* A unit adds 2.  A run that is preempted may write two. */
	assert_in_range(mq->store.control->sequence - sequence, 2, 4);
	assert_int_equal(number_of(&first.op.consume.jobs[0].message), 0);
	assert_int_equal(number_of(&second.op.consume.jobs[0].message), 1);
	assert_int_equal(third.op.consume.count, 0);
	mq_consumer_close(first.consumer);
	mq_consumer_close(second.consumer);
	mq_consumer_close(third.consumer);
	mq_consumer_close(reader.consumer);
}

static void
a_waiting_lease_gets_what_falls_due(void **unused)
{
	struct client c;

	(void)unused;
	prepare(&c, "a", "g", MQ_BY_LEASE);
	c.options.lease_us = 20 * MQ_MS;
	open_prepared(&c);
	produce((struct mq_producer_options){ "a", .delay_us = 20 * MQ_MS }, 4,
	    1);
	for (uint32_t attempt = 1; attempt <= 2; attempt++) {
		submit(&c, MQ_OP_LEASE, MQ_NEVER);
		assert_ok(complete(&c.op));
		assert_int_equal(c.op.consume.count, 1);
		assert_int_equal(c.op.consume.jobs[0].message.attempt, attempt);
	}
	mq_consumer_close(c.consumer);
}

static void
a_held_lock_delays_only_what_needs_it(void **unused)
{
	struct client worker, impatient, reader;

	(void)unused;
	append("a", 0, 1);
	open_client(&worker, "a", "g", MQ_BY_LEASE);
	open_client(&impatient, "a", "h", MQ_BY_LEASE);
	assert_ok(mq_store_lock(&mq->store, &error));
	submit(&worker, MQ_OP_LEASE, 0);
	open_client(&reader, "a", NULL, MQ_BY_QUEUE);
	assert_receives(&reader, 0);
	impatient.op = (struct mq_op){ MQ_OP_LEASE,
		.consume = { impatient.consumer, .max_new = 1 },
		.timeout_us = 20 * MQ_MS };
	assert_int_equal(run(&impatient.op), -1);
	assert_int_equal(error.code, EBUSY);
	mq_store_unlock(&mq->store);
	assert_ok(complete(&worker.op));
	assert_int_equal(worker.op.consume.count, 1);
	mq_consumer_close(worker.consumer);
	mq_consumer_close(impatient.consumer);
	mq_consumer_close(reader.consumer);
}

static void
a_lease_without_its_replica_is_returned(void **unused)
{
	struct mq_settings settings = { .given = 1U << MQ_SET_REPLICAS };
	struct client c;

	(void)unused;
	append("a", 0, 1);
	open_client(&c, "a", "g", MQ_BY_LEASE);
	mq_consumer_close(c.consumer);
	for (int replicas = 1; replicas >= 0; replicas--) {
		settings.value[MQ_SET_REPLICAS] = (uint64_t)replicas;
		assert_ok(mq_topic_change(mq, MQ_TOPIC_SET, "a", &settings,
		    &error));
		open_client(&c, "a", "g", MQ_BY_LEASE);
		c.op = (struct mq_op){ MQ_OP_LEASE,
			.consume = { c.consumer, .max_new = 1 },
			.timeout_us = 20 * MQ_MS };
		assert_int_equal(run(&c.op), replicas == 1 ? -1 : 1);
		assert_int_equal(c.op.consume.count, 1 - replicas);
		if (replicas == 0)
			assert_int_equal(c.op.consume.jobs[0].message.attempt,
			    1);
		mq_consumer_close(c.consumer);
	}
}

static bool
allows_all_but(const void *denied, unsigned int rights, enum mq_realm realm,
    const char *name)
{
	(void)rights;
	(void)realm;
	return strcmp(name, denied) != 0;
}

static void
a_glob_keeps_its_users_rights(void **unused)
{
	struct client confined, free;

	(void)unused;
	prepare(&confined, "*", NULL, MQ_BY_QUEUE);
	confined.op.rights = (struct mq_rights_check){ allows_all_but, "secret",
		"u" };
	open_prepared(&confined);
	open_client(&free, "*", NULL, MQ_BY_QUEUE);
	append("secret", 1, 1);
	append("open", 2, 1);
	assert_receives(&confined, 2);
	assert_receives(&free, 1);
	mq_consumer_close(confined.consumer);
	mq_consumer_close(free.consumer);
}

/* More consumers stop within a batch than the pool has frames, so some find
 * their frame again and some have to fetch the rest. */
static void
a_pause_loses_and_repeats_nothing(void **unused)
{
	static struct client clients[2 * MQ_POOL_LOGS];
	static char topics[MQ_COUNT(clients)][16];

	(void)unused;
	for (size_t i = 0; i < MQ_COUNT(clients); i++) {
		(void)snprintf(topics[i], sizeof(topics[i]), "t%zu", i);
		for (int first = 0; first < 20; first += 5)
			append(topics[i], 100 * (int)i + first, 5);
		open_client(&clients[i], topics[i], NULL, MQ_BY_QUEUE);
	}
	for (int n = 0; n < 20; n += 2)
		for (size_t i = 0; i < 2 * MQ_COUNT(clients); i++) {
			assert_receives(&clients[i / 2],
			    100 * (int)(i / 2) + n + (int)(i % 2));
			mq_pause(clients[i / 2].consumer);
		}
	for (size_t i = 0; i < MQ_COUNT(clients); i++)
		mq_consumer_close(clients[i].consumer);
}

static void
a_log_that_is_not_cached_is_read(void **unused)
{
	struct client c;

	(void)unused;
	produce((struct mq_producer_options){ "a", .flush = MQ_FLUSH_SYNC }, 0,
	    50000);
	open_client(&c, "a", NULL, MQ_BY_QUEUE);
	assert_int_equal(posix_fadvise(mq->store.log.writing.fd, 0, 0,
			     POSIX_FADV_DONTNEED),
	    0);
	for (int i = 0; i < 50000; i++)
		assert_receives(&c, i);
	mq_consumer_close(c.consumer);
}

static void
a_replaced_store_fails_its_consumers(void **unused)
{
	char moved[sizeof(path)];
	struct client c;

	(void)unused;
	open_client(&c, "a", NULL, MQ_BY_QUEUE);
	submit(&c, MQ_OP_FETCH, MQ_NEVER);
	assert_none_completes();
	assert_ok(mq_close(mq, &error));
	(void)snprintf(moved, sizeof(moved), "%s/old", root);
	assert_int_equal(rename(path, moved), 0);
	open_other_handle();
	append("a", 9, 1);
	assert_int_equal(complete(&c.op), -1);
	assert_int_equal(error.code, MQ_REPLACED);
	mq_consumer_close(c.consumer);
	open_client(&c, "a", NULL, MQ_BY_QUEUE);
	assert_receives(&c, 9);
	mq_consumer_close(c.consumer);
}

static int
perform(struct mq_op *op)
{
	return mq_perform(mq, op, &error);
}

static void
check_reads(int (*execute)(struct mq_op *))
{
	struct mq_queue_offsets queues[] = { { "a", .offset = 2,
						 .max_bytes = 1 },
		{ "missing", .offset = 4 }, { "a", .queue = 9 },
		{ "b", .offset = 1 } };
	struct mq_op op = { MQ_OP_READ,
		.queues = { queues, .count = MQ_COUNT(queues) } };

	append("a", 0, 5);
	append("b", 10, 2);
	append("b", 12, 2);
	assert_ok(execute(&op));
	assert_int_equal(op.queues.message_count, 4);
	assert_int_equal(number_of(&op.queues.messages[0]), 2);
	assert_int_equal(number_of(&op.queues.messages[3]), 13);
	assert_string_equal(op.queues.messages[3].topic, "b");
	assert_int_equal(queues[0].offset, 3);
	assert_int_equal(queues[0].next, 5);
	assert_int_equal(queues[1].offset, 4);
	assert_int_equal(queues[1].generation + queues[2].generation, 0);
	assert_int_equal(queues[3].offset, 4);

	produce((struct mq_producer_options){ "b", .delay_us = 20 * MQ_MS }, 14,
	    1);
	op.queues = (struct mq_op_queues){ &queues[3], .count = 1 };
	op.deadline_us = MQ_NEVER;
	assert_ok(execute(&op));
	assert_int_equal(op.queues.message_count, 1);
	assert_int_equal(number_of(&op.queues.messages[0]), 14);

	queues[3].since_us = op.queues.messages[0].time_us + 1;
	queues[3].offset = 0;
	op.type = MQ_OP_OFFSETS;
	assert_ok(execute(&op));
	assert_int_equal(queues[3].offset, 5);
	op.queues.group = "g";
	assert_ok(execute(&op));
	assert_int_equal(queues[3].offset, MQ_NO_CURSOR);
	mq_op_free(&op);
}

static void
submitted_reads_need_no_consumer(void **unused)
{
	(void)unused;
	check_reads(run);
}

static void
performed_reads_need_no_consumer(void **unused)
{
	(void)unused;
	check_reads(perform);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int
main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_fetch_waits_for_its_own_topic),
		TEST(a_wait_ends_at_its_deadline),
		TEST(followers_share_a_frame_and_hold_no_descriptor),
		TEST(other_processes_see_a_member),
		TEST(a_synced_commit_is_flushed_and_resumed),
		TEST(a_fetch_goes_on_after_its_own_write),
		TEST(waiting_leases_are_served_in_turn),
		TEST(a_large_group_refuses_another_way_of_sharing),
		TEST(leases_and_commits_share_a_write),
		TEST(a_waiting_lease_gets_what_falls_due),
		TEST(a_held_lock_delays_only_what_needs_it),
		TEST(a_lease_without_its_replica_is_returned),
		TEST(a_glob_keeps_its_users_rights),
		TEST(a_pause_loses_and_repeats_nothing),
		TEST(a_log_that_is_not_cached_is_read),
		TEST(a_replaced_store_fails_its_consumers),
		TEST(submitted_reads_need_no_consumer),
		TEST(performed_reads_need_no_consumer),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
