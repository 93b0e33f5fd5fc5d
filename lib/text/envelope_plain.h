/* The commonest envelopes, read many times faster than jansson would. */
#ifndef MQ_TEXT_ENVELOPE_PLAIN_H
#define MQ_TEXT_ENVELOPE_PLAIN_H

#include "model/message.h"

/* Only for mq_envelope_parse.  True if the line is a good envelope that has
 * only strings, for the body, key, tag and unique id, and no \u in them.  It
 * judges no other line.  The message points into the scratch. */
bool mq_envelope_parse_plain(struct mq_bytes line, struct mq_buf *scratch,
    struct mq_message *m);

#endif
