/* Deciding transactions by asking a user's command about each. */
#ifndef MQ_TXN_CHECKBACK_H
#define MQ_TXN_CHECKBACK_H

#include "mq.h"

/* Returns 1 if any could not be decided, having reported why for each.  Only a
 * failure of the store keeps the rest from being tried. */
int mq_resolve(struct mq *mq, const struct mq_transaction *txns, size_t count,
    char *const *command, struct mq_error *e);

#endif
