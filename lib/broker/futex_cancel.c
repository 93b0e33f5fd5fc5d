#include "broker/futex_cancel.h"

#include <sys/eventfd.h>

#include <errno.h>
#include <limits.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/thread.h"

#define PARKED_US (3600 * MQ_SECOND)

/* A wake-up that comes just before the sleep is lost, so repeat it at this
 * interval. */
#define REWAKE_US 50

enum {
	WATCHING,
	FIRED, /* cancel_fd became readable; the sleeper resets this */
	QUITTING
};

static void *
watch_cancel_fd(void *arg)
{
	struct mq_futex_cancel *const canceller = arg;
	struct pollfd fds[] = { { .fd = canceller->quit_fd, .events = POLLIN },
		{ .fd = canceller->cancel_fd, .events = POLLIN } };

	for (;;) {
		uint32_t state = WATCHING;

		while (mq_poll(fds, MQ_COUNT(fds), MQ_NEVER) == 0)
			continue;
		if (!atomic_compare_exchange_strong(&canceller->state, &state,
			FIRED))
			return NULL;
		/* A thread that is not yet asleep will see FIRED, and will not
		 * go to sleep. */
		while (canceller->state == FIRED) {
			const mq_word *const word = canceller->sleeping_on;

			if (word != NULL)
				mq_futex_wake(word, INT_MAX, canceller->bits);
			mq_futex_wait(&canceller->state, FIRED, UINT32_MAX,
			    mq_clock_steady_us() +
				(word != NULL ? REWAKE_US : PARKED_US));
		}
	}
}

static void
set_state(struct mq_futex_cancel *canceller, uint32_t state)
{
	canceller->state = state;
	mq_futex_wake(&canceller->state, 1, UINT32_MAX);
}

static int
start_thread(struct mq_futex_cancel *canceller, int cancel_fd,
    struct mq_error *e)
{
	int code;

	canceller->cancel_fd = cancel_fd;
	if ((canceller->quit_fd = eventfd(0, EFD_CLOEXEC)) == -1)
		return mq_fail(e, errno, "prepare to wait");
	if ((code = mq_thread_start(&canceller->thread, watch_cancel_fd,
		 canceller)) != 0) {
		mq_close_fd(&canceller->quit_fd);
		return mq_fail(e, code, "start a thread to wait with");
	}
	canceller->started = true;
	return 0;
}

void
mq_futex_cancel_stop(struct mq_futex_cancel *canceller)
{
	if (!canceller->started)
		return;
	set_state(canceller, QUITTING);
	if (eventfd_write(canceller->quit_fd, 1) == 0)
		(void)pthread_join(canceller->thread, NULL);
	mq_close_fd(&canceller->quit_fd);
	canceller->started = false;
}

/* Returns 1 if cancel_fd is readable by the deadline, otherwise 0. */
static int
poll_cancel(int cancel_fd, int64_t deadline_us, struct mq_error *e)
{
	struct pollfd cancel = { .fd = cancel_fd, .events = POLLIN };
	const int ready = mq_poll(&cancel, 1, deadline_us);

	return ready == -1 ? mq_fail(e, errno, "wait") : ready;
}

/* Make the thread watch cancel_fd.  Returns 1 instead if the descriptor is
 * still readable since the last time. */
static int
arm(struct mq_futex_cancel *canceller, int cancel_fd, struct mq_error *e)
{
	int ready = 0;

	if (cancel_fd != -1 && !canceller->started)
		return start_thread(canceller, cancel_fd, e);
	if (canceller->state == FIRED &&
	    (ready = poll_cancel(cancel_fd, 0, e)) == 0)
		set_state(canceller, WATCHING);
	return ready;
}

int
mq_futex_cancel_sleep(struct mq_futex_cancel *canceller,
    const struct mq_sleep *sleep, struct mq_error *e)
{
	int rc;

	if (sleep->word == NULL)
		return poll_cancel(sleep->cancel_fd, sleep->deadline_us, e);
	if ((rc = arm(canceller, sleep->cancel_fd, e)) != 0)
		return rc;
	canceller->bits = sleep->bits;
	canceller->sleeping_on = sleep->word;
	if (canceller->state == WATCHING)
		mq_futex_wait(sleep->word, sleep->seen, sleep->bits,
		    mq_sooner(sleep->deadline_us,
			mq_clock_steady_us() + MQ_RECHECK_US));
	canceller->sleeping_on = NULL;
	return canceller->state == FIRED ? poll_cancel(sleep->cancel_fd, 0, e) :
					   0;
}
