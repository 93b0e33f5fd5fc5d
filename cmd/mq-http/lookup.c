/* Finding messages by key and by id. */
#include "message_writer.h"
#include "params.h"
#include "routes.h"

static int
find_key(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	struct asking a = { x, .e = e };
	struct spout spout = { x, .type = TYPE_ROWS };
	struct mq_query_options find = { .key = exchange_parameter(x, "key",
					     0) };
	uint64_t left = ask_number(&a, "max", 1, INT64_MAX, UINT64_MAX);
	struct mq_message message;
	struct mq_query *query;
	int rc = 0;

	/* A key may hold a NUL; this is for one that is missing or repeated. */
	if (find.key.data == NULL ||
	    exchange_parameter(x, "key", 1).data != NULL)
		(void)ask_needed(&a, "key");
	find.topic = ask_pattern(&a, "topic");
	find.since_us = ask_time(&a, "since", INT64_MIN);
	find.until_us = ask_time(&a, "until", MQ_NEVER);
	if (a.failed || mq_query_open(mq, &find, &query, e) == -1)
		return -1;
	while (rc == 0 && left-- > 0 &&
	    (rc = mq_query_next(query, &message, e)) != -1) {
		if (rc == 0)
			break;
		rc = spout_add_message(&spout, &message, e);
	}
	mq_query_close(query);
	if (rc == 0)
		rc = spout_finish(&spout, e);
	spout_free(&spout);
	return rc;
}

static int
give_one(struct exchange *x, const struct mq_message *message, bool raw,
    struct mq_error *e)
{
	struct spout spout = { x,
		.type = raw ? "application/octet-stream" : TYPE_JSON };
	int rc;

	/* A body must never be shown as a page of this origin. */
	if (raw)
		exchange_add_header(x, "Content-Disposition", "attachment");
	rc = raw ? spout_add(&spout, message->body, e) :
		   spout_add_message(&spout, message, e);
	if (rc == 0)
		rc = spout_finish(&spout, e);
	spout_free(&spout);
	return rc;
}

static int
find_id(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	static const struct mq_query_options find = { .since_us = INT64_MIN,
		.until_us = MQ_NEVER };
	struct asking a = { x, .e = e };
	const char *const format = ask_text(&a, "format");
	const bool raw = format != NULL && strcasecmp(format, "raw") == 0;
	struct mq_message message;
	struct mq_query *query;
	struct mq_id id;
	int rc;

	if (format != NULL && !raw && strcasecmp(format, "json") != 0)
		ask_check(&a, "format",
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
		rc = give_one(x, &message, raw, e);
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
