/* Parsing and printing the JSON envelope that -j uses for a message.  mq(7)
 * lists its fields. */
#ifndef MQ_TEXT_ENVELOPE_H
#define MQ_TEXT_ENVELOPE_H

#include "model/message.h"

#define MQ_ENVELOPE_DIGITS_SIZE 24

/* The memory that a parsed message points into.  Zero it before the first
 * use. */
struct mq_envelope {
	struct json_t *json;
	struct mq_buf body, key, headers;
	char key_digits[MQ_ENVELOPE_DIGITS_SIZE];
	char tag_digits[MQ_ENVELOPE_DIGITS_SIZE];
	char unique_digits[MQ_ENVELOPE_DIGITS_SIZE];
};

/* Parse one line, given without its newline.  Returns 1 with *m valid until the
 * next call, 0 for a blank line, or -1 for bad input. */
int mq_envelope_parse(struct mq_envelope *envelope, struct mq_bytes line,
    struct mq_message *m, struct mq_error *e);
void mq_envelope_free(struct mq_envelope *envelope);

/* Add the message to out as one JSON object and a newline.  On failure nothing
 * is added. */
int mq_envelope_format(const struct mq_message *m, struct mq_buf *out,
    struct mq_error *e);

/* Add packed headers to out as a JSON object, as they appear in an envelope. */
int mq_envelope_format_headers(struct mq_bytes headers, struct mq_buf *out,
    struct mq_error *e);

#endif
