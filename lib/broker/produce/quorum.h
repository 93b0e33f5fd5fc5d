/* Waiting until enough replicas are attached, and have room, before a write.  A
 * producer that fails at this point can be sure that nothing was stored.  The
 * waits after a write are declared in broker.h.  Here too are the steps of both
 * waits, for a caller that must not block. */
#ifndef MQ_BROKER_PRODUCE_QUORUM_H
#define MQ_BROKER_PRODUCE_QUORUM_H

#include "broker/broker.h"

/* Wait until this many replicas are attached and have room for this many bytes.
 * Fails with EX_TEMPFAIL after the timeout. */
int mq_quorum_wait_attached(struct mq *mq, uint32_t replicas, uint64_t bytes,
    struct mq_error *e);

/* The longest sleep between checks.  Nothing wakes a waiting writer when the
 * store is demoted or recovered. */
#define MQ_QUORUM_RECHECK_US (100 * MQ_MS)

/* Refresh, and make sure that the view is shared, as the calls below need. */
int mq_quorum_refresh(struct mq_store *store, struct mq_error *e);

/* Returns how many replicas are attached and have room for this many bytes. */
int mq_quorum_attached(const struct mq_store *store, uint64_t bytes,
    struct mq_error *e);

/* Fill *e for a wait that ended with too few of those, and return -1. */
int mq_quorum_fail_unattached(const struct mq *mq, uint32_t count,
    uint32_t wanted, uint64_t bytes, int64_t waited_us, struct mq_error *e);

/* Returns 1 if the required replicas and any in-sync set have a write.  If they
 * do not, returns 0 if timed_out_us is -1, and otherwise fails, saying that it
 * has waited for so long. */
int mq_quorum_confirmed(struct mq *mq, struct mq_durability durability,
    struct mq_written *written, int64_t timed_out_us, struct mq_error *e);

#endif
