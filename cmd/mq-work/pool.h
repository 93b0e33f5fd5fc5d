/* Keep workers supplied with a group's messages, until none is left or a stop
 * signal arrives. */
#ifndef MQ_WORK_POOL_H
#define MQ_WORK_POOL_H

#include "worker.h"

#define MQ_POOL_MAX 1024

struct mq_pool {
	/* Set by the caller. consumer and shared.acks.mq are not needed until
	 * mq_pool_run. */
	struct mq_worker_shared shared;
	struct mq_consumer *consumer;
	size_t size;
	uint64_t max;	 /* attempts to make in all (-m) */
	int64_t idle_us; /* or MQ_NEVER */

	struct mq_worker *workers;
	struct mq_prefetch prefetch;
	int stop_fd, child_fd;
	bool stop_ready, child_ready;
	bool polled; /* the last sleep already collected the events */
	uint64_t leased;
	int64_t renew_us, busy_us, stopped_us;
	bool closing;		 /* lease no more messages */
	bool aborting;		 /* do not wait for running commands either */
	struct mq_error failure; /* the first error; status is 0 if none */
};

/* Prepare the pool, and start catching stop signals. The consumer's cancel_fd
 * must then be shared.epoll_fd. Call mq_pool_close even if this fails. */
int mq_pool_open(struct mq_pool *pool, char *const *argv, struct mq_error *e);

/* Run until the work is over. Returns 1 if any message was dead-lettered, 0 if
 * none was, and -1 on error. */
int mq_pool_run(struct mq_pool *pool, struct mq_error *e);

void mq_pool_close(struct mq_pool *pool);

#endif
