#include "client/remote.h"

#include "base/text.h"
#include "log/error_codes.h"

#define SHOWN_BYTES 32

/* A request that still needs its END. */
struct awaited {
	mq_reply_fn *on_reply;
	void *owner;
	enum mq_packet_type type;
	bool discarded; /* the owner has been closed */
};

size_t
mq_remote_awaited(const struct mq_remote *r)
{
	return MQ_BUF_COUNT(&r->awaited, struct awaited);
}

static struct awaited *
awaited_at(const struct mq_remote *r, size_t index)
{
	return &MQ_BUF_ITEMS(&r->awaited, struct awaited)[index];
}

void
mq_remote_disconnect(struct mq_remote *r, struct mq_error *why)
{
	if (r->link.stream.in == -1)
		return;
	if (mq_transport_close(&r->link, r->options.store, why) &&
	    why != NULL && why->status == EX_UNAVAILABLE)
		why->code = MQ_CONNECTION_LOST;
	mq_wire_free(&r->wire);
	mq_buf_clear(&r->awaited);
	r->greeted = r->lacks_perform = false;
	r->side_packets = 0;
	r->connection++;
}

int
mq_remote_fail(struct mq_remote *r, struct mq_error *e)
{
	if (e->code == MQ_CONNECTION_LOST)
		mq_error_prefix(e, "%s", r->options.store);
	mq_remote_disconnect(r, e->code == MQ_CONNECTION_LOST ? e : NULL);
	if (e->code != MQ_CONNECTION_LOST)
		r->failed = *e;
	return -1;
}

int
mq_remote_reject(struct mq_remote *r, const char *why, struct mq_error *e)
{
	mq_error_set(e, EX_UNAVAILABLE, 0,
	    "%s: the server breaks the protocol: %s", r->options.store, why);
	return mq_remote_fail(r, e);
}

int
mq_remote_verify(struct mq_remote *r, const struct mq_codec *c,
    struct mq_error *e)
{
	return c->in.bad ? mq_remote_reject(r, "a reply is malformed", e) : 0;
}

int
mq_remote_fail_silent(struct mq_remote *r, struct mq_error *e)
{
	mq_error_set(e, EX_UNAVAILABLE, MQ_CONNECTION_LOST,
	    "the server does not answer");
	if (r->cluster != NULL)
		mq_transport_abandon(&r->link);
	return mq_remote_fail(r, e);
}

int
mq_remote_fail_late(const struct mq_remote *r, struct mq_error *e)
{
	mq_error_set(e, EX_TEMPFAIL, MQ_LATE,
	    "%s: the server is slow to answer", r->options.store);
	return -1;
}

static int
check_connection(const struct mq_remote *r, struct mq_error *e)
{
	if (r->failed.status != 0)
		*e = r->failed;
	else if (r->link.stream.in == -1)
		mq_error_set(e, EX_UNAVAILABLE, MQ_CONNECTION_LOST,
		    "%s: the connection was lost", r->options.store);
	else
		return 0;
	return -1;
}

/* The largest packet allowed in the reply to a request.  Only replies that hold
 * messages or lists may be large. */
static size_t
reply_limit(enum mq_packet_type type)
{
	switch (type) {
	case MQ_HELLO:
	case MQ_ALIVE:
	case MQ_FLUSH:
	case MQ_CLOSE:
	case MQ_COMMIT:
	case MQ_WAIT:
	case MQ_QUERY:
	case MQ_PROMOTE:
	case MQ_FORGET:
	case MQ_SHIP:
	case MQ_MIRROR:
	case MQ_APPLY:
	case MQ_HOLDING:
	case MQ_REGISTER:
	case MQ_RETIRE:
		return MQ_SMALL_PACKET;
	case MQ_PRODUCER:
	case MQ_APPEND:
	case MQ_STATUS:
	case MQ_SEAL:
	case MQ_STEP:
	case MQ_REPLICATED:
	case MQ_SETTLE:
	case MQ_DESCRIBE:
	case MQ_PULL:
	case MQ_HOLDERS:
		return MQ_REQUEST_MAX;
	default:
		return MQ_REPLY_MAX;
	}
}

int
mq_remote_send(struct mq_remote *r, const struct mq_remote_request *request,
    struct mq_error *e)
{
	const struct awaited awaited = { request->on_reply, request->owner,
		request->type, false };
	const size_t more = request->rest[0].size + request->rest[1].size;

	if (check_connection(r, e) == -1 ||
	    mq_buf_check(request->fields, e) == -1)
		return -1;
	if (request->type != MQ_APPEND && request->type != MQ_PERFORM &&
	    request->fields->size + more >= MQ_REQUEST_MAX)
		return mq_refuse(e, EX_USAGE,
		    "%s: the request is larger than the limit of 8 MiB",
		    r->options.store);
	mq_buf_add(&r->awaited, &awaited, sizeof(awaited));
	mq_wire_put(&r->wire, request->type, mq_buf_bytes(request->fields),
	    more);
	if (mq_buf_check(&r->awaited, e) == 0 &&
	    mq_wire_write(&r->wire, request->rest[0], e) == 0 &&
	    mq_wire_write(&r->wire, request->rest[1], e) == 0)
		return 0;
	/* A server that refused the connection may have sent its reason before
	 * closing.  Ignore the failed write, so that the caller reads it. */
	return e->code == MQ_CONNECTION_LOST && !r->greeted ?
	    0 :
	    mq_remote_fail(r, e);
}

int
mq_remote_keep_result(struct mq_remote *r, struct mq_packet *packet,
    struct mq_error *e)
{
	if (packet->type != MQ_RESULT)
		return mq_remote_reject(r, "a reply is of the wrong type", e);
	if (mq_wire_keep(&r->wire, packet, &r->result, e) == -1)
		return -1;
	r->in = mq_decoder_of(packet->fields);
	return 0;
}

void
mq_remote_move_result(struct mq_remote *r, struct mq_buf *owner)
{
	const struct mq_buf spare = *owner;

	*owner = r->result;
	r->result = spare;
}

/* Does this ping, notice or progress report count towards the limit on them?  A
 * server may send any number of pings and progress reports while it works on a
 * request, and any number of notices during maintenance such as gc.  The limit
 * stops a broken server from keeping us waiting for ever. */
static bool
counts_toward_limit(const struct mq_remote *r, uint8_t type)
{
	return !r->greeted || mq_remote_awaited(r) == 0 ||
	    (type == MQ_NOTICE && !mq_is_maintenance(awaited_at(r, 0)->type));
}

/* Handle a packet that belongs to no reply: a ping, a notice or a progress
 * report. */
static int
handle_side_packet(struct mq_remote *r, const struct mq_packet *packet,
    struct mq_error *e)
{
	struct mq_codec in = mq_decoder_of(packet->fields);
	const char *text;
	uint64_t done, total;

	if (counts_toward_limit(r, packet->type) &&
	    ++r->side_packets > 2 * MQ_NOTICES_MAX)
		return mq_remote_reject(r, "it talks and never answers", e);
	if (packet->type != MQ_NOTICE && packet->type != MQ_PROGRESS)
		return 0;
	text = mq_code_name(&in, NULL);
	done = packet->type == MQ_PROGRESS ? mq_code_u64(&in, 0) : 0;
	total = packet->type == MQ_PROGRESS ? mq_code_u64(&in, 0) : 0;
	if (mq_remote_verify(r, &in, e) == -1)
		return -1;
	if (packet->type == MQ_NOTICE)
		mq_notice(&r->options.observer, "%s", text);
	else if (done <= total && total > 0 &&
	    mq_name_problem(mq_bytes_of(text)) == NULL)
		mq_progress(&r->options.observer, text, done, total);
	return 0;
}

/* This node is not the primary, or is about to be replaced.  Treat that as a
 * lost connection, so that the request is repeated on the current primary. */
static int
leave_node(struct mq_remote *r, struct mq_error *e)
{
	*e = r->end.error;
	e->code = MQ_CONNECTION_LOST;
	mq_transport_abandon(&r->link);
	return mq_remote_fail(r, e);
}

/* Should we wait for a failover, now that the primary has reported a failure of
 * its node?  It is usually replaced within seconds, but there may be no better
 * node, as when all disks are full.  So after three quarters of the timeout its
 * errors go to the caller, for as long as they keep coming. */
static bool
expects_failover(struct mq_remote *r)
{
	struct mq_remote_outage *const outage = &r->outage;
	const int64_t timeout_us = r->options.timeout_us;
	const int64_t now_us = mq_clock_steady_us();

	if (!r->greeted)
		return true;
	if (outage->last_us == 0 || outage->term != r->candidate.term ||
	    (now_us - outage->last_us) / 2 > timeout_us)
		*outage = (struct mq_remote_outage){ r->candidate.term,
			.first_us = now_us };
	outage->last_us = now_us;
	return now_us - outage->first_us < timeout_us / 4 * 3;
}

static int
handle_packet(struct mq_remote *r, struct mq_packet *packet, struct mq_error *e)
{
	struct mq_codec in = mq_decoder_of(packet->fields);
	struct awaited awaited;

	if (packet->type >= MQ_PING)
		return handle_side_packet(r, packet, e);
	if (packet->type == MQ_END) {
		r->side_packets = 0;
		mq_code_end(&in, &r->end);
		if (mq_remote_verify(r, &in, e) == -1)
			return -1;
		if (r->finder != NULL && r->end.error.status != 0 &&
		    (r->end.error.code == MQ_NOT_PRIMARY ||
			(r->end.node_failed && expects_failover(r))))
			return leave_node(r, e);
		if (r->end.error.status != 0 &&
		    r->end.error.code == MQ_WRITES_LOST)
			r->loss = r->end.error;
	}
	/* The server is ending the session, and says why. */
	if (mq_remote_awaited(r) == 0 && packet->type == MQ_END &&
	    r->end.error.status != 0) {
		*e = r->end.error;
		return mq_remote_fail(r, e);
	}
	if (mq_remote_awaited(r) == 0)
		return mq_remote_reject(r, "it answers what was not asked", e);
	awaited = *awaited_at(r, 0);
	if (packet->type != MQ_END && awaited.discarded)
		return 0;
	if (packet->type != MQ_END)
		return awaited.on_reply != NULL ?
		    awaited.on_reply(awaited.owner, packet, NULL, e) :
		    mq_remote_keep_result(r, packet, e);
	mq_buf_drop(&r->awaited, sizeof(awaited));
	if (r->greeted || r->end.error.status == 0)
		r->unflushed = r->end.unflushed;
	return awaited.on_reply != NULL && !awaited.discarded ?
	    awaited.on_reply(awaited.owner, NULL, &r->end, e) :
	    0;
}

/* The first bytes are not our protocol.  Show them: they probably come from
 * another service, or from a login script that prints something. */
static int
not_a_server(struct mq_remote *r, struct mq_error *e)
{
	struct mq_bytes start = mq_wire_unread(&r->wire);
	struct mq_buf shown = { 0 };

	start.size = (size_t)mq_min(start.size, SHOWN_BYTES);
	mq_buf_add_escaped(&shown, start);
	mq_error_set(e, EX_UNAVAILABLE, 0,
	    "%s: that is no mq server: it says \"%.*s\"", r->options.store,
	    MQ_BYTES_ARG(mq_buf_bytes(&shown)));
	mq_buf_free(&shown);
	return mq_remote_fail(r, e);
}

/* Check the next packet's length and type before reading the rest of it. */
static int
check_packet_header(struct mq_remote *r, struct mq_error *e)
{
	size_t size, limit = MQ_SMALL_PACKET;
	uint8_t type;

	if (!mq_wire_peek(&r->wire, &size, &type))
		return 0;
	if (mq_remote_awaited(r) > 0 && type > MQ_END && type < MQ_PING)
		limit = reply_limit(awaited_at(r, 0)->type);
	if (size > 0 && size <= limit && type >= MQ_END)
		return 0;
	return r->greeted ?
	    mq_remote_reject(r, "a reply has an impossible length or type", e) :
	    not_a_server(r, e);
}

int
mq_remote_poll(struct mq_remote *r, int cancel_fd, int64_t deadline_us,
    struct mq_error *e)
{
	struct mq_packet packet;
	int rc = 1;

	if (check_connection(r, e) == -1)
		return -1;
	while (rc == 1 && check_packet_header(r, e) == 0) {
		if (mq_wire_next_packet(&r->wire, &packet))
			return handle_packet(r, &packet, e) == -1 ? -1 : 1;
		if ((rc = mq_wire_read(&r->wire, cancel_fd, deadline_us, e)) ==
		    -1)
			return mq_remote_fail(r, e);
	}
	return rc == 0 ? 0 : -1;
}

int
mq_remote_poll_all(struct mq_remote *r, struct mq_error *e)
{
	int rc;

	while ((rc = mq_remote_poll(r, -1, 0, e)) == 1)
		continue;
	return rc;
}

/* Each byte of a partly received packet extends the timeout by at most a
 * millisecond, so that a server cannot hold us by sending very slowly. */
int
mq_remote_receive(struct mq_remote *r, struct mq_error *e)
{
	const int64_t first_us = mq_clock_steady_us() + r->wire.patience_us;
	uint64_t traffic = r->wire.traffic;
	int64_t deadline_us = first_us;
	int rc;
	const int64_t late_us = r->fail_fast_us != 0 ? r->fail_fast_us :
						       MQ_NEVER;

	while ((rc = mq_remote_poll(r, -1, mq_sooner(deadline_us, late_us),
		    e)) == 0) {
		if (mq_clock_steady_us() >= late_us)
			return mq_remote_fail_late(r, e);
		if (r->wire.traffic != traffic && r->greeted)
			deadline_us = mq_sooner(mq_clock_steady_us() +
				r->wire.patience_us,
			    first_us +
				(int64_t)mq_wire_unread(&r->wire).size * MQ_MS);
		if (mq_clock_steady_us() >= deadline_us)
			return mq_remote_fail_silent(r, e);
		traffic = r->wire.traffic;
	}
	return rc == -1 ? -1 : 0;
}

static int
drain_to(struct mq_remote *r, size_t left, struct mq_error *e)
{
	while (mq_remote_awaited(r) > left)
		if (mq_remote_receive(r, e) == -1)
			return -1;
	return 0;
}

/* A PERFORM is left pending only as a long poll, which any request ends. */
int
mq_remote_drain(struct mq_remote *r, struct mq_error *e)
{
	static const struct mq_buf nothing;
	const size_t count = mq_remote_awaited(r);

	if (count > 0 && awaited_at(r, count - 1)->type == MQ_PERFORM &&
	    mq_remote_send(r,
		&(struct mq_remote_request){ MQ_FLUSH, .fields = &nothing },
		e) == -1)
		return -1;
	return drain_to(r, 0, e);
}

int
mq_remote_await(struct mq_remote *r, size_t behind, struct mq_error *e)
{
	r->in = mq_decoder_of(mq_bytes_of(NULL));
	if (drain_to(r, behind, e) == -1)
		return -1;
	if (r->end.error.status == 0)
		return (int)r->end.value;
	*e = r->end.error;
	return -1;
}

int
mq_remote_call(struct mq_remote *r, const struct mq_remote_request *request,
    struct mq_error *e)
{
	return mq_remote_send(r, request, e) == -1 ? -1 :
						     mq_remote_await(r, 0, e);
}

void
mq_remote_discard_replies(struct mq_remote *r, const void *owner)
{
	for (size_t i = 0; i < mq_remote_awaited(r); i++)
		if (awaited_at(r, i)->owner == owner)
			awaited_at(r, i)->discarded = true;
}
