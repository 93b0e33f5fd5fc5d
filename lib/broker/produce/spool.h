/* A spool of frames that will be written later as one unit.  Up to a megabyte
 * of the latest bodies is in memory.  The rest is in an unnamed temporary file,
 * so a crash leaves nothing behind. */
#ifndef MQ_BROKER_PRODUCE_SPOOL_H
#define MQ_BROKER_PRODUCE_SPOOL_H

#include "broker/produce/batch_encode.h"

/* Initialise with dir set, fd -1, and the rest zeros. */
struct mq_spool {
	const struct mq_dir *dir;
	int fd;
	uint64_t filed; /* bytes in the file */
	struct mq_buf recent, fetched;
	struct mq_buf frames, tags; /* as in struct mq_encoded_batch */
	struct mq_fetcher fetcher;
};

/* Copy the frames of an encoded batch to the spool. */
int mq_spool_add(struct mq_spool *spool, const struct mq_encoded_batch *encoded,
    struct mq_error *e);

/* For a build function: add all the spooled frames to the unit. */
int mq_spool_write(struct mq_spool *spool, struct mq_store *store,
    const char *topic, uint64_t generation, struct mq_error *e);

static inline size_t
mq_spool_memory(const struct mq_spool *spool)
{
	return spool->recent.capacity + spool->fetched.capacity +
	    spool->frames.capacity + spool->tags.capacity;
}

/* Free the spool, leaving it empty and ready for reuse. */
void mq_spool_free(struct mq_spool *spool);

#endif
