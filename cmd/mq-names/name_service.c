#include "name_service.h"

#include <sys/signalfd.h>

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include <bsd/string.h>

#include "base/io.h"
#include "server/native/session_internal.h"

/* The time allowed for a whole request, including the idle wait before it. */
#define REQUEST_TIMEOUT_US (30 * MQ_SECOND)

/* Size limits: one for a heartbeat from an administrator, and QUESTION_MAX for
 * every other request. */
#define QUESTION_MAX MQ_SMALL_PACKET
#define HEARTBEAT_MAX (MQ_TOPIC_LIST_MAX + MQ_SMALL_PACKET)

struct name_session {
	const struct mq_service *service;
	struct mq_registry *registry;
	struct mq_wire wire;
	struct mq_packet request;
	struct mq_buf reply;
	const struct mq_user *user; /* NULL without an access file */
	bool got_hello, ending, stopped;

	uint64_t ticket;

	/* The broker group it registered for, if any. */
	char broker[MQ_NAME_MAX + 1];
};

static int
reject(struct name_session *s, const char *why, struct mq_error *e)
{
	s->ending = true;
	return mq_refuse(e, EX_DATAERR, "the client breaks the protocol: %s",
	    why);
}

static int
check_fields(struct name_session *s, const struct mq_codec *c,
    struct mq_error *e)
{
	return c->in.bad ? reject(s, "a request is malformed", e) : 0;
}

static bool
allows(const void *user, unsigned int rights, enum mq_realm realm,
    const char *name)
{
	return user == NULL || mq_user_may(user, rights, realm, name);
}

static int
need_admin(const struct name_session *s, struct mq_error *e)
{
	if (allows(s->user, MQ_ADMIN, MQ_OF_STORE, NULL))
		return 0;
	return mq_refuse(e, EX_NOPERM,
	    "permission denied: user %s may not administer the cluster",
	    mq_user_name(s->user));
}

static int
put_reply(struct name_session *s, enum mq_packet_type type, struct mq_error *e)
{
	if (mq_buf_check(&s->reply, e) == -1)
		return -1;
	mq_wire_put(&s->wire, type, mq_buf_bytes(&s->reply), 0);
	return 0;
}

static int
serve_hello(struct name_session *s, struct mq_codec *c,
    const struct mq_claim *known, struct mq_error *e)
{
	const struct mq_access *const access = s->service->access;
	int hello_fd = s->service->hello_fd;
	struct mq_codec out = mq_encoder(&s->reply);
	struct mq_claim claim = *known;
	struct mq_hello hello = { 0 };

	s->ending = true;
	mq_code_hello(c, &hello);
	if (check_fields(s, c, e) == -1 || mq_hello_check(&hello, e) == -1)
		return -1;
	claim.user = hello.user;
	claim.secret = hello.secret;
	if (access != NULL)
		s->user = mq_access_identify(access, &claim, e);
	explicit_bzero(mq_unconst(s->request.fields.data),
	    s->request.fields.size);
	if (access != NULL && s->user == NULL)
		return -1;
	s->ending = false;
	s->got_hello = true;
	mq_close_fd(&hello_fd);
	mq_code_id(&out, &(struct mq_id){ 0 });
	return put_reply(s, MQ_RESULT, e) == -1 ? -1 : MQ_PROTOCOL_VERSION;
}

static int
serve_register(struct name_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_heartbeat heartbeat = { 0 };
	int rc;

	mq_code_heartbeat(c, &heartbeat);
	if (check_fields(s, c, e) == -1 || need_admin(s, e) == -1)
		return -1;
	rc = mq_registry_heartbeat(s->registry, &heartbeat, s->ticket,
	    mq_clock_steady_us(), e);
	if (rc != -1)
		(void)strlcpy(s->broker, heartbeat.broker, sizeof(s->broker));
	return rc;
}

/* Most clients have the current routes already, so the table is sent only if
 * their digest differs. */
static int
serve_routes(struct name_session *s, struct mq_codec *c, struct mq_error *e)
{
	const uint64_t known = mq_code_u64(c, 0);
	struct mq_codec out = mq_encoder(&s->reply);
	struct mq_route_table table = { 0 };
	int rc = check_fields(s, c, e);

	if (rc == 0 &&
	    (rc = mq_registry_read(s->registry, &table, mq_clock_steady_us(),
		 e)) == 0 &&
	    mq_code_u64(&out, mq_route_table_digest(&table)) != known)
		mq_code_route_table(&out, &table, true);
	mq_route_table_free(&table);
	return rc == -1 ? -1 : put_reply(s, MQ_RESULT, e);
}

static int
serve_holders(struct name_session *s, struct mq_codec *c, struct mq_error *e)
{
	const char *const topic = mq_code_name(c, NULL);
	const struct mq_rights_check rights = { allows, s->user };
	struct mq_codec out = mq_encoder(&s->reply);
	struct mq_buf holders = { 0 };
	int rc;

	if (check_fields(s, c, e) == -1 ||
	    mq_serve_check_globs(&topic, 1, e) == -1)
		return -1;
	rc = mq_registry_holders(s->registry, topic, &rights, &holders,
	    mq_clock_steady_us(), e);
	for (size_t i = 0; i < MQ_BUF_COUNT(&holders, struct mq_topic_holder);
	     i++)
		mq_code_holder(&out,
		    &MQ_BUF_ITEMS(&holders, struct mq_topic_holder)[i]);
	mq_buf_free(&holders);
	return rc == -1 ? -1 : put_reply(s, MQ_RESULT, e);
}

static int
serve_retire(struct name_session *s, struct mq_codec *c, struct mq_error *e)
{
	const char *const broker = mq_code_name(c, NULL);

	if (check_fields(s, c, e) == -1 || need_admin(s, e) == -1)
		return -1;
	return mq_registry_retire(s->registry, broker, mq_clock_steady_us(), e);
}

static int
serve_request(struct name_session *s, const struct mq_claim *claim,
    struct mq_error *e)
{
	struct mq_codec in = mq_decoder_of(s->request.fields);

	if (!s->got_hello)
		return serve_hello(s, &in, claim, e);
	switch (s->request.type) {
	case MQ_REGISTER:
		return serve_register(s, &in, e);
	case MQ_ROUTES:
		return serve_routes(s, &in, e);
	case MQ_HOLDERS:
		return serve_holders(s, &in, e);
	case MQ_RETIRE:
		return serve_retire(s, &in, e);
	default:
		if (s->request.type < MQ_REGISTER)
			return mq_refuse(e, EX_CONFIG,
			    "this is a name server, and has no store; reach its cluster by cluster://HOST:PORT");
		return mq_refuse(e, EX_CONFIG,
		    "the name server does not know request %u; upgrade it",
		    s->request.type);
	}
}

static int
send_end(struct name_session *s, int rc, const struct mq_error *failure,
    struct mq_error *e)
{
	struct mq_codec out = mq_encoder(&s->reply);
	struct mq_end end = { .value = rc == -1 ? 0 : (uint64_t)rc };

	if (rc == -1)
		end.error = *failure;
	mq_code_end(&out, &end);
	if (put_reply(s, MQ_END, e) == -1)
		return -1;
	return mq_wire_write(&s->wire, mq_bytes_of(""), e);
}

/* Check a request's type and length as soon as they arrive, before its body is
 * buffered. */
static int
check_request_head(struct name_session *s, struct mq_error *e)
{
	size_t size;
	uint8_t type;

	if (!mq_wire_peek(&s->wire, &size, &type))
		return 0;
	if (!s->got_hello && (type != MQ_HELLO || size > QUESTION_MAX))
		return reject(s,
		    "it does not begin with a hello; this is an mq name server",
		    e);
	if (type == MQ_REGISTER && size > QUESTION_MAX &&
	    need_admin(s, e) == -1) {
		s->ending = true;
		return -1;
	}
	if (size == 0 ||
	    size > (type == MQ_REGISTER ? HEARTBEAT_MAX : QUESTION_MAX))
		return reject(s, "a request's length is past the limit", e);
	return 0;
}

/* Should a signal end the session?  SIGHUP does if there is an access file, so
 * that the client reconnects and is checked against the new file. */
static bool
is_told_to_stop(const struct name_session *s)
{
	struct signalfd_siginfo signal;

	return read(s->service->signal_fd, &signal, sizeof(signal)) ==
	    sizeof(signal) &&
	    (signal.ssi_signo != SIGHUP || s->service->access != NULL);
}

/* Wait for a request.  Returns 1 with it in s->request, or 0 if the session is
 * over. */
static int
await_request(struct name_session *s, struct mq_error *e)
{
	const int64_t deadline_us = mq_clock_steady_us() +
	    (s->got_hello ? REQUEST_TIMEOUT_US : MQ_HELLO_TIMEOUT_US);

	while (check_request_head(s, e) == 0) {
		const bool begun = mq_wire_unread(&s->wire).size > 0;
		int rc;

		if (mq_wire_next_packet(&s->wire, &s->request))
			return 1;
		if (mq_clock_steady_us() >= deadline_us)
			return s->got_hello && !begun ?
			    0 :
			    mq_fail(e, ETIMEDOUT, "wait for the client");
		if ((rc = mq_wire_read(&s->wire, s->service->signal_fd,
			 deadline_us, e)) == -1)
			return e->code == MQ_CONNECTION_LOST && !begun ? 0 : -1;
		if (rc == 0 && (s->stopped = is_told_to_stop(s)))
			return 0;
	}
	return -1;
}

int
mq_name_service_run(const struct mq_service *service,
    struct mq_registry *registry, const struct mq_stream *stream,
    const struct mq_claim *claim, struct mq_error *e)
{
	struct name_session s = { service, registry,
		{ *stream, .patience_us = REQUEST_TIMEOUT_US },
		.ticket = mq_ticket_new() };
	struct mq_error later;
	int rc;

	while ((rc = await_request(&s, e)) == 1) {
		rc = serve_request(&s, claim, e);
		if (s.ending || (rc = send_end(&s, rc, e, e)) == -1)
			break;
	}
	if (s.broker[0] != '\0' && !s.stopped)
		mq_registry_disconnect(registry, s.broker, s.ticket,
		    mq_clock_steady_us());
	if (s.ending)
		(void)send_end(&s, -1, e, &later);
	mq_buf_free(&s.reply);
	mq_wire_free(&s.wire);
	/* A lost connection is no error: a client that has had its answer from
	 * another name server does not wait for ours. */
	return rc == -1 && e->code == MQ_CONNECTION_LOST ? 0 : rc;
}
