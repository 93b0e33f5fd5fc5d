/* A producer's part in a transaction, and the decision that ends it. */
#ifndef MQ_BROKER_PRODUCE_TXN_H
#define MQ_BROKER_PRODUCE_TXN_H

#include "broker/produce/release.h"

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

/* A commit or an abort.  Once it is written, free its release with
 * mq_release_free, and make the write as durable as release.durability. */
struct mq_decision {
	const char *name;
	uint64_t status, found;
	struct mq_release release;
};

void mq_decision_init(struct mq_decision *d, struct mq *mq, const char *name,
    bool commit);

/* The build function.  It reads the prepared messages from the log, so they
 * must not be in the same unit. */
int mq_decision_build(struct mq_store *store, void *decision,
    struct mq_error *e);

/* Fail if the transaction had already been decided the other way. */
int mq_decision_check(const struct mq_decision *d, struct mq_error *e);

#endif
