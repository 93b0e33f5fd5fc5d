/* Working out which messages of a topic its retention settings no longer
 * keep. */
#ifndef MQ_BROKER_GC_RETENTION_H
#define MQ_BROKER_GC_RETENTION_H

#include "broker/broker.h"
#include "broker/gc/gap_plan.h"

/* The expiry of the messages at the start of one queue. */
struct mq_expiry {
	/* Offset of the topic's name in the caller's list of names. */
	size_t name;
	struct mq_queue_id queue;
	bool keeps_unread; /* the topic has unread=keep */
	uint64_t from_offset, to_offset;
	/* The queue's first entry, before and after. */
	uint64_t from_entry, first_entry;

	/* Just past the position of the last frame that has an expiring
	 * message. */
	uint64_t reach;

	uint64_t bytes; /* size of the frames that expire completely */
	uint64_t gap_messages,
	    gap_bytes; /* the part that had already expired, as gaps */
};

/* Returns the lowest offset that some group has yet to read, or UINT64_MAX if
 * no group reads the topic. */
uint64_t mq_unread_floor(const struct mq_cursors *cursors,
    struct mq_queue_id queue);

/* The groups and the replica for which expired messages may have to be kept. */
struct mq_holders {
	const struct mq_cursors *cursors;
	const struct mq_replica *replica; /* the furthest behind, or NULL */
};

/* Plan the retention of one topic.  Appends a struct mq_expiry to expiries for
 * each queue that needs one, and adds to gaps what expires after an unfinished
 * job.  Tells the observer about each group or replica for which messages are
 * kept, and about old messages that are kept because the topic has neither a
 * group nor a max-age. */
int mq_retention_plan(struct mq *mq, const char *name,
    const struct mq_topic *topic, const struct mq_holders *holders,
    struct mq_buf *expiries, struct mq_gap_plan *gaps, struct mq_error *e);

/* For a replica: append a struct mq_expiry for each queue that still has
 * entries for frames that the log says have expired.  This expires no further
 * messages. */
int mq_retention_follow(struct mq *mq, const char *name,
    const struct mq_topic *topic, struct mq_buf *expiries, struct mq_error *e);

#endif
