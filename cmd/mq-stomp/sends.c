/*
 * Storing SENDs in batches.  A session has only one append request outstanding,
 * so nothing that the client sent after a failed SEND is stored.
 */
#include "session.h"

struct pending_append {
	struct stomp_connection *connection;
	struct mq_error *e;
	bool failed, done;
};

static void
on_stored(struct mq_append_request *append, const struct mq_error *failure)
{
	struct pending_append *const p = append->arg;
	struct stomp_connection *const connection = p->connection;

	(void)pthread_mutex_lock(&connection->lock);
	if ((p->failed = failure != NULL))
		*p->e = *failure;
	p->done = true;
	connection_wake(connection);
	(void)pthread_mutex_unlock(&connection->lock);
}

static int
append_and_wait(struct stomp_session *s, struct mq_append_request *append,
    struct mq_error *e)
{
	struct mq_append_batcher *const batcher = s->server->gateway.batcher;
	struct pending_append pending_append = { &s->connection, .e = e };

	append->done = on_stored;
	append->arg = &pending_append;
	mq_append_batcher_post(batcher, append);
	mq_append_batcher_dispatch(batcher);
	connection_await(&s->connection, &pending_append.done);
	append->arg = NULL;
	mq_deferred_flush_add(&s->unflushed, append);
	if (pending_append.failed && append->uncertain > 0)
		mq_error_suffix(e, "; it may have been stored all the same");
	return pending_append.failed ? -1 : 0;
}

/* Add receipts for the stored sends.  If failure is not NULL, report it for the
 * first send that was not stored. */
static void
report_results(struct stomp_session *s, size_t stored,
    const struct mq_error *failure)
{
	struct mq_decoder d = { .rest = mq_buf_bytes(&s->sends) };
	struct send send;

	for (size_t i = 0; i < stored && send_unpack(&d, &send); i++)
		receipts_add(s, send.receipt);
	if (failure != NULL)
		session_send_error(s,
		    send_unpack(&d, &send) ? send.receipt : NULL, failure);
}

/* If these are the last SENDs of the input and one needs a receipt, flush as
 * part of the write, which is faster than a separate flush. */
static int
store_sends(struct stomp_session *s, bool last, struct mq_error *e)
{
	struct mq_decoder d = { .rest = mq_buf_bytes(&s->sends) };
	struct mq_append_request append = {
		.options = { .queue = MQ_ANY_QUEUE,
		    .flush = mq_gateway_flush(&s->server->gateway) },
		.defer_flush = true
	};
	struct mq_buf messages = { 0 };
	struct send send;
	int rc;

	if (s->sends.size == 0)
		return 0;
	while (send_unpack(&d, &send)) {
		append.options.topic = send.topic;
		append.options.delay_us = send.delay_us;
		if (last && send.receipt != NULL)
			append.defer_flush = false;
		mq_buf_add(&messages, &send.message, sizeof(send.message));
	}
	append.messages = MQ_BUF_ITEMS(&messages, struct mq_message);
	append.count = MQ_BUF_COUNT(&messages, struct mq_message);
	if ((rc = mq_buf_check(&messages, e)) == 0)
		rc = append_and_wait(s, &append, e);
	report_results(s, append.stored, rc == -1 ? e : NULL);
	mq_buf_free(&messages);
	buffer_reset(&s->sends);
	return rc;
}

int
sends_store(struct stomp_session *s, struct mq_error *e)
{
	return store_sends(s, false, e);
}

int
sends_finish(struct stomp_session *s, struct mq_error *e)
{
	return store_sends(s, true, e);
}

int
sends_add(struct stomp_session *s, const struct send *send, struct mq_error *e)
{
	struct mq_decoder d = { .rest = mq_buf_bytes(&s->sends) };
	struct send first;
	size_t before;

	if (send_unpack(&d, &first) &&
	    (first.delay_us != send->delay_us ||
		strcmp(first.topic, send->topic) != 0) &&
	    sends_store(s, e) == -1)
		return -1;
	before = s->sends.size;
	send_pack(&s->sends, send);
	if (s->sends.failed)
		s->sends.size = before;
	return mq_buf_check(&s->sends, e);
}
