#include <errno.h>
#include <stdlib.h>

#include "broker/async/engine_state.h"
#include "broker/reads/reads.h"
#include "log/error_codes.h"

/* An idle writer closes its files, in case they have been deleted. */
#define IDLE_US (10 * MQ_SECOND)

struct mq_opening *
mq_opening_get(struct mq_async *async, struct mq_error *e)
{
	struct mq_local *const l = async->state;

	if (l->opening != NULL && l->opening->failure.status == 0)
		return l->opening;
	if (l->open_failure.status != 0) {
		*e = l->open_failure;
		return NULL;
	}
	if (l->opening != NULL)
		mq_async_wake(async); /* to open it after this one is dropped */
	else if (!l->is_opening && mq_flusher_open(&l->flusher, e) == -1)
		return NULL;
	l->is_opening = l->opening == NULL;
	mq_error_set(e, EX_UNAVAILABLE, MQ_WOULD_WAIT,
	    "store %s is being opened", async->options.store);
	return NULL;
}

void
mq_opening_hold(struct mq_opening *opening)
{
	opening->users++;
}

void
mq_opening_release(struct mq_opening *opening)
{
	struct mq_error ignored;

	if (--opening->users > 0)
		return;
	/* Only the flusher flushes, so closing cannot fail. */
	opening->mq->flush_due_us = MQ_NEVER;
	(void)mq_close(opening->mq, &ignored);
	free(opening);
}

bool
mq_opening_report(struct mq_async *async, struct mq_opening *opening,
    const struct mq_error *e)
{
	const struct mq_store *const store = &opening->mq->store;

	if (opening->failure.status != 0)
		return true;
	if (store->flush_error.status != 0)
		opening->failure = store->flush_error;
	else if (store->replaced || (e != NULL && e->code == MQ_REPLACED))
		(void)mq_dir_fail_replaced(&store->dir, &opening->failure);
	else
		return false;
	mq_async_wake(async);
	return true;
}

static void
adopt_opened(struct mq_local *l, const struct mq_flusher_news *news)
{
	struct mq_error ignored; /* nothing was written */

	l->is_opening = false;
	if (news->opened == NULL) {
		l->open_failure = news->error;
	} else if ((l->opening = malloc(sizeof(*l->opening))) == NULL) {
		(void)mq_fail(&l->open_failure, errno, "open store %s",
		    l->async->options.store);
		(void)mq_close(news->opened, &ignored);
		mq_flusher_close(&l->flusher);
	} else {
		const struct mq_dir *const dir = &news->opened->store.dir;

		*l->opening = (struct mq_opening){ news->opened, 1,
			.number = ++l->openings };
		news->opened->store.wakeups = &l->wakeups;
		l->async->found = true;
		l->stores += dir->format_device != l->format_device ||
		    dir->format_inode != l->format_inode;
		l->format_device = dir->format_device;
		l->format_inode = dir->format_inode;
	}
}

static void
release_opening(struct mq_local *l)
{
	struct mq_store *const store = &l->opening->mq->store;

	mq_wakeups_finish(&l->wakeups, store->control);
	store->wakeups = NULL;
	mq_opening_release(l->opening);
	l->opening = NULL;
}

static void
drop_opening(struct mq_local *l)
{
	struct mq_opening *const opening = l->opening;

	/* A new store may get the same inode. */
	if (opening->failure.code == MQ_REPLACED)
		l->format_inode = 0;
	mq_durable_request(l);
	mq_durable_abandon(l, &opening->failure);
	mq_write_queue_restart(l);
	mq_flusher_close(&l->flusher);
	l->idle_us = MQ_NEVER;
	l->idle_units = 0;
	release_opening(l);
}

static void
finish_wakeups_if_due(struct mq_local *l)
{
	if (l->wakeups.due_us == 0)
		return;
	if (mq_clock_steady_us() >= l->wakeups.due_us)
		mq_wakeups_finish(&l->wakeups, l->opening->mq->store.control);
	else
		mq_local_due(l, l->wakeups.due_us);
}

static void
close_files_if_idle(struct mq_local *l)
{
	struct mq_store *const store = &l->opening->mq->store;

	if (l->idle_us != MQ_NEVER && mq_clock_steady_us() >= l->idle_us) {
		l->idle_us = MQ_NEVER;
		if (store->units == l->idle_units) {
			mq_log_close(&store->log);
			mq_queues_close(&store->queues);
		}
	}
	if (l->idle_us == MQ_NEVER && store->units != l->idle_units) {
		l->idle_us = mq_clock_steady_us() + IDLE_US;
		l->idle_units = store->units;
	}
	mq_local_due(l, l->idle_us);
}

static bool
has_failed(const struct mq_local *l)
{
	return l->opening != NULL && l->opening->failure.status != 0;
}

static void
run_engine(struct mq_async *async)
{
	struct mq_local *const l = async->state;
	struct mq_flusher_news news;

	async->due_us = MQ_NEVER;
	l->open_failure.status = 0;
	mq_reads_begin(l->reads);
	if (mq_flusher_take_news(&l->flusher, &news)) {
		if (news.open_ended)
			adopt_opened(l, &news);
		else if (l->opening != NULL)
			mq_durable_take_news(l, &news);
	}
	if (has_failed(l))
		drop_opening(l);
	mq_write_queue_run(l);
	/* The flush need not wait for the reads. */
	if (l->opening != NULL)
		mq_durable_request(l);
	mq_local_due(l, mq_reads_run(l->reads));
	if (l->opening != NULL && !has_failed(l)) {
		mq_durable_run(l);
		finish_wakeups_if_due(l);
		close_files_if_idle(l);
	}
	if (has_failed(l))
		async->due_us = 0;
}

static void
cancel_op(struct mq_async *async, struct mq_op *op)
{
	const struct mq_local *const l = async->state;

	mq_reads_cancel(l->reads, op);
}

static int
open_engine(struct mq_async *async, struct mq_error *e)
{
	struct mq_local *const l = calloc(1, sizeof(*l));

	if (l == NULL)
		return mq_fail(e, errno, "open store %s", async->options.store);
	l->async = l->replica_watch.async = async;
	l->idle_us = MQ_NEVER;
	mq_flusher_init(&l->flusher, async);
	TAILQ_INIT(&l->arrived);
	TAILQ_INIT(&l->ready);
	TAILQ_INIT(&l->held);
	TAILQ_INIT(&l->flushing);
	TAILQ_INIT(&l->replicating);
	async->state = l;
	if ((l->reads = mq_reads_open(async, e)) != NULL)
		return 0;
	free(l);
	return -1;
}

static int
close_engine(struct mq_async *async, struct mq_error *e)
{
	struct mq_local *const l = async->state;
	const bool owes_flush = l->opening != NULL &&
	    l->opening->mq->store.unflushed.end != 0;
	int rc;

	mq_reads_close(l->reads);
	mq_replica_watch_end(&l->replica_watch);
	if (l->opening != NULL)
		mq_durable_request(l);
	rc = mq_flusher_end(&l->flusher, e);
	if (rc == 0 && owes_flush && l->flusher.scheduled > l->flushed)
		rc = mq_durable_check_last(l, e);
	if (rc == 0 && l->broken_promise.status != 0) {
		*e = l->broken_promise;
		rc = -1;
	}
	if (l->opening != NULL)
		release_opening(l);
	free(l);
	return rc;
}

const struct mq_engine mq_local_engine = { open_engine, run_engine, cancel_op,
	close_engine };
