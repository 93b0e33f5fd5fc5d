/* Changing a broker group's primary at an operator's request (mq-elect
 * --switch-to). */
#ifndef MQ_FAILOVER_SWITCHOVER_H
#define MQ_FAILOVER_SWITCHOVER_H

#include "failover/etcd_state.h"

/* Ask the primary to hand over to the node, and wait until the node is leading.
 * With force, if the group has no primary or the node is a rival (see
 * candidates.h), appoint the node even though it may lack acknowledged
 * writes. */
int mq_switch_over(struct mq_etcd_state *state, const char *node, bool force,
    int64_t timeout_us, struct mq_error *e);

#endif
