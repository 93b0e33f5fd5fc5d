/* One loop, which blocks only to sleep: heed what has happened, keep the leases
 * and the store up to date, and then take for one worker or else sleep.
 *
 * After a failure to take or to start, what is running may finish.  After one
 * to settle it is killed, since its leases cannot be kept. */
#include "pool.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/io.h"
#include "cli/stop.h"

#define EVENTS_MAX 64

/* timeout(1) signals both us and our group, and a hangup comes from both the
 * shell and the kernel.  Signals so close together are one request. */
#define ECHO_US (100 * MQ_MS)

static int
watch(int epoll_fd, int fd, void *flag)
{
	struct epoll_event event = { EPOLLIN, { flag } };

	return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event);
}

int
mq_pool_open(struct mq_pool *pool, char *const *argv, struct mq_error *e)
{
	struct mq_crew *const crew = &pool->crew;

	crew->epoll_fd = pool->child_fd = -1;
	if (mq_command_find(&crew->command, argv, e) == -1 ||
	    (pool->stop_fd = mq_stop_catch_each(e)) == -1 ||
	    (pool->child_fd = mq_process_watch(e)) == -1)
		return -1;
	if ((crew->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) == -1 ||
	    watch(crew->epoll_fd, pool->stop_fd, &pool->stop_ready) == -1 ||
	    watch(crew->epoll_fd, pool->child_fd, &pool->child_ready) == -1 ||
	    (pool->workers = calloc(pool->size, sizeof(*pool->workers))) ==
		NULL)
		return mq_fail(e, errno, "prepare to run %s", argv[0]);
	for (size_t i = 0; i < pool->size; i++)
		pool->workers[i].crew = crew;
	return 0;
}

static void
fail(struct mq_pool *pool, const struct mq_error *e)
{
	if (pool->failure.status == 0)
		pool->failure = *e;
	pool->closing = true;
}

static int
heed_stop(struct mq_pool *pool, int64_t now_us, struct mq_error *e)
{
	eventfd_t count;

	pool->stop_ready = false;
	if (eventfd_read(pool->stop_fd, &count) == -1)
		return mq_fail(e, errno, "count signals");
	if (pool->stopped_us == 0)
		pool->stopped_us = now_us;
	pool->closing = true;
	pool->aborting = now_us - pool->stopped_us >= ECHO_US;
	return 0;
}

/* The signal is read first, so that a later death sends another. */
static int
reap(struct mq_pool *pool, struct mq_error *e)
{
	struct signalfd_siginfo info;
	int status;
	pid_t pid;

	pool->child_ready = false;
	if (read(pool->child_fd, &info, sizeof(info)) == -1 && errno != EAGAIN)
		return mq_fail(e, errno, "wait for the command");
	while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
		for (size_t i = 0; i < pool->size; i++) {
			struct mq_process *const p = &pool->workers[i].process;

			if (p->pid == pid) {
				p->reaped = true;
				p->status = status;
			}
		}
	if (pid == -1 && errno != ECHILD)
		return mq_fail(e, errno, "wait for the command");
	return 0;
}

/* Set the flags of the events that come within the time, or -1 for no limit. */
static int
collect_events(const struct mq_pool *pool, int timeout_ms, struct mq_error *e)
{
	struct epoll_event events[EVENTS_MAX];
	const int count = epoll_wait(pool->crew.epoll_fd, events, EVENTS_MAX,
	    timeout_ms);

	if (count == -1 && errno != EINTR)
		return mq_fail(e, errno, "wait for the command");
	for (int i = 0; i < count; i++)
		if (events[i].data.ptr != NULL)
			*(bool *)events[i].data.ptr = true;
	return 0;
}

static int
heed_events(struct mq_pool *pool, int64_t now_us, struct mq_error *e)
{
	struct mq_error fault;

	if (!pool->polled && collect_events(pool, 0, e) == -1)
		return -1;
	pool->polled = false;
	if ((pool->stop_ready && heed_stop(pool, now_us, e) == -1) ||
	    (pool->child_ready && reap(pool, e) == -1))
		return -1;
	for (size_t i = 0; i < pool->size; i++)
		if (mq_worker_tend(&pool->workers[i], now_us, &fault) == -1)
			fail(pool, &fault);
	return 0;
}

static bool
has_work(const struct mq_pool *pool)
{
	if (mq_prefetch_count(&pool->prefetch) > 0)
		return true;
	for (size_t i = 0; i < pool->size; i++)
		if (mq_worker_load(&pool->workers[i]) > 0)
			return true;
	return false;
}

/* All are renewed together, a third of the way through the oldest. */
static int
renew(struct mq_pool *pool, int64_t now_us, struct mq_error *e)
{
	struct mq_results *const results = &pool->crew.results;

	mq_prefetch_return(&pool->prefetch, results);
	if (mq_results_settle(results, e) == -1)
		return -1;
	for (size_t i = 0; i < pool->size; i++)
		mq_worker_renew(&pool->workers[i]);
	mq_trial_note(&pool->crew.trial, results, MQ_EXTEND);
	if (mq_results_settle(results, e) == -1)
		return -1;
	for (size_t i = 0; i < pool->size; i++)
		mq_worker_check_leases(&pool->workers[i], now_us);
	pool->renew_us = now_us + results->lease_us / 3;
	return 0;
}

static int
keep_up(struct mq_pool *pool, int64_t now_us, struct mq_error *e)
{
	struct mq_results *const results = &pool->crew.results;

	if (pool->renew_us != MQ_NEVER)
		pool->busy_us = now_us;
	/* After a failure, the messages that it returned come before these. */
	if (pool->closing || pool->crew.lost_process ||
	    now_us >= mq_prefetch_due(&pool->prefetch))
		mq_prefetch_return(&pool->prefetch, results);
	pool->crew.lost_process = false;
	if (!has_work(pool) && pool->crew.trial.held.size == 0)
		pool->renew_us = MQ_NEVER;
	if ((now_us >= pool->renew_us && renew(pool, now_us, e) == -1) ||
	    (now_us >= mq_results_due(results) &&
		mq_results_settle(results, e) == -1))
		return -1;
	return now_us >= mq_flush_due(results->mq) ? mq_flush(results->mq, e) :
						     0;
}

/* Of the workers that want more, the one that has least; or NULL. */
static struct mq_worker *
neediest(const struct mq_pool *pool, int64_t now_us)
{
	struct mq_worker *best = NULL;

	for (size_t i = 0; i < pool->size; i++) {
		struct mq_worker *const w = &pool->workers[i];

		if (mq_worker_room(w, now_us) > 0 &&
		    (best == NULL || mq_worker_load(w) < mq_worker_load(best)))
			best = w;
	}
	return best;
}

static uint64_t
allowance(const struct mq_pool *pool)
{
	return pool->max - (pool->taken - pool->crew.results.returned);
}

/* A message leased ahead loses an attempt if mq-work is killed, which must not
 * be its only one. */
static size_t
wanted(const struct mq_pool *pool, const struct mq_worker *w, int64_t now_us)
{
	const struct mq_crew *const crew = &pool->crew;
	size_t count = mq_worker_room(w, now_us);

	if (crew->coprocess && crew->results.attempts > 1 && crew->singles == 0)
		count += mq_prefetch_extra(&pool->prefetch, crew->answers,
		    now_us);
	return (size_t)mq_min(count, allowance(pool));
}

/* Write prefetched messages to the coprocesses that have room, in even shares.
 * Returns whether none is left. */
static bool
distribute(struct mq_pool *pool, int64_t now_us)
{
	struct mq_prefetch *const prefetch = &pool->prefetch;
	const size_t share = (mq_prefetch_count(prefetch) + pool->size - 1) /
	    pool->size;
	struct mq_worker *w;
	struct mq_error e;
	int rc = 1;

	while (rc > 0 && mq_prefetch_count(prefetch) > 0 &&
	    (w = neediest(pool, now_us)) != NULL)
		rc = mq_worker_feed(w, prefetch,
		    mq_min(mq_min(share, mq_prefetch_count(prefetch)),
			mq_worker_room(w, now_us)),
		    now_us, &e);
	if (rc == -1)
		fail(pool, &e);
	return mq_prefetch_count(prefetch) == 0;
}

/* Returns whether there was anything.  Retries are leased one at a time, since
 * each may be a last attempt. */
static bool
supply(struct mq_pool *pool, struct mq_worker *w, int64_t now_us)
{
	struct mq_crew *const crew = &pool->crew;
	const struct mq_job *jobs;
	struct mq_error e;
	const int count = mq_take_jobs(pool->consumer, wanted(pool, w, now_us),
	    1, &jobs, &e);
	int rc = count;

	if (count > 0) {
		pool->taken += (uint64_t)count;
		pool->renew_us = mq_sooner(pool->renew_us,
		    now_us + crew->results.lease_us / 3);
		crew->answers = 0;
		rc = crew->coprocess ?
		    mq_prefetch_fill(&pool->prefetch, &crew->results,
			&crew->output, jobs, (size_t)count, &e) :
		    mq_worker_start_job(w, jobs, &e);
	}
	if (rc == -1)
		fail(pool, &e);
	else
		(void)distribute(pool, mq_clock_steady_us());
	return count != 0;
}

static int64_t
next_due(const struct mq_pool *pool)
{
	const struct mq_results *const results = &pool->crew.results;
	int64_t due_us = mq_sooner(pool->renew_us,
	    mq_sooner(mq_results_due(results), mq_flush_due(results->mq)));

	due_us = mq_sooner(due_us, mq_prefetch_due(&pool->prefetch));
	for (size_t i = 0; i < pool->size; i++)
		due_us = mq_sooner(due_us, mq_worker_due(&pool->workers[i]));
	return due_us;
}

static int
await_workers(struct mq_pool *pool, struct mq_error *e)
{
	const int64_t due_us = next_due(pool), now_us = mq_clock_steady_us();
	int64_t nap_us = MQ_NEVER;

	for (size_t i = 0; i < pool->size; i++)
		nap_us = mq_sooner(nap_us, mq_worker_nap(&pool->workers[i]));
	if (nap_us != MQ_NEVER && nap_us > now_us)
		return mq_poll(NULL, 0, mq_sooner(nap_us, due_us)) == -1 ?
		    mq_fail(e, errno, "wait for the command") :
		    0;
	pool->polled = true;
	if (due_us == MQ_NEVER)
		return collect_events(pool, -1, e);
	return collect_events(pool,
	    due_us <= now_us ?
		0 :
		(int)mq_sooner((due_us - now_us) / MQ_MS + 1, INT_MAX),
	    e);
}

/* No other message is left to show whether the command works. */
static bool
fails_trial(struct mq_pool *pool)
{
	if (pool->crew.trial.held.size > 0)
		fail(pool, &pool->crew.trial.fault);
	return pool->crew.trial.held.size > 0;
}

/* A worker has room, and a take has just found nothing for it. */
static int
await_messages(struct mq_pool *pool, int64_t now_us, struct mq_error *e)
{
	const bool busy = has_work(pool) ||
	    mq_consumer_supply(pool->consumer) == MQ_MORE;
	const int64_t quit_us = busy || pool->idle_us == MQ_NEVER ?
	    MQ_NEVER :
	    pool->busy_us + pool->idle_us;

	if (!busy &&
	    (fails_trial(pool) || now_us >= quit_us ||
		mq_consumer_finished(pool->consumer))) {
		pool->closing = true;
		return 0;
	}
	return mq_wait(pool->consumer, mq_sooner(next_due(pool), quit_us), e);
}

static int
advance(struct mq_pool *pool, int64_t now_us, struct mq_error *e)
{
	struct mq_worker *w;

	if (!distribute(pool, now_us))
		return pool->closing ? 0 : await_workers(pool, e);
	if (pool->closing || (allowance(pool) == 0 && !has_work(pool))) {
		(void)fails_trial(pool);
		pool->closing = true;
		return 0;
	}
	if ((w = neediest(pool, now_us)) == NULL || allowance(pool) == 0)
		return await_workers(pool, e);
	if (mq_results_settle(&pool->crew.results, e) == -1)
		return -1;
	return supply(pool, w, now_us) ? 0 : await_messages(pool, now_us, e);
}

/* Returns whether any process is left to wait for. */
static bool
dismiss(struct mq_pool *pool, int64_t now_us)
{
	bool running = false;

	for (size_t i = 0; i < pool->size; i++) {
		mq_worker_dismiss(&pool->workers[i], now_us);
		running |= pool->workers[i].process.pid != 0;
	}
	return running;
}

static int
loop(struct mq_pool *pool, struct mq_error *e)
{
	for (;;) {
		const int64_t now_us = mq_clock_steady_us();

		if (heed_events(pool, now_us, e) == -1 ||
		    keep_up(pool, now_us, e) == -1)
			return -1;
		if (pool->aborting || (pool->closing && !dismiss(pool, now_us)))
			return 0;
		if ((pool->closing ? await_workers(pool, e) :
				     advance(pool, now_us, e)) == -1)
			return -1;
	}
}

int
mq_pool_run(struct mq_pool *pool, struct mq_error *e)
{
	struct mq_results *const results = &pool->crew.results;

	pool->renew_us = MQ_NEVER;
	pool->busy_us = mq_clock_steady_us();
	if (loop(pool, e) == -1)
		fail(pool, e);
	for (size_t i = 0; i < pool->size; i++)
		mq_worker_close(&pool->workers[i]);
	mq_prefetch_return(&pool->prefetch, results);
	mq_trial_note(&pool->crew.trial, results, MQ_RETURN);
	if (mq_results_settle(results, e) == -1)
		fail(pool, e);
	if (pool->failure.status == 0)
		return results->dead + mq_consumer_buried(pool->consumer) > 0;
	*e = pool->failure;
	return -1;
}

void
mq_pool_close(struct mq_pool *pool)
{
	free(pool->workers);
	mq_prefetch_free(&pool->prefetch);
	mq_results_free(&pool->crew.results);
	mq_environment_free(&pool->crew.environment);
	mq_output_free(&pool->crew.output);
	mq_close_fd(&pool->crew.epoll_fd);
	mq_close_fd(&pool->child_fd);
}
