#include "broker/growth.h"

#include "broker/group/cursors.h"
#include "store/state/deferred.h"

int
mq_growth_check_deferred(struct mq *mq, const char *name, uint64_t generation,
    struct mq_error *e)
{
	struct mq_timers timers;
	int found = mq_timers_get(&mq->store.state, generation, &timers, e);

	if (found == 1)
		return mq_refuse(e, EX_TEMPFAIL,
		    "add queues to %s: it has delayed messages, which would lose "
		    "their order; wait until they are due, or use a new topic",
		    name);
	if (found == 0 &&
	    (found = mq_deferred_has_prepared(&mq->store.state, generation,
		 e)) == 1)
		return mq_refuse(e, EX_TEMPFAIL,
		    "add queues to %s: it has prepared messages, which would lose "
		    "their order; commit or abort their transaction first (mq-txn "
		    "list shows it)",
		    name);
	return found;
}

/* Name the group only if the caller may read it, since it may be another
 * user's. */
static int
refuse_backlog(const struct mq *mq, const char *name, const char *group,
    struct mq_error *e)
{
	const bool visible = mq_rights_allow(&mq->rights_check, MQ_READ,
	    MQ_OF_GROUP, group);

	return mq_refuse(e, EX_TEMPFAIL,
	    "add queues to %s: %s%s has a backlog, which would lose its order; "
	    "let it catch up first",
	    name, visible ? "group " : "a group", visible ? group : "");
}

/* A group may have no cursor in a queue that was added earlier.  All of that
 * queue then counts as its backlog. */
int
mq_growth_check_groups(struct mq *mq, const char *name, uint64_t generation,
    uint32_t queues, struct mq_error *e)
{
	struct mq_state *const state = &mq->store.state;
	struct mq_cursors cursors = { 0 };
	struct mq_group_cursors group_cursors = { 0 };
	int rc = mq_cursors_load_of(&cursors, state, generation, e);

	while (rc != -1 &&
	    mq_cursors_next(&cursors, generation, &group_cursors))
		for (struct mq_queue_id id = { generation, 0 };
		     rc != -1 && id.number < queues; id.number++) {
			struct mq_queue_state queue;

			if ((rc = mq_state_get_queue(state, id, &queue, e)) ==
				1 &&
			    mq_max(mq_group_cursors_offset(&group_cursors,
				       id.number),
				queue.first_offset) < queue.next_offset)
				rc = refuse_backlog(mq, name,
				    group_cursors.cursors->group, e);
		}
	mq_cursors_free(&cursors);
	return rc == -1 ? -1 : 0;
}
