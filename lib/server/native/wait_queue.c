/* Waking a group's workers one at a time.  A worker that finds nothing to lease
 * sends a WAIT, and a TAKE once that is answered.  If a new message ended every
 * WAIT, all but one of those requests would be in vain.
 *
 * So consumers that would be given the same messages share a queue, and only
 * the first that waits has an operation in progress.  When that ends its WAIT,
 * the next starts an operation once the woken worker has had its TAKE.
 *
 * If a TAKE gets all that there is, its worker is expected again.  A quick one
 * then keeps up with a stream of messages alone, and takes them in batches. */
#include "broker/consume/consumer.h"
#include "server/native/session_internal.h"

/* How long to expect a worker's TAKE.  It may be busy, far away, or frozen. */
#define TAKE_US MQ_MS

struct mq_wait_queue {
	struct mq_map_entry entry;
	struct mq_server *server;
	size_t handles;

	TAILQ_HEAD(, mq_session) waiting; /* those without an operation */
	bool polling;			  /* one has an operation */
	const struct mq_handle *expected; /* it should soon send a TAKE */
	struct mq_timer timer;
};

static mq_step_fn poll_ended;

static int
start_poll(struct mq_session *s)
{
	if (s->call.handle->wait_queue != NULL)
		s->call.handle->wait_queue->polling = true;
	(void)mq_serve_consumer_op(s, MQ_OP_FETCH);
	return mq_session_poll(s, s->call.deadline_us, poll_ended);
}

static void
start_next(struct mq_wait_queue *q)
{
	struct mq_session *const s = TAILQ_FIRST(&q->waiting);

	q->expected = NULL;
	mq_timer_set(q->server, &q->timer, MQ_NEVER);
	if (s == NULL || q->polling)
		return;
	TAILQ_REMOVE(&q->waiting, s, link);
	(void)start_poll(s);
}

static void
take_overdue(struct mq_timer *timer)
{
	start_next(MQ_CONTAINER(timer, struct mq_wait_queue, timer));
}

static void
expect(struct mq_wait_queue *q, const struct mq_handle *handle)
{
	q->expected = handle;
	mq_timer_set(q->server, &q->timer, mq_server_now(q->server) + TAKE_US);
}

static int
poll_ended(struct mq_session *s, int rc, struct mq_error *e)
{
	struct mq_handle *const handle = s->call.handle;
	struct mq_wait_queue *const q = handle->wait_queue;

	(void)e;
	mq_serve_notices(s, handle);
	if (q == NULL)
		return rc;
	q->polling = false;
	if (rc == -1 || TAILQ_EMPTY(&q->waiting) ||
	    !mq_session_may_wait(s, s->call.deadline_us))
		start_next(q);
	else
		expect(q, handle);
	return rc;
}

/* The WAIT has ended before its turn came. */
static int
stop_waiting(struct mq_session *s, int rc, struct mq_error *e)
{
	(void)e;
	TAILQ_REMOVE(&s->call.handle->wait_queue->waiting, s, link);
	return rc;
}

int
mq_wait_queue_wait(struct mq_session *s, struct mq_error *e)
{
	struct mq_wait_queue *const q = s->call.handle->wait_queue;

	mq_wait_queue_taken(s->call.handle, false);
	if (q == NULL || (!q->polling && q->expected == NULL))
		return start_poll(s);
	if (mq_session_sleep(s, s->call.deadline_us, stop_waiting, e) == -1)
		return -1;
	s->call.polling_us = mq_server_now(s->server);
	TAILQ_INSERT_TAIL(&q->waiting, s, link);
	return MQ_PENDING;
}

void
mq_wait_queue_taken(struct mq_handle *handle, bool took_all)
{
	struct mq_wait_queue *const q = handle->wait_queue;

	if (q != NULL && took_all && !TAILQ_EMPTY(&q->waiting))
		expect(q, handle);
	else if (q != NULL && q->expected == handle)
		start_next(q);
}

/* A consumer that neither follows nor drains stops at an end of its own, so it
 * waits alone.  So does one for which there is no memory here. */
void
mq_wait_queue_join(struct mq_session *s, struct mq_handle *handle)
{
	struct mq_map *const queues = &s->service->wait_queues;
	struct mq_consumer_options options = handle->consumer->options;
	struct mq_buf key = { 0 };
	struct mq_codec out = mq_encoder(&key);
	struct mq_wait_queue *q = NULL;

	if (!options.follow && !options.drain)
		return;
	(void)mq_code_u64(&out, (uintptr_t)s->rights.arg);
	(void)mq_code_u64(&out, (uintptr_t)handle->consumer->store);
	mq_code_consumer(&out, &options, NULL);
	if (!key.failed &&
	    (q = mq_map_find(queues, mq_buf_bytes(&key))) == NULL &&
	    (q = mq_map_add(queues, mq_buf_bytes(&key), sizeof(*q))) != NULL) {
		q->server = s->server;
		q->timer.expired = take_overdue;
		TAILQ_INIT(&q->waiting);
	}
	mq_buf_free(&key);
	if ((handle->wait_queue = q) != NULL)
		q->handles++;
}

void
mq_wait_queue_leave(struct mq_session *s, struct mq_handle *handle)
{
	struct mq_wait_queue *const q = handle->wait_queue;

	mq_wait_queue_taken(handle, false);
	if (q != NULL && --q->handles == 0)
		mq_map_delete(&s->service->wait_queues, q);
}
