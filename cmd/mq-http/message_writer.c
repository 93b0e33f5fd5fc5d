#include "message_writer.h"

#define PART_BYTES (64 * MQ_KIB)

static int
begin(const struct message_writer *writer, struct mq_error *e)
{
	return writer->begin == NULL ? 0 : writer->begin(writer->exchange, e);
}

int
writer_flush(struct message_writer *writer, struct mq_error *e)
{
	struct exchange *const x = writer->exchange;
	const struct mq_bytes buffer = mq_buf_bytes(&writer->buffer);

	mq_buf_clear(&writer->buffer);
	if (!x->streaming &&
	    (begin(writer, e) == -1 ||
		exchange_stream(x, writer->type, e) == -1))
		return -1;
	return exchange_write(x, buffer, e);
}

int
writer_add(struct message_writer *writer, struct mq_bytes bytes,
    struct mq_error *e)
{
	struct exchange *const x = writer->exchange;
	const size_t size = writer->buffer.size + bytes.size;

	if ((x->streaming ? size > PART_BYTES :
			    size > PAGE_BYTES + PART_BYTES && !x->in_task) &&
	    writer_flush(writer, e) == -1)
		return -1;
	if (x->streaming && bytes.size > PART_BYTES)
		return exchange_write(x, bytes, e);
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
	struct exchange *const x = writer->exchange;

	if (x->streaming) {
		x->replied = true;
		return writer_flush(writer, e);
	}
	return begin(writer, e) == -1 ?
	    -1 :
	    exchange_reply(x, 200, writer->type, &writer->buffer, e);
}

int
writer_pause(struct message_writer *writer, struct mq_error *e)
{
	if (writer->exchange->streaming) {
		if (writer_flush(writer, e) == -1)
			return -1;
		mq_buf_free(&writer->buffer);
	}
	mq_buf_free(&writer->output.text);
	exchange_hold(writer->exchange, FOR_REPLY, writer->buffer.size);
	return 0;
}

void
writer_free(struct message_writer *writer)
{
	mq_buf_free(&writer->buffer);
	mq_output_free(&writer->output);
}
