/* Fetching from a remote store.  The next batches are requested while the
 * caller works on the last ones.  Waiting is a fetch that the server holds open
 * until there are messages. */
#include <inttypes.h>

#include "base/checksum.h"
#include "base/io.h"
#include "client/remote_consume.h"
#include "log/error_codes.h"

/* The bytes that a fetch asks for grow within this range.  They start small
 * because the caller may want only one message. */
#define FIRST_BUDGET (32 * MQ_KIB)
#define FULL_BUDGET (2 * MQ_MIB)
#define SMALL_BUDGET (256 * MQ_KIB) /* with reads_less */

/* How long a request waits at the server.  Repeating it shows each side that
 * the other is still there.  The time doubles while no messages come, up to the
 * server's limit. */
#define POLL_US (10 * MQ_SECOND)

/* The pause between a waiting consumer's attempts to reconnect. */
#define RECONNECT_US (100 * MQ_MS)

static size_t
arrival_count(const struct mq_remote_consumer *c)
{
	return MQ_BUF_COUNT(&c->arrivals, struct mq_arrival) - c->first_arrival;
}

static size_t
arrival_size(const struct mq_arrival *arrival)
{
	return sizeof(*arrival) + arrival->packet.fields.size +
	    arrival->frame.size;
}

/* Add a received batch to the arrivals. */
static int
add_arrival(struct mq_remote_consumer *c, struct mq_packet *packet,
    struct mq_error *e)
{
	struct mq_remote *const r = c->handle.remote;
	struct mq_arrival arrival = { .kept = c->spare, .bookmark = c->told };
	struct mq_codec in = mq_decoder_of(packet->fields);
	struct mq_remote_reader *source;

	mq_code_span(&in, &arrival.span);
	if (packet->type == MQ_REFERENCE)
		mq_code_reference(&in, &arrival.frame);
	in.in.bad |= arrival.span.source >=
		MQ_BUF_COUNT(&c->numbers, uint32_t) ||
	    arrival.span.first_offset >= arrival.span.next_offset ||
	    c->options.sharing != MQ_BY_QUEUE;
	if (mq_remote_verify(r, &in, e) == -1)
		return -1;
	/* A fetch's last batch may exceed the budget, but no more may
	 * follow. */
	if (c->fetched_bytes > 2 * c->budget)
		return mq_remote_reject(r, "it sends more than was asked for",
		    e);
	if (mq_buf_room(&c->arrivals, sizeof(arrival)) == NULL)
		return mq_buf_check(&c->arrivals, e);
	arrival.packet = (struct mq_packet){ packet->type, in.in.rest };
	c->spare = (struct mq_buf){ 0 };
	if (mq_wire_keep(&r->wire, &arrival.packet, &arrival.kept, e) == -1) {
		c->spare = arrival.kept;
		return -1;
	}
	arrival.span.source = MQ_BUF_ITEMS(&c->numbers,
	    uint32_t)[arrival.span.source];
	source = mq_remote_reader(c, arrival.span.source);
	source->place.offset = arrival.span.next_offset;
	source->place.committed = arrival.span.committed;
	/* The group's cursor was moved back while we were disconnected. */
	if (source->done > arrival.span.first_offset)
		source->done = arrival.span.committed;
	arrival.missed = c->missed;
	c->missed = 0;
	mq_buf_add(&c->arrivals, &arrival, sizeof(arrival));
	c->arrived_bytes += arrival_size(&arrival);
	c->fetched_bytes += arrival_size(&arrival);
	c->waiting_us = c->poll_us = 0;
	return 0;
}

static int
on_fetch_reply(void *owner, struct mq_packet *packet, const struct mq_end *end,
    struct mq_error *e)
{
	struct mq_remote_consumer *const c = owner;

	if (end == NULL)
		return packet->type ==
			    (c->options.by_reference ? MQ_REFERENCE :
						       MQ_FRAME) ||
			packet->type == MQ_MESSAGES ?
		    add_arrival(c, packet, e) :
		    mq_remote_on_place(c, packet, NULL, e);
	c->asking = false;
	c->failure = end->error;
	if (c->options.sharing == MQ_BY_QUEUE) {
		c->answered = true;
		c->supply = (enum mq_fetch_state)mq_min(end->value,
		    MQ_FINISHED);
	}
	return 0;
}

/* Send a fetch, or a WAIT if the consumer leases, which the server may hold for
 * up to wait_us. */
static int
send_fetch(struct mq_remote_consumer *c, int64_t wait_us, struct mq_error *e)
{
	struct mq_remote *const r = c->handle.remote;
	const bool fetches = c->options.sharing == MQ_BY_QUEUE;
	const enum mq_packet_type fetch = c->refers ? MQ_REFER : MQ_FETCH;
	struct mq_codec out = mq_remote_handle_begin(&c->handle);

	c->budget =
	    (size_t)mq_min(mq_max(FIRST_BUDGET, c->budget + c->fetched_bytes),
		r->reads_less ? SMALL_BUDGET : FULL_BUDGET);
	if (fetches)
		(void)mq_code_u64(&out, c->budget);
	(void)mq_code_duration(&out, wait_us);
	c->options.by_reference = c->refers;
	c->asked_us = mq_clock_steady_us();
	c->asking = true;
	c->answered = false;
	c->fetched_bytes = 0;
	c->waiting_us = wait_us == 0 ? 0 :
				       c->asked_us + wait_us + r->patience_us;
	return mq_remote_send(r,
	    &(struct mq_remote_request){ fetches ? fetch : MQ_WAIT, &r->request,
		.on_reply = on_fetch_reply, .owner = c },
	    e);
}

static int
send_long_poll(struct mq_remote_consumer *c, struct mq_error *e)
{
	c->poll_us = c->poll_us == 0 ?
	    POLL_US :
	    mq_sooner(2 * c->poll_us, MQ_WAIT_MAX_US);
	return send_fetch(c, c->globs.count > 0 ? MQ_GLOBS_US : c->poll_us, e);
}

static int
report_failure(struct mq_remote_consumer *c, struct mq_error *e)
{
	*e = c->failure;
	c->failure.status = 0;
	c->answered = false;
	return -1;
}

/* Returns 1 once a batch has come, or 0 if none is coming for now. */
static int
try_fetching(struct mq_remote_consumer *c, struct mq_error *e)
{
	while (arrival_count(c) == 0) {
		int rc = 0;

		if (c->failure.status != 0)
			return report_failure(c, e);
		if (c->answered && c->supply != MQ_MORE) {
			c->answered = false;
			return 0;
		}
		if ((!c->asking || !mq_remote_handle_is_open(&c->handle)) &&
		    (mq_remote_consumer_attach(c, e) == -1 ||
			send_fetch(c, 0, e) == -1))
			return -1;
		if (c->waiting_us != 0 &&
		    (rc = mq_remote_poll(c->handle.remote, -1, 0, e)) != 1)
			return rc;
		if (rc == 0 && mq_remote_receive(c->handle.remote, e) == -1)
			return -1;
	}
	return 1;
}

/* Request the next batches while the caller works.  Errors are ignored, because
 * a later fetch meets them again. */
static void
read_ahead(struct mq_remote_consumer *c)
{
	struct mq_error ignored;

	if (!mq_remote_handle_is_open(&c->handle))
		return;
	/* The budget is used up, so the END follows the last batch at once. */
	if (c->asking && c->fetched_bytes >= c->budget)
		(void)mq_remote_poll(c->handle.remote, -1, 0, &ignored);
	if (c->answered && c->supply == MQ_MORE && c->failure.status == 0 &&
	    c->arrived_bytes < c->budget / 2 && c->budget > FIRST_BUDGET &&
	    c->fetched_bytes >= c->budget / 4)
		(void)send_fetch(c, 0, &ignored);
}

/* Make the server notice a damaged frame.  It sends fetched frames unverified,
 * but verifies one that is requested by reference, and then marks its store as
 * damaged. */
static void
report_damage_to_server(struct mq_remote_consumer *c,
    const struct mq_frame *frame)
{
	const struct mq_frame_reference reference = { frame->position,
		frame->size, frame->epoch_mark };
	struct mq_error ignored; /* the damage is the error to report */
	struct mq_buf frames = { 0 };

	(void)mq_remote_read_frames((struct mq *)(void *)c->handle.remote,
	    &reference, 1, &frames, &ignored);
	mq_buf_free(&frames);
}

static int
open_frame(struct mq_remote_consumer *c, struct mq_batch *batch,
    struct mq_error *e)
{
	struct mq_remote *const r = c->handle.remote;
	const struct mq_bytes bytes = c->batch.packet.fields;
	struct mq_unpacker *const u = &c->unpacker;
	struct mq_frame frame;

	if (mq_frame_decode(&frame, bytes, mq_frame_position(bytes)) != NULL ||
	    frame.size != bytes.size || frame.type != MQ_FRAME_MESSAGES)
		return mq_remote_reject(r, "a frame is malformed", e);
	frame.body = mq_bytes_at(bytes.data + mq_frame_head_size(&frame),
	    bytes.size - mq_frame_head_size(&frame));
	/* The server has not verified the checksum. */
	if (mq_checksum(0, frame.body) != frame.body_checksum) {
		report_damage_to_server(c, &frame);
		return mq_bad_log(e, frame.position,
		    "%s: the log is damaged at position %" PRIu64
		    ": the frame's body fails its checksum; mq-check --repair steps over it",
		    r->options.store, frame.position);
	}
	if (mq_batch_head_decode(&u->head, &frame, e) == 0 &&
	    u->head.plain_size > MQ_EXPANSION_MAX)
		return mq_remote_reject(r, "a frame expands past the limit", e);
	if (mq_unpack_start(u, &frame, &r->store_id, e) == -1)
		return -1;
	if (batch->first_offset < u->head.first_offset ||
	    batch->next_offset != u->head.first_offset + u->head.count)
		return mq_remote_reject(r,
		    "a frame is not the one that it announces", e);
	batch->delimiter = (uint8_t)u->delimiter;
	return mq_unpack_skip(u, batch->first_offset - u->head.first_offset,
	    &batch->lines, e);
}

/* Make the oldest arrival the current batch. */
static void
pop_arrival(struct mq_remote_consumer *c)
{
	mq_buf_free(&c->spare);
	c->spare = c->batch.kept;
	c->batch = MQ_BUF_ITEMS(&c->arrivals,
	    struct mq_arrival)[c->first_arrival++];
	c->arrived_bytes -= arrival_size(&c->batch);
	if (c->first_arrival >= arrival_count(c)) {
		mq_buf_drop(&c->arrivals, c->first_arrival * sizeof(c->batch));
		c->first_arrival = 0;
	}
}

int
mq_remote_fetch(struct mq_consumer *consumer, struct mq_batch *batch,
    struct mq_error *e)
{
	struct mq_remote_consumer *const c = mq_remote_consumer_of(consumer);
	int64_t deadline_us = 0;
	int rc;

	c->batch.packet.type = 0;
	do
		rc = try_fetching(c, e);
	while (rc == -1 &&
	    (rc = mq_remote_reconnect_or_cancel(c->handle.remote,
		 c->options.cancel_fd, &deadline_us, e)) == 1);
	if (rc != 1)
		return rc;
	pop_arrival(c);
	mq_remote_pass_missed(c, &c->batch.missed);
	if (arrival_count(c) == 0)
		mq_remote_pass_missed(c, &c->missed);
	read_ahead(c);
	mq_remote_alive(consumer);
	if (c->fenced.status != 0) {
		c->batch.packet.type = 0;
		*e = c->fenced;
		return -1;
	}
	*batch = (struct mq_batch){ c->batch.span.source,
		c->batch.span.first_offset,
		.next_offset = c->batch.span.next_offset,
		.frame = c->batch.frame, .bookmark = c->batch.bookmark };
	c->messages = mq_decoder_of(c->batch.packet.fields);
	return c->batch.packet.type == MQ_FRAME &&
		open_frame(c, batch, e) == -1 ?
	    -1 :
	    1;
}

int
mq_remote_next(struct mq_consumer *consumer, struct mq_message *message,
    struct mq_error *e)
{
	struct mq_remote_consumer *const c = mq_remote_consumer_of(consumer);
	const char *topic;
	int rc;

	if (c->batch.packet.type == 0 || c->batch.packet.type == MQ_REFERENCE)
		return 0;
	topic = mq_remote_reader(c, c->batch.span.source)->topic;
	if (c->batch.packet.type == MQ_FRAME) {
		rc = mq_unpack_next(&c->unpacker, message, e);
		message->topic = topic;
		return rc;
	}
	if (!mq_code_more(&c->messages))
		return 0;
	*message = (struct mq_message){ 0 };
	mq_code_message(&c->messages, message, topic);
	return mq_remote_verify(c->handle.remote, &c->messages, e) == -1 ? -1 :
									   1;
}

/* Returns 1 if cancel_fd became readable.  A request that is still pending at
 * the deadline stays open, and the next wait uses it. */
static int
try_waiting(struct mq_remote_consumer *c, int64_t deadline_us,
    struct mq_error *e)
{
	struct mq_remote *const r = c->handle.remote;
	struct pollfd cancel = { .fd = c->options.cancel_fd, .events = POLLIN };

	if (!mq_remote_handle_is_open(&c->handle))
		return mq_poll(&cancel, 1, 0) == 1;
	if (arrival_count(c) > 0 || c->failure.status != 0)
		return 0;
	if (mq_remote_start_wait(c, e) == -1)
		return -1;
	while (c->asking && c->waiting_us != 0) {
		const uint64_t traffic = r->wire.traffic;
		const int rc = mq_remote_poll(r, cancel.fd,
		    mq_sooner(deadline_us, c->waiting_us), e);
		const int64_t now_us = mq_clock_steady_us();

		if (rc == -1)
			return -1;
		if (rc == 0 && mq_poll(&cancel, 1, 0) == 1)
			return 1;
		if (r->wire.traffic != traffic && c->waiting_us != 0 &&
		    c->waiting_us < now_us + r->patience_us)
			c->waiting_us = now_us + r->patience_us;
		if (rc == 0 && now_us >= c->waiting_us)
			return mq_remote_fail_silent(r, e);
		if (rc == 0 && now_us >= deadline_us)
			break;
	}
	return 0;
}

/* A lost connection only ends the wait.  The next fetch reconnects. */
int
mq_remote_wait(struct mq_consumer *consumer, int64_t deadline_us,
    struct mq_error *e)
{
	const int rc = try_waiting(mq_remote_consumer_of(consumer), deadline_us,
	    e);

	return rc == -1 && e->code == MQ_CONNECTION_LOST ? 0 : rc;
}

int
mq_remote_peek(struct mq_remote_consumer *c, struct mq_error *e)
{
	if (arrival_count(c) > 0)
		return MQ_BATCH_HERE;
	if (c->failure.status != 0)
		return report_failure(c, e);
	if (c->answered && c->supply != MQ_MORE)
		return MQ_NO_BATCH;
	if (!c->asking &&
	    (mq_remote_consumer_attach(c, e) == -1 ||
		send_fetch(c, 0, e) == -1))
		return -1;
	return c->waiting_us == 0 ||
		mq_wire_unread(&c->handle.remote->wire).size > 0 ?
	    MQ_BATCH_DUE :
	    MQ_NO_BATCH;
}

int
mq_remote_start_wait(struct mq_remote_consumer *c, struct mq_error *e)
{
	if (c->asking)
		return 0;
	return mq_remote_consumer_attach(c, e) == -1 ? -1 :
						       send_long_poll(c, e);
}

static int
try_arming(struct mq_remote_consumer *c, struct mq_wait_set *set,
    struct mq_error *e)
{
	struct mq_remote *const r = c->handle.remote;
	const uint64_t traffic = r->wire.traffic;
	const bool was_asking = c->asking;

	if (was_asking && mq_remote_poll_all(r, e) == -1)
		return -1;
	if (!mq_remote_handle_is_open(&c->handle) || arrival_count(c) > 0 ||
	    c->failure.status != 0 ||
	    (was_asking && (!c->asking || c->waiting_us == 0)))
		return MQ_READY;
	if (mq_remote_start_wait(c, e) == -1)
		return -1;
	if (mq_clock_steady_us() >= c->waiting_us) {
		if (r->wire.traffic == traffic &&
		    mq_wire_unread(&r->wire).size == 0)
			return mq_remote_fail_silent(r, e);
		c->waiting_us = 0; /* a fetch waits for the rest, or gives up */
		return MQ_READY;
	}
	mq_wait_set_add(set, r);
	set->due_us = mq_sooner(set->due_us, c->waiting_us);
	return MQ_WAITING;
}

int
mq_remote_arm(struct mq_consumer *consumer, bool polls, struct mq_wait_set *set,
    struct mq_error *e)
{
	struct mq_remote_consumer *const c = mq_remote_consumer_of(consumer);
	struct mq_remote *const r = c->handle.remote;
	const int64_t now_us = mq_clock_steady_us();
	int rc;

	if (r->greeted &&
	    ((rc = polls ? try_arming(c, set, e) : MQ_WAITING) != -1 ||
		e->code != MQ_CONNECTION_LOST))
		return rc;
	if (c->lost_us == 0)
		c->lost_us = now_us;
	if (now_us - c->lost_us > r->options.timeout_us) {
		mq_error_set(e, EX_UNAVAILABLE, MQ_CONNECTION_LOST,
		    "%s: the connection was lost, and the server is still down",
		    r->options.store);
		return -1;
	}
	set->due_us = mq_sooner(set->due_us, now_us + RECONNECT_US);
	return MQ_UNREACHABLE;
}

const struct mq_arrival *
mq_remote_arrival(const struct mq_remote_consumer *c, size_t index)
{
	if (index >= arrival_count(c))
		return NULL;
	return &MQ_BUF_ITEMS(&c->arrivals,
	    struct mq_arrival)[c->first_arrival + index];
}

int64_t
mq_arrival_time(const struct mq_arrival *arrival)
{
	const struct mq_bytes bytes = arrival->packet.fields;
	struct mq_frame frame;

	if (arrival->packet.type != MQ_FRAME)
		return arrival->span.time_us;
	return mq_frame_decode(&frame, bytes, mq_frame_position(bytes)) ==
		NULL ?
	    frame.time_us :
	    0;
}

void
mq_remote_drop_arrivals(struct mq_remote_consumer *c)
{
	while (arrival_count(c) > 0)
		pop_arrival(c);
	mq_buf_free(&c->arrivals);
	mq_buf_free(&c->batch.kept);
	mq_buf_free(&c->spare);
	mq_unpack_free(&c->unpacker);
}
