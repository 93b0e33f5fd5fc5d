/* The session's loop: read a request, carry it out, and reply.  Requests are
 * read one at a time, so the stream's flow control slows a client that sends
 * faster. */
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#include <errno.h>
#include <unistd.h>

#include "base/io.h"
#include "log/error_codes.h"
#include "server/native/session_internal.h"
#include "store/replica/election.h"

/* How long a client may leave a reply unread, or pause in the middle of a
 * request. */
#define STALL_US (30 * MQ_SECOND)

/* A request must arrive within this time, plus a millisecond for each byte
 * received. */
#define TRICKLE_US (10 * MQ_SECOND)

#define OUTPUT_BYTES (64 * MQ_KIB)
#define PROGRESS_US (100 * MQ_MS)
#define LINGER_US (200 * MQ_MS)
#define QUOTA_WAIT_MAX_US (60 * MQ_SECOND)

static mq_serve_fn serve_flush;

static const struct session_request {
	const char *name;
	mq_serve_fn *serve;

	/* Whether a quota may delay it.  Requests that finish earlier work,
	 * such as commits, are never delayed. */
	bool metered;
} requests[MQ_REQUEST_KINDS] = {
	[MQ_ALIVE] = { "alive", mq_serve_alive, false },
	[MQ_FLUSH] = { "flush", serve_flush, false },
	[MQ_CLOSE] = { "close", mq_serve_close, false },
	[MQ_PRODUCER] = { "producer", mq_serve_producer, true },
	[MQ_APPEND] = { "append", mq_serve_append, true },
	[MQ_STATUS] = { "status", mq_serve_status, false },
	[MQ_SEAL] = { "seal", mq_serve_seal, false },
	[MQ_STEP] = { "step", mq_serve_step, false },
	[MQ_REPLICATED] = { "replicated", mq_serve_producer, true },
	[MQ_CONSUMER] = { "consumer", mq_serve_consumer, true },
	[MQ_FETCH] = { "fetch", mq_serve_fetch, true },
	[MQ_COMMIT] = { "commit", mq_serve_commit, false },
	[MQ_TAKE] = { "take", mq_serve_take, true },
	[MQ_WAIT] = { "wait", mq_serve_wait, false },
	[MQ_SETTLE] = { "settle", mq_serve_settle, false },
	[MQ_REFER] = { "refer", mq_serve_fetch, true },
	[MQ_QUERY] = { "query", mq_serve_query, true },
	[MQ_MATCHES] = { "matches", mq_serve_matches, true },
	[MQ_LOOKUP] = { "lookup", mq_serve_lookup, true },
	[MQ_FRAMES] = { "frames", mq_serve_frames, true },
	[MQ_TOPICS] = { "topics", mq_serve_topics, true },
	[MQ_SETTINGS_GET] = { "settings", mq_serve_settings, true },
	[MQ_CHANGE] = { "change", mq_serve_change, true },
	[MQ_SURVEY] = { "survey", mq_serve_survey, true },
	[MQ_SPACE] = { "space", mq_serve_space, true },
	[MQ_REQUESTS] = { "requests", mq_serve_requests, true },
	[MQ_SEEK] = { "seek", mq_serve_seek, true },
	[MQ_UNGROUP] = { "ungroup", mq_serve_ungroup, true },
	[MQ_REDRIVE] = { "redrive", mq_serve_redrive, true },
	[MQ_TRANSACTIONS] = { "transactions", mq_serve_transactions, true },
	[MQ_DECIDE] = { "decide", mq_serve_decide, false },
	[MQ_GC] = { "gc", mq_serve_gc, true },
	[MQ_CHECK] = { "check", mq_serve_check, true },
	[MQ_DUMP] = { "dump", mq_serve_dump, true },
	[MQ_INDEX] = { "index", mq_serve_index, true },
	[MQ_DESCRIBE] = { "describe", mq_serve_describe, true },
	[MQ_PROMOTE] = { "promote", mq_serve_promote, true },
	[MQ_FORGET] = { "forget", mq_serve_forget, true },
	[MQ_SHIP] = { "ship", mq_serve_ship, true },
	[MQ_PULL] = { "pull", mq_serve_pull, true },
	[MQ_MIRROR] = { "mirror", mq_serve_mirror, true },
	[MQ_APPLY] = { "apply", mq_serve_apply, true },
	[MQ_HOLDING] = { "holding", mq_serve_holding, false },
};

static int
serve_flush(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	(void)c;
	return mq_flush(s->mq, e);
}

int
mq_session_reject(struct mq_session *s, const char *why, struct mq_error *e)
{
	s->ending = true;
	return mq_refuse(e, EX_DATAERR, "the client breaks the protocol: %s",
	    why);
}

int
mq_session_check(struct mq_session *s, const struct mq_codec *c,
    struct mq_error *e)
{
	return c->in.bad ? mq_session_reject(s, "a request is malformed", e) :
			   0;
}

/* Send s->reply and then rest, which is read from fd unless that is -1.
 * Replies are encoded outside wire.out and added under the lock, so a ping
 * never lands in the middle of a packet. */
static int
send_packet(struct mq_session *s, enum mq_packet_type type,
    struct mq_bytes rest, int fd, uint64_t offset, struct mq_error *e)
{
	int rc = mq_buf_check(&s->reply, e);

	if (rc == -1)
		return -1;
	/* The client computes a frame's message ids from the store id that it
	 * was told, so that id must still be right. */
	if (type == MQ_FRAME &&
	    memcmp(&s->store_id, &s->mq->store.format.store_id,
		sizeof(s->store_id)) != 0)
		return mq_refuse(e, EX_TEMPFAIL,
		    "%s has become the replica of another store; start again",
		    s->service->store);
	(void)pthread_mutex_lock(&s->keepalive.lock);
	mq_wire_put(&s->wire, type, mq_bytes_of(""), s->reply.size + rest.size);
	if (s->wire.out.size + s->reply.size + rest.size < OUTPUT_BYTES &&
	    rest.data != NULL) {
		mq_buf_add_bytes(&s->wire.out, mq_buf_bytes(&s->reply));
		mq_buf_add_bytes(&s->wire.out, rest);
	} else if ((rc = mq_wire_write(&s->wire, mq_buf_bytes(&s->reply), e)) ==
	    0) {
		rc = fd == -1 ?
		    mq_wire_write(&s->wire, rest, e) :
		    mq_wire_write_file(&s->wire, fd, offset, rest.size, e);
	}
	(void)pthread_mutex_unlock(&s->keepalive.lock);
	return rc;
}

int
mq_session_send(struct mq_session *s, enum mq_packet_type type,
    struct mq_bytes rest, struct mq_error *e)
{
	return send_packet(s, type, rest, -1, 0, e);
}

int
mq_session_send_file(struct mq_session *s, enum mq_packet_type type, int fd,
    uint64_t offset, size_t size, struct mq_error *e)
{
	return send_packet(s, type, mq_bytes_at(NULL, size), fd, offset, e);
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

int
mq_session_open_cancel_fd(struct mq_session *s, struct mq_error *e)
{
	struct epoll_event event = { .events = EPOLLIN };
	const int signal_fd = s->service->signal_fd;

	if (s->cancel_fd != -1)
		return 0;
	/* EPERM means that the input is a regular file, which needs no
	 * watching. */
	if ((s->cancel_fd = epoll_create1(EPOLL_CLOEXEC)) != -1 &&
	    ((epoll_ctl(s->cancel_fd, EPOLL_CTL_ADD, s->wire.stream.in,
		  &event) == -1 &&
		 errno != EPERM) ||
		(signal_fd != -1 &&
		    epoll_ctl(s->cancel_fd, EPOLL_CTL_ADD, signal_fd, &event) ==
			-1)))
		mq_close_fd(&s->cancel_fd);
	return s->cancel_fd == -1 ? mq_fail(e, errno, "watch the connection") :
				    0;
}

int
mq_session_flush(struct mq_session *s, struct mq_error *e)
{
	int rc;

	(void)pthread_mutex_lock(&s->keepalive.lock);
	rc = mq_wire_write(&s->wire, mq_bytes_of(""), e);
	(void)pthread_mutex_unlock(&s->keepalive.lock);
	return rc;
}

/* The session for the observer's callbacks, which take no argument.  A process
 * has only one session. */
static struct mq_session *observed;

/* Send a notice or a progress report, and free fields.  The caller may hold the
 * store's lock, so this never waits, and drops the packet if too much output is
 * buffered. */
static void
send_side_packet(enum mq_packet_type type, struct mq_buf *fields)
{
	(void)pthread_mutex_lock(&observed->keepalive.lock);
	if (!fields->failed && observed->wire.out.size < MQ_FETCH_BYTES_MAX)
		mq_wire_put(&observed->wire, type, mq_buf_bytes(fields), 0);
	mq_wire_push(&observed->wire);
	(void)pthread_mutex_unlock(&observed->keepalive.lock);
	mq_buf_free(fields);
}

static void
pass_notice(const char *line)
{
	struct mq_buf fields = { 0 };
	struct mq_codec out = mq_encoder(&fields);

	if (!mq_is_maintenance(observed->request.type) &&
	    ++observed->notices >= MQ_NOTICES_MAX)
		line = "further notices are left out";
	if (observed->notices > MQ_NOTICES_MAX)
		return;
	(void)mq_code_name(&out, line);
	send_side_packet(MQ_NOTICE, &fields);
}

static void
pass_progress(const char *work, uint64_t done, uint64_t total)
{
	const int64_t now_us = mq_clock_steady_us();
	struct mq_buf fields = { 0 };
	struct mq_codec out = mq_encoder(&fields);

	if (done < total ? now_us < observed->progress_us :
			   observed->progress_us == 0)
		return;
	observed->progress_us = done < total ? now_us + PROGRESS_US : 0;
	(void)mq_code_name(&out, work);
	(void)mq_code_u64(&out, done);
	(void)mq_code_u64(&out, total);
	send_side_packet(MQ_PROGRESS, &fields);
}

/* Reread the access file after SIGHUP.  If it is now invalid, the old one stays
 * in force, as it does in the listening process. */
static bool
user_has_changed(const struct mq_session *s)
{
	struct mq_access *access;
	const struct mq_user *user;
	struct mq_error ignored;
	bool changed;

	if (s->user == NULL ||
	    mq_access_load(&access, s->service->access_path, &ignored) == -1)
		return false;
	user = mq_access_find(access, mq_user_name(s->user));
	changed = user == NULL || !mq_user_same(user, s->user);
	mq_access_free(access);
	return changed;
}

static bool
is_told_to_stop(const struct mq_session *s)
{
	struct pollfd signals = { .fd = s->service->signal_fd,
		.events = POLLIN };
	struct signalfd_siginfo signal;

	if (signals.fd == -1 || mq_poll(&signals, 1, 0) != 1)
		return false;
	return read(signals.fd, &signal, sizeof(signal)) != sizeof(signal) ||
	    signal.ssi_signo != SIGHUP || s->mq == NULL || user_has_changed(s);
}

/* The deadline for more input.  A partly received request must keep coming.
 * Between requests, only group members and replication have a limit. */
static int64_t
request_deadline(const struct mq_session *s, int64_t idle_us, int64_t begun_us,
    int64_t heard_us)
{
	const size_t have = mq_wire_unread(&s->wire).size;
	int64_t silence_us;

	if (s->mq == NULL)
		return idle_us + MQ_HELLO_TIMEOUT_US;
	if (have > 0)
		return mq_sooner(heard_us + STALL_US,
		    begun_us + TRICKLE_US + (int64_t)have * MQ_MS);
	silence_us = mq_handles_silence_us(s);
	return silence_us == MQ_NEVER ? MQ_NEVER : idle_us + silence_us;
}

/* Check the next request's length and type before reading the rest of it. */
static int
check_packet_header(struct mq_session *s, struct mq_error *e)
{
	size_t size;
	uint8_t type;

	if (!mq_wire_peek(&s->wire, &size, &type))
		return 0;
	if (s->mq == NULL &&
	    (type != MQ_HELLO || size == 0 || size > MQ_SMALL_PACKET))
		return mq_session_reject(s,
		    "it does not begin with a hello; this is an mq server", e);
	if (size == 0 ||
	    size > (type == MQ_APPEND ? mq_handles_limit(s) : MQ_REQUEST_MAX))
		return mq_session_reject(s,
		    "a request's length is past the limit", e);
	return 0;
}

/* Returns 1 with the next request in s->request, or 0 if the client has gone or
 * a signal ends the session.  Flushes that fall due meanwhile are done here. */
static int
await_request(struct mq_session *s, struct mq_error *e)
{
	const int64_t idle_us = mq_clock_steady_us();
	int64_t begun_us = idle_us, heard_us = idle_us;

	while (check_packet_header(s, e) == 0) {
		const int64_t flush_us = s->mq == NULL ? MQ_NEVER :
							 mq_flush_due(s->mq);
		const bool begun = mq_wire_unread(&s->wire).size > 0;
		int64_t deadline_us, now_us;
		int rc;

		if (mq_wire_next_packet(&s->wire, &s->request))
			return 1;
		deadline_us = request_deadline(s, idle_us, begun_us, heard_us);
		if (mq_session_flush(s, e) == -1)
			return -1;
		if ((rc = mq_wire_read(&s->wire, s->service->signal_fd,
			 mq_sooner(deadline_us, flush_us), e)) == -1)
			return e->code == MQ_CONNECTION_LOST && !begun ? 0 : -1;
		now_us = mq_clock_steady_us();
		if (rc == 1)
			heard_us = now_us;
		if (!begun)
			begun_us = now_us;
		if (rc == 0 && is_told_to_stop(s))
			return 0;
		if (now_us >= deadline_us && (rc == 0 || begun))
			return mq_fail(e, ETIMEDOUT, "wait for the client");
		if (now_us >= flush_us && mq_flush(s->mq, e) == -1)
			return -1;
	}
	return -1;
}

/* Charge the traffic since the last call to the user's quota, and wait until
 * the quota lets the client continue. */
static int
charge_quota(struct mq_session *s, struct mq_error *e)
{
	struct pollfd signals = { .fd = s->service->signal_fd,
		.events = POLLIN };
	const int64_t start_us = mq_clock_steady_us();
	int64_t resume_us;

	if (mq_quota_charge(s->quota,
		s->wire.traffic - s->charged + s->expanded,
		start_us + mq_sooner(s->timeout_us, QUOTA_WAIT_MAX_US),
		&resume_us, e) == -1) {
		/* A refused request is not charged, or a client that retries
		 * could stay over quota for ever. */
		s->charged += s->request.fields.size;
		return -1;
	}
	s->charged = s->wire.traffic;
	s->expanded = 0;
	for (int64_t now_us = start_us; now_us < resume_us;
	     now_us = mq_clock_steady_us()) {
		if (mq_session_flush(s, e) == -1 ||
		    (now_us >= mq_flush_due(s->mq) && mq_flush(s->mq, e) == -1))
			return -1;
		if (mq_poll(&signals, 1,
			mq_sooner(resume_us, mq_flush_due(s->mq))) > 0 &&
		    is_told_to_stop(s)) {
			mq_error_set(e, EX_UNAVAILABLE, MQ_CONNECTION_LOST,
			    "stopped while over quota");
			return -1;
		}
	}
	return 0;
}

/* Charge the last reply too, or a client could avoid the quota by connecting
 * anew for each request. */
static void
close_quota(struct mq_session *s)
{
	const uint64_t served = s->wire.traffic + s->expanded -
	    mq_wire_unread(&s->wire).size;
	struct mq_error ignored;
	int64_t resume_us;

	if (served > s->charged)
		(void)mq_quota_charge(s->quota, served - s->charged, MQ_NEVER,
		    &resume_us, &ignored);
	mq_quota_close(s->quota);
}

/* Is this a failure of the node itself, for which mq-elect may replace it?  If
 * the store could not be opened, we cannot tell whether mq-elect manages it,
 * and assume so.  Maintenance requests never count: they are about this node,
 * and must not be repeated on another. */
static bool
is_node_failure(const struct mq_session *s, const struct mq_error *failure)
{
	struct mq_error ignored; /* an error means that the disk failed */

	if (s->mq == NULL)
		return failure->code > 0 && failure->code != ENOENT;
	if (mq_is_maintenance(s->request.type))
		return false;
	if (mq_election_record_failure(&s->mq->store, failure))
		return true;
	return (failure->code == EBUSY || failure->code == MQ_BAD_LOG ||
		   (failure->status == EX_NOPERM &&
		       !s->mq->store.format.writable)) &&
	    mq_store_leadership(&s->mq->store, &ignored) != MQ_UNELECTED;
}

static int
send_end(struct mq_session *s, int rc, const struct mq_error *failure,
    struct mq_error *e)
{
	struct mq_codec out = mq_encoder(&s->reply);
	struct mq_end end;

	end.value = rc == -1 ? 0 : (uint64_t)rc;
	end.unflushed = (struct mq_frame_marker){ 0 };
	end.error.status = 0;
	if (rc == -1)
		end.error = *failure;
	end.node_failed = rc == -1 && is_node_failure(s, failure);
	/* Tell the client what is still unflushed.  A replica target need not,
	 * because its source sends any lost data again. */
	if (s->mq != NULL && mq_flush_due(s->mq) != MQ_NEVER &&
	    s->request.type < MQ_MIRROR)
		end.unflushed = mq_broker_pending_flush(s->mq);
	mq_code_end(&out, &end);
	s->notices = 0;
	s->request.type = 0;
	return mq_session_send(s, MQ_END, mq_bytes_of(""), e);
}

/* Carry out s->request and send its END.  Returns -1 only if the session cannot
 * continue. */
static int
serve_request(struct mq_session *s, struct mq_error *e)
{
	const uint8_t type = s->request.type;
	const struct session_request *const request =
	    &requests[type < MQ_COUNT(requests) ? type : 0];
	struct mq_codec in = mq_decoder_of(s->request.fields);
	const int64_t start_us = mq_clock_steady_us();
	int rc = 0;

	if (request->serve == NULL) {
		mq_error_set(e, EX_CONFIG, 0,
		    "the server does not know request %u; upgrade it", type);
		return send_end(s, -1, e, e);
	}
	s->waited_us = 0;
	mq_keepalive_set_busy(s, true);
	if (s->quota != NULL && request->metered)
		rc = charge_quota(s, e);
	if (rc == 0)
		rc = request->serve(s, &in, e);
	mq_keepalive_set_busy(s, false);
	mq_request_counters_add(&s->traffic, type, request->name,
	    mq_clock_steady_us() - start_us - s->waited_us, rc == -1);
	if (rc == -1 && (s->ending || e->code == MQ_CONNECTION_LOST))
		return -1;
	return send_end(s, rc, e, e);
}

static int
receive_hello(struct mq_session *s, const struct mq_claim *claim,
    struct mq_error *e)
{
	static const struct mq_observer observer = { pass_notice,
		pass_progress };
	int hello_fd = s->service->hello_fd;
	struct mq_codec in;
	int rc = await_request(s, e);

	if (rc != 1)
		return rc;
	in = mq_decoder_of(s->request.fields);
	if ((rc = mq_serve_hello(s, &in, claim, &observer, e)) == -1) {
		s->ending = true;
		return -1;
	}
	mq_close_fd(&hello_fd);
	return send_end(s, rc, e, e) == -1 ? -1 : 1;
}

int
mq_session_run(const struct mq_service *service, const struct mq_stream *stream,
    const struct mq_claim *claim, struct mq_error *e)
{
	struct mq_session s = { service,
		.wire = { *stream, .patience_us = STALL_US },
		.keepalive = { PTHREAD_MUTEX_INITIALIZER,
		    PTHREAD_COND_INITIALIZER, .busy_us = MQ_NEVER },
		.cancel_fd = -1 };
	struct mq_error later;
	bool misdirected;
	int rc;

	observed = &s;
	s.sends_files = mq_wire_takes_files(&s.wire);
	rc = receive_hello(&s, claim, e);
	/* A client that was only looking for the primary is not worth
	 * logging. */
	misdirected = rc == -1 && e->code == MQ_NOT_PRIMARY;
	while (rc == 1 && (rc = await_request(&s, e)) == 1)
		rc = serve_request(&s, e) == -1 ? -1 : 1;
	mq_keepalive_stop(&s.keepalive);
	mq_handles_free(&s);
	close_quota(&s);
	s.wire.patience_us = LINGER_US;
	if (s.ending && send_end(&s, -1, e, &later) == 0 &&
	    mq_session_flush(&s, &later) == 0)
		mq_linger(s.wire.stream.in, s.wire.stream.out, LINGER_US);
	mq_request_counters_close(&s.traffic);
	if (mq_close(s.mq, rc == -1 ? &later : e) == -1)
		rc = -1;
	mq_close_fd(&s.cancel_fd);
	mq_unpack_free(&s.unpacker);
	mq_buf_free(&s.reply);
	mq_wire_free(&s.wire);
	observed = NULL;
	return misdirected ? 0 : rc;
}

void
mq_session_refuse(const struct mq_stream *stream, const struct mq_error *why)
{
	struct mq_wire wire = { .stream = *stream };
	struct mq_end end = { .error = *why };
	struct mq_buf fields = { 0 };
	struct mq_codec out = mq_encoder(&fields);
	struct mq_error ignored;

	mq_code_end(&out, &end);
	mq_wire_put(&wire, MQ_END, mq_buf_bytes(&fields), 0);
	mq_wire_push(&wire);
	/* Or close resets; see mq_linger. */
	(void)mq_wire_read(&wire, -1, 0, &ignored);
	mq_buf_free(&fields);
	mq_wire_free(&wire);
}
