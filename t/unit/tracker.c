/* The server core's subscribers and readers, with simulated clients and a real
 * store. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "scratch_store.h"
#include "server/core/reader.h"
#include "server/core/tracker.h"
#include "simulation.h"

#define LEASE_US (3600 * MQ_SECOND)
#define MOST 64 /* messages that one receiver records */

/* A subscriber or a reader, and what it has been given. */
struct receiver {
	struct client *client;
	struct mq_connection *c;
	struct mq_subscriber *subscriber;
	struct mq_reader *reader;
	size_t output_bytes; /* to send for each message */
	bool closes_on_delivery;

	int count, opened, caught_up, commits;
	int numbers[MOST];
	uint32_t attempts[MOST];
};

static const char *const topic = "a";

static int
set_up(void **unused)
{
	const struct mq_options options = { path, .timeout_us = PATIENCE_US };

	(void)unused;
	create_store();
	sim_start(64 * MQ_MIB);
	return mq_async_open(&sim.server.async, &options, &error);
}

static void
turn(int64_t end_us)
{
	struct pollfd ready = { mq_poll_fd(sim.server.async),
		.events = POLLIN };

	assert_true(mq_clock_steady_us() < end_us);
	sim_run(0);
	(void)mq_poll(&ready, 1, mq_clock_steady_us() + MQ_MS);
}

#define RUN_UNTIL(condition)                                            \
	for (const int64_t end_us = mq_clock_steady_us() + PATIENCE_US; \
	     !(condition);)                                             \
	turn(end_us)

static int
tear_down(void **unused)
{
	(void)unused;
	sim_run(0);
	RUN_UNTIL(sim.server.requests == 0);
	sim_finish();
	return remove_store();
}

static void
record(struct receiver *r, const struct mq_message *message)
{
	struct session *const session = mq_connection_state(r->c);

	assert_in_range(r->count, 0, MOST - 1);
	r->numbers[r->count] = number_of(message);
	r->attempts[r->count++] = message->attempt;
	add_pattern(mq_connection_output(r->c), &session->written,
	    r->output_bytes);
}

static void
deliver(void *arg, const struct mq_job *jobs, size_t count, uint64_t first_tag)
{
	struct receiver *const r = arg;

	assert_int_equal(r->opened, 1);
	assert_int_equal(first_tag, r->count + 1);
	for (size_t i = 0; i < count; i++)
		record(r, &jobs[i].message);
	if (r->closes_on_delivery)
		mq_subscriber_close(r->subscriber);
}

static void
failed(void *arg, const struct mq_error *why)
{
	(void)arg;
	fail_msg("%s", why->what);
}

static void
opened(void *arg)
{
	((struct receiver *)arg)->opened++;
}

static void
caught_up(void *arg)
{
	((struct receiver *)arg)->caught_up++;
}

static void
committed(void *arg)
{
	((struct receiver *)arg)->commits++;
}

static void
ready(void *arg)
{
	struct receiver *const r = arg;
	struct mq_message message;
	int rc;

	while ((rc = mq_reader_next(r->reader, &message, &error)) == 1)
		record(r, &message);
	assert_ok(rc);
}

static void
connect_receiver(struct receiver *r, size_t index)
{
	*r = (struct receiver){ .client = sim_connect(index) };
	sim_send(r->client, LOG_IN, 0, 0);
	sim_run(0);
	for (r->c = mq_list_first(&sim.server, MQ_LIST_ALL);
	     ((struct session *)mq_connection_state(r->c))->client !=
	     r->client;)
		r->c = mq_list_next(r->c, MQ_LIST_ALL);
}

static struct mq_consumer_options
options_for(const char *group, enum mq_sharing sharing)
{
	return (struct mq_consumer_options){ &topic, 1, MQ_ANY_QUEUE,
		.until_us = MQ_NEVER, .follow = true, .group = group,
		.flush = MQ_FLUSH_NONE, .sharing = sharing,
		.lease_us = LEASE_US, .attempts = 2 };
}

static void
subscribe(struct receiver *r, size_t index, size_t prefetch)
{
	static const struct mq_subscriber_calls calls = { deliver, failed,
		opened, caught_up };
	const struct mq_subscriber_options options = { options_for("g",
							   MQ_BY_LEASE),
		prefetch, .abandoned = "abandoned" };

	connect_receiver(r, index);
	r->subscriber = mq_subscriber_open(r->c, &options, &calls, r, &error);
	assert_non_null(r->subscriber);
}

static void
start_reading(struct receiver *r, const char *group)
{
	static const struct mq_reader_calls calls = { ready, failed,
		committed };
	const struct mq_consumer_options options = options_for(group,
	    MQ_BY_QUEUE);

	r->reader = mq_reader_open(&sim.server, r->c, &options, &calls, r,
	    &error);
	assert_non_null(r->reader);
}

static size_t
acknowledge(const struct receiver *r, uint64_t tag, bool cumulative)
{
	return mq_subscriber_acknowledge(r->subscriber,
	    &(struct mq_delivery_verdict){ tag, cumulative, .verdict = MQ_ACK },
	    NULL);
}

static struct mq_lag
lag(void)
{
	struct mq_stats stats = { 0 };
	struct mq_lag result;

	assert_ok(mq_stats(mq, &(struct mq_stats_options){ .group = "g" },
	    &stats, &error));
	assert_int_equal(stats.lags.size, sizeof(result));
	memcpy(&result, stats.lags.data, sizeof(result));
	mq_stats_free(&stats);
	return result;
}

static void
subscribers_share_a_member_within_their_prefetch(void **unused)
{
	struct receiver r[3];

	(void)unused;
	for (size_t i = 0; i < MQ_COUNT(r); i++)
		subscribe(&r[i], i, 2);
	RUN_UNTIL(r[0].caught_up + r[1].caught_up + r[2].caught_up == 3);
	append(topic, 0, 10);
	RUN_UNTIL(r[0].count + r[1].count + r[2].count >= 6);
	assert_int_equal(lag().members, 1);
	assert_int_equal(lag().leases, 6);
	assert_int_equal(acknowledge(&r[1], 2, true), 2);
	assert_int_equal(acknowledge(&r[1], 2, false), 0);
	RUN_UNTIL(r[1].count >= 4);
	assert_int_equal(r[1].numbers[2], 6);
	assert_int_equal(r[0].count + r[2].count, 4);
	for (size_t i = 0; i < MQ_COUNT(r); i++)
		mq_subscriber_close(r[i].subscriber);
}

static void
only_the_oldest_abandoned_delivery_becomes_a_dead_letter(void **unused)
{
	struct receiver r[3];

	(void)unused;
	append(topic, 0, 3);
	for (size_t i = 0; i < MQ_COUNT(r); i++) {
		subscribe(&r[i], i, 3);
		r[i].closes_on_delivery = i < 2;
		RUN_UNTIL(r[i].count >= (i < 2 ? 3 : 2));
	}
	assert_int_equal(r[1].attempts[0], 2);
	assert_int_equal(r[2].numbers[0], 1);
	assert_int_equal(r[2].attempts[0], 2);
	assert_int_equal(lag().dead, 1);
	mq_subscriber_close(r[2].subscriber);
}

static void
a_subscriber_without_room_is_passed_over(void **unused)
{
	struct receiver slow, fast;

	(void)unused;
	subscribe(&slow, 0, 10);
	slow.client->window = 0;
	slow.output_bytes = 4 * MQ_MIB;
	append(topic, 0, 1);
	RUN_UNTIL(slow.count == 1);
	subscribe(&fast, 1, 5);
	append(topic, 1, 6);
	RUN_UNTIL(fast.count == 5);
	assert_int_equal(slow.count, 1);
	slow.client->window = UINT64_MAX;
	RUN_UNTIL(slow.count == 2);
	assert_int_equal(slow.attempts[1], 1);
	mq_subscriber_close(slow.subscriber);
	mq_subscriber_close(fast.subscriber);
}

static void
a_slow_reader_gets_each_message_once(void **unused)
{
	struct receiver r;

	(void)unused;
	append(topic, 0, 10);
	append(topic, 10, 10);
	connect_receiver(&r, 0);
	r.client->window = 0;
	r.output_bytes = MQ_MIB;
	start_reading(&r, NULL);
	RUN_UNTIL(r.count > 0);
	sim_run(0);
	assert_in_range(r.count, 1, 4);
	r.client->window = UINT64_MAX;
	RUN_UNTIL(r.count == 20);
	for (int i = 0; i < 20; i++)
		assert_int_equal(r.numbers[i], i);
	mq_reader_close(r.reader);
}

static void
a_waiting_reader_commits_before_it_closes(void **unused)
{
	struct receiver r;

	(void)unused;
	append(topic, 0, 3);
	connect_receiver(&r, 0);
	start_reading(&r, "g");
	RUN_UNTIL(r.count == 3);
	mq_done(mq_reader_consumer(r.reader), 0, 1);
	mq_reader_commit(r.reader);
	RUN_UNTIL(r.commits == 1);
	append(topic, 3, 1);
	RUN_UNTIL(r.count == 4);
	mq_done(mq_reader_consumer(r.reader), 0, 3);
	mq_reader_commit(r.reader);
	mq_reader_close(r.reader);
	RUN_UNTIL(sim.server.requests == 0);
	assert_int_equal(r.commits, 1);
	assert_int_equal(lag().messages, 1);
}

static void
a_readers_queues_count_as_memory(void **unused)
{
	struct mq_settings settings = { .given = 1U << MQ_SET_QUEUES,
		.value[MQ_SET_QUEUES] = 1000 };
	struct receiver r;

	(void)unused;
	assert_ok(mq_topic_change(mq, MQ_TOPIC_CREATE, topic, &settings,
	    &error));
	append(topic, 0, 1);
	connect_receiver(&r, 0);
	start_reading(&r, NULL);
	RUN_UNTIL(r.count == 1);
	assert_true(sim.server.memory.reserved > 200 * MQ_KIB);
	mq_reader_close(r.reader);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int
main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(subscribers_share_a_member_within_their_prefetch),
		TEST(only_the_oldest_abandoned_delivery_becomes_a_dead_letter),
		TEST(a_subscriber_without_room_is_passed_over),
		TEST(a_slow_reader_gets_each_message_once),
		TEST(a_readers_queues_count_as_memory),
		TEST(a_waiting_reader_commits_before_it_closes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
