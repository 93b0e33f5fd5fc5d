/* Queries on a local store.  A query by key uses the key index to find frames.
 * An id holds the position of its frame, so a query by id reads the log
 * directly. */
#include <errno.h>
#include <stdlib.h>

#include "base/text.h"
#include "broker/produce/release.h"
#include "store/index/index.h"
#include "store/replica/high_watermark.h"
#include "store/state/gaps.h"

struct mq_query {
	const struct mq_driver *driver;
	struct mq *mq;
	struct mq_query_options options;
	struct mq_buf generations; /* of the requested topics, sorted */
	struct mq_index_log in;
	uint64_t watermark;
	struct mq_lookup lookup;

	/* The frame being searched. */
	bool in_frame;
	struct mq_unpacker unpacker;
	char topic[MQ_NAME_MAX + 1];
	uint64_t first_offset; /* the first unexpired offset of its queue */
};

static int
add_topic(struct mq_query *q, const char *name, struct mq_error *e)
{
	struct mq_topic topic;
	const int found = mq_topic_find(q->mq, name, &topic, e);

	if (found == 1)
		mq_buf_add(&q->generations, &topic.generation,
		    sizeof(topic.generation));
	return found == -1 ? -1 : mq_buf_check(&q->generations, e);
}

static int
add_glob(struct mq_query *q, const char *glob, struct mq_error *e)
{
	struct mq_buf names = { 0 };
	const char *name = NULL;
	int rc = mq_topic_names(q->mq, MQ_READ, &names, e);

	while (rc != -1 && (name = mq_names_next(&names, name)) != NULL)
		if (mq_glob_matches(glob, name))
			rc = add_topic(q, name, e);
	mq_buf_free(&names);
	return rc;
}

static int
begin_query(void *arg, struct mq_error *e)
{
	struct mq_query *const q = arg;
	const char *const topic = q->options.topic;

	if (mq_index_log_open(&q->in, &q->mq->store, e) == -1)
		return -1;
	if (topic == NULL)
		return 0;
	mq_buf_clear(&q->generations);
	if ((mq_is_glob(topic) ? add_glob(q, topic, e) :
				 add_topic(q, topic, e)) == -1)
		return -1;
	mq_buf_sort_unique(&q->generations);
	return q->generations.size > 0 ? 0 : mq_topic_missing(q->mq, topic, e);
}

/* Wait for the high watermark.  This loops because a new term makes it unknown
 * again. */
static int
await_watermark(struct mq_query *q, struct mq_error *e)
{
	struct mq_store *const store = &q->mq->store;

	while (q->watermark == 0)
		if (mq_high_watermark_require(store, store->written.frame.end,
			e) == -1 ||
		    mq_high_watermark_get(store, &q->watermark, e) == -1)
			return -1;
	return 0;
}

int
mq_local_query_open(struct mq *mq, const struct mq_query_options *options,
    struct mq_query **opened, struct mq_error *e)
{
	struct mq_query *q;

	if (options->topic != NULL &&
	    mq_topic_pattern_check(options->topic, e) == -1)
		return -1;
	if ((q = calloc(1, sizeof(*q))) == NULL)
		return mq_fail(e, errno, "start a query");
	q->driver = mq->driver;
	q->mq = mq;
	q->options = *options;
	q->lookup.file.fd = -1;
	mq_log_init(&q->in.log, &mq->store.dir);
	if (mq_release_all(mq, e) == -1 || await_watermark(q, e) == -1 ||
	    mq_broker_read(mq, begin_query, q, e) == -1) {
		mq_local_query_close(q);
		return -1;
	}
	if (options->key.data != NULL)
		mq_lookup_begin(&q->lookup, &q->in, options->key,
		    options->since_us, options->until_us);
	*opened = q;
	return 0;
}

/* Returns 1 if the frame is of a requested topic and has any unexpired message.
 * A deleted topic's queues are missing from the state, so its frames give 0. */
static int
is_wanted(struct mq_query *q, const struct mq_batch_head *head,
    struct mq_error *e)
{
	struct mq_store *const store = &q->mq->store;
	const struct mq_queue_id id = { head->generation, head->queue };
	struct mq_queue_state queue;
	struct mq_gaps gaps;
	int tries = 0, found;

	if (!mq_rights_allow(&q->mq->rights_check, MQ_READ, MQ_OF_TOPIC,
		q->topic))
		return 0;
	if (q->options.topic != NULL &&
	    mq_buf_find(&q->generations, sizeof(uint64_t), mq_compare_u64,
		&head->generation) == NULL)
		return 0;
	do
		found = mq_gaps_get(store, &store->state, id, &gaps, e) == -1 ?
		    -1 :
		    mq_state_get_queue(&store->state, id, &queue, e);
	while (found == -1 && mq_store_recover_from_error(store, &tries, e));
	if (found != 1)
		return found;
	q->first_offset = queue.first_offset;
	return head->first_offset + head->count > queue.first_offset &&
	    mq_gaps_find(&gaps, head->first_offset, head->count) == NULL;
}

/* Returns 1 with the unpacker at the start of the frame, or 0 to skip the
 * frame. */
static int
open_frame(struct mq_query *q, struct mq_frame *frame, bool keyed,
    struct mq_error *e)
{
	struct mq_batch_head head;
	int rc;

	if (frame->position >= q->watermark)
		return 0;
	if (mq_batch_head_decode(&head, frame, e) == -1)
		return -1;
	/* Skip private batches, which only repeat messages that were stored
	 * before. */
	if ((head.options & MQ_BATCH_PRIVATE) ||
	    (keyed && !mq_batch_may_have_keys(&head)))
		return 0;
	memcpy(q->topic, head.topic.data, head.topic.size);
	q->topic[head.topic.size] = '\0';
	if ((rc = is_wanted(q, &head, e)) != 1 ||
	    (rc = mq_index_log_body(&q->in, frame, e)) != 1)
		return rc;
	if (mq_unpack_start(&q->unpacker, frame, &q->mq->store.format.store_id,
		e) == -1)
		return -1;
	return 1;
}

/* Returns 0 for the end of the results, unless damage has cut the view short.
 * There may then be more, so report the damage. */
static int
reach_end(const struct mq_query *q, struct mq_error *e)
{
	if (q->mq->store.damage.status == 0)
		return 0;
	*e = q->mq->store.damage;
	return -1;
}

/* Returns 1 with the frame's next unexpired message that has exactly the key,
 * or 0. */
static int
next_in_frame(struct mq_query *q, struct mq_message *message,
    struct mq_error *e)
{
	int rc;

	while ((rc = mq_unpack_next(&q->unpacker, message, e)) == 1) {
		if (message->key.data != NULL &&
		    mq_bytes_equal(message->key, q->options.key)) {
			if (message->offset >= q->first_offset)
				break;
		} else if (q->unpacker.delimiter != -1) {
			return 0; /* all lines of a frame have the same key */
		}
	}
	message->topic = q->topic;
	return rc;
}

int
mq_local_query_next(struct mq_query *q, struct mq_message *message,
    struct mq_error *e)
{
	for (;;) {
		struct mq_frame frame;
		int rc;

		if (q->in_frame && (rc = next_in_frame(q, message, e)) != 0)
			return rc;
		q->in_frame = false;
		if (q->options.key.data == NULL)
			return 0;
		if ((rc = mq_lookup_next(&q->lookup, &frame, e)) == 0)
			return reach_end(q, e);
		if (rc == -1 || (rc = open_frame(q, &frame, true, e)) == -1)
			return -1;
		q->in_frame = rc == 1;
	}
}

/* Returns 1 with the message that has the id, if it is in this frame and has
 * not expired. */
static int
find_in_frame(struct mq_query *q, struct mq_frame *frame,
    const struct mq_id *id, struct mq_message *message, struct mq_error *e)
{
	int rc = open_frame(q, frame, false, e);

	while (rc == 1 &&
	    (rc = mq_unpack_next(&q->unpacker, message, e)) == 1 &&
	    mq_id_index(&message->id) < mq_id_index(id))
		continue;
	message->topic = q->topic;
	/* Compare the whole id.  Its epoch bits differ if the position was
	 * reused after a truncation. */
	return rc == 1 ? memcmp(&message->id, id, sizeof(*id)) == 0 &&
		message->offset >= q->first_offset :
			 rc;
}

/* Find a message that was deferred.  It has been copied to a later frame, which
 * the index lists under the original id. */
static int
find_moved(struct mq_query *q, const struct mq_id *id,
    struct mq_message *message, struct mq_error *e)
{
	struct mq_id origin = *id;
	struct mq_lookup lookup;
	struct mq_batch_head head;
	struct mq_frame frame;
	int rc;

	mq_id_set_index(&origin, 0);
	mq_lookup_begin(&lookup, &q->in, mq_bytes_at(&origin, sizeof(origin)),
	    INT64_MIN, MQ_NEVER);
	while ((rc = mq_lookup_next(&lookup, &frame, e)) == 1 &&
	    (rc = mq_batch_head_decode(&head, &frame, e)) == 0)
		if (memcmp(&head.origin, &origin, sizeof(origin)) == 0 &&
		    (rc = find_in_frame(q, &frame, id, message, e)) != 0)
			break;
	mq_lookup_end(&lookup);
	return rc;
}

int
mq_local_query_id(struct mq_query *q, const struct mq_id *id,
    struct mq_message *message, struct mq_error *e)
{
	const uint64_t position = mq_id_position(id);
	struct mq_frame frame;
	int rc;

	q->in_frame = false;
	if (!mq_id_is_of(id, &q->mq->store.format.store_id))
		return 0;
	if (position >= q->in.limit)
		return reach_end(q, e);
	if ((rc = mq_index_log_head(&q->in, position, &frame, e)) == -1)
		return -1;
	return rc == 1 ? find_in_frame(q, &frame, id, message, e) :
			 find_moved(q, id, message, e);
}

void
mq_local_query_close(struct mq_query *q)
{
	mq_lookup_end(&q->lookup);
	mq_index_log_close(&q->in);
	mq_unpack_free(&q->unpacker);
	mq_buf_free(&q->generations);
	free(q);
}
