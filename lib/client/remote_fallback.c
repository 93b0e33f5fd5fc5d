/* Operations made of the first release's requests, for a server that does not
 * know PERFORM.  Those requests cannot make a unit, take a sequence from the
 * caller, or tell where a message was stored. */
#include <errno.h>
#include <inttypes.h>

#include "base/lines.h"
#include "client/remote_consume.h"
#include "client/remote_perform.h"
#include "log/error_codes.h"
#include "wire/operations.h"

int
mq_remote_unsupported(const struct mq_remote *r, const char *what,
    struct mq_error *e)
{
	mq_error_set(e, EX_CONFIG, ENOTSUP,
	    "%s: the server is too old to %s; upgrade it", r->options.store,
	    what);
	return -1;
}

/* The server stores the messages before one that it refuses, so their sizes are
 * checked here. */
static int
check_sizes(struct mq_producer *p, const struct mq_op_append *append,
    struct mq_error *e)
{
	static const struct mq_message too_long = { .body.size = SIZE_MAX };
	const size_t max = mq_producer_status(p)->max_message;

	if (append->lines.data != NULL)
		return mq_lines_within(append->lines, append->delimiter, max)
			    .size == append->lines.size ?
		    0 :
		    mq_message_check(&too_long, max, e);
	for (size_t i = 0; i < append->count; i++)
		if (mq_message_check(&append->messages[i], max, e) == -1)
			return -1;
	return 0;
}

static int
produce_all(struct mq_producer *p, const struct mq_op_append *append,
    struct mq_error *e)
{
	if (check_sizes(p, append, e) == -1)
		return -1;
	if (append->lines.data != NULL &&
	    mq_produce_lines(p, append->lines, append->delimiter,
		append->messages, e) == -1)
		return -1;
	for (size_t i = 0; append->lines.data == NULL && i < append->count; i++)
		if (mq_produce(p, &append->messages[i], e) == -1)
			return -1;
	return mq_producer_seal(p, e);
}

static int
need_topic(struct mq *mq, const char *topic, struct mq_error *e)
{
	struct mq_settings settings;

	if (mq_topic_settings(mq, topic, &settings, e) == 0)
		return 0;
	if (e->status == EX_NOINPUT)
		e->code = MQ_MISPLACED;
	return -1;
}

static int
append_messages(struct mq *mq, struct mq_op *op, struct mq_error *e)
{
	struct mq_op_append *const append = &op->append;
	struct mq_buf dropped = { 0 };
	const struct mq_producer_options options = { append->topic,
		append->has_queue ? append->queue : MQ_ANY_QUEUE, op->flush,
		append->compress, append->results != NULL, append->delay_us,
		append->at_us, append->transaction, .replicas = op->replicas,
		.dropped = &dropped,
		.has_keyless_queue = append->has_keyless_queue,
		.keyless_queue = append->keyless_queue };
	const struct mq_producer_status *status;
	const struct mq_id *ids;
	struct mq_producer *p;
	size_t count;
	int rc;

	if ((append->must_exist && need_topic(mq, append->topic, e) == -1) ||
	    mq_producer_open(mq, &options, &p, e) == -1)
		return -1;
	rc = produce_all(p, append, e);
	status = mq_producer_status(p);
	op->in_doubt = rc == -1 && status->acknowledged + status->uncertain > 0;
	append->duplicates = (size_t)status->duplicates;
	count = mq_producer_take_ids(p, &ids);
	for (size_t i = 0; rc == 0 && append->results != NULL && i < count; i++)
		append->results[i] = (struct mq_appended){ ids[i], MQ_NO_OFFSET,
			.duplicate = MQ_BUF_ITEMS(&dropped, bool)[i] };
	mq_producer_close(p);
	mq_buf_free(&dropped);
	return rc;
}

static int
open_queue(struct mq *mq, const struct mq_queue_offsets *q, enum mq_start start,
    struct mq_consumer **c, struct mq_error *e)
{
	const struct mq_consumer_options options = { &q->topic, 1, q->queue,
		.start = start,
		.count =
		    start == MQ_START_OFFSET ? mq_min(q->offset, INT64_MAX) : 0,
		.since_us = start == MQ_START_TIME ? q->since_us : 0,
		.until_us = MQ_NEVER, .cancel_fd = -1 };

	if (q->queue >= MQ_QUEUES_MAX)
		return 0;
	if (mq_consumer_open(mq, &options, c, e) == 0)
		return 1;
	return e->status == EX_NOINPUT || e->status == EX_USAGE ? 0 : -1;
}

/* Find where a consumer would start in a queue.  Returns 1, or 0 if there is no
 * such queue. */
static int
find_start(struct mq *mq, struct mq_queue_offsets *q, enum mq_start start,
    uint64_t *offset, struct mq_error *e)
{
	struct mq_consumer *c;
	const int rc = open_queue(mq, q, start, &c, e);

	*offset = q->generation = 0;
	if (rc != 1)
		return rc;
	if (mq_remote_consumer_of(c)->readers.size > 0) {
		const struct mq_resume_position *const place =
		    &mq_remote_reader(mq_remote_consumer_of(c), 0)->place;

		q->generation = place->queue.generation;
		*offset = place->offset;
	}
	mq_consumer_close(c);
	return q->generation != 0;
}

static int
find_ends(struct mq *mq, struct mq_queue_offsets *q, struct mq_error *e)
{
	const int rc = find_start(mq, q, MQ_START_OLDEST, &q->first, e);

	q->next = 0;
	return rc == 1 ? find_start(mq, q, MQ_START_LAST, &q->next, e) : rc;
}

/* Move a cursor to q->offset or, in a dry run, set q->offset to the cursor. */
static int
seek(struct mq *mq, const char *group, struct mq_queue_offsets *q, bool dry_run,
    struct mq_error *e)
{
	const struct mq_seek_options options = { group, q->topic, q->queue,
		dry_run ? MQ_SEEK_LATEST : MQ_SEEK_OFFSET,
		dry_run ? 0 : q->offset, .dry_run = dry_run };
	struct mq_buf moves = { 0 };
	const int rc = mq_group_seek(mq, &options, &moves, e);

	if (rc == 0 && dry_run && moves.size > 0)
		q->offset = MQ_BUF_ITEMS(&moves, struct mq_cursor_move)->from;
	mq_buf_free(&moves);
	return rc;
}

static int
find_offsets(struct mq *mq, const struct mq_op_queues *all, struct mq_error *e)
{
	for (size_t i = 0; i < all->count; i++) {
		struct mq_queue_offsets *const q = &all->queues[i];
		int rc = find_ends(mq, q, e);

		q->offset = all->group != NULL ? MQ_NO_CURSOR : 0;
		if (rc == 1)
			rc = all->group != NULL ?
			    seek(mq, all->group, q, true, e) :
			    find_start(mq, q, MQ_START_TIME, &q->offset, e);
		if (rc == -1)
			return -1;
	}
	return 0;
}

/* Each cursor takes a request of its own, so all are checked beforehand. */
static int
check_cursor(struct mq *mq, struct mq_queue_offsets q, struct mq_error *e)
{
	int found;

	if (q.offset == MQ_NO_CURSOR)
		return mq_remote_unsupported(mq_remote_of(mq),
		    "remove a cursor", e);
	if ((found = find_ends(mq, &q, e)) == 0)
		return mq_refuse(e, EX_NOINPUT,
		    "topic %s: no such topic, or no queue %" PRIu32, q.topic,
		    q.queue);
	if (found == 1 && q.offset > q.next)
		return mq_refuse(e, EX_DATAERR,
		    "topic %s, queue %" PRIu32 ": offset %" PRIu64
		    " is past the end",
		    q.topic, q.queue, q.offset);
	return found;
}

static int
set_cursors(struct mq *mq, struct mq_op *op, struct mq_error *e)
{
	const struct mq_op_queues *const all = &op->queues;

	for (size_t i = 0; i < all->count; i++)
		if (check_cursor(mq, all->queues[i], e) == -1)
			return -1;
	for (size_t i = 0; i < all->count; i++) {
		struct mq_queue_offsets q = all->queues[i];
		const int found = find_ends(mq, &q, e);

		/* SEEK refuses an offset whose message has expired. */
		q.offset = mq_max(q.offset, q.first);
		if (found == -1 || seek(mq, all->group, &q, false, e) == -1) {
			op->in_doubt = i > 0 || e->code == MQ_CONNECTION_LOST;
			return -1;
		}
	}
	return 0;
}

/* Encode the queue's messages until out has reached limit.  Returns their
 * number. */
static int
read_queue(struct mq *mq, struct mq_queue_offsets *q, struct mq_codec *out,
    size_t limit, struct mq_error *e)
{
	struct mq_consumer *c = NULL;
	struct mq_message message;
	struct mq_batch batch;
	int count = 0, rc = open_queue(mq, q, MQ_START_OFFSET, &c, e);

	while (rc == 1 && out->out->size < limit &&
	    (rc = mq_fetch(c, &batch, e)) == 1) {
		while (out->out->size < limit &&
		    (rc = mq_next(c, &message, e)) == 1) {
			mq_code_message(out, &message, NULL);
			q->offset = message.offset + 1;
			count++;
		}
		if (rc == 0) {
			q->offset = batch.next_offset;
			rc = 1;
		}
	}
	mq_consumer_close(c);
	return rc == -1 ? -1 : count;
}

static int
read_queues(struct mq *mq, struct mq_op *op, struct mq_error *e)
{
	const struct mq_op_queues *const all = &op->queues;
	const size_t total = all->max_bytes != 0 ? all->max_bytes : MQ_MIB;
	struct mq_buf messages = { 0 };
	struct mq_codec out = mq_encoder(&messages), in;
	struct mq_buf advanced = { 0 }; /* a failure must not skip messages */
	size_t count = 0;
	int rc;

	mq_buf_add(&advanced, all->queues, all->count * sizeof(*all->queues));
	rc = mq_buf_check(&advanced, e);
	for (size_t i = 0; rc != -1 && i < all->count; i++) {
		struct mq_queue_offsets *const q = &MQ_BUF_ITEMS(&advanced,
		    struct mq_queue_offsets)[i];
		const size_t limit = q->max_bytes == 0 || q->max_bytes > total ?
		    total :
		    (size_t)mq_min(total, messages.size + q->max_bytes);

		if ((rc = find_ends(mq, q, e)) == 1 && q->offset < q->next &&
		    messages.size < total &&
		    (rc = read_queue(mq, q, &out, limit, e)) > 0)
			count += (size_t)rc;
	}
	in = mq_decoder_of(mq_buf_bytes(&messages));
	if (rc != -1 && (rc = mq_buf_check(&messages, e)) == 0)
		rc = mq_op_keep_messages(op, count, &in, e);
	if (rc == 0 && advanced.size > 0)
		memcpy(all->queues, advanced.data, advanced.size);
	mq_buf_free(&advanced);
	mq_buf_free(&messages);
	return rc;
}

int
mq_remote_fall_back(struct mq_remote *r, struct mq_op *op, struct mq_error *e)
{
	struct mq *const mq = (struct mq *)(void *)r;
	const uint64_t connection = r->connection;
	int rc;

	if (op->with != NULL)
		return mq_remote_unsupported(r,
		    "store several writes as one unit", e);
	switch (op->type) {
	case MQ_OP_APPEND:
		return mq_append_has_sequence(&op->append) ?
		    mq_remote_unsupported(r, "check a producer's sequence", e) :
		    append_messages(mq, op, e);
	case MQ_OP_SET_CURSORS:
		return set_cursors(mq, op, e);
	case MQ_OP_READ:
		return read_queues(mq, op, e);
	case MQ_OP_OFFSETS:
		return find_offsets(mq, &op->queues, e);
	case MQ_OP_ACK:
		rc = mq_remote_acknowledge(mq, op->ack.outcomes, op->ack.count,
		    op->flush, e);
		break;
	case MQ_OP_DECIDE:
		rc = mq_remote_txn_decide(mq, op->decide.transaction,
		    op->decide.commit, e);
		break;
	default:
		return mq_remote_flush(mq, e);
	}
	/* These replies do not tell a refusal from a failure after the write,
	 * except by their status. */
	op->in_doubt = rc == -1 &&
	    (r->connection != connection || e->status == EX_IOERR ||
		e->status == EX_TEMPFAIL);
	return rc;
}
