/* Resuming a consumer that another process opened.  A server does this for a
 * client that has reconnected. */
#ifndef MQ_BROKER_CONSUME_RESUME_H
#define MQ_BROKER_CONSUME_RESUME_H

#include "broker/consume/queue_reader.h"
#include "broker/group/members.h"

/* The consumer's position in one queue. */
struct mq_resume_position {
	struct mq_queue_id queue;
	uint64_t offset, stop_offset;
	bool before_start;
	uint64_t committed;
	uint64_t doubtful; /* a commit whose reply was lost, or 0 */
};

/* What a client remembers of its consumer, and sends when it reconnects. */
struct mq_resumption {
	uint64_t member; /* the member id to take over */
	bool has_peers;
	/* 0 if reading had not begun, in which case only member is used. */
	uint64_t limit;
	struct mq_frame_marker seen;
	/* Messages that expired unread on this handle, to be reported to the
	 * client. */
	uint64_t missed;
	struct mq_buf places;
};

/* Open a consumer and resume it.  With a NULL resumption, this is
 * mq_consumer_open.  Sorts resumption->places. */
int mq_consumer_resume(struct mq *mq, const struct mq_consumer_options *options,
    struct mq_resumption *resumption, struct mq_consumer **opened,
    struct mq_error *e);

/* Return the state that a client needs in order to resume later.
 * mq_resume_position_of is for a queue reader that has just been given its
 * start. */
struct mq_resumption mq_resumption_of(const struct mq_consumer *c);
struct mq_resume_position mq_resume_position_of(const struct mq_queue_reader
	*reader);

/* The two steps of resuming.  Call them before the first refresh, and once the
 * queue readers have start offsets. */
int mq_resume_begin(struct mq_consumer *c, struct mq_resumption *resumption,
    struct mq_error *e);
int mq_resume_place(struct mq_consumer *c, struct mq_error *e);

#endif
