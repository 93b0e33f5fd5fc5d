/* Keeping workers supplied with a group's messages, until none is left or a
 * signal says to stop. */
#ifndef MQ_WORK_POOL_H
#define MQ_WORK_POOL_H

#include "worker.h"

#define MQ_POOL_MAX 1024

struct mq_pool {
	/* For the caller to set.  The consumer, and the store in the crew's
	 * results, are not needed until it runs. */
	struct mq_crew crew;
	struct mq_consumer *consumer;
	size_t size;
	uint64_t max;	 /* attempts to make */
	int64_t idle_us; /* or MQ_NEVER */

	struct mq_worker *workers;
	struct mq_prefetch prefetch;
	int stop_fd, child_fd;
	bool stop_ready, child_ready;
	bool polled; /* the last sleep has collected the events */
	uint64_t taken;
	int64_t renew_us, busy_us, stopped_us;
	bool closing;		 /* no more is to be taken */
	bool aborting;		 /* nor finished */
	struct mq_error failure; /* the first; its status is 0 if none */
};

/* Catches the stop signals.  The crew's epoll descriptor is then the one for
 * the consumer's cancel_fd.  Close the pool even if this fails. */
int mq_pool_open(struct mq_pool *pool, char *const *argv, struct mq_error *e);

/* Returns 1 if any message became a dead letter, otherwise 0. */
int mq_pool_run(struct mq_pool *pool, struct mq_error *e);

void mq_pool_close(struct mq_pool *pool);

#endif
