#include "broker/async/replica_watch.h"

#include <errno.h>
#include <limits.h>

#include "base/thread.h"
#include "broker/produce/quorum.h"

static void *
run_thread(void *arg)
{
	struct mq_replica_watch *const w = arg;

	while (!w->exit_wanted)
		if (sem_wait(&w->start) == 0 && !w->exit_wanted) {
			mq_futex_wait(w->word, w->seen, UINT32_MAX,
			    mq_clock_steady_us() + MQ_QUORUM_RECHECK_US);
			w->armed = false;
			mq_async_wake(w->async);
		}
	return NULL;
}

static int
start_thread(struct mq_replica_watch *w, struct mq_error *e)
{
	int code;

	if (sem_init(&w->start, 0, 0) == -1)
		return mq_fail(e, errno, "wait for replicas");
	if ((code = mq_thread_start(&w->thread, run_thread, w)) != 0) {
		(void)sem_destroy(&w->start);
		return mq_fail(e, code, "start a thread to wait for replicas");
	}
	w->running = true;
	return 0;
}

int
mq_replica_watch_arm(struct mq_replica_watch *w, struct mq_control *control,
    uint32_t seen, struct mq_error *e)
{
	if (w->armed)
		return 0;
	if (!w->running && start_thread(w, e) == -1)
		return -1;
	w->word = &control->acks;
	w->seen = seen;
	w->armed = true;
	control->writers_asleep = 1;
	(void)sem_post(&w->start);
	return 0;
}

void
mq_replica_watch_end(struct mq_replica_watch *w)
{
	if (!w->running)
		return;
	w->exit_wanted = true;
	(void)sem_post(&w->start);
	if (w->armed)
		mq_futex_wake(w->word, INT_MAX, UINT32_MAX);
	(void)pthread_join(w->thread, NULL);
	(void)sem_destroy(&w->start);
}
