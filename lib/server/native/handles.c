/* A session's producers, consumers and queries, by the client's numbers, and
 * the memory that they hold. */
#include <errno.h>
#include <stdlib.h>

#include "broker/consume/consumer.h"
#include "broker/produce/producer.h"
#include "server/native/session_internal.h"

/* A group member that is silent for longer is disconnected, so that others can
 * have its queues.  The limit also applies to a client that is replicating. */
#define SILENCE_US (30 * MQ_SECOND)

/* Estimates of what the session's handle on the store takes, without and with
 * replication. */
#define STORE_BYTES (32 * MQ_KIB)
#define REPLICATION_BYTES (4 * MQ_MIB)

/* Buffers of up to this size in all are not worth freeing. */
#define SMALL_BUFFERS (2 * MQ_KIB)

/* Buffers beyond this size in all are freed as soon as the call ends. */
#define KEPT_BUFFERS (16 * MQ_MIB)

/* How long a request waits for memory, and how often it looks. */
#define MEMORY_WAIT_US (10 * MQ_SECOND)
#define MEMORY_RETRY_US (20 * MQ_MS)

static size_t
handle_count(const struct mq_session *s)
{
	return MQ_BUF_COUNT(&s->handles, struct mq_handle *);
}

/* A consumer keeps pointers into its handle, so handles never move. */
static struct mq_handle *
handle_at(const struct mq_session *s, size_t number)
{
	return MQ_BUF_ITEMS(&s->handles, struct mq_handle *)[number];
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
find_handle(struct mq_session *s, struct mq_codec *c, size_t *number,
    struct mq_error *e)
{
	*number = (size_t)mq_code_up_to(c, 0, MQ_HANDLES_MAX - 1);
	if (mq_session_check(s, c, e) == -1)
		return NULL;
	while (handle_count(s) <= *number) {
		struct mq_handle **const slot = (void *)mq_buf_room(&s->handles,
		    sizeof(struct mq_handle *));

		if (slot == NULL ||
		    (*slot = calloc(1, sizeof(**slot))) == NULL) {
			(void)mq_fail(e, ENOMEM, "open a handle");
			return NULL;
		}
		s->handles.size += sizeof(struct mq_handle *);
	}
	return handle_at(s, *number);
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
	size_t number;
	struct mq_handle *const handle = find_handle(s, c, &number, e);

	if (handle == NULL)
		return NULL;
	if (kind_of(handle) != kind) {
		mq_error_set(e, EX_USAGE, 0, "handle %zu is %s", number,
		    kind == MQ_FREE_HANDLE ? "in use" : "not open for that");
		return NULL;
	}
	return kind == MQ_FREE_HANDLE && keep_request(s, handle, c, e) == -1 ?
	    NULL :
	    handle;
}

static void
close_handle(struct mq_session *s, struct mq_handle *handle)
{
	mq_wait_queue_leave(s, handle);
	mq_producer_close(handle->producer);
	mq_consumer_close(handle->consumer);
	mq_query_close(handle->query);
	mq_buf_free(&handle->request);
	mq_buf_free(&handle->topics);
	mq_buf_free(&handle->bookmarks);
	mq_buf_free(&handle->notices);
	*handle = (struct mq_handle){ 0 };
}

static int
close_query(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	(void)c;
	(void)e;
	close_handle(s, s->call.handle);
	return 0;
}

/* If the count could not be removed, mq-gc does that later. */
static int
producer_forgotten(struct mq_session *s, int rc, struct mq_error *e)
{
	(void)rc;
	(void)e;
	close_handle(s, s->call.handle);
	return 0;
}

int
mq_serve_close(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	size_t number;
	struct mq_handle *const handle = find_handle(s, c, &number, e);
	const bool forget = mq_code_bool(c, false);

	if (handle == NULL || mq_session_check(s, c, e) == -1)
		return -1;
	s->call.handle = handle;
	if (forget && handle->producer != NULL)
		return mq_blocking_run(s, mq_serve_forget_producer,
		    MQ_WRITING_TASK, producer_forgotten);
	if (handle->query != NULL)
		return mq_blocking_run(s, close_query, MQ_SHORT_TASK, NULL);
	close_handle(s, handle);
	return 0;
}

void
mq_handles_free(struct mq_session *s)
{
	for (size_t i = 0; i < handle_count(s); i++) {
		close_handle(s, handle_at(s, i));
		free(handle_at(s, i));
	}
	mq_buf_free(&s->handles);
}

bool
mq_handles_have_query(const struct mq_session *s)
{
	for (size_t i = 0; i < handle_count(s); i++)
		if (handle_at(s, i)->query != NULL)
			return true;
	return false;
}

/* The bytes that mq_handles_trim would free. */
static size_t
buffer_bytes(const struct mq_session *s)
{
	size_t bytes = s->reply.capacity + s->items.capacity +
	    s->unpacker.plain.capacity + s->blocking.output.capacity;

	for (size_t i = 0; i < handle_count(s); i++)
		if (handle_at(s, i)->producer != NULL)
			bytes +=
			    mq_producer_buffer_bytes(handle_at(s, i)->producer);
	return bytes;
}

/* The bytes that the session needs for its open handles and its call. */
static size_t
needed_bytes(const struct mq_session *s)
{
	size_t bytes = s->call.memory +
	    (s->blocking.is_open ? STORE_BYTES : 0) +
	    (s->blocking.replicates ? REPLICATION_BYTES : 0);

	for (size_t i = 0; i < handle_count(s); i++) {
		const struct mq_handle *const handle = handle_at(s, i);

		bytes += sizeof(*handle) + handle->request.capacity +
		    handle->topics.capacity + handle->memory;
		if (handle->producer != NULL)
			bytes += sizeof(*handle->producer) +
			    mq_spool_memory(&handle->producer->spool);
	}
	return bytes;
}

void
mq_handles_trim(struct mq_session *s)
{
	mq_buf_free(&s->reply);
	mq_buf_free(&s->items);
	mq_buf_free(&s->blocking.output);
	mq_unpack_free(&s->unpacker);
	for (size_t i = 0; i < handle_count(s); i++)
		if (handle_at(s, i)->producer != NULL)
			mq_producer_free_buffers(handle_at(s, i)->producer);
	s->has_buffers = false;
	mq_connection_hold(s->connection, needed_bytes(s));
}

void
mq_handles_count_memory(struct mq_session *s)
{
	const size_t buffers = buffer_bytes(s);
	struct mq_error ignored; /* the buffers are freed instead */

	s->has_buffers = buffers > SMALL_BUFFERS;
	if (buffers > KEPT_BUFFERS ||
	    mq_connection_try_hold(s->connection, needed_bytes(s) + buffers,
		&ignored) == -1)
		mq_handles_trim(s);
}

/* A refusal makes the core close the clients that hold memory and make no
 * progress, so it is worth trying again.  The amount is capped so that it can
 * fit beside the request itself. */
int
mq_handles_await_memory(struct mq_session *s, size_t more, mq_step_fn *again,
    struct mq_error *e)
{
	const int64_t now_us = mq_server_now(s->server);

	more = (size_t)mq_min(more, s->config->options.max_memory / 4);
	s->call.memory = 0;
	if (mq_connection_try_hold(s->connection,
		needed_bytes(s) + buffer_bytes(s) + more, e) == 0) {
		s->call.memory = more;
		return 0;
	}
	if (now_us >= s->call.start_us + s->call.waited_us +
		mq_sooner(s->timeout_us, MEMORY_WAIT_US))
		return -1;
	mq_handles_trim(s);
	return mq_session_sleep(s, now_us + MEMORY_RETRY_US, again, e);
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
	int64_t silence_us = s->blocking.replicates ? SILENCE_US : MQ_NEVER;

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
