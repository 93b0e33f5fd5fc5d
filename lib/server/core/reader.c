/* A reader has one request, which in turn opens its consumer, waits for
 * messages and commits.  A callback may close the reader, so each is the last
 * thing that its caller does. */
#include "server/core/reader.h"

#include <errno.h>
#include <stdlib.h>

#include "server/core/consumer_copy.h"
#include "server/core/request.h"

/* How many batches a reader may fetch before other clients get a turn.  The
 * connection limits the bytes, but a filter may leave none. */
#define BATCHES_PER_TURN 1024
#define MESSAGES_PER_TURN 16384

struct mq_reader {
	struct mq_server *server;
	const struct mq_reader_calls *calls;
	void *arg;
	struct mq_consumer_copy copy;
	struct mq_consumer *consumer;
	enum mq_fetch_state state;

	struct mq_request request;
	struct mq_timer next_turn;
	struct mq_room_waiter room;
	uint64_t work; /* since the last ready, in messages */

	bool busy; /* the request is in progress */
	bool in_batch, wants_commit, closing;
};

static void
reader_free(struct mq_reader *r)
{
	mq_consumer_close(r->consumer);
	mq_consumer_copy_free(&r->copy, r->server);
	free(r);
}

static void
stop_waiting(struct mq_reader *r)
{
	mq_timer_set(r->server, &r->next_turn, MQ_NEVER);
	if (r->room.waiting)
		mq_connection_await_room(r->request.connection, &r->room,
		    false);
}

static void
submit(struct mq_reader *r, enum mq_op_type type)
{
	stop_waiting(r);
	r->request.op = (struct mq_op){ type,
		.consume = { r->consumer, &r->copy.options },
		.flush = r->copy.options.flush, .deadline_us = MQ_NEVER };
	r->busy = true;
	r->wants_commit &= type != MQ_OP_COMMIT;
	mq_request_submit(r->server, &r->request);
}

static void
call_ready(struct mq_reader *r)
{
	r->work = 0;
	r->calls->ready(r->arg);
}

static void
request_done(struct mq_request *request, const struct mq_error *failure)
{
	struct mq_reader *const r = MQ_CONTAINER(request, struct mq_reader,
	    request);
	struct mq_error e;

	r->busy = false;
	if (failure == NULL)
		r->consumer = request->op.consume.consumer;
	if (failure == NULL && r->wants_commit) {
		submit(r, MQ_OP_COMMIT);
	} else if (r->closing) {
		if (failure != NULL && request->op.type == MQ_OP_COMMIT)
			mq_server_log(r->server, r->copy.options.group,
			    failure->what);
		reader_free(r);
	} else if (failure != NULL) {
		r->calls->failed(r->arg, failure);
	} else if (request->connection != NULL &&
	    mq_consumer_copy_count(&r->copy, r->server, r->consumer, &e) ==
		-1) {
		r->calls->failed(r->arg, &e);
	} else if (request->op.type == MQ_OP_COMMIT &&
	    r->calls->committed != NULL) {
		if (r->state != MQ_FINISHED)
			mq_timer_set(r->server, &r->next_turn, 0);
		r->calls->committed(r->arg);
	} else {
		call_ready(r);
	}
}

static void
next_turn(struct mq_timer *timer)
{
	struct mq_reader *const r = MQ_CONTAINER(timer, struct mq_reader,
	    next_turn);

	/* Work is left at 0 only by a fetch that wants the operation. */
	if (r->work == 0 && !r->in_batch)
		submit(r, MQ_OP_FETCH);
	else
		call_ready(r);
}

static void
has_room(struct mq_room_waiter *waiter)
{
	call_ready(MQ_CONTAINER(waiter, struct mq_reader, room));
}

struct mq_reader *
mq_reader_open(struct mq_server *server, struct mq_connection *c,
    const struct mq_consumer_options *options,
    const struct mq_reader_calls *calls, void *arg, struct mq_error *e)
{
	struct mq_reader *const r = malloc(sizeof(*r));

	if (r == NULL) {
		(void)mq_fail(e, errno, "open a consumer");
		return NULL;
	}
	*r = (struct mq_reader){ server, calls, arg,
		.request = { .done = request_done, .connection = c },
		.next_turn = { next_turn }, .room = { has_room } };
	if (mq_consumer_copy(&r->copy, server, options, e) == -1) {
		reader_free(r);
		return NULL;
	}
	submit(r, MQ_OP_OPEN);
	return r;
}

/* Whether to read on.  If not, ready is called when that has changed. */
static bool
may_read(struct mq_reader *r)
{
	struct mq_connection *const c = r->request.connection;

	if (r->busy)
		return false;
	if (c != NULL && !mq_connection_has_room(c))
		mq_connection_await_room(c, &r->room, true);
	else if (r->work >= MESSAGES_PER_TURN)
		mq_timer_set(r->server, &r->next_turn, 0);
	else
		return true;
	r->state = MQ_MORE;
	mq_pause(r->consumer);
	return false;
}

int
mq_reader_fetch(struct mq_reader *r, struct mq_batch *batch, struct mq_error *e)
{
	int rc;

	r->in_batch = false;
	if (r->state == MQ_FINISHED || !may_read(r))
		return 0;
	r->work += MESSAGES_PER_TURN / BATCHES_PER_TURN;
	if ((rc = mq_fetch(r->consumer, batch, e)) == 1) {
		r->state = MQ_MORE;
		r->work += batch->next_offset - batch->first_offset;
	}
	if (rc != 0)
		return rc;
	r->state = mq_consumer_fetch_state(r->consumer);
	r->work = 0;
	mq_pause(r->consumer);
	/* With more to come the operation may complete at once, and a reader
	 * that submitted it now could keep the loop to itself. */
	if (r->state == MQ_MORE)
		mq_timer_set(r->server, &r->next_turn, 0);
	else if (r->state == MQ_CAUGHT_UP)
		submit(r, MQ_OP_FETCH);
	return 0;
}

int
mq_reader_next(struct mq_reader *r, struct mq_message *message,
    struct mq_error *e)
{
	struct mq_connection *const c = r->request.connection;
	struct mq_batch batch;
	int rc;

	if (r->busy)
		return 0;
	if (r->in_batch && c != NULL && !mq_connection_has_room(c)) {
		mq_connection_await_room(c, &r->room, true);
		mq_pause(r->consumer);
		return 0;
	}
	while (!r->in_batch || (rc = mq_next(r->consumer, message, e)) == 0) {
		if ((rc = mq_reader_fetch(r, &batch, e)) != 1)
			return rc;
		r->in_batch = true;
	}
	return rc;
}

void
mq_reader_pause(struct mq_reader *r)
{
	if (!r->busy && r->consumer != NULL)
		mq_pause(r->consumer);
}

enum mq_fetch_state
mq_reader_state(const struct mq_reader *r)
{
	return r->state;
}

struct mq_consumer *
mq_reader_consumer(const struct mq_reader *r)
{
	return r->consumer;
}

const struct mq_consumer_options *
mq_reader_options(const struct mq_reader *r)
{
	return &r->copy.options;
}

void
mq_reader_commit(struct mq_reader *r)
{
	r->wants_commit = true;
	if (r->busy)
		mq_request_cancel(&r->request);
	else
		submit(r, MQ_OP_COMMIT);
}

void
mq_reader_close(struct mq_reader *r)
{
	if (r == NULL)
		return;
	stop_waiting(r);
	r->closing = true;
	if (r->busy)
		mq_request_cancel(&r->request);
	else
		reader_free(r);
}
