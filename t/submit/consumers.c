/* Consumers that fetch, and consumers that lease. */
#include <dirent.h>

#include "harness.h"

#define CROWD 40
#define THREADS_MAX 20

static void
a_consumer_waits_for_messages(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	struct mq_consumer *const consumer =
	    open_consumer(opening(t, NULL, MQ_BY_QUEUE));

	(void)state;
	succeeds(append(t, "a b"));
	assert_string_equal(fetched(consumer, 2), "a b");
	for (int round = 0; round < 3; round++) {
		struct call *const wait =
		    submit(on_consumer(MQ_OP_FETCH, consumer));

		settle();
		succeeds(append(t, "c"));
		succeeds(wait);
		assert_string_equal(fetched(consumer, 1), "c");
	}
	mq_consumer_close(consumer);
}

static void
a_consumer_that_does_not_follow_finishes(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	struct call *const c = opening(t, NULL, MQ_BY_QUEUE);
	struct call *const absent = opening(named("absent"), NULL, MQ_BY_QUEUE);

	(void)state;
	succeeds(append(t, "a b"));
	c->options.follow = absent->options.follow = false;
	succeeds(c);
	succeeds(append(t, "late"));
	assert_string_equal(fetched(c->op.consume.consumer, SIZE_MAX), "a b");
	mq_consumer_close(c->op.consume.consumer);
	fails(absent, EX_NOINPUT, ANY_CODE);
}

static void
a_batch_of_lines_also_has_messages(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	struct mq_consumer *const consumer =
	    open_consumer(opening(t, NULL, MQ_BY_QUEUE));
	struct call *const c = append(t, "k=unused");
	struct mq_message message;
	struct mq_batch batch;
	struct mq_error e;

	(void)state;
	c->op.append.lines = mq_bytes_of("a\n\nc\n");
	c->op.append.delimiter = '\n';
	c->op.append.count = 3;
	succeeds(c);
	while (mq_fetch(consumer, &batch, &e) == 0)
		succeeds(on_consumer(MQ_OP_FETCH, consumer));
	assert_true(batch.lines.data == NULL ||
	    mq_bytes_equal(batch.lines, c->op.append.lines));
	for (size_t i = 0; i < 3; i++) {
		assert_int_equal(mq_next(consumer, &message, &e), 1);
		assert_true(mq_bytes_equal(message.body,
		    mq_bytes_at(&"a c"[i], i != 1)));
		assert_true(mq_bytes_equal(message.key, mq_bytes_of("k")));
		assert_int_equal(message.offset, i);
		assert_memory_equal(&message.id, &c->results[i].id, MQ_ID_SIZE);
	}
	assert_int_equal(mq_next(consumer, &message, &e), 0);
	mq_consumer_close(consumer);
}

static void
a_group_resumes_at_its_commit(void **state)
{
	const char *const t = create_topic("t", "queues=1"),
			  *const g = named("g");
	struct mq_consumer *consumer =
	    open_consumer(opening(t, g, MQ_BY_QUEUE));

	(void)state;
	succeeds(append(t, "a b"));
	assert_string_equal(fetched(consumer, 2), "a b");
	succeeds(on_consumer(MQ_OP_COMMIT, consumer));
	succeeds(append(t, "c"));
	assert_string_equal(fetched(consumer, 1), "c");
	assert_int_equal(cursor_of(g, t), 2);
	fails(set_cursor(g, t, 0), EX_TEMPFAIL, ANY_CODE);
	mq_consumer_close(consumer);
	consumer = open_consumer(opening(t, g, MQ_BY_QUEUE));
	assert_string_equal(fetched(consumer, 1), "c");
	mq_consumer_close(consumer);
	succeeds(set_cursor(g, t, 0));
}

/* The operation may complete without messages, and is then submitted again. */
static struct call *
lease(struct mq_consumer *consumer, size_t most)
{
	struct call *c;

	do {
		c = on_consumer(MQ_OP_LEASE, consumer);
		c->op.consume.max_new = most;
	} while (succeeds(c)->op.consume.count == 0);
	return c;
}

static void
leases_are_acknowledged(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	struct mq_consumer *const consumer =
	    open_consumer(opening(t, named("g"), MQ_BY_LEASE));
	struct call *first = submit(on_consumer(MQ_OP_LEASE, consumer));
	struct call *done, *again, *retry;

	(void)state;
	settle();
	succeeds(append(t, "a b"));
	assert_int_equal(succeeds(first)->op.consume.count, 2);
	done = acknowledge(&first->op.consume.jobs[0], MQ_ACK);
	again = acknowledge(&first->op.consume.jobs[0], MQ_ACK);
	retry = acknowledge(&first->op.consume.jobs[1], MQ_RETRY);
	submit(done);
	submit(retry);
	assert_int_equal(succeeds(done)->outcomes[0].result, MQ_APPLIED);
	assert_int_equal(succeeds(retry)->outcomes[0].result, MQ_APPLIED);
	assert_int_equal(succeeds(again)->outcomes[0].result, MQ_STALE);
	first = lease(consumer, 1);
	assert_true(mq_bytes_equal(first->op.consume.jobs->message.body,
	    mq_bytes_of("b")));
	assert_int_equal(first->op.consume.jobs->message.attempt, 2);
	assert_int_equal(succeeds(acknowledge(first->op.consume.jobs, MQ_DEAD))
			     ->outcomes[0]
			     .result,
	    MQ_DEAD_LETTERED);
	mq_consumer_close(consumer);
}

static void
a_lease_is_limited(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	struct mq_consumer *consumer;
	struct call *c;

	(void)state;
	for (int i = 0; i < 4; i++)
		succeeds(append(t, "aaaa"));
	consumer = open_consumer(opening(t, named("g"), MQ_BY_LEASE));
	assert_int_equal(lease(consumer, 1)->op.consume.count, 1);
	c = on_consumer(MQ_OP_LEASE, consumer);
	c->op.consume.max_bytes = 1;
	if (kind != OLD_SERVER)
		assert_int_equal(succeeds(c)->op.consume.count, 1);
	mq_consumer_close(consumer);
}

static void
an_acknowledgement_joins_a_unit(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	const char *const u = create_topic("u", "queues=1 max-message=4");
	struct mq_consumer *consumer;
	struct call *ack;

	(void)state;
	if (kind == OLD_SERVER)
		return;
	succeeds(append(t, "a"));
	consumer = open_consumer(opening(t, named("g"), MQ_BY_LEASE));
	ack = acknowledge(lease(consumer, 1)->op.consume.jobs, MQ_ACK);
	ack->op.with = &append(u, "large")->op;
	fails(ack, EX_DATAERR, ANY_CODE);
	ack->op.with = &append(u, "b")->op;
	ack->order = 0;
	assert_int_equal(succeeds(ack)->outcomes[0].result, MQ_APPLIED);
	assert_string_equal(stored(u), "b");
	mq_consumer_close(consumer);
}

static void
a_wait_ends_by_deadline_or_cancel(void **state)
{
	const char *const t = create_topic("t", "queues=1");

	(void)state;
	for (int leases = 0; leases < 2; leases++) {
		const enum mq_op_type type = leases ? MQ_OP_LEASE : MQ_OP_FETCH;
		struct mq_consumer *const consumer = open_consumer(opening(t,
		    leases ? named("g") : NULL,
		    leases ? MQ_BY_LEASE : MQ_BY_QUEUE));
		struct call *c = on_consumer(type, consumer);

		c->op.deadline_us = mq_clock_steady_us() + 50 * MQ_MS;
		assert_int_equal(succeeds(c)->op.consume.count, 0);
		c = on_consumer(type, consumer);
		c->op.deadline_us = 0;
		succeeds(c);
		for (int late = 0; late < 2; late++) {
			c = submit(on_consumer(type, consumer));
			if (late)
				settle();
			mq_cancel(async, &c->op);
			assert_int_equal(succeeds(c)->op.consume.count, 0);
		}
		mq_consumer_close(consumer);
	}
}

static size_t
thread_count(void)
{
	DIR *const tasks = opendir("/proc/self/task");
	const struct dirent *task;
	size_t count = 0;

	assert_non_null(tasks);
	while (tasks != NULL && (task = readdir(tasks)) != NULL)
		count += task->d_name[0] != '.';
	assert_true(tasks != NULL && closedir(tasks) == 0);
	return count;
}

static void
waiting_consumers_take_no_threads(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	struct call *calls[CROWD];

	(void)state;
	for (size_t i = 0; i < CROWD; i++)
		calls[i] = submit(opening(t, NULL, MQ_BY_QUEUE));
	for (size_t i = 0; i < CROWD; i++)
		calls[i] =
		    submit(on_consumer(MQ_OP_FETCH, open_consumer(calls[i])));
	settle();
	assert_in_range(thread_count(), 1, THREADS_MAX);
	succeeds(append(t, "a"));
	for (size_t i = 0; i < CROWD; i++) {
		struct mq_consumer *const consumer =
		    succeeds(calls[i])->op.consume.consumer;

		assert_string_equal(fetched(consumer, 1), "a");
		mq_consumer_close(consumer);
	}
}

static void
a_bookmark_resumes_a_reader(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	struct mq_buf bookmarks = { 0 };
	struct call *c = opening(t, NULL, MQ_BY_QUEUE);

	(void)state;
	succeeds(append(t, "old"));
	c->options.bookmarks = &bookmarks;
	c->options.start = MQ_START_LAST;
	mq_consumer_close(open_consumer(c));
	succeeds(append(t, "new"));
	c->order = 0;
	assert_string_equal(fetched(open_consumer(c), 1), "new");
	mq_consumer_close(c->op.consume.consumer);
	mq_buf_free(&bookmarks);
}

int
test_consumers(void)
{
	const struct CMUnitTest consumers[] = {
		SUBMITTED(a_consumer_waits_for_messages),
		SUBMITTED(a_consumer_that_does_not_follow_finishes),
		SUBMITTED(a_batch_of_lines_also_has_messages),
		SUBMITTED(a_group_resumes_at_its_commit),
		SUBMITTED(leases_are_acknowledged),
		SUBMITTED(a_lease_is_limited),
		SUBMITTED(an_acknowledgement_joins_a_unit),
		SUBMITTED(a_wait_ends_by_deadline_or_cancel),
		SUBMITTED(waiting_consumers_take_no_threads),
		SUBMITTED(a_bookmark_resumes_a_reader),
	};

	return cmocka_run_group_tests(consumers, NULL, NULL);
}
