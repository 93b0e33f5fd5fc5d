/* Queries on a remote store, by key or by message id. */
#include "client/remote_handle.h"

struct query {
	struct mq_remote_handle handle;
	struct mq_query_options options;

	/* The last reply, and a decoder for the matches left in it. */
	struct mq_buf kept;
	struct mq_codec matches;
	bool finished;

	/* If its status is not 0, the error to return after the matches. */
	struct mq_error failure;

	/* On a new connection the server starts the query again.  We are then
	 * repeating: we skip matches up to and including last, which is the
	 * most recent of those given to the caller. */
	uint64_t given;
	struct mq_id last;
	bool repeating;
};

static struct query *
query_of(struct mq_query *q)
{
	return (struct query *)(void *)q;
}

static int
open_query(void *owner, struct mq_codec out, struct mq_error *e)
{
	struct query *const q = owner;
	struct mq_query_options options = q->options;

	mq_code_query(&out, &options);
	if (mq_remote_handle_call(&q->handle, MQ_QUERY, NULL, e) == -1)
		return -1;
	q->repeating = q->given > 0;
	return 0;
}

/* Ask for the next matches, or for the message with the id, reconnecting if
 * necessary. */
static int
fetch_matches(struct query *q, enum mq_packet_type type, const struct mq_id *id,
    struct mq_error *e)
{
	struct mq_remote *const r = q->handle.remote;
	int64_t deadline_us = 0;
	int rc;

	do {
		if ((rc = mq_remote_handle_open(&q->handle, e)) == 0) {
			struct mq_codec out =
			    mq_remote_handle_begin(&q->handle);

			if (id != NULL)
				mq_code_id(&out, mq_unconst(id));
			/* Ask for few at first: they may be slow to find. */
			else
				(void)mq_code_u64(&out, 4 * q->given + 1);
			rc = mq_remote_handle_call(&q->handle, type, NULL, e);
		}
	} while (rc == -1 && mq_remote_reconnect(r, &deadline_us, e));
	q->matches = r->failed.status == 0 ? r->in :
					     mq_decoder_of(mq_bytes_of(NULL));
	mq_remote_move_result(r, &q->kept);
	return rc;
}

/* Returns 1 with the next match of the last reply, or 0 if it has no more. */
static int
next_match(struct query *q, struct mq_message *message, struct mq_error *e)
{
	if (!mq_code_more(&q->matches))
		return 0;
	*message = (struct mq_message){ 0 };
	mq_code_message(&q->matches, message, NULL);
	q->matches.in.bad |= strlen(message->topic) > MQ_NAME_MAX;
	return mq_remote_verify(q->handle.remote, &q->matches, e) == -1 ? -1 :
									  1;
}

int
mq_remote_query_next(struct mq_query *query, struct mq_message *message,
    struct mq_error *e)
{
	struct query *const q = query_of(query);
	int rc;

	while ((rc = next_match(q, message, e)) == 1 ?
		q->repeating :
		rc == 0 && !q->finished) {
		if (rc == 1) {
			q->repeating = memcmp(&message->id, &q->last,
					   sizeof(q->last)) != 0;
			continue;
		}
		rc = fetch_matches(q, MQ_MATCHES, NULL, e);
		q->finished = rc != MQ_MORE;
		if (rc == -1)
			q->failure = *e;
	}
	if (rc == 1) {
		q->given++;
		q->last = message->id;
	} else if (rc == 0 && q->failure.status != 0) {
		*e = q->failure;
		return -1;
	} else if (rc == 0 && q->repeating) {
		return mq_refuse(e, EX_TEMPFAIL,
		    "%s: the connection was lost, and the last match has expired since; start again",
		    q->handle.remote->options.store);
	}
	return rc;
}

int
mq_remote_query_id(struct mq_query *query, const struct mq_id *id,
    struct mq_message *message, struct mq_error *e)
{
	struct query *const q = query_of(query);

	return fetch_matches(q, MQ_LOOKUP, id, e) == -1 ?
	    -1 :
	    next_match(q, message, e);
}

void
mq_remote_query_close(struct mq_query *query)
{
	struct query *const q = query_of(query);

	mq_buf_free(&q->kept);
	mq_remote_handle_free(&q->handle, false);
}

int
mq_remote_query_open(struct mq *mq, const struct mq_query_options *options,
    struct mq_query **opened, struct mq_error *e)
{
	struct query *const q = mq_remote_handle_new(mq_remote_of(mq),
	    sizeof(*q), open_query, "start a query", e);

	if (q == NULL)
		return -1;
	q->options = *options;
	if (mq_remote_handle_open_retrying(&q->handle, e) == -1) {
		mq_remote_query_close((struct mq_query *)(void *)q);
		return -1;
	}
	*opened = (struct mq_query *)(void *)q;
	return 0;
}
