/* The two main modes of mq-elect: taking part in elections, and --status. */
#ifndef MQ_ELECT_ELECTION_H
#define MQ_ELECT_ELECTION_H

#include "failover/elect.h"

/* Take part in elections until a signal says to stop.  This fills in the
 * options' follow, stop and arg. */
int mq_election_run(struct mq_elector_options *options,
    struct mq_etcd_state *state, struct mq_error *e);

/* Print the group's nodes.  If there is no primary, say why and return 1. */
int mq_election_show(struct mq_etcd_state *state, bool json,
    struct mq_error *e);

#endif
