/* A connection's life, from its handshake until it is freed. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include <bsd/string.h>

#include "server/core/internal.h"

/* What GnuTLS keeps for an idle session. */
#define TLS_SESSION_BYTES (12 * MQ_KIB)

/* The failure of a connection whose own error could not be copied. */
static struct mq_error no_memory = { EX_OSERR, ENOMEM,
	.what = "serve the client: out of memory" };

/* The lists. */

void
mq_list_add(struct mq_connection *c, enum mq_connection_list list)
{
	if (mq_list_has(c, list))
		return;
	c->lists |= 1U << list;
	c->server->list_sizes[list]++;
	TAILQ_INSERT_TAIL(&c->server->lists[list], &c->links[list], entry);
}

void
mq_list_add_first(struct mq_connection *c, enum mq_connection_list list)
{
	if (mq_list_has(c, list))
		return;
	mq_list_add(c, list);
	TAILQ_REMOVE(&c->server->lists[list], &c->links[list], entry);
	TAILQ_INSERT_HEAD(&c->server->lists[list], &c->links[list], entry);
}

void
mq_list_remove(struct mq_connection *c, enum mq_connection_list list)
{
	if (!mq_list_has(c, list))
		return;
	c->lists &= ~(1U << list);
	c->server->list_sizes[list]--;
	TAILQ_REMOVE(&c->server->lists[list], &c->links[list], entry);
}

static struct mq_connection *
owner_of(struct mq_connection_link *link, enum mq_connection_list list)
{
	return link == NULL ?
	    NULL :
	    MQ_CONTAINER(link - list, struct mq_connection, links);
}

struct mq_connection *
mq_list_first(const struct mq_server *server, enum mq_connection_list list)
{
	return owner_of(TAILQ_FIRST(&server->lists[list]), list);
}

struct mq_connection *
mq_list_next(const struct mq_connection *c, enum mq_connection_list list)
{
	return owner_of(TAILQ_NEXT(&c->links[list], entry), list);
}

/* What protocols ask. */

struct mq_server *
mq_connection_server(const struct mq_connection *c)
{
	return c->server;
}

void *
mq_connection_state(struct mq_connection *c)
{
	return c->state;
}

const char *
mq_connection_name(const struct mq_connection *c)
{
	return c->name;
}

const struct mq_address *
mq_connection_local_address(const struct mq_connection *c)
{
	return &c->transport.local;
}

bool
mq_connection_is_tls(const struct mq_connection *c)
{
	return c->transport.tls != NULL;
}

bool
mq_connection_has_certificate(const struct mq_connection *c)
{
	return c->login.claim.certificate != NULL;
}

bool
mq_connection_is_open(const struct mq_connection *c)
{
	return c->stage == MQ_OPEN;
}

/* Ending. */

static void
enter(struct mq_connection *c, enum mq_connection_stage stage)
{
	c->stage = stage;
	c->stage_us = c->server->now_us;
	mq_connection_touch(c);
}

static bool
is_worth_logging(const struct mq_error *why)
{
	return why->code != ECONNRESET && why->code != EPIPE &&
	    why->code != ESHUTDOWN;
}

static void
set_failure(struct mq_connection *c, const struct mq_error *why)
{
	if (c->failure != NULL)
		return;
	if ((c->failure = malloc(sizeof(*why))) == NULL)
		c->failure = &no_memory;
	else
		*c->failure = *why;
	if (is_worth_logging(why) && !c->server->serves_one)
		mq_server_log(c->server, c->name, why->what);
}

void
mq_connection_end(struct mq_connection *c)
{
	if (c->stage > MQ_OPEN)
		return;
	c->broken |= c->stage == MQ_HANDSHAKING || c->lent;
	mq_websocket_end(c);
	mq_output_seal(c);
	if (c->stage <= MQ_OPEN) /* sealing can fail */
		enter(c, MQ_ENDING);
}

void
mq_connection_fail(struct mq_connection *c, const struct mq_error *why)
{
	const struct mq_protocol *const protocol = c->server->protocol;

	if (c->stage > MQ_OPEN || c->failure != NULL)
		return;
	set_failure(c, why);
	if (c->stage == MQ_OPEN && !c->lent && protocol->report != NULL)
		protocol->report(c, why);
	mq_connection_end(c);
}

void
mq_connection_abort(struct mq_connection *c, const struct mq_error *why)
{
	if (c->stage > MQ_ENDING)
		return;
	set_failure(c, why);
	c->broken = true;
	enter(c, MQ_ENDING);
}

/* Beginning. */

static void
begin_serving(struct mq_connection *c)
{
	const struct mq_protocol *const protocol = c->server->protocol;
	struct mq_error e;

	enter(c, MQ_OPEN);
	if (c->refused) {
		if (protocol->report != NULL)
			protocol->report(c, c->failure);
		mq_connection_end(c);
		return;
	}
	c->opened = true;
	if (protocol->open != NULL && protocol->open(c, &e) == -1)
		mq_connection_fail(c, &e);
}

static void
set_watch(struct mq_connection *c, struct mq_watch *watch, int fd, int events)
{
	if (mq_watch_set(c->server, watch, fd, events) == -1)
		mq_connection_abort(c, &no_memory);
}

static void
shake_hands(struct mq_connection *c)
{
	struct mq_error e;
	const int events = mq_client_stream_handshake(&c->transport,
	    &c->login.claim, &e);

	if (events == -1)
		mq_connection_abort(c, &e);
	else if (events == 0)
		begin_serving(c);
	else
		set_watch(c, &c->watch, c->transport.stream.in, events);
}

/* The protocol is done with the connection, so its TLS layer is bypassed. */
static void
discard_input(struct mq_connection *c)
{
	uint8_t unwanted[16 * MQ_KIB];
	const ssize_t n = read(c->transport.stream.in, unwanted,
	    sizeof(unwanted));

	if (n == 0 || (n == -1 && errno != EAGAIN && errno != EINTR))
		c->input.ended = true;
}

static void
handle_events(struct mq_connection *c, int events)
{
	mq_connection_touch(c);
	if (c->stage == MQ_HANDSHAKING) {
		shake_hands(c);
		return;
	}
	if (events & POLLOUT)
		c->output.blocked = false;
	if ((events & POLLIN) && c->stage == MQ_OPEN)
		mq_input_read(c);
	else if (events & POLLIN)
		discard_input(c);
}

static void
stream_ready(struct mq_watch *watch, int events)
{
	handle_events(MQ_CONTAINER(watch, struct mq_connection, watch), events);
}

static void
output_ready(struct mq_watch *watch, int events)
{
	handle_events(MQ_CONTAINER(watch, struct mq_connection, output_watch),
	    events);
}

static size_t
fixed_cost(const struct mq_connection *c)
{
	return sizeof(*c) + c->server->protocol->state_size +
	    (c->transport.tls != NULL ? TLS_SESSION_BYTES : 0);
}

int
mq_connection_add(struct mq_server *server, struct mq_client_stream transport,
    const char *name, const struct mq_error *refusal, struct mq_error *e)
{
	struct mq_connection *const c = calloc(1,
	    sizeof(*c) + server->protocol->state_size);
	struct mq_error why;

	if (c == NULL) {
		mq_client_stream_close(&transport);
		return mq_fail(e, ENOMEM, "serve a client");
	}
	c->server = server;
	c->transport = transport;
	(void)mq_tls_config_hold(transport.tls);
	(void)strlcpy(c->name, name, sizeof(c->name));
	c->watch.ready = stream_ready;
	c->output_watch.ready = output_ready;
	c->timer.expired = mq_timeouts_expired;
	c->read_us = c->write_us = server->now_us;
	c->login.claim.forced_user = server->config->options.user;
	c->websocket.decided = server->protocol->websocket == NULL;
	TAILQ_INIT(&c->tasks);
	mq_output_open(c);
	mq_list_add(c, MQ_LIST_ALL);
	mq_list_add(c, MQ_LIST_UNIDENTIFIED);
	enter(c, MQ_HANDSHAKING);
	c->refused = refusal != NULL ||
	    mq_memory_admit(server, fixed_cost(c), &why) == -1;
	if (c->refused) {
		server->refusals++;
		set_failure(c, refusal != NULL ? refusal : &why);
	} else {
		server->clients++;
	}
	if (mq_client_stream_open(&c->transport, &c->login.claim, &why) == -1)
		mq_connection_abort(c, &why);
	else
		shake_hands(c);
	return 0;
}

/* Lending the socket. */

int
mq_connection_lend(struct mq_connection *c)
{
	struct mq_stream *const stream = &c->transport.stream;
	const int fd = stream->in;

	if (c->transport.tls != NULL || c->transport.borrowed)
		return -1;
	set_watch(c, &c->watch, fd, 0);
	stream->in = stream->out = -1;
	c->lent = true;
	return fd;
}

void
mq_connection_take_back(struct mq_connection *c, int fd)
{
	if (c->stage != MQ_OPEN || fd == -1) {
		if (fd != -1)
			(void)close(fd);
		mq_connection_end(c);
		return;
	}
	c->transport.stream.in = c->transport.stream.out = fd;
	c->lent = false;
	mq_connection_progress(c, 0);
}

void
mq_connection_progress(struct mq_connection *c, size_t bytes)
{
	c->moved += bytes;
	c->read_us = c->write_us = c->server->now_us;
	mq_connection_touch(c);
}

/* The start and the end of a turn. */

void
mq_connection_resume(struct mq_connection *c)
{
	mq_connection_touch(c);
	if (!mq_memory_is_spent(c->server))
		mq_list_remove(c, MQ_LIST_AWAITS_MEMORY);
	mq_login_finish(c);
	if (mq_input_is_ready(c))
		mq_input_read(c);
	if (mq_output_is_ready(c))
		mq_output_notify(c);
}

static bool
is_working(const struct mq_connection *c)
{
	return c->counted_requests > 0 || !TAILQ_EMPTY(&c->tasks) ||
	    c->login.attempt != NULL;
}

/* End a connection that will get no more input, once its work is done. */
static void
end_if_finished(struct mq_connection *c)
{
	const struct mq_protocol *const protocol = c->server->protocol;
	const struct mq_input_state *const in = &c->input;
	struct mq_error why;

	if (is_working(c))
		return;
	if (c->server->stopping && protocol->stopping == NULL) {
		mq_error_set(&why, EX_UNAVAILABLE, ESHUTDOWN,
		    "the server is stopping");
		mq_connection_fail(c, &why);
	} else if (!in->ended ||
	    (in->paused && protocol->input_ended != NULL)) {
		return;
	} else if (in->buffer == NULL) {
		mq_connection_end(c);
	} else if (in->is_partial) {
		mq_error_set(&why, EX_UNAVAILABLE, ECONNRESET,
		    "the client closed the connection within a request");
		set_failure(c, &why);
		mq_connection_end(c);
	}
}

/* Tell the protocol that the connection is closed, and free its buffers. */
static void
finish_ending(struct mq_connection *c)
{
	struct mq_server *const server = c->server;
	struct mq_task *task;

	enter(c, MQ_LINGERING);
	TAILQ_FOREACH (task, &c->tasks, internal.connection_link)
		mq_task_cancel(task);
	if (c->opened && server->protocol->close != NULL)
		server->protocol->close(c, c->failure);
	mq_input_free(c);
	mq_output_discard(c);
	if (TAILQ_EMPTY(&c->tasks)) /* which may be charging it */
		mq_login_close_quota(c);
	mq_list_remove(c, MQ_LIST_UNIDENTIFIED);
	if (!c->refused) {
		server->clients--;
		server->last_client_us = server->now_us;
	}
	if (c->broken || !mq_client_stream_shutdown(&c->transport))
		c->input.ended = true;
}

static void
close_transport(struct mq_connection *c)
{
	set_watch(c, &c->watch, -1, 0);
	set_watch(c, &c->output_watch, -1, 0);
	mq_timer_set(c->server, &c->timer, MQ_NEVER);
	mq_client_stream_close(&c->transport);
	c->login.claim.certificate = NULL;
	c->stage = MQ_CLOSED;
}

static void
free_connection(struct mq_connection *c)
{
	struct mq_server *const server = c->server;
	const struct mq_error *const failure = c->failure;

	if (c->opened && server->protocol->free != NULL)
		server->protocol->free(c);
	mq_connection_hold(c, 0);
	mq_output_discard(c);
	mq_login_free(c);
	mq_websocket_free(c);
	if (c->refused)
		server->refusals--;
	else
		mq_server_release(server, fixed_cost(c));
	for (int list = 0; list < MQ_LISTS; list++)
		mq_list_remove(c, (enum mq_connection_list)list);
	if (server->serves_one)
		mq_server_stop(server,
		    failure != NULL && failure->code != ESHUTDOWN ? failure :
								    NULL);
	if (c->failure != &no_memory)
		free(c->failure);
	mq_tls_config_free(c->transport.tls);
	free(c);
}

static void
update_watches(struct mq_connection *c)
{
	const struct mq_stream *const stream = &c->transport.stream;
	const bool reads = c->stage == MQ_OPEN ? mq_input_wants_bytes(c) :
						 !c->input.ended;
	const int in = reads ? POLLIN : 0;
	const int out = c->output.blocked ? POLLOUT : 0;

	if (stream->in == stream->out) {
		set_watch(c, &c->watch, stream->in, in | out);
	} else {
		set_watch(c, &c->watch, stream->in, in);
		set_watch(c, &c->output_watch, stream->out, out);
	}
}

void
mq_connection_settle(struct mq_connection *c)
{
	if (c->stage == MQ_OPEN && (c->input.ended || c->server->stopping))
		end_if_finished(c);
	if (c->stage == MQ_OPEN || c->stage == MQ_ENDING)
		mq_output_send(c);
	if (c->stage == MQ_ENDING && (c->broken || mq_output_unsent(c) == 0))
		finish_ending(c);
	if (c->stage == MQ_LINGERING && c->input.ended)
		close_transport(c);
	if (c->stage == MQ_CLOSED && !is_working(c) && c->requests == 0) {
		free_connection(c);
		return;
	}
	if (mq_login_is_ready(c) || mq_input_is_ready(c) ||
	    mq_output_is_ready(c))
		mq_list_add(c, MQ_LIST_READY);
	mq_list_remove(c, MQ_LIST_TOUCHED);
	if (c->stage == MQ_CLOSED)
		return;
	if (c->stage != MQ_HANDSHAKING && !c->lent)
		update_watches(c);
	mq_timeouts_schedule(c);
}
