/* Starting and ending a session's calls, and sending the packets of their
 * replies. */
#include <errno.h>
#include <stdlib.h>

#include "log/error_codes.h"
#include "server/native/session_internal.h"
#include "store/replica/election.h"

#define QUOTA_WAIT_MAX_US (60 * MQ_SECOND)

/* The room that a request needs in order to open a handle. */
#define HANDLE_BYTES (4 * MQ_KIB)

/* A type that no request has. */
#define UNKNOWN_TYPE UINT8_MAX

enum {
	/* It runs in a task of one of the kinds of enum mq_task_kind. */
	SHORT = 1 + MQ_SHORT_TASK,
	WRITES = 1 + MQ_WRITING_TASK,
	LENGTHY = 1 + MQ_LENGTHY_TASK,
	TASK_MASK = 3,

	/* A quota may delay it.  Requests that finish earlier work, such as
	 * commits, are never delayed. */
	METERED = 4,
	GROWS = 8, /* it may leave the session holding more memory */
	BULKY = 16 /* its reply may be large, so it waits for room */
};

static const struct request_kind {
	const char *name;
	mq_serve_fn *serve;
	unsigned int traits;
} kinds[MQ_REQUEST_KINDS] = {
	[MQ_ALIVE] = { "alive", mq_serve_alive, 0 },
	[MQ_FLUSH] = { "flush", mq_serve_flush, 0 },
	[MQ_CLOSE] = { "close", mq_serve_close, 0 },
	[MQ_PRODUCER] = { "producer", mq_serve_producer,
	    WRITES | METERED | GROWS },
	[MQ_APPEND] = { "append", mq_serve_append, METERED },
	[MQ_STATUS] = { "status", mq_serve_status, WRITES },
	[MQ_SEAL] = { "seal", mq_serve_seal, WRITES },
	[MQ_STEP] = { "step", mq_serve_step, 0 },
	[MQ_REPLICATED] = { "replicated", mq_serve_producer,
	    WRITES | METERED | GROWS },
	[MQ_PERFORM] = { "perform", mq_serve_perform, 0 },
	[MQ_CONSUMER] = { "consumer", mq_serve_consumer, METERED | GROWS },
	[MQ_FETCH] = { "fetch", mq_serve_fetch, METERED },
	[MQ_COMMIT] = { "commit", mq_serve_commit, 0 },
	[MQ_TAKE] = { "take", mq_serve_take, METERED | BULKY },
	[MQ_WAIT] = { "wait", mq_serve_wait, 0 },
	[MQ_SETTLE] = { "settle", mq_serve_settle, 0 },
	[MQ_REFER] = { "refer", mq_serve_fetch, METERED },
	[MQ_QUERY] = { "query", mq_serve_query, SHORT | METERED | GROWS },
	[MQ_MATCHES] = { "matches", mq_serve_matches,
	    SHORT | METERED | GROWS | BULKY },
	[MQ_LOOKUP] = { "lookup", mq_serve_lookup,
	    SHORT | METERED | GROWS | BULKY },
	[MQ_FRAMES] = { "frames", mq_serve_frames, SHORT | METERED | BULKY },
	[MQ_TOPICS] = { "topics", mq_serve_topics, SHORT | METERED | BULKY },
	[MQ_SETTINGS_GET] = { "settings", mq_serve_settings, SHORT | METERED },
	[MQ_CHANGE] = { "change", mq_serve_change, WRITES | METERED },
	[MQ_SURVEY] = { "survey", mq_serve_survey, SHORT | METERED | BULKY },
	[MQ_SPACE] = { "space", mq_serve_space, SHORT | METERED },
	[MQ_REQUESTS] = { "requests", mq_serve_requests, SHORT | METERED },
	[MQ_SEEK] = { "seek", mq_serve_seek, WRITES | METERED },
	[MQ_UNGROUP] = { "ungroup", mq_serve_ungroup, WRITES | METERED },
	[MQ_REDRIVE] = { "redrive", mq_serve_redrive, LENGTHY | METERED },
	[MQ_TRANSACTIONS] = { "transactions", mq_serve_transactions,
	    SHORT | METERED | BULKY },
	[MQ_DECIDE] = { "decide", mq_serve_decide, 0 },
	[MQ_GC] = { "gc", mq_serve_gc, LENGTHY | METERED },
	[MQ_CHECK] = { "check", mq_serve_check, LENGTHY | METERED },
	[MQ_DUMP] = { "dump", mq_serve_dump, LENGTHY | METERED },
	[MQ_INDEX] = { "index", mq_serve_index, LENGTHY | METERED },
	[MQ_REDRIVE_TO] = { "redrive-to", mq_serve_redrive_to,
	    LENGTHY | METERED },
	[MQ_DESCRIBE] = { "describe", mq_serve_describe, SHORT | METERED },
	[MQ_PROMOTE] = { "promote", mq_serve_promote, LENGTHY | METERED },
	[MQ_FORGET] = { "forget", mq_serve_forget, SHORT | METERED },
	[MQ_SHIP] = { "ship", mq_serve_ship, SHORT | METERED | GROWS },
	[MQ_PULL] = { "pull", mq_serve_pull, METERED },
	[MQ_MIRROR] = { "mirror", mq_serve_mirror, LENGTHY | METERED | GROWS },
	[MQ_APPLY] = { "apply", mq_serve_apply, SHORT | METERED },
	[MQ_HOLDING] = { "holding", mq_serve_holding, SHORT },
};

static const struct request_kind *
kind_of(const struct mq_session *s)
{
	return &kinds[s->call.type < MQ_COUNT(kinds) ? s->call.type : 0];
}

int
mq_session_reject(struct mq_session *s, const char *why, struct mq_error *e)
{
	s->ending = true;
	return mq_packet_reject(why, e);
}

int
mq_session_check(struct mq_session *s, const struct mq_codec *c,
    struct mq_error *e)
{
	return c->in.bad ? mq_session_reject(s, "a request is malformed", e) :
			   0;
}

/* Sending. */

static struct mq_buf *
output_of(struct mq_session *s)
{
	return s->call.awaited == MQ_AWAITS_TASK ?
	    &s->blocking.output :
	    mq_connection_output(s->connection);
}

static int
send_packet(struct mq_session *s, enum mq_packet_type type,
    struct mq_bytes rest, size_t more, struct mq_error *e)
{
	struct mq_packet_writer packet;

	if (mq_buf_check(&s->reply, e) == -1)
		return -1;
	packet = mq_packet_begin(output_of(s), type);
	mq_buf_add_bytes(packet.out.out, mq_buf_bytes(&s->reply));
	mq_buf_add_bytes(packet.out.out, rest);
	mq_packet_finish(&packet, more);
	return 0;
}

int
mq_session_send(struct mq_session *s, enum mq_packet_type type,
    struct mq_bytes rest, struct mq_error *e)
{
	return send_packet(s, type, rest, 0, e);
}

int
mq_session_send_file(struct mq_session *s, enum mq_packet_type type, int fd,
    uint64_t offset, size_t size, struct mq_error *e)
{
	if (send_packet(s, type, mq_bytes_of(""), size, e) == -1)
		return -1;
	mq_connection_send_file(s->connection, fd, offset, size);
	return 0;
}

int
mq_session_result(struct mq_session *s, struct mq_error *e)
{
	return mq_session_send(s, MQ_RESULT, mq_bytes_of(""), e);
}

int
mq_session_result_anyway(struct mq_session *s, int rc, struct mq_error *e)
{
	struct mq_error later;

	return mq_session_result(s, rc == -1 ? &later : e) == -1 ? -1 : rc;
}

void
mq_session_notice(struct mq_session *s, const char *line)
{
	struct mq_packet_writer packet;

	if (!mq_is_maintenance(s->call.type) &&
	    ++s->call.notices >= MQ_NOTICES_MAX)
		line = "further notices are left out";
	if (s->call.notices > MQ_NOTICES_MAX)
		return;
	packet = mq_packet_begin(output_of(s), MQ_NOTICE);
	(void)mq_code_name(&packet.out, line);
	mq_packet_finish(&packet, 0);
}

/* Starting. */

static int
start(struct mq_session *s, int rc, struct mq_error *e)
{
	const struct request_kind *const kind = kind_of(s);

	if (rc == -1)
		return -1;
	if ((kind->traits & BULKY) && !mq_connection_has_room(s->connection))
		return mq_session_await_room(s, start, e);
	if ((kind->traits & GROWS) &&
	    (rc = mq_handles_await_memory(s,
		 HANDLE_BYTES + s->call.fields.in.rest.size, start, e)) != 0)
		return rc;
	if (kind->traits & TASK_MASK)
		return mq_blocking_run(s, kind->serve,
		    (enum mq_task_kind)((kind->traits & TASK_MASK) - 1), NULL);
	return kind->serve(s, &s->call.fields, e);
}

static uint64_t
traffic_of(const struct mq_session *s)
{
	return s->received + mq_connection_counts(s->connection).added;
}

int
mq_session_await_quota(struct mq_session *s, mq_step_fn *next,
    struct mq_error *e)
{
	struct mq_quota *const quota = mq_connection_quota(s->connection);
	const int64_t now_us = s->call.start_us;
	int64_t resume_us;

	if (quota == NULL)
		return 0;
	if (mq_quota_charge(quota, traffic_of(s) - s->charged,
		now_us + mq_sooner(s->timeout_us, QUOTA_WAIT_MAX_US),
		&resume_us, e) == -1) {
		/* A refused request is not charged, or a client that retries
		 * could stay over quota for ever. */
		s->charged += s->call.fields.in.rest.size;
		return -1;
	}
	s->charged = traffic_of(s);
	return resume_us > mq_clock_steady_us() ?
	    mq_session_sleep(s, resume_us, next, e) :
	    0;
}

/* Without this, a client could avoid the quota by connecting anew for each
 * request. */
void
mq_session_charge_rest(struct mq_session *s)
{
	struct mq_quota *const quota = mq_connection_quota(s->connection);
	struct mq_error ignored; /* there is no deadline to miss */
	int64_t resume_us;

	if (quota != NULL && traffic_of(s) > s->charged)
		(void)mq_quota_charge(quota, traffic_of(s) - s->charged,
		    MQ_NEVER, &resume_us, &ignored);
}

int
mq_call_begin(struct mq_session *s, const struct mq_packet *packet,
    struct mq_error *e)
{
	struct mq_bytes fields = packet->fields;
	int rc = 0;

	s->received += MQ_PACKET_HEAD + fields.size;
	s->call = (struct mq_call){ packet->type != 0 ? packet->type :
							UNKNOWN_TYPE,
		.start_us = mq_server_now(s->server) };
	if (!s->greeted) {
		struct mq_codec in = mq_decoder_of(fields);

		return mq_serve_hello(s, &in, e);
	}
	if (kind_of(s)->serve == NULL)
		return mq_refuse(e, EX_CONFIG,
		    "the server does not know request %u; upgrade it",
		    packet->type);
	if (fields.size <= sizeof(s->small_fields))
		fields.data = memcpy(s->small_fields, fields.data, fields.size);
	else
		s->call.input = mq_connection_keep_input(s->connection);
	s->call.fields = mq_decoder_of(fields);
	if (kind_of(s)->traits & METERED)
		rc = mq_session_await_quota(s, start, e);
	return rc == MQ_PENDING ? rc : start(s, rc, e);
}

/* Ending. */

/* Is this a failure of the node itself, for which mq-elect may replace it?  If
 * the store could not be opened, we cannot tell whether mq-elect manages it,
 * and assume so.  Maintenance requests never count: they are about this node,
 * and must not be repeated on another. */
static bool
is_node_failure(const struct mq_session *s, const struct mq_error *failure)
{
	struct mq_error ignored; /* an error means that the disk failed */
	const struct mq_store *store;

	if (s->store == NULL)
		return failure->code > 0 && failure->code != ENOENT;
	if (mq_is_maintenance(s->call.type))
		return false;
	if (failure->code == MQ_WRITES_LOST && s->loss != NULL)
		failure = s->loss;
	store = &s->store->mq->store;
	if (mq_election_record_failure(store, failure))
		return true;
	return (failure->code == EBUSY || failure->code == MQ_BAD_LOG ||
		   (failure->status == EX_NOPERM && !store->format.writable)) &&
	    mq_store_leadership(store, &ignored) != MQ_UNELECTED;
}

static void
send_end(struct mq_session *s, int rc, const struct mq_error *failure)
{
	struct mq_end end;

	end.value = rc == -1 ? 0 : (uint64_t)rc;
	end.unflushed = s->unflushed;
	end.error.status = 0;
	if (rc == -1)
		end.error = *failure;
	end.node_failed = rc == -1 && is_node_failure(s, failure);
	mq_packet_send_end(s->connection, &end);
}

static void
end_session(struct mq_session *s, const struct mq_error *why)
{
	s->reported = true;
	/* A client that was only looking for the primary is not worth
	 * logging. */
	if (why->code == MQ_NOT_PRIMARY || why->code == MQ_CONNECTION_LOST)
		mq_connection_end(s->connection);
	else
		mq_connection_fail(s->connection, why);
}

void
mq_call_end(struct mq_session *s, int rc, struct mq_error *e)
{
	struct mq_call *const call = &s->call;
	const bool lost = rc == -1 && e->code == MQ_CONNECTION_LOST;

	s->idle_us = mq_clock_steady_us();
	if (s->greeted && kind_of(s)->serve != NULL)
		mq_request_counters_add(&s->store->counters, call->type,
		    kind_of(s)->name,
		    s->idle_us - call->start_us - call->waited_us, rc == -1);
	if (!lost)
		send_end(s, rc, e);
	if (rc == -1 && (lost || s->ending || !s->greeted))
		end_session(s, e);
	if (call->type == MQ_DUMP)
		mq_connection_allow_stall(s->connection, false);
	mq_shared_release(call->input);
	free(call->state);
	call->state = NULL;
	call->type = 0;
	call->memory = 0;
	call->polling_us = 0;
	s->silence_us = mq_handles_silence_us(s);
	mq_handles_count_memory(s);
}
