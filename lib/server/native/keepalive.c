/* A request can take long, because of a slow disk, a lock or a gc.  Meanwhile a
 * second thread sends pings, so that a client can always take silence to mean a
 * lost connection.  The thread sleeps while there is no request. */

#include "base/thread.h"
#include "server/native/session_internal.h"

static void
beat(struct mq_session *s)
{
	struct mq_pulse *const pulse = &s->pulse;
	const int64_t now_us = mq_clock_steady_us();

	if (pulse->busy_us <= now_us - pulse->interval_us / 2) {
		if (s->wire.out.size == 0)
			mq_wire_put(&s->wire, MQ_PING, mq_bytes_of(""), 0);
		mq_wire_push(&s->wire);
	}
	(void)mq_thread_wait(&pulse->change, &pulse->lock,
	    now_us + pulse->interval_us / 2);
}

static void *
run(void *arg)
{
	struct mq_session *const s = arg;
	struct mq_pulse *const pulse = &s->pulse;

	(void)pthread_mutex_lock(&pulse->lock);
	while (!pulse->quitting) {
		beat(s);
		pulse->parked = pulse->busy_us == MQ_NEVER;
		while (pulse->parked && !pulse->quitting)
			(void)pthread_cond_wait(&pulse->change, &pulse->lock);
	}
	(void)pthread_mutex_unlock(&pulse->lock);
	return NULL;
}

/* Failing to start the thread is not an error.  The client may then time out
 * during a long request. */
void
mq_pulse_busy(struct mq_session *s, bool busy)
{
	struct mq_pulse *const pulse = &s->pulse;

	(void)pthread_mutex_lock(&pulse->lock);
	pulse->busy_us = busy ? mq_clock_steady_us() : MQ_NEVER;
	if (busy && !pulse->started)
		pulse->started = mq_thread_start(&pulse->thread, run, s) == 0;
	if (busy && pulse->parked) {
		pulse->parked = false;
		(void)pthread_cond_signal(&pulse->change);
	}
	(void)pthread_mutex_unlock(&pulse->lock);
}

void
mq_pulse_stop(struct mq_pulse *pulse)
{
	if (!pulse->started)
		return;
	(void)pthread_mutex_lock(&pulse->lock);
	pulse->quitting = true;
	(void)pthread_cond_signal(&pulse->change);
	(void)pthread_mutex_unlock(&pulse->lock);
	(void)pthread_join(pulse->thread, NULL);
	pulse->started = false;
}
