#include "broker/reads/waiting.h"

#include "store/view.h"

static int
timer_order(const struct mq_waiter *a, const struct mq_waiter *b)
{
	return a->due_us != b->due_us ? (a->due_us > b->due_us ? 1 : -1) :
					mq_order((uintptr_t)a, (uintptr_t)b);
}

RB_GENERATE_INTERNAL(mq_wait_timers, mq_waiter, timer, timer_order,
    __attribute__((__unused__)) static)

void
mq_waiting_init(struct mq_waiting *w, struct mq_async *async)
{
	TAILQ_INIT(&w->ready);
	TAILQ_INIT(&w->of_several);
	for (size_t i = 0; i < MQ_BUCKETS; i++)
		TAILQ_INIT(&w->of_bucket[i]);
	w->watcher.async = async;
}

void
mq_waiters_add(struct mq_waiters *list, struct mq_waiter *waiter)
{
	waiter->list = list;
	TAILQ_INSERT_TAIL(list, waiter, link);
}

static struct mq_waiters *
list_for(struct mq_waiting *w, const struct mq_buckets *buckets)
{
	size_t count = 0, bucket = 0;

	for (size_t i = 0; i < MQ_COUNT(buckets->bits); i++) {
		const uint64_t bits = buckets->bits[i];

		if (bits != 0) {
			count += (bits & (bits - 1)) == 0 ? 1 : 2;
			bucket = 64 * i + (size_t)__builtin_ctzll(bits);
		}
	}
	return count == 1 ? &w->of_bucket[bucket] : &w->of_several;
}

void
mq_waiting_add(struct mq_waiting *w, struct mq_waiter *waiter,
    const struct mq_buckets *buckets, int64_t due_us)
{
	if ((waiter->buckets = buckets) != NULL) {
		mq_waiters_add(list_for(w, buckets), waiter);
		w->listeners++;
	}
	waiter->due_us = due_us;
	waiter->timed = due_us != MQ_NEVER;
	if (waiter->timed)
		(void)RB_INSERT(mq_wait_timers, &w->timers, waiter);
}

void
mq_waiting_remove(struct mq_waiting *w, struct mq_waiter *waiter)
{
	if (waiter->list != NULL)
		TAILQ_REMOVE(waiter->list, waiter, link);
	if (waiter->timed)
		(void)RB_REMOVE(mq_wait_timers, &w->timers, waiter);
	w->listeners -= waiter->buckets != NULL;
	*waiter = (struct mq_waiter){ 0 };
}

void
mq_waiting_wake(struct mq_waiting *w, struct mq_waiter *waiter)
{
	mq_waiting_remove(w, waiter);
	mq_waiters_add(&w->ready, waiter);
}

void
mq_waiting_wake_list(struct mq_waiting *w, struct mq_waiters *list)
{
	while (!TAILQ_EMPTY(list))
		mq_waiting_wake(w, TAILQ_FIRST(list));
}

void
mq_waiting_wake_all(struct mq_waiting *w)
{
	for (size_t i = 0; w->listeners > 0 && i < MQ_BUCKETS; i++)
		mq_waiting_wake_list(w, &w->of_bucket[i]);
	mq_waiting_wake_list(w, &w->of_several);
}

static bool
overlap(const struct mq_buckets *a, const struct mq_buckets *b)
{
	uint64_t common = 0;

	for (size_t i = 0; i < MQ_COUNT(a->bits); i++)
		common |= a->bits[i] & b->bits[i];
	return common != 0;
}

/* A writer raises any_news after its buckets, so it must be read before them.
 */
static void
collect_news(struct mq_waiting *w, const struct mq_control *control)
{
	const size_t listeners = w->listeners;
	struct mq_buckets changed = { 0 };
	struct mq_waiter *waiter, *next;

	w->any_news = control->any_news;
	for (uint32_t i = 0; i < MQ_BUCKETS; i++) {
		const uint32_t news = control->news[i];

		if (news != w->news[i]) {
			w->news[i] = news;
			mq_buckets_add(&changed, i);
			mq_waiting_wake_list(w, &w->of_bucket[i]);
		}
	}
	for (waiter = TAILQ_FIRST(&w->of_several); waiter != NULL;
	     waiter = next) {
		next = TAILQ_NEXT(waiter, link);
		if (overlap(waiter->buckets, &changed))
			mq_waiting_wake(w, waiter);
	}
	w->in_vain = w->listeners == listeners;
}

/* Whether the store may have changed without news: it was replaced or
 * recovered, or another process wrote, and may have been killed before it could
 * say so.  Each unit adds 2 to the sequence. */
static bool
may_have_missed_news(struct mq_waiting *w, struct mq_store *store)
{
	const uint32_t sequence = w->foreign_sequence;
	const uint64_t high_watermark = w->high_watermark;

	if (store->view != MQ_VIEW_SHARED || !mq_view_is_current(store))
		return true;
	w->foreign_sequence = store->control->sequence -
	    2 * (uint32_t)store->units;
	w->high_watermark = store->control->election.high_watermark;
	return w->foreign_sequence != sequence ||
	    w->high_watermark != high_watermark;
}

static void
collect_store(struct mq_waiting *w, struct mq_store *store, int64_t now_us)
{
	const bool new_view = w->view != store->views;
	const bool rechecks = w->listeners > 0 && now_us >= w->recheck_us;

	if (rechecks)
		w->recheck_us = now_us + MQ_RECHECK_US;
	if ((rechecks && may_have_missed_news(w, store)) || new_view)
		mq_waiting_wake_all(w);
	w->view = store->views;
	if (store->view == MQ_VIEW_SHARED &&
	    (new_view || store->control->any_news != w->any_news))
		collect_news(w, store->control);
}

void
mq_waiting_collect(struct mq_waiting *w, struct mq_store *store)
{
	const int64_t now_us = mq_clock_steady_us();
	struct mq_waiter *waiter;

	if (store != NULL)
		collect_store(w, store, now_us);
	while ((waiter = RB_MIN(mq_wait_timers, &w->timers)) != NULL &&
	    waiter->due_us <= now_us)
		mq_waiting_wake(w, waiter);
}

struct mq_waiter *
mq_waiting_take(struct mq_waiting *w)
{
	struct mq_waiter *const waiter = TAILQ_FIRST(&w->ready);

	if (waiter != NULL)
		mq_waiting_remove(w, waiter);
	return waiter;
}

int64_t
mq_waiting_arm(struct mq_waiting *w, const struct mq_store *store)
{
	const struct mq_waiter *const first = RB_MIN(mq_wait_timers,
	    &w->timers);
	const int64_t due_us = first != NULL ? first->due_us : MQ_NEVER;

	if (!TAILQ_EMPTY(&w->ready))
		return 0;
	if (w->listeners == 0 || store == NULL)
		return due_us;
	if (w->view != store->views)
		return 0;
	if (store->view == MQ_VIEW_SHARED) {
		if (store->control->any_news != w->any_news)
			return 0;
		mq_watcher_arm(&w->watcher, &store->control->any_news,
		    w->any_news, w->in_vain);
	}
	return mq_sooner(due_us, w->recheck_us);
}
