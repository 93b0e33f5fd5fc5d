/* Serving producers.  A request's bytes never go straight into the log.  They
 * are decoded into messages, which are stored as a local producer's are.
 *
 * An ordinary batch is stored by an operation, together with other clients'
 * writes.  The producer is then only a record of the options and the counts.
 * Everything else is done by the producer itself, in a task: transactions,
 * spooling for a step, a batch that is partly stored, and one that the
 * operation refused, because the topic has changed or because only a part may
 * be acceptable. */
#include <errno.h>
#include <inttypes.h>

#include "base/checksum.h"
#include "base/lines.h"
#include "broker/produce/producer.h"
#include "server/native/session_internal.h"

/* Attributes that lines share are copied into each queue's frame.  This limits
 * the total of those copies. */
#define COPIES_MAX (64 * MQ_MIB)

/* The most separate messages, or ids, for an operation.  It needs them in
 * arrays, which take far more memory than the producer does. */
#define ARRAY_MAX 16384

/* A batch that takes this much memory beyond its packet waits until there is
 * some. */
#define LARGE_EXPANSION (64 * MQ_KIB)

/* Send the producer's status and ids, even if the request failed, so that the
 * client knows what is stored.  Returns rc, or -1 if the sending fails. */
static int
send_status(struct mq_session *s, struct mq_producer *p, int rc,
    struct mq_error *e)
{
	struct mq_producer_status status = p->status;
	struct mq_codec out = mq_encoder(&s->reply);
	const struct mq_id *ids;
	const size_t count = mq_producer_take_ids(p, &ids);
	struct mq_error later;

	mq_code_status(&out, &status);
	mq_ids_encode(ids, count, &s->reply);
	if (mq_session_result(s, &later) == 0)
		return rc;
	*e = later;
	return -1;
}

int
mq_serve_producer(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_handle *const handle = mq_handle_decode(s, c, MQ_FREE_HANDLE,
	    e);
	struct mq_producer_options options = { 0 };
	struct mq_producer_identity naming = { 0 };

	if (handle == NULL)
		return -1;
	if (s->call.type == MQ_REPLICATED)
		options.replicas = (uint32_t)mq_code_up_to(c, 0,
		    MQ_REPLICAS_MAX);
	mq_code_naming(c, &naming);
	mq_code_producer(c, &options);
	if (mq_session_authorize(s, c, true, MQ_WRITE, MQ_OF_TOPIC,
		options.topic, e) == -1 ||
	    (options.transaction != NULL &&
		mq_session_need(s, MQ_WRITE, MQ_OF_TRANSACTION,
		    options.transaction, e) == -1) ||
	    mq_producer_resume(s->mq, &options, &naming, &handle->producer,
		e) == -1)
		return -1;
	return send_status(s, handle->producer, 0, e);
}

/* Does the batch hold exactly its count of valid messages?  This is checked
 * before any is stored, so that a bad request stores nothing. */
static bool
is_valid_batch(struct mq_unpacker u)
{
	struct mq_message message;
	struct mq_error ignored;
	int rc;

	if (mq_message_check_text(&u.shared, &ignored) == -1)
		return false;
	if (u.delimiter != -1)
		return mq_lines_count(u.rest.rest, (uint8_t)u.delimiter) ==
		    u.head.count &&
		    u.rest.rest.data[u.rest.rest.size - 1] == u.delimiter;
	while ((rc = mq_unpack_next(&u, &message, &ignored)) == 1)
		if (mq_message_check_text(&message, &ignored) == -1)
			return false;
	return rc == 0;
}

static int
unpack(struct mq_session *s, struct mq_error *e)
{
	const struct mq_append *const append = &s->call.append;
	const struct mq_bytes body = s->call.fields.in.rest;
	struct mq_unpacker *const u = &s->unpacker;

	if (mq_checksum(0, body) != append->checksum)
		return mq_session_reject(s, "a batch fails its checksum", e);
	u->head = (struct mq_batch_head){ .count = (uint32_t)append->count,
		.options = append->options,
		.plain_size = append->plain_size };
	u->frame = (struct mq_frame){ .body = body };
	if (mq_unpack_body(u, e) == -1)
		return mq_session_reject(s, "a batch is malformed", e);
	/* Separate messages may not share attributes, since each would get a
	 * copy of them, however large. */
	if ((append->options & MQ_BATCH_SHARED) &&
	    (u->delimiter == -1 || u->shared.unique.data != NULL))
		return mq_session_reject(s,
		    "only lines may share attributes, and not a unique id", e);
	return 0;
}

static size_t
copies_size(const struct mq_producer *p, const struct mq_unpacker *u)
{
	const struct mq_message *const shared = &u->shared;
	const bool spreads = p->options.queue == MQ_ANY_QUEUE &&
	    shared->key.data == NULL;

	return (shared->key.size + shared->tag.size + shared->headers.size) *
	    (spreads ? (size_t)mq_min(u->head.count, p->status.queues) : 1);
}

/* Store the batch's messages, except those that were stored on an earlier
 * connection. */
static int
store_rest(struct mq_producer *p, const struct mq_append *append,
    struct mq_unpacker u, struct mq_error *e)
{
	const uint64_t stored = p->status.acknowledged + p->status.pending;
	struct mq_message message;
	struct mq_bytes lines;
	int rc;

	if (append->first > stored)
		return mq_refuse(e, EX_IOERR,
		    "a batch follows message %" PRIu64
		    " of its producer, but only %" PRIu64 " are stored",
		    append->first, stored);
	if (append->first + append->count <= stored)
		return 0;
	if (mq_unpack_skip(&u, stored - append->first, &lines, e) == -1)
		return -1;
	if (lines.data != NULL)
		return mq_produce_lines(p, lines, (uint8_t)u.delimiter,
		    &u.shared, e);
	while ((rc = mq_unpack_next(&u, &message, e)) == 1)
		if (mq_produce(p, &message, e) == -1)
			return -1;
	return rc == -1 ? -1 : mq_producer_send(p, e);
}

/* In a task: the call's producer, on the session's handle. */
static struct mq_producer *
producer_of(const struct mq_session *s, const struct mq_handle *handle)
{
	mq_producer_move(handle->producer, s->mq);
	return handle->producer;
}

static int
append_blocking(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_producer *const p = producer_of(s, s->call.handle);
	int rc;

	(void)c;
	if (unpack(s, e) == -1)
		return -1;
	if (!is_valid_batch(s->unpacker))
		return mq_session_reject(s, "a batch is malformed", e);
	if (copies_size(p, &s->unpacker) > COPIES_MAX)
		return send_status(s, p,
		    mq_refuse(e, EX_DATAERR,
			"the lines' attributes are too large to copy to so many queues; give a key or a queue"),
		    e);
	do
		rc = store_rest(p, &s->call.append, s->unpacker, e);
	while (rc == -1 && e->code == MQ_PRODUCER_FENCED &&
	    mq_idempotent_load(p, e) == 0);
	return send_status(s, p, rc, e);
}

static int
append_in_task(struct mq_session *s)
{
	return mq_blocking_run(s, append_blocking, MQ_WRITING_TASK, NULL);
}

/* The core checks the user's limit on stored bytes only for an operation.  So
 * before the producer stores anything itself, submit one that does nothing. */
static int
check_storage_quota(struct mq_session *s, uint64_t bytes, mq_step_fn *next,
    struct mq_error *e)
{
	const struct mq_user *const user = mq_connection_user(s->connection);

	if (bytes == 0 || user == NULL ||
	    mq_user_limits(user).stored_bytes == 0)
		return next(s, 0, e);
	s->request.op = (struct mq_op){ .type = MQ_OP_FLUSH };
	s->request.stores_later = bytes;
	return mq_session_submit(s, next);
}

static int
append_within_quota(struct mq_session *s, int rc, struct mq_error *e)
{
	return rc == -1 ? send_status(s, s->call.handle->producer, -1, e) :
			  append_in_task(s);
}

/* An atomic producer's batches are counted at its step. */
static int
append_without_operation(struct mq_session *s, struct mq_error *e)
{
	return check_storage_quota(s,
	    s->call.handle->producer->options.atomic ?
		0 :
		mq_max(s->call.append.plain_size, s->call.fields.in.rest.size),
	    append_within_quota, e);
}

/* Whether the producer itself may do better with a batch than the operation,
 * which has stored none of it. */
static bool
needs_producer(const struct mq_error *failure)
{
	return failure->status == EX_DATAERR || failure->status == EX_USAGE ||
	    failure->code == EAGAIN || /* see mq_dedupe_refuse */
	    failure->code == MQ_OUT_OF_SEQUENCE ||
	    failure->code == MQ_PRODUCER_FENCED ||
	    failure->code == MQ_MISPLACED;
}

static int
appended(struct mq_session *s, int rc, struct mq_error *e)
{
	const struct mq_op *const op = &s->request.op;
	struct mq_producer *const p = s->call.handle->producer;

	if (rc == -1 && !op->in_doubt && needs_producer(e))
		return append_in_task(s);
	if (rc == -1) {
		p->status.uncertain += op->in_doubt ? op->append.count : 0;
		return send_status(s, p, -1, e);
	}
	p->status.acknowledged += op->append.count;
	p->status.duplicates += op->append.duplicates;
	for (size_t i = 0; p->options.keep_ids && i < op->append.count; i++)
		mq_buf_add(&p->ids, &op->append.results[i].id,
		    sizeof(struct mq_id));
	return mq_unflushed_note(s, &op->internal.unflushed,
	    send_status(s, p, 0, e));
}

/* Decode the batch into the operation.  Returns false if it is malformed. */
static bool
list_messages(struct mq_session *s, struct mq_op_append *append)
{
	struct mq_unpacker *const u = &s->unpacker;
	struct mq_message *const messages = MQ_BUF_ITEMS(&s->items,
	    struct mq_message);
	struct mq_error ignored; /* the task finds it again */

	if (u->delimiter != -1) {
		append->messages = &u->shared;
		append->lines = u->rest.rest;
		append->delimiter = (uint8_t)u->delimiter;
		return append->lines.data != NULL;
	}
	append->messages = messages;
	for (size_t i = 0; i < append->count; i++)
		if (mq_unpack_next(u, &messages[i], &ignored) != 1)
			return false;
	return !mq_decoder_more(&u->rest);
}

static size_t
separate_messages(const struct mq_append *append)
{
	return append->options & (MQ_BATCH_NEWLINES | MQ_BATCH_NULS) ?
	    0 :
	    (size_t)append->count;
}

static int
submit_append(struct mq_session *s, struct mq_error *e)
{
	const struct mq_append *const append = &s->call.append;
	struct mq_producer *const p = s->call.handle->producer;
	const struct mq_producer_options *const o = &p->options;
	const size_t count = (size_t)append->count;
	const size_t array = separate_messages(append) *
	    sizeof(struct mq_message);
	const size_t results = o->keep_ids ?
	    count * sizeof(struct mq_appended) :
	    0;
	struct mq_op *const op = &s->request.op;

	if (unpack(s, e) == -1)
		return -1;
	/* Reserve the memory for the ids first, so that nothing can fail once
	 * the messages are stored. */
	mq_buf_clear(&s->items);
	if ((array + results > 0 &&
		mq_buf_room(&s->items, array + results) == NULL) ||
	    (o->keep_ids &&
		mq_buf_room(&p->ids, count * sizeof(struct mq_id)) == NULL))
		return send_status(s, p, mq_fail(e, ENOMEM, "store a batch"),
		    e);
	*op = (struct mq_op){ MQ_OP_APPEND,
		.append = { .topic = o->topic,
		    .count = count,
		    .has_queue = o->queue != MQ_ANY_QUEUE,
		    .queue = o->queue,
		    .has_keyless_queue = o->has_keyless_queue,
		    .keyless_queue = o->keyless_queue,
		    .compress = o->compress,
		    .must_exist = true,
		    .expected = &p->topic,
		    .delay_us = o->delay_us,
		    .at_us = o->at_us,
		    .sequence = { p->name, .number = append->first,
			.counts_only = true } },
		.flush = o->flush, .replicas = o->replicas,
		.channel = &s->channel };
	if (o->keep_ids)
		op->append.results = (void *)(s->items.data + array);
	if (!list_messages(s, &op->append) ||
	    copies_size(p, &s->unpacker) > LARGE_EXPANSION)
		return append_without_operation(s, e);
	return mq_session_submit(s, appended);
}

static int
store_batch(struct mq_session *s, int rc, struct mq_error *e)
{
	static const struct mq_id nameless;
	const struct mq_append *const append = &s->call.append;
	struct mq_producer *const p = s->call.handle->producer;
	const size_t expansion = (size_t)append->plain_size +
	    separate_messages(append) * sizeof(struct mq_message) +
	    (p->options.keep_ids ?
		    (size_t)append->count * sizeof(struct mq_appended) :
		    0);

	if (rc == 0 && (p->options.atomic || expansion > LARGE_EXPANSION))
		rc = mq_handles_await_memory(s, expansion, store_batch, e);
	if (rc != 0)
		return rc == -1 ? send_status(s, p, -1, e) : rc;
	if (p->options.atomic || p->options.transaction != NULL ||
	    (p->placed && p->topic.settings.placement.version == 0) ||
	    append->first != p->status.acknowledged ||
	    append->plain_size > MQ_REQUEST_MAX ||
	    separate_messages(append) > ARRAY_MAX ||
	    (p->options.keep_ids && append->count > ARRAY_MAX) ||
	    memcmp(&p->name, &nameless, sizeof(nameless)) == 0)
		return append_without_operation(s, e);
	return submit_append(s, e);
}

int
mq_serve_append(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_append *const append = &s->call.append;

	if ((s->call.handle = mq_handle_decode(s, c, MQ_PRODUCER_HANDLE, e)) ==
	    NULL)
		return -1;
	mq_code_append(c, append);
	if (mq_session_check(s, c, e) == -1)
		return -1;
	if (append->plain_size > mq_handles_limit(s))
		return mq_session_reject(s, "a batch expands past the limit",
		    e);
	if ((append->options & MQ_BATCH_ZSTD) &&
	    append->plain_size > c->in.rest.size)
		s->received += append->plain_size - c->in.rest.size;
	return store_batch(s,
	    mq_unflushed_check(s, e) == -1 ? -1 :
					     mq_session_check_channel(s, e),
	    e);
}

int
mq_serve_forget_producer(struct mq_session *s, struct mq_codec *c,
    struct mq_error *e)
{
	(void)c;
	(void)e;
	mq_idempotent_forget(producer_of(s, s->call.handle));
	return 0;
}

int
mq_serve_status(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const struct mq_handle *const handle = mq_handle_decode(s, c,
	    MQ_PRODUCER_HANDLE, e);

	if (handle == NULL)
		return -1;
	return send_status(s, handle->producer,
	    mq_producer_refresh(producer_of(s, handle), e), e);
}

/* Check that all the messages the client has sent are stored.  A client that
 * pipelines may not know yet that an append failed. */
static int
check_total(struct mq_session *s, struct mq_codec *c,
    const struct mq_producer *p, struct mq_error *e)
{
	const uint64_t total = mq_code_u64(c, 0);
	const uint64_t stored = p->status.acknowledged + p->status.pending;

	if (mq_session_check(s, c, e) == -1)
		return -1;
	if (total != stored)
		return mq_refuse(e, EX_IOERR,
		    "the producer has sent %" PRIu64 " messages, but %" PRIu64
		    " are stored",
		    total, stored);
	return 0;
}

int
mq_serve_seal(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const struct mq_handle *const handle = mq_handle_decode(s, c,
	    MQ_PRODUCER_HANDLE, e);

	if (handle == NULL || check_total(s, c, handle->producer, e) == -1 ||
	    mq_unflushed_check(s, e) == -1)
		return -1;
	return send_status(s, handle->producer,
	    mq_producer_seal(producer_of(s, handle), e), e);
}

static int
stepped(struct mq_session *s, int rc, struct mq_error *e)
{
	const struct mq_op *const op = &s->request.op;
	struct mq_producer *const p = s->call.producer;

	/* The producer counts its messages once they are written, and the
	 * operation may fail after that, or before it has reached them. */
	if (rc == -1) {
		p->status.uncertain += p->status.acknowledged -
		    s->call.acknowledged;
		p->status.acknowledged = s->call.acknowledged;
		p->status.pending = 0;
		mq_spool_free(&p->spool);
	}
	mq_serve_notices(s, s->call.handle);
	return mq_unflushed_note(s, &op->internal.unflushed,
	    send_status(s, p, rc, e));
}

static int
submit_step(struct mq_session *s, int rc, struct mq_error *e)
{
	if (rc == -1)
		return stepped(s, -1, e);
	mq_serve_consumer_op(s, MQ_OP_COMMIT)->consume.producer =
	    s->call.producer;
	return mq_session_submit(s, stepped);
}

int
mq_serve_step(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const struct mq_handle *const handle = mq_handle_decode(s, c,
	    MQ_PRODUCER_HANDLE, e);
	struct mq_producer *const p = handle == NULL ? NULL : handle->producer;

	if (p == NULL || check_total(s, c, p, e) == -1 ||
	    (s->call.handle = mq_handle_decode(s, c, MQ_CONSUMER_HANDLE, e)) ==
		NULL)
		return -1;
	if (!p->options.atomic)
		return mq_session_reject(s, "a step needs an atomic producer",
		    e);
	if (mq_unflushed_check(s, e) == -1 ||
	    mq_serve_done(s, c, s->call.handle->consumer, e) == -1)
		return -1;
	s->call.acknowledged = p->status.acknowledged;
	s->call.producer = p;
	return check_storage_quota(s, p->spool.filed + p->spool.recent.size,
	    submit_step, e);
}
