/* The protocol's callbacks, which handle a client's frames in order. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include <bsd/string.h>

#include "subscription.h"

#define CONNECT_US (10 * MQ_SECOND)
#define HEARTBEAT_MIN_MS 100
#define HEARTBEAT_SLACK_US MQ_SECOND

static bool
list_contains(const char *list, const char *wanted)
{
	while (list != NULL) {
		const size_t size = strcspn(list, ",");

		if (mq_bytes_equal(mq_trimmed(mq_bytes_at(list, size)),
			mq_bytes_of(wanted)))
			return true;
		list = list[size] == '\0' ? NULL : list + size + 1;
	}
	return false;
}

/* Parse CONNECT's heart-beat header: how often the client can send heart-beats,
 * and how often it wants them. */
static int
parse_heartbeats(const char *text, uint64_t ms[2], struct mq_error *e)
{
	char copy[64], *second = copy;
	const char *first;

	if (strlcpy(copy, text, sizeof(copy)) < sizeof(copy) &&
	    (first = strsep(&second, ",")) != NULL && second != NULL &&
	    mq_number_parse(first, 0, UINT32_MAX, &ms[0], e) == 0 &&
	    mq_number_parse(second + strspn(second, " "), 0, UINT32_MAX, &ms[1],
		e) == 0) {
		for (size_t i = 0; i < 2; i++)
			ms[i] = ms[i] == 0 ? 0 :
					     mq_max(ms[i], HEARTBEAT_MIN_MS);
		return 0;
	}
	return mq_refuse(e, EX_PROTOCOL,
	    "heart-beat must be two numbers of milliseconds, as in 10000,10000");
}

/* Treat an empty header as absent, since some clients send unused ones
 * empty. */
static const char *
nonempty_header(const struct frame *f, const char *name)
{
	const char *const text = frame_header(f, name);

	return text != NULL && text[0] != '\0' ? text : NULL;
}

struct mq_buf *
session_output(struct session *s)
{
	return mq_connection_output(s->connection);
}

void
session_end_frame(struct session *s)
{
	mq_connection_end_text(s->connection);
}

int
session_need(const struct session *s, enum mq_right right, enum mq_realm realm,
    const char *name, struct mq_error *e)
{
	const struct mq_user *const user = mq_connection_user(s->connection);

	return user == NULL ? 0 : mq_user_need(user, right, realm, name, e);
}

int
session_reserve(struct session *s, size_t bytes, struct mq_error *e)
{
	if (mq_connection_try_hold(s->connection, s->bytes + bytes, e) == -1)
		return -1;
	s->bytes += bytes;
	return 0;
}

void
session_hold(struct session *s, size_t bytes)
{
	mq_connection_hold(s->connection, s->bytes += bytes);
}

void
session_release(struct session *s, size_t bytes)
{
	mq_connection_hold(s->connection, s->bytes -= bytes);
}

static void
send_error(struct session *s, const char *receipt, const struct mq_error *why)
{
	if (s->stage == FAILED)
		return;
	s->stage = FAILED;
	frame_add_error(session_output(s), s->parser.version, receipt,
	    why->what);
	session_end_frame(s);
}

void
session_fail(struct session *s, const char *receipt, const struct mq_error *why)
{
	send_error(s, receipt, why);
	mq_connection_fail(s->connection, why);
}

/* After DISCONNECT, a subscription remains while auto_ack.c waits to see how
 * the client closes. */
void
session_proceed(struct session *s)
{
	if (!s->waiting && s->stage != FAILED)
		batch_store(s);
	if (!s->waiting && s->stage == DISCONNECTED &&
	    LIST_EMPTY(&s->subscriptions))
		mq_connection_end(s->connection);
	mq_connection_pause(s->connection, s->waiting || s->closing.running);
}

void
session_resume(struct session *s, const struct mq_error *failure)
{
	s->waiting = false;
	if (failure != NULL)
		batch_fail(s, failure);
	session_proceed(s);
}

static void
logged_in(struct mq_connection *c, const struct mq_error *refusal)
{
	struct session *const s = mq_connection_state(c);
	const int64_t sends_us = (int64_t)s->heartbeat_ms[0] * MQ_MS;

	if (refusal == NULL) {
		s->stage = CONNECTED;
		s->parser.body_max = (size_t)s->gateway->max_body;
		mq_connection_set_timeouts(c,
		    sends_us > 0 ? 2 * sends_us + HEARTBEAT_SLACK_US : 0,
		    (int64_t)s->heartbeat_ms[1] * MQ_MS / 2);
		mq_buf_printf(session_output(s),
		    "CONNECTED\nversion:%s\nserver:mq/" MQ_VERSION
		    "\nheart-beat:%" PRIu64 ",%" PRIu64 "\n\n%c",
		    s->parser.version == STOMP_1_2 ? "1.2" : "1.1",
		    s->heartbeat_ms[1], s->heartbeat_ms[0], '\0');
		session_end_frame(s);
	}
	session_resume(s, refusal);
}

static int
handle_connect(struct session *s, const struct frame *f, struct mq_error *e)
{
	const char *const versions = frame_header(f, "accept-version");
	const char *const heartbeats = nonempty_header(f, "heart-beat");
	const char *const client_id = nonempty_header(f, "client-id");
	const bool latest = list_contains(versions, "1.2");

	if (!latest && !list_contains(versions, "1.1"))
		return mq_refuse(e, EX_PROTOCOL,
		    "accept-version must offer STOMP 1.1 or 1.2");
	s->parser.version = latest ? STOMP_1_2 : STOMP_1_1;
	if (heartbeats != NULL &&
	    parse_heartbeats(heartbeats, s->heartbeat_ms, e) == -1)
		return -1;
	if (client_id != NULL) {
		if (session_reserve(s, strlen(client_id), e) == -1)
			return -1;
		if ((s->client_id = strdup(client_id)) == NULL)
			return mq_fail(e, errno, "serve a client");
	}
	s->waiting = true;
	mq_connection_login(s->connection, nonempty_header(f, "login"),
	    nonempty_header(f, "passcode"), logged_in);
	return 0;
}

static int
handle_send(struct session *s, const struct frame *f, struct mq_error *e)
{
	struct send send;

	if (send_of(f, &send, &s->gateway->scratch, e) == -1)
		return -1;
	if (frame_header(f, "transaction") != NULL)
		return transaction_add_send(s, f, &send, e);
	send_pack(&s->batch.sends, &send);
	return 0;
}

static int
handle_ack(struct session *s, const struct frame *f, struct mq_error *e)
{
	struct ack ack;

	if (ack_parse(s, f, &ack, e) == -1)
		return -1;
	if (frame_header(f, "transaction") != NULL)
		return transaction_add_ack(s, f, &ack, e);
	ack_apply(s, &ack);
	return 0;
}

static void
handle_disconnect(struct session *s, const struct frame *f)
{
	struct subscription *sub, *next;

	s->stage = DISCONNECTED;
	LIST_FOREACH_SAFE (sub, &s->subscriptions, entry, next)
		subscription_end(sub, frame_header(f, "receipt") != NULL);
}

static int
dispatch(struct session *s, const struct frame *f, struct mq_error *e)
{
	switch (f->command) {
	case SEND:
		return handle_send(s, f, e);
	case SUBSCRIBE:
		return subscribe(s, f, e);
	case UNSUBSCRIBE:
		return unsubscribe(s, f, e);
	case ACK:
	case NACK:
		return handle_ack(s, f, e);
	case BEGIN:
		return transaction_begin(s, f, e);
	case COMMIT:
	case ABORT:
		return transaction_end(s, f, e);
	case DISCONNECT:
		handle_disconnect(s, f);
		return 0;
	default:
		return mq_refuse(e, EX_PROTOCOL, "already connected");
	}
}

/* Returns 1 if the frame is handled, or 0 if it must wait for the batch. */
static int
handle_frame(struct session *s, const struct frame *f, struct mq_error *e)
{
	if (s->stage == CONNECTING)
		return handle_connect(s, f, e) == -1 ? -1 : 1;
	if (!batch_is_empty(s) &&
	    (f->command == SUBSCRIBE || f->command == UNSUBSCRIBE ||
		f->command == COMMIT || f->command == DISCONNECT))
		return 0;
	if (dispatch(s, f, e) == -1)
		return -1;
	batch_end_frame(s, frame_header(f, "receipt"));
	if (f->command == COMMIT)
		batch_commit(s);
	return 1;
}

/* Returns as frame_parse does. */
static int
next_frame(struct session *s, struct mq_bytes *input, struct mq_error *e)
{
	const int rc = frame_parse(&s->parser, input, e);
	const enum command command = s->parser.frame->command;

	if (rc == 0 && frame_expected_size(&s->parser) > 0)
		return mq_connection_expect(s->connection,
		    frame_expected_size(&s->parser), e);
	if (rc != 0 && s->stage == CONNECTING && command != CONNECT &&
	    command != UNKNOWN)
		return mq_refuse(e, EX_PROTOCOL, "CONNECT must come first");
	return rc;
}

/* A frame that fails, or has to wait for the batch, stays in the input.  It is
 * handled again when the frames before it have taken effect. */
static int
input(struct mq_connection *c, uint8_t *data, size_t size, size_t *used,
    struct mq_error *e)
{
	struct session *const s = mq_connection_state(c);
	const struct frame *const f = s->parser.frame;
	struct mq_bytes rest = { data, size };

	while (!s->waiting && s->stage <= CONNECTED &&
	    mq_connection_takes_input(c)) {
		struct mq_bytes after = rest;
		const int rc = next_frame(s, &after, e);
		const bool incomplete = rc == 0;

		if (incomplete || (rc == 1 && handle_frame(s, f, e) == 1))
			rest = after;
		else if (!batch_is_empty(s))
			batch_store(s);
		else
			session_fail(s, frame_header(f, "receipt"), e);
		if (incomplete)
			break;
	}
	*used = s->stage == DISCONNECTED ? size : size - rest.size;
	if (!batch_gather(s, *used))
		session_proceed(s);
	return 0;
}

static int
open_session(struct mq_connection *c, struct mq_error *e)
{
	struct session *const s = mq_connection_state(c);

	(void)e;
	s->connection = c;
	s->gateway = gateway_of(mq_connection_server(c));
	s->parser.frame = &s->gateway->frame;
	/* A slow client's backlog stays in the store, so it may take its time.
	 */
	mq_connection_allow_stall(c, true);
	return 0;
}

static void
send_heartbeat(struct mq_connection *c)
{
	struct session *const s = mq_connection_state(c);

	mq_buf_add(session_output(s), "\n", 1);
	session_end_frame(s);
}

static void
input_ended(struct mq_connection *c)
{
	struct session *const s = mq_connection_state(c);

	s->input_ended = true;
	auto_ack_input_ended(s);
}

static void
report(struct mq_connection *c, const struct mq_error *why)
{
	struct session *const s = mq_connection_state(c);
	struct mq_error e = *why;

	s->connection = c; /* a client that is refused at once is not opened */
	if (why->code == ETIMEDOUT && s->stage == CONNECTING)
		(void)mq_refuse(&e, why->status, "no CONNECT came in time");
	else if (why->code == ETIMEDOUT && !mq_connection_has_input(c))
		(void)mq_refuse(&e, why->status,
		    "the client's heart-beats have stopped");
	send_error(s, NULL, &e);
}

static void
close_session(struct mq_connection *c, const struct mq_error *why)
{
	struct session *const s = mq_connection_state(c);
	struct subscription *sub;

	mq_timer_set(mq_connection_server(c), &s->closing, MQ_NEVER);
	if (s->gathering.running) {
		s->stage = DISCONNECTED;
		batch_store(s);
	}
	transactions_abort(s);
	LIST_FOREACH (sub, &s->subscriptions, entry)
		deliveries_close(sub, why);
}

static void
free_session(struct mq_connection *c)
{
	struct session *const s = mq_connection_state(c);
	struct subscription *sub, *next;

	LIST_FOREACH_SAFE (sub, &s->subscriptions, entry, next)
		subscription_free(sub);
	batch_clear(s);
	free(s->client_id);
}

static const char *const subprotocols[] = { "v12.stomp", "v11.stomp", NULL };

const struct mq_protocol stomp_protocol = { sizeof(struct session),
	subprotocols, .login_us = CONNECT_US, .input = input,
	.open = open_session, .keepalive = send_heartbeat,
	.input_ended = input_ended, .report = report, .close = close_session,
	.free = free_session };
