/* Appends, units, sequences and channels. */
#include "harness.h"

#define MANY 600

/* A server of the first release refuses what it cannot do, and stores
 * nothing. */
static bool
is_too_new(struct call *c, const char *topic)
{
	if (kind != OLD_SERVER)
		return false;
	assert_non_null(strstr(fails(c, EX_CONFIG, ENOTSUP)->e.what,
	    "upgrade"));
	assert_string_equal(stored(topic), "");
	return true;
}

static void
assert_result(const struct mq_appended *result, const struct mq_message *read)
{
	assert_memory_equal(&result->id, &read->id, sizeof(read->id));
	assert_false(result->duplicate);
	assert_true(result->offset ==
	    (kind == OLD_SERVER ? MQ_NO_OFFSET : read->offset));
	if (kind != OLD_SERVER)
		assert_int_equal(result->queue, read->queue);
}

static void
results_say_where_messages_are(void **state)
{
	const char *const t = create_topic("t", "queues=3");
	struct call *const first = append(t, "a b"),
			   *const c = append(t, "c d");
	struct call *const read = on_queue(MQ_OP_READ, t, 2, 2);

	(void)state;
	first->op.append.has_queue = c->op.append.has_queue = true;
	first->op.append.queue = c->op.append.queue = 2;
	succeeds(first);
	succeeds(c);
	assert_string_equal(bodies_read(succeeds(read)), "c d");
	assert_result(&c->results[0], &read->op.queues.messages[0]);
	assert_result(&c->results[1], &read->op.queues.messages[1]);
}

static void
every_part_of_a_message_is_kept(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	struct call *const c = append(t, "k=a null");
	struct mq_message *const sent = &c->messages[0];
	const struct mq_message *read;

	(void)state;
	sent->body = mq_bytes_at("\0\n\xff", 3);
	sent->tag = mq_bytes_of("tag");
	sent->unique = mq_bytes_of("u");
	sent->headers = mq_bytes_of("\1h\2vv");
	sent->has_event_time = true;
	sent->event_time_us = -5;
	c->messages[1].body = (struct mq_bytes){ 0 };
	succeeds(c);
	read = succeeds(on_queue(MQ_OP_READ, t, 0, 0))->op.queues.messages;
	assert_true(mq_bytes_equal(read->body, sent->body) &&
	    mq_bytes_equal(read->key, sent->key) &&
	    mq_bytes_equal(read->tag, sent->tag) &&
	    mq_bytes_equal(read->unique, sent->unique) &&
	    mq_bytes_equal(read->headers, sent->headers));
	assert_true(read->has_event_time && read->event_time_us == -5);
	assert_string_equal(read->topic, t);
	assert_null(read[1].body.data);
	assert_null(read[1].key.data);
}

static void
lines_are_messages(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	struct call *const c = append(t, "k=unused");
	struct call *const read = on_queue(MQ_OP_READ, t, 0, 0);

	(void)state;
	c->op.append.lines = mq_bytes_of("a\nbb\nc\n");
	c->op.append.delimiter = '\n';
	c->op.append.count = 3;
	succeeds(c);
	assert_string_equal(bodies_read(succeeds(read)), "a bb c");
	assert_result(&c->results[2], &read->op.queues.messages[2]);
	assert_true(mq_bytes_equal(read->op.queues.messages[2].key,
	    mq_bytes_of("k")));
}

static void
a_missing_topic_is_created(void **state)
{
	struct call *const c = append(named("other"), "a");

	(void)state;
	succeeds(append(named("t"), "a"));
	assert_string_equal(stored(named("t")), "a");
	c->op.append.must_exist = true;
	assert_int_equal(run(c)->e.code, MQ_MISPLACED);
	assert_string_equal(stored(named("other")), "");
}

static void
a_duplicate_has_the_id_of_its_original(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	const struct call *const first = succeeds(append(t, "1#a"));
	const struct call *const c = succeeds(append(t, "2#b 1#again"));

	(void)state;
	assert_int_equal(c->op.append.duplicates, 1);
	assert_true(!c->results[0].duplicate && c->results[1].duplicate);
	assert_memory_equal(&c->results[1].id, &first->results[0].id,
	    MQ_ID_SIZE);
	assert_string_equal(stored(t), "a b");
}

static void
an_append_is_stored_whole_or_not_at_all(void **state)
{
	const char *const t = create_topic("t", "queues=1 max-message=4");

	(void)state;
	assert_false(fails(append(t, "a large b"), EX_DATAERR, ANY_CODE)
			 ->op.in_doubt);
	succeeds(append(t, "c"));
	assert_string_equal(stored(t), "c");
}

static void
a_large_message_is_stored(void **state)
{
	const char *const t = create_topic("t", "queues=1 max-message=10M");
	struct call *const c = append(t, "large");
	uint8_t *const body = calloc(9, MQ_MIB);

	(void)state;
	assert_non_null(body);
	body[9 * MQ_MIB - 1] = 1;
	c->messages[0].body = mq_bytes_at(body, 9 * MQ_MIB);
	succeeds(c);
	assert_true(mq_bytes_equal(succeeds(on_queue(MQ_OP_READ, t, 0, 0))
				       ->op.queues.messages->body,
	    c->messages[0].body));
	free(body);
}

static struct call *
decide(const char *transaction, bool commit)
{
	struct call *const c = new_call(MQ_OP_DECIDE);

	c->op.decide = (struct mq_op_decide){ transaction, commit };
	return c;
}

static void
held_messages_have_no_offset(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	struct call *const late = append(t, "late"),
			   *const held = append(t, "held");

	(void)state;
	late->op.append.delay_us = 3600 * MQ_SECOND;
	held->op.append.transaction = named("x");
	assert_true(succeeds(late)->results[0].offset == MQ_NO_OFFSET);
	assert_true(succeeds(held)->results[0].offset == MQ_NO_OFFSET);
	assert_string_equal(stored(t), "");
	succeeds(decide(named("x"), true));
	assert_string_equal(stored(t), "held");
	fails(decide(named("x"), false), EX_DATAERR, ANY_CODE);
	fails(decide(named("unknown"), true), EX_NOINPUT, ANY_CODE);
}

static void
a_unit_is_atomic(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	const char *const u = create_topic("u", "queues=1 max-message=4");
	struct call *const good = append(t, "a b"),
			   *const other = append(u, "c");
	struct call *const bad = append(t, "d"),
			   *const moved = set_cursor(named("g"), t, 1);

	(void)state;
	good->op.with = &other->op;
	if (is_too_new(good, t))
		return;
	succeeds(good);
	assert_int_equal(good->results[1].offset, 1);
	assert_int_equal(other->results[0].offset, 0);
	bad->op.with = &moved->op;
	moved->op.with = &append(u, "large")->op;
	assert_false(fails(bad, EX_DATAERR, ANY_CODE)->op.in_doubt);
	assert_string_equal(stored(t), "a b");
	assert_true(cursor_of(named("g"), t) == MQ_NO_CURSOR);
	moved->op.with = NULL;
	bad->order = 0;
	succeeds(bad);
	assert_string_equal(stored(t), "a b d");
	assert_string_equal(stored(u), "c");
	assert_int_equal(cursor_of(named("g"), t), 1);
}

static struct call *
numbered(const char *topic, const char *bodies, uint32_t epoch, uint64_t number)
{
	struct call *const c = append(topic, bodies);

	c->op.append.sequence = (struct mq_sequence){ .epoch = epoch,
		.number = number };
	memcpy(&c->op.append.sequence.id, topic,
	    mq_min(strlen(topic), MQ_ID_SIZE));
	return c;
}

static void
a_sequence_stores_each_append_once(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	struct call *const first = numbered(t, "a b", 0, 0);
	const struct call *again;

	(void)state;
	if (is_too_new(first, t))
		return;
	succeeds(first);
	for (uint64_t number = 2; number < 6; number++)
		succeeds(numbered(t, "c", 0, number));
	again = succeeds(numbered(t, "a b", 0, 0));
	assert_int_equal(again->results[1].offset, 1);
	assert_memory_equal(&again->results[1].id, &first->results[1].id,
	    MQ_ID_SIZE);
	assert_int_equal(run(numbered(t, "gap", 0, 7))->e.code,
	    MQ_OUT_OF_SEQUENCE);
	assert_int_equal(run(numbered(t, "gap", 1, 6))->e.code,
	    MQ_OUT_OF_SEQUENCE);
	succeeds(numbered(t, "d", 1, 0));
	assert_int_equal(run(numbered(t, "old", 0, 6))->e.code,
	    MQ_PRODUCER_FENCED);
	assert_string_equal(stored(t), "a b c c c c d");
}

static void
a_refused_write_leaves_its_neighbours(void **state)
{
	const char *const t = create_topic("t", "queues=1 max-message=4");
	struct call *calls[40];

	(void)state;
	succeeds(append(t, "0#0"));
	for (size_t i = 0; i < MQ_COUNT(calls); i++)
		calls[i] = submit(append(t,
		    i % 7 == 3	   ? "large" :
			i % 5 == 0 ? "0#0 a" :
				     "a"));
	for (size_t i = 0; i < MQ_COUNT(calls); i++)
		if (i % 7 == 3) {
			assert_false(fails(calls[i], EX_DATAERR, ANY_CODE)
					 ->op.in_doubt);
		} else {
			assert_int_equal(succeeds(calls[i])
					     ->op.append.duplicates,
			    i % 5 == 0);
			assert_int_equal(calls[i]->results[0].duplicate,
			    i % 5 == 0);
		}
	assert_int_equal(strlen(stored(t)), 2 * 34 + 1);
}

static void
channels_keep_their_order(void **state)
{
	const char *const topics[] = { create_topic("t", "queues=1"),
		create_topic("u",
		    kind == CLUSTER ? "queues=1 brokers=b" : "queues=1") };
	struct mq_channel channels[3] = { 0 };
	struct call *calls[MANY];
	const struct call *reads[2];

	(void)state;
	for (int i = 0; i < MANY; i++) {
		char body[16];

		(void)snprintf(body, sizeof(body), "%d", i);
		calls[i] = append(topics[i % 2], body);
		calls[i]->op.channel = &channels[i % 3];
		calls[i]->op.flush = i % 97 == 0 ? MQ_FLUSH_SYNC :
						   MQ_FLUSH_NONE;
		submit(calls[i]);
		if (i % 150 == 0)
			await(calls[i]);
	}
	for (int i = 0; i < MANY; i++)
		assert_true(succeeds(calls[i])->order >
		    (i < 3 ? 0 : calls[i - 3]->order));
	for (int i = 0; i < 2; i++) {
		int last[3] = { -1, -1, -1 };

		reads[i] = succeeds(on_queue(MQ_OP_READ, topics[i], 0, 0));
		assert_int_equal(reads[i]->op.queues.message_count, MANY / 2);
		for (size_t j = 0; j < MANY / 2; j++) {
			const struct mq_message *const m =
			    &reads[i]->op.queues.messages[j];
			int number = 0;

			for (size_t k = 0; k < m->body.size; k++)
				number = 10 * number + m->body.data[k] - '0';
			assert_true(number > last[number % 3]);
			last[number % 3] = number;
			assert_result(&calls[number]->results[0], m);
		}
	}
}

static struct call *
submit_in(struct mq_channel *channel, struct call *c)
{
	c->op.channel = channel;
	return submit(c);
}

static void
a_channel_can_stop_on_failure(void **state)
{
	const char *const t = create_topic("t", "queues=1 max-message=4");
	struct mq_channel stops = { .stops_on_failure = true }, goes_on = { 0 };
	struct call *const before = submit_in(&stops, append(t, "a"));
	struct call *const bad = submit_in(&stops, append(t, "large"));
	struct call *const after = submit_in(&stops, append(t, "b"));

	(void)state;
	succeeds(before);
	fails(bad, EX_DATAERR, ANY_CODE);
	fails(after, EX_TEMPFAIL, ECANCELED);
	fails(submit_in(&stops, append(t, "c")), EX_TEMPFAIL, ECANCELED);
	submit_in(&goes_on, append(t, "large"));
	succeeds(submit_in(&goes_on, append(t, "d")));
	assert_string_equal(stored(t), "a d");
}

static void
a_flush_follows_its_channel(void **state)
{
	const char *const t = create_topic("t", "queues=1 flush=none");
	struct mq_channel channel = { 0 };
	const struct call *const write = submit_in(&channel, append(t, "a"));
	struct call *const flush = new_call(MQ_OP_FLUSH);

	(void)state;
	flush->op.flush = MQ_FLUSH_SYNC;
	assert_true(succeeds(submit_in(&channel, flush))->order > write->order);
	assert_true(write->order > 0 && write->e.status == 0);
	succeeds(submit_in(&channel, flush));
}

static void
a_missing_replica_holds_up_no_other_channel(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	const char *const copied = create_topic("copied",
	    "queues=1 replicas=1");
	struct call *const stalled = append(copied, "a");
	struct mq_channel slow = { 0 }, fast = { 0 };

	(void)state;
	if (kind == OLD_SERVER)
		return; /* it would wait for the whole of the handle's timeout
			 */
	stalled->op.timeout_us = MQ_SECOND;
	submit_in(&slow, stalled);
	assert_true(succeeds(submit_in(&fast, append(t, "b")))->order <
	    fails(stalled, EX_TEMPFAIL, ANY_CODE)->order);
	assert_true(stalled->op.in_doubt || stored(copied)[0] == '\0');
}

static void
a_flush_waits_for_replicas(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	struct mq_channel channel = { 0 };

	(void)state;
	if (kind == OLD_SERVER)
		return;
	for (int synced = 0; synced < 2; synced++) {
		struct call *const write = append(t, "a");
		struct call *const plain = new_call(MQ_OP_FLUSH);
		struct call *const flush = new_call(MQ_OP_FLUSH);

		write->op.flush = MQ_FLUSH_ASYNC;
		plain->op.flush = flush->op.flush = MQ_FLUSH_SYNC;
		flush->op.replicas = 1;
		flush->op.timeout_us = 100 * MQ_MS;
		succeeds(submit_in(&channel, write));
		if (synced)
			succeeds(submit_in(&channel, plain));
		fails(submit_in(&channel, flush), EX_TEMPFAIL, ANY_CODE);
	}
}

/* The repeat names a missing queue, which would refuse a new append. */
static void
a_repeat_is_as_durable_as_its_topic_asks(void **state)
{
	const char *const t = create_topic("t", "queues=1 replicas=1");
	struct call *const repeat = numbered(t, "a", 0, 0);
	struct call *const first = numbered(create_topic("u", "queues=1"), "a",
	    0, 0);

	(void)state;
	if (kind == OLD_SERVER || kind == CLUSTER)
		return;
	first->op.append.sequence = repeat->op.append.sequence;
	succeeds(first);
	repeat->op.append.has_queue = true;
	repeat->op.append.queue = 1;
	repeat->op.timeout_us = 100 * MQ_MS;
	fails(repeat, EX_TEMPFAIL, ANY_CODE);
}

int
test_writes(void)
{
	const struct CMUnitTest writes[] = {
		BOTH_WAYS(results_say_where_messages_are),
		BOTH_WAYS(every_part_of_a_message_is_kept),
		BOTH_WAYS(lines_are_messages),
		BOTH_WAYS(a_missing_topic_is_created),
		BOTH_WAYS(a_duplicate_has_the_id_of_its_original),
		BOTH_WAYS(an_append_is_stored_whole_or_not_at_all),
		BOTH_WAYS(a_large_message_is_stored),
		BOTH_WAYS(held_messages_have_no_offset),
		BOTH_WAYS(a_unit_is_atomic),
		BOTH_WAYS(a_sequence_stores_each_append_once),
		BOTH_WAYS(a_repeat_is_as_durable_as_its_topic_asks),
		SUBMITTED(a_refused_write_leaves_its_neighbours),
		SUBMITTED(channels_keep_their_order),
		SUBMITTED(a_channel_can_stop_on_failure),
		SUBMITTED(a_flush_follows_its_channel),
		SUBMITTED(a_flush_waits_for_replicas),
		SUBMITTED(a_missing_replica_holds_up_no_other_channel),
	};

	return cmocka_run_group_tests(writes, NULL, NULL);
}
