/* Every cursor in the store, for work that looks across groups. */
#ifndef MQ_BROKER_GROUP_CURSORS_H
#define MQ_BROKER_GROUP_CURSORS_H

#include "store/store.h"

struct mq_cursor {
	struct mq_queue_id queue;
	uint64_t offset;
	const char *group;
};

/* All zeros to begin. */
struct mq_cursors {
	/* struct mq_cursor, by generation, group and queue. */
	struct mq_buf list;

	struct mq_buf names;
};

int mq_cursors_load(struct mq_cursors *cursors, struct mq_state *state,
    struct mq_error *e);
void mq_cursors_free(struct mq_cursors *cursors);

int mq_group_missing(const struct mq_dir *dir, const char *group,
    struct mq_error *e);

/* Fail unless the group has a cursor. */
int mq_group_check(struct mq_store *store, const char *group,
    struct mq_error *e);

/* One group's cursors in one topic.  Where it has none, as in a queue added
 * since it last read, it is at the start. */
struct mq_reading {
	const struct mq_cursor *cursors;
	size_t count;
};

/* Move *reading, all zeros at first, to the topic's next group. */
bool mq_cursors_next(const struct mq_cursors *cursors, uint64_t generation,
    struct mq_reading *reading);
uint64_t mq_reading_offset(const struct mq_reading *reading, uint32_t queue);

/* As mq_cursors_load, for a build function that needs only one topic's. */
int mq_cursors_load_of(struct mq_cursors *cursors, struct mq_state *state,
    uint64_t generation, struct mq_error *e);

/* Call this before a write that lists cursors or ledgers, so that the walk of
 * the state table is done without the write lock. */
struct mq;
int mq_cursors_prepare(struct mq *mq, struct mq_error *e);

#endif
