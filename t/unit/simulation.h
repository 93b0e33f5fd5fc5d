/* The server core with a simulated clock and simulated clients, so that tests
 * depend on no timing.  Its small protocol checks every byte that it is given,
 * and the clients check every byte that they get.
 *
 * A packet is its command, a 4-byte argument, a 4-byte size, and that many
 * bytes of the client's pattern.  The server's output is its own pattern. */
#ifndef MQ_TEST_SIMULATION_H
#define MQ_TEST_SIMULATION_H

#include <err.h>
#include <errno.h>
#include <stdlib.h>

#include "base/io.h"
#include "server/core/internal.h"

#ifndef CLIENTS
#define CLIENTS 64
#endif
#define FIRST_FD 100000 /* the clients' descriptors are only numbers */
#define HEAD 9

enum command {
	LOG_IN,
	REPLY,	     /* with argument bytes */
	SHARE,	     /* the same, from a struct mq_shared */
	STREAM,	     /* the same, as messages, while there is room */
	TASK,	     /* the same, from a task */
	KEEP,	     /* keep the packet, and pause for argument microseconds */
	UNANNOUNCED, /* its size is not given to mq_connection_expect */
	HOLD,	     /* try to hold argument bytes */
	TIMEOUTS,    /* fail after a silence of argument microseconds */
	END,
	FAIL,
	COMMANDS
};

struct client {
	struct mq_buf input; /* on its way to the server */
	size_t input_read;
	uint64_t sent, received;
	uint64_t allowance; /* how much more it lets the server read */
	uint64_t window;    /* how much more it lets the server write */
	bool connected, shut_down, reset;
	struct mq_watch *watch;
	int ready;

	/* What the protocol has seen. */
	int packets, closes, frees, reports, close_code;
};

struct session {
	struct mq_connection *c;
	struct client *client;
	uint64_t checked, written, to_stream;
	struct mq_timer timer;
	struct mq_shared *kept;
	struct mq_bytes kept_bytes;
	uint64_t kept_at;
	struct mq_task task;
	size_t task_bytes;
};

static struct {
	struct mq_event_loop loop;
	struct mq_server_config config;
	struct mq_server server;
	struct client clients[CLIENTS], *connecting;
	struct mq_watch *pool_watch;
	int64_t now_us, until_us;
	size_t message_bytes, most_used;
	bool busy, running;
} sim;

static inline void
insist(bool condition, const char *what)
{
	if (!condition) {
		warnx("%s", what);
		abort();
	}
}

#define PERIOD 251

/* Up to a page of the pattern, from this position. */
static inline struct mq_bytes
pattern(uint64_t position, size_t size)
{
	static uint8_t bytes[4096 + PERIOD];

	for (size_t i = bytes[sizeof(bytes) - 1] == 0 ? 0 : sizeof(bytes);
	     i < sizeof(bytes); i++)
		bytes[i] = (uint8_t)(1 + i % PERIOD);
	return mq_bytes_at(bytes + position % PERIOD, mq_min(size, 4096));
}

static inline void
add_pattern(struct mq_buf *to, uint64_t *position, size_t size)
{
	for (struct mq_bytes part; size > 0; size -= part.size) {
		mq_buf_add_bytes(to, part = pattern(*position, size));
		*position += part.size;
	}
}

static inline void
check_pattern(struct mq_bytes bytes, uint64_t *position)
{
	for (size_t i = 0; i < bytes.size;) {
		const struct mq_bytes part = pattern(*position, bytes.size - i);

		insist(memcmp(part.data, bytes.data + i, part.size) == 0,
		    "bytes are lost, repeated or changed");
		i += part.size;
		*position += part.size;
	}
}

/* The protocol. */

static void
stream(struct mq_connection *c)
{
	struct session *const s = mq_connection_state(c);

	while (s->to_stream > 0 && mq_connection_has_room(c)) {
		const size_t size = mq_min(s->to_stream, sim.message_bytes);

		add_pattern(mq_connection_output(c), &s->written, size);
		s->to_stream -= size;
	}
}

static void
share(struct session *s, size_t size)
{
	struct mq_buf bytes = { 0 };
	uint8_t *data;
	struct mq_shared *const shared = mq_shared_new(&sim.server, size,
	    &data);

	add_pattern(&bytes, &s->written, size);
	memcpy(data, mq_buf_bytes(&bytes).data, size);
	mq_connection_send_shared(s->c, shared, mq_bytes_at(data, size));
	mq_shared_release(shared);
	mq_buf_free(&bytes);
}

static int
run_task(struct mq_task *task, struct mq *mq, struct mq_error *e)
{
	struct session *const s = MQ_CONTAINER(task, struct session, task);

	(void)mq;
	(void)e;
	for (struct mq_bytes part; s->task_bytes > 0;
	     s->task_bytes -= part.size) {
		(void)mq_task_send(task,
		    part = pattern(s->written, s->task_bytes), true);
		s->written += part.size;
	}
	return 0;
}

static void
task_done(struct mq_task *task, const struct mq_error *failure)
{
	insist(failure == NULL, "a task has failed");
	mq_connection_pause(task->connection, false);
}

static void
release_kept(struct mq_timer *timer)
{
	struct session *const s = MQ_CONTAINER(timer, struct session, timer);

	check_pattern(s->kept_bytes, &s->kept_at);
	mq_shared_release(s->kept);
	s->kept = NULL;
	mq_connection_pause(s->c, false);
}

static void
logged_in(struct mq_connection *c, const struct mq_error *refusal)
{
	insist(refusal == NULL || !mq_connection_is_open(c), "login refused");
}

static int
obey(struct session *s, enum command command, size_t argument,
    struct mq_bytes body, struct mq_error *e)
{
	struct mq_connection *const c = s->c;

	s->client->packets++;
	s->kept_at = s->checked;
	check_pattern(body, &s->checked);
	if (command == LOG_IN) {
		mq_connection_login(c, NULL, NULL, logged_in);
	} else if (command == REPLY) {
		add_pattern(mq_connection_output(c), &s->written, argument);
	} else if (command == SHARE) {
		share(s, argument);
	} else if (command == STREAM) {
		s->to_stream += argument;
		stream(c);
	} else if (command == TASK && s->to_stream == 0) {
		s->task = (struct mq_task){ run_task, task_done, c,
			.store = MQ_TASK_NO_STORE };
		s->task_bytes = argument;
		mq_connection_pause(c, true);
		mq_task_submit(&sim.server, &s->task);
	} else if (command == KEEP) {
		s->kept = mq_connection_keep_input(c);
		s->kept_bytes = body;
		mq_connection_pause(c, true);
		mq_timer_set(&sim.server, &s->timer,
		    sim.server.now_us + (int64_t)argument);
	} else if (command == HOLD) {
		return mq_connection_try_hold(c, argument, e);
	} else if (command == TIMEOUTS) {
		mq_connection_set_timeouts(c, (int64_t)argument, 0);
	} else if (command == END) {
		mq_connection_end(c);
	} else if (command == FAIL) {
		return mq_refuse(e, EX_DATAERR, "as asked");
	}
	return 0;
}

static int
session_input(struct mq_connection *c, uint8_t *data, size_t size, size_t *used,
    struct mq_error *e)
{
	insist(mq_connection_takes_input(c), "input comes at a wrong time");
	while (size - *used >= HEAD && mq_connection_takes_input(c)) {
		const uint8_t *const p = data + *used;
		const size_t length = (size_t)mq_le_get(p + 5, 4);

		if (size - *used < HEAD + length)
			return p[0] == UNANNOUNCED ?
			    0 :
			    mq_connection_expect(c, HEAD + length, e);
		*used += HEAD + length;
		if (obey(mq_connection_state(c), p[0],
			(size_t)mq_le_get(p + 1, 4),
			mq_bytes_at(p + HEAD, length), e) == -1)
			return -1;
	}
	return 0;
}

static int
session_open(struct mq_connection *c, struct mq_error *e)
{
	(void)e;
	*(struct session *)mq_connection_state(c) = (struct session){ c,
		sim.connecting, .timer.expired = release_kept };
	return 0;
}

static void
session_report(struct mq_connection *c, const struct mq_error *why)
{
	struct client *const client = c->transport.stream.state;

	(void)why;
	client->reports++;
}

static void
session_close(struct mq_connection *c, const struct mq_error *why)
{
	struct session *const s = mq_connection_state(c);

	insist(s->client->closes++ == 0, "a connection is closed twice");
	insist(why != NULL || !TAILQ_EMPTY(&c->tasks) ||
		s->client->received == s->written,
	    "a clean end loses output");
	s->client->close_code = why == NULL ? 0 : why->code;
	mq_timer_set(&sim.server, &s->timer, MQ_NEVER);
	mq_shared_release(s->kept);
}

static void
session_free(struct mq_connection *c)
{
	struct session *const s = mq_connection_state(c);

	insist(s->client->closes == 1 && s->client->frees++ == 0,
	    "a connection is freed at a wrong time");
}

static const struct mq_protocol protocol = { sizeof(struct session),
	.input = session_input, .open = session_open, .writable = stream,
	.report = session_report, .close = session_close,
	.free = session_free };

/* The clients' streams. */

static size_t
readable(const struct client *c)
{
	return (size_t)mq_min(c->input.size - c->input_read, c->allowance);
}

static bool
has_ended(const struct client *c)
{
	return c->shut_down && c->input_read == c->input.size;
}

static ssize_t
client_read(void *state, void *to, size_t size)
{
	struct client *const c = state;

	insist(size > 0, "a read has no room");
	errno = c->reset ? ECONNRESET : EAGAIN;
	if (c->reset || (size = mq_min(size, readable(c))) == 0)
		return !c->reset && has_ended(c) ? 0 : -1;
	memcpy(to, c->input.data + c->input_read, size);
	c->input_read += size;
	c->allowance -= size;
	return (ssize_t)size;
}

static ssize_t
client_write(void *state, const void *from, size_t size)
{
	struct client *const c = state;

	errno = c->reset ? EPIPE : EAGAIN;
	if (c->reset || (size = (size_t)mq_min(size, c->window)) == 0)
		return -1;
	check_pattern(mq_bytes_at(from, size), &c->received);
	c->window -= size;
	return (ssize_t)size;
}

static bool
client_has_input(void *state)
{
	(void)state;
	return false;
}

static const struct mq_layer client_layer = { client_read, client_write,
	client_has_input };

/* The event loop.  Its only real descriptor is the pool's. */

static int
loop_watch(struct mq_event_loop *loop, struct mq_watch *watch, int fd,
    int events)
{
	(void)loop;
	if (events != 0)
		watch->fd = fd;
	watch->events = events;
	if (watch->fd < FIRST_FD)
		sim.pool_watch = events == 0 ? NULL : watch;
	else
		sim.clients[watch->fd - FIRST_FD].watch = events == 0 ? NULL :
									watch;
	return 0;
}

static bool
pool_is_ready(int64_t wait_us)
{
	return sim.pool_watch != NULL && sim.server.tasks > 0 &&
	    mq_poll(&(struct pollfd){ sim.pool_watch->fd, .events = POLLIN }, 1,
		mq_clock_steady_us() + wait_us) == 1;
}

/* Is a task running whose end does not depend on a client? */
static bool
has_free_task(void)
{
	for (struct mq_connection *c = mq_list_first(&sim.server, MQ_LIST_ALL);
	     c != NULL; c = mq_list_next(c, MQ_LIST_ALL))
		if (!TAILQ_EMPTY(&c->tasks) &&
		    (TAILQ_EMPTY(&c->output.waiters) || c->stage > MQ_ENDING))
			return true;
	return false;
}

/* Time passes only while nothing is ready. */
static int64_t
loop_wait(struct mq_event_loop *loop, int64_t wait_us)
{
	(void)loop;
	sim.busy = wait_us == 0 || has_free_task();
	for (struct client *c = sim.clients; c < sim.clients + CLIENTS; c++) {
		c->ready = c->watch == NULL ? 0 : c->watch->events;
		if (!c->reset && readable(c) == 0 && !has_ended(c))
			c->ready &= ~POLLIN;
		if (!c->reset && c->window == 0)
			c->ready &= ~POLLOUT;
		sim.busy |= c->ready != 0;
	}
	if (!sim.busy && sim.until_us > sim.now_us)
		sim.now_us += mq_sooner(wait_us, sim.until_us - sim.now_us);
	return sim.now_us;
}

static void
loop_dispatch(struct mq_event_loop *loop)
{
	(void)loop;
	for (struct client *c = sim.clients; c < sim.clients + CLIENTS; c++)
		if (c->watch != NULL && (c->ready & c->watch->events) != 0)
			c->watch->ready(c->watch, c->ready & c->watch->events);
	if (pool_is_ready(has_free_task() ? MQ_MS : 0))
		sim.pool_watch->ready(sim.pool_watch, POLLIN);
}

/* What tests call. */

static inline void
sim_start(size_t max_memory)
{
	struct mq_error e;

	memset(&sim, 0, sizeof(sim));
	(void)pattern(0, 0); /* before any thread uses it */
	sim.loop = (struct mq_event_loop){ loop_watch, loop_wait,
		loop_dispatch };
	sim.now_us = MQ_SECOND;
	sim.message_bytes = 10000;
	sim.config = (struct mq_server_config){ &protocol,
		.options.max_memory = max_memory };
	mq_daemon_options_finish(&sim.config.options);
	insist(mq_server_open(&sim.server, &sim.config, &sim.loop, &e) == 0,
	    "cannot start the server");
	sim.running = true;
}

static inline void
sim_turn(void)
{
	sim.running = sim.running && mq_server_turn(&sim.server);
	sim.most_used = mq_max(sim.most_used, sim.server.memory.used);
}

/* Run until this much time has passed, and the server has nothing to do. */
static inline void
sim_run(int64_t us)
{
	int turns = 0;

	sim.until_us = sim.now_us + us;
	for (int calm = 0; sim.running && calm < 2; turns++) {
		sim_turn();
		calm = sim.busy || sim.now_us < sim.until_us ? 0 : calm + 1;
		insist(turns < 1000000, "the server spins");
	}
}

static inline void
sim_send(struct client *c, enum command command, size_t argument, size_t size)
{
	mq_buf_add_le(&c->input, command, 1);
	mq_buf_add_le(&c->input, argument, 4);
	mq_buf_add_le(&c->input, size, 4);
	add_pattern(&c->input, &c->sent, size);
}

/* The client reads and writes freely, until the test lowers its limits. */
static inline struct client *
sim_connect(size_t index)
{
	struct client *const c = sim.connecting = &sim.clients[index];
	const int fd = FIRST_FD + (int)index;
	struct mq_error e;

	*c = (struct client){
		.allowance = UINT64_MAX, .window = UINT64_MAX, .connected = true
	};
	insist(mq_connection_add(&sim.server,
		   (struct mq_client_stream){
		       { fd, fd, &client_layer, c }, .borrowed = true },
		   "client", NULL, &e) == 0,
	    "cannot connect");
	return c;
}

static inline void
sim_finish(void)
{
	struct mq_error e;

	mq_server_stop(&sim.server, NULL);
	sim_run(5 * MQ_SECOND);
	insist(!sim.running, "the server does not stop");
	insist(mq_server_close(&sim.server, &e) == 0, "the server has failed");
	insist(sim.server.memory.used == 0 && sim.server.memory.reserved == 0 &&
		sim.server.memory.large_inputs == 0,
	    "the server miscounts its memory");
	for (struct client *c = sim.clients; c < sim.clients + CLIENTS; c++) {
		insist(c->frees == c->closes, "a connection is not freed");
		mq_buf_free(&c->input);
	}
}

#endif
