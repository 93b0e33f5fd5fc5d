#include "api/network/session.h"

#include <sys/epoll.h>

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include "log/error_codes.h"

#define EVENTS_MAX 256

/* How soon to look again at a session whose descriptors epoll has refused. */
#define UNWATCHED_US (50 * MQ_MS)

static int
compare_waits(const struct mq_session_wait *a, const struct mq_session_wait *b)
{
	return a->due_us != b->due_us ?
	    (a->due_us > b->due_us) - (a->due_us < b->due_us) :
	    mq_order((uintptr_t)a, (uintptr_t)b);
}

RB_GENERATE_INTERNAL(mq_parked, mq_session_wait, link, compare_waits,
    __attribute__((__unused__)) static)

void *
mq_network_session_new(struct mq_network *n, size_t size)
{
	struct mq_network_session *const s = calloc(1, size);

	if (s != NULL) {
		s->network = n;
		s->wait.session = s;
		s->mq = n->spare_count > 0 ? n->spares[--n->spare_count] : NULL;
		s->has_spare = s->mq != NULL;
	}
	return s;
}

void
mq_network_session_settle(struct mq_network_session *s)
{
	struct mq_error ignored; /* a commit has reported its own errors */

	if (s->mq != NULL && !s->network->driver->settle(s->mq, true)) {
		(void)mq_close(s->mq, &ignored);
		s->mq = NULL;
	}
}

bool
mq_network_session_renew(struct mq_network_session *s, const struct mq_error *e)
{
	const bool had_spare = s->has_spare;

	s->has_spare = false;
	mq_network_session_settle(s);
	return had_spare && s->mq == NULL && e->code == MQ_REPLACED;
}

static int
close_handle(struct mq_pool_job *job, struct mq_error *e)
{
	struct mq_network_session *const s = (void *)job;

	return mq_close(s->mq, e);
}

static void
free_closed(struct mq_pool_job *job, const struct mq_error *failure)
{
	(void)failure;
	free(job);
}

void
mq_network_session_free(struct mq_network_session *s)
{
	struct mq_network *const n = s->network;

	mq_buf_free(&s->set.fds);
	if (s->mq != NULL && n->spare_count == MQ_SPARE_HANDLES) {
		s->job = (struct mq_pool_job){ close_handle, free_closed,
			.must_run = true };
		mq_pool_add(&n->pool, &s->job);
		return;
	}
	if (s->mq != NULL)
		n->spares[n->spare_count++] = s->mq;
	free(s);
}

/* Add the session's descriptors to epoll, or remove them.  Returns false if any
 * is left out. */
static bool
watch(struct mq_network_session *s, int action)
{
	const struct pollfd *const fds = MQ_BUF_ITEMS(&s->set.fds,
	    struct pollfd);
	struct epoll_event event = { EPOLLIN, { .ptr = s } };
	bool all = !s->set.fds.failed;

	for (size_t i = 0; i < MQ_BUF_COUNT(&s->set.fds, *fds); i++)
		if (fds[i].fd != -1 &&
		    epoll_ctl(s->network->epoll_fd, action, fds[i].fd,
			&event) == -1)
			all = false;
	return all;
}

static void
park(struct mq_network_session *s)
{
	s->wait.due_us = s->wait_state == MQ_UNREACHABLE ?
	    s->set.due_us :
	    mq_sooner(s->set.due_us, s->op->deadline_us);
	if (!watch(s, EPOLL_CTL_ADD))
		s->wait.due_us = mq_sooner(s->wait.due_us,
		    mq_clock_steady_us() + UNWATCHED_US);
	(void)RB_INSERT(mq_parked, &s->network->parked, &s->wait);
	s->parked = true;
}

static void
unpark(struct mq_network_session *s)
{
	(void)watch(s, EPOLL_CTL_DEL);
	(void)RB_REMOVE(mq_parked, &s->network->parked, &s->wait);
	s->parked = false;
}

void
mq_network_session_step(struct mq_network_session *s)
{
	s->step_op = s->op;
	s->may_wait = s->op != NULL &&
	    mq_op_deadline(s->op) > mq_clock_steady_us();
	s->running = true;
	s->waits = false;
	mq_buf_clear(&s->set.fds);
	s->set.due_us = MQ_NEVER;
	mq_pool_add(&s->network->pool, &s->job);
}

static void
finish(struct mq_network_session *s, const struct mq_error *failure)
{
	s->op->internal.state = NULL;
	mq_op_finish(s->network->async, s->op, failure);
	s->op = NULL;
}

bool
mq_network_session_resolve(struct mq_network_session *s,
    const struct mq_error *failure)
{
	if (failure != NULL || !s->waits || s->op->internal.cancelled ||
	    (s->wait_state != MQ_UNREACHABLE &&
		mq_clock_steady_us() >= s->op->deadline_us)) {
		finish(s, failure);
		return true;
	}
	if (s->wait_state == MQ_READY)
		mq_network_session_step(s);
	else
		park(s);
	return false;
}

static int
run_read(struct mq_pool_job *job, struct mq_error *e)
{
	struct mq_network_session *const s = (void *)job;
	const struct mq_network_driver *const driver = s->network->driver;
	int rc;

	do {
		if (mq_network_connect(s->network, &s->mq, false, e) == -1)
			return -1;
		mq_set_rights(s->mq, &(struct mq_rights_check){ 0 });
	} while ((rc = driver->perform(s->mq, s->step_op, e)) == -1 &&
	    mq_network_session_renew(s, e));
	s->has_spare = false;
	s->waits = rc == 0 && s->may_wait && mq_read_found_nothing(s->step_op);
	s->wait_state = MQ_WAITING;
	if (s->waits)
		driver->start_read_wait(s->mq, s->step_op, &s->set);
	return rc;
}

/* A handle may keep the long poll of a read that has given up, since its next
 * request ends that. */
static void
read_done(struct mq_pool_job *job, const struct mq_error *failure)
{
	struct mq_network_session *const s = (void *)job;

	s->running = false;
	if (mq_network_session_resolve(s, failure))
		mq_network_session_free(s);
}

bool
mq_network_is_leaving(const struct mq_network *n, const char *group)
{
	const struct mq_network_session *s;

	LIST_FOREACH (s, &n->leaving, leaving)
		if (group != NULL && strcmp(s->group, group) == 0)
			return true;
	return false;
}

void
mq_network_has_left(struct mq_network_session *s)
{
	struct mq_network *const n = s->network;
	struct mq_ops held = TAILQ_HEAD_INITIALIZER(held);
	struct mq_op *op, *next;

	LIST_REMOVE(s, leaving);
	n->writes_changed = true;
	TAILQ_CONCAT(&held, &n->held, internal.link);
	TAILQ_FOREACH_SAFE (op, &held, internal.link, next)
		if (strcmp(op->consume.options->group, s->group) == 0)
			mq_network_consume(n, op);
		else
			TAILQ_INSERT_TAIL(&n->held, op, internal.link);
}

void
mq_network_read(struct mq_network *n, struct mq_op *op)
{
	struct mq_network_session *s;
	struct mq_error e;

	if (op->type == MQ_OP_OPEN &&
	    mq_network_is_leaving(n, op->consume.options->group)) {
		TAILQ_INSERT_TAIL(&n->held, op, internal.link);
	} else if (op->type != MQ_OP_READ && op->type != MQ_OP_OFFSETS) {
		mq_network_consume(n, op);
	} else if ((s = mq_network_session_new(n, sizeof(*s))) == NULL) {
		(void)mq_fail(&e, ENOMEM, "start reading");
		mq_op_finish(n->async, op, &e);
	} else {
		s->job = (struct mq_pool_job){ run_read, .done = read_done };
		s->op = op;
		op->internal.state = s;
		mq_network_session_step(s);
	}
}

/* End the wait of a parked session as its last step would have, had the
 * deadline passed by then. */
static void
expire(struct mq_network_session *s)
{
	unpark(s);
	s->job.done(&s->job, NULL);
}

void
mq_network_cancel(struct mq_network *n, struct mq_op *op)
{
	struct mq_network_session *const s = op->internal.state;

	(void)n;
	if (s != NULL && s->parked)
		expire(s);
}

static void
resume(struct mq_network_session *s)
{
	unpark(s);
	mq_network_session_step(s);
}

void
mq_network_poll(struct mq_network *n)
{
	struct epoll_event events[EVENTS_MAX];
	const struct mq_session_wait *first;
	int64_t now_us;
	int count;

	if (RB_EMPTY(&n->parked))
		return;
	count = epoll_wait(n->epoll_fd, events, EVENTS_MAX, 0);
	for (int i = 0; i < count; i++) {
		struct mq_network_session *const s = events[i].data.ptr;

		if (s != NULL && s->parked)
			resume(s);
	}
	now_us = mq_clock_steady_us();
	while ((first = RB_MIN(mq_parked, &n->parked)) != NULL &&
	    first->due_us <= now_us)
		if (first->session->set.due_us <= now_us ||
		    first->session->op->deadline_us > now_us ||
		    first->session->wait_state == MQ_UNREACHABLE)
			resume(first->session);
		else
			expire(first->session);
	if (first != NULL)
		n->async->due_us = mq_sooner(n->async->due_us, first->due_us);
}
