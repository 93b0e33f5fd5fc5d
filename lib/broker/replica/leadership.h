/* What mq-elect does to its local store: enrolling it in a broker group, making
 * it the leader, and maintaining its in-sync set.  The election itself is in
 * lib/failover. */
#ifndef MQ_BROKER_REPLICA_LEADERSHIP_H
#define MQ_BROKER_REPLICA_LEADERSHIP_H

#include "broker/broker.h"

/* What the store reports as a candidate in an election. */
struct mq_candidacy {
	struct mq_id store_id;
	/* Its incarnation, which changes whenever it may have lost data; 0 if
	 * it is damaged. */
	uint64_t election_incarnation;
	uint64_t term, end;
	/* It has finished its first copy, and reached its minimum end. */
	bool complete;
	uint64_t leader_term; /* the term in which it is the leader, or 0 */
};

/* Put the store under this mq-elect process.  Sets *joined if etcd has been
 * seen to know the broker group before. */
int mq_leadership_enrol(struct mq *mq, const char *broker, bool *joined,
    struct mq_error *e);

/* Record in the store that etcd knows the broker group. */
int mq_leadership_join(struct mq *mq, const char *broker, struct mq_error *e);

/* Refresh the store and fill *candidacy.  Unless the store is damaged, this
 * also brings mq->defaults up to date. */
int mq_leadership_refresh(struct mq *mq, struct mq_candidacy *candidacy,
    struct mq_error *e);

/* Whether the store has received another primary's high watermark since it was
 * last the leader.  Call this after mq_leadership_refresh has found no damage.
 */
bool mq_leadership_has_followed(const struct mq *mq);

/* Returns 1 if the store has no topics, and so nothing to lose.  Call this
 * after mq_leadership_refresh has found no damage. */
int mq_leadership_store_is_empty(struct mq *mq, struct mq_error *e);

/* Move the whole log to a store under lost/, so that this store can become a
 * copy of another. */
int mq_leadership_set_log_aside(struct mq *mq, struct mq_error *e);

/* Wait for any flush in progress, and keep new ones from starting.  Call this
 * before killing processes: if one dies in a flush, the result is unknown, and
 * the store must begin a new incarnation.  Returns false, with nothing to
 * release, if flushes cannot be blocked. */
bool mq_leadership_block_flushes(struct mq *mq);
void mq_leadership_unblock_flushes(struct mq *mq);

/* Become the primary for this term, with these replicas as the in-sync set.
 * Fails if the store is no longer in the given incarnation. */
int mq_leadership_begin(struct mq *mq, uint64_t term,
    uint64_t election_incarnation, const char *const *members, size_t count,
    struct mq_error *e);

/* The remaining functions may be called only after mq_leadership_refresh has
 * found the store to be the leader.
 *
 * mq_leadership_end gives up leadership, and wakes the writers that are
 * waiting. */

void mq_leadership_end(struct mq *mq);

/* Allow or block writes.  Does nothing if the store is no longer the leader. */
int mq_leadership_allow_writes(struct mq *mq, bool writers, struct mq_error *e);

/* Set a replica's state in the in-sync set.  Fails if the set is full. */
int mq_leadership_set_member_state(struct mq *mq, const char *member,
    enum mq_set_status standing, struct mq_error *e);
enum mq_set_status mq_leadership_member_state(const struct mq *mq,
    const char *member);

/* Whether the in-sync set has the frame that began this term. */
bool mq_leadership_is_confirmed(const struct mq *mq);

/* Returns 1 if the store's defaults require a replica for every write. */
int mq_leadership_needs_replica(struct mq *mq, struct mq_error *e);

/* Advance the high watermark, and flush if necessary, in case a writer was
 * killed before it could. */
int mq_leadership_advance(struct mq *mq, struct mq_error *e);

#endif
