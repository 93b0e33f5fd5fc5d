/* What mq-elect does: take part until it is stopped, or show how things stand.
 */
#ifndef MQ_ELECT_ELECTION_H
#define MQ_ELECT_ELECTION_H

#include "failover/elect.h"

/* The follow of the options is filled in here. */
int mq_election_run(struct mq_elector_options *options, struct mq_roll *roll,
    struct mq_error *e);

/* List the nodes.  Returns 1, having said why, if there is no primary. */
int mq_election_show(struct mq_roll *roll, bool json, struct mq_error *e);

#endif
