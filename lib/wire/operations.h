/* The PERFORM request, which carries one operation or unit of mq_submit.h, and
 * its RESULT.  A consumer's operations have requests of their own. */
#ifndef MQ_WIRE_OPERATIONS_H
#define MQ_WIRE_OPERATIONS_H

#include "mq_submit.h"
#include "wire/codec.h"

/* What a server holds for a decoded operation, besides the request itself. */
struct mq_op_memory {
	struct mq_buf blocks;  /* void *, from calloc */
	struct mq_buf changes; /* to the request, for mq_codec_undo */
	size_t bytes;

	/* The client only waits for messages, and does not want them sent. */
	bool quiet;
};

/* Decode a request into *op, which then points into fields and into *memory.
 * Fails with the code EPROTO if the request is malformed, and with EX_TEMPFAIL
 * if the memory would exceed max_bytes.  Free the memory even on failure. */
int mq_op_decode(struct mq_op *op, struct mq_op_memory *memory,
    struct mq_bytes fields, size_t max_bytes, struct mq_error *e);
void mq_op_memory_free(struct mq_op_memory *memory);

/* Encode the RESULT, which a server sends whether or not the operation has
 * failed. */
void mq_op_encode_result(const struct mq_op *op,
    const struct mq_op_memory *memory, bool failed, struct mq_buf *fields);

/* Encode a request.  An MQ_OP_READ with a wait is quiet.  Each append that has
 * no sequence of its own takes the next one from sequences. */
void mq_op_encode(const struct mq_op *op, int64_t wait_us,
    const struct mq_sequence *sequences, struct mq_buf *fields);

/* Decode the RESULT of an operation that has succeeded or failed.  A malformed
 * one only sets in->in.bad. */
int mq_op_decode_result(struct mq_op *op, bool failed, struct mq_codec *in,
    struct mq_error *e);

/* Make count messages, each encoded with its topic by mq_code_message, the
 * result of an MQ_OP_READ.  They are the rest of in, and are copied. */
int mq_op_keep_messages(struct mq_op *op, size_t count, struct mq_codec *in,
    struct mq_error *e);

/* A copy of what a request carries of one write or read, without the rest of
 * its unit.  This reads none of the fields that the submitting thread may be
 * changing. */
struct mq_op mq_op_copy(const struct mq_op *op);

/* Join an array of such copies into a unit, and return its first. */
struct mq_op *mq_ops_join(const struct mq_buf *copies);

/* How many messages an append has. */
size_t mq_append_count(const struct mq_op_append *append);

static inline bool
mq_append_has_sequence(const struct mq_op_append *append)
{
	static const struct mq_id none;

	return memcmp(&append->sequence.id, &none, sizeof(none)) != 0;
}

#endif
