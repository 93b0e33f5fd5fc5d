#include "api/network/pool.h"

#include "base/thread.h"
#include "wire/protocol.h"

static struct mq_pool_job *
take_job(struct mq_pool *pool)
{
	struct mq_pool_jobs *const jobs = !TAILQ_EMPTY(&pool->writes) ||
		pool->reading == MQ_POOL_SHARE ?
	    &pool->writes :
	    &pool->reads;
	struct mq_pool_job *const job = TAILQ_FIRST(jobs);

	if (job != NULL) {
		TAILQ_REMOVE(jobs, job, link);
		pool->waiting--;
		pool->reading += !job->writes;
	}
	return job;
}

static void
share_outage(struct mq_pool *pool, const struct mq_error *e, int64_t started_us)
{
	struct mq_pool_job *job, *next;

	TAILQ_FOREACH_SAFE (job, &pool->reads, link, next) {
		if (job->must_run || job->queued_us > started_us)
			continue;
		job->error = *e;
		TAILQ_REMOVE(&pool->reads, job, link);
		TAILQ_INSERT_TAIL(&pool->finished, job, link);
		pool->waiting--;
	}
}

/* Called with the lock, which it releases meanwhile. */
static void
run_job(struct mq_pool *pool, struct mq_pool_job *job)
{
	const int64_t started_us = mq_clock_steady_us();

	(void)pthread_mutex_unlock(&pool->lock);
	if (job->run(job, &job->error) != -1)
		job->error.status = 0;
	(void)pthread_mutex_lock(&pool->lock);
	pool->reading -= !job->writes;
	if (job->error.status != 0 && job->error.code == MQ_CONNECTION_LOST)
		share_outage(pool, &job->error, started_us);
	TAILQ_INSERT_TAIL(&pool->finished, job, link);
	atomic_store(&pool->has_finished, true);
	/* Counted as idle already, or the caller that is woken next would start
	 * another thread. */
	pool->idle++;
	(void)pthread_mutex_unlock(&pool->lock);
	mq_async_wake(pool->async);
	(void)pthread_mutex_lock(&pool->lock);
}

static void *
work(void *arg)
{
	struct mq_pool *const pool = arg;
	struct mq_pool_job *job;

	(void)pthread_mutex_lock(&pool->lock);
	while (!pool->stopping)
		if ((job = take_job(pool)) != NULL) {
			pool->idle--;
			run_job(pool, job);
		} else {
			(void)pthread_cond_wait(&pool->work, &pool->lock);
		}
	(void)pthread_mutex_unlock(&pool->lock);
	return NULL;
}

/* Called with the lock.  Returns 0 or an errno. */
static int
add_thread(struct mq_pool *pool)
{
	const int code = mq_thread_start(&pool->threads[pool->started], work,
	    pool);

	pool->started += code == 0;
	pool->idle += code == 0;
	return code;
}

int
mq_pool_start(struct mq_pool *pool, struct mq_async *async, struct mq_error *e)
{
	int code;

	*pool = (struct mq_pool){ async, .lock = PTHREAD_MUTEX_INITIALIZER,
		.work = PTHREAD_COND_INITIALIZER };
	TAILQ_INIT(&pool->writes);
	TAILQ_INIT(&pool->reads);
	TAILQ_INIT(&pool->finished);
	(void)pthread_mutex_lock(&pool->lock);
	code = add_thread(pool);
	(void)pthread_mutex_unlock(&pool->lock);
	return code == 0 ? 0 : mq_fail(e, code, "start a thread");
}

void
mq_pool_stop(struct mq_pool *pool)
{
	(void)pthread_mutex_lock(&pool->lock);
	pool->stopping = true;
	(void)pthread_mutex_unlock(&pool->lock);
	(void)pthread_cond_broadcast(&pool->work);
	for (size_t i = 0; i < pool->started; i++)
		(void)pthread_join(pool->threads[i], NULL);
}

/* If no thread can be started, the job waits for one of the others. */
void
mq_pool_add(struct mq_pool *pool, struct mq_pool_job *job)
{
	job->queued_us = mq_clock_steady_us();
	pool->outstanding++;
	(void)pthread_mutex_lock(&pool->lock);
	TAILQ_INSERT_TAIL(job->writes ? &pool->writes : &pool->reads, job,
	    link);
	if (++pool->waiting > pool->idle && pool->started < MQ_POOL_THREADS)
		(void)add_thread(pool);
	(void)pthread_mutex_unlock(&pool->lock);
	(void)pthread_cond_signal(&pool->work);
}

void
mq_pool_collect(struct mq_pool *pool)
{
	struct mq_pool_jobs finished = TAILQ_HEAD_INITIALIZER(finished);
	struct mq_pool_job *job, *next;

	if (!atomic_exchange(&pool->has_finished, false))
		return;
	(void)pthread_mutex_lock(&pool->lock);
	TAILQ_CONCAT(&finished, &pool->finished, link);
	(void)pthread_mutex_unlock(&pool->lock);
	TAILQ_FOREACH_SAFE (job, &finished, link, next) {
		/* done may free the job, or add it again. */
		struct mq_error failure;
		const bool failed = job->error.status != 0;

		if (failed)
			failure = job->error;
		pool->outstanding--;
		job->done(job, failed ? &failure : NULL);
	}
}
