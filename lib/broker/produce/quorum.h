/* Waiting until enough replicas are attached, and have room, before a write.  A
 * producer that fails at this point can be sure that nothing was stored.  The
 * waits after a write are declared in broker.h. */
#ifndef MQ_BROKER_PRODUCE_QUORUM_H
#define MQ_BROKER_PRODUCE_QUORUM_H

#include "broker/broker.h"

/* Wait until this many replicas are attached and have room for this many bytes.
 * Fails with EX_TEMPFAIL after the timeout. */
int mq_quorum_wait_attached(struct mq *mq, uint32_t replicas, uint64_t bytes,
    struct mq_error *e);

#endif
