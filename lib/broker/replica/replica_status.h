/* What the two sides of replication share. */
#ifndef MQ_BROKER_REPLICA_REPLICA_STATUS_H
#define MQ_BROKER_REPLICA_REPLICA_STATUS_H

#include "broker/broker.h"

/* As mq_describe, in the view that there is, even one that damage has ended. */
int mq_standing_describe(struct mq_store *store, enum mq_detail detail,
    struct mq_description *d, struct mq_error *e);

/* attach.c: take the store as the options' mirror, and bring its log to be a
 * part of the source's.  Sets *ticket, which each write must find unchanged. */
int mq_align(struct mq_store *store, const struct mq_mirror_options *options,
    uint64_t *ticket, struct mq_error *e);

/* With the write lock held, fail with MQ_START_OVER unless it is. */
int mq_align_check(const struct mq_store *store, uint64_t ticket,
    struct mq_error *e);

/* replica_source.c, for a server: have large shipments left in their segment,
 * with only a size; and find the last one there. */
void mq_shipper_leave_bytes(struct mq *mq);
const struct mq_segment *mq_shipper_segment(const struct mq *mq);

/* A promotion that mq-elect has won in this life of the store.  Its last step
 * is install, under the write lock. */
struct mq_elevation {
	uint64_t life;
	int (*install)(struct mq_store *, void *arg, struct mq_error *);
	void *arg;
};

/* As mq_promote, which is this with NULL. */
int mq_standing_promote(struct mq *mq, uint64_t term,
    const struct mq_elevation *elevation, struct mq_error *e);

#endif
