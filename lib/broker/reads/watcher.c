#include "broker/reads/watcher.h"

#include <limits.h>

#include "base/thread.h"

/* After a change that the engine did not need to be told of, the thread stays
 * off the futex for this long.  Otherwise every write would wake it. */
#define REST_US MQ_MS

/* A wake-up that comes just before the sleep is lost, so it is repeated. */
#define REWAKE_US 50

#define IDLE_US (3600 * MQ_SECOND)

enum {
	IDLE,
	WATCHING,
	RESTING,
	QUITTING
};

static void
change_state(struct mq_watcher *w, uint32_t from, uint32_t to)
{
	(void)atomic_compare_exchange_strong(&w->state, &from, to);
}

static void
sleep_in_state(const struct mq_watcher *w, uint32_t state, int64_t sleep_us)
{
	mq_futex_wait(&w->state, state, UINT32_MAX,
	    mq_clock_steady_us() + sleep_us);
}

/* The sleep is limited because the engine may have moved to another page. */
static void
watch_once(struct mq_watcher *w)
{
	const uint32_t seen = w->seen;

	mq_futex_wait(w->word, seen, UINT32_MAX,
	    mq_clock_steady_us() + MQ_RECHECK_US);
	if (w->engine_runs || w->seen != seen) {
		change_state(w, WATCHING, RESTING);
	} else {
		change_state(w, WATCHING, IDLE);
		mq_async_wake(w->async);
	}
}

static void *
watch(void *arg)
{
	struct mq_watcher *const w = arg;

	for (;;) {
		switch (atomic_load(&w->state)) {
		case IDLE:
			sleep_in_state(w, IDLE, IDLE_US);
			break;
		case WATCHING:
			watch_once(w);
			break;
		case RESTING:
			sleep_in_state(w, RESTING, REST_US);
			change_state(w, RESTING, WATCHING);
			break;
		default:
			return NULL;
		}
	}
}

int
mq_watcher_start(struct mq_watcher *w, struct mq_error *e)
{
	int code;

	if (!w->started && (code = mq_thread_start(&w->thread, watch, w)) != 0)
		return mq_fail(e, code, "start a thread to wait with");
	w->started = true;
	return 0;
}

void
mq_watcher_arm(struct mq_watcher *w, const mq_word *word, uint32_t seen,
    bool in_vain)
{
	if (w->word != word)
		w->word = word;
	if (w->seen != seen)
		w->seen = seen;
	if (w->state == IDLE) {
		w->state = in_vain ? RESTING : WATCHING;
		mq_futex_wake(&w->state, 1, UINT32_MAX);
	}
}

void
mq_watcher_stop(struct mq_watcher *w)
{
	if (!w->started)
		return;
	w->state = QUITTING;
	mq_futex_wake(&w->state, 1, UINT32_MAX);
	do {
		if (w->word != NULL)
			mq_futex_wake(w->word, INT_MAX, 1);
		sleep_in_state(w, QUITTING, REWAKE_US);
	} while (pthread_tryjoin_np(w->thread, NULL) != 0);
	w->started = false;
	w->state = IDLE;
}
