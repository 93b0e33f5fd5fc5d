/* Serving consumers: opening them, telling the client where they stand, and
 * committing.  serve_fetch.c and serve_lease.c send their messages. */
#include <errno.h>
#include <stdlib.h>

#include "base/text.h"
#include "broker/consume/consumer.h"
#include "server/native/session_internal.h"

/* What an idle consumer takes, beyond its queue readers. */
#define CONSUMER_BYTES (sizeof(struct mq_consumer) + MQ_KIB)

/* Each term of a filter is tried on every message. */
#define TERMS_MAX 1024

/* The state of a CONSUMER's call. */
struct opening {
	struct mq_consumer_options options;
	struct mq_resumption resumption;
	uint64_t missed; /* given so that bookmarks can carry counts */
};

void
mq_serve_notices(struct mq_session *s, struct mq_handle *handle)
{
	const char *line = NULL;

	if (handle->notices.size == 0)
		return;
	while (!handle->notices.failed &&
	    (line = mq_names_next(&handle->notices, line)) != NULL)
		mq_session_notice(s, line);
	mq_buf_free(&handle->notices);
}

/* Queues are numbered in the order in which they are announced. */
int
mq_serve_place(struct mq_session *s, struct mq_handle *handle,
    struct mq_error *e)
{
	const struct mq_consumer *const c = handle->consumer;
	struct mq_resumption resumption = mq_resumption_of(c);
	struct mq_codec out;

	mq_serve_notices(s, handle);
	if (handle->queues_told == c->unplaced &&
	    handle->told.limit == resumption.limit &&
	    handle->told.missed == resumption.missed &&
	    handle->told.has_peers == resumption.has_peers)
		return 0;
	handle->told = resumption;
	handle->memory = CONSUMER_BYTES + c->readers.capacity;
	out = mq_encoder(&s->reply);
	mq_code_resumption(&out, &resumption);
	for (; handle->queues_told < c->unplaced; handle->queues_told++) {
		const struct mq_queue_reader *const source =
		    mq_consumer_reader(c, handle->queues_told);
		struct mq_resume_position place = mq_resume_position_of(source);

		(void)mq_code_name(&out, source->queue.topic);
		mq_code_place(&out, &place);
	}
	return mq_session_send(s, MQ_PLACE, mq_bytes_of(""), e);
}

/* Check a filter's list of terms.  strings is how many strings make one term: 1
 * for a tag, and 2 for a header. */
static int
check_terms(struct mq_session *s, struct mq_bytes terms, size_t strings,
    struct mq_error *e)
{
	struct mq_decoder d = { .rest = terms };
	size_t count = 0;

	for (; mq_decoder_more(&d); count++)
		(void)mq_decode_string(&d);
	if (d.bad || count % strings != 0)
		return mq_session_reject(s, "a filter is malformed", e);
	if (count / strings > TERMS_MAX)
		return mq_refuse(e, EX_USAGE,
		    "a server filters by at most %d tags, and as many headers",
		    TERMS_MAX);
	return 0;
}

/* The operation checks the rights to the topics and the group. */
static int
check_rights(const struct mq_session *s,
    const struct mq_consumer_options *options, struct mq_error *e)
{
	if (!mq_options_commit(options) || mq_session_need_writable(s, e) == 0)
		return 0;
	mq_error_suffix(e, "; a group needs write access, but for --peek");
	return -1;
}

static int
opened(struct mq_session *s, int rc, struct mq_error *e)
{
	struct opening *const o = s->call.state;
	struct mq_handle *const handle = s->call.handle;
	struct mq_consumer *const c = s->request.op.consume.consumer;

	mq_buf_free(&o->resumption.places);
	mq_serve_notices(s, handle);
	if (rc == -1)
		return -1;
	if (mq_session_check_store(s, &c->store->dir, e) == -1) {
		mq_consumer_close(c);
		return -1;
	}
	handle->consumer = c;
	c->leaves_frames = true;
	c->options.missed = NULL;
	if (c->options.sharing != MQ_BY_QUEUE)
		mq_wait_queue_join(s, handle);
	if (mq_serve_bookmark(s, mq_bookmark_find(o->options.bookmarks, 0),
		e) == -1 ||
	    mq_serve_place(s, handle, e) == -1)
		return -1;
	return mq_unflushed_note(s, &s->request.op.internal.unflushed, 0);
}

int
mq_serve_consumer(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_handle *const handle = mq_handle_decode(s, c, MQ_FREE_HANDLE,
	    e);
	struct opening *o;
	bool resumes;

	if (handle == NULL)
		return -1;
	if ((s->call.state = o = calloc(1, sizeof(*o))) == NULL)
		return mq_fail(e, errno, "start reading");
	o->options.bookmarks = &handle->bookmarks;
	o->options.missed = &o->missed;
	mq_code_consumer(c, &o->options, &handle->topics);
	if ((resumes = mq_code_bool(c, false)))
		mq_code_resumption(c, &o->resumption);
	while (resumes && mq_code_more(c)) {
		struct mq_resume_position place = { 0 };

		mq_code_place(c, &place);
		mq_buf_add(&o->resumption.places, &place, sizeof(place));
	}
	if (mq_session_check(s, c, e) == -1 ||
	    mq_buf_check(&o->resumption.places, e) == -1 ||
	    mq_buf_check(&handle->bookmarks, e) == -1 ||
	    mq_serve_check_globs(o->options.topics, o->options.topic_count,
		e) == -1 ||
	    check_terms(s, o->options.filter.tags, 1, e) == -1 ||
	    check_terms(s, o->options.filter.headers, 2, e) == -1 ||
	    check_rights(s, &o->options, e) == -1 ||
	    mq_session_check_path(s, e) == -1) {
		mq_buf_free(&o->resumption.places);
		return -1;
	}
	s->call.handle = handle;
	s->request.op = (struct mq_op){ MQ_OP_OPEN,
		.consume = { .options = &o->options,
		    .resumption = resumes ? &o->resumption : NULL,
		    .notices = &handle->notices },
		.flush = o->options.flush };
	s->request.bytes = handle->topics.capacity +
	    o->resumption.places.capacity;
	return mq_session_submit(s, opened);
}

int
mq_serve_decode_consumer(struct mq_session *s, struct mq_codec *c,
    bool by_queue, struct mq_error *e)
{
	if ((s->call.handle = mq_handle_decode(s, c, MQ_CONSUMER_HANDLE, e)) ==
	    NULL)
		return -1;
	if ((s->call.handle->consumer->options.sharing == MQ_BY_QUEUE) !=
	    by_queue)
		return mq_session_reject(s,
		    "the consumer shares in another way", e);
	return 0;
}

int64_t
mq_serve_decode_deadline(struct mq_session *s, struct mq_codec *c)
{
	return mq_server_now(s->server) +
	    mq_sooner(mq_code_duration(c, 0), MQ_WAIT_MAX_US);
}

struct mq_op *
mq_serve_consumer_op(struct mq_session *s, enum mq_op_type type)
{
	struct mq_consumer *const c = s->call.handle->consumer;

	s->request.op = (struct mq_op){ type, .consume = { .consumer = c },
		.flush = c->options.flush };
	return &s->request.op;
}

static int
consumer_op_done(struct mq_session *s, int rc, struct mq_error *e)
{
	(void)e;
	mq_serve_notices(s, s->call.handle);
	return mq_unflushed_note(s, &s->request.op.internal.unflushed, rc);
}

/* A fetch operation that does not wait updates the membership, and fails if the
 * member has been fenced. */
int
mq_serve_alive(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	if ((s->call.handle = mq_handle_decode(s, c, MQ_CONSUMER_HANDLE, e)) ==
	    NULL)
		return -1;
	mq_alive(s->call.handle->consumer);
	(void)mq_serve_consumer_op(s, MQ_OP_FETCH);
	return mq_session_submit(s, consumer_op_done);
}

int
mq_serve_done(struct mq_session *s, struct mq_codec *c,
    struct mq_consumer *consumer, struct mq_error *e)
{
	while (mq_code_more(c)) {
		const uint32_t number = mq_code_u32(c, 0);
		const uint64_t offset = mq_code_u64(c, 0);

		if (c->in.bad || consumer->options.sharing != MQ_BY_QUEUE ||
		    number >= consumer->unplaced)
			return mq_session_reject(s, "a commit is malformed", e);
		/* A client cannot commit past what it has been sent. */
		mq_done(consumer, number,
		    mq_min(offset,
			mq_consumer_reader(consumer, number)->fetched));
	}
	return 0;
}

int
mq_serve_commit(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	if (mq_serve_decode_consumer(s, c, true, e) == -1 ||
	    mq_unflushed_check(s, e) == -1 ||
	    mq_serve_done(s, c, s->call.handle->consumer, e) == -1)
		return -1;
	(void)mq_serve_consumer_op(s, MQ_OP_COMMIT);
	return mq_session_submit(s, consumer_op_done);
}
