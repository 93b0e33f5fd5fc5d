/* A producer's part in a transaction. */
#ifndef MQ_BROKER_PRODUCE_TXN_H
#define MQ_BROKER_PRODUCE_TXN_H

#include "broker/broker.h"

/* Initialise with mq and name set. */
struct mq_txn_producer {
	struct mq *mq;
	const char *name;
	uint64_t id; /* the transaction's id, once joined */
};

/* For a build function: join the transaction, opening it if necessary.  It
 * cannot be committed until this producer is sealed. */
int mq_txn_producer_join(struct mq_txn_producer *producer, struct mq_error *e);

/* For a build function: record that the producer has finished, and how many
 * messages it prepared. */
int mq_txn_producer_seal(const struct mq_txn_producer *producer,
    uint64_t messages, struct mq_error *e);

/* For a build function: fail if the transaction has been aborted since the
 * join. */
int mq_txn_producer_check(const struct mq_txn_producer *producer,
    struct mq_error *e);

#endif
