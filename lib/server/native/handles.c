/* A session's producers, consumers and queries, by the client's numbers. */
#include "broker/consume/consumer.h"
#include "broker/produce/producer.h"
#include "server/native/session_internal.h"

/* A group member that is silent for longer is disconnected, so that others can
 * have its queues.  The limit also applies to a client that is replicating. */
#define SILENCE_US (30 * MQ_SECOND)

/* The limit on the handles' memory; see mq_handles_need_room. */
#define MEMORY_MAX (64 * MQ_MIB)

static size_t
handle_count(const struct mq_session *s)
{
	return MQ_BUF_COUNT(&s->handles, struct mq_handle);
}

static struct mq_handle *
handle_at(const struct mq_session *s, size_t number)
{
	return &MQ_BUF_ITEMS(&s->handles, struct mq_handle)[number];
}

static enum mq_handle_kind
kind_of(const struct mq_handle *handle)
{
	if (handle->producer != NULL)
		return MQ_PRODUCER_HANDLE;
	if (handle->consumer != NULL)
		return MQ_CONSUMER_HANDLE;
	return handle->query != NULL ? MQ_QUERY_HANDLE : MQ_FREE_HANDLE;
}

static struct mq_handle *
find_handle(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	static const struct mq_handle blank;
	const size_t number = (size_t)mq_code_up_to(c, 0, MQ_HANDLES_MAX - 1);

	while (handle_count(s) <= number && !s->handles.failed)
		mq_buf_add(&s->handles, &blank, sizeof(blank));
	if (mq_session_check(s, c, e) == -1 ||
	    mq_buf_check(&s->handles, e) == -1)
		return NULL;
	return handle_at(s, number);
}

/* Copy the rest of the request into the handle.  The total of these copies is
 * limited. */
static int
keep_request(struct mq_session *s, struct mq_handle *handle, struct mq_codec *c,
    struct mq_error *e)
{
	size_t kept = c->in.rest.size;

	mq_buf_free(&handle->request);
	mq_buf_free(&handle->topics);
	mq_buf_free(&handle->bookmarks);
	for (size_t i = 0; i < handle_count(s); i++)
		kept += handle_at(s, i)->request.size;
	if (kept > MQ_REQUEST_MAX)
		return mq_session_reject(s,
		    "its open handles are too large in all", e);
	mq_buf_add_bytes(&handle->request, c->in.rest);
	*c = mq_decoder_of(mq_buf_bytes(&handle->request));
	return mq_buf_check(&handle->request, e);
}

/* The wrong kind is an ordinary error, not a protocol violation: a client that
 * pipelines may use a handle before it learns that opening it failed. */
struct mq_handle *
mq_handle_decode(struct mq_session *s, struct mq_codec *c,
    enum mq_handle_kind kind, struct mq_error *e)
{
	struct mq_handle *const handle = find_handle(s, c, e);

	if (handle == NULL)
		return NULL;
	if (kind_of(handle) != kind) {
		mq_error_set(e, EX_USAGE, 0, "handle %td is %s",
		    handle - handle_at(s, 0),
		    kind == MQ_FREE_HANDLE ? "in use" : "not open for that");
		return NULL;
	}
	return kind == MQ_FREE_HANDLE && keep_request(s, handle, c, e) == -1 ?
	    NULL :
	    handle;
}

static void
close_handle(struct mq_handle *handle)
{
	mq_producer_close(handle->producer);
	mq_consumer_close(handle->consumer);
	mq_query_close(handle->query);
	mq_buf_free(&handle->request);
	mq_buf_free(&handle->topics);
	mq_buf_free(&handle->bookmarks);
	*handle = (struct mq_handle){ 0 };
}

int
mq_serve_close(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_handle *const handle = find_handle(s, c, e);
	const bool forget = mq_code_bool(c, false);

	if (handle == NULL || mq_session_check(s, c, e) == -1)
		return -1;
	if (forget && handle->producer != NULL)
		mq_idempotent_forget(handle->producer);
	close_handle(handle);
	return 0;
}

int
mq_serve_alive(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const struct mq_handle *const handle = mq_handle_decode(s, c,
	    MQ_CONSUMER_HANDLE, e);

	if (handle == NULL)
		return -1;
	mq_alive(handle->consumer);
	if (mq_store_refresh(&s->mq->store, e) == -1)
		return -1;
	return mq_member_update(handle->consumer, e);
}

void
mq_handles_free(struct mq_session *s)
{
	for (size_t i = 0; i < handle_count(s); i++)
		close_handle(handle_at(s, i));
	mq_buf_free(&s->handles);
}

/* The largest of the other handles is not counted, so that one consumer and one
 * producer can always pass on a message of any size. */
int
mq_handles_need_room(const struct mq_session *s, const struct mq_handle *handle,
    struct mq_error *e)
{
	uint64_t sum = 0, largest = 0;

	for (size_t i = 0; i < handle_count(s); i++) {
		if (handle_at(s, i) == handle)
			continue;
		sum += handle_at(s, i)->memory;
		largest = mq_max(largest, handle_at(s, i)->memory);
	}
	if (sum - largest > MEMORY_MAX)
		return mq_refuse(e, EX_TEMPFAIL,
		    "the connection's other handles hold too much memory; close some");
	return 0;
}

size_t
mq_handles_limit(const struct mq_session *s)
{
	size_t limit = MQ_REQUEST_MAX;

	for (size_t i = 0; i < handle_count(s); i++)
		if (handle_at(s, i)->producer != NULL)
			limit = (size_t)mq_max(limit,
			    handle_at(s, i)->producer->status.max_message +
				MQ_APPEND_EXTRA);
	return limit;
}

int64_t
mq_handles_silence_us(const struct mq_session *s)
{
	int64_t silence_us = s->mq->replica_source != NULL ||
		s->mq->replica_target != NULL ?
	    SILENCE_US :
	    MQ_NEVER;

	for (size_t i = 0; i < handle_count(s); i++) {
		const struct mq_consumer *const c = handle_at(s, i)->consumer;

		if (c != NULL && mq_consumer_commits(c))
			silence_us = mq_sooner(silence_us,
			    (int64_t)mq_max(SILENCE_US,
				mq_max((uint64_t)c->options.stuck_us,
				    (uint64_t)c->options.lease_us)));
	}
	return silence_us;
}
