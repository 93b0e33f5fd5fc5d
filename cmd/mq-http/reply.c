/* Making replies, and writing those that libmicrohttpd does not send. */
#include <errno.h>
#include <jansson.h>
#include <microhttpd.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>

#include "base/io.h"
#include "base/text.h"
#include "client.h"

/* Control characters, which could end the header, and non-ASCII bytes are
 * written as %XX. */
void
exchange_add_header(struct exchange *x, const char *name, const char *value)
{
	struct mq_buf *const headers = &x->reply_headers;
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
	x->status = status;
	return -1;
}

int
exchange_reply(struct exchange *x, unsigned int status, const char *type,
    struct mq_buf *body, struct mq_error *e)
{
	mq_buf_free(&x->reply);
	x->reply = *body;
	*body = (struct mq_buf){ 0 };
	if (mq_buf_check(&x->reply, e) == -1)
		return -1;
	x->status = status;
	x->type = type;
	x->replied = true;
	return 0;
}

static unsigned int
status_of(const struct exchange *x, const struct mq_error *e)
{
	switch (e->status) {
	case EX_USAGE:
	case EX_DATAERR:
		return MHD_HTTP_BAD_REQUEST;
	case EX_NOINPUT:
		return MHD_HTTP_NOT_FOUND;
	case EX_NOPERM:
		return could_log_in(client_of(x)) ? MHD_HTTP_UNAUTHORIZED :
						    MHD_HTTP_FORBIDDEN;
	case EX_TEMPFAIL:
	case EX_UNAVAILABLE:
		return e->code == EDQUOT ? MHD_HTTP_TOO_MANY_REQUESTS :
					   MHD_HTTP_SERVICE_UNAVAILABLE;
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

void
reply_begin_error(struct exchange *x, const struct mq_error *e)
{
	if (x->status < MHD_HTTP_BAD_REQUEST)
		x->status = status_of(x, e);
	/* The operator should know of internal errors and wrong secrets. */
	if (x->status == MHD_HTTP_INTERNAL_SERVER_ERROR ||
	    (x->status == MHD_HTTP_UNAUTHORIZED &&
		client_of(x)->credential != NULL))
		mq_server_log(x->server, mq_connection_name(x->connection),
		    e->what);
	if (x->status != MHD_HTTP_METHOD_NOT_ALLOWED)
		mq_buf_clear(&x->reply_headers);
	if (x->status == MHD_HTTP_UNAUTHORIZED)
		exchange_add_header(x, "WWW-Authenticate",
		    "Basic realm=\"mq\", charset=\"UTF-8\"");
	if (x->status == MHD_HTTP_UNSUPPORTED_MEDIA_TYPE)
		exchange_add_header(x, "Accept-Encoding", CODINGS);
	if (x->status == MHD_HTTP_TOO_MANY_REQUESTS ||
	    x->status == MHD_HTTP_SERVICE_UNAVAILABLE)
		exchange_add_header(x, "Retry-After", "1");
	x->replied = true;
	x->type = TYPE_JSON;
	mq_buf_clear(&x->reply);
	mq_buf_printf(&x->reply, "{\"error\":");
	add_line(&x->reply, e->what);
	mq_buf_printf(&x->reply, ",\"status\":%u", x->status);
}

void
reply_end_error(struct exchange *x)
{
	mq_buf_printf(&x->reply, "}\n");
}

bool
reply_headers(const struct exchange *x, header_fn *add, void *arg)
{
	struct mq_bytes rest = mq_buf_bytes(&x->reply_headers), name, value;
	bool may_cache = false;

	while (mq_header_next(&rest, &name, &value)) {
		if (!add(arg, (const char *)name.data,
			(const char *)value.data))
			return false;
		may_cache |= strcasecmp((const char *)name.data,
				 "Cache-Control") == 0;
	}
	return !x->reply_headers.failed &&
	    (x->type == NULL || add(arg, "Content-Type", x->type)) &&
	    add(arg, "X-Content-Type-Options", "nosniff") &&
	    (may_cache || add(arg, "Cache-Control", "no-store"));
}

static bool
print_header(void *text, const char *name, const char *value)
{
	mq_buf_printf(text, "%s: %s\r\n", name, value);
	return true;
}

/* Add the reply's head to the core's output, up to its last header. */
static struct mq_buf *
write_head(const struct exchange *x)
{
	struct mq_buf *const out = mq_connection_output(x->connection);
	const time_t now = (time_t)(mq_clock_wall_us() / MQ_SECOND);
	char date[64];
	struct tm utc;

	mq_buf_printf(out, "HTTP/1.1 %u %s\r\nConnection: close\r\n", x->status,
	    MHD_get_reason_phrase_for(x->status));
	if (gmtime_r(&now, &utc) != NULL &&
	    strftime(date, sizeof(date), "%a, %d %b %Y %T GMT", &utc) > 0)
		(void)print_header(out, "Date", date);
	if (!reply_headers(x, print_header, out) || x->reply.failed)
		out->failed = true;
	return out;
}

void
reply_directly(struct exchange *x)
{
	struct mq_buf *const out = x->streaming ?
	    mq_connection_output(x->connection) :
	    write_head(x);

	if (!x->streaming) {
		mq_buf_printf(out, "Content-Length: %zu\r\n\r\n",
		    x->reply.size);
		if (!x->is_head)
			mq_buf_add_bytes(out, mq_buf_bytes(&x->reply));
	} else if (!x->is_head && !x->is_http_1_0) {
		mq_buf_printf(out, "0\r\n\r\n");
	}
}

int
exchange_stream(struct exchange *x, const char *type, struct mq_error *e)
{
	x->status = MHD_HTTP_OK;
	x->type = type;
	x->streaming = true;
	client_take_back(client_of(x));
	mq_buf_printf(write_head(x), "%s\r\n",
	    x->is_http_1_0 ? "" : "Transfer-Encoding: chunked\r\n");
	return x->is_head ? mq_refuse(e, EX_USAGE, "HEAD has no body") : 0;
}

static bool
send_bytes(struct exchange *x, struct mq_bytes bytes)
{
	if (x->in_task)
		return mq_task_send(&x->task, bytes, true);
	mq_buf_add_bytes(mq_connection_output(x->connection), bytes);
	return true;
}

static bool
await_quota_in_task(struct exchange *x)
{
	struct pollfd cancel = { -1, POLLIN, 0 };

	if (x->resume_us <= mq_clock_steady_us())
		return true;
	cancel.fd = mq_task_cancel_fd(&x->task);
	return mq_poll(&cancel, 1, x->resume_us) == 0;
}

int
exchange_write(struct exchange *x, struct mq_bytes bytes, struct mq_error *e)
{
	char size[MQ_UNITS_TEXT_SIZE];

	if (bytes.size == 0)
		return 0;
	exchange_charge(x, bytes.size);
	(void)snprintf(size, sizeof(size), "%zx\r\n", bytes.size);
	if ((!x->in_task || await_quota_in_task(x)) &&
	    (x->is_http_1_0 || send_bytes(x, mq_bytes_of(size))) &&
	    send_bytes(x, bytes) &&
	    (x->is_http_1_0 || send_bytes(x, mq_bytes_of("\r\n"))))
		return 0;
	return mq_refuse(e, EX_UNAVAILABLE, "the client has gone");
}
