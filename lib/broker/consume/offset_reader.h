/* Reading messages by offset under the write lock, where nothing expires.  It
 * keeps its place, so that going on from the last offset costs no search. */
#ifndef MQ_BROKER_CONSUME_OFFSET_READER_H
#define MQ_BROKER_CONSUME_OFFSET_READER_H

#include "broker/consume/queue_reader.h"
#include "log/messages.h"
#include "mq.h"

struct mq_reader {
	struct mq_store *store;
	const char *group;		/* whose private messages it sees */
	const struct mq_filter *filter; /* NULL passes all */
	uint64_t effort; /* roughly the bytes read; the caller may clear it */

	uint64_t view;
	struct mq_source source;
	struct mq_log log;
	struct mq_unpacker unpacker;
	bool unpacking;
};

/* Past this effort a read gives up, so that others get the lock. */
#define MQ_EFFORT_MAX (2 * MQ_MIB)

void mq_reader_init(struct mq_reader *r, struct mq_store *store,
    const char *group);

/* Turn to a queue, each time that the lock is taken.  Sets source.state to
 * what it was before the unit. */
int mq_reader_turn(struct mq_reader *r, struct mq_queue queue,
    struct mq_error *e);

/* Returns 1 with the first message from *offset on and before end, good until
 * the next call, and *offset just past it.  Or returns 0, with *offset as far
 * as there are none. */
int mq_reader_next(struct mq_reader *r, uint64_t *offset, uint64_t end,
    struct mq_message *message, struct mq_error *e);

void mq_reader_free(struct mq_reader *r);

#endif
