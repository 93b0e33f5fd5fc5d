/* Turning errors into replies, and adding the headers that every reply has. */
#include <errno.h>
#include <jansson.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/io.h"
#include "base/text.h"
#include "client.h"

static unsigned int
status_of(const struct http_client *c, const struct mq_error *e)
{
	switch (e->status) {
	case EX_USAGE:
	case EX_DATAERR:
		return MHD_HTTP_BAD_REQUEST;
	case EX_NOINPUT:
		return MHD_HTTP_NOT_FOUND;
	case EX_NOPERM:
		return could_log_in(c) ? MHD_HTTP_UNAUTHORIZED :
					 MHD_HTTP_FORBIDDEN;
	case EX_TEMPFAIL:
	case EX_UNAVAILABLE:
		return MHD_HTTP_SERVICE_UNAVAILABLE;
	case EX_CONFIG:
		return MHD_HTTP_CONFLICT;
	default:
		return MHD_HTTP_INTERNAL_SERVER_ERROR;
	}
}

static void
add_line(struct mq_buf *out, const char *text)
{
	struct mq_buf line = { 0 };
	json_t *string;
	char *quoted;

	mq_buf_add_escaped(&line, mq_bytes_of(text));
	string = json_stringn((const char *)mq_buf_bytes(&line).data,
	    line.size);
	quoted = json_dumps(string, JSON_ENCODE_ANY);
	mq_buf_add_bytes(out, mq_bytes_of(quoted));
	out->failed |= quoted == NULL;
	free(quoted);
	json_decref(string);
	mq_buf_free(&line);
}

/* Log what the operator should know about: internal errors and wrong
 * secrets. */
static void
log_failure(const struct http_client *c, const struct mq_error *e)
{
	char who[MQ_ADDRESS_TEXT_SIZE] = "local client";
	struct mq_address peer;

	if (c->request.status != MHD_HTTP_INTERNAL_SERVER_ERROR &&
	    (c->request.status != MHD_HTTP_UNAUTHORIZED ||
		c->credential == NULL))
		return;
	if (mq_address_of_peer(&peer, c->guest->stream.in) == 0 &&
	    peer.any.sa_family != AF_UNIX)
		mq_address_format(&peer, who);
	mq_log_limit_report(c->server->gateway.log, who, e->what);
}

void
reply_begin_error(struct http_client *c, const struct mq_error *e)
{
	struct http_request *const r = &c->request;

	if (r->status < MHD_HTTP_BAD_REQUEST)
		r->status = status_of(c, e);
	log_failure(c, e);
	if (r->status != MHD_HTTP_METHOD_NOT_ALLOWED)
		mq_buf_clear(&r->reply_headers);
	if (r->status == MHD_HTTP_UNAUTHORIZED)
		exchange_add_header(&c->exchange, "WWW-Authenticate",
		    "Basic realm=\"mq\", charset=\"UTF-8\"");
	if (r->status == MHD_HTTP_UNSUPPORTED_MEDIA_TYPE)
		exchange_add_header(&c->exchange, "Accept-Encoding", CODINGS);
	if (r->status == MHD_HTTP_TOO_MANY_REQUESTS ||
	    r->status == MHD_HTTP_SERVICE_UNAVAILABLE)
		exchange_add_header(&c->exchange, "Retry-After", "1");
	r->failed = true;
	r->type = JSON_TYPE;
	mq_buf_clear(&r->reply);
	mq_buf_printf(&r->reply, "{\"error\":");
	add_line(&r->reply, e->what);
	mq_buf_printf(&r->reply, ",\"status\":%u", r->status);
}

void
reply_end_error(struct http_client *c)
{
	mq_buf_printf(&c->request.reply, "}\n");
}

void
reply_error(struct http_client *c, const struct mq_error *e)
{
	reply_begin_error(c, e);
	reply_end_error(c);
}

bool
reply_headers(const struct http_request *r, header_fn *add, void *arg)
{
	struct mq_bytes rest = mq_buf_bytes(&r->reply_headers), name, value;
	bool may_cache = false;

	while (mq_header_next(&rest, &name, &value)) {
		if (!add(arg, (const char *)name.data,
			(const char *)value.data))
			return false;
		may_cache |= strcasecmp((const char *)name.data,
				 "Cache-Control") == 0;
	}
	return !r->reply_headers.failed &&
	    (r->type == NULL || add(arg, "Content-Type", r->type)) &&
	    add(arg, "X-Content-Type-Options", "nosniff") &&
	    (may_cache || add(arg, "Cache-Control", "no-store"));
}

static bool
print_header(void *text, const char *name, const char *value)
{
	mq_buf_printf(text, "%s: %s\r\n", name, value);
	return true;
}

/* Gives up silently if the client has gone or does not read by the deadline. */
static void
send_all(const struct mq_stream *s, struct mq_bytes rest, int64_t deadline_us)
{
	struct pollfd room = { .fd = s->out, .events = POLLOUT };

	while (rest.size > 0) {
		const ssize_t n = mq_stream_write(s, rest.data, rest.size);

		if (n >= 0)
			rest = mq_bytes_at(rest.data + n,
			    rest.size - (size_t)n);
		else if (errno != EAGAIN || mq_poll(&room, 1, deadline_us) != 1)
			return;
	}
}

void
reply_directly(const struct http_request *r, const struct mq_stream *stream,
    int64_t deadline_us)
{
	struct mq_buf text = { 0 };

	mq_buf_printf(&text,
	    "HTTP/1.1 %u %s\r\nConnection: close\r\nContent-Length: %zu\r\n",
	    r->status, MHD_get_reason_phrase_for(r->status), r->reply.size);
	(void)reply_headers(r, print_header, &text);
	mq_buf_printf(&text, "\r\n");
	mq_buf_add_bytes(&text, mq_buf_bytes(&r->reply));
	if (!text.failed && !r->reply.failed)
		send_all(stream, mq_buf_bytes(&text), deadline_us);
	mq_buf_free(&text);
}
