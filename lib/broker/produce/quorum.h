/* A producer's wait for replicas before it writes, so that a refusal can be
 * sure that nothing is stored. */
#ifndef MQ_BROKER_PRODUCE_QUORUM_H
#define MQ_BROKER_PRODUCE_QUORUM_H

#include "broker/broker.h"

/* Wait until so many replicas are attached and have room for so many bytes. */
int mq_quorum_admit(struct mq *mq, uint32_t replicas, uint64_t bytes,
    struct mq_error *e);

#endif
