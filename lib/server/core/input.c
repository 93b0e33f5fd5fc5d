/* Reading from a connection.  Bytes are read into the server's scratch buffer,
 * and what the protocol leaves unused is moved to a buffer of the connection's
 * own.  A large packet is read straight into such a buffer, once there is
 * memory for it. */
#include <errno.h>

#include "server/core/internal.h"

#define SCRATCH_BYTES (128 * MQ_KIB)

/* A packet up to this size is read through the scratch buffer. */
#define SMALL_PACKET (32 * MQ_KIB)

/* While memory is spent, a connection may hold this much input. */
#define SPENT_BYTES (2 * MQ_KIB)

/* A connection that takes no input reads this far ahead, to notice its end. */
#define READ_AHEAD (2 * MQ_KIB)

/* The limits on a connection's requests in progress. */
#define REQUESTS_MAX 4096
#define REQUEST_BYTES_MAX (8 * MQ_MIB)

static size_t
unused(const struct mq_input_state *in)
{
	return in->end - in->start;
}

bool
mq_connection_has_input(const struct mq_connection *c)
{
	return unused(&c->input) > 0;
}

static bool
has_too_many_requests(const struct mq_connection *c)
{
	if (mq_memory_is_spent(c->server))
		return c->counted_requests > 0;
	return c->counted_requests >= REQUESTS_MAX ||
	    c->request_bytes >= REQUEST_BYTES_MAX;
}

bool
mq_connection_takes_input(const struct mq_connection *c)
{
	const struct mq_server *const server = c->server;

	return c->stage == MQ_OPEN && !c->input.paused &&
	    c->login.attempt == NULL && c->login.resume_us <= server->now_us &&
	    (!server->stopping || server->protocol->stopping != NULL) &&
	    !has_too_many_requests(c) && !mq_output_has_replies_unread(c);
}

void
mq_connection_pause(struct mq_connection *c, bool paused)
{
	if (c->input.paused == paused)
		return;
	c->input.paused = paused;
	c->input.is_partial = false;
	mq_connection_touch(c);
}

static int
check_size(const struct mq_connection *c, size_t size, struct mq_error *e)
{
	if (size <= c->server->memory.limit)
		return 0;
	return mq_refuse(e, EX_DATAERR,
	    "a request of %zu bytes is larger than the server's --max-memory",
	    size);
}

int
mq_connection_expect(struct mq_connection *c, size_t size, struct mq_error *e)
{
	c->input.expected = size;
	return check_size(c, size, e);
}

struct mq_shared *
mq_connection_keep_input(struct mq_connection *c)
{
	struct mq_server *const server = c->server;

	if (c->input.buffer == server->scratch)
		server->scratch_kept = c->input.end;
	return mq_shared_hold(c->input.buffer);
}

/* Buffers. */

static void
drop_buffer(struct mq_input_state *in)
{
	mq_shared_release(in->buffer);
	in->buffer = NULL;
	in->start = in->end = 0;
}

/* Move the unused bytes into a buffer, whose reference the connection takes. */
static void
move_to(struct mq_input_state *in, struct mq_shared *buffer, size_t start)
{
	const size_t size = unused(in);

	if (in->buffer != NULL)
		memmove(buffer->data + start, in->buffer->data + in->start,
		    size);
	mq_shared_release(in->buffer);
	in->buffer = buffer;
	in->start = start;
	in->end = start + size;
}

static struct mq_shared *
new_buffer(struct mq_connection *c, size_t size)
{
	uint8_t *data;
	struct mq_shared *const buffer = mq_shared_new(c->server, size, &data);
	struct mq_error why;

	if (buffer == NULL) {
		(void)mq_fail(&why, ENOMEM, "read from the client");
		mq_connection_abort(c, &why);
		drop_buffer(&c->input);
	}
	return buffer;
}

static bool
move_to_own(struct mq_connection *c, size_t size)
{
	struct mq_shared *const buffer = new_buffer(c, size);

	if (buffer != NULL)
		move_to(&c->input, buffer, 0);
	return buffer != NULL;
}

static bool
move_to_scratch(struct mq_connection *c)
{
	struct mq_server *const server = c->server;

	if (server->scratch != NULL && server->scratch->references == 1)
		server->scratch_kept = 0;
	if (server->scratch == NULL ||
	    SCRATCH_BYTES - server->scratch_kept < 2 * SMALL_PACKET) {
		mq_shared_release(server->scratch);
		server->scratch_kept = 0;
		if ((server->scratch = new_buffer(c, SCRATCH_BYTES)) == NULL)
			return false;
	}
	move_to(&c->input, mq_shared_hold(server->scratch),
	    server->scratch_kept);
	return true;
}

/* Keep no more memory than the unused bytes need, unless more are expected. */
static void
trim_buffer(struct mq_connection *c)
{
	struct mq_input_state *const in = &c->input;

	if (unused(in) == 0)
		drop_buffer(in);
	else if (in->buffer == c->server->scratch ||
	    (in->start > 0 && unused(in) < in->buffer->size / 4))
		(void)move_to_own(c, unused(in));
}

bool
mq_input_take_buffer(struct mq_connection *c)
{
	struct mq_input_state *const in = &c->input;

	if (!mq_memory_fits_input(c->server, in->wanted))
		return false;
	if (move_to_own(c, in->wanted)) {
		in->buffer->is_large_input = true;
		c->server->memory.large_inputs++;
	}
	in->wanted = 0;
	mq_list_remove(c, MQ_LIST_AWAITS_BUFFER);
	mq_connection_touch(c);
	return true;
}

/* Make room for a large packet, or join the connections that wait for memory.
 * The buffer for a packet of unknown size doubles. */
static bool
make_large_room(struct mq_connection *c)
{
	struct mq_input_state *const in = &c->input;
	const size_t limit = c->server->memory.limit;
	struct mq_error why;

	if (check_size(c, unused(in) + 1, &why) == -1) {
		mq_connection_fail(c, &why);
		return false;
	}
	in->wanted = in->expected > unused(in) ? in->expected :
						 mq_min(2 * unused(in), limit);
	if (mq_input_is_large(in))
		mq_list_add_first(c, MQ_LIST_AWAITS_BUFFER);
	else
		mq_list_add(c, MQ_LIST_AWAITS_BUFFER);
	return mq_list_first(c->server, MQ_LIST_AWAITS_BUFFER) == c &&
	    mq_input_take_buffer(c) && in->buffer != NULL;
}

/* Returns how many bytes may be read, after the unused ones. */
static size_t
make_room(struct mq_connection *c, bool takes_input)
{
	struct mq_input_state *const in = &c->input;
	const bool is_spent = mq_memory_is_spent(c->server);
	const size_t need = mq_max(in->expected, unused(in) + 1);
	bool ok;

	if (!takes_input)
		ok = move_to_own(c, READ_AHEAD);
	else if (mq_input_is_large(in) && in->buffer->size - in->start >= need)
		ok = true;
	else if (need > (is_spent ? SPENT_BYTES : SMALL_PACKET))
		ok = make_large_room(c);
	else
		ok = is_spent ? move_to_own(c, SPENT_BYTES) :
				move_to_scratch(c);
	return ok ? in->buffer->size - in->end : 0;
}

/* Passing input to the protocol. */

static void
offer(struct mq_connection *c)
{
	struct mq_input_state *const in = &c->input;
	struct mq_error e;

	while (unused(in) > 0 && !in->is_partial &&
	    mq_connection_takes_input(c)) {
		size_t used = 0;

		if (unused(in) < in->expected) {
			in->is_partial = true;
			break;
		}
		in->expected = 0;
		if ((c->websocket.decided ? c->server->protocol->input :
					    mq_websocket_handshake)(c,
			in->buffer->data + in->start, unused(in), &used,
			&e) == -1) {
			mq_connection_fail(c, &e);
			break;
		}
		in->start += used;
		if (used > 0)
			in->packet_us = c->server->now_us;
		else
			in->is_partial = mq_connection_takes_input(c);
	}
}

bool
mq_input_wants_bytes(const struct mq_connection *c)
{
	const struct mq_input_state *const in = &c->input;

	if (c->stage != MQ_OPEN || c->lent || in->ended || in->wanted > 0)
		return false;
	return !in->is_unread || mq_connection_takes_input(c);
}

bool
mq_input_is_ready(const struct mq_connection *c)
{
	const struct mq_input_state *const in = &c->input;

	if (unused(in) > 0 && !in->is_partial)
		return mq_connection_takes_input(c);
	return c->transport.stream.layer != NULL &&
	    mq_stream_has_input(&c->transport.stream) &&
	    mq_input_wants_bytes(c);
}

/* A user with a quota on the rate is read in small steps, so that the wait
 * after each is short. */
static size_t
read_limit(const struct mq_connection *c)
{
	const uint64_t rate = c->login.quota == NULL ?
	    0 :
	    mq_user_limits(c->login.user).bytes_per_second;

	return rate == 0 ? SIZE_MAX :
			   (size_t)mq_min(mq_max(rate / 8, MQ_KIB), SIZE_MAX);
}

static void
handle_bytes(struct mq_connection *c, size_t count)
{
	const struct mq_protocol *const protocol = c->server->protocol;
	struct mq_input_state *const in = &c->input;

	if (unused(in) == 0)
		in->packet_us = c->server->now_us;
	in->end += count;
	in->is_partial = false;
	c->moved += count;
	c->read_us = c->server->now_us;
	if (mq_connection_is_websocket(c))
		mq_websocket_decode(c, count);
	if (in->paused && protocol->input_waiting != NULL)
		protocol->input_waiting(c);
	offer(c);
	mq_login_charge(c, count);
}

void
mq_input_end(struct mq_connection *c)
{
	c->input.ended = true;
	if (c->server->protocol->input_ended != NULL)
		c->server->protocol->input_ended(c);
}

static void
handle_end(struct mq_connection *c, ssize_t result)
{
	struct mq_error why;

	if (result == -1 && (errno == EAGAIN || errno == EINTR))
		return;
	if (result == -1 &&
	    (errno != ECONNRESET || !c->server->protocol->reads_after_reset)) {
		mq_client_stream_explain(&c->transport, "read from", &why);
		mq_connection_abort(c, &why);
		return;
	}
	mq_input_end(c);
}

void
mq_input_read(struct mq_connection *c)
{
	struct mq_input_state *const in = &c->input;
	const bool takes_input = mq_connection_takes_input(c);
	size_t room;
	ssize_t n;

	/* Whole packets that are left over come before any more is read. */
	if (takes_input && unused(in) > 0 && !in->is_partial) {
		offer(c);
		trim_buffer(c);
		return;
	}
	if (in->ended || in->wanted > 0)
		return;
	/* A WebSocket's pings would never fill the read-ahead. */
	in->is_unread = !takes_input &&
	    (unused(in) >= READ_AHEAD || in->is_partial ||
		mq_connection_is_websocket(c));
	if (in->is_unread || (room = make_room(c, takes_input)) == 0)
		return;
	n = mq_client_stream_read(&c->transport, in->buffer->data + in->end,
	    mq_min(room, read_limit(c)));
	if (n > 0)
		handle_bytes(c, (size_t)n);
	else
		handle_end(c, n);
	trim_buffer(c);
}

void
mq_input_free(struct mq_connection *c)
{
	drop_buffer(&c->input);
	c->input.wanted = 0;
	mq_list_remove(c, MQ_LIST_AWAITS_BUFFER);
}
