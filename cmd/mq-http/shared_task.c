#include "shared_task.h"

static void start(struct shared_task *t);

void
shared_task_leave(struct exchange *x)
{
	struct shared_waiter *const w = x->state;

	if (w->exchange != NULL)
		LIST_REMOVE(w, link);
	w->exchange = NULL;
}

static void
promote_late(struct shared_task *t)
{
	struct shared_waiter *w;

	while ((w = LIST_FIRST(&t->late)) != NULL) {
		LIST_REMOVE(w, link);
		LIST_INSERT_HEAD(&t->early, w, link);
	}
}

/* Unless the result may be kept, a request that came during the run waits for
 * the next, so that it sees its client's earlier writes. */
static void
done(struct mq_task *task, const struct mq_error *failure)
{
	struct shared_task *const t = MQ_CONTAINER(task, struct shared_task,
	    task);
	const int64_t now_us = mq_clock_steady_us();
	struct shared_waiter *w;

	t->running = false;
	if ((t->failed = failure != NULL))
		t->failure = *failure;
	t->good_until_us = now_us +
	    t->finished(t->failed, now_us - t->started_us);
	if (t->good_until_us > now_us)
		promote_late(t);
	while ((w = LIST_FIRST(&t->early)) != NULL) {
		struct exchange *const x = w->exchange;

		shared_task_leave(x);
		exchange_resume(x, w->then, failure);
	}
	if (!LIST_EMPTY(&t->late))
		start(t);
}

static void
start(struct shared_task *t)
{
	promote_late(t);
	t->running = true;
	t->started_us = mq_clock_steady_us();
	t->task.done = done;
	mq_task_submit(t->server, &t->task);
}

int
shared_task_await(struct shared_task *t, struct exchange *x,
    const struct state_type *type, step_fn *then, struct mq_error *e)
{
	struct shared_waiter *const w = exchange_state(x, type, e);

	if (w == NULL)
		return -1;
	if (mq_clock_steady_us() < t->good_until_us) {
		*e = t->failure;
		return t->failed ? -1 : then(x, e);
	}
	*w = (struct shared_waiter){ x, .then = then };
	LIST_INSERT_HEAD(&t->late, w, link);
	if (!t->running) {
		t->server = x->server;
		start(t);
	}
	return 0;
}
