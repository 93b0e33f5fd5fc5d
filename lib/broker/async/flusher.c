#include "broker/async/flusher.h"

#include <sys/resource.h>

#include "base/thread.h"
#include "broker/broker.h"
#include "log/error_codes.h"
#include "store/flush.h"

/* When to start another round after one that failed without a sync. */
#define RETRY_US (200 * MQ_MS)

/* An idle thread closes its segment, in case that has been deleted. */
#define IDLE_US (10 * MQ_SECOND)

/* The most consume queue files that the engine keeps open. */
#define QUEUE_FILES_MAX 1024

void
mq_flusher_init(struct mq_flusher *f, struct mq_async *async)
{
	*f = (struct mq_flusher){ async, .lock = PTHREAD_MUTEX_INITIALIZER,
		.change = PTHREAD_COND_INITIALIZER, .due_us = MQ_NEVER };
}

static void
lock(struct mq_flusher *f)
{
	(void)pthread_mutex_lock(&f->lock);
}

static void
unlock(struct mq_flusher *f)
{
	(void)pthread_mutex_unlock(&f->lock);
}

static void
unlock_and_signal(struct mq_flusher *f)
{
	unlock(f);
	(void)pthread_cond_signal(&f->change);
}

static void
unlock_and_announce(struct mq_flusher *f)
{
	f->has_news = true;
	unlock(f);
	mq_async_wake(f->async);
}

static void
close_store(struct mq_flusher *f)
{
	if (f->store_is_open)
		mq_store_close(&f->store);
	f->store_is_open = false;
}

/* A store that has gone missing may be on an unmounted disk, or about to be
 * renamed into place.  A store created meanwhile would accept messages that are
 * later hidden, or would block the rename. */
static struct mq *
open_store(struct mq_flusher *f, bool found, struct mq_error *e)
{
	struct mq_options options = f->async->options;
	struct mq_error ignored;
	struct rlimit files;
	struct mq *mq;

	options.create &= !found;
	if (mq_open(&mq, &options, e) == -1) {
		/* A client would mistake these for faults in its own request.
		 */
		if (found &&
		    (e->status == EX_NOINPUT || e->status == EX_NOPERM))
			e->status = EX_UNAVAILABLE;
		return NULL;
	}
	if (mq_store_open_again(&f->store, &mq->store, e) == -1) {
		(void)mq_close(mq, &ignored); /* nothing was written */
		return NULL;
	}
	f->store_is_open = true;
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		mq_queues_enlarge(&mq->store.queues,
		    (size_t)mq_min(files.rlim_cur / 4, QUEUE_FILES_MAX));
	/* Do any recovery here.  The first operation meets an error again. */
	mq->store.no_wait = true;
	(void)mq_store_refresh(&mq->store, &ignored);
	return mq;
}

/* This and the next are called with the lock held, and release it meanwhile. */
static void
run_open(struct mq_flusher *f)
{
	const bool found = f->found;
	struct mq_error e = { 0 };
	struct mq *mq;

	f->open_wanted = false;
	unlock(f);
	mq = open_store(f, found, &e);
	lock(f);
	f->news = (struct mq_flusher_news){ true, mq, .error = e };
	unlock_and_announce(f);
	lock(f);
}

static void
record_failure(struct mq_flusher *f, const struct mq_error *e)
{
	f->news.error = *e;
	f->news.stopped = f->store.flush_error.status != 0 ||
	    e->code == MQ_REPLACED;
	if (f->news.stopped)
		close_store(f);
}

static void
run_round(struct mq_flusher *f)
{
	const uint64_t round = ++f->started;
	struct mq_error e;
	int rc;

	f->due_us = MQ_NEVER;
	unlock(f);
	rc = mq_store_flush_committed(&f->store, &e);
	lock(f);
	*(rc == 0 ? &f->news.succeeded : &f->news.failed) = round;
	if (rc == -1) {
		record_failure(f, &e);
		if (!f->exit_wanted && !f->close_wanted)
			f->due_us = mq_sooner(f->due_us,
			    mq_clock_steady_us() + RETRY_US);
	}
	unlock_and_announce(f);
	/* The acknowledgements need not wait for this. */
	if (rc == 0 && mq_store_checkpoint_if_due(&f->store, &e) == -1) {
		if (f->store.flush_error.status == 0) {
			mq_notice(&f->store.observer, "%s", e.what);
		} else {
			lock(f);
			record_failure(f, &e);
			unlock_and_announce(f);
		}
	}
	lock(f);
}

static void
wait_for_work(struct mq_flusher *f)
{
	const bool has_files = f->store_is_open &&
	    f->store.log.writing.fd != -1;
	const int64_t idle_us = has_files ? mq_clock_steady_us() + IDLE_US :
					    MQ_NEVER;

	if (mq_thread_wait(&f->change, &f->lock,
		mq_sooner(idle_us, f->store_is_open ? f->due_us : MQ_NEVER)) !=
		0 &&
	    mq_clock_steady_us() >= idle_us)
		mq_log_close(&f->store.log);
}

static void *
run_thread(void *arg)
{
	struct mq_flusher *const f = arg;

	lock(f);
	for (;;) {
		const bool ends = f->close_wanted || f->exit_wanted;

		if (f->store_is_open && f->due_us != MQ_NEVER &&
		    (ends || f->due_us <= mq_clock_steady_us())) {
			run_round(f);
		} else if (f->exit_wanted) {
			break;
		} else if (f->close_wanted) {
			close_store(f);
			f->close_wanted = false;
			f->due_us = MQ_NEVER;
			f->news = (struct mq_flusher_news){ 0 };
		} else if (f->open_wanted) {
			run_open(f);
		} else {
			wait_for_work(f);
		}
	}
	unlock(f);
	return NULL;
}

int
mq_flusher_open(struct mq_flusher *f, struct mq_error *e)
{
	int code;

	if (!f->running &&
	    (code = mq_thread_start(&f->thread, run_thread, f)) != 0)
		return mq_fail(e, code, "start a thread for store %s",
		    f->async->options.store);
	f->running = true;
	lock(f);
	f->open_wanted = true;
	f->found = f->async->found;
	unlock_and_signal(f);
	return 0;
}

void
mq_flusher_close(struct mq_flusher *f)
{
	lock(f);
	f->started++;
	f->close_wanted = true;
	unlock_and_signal(f);
}

void
mq_flusher_request(struct mq_flusher *f, uint64_t round)
{
	if (round <= f->requested)
		return;
	f->requested = round;
	lock(f);
	if (f->started < round)
		f->due_us = 0;
	unlock_and_signal(f);
}

void
mq_flusher_schedule(struct mq_flusher *f, int64_t due_us)
{
	if (mq_flusher_next_round(f) <= mq_max(f->requested, f->scheduled))
		return;
	lock(f);
	f->scheduled = mq_flusher_next_round(f);
	f->due_us = mq_sooner(f->due_us, due_us);
	unlock_and_signal(f);
}

bool
mq_flusher_take_news(struct mq_flusher *f, struct mq_flusher_news *news)
{
	bool current;

	if (!f->has_news)
		return false;
	lock(f);
	f->has_news = false;
	if ((current = !f->close_wanted)) {
		*news = f->news;
		f->news.open_ended = f->news.stopped = false;
		f->news.opened = NULL;
		f->news.succeeded = f->news.failed = 0;
	}
	unlock(f);
	return current;
}

int
mq_flusher_end(struct mq_flusher *f, struct mq_error *e)
{
	struct mq_error ignored; /* nothing was written */
	int rc = 0;

	if (!f->running)
		return 0;
	lock(f);
	f->exit_wanted = true;
	unlock_and_signal(f);
	(void)pthread_join(f->thread, NULL);
	(void)mq_close(f->news.opened, &ignored);
	if (!f->close_wanted &&
	    (f->news.stopped || f->news.failed > f->news.succeeded)) {
		*e = f->news.error;
		rc = -1;
	} else if (f->store_is_open && !f->close_wanted) {
		rc = mq_store_checkpoint(&f->store, e);
	}
	close_store(f);
	return rc;
}
