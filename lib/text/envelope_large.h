/* Envelopes with bodies too large to hold twice.  jansson copies whatever it
 * handles, so it is given the envelope without the body, and the body in
 * pieces. */
#ifndef MQ_TEXT_ENVELOPE_LARGE_H
#define MQ_TEXT_ENVELOPE_LARGE_H

#include "text/envelope.h"

#define MQ_BULKY_BYTES MQ_MIB

/* As mq_envelope_parse, but a bulky body is decoded over its own text. */
int mq_bulky_parse(struct mq_envelope *v, uint8_t *line, size_t size,
    struct mq_message *m, struct mq_error *e);

/* Add the envelope up to where its body's text starts, and set *base64. */
int mq_bulky_begin(const struct mq_message *message, bool *base64,
    struct mq_buf *out, struct mq_error *e);

/* Take a piece off *body and add its text, and after the last the line's end.
 */
int mq_bulky_continue(struct mq_bytes *body, bool base64, struct mq_buf *out,
    struct mq_error *e);

#endif
