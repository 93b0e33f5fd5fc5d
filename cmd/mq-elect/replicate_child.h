/* The mq-replicate that mq-elect keeps running on a replica.  It is a separate
 * process so that it can be killed at once, whatever it is waiting for. */
#ifndef MQ_ELECT_REPLICATE_CHILD_H
#define MQ_ELECT_REPLICATE_CHILD_H

#include "cli/process.h"
#include "model/replica.h"

/* The caller sets store, name and timeout_us, and zeroes the rest. */
struct mq_replicate_child {
	const char *store, *name;
	int64_t timeout_us;

	char source[MQ_LOCATION_SIZE];
	uint64_t term; /* 0 if there is no primary to replicate from */
	struct mq_process process;
	int64_t start_us; /* do not start it before this time */
};

/* The callbacks follow and stop of struct mq_elector_options. */
int mq_replicate_child_follow(void *child, const char *address, uint64_t term,
    struct mq_error *e);
int mq_replicate_child_stop(void *child, struct mq_error *e);

/* Restart the child if it is not running: at once if we stopped it, and after a
 * pause if it exited by itself. */
int mq_replicate_child_restart(struct mq_replicate_child *c,
    struct mq_error *e);

#endif
