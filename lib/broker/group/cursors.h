/* A list of all the cursors in a store, for work that spans groups, such as
 * retention and statistics. */
#ifndef MQ_BROKER_GROUP_CURSORS_H
#define MQ_BROKER_GROUP_CURSORS_H

#include "store/store.h"

struct mq_cursor {
	struct mq_queue_id queue;
	uint64_t offset;
	const char *group;
};

/* Starts as all zeros. */
struct mq_cursors {
	/* struct mq_cursor, sorted by generation, group and queue. */
	struct mq_buf list;

	struct mq_buf names;
};

/* Fill the list with every cursor in the state, replacing what it held. */
int mq_cursors_load(struct mq_cursors *cursors, struct mq_state *state,
    struct mq_error *e);
void mq_cursors_free(struct mq_cursors *cursors);

/* Fill *e for a group that does not exist, and return -1. */
int mq_group_missing(const struct mq_dir *dir, const char *group,
    struct mq_error *e);

/* Fail with EX_NOINPUT unless the group has a cursor. */
int mq_group_check(struct mq_store *store, const char *group,
    struct mq_error *e);

/* One group's cursors in one topic.  A group that has no cursor in a queue,
 * such as one added since it last read, is at the start of that queue. */
struct mq_group_cursors {
	const struct mq_cursor *cursors;
	size_t count;
};

/* Advance *reading, which starts as all zeros, to the next group that reads the
 * topic.  Returns false after the last. */
bool mq_cursors_next(const struct mq_cursors *cursors, uint64_t generation,
    struct mq_group_cursors *group_cursors);

/* Returns the group's cursor in a queue, or 0 if it has none. */
uint64_t mq_group_cursors_offset(const struct mq_group_cursors *group_cursors,
    uint32_t queue);

/* Load only the cursors of one topic.  This is for build functions. */
int mq_cursors_load_of(struct mq_cursors *cursors, struct mq_state *state,
    uint64_t generation, struct mq_error *e);

/* Call this before a write that lists cursors or in-flight ranges.  It indexes
 * the state table first, so that the table is not scanned under the write
 * lock. */
struct mq;
int mq_cursors_prepare(struct mq *mq, struct mq_error *e);

#endif
