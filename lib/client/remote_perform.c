/* An operation is one PERFORM request, which is sent again after a lost
 * connection.  Every append has a sequence, so that it is not stored twice: the
 * caller's, or else one of the handle's. */
#include "client/remote_perform.h"

#include <errno.h>

#include <bsd/stdlib.h>

#include "base/io.h"
#include "log/error_codes.h"
#include "wire/operations.h"

/* A store forgets a sequence after a day without use.  The handle stops using
 * its own well before that. */
#define SEQUENCE_IDLE_US (3600 * MQ_SECOND)

/* How often to read again from a server that has no long poll for it. */
#define READ_AGAIN_US (50 * MQ_MS)
#define READ_WAIT_US (10 * MQ_SECOND)

/* The handle keeps no larger buffer between operations. */
#define KEPT_BYTES (2 * MQ_MIB)

static bool
needs_sequence(const struct mq_op *part)
{
	return part->type == MQ_OP_APPEND &&
	    !mq_append_has_sequence(&part->append);
}

/* Make sure that the handle has a sequence for each append that needs one. */
static int
prepare_sequences(struct mq_remote *r, const struct mq_op *op,
    struct mq_error *e)
{
	size_t count = 0;

	if (mq_clock_steady_us() - r->sequences_us > SEQUENCE_IDLE_US)
		mq_buf_clear(&r->sequences);
	for (; op != NULL; op = op->with)
		if (needs_sequence(op) &&
		    ++count > MQ_BUF_COUNT(&r->sequences, struct mq_sequence)) {
			struct mq_sequence fresh = { 0 };

			arc4random_buf(&fresh.id, sizeof(fresh.id));
			mq_buf_add(&r->sequences, &fresh, sizeof(fresh));
		}
	/* The last sequence is the one that is used least often. */
	if (count == MQ_BUF_COUNT(&r->sequences, struct mq_sequence))
		r->sequences_us = mq_clock_steady_us();
	return mq_buf_check(&r->sequences, e);
}

static void
advance_sequences(const struct mq_remote *r, const struct mq_op *op)
{
	struct mq_sequence *sequence = MQ_BUF_ITEMS(&r->sequences,
	    struct mq_sequence);

	for (; op != NULL; op = op->with)
		if (needs_sequence(op))
			(sequence++)->number += mq_append_count(&op->append);
}

/* Send r->request once, and decode its result.  Sets r->lacks_perform if the
 * server does not know the request. */
static int
call_once(struct mq_remote *r, struct mq_op *op, struct mq_error *e)
{
	const struct mq_remote_request request = { MQ_PERFORM,
		.fields = &r->request };
	const bool writes = op->type < MQ_OP_FLUSH;
	struct mq_error later; /* only a result with messages can fail */
	int rc;

	/* Detect a connection that was lost while idle, and take in the reply
	 * to a long poll, whose result would pass for this request's. */
	if (mq_remote_poll_all(r, e) == -1)
		return -1;
	rc = mq_remote_call(r, &request, e);
	if (rc == -1 && !r->greeted) {
		op->in_doubt |= writes;
		return -1;
	}
	if (rc == -1 && !mq_code_more(&r->in)) {
		r->lacks_perform = e->status == EX_CONFIG;
		op->in_doubt |= writes && !r->lacks_perform;
		return -1;
	}
	if (mq_op_decode_result(op, rc == -1, &r->in, rc == -1 ? &later : e) ==
	    -1)
		return -1;
	if (mq_remote_verify(r, &r->in, e) == 0)
		return rc == -1 ? -1 : 0;
	op->in_doubt |= writes;
	return -1;
}

static int
call(struct mq_remote *r, struct mq_op *op, struct mq_error *e)
{
	int64_t deadline_us = 0;
	int rc;

	do
		rc = call_once(r, op, e);
	while (rc == -1 && mq_remote_reconnect(r, &deadline_us, e));
	r->knows_perform |= rc == 0;
	return rc;
}

static int
encode(struct mq_remote *r, const struct mq_op *op, struct mq_error *e)
{
	if (prepare_sequences(r, op, e) == -1)
		return -1;
	mq_op_encode(op, 0, MQ_BUF_ITEMS(&r->sequences, struct mq_sequence),
	    &r->request);
	if (r->request.size >= MQ_PERFORM_MAX)
		return mq_refuse(e, EX_DATAERR,
		    "%s: the operation is larger than the limit of %d MiB",
		    r->options.store, (int)(MQ_PERFORM_MAX / MQ_MIB));
	return mq_buf_check(&r->request, e);
}

/* A server that does not know PERFORM would close the connection on a large
 * one, so it is asked with an empty one first. */
static int
send_op(struct mq_remote *r, struct mq_op *op, struct mq_error *e)
{
	struct mq_op probe = { .type = MQ_OP_FLUSH };

	if (encode(r, op, e) == -1 ||
	    (r->request.size >= MQ_REQUEST_MAX && !r->knows_perform &&
		(encode(r, &probe, e) == -1 || call(r, &probe, e) == -1 ||
		    encode(r, op, e) == -1)))
		return -1;
	if (call(r, op, e) == 0) {
		advance_sequences(r, op);
		op->in_doubt = false;
		return 0;
	}
	if (op->in_doubt || e->code == MQ_OUT_OF_SEQUENCE)
		mq_buf_clear(&r->sequences);
	return -1;
}

/* Do the first release's requests serve as well as PERFORM? */
static bool
has_own_request(const struct mq_op *op)
{
	return op->with == NULL && op->replicas == 0 && op->timeout_us == 0 &&
	    (op->type == MQ_OP_DECIDE ||
		(op->type == MQ_OP_ACK && op->ack.count <= MQ_OUTCOMES_MAX));
}

/* A store that has lost unflushed writes, or a replica that is promoted without
 * them, is behind the handle's sequences.  It does not have this write then, so
 * the sequences can start afresh. */
int
mq_remote_perform_now(struct mq *mq, struct mq_op *op, struct mq_error *e)
{
	struct mq_remote *const r = mq_remote_of(mq);
	int rc = -1;

	r->has_written |= op->type < MQ_OP_FLUSH;
	r->may_need_flush |= op->type < MQ_OP_FLUSH;
	if (has_own_request(op))
		return mq_remote_fall_back(r, op, e);
	if (!r->lacks_perform && (rc = send_op(r, op, e)) == -1 &&
	    e->code == MQ_OUT_OF_SEQUENCE)
		rc = send_op(r, op, e);
	if (rc == 0 && op->type == MQ_OP_FLUSH && op->flush == MQ_FLUSH_SYNC)
		r->may_need_flush = false;
	if (r->request.capacity > KEPT_BYTES)
		mq_buf_free(&r->request);
	if (rc == -1 && r->lacks_perform && !op->in_doubt)
		return mq_remote_fall_back(r, op, e);
	if (rc == -1 && op->in_doubt && e->code == MQ_CONNECTION_LOST)
		mq_error_suffix(e, "; outcome unknown");
	return rc;
}

bool
mq_remote_settle(struct mq *mq, bool drain)
{
	struct mq_remote *const r = mq_remote_of(mq);
	struct mq_error ignored; /* the next request reconnects */

	if (drain)
		(void)mq_remote_drain(r, &ignored);
	if (r->failed.code == MQ_CONNECTION_LOST)
		r->failed = (struct mq_error){ 0 };
	/* A server may report this and keep the connection. */
	return r->failed.status == 0 && r->loss.status == 0 &&
	    (r->end.error.status == 0 || r->end.error.code != MQ_REPLACED);
}

void
mq_wait_set_add(struct mq_wait_set *set, const struct mq_remote *r)
{
	const struct pollfd fd = { r->wire.stream.in, .events = POLLIN };

	mq_buf_add(&set->fds, &fd, sizeof(fd));
	if (r->wire.watch != NULL)
		set->due_us = mq_sooner(set->due_us, r->wire.watch_us);
}

static int
ignore_reply(void *owner, struct mq_packet *packet, const struct mq_end *end,
    struct mq_error *e)
{
	(void)owner;
	(void)packet;
	(void)end;
	(void)e;
	return 0;
}

void
mq_remote_start_read_wait(struct mq *mq, const struct mq_op *op,
    struct mq_wait_set *set)
{
	struct mq_remote *const r = mq_remote_of(mq);
	struct mq_op wait = { MQ_OP_READ, .queues = op->queues };
	struct mq_error ignored; /* the next read meets it again */
	int64_t wait_us = READ_AGAIN_US;

	wait.queues.max_bytes = 1;
	mq_op_encode(&wait, READ_WAIT_US, NULL, &r->request);
	if (!r->lacks_perform &&
	    mq_remote_send(r,
		&(struct mq_remote_request){
		    MQ_PERFORM, &r->request, .on_reply = ignore_reply },
		&ignored) == 0) {
		mq_wait_set_add(set, r);
		wait_us = READ_WAIT_US;
	}
	set->due_us = mq_sooner(set->due_us, mq_clock_steady_us() + wait_us);
}

int
mq_perform_waiting(struct mq *mq, struct mq_op *op, mq_perform_now_fn *perform,
    mq_read_wait_fn *start_wait, struct mq_error *e)
{
	struct mq_wait_set set = { 0 };
	int rc;

	while ((rc = perform(mq, op, e)) == 0 && mq_read_found_nothing(op) &&
	    mq_clock_steady_us() < op->deadline_us) {
		mq_buf_clear(&set.fds);
		set.due_us = op->deadline_us;
		start_wait(mq, op, &set);
		if (mq_poll(MQ_BUF_ITEMS(&set.fds, struct pollfd),
			MQ_BUF_COUNT(&set.fds, struct pollfd),
			set.due_us) == -1) {
			rc = mq_fail(e, errno, "wait for messages");
			break;
		}
	}
	mq_buf_free(&set.fds);
	return rc;
}

int
mq_remote_perform(struct mq *mq, struct mq_op *op, struct mq_error *e)
{
	return mq_perform_waiting(mq, op, mq_remote_perform_now,
	    mq_remote_start_read_wait, e);
}
