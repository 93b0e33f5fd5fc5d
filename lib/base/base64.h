/* Base64 with padding, as in section 4 of RFC 4648. */
#ifndef MQ_BASE_BASE64_H
#define MQ_BASE_BASE64_H

#include <sys/types.h>

#include "base/bytes.h"

/* The room that the encoding of so many bytes needs, with its NUL. */
#define MQ_BASE64_SIZE(bytes) (((bytes) + 2) / 3 * 4 + 1)

/* text must have room for MQ_BASE64_SIZE(bytes.size).  Returns its length. */
size_t mq_base64_encode(struct mq_bytes bytes, char *text);

/* White space is ignored, and to may be text.data.  Returns the number of bytes
 * decoded, or -1 if the text is not base64 or they exceed room. */
ssize_t mq_base64_decode(struct mq_bytes text, void *to, size_t room);

#endif
