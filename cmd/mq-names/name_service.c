#include "name_service.h"

#include <errno.h>

#include <bsd/string.h>

#include "base/text.h"
#include "server/core/task.h"
#include "server/native/framing.h"

#define SILENCE_US (30 * MQ_SECOND)

/* Size limits: one for a heartbeat from an administrator, and QUESTION_MAX for
 * every other request. */
#define QUESTION_MAX MQ_SMALL_PACKET
#define HEARTBEAT_MAX (MQ_TOPIC_LIST_MAX + MQ_SMALL_PACKET)

/* A request's result when its END is sent later. */
#define PENDING (-2)

struct name_session {
	struct mq_connection *connection;
	struct mq_registry *registry;
	bool got_hello;
	uint64_t ticket;

	/* The broker group it registered for, if any. */
	char broker[MQ_NAME_MAX + 1];

	/* For a HOLDERS request. */
	struct mq_task task;
	char topic[MQ_GLOB_MAX + 1];
	struct mq_rights_check rights;
	struct mq_buf holders;
};

static int64_t
now_us(const struct name_session *s)
{
	return mq_server_now(mq_connection_server(s->connection));
}

static int
check_fields(struct name_session *s, const struct mq_codec *c,
    struct mq_error *e)
{
	if (!c->in.bad)
		return 0;
	(void)mq_packet_reject("a request is malformed", e);
	mq_connection_fail(s->connection, e);
	return -1;
}

static int
need_admin(const struct name_session *s, struct mq_error *e)
{
	const struct mq_user *const user = mq_connection_user(s->connection);

	if (user == NULL || mq_user_may(user, MQ_ADMIN, MQ_OF_STORE, NULL))
		return 0;
	return mq_refuse(e, EX_NOPERM,
	    "permission denied: user %s may not administer the cluster",
	    mq_user_name(user));
}

static struct mq_packet_writer
begin_result(const struct name_session *s)
{
	return mq_packet_begin(mq_connection_output(s->connection), MQ_RESULT);
}

static void
send_end(const struct name_session *s, int rc, const struct mq_error *failure)
{
	struct mq_end end = { .value = rc == -1 ? 0 : (uint64_t)rc };

	if (rc == -1)
		end.error = *failure;
	mq_packet_send_end(s->connection, &end);
}

static void
logged_in(struct mq_connection *c, const struct mq_error *refusal)
{
	struct name_session *const s = mq_connection_state(c);
	struct mq_packet_writer result;

	if (refusal != NULL) {
		mq_connection_fail(c, refusal);
		return;
	}
	s->got_hello = true;
	s->rights = mq_user_rights(mq_connection_user(c));
	result = begin_result(s);
	mq_code_id(&result.out, &(struct mq_id){ 0 });
	mq_packet_finish(&result, 0);
	send_end(s, MQ_PROTOCOL_VERSION, NULL);
	mq_connection_set_timeouts(c, SILENCE_US, 0);
}

static int
serve_hello(struct name_session *s, struct mq_codec *c, struct mq_error *e)
{
	const struct mq_bytes fields = c->in.rest;
	struct mq_hello hello = { 0 };

	mq_code_hello(c, &hello);
	if (check_fields(s, c, e) == -1 || mq_hello_check(&hello, e) == -1)
		mq_connection_fail(s->connection, e);
	else
		mq_connection_login(s->connection, hello.user, hello.secret,
		    logged_in);
	explicit_bzero(mq_unconst(fields.data), fields.size);
	return PENDING;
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
	    now_us(s), e);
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
	struct mq_route_table table = { 0 };
	int rc = check_fields(s, c, e);

	if (rc == 0 &&
	    (rc = mq_registry_read(s->registry, &table, now_us(s), e)) == 0) {
		struct mq_packet_writer result = begin_result(s);

		if (mq_code_u64(&result.out, mq_route_table_digest(&table)) !=
		    known)
			mq_code_route_table(&result.out, &table, true);
		mq_packet_finish(&result, 0);
	}
	mq_route_table_free(&table);
	return rc;
}

static int
find_holders(struct mq_task *task, struct mq *mq, struct mq_error *e)
{
	struct name_session *const s = MQ_CONTAINER(task, struct name_session,
	    task);

	(void)mq;
	return mq_registry_holders(s->registry, s->topic, &s->rights,
	    &s->holders, e);
}

static void
send_holders(struct mq_task *task, const struct mq_error *failure)
{
	struct name_session *const s = MQ_CONTAINER(task, struct name_session,
	    task);

	if (failure == NULL) {
		struct mq_packet_writer result = begin_result(s);

		for (size_t i = 0;
		     i < MQ_BUF_COUNT(&s->holders, struct mq_topic_holder); i++)
			mq_code_holder(&result.out,
			    &MQ_BUF_ITEMS(&s->holders,
				struct mq_topic_holder)[i]);
		mq_packet_finish(&result, 0);
	}
	mq_buf_free(&s->holders);
	send_end(s, failure == NULL ? 0 : -1, failure);
	mq_connection_pause(s->connection, false);
}

/* A glob is matched in a task, so that it cannot delay heartbeats. */
static int
serve_holders(struct name_session *s, struct mq_codec *c, struct mq_error *e)
{
	const char *const topic = mq_code_name(c, NULL);

	if (check_fields(s, c, e) == -1 ||
	    mq_serve_check_globs(&topic, 1, e) == -1)
		return -1;
	(void)strlcpy(s->topic, topic, sizeof(s->topic));
	s->task = (struct mq_task){ find_holders, send_holders, s->connection,
		.store = MQ_TASK_NO_STORE };
	if (mq_is_glob(topic)) {
		mq_connection_pause(s->connection, true);
		mq_task_submit(mq_connection_server(s->connection), &s->task);
	} else {
		send_holders(&s->task,
		    find_holders(&s->task, NULL, e) == -1 ? e : NULL);
	}
	return PENDING;
}

static int
serve_retire(struct name_session *s, struct mq_codec *c, struct mq_error *e)
{
	const char *const broker = mq_code_name(c, NULL);

	if (check_fields(s, c, e) == -1 || need_admin(s, e) == -1)
		return -1;
	return mq_registry_retire(s->registry, broker, now_us(s), e);
}

static int
serve_request(struct name_session *s, const struct mq_packet *request,
    struct mq_error *e)
{
	struct mq_codec in = mq_decoder_of(request->fields);

	if (!s->got_hello)
		return serve_hello(s, &in, e);
	switch (request->type) {
	case MQ_REGISTER:
		return serve_register(s, &in, e);
	case MQ_ROUTES:
		return serve_routes(s, &in, e);
	case MQ_HOLDERS:
		return serve_holders(s, &in, e);
	case MQ_RETIRE:
		return serve_retire(s, &in, e);
	default:
		if (request->type < MQ_REGISTER)
			return mq_refuse(e, EX_CONFIG,
			    "this is a name server, and has no store; reach its cluster by cluster://HOST:PORT");
		return mq_refuse(e, EX_CONFIG,
		    "the name server does not know request %u; upgrade it",
		    request->type);
	}
}

/* As mq_packet_take.  A request's type and length are checked as soon as they
 * arrive, before its body is buffered. */
static int
take_request(const struct name_session *s, struct mq_bytes *input,
    struct mq_packet *request, struct mq_error *e)
{
	size_t size;
	uint8_t type;

	if (!mq_packet_peek(*input, &size, &type))
		return 0;
	if (!s->got_hello && (type != MQ_HELLO || size > QUESTION_MAX))
		return mq_packet_reject(
		    "it does not begin with a hello; this is an mq name server",
		    e);
	if (type == MQ_REGISTER && size > QUESTION_MAX &&
	    need_admin(s, e) == -1)
		return -1;
	return mq_packet_take(s->connection, input,
	    type == MQ_REGISTER ? HEARTBEAT_MAX : QUESTION_MAX, request, e);
}

static int
session_input(struct mq_connection *c, uint8_t *data, size_t size, size_t *used,
    struct mq_error *e)
{
	struct name_session *const s = mq_connection_state(c);
	struct mq_bytes input = mq_bytes_at(data, size);
	struct mq_packet request = { 0 };
	int rc = take_request(s, &input, &request, e);

	if (rc != 1)
		return rc;
	*used = size - input.size;
	if ((rc = serve_request(s, &request, e)) != PENDING)
		send_end(s, rc, e);
	return 0;
}

static int
session_open(struct mq_connection *c, struct mq_error *e)
{
	struct name_session *const s = mq_connection_state(c);

	(void)e;
	s->connection = c;
	s->registry = mq_server_config(mq_connection_server(c))->arg;
	s->ticket = mq_ticket_new();
	return 0;
}

/* A node whose connection the server ended is about to reconnect. */
static void
session_close(struct mq_connection *c, const struct mq_error *why)
{
	const struct name_session *const s = mq_connection_state(c);

	if (s->broker[0] != '\0' && (why == NULL || why->code != ESHUTDOWN))
		mq_registry_disconnect(s->registry, s->broker, s->ticket,
		    now_us(s));
}

const struct mq_protocol mq_names_protocol = {
	.state_size = sizeof(struct name_session),
	.max_unidentified = MQ_UNIDENTIFIED_MAX,
	.input = session_input,
	.open = session_open,
	.report = mq_packet_report,
	.close = session_close,
};
