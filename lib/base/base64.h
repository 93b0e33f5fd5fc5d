/* Base64 with padding, as in section 4 of RFC 4648. */
#ifndef MQ_BASE_BASE64_H
#define MQ_BASE_BASE64_H

#include <sys/types.h>

#include "base/bytes.h"

/* The buffer size needed to encode that many bytes, including the NUL. */
#define MQ_BASE64_SIZE(bytes) (((bytes) + 2) / 3 * 4 + 1)

/* Encode into text, which must hold MQ_BASE64_SIZE(bytes.size) bytes.  Returns
 * the length of the text, without its NUL. */
size_t mq_base64_encode(struct mq_bytes bytes, char *text);

/* Decode text into the buffer "to", which may be text.data itself.  White space
 * is ignored.  Returns the number of bytes decoded, or -1 if the text is not
 * base64 or the result is larger than room. */
ssize_t mq_base64_decode(struct mq_bytes text, void *to, size_t room);

#endif
