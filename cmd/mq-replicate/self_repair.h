/* How mq-replicate repairs a replica that is full or damaged: it collects the
 * replica's garbage, or reseeds it from a source that has been verified. */
#ifndef MQ_REPLICATE_SELF_REPAIR_H
#define MQ_REPLICATE_SELF_REPAIR_H

#include "replicate.h"

/* Set job and zero the rest.  The state lasts from one connection to the
 * next. */
struct mq_self_repair {
	const struct mq_replication *job;
	bool stopped_full; /* the last connection ended on a full disk */
	bool gc_was_first; /* this connection began with gc */
	bool wants_reseed;

	/* The size of the source's log as last reported, and its size at the
	 * last reseed.  Both are cleared once the replica has caught up with
	 * space to spare. */
	uint64_t source_bytes, reseeded_bytes;

	uint64_t collected; /* the end of the replica's log at the last gc */
	int64_t gc_us, reseed_us; /* the earliest times for the next of each */
};

/* Call before a copy begins.  Returns 1 if the copy should begin with a
 * reseed. */
int mq_self_repair_prepare(struct mq_self_repair *repair, struct mq *from,
    const struct mq_description *source, struct mq *to, struct mq_error *e);

/* Call for each replication chunk.  A full replica asks for a reseed only if it
 * is told the size of the source's log, so this removes the size from the chunk
 * when no reseed is wanted. */
void mq_self_repair_filter_chunk(struct mq_self_repair *repair,
    struct mq_replication_chunk *chunk);

/* Call after each round; idle means that the round copied nothing.  Fails with
 * MQ_START_OVER if the replica needs a reseed. */
int mq_self_repair_after_round(struct mq_self_repair *repair,
    const struct mq_description *source, struct mq *to,
    const struct mq_replica_progress *holding, bool idle, struct mq_error *e);

#endif
