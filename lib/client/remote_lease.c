/* Leasing and acknowledging on a remote store.  Lease requests are numbered.
 * If a reply is lost, the client repeats the number, and the server returns the
 * lost leases without counting an attempt. */
#include "client/remote_consume.h"

#define ACK_BYTES MQ_MIB

static int
request_leases(struct mq_remote_consumer *c, size_t max_new, size_t max_again,
    bool repeated, struct mq_error *e)
{
	struct mq_codec out;

	if (mq_remote_consumer_attach(c, e) == -1)
		return -1;
	out = mq_remote_handle_begin(&c->handle);
	(void)mq_code_u64(&out, mq_min(max_new, UINT32_MAX));
	(void)mq_code_u64(&out, mq_min(max_again, UINT32_MAX));
	(void)mq_code_u64(&out, c->lease_number);
	(void)mq_code_bool(&out, repeated);
	if (c->lease_bytes > 0)
		(void)mq_code_u64(&out, c->lease_bytes);
	return mq_remote_handle_call(&c->handle, MQ_TAKE, mq_remote_on_place,
	    e);
}

int
mq_remote_lease_jobs(struct mq_consumer *consumer, size_t max_new,
    size_t max_again, const struct mq_job **jobs, struct mq_error *e)
{
	struct mq_remote_consumer *const c = mq_remote_consumer_of(consumer);
	struct mq_remote *const r = c->handle.remote;
	const char *topic = NULL;
	int64_t deadline_us = 0;
	size_t count = 0;
	int supply;

	c->lease_number += !c->lease_reply_lost;
	while ((supply = request_leases(c, max_new, max_again,
		    c->lease_reply_lost, e)) == -1) {
		int reconnected;

		c->lease_reply_lost |= e->code == MQ_CONNECTION_LOST ||
		    e->code == MQ_LATE;
		if ((reconnected = mq_remote_reconnect_or_cancel(r,
			 c->options.cancel_fd, &deadline_us, e)) != 1)
			return reconnected;
	}
	c->lease_reply_lost = false;
	/* Forget the error of an earlier wait: if it still applied, the lease
	 * request would have failed too. */
	c->failure.status = 0;
	c->supply = (enum mq_fetch_state)mq_min((uint64_t)supply, MQ_FINISHED);
	c->dead_lettered += mq_code_u64(&r->in, 0);
	mq_buf_clear(&c->jobs);
	while (mq_code_more(&r->in)) {
		struct mq_job job = { .lease.group = c->options.group };

		mq_code_job(&r->in, &job, topic);
		job.lease.attempt = job.message.attempt;
		topic = job.message.topic;
		r->in.in.bad |= ++count >
			mq_min(mq_max(max_new, max_again), MQ_OUTCOMES_MAX) ||
		    strlen(topic) > MQ_NAME_MAX;
		mq_buf_add(&c->jobs, &job, sizeof(job));
	}
	if (count > 0)
		c->poll_us = 0;
	mq_remote_move_result(r, &c->jobs_reply);
	*jobs = MQ_BUF_ITEMS(&c->jobs, struct mq_job);
	return mq_remote_verify(r, &r->in, e) == -1 ||
		mq_buf_check(&c->jobs, e) == -1 ?
	    -1 :
	    (int)count;
}

uint64_t
mq_remote_consumer_dead_lettered(const struct mq_consumer *consumer)
{
	return mq_remote_consumer_of(consumer)->dead_lettered;
}

/* Send as many of the outcomes as fit in one request, and return how many that
 * was. */
static int
acknowledge_some(struct mq_remote *r, struct mq_buf *fields,
    struct mq_outcome *outcomes, size_t count, enum mq_flush flush,
    struct mq_error *e)
{
	struct mq_codec out = mq_encoder(fields);
	const uint64_t connection = r->connection;
	bool stale = false;
	size_t n;

	(void)mq_code_flush(&out, flush);
	for (n = 0;
	     n < mq_min(count, MQ_OUTCOMES_MAX) && fields->size < ACK_BYTES;
	     n++) {
		struct mq_outcome outcome = outcomes[n];

		mq_code_outcome(&out, &outcome,
		    n > 0 ? outcomes[n - 1].lease.group : NULL);
	}
	if (mq_remote_call_retrying(r,
		&(struct mq_remote_request){ MQ_SETTLE, .fields = fields },
		e) == -1) {
		if (e->code == MQ_CONNECTION_LOST)
			mq_error_suffix(e, "; outcome unknown");
		return -1;
	}
	for (size_t i = 0; i < n; i++) {
		outcomes[i].result = (enum mq_ack_result)mq_code_up_to(&r->in,
		    0, MQ_STALE);
		stale |= outcomes[i].result == MQ_STALE;
	}
	if (stale && r->connection != connection)
		mq_notice(&r->options.observer,
		    "%s: outcome unknown: a lease that now seems stale may have been settled as the connection was lost",
		    r->options.store);
	return mq_remote_verify(r, &r->in, e) == -1 ? -1 : (int)n;
}

int
mq_remote_acknowledge(struct mq *mq, struct mq_outcome *outcomes, size_t count,
    enum mq_flush flush, struct mq_error *e)
{
	struct mq_buf fields = { 0 };
	int n = 0;

	for (size_t done = 0; n != -1 && done < count; done += (size_t)n)
		n = acknowledge_some(mq_remote_of(mq), &fields, outcomes + done,
		    count - done, flush, e);
	mq_buf_free(&fields);
	return n == -1 ? -1 : 0;
}
