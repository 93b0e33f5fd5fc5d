/* The input is what a WebSocket client sends: its request, and then its frames.
 * A reply must not be split by anything in the request, and the frames must
 * mean the same in whatever pieces they come.  A server then gets it all. */
#include "serve.h"
#include "server/websocket/framing.h"
#include "server/websocket/upgrade.h"

static const char *const subprotocols[] = { "best", "other", NULL };
static const struct mq_browser_options options = { { "mq.example" },
	{ "https://app.example" }, 1, 1 };

static void
check_request(struct mq_bytes request)
{
	char *const text = malloc(request.size);
	struct mq_buf reply = { 0 };
	struct mq_upgrade u;
	struct mq_error e;

	require(text != NULL, "out of memory");
	memcpy(text, request.data, request.size);
	if (mq_upgrade_parse(&u, text, request.size, subprotocols, &e) == 0) {
		(void)mq_is_cross_origin(&options, &u.headers);
		(void)mq_host_is_known(&options, u.headers.host,
		    &(struct mq_address){ 0 });
		mq_upgrade_accept(&reply, &u);
		require(strstr((char *)reply.data, "\r\n\r\n") + 4 ==
			(char *)reply.data + reply.size,
		    "the reply is split");
	} else {
		mq_upgrade_refuse(&reply, u.status, &e);
		require(strpbrk(e.what, "\r\n") == NULL, "the error is split");
	}
	mq_buf_free(&reply);
	free(text);
}

/* Adds the payload, and returns as mq_framing_decode does. */
static int
decode_all(struct mq_bytes frames, size_t step, struct mq_buf *payload)
{
	struct mq_framing *const f = mq_framing_new();
	struct mq_buf replies = { 0 };
	struct mq_error e;
	int rc = 1;

	require(f != NULL, "out of memory");
	for (size_t at = 0; rc == 1 && at < frames.size; at += step) {
		size_t size = step = (size_t)mq_min(step, frames.size - at);
		uint8_t *const piece = malloc(size);

		require(piece != NULL, "out of memory");
		memcpy(piece, frames.data + at, size);
		rc = mq_framing_decode(f, piece, &size, &replies, &e);
		mq_buf_add(payload, piece, size);
		free(piece);
	}
	require(replies.size <= frames.size, "the pongs exceed the pings");
	mq_buf_clear(&replies);
	mq_framing_add_close(f, &replies, false);
	require(replies.size >= 2 && replies.data[0] == 0x88 &&
		replies.size == 2U + replies.data[1],
	    "the last frame is not one Close");
	mq_buf_free(&replies);
	mq_framing_free(f);
	return rc;
}

/* Text before a byte that is not UTF-8 is returned only if it came in an
 * earlier piece. */
static void
check_frames(struct mq_bytes frames, size_t step)
{
	struct mq_buf whole = { 0 }, pieces = { 0 };
	const int rc = decode_all(frames, frames.size, &whole);

	if (decode_all(frames, step, &pieces) == -1 || rc == -1)
		whole.size = pieces.size = (size_t)mq_min(whole.size,
		    pieces.size);
	require(mq_bytes_equal(mq_buf_bytes(&whole), mq_buf_bytes(&pieces)),
	    "the pieces matter");
	mq_buf_free(&whole);
	mq_buf_free(&pieces);
}

/* Send each line back as a message of its own. */
static int
echo(struct mq_connection *c, uint8_t *data, size_t size, size_t *used,
    struct mq_error *e)
{
	const uint8_t *const end = memchr(data, '\n', size);

	if (data[0] == '!')
		return mq_refuse(e, EX_PROTOCOL, "the client asked to fail");
	*used = end == NULL ? 0 : (size_t)(end - data) + 1;
	mq_buf_add(mq_connection_output(c), data, *used);
	if (data[0] != '-')
		mq_connection_end_text(c);
	return 0;
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct mq_protocol protocol = { .websocket = subprotocols,
		.input = echo };
	const uint8_t *const end = size > 1 ?
	    memmem(data + 1, size - 1, "\r\n\r\n", 4) :
	    NULL;
	const size_t head = end == NULL ? size : (size_t)(end - data) + 4;

	if (size > 1) {
		check_request(mq_bytes_at(data + 1, head - 1));
		check_frames(mq_bytes_at(data + head, size - head),
		    data[0] + 1U);
		serve_input((struct mq_server_config){ &protocol,
				.options.browser = options },
		    mq_bytes_at(data + 1, size - 1));
	}
	return 0;
}
