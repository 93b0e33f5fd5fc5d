/* Moving held messages into their queues. */
#ifndef MQ_BROKER_PRODUCE_RELEASE_H
#define MQ_BROKER_PRODUCE_RELEASE_H

#include "broker/broker.h"
#include "store/state/work_records.h"

/* The frames being released in one unit. */
struct mq_release {
	struct mq *mq;
	struct mq_log log; /* its own: it reads ahead, past the published end */
	struct mq_fetcher fetcher;
	struct mq_buf records;	   /* for the unit's work frame */
	struct mq_batch_head head; /* of the frame last opened */
	struct mq_frame frame;
	struct mq_topic topic; /* its topic */
	char name[MQ_NAME_MAX + 1];
	struct mq_demand demand; /* the most that the topics demand */
};

void mq_release_init(struct mq_release *r, struct mq *mq);

/* These are for a build function, which calls the first at its start.  Opening
 * returns 0 if the frame's topic has been deleted. */
void mq_release_begin(struct mq_release *r);
int mq_release_open(struct mq_release *r, const struct mq_held *held,
    struct mq_error *e);
int mq_release_add(struct mq_release *r, struct mq_error *e);

void mq_release_free(struct mq_release *r);

/* Make such a unit, from the start of *r to its end, and flush it if need be.
 */
int mq_release_write(struct mq_release *r, struct mq *mq, struct mq_write write,
    struct mq_error *e);

/* Release those of the topic's timers that are due: all, or with promptly only
 * as many as one short write takes.  It needs a view, and may change it. Lowers
 * *next_us, on the steady clock, to when it is worth calling again.  Returns 1
 * if it released any.  If it cannot write, the observer is told and they wait.
 */
int mq_release_due(struct mq *mq, uint64_t generation, bool promptly,
    int64_t *next_us, struct mq_error *e);

/* The same, in full, for every topic.  The second needs no view. */
int mq_release_each(struct mq *mq, int64_t *next_us, struct mq_error *e);
int mq_release_all(struct mq *mq, struct mq_error *e);

#endif
