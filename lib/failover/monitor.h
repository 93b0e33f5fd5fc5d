/* Monitoring this node's health, and publishing any problem in etcd.  Each
 * probe (probe.h) runs in its own thread, and one more thread evaluates and
 * publishes the results.  That thread never touches the store, so it keeps
 * working when a hung disk blocks all the others. */
#ifndef MQ_FAILOVER_MONITOR_H
#define MQ_FAILOVER_MONITOR_H

#include "failover/elect.h"

struct mq_monitor;

/* Start the threads, and return once every probe has a result, or after half a
 * lease.  The options, and the state's prefix and broker, must stay valid until
 * the monitor is stopped. */
int mq_monitor_start(struct mq_monitor **started,
    const struct mq_elector_options *options, const struct mq_etcd_state *state,
    struct mq_error *e);

/* Stop without waiting for the probes.  The last thread to end frees the
 * monitor. */
void mq_monitor_stop(struct mq_monitor *m);

void mq_monitor_read(struct mq_monitor *m, struct mq_health *health);
void mq_monitor_set_min_free(struct mq_monitor *m, uint64_t bytes);

/* Reread the certificate and password files for etcd. */
void mq_monitor_reload(struct mq_monitor *m);

#endif
