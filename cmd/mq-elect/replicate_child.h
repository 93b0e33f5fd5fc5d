/* The mq-replicate that mq-elect keeps running.  It is a process so that it can
 * be ended at once, whatever it is waiting for. */
#ifndef MQ_ELECT_REPLICATE_CHILD_H
#define MQ_ELECT_REPLICATE_CHILD_H

#include "cli/process.h"
#include "model/replica.h"

/* Set the first three. */
struct mq_copier {
	const char *store, *name;
	int64_t timeout_us;

	char source[MQ_LOCATION_SIZE];
	uint64_t term; /* 0 if there is nothing to copy from */
	struct mq_process process;
	int64_t start_us; /* not before */
};

/* As the follow and the stop of struct mq_elector_options. */
int mq_copier_follow(void *copier, const char *address, uint64_t term,
    struct mq_error *e);
int mq_copier_stop(void *copier, struct mq_error *e);

/* Start it again: at once if it was stopped, and after a pause if it ended. */
int mq_copier_tend(struct mq_copier *c, struct mq_error *e);

#endif
