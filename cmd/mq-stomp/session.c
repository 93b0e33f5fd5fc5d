/* A connection's thread, which handles the client's frames in order. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include <bsd/string.h>

#include "base/text.h"
#include "transaction.h"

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

static int
handle_connect(struct stomp_session *s, const struct frame *f,
    struct mq_error *e)
{
	const char *const versions = frame_header(f, "accept-version");
	const char *const heartbeats = nonempty_header(f, "heart-beat");
	const char *const client_id = nonempty_header(f, "client-id");
	const bool latest = list_contains(versions, "1.2");
	uint64_t ms[2] = { 0, 0 };

	if (!latest && !list_contains(versions, "1.1"))
		return mq_refuse(e, EX_PROTOCOL,
		    "accept-version must offer STOMP 1.1 or 1.2");
	s->parser.version = latest ? STOMP_1_2 : STOMP_1_1;
	if ((heartbeats != NULL && parse_heartbeats(heartbeats, ms, e) == -1) ||
	    mq_login_open(&s->login, &s->server->gateway, s->connection.guest,
		nonempty_header(f, "login"), nonempty_header(f, "passcode"),
		e) == -1)
		return -1;
	if (client_id != NULL && (s->client_id = strdup(client_id)) == NULL)
		return mq_fail(e, errno, "serve a client");
	s->stage = CONNECTED;
	s->connection.last_write_us = mq_clock_steady_us();
	s->parser.body_max = (size_t)s->server->max_body;
	s->connection.quota = s->login.quota;
	if (ms[0] > 0)
		s->connection.timeout_us = 2 * (int64_t)ms[0] * MQ_MS +
		    HEARTBEAT_SLACK_US;
	s->connection.heartbeat_us = (int64_t)ms[1] * MQ_MS / 2;
	mq_buf_clear(&s->scratch);
	mq_buf_printf(&s->scratch,
	    "CONNECTED\nversion:%s\nserver:mq/" MQ_VERSION
	    "\nheart-beat:%" PRIu64 ",%" PRIu64 "\n\n%c",
	    latest ? "1.2" : "1.1", ms[1], ms[0], '\0');
	connection_reply(&s->connection, &s->scratch);
	return 0;
}

/* Returns 1 if the SEND was added to the batch, which will add its receipt. */
static int
handle_send(struct stomp_session *s, const struct frame *f, struct mq_error *e)
{
	struct send send;

	if (send_of(f, &send, &s->scratch, e) == -1 ||
	    mq_login_need(&s->login, MQ_WRITE, MQ_OF_TOPIC, send.topic, e) ==
		-1)
		return -1;
	if (frame_header(f, "transaction") == NULL)
		return sends_add(s, &send, e) == -1 ? -1 : 1;
	return sends_store(s, e) == -1 ? -1 :
					 transaction_add_send(s, f, &send, e);
}

static int
handle_ack(struct stomp_session *s, const struct frame *f, struct mq_error *e)
{
	const bool has_receipt = frame_header(f, "receipt") != NULL;
	struct ack ack;

	if (ack_parse(s, f, &ack, e) == -1)
		return -1;
	if (frame_header(f, "transaction") != NULL)
		return transaction_add_ack(s, f, &ack, e);
	ack_submit(s, &ack, has_receipt);
	s->awaits_acks |= has_receipt;
	return 0;
}

/* Returns 0, or 1 if the frame's receipt will be added later, or -1. */
static int
dispatch_frame(struct stomp_session *s, const struct frame *f,
    struct mq_error *e)
{
	if (s->stage == CONNECTING)
		return f->command == CONNECT ?
		    handle_connect(s, f, e) :
		    mq_refuse(e, EX_PROTOCOL, "CONNECT must come first");
	if (f->command == SEND)
		return handle_send(s, f, e);
	if (sends_store(s, e) == -1)
		return -1;
	/* These commands can wait a long time for the store, so send earlier
	 * receipts first. */
	if ((f->command == SUBSCRIBE || f->command == UNSUBSCRIBE ||
		f->command == DISCONNECT) &&
	    receipts_send(s, e) == -1)
		return -1;
	switch (f->command) {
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
		return transaction_end(s, f, f->command == COMMIT, e);
	case DISCONNECT:
		s->stage = DISCONNECTED;
		return subscriptions_end(s, false, e);
	default:
		return mq_refuse(e, EX_PROTOCOL, "already connected");
	}
}

void
session_send_error(struct stomp_session *s, const char *receipt,
    const struct mq_error *e)
{
	struct mq_buf frame = { 0 };
	struct mq_error unflushed; /* receipts_send reports this itself */

	if (s->error_sent || receipts_send(s, &unflushed) == -1)
		return;
	s->error_sent = true;
	subscriptions_halt(s);
	frame_add_error(&frame, s->parser.version, receipt, e->what);
	connection_reply(&s->connection, &frame);
	mq_buf_free(&frame);
}

static int
handle_frame(struct stomp_session *s, const struct frame *f, struct mq_error *e)
{
	const int rc = dispatch_frame(s, f, e);

	if (rc == 0 && f->command != CONNECT)
		receipts_add(s, frame_header(f, "receipt"));
	return rc == -1 ? -1 : 0;
}

/* Handle all complete frames.  SENDs before a failing frame are still
 * stored. */
static int
handle_input(struct stomp_session *s, struct mq_error *e)
{
	const struct frame *const f = &s->parser.frame;
	struct mq_buf *const in = &s->connection.in;
	struct mq_bytes input = mq_buf_bytes(in);
	int rc;

	while ((rc = frame_parse(&s->parser, &input, e)) == 1 &&
	    (rc = handle_frame(s, f, e)) == 0 && s->stage != DISCONNECTED)
		continue;
	if (rc == -1 && s->stage == CONNECTING && f->command == SEND)
		(void)mq_refuse(e, EX_PROTOCOL, "CONNECT must come first");
	if (sends_finish(s, e) == -1 || receipts_send(s, e) == -1)
		return -1;
	if (rc == -1)
		session_send_error(s, frame_header(f, "receipt"), e);
	if (input.size == 0)
		buffer_reset(in);
	else if (input.size < in->size)
		mq_buf_drop(in, in->size - input.size);
	return rc;
}

static int
run_session(struct stomp_session *s, struct mq_error *e)
{
	const int64_t deadline_us = mq_clock_steady_us() + CONNECT_US;
	int rc;

	while ((rc = connection_read(&s->connection,
		    s->stage == CONNECTING ? deadline_us : MQ_NEVER, e)) == 1)
		if ((rc = handle_input(s, e)) == -1 || s->stage == DISCONNECTED)
			return rc;
	if (rc == 0 && s->parser.stage != AT_COMMAND)
		rc = mq_refuse(e, EX_PROTOCOL, "the input ends within a frame");
	if (rc == -1)
		session_send_error(s, frame_header(&s->parser.frame, "receipt"),
		    e);
	return rc;
}

int
session_serve(void *server, const struct mq_daemon_client *guest,
    struct mq_error *e)
{
	struct stomp_session s = { .server = server };
	struct mq_error later;
	bool stopping;
	int rc;

	if (connection_open(&s.connection, guest, e) == -1) {
		session_refuse(&guest->stream, e);
		return -1;
	}
	s.connection.progress = subscriptions_on_output;
	s.connection.arg = &s;
	rc = run_session(&s, e);
	stopping = rc == -1 && e->code == ESHUTDOWN;
	transactions_abort(&s);
	if (subscriptions_end(&s, !stopping, rc == -1 ? &later : e) == -1)
		rc = -1;
	s.connection.heartbeat_us = 0;
	connection_drain(&s.connection);
	if (rc == 0)
		connection_linger(&s.connection);
	connection_close(&s.connection);
	mq_login_close(&s.login);
	mq_buf_free(&s.parser.frame.headers);
	mq_buf_free(&s.scratch);
	mq_buf_free(&s.sends);
	mq_buf_free(&s.receipts);
	free(s.client_id);
	return stopping ? 0 : rc;
}

void
session_refuse(const struct mq_stream *stream, const struct mq_error *why)
{
	struct mq_buf frame = { 0 };

	frame_add_error(&frame, STOMP_1_2, NULL, why->what);
	if (!frame.failed)
		(void)(stream->layer != NULL ?
			stream->layer->write(stream->state, frame.data,
			    frame.size) :
			write(stream->out, frame.data, frame.size));
	mq_buf_free(&frame);
}
