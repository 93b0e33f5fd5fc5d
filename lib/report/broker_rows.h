/* The tables that show a cluster's broker groups. */
#ifndef MQ_REPORT_BROKER_ROWS_H
#define MQ_REPORT_BROKER_ROWS_H

#include "mq.h"

/* Each function adds one table, or its JSON Lines, to out.  brokers is the
 * array that mq_brokers fills in. */
void mq_add_brokers(const struct mq_buf *brokers, bool json,
    struct mq_buf *out);
void mq_add_nodes(const struct mq_buf *brokers, bool json, struct mq_buf *out);
void mq_add_broker_replicas(const struct mq_buf *brokers, bool json,
    struct mq_buf *out);

#endif
