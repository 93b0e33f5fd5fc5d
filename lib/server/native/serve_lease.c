/* Serving TAKE, WAIT and SETTLE.  The client holds the leases and renews them,
 * and they outlive its connection, so the core's tracker has no part here. */
#include "base/text.h"
#include "broker/consume/consumer.h"
#include "server/native/session_internal.h"

static int
send_jobs(struct mq_session *s, struct mq_error *e)
{
	const struct mq_op_consume *const lease = &s->request.op.consume;
	struct mq_packet_writer packet;

	if (mq_serve_place(s, s->call.handle, e) == -1)
		return -1;
	packet = mq_packet_begin(mq_connection_output(s->connection),
	    MQ_RESULT);
	(void)mq_code_u64(&packet.out,
	    mq_consumer_dead_lettered(lease->consumer) - s->call.dead_lettered);
	for (size_t i = 0; i < lease->count; i++) {
		struct mq_job job = lease->jobs[i];

		mq_code_job(&packet.out, &job,
		    i > 0 ? lease->jobs[i - 1].message.topic : NULL);
	}
	mq_packet_finish(&packet, 0);
	return (int)mq_consumer_fetch_state(lease->consumer);
}

static int
taken(struct mq_session *s, int rc, struct mq_error *e)
{
	const struct mq_op_consume *const lease = &s->request.op.consume;
	struct mq_handle *const handle = s->call.handle;

	mq_serve_notices(s, handle);
	if (rc != -1)
		rc = send_jobs(s, e);
	mq_pause(handle->consumer);
	mq_wait_queue_taken(handle,
	    lease->count > 0 && lease->count < lease->max_new);
	return mq_unflushed_note(s, &s->request.op.internal.unflushed, rc);
}

int
mq_serve_take(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_op_consume *lease;
	bool numbered, repeated = false;
	uint64_t number = 0;

	if (mq_serve_decode_consumer(s, c, false, e) == -1)
		return -1;
	lease = &mq_serve_consumer_op(s, MQ_OP_LEASE)->consume;
	lease->max_new = mq_code_u32(c, 0);
	lease->max_again = mq_code_u32(c, 0);
	if ((numbered = mq_code_more(c))) {
		number = mq_code_u64(c, 0);
		repeated = mq_code_bool(c, false);
	}
	if (mq_code_more(c))
		lease->max_bytes = (size_t)mq_code_up_to(c, 0, SIZE_MAX);
	if (mq_session_check(s, c, e) == -1 || mq_unflushed_check(s, e) == -1)
		return -1;
	if (numbered)
		mq_leasing_set_call_number(lease->consumer, number, repeated);
	s->call.dead_lettered = mq_consumer_dead_lettered(lease->consumer);
	return mq_session_submit(s, taken);
}

int
mq_serve_wait(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	if (mq_serve_decode_consumer(s, c, false, e) == -1)
		return -1;
	s->call.deadline_us = mq_serve_decode_deadline(s, c);
	if (mq_session_check(s, c, e) == -1)
		return -1;
	return mq_session_may_wait(s, s->call.deadline_us) ?
	    mq_wait_queue_wait(s, e) :
	    0;
}

static int
decode_outcomes(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const char *group = NULL;

	mq_buf_clear(&s->items);
	for (size_t count = 1; mq_code_more(c); count++) {
		struct mq_outcome outcome = { 0 };

		mq_code_outcome(c, &outcome, group);
		c->in.bad |= count > MQ_OUTCOMES_MAX;
		group = outcome.lease.group;
		mq_buf_add(&s->items, &outcome, sizeof(outcome));
	}
	return mq_session_check(s, c, e) == -1 ? -1 :
						 mq_buf_check(&s->items, e);
}

static int
settled(struct mq_session *s, int rc, struct mq_error *e)
{
	const struct mq_op *const op = &s->request.op;
	struct mq_codec out = mq_encoder(&s->reply);

	if (rc == -1)
		return -1;
	for (size_t i = 0; i < op->ack.count; i++)
		(void)mq_code_u64(&out, op->ack.outcomes[i].result);
	return mq_unflushed_note(s, &op->internal.unflushed,
	    mq_session_result(s, e));
}

int
mq_serve_settle(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const enum mq_flush flush = mq_code_flush(c, MQ_FLUSH_NONE);

	if (mq_unflushed_check(s, e) == -1 || decode_outcomes(s, c, e) == -1 ||
	    mq_session_check_channel(s, e) == -1)
		return -1;
	s->request.op = (struct mq_op){ MQ_OP_ACK,
		.ack = { MQ_BUF_ITEMS(&s->items, struct mq_outcome),
		    MQ_BUF_COUNT(&s->items, struct mq_outcome) },
		.flush = flush, .channel = &s->channel };
	s->request.bytes = s->items.size;
	return mq_session_submit(s, settled);
}
