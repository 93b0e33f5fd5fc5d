/* Watching this node's health, and publishing any problem in etcd.  Each probe
 * has a thread, and one more judges and publishes.  That one never touches the
 * store, so it goes on when the disk has hung all the others. */
#ifndef MQ_FAILOVER_MONITOR_H
#define MQ_FAILOVER_MONITOR_H

#include "failover/elect.h"

struct mq_monitor;

/* Returns once every probe has a result, or after half a lease.  The options,
 * and the roll's prefix and broker, must last until the monitor is stopped. */
int mq_monitor_start(struct mq_monitor **started,
    const struct mq_elector_options *options, const struct mq_roll *roll,
    struct mq_error *e);

/* It waits for no probe.  The last thread to end frees the monitor. */
void mq_monitor_stop(struct mq_monitor *m);

void mq_monitor_read(struct mq_monitor *m, struct mq_health *health);
void mq_monitor_set_min_free(struct mq_monitor *m, uint64_t bytes);

/* Have the files for etcd read again. */
void mq_monitor_reload(struct mq_monitor *m);

#endif
