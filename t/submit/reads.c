/* Reads, offsets and cursors that need no consumer. */
#include "harness.h"

static struct call *
append_to(const char *topic, uint32_t queue, const char *bodies)
{
	struct call *const c = append(topic, bodies);

	c->op.append.has_queue = true;
	c->op.append.queue = queue;
	return succeeds(c);
}

/* In a cluster the two queues are on different broker groups. */
static const char *
create_pair(void)
{
	return create_topic("t",
	    kind == CLUSTER ? "queues=2 brokers=a,b" : "queues=2");
}

static void
add_queue(struct call *c, const char *topic, uint32_t queue, uint64_t offset)
{
	c->queues[c->op.queues.count++] = (struct mq_queue_offsets){ topic,
		queue, .offset = offset };
}

static void
a_read_returns_the_queues_in_turn(void **state)
{
	const char *const t = create_pair();
	const char *const u = create_topic("u", "queues=1");
	struct call *const c = on_queue(MQ_OP_READ, u, 0, 0);

	(void)state;
	append_to(t, 0, "a b c");
	append_to(t, 1, "d e");
	append_to(u, 0, "f");
	add_queue(c, t, 1, 0);
	add_queue(c, t, 0, 1);
	assert_string_equal(bodies_read(succeeds(c)), "f d e b c");
	assert_true(c->queues[0].offset == 1 && c->queues[1].offset == 2 &&
	    c->queues[2].offset == 3);
	assert_true(c->queues[2].first == 0 && c->queues[2].next == 3);
	assert_true(c->queues[1].generation != 0);
	c->order = 0;
	assert_string_equal(bodies_read(succeeds(c)), "");
	assert_int_equal(c->queues[2].offset, 3);
}

static void
a_read_is_limited_but_makes_progress(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	struct call *const c = on_queue(MQ_OP_READ, t, 0, 0);

	(void)state;
	append_to(t, 0, "aaaa");
	append_to(t, 0, "bbbb");
	append_to(t, 0, "cccc");
	c->op.queues.max_bytes = 1;
	assert_string_equal(bodies_read(succeeds(c)), "aaaa");
	c->op.queues.max_bytes = 0;
	c->queues[0].max_bytes = 1;
	c->order = 0;
	assert_string_equal(bodies_read(succeeds(c)), "bbbb");
}

static void
a_missing_queue_has_no_generation(void **state)
{
	const char *const t = create_topic("t", "queues=1");

	(void)state;
	append_to(t, 0, "a");
	for (enum mq_op_type type = MQ_OP_READ; type <= MQ_OP_OFFSETS; type++) {
		struct call *const c = on_queue(type, named("absent"), 0, 0);

		add_queue(c, t, 1, 0);
		add_queue(c, t, 0, 0);
		c->queues[0].generation = c->queues[1].generation = 7;
		succeeds(c);
		assert_true(c->queues[0].generation == 0 &&
		    c->queues[1].generation == 0);
		assert_true(c->queues[2].generation != 0 &&
		    c->queues[2].next == 1);
	}
}

static void
a_read_waits_for_a_message(void **state)
{
	const char *const t = create_pair();
	struct call *const c = on_queue(MQ_OP_READ, t, 0, 0);
	struct call *const early = on_queue(MQ_OP_READ, named("later"), 0, 0);
	struct call *const write = append(named("later"), "b");

	(void)state;
	add_queue(c, t, 1, 0);
	c->op.deadline_us = early->op.deadline_us = MQ_NEVER;
	submit(c);
	submit(early);
	settle();
	assert_true(c->order == -1 && early->order == -1);
	append_to(t, 1, "a");
	assert_string_equal(bodies_read(succeeds(c)), "a");
	write->op.append.has_queue = true;
	succeeds(write);
	assert_string_equal(bodies_read(succeeds(early)), "b");
}

static void
a_read_ends_at_its_deadline(void **state)
{
	struct call *const c = on_queue(MQ_OP_READ, create_pair(), 0, 0);

	(void)state;
	c->op.deadline_us = mq_clock_steady_us() + 50 * MQ_MS;
	assert_string_equal(bodies_read(succeeds(c)), "");
	assert_true(mq_clock_steady_us() >= c->op.deadline_us);
}

static void
a_read_can_be_cancelled(void **state)
{
	const char *const t = create_pair();

	(void)state;
	for (int late = 0; late < 2; late++) {
		struct call *const c = on_queue(MQ_OP_READ, t, 0, 0);

		c->op.deadline_us = MQ_NEVER;
		submit(c);
		if (late)
			settle();
		mq_cancel(async, &c->op);
		assert_string_equal(bodies_read(succeeds(c)), "");
	}
}

static void
offsets_are_found_by_time(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	struct call *const c = on_queue(MQ_OP_OFFSETS, t, 0, 0);
	const struct mq_message *read;

	(void)state;
	append_to(t, 0, "a b");
	append_to(t, 0, "c");
	read = succeeds(on_queue(MQ_OP_READ, t, 0, 0))->op.queues.messages;
	add_queue(c, t, 0, 0);
	add_queue(c, t, 0, 0);
	c->queues[1].since_us = read[2].time_us;
	c->queues[2].since_us = read[2].time_us + 1;
	succeeds(c);
	assert_int_equal(c->queues[0].offset, 0);
	assert_int_equal(c->queues[1].offset,
	    read[2].time_us > read[1].time_us ? 2 : 0);
	assert_int_equal(c->queues[2].offset, 3);
	assert_true(c->queues[0].first == 0 && c->queues[0].next == 3);
}

static void
cursors_are_set_without_a_member(void **state)
{
	const char *const t = create_pair(), *const g = named("g");
	struct call *const both = set_cursor(g, t, 2);
	struct call *const other = on_queue(MQ_OP_OFFSETS, t, 1, 0);

	(void)state;
	append_to(t, 0, "a b");
	append_to(t, 1, "c");
	assert_true(cursor_of(g, t) == MQ_NO_CURSOR);
	add_queue(both, t, 1, 1);
	succeeds(both);
	other->op.queues.group = g;
	assert_int_equal(succeeds(other)->queues[0].offset, 1);
	assert_int_equal(cursor_of(g, t), 2);
	succeeds(set_cursor(g, t, 1));
	fails(set_cursor(g, t, 3), EX_DATAERR, ANY_CODE);
	fails(set_cursor(g, named("absent"), 0), EX_NOINPUT, ANY_CODE);
	assert_int_equal(cursor_of(g, t), 1);
	if (kind == OLD_SERVER) {
		fails(set_cursor(g, t, MQ_NO_CURSOR), EX_CONFIG, ENOTSUP);
		return;
	}
	succeeds(set_cursor(g, t, MQ_NO_CURSOR));
	assert_true(cursor_of(g, t) == MQ_NO_CURSOR);
}

int
test_reads(void)
{
	const struct CMUnitTest reads[] = {
		BOTH_WAYS(a_read_returns_the_queues_in_turn),
		BOTH_WAYS(a_read_is_limited_but_makes_progress),
		BOTH_WAYS(a_missing_queue_has_no_generation),
		SUBMITTED(a_read_waits_for_a_message),
		BOTH_WAYS(a_read_ends_at_its_deadline),
		SUBMITTED(a_read_can_be_cancelled),
		BOTH_WAYS(offsets_are_found_by_time),
		BOTH_WAYS(cursors_are_set_without_a_member),
	};

	return cmocka_run_group_tests(reads, NULL, NULL);
}
