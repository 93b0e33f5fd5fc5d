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

static void
free_operation(struct mq_session *s)
{
	mq_op_free(&s->request.op);
	mq_op_memory_free(s->call.state);
}

/* The RESULT is sent after any failure too.  A client takes an END without one
 * to come from a server that does not know the request. */
static int
answer(struct mq_session *s, int rc, struct mq_error *e)
{
	const struct mq_op *const op = &s->request.op;

	mq_buf_clear(&s->reply);
	mq_op_encode_result(op, s->call.state, rc == -1, &s->reply);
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
submit(struct mq_session *s, int rc, struct mq_error *e)
{
	const struct mq_op_memory *const memory = s->call.state;
	struct mq_op *const op = &s->request.op;

	if (rc == 0 && memory->bytes > SMALL_BYTES)
		rc = mq_handles_await_memory(s, memory->bytes, submit, e);
	if (rc != 0)
		return rc == -1 ? performed(s, -1, e) : rc;
	if (op->type == MQ_OP_READ && !mq_connection_has_room(s->connection))
		return mq_session_await_room(s, submit, e) == -1 ?
		    performed(s, -1, e) :
		    MQ_PENDING;
	if (op->type == MQ_OP_READ && mq_session_may_wait(s, op->deadline_us))
		return mq_session_poll(s, op->deadline_us, performed);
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
	struct mq_op_memory *const memory = calloc(1, sizeof(*memory));
	struct mq_op *const op = &s->request.op;
	int rc;

	if ((s->call.state = memory) == NULL)
		return mq_fail(e, errno, "perform an operation");
	*op = (struct mq_op){ 0 };
	rc = mq_op_decode(op, memory, c->in.rest,
	    (size_t)mq_min(DECODED_MAX, s->config->options.max_memory / 4), e);
	if (rc == -1 && e->code == EPROTO) {
		free_operation(s);
		return mq_session_reject(s, "a request is malformed", e);
	}
	if (rc == 0 && op->type <= MQ_OP_FLUSH)
		rc = mq_unflushed_check(s, e);
	if (rc == 0)
		rc = op->type <= MQ_OP_FLUSH ? mq_session_check_channel(s, e) :
					       mq_session_check_path(s, e);
	if (rc == 0 && is_metered(op))
		rc = mq_session_await_quota(s, submit, e);
	return rc == MQ_PENDING ? rc : submit(s, rc, e);
}
