/* A store's topics as a name server keeps them: a line "NAME QUEUES" for each,
 * in the order of their names. */
#ifndef MQ_CLUSTER_ROUTE_TOPIC_LIST_H
#define MQ_CLUSTER_ROUTE_TOPIC_LIST_H

#include "cluster/route/route_table.h"
#include "model/rights.h"

/* Of a local store. */
int mq_topic_list_make(struct mq *mq, struct mq_buf *list, struct mq_error *e);

/* Count all its topics and queues; false if it is no such list. */
bool mq_topic_list_check(struct mq_bytes list, struct mq_holder *all);

/* Of one that has been checked, the lines that a name or glob could match. */
struct mq_bytes mq_topic_list_narrow(struct mq_bytes list, const char *topic);

/* In such lines, count those that match the name or glob, and to
 * which the guard allows any right. */
void mq_topic_list_match(struct mq_bytes lines, const char *topic,
    const struct mq_guard *guard, struct mq_holder *found);

#endif
