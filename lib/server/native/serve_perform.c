/* Serving PERFORM, which carries an operation or a unit of mq_submit.h. */
#include <errno.h>
#include <stdlib.h>

#include "server/native/session_internal.h"
#include "wire/operations.h"

/* The most that a decoded operation may take, beyond its request. */
#define DECODED_MAX (64 * MQ_MIB)

/* An operation that takes no more, such as an acknowledgement, never waits for
 * memory. */
#define SMALL_BYTES (2 * MQ_KIB)

/* A read returns this much by default, and one message may well be as large. */
#define RESULT_BYTES_MIN MQ_MIB

/* The state of the call.  A decoded operation is many times the size of its
 * request, so it is freed while the call waits, and decoded again. */
struct perform {
	struct mq_op_memory memory;
	bool is_decoded;
	size_t decoded_bytes;
	size_t result_bytes; /* 0 unless it is a read */
};

static mq_step_fn submit;

static void
free_operation(struct mq_session *s)
{
	struct perform *const p = s->call.state;

	mq_op_free(&s->request.op);
	mq_codec_undo(&p->memory.changes);
	mq_op_memory_free(&p->memory);
	p->is_decoded = false;
}

/* The RESULT is sent after any failure too.  A client takes an END without one
 * to come from a server that does not know the request. */
static int
answer(struct mq_session *s, int rc, struct mq_error *e)
{
	const struct perform *const p = s->call.state;

	mq_buf_clear(&s->reply);
	mq_op_encode_result(&s->request.op, &p->memory, rc == -1, &s->reply);
	rc = mq_session_result_anyway(s, rc, e);
	free_operation(s);
	return rc;
}

/* The write is stored, even if flushing the earlier ones has failed. */
static int
flushed_earlier(struct mq_session *s, int rc, struct mq_error *e)
{
	s->request.op.in_doubt = rc == -1;
	return answer(s, mq_unflushed_flushed(s, rc, e), e);
}

static int
performed(struct mq_session *s, int rc, struct mq_error *e)
{
	rc = mq_unflushed_note_then(s, &s->request.op.internal.unflushed, rc,
	    flushed_earlier);
	return rc == MQ_PENDING ? rc : answer(s, rc, e);
}

static int
flushed(struct mq_session *s, int rc, struct mq_error *e)
{
	if (mq_unflushed_flushed(s, rc, e) == -1)
		return answer(s, -1, e);
	/* The engine waits for the replicas, and knows of the writes that asked
	 * for no flush. */
	return mq_session_submit(s, performed);
}

static int
decode(struct mq_session *s, struct mq_error *e)
{
	struct perform *const p = s->call.state;

	p->is_decoded = true;
	return mq_op_decode(&s->request.op, &p->memory, s->call.fields.in.rest,
	    (size_t)mq_min(DECODED_MAX, s->config->options.max_memory / 4), e);
}

/* Returns 0 once the operation can be submitted, or as mq_session_sleep. */
static int
await_resources(struct mq_session *s, bool polls, struct mq_error *e)
{
	const struct perform *const p = s->call.state;
	const size_t bytes = p->decoded_bytes + (polls ? 0 : p->result_bytes);

	if (p->result_bytes > 0 && !mq_connection_has_room(s->connection))
		return mq_session_await_room(s, submit, e);
	return bytes > SMALL_BYTES ?
	    mq_handles_await_memory(s, bytes, submit, e) :
	    0;
}

/* One write may end any number of long polls at once.  So they fetch nothing,
 * and each reads afterwards, when there is memory for its result. */
static int
polled(struct mq_session *s, int rc, struct mq_error *e)
{
	const struct perform *const p = s->call.state;

	if (rc == -1 || p->memory.quiet)
		return answer(s, rc, e);
	s->call.deadline_us = 0;
	free_operation(s);
	return submit(s, 0, e);
}

static int
submit(struct mq_session *s, int rc, struct mq_error *e)
{
	const struct perform *const p = s->call.state;
	struct mq_op *const op = &s->request.op;
	const bool polls = p->result_bytes > 0 &&
	    mq_session_may_wait(s, s->call.deadline_us);

	if (rc == 0)
		rc = await_resources(s, polls, e);
	if (rc == MQ_PENDING) {
		free_operation(s);
		return rc;
	}
	if (rc == -1 || (!p->is_decoded && decode(s, e) == -1))
		return answer(s, -1, e);
	if (op->type == MQ_OP_READ)
		op->queues.only_waits = polls || p->memory.quiet;
	if (polls)
		return mq_session_poll(s, s->call.deadline_us, polled);
	op->deadline_us = 0;
	op->channel = op->type <= MQ_OP_FLUSH ? &s->channel : NULL;
	if (op->type == MQ_OP_FLUSH && op->flush == MQ_FLUSH_SYNC &&
	    s->unflushed.end != 0)
		return mq_unflushed_flush(s, flushed);
	return mq_session_submit(s, performed);
}

static bool
is_metered(const struct mq_op *op)
{
	for (; op != NULL; op = op->with)
		if (op->type == MQ_OP_APPEND || op->type == MQ_OP_READ)
			return true;
	return false;
}

int
mq_serve_perform(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct perform *const p = calloc(1, sizeof(*p));
	const struct mq_op *const op = &s->request.op;
	int rc;

	(void)c;
	if ((s->call.state = p) == NULL)
		return mq_fail(e, errno, "perform an operation");
	rc = decode(s, e);
	if (rc == -1 && e->code == EPROTO) {
		free_operation(s);
		return mq_session_reject(s, "a request is malformed", e);
	}
	s->call.deadline_us = op->deadline_us;
	p->decoded_bytes = p->memory.bytes;
	if (op->type == MQ_OP_READ)
		p->result_bytes = (size_t)mq_max(op->queues.max_bytes,
		    RESULT_BYTES_MIN);
	if (rc == 0 && op->type <= MQ_OP_FLUSH)
		rc = mq_unflushed_check(s, e);
	if (rc == 0)
		rc = op->type <= MQ_OP_FLUSH ? mq_session_check_channel(s, e) :
					       mq_session_check_path(s, e);
	if (rc == 0 && is_metered(op))
		rc = mq_session_await_quota(s, submit, e);
	return submit(s, rc, e);
}
