/* A session as the core sees it: taking requests from the input, and waiting
 * for what their steps need.  Requests are taken one at a time, so the stream's
 * flow control slows a client that sends faster. */
#include <sys/eventfd.h>

#include <errno.h>
#include <stdlib.h>

#include "base/io.h"
#include "server/native/session_internal.h"

#define PING_MIN_US (50 * MQ_MS)
#define PING_MAX_US (5 * MQ_SECOND)

/* An idle session frees its buffers after this long. */
#define TRIM_US MQ_SECOND

/* The core may wait for memory before it reads a request of this size. */
#define LARGE_REQUEST (16 * MQ_KIB)

int
mq_session_lost(struct mq_error *e)
{
	mq_error_set(e, EX_UNAVAILABLE, MQ_CONNECTION_LOST,
	    "the connection was closed");
	return -1;
}

/* A client takes silence to mean a lost connection, so it is pinged while a
 * request takes long. */
static int64_t
ping_interval_us(const struct mq_session *s)
{
	return mq_sooner((int64_t)mq_max((uint64_t)s->timeout_us / 3,
			     PING_MIN_US),
	    PING_MAX_US);
}

static bool
has_unsent_output(const struct mq_session *s)
{
	const struct mq_output_counts counts =
	    mq_connection_counts(s->connection);

	return counts.written < counts.added;
}

static void
ping(struct mq_connection *c)
{
	if (!has_unsent_output(mq_connection_state(c)))
		mq_packet_send(c, MQ_PING, mq_bytes_of(""));
}

/* Running the steps. */

static void
end_if_stopping(struct mq_session *s)
{
	struct mq_error why;

	if (!s->stopping || s->call.type != 0)
		return;
	mq_error_set(&why, EX_UNAVAILABLE, ESHUTDOWN, "the server is stopping");
	mq_connection_fail(s->connection, &why);
}

bool
mq_session_is_done(const struct mq_session *s)
{
	return s->input_ended && !s->more_input && s->call.type == 0;
}

/* A client that shuts down its side and waits for the connection's end expects
 * the session's locks, such as a replica's, to be released by then. */
static void
close_store_if_done(struct mq_session *s)
{
	if (mq_session_is_done(s))
		mq_session_release(s);
}

static void
after_step(struct mq_session *s, int rc, struct mq_error *e)
{
	if (rc != MQ_PENDING) {
		mq_call_end(s, rc, e);
		end_if_stopping(s);
		close_store_if_done(s);
	}
	if (s->closed) {
		mq_session_release(s);
		return;
	}
	mq_connection_pause(s->connection, rc == MQ_PENDING);
	mq_session_schedule(s);
}

void
mq_session_resume(struct mq_session *s, int rc, struct mq_error *e)
{
	struct mq_call *const call = &s->call;

	call->awaited = MQ_AWAITS_NOTHING;
	if (call->polling_us != 0) {
		const int64_t now_us = mq_server_now(s->server);

		call->waited_us += now_us - call->polling_us;
		call->polling_us = 0;
		s->ping_us = now_us + ping_interval_us(s) / 2;
	}
	after_step(s, call->next != NULL ? call->next(s, rc, e) : rc, e);
}

static void
request_done(struct mq_request *request, const struct mq_error *failure)
{
	struct mq_session *const s = MQ_CONTAINER(request, struct mq_session,
	    request);
	struct mq_error e;

	request->bytes = 0;
	request->stores_later = 0;
	if (failure != NULL)
		e = *failure;
	/* The engine reports a loss once, but the client may have many channels
	 * of its own behind this one. */
	if (failure != NULL && s->channel.internal.lost && s->loss == NULL)
		mq_unflushed_lose(s, &e);
	mq_session_resume(s, failure != NULL ? -1 : 0, &e);
}

static int
await(struct mq_session *s, enum mq_awaited awaited, mq_step_fn *next)
{
	s->call.awaited = awaited;
	s->call.next = next;
	return MQ_PENDING;
}

int
mq_session_submit(struct mq_session *s, mq_step_fn *next)
{
	if (s->request.op.timeout_us == 0)
		s->request.op.timeout_us =
		    (int64_t)mq_max((uint64_t)s->timeout_us, 1);
	s->request.done = request_done;
	s->request.connection = s->connection;
	mq_request_submit(s->server, &s->request);
	return await(s, MQ_AWAITS_OPERATION, next);
}

int
mq_session_poll(struct mq_session *s, int64_t deadline_us, mq_step_fn *next)
{
	if (s->call.polling_us == 0)
		s->call.polling_us = mq_server_now(s->server);
	s->request.op.deadline_us = deadline_us;
	return mq_session_submit(s, next);
}

int
mq_session_await_room(struct mq_session *s, mq_step_fn *next,
    struct mq_error *e)
{
	return s->closed ? mq_session_lost(e) : await(s, MQ_AWAITS_ROOM, next);
}

int
mq_session_sleep(struct mq_session *s, int64_t wake_us, mq_step_fn *next,
    struct mq_error *e)
{
	if (s->closed || s->stopping)
		return mq_session_lost(e);
	s->call.wake_us = wake_us;
	return await(s, MQ_AWAITS_TIME, next);
}

/* The engine ends a wait by the clock.  By the time at which the turn began,
 * the wait would be submitted again and again until the turn ended. */
bool
mq_session_may_wait(const struct mq_session *s, int64_t deadline_us)
{
	return !s->more_input && !s->input_ended && !s->stopping &&
	    !s->closed && mq_clock_steady_us() < deadline_us;
}

/* End the wait of a long poll or a PULL. */
static void
interrupt(struct mq_session *s)
{
	struct mq_error e;

	if (s->call.type == MQ_PULL && s->cancel_fd != -1)
		(void)eventfd_write(s->cancel_fd, 1); /* it cannot be full */
	if (s->call.polling_us == 0)
		return;
	if (s->call.awaited == MQ_AWAITS_OPERATION)
		mq_request_cancel(&s->request);
	else
		mq_session_resume(s, 0, &e);
}

/* The timer.  It is moved only to an earlier time, so that a stream of quick
 * requests does not touch it. */

static bool
wants_pings(const struct mq_session *s)
{
	return s->greeted && s->call.type != 0 && s->call.polling_us == 0;
}

static int64_t
silence_due(const struct mq_session *s)
{
	return s->call.type != 0 || s->silence_us == MQ_NEVER ?
	    MQ_NEVER :
	    s->idle_us + s->silence_us;
}

static int64_t
trim_due(const struct mq_session *s)
{
	return s->has_buffers &&
		(s->call.type == 0 || s->call.polling_us != 0) ?
	    s->idle_us + TRIM_US :
	    MQ_NEVER;
}

static void
check_silence(struct mq_session *s, int64_t now_us)
{
	struct mq_error why;

	if (now_us < silence_due(s))
		return;
	/* The core has its own limits for a request that is partly received,
	 * and for a reply that is partly sent. */
	s->idle_us = now_us;
	if (has_unsent_output(s) || mq_connection_has_input(s->connection))
		return;
	(void)mq_fail(&why, ETIMEDOUT, "wait for the client");
	mq_connection_fail(s->connection, &why);
}

static void
timer_expired(struct mq_timer *timer)
{
	struct mq_session *const s = MQ_CONTAINER(timer, struct mq_session,
	    timer);
	const int64_t now_us = mq_server_now(s->server);
	struct mq_error e;

	if (wants_pings(s) && now_us >= s->ping_us) {
		ping(s->connection);
		s->ping_us = now_us + ping_interval_us(s) / 2;
	}
	if (now_us >= mq_blocking_due(s))
		mq_blocking_tidy(s);
	if (now_us >= trim_due(s))
		mq_handles_trim(s);
	check_silence(s, now_us);
	if (s->call.awaited == MQ_AWAITS_TIME && now_us >= s->call.wake_us)
		mq_session_resume(s, 0, &e);
	mq_session_schedule(s);
}

void
mq_session_schedule(struct mq_session *s)
{
	int64_t due_us = mq_sooner(silence_due(s), mq_blocking_due(s));

	due_us = mq_sooner(due_us, trim_due(s));
	if (wants_pings(s))
		due_us = mq_sooner(due_us, s->ping_us);
	if (s->call.awaited == MQ_AWAITS_TIME)
		due_us = mq_sooner(due_us, s->call.wake_us);
	if (!s->closed && due_us != MQ_NEVER &&
	    (!s->timer.running || due_us < s->timer.due_us))
		mq_timer_set(s->server, &s->timer, due_us);
}

/* The protocol's callbacks. */

static int
session_open(struct mq_connection *c, struct mq_error *e)
{
	struct mq_session *const s = mq_connection_state(c);

	(void)e;
	s->connection = c;
	s->server = mq_connection_server(c);
	s->config = mq_server_config(s->server);
	s->service = s->config->arg;
	s->timer.expired = timer_expired;
	s->silence_us = MQ_NEVER;
	s->cancel_fd = -1;
	s->channel.keeps_store = true;
	return 0;
}

static size_t
size_limit(const struct mq_session *s, uint8_t type)
{
	if (type == MQ_APPEND)
		return mq_handles_limit(s);
	return type == MQ_PERFORM ? MQ_PERFORM_MAX : MQ_REQUEST_MAX;
}

/* Returns 1 with the next request, or 0 if it has not all arrived.  Its length
 * and type are checked before the rest is read. */
static int
take_request(struct mq_session *s, struct mq_bytes *input,
    struct mq_packet *packet, struct mq_error *e)
{
	size_t size;
	int rc;

	if (!mq_packet_peek(*input, &size, &packet->type))
		return 0;
	if (!s->greeted && mq_packet_check_first(size, packet->type, e) == -1)
		return -1;
	rc = mq_packet_take(s->connection, input, size_limit(s, packet->type),
	    packet, e);
	if (size >= LARGE_REQUEST)
		mq_connection_set_timeouts(s->connection, 0,
		    rc == 0 ? ping_interval_us(s) : 0);
	return rc;
}

static int
session_input(struct mq_connection *c, uint8_t *data, size_t size, size_t *used,
    struct mq_error *e)
{
	struct mq_session *const s = mq_connection_state(c);
	struct mq_bytes input = mq_bytes_at(data, size);
	struct mq_packet packet;
	int rc = 0;

	while (s->call.type == 0 && mq_connection_takes_input(c) &&
	    (rc = take_request(s, &input, &packet, e)) == 1) {
		s->more_input = input.size > 0;
		s->ping_us = mq_server_now(s->server) + ping_interval_us(s) / 2;
		after_step(s, mq_call_begin(s, &packet, e), e);
	}
	*used = size - input.size;
	return rc == -1 ? -1 : 0;
}

static void
session_writable(struct mq_connection *c)
{
	struct mq_session *const s = mq_connection_state(c);
	struct mq_error e;

	if (s->call.awaited == MQ_AWAITS_ROOM)
		mq_session_resume(s, 0, &e);
}

static void
session_input_waiting(struct mq_connection *c)
{
	struct mq_session *const s = mq_connection_state(c);

	s->more_input = true;
	interrupt(s);
}

static void
session_input_ended(struct mq_connection *c)
{
	struct mq_session *const s = mq_connection_state(c);

	s->input_ended = true;
	s->more_input = mq_connection_has_input(c);
	close_store_if_done(s);
	interrupt(s);
}

/* Fail a call that waits for something other than the store. */
static void
abandon_wait(struct mq_session *s)
{
	struct mq_error e;

	if (s->call.awaited == MQ_AWAITS_ROOM ||
	    s->call.awaited == MQ_AWAITS_TIME || mq_blocking_withdraw(s))
		mq_session_resume(s, mq_session_lost(&e), &e);
	else
		interrupt(s);
}

static void
session_stopping(struct mq_connection *c)
{
	struct mq_session *const s = mq_connection_state(c);

	s->stopping = true;
	end_if_stopping(s);
	abandon_wait(s);
}

static void
session_report(struct mq_connection *c, const struct mq_error *why)
{
	const struct mq_session *const s = mq_connection_state(c);

	/* An END in the middle of a call would be taken for its result. */
	if (!s->reported && (s->call.type == 0 || !s->greeted))
		mq_packet_report(c, why);
}

void
mq_session_release(struct mq_session *s)
{
	if (s->call.type != 0 || s->blocking.running)
		return;
	mq_handles_free(s);
	if (s->blocking.is_open)
		mq_blocking_tidy(s);
}

static void
session_close(struct mq_connection *c, const struct mq_error *why)
{
	struct mq_session *const s = mq_connection_state(c);

	(void)why;
	s->closed = true;
	mq_timer_set(s->server, &s->timer, MQ_NEVER);
	mq_session_charge_rest(s);
	abandon_wait(s);
	mq_session_release(s);
}

static void
session_free(struct mq_connection *c)
{
	struct mq_session *const s = mq_connection_state(c);

	free(s->call.state);
	mq_handles_free(s);
	mq_session_leave_store(s);
	mq_close_fd(&s->cancel_fd);
	mq_unpack_free(&s->unpacker);
	mq_buf_free(&s->blocking.output);
	mq_buf_free(&s->items);
	mq_buf_free(&s->reply);
	free(s->loss);
}

const struct mq_protocol mq_native_protocol = {
	.state_size = sizeof(struct mq_session),
	.max_unidentified = MQ_UNIDENTIFIED_MAX,
	.charges_quota = true,
	.input = session_input,
	.open = session_open,
	.writable = session_writable,
	.keepalive = ping,
	.input_waiting = session_input_waiting,
	.input_ended = session_input_ended,
	.stopping = session_stopping,
	.report = session_report,
	.close = session_close,
	.free = session_free,
};
