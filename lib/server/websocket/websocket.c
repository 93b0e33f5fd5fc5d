#include "server/websocket/websocket.h"

#include <errno.h>

#include "base/text.h"
#include "server/core/internal.h"
#include "server/websocket/framing.h"
#include "server/websocket/upgrade.h"

#define METHOD "GET "
#define REQUEST_END "\r\n\r\n"

bool
mq_connection_is_websocket(const struct mq_connection *c)
{
	return c->websocket.framing != NULL;
}

/* Output. */

/* What has no header yet is at the end of the tail, as the core frames the tail
 * before it sends or seals it. */
static void
frame(struct mq_connection *c, bool may_be_text, size_t following)
{
	struct mq_buf *const tail = &c->output.tail;
	uint8_t header[MQ_FRAMING_HEADER_MAX], *start;
	size_t size, header_size;

	if (!mq_connection_is_websocket(c) || c->stage != MQ_OPEN)
		return;
	size = (size_t)(mq_connection_counts(c).added - c->websocket.framed);
	if (size + following == 0 || tail->failed ||
	    mq_buf_room(tail, sizeof(header)) == NULL)
		return;
	start = tail->data + tail->size - size;
	header_size = mq_framing_header(header,
	    may_be_text && mq_is_utf8(mq_bytes_at(start, size)),
	    size + following);
	memmove(start + header_size, start, size);
	memcpy(start, header, header_size);
	tail->size += header_size;
	c->websocket.framed += header_size + size + following;
}

void
mq_connection_end_text(struct mq_connection *c)
{
	frame(c, true, 0);
}

void
mq_websocket_frame(struct mq_connection *c, size_t following)
{
	frame(c, false, following);
}

/* The bytes that are added between these two calls need no header. */
static struct mq_buf *
begin_raw(struct mq_connection *c)
{
	mq_websocket_frame(c, 0);
	return mq_connection_output(c);
}

static void
end_raw(struct mq_connection *c)
{
	c->websocket.framed = mq_connection_counts(c).added;
}

void
mq_websocket_end(struct mq_connection *c)
{
	if (!mq_connection_is_websocket(c))
		return;
	mq_framing_add_close(c->websocket.framing, begin_raw(c),
	    c->server->stopping);
	end_raw(c);
}

/* Input. */

void
mq_websocket_decode(struct mq_connection *c, size_t size)
{
	struct mq_input_state *const in = &c->input;
	struct mq_error e;
	int rc;

	in->end -= size;
	rc = mq_framing_decode(c->websocket.framing, in->buffer->data + in->end,
	    &size, begin_raw(c), &e);
	end_raw(c);
	in->end += size;
	if (rc == -1)
		mq_connection_fail(c, &e);
	else if (rc == 0)
		mq_input_end(c);
}

/* The handshake. */

static int
refuse_host(struct mq_error *e)
{
	return mq_refuse(e, EX_NOPERM,
	    "the request's Host is not known; name it with --host, or log in with a secret");
}

int
mq_websocket_check_login(const struct mq_connection *c, const char *secret,
    struct mq_error *e)
{
	return c->websocket.needs_secret &&
		(secret == NULL || *secret == '\0') ?
	    refuse_host(e) :
	    0;
}

/* Unlike mq-http, this checks the origin of a GET, since a browser lets any
 * page read from a WebSocket. */
static int
check_browser(struct mq_connection *c, struct mq_upgrade *u, struct mq_error *e)
{
	const struct mq_browser_options *const options =
	    &c->server->config->options.browser;

	u->status = 403;
	u->headers.tls = mq_connection_is_tls(c);
	if (mq_is_cross_origin(options, &u->headers))
		return mq_refuse(e, EX_NOPERM,
		    "a page of another origin may not connect; name it with --origin");
	c->websocket.needs_secret = !mq_connection_has_certificate(c) &&
	    !mq_host_is_known(options, u->headers.host, &c->transport.local);
	return c->websocket.needs_secret && c->server->security.access == NULL ?
	    refuse_host(e) :
	    0;
}

static int
upgrade(struct mq_connection *c, struct mq_upgrade *u, uint8_t *request,
    size_t size, struct mq_error *e)
{
	if (mq_upgrade_parse(u, (char *)request, size,
		c->server->protocol->websocket, e) == -1 ||
	    check_browser(c, u, e) == -1)
		return -1;
	u->status = 503;
	if (mq_memory_admit(c->server, MQ_FRAMING_BYTES, e) == -1)
		return -1;
	if ((c->websocket.framing = mq_framing_new()) == NULL) {
		mq_server_release(c->server, MQ_FRAMING_BYTES);
		return mq_fail(e, ENOMEM, "open a WebSocket");
	}
	mq_upgrade_accept(mq_connection_output(c), u);
	end_raw(c);
	return 0;
}

int
mq_websocket_handshake(struct mq_connection *c, uint8_t *data, size_t size,
    size_t *used, struct mq_error *e)
{
	struct mq_upgrade u = { .status = 431 };
	const uint8_t *end;

	if (memcmp(data, METHOD, mq_min(size, strlen(METHOD))) != 0) {
		c->websocket.decided = true;
		return c->server->protocol->input(c, data, size, used, e);
	}
	end = memmem(data, mq_min(size, MQ_UPGRADE_MAX), REQUEST_END,
	    strlen(REQUEST_END));
	if (end == NULL && size < MQ_UPGRADE_MAX)
		return 0;
	c->websocket.decided = true;
	*used = end == NULL ? size : (size_t)(end - data) + strlen(REQUEST_END);
	if (end == NULL) {
		(void)mq_refuse(e, EX_DATAERR,
		    "the request is longer than the limit of 16K");
	} else if (upgrade(c, &u, data, *used, e) == 0) {
		mq_websocket_decode(c, size - *used);
		return 0;
	}
	mq_upgrade_refuse(mq_connection_output(c), u.status, e);
	mq_server_log(c->server, c->name, e->what);
	mq_connection_end(c);
	return 0;
}

void
mq_websocket_free(struct mq_connection *c)
{
	if (mq_connection_is_websocket(c))
		mq_server_release(c->server, MQ_FRAMING_BYTES);
	mq_framing_free(c->websocket.framing);
}
