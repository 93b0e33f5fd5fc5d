/* The budget of --max-memory.
 *
 * What lasts, such as connections and subscriptions, is refused before it takes
 * the whole budget.  Large packets wait for memory, and stop short of the
 * budget too, so that messages can still go out.  While anyone waits, clients
 * that hold much and make little progress are disconnected. */
#include <errno.h>
#include <stdlib.h>

#include "server/core/internal.h"

#define CHECK_US MQ_SECOND

/* A connection may be closed if it holds this much, and at its pace since the
 * last check would need more than SLOW_CHECKS checks to move it. */
#define MUCH_BYTES (16 * MQ_KIB)
#define SLOW_CHECKS 32

/* Large buffers start at a cache line; see alignment_padding in base/buf.c. */
#define ALIGNMENT 64
#define ALIGNED_MIN (64 * MQ_KIB)

struct mq_shared *
mq_shared_new(struct mq_server *server, size_t size, uint8_t **data)
{
	const size_t padding = size >= ALIGNED_MIN ? ALIGNMENT : 0;
	struct mq_shared *const shared = malloc(sizeof(*shared) + padding +
	    size);

	if (shared == NULL)
		return NULL;
	*data = (uint8_t *)(shared + 1);
	if (padding > 0)
		*data += -(uintptr_t)*data % ALIGNMENT;
	*shared = (struct mq_shared){ server, 1, size, .data = *data };
	server->memory.used += sizeof(*shared) + size;
	return shared;
}

struct mq_shared *
mq_shared_hold(struct mq_shared *shared)
{
	shared->references++;
	return shared;
}

void
mq_shared_release(struct mq_shared *shared)
{
	if (shared == NULL || --shared->references > 0)
		return;
	shared->server->memory.used -= sizeof(*shared) + shared->size;
	shared->server->memory.large_inputs -= shared->is_large_input;
	free(shared);
}

static int
refuse(struct mq_server *server, struct mq_error *e)
{
	server->memory.refused_us = server->now_us;
	return mq_refuse(e, EX_TEMPFAIL,
	    "the server's memory is spent; see its --max-memory");
}

static int
reserve(struct mq_server *server, size_t bytes, size_t most, struct mq_error *e)
{
	struct mq_memory *const m = &server->memory;

	if (bytes > most || m->reserved > most - bytes)
		return refuse(server, e);
	m->reserved += bytes;
	m->used += bytes;
	return 0;
}

int
mq_server_reserve(struct mq_server *server, size_t bytes, struct mq_error *e)
{
	return reserve(server, bytes, server->memory.limit / 4 * 3, e);
}

int
mq_memory_admit(struct mq_server *server, size_t bytes, struct mq_error *e)
{
	return reserve(server, bytes, server->memory.limit / 16 * 13, e);
}

void
mq_server_release(struct mq_server *server, size_t bytes)
{
	server->memory.reserved -= bytes;
	server->memory.used -= bytes;
}

static bool
fits(const struct mq_memory *m, size_t bytes)
{
	return bytes <= m->limit && m->used + bytes <= m->limit / 8 * 7;
}

bool
mq_server_has_memory(const struct mq_server *server, size_t bytes)
{
	return fits(&server->memory, bytes);
}

/* A packet that does not fit is let in if no other large packet is on its way,
 * since none would then free memory.  The connections that wait with part of a
 * packet are at the front of the list. */
bool
mq_memory_fits_input(const struct mq_server *server, size_t bytes)
{
	size_t waiting = 0;

	if (fits(&server->memory, bytes))
		return true;
	for (const struct mq_connection *c =
		 mq_list_first(server, MQ_LIST_AWAITS_BUFFER);
	     c != NULL && mq_input_is_large(&c->input);
	     c = mq_list_next(c, MQ_LIST_AWAITS_BUFFER))
		waiting++;
	return waiting == server->memory.large_inputs;
}

void
mq_connection_hold(struct mq_connection *c, size_t total)
{
	c->server->memory.used += total - c->held;
	c->held = total;
}

int
mq_connection_try_hold(struct mq_connection *c, size_t total,
    struct mq_error *e)
{
	if (total > c->held && !fits(&c->server->memory, total - c->held))
		return refuse(c->server, e);
	mq_connection_hold(c, total);
	return 0;
}

/* Closing slow clients. */

/* The memory that only the client's progress would free. */
static uint64_t
held_for_client(const struct mq_connection *c)
{
	const struct mq_shared *const input = c->input.buffer;
	uint64_t bytes = mq_output_unsent(c);

	if (c->stage > MQ_ENDING || c->broken)
		return 0;
	if (input != NULL && c->input.wanted == 0 &&
	    (c->input.is_partial || c->output.blocked))
		bytes += input->size;
	if (c->output.blocked ||
	    (c->counted_requests == 0 && TAILQ_EMPTY(&c->tasks)))
		bytes += c->held;
	return bytes;
}

/* Close the slow clients that hold at least half as much as the slow client
 * that holds most.  That frees much at once, and spares the small ones. */
static void
close_slow_clients(struct mq_server *server)
{
	uint64_t most = 0;
	struct mq_error why;

	mq_error_set(&why, EX_TEMPFAIL, ENOBUFS,
	    "too slow while others wait for memory; see --max-memory");
	for (int pass = 0; pass < 2; pass++)
		for (struct mq_connection *c =
			 mq_list_first(server, MQ_LIST_ALL);
		     c != NULL; c = mq_list_next(c, MQ_LIST_ALL)) {
			const uint64_t held = held_for_client(c);
			const bool is_slow = c->held_much_at_check &&
			    held >= MUCH_BYTES &&
			    c->moved - c->moved_at_check < held / SLOW_CHECKS;

			if (pass == 0) {
				most = mq_max(most, is_slow ? held : 0);
				continue;
			}
			if (is_slow && held >= most / 2)
				mq_connection_abort(c, &why);
			c->held_much_at_check = held >= MUCH_BYTES;
			c->moved_at_check = c->moved;
		}
}

static bool
has_waiters(const struct mq_server *server)
{
	return server->list_sizes[MQ_LIST_AWAITS_BUFFER] > 0 ||
	    server->list_sizes[MQ_LIST_AWAITS_MEMORY] > 0 ||
	    server->now_us < server->memory.refused_us + 2 * CHECK_US;
}

static void
check_expired(struct mq_timer *timer)
{
	struct mq_server *const server = MQ_CONTAINER(timer, struct mq_server,
	    memory.check);

	if (has_waiters(server)) {
		close_slow_clients(server);
		mq_timer_set(server, timer, server->now_us + CHECK_US);
		return;
	}
	for (struct mq_connection *c = mq_list_first(server, MQ_LIST_ALL);
	     c != NULL; c = mq_list_next(c, MQ_LIST_ALL))
		c->held_much_at_check = false;
}

void
mq_memory_open(struct mq_server *server)
{
	server->memory = (struct mq_memory){
		.limit = (size_t)server->config->options.max_memory,
		.refused_us = INT64_MIN,
		.check.expired = check_expired
	};
}

void
mq_memory_settle(struct mq_server *server)
{
	struct mq_connection *c;

	while ((c = mq_list_first(server, MQ_LIST_AWAITS_BUFFER)) != NULL &&
	    mq_input_take_buffer(c))
		continue;
	/* Each keeps its place until its turn comes with memory still free. */
	if (!mq_memory_is_spent(server))
		for (c = mq_list_first(server, MQ_LIST_AWAITS_MEMORY);
		     c != NULL; c = mq_list_next(c, MQ_LIST_AWAITS_MEMORY))
			mq_list_add(c, MQ_LIST_READY);
	if (!server->memory.check.running && has_waiters(server))
		mq_timer_set(server, &server->memory.check, server->now_us);
}
