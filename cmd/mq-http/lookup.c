/* The routes that find messages by key and by id. */
#include "message_writer.h"
#include "params.h"
#include "routes.h"

static int
find_key(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	struct params a = { x, .e = e };
	struct message_writer writer = { x, .type = TYPE_ROWS };
	struct mq_query_options find = { .key = exchange_parameter(x, "key",
					     0) };
	uint64_t left = param_number(&a, "max", 1, INT64_MAX, UINT64_MAX);
	struct mq_message message;
	struct mq_query *query;
	int rc = 0;

	/* A key may contain a NUL, so param_required is called only to report a
	 * key that is missing or repeated. */
	if (find.key.data == NULL ||
	    exchange_parameter(x, "key", 1).data != NULL)
		(void)param_required(&a, "key");
	find.topic = param_pattern(&a, "topic");
	find.since_us = param_time(&a, "since", INT64_MIN);
	find.until_us = param_time(&a, "until", MQ_NEVER);
	if (a.failed || mq_query_open(mq, &find, &query, e) == -1)
		return -1;
	while (rc == 0 && left-- > 0 &&
	    (rc = mq_query_next(query, &message, e)) != -1) {
		if (rc == 0)
			break;
		rc = writer_add_message(&writer, &message, e);
	}
	mq_query_close(query);
	if (rc == 0)
		rc = writer_finish(&writer, e);
	writer_free(&writer);
	return rc;
}

static int
reply_message(struct exchange *x, const struct mq_message *message, bool raw,
    struct mq_error *e)
{
	struct message_writer writer = { x,
		.type = raw ? "application/octet-stream" : TYPE_JSON };
	int rc;

	/* A browser must never render a message's body as a page of our
	 * origin. */
	if (raw)
		exchange_add_header(x, "Content-Disposition", "attachment");
	rc = raw ? writer_add(&writer, message->body, e) :
		   writer_add_message(&writer, message, e);
	if (rc == 0)
		rc = writer_finish(&writer, e);
	writer_free(&writer);
	return rc;
}

static int
find_id(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	static const struct mq_query_options find = { .since_us = INT64_MIN,
		.until_us = MQ_NEVER };
	struct params a = { x, .e = e };
	const char *const format = param_text(&a, "format");
	const bool raw = format != NULL && strcasecmp(format, "raw") == 0;
	struct mq_message message;
	struct mq_query *query;
	struct mq_id id;
	int rc;

	if (format != NULL && !raw && strcasecmp(format, "json") != 0)
		param_check(&a, "format",
		    mq_refuse(e, EX_USAGE, "it must be json or raw"));
	if (a.failed)
		return -1;
	if (strlen(x->name) != MQ_ID_TEXT_SIZE - 1 ||
	    !mq_id_parse(x->name, &id))
		return mq_refuse(e, EX_USAGE,
		    "\"%.80s\" is not an id, which is 32 hex digits", x->name);
	if (mq_query_open(mq, &find, &query, e) == -1)
		return -1;
	if ((rc = mq_query_id(query, &id, &message, e)) == 1)
		rc = reply_message(x, &message, raw, e);
	else if (rc == 0)
		rc = mq_refuse(e, EX_NOINPUT, "%s: no such message", x->name);
	mq_query_close(query);
	return rc;
}

int
route_find_key(struct exchange *x, struct mq_error *e)
{
	return with_store(x, find_key, e);
}

int
route_find_id(struct exchange *x, struct mq_error *e)
{
	return with_store(x, find_id, e);
}
