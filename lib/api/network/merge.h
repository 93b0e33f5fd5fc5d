/* Sending several writes as few requests.  They go as one unit, in which the
 * appends to a topic are joined.  If the unit is refused, its halves are sent
 * in turn, until the write at fault is alone. */
#ifndef MQ_API_NETWORK_MERGE_H
#define MQ_API_NETWORK_MERGE_H

#include "api/network/engine.h"

struct mq_merged_write {
	struct mq_op *op;

	/* The write before this one, if that one's failure stops their channel;
	 * otherwise NULL. */
	const struct mq_merged_write *after;

	/* Results.  A write is either finished, or stopped and not sent. */
	bool finished, stopped;
	size_t failure; /* 0, or counts from 1 in the errors */

	struct mq_broker_group *store; /* for merge.c; NULL but in a cluster */
};

struct mq_merge {
	const struct mq_network *network;
	struct mq *mq;
	struct mq_buf errors; /* struct mq_error */

	/* For merge.c. */
	size_t outage; /* the failure that all later writes get, or 0 */
	struct mq_buf parts, places, messages, results;
};

/* Can the write go into a unit with others? */
bool mq_op_can_merge(const struct mq_op *op);

/* Do the writes in order.  Several must be able to merge, and must have the
 * same replicas and timeout. */
void mq_merge_perform(struct mq_merge *m, struct mq_merged_write *writes,
    size_t count);

/* The error of a finished write, or NULL. */
const struct mq_error *mq_merge_failure(const struct mq_merge *m,
    const struct mq_merged_write *write);
void mq_merge_free(struct mq_merge *m);

#endif
