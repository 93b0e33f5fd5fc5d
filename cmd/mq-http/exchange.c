/*
 * Reading a request and writing its reply from the connection's thread; see
 * exchange.h and client.h.
 */
#include <errno.h>
#include <strings.h>

#include "base/io.h"
#include "base/thread.h"
#include "client.h"

/* Each byte of a body adds this much to the time allowed for the rest, which
 * sets a minimum rate of 1 KiB a second. */
#define EARNED_US_PER_BYTE (MQ_SECOND / 1024)

/* A compressed body is decoded in pieces of this size.  A body that fits in one
 * piece has its checksum verified before any of it is used. */
#define DECODED_BYTES MQ_MIB

/* A generous bound on the compressed size of incompressible data. */
#define COMPRESSED_MAX(size) ((size) + (size) / 8 + SMALL_BODY_BYTES)

struct mq_bytes
exchange_parameter(const struct exchange *x, const char *wanted, size_t index)
{
	struct mq_bytes rest = mq_buf_bytes(&client_of(x)->request.parameters);
	struct mq_bytes name, value;

	while (mq_header_next(&rest, &name, &value))
		if (strcmp((const char *)name.data, wanted) == 0 &&
		    index-- == 0)
			return mq_bytes_at(value.data, value.size - 1);
	return mq_bytes_of(NULL);
}

const char *
exchange_header(const struct exchange *x, const char *wanted)
{
	struct mq_bytes rest = mq_buf_bytes(&client_of(x)->request.headers);
	const size_t size = strlen(wanted) + 1;
	struct mq_bytes name, value;

	while (mq_header_next(&rest, &name, &value))
		if (name.size == size &&
		    strcasecmp((const char *)name.data, wanted) == 0)
			return (const char *)value.data;
	return NULL;
}

/* Control characters, which could end the header, and non-ASCII bytes are
 * written as %XX. */
void
exchange_add_header(struct exchange *x, const char *name, const char *value)
{
	struct mq_buf *const headers = &client_of(x)->request.reply_headers;
	struct mq_buf text = { 0 };

	for (const uint8_t *at = (const uint8_t *)value; *at != '\0'; at++)
		if (*at < ' ' || *at > '~')
			mq_buf_printf(&text, "%%%02X", *at);
		else
			mq_buf_add(&text, at, 1);
	mq_buf_add(&text, "", 1);
	if (text.failed)
		headers->failed = true;
	else if (text.size > 1) /* libmicrohttpd refuses an empty value */
		mq_header_add(headers, mq_bytes_at(name, strlen(name) + 1),
		    mq_buf_bytes(&text));
	mq_buf_free(&text);
}

int
exchange_fail(struct exchange *x, unsigned int status)
{
	client_of(x)->request.status = status;
	return -1;
}

static int
refuse_gone(struct mq_error *e)
{
	return mq_refuse(e, EX_UNAVAILABLE, "the client has gone");
}

static int
refuse_stopping(struct mq_error *e)
{
	return mq_refuse(e, EX_UNAVAILABLE, "the gateway is stopping");
}

int
exchange_charge(struct exchange *x, uint64_t bytes, int64_t deadline_us,
    struct mq_error *e)
{
	struct pollfd cancel = { .fd = x->cancel_fd, .events = POLLIN };
	int64_t resume_us;

	if (x->login->quota == NULL)
		return 0;
	if (mq_quota_charge(x->login->quota, bytes, deadline_us, &resume_us,
		e) == -1)
		return exchange_fail(x, 429);
	if (resume_us > mq_clock_steady_us() &&
	    mq_poll(&cancel, 1, resume_us) != 0)
		return mq_refuse(e, EX_UNAVAILABLE, "stopped while over quota");
	return 0;
}

/* A request may exceed the limit if no other holds memory.  Otherwise the
 * largest messages could never be published. */
int
exchange_reserve(struct exchange *x, uint64_t bytes, struct mq_error *e)
{
	struct http_server *const s = client_of(x)->server;
	struct http_request *const r = &client_of(x)->request;
	char limit[MQ_UNITS_TEXT_SIZE];
	uint64_t others;
	bool fits;

	r->route_bytes = bytes;
	if (r->decoder != NULL)
		bytes += decoder_bytes(r->decoder) + r->decoded.size;
	if (bytes <= SMALL_BODY_BYTES && r->held == 0)
		return 0;
	(void)pthread_mutex_lock(&s->lock);
	others = s->buffered - r->held;
	fits = bytes <= r->held || others == 0 ||
	    others + bytes <= s->max_buffered;
	if (fits) {
		r->held = bytes;
		s->buffered = others + bytes;
	}
	(void)pthread_mutex_unlock(&s->lock);
	if (fits)
		return 0;
	mq_size_format(s->max_buffered, limit);
	return mq_refuse(e, EX_TEMPFAIL,
	    "too many large bodies are under way: --max-buffered is %s", limit);
}

/* Wait for the loop to put more of the body in the inbox.  Needs the lock. */
static int
await_piece(struct http_client *c, struct mq_error *e)
{
	struct http_server *const s = c->server;
	struct http_request *const r = &c->request;
	const int64_t deadline_us = mq_clock_steady_us() + r->allowance_us;

	r->body_wanted = true;
	for (;;) {
		const int64_t now_us = mq_clock_steady_us();

		r->allowance_us = deadline_us - now_us;
		if (now_us >= s->stop_us && !r->body_ended)
			return refuse_stopping(e);
		if (r->inbox.size > 0 || r->body_ended)
			return 0;
		if (c->gone)
			return refuse_gone(e);
		if (now_us >= deadline_us) {
			mq_error_set(e, EX_TEMPFAIL, 0,
			    "the body comes too slowly");
			return exchange_fail(&c->exchange, 408);
		}
		loop_wake(c);
		(void)mq_thread_wait(&c->change, &s->lock,
		    mq_sooner(deadline_us, s->stop_us));
	}
}

static int
check_running(struct http_client *c, struct mq_error *e)
{
	int rc = 0;

	(void)pthread_mutex_lock(&c->server->lock);
	if (mq_clock_steady_us() >= c->server->stop_us)
		rc = refuse_stopping(e);
	else if (c->gone)
		rc = refuse_gone(e);
	(void)pthread_mutex_unlock(&c->server->lock);
	return rc;
}

static int
receive_piece(struct exchange *x, struct mq_bytes *piece, struct mq_error *e)
{
	struct http_client *const c = client_of(x);
	struct http_request *const r = &c->request;
	struct mq_buf spare;
	int rc;

	*piece = mq_bytes_of("");
	if (r->length == 0)
		return 0;
	mq_buf_clear(&r->piece);
	spare = r->piece;
	(void)pthread_mutex_lock(&c->server->lock);
	if ((rc = await_piece(c, e)) == 0) {
		r->piece = r->inbox;
		r->inbox = spare;
		if (!r->body_ended)
			loop_wake(c);
	}
	(void)pthread_mutex_unlock(&c->server->lock);
	if (rc == -1 || mq_buf_check(&r->piece, e) == -1)
		return -1;
	*piece = mq_buf_bytes(&r->piece);
	r->received += piece->size;
	r->allowance_us = mq_sooner(c->server->client_timeout_us,
	    r->allowance_us + (int64_t)piece->size * EARNED_US_PER_BYTE);
	return exchange_charge(x, piece->size, MQ_NEVER, e);
}

/* Decode up to one piece.  A chunked body may be a live stream, so its output
 * is returned without waiting for a full piece.  The decoder runs first because
 * it may hold output even when its input is used up. */
static int
decode_piece(struct exchange *x, uint64_t sent_max, struct mq_error *e)
{
	struct http_request *const r = &client_of(x)->request;

	for (;;) {
		if (decoder_run(r->decoder, &r->undecoded, &r->decoded,
			DECODED_BYTES, e) == -1 ||
		    exchange_reserve(x, r->route_bytes, e) == -1)
			return -1;
		if (r->decoded.size == DECODED_BYTES ||
		    r->received > sent_max ||
		    (r->decoded.size > 0 && r->length == UNKNOWN_LENGTH))
			return 0;
		if (receive_piece(x, &r->undecoded, e) == -1)
			return -1;
		if (r->undecoded.size == 0)
			return decoder_finish(r->decoder, e);
	}
}

/* The quota is charged for the decompressed size, since that is what is
 * stored. */
static int
read_piece(struct exchange *x, uint64_t sent_max, struct mq_bytes *piece,
    struct mq_error *e)
{
	struct http_request *const r = &client_of(x)->request;
	const uint64_t before = r->received;

	if (r->coding == CODING_IDENTITY)
		return receive_piece(x, piece, e);
	if (r->decoder == NULL) {
		if ((r->decoder = decoder_new(r->coding, e)) == NULL)
			return -1;
		r->undecoded = mq_bytes_of("");
	}
	mq_buf_clear(&r->decoded);
	/* Input already received may take long to decode, so check for a stop
	 * or a lost client between pieces. */
	if ((r->undecoded.size > 0 && check_running(client_of(x), e) == -1) ||
	    decode_piece(x, sent_max, e) == -1)
		return -1;
	*piece = mq_buf_bytes(&r->decoded);
	return exchange_charge(x,
	    piece->size - mq_min(piece->size, r->received - before), MQ_NEVER,
	    e);
}

int
exchange_read(struct exchange *x, struct mq_bytes *piece, struct mq_error *e)
{
	return read_piece(x, UINT64_MAX, piece, e);
}

int
exchange_read_body(struct exchange *x, size_t max, const char *limit,
    struct mq_error *e)
{
	struct http_request *const r = &client_of(x)->request;
	const uint64_t sent_max = r->coding == CODING_IDENTITY ?
	    max :
	    COMPRESSED_MAX((uint64_t)max);
	char size[MQ_UNITS_TEXT_SIZE];
	struct mq_bytes piece;

	while (r->length <= sent_max || r->length == UNKNOWN_LENGTH) {
		if (read_piece(x, sent_max, &piece, e) == -1)
			return -1;
		if (r->received > sent_max)
			break;
		if (piece.size == 0) {
			x->body = mq_buf_bytes(&r->body);
			return mq_buf_check(&r->body, e);
		}
		if (piece.size > max - r->body.size)
			break;
		if (exchange_reserve(x, r->body.size + piece.size, e) == -1)
			return -1;
		mq_buf_add_bytes(&r->body, piece);
	}
	if (max == 0)
		return mq_refuse(e, EX_USAGE,
		    "this route takes no body; put its parameters in the query");
	mq_size_format(max, size);
	mq_error_set(e, EX_DATAERR, 0, "the %sbody is larger than %s of %s",
	    r->coding == CODING_IDENTITY ? "" : "decompressed ", limit, size);
	return exchange_fail(x, 413);
}

int
exchange_reply(struct exchange *x, unsigned int status, const char *type,
    struct mq_buf *body, struct mq_error *e)
{
	struct http_request *const r = &client_of(x)->request;

	mq_buf_free(&r->reply);
	r->reply = *body;
	*body = (struct mq_buf){ 0 };
	if (mq_buf_check(&r->reply, e) == -1)
		return -1;
	r->status = status;
	r->type = type;
	r->failed = status >= 400;
	return 0;
}

/* For HEAD this fails, so that the route stops.  The reply is sent once the
 * route has returned. */
int
exchange_stream(struct exchange *x, const char *type, struct mq_error *e)
{
	struct http_client *const c = client_of(x);
	struct http_request *const r = &c->request;

	(void)pthread_mutex_lock(&c->server->lock);
	r->status = 200;
	r->type = type;
	r->streaming = true;
	r->stream_ended = r->is_head;
	if (!r->is_head)
		loop_wake(c);
	(void)pthread_mutex_unlock(&c->server->lock);
	return r->is_head ? mq_refuse(e, EX_USAGE, "HEAD has no body") : 0;
}

static int
write_piece(struct http_client *c, struct mq_bytes piece, struct mq_error *e)
{
	struct http_request *const r = &c->request;
	int rc;

	(void)pthread_mutex_lock(&c->server->lock);
	while (r->outbox.size >= BODY_BUFFER_BYTES && !c->gone)
		(void)pthread_cond_wait(&c->change, &c->server->lock);
	if (c->gone || r->is_head) {
		rc = refuse_gone(e);
	} else {
		mq_buf_add_bytes(&r->outbox, piece);
		rc = mq_buf_check(&r->outbox, e);
		loop_wake(c);
	}
	(void)pthread_mutex_unlock(&c->server->lock);
	return rc;
}

int
exchange_write(struct exchange *x, struct mq_bytes bytes, struct mq_error *e)
{
	struct mq_decoder rest = { .rest = bytes };

	while (mq_decoder_more(&rest)) {
		const struct mq_bytes piece = mq_decode_bytes(&rest,
		    mq_min(rest.rest.size, BODY_BUFFER_BYTES));

		if (exchange_charge(x, piece.size, MQ_NEVER, e) == -1 ||
		    write_piece(client_of(x), piece, e) == -1)
			return -1;
	}
	return 0;
}

/* A route's name in statistics, shortened to fit: "GET topics/-/messages". */
static void
name_route(const struct route *route, char name[MQ_REQUEST_NAME_SIZE])
{
	const char *const path = route->path + (route->path[1] != '\0');
	const char *const after = strchr(path, '}');

	(void)snprintf(name, MQ_REQUEST_NAME_SIZE, "%s %.*s%s%s", route->method,
	    (int)strcspn(path, "{"), path, after != NULL ? "-" : "",
	    after != NULL ? after + 1 : "");
}

int
exchange_stats(const struct exchange *x, struct mq_buf *counts,
    struct mq_error *e)
{
	struct http_server *const s = client_of(x)->server;

	mq_buf_clear(counts);
	(void)pthread_mutex_lock(&s->lock);
	for (size_t i = 0; i <= s->route_count; i++) {
		struct mq_request_counts f = s->counts[i];

		if (i < s->route_count)
			name_route(route_at(i), f.name);
		else
			(void)snprintf(f.name, sizeof(f.name), "other");
		if (f.count > 0)
			mq_buf_add(counts, &f, sizeof(f));
	}
	(void)pthread_mutex_unlock(&s->lock);
	return mq_buf_check(counts, e);
}
