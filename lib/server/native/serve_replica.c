/* Serving replication, with this store as the source or as the target. */
#include <sys/eventfd.h>

#include <errno.h>
#include <stdlib.h>

#include "broker/replica/replica_status.h"
#include "server/native/session_internal.h"

static int
send_progress(struct mq_session *s, struct mq_replica_progress *holding,
    struct mq_error *e)
{
	struct mq_codec out = mq_encoder(&s->reply);

	mq_code_replica_progress(&out, holding);
	return mq_session_result(s, e);
}

/* Any client may see the store's role and its primary, since a refused write
 * reveals those anyway. */
int
mq_serve_describe(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	enum mq_detail detail = (enum mq_detail)mq_code_up_to(c, 0,
	    MQ_OF_HISTORY);
	struct mq_description description = { 0 };
	int rc = detail == MQ_OF_HISTORY ?
	    mq_session_authorize_admin(s, c, false, e) :
	    mq_session_check(s, c, e);

	if (!mq_session_may(s, MQ_ANY_RIGHT, MQ_OF_STORE, NULL))
		detail = MQ_OF_ROLE;
	if (rc == 0 &&
	    (rc = mq_describe(s->mq, detail, &description, e)) == 0) {
		struct mq_codec out = mq_encoder(&s->reply);

		mq_code_description(&out, &description);
		rc = mq_session_result(s, e);
	}
	mq_description_free(&description);
	return rc;
}

int
mq_serve_promote(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const uint64_t term = mq_code_up_to(c, 0, INT64_MAX);

	return mq_session_authorize_admin(s, c, true, e) == -1 ?
	    -1 :
	    mq_promote(s->mq, term, e);
}

int
mq_serve_forget(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const char *const name = mq_code_name(c, NULL);

	return mq_session_authorize_admin(s, c, true, e) == -1 ?
	    -1 :
	    mq_forget_replica(s->mq, name, e);
}

int
mq_serve_ship(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_replica_source_options options = { .anonymous =
							 s->config->read_only };

	mq_code_replica_source_options(c, &options);
	if (mq_session_authorize_admin(s, c, false, e) == -1)
		return -1;
	if (s->cancel_fd == -1 &&
	    (s->cancel_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) == -1)
		return mq_fail(e, errno, "watch the connection");
	options.cancel_fd = s->cancel_fd;
	if (mq_replica_source_begin(s->mq, &options, e) == -1)
		return -1;
	mq_replica_source_leave_bytes(s->mq);
	return 0;
}

static int
send_chunk(struct mq_session *s, struct mq_replication_chunk *chunk,
    struct mq_error *e)
{
	const struct mq_segment *const segment =
	    mq_replica_source_segment(s->mq);
	struct mq_codec out = mq_encoder(&s->reply);

	mq_code_chunk(&out, chunk);
	if (chunk->bytes.data != NULL)
		return mq_session_send(s, MQ_SHIPMENT, chunk->bytes, e);
	return mq_session_send_file(s, MQ_SHIPMENT, segment->fd,
	    chunk->position - segment->base, chunk->bytes.size, e);
}

/* The state of a PULL's call.  Each task reads one chunk, which the loop's
 * thread then sends. */
struct pull {
	struct mq_replica_progress holding;
	size_t bytes;
	int64_t wait_us;
	bool asked;
	struct mq_replication_chunk chunk;
};

static int
read_chunk(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct pull *const pull = s->call.state;
	const int64_t start_us = mq_clock_steady_us();
	int rc;

	(void)c;
	if (!pull->asked &&
	    mq_replica_source_ask(s->mq, &pull->holding, pull->bytes,
		pull->wait_us, e) == -1)
		return -1;
	rc = mq_replica_source_next(s->mq, &pull->chunk, e);
	if (!pull->asked)
		s->call.waited_us += mq_clock_steady_us() - start_us;
	pull->asked = true;
	return rc;
}

static mq_step_fn chunk_read;

static int
pull_more(struct mq_session *s, int rc, struct mq_error *e)
{
	if (rc == -1)
		return -1;
	if (!mq_connection_has_room(s->connection))
		return mq_session_await_room(s, pull_more, e);
	return mq_blocking_run(s, read_chunk, MQ_LENGTHY_TASK, chunk_read);
}

static int
chunk_read(struct mq_session *s, int rc, struct mq_error *e)
{
	struct pull *const pull = s->call.state;

	if (rc != 1)
		return rc;
	if (send_chunk(s, &pull->chunk, e) == -1)
		return -1;
	return mq_replica_source_has_more(s->mq) ? pull_more(s, 0, e) : 0;
}

/* The first task does not wait for room, because writers are waiting for the
 * acknowledgement that it passes on. */
int
mq_serve_pull(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct pull *const pull = calloc(1, sizeof(*pull));
	eventfd_t count;

	if ((s->call.state = pull) == NULL)
		return mq_fail(e, errno, "send the log");
	mq_code_replica_progress(c, &pull->holding);
	pull->bytes = (size_t)mq_min(mq_code_u64(c, 0), MQ_PULL_BYTES_MAX);
	pull->wait_us = mq_sooner(mq_code_duration(c, 0), MQ_WAIT_MAX_US);
	if (mq_session_check(s, c, e) == -1)
		return -1;
	if (!mq_session_may_wait(s, MQ_NEVER))
		pull->wait_us = 0;
	/* Undo the cancellation of an earlier PULL, if there was one. */
	if (s->cancel_fd != -1)
		(void)eventfd_read(s->cancel_fd, &count);
	return mq_blocking_run(s, read_chunk, MQ_LENGTHY_TASK, chunk_read);
}

int
mq_serve_mirror(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_description source = { 0 };
	struct mq_replica_target_options options = { .source = &source };
	struct mq_replica_progress holding;
	int rc;

	mq_code_replica_target_options(c, &options);
	if ((rc = mq_session_authorize_admin(s, c, true, e)) == 0) {
		mq_code_description(c, &source);
		rc = mq_session_check(s, c, e);
	}
	if (rc == 0)
		rc = mq_replica_target_begin(s->mq, &options, &holding, e);
	mq_description_free(&source);
	s->store_id = s->mq->store.format.store_id;
	return rc == -1 ? -1 : send_progress(s, &holding, e);
}

int
mq_serve_apply(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_replication_chunk chunk = { 0 };

	mq_code_chunk(c, &chunk);
	return mq_session_check(s, c, e) == -1 ?
	    -1 :
	    mq_replica_target_write(s->mq, &chunk, e);
}

int
mq_serve_holding(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const bool flush = mq_code_bool(c, false);
	struct mq_replica_progress holding;

	if (mq_session_check(s, c, e) == -1 ||
	    mq_replica_target_progress(s->mq, flush, &holding, e) == -1)
		return -1;
	return send_progress(s, &holding, e);
}

int
mq_serve_frames(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_frame_reference references[MQ_REFERENCES_MAX] = { 0 };
	size_t count = 0;
	int found;

	while (mq_code_more(c) && count < MQ_COUNT(references))
		mq_code_reference(c, &references[count++]);
	c->in.bad |= mq_code_more(c);
	if (mq_session_check(s, c, e) == -1 ||
	    (found = mq_read_frames(s->mq, references, count, &s->reply, e)) ==
		-1 ||
	    mq_session_result(s, e) == -1)
		return -1;
	return found;
}
