/* The frames of WebSocket, from section 5 of RFC 6455.  A client's messages are
 * taken as one stream of bytes, wherever they begin and end.  Nothing here does
 * I/O. */
#ifndef MQ_SERVER_WEBSOCKET_FRAMING_H
#define MQ_SERVER_WEBSOCKET_FRAMING_H

#include "base/buf.h"

/* About how much memory a struct mq_framing takes, with wslay's buffers. */
#define MQ_FRAMING_BYTES (9 * MQ_KIB)

struct mq_framing;

/* Returns NULL if memory is short. */
struct mq_framing *mq_framing_new(void);
void mq_framing_free(struct mq_framing *f); /* accepts NULL */

/* Replace the bytes that have arrived with the payload in them, and set *size
 * to its size.  Any pongs are added to replies.  Returns 1 if more may follow,
 * 0 after the client's Close, or -1 after a bad frame.  In every case the
 * payload before that point is returned. */
int mq_framing_decode(struct mq_framing *f, uint8_t *data, size_t *size,
    struct mq_buf *replies, struct mq_error *e);

/* Write the header of a message of this size, and return the header's size. */
#define MQ_FRAMING_HEADER_MAX 10
size_t mq_framing_header(uint8_t header[MQ_FRAMING_HEADER_MAX], bool is_text,
    uint64_t size);

/* Add the last frame: the answer to a Close or a bad frame if there was one, or
 * else a Close that says whether the server is stopping. */
void mq_framing_add_close(struct mq_framing *f, struct mq_buf *to,
    bool stopping);

#endif
