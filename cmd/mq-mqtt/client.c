/* The protocol's callbacks, and the steps of a batch; see client.h. */
#include "client.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "store/reserve.h"

#define CONNECT_US (10 * MQ_SECOND)
#define CONNECT_MAX MQ_MIB
#define BATCH_BYTES (512 * MQ_KIB)

enum mqtt_reason
reason_of(const struct mq_error *e)
{
	if (e->code == ESHUTDOWN)
		return MQTT_SHUTTING_DOWN;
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
		return e->code == EDQUOT ? MQTT_OVER_QUOTA : MQTT_BUSY;
	}
}

int
client_need(const struct mqtt_client *c, unsigned int right, const char *topic,
    struct mq_error *e)
{
	const struct mq_user *const user = mq_connection_user(c->connection);

	if (is_state_topic(topic))
		return mq_refuse(e, EX_NOPERM,
		    "permission denied: topic %s is a gateway's own", topic);
	return user == NULL ? 0 :
			      mq_user_need(user, right, MQ_OF_TOPIC,
				  is_any_topic(topic) ? NULL : topic, e);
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
	return client_need(c, right, topic, e);
}

static int
batch_begin(struct mqtt_client *c, struct mq_error *e)
{
	c->batch = c->server->spare_batch;
	c->server->spare_batch = NULL;
	if (c->batch == NULL &&
	    (c->batch = calloc(1, sizeof(*c->batch))) == NULL)
		return mq_fail(e, errno, "read from a client");
	return 0;
}

static void
batch_free(struct mqtt_client *c)
{
	struct batch *const b = c->batch;
	struct mq_buf *const bufs[] = { &b->items, &b->text, &b->appends,
		&b->messages, &b->last_reply };
	const bool spare = c->server->spare_batch == NULL &&
	    b->text.capacity <= 2 * BATCH_BYTES;

	c->batch = NULL;
	if (b->held > 0)
		mq_connection_hold(c->connection, c->alias_bytes);
	mq_shared_release(b->input);
	subscribing_free(b->filters);
	if (b->appends.size > 0)
		memset(b->slots, 0, sizeof(b->slots));
	for (size_t i = 0; i < MQ_COUNT(bufs); i++)
		(spare ? mq_buf_clear : mq_buf_free)(bufs[i]);
	if (!spare) {
		free(b);
		return;
	}
	b->input = NULL;
	b->filters = NULL;
	b->held = 0;
	b->closed = b->deferred = b->suspended = b->ends = false;
	b->must_save = b->must_write = b->must_sync = b->should_sync = false;
	b->failure.status = 0;
	c->server->spare_batch = b;
}

/* Count the batch's memory, and close it if it may not grow further. */
static void
batch_measure(struct mqtt_client *c)
{
	struct batch *const b = c->batch;
	const size_t size = b->text.size + b->appends.size +
	    MQ_BUF_COUNT(&b->items, struct item) *
		(sizeof(struct item) + sizeof(struct mq_message));
	struct mq_error ignored; /* the rest goes into later batches */

	if (size <= b->held)
		return;
	b->held = 2 * size + sizeof(*b);
	if (size >= BATCH_BYTES ||
	    mq_connection_try_hold(c->connection, c->alias_bytes + b->held,
		&ignored) == -1) {
		mq_connection_hold(c->connection, c->alias_bytes + b->held);
		b->closed = true;
	}
}

void
batch_add_reply(struct batch *b, enum mqtt_type type, uint16_t packet_id,
    enum mqtt_reason reason)
{
	const struct item item = { type, packet_id, .reason = (uint8_t)reason };

	mq_buf_add(&b->items, &item, sizeof(item));
}

bool
batch_defer(struct batch *b)
{
	b->deferred = b->items.size > 0;
	b->closed |= b->deferred;
	return b->deferred;
}

int
batch_suspend(struct mqtt_client *c, const struct mqtt_packet *p,
    struct mq_error *e)
{
	struct batch *const b = c->batch;

	if ((b->input = mq_connection_keep_input(c->connection)) == NULL)
		return mq_fail(e, ENOMEM, "read from a client");
	b->packet = *p;
	b->closed = b->suspended = true;
	return 0;
}

void
batch_fail(struct batch *b, const struct mq_error *why)
{
	if (b->failure.status == 0)
		b->failure = *why;
	b->closed = b->ends = true;
}

static void
reply(struct mqtt_client *c)
{
	struct batch *const b = c->batch;
	const struct item *const items = MQ_BUF_ITEMS(&b->items, struct item);

	if (b->items.size > 0 || b->last_reply.size > 0) {
		struct mq_buf *const out = mq_connection_output(c->connection);

		for (size_t i = 0; i < MQ_BUF_COUNT(&b->items, struct item);
		     i++)
			if (items[i].reply == MQTT_PINGRESP)
				mqtt_add_pingresp(out);
			else if (items[i].reply != 0)
				mqtt_add_ack(out, c->version, items[i].reply,
				    items[i].packet_id, items[i].reason);
		mq_buf_add_bytes(out, mq_buf_bytes(&b->last_reply));
		c->accepted = true;
	}
	if (b->ends)
		client_end(c, b->failure.status != 0 ? &b->failure : NULL);
	batch_free(c);
	mq_connection_pause(c->connection, false);
	deliver(c);
}

/* A client that only resumes its session has no new state to store.  It must be
 * let in even on a full disk, because its backlog may be what fills the
 * disk. */
static void
state_synced(struct waiter *w, const struct mq_error *failure)
{
	struct mqtt_client *const c = MQ_CONTAINER(w, struct mqtt_client,
	    waiter);
	struct batch *const b = c->batch;

	if (failure == NULL) {
		c->session->altered = false;
	} else if (b->must_sync || !mq_is_disk_full(failure)) {
		b->items.size = b->last_reply.size = 0;
		batch_fail(b, failure);
	}
	reply(c);
}

static void
save_if_needed(struct mqtt_client *c)
{
	struct batch *const b = c->batch;

	if (b->must_save && c->session != NULL && c->session->expiry > 0) {
		client_save(c);
		b->must_write = b->must_sync = true;
	}
	b->must_save = false;
}

void
batch_appended(struct mqtt_client *c)
{
	struct batch *const b = c->batch;

	publish_finish(c);
	save_if_needed(c);
	if (c->session != NULL && (b->must_sync || b->should_sync))
		state_log_await(c->server, &c->waiter, true, state_synced);
	else
		reply(c);
}

static void
state_written(struct waiter *w, const struct mq_error *failure)
{
	struct mqtt_client *const c = MQ_CONTAINER(w, struct mqtt_client,
	    waiter);

	if (failure == NULL) {
		publish_append(c);
	} else {
		batch_fail(c->batch, failure);
		batch_appended(c);
	}
}

void
batch_run(struct mqtt_client *c, const struct mq_error *failure)
{
	struct batch *const b = c->batch;

	b->suspended = false;
	if (failure != NULL)
		batch_fail(b, failure);
	save_if_needed(c);
	if (b->appends.size == 0)
		batch_appended(c);
	else if (b->must_write)
		state_log_await(c->server, &c->waiter, false, state_written);
	else
		publish_append(c);
}

static int
handle_packet(struct mqtt_client *c, struct mq_bytes bytes, struct mq_error *e)
{
	struct mqtt_packet p;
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
		handle_pubrel(c, &p);
		return 0;
	case MQTT_PUBACK:
	case MQTT_PUBREC:
	case MQTT_PUBCOMP:
		return handle_ack(c, &p, e);
	case MQTT_SUBSCRIBE:
		return batch_defer(c->batch) ? 0 : handle_subscribe(c, &p, e);
	case MQTT_UNSUBSCRIBE:
		return batch_defer(c->batch) ? 0 : handle_unsubscribe(c, &p, e);
	case MQTT_PINGREQ:
		batch_add_reply(c->batch, MQTT_PINGRESP, 0, MQTT_SUCCESS);
		return 0;
	case MQTT_DISCONNECT:
		return batch_defer(c->batch) ? 0 : handle_disconnect(c, &p, e);
	default:
		return mqtt_fail(e, MQTT_PROTOCOL_ERROR,
		    "unexpected packet of type %d", (int)p.type);
	}
}

/* Fill the batch from the input.  Returns 0 if that has run out, or 1 if the
 * batch is closed. */
static int
handle_packets(struct mqtt_client *c, struct mq_bytes input, size_t *used,
    struct mq_error *e)
{
	const uint64_t max = c->accepted ?
	    c->server->max_packet :
	    mq_min(c->server->max_packet, CONNECT_MAX);
	struct batch *const b = c->batch;
	size_t size;
	int rc;

	while (!b->closed) {
		const struct mq_bytes rest = { input.data + *used,
			input.size - *used };

		if ((rc = mqtt_measure(rest, &size, e)) != 1)
			return rc;
		if (size > max)
			return mqtt_fail(e, MQTT_TOO_LARGE,
			    "a packet of %zu bytes is past the limit of %" PRIu64,
			    size, max);
		if (size > rest.size)
			return mq_connection_expect(c->connection, size, e);
		if (handle_packet(c, mq_bytes_at(rest.data, size), e) == -1 ||
		    mq_buf_check(&b->items, e) == -1)
			return -1;
		*used += b->deferred ? 0 : size;
		batch_measure(c);
	}
	return 1;
}

/* Publications that came before a bad packet are still stored and
 * acknowledged. */
static int
input(struct mq_connection *connection, uint8_t *data, size_t size,
    size_t *used, struct mq_error *e)
{
	struct mqtt_client *const c = mq_connection_state(connection);
	int rc;

	*used = 0;
	do {
		if (batch_begin(c, e) == -1)
			return -1;
		rc = handle_packets(c, mq_bytes_at(data, size), used, e);
		if (!c->batch->suspended)
			batch_run(c, rc == -1 ? e : NULL);
		if (c->batch != NULL)
			mq_connection_pause(connection, true);
	} while (rc == 1 && mq_connection_takes_input(connection));
	return 0;
}

/* Messages that are waiting for their records are appended now, so that they
 * precede the will. */
static void
leave_session(struct mqtt_client *c)
{
	struct mqtt_session *const session = c->session;
	const bool has_unwritten = c->waiter.done == state_written;

	if (session == NULL)
		return;
	c->session = NULL;
	waiter_cancel(&c->waiter);
	waiter_cancel(&c->saving);
	deliver_soon(c, false);
	if (has_unwritten)
		publish_append(c);
	if (!c->accepted && session->will != NULL)
		will_end(session->will);
	session_leave(session);
}

void
client_end(struct mqtt_client *c, const struct mq_error *why)
{
	if (why != NULL)
		mq_connection_fail(c->connection, why);
	else
		mq_connection_end(c->connection);
	leave_session(c);
}

static int
opened(struct mq_connection *connection, struct mq_error *e)
{
	struct mqtt_client *const c = mq_connection_state(connection);

	(void)e;
	c->server = mq_server_config(mq_connection_server(connection))->arg;
	c->connection = connection;
	return 0;
}

static void
writable(struct mq_connection *connection)
{
	deliver(mq_connection_state(connection));
}

/* Having this callback keeps the connection open until the packets behind a
 * batch, such as DISCONNECT, have been handled. */
static void
input_ended(struct mq_connection *connection)
{
	(void)connection;
}

/* The version of a client that is refused at once is not known, but clients of
 * both versions understand a refusal in 3.1.1. */
static void
report(struct mq_connection *connection, const struct mq_error *why)
{
	const struct mqtt_client *const c = mq_connection_state(connection);
	struct mq_buf *const out = mq_connection_output(connection);
	const bool silent = why->code == ETIMEDOUT && c->batch == NULL;
	const enum mqtt_reason reason = silent ? MQTT_KEEP_ALIVE_TIMEOUT :
						 reason_of(why);

	if (c->accepted)
		mqtt_add_disconnect(out, c->version, reason, mq_bytes_of(""));
	else if (reason == MQTT_BAD_VERSION || c->server == NULL)
		mqtt_add_connack(out, MQTT_3_1_1, false, reason,
		    mq_bytes_of(""));
	else if (c->version != 0)
		mqtt_add_connack(out, c->version, false,
		    reason == MQTT_BUSY ? MQTT_UNAVAILABLE : reason,
		    mq_bytes_of(""));
}

static void
closed(struct mq_connection *connection, const struct mq_error *why)
{
	(void)why;
	leave_session(mq_connection_state(connection));
}

static void
client_free(struct mq_connection *connection)
{
	struct mqtt_client *const c = mq_connection_state(connection);

	if (c->batch != NULL)
		batch_free(c);
	for (size_t i = 0; c->aliases != NULL && i < ALIASES_MAX; i++)
		mq_buf_free(&c->aliases[i]);
	free(c->aliases);
}

const struct mq_protocol mqtt_protocol = {
	.state_size = sizeof(struct mqtt_client),
	.websocket = (const char *const[]){ "mqtt", NULL },
	.login_us = CONNECT_US,
	.reads_after_reset = true,
	.input = input,
	.open = opened,
	.writable = writable,
	.input_ended = input_ended,
	.report = report,
	.close = closed,
	.free = client_free,
};
