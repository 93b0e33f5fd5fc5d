/* The list of a store's topics that a broker sends to the name servers: a line
 * "NAME QUEUES" for each topic, sorted by name. */
#ifndef MQ_CLUSTER_ROUTE_TOPIC_LIST_H
#define MQ_CLUSTER_ROUTE_TOPIC_LIST_H

#include "cluster/route/route_table.h"
#include "model/rights.h"

/* Build the list for a local store. */
int mq_topic_list_make(struct mq *mq, struct mq_buf *list, struct mq_error *e);

/* Validate a list, and add up its topics and queues in *all.  Returns false if
 * it is malformed. */
bool mq_topic_list_check(struct mq_bytes list, struct mq_topic_holder *all);

/* Return the range of lines in a valid list that a name or glob could match. */
struct mq_bytes mq_topic_list_narrow(struct mq_bytes list, const char *topic);

/* Count in *found the lines that match the name or glob, leaving out topics on
 * which the user has no rights. */
void mq_topic_list_match(struct mq_bytes lines, const char *topic,
    const struct mq_rights_check *rights, struct mq_topic_holder *found);

#endif
