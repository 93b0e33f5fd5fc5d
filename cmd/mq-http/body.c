/*
 * Reading a request's body.  What arrives gathers in an inbox of bounded size
 * while the route works on the piece before.
 */
#include "client.h"

/* Each byte of a body adds this much to the time allowed for the rest, which
 * sets a minimum rate of 1 KiB a second. */
#define EARNED_US_PER_BYTE (MQ_SECOND / 1024)

/* A compressed body is decoded in pieces of this size.  A body that fits in one
 * piece has its checksum verified before any of it is used. */
#define DECODED_BYTES MQ_MIB

/* A generous bound on the compressed size of incompressible data. */
#define COMPRESSED_MAX(size) ((size) + (size) / 8 + SMALL_BODY_BYTES)

static step_fn take_input, decode_more;

/* A request may exceed --max-buffered if no other holds memory.  Otherwise the
 * largest messages could never be published. */
int
body_reserve(struct exchange *x, uint64_t bytes, struct mq_error *e)
{
	struct http_server *const s = client_of(x)->server;
	struct upload *const u = &x->upload;
	const uint64_t others = s->buffered - u->buffered;
	char limit[MQ_UNITS_TEXT_SIZE];

	u->reserved = bytes;
	if (u->decoder != NULL)
		bytes += decoder_bytes(u->decoder) + u->decoded.size;
	if (bytes > SMALL_BODY_BYTES && bytes > u->buffered && others > 0 &&
	    others + bytes > s->max_buffered) {
		mq_size_format(s->max_buffered, limit);
		return mq_refuse(e, EX_TEMPFAIL,
		    "too many large bodies are under way: --max-buffered is %s",
		    limit);
	}
	if (exchange_try_hold(x, FOR_BODY, (size_t)mq_min(bytes, SIZE_MAX / 2),
		e) == -1)
		return -1;
	u->buffered = bytes > SMALL_BODY_BYTES ? bytes : 0;
	s->buffered = others + u->buffered;
	return 0;
}

void
body_release(struct exchange *x, size_t kept)
{
	struct upload *const u = &x->upload;

	if (u->buffered > 0)
		client_of(x)->server->buffered -= u->buffered;
	u->buffered = 0;
	decoder_free(u->decoder);
	u->decoder = NULL;
	(void)recycled(&u->inbox, kept);
	(void)recycled(&u->taken, kept);
	(void)recycled(&u->decoded, 0);
	(void)recycled(&u->whole, 0);
}

void
body_restart_timeout(struct exchange *x)
{
	x->upload.allowance_us = client_of(x)->server->client_timeout_us;
}

/* A small body that is read whole is taken in one piece. */
static bool
has_input(const struct exchange *x)
{
	const struct upload *const u = &x->upload;

	return u->ended || x->length == 0 || u->inbox.failed ||
	    (u->inbox.size > 0 &&
		(u->then_whole == NULL || x->length > SMALL_BODY_BYTES));
}

void
body_add(struct exchange *x, struct mq_bytes bytes)
{
	struct upload *const u = &x->upload;
	struct mq_error e;

	mq_connection_progress(x->connection, bytes.size);
	if (exchange_try_hold(x, FOR_INBOX,
		u->inbox.size + bytes.size + u->taken.size, &e) == -1)
		u->inbox.failed = true;
	if (!u->inbox.failed)
		mq_buf_add_bytes(&u->inbox, bytes);
	if (u->waiting && has_input(x))
		exchange_resume(x, take_input, NULL);
}

void
body_end(struct exchange *x)
{
	x->upload.ended = true;
	if (x->upload.waiting)
		exchange_resume(x, take_input, NULL);
}

static uint64_t
sent_max(const struct exchange *x)
{
	const uint64_t max = x->upload.max;

	if (x->upload.then_whole == NULL)
		return UINT64_MAX;
	return x->coding == CODING_IDENTITY ? max : COMPRESSED_MAX(max);
}

/* The quota is charged for the decompressed size, since that is what is
 * stored. */
static int
pass_decoded(struct exchange *x, struct mq_error *e)
{
	struct upload *const u = &x->upload;

	x->body = mq_buf_bytes(&u->decoded);
	exchange_charge(x, x->body.size - mq_min(x->body.size, u->charged));
	u->charged = 0;
	return exchange_throttle(x, u->then, e);
}

/* A chunked body may be a live stream, so its output is passed on without
 * waiting for a full piece. */
static int
check_decoded(struct exchange *x, struct mq_error *e)
{
	struct upload *const u = &x->upload;

	if (body_reserve(x, u->reserved, e) == -1)
		return -1;
	u->decoder_has_more = u->decoded.size == DECODED_BYTES;
	if (u->decoder_has_more || u->received > sent_max(x) ||
	    (u->decoded.size > 0 && x->length == UNKNOWN_LENGTH))
		return pass_decoded(x, e);
	return take_input(x, e);
}

static int
decode(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	struct upload *const u = &x->upload;

	(void)mq;
	return decoder_run(u->decoder, &u->undecoded, &u->decoded,
	    DECODED_BYTES, e);
}

/* Input already received may take long to decode, so check for a stop between
 * pieces. */
static int
decode_more(struct exchange *x, struct mq_error *e)
{
	const struct upload *const u = &x->upload;

	if (mq_server_now(x->server) >= client_of(x)->server->stop_us)
		return refuse_stopping(e);
	if (u->undecoded.size > 0 || u->decoder_has_more)
		return exchange_task(x, MQ_TASK_NO_STORE, decode,
		    check_decoded);
	return decoder_finish(u->decoder, e) == -1 ? -1 : pass_decoded(x, e);
}

static int
await_input(struct exchange *x, struct mq_error *e)
{
	struct http_client *const c = client_of(x);
	struct upload *const u = &x->upload;

	if (u->allowance_us <= 0) {
		mq_error_set(e, EX_TEMPFAIL, 0, "the body comes too slowly");
		return exchange_fail(x, 408);
	}
	u->wanted = u->waiting = true;
	u->deadline_us = mq_server_now(x->server) + u->allowance_us;
	server_wake(c);
	return exchange_wait(x, mq_sooner(u->deadline_us, c->server->stop_us),
	    take_input);
}

/* Take what is in the inbox, once there is something or the body has ended. */
static int
take_input(struct exchange *x, struct mq_error *e)
{
	struct http_client *const c = client_of(x);
	struct upload *const u = &x->upload;
	const int64_t now_us = mq_server_now(x->server);
	const struct mq_buf spare = { u->taken.data,
		.capacity = u->taken.capacity };

	if (u->waiting)
		u->allowance_us = u->deadline_us - now_us;
	u->waiting = false;
	if (now_us >= c->server->stop_us && !u->ended)
		return refuse_stopping(e);
	if (!has_input(x))
		return await_input(x, e);
	if (u->inbox.failed)
		return mq_refuse(e, EX_TEMPFAIL,
		    "there is no memory for the body; see --max-memory");
	u->taken = u->inbox;
	u->inbox = spare;
	if (!u->ended)
		server_wake(c);
	x->body = u->undecoded = mq_buf_bytes(&u->taken);
	u->received += x->body.size;
	u->charged += x->body.size;
	u->allowance_us = mq_sooner(c->server->client_timeout_us,
	    u->allowance_us + (int64_t)x->body.size * EARNED_US_PER_BYTE);
	exchange_charge(x, x->body.size);
	return exchange_throttle(x, u->decoder != NULL ? decode_more : u->then,
	    e);
}

int
body_read(struct exchange *x, step_fn *then, struct mq_error *e)
{
	struct upload *const u = &x->upload;

	u->then = then;
	if (x->coding != CODING_IDENTITY && u->decoder == NULL &&
	    (u->decoder = decoder_new(x->coding, e)) == NULL)
		return -1;
	mq_buf_clear(&u->decoded);
	return u->decoder_has_more ? decode_more(x, e) : take_input(x, e);
}

static int
refuse_size(struct exchange *x, struct mq_error *e)
{
	char size[MQ_UNITS_TEXT_SIZE];

	if (x->upload.max == 0)
		return mq_refuse(e, EX_USAGE,
		    "this route takes no body; put its parameters in the query");
	mq_size_format(x->upload.max, size);
	mq_error_set(e, EX_DATAERR, 0, "the %sbody is larger than %s of %s",
	    x->coding == CODING_IDENTITY ? "" : "decompressed ",
	    x->upload.limit, size);
	return exchange_fail(x, 413);
}

static int
gather(struct exchange *x, struct mq_error *e)
{
	struct upload *const u = &x->upload;

	if (u->received > sent_max(x) || x->body.size > u->max - u->whole.size)
		return refuse_size(x, e);
	if (u->decoder == NULL && x->length <= SMALL_BODY_BYTES)
		return u->then_whole(x, e);
	if (x->body.size == 0) {
		x->body = mq_buf_bytes(&u->whole);
		return u->then_whole(x, e);
	}
	if (body_reserve(x, u->whole.size + x->body.size, e) == -1)
		return -1;
	mq_buf_add_bytes(&u->whole, x->body);
	return mq_buf_check(&u->whole, e) == -1 ? -1 : body_read(x, gather, e);
}

int
body_read_whole(struct exchange *x, size_t max, const char *limit,
    step_fn *then, struct mq_error *e)
{
	x->upload.max = max;
	x->upload.limit = limit;
	x->upload.then_whole = then;
	if (x->length > sent_max(x) && x->length != UNKNOWN_LENGTH)
		return refuse_size(x, e);
	return body_read(x, gather, e);
}
