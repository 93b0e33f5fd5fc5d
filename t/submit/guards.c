/* What is refused: invalid operations, missing rights and inherited handles. */
#include <sys/wait.h>

#include <unistd.h>

#include "harness.h"

static void
invalid_operations_are_refused(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	struct call *c;

	(void)state;
	fails(append("a/b", "a"), EX_USAGE, ANY_CODE);
	fails(append(NULL, "a"), EX_USAGE, ANY_CODE);
	fails(set_cursor(NULL, t, 0), EX_USAGE, ANY_CODE);
	fails(new_call(MQ_OP_FETCH), EX_USAGE, ANY_CODE);
	c = append(t, "a");
	c->op.with = &on_queue(MQ_OP_READ, t, 0, 0)->op;
	fails(c, EX_USAGE, ANY_CODE);
	c = append(t, "a");
	c->op.append.lines = mq_bytes_of("no end");
	c->op.append.delimiter = '\n';
	fails(c, EX_DATAERR, ANY_CODE);
	c = append(t, "a");
	c->op.append.has_queue = true;
	c->op.append.queue = 1;
	fails(c, EX_USAGE, ANY_CODE);
	assert_string_equal(stored(t), "");
}

static struct mq_producer *
open_producer(struct mq *handle, const char *topic)
{
	const struct mq_producer_options wanted = { topic,
		.queue = MQ_ANY_QUEUE };
	struct mq_producer *producer = NULL;
	struct mq_error e;

	return mq_producer_open(handle, &wanted, &producer, &e) == 0 ?
	    producer :
	    NULL;
}

static void
a_producer_refuses_what_an_append_does(void **state)
{
	static const uint8_t key[MQ_KEY_MAX + 1];
	const struct mq_message good = { .body = mq_bytes_of("a") };
	struct mq_message *const bad = new_call(MQ_OP_APPEND)->messages;
	const char *const t = create_topic("t", "queues=1 max-message=4");

	(void)state;
	bad[0].body = mq_bytes_of("large");
	bad[1].key = mq_bytes_at(key, sizeof(key));
	bad[2].tag = bad[3].unique = mq_bytes_of("\xff");
	bad[4].headers = mq_bytes_of("\1h");
	bad[5].headers = mq_bytes_at("\1\0\1v", 4);
	for (size_t i = 0; i < 6; i++) {
		struct mq_producer *const producer = open_producer(mq, t);
		struct call *const c = append(t, "a");
		struct mq_error e;

		c->messages[0] = bad[i];
		assert_int_equal(mq_produce(producer, &good, &e), 0);
		assert_int_equal(mq_produce(producer, &bad[i], &e), -1);
		assert_int_equal(e.status, EX_DATAERR);
		assert_non_null(strstr(fails(c, EX_DATAERR, ANY_CODE)->e.what,
		    e.what));
		assert_int_equal(mq_producer_status(producer)->acknowledged, 1);
		mq_producer_close(producer);
	}
	assert_string_equal(stored(t), "a a a a a a");
}

static struct call *
as_ann(struct call *c)
{
	c->op.rights = confined;
	return c;
}

static void
rights_are_checked(void **state)
{
	const char *const mine = create_topic("mine", "queues=1");
	const char *const other = create_topic("other", "queues=1");
	struct call *const unit = append(mine, "b");

	(void)state;
	succeeds(as_ann(append(mine, "a")));
	succeeds(as_ann(on_queue(MQ_OP_READ, mine, 0, 0)));
	fails(as_ann(append(other, "a")), EX_NOPERM, ANY_CODE);
	fails(as_ann(on_queue(MQ_OP_READ, other, 0, 0)), EX_NOPERM, ANY_CODE);
	fails(as_ann(on_queue(MQ_OP_OFFSETS, other, 0, 0)), EX_NOPERM,
	    ANY_CODE);
	fails(as_ann(set_cursor(named("g"), mine, 0)), EX_NOPERM, ANY_CODE);
	unit->op.with = &append(other, "b")->op;
	fails(as_ann(unit), EX_NOPERM, ANY_CODE);
	assert_string_equal(stored(named("*")), "a");
}

static void
a_glob_matches_only_what_the_rights_allow(void **state)
{
	struct call *const none =
	    as_ann(opening(named("o*"), NULL, MQ_BY_QUEUE));
	struct mq_consumer *consumer, *early;

	(void)state;
	early = open_consumer(as_ann(opening(named("*"), NULL, MQ_BY_QUEUE)));
	succeeds(append(create_topic("other", "queues=1"), "secret"));
	succeeds(append(create_topic("mine", "queues=1"), "a"));
	fails(as_ann(opening(named("other"), NULL, MQ_BY_QUEUE)), EX_NOPERM,
	    ANY_CODE);
	none->options.follow = false;
	fails(none, EX_NOINPUT, ANY_CODE);
	assert_string_equal(fetched(early, 1), "a");
	mq_consumer_close(early);
	consumer = open_consumer(as_ann(opening(named("*"), named("mine"),
	    MQ_BY_QUEUE)));
	assert_string_equal(fetched(consumer, 1), "a");
	succeeds(append(create_topic("another", "queues=1"), "secret"));
	succeeds(append(create_topic("mine-too", "queues=1"), "b"));
	assert_string_equal(fetched(consumer, 1), "b");
	succeeds(on_consumer(MQ_OP_COMMIT, consumer));
	assert_int_equal(cursor_of(named("mine"), named("mine")), 1);
	mq_consumer_close(consumer);
}

static void
dead_letter(const char *topic, const char *group, const char *body)
{
	struct mq_consumer *consumer;
	struct call *c;

	succeeds(append(topic, body));
	consumer = open_consumer(opening(topic, group, MQ_BY_LEASE));
	do
		c = on_consumer(MQ_OP_LEASE, consumer);
	while (succeeds(c)->op.consume.count == 0);
	succeeds(acknowledge(c->op.consume.jobs, MQ_DEAD));
	mq_consumer_close(consumer);
}

static void
redriving_needs_the_right_to_each_topic(void **state)
{
	const char *const g = named("mine-group");
	struct mq_error e;
	uint64_t moved;

	(void)state;
	dead_letter(create_topic("mine", "queues=1"), g, "a");
	mq_set_rights(mq, &confined);
	if (kind == OLD_SERVER) {
		assert_int_equal(mq_group_redrive(mq, g, &moved, &e), -1);
		assert_true(e.code == ENOTSUP && moved == 0);
		return;
	}
	assert_int_equal(mq_group_redrive(mq, g, &moved, &e), 0);
	assert_int_equal(moved, 1);
	dead_letter(create_topic("other", "queues=1"), g, "b");
	assert_int_equal(mq_group_redrive(mq, g, &moved, &e), 0);
	assert_int_equal(moved, 0);
	mq_set_rights(mq, &(struct mq_rights_check){ 0 });
	assert_int_equal(mq_group_redrive(mq, g, &moved, &e), 0);
	assert_int_equal(moved, 1);
}

static void
child_needs(bool condition, int line)
{
	if (!condition)
		_exit(line % 200 + 1);
}

#define REFUSED(call) child_needs((call) == -1 && e.code == ECHILD, __LINE__)

static _Noreturn void
use_inherited(const char *topic, struct mq_producer *producer,
    struct mq_consumer *const members[2], struct call *write)
{
	struct mq_batch batch;
	struct mq_op *done;
	struct mq_error e;

	REFUSED(mq_perform(mq, &write->op, &e));
	REFUSED(mq_produce(producer, write->messages, &e));
	REFUSED(mq_producer_send(producer, &e));
	REFUSED(mq_topic_change(mq, MQ_TOPIC_DELETE, topic,
	    &(struct mq_settings){ 0 }, &e));
	mq_submit(async, &write->op);
	REFUSED(mq_complete(async, &done, &e));
	child_needs(done == &write->op && strstr(e.what, "fork") != NULL,
	    __LINE__);
	for (int i = 0; i < 2; i++) {
		REFUSED(mq_fetch(members[i], &batch, &e));
		mq_alive(members[i]);
		mq_consumer_close(members[i]);
	}
	mq_producer_close(producer);
	REFUSED(mq_async_close(async, &e));
	REFUSED(mq_close(mq, &e));
	_exit(0);
}

static void
wait_for_child(pid_t child)
{
	int status = -1;

	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void
a_child_of_fork_is_refused(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	struct mq_producer *const producer = open_producer(mq, t);
	struct call *const blocking_member = opening(t, named("g0"),
	    MQ_BY_QUEUE);
	struct call *const write = append(t, "child");
	struct mq_consumer *members[2];
	struct mq_error e;
	pid_t child;

	(void)state;
	succeeds(append(t, "a"));
	assert_int_equal(mq_consumer_open(mq, &blocking_member->options,
			     &members[0], &e),
	    0);
	members[1] = open_consumer(opening(t, named("g1"), MQ_BY_QUEUE));
	assert_string_equal(fetched(members[1], 1), "a");
	assert_int_equal(mq_produce(producer, append(t, "b")->messages, &e), 0);
	if ((child = fork()) == 0)
		use_inherited(t, producer, members, write);
	wait_for_child(child);
	fails(set_cursor(named("g0"), t, 0), EX_TEMPFAIL, ANY_CODE);
	fails(set_cursor(named("g1"), t, 0), EX_TEMPFAIL, ANY_CODE);
	assert_int_equal(mq_producer_send(producer, &e), 0);
	assert_string_equal(fetched(members[1], 1), "b");
	assert_string_equal(stored(t), "a b");
	mq_producer_close(producer);
	mq_consumer_close(members[0]);
	mq_consumer_close(members[1]);
}

static void
a_child_of_fork_opens_its_own_handle(void **state)
{
	const char *const t = create_topic("t", "queues=1");
	struct call *const write = append(t, "child");
	struct mq_error e;
	struct mq *own;
	pid_t child;

	(void)state;
#ifdef __SANITIZE_THREAD__
	/* It does not let the child of a process with threads start one. */
	if (kind == CLUSTER)
		return;
#endif
	if ((child = fork()) == 0)
		_exit(mq_open(&own, &options, &e) == -1 ||
		    mq_perform(own, &write->op, &e) == -1 ||
		    mq_close(own, &e) == -1);
	wait_for_child(child);
	assert_string_equal(stored(t), "child");
}

int
test_guards(void)
{
	const struct CMUnitTest guards[] = {
		BOTH_WAYS(invalid_operations_are_refused),
		BOTH_WAYS(a_producer_refuses_what_an_append_does),
		BOTH_WAYS(rights_are_checked),
		SUBMITTED(a_glob_matches_only_what_the_rights_allow),
		SUBMITTED(redriving_needs_the_right_to_each_topic),
		SUBMITTED(a_child_of_fork_is_refused),
		SUBMITTED(a_child_of_fork_opens_its_own_handle),
	};

	return cmocka_run_group_tests(guards, NULL, NULL);
}
