/* Which messages of a topic its settings no longer keep. */
#ifndef MQ_BROKER_GC_RETENTION_H
#define MQ_BROKER_GC_RETENTION_H

#include "broker/broker.h"
#include "broker/gc/gap_plan.h"

/* A queue's head moved forward. */
struct mq_expiry {
	size_t name; /* where its topic is in the caller's names */
	struct mq_queue_id queue;
	bool spares_unread;
	uint64_t from_offset, to_offset;
	uint64_t from_entry, first_entry; /* before and afterwards */

	/* Past the position of the last frame with any of them. */
	uint64_t reach;

	uint64_t bytes; /* of the frames that die */
	uint64_t gap_messages,
	    gap_bytes; /* of those, what had expired before */
};

/* The least offset that some group has still to read; UINT64_MAX if none reads
 * the topic. */
uint64_t mq_unread_floor(const struct mq_cursors *cursors,
    struct mq_queue_id queue);

/* What holds expired messages back. */
struct mq_holders {
	const struct mq_cursors *cursors;
	const struct mq_replica *replica; /* the one furthest behind, or NULL */
};

/* Add an expiry to expiries for each queue that has one, add to gaps what
 * expires behind an unfinished job, and tell the observer
 * of each group or replica that holds messages back, and of old messages that
 * stay because the topic has neither a group nor a max-age. */
int mq_retention_plan(struct mq *mq, const char *name,
    const struct mq_topic *topic, const struct mq_holders *holders,
    struct mq_buf *expiries, struct mq_gap_plan *gaps, struct mq_error *e);

/* For a replica: add one, which expires nothing more, for each queue whose
 * first entries are of frames that the log says have expired. */
int mq_retention_follow(struct mq *mq, const char *name,
    const struct mq_topic *topic, struct mq_buf *expiries, struct mq_error *e);

#endif
