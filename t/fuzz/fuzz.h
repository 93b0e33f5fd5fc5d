/* What the fuzz targets share.  Each mends the checksums in its input, or few
 * mutations would get past them. */
#ifndef MQ_FUZZ_H
#define MQ_FUZZ_H

#include <err.h>
#include <stdlib.h>

#include "base/checksum.h"
#include "wire/codec.h"

int LLVMFuzzerTestOneInput(const uint8_t *, size_t);

static inline void
require(bool condition, const char *what)
{
	if (!condition) {
		warnx("%s", what);
		abort();
	}
}

/* Mend the frame at the start of the bytes.  Returns its size, or 0. */
static inline size_t
mend_frame(uint8_t *frame, size_t room)
{
	size_t size, head_size;

	if (room < MQ_FRAME_MIN)
		return 0;
	size = (size_t)mq_le_get(frame + 8, 4);
	head_size = (size_t)mq_le_get(frame + 14, 2);
	if (size > room || head_size > size || head_size < MQ_FRAME_MIN)
		return 0;
	mq_le_put(frame + 4,
	    mq_checksum(0, mq_bytes_at(frame + head_size, size - head_size)),
	    4);
	mq_le_put(frame, mq_checksum(0, mq_bytes_at(frame + 4, head_size - 4)),
	    4);
	return size;
}

/* Put the packets into *to, each by way of mend, and then any bytes left over.
 */
static inline void
mend_packets(struct mq_bytes input, struct mq_wire *to,
    void (*mend)(const struct mq_packet *, struct mq_wire *))
{
	struct mq_wire from = { 0 };
	struct mq_packet packet;

	mq_buf_add_bytes(&from.in, input);
	while (mq_wire_next_packet(&from, &packet))
		mend(&packet, to);
	mq_buf_add_bytes(&to->out, mq_wire_unread(&from));
	mq_wire_free(&from);
}

#endif
