/* An operator's choice of a broker group's primary. */
#ifndef MQ_FAILOVER_SWITCHOVER_H
#define MQ_FAILOVER_SWITCHOVER_H

#include "failover/etcd_state.h"

/* Ask the primary to hand over to that node, and wait until it is in office.
 * With force and no primary, appoint it, whatever it may lack. */
int mq_switch_over(struct mq_roll *roll, const char *node, bool force,
    int64_t timeout_us, struct mq_error *e);

#endif
