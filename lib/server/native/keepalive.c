/* A request can take long, because of a slow disk, a lock or a gc.  Meanwhile a
 * second thread sends pings, so that a client can always take silence to mean a
 * lost connection.  The thread sleeps while there is no request. */

#include "base/thread.h"
#include "server/native/session_internal.h"

static void
ping_and_sleep(struct mq_session *s)
{
	struct mq_keepalive *const keepalive = &s->keepalive;
	const int64_t now_us = mq_clock_steady_us();

	if (keepalive->busy_us <= now_us - keepalive->interval_us / 2) {
		if (s->wire.out.size == 0)
			mq_wire_put(&s->wire, MQ_PING, mq_bytes_of(""), 0);
		mq_wire_push(&s->wire);
	}
	(void)mq_thread_wait(&keepalive->change, &keepalive->lock,
	    now_us + keepalive->interval_us / 2);
}

static void *
run_thread(void *arg)
{
	struct mq_session *const s = arg;
	struct mq_keepalive *const keepalive = &s->keepalive;

	(void)pthread_mutex_lock(&keepalive->lock);
	while (!keepalive->quitting) {
		ping_and_sleep(s);
		keepalive->parked = keepalive->busy_us == MQ_NEVER;
		while (keepalive->parked && !keepalive->quitting)
			(void)pthread_cond_wait(&keepalive->change,
			    &keepalive->lock);
	}
	(void)pthread_mutex_unlock(&keepalive->lock);
	return NULL;
}

/* Failing to start the thread is not an error.  The client may then time out
 * during a long request. */
void
mq_keepalive_set_busy(struct mq_session *s, bool busy)
{
	struct mq_keepalive *const keepalive = &s->keepalive;

	(void)pthread_mutex_lock(&keepalive->lock);
	keepalive->busy_us = busy ? mq_clock_steady_us() : MQ_NEVER;
	if (busy && !keepalive->started)
		keepalive->started = mq_thread_start(&keepalive->thread,
					 run_thread, s) == 0;
	if (busy && keepalive->parked) {
		keepalive->parked = false;
		(void)pthread_cond_signal(&keepalive->change);
	}
	(void)pthread_mutex_unlock(&keepalive->lock);
}

void
mq_keepalive_stop(struct mq_keepalive *keepalive)
{
	if (!keepalive->started)
		return;
	(void)pthread_mutex_lock(&keepalive->lock);
	keepalive->quitting = true;
	(void)pthread_cond_signal(&keepalive->change);
	(void)pthread_mutex_unlock(&keepalive->lock);
	(void)pthread_join(keepalive->thread, NULL);
	keepalive->started = false;
}
