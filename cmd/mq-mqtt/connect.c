/*
 * Handling CONNECT and DISCONNECT: login, and starting or resuming a session.
 */
#include <errno.h>
#include <stdlib.h>

#include <bsd/stdlib.h>

#include "base/text.h"
#include "client.h"

#define ASSIGNED_BYTES 10

static int
log_in(struct mqtt_client *c, const struct mqtt_connect *hello,
    struct mq_error *e)
{
	struct mq_gateway *const gateway = &c->server->gateway;
	struct mq_buf text = { 0 };
	int rc;

	if (gateway->daemon.options.access == NULL)
		return mq_login_open(&c->login, gateway, c->guest, NULL, NULL,
		    e);
	if (hello->password.size > 0 &&
	    memchr(hello->password.data, '\0', hello->password.size) != NULL)
		return mqtt_fail(e, MQTT_BAD_LOGIN,
		    "a password cannot hold a NUL");
	mq_buf_add_bytes(&text, hello->user);
	mq_buf_add(&text, "", 1);
	mq_buf_add_bytes(&text, hello->password);
	mq_buf_add(&text, "", 1);
	if ((rc = mq_buf_check(&text, e)) == 0)
		rc = mq_login_open(&c->login, gateway, c->guest,
		    hello->user.size == 0 ? NULL : (const char *)text.data,
		    hello->password.size == 0 ?
			NULL :
			(const char *)text.data + hello->user.size + 1,
		    e);
	mq_buf_free(&text);
	return rc;
}

static int
read_will(struct mqtt_client *c, const struct mqtt_message *will,
    struct message **message, struct mq_error *e)
{
	struct mq_message m = { .body = will->payload, .key = will->topic };
	char topic[MQ_NAME_MAX + 1];

	mq_buf_clear(&c->scratch);
	message_add_headers(&c->scratch, will, mq_bytes_of(NULL));
	m.headers = mq_buf_bytes(&c->scratch);
	if (client_authorize(c, MQ_WRITE, will->topic, topic, e) == -1 ||
	    mq_buf_check(&c->scratch, e) == -1 ||
	    mq_message_check(&m, MQ_BODY_MAX, e) == -1)
		return -1;
	return (*message = message_make(will->topic, &m)) == NULL ?
	    mq_fail(e, errno, "keep the will") :
	    0;
}

/* Put the session's key, USER/CLIENT, in c->scratch.  Including the user keeps
 * one user from taking over another's session. */
static int
make_key(struct mqtt_client *c, struct mq_bytes id, struct mq_error *e)
{
	char user[MQ_NAME_MAX + 1] = "";

	if (c->login.user != NULL &&
	    !mqtt_escape(mq_bytes_of(mq_user_name(c->login.user)), user))
		return mqtt_fail(e, MQTT_BAD_LOGIN,
		    "the user's name is too long");
	mq_buf_clear(&c->scratch);
	mq_buf_printf(&c->scratch, "%s/", user);
	mq_buf_add_bytes(&c->scratch, id);
	return mq_buf_check(&c->scratch, e);
}

/* Disconnect any client that is using the session, and return the session if it
 * can be resumed.  Needs the lock, and releases it while waiting. */
static struct mqtt_session *
take_over(struct mqtt_server *s, struct mq_bytes key, bool clean)
{
	struct mqtt_session *session;

	while ((session = mq_map_find(&s->sessions, key)) != NULL &&
	    session->connection != NULL) {
		session->connection->taken_over = true;
		session_wake(session);
		(void)pthread_cond_wait(&s->disconnected, &s->lock);
	}
	if (session == NULL ||
	    (!clean && session_ends_us(session) > mq_clock_wall_us()))
		return session;
	session_end(s, session);
	return NULL;
}

/* Resume a session, dropping subscriptions that the user may no longer read. */
static void
resume_session(struct mqtt_client *c, struct mqtt_session *session)
{
	struct mqtt_subscription *sub, *next;
	struct delivery *d;

	if (session->will != NULL &&
	    session->will->due_us <= mq_clock_wall_us())
		will_release(c->server, session);
	else if (session->will != NULL)
		will_end(c->server, session->will);
	for (sub = mq_map_first(&session->subscriptions); sub != NULL;
	     sub = next) {
		next = mq_map_next(sub);
		if (sub->topic != NULL &&
		    !mq_login_may(&c->login, MQ_READ, MQ_OF_TOPIC, sub->topic))
			subscription_end(c->server, sub);
	}
	TAILQ_FOREACH(d, &session->inflight.list, link)
	d->sent = false;
	c->resending = true;
}

/* Attach the client to the session whose key is in c->scratch.  Needs the lock,
 * and takes over the reference to the will's message.  Returns 1 if an existing
 * session was resumed. */
static int
attach_session(struct mqtt_client *c, const struct mqtt_packet *p,
    struct message *will_message, struct mq_error *e)
{
	struct mqtt_server *const s = c->server;
	const struct mq_bytes key = mq_buf_bytes(&c->scratch);
	const struct mqtt_session *const old = mq_map_find(&s->sessions, key);
	const bool stored = old != NULL && old->stored;
	struct mqtt_session *session = take_over(s, key, p->connect.clean);
	const bool present = session != NULL;
	const uint32_t expiry = mqtt_property_number(p->properties,
	    MQTT_SESSION_EXPIRY,
	    c->version == MQTT_5 || p->connect.clean ? 0 : FOREVER);
	struct will *will = NULL;

	if (!present && s->session_count >= SESSIONS_MAX) {
		message_unref(will_message);
		return mqtt_fail(e, MQTT_OVER_QUOTA,
		    "there are %d sessions already", SESSIONS_MAX);
	}
	if (will_message != NULL &&
	    (will = will_make(s, mq_bytes_of(NULL), will_message,
		 mqtt_property_number(p->message.properties, MQTT_WILL_DELAY,
		     0))) == NULL)
		return mq_fail(e, ENOMEM, "keep the will");
	if (present) {
		resume_session(c, session);
	} else if ((session = session_make(s, key, false)) == NULL) {
		if (will != NULL)
			will_end(s, will);
		return mq_fail(e, ENOMEM, "start a session");
	}
	c->session = session;
	session->connection = &c->connection;
	session->joined_us = mq_clock_wall_us();
	session->altered |= !present || session->expiry != expiry;
	session->expiry = expiry;
	save_session(s, session);
	if ((session->will = will) != NULL) {
		will->session = session;
		save_will(s, will, true);
	}
	c->should_sync = stored || session->stored;
	c->must_sync = (c->should_sync && session->altered) || will != NULL;
	return present;
}

static void
add_number(struct mq_buf *out, enum mqtt_property_id id, uint32_t number)
{
	(void)mqtt_property_add(out,
	    &(struct mqtt_property){ id, .number = number });
}

/* Send CONNACK, but only once the session and the will are stored. */
static int
send_connack(struct mqtt_client *c, bool present, bool assigned,
    struct mq_error *e)
{
	struct mqtt_server *const s = c->server;

	if (client_make_durable(c, e) == -1) {
		server_lock(s);
		if (c->session->will != NULL)
			will_end(s, c->session->will);
		session_leave(s, c->session);
		server_unlock(s);
		c->session = NULL;
		return -1;
	}
	mq_buf_clear(&c->scratch);
	add_number(&c->scratch, MQTT_RECEIVE_MAXIMUM, RECEIVE_MAX);
	add_number(&c->scratch, MQTT_ALIAS_MAXIMUM, ALIASES_MAX);
	add_number(&c->scratch, MQTT_MAXIMUM_PACKET, (uint32_t)s->max_packet);
	if (assigned)
		(void)mqtt_property_add(&c->scratch,
		    &(struct mqtt_property){
			MQTT_ASSIGNED_CLIENT, .bytes = c->session->client });
	mqtt_add_connack(&c->out, c->version, present, MQTT_SUCCESS,
	    mq_buf_bytes(&c->scratch));
	c->cleared = c->out.size;
	return mq_buf_check(&c->scratch, e);
}

int
handle_connect(struct mqtt_client *c, const struct mqtt_packet *p,
    struct mq_error *e)
{
	const struct mqtt_connect *const hello = &p->connect;
	char assigned[2 * ASSIGNED_BYTES + 1];
	uint8_t random[ASSIGNED_BYTES];
	struct mq_bytes id = hello->client;
	struct mqtt_property method;
	struct message *will = NULL;
	int rc;

	if (mqtt_property_find(p->properties, MQTT_AUTH_METHOD, &method))
		return mqtt_fail(e, MQTT_BAD_METHOD,
		    "enhanced authentication is not offered");
	if (id.size > CLIENT_ID_MAX)
		return mqtt_fail(e, MQTT_BAD_CLIENT,
		    "the client id is longer than %d bytes", CLIENT_ID_MAX);
	if (id.size == 0 && !hello->clean && c->version != MQTT_5)
		return mqtt_fail(e, MQTT_BAD_CLIENT,
		    "a persistent session needs a client id");
	if (id.size == 0) {
		arc4random_buf(random, sizeof(random));
		mq_hex_format(mq_bytes_at(random, sizeof(random)), assigned);
		id = mq_bytes_of(assigned);
	}
	if (log_in(c, hello, e) == -1 ||
	    (hello->has_will && read_will(c, &p->message, &will, e) == -1) ||
	    make_key(c, id, e) == -1) {
		message_unref(will);
		return -1;
	}
	c->timeout_us = hello->keep_alive * MQ_SECOND * 3 / 2;
	c->max_packet = mqtt_property_number(p->properties, MQTT_MAXIMUM_PACKET,
	    MQTT_LENGTH_MAX);
	c->connection.window = mq_min(WINDOW_MAX,
	    mqtt_property_number(p->properties, MQTT_RECEIVE_MAXIMUM,
		WINDOW_MAX));
	server_lock(c->server);
	rc = attach_session(c, p, will, e);
	server_unlock(c->server);
	return rc == -1 ? -1 :
			  send_connack(c, rc == 1, hello->client.size == 0, e);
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
	server_lock(c->server);
	session->expiry = expiry;
	if (session->will != NULL && p->reason == MQTT_SUCCESS)
		will_end(c->server, session->will);
	server_unlock(c->server);
	c->ended = true;
	return 0;
}
