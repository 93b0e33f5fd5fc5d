/* Reading and writing packets on a stream.  A packet is a four-byte length, a
 * type and fields.  The input buffer grows with the bytes actually received, so
 * a false length cannot make us allocate memory. */
#ifndef MQ_WIRE_PACKET_H
#define MQ_WIRE_PACKET_H

#include "base/clock.h"
#include "wire/protocol.h"
#include "wire/stream.h"

struct mq_packet {
	uint8_t type;
	struct mq_bytes fields; /* a decoder may modify them in place */
};

/* Called during any wait once *due_us has passed.  It sets the next *due_us.
 * If it fails, the wait fails. */
typedef int mq_watch_fn(void *watcher, int64_t *due_us, struct mq_error *);

/* The buffers of one connection.  Set the first three fields and zero the
 * rest. */
struct mq_wire {
	struct mq_stream stream;
	int64_t patience_us; /* how long a write may make no progress */

	/* Keep reading while a write is blocked.  One side must, or both could
	 * block in writing. */
	bool duplex;

	struct mq_buf in, out;
	size_t taken;	  /* bytes of in already consumed */
	uint64_t traffic; /* bytes read and written */

	mq_watch_fn *watch; /* or NULL */
	void *watcher;
	int64_t watch_us;
};

/* Returns 1 with the length and type of the next packet, or 0 if they have not
 * been received yet. */
int mq_wire_peek(const struct mq_wire *w, size_t *size, uint8_t *type);

/* Consume the next packet if all of it has been received.  It is valid until
 * the next read. */
bool mq_wire_next_packet(struct mq_wire *w, struct mq_packet *packet);

/* Move the packet just consumed into *owner, replacing its contents, so that
 * the packet stays valid after the next read. */
int mq_wire_keep(struct mq_wire *w, struct mq_packet *packet,
    struct mq_buf *owner, struct mq_error *e);

/* The bytes that have been received and not consumed. */
struct mq_bytes mq_wire_unread(const struct mq_wire *w);

/* Wait for input and read it into the buffer.  Returns 1 if it read something.
 * Returns 0 at the deadline, on a signal, or when other_fd, which may be -1, is
 * readable. */
int mq_wire_read(struct mq_wire *w, int other_fd, int64_t deadline_us,
    struct mq_error *e);

/* Add a packet to the output buffer.  If more is not 0, the packet includes
 * that many further bytes, which the caller writes next. */
void mq_wire_put(struct mq_wire *w, enum mq_packet_type type,
    struct mq_bytes fields, size_t more);

/* Write the output buffer and then these bytes, waiting as necessary. */
int mq_wire_write(struct mq_wire *w, struct mq_bytes bytes, struct mq_error *e);

/* Free the buffers.  The struct can then be used with another stream. */
void mq_wire_free(struct mq_wire *w);

#endif
