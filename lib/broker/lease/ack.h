/* The steps of mq_acknowledge, for a caller that does the writing itself. */
#ifndef MQ_BROKER_LEASE_ACK_H
#define MQ_BROKER_LEASE_ACK_H

#include "broker/consume/offset_reader.h"
#include "broker/lease/inflight_update.h"

struct mq_ack_request {
	struct mq *mq;
	/* Sorted by queue, group and offset, and then in the order given. */
	struct mq_outcome **order;
	size_t count;
	/* Outcomes handled by earlier units, and by those and the current
	 * unit. */
	size_t done, reached;
	bool whole; /* use one unit, however long that takes */
	int64_t now_us;
	struct mq_durability durability;
	struct mq_inflight_update update;
	bool readable;	   /* the caller may read the topic */
	struct mq_run run; /* the in-flight range that was last looked up */
	struct mq_offset_reader reader;
	/* Why a dead letter did not fit, if status is not 0. */
	struct mq_error no_room;
	size_t no_room_at; /* that outcome's index in order */
};

/* Call mq_ack_request_free even if this fails. */
int mq_ack_request_init(struct mq_ack_request *s, struct mq *mq,
    struct mq_outcome *outcomes, size_t count, struct mq_error *e);
void mq_ack_request_free(struct mq_ack_request *s);

/* The build function.  After each write, set done to reached, and write again
 * until that is count. */
int mq_ack_request_build(struct mq_store *store, void *acks,
    struct mq_error *e);

/* Fail if a dead letter did not fit.  The other outcomes are stored. */
int mq_ack_request_check(const struct mq_ack_request *s, struct mq_error *e);

#endif
