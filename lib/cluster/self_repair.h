/* What mq-replicate does for a replica that is full or damaged: it collects the
 * replica's garbage, and reseeds it from a source that has been verified. */
#ifndef MQ_CLUSTER_SELF_REPAIR_H
#define MQ_CLUSTER_SELF_REPAIR_H

#include "cluster/replicate.h"

/* All zeros but for job to begin.  It lasts from one connection to the next. */
struct mq_self_repair {
	const struct mq_replication *job;
	bool stopped_full; /* the last connection ended on a full disk */
	bool wants_reseed;

	uint64_t collected; /* the end of the replica's log at the last gc */
	int64_t gc_us, reseed_us; /* neither is tried again before then */
};

/* Call before a copy begins.  Returns 1 if it is to begin with a reseed. */
int mq_self_repair_prepare(struct mq_self_repair *repair, struct mq *from,
    const struct mq_description *source, struct mq *to, struct mq_error *e);

/* Call after each round; idle means that it brought nothing.  Fails with
 * MQ_START_OVER if the replica wants a reseed. */
int mq_self_repair_tend(struct mq_self_repair *repair, struct mq *to,
    const struct mq_holding *holding, bool idle, struct mq_error *e);

#endif
