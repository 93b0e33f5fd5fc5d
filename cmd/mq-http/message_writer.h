/*
 * Writing a reply that consists of messages.  A short reply is buffered and
 * sent whole, so that a failure can still set its status.  A longer one is
 * streamed.
 */
#ifndef MQ_HTTP_MESSAGE_WRITER_H
#define MQ_HTTP_MESSAGE_WRITER_H

#include "cli/output_format.h"
#include "exchange.h"

/* A reply is streamed once it is a little longer than this. */
#define PAGE_BYTES MQ_MIB

/* The caller sets the first three fields, and zeroes the rest. */
struct message_writer {
	struct exchange *exchange;
	const char *type;
	step_fn *begin; /* optional: called just before the headers are sent */

	struct mq_buf buffer;
	struct mq_output output;
};

/* A task cannot begin a stream, so until there is one it only buffers. */
int writer_add(struct message_writer *writer, struct mq_bytes bytes,
    struct mq_error *e);

/* Add a message's envelope and a newline. */
int writer_add_message(struct message_writer *writer,
    const struct mq_message *message, struct mq_error *e);

/* Send what is buffered.  writer_flush starts or continues a stream, and
 * writer_finish ends the reply. */
int writer_flush(struct message_writer *writer, struct mq_error *e);
int writer_finish(struct message_writer *writer, struct mq_error *e);

/* Before a wait: send what a stream has buffered, free what can be freed, and
 * count the rest against --max-memory. */
int writer_pause(struct message_writer *writer, struct mq_error *e);

void writer_free(struct message_writer *writer);

#endif
