/* Reading a queue's messages by offset.  Without the write lock, a frame may
 * expire while it is read, which shows as MQ_BAD_LOG or MQ_BAD_QUEUE.  The
 * reader keeps its position, so continuing from the last offset needs no
 * search. */
#ifndef MQ_BROKER_CONSUME_OFFSET_READER_H
#define MQ_BROKER_CONSUME_OFFSET_READER_H

#include "broker/consume/queue_reader.h"
#include "log/messages.h"
#include "mq.h"

struct mq_offset_reader {
	struct mq_store *store;
	const char *group; /* also read this group's private messages */
	const struct mq_filter *filter; /* NULL passes every message */
	uint64_t effort; /* roughly the bytes read; the caller may reset it */

	uint64_t view;
	struct mq_queue_reader queue_reader;
	struct mq_log log;
	struct mq_unpacker unpacker;
	bool unpacking;
};

/* A read stops once effort reaches this, so that the caller can let other
 * writers have the lock. */
#define MQ_EFFORT_MAX (2 * MQ_MIB)

void mq_offset_reader_init(struct mq_offset_reader *r, struct mq_store *store,
    const char *group);

/* Select the queue to read.  Call this again each time the lock is taken.  It
 * sets queue_reader.state to the queue's state before the current unit. */
int mq_offset_reader_select(struct mq_offset_reader *r, struct mq_queue queue,
    struct mq_error *e);

/* Find the first wanted message in the range from *offset up to end.  Returns 1
 * with the message, valid until the next call, and *offset just past it.
 * Otherwise returns 0 with *offset moved past what was searched, which is short
 * of end if the effort limit was reached. */
int mq_offset_reader_next(struct mq_offset_reader *r, uint64_t *offset,
    uint64_t end, struct mq_message *message, struct mq_error *e);

void mq_offset_reader_free(struct mq_offset_reader *r);

#endif
