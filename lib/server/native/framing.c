#include "server/native/framing.h"

#include <errno.h>
#include <inttypes.h>

#include "base/text.h"

#define LENGTH_SIZE (MQ_PACKET_HEAD - 1)

/* Each glob is tried on every topic. */
#define GLOBS_MAX 1024

bool
mq_packet_peek(struct mq_bytes input, size_t *size, uint8_t *type)
{
	if (input.size < MQ_PACKET_HEAD)
		return false;
	*size = (size_t)mq_le_get(input.data, LENGTH_SIZE);
	*type = input.data[LENGTH_SIZE];
	return true;
}

int
mq_packet_reject(const char *why, struct mq_error *e)
{
	return mq_refuse(e, EX_DATAERR, "the client breaks the protocol: %s",
	    why);
}

int
mq_packet_check_first(size_t size, uint8_t type, struct mq_error *e)
{
	if (type != MQ_HELLO || size == 0 || size > MQ_SMALL_PACKET)
		return mq_packet_reject(
		    "it does not begin with a hello; this is an mq server", e);
	return 0;
}

int
mq_hello_check(const struct mq_hello *hello, struct mq_error *e)
{
	if (hello->oldest > MQ_PROTOCOL_VERSION ||
	    hello->newest < MQ_PROTOCOL_VERSION)
		return mq_refuse(e, EX_CONFIG,
		    "the client speaks protocol versions %" PRIu64
		    " to %" PRIu64
		    ", and the server only %d; upgrade the older",
		    hello->oldest, hello->newest, MQ_PROTOCOL_VERSION);
	return 0;
}

int
mq_serve_check_globs(const char *const *names, size_t count, struct mq_error *e)
{
	for (size_t i = 0, globs = 0; i < count; i++)
		if (strlen(names[i]) > MQ_GLOB_MAX ||
		    (mq_is_glob(names[i]) && ++globs > GLOBS_MAX))
			return mq_refuse(e, EX_USAGE,
			    "a server takes at most %d topic patterns, of %d bytes each",
			    GLOBS_MAX, MQ_GLOB_MAX);
	return 0;
}

int
mq_packet_take(struct mq_connection *c, struct mq_bytes *input, size_t limit,
    struct mq_packet *packet, struct mq_error *e)
{
	size_t size;

	if (!mq_packet_peek(*input, &size, &packet->type))
		return 0;
	if (size == 0 || size > limit)
		return mq_packet_reject("a request's length is past the limit",
		    e);
	if (size > input->size - LENGTH_SIZE)
		return mq_connection_expect(c, LENGTH_SIZE + size, e);
	packet->fields = mq_bytes_at(input->data + MQ_PACKET_HEAD, size - 1);
	*input = mq_bytes_at(input->data + LENGTH_SIZE + size,
	    input->size - LENGTH_SIZE - size);
	return 1;
}

struct mq_packet_writer
mq_packet_begin(struct mq_buf *buf, enum mq_packet_type type)
{
	const struct mq_packet_writer packet = { { .out = buf }, buf->size };
	const uint8_t head[MQ_PACKET_HEAD] = { [LENGTH_SIZE] = (uint8_t)type };

	mq_buf_add(buf, head, sizeof(head));
	return packet;
}

void
mq_packet_finish(const struct mq_packet_writer *packet, size_t more)
{
	struct mq_buf *const buf = packet->out.out;

	if (!buf->failed)
		mq_le_put(buf->data + packet->start,
		    buf->size - packet->start - LENGTH_SIZE + more,
		    LENGTH_SIZE);
}

void
mq_packet_send(struct mq_connection *c, enum mq_packet_type type,
    struct mq_bytes fields)
{
	const struct mq_packet_writer packet =
	    mq_packet_begin(mq_connection_output(c), type);

	mq_buf_add_bytes(packet.out.out, fields);
	mq_packet_finish(&packet, 0);
}

void
mq_packet_send_end(struct mq_connection *c, struct mq_end *end)
{
	struct mq_packet_writer packet =
	    mq_packet_begin(mq_connection_output(c), MQ_END);

	mq_code_end(&packet.out, end);
	mq_packet_finish(&packet, 0);
}

/* A client takes an END for the answer to its next request.  When the server
 * stops or gives up waiting, the client should reconnect instead. */
void
mq_packet_report(struct mq_connection *c, const struct mq_error *why)
{
	if (why->code != ESHUTDOWN && why->code != ETIMEDOUT)
		mq_packet_send_end(c, &(struct mq_end){ .error = *why });
}
