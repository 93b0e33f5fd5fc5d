#include "cli/stop.h"

#include <sys/eventfd.h>

#include <errno.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

#include "base/clock.h"

/* timeout(1) signals its child and then its whole process group, so a signal
 * that repeats within this time counts as the same request. */
#define REPEAT_US (200 * MQ_MS)

static volatile sig_atomic_t caught;
static bool second_kills;
static int event_fd = -1;

static void
on_stop_signal(int number)
{
	const uint64_t one = 1;
	const int saved = errno;
	static int64_t first_us;

	if (caught != number)
		first_us = mq_clock_steady_us();
	else if (second_kills && mq_clock_steady_us() - first_us >= REPEAT_US)
		mq_stop_die(number);
	caught = number;
	if (write(event_fd, &one, sizeof(one)) == -1)
		errno = saved;
}

static int
catch_signals(struct mq_error *e)
{
	/* No SA_RESTART: a blocked write must return, so that its caller can
	 * check for a stop. */
	const struct sigaction action = { .sa_handler = on_stop_signal,
		.sa_flags = SA_NODEFER };
	struct sigaction hangup;

	if ((event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) == -1 ||
	    sigaction(SIGTERM, &action, NULL) == -1 ||
	    sigaction(SIGINT, &action, NULL) == -1 ||
	    sigaction(SIGHUP, NULL, &hangup) == -1 ||
	    (hangup.sa_handler != SIG_IGN && /* under nohup */
		sigaction(SIGHUP, &action, NULL) == -1))
		return mq_fail(e, errno, "catch signals");
	return event_fd;
}

int
mq_stop_catch(struct mq_error *e)
{
	second_kills = true;
	return catch_signals(e);
}

int
mq_stop_catch_each(struct mq_error *e)
{
	return catch_signals(e);
}

bool
mq_stop_requested(void)
{
	return caught != 0;
}

int
mq_stop_signal(void)
{
	return caught;
}

void
mq_stop_die(int number)
{
	(void)signal(number, SIG_DFL);
	(void)raise(number);
	_exit(128 + number); /* process 1 of a container survives raise */
}

void
mq_stop_raise(void)
{
	if (caught != 0)
		mq_stop_die(caught);
}
