/* Serving producers.  A request's bytes never go straight into the log.  They
 * are decoded into messages, which are stored as a local producer's are. */
#include <inttypes.h>

#include "base/checksum.h"
#include "base/lines.h"
#include "base/text.h"
#include "broker/produce/producer.h"
#include "server/native/session_internal.h"

/* Attributes that lines share are copied into each queue's frame.  This limits
 * the total of those copies. */
#define COPIES_MAX (64 * MQ_MIB)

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
	if (s->request.type == MQ_REPLICATED)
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

static bool
is_text(struct mq_bytes bytes)
{
	return bytes.size == 0 || mq_is_utf8(bytes);
}

/* Check what readers rely on: tags, unique ids and headers are UTF-8.  A
 * header's name also has no NUL, which would make an envelope that cannot be
 * parsed. */
static bool
is_well_formed(const struct mq_message *message)
{
	struct mq_bytes headers = message->headers, name, value;

	while (headers.size > 0)
		if (!mq_header_next(&headers, &name, &value) ||
		    !is_text(name) || !is_text(value) ||
		    memchr(name.data, '\0', name.size) != NULL)
			return false;
	return is_text(message->tag) && is_text(message->unique);
}

/* Does the batch hold exactly its count of valid messages?  This is checked
 * before any is stored, so that a bad request stores nothing. */
static bool
is_valid_batch(struct mq_unpacker u)
{
	struct mq_message message;
	struct mq_error ignored;
	int rc;

	if (!is_well_formed(&u.shared))
		return false;
	if (u.delimiter != -1)
		return mq_lines_count(u.rest.rest, (uint8_t)u.delimiter) ==
		    u.head.count &&
		    u.rest.rest.data[u.rest.rest.size - 1] == u.delimiter;
	while ((rc = mq_unpack_next(&u, &message, &ignored)) == 1)
		if (!is_well_formed(&message))
			return false;
	return rc == 0;
}

static int
unpack(struct mq_session *s, const struct mq_append *append,
    struct mq_bytes body, struct mq_error *e)
{
	struct mq_unpacker *const u = &s->unpacker;

	if (mq_checksum(0, body) != append->checksum)
		return mq_session_reject(s, "a batch fails its checksum", e);
	if (append->plain_size > mq_handles_limit(s))
		return mq_session_reject(s, "a batch expands past the limit",
		    e);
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
	if (!is_valid_batch(*u))
		return mq_session_reject(s, "a batch is malformed", e);
	if ((append->options & MQ_BATCH_ZSTD) && append->plain_size > body.size)
		s->expanded += append->plain_size - body.size;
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

int
mq_serve_append(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_handle *const handle = mq_handle_decode(s, c,
	    MQ_PRODUCER_HANDLE, e);
	struct mq_append append = { 0 };
	int rc;

	if (handle == NULL)
		return -1;
	mq_code_append(c, &append);
	if (mq_session_check(s, c, e) == -1 ||
	    unpack(s, &append, c->in.rest, e) == -1)
		return -1;
	if (copies_size(handle->producer, &s->unpacker) > COPIES_MAX)
		return send_status(s, handle->producer,
		    mq_refuse(e, EX_DATAERR,
			"the lines' attributes are too large to copy to so many queues; give a key or a queue"),
		    e);
	if (mq_handles_need_room(s, handle, e) == -1)
		return send_status(s, handle->producer, -1, e);
	mq_handle_count_memory(handle,
	    s->unpacker.rest.rest.size +
		(size_t)append.count * sizeof(struct mq_staged) +
		copies_size(handle->producer, &s->unpacker));
	do
		rc = store_rest(handle->producer, &append, s->unpacker, e);
	while (rc == -1 && e->code == MQ_PRODUCER_FENCED &&
	    mq_idempotent_load(handle->producer, e) == 0);
	return send_status(s, handle->producer, rc, e);
}

int
mq_serve_status(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const struct mq_handle *const handle = mq_handle_decode(s, c,
	    MQ_PRODUCER_HANDLE, e);

	if (handle == NULL)
		return -1;
	return send_status(s, handle->producer,
	    mq_producer_refresh(handle->producer, e), e);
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

	if (handle == NULL || check_total(s, c, handle->producer, e) == -1)
		return -1;
	return send_status(s, handle->producer,
	    mq_producer_seal(handle->producer, e), e);
}

int
mq_serve_step(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const struct mq_handle *handle = mq_handle_decode(s, c,
	    MQ_PRODUCER_HANDLE, e);
	struct mq_producer *const p = handle == NULL ? NULL : handle->producer;

	if (p == NULL || check_total(s, c, p, e) == -1 ||
	    (handle = mq_handle_decode(s, c, MQ_CONSUMER_HANDLE, e)) == NULL)
		return -1;
	if (!p->options.atomic)
		return mq_session_reject(s, "a step needs an atomic producer",
		    e);
	if (mq_serve_done(s, c, handle->consumer, e) == -1)
		return -1;
	return send_status(s, p, mq_producer_commit(p, handle->consumer, e), e);
}
