/* Declarations shared by the files of this folder, and by the server. */
#ifndef MQ_BROKER_REPLICA_REPLICA_STATUS_H
#define MQ_BROKER_REPLICA_REPLICA_STATUS_H

#include "broker/broker.h"

/* As mq_describe, but use the current view, even if damage has cut it short. */
int mq_describe_store(struct mq_store *store, enum mq_detail detail,
    struct mq_description *d, struct mq_error *e);

/* Make the store a replica of the source in the options, and make its log a
 * prefix of the source's.  Sets *ticket, which identifies this attachment.  In
 * attach.c. */
int mq_replica_attach(struct mq_store *store,
    const struct mq_replica_target_options *options, uint64_t *ticket,
    struct mq_error *e);

/* Fail with MQ_START_OVER unless the ticket is still the store's current one.
 * Every write of a replica checks this, with the write lock held. */
int mq_replica_check_attached(const struct mq_store *store, uint64_t ticket,
    struct mq_error *e);

/* For a server that sends straight from the file: make large chunks carry only
 * a size, with their bytes left in the segment.  In replica_source.c. */
void mq_replica_source_leave_bytes(struct mq *mq);

/* Returns the segment that holds the last such chunk. */
const struct mq_segment *mq_replica_source_segment(const struct mq *mq);

/* A promotion that mq-elect has won for this incarnation of the store. install
 * is called as the last step, under the write lock. */
struct mq_elected_promotion {
	uint64_t election_incarnation;
	int (*install)(struct mq_store *, void *arg, struct mq_error *);
	void *arg;
};

/* Promote the store.  With a NULL election, this is mq_promote. */
int mq_promote_store(struct mq *mq, uint64_t term,
    const struct mq_elected_promotion *election, struct mq_error *e);

/* Whether mq_replica_source_next has another chunk for this request. */
bool mq_replica_source_has_more(const struct mq *mq);

#endif
