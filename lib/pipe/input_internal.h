/* The functions shared by input.c, input_store.c and input_fields.c. */
#ifndef MQ_PIPE_INPUT_INTERNAL_H
#define MQ_PIPE_INPUT_INTERNAL_H

#include "pipe/input.h"

/* Return the byte that ends each message. */
static inline uint8_t
mq_input_terminator(const struct mq_input *input)
{
	return input->framing == MQ_IN_NULS ? '\0' : '\n';
}

/* Is each message a CSV row, which may span lines? */
static inline bool
mq_input_reads_rows(const struct mq_input *input)
{
	return input->framing == MQ_IN_LINES &&
	    mq_csv_has_delimiter(mq_buf_bytes(&input->delimiter));
}

/* Was -K, -T or -U given? */
static inline bool
mq_input_extracts_values(const struct mq_input *input)
{
	return input->key_from.extract.kind != MQ_EXTRACT_NONE ||
	    input->tag_from.extract.kind != MQ_EXTRACT_NONE ||
	    input->unique_from.extract.kind != MQ_EXTRACT_NONE;
}

/* input.c */

/* Wait for events on fd, flushing the store if that falls due meanwhile.
 * Returns 1 when fd is ready, 0 at the deadline or on a stop signal, and -1 on
 * error. */
int mq_input_await(struct mq_input *input, int fd, short events,
    int64_t deadline_us, struct mq_error *e);

/* input_store.c */

/* Send the producer's batch, and print the ids that it acknowledges. */
int mq_input_send(struct mq_input *input, struct mq_error *e);

/* Return the size of the longest line that the topic's max-message allows. */
size_t mq_input_longest_allowed(const struct mq_input *input);

/* Store the whole lines in the buffer. If the rest looks too long, reread the
 * topic's settings, in case max-message has been raised. */
int mq_input_store_whole(struct mq_input *input, struct mq_error *e);

/* Store or refuse what is left in the buffer when the input ends, or when a
 * line outgrows the limit. */
int mq_input_store_rest(struct mq_input *input, struct mq_error *e);

/* input_fields.c */

/* Set the key, tag, unique id and headers of *m from the options. They may
 * point into *input, and are valid until the next call. */
int mq_input_apply_options(struct mq_input *input, struct mq_message *m,
    struct mq_error *e);

#endif
