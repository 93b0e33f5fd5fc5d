/*
 * Handling CONNECT and DISCONNECT: login, and starting or resuming a session.
 */
#include <errno.h>

#include <bsd/stdlib.h>

#include "client.h"

#define ASSIGNED_BYTES 10
#define CLIENT_ID_MAX 1024
#define WINDOW_MAX 1024 /* messages in flight to a client */

static int
make_will(struct mqtt_client *c, const struct mqtt_message *given,
    struct will **will, struct mq_error *e)
{
	struct mq_buf *const headers = &c->batch->text;
	struct mq_message m = { .body = given->payload, .key = given->topic };
	const uint32_t delay = mqtt_property_number(given->properties,
	    MQTT_WILL_DELAY, 0);
	char topic[MQ_NAME_MAX + 1];

	mq_buf_clear(headers);
	message_add_headers(headers, given, mq_bytes_of(NULL));
	m.headers = mq_buf_bytes(headers);
	if (client_authorize(c, MQ_WRITE, m.key, topic, e) == -1 ||
	    mq_buf_check(headers, e) == -1 ||
	    mq_message_check(&m, MQ_BODY_MAX, e) == -1 ||
	    memory_admit(c->server, m.key.size + m.headers.size + m.body.size,
		delay > 0, e) == -1)
		return -1;
	*will = will_make(mq_bytes_of(NULL), message_make(c->server, &m),
	    delay);
	return *will == NULL ? mq_fail(e, ENOMEM, "keep the will") : 0;
}

/* Put the session's key, USER/CLIENT, in the batch's text.  Including the user
 * keeps one user from taking over another's session. */
static int
make_key(struct mqtt_client *c, struct mq_bytes id, struct mq_error *e)
{
	const struct mq_user *const user = mq_connection_user(c->connection);
	struct mq_buf *const key = &c->batch->text;
	char name[MQ_NAME_MAX + 1] = "";

	if (user != NULL && !mqtt_escape(mq_bytes_of(mq_user_name(user)), name))
		return mqtt_fail(e, MQTT_BAD_LOGIN,
		    "the user's name is too long");
	mq_buf_clear(key);
	mq_buf_printf(key, "%s/", name);
	mq_buf_add_bytes(key, id);
	return mq_buf_check(key, e);
}

/* Disconnect any client that is using the session, and return the session if it
 * can be resumed. */
static struct mqtt_session *
take_over(struct mqtt_server *s, struct mq_bytes key, bool clean)
{
	struct mqtt_session *session = mq_map_find(&s->sessions, key);
	struct mq_error why;

	if (session != NULL && session->client != NULL) {
		(void)mqtt_fail(&why, MQTT_TAKEN_OVER,
		    "another connection has taken its client id");
		client_end(session->client, &why);
		session = mq_map_find(&s->sessions, key);
	}
	if (session == NULL ||
	    (!clean && session_ends_us(session) > mq_clock_wall_us()))
		return session;
	session_end(session);
	return NULL;
}

/* Resume a session, dropping subscriptions that the user may no longer read. */
static void
resume_session(struct mqtt_client *c, struct mqtt_session *session)
{
	struct mqtt_subscription *sub, *next;
	struct mq_error ignored;
	struct delivery *d;

	if (session->will != NULL &&
	    session->will->timer.due_us <= mq_server_now(c->server->core))
		will_publish(session->will);
	else if (session->will != NULL)
		will_end(session->will);
	for (sub = mq_map_first(&session->subscriptions); sub != NULL;
	     sub = next) {
		next = mq_map_next(sub);
		if (!is_any_topic(sub->topic) &&
		    client_need(c, MQ_READ, sub->topic, &ignored) == -1)
			subscription_end(sub);
	}
	TAILQ_FOREACH (d, &session->inflight.list, link) {
		d->sent = false;
		d->duplicate = true;
	}
	c->has_unsent = true;
}

/* Attach the client to its session.  Returns 1 if that existed. */
static int
attach_session(struct mqtt_client *c, struct mq_bytes key, struct mq_error *e)
{
	struct mqtt_server *const s = c->server;
	struct batch *const b = c->batch;
	const bool clean = b->packet.connect.clean;
	const struct mqtt_session *const old = mq_map_find(&s->sessions, key);
	const bool stored = old != NULL && old->stored;
	struct mqtt_session *session = take_over(s, key, clean);
	const bool present = session != NULL;
	const uint32_t expiry = mqtt_property_number(b->packet.properties,
	    MQTT_SESSION_EXPIRY, c->version == MQTT_5 || clean ? 0 : FOREVER);

	if (present)
		resume_session(c, session);
	else if (s->session_count >= SESSIONS_MAX)
		return mqtt_fail(e, MQTT_OVER_QUOTA,
		    "there are %d sessions already", SESSIONS_MAX);
	else if (expiry > 0 &&
	    memory_admit(s, sizeof(*session) + key.size, true, e) == -1)
		return -1;
	else if ((session = session_make(s, key, false)) == NULL)
		return mq_fail(e, ENOMEM, "start a session");
	c->session = session;
	session->client = c;
	session->joined_us = mq_clock_wall_us();
	session->altered |= !present || session->expiry != expiry;
	session->expiry = expiry;
	session_schedule_expiry(session);
	save_session(session);
	b->should_sync = stored || session->stored;
	b->must_sync = b->should_sync && session->altered;
	shares_distribute(session);
	return present;
}

static void
add_number(struct mq_buf *out, enum mqtt_property_id id, uint32_t number)
{
	(void)mqtt_property_add(out,
	    &(struct mqtt_property){ id, .number = number });
}

static int
add_connack(struct mqtt_client *c, bool present, struct mq_bytes id,
    struct mq_error *e)
{
	struct batch *const b = c->batch;

	mq_buf_clear(&b->text);
	add_number(&b->text, MQTT_RECEIVE_MAXIMUM, RECEIVE_MAX);
	add_number(&b->text, MQTT_ALIAS_MAXIMUM, ALIASES_MAX);
	add_number(&b->text, MQTT_MAXIMUM_PACKET,
	    (uint32_t)c->server->max_packet);
	if (b->packet.connect.client.size == 0)
		(void)mqtt_property_add(&b->text,
		    &(struct mqtt_property){
			MQTT_ASSIGNED_CLIENT, .bytes = id });
	if (mq_buf_check(&b->text, e) == -1)
		return -1;
	mqtt_add_connack(&b->last_reply, c->version, present, MQTT_SUCCESS,
	    mq_buf_bytes(&b->text));
	return mq_buf_check(&b->last_reply, e);
}

static int
accept_client(struct mqtt_client *c, struct mq_error *e)
{
	const struct mqtt_packet *const p = &c->batch->packet;
	char assigned[2 * ASSIGNED_BYTES + 1];
	uint8_t random[ASSIGNED_BYTES];
	struct mq_bytes id = p->connect.client;
	struct will *will = NULL;
	int rc;

	if (id.size == 0) {
		arc4random_buf(random, sizeof(random));
		mq_hex_format(mq_bytes_at(random, sizeof(random)), assigned);
		id = mq_bytes_of(assigned);
	}
	mq_connection_set_timeouts(c->connection,
	    p->connect.keep_alive * MQ_SECOND * 3 / 2, 0);
	mq_connection_allow_stall(c->connection, true);
	c->max_packet = mqtt_property_number(p->properties, MQTT_MAXIMUM_PACKET,
	    MQTT_LENGTH_MAX);
	c->window = mq_min(WINDOW_MAX,
	    mqtt_property_number(p->properties, MQTT_RECEIVE_MAXIMUM,
		WINDOW_MAX));
	if (p->connect.has_will && make_will(c, &p->message, &will, e) == -1)
		return -1;
	if ((rc = make_key(c, id, e)) == 0)
		rc = attach_session(c, mq_buf_bytes(&c->batch->text), e);
	if (will != NULL && rc == -1) {
		will_end(will);
	} else if (will != NULL) {
		will->session = c->session;
		c->session->will = will;
		save_will(will, true);
		c->batch->must_sync = true;
	}
	return rc == -1 ? -1 : add_connack(c, rc == 1, id, e);
}

static void
logged_in(struct mq_connection *connection, const struct mq_error *refusal)
{
	struct mqtt_client *const c = mq_connection_state(connection);
	struct mq_error e;

	if (!mq_connection_is_open(connection))
		return;
	if (refusal == NULL && accept_client(c, &e) == -1)
		refusal = &e;
	batch_run(c, refusal);
}

int
handle_connect(struct mqtt_client *c, const struct mqtt_packet *p,
    struct mq_error *e)
{
	const struct mqtt_connect *const hello = &p->connect;
	const bool checks = mq_server_config(c->server->core)->options.access !=
	    NULL;
	struct mq_buf *const text = &c->batch->text;
	struct mqtt_property method;

	if (mqtt_property_find(p->properties, MQTT_AUTH_METHOD, &method))
		return mqtt_fail(e, MQTT_BAD_METHOD,
		    "enhanced authentication is not offered");
	if (hello->client.size > CLIENT_ID_MAX)
		return mqtt_fail(e, MQTT_BAD_CLIENT,
		    "the client id is longer than %d bytes", CLIENT_ID_MAX);
	if (hello->client.size == 0 && !hello->clean && c->version != MQTT_5)
		return mqtt_fail(e, MQTT_BAD_CLIENT,
		    "a persistent session needs a client id");
	if (checks && hello->password.size > 0 &&
	    memchr(hello->password.data, '\0', hello->password.size) != NULL)
		return mqtt_fail(e, MQTT_BAD_LOGIN,
		    "a password cannot hold a NUL");
	mq_buf_add_bytes(text, hello->user);
	mq_buf_add(text, "", 1);
	mq_buf_add_bytes(text, hello->password);
	mq_buf_add(text, "", 1);
	if (mq_buf_check(text, e) == -1 || batch_suspend(c, p, e) == -1)
		return -1;
	mq_connection_login(c->connection,
	    checks && hello->user.size > 0 ? (const char *)text->data : NULL,
	    checks && hello->password.size > 0 ?
		(const char *)text->data + hello->user.size + 1 :
		NULL,
	    logged_in);
	return 0;
}

int
handle_disconnect(struct mqtt_client *c, const struct mqtt_packet *p,
    struct mq_error *e)
{
	struct mqtt_session *const session = c->session;
	const uint32_t expiry = mqtt_property_number(p->properties,
	    MQTT_SESSION_EXPIRY, session->expiry);

	if (session->expiry == 0 && expiry != 0)
		return mqtt_fail(e, MQTT_PROTOCOL_ERROR,
		    "DISCONNECT cannot make a session persistent");
	session->expiry = expiry;
	if (session->will != NULL && p->reason == MQTT_SUCCESS)
		will_end(session->will);
	c->batch->closed = c->batch->ends = true;
	return 0;
}
