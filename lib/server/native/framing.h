/* Reading and writing the packets of mq-protocol(7) on a connection of the
 * server core.  mq-serve and mq-names share this. */
#ifndef MQ_SERVER_NATIVE_FRAMING_H
#define MQ_SERVER_NATIVE_FRAMING_H

#include "server/core/connection.h"
#include "wire/codec.h"

#define MQ_PACKET_HEAD 5 /* bytes of length and type */

/* How many clients may be connected and have yet to say who they are. */
#define MQ_UNIDENTIFIED_MAX 128

#define MQ_GLOB_MAX 1024 /* bytes */

/* Fail if there are too many globs among the names, or one is too long. */
int mq_serve_check_globs(const char *const *names, size_t count,
    struct mq_error *e);

/* Returns true with the length and type of the packet that starts the input, or
 * false if they have not arrived. */
bool mq_packet_peek(struct mq_bytes input, size_t *size, uint8_t *type);

/* Returns 1 with the packet that starts *input, and removes it from there.
 * Returns 0 if part of it has yet to arrive; the protocol's input must then
 * return.  Fails if the packet's length is 0 or above limit. */
int mq_packet_take(struct mq_connection *c, struct mq_bytes *input,
    size_t limit, struct mq_packet *packet, struct mq_error *e);

/* Fail with EX_DATAERR because the client broke the protocol. */
int mq_packet_reject(const char *why, struct mq_error *e);

/* Fail unless a packet of this length and type can be a client's first. */
int mq_packet_check_first(size_t size, uint8_t type, struct mq_error *e);

/* Fail unless the client supports our protocol version. */
int mq_hello_check(const struct mq_hello *hello, struct mq_error *e);

/* A packet that is encoded straight into a buffer, after what that holds. */
struct mq_packet_writer {
	struct mq_codec out;
	size_t start;
};

struct mq_packet_writer mq_packet_begin(struct mq_buf *buf,
    enum mq_packet_type type);

/* Fill in the length.  The packet includes more further bytes, which the caller
 * adds next. */
void mq_packet_finish(const struct mq_packet_writer *packet, size_t more);

/* Add a whole packet to the connection's output. */
void mq_packet_send(struct mq_connection *c, enum mq_packet_type type,
    struct mq_bytes fields);
void mq_packet_send_end(struct mq_connection *c, struct mq_end *end);

/* Send an END with this error; it can serve as a protocol's report. */
void mq_packet_report(struct mq_connection *c, const struct mq_error *why);

#endif
