/* Going on with a consumer that another process began, as a server does for a
 * client whose connection was lost. */
#ifndef MQ_BROKER_CONSUME_RESUME_H
#define MQ_BROKER_CONSUME_RESUME_H

#include "broker/consume/queue_reader.h"
#include "broker/group/members.h"

/* Where it had got to in one queue. */
struct mq_place {
	struct mq_queue_id queue;
	uint64_t offset, stop_offset;
	bool before_start;
	uint64_t committed;
	uint64_t doubtful; /* a commit that may have been made; 0 for none */
};

struct mq_resumption {
	uint64_t member; /* whose seat it takes over */
	bool has_peers;
	uint64_t limit; /* 0 if it has not begun: then only member counts */
	struct mq_witness seen;
	uint64_t missed; /* told to the client: expired unread on this handle */
	struct mq_buf places;
};

/* As mq_consumer_open, which is this with NULL.  It sorts the places. */
int mq_consumer_resume(struct mq *mq, const struct mq_consumer_options *options,
    struct mq_resumption *resumption, struct mq_consumer **opened,
    struct mq_error *e);

/* What there is to go on from; the second is for a source just placed. */
struct mq_resumption mq_resumption_of(const struct mq_consumer *c);
struct mq_place mq_place_of(const struct mq_source *source);

/* The steps of opening: before the first look, and once the sources are placed.
 */
int mq_resume_begin(struct mq_consumer *c, struct mq_resumption *resumption,
    struct mq_error *e);
int mq_resume_place(struct mq_consumer *c, struct mq_error *e);

#endif
