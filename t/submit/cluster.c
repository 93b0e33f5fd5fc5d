/* Operations that meet more than one broker group. */
#include "base/checksum.h"
#include "harness.h"

#define KEYS "k0=a k1=a k2=a k3=a k4=a k5=a k6=a k7=a"

static void
keys_go_to_their_queues(void **state)
{
	const char *const t = create_topic("t", "queues=4 brokers=a,b");
	const struct call *const c = succeeds(append(t, KEYS " u#b keyless"));
	unsigned int groups = 0;

	(void)state;
	for (size_t i = 0; i < c->op.append.count; i++) {
		const struct mq_appended *const result = &c->results[i];
		const struct call *const read = succeeds(on_queue(MQ_OP_READ, t,
		    result->queue, result->offset));

		assert_memory_equal(&read->op.queues.messages->id, &result->id,
		    MQ_ID_SIZE);
		if (c->messages[i].key.data == NULL)
			continue;
		assert_int_equal(result->queue,
		    mq_checksum(0, c->messages[i].key) % 4);
		groups |= 1U << result->queue % 2;
	}
	assert_int_equal(groups, 3);
	assert_int_equal(succeeds(append(t, KEYS " u#b"))->op.append.duplicates,
	    1);
}

static void
no_group_stores_part_of_an_invalid_append(void **state)
{
	const char *const t = create_topic("t",
	    "queues=4 brokers=a,b max-message=4");

	(void)state;
	fails(append(t, KEYS " k0=large"), EX_DATAERR, ANY_CODE);
	fails(append(t, KEYS " k1=large"), EX_DATAERR, ANY_CODE);
	assert_string_equal(stored(t), "");
}

static void
what_must_be_atomic_stays_in_one_group(void **state)
{
	const char *const both = create_topic("both", "queues=4 brokers=a,b");
	const char *const b = create_topic("b", "queues=1 brokers=b");
	struct call *c = append(create_topic("a", "queues=1"), "a");

	(void)state;
	c->op.with = &append(b, "a")->op;
	fails(c, EX_USAGE, EXDEV);
	c = append(both, KEYS);
	c->op.append.transaction = named("x");
	fails(c, EX_USAGE, EXDEV);
	c = append(both, KEYS);
	c->op.append.sequence.id.bytes[0] = 1;
	fails(c, EX_USAGE, EXDEV);
	assert_string_equal(stored(named("*")), "");
	for (int i = 0; i < 2; i++) {
		c = append(both, "anywhere");
		c->op.with = &append(b, "b")->op;
		c->op.with->with = &append(named("new"), "new")->op;
		assert_int_equal(succeeds(c)->results[0].queue % 2, 1);
	}
}

static void
writes_follow_a_move(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	struct mq_settings settings = { 0 };
	struct mq_channel channel = { 0 };
	struct call *calls[] = { append(t, "k=b"), append(t, "k=c"),
		append(t, "k=d") };
	struct mq_error e;

	(void)state;
	succeeds(append(t, "k=a"));
	assert_int_equal(mq_settings_assign(&settings, "brokers=b",
			     MQ_TOPIC_SETTINGS, &e),
	    0);
	assert_int_equal(mq_topic_change(mq, MQ_TOPIC_SET, t, &settings, &e),
	    0);
	for (size_t i = 0; !blocking && i < MQ_COUNT(calls); i++) {
		calls[i]->op.channel = &channel;
		submit(calls[i]);
	}
	for (size_t i = 0; i < MQ_COUNT(calls); i++)
		assert_int_equal(succeeds(calls[i])->results[0].offset, i);
	assert_string_equal(stored(t), "a b c d");
}

static void
one_acknowledgement_reaches_both_groups(void **state)
{
	const char *const t = create_topic("t", "queues=4 brokers=a,b");
	struct call *const ack = new_call(MQ_OP_ACK);
	struct mq_consumer *consumer;

	(void)state;
	succeeds(append(t, KEYS));
	consumer = open_consumer(opening(t, named("g"), MQ_BY_LEASE));
	ack->op.ack.outcomes = ack->outcomes;
	while (ack->op.ack.count < 8) {
		const struct mq_op_consume *const leased =
		    &succeeds(on_consumer(MQ_OP_LEASE, consumer))->op.consume;

		for (size_t i = 0; i < leased->count; i++)
			ack->outcomes[ack->op.ack.count++] =
			    (struct mq_outcome){ leased->jobs[i].lease,
				    .result = MQ_STALE };
	}
	succeeds(ack);
	for (size_t i = 0; i < 8; i++)
		assert_int_equal(ack->outcomes[i].result, MQ_APPLIED);
	mq_consumer_close(consumer);
}

int
test_cluster(void)
{
	const struct CMUnitTest cluster[] = {
		BOTH_WAYS(keys_go_to_their_queues),
		BOTH_WAYS(no_group_stores_part_of_an_invalid_append),
		BOTH_WAYS(what_must_be_atomic_stays_in_one_group),
		BOTH_WAYS(writes_follow_a_move),
		SUBMITTED(one_acknowledgement_reaches_both_groups),
	};

	return cmocka_run_group_tests(cluster, NULL, NULL);
}
