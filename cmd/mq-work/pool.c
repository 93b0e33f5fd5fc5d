/*
 * mq-work's main loop. Each turn handles events, renews leases and stores
 * verdicts as they fall due, and then either leases messages for one worker or
 * sleeps.
 *
 * After a failure to lease a message or start a command, running commands may
 * finish. After a failure to store verdicts they are killed, because their
 * leases can no longer be renewed.
 */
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

/* Stop signals this close together count as one. timeout(1) signals both us and
 * our process group, and a hangup comes from both the shell and the kernel. */
#define SAME_SIGNAL_US (100 * MQ_MS)

static int
watch_fd(int epoll_fd, int fd, void *flag)
{
	struct epoll_event event = { EPOLLIN, { flag } };

	return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event);
}

int
mq_pool_open(struct mq_pool *pool, char *const *argv, struct mq_error *e)
{
	struct mq_worker_shared *const shared = &pool->shared;

	shared->epoll_fd = pool->child_fd = -1;
	if (mq_command_find(&shared->command, argv, e) == -1 ||
	    (pool->stop_fd = mq_stop_catch_each(e)) == -1 ||
	    (pool->child_fd = mq_process_watch(e)) == -1)
		return -1;
	if ((shared->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) == -1 ||
	    watch_fd(shared->epoll_fd, pool->stop_fd, &pool->stop_ready) ==
		-1 ||
	    watch_fd(shared->epoll_fd, pool->child_fd, &pool->child_ready) ==
		-1 ||
	    (pool->workers = calloc(pool->size, sizeof(*pool->workers))) ==
		NULL)
		return mq_fail(e, errno, "prepare to run %s", argv[0]);
	for (size_t i = 0; i < pool->size; i++)
		pool->workers[i].shared = shared;
	return 0;
}

static void
record_failure(struct mq_pool *pool, const struct mq_error *e)
{
	if (pool->failure.status == 0)
		pool->failure = *e;
	pool->closing = true;
}

static int
handle_stop_signal(struct mq_pool *pool, int64_t now_us, struct mq_error *e)
{
	eventfd_t count;

	pool->stop_ready = false;
	if (eventfd_read(pool->stop_fd, &count) == -1)
		return mq_fail(e, errno, "count signals");
	if (pool->stopped_us == 0)
		pool->stopped_us = now_us;
	pool->closing = true;
	pool->aborting = now_us - pool->stopped_us >= SAME_SIGNAL_US;
	return 0;
}

/* Read the signal before reaping, so that a child that dies later raises a new
 * event. */
static int
reap_children(struct mq_pool *pool, struct mq_error *e)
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

/* Wait up to timeout_ms (-1 for no limit), and set the flag of each event. */
static int
collect_events(const struct mq_pool *pool, int timeout_ms, struct mq_error *e)
{
	struct epoll_event events[EVENTS_MAX];
	const int count = epoll_wait(pool->shared.epoll_fd, events, EVENTS_MAX,
	    timeout_ms);

	if (count == -1 && errno != EINTR)
		return mq_fail(e, errno, "wait for the command");
	for (int i = 0; i < count; i++)
		if (events[i].data.ptr != NULL)
			*(bool *)events[i].data.ptr = true;
	return 0;
}

static int
handle_events(struct mq_pool *pool, int64_t now_us, struct mq_error *e)
{
	struct mq_error fault;

	if (!pool->polled && collect_events(pool, 0, e) == -1)
		return -1;
	pool->polled = false;
	if ((pool->stop_ready && handle_stop_signal(pool, now_us, e) == -1) ||
	    (pool->child_ready && reap_children(pool, e) == -1))
		return -1;
	for (size_t i = 0; i < pool->size; i++)
		if (mq_worker_update(&pool->workers[i], now_us, &fault) == -1)
			record_failure(pool, &fault);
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

/* Renew all leases together. This falls due a third of the way through the
 * oldest. */
static int
renew_leases(struct mq_pool *pool, int64_t now_us, struct mq_error *e)
{
	struct mq_ack_batch *const acks = &pool->shared.acks;

	mq_prefetch_return(&pool->prefetch, acks);
	if (mq_ack_batch_store(acks, e) == -1)
		return -1;
	for (size_t i = 0; i < pool->size; i++)
		mq_worker_renew(&pool->workers[i]);
	mq_command_check_add_verdicts(&pool->shared.check, acks, MQ_EXTEND);
	if (mq_ack_batch_store(acks, e) == -1)
		return -1;
	for (size_t i = 0; i < pool->size; i++)
		mq_worker_check_leases(&pool->workers[i], now_us);
	pool->renew_us = now_us + acks->lease_us / 3;
	return 0;
}

static int
do_due_work(struct mq_pool *pool, int64_t now_us, struct mq_error *e)
{
	struct mq_ack_batch *const acks = &pool->shared.acks;

	if (pool->renew_us != MQ_NEVER)
		pool->busy_us = now_us;
	/* After a coprocess fails, return the prefetched messages too, so that
	 * those it had are leased again first. */
	if (pool->closing || pool->shared.lost_process ||
	    now_us >= mq_prefetch_due(&pool->prefetch))
		mq_prefetch_return(&pool->prefetch, acks);
	pool->shared.lost_process = false;
	if (!has_work(pool) && pool->shared.check.held.size == 0)
		pool->renew_us = MQ_NEVER;
	if ((now_us >= pool->renew_us && renew_leases(pool, now_us, e) == -1) ||
	    (now_us >= mq_ack_batch_due(acks) &&
		mq_ack_batch_store(acks, e) == -1))
		return -1;
	return now_us >= mq_flush_due(acks->mq) ? mq_flush(acks->mq, e) : 0;
}

/* Return the least loaded of the workers that have room, or NULL. */
static struct mq_worker *
least_loaded_worker(const struct mq_pool *pool, int64_t now_us)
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
attempts_left(const struct mq_pool *pool)
{
	return pool->max - (pool->leased - pool->shared.acks.returned);
}

/* Return how many messages to lease for w, including any to prefetch. A
 * prefetched message loses an attempt if mq-work is killed, so there is no
 * prefetching with --attempts 1. */
static size_t
lease_count(const struct mq_pool *pool, const struct mq_worker *w,
    int64_t now_us)
{
	const struct mq_worker_shared *const shared = &pool->shared;
	size_t count = mq_worker_room(w, now_us);

	if (shared->coprocess && shared->acks.attempts > 1 &&
	    shared->singles == 0)
		count += mq_prefetch_extra(&pool->prefetch, shared->answers,
		    now_us);
	return (size_t)mq_min(count, attempts_left(pool));
}

/* Write prefetched messages to the coprocesses that have room, in even shares.
 * Returns true if none is left. */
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
	    (w = least_loaded_worker(pool, now_us)) != NULL)
		rc = mq_worker_send(w, prefetch,
		    mq_min(mq_min(share, mq_prefetch_count(prefetch)),
			mq_worker_room(w, now_us)),
		    now_us, &e);
	if (rc == -1)
		record_failure(pool, &e);
	return mq_prefetch_count(prefetch) == 0;
}

/* Lease messages and start work on them. Returns false if none was available.
 * Retries are leased one at a time, since each may be a last attempt. */
static bool
lease_for_worker(struct mq_pool *pool, struct mq_worker *w, int64_t now_us)
{
	struct mq_worker_shared *const shared = &pool->shared;
	const struct mq_job *jobs;
	struct mq_error e;
	const int count = mq_lease_jobs(pool->consumer,
	    lease_count(pool, w, now_us), 1, &jobs, &e);
	int rc = count;

	if (count > 0) {
		pool->leased += (uint64_t)count;
		pool->renew_us = mq_sooner(pool->renew_us,
		    now_us + shared->acks.lease_us / 3);
		shared->answers = 0;
		rc = shared->coprocess ?
		    mq_prefetch_fill(&pool->prefetch, &shared->acks,
			&shared->output, jobs, (size_t)count, &e) :
		    mq_worker_start_job(w, jobs, &e);
	}
	if (rc == -1)
		record_failure(pool, &e);
	else
		(void)distribute(pool, mq_clock_steady_us());
	return count != 0;
}

static int64_t
next_due(const struct mq_pool *pool)
{
	const struct mq_ack_batch *const acks = &pool->shared.acks;
	int64_t due_us = mq_sooner(pool->renew_us,
	    mq_sooner(mq_ack_batch_due(acks), mq_flush_due(acks->mq)));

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

/* Call this when no other message is left to show whether the command works. If
 * tasks are held (command_check.h), the pool fails and this returns true. */
static bool
fail_if_tasks_held(struct mq_pool *pool)
{
	if (pool->shared.check.held.size > 0)
		record_failure(pool, &pool->shared.check.fault);
	return pool->shared.check.held.size > 0;
}

/* A worker has room but no message was available. Wait for one, or start
 * closing if the work is over. */
static int
await_messages(struct mq_pool *pool, int64_t now_us, struct mq_error *e)
{
	const bool busy = has_work(pool) ||
	    mq_consumer_fetch_state(pool->consumer) == MQ_MORE;
	const int64_t quit_us = busy || pool->idle_us == MQ_NEVER ?
	    MQ_NEVER :
	    pool->busy_us + pool->idle_us;

	if (!busy &&
	    (fail_if_tasks_held(pool) || now_us >= quit_us ||
		mq_consumer_finished(pool->consumer))) {
		pool->closing = true;
		return 0;
	}
	return mq_wait(pool->consumer, mq_sooner(next_due(pool), quit_us), e);
}

static int
lease_or_wait(struct mq_pool *pool, int64_t now_us, struct mq_error *e)
{
	struct mq_worker *w;

	if (!distribute(pool, now_us))
		return pool->closing ? 0 : await_workers(pool, e);
	if (pool->closing || (attempts_left(pool) == 0 && !has_work(pool))) {
		(void)fail_if_tasks_held(pool);
		pool->closing = true;
		return 0;
	}
	if ((w = least_loaded_worker(pool, now_us)) == NULL ||
	    attempts_left(pool) == 0)
		return await_workers(pool, e);
	if (mq_ack_batch_store(&pool->shared.acks, e) == -1)
		return -1;
	return lease_for_worker(pool, w, now_us) ?
	    0 :
	    await_messages(pool, now_us, e);
}

/* Tell the workers that no more messages will come. Returns true if any process
 * is still running. */
static bool
dismiss_workers(struct mq_pool *pool, int64_t now_us)
{
	bool running = false;

	for (size_t i = 0; i < pool->size; i++) {
		mq_worker_dismiss(&pool->workers[i], now_us);
		running |= pool->workers[i].process.pid != 0;
	}
	return running;
}

static int
run_loop(struct mq_pool *pool, struct mq_error *e)
{
	for (;;) {
		const int64_t now_us = mq_clock_steady_us();

		if (handle_events(pool, now_us, e) == -1 ||
		    do_due_work(pool, now_us, e) == -1)
			return -1;
		if (pool->aborting ||
		    (pool->closing && !dismiss_workers(pool, now_us)))
			return 0;
		if ((pool->closing ? await_workers(pool, e) :
				     lease_or_wait(pool, now_us, e)) == -1)
			return -1;
	}
}

int
mq_pool_run(struct mq_pool *pool, struct mq_error *e)
{
	struct mq_ack_batch *const acks = &pool->shared.acks;

	pool->renew_us = MQ_NEVER;
	pool->busy_us = mq_clock_steady_us();
	if (run_loop(pool, e) == -1)
		record_failure(pool, e);
	for (size_t i = 0; i < pool->size; i++)
		mq_worker_close(&pool->workers[i]);
	mq_prefetch_return(&pool->prefetch, acks);
	mq_command_check_add_verdicts(&pool->shared.check, acks, MQ_RETURN);
	if (mq_ack_batch_store(acks, e) == -1)
		record_failure(pool, e);
	if (pool->failure.status == 0)
		return acks->dead + mq_consumer_dead_lettered(pool->consumer) >
		    0;
	*e = pool->failure;
	return -1;
}

void
mq_pool_close(struct mq_pool *pool)
{
	free(pool->workers);
	mq_prefetch_free(&pool->prefetch);
	mq_ack_batch_free(&pool->shared.acks);
	mq_environment_free(&pool->shared.environment);
	mq_output_free(&pool->shared.output);
	mq_close_fd(&pool->shared.epoll_fd);
	mq_close_fd(&pool->child_fd);
}
