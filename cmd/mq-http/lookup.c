/*
 * The routes that find messages by key and by id.
 *
 * A query blocks, so it is a task.  The task may hold only as much as has been
 * counted against --max-memory.  When it needs more, or the reply must become a
 * stream, it returns, and a new one goes on from the same message.
 */
#include "message_writer.h"
#include "params.h"
#include "routes.h"

/* What a task that streams needs besides the message. */
#define STREAM_BYTES (2 * MQ_MIB)

struct lookup {
	struct mq_query_options options;
	struct message_writer writer;
	bool raw;
	uint64_t left;

	struct mq_id id; /* of the message to find, or to go on from */
	size_t allowed;	 /* the largest body that a stream may have */
};

/* Returns 1 with the message, or 0 if there is none. */
static int
find_first(const struct exchange *x, struct mq_query *query,
    struct mq_message *message, struct mq_error *e)
{
	const struct lookup *const l = x->state;
	int rc;

	if (l->options.key.data == NULL)
		rc = mq_query_id(query, &l->id, message, e);
	else
		while ((rc = mq_query_next(query, message, e)) == 1 &&
		    x->streaming &&
		    memcmp(&message->id, &l->id, sizeof(l->id)) != 0)
			continue;
	if (rc == 0 && (l->options.key.data == NULL || x->streaming))
		return mq_refuse(e, EX_NOINPUT, "%s: no such message", x->name);
	return rc;
}

static int
write_found(struct exchange *x, struct mq_query *query, struct mq_error *e)
{
	struct lookup *const l = x->state;
	struct mq_message message;
	int rc = find_first(x, query, &message, e);

	for (; rc == 1;
	     rc = --l->left == 0 ? 0 : mq_query_next(query, &message, e)) {
		const size_t size = message.body.size;

		if (x->streaming ? size > l->allowed :
				   l->writer.buffer.size + size > PAGE_BYTES) {
			l->id = message.id;
			l->allowed = size > 2 * l->allowed ? size :
							     2 * l->allowed;
			return 0;
		}
		if ((l->raw ?
			    writer_add(&l->writer, message.body, e) :
			    writer_add_message(&l->writer, &message, e)) == -1)
			return -1;
	}
	return rc == -1 ? -1 : writer_finish(&l->writer, e);
}

static int
find(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	const struct lookup *const l = x->state;
	struct mq_query *query;
	int rc;

	if (mq_query_open(mq, &l->options, &query, e) == -1)
		return -1;
	rc = write_found(x, query, e);
	mq_query_close(query);
	return rc;
}

static int
find_rest(struct exchange *x, struct mq_error *e)
{
	struct lookup *const l = x->state;

	if (x->replied)
		return 0;
	if (l->allowed < PAGE_BYTES)
		l->allowed = PAGE_BYTES;
	if (exchange_try_hold(x, FOR_BODY, l->allowed + STREAM_BYTES, e) ==
		-1 ||
	    writer_flush(&l->writer, e) == -1 ||
	    writer_pause(&l->writer, e) == -1)
		return -1;
	return exchange_task(x, MQ_TASK_STORE, find, find_rest);
}

static void
lookup_free(struct exchange *x)
{
	struct lookup *const l = x->state;

	writer_free(&l->writer);
}

static const struct state_type lookup_type = { sizeof(struct lookup),
	.free = lookup_free };

int
route_find_key(struct exchange *x, struct mq_error *e)
{
	struct lookup *const l = exchange_state(x, &lookup_type, e);
	struct params a = { x, .e = e };

	if (l == NULL)
		return -1;
	l->writer = (struct message_writer){ x, .type = TYPE_ROWS };
	l->left = param_number(&a, "max", 1, INT64_MAX, UINT64_MAX);
	l->options.key = exchange_parameter(x, "key", 0);
	/* A key may contain a NUL, so param_required is called only to report a
	 * key that is missing or repeated. */
	if (l->options.key.data == NULL ||
	    exchange_parameter(x, "key", 1).data != NULL)
		(void)param_required(&a, "key");
	l->options.topic = param_pattern(&a, "topic");
	l->options.since_us = param_time(&a, "since", INT64_MIN);
	l->options.until_us = param_time(&a, "until", MQ_NEVER);
	return a.failed ? -1 : exchange_task(x, MQ_TASK_STORE, find, find_rest);
}

int
route_find_id(struct exchange *x, struct mq_error *e)
{
	struct lookup *const l = exchange_state(x, &lookup_type, e);
	struct params a = { x, .e = e, .failed = l == NULL };
	const char *const format = param_text(&a, "format");
	const bool raw = format != NULL && strcasecmp(format, "raw") == 0;

	if (format != NULL && !raw && strcasecmp(format, "json") != 0)
		param_check(&a, "format",
		    mq_refuse(e, EX_USAGE, "it must be json or raw"));
	if (l == NULL || a.failed)
		return -1;
	*l = (struct lookup){ { .since_us = INT64_MIN, .until_us = MQ_NEVER },
		{ x, .type = raw ? "application/octet-stream" : TYPE_JSON },
		raw, .left = 1 };
	if (strlen(x->name) != MQ_ID_TEXT_SIZE - 1 ||
	    !mq_id_parse(x->name, &l->id))
		return mq_refuse(e, EX_USAGE,
		    "\"%.80s\" is not an id, which is 32 hex digits", x->name);
	/* A browser must never render a message's body as a page of our
	 * origin. */
	if (raw)
		exchange_add_header(x, "Content-Disposition", "attachment");
	return exchange_task(x, MQ_TASK_STORE, find, find_rest);
}
