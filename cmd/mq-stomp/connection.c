#include "link.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

#include <errno.h>
#include <unistd.h>

#include "base/io.h"
#include "base/thread.h"
#include "wire/tls.h"

#define READ_BYTES (128 * MQ_KIB)
#define OUT_BYTES (128 * MQ_KIB)
#define KEPT_BYTES MQ_MIB
#define DRAIN_US (2 * MQ_SECOND)

void
buffer_reset(struct mq_buf *b)
{
	if (b->capacity > KEPT_BYTES)
		mq_buf_free(b);
	mq_buf_clear(b);
}

int
link_open(struct link *l, const struct mq_guest *guest, struct mq_error *e)
{
	*l = (struct link){ guest, .lock = PTHREAD_MUTEX_INITIALIZER,
		.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) };
	return l->wake_fd == -1 ? mq_fail(e, errno, "serve a client") : 0;
}

void
link_close(struct link *l)
{
	mq_close_fd(&l->wake_fd);
	mq_buf_free(&l->in);
	mq_buf_free(&l->sending);
	mq_buf_free(&l->out);
}

bool
link_has_room(const struct link *l)
{
	return !l->deaf && l->out.size < OUT_BYTES;
}

void
link_wake(struct link *l)
{
	(void)eventfd_write(l->wake_fd, 1);
}

/* With frames missing, nothing that follows them may be sent. */
void
link_queue(struct link *l, const struct mq_buf *frames)
{
	l->queued += frames->size;
	if (l->deaf)
		return;
	mq_buf_add_bytes(&l->out, mq_buf_bytes(frames));
	if (mq_buf_check(frames, &l->failure) == -1 ||
	    mq_buf_check(&l->out, &l->failure) == -1)
		l->deaf = true;
}

void
link_reply(struct link *l, const struct mq_buf *frames)
{
	(void)pthread_mutex_lock(&l->lock);
	link_queue(l, frames);
	l->replies += l->deaf ? 0 : frames->size;
	(void)pthread_mutex_unlock(&l->lock);
}

static void
charge(struct link *l, size_t bytes)
{
	struct mq_error ignored; /* with no deadline there is no refusal */

	(void)mq_quota_charge(l->quota, bytes, MQ_NEVER, &l->resume_us,
	    &ignored);
}

/* Having sent all, choose what is next.  Returns when to look again. */
static int64_t
refill(struct link *l, int64_t now_us)
{
	const int64_t beat_us = l->beat_us > 0 ? l->said_us + l->beat_us :
						 MQ_NEVER;
	bool deaf;

	buffer_reset(&l->sending);
	(void)pthread_mutex_lock(&l->lock);
	deaf = l->deaf;
	l->written += l->beating || deaf ? 0 : l->sent;
	if (!deaf && l->out.size > 0 && now_us >= l->resume_us) {
		const struct mq_buf empty = l->sending;

		l->sending = l->out;
		l->out = empty;
		l->replies = 0;
	}
	if (l->sent > 0 || l->sending.size > 0)
		l->progress(l->arg);
	(void)pthread_mutex_unlock(&l->lock);
	l->sent = 0;
	l->beating = !deaf && l->sending.size == 0 && now_us >= beat_us;
	if (l->beating)
		mq_buf_add(&l->sending, "\n", 1);
	else if (l->sending.size > 0)
		charge(l, l->sending.size);
	return deaf ?
	    MQ_NEVER :
	    mq_sooner(beat_us, l->resume_us > now_us ? l->resume_us : MQ_NEVER);
}

/* What the client has sent is still read after this. */
static void
go_deaf(struct link *l)
{
	(void)pthread_mutex_lock(&l->lock);
	l->deaf = true;
	(void)pthread_mutex_unlock(&l->lock);
	l->sending.size = l->sent = l->replies = 0;
}

/* It writes once, so that the input has its turn.  Returns as refill does. */
static int64_t
send_some(struct link *l)
{
	const struct mq_stream *const s = &l->guest->stream;
	const int64_t now_us = mq_clock_steady_us();
	const int64_t due_us = l->sending.size == 0 ? refill(l, now_us) : 0;
	const size_t size = l->sending.size - l->sent;
	ssize_t n;

	if (size == 0)
		return due_us;
	n = mq_stream_write(s, l->sending.data + l->sent, size);
	if (n == -1) {
		if (errno != EAGAIN && errno != EINTR)
			go_deaf(l);
		return MQ_NEVER;
	}
	l->said_us = now_us;
	l->sent += (size_t)n;
	return l->sent == l->sending.size ? refill(l, now_us) : MQ_NEVER;
}

enum {
	WOKEN,
	WRITABLE,
	READABLE,
	STOPPING,
	EVENTS
};

/* Returns a bit for each event. */
static unsigned int
rest(struct link *l, int64_t deadline_us, bool reading, bool stoppable)
{
	const struct mq_stream *const s = &l->guest->stream;
	struct pollfd fds[EVENTS] = { { l->wake_fd, POLLIN, 0 },
		{ l->sending.size > 0 ? s->out : -1, POLLOUT, 0 },
		{ reading ? s->in : -1, POLLIN, 0 },
		{ stoppable ? l->guest->signal_fd : -1, POLLIN, 0 } };
	const bool buffered = reading && mq_stream_has_input(s);
	unsigned int events = buffered ? 1U << READABLE : 0;
	eventfd_t count;

	if (mq_poll(fds, EVENTS, buffered ? 0 : deadline_us) > 0)
		for (unsigned int i = 0; i < EVENTS; i++)
			events |= fds[i].revents != 0 ? 1U << i : 0;
	if (events & 1U << WOKEN)
		(void)eventfd_read(l->wake_fd, &count);
	return events;
}

/* Returns as read(2) does.  TLS gives a record at a time. */
static ssize_t
receive(struct link *l)
{
	const struct mq_stream *const s = &l->guest->stream;
	uint8_t *const room = mq_buf_room(&l->in, READ_BYTES);
	size_t size = 0;
	ssize_t n;

	if (room == NULL) {
		errno = ENOMEM;
		return -1;
	}
	do {
		n = mq_stream_read(s, room + size, READ_BYTES - size);
		size += n > 0 ? (size_t)n : 0;
	} while (s->layer != NULL && n > 0 && size < READ_BYTES);
	if (size == 0)
		return n;
	l->in.size += size;
	l->heard_us = mq_clock_steady_us();
	charge(l, size);
	return (ssize_t)size;
}

int
link_check(struct link *l, struct mq_error *e)
{
	bool failed;

	(void)pthread_mutex_lock(&l->lock);
	if ((failed = l->failure.status != 0))
		*e = l->failure;
	(void)pthread_mutex_unlock(&l->lock);
	return failed ? -1 : 0;
}

static int
give_up(int code, const char *why, struct mq_error *e)
{
	mq_error_set(e, EX_TEMPFAIL, code, "%s", why);
	return -1;
}

/* A client is silent only if we have listened, and found nothing. */
int
link_read(struct link *l, int64_t deadline_us, struct mq_error *e)
{
	const int64_t silent_us = l->patience_us > 0 ?
	    l->heard_us + l->patience_us :
	    MQ_NEVER;

	while (link_check(l, e) == 0) {
		int64_t due_us = mq_sooner(send_some(l), deadline_us);
		const int64_t now_us = mq_clock_steady_us();
		const bool paused = now_us < l->resume_us;
		const bool reading = !paused && l->replies < OUT_BYTES;
		unsigned int events;
		ssize_t n;

		if (now_us >= deadline_us)
			return give_up(ETIMEDOUT, "no CONNECT came in time", e);
		if (paused || reading)
			due_us = mq_sooner(due_us,
			    paused ? l->resume_us : silent_us);
		events = rest(l, due_us, reading, true);
		if (events & 1U << STOPPING)
			return give_up(ESHUTDOWN, "the gateway is stopping", e);
		if (!(events & 1U << READABLE)) {
			if (reading && now_us >= silent_us)
				return give_up(ETIMEDOUT,
				    "the client's heart-beats have stopped", e);
		} else if ((n = receive(l)) >= 0) {
			return n > 0;
		} else if (errno != EAGAIN && errno != EINTR) {
			return mq_buf_check(&l->in, e);
		}
	}
	return -1;
}

void
link_await(struct link *l, const bool *done)
{
	for (;;) {
		const int64_t due_us = send_some(l);
		bool is_done;

		(void)pthread_mutex_lock(&l->lock);
		is_done = *done;
		(void)pthread_mutex_unlock(&l->lock);
		if (is_done)
			return;
		(void)rest(l, due_us, false, false);
	}
}

struct errand {
	struct link *link;
	int (*task)(void *, struct mq_error *);
	void *arg;
	struct mq_error *e;
	int rc;
	bool done;
};

static void *
run_errand(void *arg)
{
	struct errand *const r = arg;

	r->rc = r->task(r->arg, r->e);
	(void)pthread_mutex_lock(&r->link->lock);
	r->done = true;
	link_wake(r->link);
	(void)pthread_mutex_unlock(&r->link->lock);
	return NULL;
}

int
link_run(struct link *l, int (*task)(void *, struct mq_error *), void *arg,
    struct mq_error *e)
{
	struct errand r = { l, task, arg, .e = e };
	pthread_t thread;
	const int code = mq_thread_start(&thread, run_errand, &r);

	if (code != 0)
		return mq_fail(e, code, "start a thread");
	link_await(l, &r.done);
	(void)pthread_join(thread, NULL);
	return r.rc;
}

/* The debt of a quota stays with the user, so what is queued need not wait. */
void
link_drain(struct link *l)
{
	const int64_t deadline_us = mq_clock_steady_us() + DRAIN_US;
	uint64_t wanted;
	bool over;

	(void)pthread_mutex_lock(&l->lock);
	wanted = l->queued;
	(void)pthread_mutex_unlock(&l->lock);
	do {
		l->resume_us = 0;
		(void)send_some(l);
		(void)pthread_mutex_lock(&l->lock);
		over = l->deaf || l->written >= wanted;
		(void)pthread_mutex_unlock(&l->lock);
		if (!over && l->sending.size > 0)
			(void)rest(l, deadline_us, false, false);
	} while (!over && mq_clock_steady_us() < deadline_us);
}

/* To close with a heart-beat unread would reset the connection, and could cost
 * the client its last receipt. */
void
link_linger(struct link *l)
{
	const struct mq_stream *const s = &l->guest->stream;
	const int64_t deadline_us = mq_clock_steady_us() + DRAIN_US;

	if (l->sending.size > 0 ||
	    (s->layer != NULL ? mq_tls_shutdown(s) :
				shutdown(s->out, SHUT_WR)) == -1)
		return;
	while (!(rest(l, deadline_us, true, true) & 1U << STOPPING) &&
	    mq_clock_steady_us() < deadline_us) {
		ssize_t n;

		mq_buf_clear(&l->in);
		if ((n = receive(l)) == 0 || (n == -1 && errno != EAGAIN))
			break;
	}
}
