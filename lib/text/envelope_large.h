/* Envelopes whose bodies are too large to keep in memory twice.  jansson copies
 * whatever it handles, so it gets the envelope without the body, and then the
 * body in pieces. */
#ifndef MQ_TEXT_ENVELOPE_LARGE_H
#define MQ_TEXT_ENVELOPE_LARGE_H

#include "text/envelope.h"

#define MQ_ENVELOPE_LARGE_BYTES MQ_MIB

/* Like mq_envelope_parse, but a large body is decoded in place, overwriting the
 * line. */
int mq_envelope_large_parse(struct mq_envelope *envelope, uint8_t *line,
    size_t size, struct mq_message *m, struct mq_error *e);

/* Start printing: add the envelope to out, up to the opening quote of the body.
 * Sets *base64 if the body must be encoded. */
int mq_envelope_large_begin(const struct mq_message *message, bool *base64,
    struct mq_buf *out, struct mq_error *e);

/* Remove a piece from the front of *body and add it to out, escaped or encoded.
 * After the last piece, also add the end of the line. */
int mq_envelope_large_continue(struct mq_bytes *body, bool base64,
    struct mq_buf *out, struct mq_error *e);

#endif
