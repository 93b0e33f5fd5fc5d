/* The threads that run the blocking drivers for the network engine.  A thread
 * is started only when all the others are busy. */
#ifndef MQ_API_NETWORK_POOL_H
#define MQ_API_NETWORK_POOL_H

#include <pthread.h>

#include "async/async.h"

/* Writes and reads each leave some threads to the other kind, since either may
 * wait until the timeout. */
#define MQ_POOL_THREADS 8
#define MQ_POOL_SHARE 6

struct mq_pool_job {
	/* Called in a thread of the pool. */
	int (*run)(struct mq_pool_job *job, struct mq_error *e);

	/* Called afterwards by mq_pool_collect, with NULL or the error. */
	void (*done)(struct mq_pool_job *job, const struct mq_error *failure);

	/* The caller must not have more than MQ_POOL_SHARE writes at once. */
	bool writes;

	/* Run it even if it was waiting while another job found the server to
	 * be down.  Otherwise it gets that job's error, so that a queue of jobs
	 * does not take one timeout for each. */
	bool must_run;

	TAILQ_ENTRY(mq_pool_job) link;
	int64_t queued_us;
	struct mq_error error; /* its status is 0 on success */
};

TAILQ_HEAD(mq_pool_jobs, mq_pool_job);

struct mq_pool {
	struct mq_async *async;
	size_t outstanding; /* jobs added and not yet collected */
	pthread_t threads[MQ_POOL_THREADS];
	atomic_bool has_finished;

	pthread_mutex_t lock; /* for the rest */
	pthread_cond_t work;
	struct mq_pool_jobs writes, reads, finished;
	size_t started, idle, waiting, reading;
	bool stopping;
};

/* This starts one thread, so that a job never lacks one. */
int mq_pool_start(struct mq_pool *pool, struct mq_async *async,
    struct mq_error *e);

/* No job may be outstanding. */
void mq_pool_stop(struct mq_pool *pool);

void mq_pool_add(struct mq_pool *pool, struct mq_pool_job *job);

/* Call done for each job that has finished. */
void mq_pool_collect(struct mq_pool *pool);

#endif
