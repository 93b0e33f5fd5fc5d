/* One parcel is out at a time, so nothing that a client sent after a SEND that
 * failed is stored by a later one. */
#include "session.h"

struct posting {
	struct link *link;
	struct mq_error *e;
	bool failed, done;
};

static void
sign(struct mq_parcel *parcel, const struct mq_error *failure)
{
	struct posting *const p = parcel->arg;
	struct link *const link = p->link;

	(void)pthread_mutex_lock(&link->lock);
	if ((p->failed = failure != NULL))
		*p->e = *failure;
	p->done = true;
	link_wake(link);
	(void)pthread_mutex_unlock(&link->lock);
}

static int
deliver(struct session *s, struct mq_parcel *parcel, struct mq_error *e)
{
	struct mq_courier *const courier = s->server->gateway.courier;
	struct posting posting = { &s->link, .e = e };

	parcel->done = sign;
	parcel->arg = &posting;
	mq_courier_post(courier, parcel);
	mq_courier_dispatch(courier);
	link_await(&s->link, &posting.done);
	parcel->arg = NULL;
	mq_deferred_flush_add(&s->unflushed, parcel);
	if (posting.failed && parcel->uncertain > 0)
		mq_error_suffix(e, "; it may have been stored all the same");
	return posting.failed ? -1 : 0;
}

/* The failure is NULL if all are stored. */
static void
answer(struct session *s, size_t stored, const struct mq_error *failure)
{
	struct mq_decoder d = { .rest = mq_buf_bytes(&s->sends) };
	struct send send;

	for (size_t i = 0; i < stored && send_unpack(&d, &send); i++)
		receipts_add(s, send.receipt);
	if (failure != NULL)
		session_tell(s, send_unpack(&d, &send) ? send.receipt : NULL,
		    failure);
}

/* The last SENDs of the input are flushed as they are written if a receipt is
 * waiting, which is quicker than a flush of its own. */
static int
store(struct session *s, bool last, struct mq_error *e)
{
	struct mq_decoder d = { .rest = mq_buf_bytes(&s->sends) };
	struct mq_parcel parcel = {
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
		parcel.options.topic = send.topic;
		parcel.options.delay_us = send.delay_us;
		if (last && send.receipt != NULL)
			parcel.defer_flush = false;
		mq_buf_add(&messages, &send.message, sizeof(send.message));
	}
	parcel.messages = MQ_BUF_ITEMS(&messages, struct mq_message);
	parcel.count = MQ_BUF_COUNT(&messages, struct mq_message);
	if ((rc = mq_buf_check(&messages, e)) == 0)
		rc = deliver(s, &parcel, e);
	answer(s, parcel.stored, rc == -1 ? e : NULL);
	mq_buf_free(&messages);
	buffer_reset(&s->sends);
	return rc;
}

int
sends_store(struct session *s, struct mq_error *e)
{
	return store(s, false, e);
}

int
sends_finish(struct session *s, struct mq_error *e)
{
	return store(s, true, e);
}

int
sends_add(struct session *s, const struct send *send, struct mq_error *e)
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
