/* The functions in the table of routes (routes.c), grouped by source file. */
#ifndef MQ_HTTP_ROUTES_H
#define MQ_HTTP_ROUTES_H

#include "exchange.h"

/* read.c and lookup.c */
step_fn route_read, route_find_key, route_find_id;

/* lease.c and ack.c */
step_fn route_lease, route_ack, route_nack, route_extend;

/* topics.c */
work_fn route_topics, route_topic, route_topic_create, route_topic_set,
    route_topic_delete;
step_fn route_queues;

/* groups.c */
work_fn route_groups, route_group, route_seek, route_redrive,
    route_group_delete;

/* status.c */
step_fn route_status, route_brokers, route_metrics, route_health;

#endif
