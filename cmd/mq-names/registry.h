/* A name server's table of broker groups, nodes and topics.  Any thread may
 * use it.  Times are on the steady clock. */
#ifndef MQ_NAMES_REGISTRY_H
#define MQ_NAMES_REGISTRY_H

#include "cluster/route/route_table.h"
#include "model/rights.h"

/* After this much silence, a broker group without topics is retired, and a node
 * is dropped from a group that has a live primary. */
#define MQ_ABSENCE_US (600 * MQ_SECOND)

struct mq_registry;

/* Create the registry.  For the first warm_up_us, its answers are marked as
 * incomplete. */
int mq_registry_open(struct mq_registry **opened, int64_t warm_up_us,
    int64_t now_us, struct mq_error *e);
void mq_registry_close(struct mq_registry *r);

/* Record a heartbeat.  The ticket identifies the connection.  Returns 1 if the
 * node should send its list of topics, and otherwise 0. */
int mq_registry_heartbeat(struct mq_registry *r,
    const struct mq_heartbeat *heartbeat, uint64_t ticket, int64_t now_us,
    struct mq_error *e);

/* Record that a connection has ended, which makes its node silent at once. */
void mq_registry_disconnect(struct mq_registry *r, const char *broker,
    uint64_t ticket, int64_t now_us);

/* Retire a broker group.  Fails while any of its nodes is sending
 * heartbeats. */
int mq_registry_retire(struct mq_registry *r, const char *broker,
    int64_t now_us, struct mq_error *e);

/* Read all routes, or the broker groups that hold a topic (struct
 * mq_topic_holder). The table or buffer passed in must be empty. */
int mq_registry_read(struct mq_registry *r, struct mq_route_table *table,
    int64_t now_us, struct mq_error *e);
int mq_registry_holders(struct mq_registry *r, const char *topic,
    const struct mq_rights_check *rights, struct mq_buf *holders,
    struct mq_error *e);

#endif
