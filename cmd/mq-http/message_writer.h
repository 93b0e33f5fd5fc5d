/*
 * Writing a reply that consists of messages.  A short reply is buffered and
 * sent whole, so that a failure can still set its status.  A longer one is
 * streamed.
 */
#ifndef MQ_HTTP_MESSAGE_WRITER_H
#define MQ_HTTP_MESSAGE_WRITER_H

#include "cli/output_format.h"
#include "exchange.h"

/* The caller sets the first four fields, and zeroes the rest. */
struct message_writer {
	struct exchange *exchange;
	const char *type;

	/* If not NULL, called just before the headers are sent. */
	int (*begin)(void *arg, struct mq_error *e);
	void *arg;

	bool streaming;
	struct mq_buf buffer;
	struct mq_output output;
};

int writer_add(struct message_writer *writer, struct mq_bytes bytes,
    struct mq_error *e);

/* Add a message's envelope and a newline. */
int writer_add_message(struct message_writer *writer,
    const struct mq_message *message, struct mq_error *e);

/* Send what is buffered.  writer_flush starts or continues a stream, and
 * writer_finish ends the reply. */
int writer_flush(struct message_writer *writer, struct mq_error *e);
int writer_finish(struct message_writer *writer, struct mq_error *e);

void writer_free(struct message_writer *writer);

/* Fails if the client has gone or we are stopping. */
int check_cancelled(const struct exchange *x, struct mq_error *e);

/* Wait for new messages until the deadline, after a fetch or lease found none.
 * Returns 1 if the client has gone or we are stopping. */
int await_messages(struct mq *mq, struct mq_consumer *consumer,
    int64_t deadline_us, struct mq_error *e);

#endif
