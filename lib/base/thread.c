#include "base/thread.h"

#include <signal.h>

#include "base/bytes.h"
#include "base/clock.h"

#define STACK_BYTES (256 * MQ_KIB)

int
mq_thread_start(pthread_t *thread, void *(*run)(void *), void *arg)
{
	pthread_attr_t attributes;
	sigset_t all, before;
	int code;

	(void)sigfillset(&all);
	/* A blocked SIGBUS would bypass its handler and kill the process. */
	(void)sigdelset(&all, SIGBUS);
	if ((code = pthread_attr_init(&attributes)) != 0)
		return code;
	/* The new thread inherits the mask. */
	if ((code = pthread_attr_setstacksize(&attributes, STACK_BYTES)) == 0 &&
	    (code = pthread_sigmask(SIG_SETMASK, &all, &before)) == 0) {
		code = pthread_create(thread, &attributes, run, arg);
		(void)pthread_sigmask(SIG_SETMASK, &before, NULL);
	}
	(void)pthread_attr_destroy(&attributes);
	return code;
}

static struct timespec
timespec_of(int64_t us)
{
	return (struct timespec){ .tv_sec = us / MQ_SECOND,
		.tv_nsec = (long)(us % MQ_SECOND * 1000) };
}

int
mq_thread_wait(pthread_cond_t *change, pthread_mutex_t *lock,
    int64_t deadline_us)
{
	struct timespec until;

	if (deadline_us == MQ_NEVER)
		return pthread_cond_wait(change, lock);
#ifdef __GLIBC__
	until = timespec_of(deadline_us);
	return pthread_cond_clockwait(change, lock, CLOCK_MONOTONIC, &until);
#else
	/* musl has no pthread_cond_clockwait.  It turns this time into an
	 * interval before it sleeps, so setting the clock does not affect it.
	 */
	until = timespec_of(deadline_us - mq_clock_steady_us() +
	    mq_clock_wall_us());
	return pthread_cond_timedwait(change, lock, &until);
#endif
}
