/* Packets over a stream: a length of four bytes, a type, and fields.  Memory
 * follows the bytes that have come, never the length that is claimed. */
#ifndef MQ_WIRE_PACKET_H
#define MQ_WIRE_PACKET_H

#include "base/clock.h"
#include "wire/protocol.h"
#include "wire/stream.h"

struct mq_packet {
	uint8_t type;
	struct mq_bytes fields; /* they may be changed where they lie */
};

/* Called from within any wait once *due_us has come, which it moves on.  Its
 * failure ends the wait. */
typedef int mq_watch_fn(void *watcher, int64_t *due_us, struct mq_error *);

/* Set the first three; the rest starts as zeros. */
struct mq_wire {
	struct mq_stream stream;
	int64_t patience_us; /* for a write that makes no progress */
	bool duplex; /* read while a write waits, or both sides might wait */

	struct mq_buf in, out;
	size_t taken;	  /* of in */
	uint64_t traffic; /* bytes, in either direction */

	mq_watch_fn *watch; /* or NULL */
	void *watcher;
	int64_t watch_us;
};

/* Returns 1 with the length and type of the next packet, once they have come.
 */
int mq_wire_peek(const struct mq_wire *w, size_t *size, uint8_t *type);

/* Take that packet, if all of it has come.  It is good until the next read. */
bool mq_wire_take(struct mq_wire *w, struct mq_packet *packet);

/* Make the packet just taken last as long as *owner, which it overwrites. */
int mq_wire_keep(struct mq_wire *w, struct mq_packet *packet,
    struct mq_buf *owner, struct mq_error *e);

/* Bytes that have come and have not been taken. */
struct mq_bytes mq_wire_unread(const struct mq_wire *w);

/* Returns 1 if it has read more; or 0 at the deadline, on a signal, or when
 * other_fd, which may be -1, is readable. */
int mq_wire_read(struct mq_wire *w, int other_fd, int64_t deadline_us,
    struct mq_error *e);

/* Add a packet to the output; or its start, if so many more bytes will follow.
 */
void mq_wire_put(struct mq_wire *w, enum mq_packet_type type,
    struct mq_bytes fields, size_t more);

/* Write the output, and then these bytes; or so many from a file. */
int mq_wire_write(struct mq_wire *w, struct mq_bytes bytes, struct mq_error *e);
int mq_wire_write_file(struct mq_wire *w, int fd, uint64_t offset, size_t size,
    struct mq_error *e);
bool mq_wire_takes_files(const struct mq_wire *w);

/* Write as much of the output as needs no wait.  A failure shows later. */
void mq_wire_push(struct mq_wire *w);

/* It can be used again, with another stream. */
void mq_wire_free(struct mq_wire *w);

#endif
