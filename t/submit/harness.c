#include "harness.h"

#include <err.h>
#include <unistd.h>

#include "base/io.h"

#define PATIENCE_SECONDS 60

enum store_kind kind;
struct mq_options options = { .create = true, .timeout_us = 20 * MQ_SECOND };
struct mq_async *async;
struct mq *mq;
bool blocking;

static struct mq_buf blocks, calls;
static int case_number, completions;
static struct mq_error e;

static bool
allows_mine(const void *arg, unsigned int rights, enum mq_realm realm,
    const char *name)
{
	(void)arg;
	(void)rights;
	(void)realm;
	return name != NULL && strstr(name, "mine") != NULL;
}

const struct mq_rights_check confined = { allows_mine, .user = "ann" };

static void *
allocate(struct mq_buf *list, size_t size)
{
	void **const slot = (void *)mq_buf_room(list, sizeof(*slot));

	if (slot == NULL || (*slot = calloc(1, size)) == NULL)
		err(EX_OSERR, "allocate");
	list->size += sizeof(*slot);
	return *slot;
}

static void
free_all(struct mq_buf *list)
{
	for (size_t i = 0; i < MQ_BUF_COUNT(list, void *); i++)
		free(MQ_BUF_ITEMS(list, void *)[i]);
	mq_buf_free(list);
}

static char *
keep(struct mq_bytes text)
{
	char *const copy = allocate(&blocks, text.size + 1);

	return text.data == NULL ? copy : memcpy(copy, text.data, text.size);
}

static void
need(int rc)
{
	if (rc == -1)
		fail_msg("%s", e.what);
}

const char *
named(const char *name)
{
	char text[MQ_NAME_MAX + 1];

	(void)snprintf(text, sizeof(text), "c%d.%s", case_number, name);
	return keep(mq_bytes_of(text));
}

int64_t
in_seconds(int seconds)
{
	return mq_clock_steady_us() + seconds * MQ_SECOND;
}

const char *
create_topic(const char *name, const char *settings)
{
	struct mq_settings parsed = { 0 };
	char *rest = keep(mq_bytes_of(settings));
	const char *word;

	if (kind == CLUSTER && strstr(settings, "brokers=") == NULL)
		need(mq_settings_assign(&parsed, "brokers=a", MQ_TOPIC_SETTINGS,
		    &e));
	while ((word = strsep(&rest, " ")) != NULL)
		need(mq_settings_assign(&parsed, word, MQ_TOPIC_SETTINGS, &e));
	need(mq_topic_change(mq, MQ_TOPIC_CREATE, named(name), &parsed, &e));
	return named(name);
}

struct call *
new_call(enum mq_op_type type)
{
	struct call *const c = allocate(&calls, sizeof(*c));

	c->op.type = type;
	return c;
}

struct call *
append(const char *topic, const char *bodies)
{
	struct call *const c = new_call(MQ_OP_APPEND);
	char *rest = keep(mq_bytes_of(bodies));
	const char *word;

	c->op.append = (struct mq_op_append){ topic, c->messages,
		.results = c->results };
	while ((word = strsep(&rest, " ")) != NULL) {
		struct mq_message *const m = &c->messages[c->op.append.count++];
		const size_t mark = strcspn(word, "=#");

		if (word[mark] != '\0')
			*(word[mark] == '=' ? &m->key : &m->unique) =
			    mq_bytes_at(word, mark);
		m->body = mq_bytes_of(word[mark] != '\0' ? word + mark + 1 :
							   word);
	}
	return c;
}

struct call *
on_queue(enum mq_op_type type, const char *topic, uint32_t queue,
    uint64_t offset)
{
	struct call *const c = new_call(type);

	c->queues[0] = (struct mq_queue_offsets){ topic, queue,
		.offset = offset };
	c->op.queues = (struct mq_op_queues){ c->queues, .count = 1 };
	return c;
}

struct call *
set_cursor(const char *group, const char *topic, uint64_t offset)
{
	struct call *const c = on_queue(MQ_OP_SET_CURSORS, topic, 0, offset);

	c->op.queues.group = group;
	return c;
}

uint64_t
cursor_of(const char *group, const char *topic)
{
	struct call *const c = on_queue(MQ_OP_OFFSETS, topic, 0, 0);

	c->op.queues.group = group;
	return succeeds(c)->queues[0].offset;
}

struct call *
opening(const char *topic, const char *group, enum mq_sharing sharing)
{
	struct call *const c = new_call(MQ_OP_OPEN);

	c->topics[0] = topic;
	c->options = (struct mq_consumer_options){ c->topics, 1, MQ_ANY_QUEUE,
		.until_us = MQ_NEVER, .follow = true, .group = group,
		.cancel_fd = -1, .sharing = sharing,
		.lease_us = 600 * MQ_SECOND, .attempts = 3 };
	c->op.consume.options = &c->options;
	return c;
}

struct mq_consumer *
open_consumer(struct call *c)
{
	return succeeds(c)->op.consume.consumer;
}

struct call *
on_consumer(enum mq_op_type type, struct mq_consumer *consumer)
{
	struct call *const c = new_call(type);

	c->op.consume = (struct mq_op_consume){ consumer, .max_new = ITEMS_MAX,
		.max_again = ITEMS_MAX };
	c->op.deadline_us = MQ_NEVER;
	return c;
}

struct call *
acknowledge(const struct mq_job *job, enum mq_verdict verdict)
{
	struct call *const c = new_call(MQ_OP_ACK);

	c->outcomes[0] = (struct mq_outcome){ job->lease, .verdict = verdict };
	c->op.ack = (struct mq_op_ack){ c->outcomes, 1 };
	return c;
}

struct call *
submit(struct call *c)
{
	c->order = -1;
	mq_submit(async, &c->op);
	return c;
}

/* Running into the deadline is a failure, or a missing wake-up would pass. */
struct call *
await(struct call *c)
{
	const int64_t deadline_us = in_seconds(PATIENCE_SECONDS);
	struct pollfd ready = { mq_poll_fd(async), .events = POLLIN };
	struct mq_op *op;
	int rc;

	for (;;) {
		while ((rc = mq_complete(async, &op, &e)) != 0) {
			struct call *const done = (struct call *)(void *)op;

			done->order = ++completions;
			done->e = rc == 1 ? (struct mq_error){ 0 } : e;
		}
		if (c->order > 0)
			return c;
		assert_int_not_equal(mq_poll(&ready, 1,
					 mq_sooner(mq_poll_due(async),
					     deadline_us)),
		    -1);
		assert_true(mq_clock_steady_us() < deadline_us);
	}
}

struct call *
run(struct call *c)
{
	if (c->order != 0)
		return await(c);
	if (!blocking)
		return await(submit(c));
	if (mq_perform(mq, &c->op, &c->e) == 0)
		c->e.status = 0;
	c->order = ++completions;
	return c;
}

void
settle(void)
{
	for (int i = 0; i < 3; i++)
		succeeds(on_queue(MQ_OP_OFFSETS, "absent", 0, 0));
}

struct call *
check_result(struct call *c, int status, int code, const char *file, int line)
{
	if (c->e.status != status || (code != ANY_CODE && c->e.code != code))
		fail_msg("%s:%d: status %d, code %d: %s", file, line,
		    c->e.status, c->e.code, c->e.status != 0 ? c->e.what : "");
	return c;
}

static void
add_body(struct mq_buf *text, const struct mq_message *message)
{
	if (text->size > 0)
		mq_buf_add(text, " ", 1);
	mq_buf_add_bytes(text, message->body);
}

static const char *
keep_text(struct mq_buf *text)
{
	const char *const kept = keep(mq_buf_bytes(text));

	mq_buf_free(text);
	return kept;
}

/* Returns the number of messages in the batches that could be fetched. */
static size_t
add_batches(struct mq_buf *text, struct mq_consumer *consumer)
{
	struct mq_message message;
	struct mq_batch batch;
	size_t count = 0;
	int rc;

	while ((rc = mq_fetch(consumer, &batch, &e)) == 1) {
		for (; (rc = mq_next(consumer, &message, &e)) == 1; count++)
			add_body(text, &message);
		need(rc);
		mq_done(consumer, batch.source, batch.next_offset);
	}
	need(rc);
	return count;
}

const char *
stored(const char *topic)
{
	struct call *const c = opening(topic, NULL, MQ_BY_QUEUE);
	struct mq_consumer *consumer;
	struct mq_buf text = { 0 };

	c->options.follow = false;
	if (mq_consumer_open(mq, &c->options, &consumer, &e) == -1) {
		assert_int_equal(e.status, EX_NOINPUT);
		return "";
	}
	do
		(void)add_batches(&text, consumer);
	while (!mq_consumer_finished(consumer));
	mq_consumer_close(consumer);
	return keep_text(&text);
}

const char *
bodies_read(const struct call *c)
{
	struct mq_buf text = { 0 };

	for (size_t i = 0; i < c->op.queues.message_count; i++)
		add_body(&text, &c->op.queues.messages[i]);
	return keep_text(&text);
}

const char *
fetched(struct mq_consumer *consumer, size_t count)
{
	struct mq_buf text = { 0 };
	size_t found = 0;

	while ((found += add_batches(&text, consumer)) < count &&
	    !mq_consumer_finished(consumer))
		succeeds(on_consumer(MQ_OP_FETCH, consumer));
	return keep_text(&text);
}

int
set_up(void **state)
{
	(void)state;
	case_number++;
	blocking = false;
	need(mq_open(&mq, &options, &e));
	need(mq_async_open(&async, &options, &e));
	return 0;
}

int
set_up_blocking(void **state)
{
	(void)set_up(state);
	blocking = true;
	return 0;
}

/* A case that has failed may have left operations in progress, and then nothing
 * can be freed. */
int
tear_down(void **state)
{
	struct call **const all = MQ_BUF_ITEMS(&calls, struct call *);

	(void)state;
	for (size_t i = 0; i < MQ_BUF_COUNT(&calls, void *); i++)
		if (all[i]->order == -1) {
			calls = blocks = (struct mq_buf){ 0 };
			return -1;
		}
	need(mq_async_close(async, &e));
	need(mq_close(mq, &e));
	for (size_t i = 0; i < MQ_BUF_COUNT(&calls, void *); i++)
		mq_op_free(&all[i]->op);
	free_all(&calls);
	free_all(&blocks);
	return 0;
}

int
main(int argc, char **argv)
{
	static const char *const kinds[] = { "directory", "server", "cluster",
		"old-server" };

	while (argc > 1 && kind < MQ_COUNT(kinds) &&
	    strcmp(argv[1], kinds[kind]) != 0)
		kind++;
	if (argc < 2 || kind == MQ_COUNT(kinds) ||
	    (options.store = getenv("MQ_STORE")) == NULL)
		errx(EX_USAGE,
		    "usage: MQ_STORE=STORE conformance KIND [CASES]");
	if (argc > 2)
		cmocka_set_test_filter(argv[2]);
	return test_writes() + test_reads() + test_consumers() + test_guards() +
	    (kind == CLUSTER ? test_cluster() : 0) >
	    0;
}
