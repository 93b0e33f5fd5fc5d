/* Frames that are put by, to be written later as one unit.  All but the last
 * megabyte of their bodies is in a nameless file, which no crash leaves behind.
 */
#ifndef MQ_BROKER_PRODUCE_SPOOL_H
#define MQ_BROKER_PRODUCE_SPOOL_H

#include "broker/produce/batch_encode.h"

/* Set dir, and fd to -1. */
struct mq_spool {
	const struct mq_dir *dir;
	int fd;
	uint64_t filed; /* bytes */
	struct mq_buf recent, fetched;
	struct mq_buf frames, tags; /* as in a plan */
	struct mq_fetcher fetcher;
};

int mq_spool_add(struct mq_spool *spool, const struct mq_plan *plan,
    struct mq_error *e);

/* For a build function. */
int mq_spool_write(struct mq_spool *spool, struct mq_store *store,
    const char *topic, uint64_t generation, struct mq_error *e);

/* It can be used again. */
void mq_spool_free(struct mq_spool *spool);

#endif
