#include "server/core/event_loop.h"

#include <errno.h>
#include <ev.h>
#include <poll.h>
#include <stdlib.h>

struct libev_loop {
	struct mq_event_loop calls;
	struct ev_loop *ev;
	ev_timer timeout;
};

static void
io_ready(struct ev_loop *ev, ev_io *io, int events)
{
	struct mq_watch *const watch = io->data;

	(void)ev;
	watch->ready(watch,
	    (events & EV_READ ? POLLIN : 0) |
		(events & EV_WRITE ? POLLOUT : 0));
}

static int
set_watch(struct mq_event_loop *loop, struct mq_watch *watch, int fd,
    int events)
{
	struct ev_loop *const ev = ((struct libev_loop *)loop)->ev;
	ev_io *io = watch->state;

	if (io != NULL)
		ev_io_stop(ev, io);
	if (events == 0) {
		free(io);
		io = NULL;
	} else {
		if (io == NULL && (io = malloc(sizeof(*io))) == NULL)
			return -1;
		ev_io_init(io, io_ready, fd,
		    (events & POLLIN ? EV_READ : 0) |
			(events & POLLOUT ? EV_WRITE : 0));
		io->data = watch;
		ev_io_start(ev, io);
	}
	watch->state = io;
	watch->fd = fd;
	watch->events = events;
	return 0;
}

static int64_t
wait_for_events(struct mq_event_loop *loop, int64_t wait_us)
{
	struct libev_loop *const l = (struct libev_loop *)loop;

	if (wait_us > 0 && wait_us != MQ_NEVER) {
		ev_timer_set(&l->timeout, (double)wait_us / MQ_SECOND, 0);
		ev_timer_start(l->ev, &l->timeout);
	}
	(void)ev_run(l->ev, wait_us > 0 ? EVRUN_ONCE : EVRUN_NOWAIT);
	ev_timer_stop(l->ev, &l->timeout);
	return mq_clock_steady_us();
}

static void
dispatch(struct mq_event_loop *loop)
{
	ev_invoke_pending(((struct libev_loop *)loop)->ev);
}

/* Callbacks wait for dispatch, so that the core can read the clock first. */
static void
leave_pending(struct ev_loop *ev)
{
	(void)ev;
}

int
mq_event_loop_open(struct mq_event_loop **opened, struct mq_error *e)
{
	struct libev_loop *const l = calloc(1, sizeof(*l));

	if (l == NULL ||
	    (l->ev = ev_loop_new(EVBACKEND_EPOLL | EVFLAG_NOENV |
		 EVFLAG_NOTIMERFD)) == NULL) {
		(void)mq_fail(e, errno, "start the event loop");
		free(l);
		return -1;
	}
	l->calls = (struct mq_event_loop){ set_watch, wait_for_events,
		dispatch };
	ev_set_invoke_pending_cb(l->ev, leave_pending);
	*opened = &l->calls;
	return 0;
}

void
mq_event_loop_close(struct mq_event_loop *loop)
{
	ev_loop_destroy(((struct libev_loop *)loop)->ev);
	free(loop);
}
