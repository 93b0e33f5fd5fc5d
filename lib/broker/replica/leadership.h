/* What mq-elect does to its local store. */
#ifndef MQ_BROKER_REPLICA_LEADERSHIP_H
#define MQ_BROKER_REPLICA_LEADERSHIP_H

#include "broker/broker.h"

/* What the store has to show in an election. */
struct mq_fitness {
	struct mq_id store_id;
	uint64_t life; /* 0 if it is damaged */
	uint64_t term, end;
	bool whole;
	uint64_t office; /* the term of the mandate that it holds; or 0 */
};

/* Put the store under this process's election, and say whether etcd has been
 * seen to know the group.  The second notes that it has. */
int mq_mandate_enrol(struct mq *mq, const char *broker, bool *joined,
    struct mq_error *e);
int mq_mandate_join(struct mq *mq, const char *broker, struct mq_error *e);

/* Unless the store is damaged, this also brings mq->defaults up to date. */
int mq_mandate_look(struct mq *mq, struct mq_fitness *fitness,
    struct mq_error *e);

/* After a look that found no damage: has it been told another primary's horizon
 * since it was last in office? */
bool mq_mandate_has_followed(const struct mq *mq);

/* Likewise: returns 1 if the store has no topic, and so nothing to lose. */
int mq_mandate_is_blank(struct mq *mq, struct mq_error *e);

/* Move the whole log to a store under lost/, so that this one can copy another.
 */
int mq_mandate_set_aside(struct mq *mq, struct mq_error *e);

/* A process that is killed in a flush takes the outcome with it, and so ends
 * the store's life.  Wait for one under way, and keep others from beginning.
 * Returns false, with nothing to release, if that cannot be done. */
bool mq_mandate_hold_flushes(struct mq *mq);
void mq_mandate_release_flushes(struct mq *mq);

/* Become the primary of that term, with these others in the set, if the store
 * is still in that life. */
int mq_mandate_take(struct mq *mq, uint64_t term, uint64_t life,
    const char *const *members, size_t count, struct mq_error *e);

/* The rest are for after a look that found a mandate. */

void mq_mandate_drop(struct mq *mq);

/* Let writers in, or keep them out; it is nothing if the mandate has gone. */
int mq_mandate_admit(struct mq *mq, bool writers, struct mq_error *e);

/* Fails if there is no room for another member. */
int mq_mandate_place(struct mq *mq, const char *member,
    enum mq_set_standing standing, struct mq_error *e);
enum mq_set_standing mq_mandate_standing(const struct mq *mq,
    const char *member);

/* Has the set held this term's epoch? */
bool mq_mandate_is_confirmed(const struct mq *mq);

/* Returns 1 if, by default, no write is taken without one. */
int mq_mandate_needs_replica(struct mq *mq, struct mq_error *e);

/* Do for the horizon what a writer that was killed has left undone. */
int mq_mandate_tend(struct mq *mq, struct mq_error *e);

#endif
