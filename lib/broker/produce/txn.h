/* A producer's part in a transaction. */
#ifndef MQ_BROKER_PRODUCE_TXN_H
#define MQ_BROKER_PRODUCE_TXN_H

#include "broker/broker.h"

/* Set the first two. */
struct mq_party {
	struct mq *mq;
	const char *name;
	uint64_t id; /* of the transaction, once joined */
};

/* All are for build functions.  Open the transaction if need be, and bar its
 * commit until the seal. */
int mq_party_join(struct mq_party *party, struct mq_error *e);
int mq_party_seal(const struct mq_party *party, uint64_t messages,
    struct mq_error *e);

/* Fail if it has been aborted since. */
int mq_party_check(const struct mq_party *party, struct mq_error *e);

#endif
