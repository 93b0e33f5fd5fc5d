/* Releasing deferred messages, delayed or prepared, by copying them into their
 * queues.  A timer is the state's record of one delayed frame.
 *
 * No daemon watches the timers.  A delayed message is released by the first
 * process with write access that needs its topic once it is due: a consumer
 * (mq_wait wakes up for this), a producer before it appends, a query, a seek,
 * mq-stat, mq-gc or a replica source.  txn.c releases prepared messages. */
#ifndef MQ_BROKER_PRODUCE_RELEASE_H
#define MQ_BROKER_PRODUCE_RELEASE_H

#include "broker/broker.h"
#include "store/state/work_records.h"

/* The state for releasing frames in one unit. */
struct mq_release {
	struct mq *mq;
	/* A separate reader, because it reads ahead past the committed end of
	 * the log. */
	struct mq_log log;
	struct mq_fetcher fetcher;
	struct mq_buf records;	   /* the body of the unit's work frame */
	struct mq_batch_head head; /* of the frame last opened */
	struct mq_frame frame;
	struct mq_topic topic; /* that frame's topic */
	char name[MQ_NAME_MAX + 1];
	struct mq_durability
	    durability; /* the strictest of the topics' requirements */
};

void mq_release_init(struct mq_release *r, struct mq *mq);

/* Call this at the start of the build function. */
void mq_release_begin(struct mq_release *r);

/* For the build function: read the head of a deferred frame.  Returns 1, or 0
 * if its topic has been deleted. */
int mq_release_open(struct mq_release *r, const struct mq_deferred *deferred,
    struct mq_error *e);

/* For the build function: add a copy of the opened frame to its queue. */
int mq_release_add(struct mq_release *r, struct mq_error *e);

void mq_release_free(struct mq_release *r);

/* Initialise *r, write a unit with write.build, flush it if the topics require
 * that, and free *r. */
int mq_release_write(struct mq_release *r, struct mq *mq, struct mq_write write,
    struct mq_error *e);

/* Release a topic's timers that are due: all of them or, with promptly, only as
 * many as fit in one short write.  Needs a view, and may replace it.  Lowers
 * *next_us to the steady time at which to call again.  Returns 1 if it released
 * any, otherwise 0.  If the store cannot be written, it tells the observer and
 * leaves the timers for later. */
int mq_release_due(struct mq *mq, uint64_t generation, bool promptly,
    int64_t *next_us, struct mq_error *e);

/* Release all the due timers of every topic.  Needs a view. */
int mq_release_each(struct mq *mq, int64_t *next_us, struct mq_error *e);

/* As mq_release_each, but refreshes the view itself, and also drops the timers
 * of deleted topics. */
int mq_release_all(struct mq *mq, struct mq_error *e);

#endif
