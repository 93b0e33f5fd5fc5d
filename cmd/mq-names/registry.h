/* What a name server knows.  It is in memory that the processes forked after
 * its opening share, and any of them may be killed at any moment.  Times are of
 * the steady clock. */
#ifndef MQ_NAMES_REGISTRY_H
#define MQ_NAMES_REGISTRY_H

#include "cluster/route/route_table.h"
#include "model/rights.h"

/* After this much silence a group without topics is retired, and a node is
 * dropped from a group that goes on without it. */
#define MQ_ABSENCE_US (600 * MQ_SECOND)

struct mq_registry;

/* For warm_up_us it does not claim to be complete. */
int mq_registry_open(struct mq_registry **opened, int64_t warm_up_us,
    int64_t now_us, struct mq_error *e);
void mq_registry_close(struct mq_registry *r);

/* Returns 1 if it wants the node's list of topics, otherwise 0.  The ticket
 * tells one connection from another. */
int mq_registry_hear(struct mq_registry *r, const struct mq_beat *beat,
    uint64_t ticket, int64_t now_us, struct mq_error *e);

/* The connection has ended, so its node is silent from now. */
void mq_registry_miss(struct mq_registry *r, const char *broker,
    uint64_t ticket, int64_t now_us);

/* It is refused while any node of the group is heard. */
int mq_registry_retire(struct mq_registry *r, const char *broker,
    int64_t now_us, struct mq_error *e);

/* Each adds to an empty one; holders is of struct mq_holder. */
int mq_registry_read(struct mq_registry *r, struct mq_atlas *atlas,
    int64_t now_us, struct mq_error *e);
int mq_registry_holders(struct mq_registry *r, const char *topic,
    const struct mq_guard *guard, struct mq_buf *holders, int64_t now_us,
    struct mq_error *e);

#endif
