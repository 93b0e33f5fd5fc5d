/*
 * Storing a session's batch, and sending its receipts.
 *
 * The batch is submitted as one atomic unit, with an append for each topic, so
 * its cost does not depend on how the client alternates between topics.  If the
 * store refuses the unit, the frames are submitted in smaller parts, until all
 * are stored or one is refused by itself.
 */
#include <errno.h>

#include "session.h"

/* A read of this much suggests that more input has already arrived, which a
 * batch takes too until it has BATCH_BYTES. */
#define BUSY_BYTES (16 * MQ_KIB)
#define BATCH_BYTES (512 * MQ_KIB)

/* The sizes of a batch's arrays after a frame. */
struct frame_end {
	size_t sends, outcomes, receipts;
};

/* A request's messages that have the same topic and delay. */
struct append {
	struct mq_map_entry entry;
	struct mq_op op;
	struct mq_buf messages;
};

static size_t
frame_count(const struct batch *b)
{
	return MQ_BUF_COUNT(&b->frames, struct frame_end);
}

/* Where the frame with this index starts. */
static struct frame_end
start_of(const struct batch *b, size_t index)
{
	return index == 0 ?
	    (struct frame_end){ 0 } :
	    MQ_BUF_ITEMS(&b->frames, struct frame_end)[index - 1];
}

void
batch_end_frame(struct session *s, const char *receipt)
{
	struct batch *const b = &s->batch;
	struct frame_end end;

	if (receipt != NULL)
		mq_buf_add(&b->receipts, receipt, strlen(receipt) + 1);
	end = (struct frame_end){ b->sends.size,
		MQ_BUF_COUNT(&b->acks.outcomes, struct mq_outcome),
		b->receipts.size };
	mq_buf_add(&b->frames, &end, sizeof(end));
	if (s->waiting) {
		session_hold(s, b->receipts.size);
		b->bytes += b->receipts.size;
	}
}

bool
batch_is_empty(const struct session *s)
{
	return s->batch.frames.size == 0 && !s->batch.frames.failed;
}

static void
free_appends(struct batch *b)
{
	struct append *a;

	while ((a = mq_map_first(&b->appends)) != NULL) {
		mq_buf_free(&a->messages);
		mq_map_delete(&b->appends, a);
	}
}

void
batch_clear(struct session *s)
{
	struct batch *const b = &s->batch;

	if (b->bytes > 0)
		session_release(s, b->bytes);
	free_appends(b);
	mq_buf_free(&b->sends);
	mq_acks_free(&b->acks);
	mq_buf_free(&b->receipts);
	mq_buf_free(&b->frames);
	*b = (struct batch){ .extent = ALL_FRAMES };
}

static size_t
batch_size(const struct batch *b)
{
	return b->sends.size + b->acks.outcomes.size + b->receipts.size +
	    frame_count(b) * sizeof(struct send);
}

static void
submit(struct session *s, const struct mq_op *op, enum mq_flush flush,
    void (*done)(struct mq_request *, const struct mq_error *))
{
	struct batch *const b = &s->batch;

	b->request = (struct mq_request){ *op, done, s->connection,
		.bytes = batch_size(b) - mq_min(b->bytes, batch_size(b)) };
	b->request.op.flush = flush;
	b->request.op.channel = &s->channel;
	s->waiting = true;
	mq_request_submit(mq_connection_server(s->connection), &b->request);
}

static struct mq_op
ack_op(const struct batch *b, size_t end)
{
	const size_t first = start_of(b, b->first).outcomes;
	struct mq_op op = { MQ_OP_ACK, .ack = { .count = end - first } };

	if (end > first)
		op.ack.outcomes =
		    MQ_BUF_ITEMS(&b->acks.outcomes, struct mq_outcome) + first;
	return op;
}

static void
given_back(struct mq_request *request, const struct mq_error *failure)
{
	(void)failure; /* the leases then expire */
	batch_clear(mq_connection_state(request->connection));
}

/* The client still holds the messages of the acks that were not stored.  They
 * are given back as the tracker gives back the rest. */
void
batch_fail(struct session *s, const struct mq_error *why)
{
	struct batch *const b = &s->batch;
	const size_t receipt = start_of(b, b->first).receipts;
	const struct mq_op op = ack_op(b,
	    MQ_BUF_COUNT(&b->acks.outcomes, struct mq_outcome));
	const size_t end = b->end > b->first ? start_of(b, b->end).receipts :
					       b->receipts.size;

	session_fail(s,
	    receipt < end ? (const char *)b->receipts.data + receipt : NULL,
	    why);
	for (size_t i = 0; i < op.ack.count; i++) {
		struct mq_outcome *const o = &op.ack.outcomes[i];
		const bool counts = o->verdict != MQ_RETURN &&
		    (i == 0 || !o->lease.last);

		*o = (struct mq_outcome){ o->lease,
			counts ? MQ_RETRY : MQ_RETURN, .error = ABANDONED };
	}
	if (op.ack.count > 0)
		submit(s, &op,
		    mq_server_flush(mq_connection_server(s->connection), false),
		    given_back);
}

/* Send the receipts of the frames that are stored, and go on to the rest. */
static void
advance(struct session *s)
{
	struct batch *const b = &s->batch;
	const size_t end = start_of(b, b->end).receipts;

	for (size_t at = start_of(b, b->first).receipts; at < end;) {
		const char *const id = (const char *)b->receipts.data + at;

		frame_add_receipt(session_output(s), s->parser.version, id);
		session_end_frame(s);
		at += strlen(id) + 1;
	}
	if ((b->first = b->end) == frame_count(b))
		batch_clear(s);
}

static int
run_commit(struct mq_task *task, struct mq *mq, struct mq_error *e)
{
	return commit_sends(mq,
	    mq_buf_bytes(&MQ_CONTAINER(task, struct batch, task)->sends), e);
}

/* The acks follow the SENDs, so that a crash in between repeats work rather
 * than losing it. */
static void
committed(struct mq_task *task, const struct mq_error *failure)
{
	struct session *const s = mq_connection_state(task->connection);

	s->batch.commit = SENDS_COMMITTED;
	MQ_BUF_ITEMS(&s->batch.frames, struct frame_end)->sends = 0;
	session_resume(s, failure);
}

/* Whether the store has refused the request, and might accept part of it. */
static bool
is_refusal(const struct mq_op *op, const struct mq_error *e)
{
	return !op->in_doubt &&
	    (e->status == EX_DATAERR || e->status == EX_NOPERM ||
		e->status == EX_NOINPUT || e->status == EX_USAGE ||
		e->code == EXDEV || e->code == ENOTSUP);
}

static void
explain(const struct session *s, struct mq_error *e)
{
	const struct mq_op *const op = &s->batch.request.op;

	if (s->batch.commit == SENDS_COMMITTED)
		mq_error_suffix(e, "; the transaction's SENDs are committed");
	else if (s->batch.commit == COMMITTING)
		mq_error_suffix(e, "; the transaction %s",
		    op->in_doubt ? "may have been committed all the same" :
				   "is aborted");
	else if (op->type == MQ_OP_FLUSH)
		mq_error_suffix(e,
		    "; the SENDs since the last RECEIPT may or may not be stored");
	else if (op->in_doubt)
		mq_error_suffix(e, "; it may have been stored all the same");
}

static void
stored(struct mq_request *request, const struct mq_error *failure)
{
	struct session *const s = mq_connection_state(request->connection);
	struct batch *const b = &s->batch;
	const bool refused = failure != NULL &&
	    is_refusal(&request->op, failure);
	struct mq_error e;

	free_appends(b);
	if (failure == NULL) {
		s->unflushed = request->op.flush != MQ_FLUSH_SYNC &&
		    start_of(b, b->first).receipts ==
			start_of(b, b->end).receipts;
		advance(s);
	} else if (refused && b->commit == COMMITTING) {
		session_hold(s, request->bytes);
		b->bytes += request->bytes;
		b->task = (struct mq_task){ run_commit, committed,
			s->connection, .store = MQ_TASK_UNCHECKED };
		mq_task_submit(mq_connection_server(s->connection), &b->task);
		return;
	} else if (refused && b->end - b->first > 1) {
		b->extent = b->extent == ALL_FRAMES &&
			request->op.with != NULL ?
		    ONE_TOPIC :
		    ONE_FRAME;
	} else {
		e = *failure;
		explain(s, &e);
		session_resume(s, &e);
		return;
	}
	session_resume(s, NULL);
}

/* Add a SEND to the append for its topic and delay.  *last is the append that
 * the previous SEND went to, or NULL. */
static int
add_send(struct batch *b, const struct send *send, struct append **last,
    struct mq_op ***tail, struct mq_error *e)
{
	struct append *a = *last;

	if (a == NULL || !mq_bytes_equal(a->entry.key, send->producer))
		a = mq_map_find(&b->appends, send->producer);
	if (a == NULL) {
		a = mq_map_add(&b->appends, send->producer, sizeof(*a));
		if (a == NULL)
			return mq_fail(e, errno, "append to %s", send->topic);
		a->op = (struct mq_op){ MQ_OP_APPEND,
			.append = { send->topic, .delay_us = send->delay_us } };
		**tail = &a->op;
		*tail = &a->op.with;
	}
	mq_buf_add(&a->messages, &send->message, sizeof(send->message));
	a->op.append.messages = MQ_BUF_ITEMS(&a->messages, struct mq_message);
	a->op.append.count++;
	*last = a;
	return a->messages.failed ? mq_buf_check(&a->messages, e) : 0;
}

/* Set *unit to the writes of the frames from first to end, or to NULL if they
 * have none. */
static int
build_unit(struct batch *b, struct mq_op **unit, struct mq_error *e)
{
	const struct frame_end from = start_of(b, b->first);
	const struct frame_end to = start_of(b, b->end);
	struct mq_decoder d = { .rest = {
				    mq_buf_bytes(&b->sends).data + from.sends,
				    to.sends - from.sends } };
	struct append *last = NULL;
	struct mq_op **tail = unit;
	struct send send;

	*unit = NULL;
	while (send_unpack(&d, &send))
		if (add_send(b, &send, &last, &tail, e) == -1)
			return -1;
	b->last_op = ack_op(b, to.outcomes);
	if (b->last_op.ack.count > 0) {
		*tail = &b->last_op;
	} else if (b->commit == COMMITTING && last != NULL &&
	    *unit == &last->op && last->op.with == NULL &&
	    last->op.append.count > 1) {
		/* A cluster would divide a lone append among broker groups. */
		b->last_op = last->op;
		b->last_op.append.messages += --last->op.append.count;
		b->last_op.append.count = 1;
		*tail = &b->last_op;
	}
	return 0;
}

/* The topic and delay of a frame's SEND, or nothing if it has none. */
static struct mq_bytes
producer_of(const struct batch *b, size_t index)
{
	const size_t from = start_of(b, index).sends;
	struct mq_decoder d = { .rest = { mq_buf_bytes(&b->sends).data + from,
				    start_of(b, index + 1).sends - from } };
	struct send send;

	return send_unpack(&d, &send) ? send.producer : mq_bytes_of("");
}

static void
choose_frames(struct batch *b)
{
	b->end = b->extent == ALL_FRAMES ? frame_count(b) : b->first + 1;
	while (b->extent == ONE_TOPIC && b->end < frame_count(b) &&
	    mq_bytes_equal(producer_of(b, b->first), producer_of(b, b->end)))
		b->end++;
}

/* A receipt also covers the earlier writes that had none. */
static int
store_next(struct session *s, struct mq_error *e)
{
	static const struct mq_op flush_op = { .type = MQ_OP_FLUSH };
	struct batch *const b = &s->batch;
	struct mq_op *unit;
	enum mq_flush flush;
	bool has_receipt;

	if (mq_buf_check(&b->sends, e) == -1 ||
	    mq_buf_check(&b->acks.outcomes, e) == -1 ||
	    mq_buf_check(&b->receipts, e) == -1 ||
	    mq_buf_check(&b->frames, e) == -1)
		return -1;
	choose_frames(b);
	has_receipt = start_of(b, b->first).receipts <
	    start_of(b, b->end).receipts;
	flush = b->commit == COMMITTING ?
	    MQ_FLUSH_SYNC :
	    mq_server_flush(mq_connection_server(s->connection), has_receipt);
	if (build_unit(b, &unit, e) == -1)
		return -1;
	if (unit != NULL)
		submit(s, unit, flush, stored);
	else if (s->unflushed && has_receipt && flush == MQ_FLUSH_SYNC)
		submit(s, &flush_op, flush, stored);
	else
		advance(s);
	return 0;
}

void
batch_store(struct session *s)
{
	struct mq_error e;

	mq_timer_set(mq_connection_server(s->connection), &s->gathering,
	    MQ_NEVER);
	while (!s->waiting && s->stage != FAILED && !batch_is_empty(s))
		if (store_next(s, &e) == -1)
			batch_fail(s, &e);
}

static void
stop_gathering(struct mq_timer *timer)
{
	session_proceed(MQ_CONTAINER(timer, struct session, gathering));
}

/* The next turn starts at once, so this never waits for the client. */
bool
batch_gather(struct session *s, size_t input_bytes)
{
	struct mq_server *const server = mq_connection_server(s->connection);
	struct batch *const b = &s->batch;
	struct mq_error ignored; /* the batch is then stored */

	if (input_bytes == 0)
		return s->gathering.running;
	if (input_bytes < BUSY_BYTES || s->waiting || s->stage != CONNECTED ||
	    s->input_ended || batch_is_empty(s) ||
	    batch_size(b) >= BATCH_BYTES ||
	    session_reserve(s, batch_size(b) - b->bytes, &ignored) == -1)
		return false;
	b->bytes = batch_size(b);
	s->gathering.expired = stop_gathering;
	mq_timer_set(server, &s->gathering, mq_server_now(server) + 1);
	return true;
}

void
batch_commit(struct session *s)
{
	if (s->batch.sends.size > 0)
		s->batch.commit = COMMITTING;
	batch_store(s);
}
