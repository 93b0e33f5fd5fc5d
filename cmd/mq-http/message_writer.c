#include "message_writer.h"

#include <errno.h>

#include "base/io.h"

#define BUFFER_MAX MQ_MIB
#define PART_BYTES (64 * MQ_KIB)

int
check_cancelled(const struct exchange *x, struct mq_error *e)
{
	struct pollfd cancel = { .fd = x->cancel_fd, .events = POLLIN };

	if (mq_poll(&cancel, 1, 0) == -1)
		return mq_fail(e, errno, "watch the client");
	if (cancel.revents != 0)
		return mq_refuse(e, EX_UNAVAILABLE,
		    "the client has gone, or the gateway is stopping");
	return 0;
}

int
await_messages(struct mq *mq, struct mq_consumer *consumer, int64_t deadline_us,
    struct mq_error *e)
{
	if (mq_clock_steady_us() >= mq_flush_due(mq) && mq_flush(mq, e) == -1)
		return -1;
	return mq_wait(consumer, mq_sooner(deadline_us, mq_flush_due(mq)), e);
}

static int
begin(const struct message_writer *writer, struct mq_error *e)
{
	return writer->begin == NULL ? 0 : writer->begin(writer->arg, e);
}

static int
write_stream(struct message_writer *writer, struct mq_bytes bytes,
    struct mq_error *e)
{
	if (!writer->streaming &&
	    (begin(writer, e) == -1 ||
		exchange_stream(writer->exchange, writer->type, e) == -1))
		return -1;
	writer->streaming = true;
	return bytes.size == 0 ? 0 : exchange_write(writer->exchange, bytes, e);
}

int
writer_flush(struct message_writer *writer, struct mq_error *e)
{
	const struct mq_bytes buffer = mq_buf_bytes(&writer->buffer);

	mq_buf_clear(&writer->buffer);
	return write_stream(writer, buffer, e);
}

int
writer_add(struct message_writer *writer, struct mq_bytes bytes,
    struct mq_error *e)
{
	if (writer->buffer.size + bytes.size >
		(writer->streaming ? PART_BYTES : BUFFER_MAX) &&
	    writer_flush(writer, e) == -1)
		return -1;
	if (writer->streaming && bytes.size > PART_BYTES)
		return write_stream(writer, bytes, e);
	mq_buf_add_bytes(&writer->buffer, bytes);
	return mq_buf_check(&writer->buffer, e);
}

int
writer_add_message(struct message_writer *writer,
    const struct mq_message *message, struct mq_error *e)
{
	struct mq_bytes text, end;
	int more;

	writer->output.form = 'j';
	do
		if ((more = mq_output_format(&writer->output, message, &text,
			 &end, e)) == -1 ||
		    writer_add(writer, text, e) == -1)
			return -1;
	while (more);
	return 0;
}

int
writer_finish(struct message_writer *writer, struct mq_error *e)
{
	struct mq_buf whole = writer->buffer;

	if (writer->streaming)
		return writer_flush(writer, e);
	if (begin(writer, e) == -1)
		return -1;
	writer->buffer = (struct mq_buf){ 0 };
	return exchange_reply(writer->exchange, 200, writer->type, &whole, e);
}

void
writer_free(struct message_writer *writer)
{
	mq_buf_free(&writer->buffer);
	mq_output_free(&writer->output);
}
