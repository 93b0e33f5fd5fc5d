/* A fast path for the most common envelopes, many times faster than jansson. */
#ifndef MQ_TEXT_ENVELOPE_PLAIN_H
#define MQ_TEXT_ENVELOPE_PLAIN_H

#include "model/message.h"

/* For mq_envelope_parse only.  Returns true if the line is a valid envelope
 * that has no fields but body, key, tag and unique, all strings without \u
 * escapes.  The message then points into scratch.  False does not mean that the
 * line is invalid, only that jansson must parse it. */
bool mq_envelope_parse_plain(struct mq_bytes line, struct mq_buf *scratch,
    struct mq_message *m);

#endif
