/*
 * A connection's loop: read packets, store publications, acknowledge them, and
 * deliver messages.
 */
#include "client.h"

#include <sys/eventfd.h>

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/io.h"
#include "store/reserve.h"

#define CONNECT_US (10 * MQ_SECOND)
#define CLOSE_US MQ_SECOND
#define FREE_BUFFERS_US MQ_SECOND
#define INPUT_BYTES (64 * MQ_KIB)
#define CONNECT_MAX MQ_MIB

/* Stop reading from a client that has left this many bytes of replies
 * unread. */
#define REPLIES_MAX MQ_MIB

enum mqtt_reason
reason_of(const struct mq_error *e)
{
	switch (e->status) {
	case EX_PROTOCOL:
		return e->code >= MQTT_UNSPECIFIED && e->code <= UINT8_MAX ?
		    (enum mqtt_reason)e->code :
		    MQTT_UNSPECIFIED;
	case EX_NOPERM:
		return MQTT_NOT_AUTHORIZED;
	case EX_NOINPUT:
		return MQTT_BAD_TOPIC;
	case EX_DATAERR:
		return MQTT_IMPLEMENTATION_ERROR;
	default:
		return MQTT_BUSY;
	}
}

int
client_authorize(const struct mqtt_client *c, unsigned int right,
    struct mq_bytes name, char topic[MQ_NAME_MAX + 1], struct mq_error *e)
{
	if (!mqtt_topic_of(name, topic))
		return mqtt_fail(e,
		    right == MQ_READ ? MQTT_BAD_FILTER : MQTT_BAD_TOPIC,
		    "a name's first level is longer than %d bytes, once escaped",
		    MQ_NAME_MAX);
	if (is_state_topic(topic))
		return mq_refuse(e, EX_NOPERM,
		    "permission denied: topic %s is a gateway's own", topic);
	return mq_login_need(&c->login, right, MQ_OF_TOPIC, topic, e);
}

static void
save_if_needed(struct mqtt_client *c)
{
	struct mqtt_session *const session = c->session;

	if (c->must_save && session != NULL && session->expiry > 0) {
		server_lock(c->server);
		save_progress(c->server, session);
		for (struct mqtt_subscription *sub =
			 mq_map_first(&session->subscriptions);
		     session->shares > 0 && sub != NULL; sub = mq_map_next(sub))
			if (sub->share != NULL)
				save_progress(c->server, sub->share);
		server_unlock(c->server);
		c->must_await = c->must_sync = true;
	}
	c->must_save = false;
}

int
client_write_state(struct mqtt_client *c, struct mq_error *e)
{
	save_if_needed(c);
	if (c->must_await && state_log_await(&c->server->state_log, e) == -1)
		return -1;
	c->must_await = false;
	return 0;
}

/* A client that only resumes its session has no new state to store.  It must be
 * let in even on a full disk, because its backlog may be what fills the
 * disk. */
static int
sync_state_log(struct mqtt_client *c, struct mq_error *e)
{
	if (state_log_sync(&c->server->state_log, e) == -1)
		return !c->must_sync && mq_is_disk_full(e) ? 0 : -1;
	if (c->session != NULL)
		c->session->altered = false;
	return 0;
}

/* A failed flush is reported only once, so the acknowledgements that depended
 * on it must be dropped here. */
int
client_make_durable(struct mqtt_client *c, struct mq_error *e)
{
	if (mq_deferred_flush_wait(&c->unflushed, e) == -1) {
		c->out.size = c->cleared;
		receipts_mark_unstored(c);
		return -1;
	}
	save_if_needed(c);
	if ((c->must_sync || c->should_sync) && sync_state_log(c, e) == -1)
		return -1;
	c->must_await = c->must_sync = c->should_sync = false;
	c->cleared = c->out.size;
	return 0;
}

static int
charge_quota(struct mqtt_client *c, size_t bytes, struct mq_error *e)
{
	return c->login.quota == NULL ?
	    0 :
	    mq_quota_charge(c->login.quota, bytes, MQ_NEVER, &c->resume_us, e);
}

static int
handle_packet(struct mqtt_client *c, struct mq_bytes bytes, struct mq_error *e)
{
	struct mqtt_packet p = { 0 };
	const int rc = mqtt_parse(bytes, c->version, &p, e);

	if (c->version == 0)
		c->version = p.connect.version;
	if (rc == -1)
		return -1;
	switch (p.type) {
	case MQTT_CONNECT:
		return handle_connect(c, &p, e);
	case MQTT_PUBLISH:
		return handle_publish(c, &p, e);
	case MQTT_PUBREL:
		return handle_pubrel(c, &p, e);
	case MQTT_PUBACK:
	case MQTT_PUBREC:
	case MQTT_PUBCOMP:
		return handle_ack(c, &p, e);
	default:
		break;
	}
	if (batch_store(c, e) == -1)
		return -1;
	switch (p.type) {
	case MQTT_SUBSCRIBE:
		return handle_subscribe(c, &p, e);
	case MQTT_UNSUBSCRIBE:
		return handle_unsubscribe(c, &p, e);
	case MQTT_PINGREQ:
		mqtt_add_pingresp(&c->out);
		return 0;
	case MQTT_DISCONNECT:
		return handle_disconnect(c, &p, e);
	default:
		return mqtt_fail(e, MQTT_PROTOCOL_ERROR,
		    "unexpected packet of type %d", (int)p.type);
	}
}

/* Handle the complete packets in the input.  Publications that came before a
 * bad packet are still stored and acknowledged. */
static int
handle_packets(struct mqtt_client *c, struct mq_error *e)
{
	struct mq_decoder d = { .rest = mq_buf_bytes(&c->in) };
	const size_t before = c->out.size;
	struct mq_error later;
	size_t size;
	int rc = 0;

	while (rc == 0 && !c->ended &&
	    (rc = mqtt_measure(d.rest, &size, e)) == 1) {
		const uint64_t max = c->session != NULL ?
		    c->server->max_packet :
		    mq_min(c->server->max_packet, CONNECT_MAX);

		if (size > max)
			rc = mqtt_fail(e, MQTT_TOO_LARGE,
			    "a packet of %zu bytes is past the limit of %" PRIu64,
			    size, max);
		else if (size <= d.rest.size)
			rc = handle_packet(c, mq_decode_bytes(&d, size), e);
	}
	if (batch_finish(c, rc == -1 ? &later : e) == -1)
		rc = -1;
	if (c->session != NULL)
		c->last_packet_us = mq_clock_steady_us();
	c->replies += c->out.size - before;
	mq_buf_drop(&c->in, c->in.size - d.rest.size);
	return rc == -1 ? -1 : 0;
}

/* Read and handle input.  A dropped connection is not an error. */
static int
receive(struct mqtt_client *c, struct mq_error *e)
{
	const struct mq_stream *const s = &c->guest->stream;
	uint8_t *const room = mq_buf_room(&c->in, INPUT_BYTES);
	ssize_t got;

	if (room == NULL)
		return mq_buf_check(&c->in, e);
	got = mq_stream_read(s, room, INPUT_BYTES);
	if (got <= 0) {
		c->ended = got == 0 || (errno != EAGAIN && errno != EINTR);
		return 0;
	}
	c->in.size += (size_t)got;
	return handle_packets(c, e) == -1 ? -1 :
					    charge_quota(c, (size_t)got, e);
}

/* Write as much output as possible.  False if the connection is broken. */
static bool
transmit(struct mqtt_client *c)
{
	const struct mq_stream *const s = &c->guest->stream;

	while (c->written < c->out.size) {
		const uint8_t *const from = c->out.data + c->written;
		const size_t size = c->out.size - c->written;
		const ssize_t put = mq_stream_write(s, from, size);

		if (put == -1)
			return errno == EAGAIN || errno == EINTR;
		c->written += (size_t)put;
	}
	c->out.size = c->written = c->replies = c->cleared = 0;
	return true;
}

static void
free_idle_buffers(struct mqtt_client *c)
{
	if (c->in.size == 0)
		mq_buf_free(&c->in);
	if (c->out.size == 0)
		mq_buf_free(&c->out);
	mq_buf_free(&c->scratch);
	mq_buf_free(&c->batch.items);
	mq_buf_free(&c->batch.text);
	mq_buf_free(&c->batch.messages);
}

/* Wait for input, room for output, a wake-up or a deadline; if busy, only poll.
 * Returns 1 if there is input. */
static int
wait_for_events(struct mqtt_client *c, bool busy, struct mq_error *e)
{
	const struct mq_stream *const s = &c->guest->stream;
	const int64_t now_us = mq_clock_steady_us();
	const bool paused = c->resume_us > now_us;
	const bool listens = !paused && c->replies < REPLIES_MAX;
	const bool buffered = listens && mq_stream_has_input(s);
	const int64_t limit_us = c->timeout_us == 0 ?
	    MQ_NEVER :
	    (c->resume_us > c->last_packet_us ? c->resume_us :
						c->last_packet_us) +
		c->timeout_us;
	struct pollfd fds[] = { { .fd = s->in,
				    .events = (short)((listens ? POLLIN : 0) |
					(c->out.size > 0 ? POLLOUT : 0)) },
		{ .fd = c->connection.wake_fd, .events = POLLIN },
		{ .fd = c->guest->signal_fd, .events = POLLIN } };
	int64_t until_us = paused ? c->resume_us : limit_us;
	eventfd_t calls;
	int ready;

	if (c->retry_us > now_us)
		until_us = mq_sooner(until_us, c->retry_us);
	if ((c->in.size == 0 && c->in.data != NULL) ||
	    (c->out.size == 0 && c->out.data != NULL))
		until_us = mq_sooner(until_us, now_us + FREE_BUFFERS_US);
	if ((ready = mq_poll(fds, MQ_COUNT(fds),
		 busy || buffered ? 0 : until_us)) == -1)
		return mq_fail(e, errno, "wait for the client");
	if (fds[2].revents != 0)
		return mqtt_fail(e, MQTT_SHUTTING_DOWN, "stopping");
	if (fds[1].revents != 0)
		(void)eventfd_read(c->connection.wake_fd, &calls);
	if (buffered || (fds[0].revents & ~POLLOUT) != 0)
		return 1;
	if (mq_clock_steady_us() >= limit_us)
		return mqtt_fail(e, MQTT_KEEP_ALIVE_TIMEOUT, "%s",
		    c->session == NULL ?
			"no CONNECT came in time" :
			"silent for longer than its keep-alive");
	if (ready == 0 && !busy)
		free_idle_buffers(c);
	return 0;
}

static int
run_connection(struct mqtt_client *c, struct mq_error *e)
{
	int more = 0, rc;

	while ((rc = wait_for_events(c, more == 1 && c->out.size == 0, e)) !=
	    -1) {
		size_t before;

		if (rc == 1 && receive(c, e) == -1)
			return -1;
		if (c->ended)
			return 0;
		before = c->out.size;
		if ((c->session != NULL && (more = deliver(c, e)) == -1) ||
		    mq_buf_check(&c->out, e) == -1 ||
		    (c->out.size > before &&
			charge_quota(c, c->out.size - before, e) == -1) ||
		    client_make_durable(c, e) == -1)
			return -1;
		/* If the client has gone, discard the output but carry on: what
		 * it sent earlier still has to be read. */
		if (!transmit(c))
			c->out.size = c->written = c->replies = c->cleared = 0;
	}
	return -1;
}

static void
add_error_packet(struct mqtt_client *c, bool accepted,
    const struct mq_error *why)
{
	const enum mqtt_reason reason = reason_of(why);

	if (accepted)
		mqtt_add_disconnect(&c->out, c->version, reason,
		    mq_bytes_of(""));
	else if (reason == MQTT_BAD_VERSION)
		mqtt_add_connack(&c->out, MQTT_3_1_1, false, reason,
		    mq_bytes_of(""));
	else if (c->version == MQTT_5 ||
	    (c->version == MQTT_3_1_1 && reason != MQTT_MALFORMED &&
		reason != MQTT_PROTOCOL_ERROR))
		mqtt_add_connack(&c->out, c->version, false,
		    reason == MQTT_BUSY ? MQTT_UNAVAILABLE : reason,
		    mq_bytes_of(""));
}

static void
close_connection(struct mqtt_client *c, const struct mq_error *why)
{
	struct pollfd output = { .fd = c->guest->stream.out,
		.events = POLLOUT };
	const bool accepted = c->session != NULL;
	struct mq_error ignored; /* on failure, unsafe output is dropped */
	int64_t deadline_us;

	if (client_make_durable(c, &ignored) == -1 || c->out.failed)
		c->out.size = c->cleared;
	if (accepted) {
		server_lock(c->server);
		session_leave(c->server, c->session);
		server_unlock(c->server);
	}
	if (why != NULL)
		add_error_packet(c, accepted, why);
	deadline_us = mq_clock_steady_us() + CLOSE_US;
	while (transmit(c) && c->out.size > 0 &&
	    mq_clock_steady_us() < deadline_us &&
	    mq_poll(&output, 1, deadline_us) == 1)
		continue;
}

int
client_serve(void *server, const struct mq_daemon_client *guest,
    struct mq_error *e)
{
	struct mqtt_client c = { server, guest,
		.connection.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		.timeout_us = CONNECT_US,
		.last_packet_us = mq_clock_steady_us() };
	int rc;

	if (c.connection.wake_fd == -1)
		return mq_fail(e, errno, "serve a client");
	rc = run_connection(&c, e);
	close_connection(&c, rc == -1 ? e : NULL);
	c.in.size = c.out.size = 0;
	free_idle_buffers(&c);
	for (size_t i = 0; c.aliases != NULL && i < ALIASES_MAX; i++)
		mq_buf_free(&c.aliases[i]);
	free(c.aliases);
	mq_login_close(&c.login);
	mq_close_fd(&c.connection.wake_fd);
	return rc == -1 && reason_of(e) != MQTT_SHUTTING_DOWN ? -1 : 0;
}

/* The client's version is not known yet, but clients of both versions
 * understand a 3.1.1 refusal. */
void
client_refuse(const struct mq_stream *stream, const struct mq_error *why)
{
	const struct mq_daemon_client guest = { .stream = *stream };
	struct mqtt_client c = { .guest = &guest };

	mqtt_add_connack(&c.out, MQTT_3_1_1, false,
	    why->status == EX_NOPERM ? MQTT_NOT_AUTHORIZED : MQTT_UNAVAILABLE,
	    mq_bytes_of(""));
	(void)transmit(&c);
	mq_buf_free(&c.out);
}
