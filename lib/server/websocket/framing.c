/* wslay checks the client's frames and composes the control frames.  Messages
 * to the client bypass it, because it would allocate a copy of each. */
#include "server/websocket/framing.h"

#include <errno.h>
#include <stdlib.h>

#include <wslay/wslay.h>

#define FINAL 0x80
#define LENGTH_16 126
#define LENGTH_64 127

struct mq_framing {
	wslay_event_context_ptr wslay;
	bool in_control_frame;
	bool bad_header; /* wslay's Close for that would have no status */

	/* For the callbacks, during one call.  wslay copies input before it
	 * returns the payload, so payload_end never overtakes the input. */
	struct mq_bytes input;
	uint8_t *payload_end;
	struct mq_buf *output;
};

static ssize_t
read_input(wslay_event_context_ptr wslay, uint8_t *to, size_t room, int flags,
    void *arg)
{
	struct mq_framing *const f = arg;
	const size_t size = (size_t)mq_min(room, f->input.size);

	(void)flags;
	if (size == 0) {
		wslay_event_set_error(wslay, WSLAY_ERR_WOULDBLOCK);
		return -1;
	}
	memcpy(to, f->input.data, size);
	f->input = mq_bytes_at(f->input.data + size, f->input.size - size);
	return (ssize_t)size;
}

static ssize_t
write_output(wslay_event_context_ptr wslay, const uint8_t *data, size_t size,
    int flags, void *arg)
{
	const struct mq_framing *const f = arg;

	(void)wslay, (void)flags;
	mq_buf_add(f->output, data, size);
	return (ssize_t)size;
}

static void
start_frame(wslay_event_context_ptr wslay,
    const struct wslay_event_on_frame_recv_start_arg *frame, void *arg)
{
	struct mq_framing *const f = arg;

	(void)wslay;
	f->in_control_frame = wslay_is_ctrl_frame(frame->opcode);
}

static void
add_payload(wslay_event_context_ptr wslay,
    const struct wslay_event_on_frame_recv_chunk_arg *chunk, void *arg)
{
	struct mq_framing *const f = arg;

	(void)wslay;
	if (!f->in_control_frame) {
		memcpy(f->payload_end, chunk->data, chunk->data_length);
		f->payload_end += chunk->data_length;
	}
}

struct mq_framing *
mq_framing_new(void)
{
	static const struct wslay_event_callbacks callbacks = { read_input,
		write_output, .on_frame_recv_start_callback = start_frame,
		.on_frame_recv_chunk_callback = add_payload };
	struct mq_framing *const f = calloc(1, sizeof(*f));

	if (f == NULL ||
	    wslay_event_context_server_init(&f->wslay, &callbacks, f) != 0) {
		free(f);
		return NULL;
	}
	/* The protocol limits its packets, and a message is never held. */
	wslay_event_config_set_no_buffering(f->wslay, 1);
	wslay_event_config_set_max_recv_msg_length(f->wslay, UINT64_MAX);
	return f;
}

void
mq_framing_free(struct mq_framing *f)
{
	if (f != NULL)
		wslay_event_context_free(f->wslay);
	free(f);
}

int
mq_framing_decode(struct mq_framing *f, uint8_t *data, size_t *size,
    struct mq_buf *replies, struct mq_error *e)
{
	int rc;

	f->input = mq_bytes_at(data, *size);
	f->payload_end = data;
	f->output = replies;
	rc = wslay_event_recv(f->wslay);
	*size = (size_t)(f->payload_end - data);
	if (rc == 0 && wslay_event_want_read(f->wslay) &&
	    (rc = wslay_event_send(f->wslay)) == 0)
		return 1;
	if (rc == WSLAY_ERR_NOMEM)
		return mq_fail(e, ENOMEM, "read a WebSocket frame");
	f->bad_header = rc == WSLAY_ERR_CALLBACK_FAILURE;
	if (wslay_event_get_close_received(f->wslay))
		return 0;
	return mq_refuse(e, EX_PROTOCOL,
	    "a WebSocket frame is malformed, or its text is not UTF-8");
}

size_t
mq_framing_header(uint8_t header[MQ_FRAMING_HEADER_MAX], bool is_text,
    uint64_t size)
{
	const size_t width = size < LENGTH_16 ? 0 : size <= UINT16_MAX ? 2 : 8;

	header[0] = FINAL | (is_text ? WSLAY_TEXT_FRAME : WSLAY_BINARY_FRAME);
	header[1] = width == 0 ? (uint8_t)size :
	    width == 2	       ? LENGTH_16 :
				 LENGTH_64;
	for (size_t i = 0; i < width; i++)
		header[2 + i] = (uint8_t)(size >> 8 * (width - 1 - i));
	return 2 + width;
}

/* wslay refuses a second Close.  Without memory there is none at all, and the
 * client only sees the connection end. */
void
mq_framing_add_close(struct mq_framing *f, struct mq_buf *to, bool stopping)
{
	static const uint8_t protocol_error[] = {
		FINAL | WSLAY_CONNECTION_CLOSE, 2,
		WSLAY_CODE_PROTOCOL_ERROR >> 8, WSLAY_CODE_PROTOCOL_ERROR & 0xff
	};

	if (f->bad_header) {
		mq_buf_add(to, protocol_error, sizeof(protocol_error));
		return;
	}
	f->output = to;
	(void)wslay_event_queue_close(f->wslay,
	    stopping ? WSLAY_CODE_GOING_AWAY : WSLAY_CODE_NORMAL_CLOSURE, NULL,
	    0);
	(void)wslay_event_send(f->wslay);
}
