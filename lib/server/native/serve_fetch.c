/* Serving FETCH and REFER: sending a consumer's batches, as fast as the client
 * takes them. */
#include "base/checksum.h"
#include "broker/consume/consumer.h"
#include "server/native/session_internal.h"

/* Each batch uses at least this much of a fetch's budget, so that a fetch ends
 * even if its filter matches nothing. */
#define BATCH_COST 256

/* From this size on, a frame is sent from its file, without copying. */
#define SENDFILE_BYTES (32 * MQ_KIB)

int
mq_serve_bookmark(struct mq_session *s, const struct mq_bookmark *bookmark,
    struct mq_error *e)
{
	if (bookmark == NULL || bookmark->position == 0)
		return 0;
	mq_buf_clear(&s->reply);
	mq_bookmark_encode(bookmark, &s->reply);
	if (bookmark->scope != 0)
		mq_bookmark_encode_count(bookmark, &s->reply);
	return mq_session_send(s, MQ_BOOKMARK, mq_bytes_of(""), e);
}

static int
send_unpacked(struct mq_session *s, const struct mq_unpacker *u,
    struct mq_error *e)
{
	struct mq_frame frame = u->frame;
	struct mq_batch_head head = u->head;
	struct mq_buf fields = { 0 };
	uint8_t bytes[MQ_HEAD_MAX];
	int rc;

	head.options &= MQ_BATCH_MANDATORY & ~(uint64_t)MQ_BATCH_ZSTD;
	mq_batch_head_encode(&head, &fields);
	frame.fields = mq_buf_bytes(&fields);
	frame.body = mq_bytes_at(u->plain.data, (size_t)head.plain_size);
	frame.body_checksum = mq_checksum(0, frame.body);
	frame.size = (uint32_t)(mq_frame_head_size(&frame) + frame.body.size);
	if ((rc = mq_buf_check(&fields, e)) == 0) {
		mq_frame_encode(&frame, bytes);
		mq_buf_add(&s->reply, bytes, mq_frame_head_size(&frame));
		rc = mq_session_send(s, MQ_FRAME, frame.body, e);
	}
	mq_buf_free(&fields);
	return rc;
}

/* Send the current frame decompressed; see MQ_EXPANSION_MAX. */
static int
send_expanded(struct mq_session *s, const struct mq_consumer *c,
    struct mq_error *e)
{
	struct mq_frame frame = c->unpacker.frame;
	struct mq_unpacker u = { 0 };
	int rc;

	if (frame.body.data == NULL &&
	    (mq_log_read_head(c->log, frame.position, frame.size, &frame, e) ==
		    -1 ||
		mq_log_read_body(c->log, 0, &frame, e) == -1))
		return -1;
	if ((rc = mq_unpack_start(&u, &frame, &s->store_id, e)) != -1)
		rc = send_unpacked(s, &u, e);
	mq_unpack_free(&u);
	return rc;
}

static int
send_frame(struct mq_session *s, struct mq_consumer *c, struct mq_error *e)
{
	const struct mq_frame *const frame = &c->unpacker.frame;
	const struct mq_segment *const segment = &c->log->reading;
	struct mq_bytes bytes;

	/* The client computes a frame's message ids from the store id that it
	 * was told, so that id must still be right. */
	if (memcmp(&s->store_id, &c->store->format.store_id,
		sizeof(s->store_id)) != 0)
		return mq_refuse(e, EX_TEMPFAIL,
		    "%s has become the replica of another store; start again",
		    s->config->store.store);
	if (c->unpacker.head.plain_size > MQ_EXPANSION_MAX)
		return send_expanded(s, c, e);
	if (frame->size >= SENDFILE_BYTES && frame->body.data == NULL &&
	    segment->fd != -1 && !segment->packed)
		return mq_session_send_file(s, MQ_FRAME, segment->fd,
		    frame->position - segment->base, frame->size, e);
	if (mq_log_read(c->log, frame->position, frame->size, 0, &bytes, e) ==
	    -1)
		return -1;
	if (bytes.size < frame->size)
		return mq_log_damaged(c->log, frame->position,
		    "the segment is cut short", e);
	return mq_session_send(s, MQ_FRAME,
	    mq_bytes_at(bytes.data, frame->size), e);
}

/* Send s->reply and the batch's messages.  They are encoded straight into the
 * output, where they count against --max-memory. */
static int
send_messages(struct mq_session *s, struct mq_consumer *c, uint64_t *spent,
    struct mq_error *e)
{
	struct mq_buf *const output = mq_connection_output(s->connection);
	struct mq_packet_writer packet;
	struct mq_message message;
	int rc;

	if (mq_buf_check(&s->reply, e) == -1)
		return -1;
	packet = mq_packet_begin(output, MQ_MESSAGES);
	mq_buf_add_bytes(output, mq_buf_bytes(&s->reply));
	while ((rc = mq_next(c, &message, e)) == 1)
		mq_code_message(&packet.out, &message, message.topic);
	*spent += output->size - packet.start;
	if (rc == -1)
		output->size = packet.start;
	else
		mq_packet_finish(&packet, 0);
	return rc;
}

/* Send a batch, and add its cost to *spent.  It goes as a reference if the
 * client asked for that, otherwise as the stored frame if all its messages are
 * wanted, and otherwise as a list of messages. */
static int
send_batch(struct mq_session *s, struct mq_consumer *c,
    const struct mq_batch *batch, uint64_t *spent, struct mq_error *e)
{
	const bool whole = c->topic != NULL &&
	    (batch->lines.data != NULL ||
		mq_filter_is_empty(&c->options.filter));
	struct mq_batch_span span = { batch->source, batch->first_offset,
		batch->next_offset,
		mq_consumer_reader(c, batch->source)->committed,
		whole ? 0 : batch->time_us };
	struct mq_codec out = mq_encoder(&s->reply);

	mq_code_span(&out, &span);
	if (batch->frame.size > 0) {
		struct mq_frame_reference reference = batch->frame;

		*spent += BATCH_COST + reference.size;
		mq_code_reference(&out, &reference);
		return mq_session_send(s, MQ_REFERENCE, mq_bytes_of(""), e);
	}
	*spent += BATCH_COST + (c->topic != NULL ? c->unpacker.frame.size : 0);
	if (c->topic != NULL && c->unpacker.head.plain_size > MQ_EXPANSION_MAX)
		*spent += c->unpacker.head.plain_size;
	if (whole)
		return send_frame(s, c, e);
	return send_messages(s, c, spent, e);
}

/* Keep waits short in a group with other members.  While the session waits, it
 * shows them that this member is alive, although the client may be frozen.  A
 * client that still holds messages also needs the reply, to show that it is
 * making progress. */
static int64_t
shorten_for_peers(const struct mq_consumer *c, int64_t start_us,
    int64_t deadline_us)
{
	if (c->member.peers.size == 0)
		return deadline_us;
	return mq_sooner(deadline_us, start_us + mq_stuck_us(&c->options) / 4);
}

static mq_step_fn fetch_more;

/* The consumer has no batch in memory. */
static int
find_more(struct mq_session *s)
{
	const struct mq_call *const call = &s->call;
	const struct mq_consumer *const c = call->handle->consumer;
	const enum mq_fetch_state state = mq_consumer_fetch_state(c);
	const int64_t deadline_us = shorten_for_peers(c, call->start_us,
	    call->deadline_us);

	if (state == MQ_FINISHED)
		return mq_consumer_lingers(c) ? MQ_MORE : MQ_FINISHED;
	if (state == MQ_CAUGHT_UP &&
	    (call->spent > 0 || !mq_session_may_wait(s, deadline_us)))
		return MQ_CAUGHT_UP;
	(void)mq_serve_consumer_op(s, MQ_OP_FETCH);
	return state == MQ_MORE ? mq_session_submit(s, fetch_more) :
				  mq_session_poll(s, deadline_us, fetch_more);
}

static int
send_batches(struct mq_session *s, struct mq_error *e)
{
	struct mq_call *const call = &s->call;
	struct mq_consumer *const c = call->handle->consumer;
	struct mq_batch batch;

	while (call->spent == 0 || call->spent < call->budget) {
		int rc;

		if (!mq_connection_has_room(s->connection))
			return mq_session_await_room(s, fetch_more, e);
		/* Once a batch has been sent, stay in the group even at the end
		 * of our queues: more may become free while the client
		 * works. */
		c->stays = call->spent > 0;
		if ((rc = mq_fetch(c, &batch, e)) == -1 ||
		    mq_serve_place(s, call->handle, e) == -1)
			return -1;
		if (rc == 0)
			return find_more(s);
		if (mq_serve_bookmark(s, &batch.bookmark, e) == -1 ||
		    send_batch(s, c, &batch, &call->spent, e) == -1)
			return -1;
	}
	return MQ_MORE;
}

static int
fetch_more(struct mq_session *s, int rc, struct mq_error *e)
{
	if (rc != -1)
		rc = send_batches(s, e);
	if (s->call.awaited != MQ_AWAITS_OPERATION) {
		mq_serve_notices(s, s->call.handle);
		mq_pause(s->call.handle->consumer);
	}
	return rc;
}

int
mq_serve_fetch(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const struct mq_user *const user = mq_connection_user(s->connection);
	struct mq_call *const call = &s->call;

	if (mq_serve_decode_consumer(s, c, true, e) == -1)
		return -1;
	call->budget = mq_min(mq_code_u64(c, 0), MQ_FETCH_BYTES_MAX);
	call->deadline_us = mq_serve_decode_deadline(s, c);
	if (mq_session_check(s, c, e) == -1)
		return -1;
	call->handle->consumer->options.by_reference = call->type == MQ_REFER;
	if (user != NULL && mq_user_limits(user).bytes_per_second > 0)
		call->budget = mq_min(call->budget,
		    mq_user_limits(user).bytes_per_second / 4);
	return fetch_more(s, 0, e);
}
