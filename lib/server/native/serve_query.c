/* Serving queries.  The broker leaves out the messages that the client may not
 * read. */
#include "base/text.h"
#include "server/native/session_internal.h"

#define MATCHES_BYTES (256 * MQ_KIB)

/* What a query holds, beyond the frame of the largest message that it found. */
#define QUERY_BYTES (64 * MQ_KIB)

int
mq_serve_query(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_handle *const handle = mq_handle_decode(s, c, MQ_FREE_HANDLE,
	    e);
	struct mq_query_options options = { 0 };

	if (handle == NULL)
		return -1;
	mq_code_query(c, &options);
	if (mq_session_check(s, c, e) == -1 ||
	    mq_serve_check_globs(&options.topic, options.topic != NULL, e) ==
		-1 ||
	    (options.topic != NULL && !mq_is_glob(options.topic) &&
		mq_session_need(s, MQ_READ, MQ_OF_TOPIC, options.topic, e) ==
		    -1))
		return -1;
	handle->memory = QUERY_BYTES;
	return mq_query_open(s->mq, &options, &handle->query, e);
}

/* Matches found before a failure are still sent. */
int
mq_serve_matches(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_handle *const handle = mq_handle_decode(s, c, MQ_QUERY_HANDLE,
	    e);
	uint64_t left = mq_code_u64(c, 0);
	struct mq_codec out = mq_encoder(&s->reply);
	struct mq_message message;
	int rc = 1;

	if (handle == NULL || mq_session_check(s, c, e) == -1)
		return -1;
	for (; left > 0 && s->reply.size < MATCHES_BYTES &&
	     (rc = mq_query_next(handle->query, &message, e)) == 1;
	     left--)
		mq_code_message(&out, &message, NULL);
	handle->memory = (size_t)mq_max(handle->memory,
	    QUERY_BYTES + s->reply.size);
	if (mq_session_result_anyway(s, rc, e) == -1)
		return -1;
	return rc == 1 ? MQ_MORE : MQ_FINISHED;
}

int
mq_serve_lookup(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_handle *const handle = mq_handle_decode(s, c, MQ_QUERY_HANDLE,
	    e);
	struct mq_codec out = mq_encoder(&s->reply);
	struct mq_message message;
	struct mq_id id;
	int found;

	if (handle == NULL)
		return -1;
	mq_code_id(c, &id);
	if (mq_session_check(s, c, e) == -1 ||
	    (found = mq_query_id(handle->query, &id, &message, e)) == -1)
		return -1;
	if (found)
		mq_code_message(&out, &message, NULL);
	handle->memory = (size_t)mq_max(handle->memory,
	    QUERY_BYTES + s->reply.size);
	return mq_session_result(s, e);
}
