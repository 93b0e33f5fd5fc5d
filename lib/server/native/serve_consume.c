/* Serving consumers: fetching and committing, leasing and acknowledging. */
#include "base/checksum.h"
#include "base/text.h"
#include "broker/consume/consumer.h"
#include "server/native/session_internal.h"

/* Each batch uses at least this much of a fetch's budget, so that a fetch ends
 * even if its filter matches nothing. */
#define BATCH_COST 256

/* From this size on, a frame is sent with sendfile(2), without copying. */
#define SENDFILE_BYTES (32 * MQ_KIB)

/* Limits on the work that a client can cause: each glob is tried on every
 * topic, and each filter term on every message. */
#define GLOBS_MAX 1024
#define GLOB_BYTES 1024
#define TERMS_MAX 1024

/* Send a PLACE packet, if anything has changed, with what the client needs to
 * resume on another connection.  Queues are numbered in the order in which they
 * are announced. */
static int
send_place(struct mq_session *s, struct mq_handle *handle, struct mq_error *e)
{
	const struct mq_consumer *const c = handle->consumer;
	struct mq_resumption resumption = mq_resumption_of(c);
	struct mq_codec out;

	if (handle->queues_told == c->unplaced &&
	    handle->told.limit == resumption.limit &&
	    handle->told.missed == resumption.missed &&
	    handle->told.has_peers == resumption.has_peers)
		return 0;
	handle->told = resumption;
	out = mq_encoder(&s->reply);
	mq_code_resumption(&out, &resumption);
	for (; handle->queues_told < c->unplaced; handle->queues_told++) {
		const struct mq_queue_reader *const source =
		    mq_consumer_reader(c, handle->queues_told);
		struct mq_resume_position place = mq_resume_position_of(source);

		(void)mq_code_name(&out, source->queue.topic);
		mq_code_place(&out, &place);
	}
	return mq_session_send(s, MQ_PLACE, mq_bytes_of(""), e);
}

static int
send_bookmark(struct mq_session *s, const struct mq_bookmark *bookmark,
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

int
mq_serve_check_globs(const char *const *names, size_t count, struct mq_error *e)
{
	for (size_t i = 0, globs = 0; i < count; i++)
		if (strlen(names[i]) > GLOB_BYTES ||
		    (mq_is_glob(names[i]) && ++globs > GLOBS_MAX))
			return mq_refuse(e, EX_USAGE,
			    "a server takes at most %d topic patterns, of %d bytes each",
			    GLOBS_MAX, GLOB_BYTES);
	return 0;
}

/* Check a filter's list of terms.  strings is how many strings make one term: 1
 * for a tag, and 2 for a header. */
static int
check_terms(struct mq_session *s, struct mq_bytes terms, size_t strings,
    struct mq_error *e)
{
	struct mq_decoder d = { .rest = terms };
	size_t count = 0;

	for (; mq_decoder_more(&d); count++)
		(void)mq_decode_string(&d);
	if (d.bad || count % strings != 0)
		return mq_session_reject(s, "a filter is malformed", e);
	if (count / strings > TERMS_MAX)
		return mq_refuse(e, EX_USAGE,
		    "a server filters by at most %d tags, and as many headers",
		    TERMS_MAX);
	return 0;
}

static void
count_memory(struct mq_handle *handle)
{
	const struct mq_consumer *const c = handle->consumer;

	mq_handle_count_memory(handle,
	    c->readers.size + c->log->window.size +
		(size_t)c->unpacker.head.plain_size);
}

/* Only plain topic names are checked here.  The broker limits globs to the
 * topics that the client may read. */
static int
check_rights(const struct mq_session *s,
    const struct mq_consumer_options *options, struct mq_error *e)
{
	for (size_t i = 0; i < options->topic_count; i++)
		if (!mq_is_glob(options->topics[i]) &&
		    mq_session_need(s, MQ_READ, MQ_OF_TOPIC, options->topics[i],
			e) == -1)
			return -1;
	if (options->group == NULL)
		return 0;
	if (!options->peek && mq_session_need_writable(s, e) == -1) {
		mq_error_suffix(e,
		    "; a group needs write access, but for --peek");
		return -1;
	}
	return mq_session_need(s, MQ_READ, MQ_OF_GROUP, options->group, e);
}

int
mq_serve_consumer(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_handle *const handle = mq_handle_decode(s, c, MQ_FREE_HANDLE,
	    e);
	struct mq_consumer_options options = { 0 };
	struct mq_resumption resumption = { 0 };
	uint64_t missed = 0; /* if set, bookmarks can carry counts */
	bool resumes;
	int rc = -1;

	if (handle == NULL)
		return -1;
	options.bookmarks = &handle->bookmarks;
	options.missed = &missed;
	mq_code_consumer(c, &options, &handle->topics);
	if ((resumes = mq_code_bool(c, false)))
		mq_code_resumption(c, &resumption);
	while (resumes && mq_code_more(c)) {
		struct mq_resume_position place = { 0 };

		mq_code_place(c, &place);
		mq_buf_add(&resumption.places, &place, sizeof(place));
	}
	if (mq_session_check(s, c, e) == 0 &&
	    mq_buf_check(&resumption.places, e) == 0 &&
	    mq_buf_check(&handle->bookmarks, e) == 0 &&
	    mq_serve_check_globs(options.topics, options.topic_count, e) == 0 &&
	    check_terms(s, options.filter.tags, 1, e) == 0 &&
	    check_terms(s, options.filter.headers, 2, e) == 0 &&
	    mq_handles_need_room(s, handle, e) == 0 &&
	    check_rights(s, &options, e) == 0 &&
	    mq_session_open_cancel_fd(s, e) == 0) {
		options.cancel_fd = s->cancel_fd;
		rc = mq_consumer_resume(s->mq, &options,
		    resumes ? &resumption : NULL, &handle->consumer, e);
	}
	mq_buf_free(&resumption.places);
	if (rc == -1)
		return -1;
	handle->consumer->leaves_frames = true;
	handle->consumer->options.missed = NULL;
	count_memory(handle);
	if (send_bookmark(s, mq_bookmark_find(options.bookmarks, 0), e) == -1)
		return -1;
	return send_place(s, handle, e);
}

/* Send the current frame decompressed; see MQ_EXPANSION_MAX. */
static int
send_expanded(struct mq_session *s, struct mq_consumer *c, struct mq_error *e)
{
	struct mq_unpacker *const u = &c->unpacker;
	struct mq_frame frame;
	struct mq_batch_head head;
	struct mq_buf fields = { 0 };
	uint8_t bytes[MQ_HEAD_MAX];
	int rc;

	if (mq_log_read_head(c->log, u->frame.position, u->frame.size, &frame,
		e) == -1 ||
	    mq_log_read_body(c->log, 0, &frame, e) == -1 ||
	    mq_unpack_start(u, &frame, &c->store->format.store_id, e) == -1)
		return -1;
	head = u->head;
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

static int
send_frame(struct mq_session *s, struct mq_consumer *c, struct mq_error *e)
{
	const struct mq_frame *const frame = &c->unpacker.frame;
	const struct mq_segment *const segment = &c->log->reading;
	struct mq_bytes bytes;

	if (c->unpacker.head.plain_size > MQ_EXPANSION_MAX)
		return send_expanded(s, c, e);
	if (s->sends_files && frame->size >= SENDFILE_BYTES &&
	    frame->body.data == NULL && segment->fd != -1 && !segment->packed)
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
	struct mq_message message;
	int rc;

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
	while ((rc = mq_next(c, &message, e)) == 1)
		mq_code_message(&out, &message, message.topic);
	*spent += s->reply.size;
	return rc == -1 ? -1 :
			  mq_session_send(s, MQ_MESSAGES, mq_bytes_of(""), e);
}

/* Wait for new messages.  Returns 1 to fetch again, or 0 to end the reply,
 * because the deadline has passed or the client has sent something. */
static int
wait_for_messages(struct mq_session *s, struct mq_consumer *c,
    int64_t deadline_us, struct mq_error *e)
{
	const struct mq_stream *const stream = &s->wire.stream;
	const int64_t start_us = mq_clock_steady_us();
	int cancelled;

	if (start_us >= deadline_us || mq_wire_unread(&s->wire).size > 0 ||
	    mq_stream_has_input(stream))
		return 0;
	if (mq_session_flush(s, e) == -1 ||
	    (start_us >= mq_flush_due(s->mq) && mq_flush(s->mq, e) == -1))
		return -1;
	mq_keepalive_set_busy(s, false);
	cancelled = mq_wait(c, mq_sooner(deadline_us, mq_flush_due(s->mq)), e);
	s->waited_us += mq_clock_steady_us() - start_us;
	mq_keepalive_set_busy(s, true);
	return cancelled == -1 ? -1 : !cancelled;
}

/* Decode a consumer's handle.  It must share by queue if by_queue is set, and
 * by lease otherwise. */
static struct mq_handle *
decode_consumer(struct mq_session *s, struct mq_codec *c, bool by_queue,
    struct mq_error *e)
{
	struct mq_handle *const handle = mq_handle_decode(s, c,
	    MQ_CONSUMER_HANDLE, e);

	if (handle == NULL ||
	    (handle->consumer->options.sharing == MQ_BY_QUEUE) == by_queue)
		return handle;
	(void)mq_session_reject(s, "the consumer shares in another way", e);
	return NULL;
}

static int64_t
decode_deadline(struct mq_codec *c)
{
	return mq_clock_steady_us() +
	    mq_sooner(mq_code_duration(c, 0), MQ_WAIT_MAX_US);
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

int
mq_serve_fetch(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_handle *const handle = decode_consumer(s, c, true, e);
	uint64_t budget = mq_min(mq_code_u64(c, 0), MQ_FETCH_BYTES_MAX),
		 spent = 0;
	const int64_t start_us = mq_clock_steady_us();
	const int64_t deadline_us = decode_deadline(c);
	struct mq_batch batch;
	int rc;

	if (handle == NULL || mq_session_check(s, c, e) == -1 ||
	    mq_handles_need_room(s, handle, e) == -1)
		return -1;
	handle->consumer->options.by_reference = s->request.type == MQ_REFER;
	if (s->user != NULL && mq_user_limits(s->user).bytes_per_second > 0)
		budget = mq_min(budget,
		    mq_user_limits(s->user).bytes_per_second / 4);
	do {
		/* Once a batch has been sent, stay in the group even at the end
		 * of our queues: more may become free while the client
		 * works. */
		handle->consumer->stays = spent > 0;
		if ((rc = mq_fetch(handle->consumer, &batch, e)) == -1 ||
		    send_place(s, handle, e) == -1)
			return -1;
		if (rc == 1 &&
		    (send_bookmark(s, &batch.bookmark, e) == -1 ||
			send_batch(s, handle->consumer, &batch, &spent, e) ==
			    -1))
			return -1;
		count_memory(handle);
		if (rc == 0 && mq_consumer_finished(handle->consumer))
			return mq_consumer_lingers(handle->consumer) ?
			    MQ_MORE :
			    MQ_FINISHED;
		if (rc == 0 &&
		    (spent > 0 ||
			(rc = wait_for_messages(s, handle->consumer,
			     shorten_for_peers(handle->consumer, start_us,
				 deadline_us),
			     e)) != 1))
			return rc == -1 ? -1 : MQ_CAUGHT_UP;
	} while (spent == 0 || spent < budget);
	return MQ_MORE;
}

int
mq_serve_wait(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const struct mq_handle *const handle = decode_consumer(s, c, false, e);
	const int64_t deadline_us = decode_deadline(c);

	if (handle == NULL || mq_session_check(s, c, e) == -1)
		return -1;
	return wait_for_messages(s, handle->consumer, deadline_us, e) == -1 ?
	    -1 :
	    0;
}

int
mq_serve_done(struct mq_session *s, struct mq_codec *c,
    struct mq_consumer *consumer, struct mq_error *e)
{
	while (mq_code_more(c)) {
		const uint32_t number = mq_code_u32(c, 0);
		const uint64_t offset = mq_code_u64(c, 0);

		if (c->in.bad || consumer->options.sharing != MQ_BY_QUEUE ||
		    number >= consumer->unplaced)
			return mq_session_reject(s, "a commit is malformed", e);
		/* A client cannot commit past what it has been sent. */
		mq_done(consumer, number,
		    mq_min(offset,
			mq_consumer_reader(consumer, number)->fetched));
	}
	return 0;
}

int
mq_serve_commit(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const struct mq_handle *const handle = decode_consumer(s, c, true, e);

	if (handle == NULL || mq_serve_done(s, c, handle->consumer, e) == -1)
		return -1;
	return mq_commit(handle->consumer, e);
}

int
mq_serve_take(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_handle *const handle = decode_consumer(s, c, false, e);
	const size_t max_new = mq_code_u32(c, 0), max_again = mq_code_u32(c, 0);
	const bool numbered = mq_code_more(c);
	const uint64_t number = numbered ? mq_code_u64(c, 0) : 0;
	const bool repeated = numbered && mq_code_bool(c, false);
	const struct mq_job *jobs;
	struct mq_codec out;
	uint64_t dead_lettered;
	int count;

	if (handle == NULL || mq_session_check(s, c, e) == -1 ||
	    mq_handles_need_room(s, handle, e) == -1)
		return -1;
	if (numbered)
		mq_leasing_set_call_number(handle->consumer, number, repeated);
	dead_lettered = mq_consumer_dead_lettered(handle->consumer);
	if ((count = mq_lease_jobs(handle->consumer, max_new, max_again, &jobs,
		 e)) == -1 ||
	    send_place(s, handle, e) == -1)
		return -1;
	out = mq_encoder(&s->reply);
	(void)mq_code_u64(&out,
	    mq_consumer_dead_lettered(handle->consumer) - dead_lettered);
	for (int i = 0; i < count; i++) {
		struct mq_job job = jobs[i];

		mq_code_job(&out, &job,
		    i > 0 ? jobs[i - 1].message.topic : NULL);
	}
	count_memory(handle);
	mq_handle_count_memory(handle, s->reply.size);
	if (mq_session_result(s, e) == -1)
		return -1;
	return (int)mq_consumer_fetch_state(handle->consumer);
}

static int
decode_outcomes(struct mq_session *s, struct mq_codec *c,
    struct mq_buf *outcomes, struct mq_error *e)
{
	const char *group = NULL;

	for (size_t count = 1; mq_code_more(c); count++) {
		struct mq_outcome outcome = { 0 };

		mq_code_outcome(c, &outcome, group);
		c->in.bad |= count > MQ_OUTCOMES_MAX;
		if (mq_session_check(s, c, e) == -1 ||
		    (outcome.lease.group != group &&
			(mq_name_check("group", outcome.lease.group, e) == -1 ||
			    mq_session_need(s, MQ_READ, MQ_OF_GROUP,
				outcome.lease.group, e) == -1)))
			return -1;
		group = outcome.lease.group;
		mq_buf_add(outcomes, &outcome, sizeof(outcome));
	}
	return mq_session_check(s, c, e) == -1 ? -1 : mq_buf_check(outcomes, e);
}

int
mq_serve_settle(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const enum mq_flush flush = mq_code_flush(c, MQ_FLUSH_NONE);
	struct mq_buf outcomes = { 0 };
	int rc = -1;

	if (mq_session_need_writable(s, e) == 0 &&
	    decode_outcomes(s, c, &outcomes, e) == 0) {
		struct mq_outcome *const all = MQ_BUF_ITEMS(&outcomes,
		    struct mq_outcome);
		const size_t count = MQ_BUF_COUNT(&outcomes, struct mq_outcome);
		struct mq_codec out = mq_encoder(&s->reply);

		rc = mq_acknowledge(s->mq, all, count, flush, e);
		for (size_t i = 0; rc == 0 && i < count; i++)
			(void)mq_code_u64(&out, all[i].result);
	}
	mq_buf_free(&outcomes);
	return rc == -1 ? -1 : mq_session_result(s, e);
}
