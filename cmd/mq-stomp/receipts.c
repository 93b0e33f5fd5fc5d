/*
 * RECEIPT frames.  They are collected until the input pauses, so that pipelined
 * frames share one flush.  A receipt confirms every earlier SEND, including
 * those that asked for no receipt.
 */
#include "subscription.h"

void
receipts_add(struct stomp_session *s, const char *id)
{
	if (id != NULL)
		mq_buf_add(&s->receipts, id, strlen(id) + 1);
}

static int
flush_sends(void *unflushed, struct mq_error *e)
{
	if (mq_deferred_flush_wait(unflushed, e) == 0)
		return 0;
	mq_error_suffix(e,
	    "; the SENDs since the last RECEIPT may or may not be stored");
	return -1;
}

static int
await_flushes(struct stomp_session *s, struct mq_error *e)
{
	if (s->unflushed.count > 0 &&
	    connection_run(&s->connection, flush_sends, &s->unflushed, e) == -1)
		return -1;
	return s->awaits_acks ? acks_await(s, e) : 0;
}

int
receipts_send(struct stomp_session *s, struct mq_error *e)
{
	struct mq_buf ids = s->receipts, frames = { 0 };
	const char *id = NULL;
	int rc;

	if (ids.size == 0 && !ids.failed)
		return 0;
	s->receipts = (struct mq_buf){ 0 };
	if ((rc = mq_buf_check(&ids, e)) == 0 &&
	    (rc = await_flushes(s, e)) == 0) {
		while ((id = mq_names_next(&ids, id)) != NULL)
			frame_add_receipt(&frames, s->parser.version, id);
		connection_reply(&s->connection, &frames);
	} else {
		session_send_error(s, mq_names_next(&ids, NULL), e);
	}
	s->awaits_acks = false;
	mq_buf_free(&frames);
	mq_buf_free(&ids);
	return rc;
}
