/* Threads that work for as long as the server runs. */
#include <sys/eventfd.h>

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/io.h"
#include "base/thread.h"
#include "cli/diagnostics.h"
#include "server/core/internal.h"

/* The time between starts.  It doubles while the work keeps failing. */
#define RESTART_MIN_US MQ_SECOND
#define RESTART_MAX_US (64 * MQ_SECOND)

struct mq_background {
	struct mq_background *next;
	const char *name;
	int (*run)(void *arg, int cancel_fd, struct mq_error *e);
	void *arg;
	int cancel_fd;
	atomic_int references; /* the server's and the thread's */
};

static void
release(struct mq_background *b)
{
	if (--b->references > 0)
		return;
	mq_close_fd(&b->cancel_fd);
	free(b);
}

static bool
is_cancelled(const struct mq_background *b, int64_t wait_until_us)
{
	struct pollfd cancel = { .fd = b->cancel_fd, .events = POLLIN };

	return mq_poll(&cancel, 1, wait_until_us) == 1;
}

static void *
run_thread(void *arg)
{
	struct mq_background *const b = arg;
	int64_t start_us, restart_us = 0;
	struct mq_error e;

	do {
		start_us = mq_clock_steady_us();
		if (b->run(b->arg, b->cancel_fd, &e) == 0 || is_cancelled(b, 0))
			break;
		mq_reportf("%s: %s", b->name, e.what);
		if (restart_us == 0 ||
		    mq_clock_steady_us() > start_us + 2 * RESTART_MAX_US)
			restart_us = RESTART_MIN_US;
		else
			restart_us = mq_sooner(2 * restart_us, RESTART_MAX_US);
	} while (!is_cancelled(b, start_us + restart_us));
	release(b);
	return NULL;
}

int
mq_server_background(struct mq_server *server, const char *name,
    int (*run)(void *arg, int cancel_fd, struct mq_error *e), void *arg,
    struct mq_error *e)
{
	struct mq_background *const b = malloc(sizeof(*b));
	pthread_t thread;

	if (b == NULL)
		return mq_fail(e, errno, "start %s", name);
	*b = (struct mq_background){ server->background, name, run, arg,
		eventfd(0, EFD_CLOEXEC), 2 };
	if (b->cancel_fd == -1 ||
	    (errno = mq_thread_start(&thread, run_thread, b)) != 0) {
		(void)mq_fail(e, errno, "start %s", name);
		mq_close_fd(&b->cancel_fd);
		free(b);
		return -1;
	}
	(void)pthread_detach(thread);
	server->background = b;
	return 0;
}

/* The counter is at most 1, so the write cannot fail. */
void
mq_background_cancel(struct mq_server *server)
{
	struct mq_background *b;

	while ((b = server->background) != NULL) {
		server->background = b->next;
		(void)eventfd_write(b->cancel_fd, 1);
		release(b);
	}
}
