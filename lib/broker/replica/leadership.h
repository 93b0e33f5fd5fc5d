/* What mq-elect does to its local store: enrolling it in a broker group, making
 * it the leader, and maintaining its in-sync set.  The election itself is in
 * lib/failover. */
#ifndef MQ_BROKER_REPLICA_LEADERSHIP_H
#define MQ_BROKER_REPLICA_LEADERSHIP_H

#include "broker/broker.h"

/* What the store reports as a candidate in an election. */
struct mq_fitness {
	struct mq_id store_id;
	/* Its incarnation, which changes whenever it may have lost data; 0 if
	 * it is damaged. */
	uint64_t life;
	uint64_t term, end;
	bool whole;
	uint64_t office; /* the term in which it is the leader, or 0 */
};

/* Put the store under this mq-elect process.  Sets *joined if etcd has been
 * seen to know the broker group before. */
int mq_mandate_enrol(struct mq *mq, const char *broker, bool *joined,
    struct mq_error *e);

/* Record in the store that etcd knows the broker group. */
int mq_mandate_join(struct mq *mq, const char *broker, struct mq_error *e);

/* Refresh the store and fill *candidacy.  Unless the store is damaged, this
 * also brings mq->defaults up to date. */
int mq_mandate_look(struct mq *mq, struct mq_fitness *candidacy,
    struct mq_error *e);

/* Whether the store has received another primary's high watermark since it was
 * last the leader.  Call this after mq_mandate_look has found no damage. */
bool mq_mandate_has_followed(const struct mq *mq);

/* Returns 1 if the store has no topics, and so nothing to lose.  Call this
 * after mq_mandate_look has found no damage. */
int mq_mandate_is_blank(struct mq *mq, struct mq_error *e);

/* Move the whole log to a store under lost/, so that this store can become a
 * copy of another. */
int mq_mandate_set_aside(struct mq *mq, struct mq_error *e);

/* Wait for any flush in progress, and keep new ones from starting.  Call this
 * before killing processes: if one dies in a flush, the result is unknown, and
 * the store must begin a new incarnation.  Returns false, with nothing to
 * release, if flushes cannot be blocked. */
bool mq_mandate_hold_flushes(struct mq *mq);
void mq_mandate_release_flushes(struct mq *mq);

/* Become the primary for this term, with these replicas as the in-sync set.
 * Fails if the store is no longer in the given incarnation. */
int mq_mandate_take(struct mq *mq, uint64_t term, uint64_t life,
    const char *const *members, size_t count, struct mq_error *e);

/* The remaining functions may be called only after mq_mandate_look has found
 * the store to be the leader.
 *
 * mq_mandate_drop gives up leadership, and wakes the writers that are
 * waiting. */

void mq_mandate_drop(struct mq *mq);

/* Allow or block writes.  Does nothing if the store is no longer the leader. */
int mq_mandate_admit(struct mq *mq, bool writers, struct mq_error *e);

/* Set a replica's state in the in-sync set.  Fails if the set is full. */
int mq_mandate_place(struct mq *mq, const char *member,
    enum mq_set_standing standing, struct mq_error *e);
enum mq_set_standing mq_mandate_standing(const struct mq *mq,
    const char *member);

/* Whether the in-sync set has the frame that began this term. */
bool mq_mandate_is_confirmed(const struct mq *mq);

/* Returns 1 if the store's defaults require a replica for every write. */
int mq_mandate_needs_replica(struct mq *mq, struct mq_error *e);

/* Advance the high watermark, and flush if necessary, in case a writer was
 * killed before it could. */
int mq_mandate_tend(struct mq *mq, struct mq_error *e);

#endif
