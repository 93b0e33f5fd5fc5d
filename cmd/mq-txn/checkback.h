/* mq-txn resolve: decide open transactions by asking the user's command about
 * each. */
#ifndef MQ_TXN_CHECKBACK_H
#define MQ_TXN_CHECKBACK_H

#include "mq.h"

/* Run command for each transaction, and commit or abort as it answers. Returns
 * 0 if all were decided, or 1 if some were not, having reported why for each.
 * Only a failure of the store, which returns -1, stops it early. */
int mq_checkback_resolve(struct mq *mq, const struct mq_transaction *txns,
    size_t count, char *const *command, struct mq_error *e);

#endif
