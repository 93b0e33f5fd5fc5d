/* What a consumer that shares by lease keeps between takes. */
#ifndef MQ_BROKER_LEASE_LEASE_H
#define MQ_BROKER_LEASE_LEASE_H

#include "broker/consume/offset_reader.h"
#include "broker/lease/inflight_update.h"

struct mq_taking {
	int64_t cutoff_us; /* what falls due after this is for another run */
	size_t turn;	   /* the source to look at first */
	size_t stay;	   /* takes for which it keeps that turn */
	uint64_t takes;
	uint64_t buried;
	bool pending; /* the last take left something that may come to us */
	bool passing; /* and that is there now */

	struct mq_book book;
	struct mq_reader reader;
	struct mq_buf jobs, bytes;
};

/* After the consumer's first round. */
void mq_taking_begin(struct mq_consumer *c);
void mq_taking_free(struct mq_taking *t);

/* Give the next take this number.  If it repeats one whose jobs never reached
 * the member, first give those back, untried. */
int mq_taking_number(struct mq_consumer *c, uint64_t number, bool repeated,
    struct mq_error *e);

#endif
