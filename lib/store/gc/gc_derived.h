/* Removing the derived files of messages and topics that are gone. */
#ifndef MQ_STORE_GC_GC_DERIVED_H
#define MQ_STORE_GC_GC_DERIVED_H

#include "store/gc/liveness.h"

int mq_store_sweep(struct mq_store *store, const struct mq_census *census,
    struct mq_error *e);

#endif
