/* MQ_OP_SET_CURSORS.  No frame removes a single cursor, so for that the unit
 * deletes the group and then sets its other cursors again. */
#include <inttypes.h>

#include "broker/group/cursors.h"
#include "broker/group/seek.h"
#include "broker/lease/inflight_update.h"
#include "store/state/cursor_filter.h"
#include "store/state/records.h"

/* A cursors frame is ended once its body has this size. */
#define FRAME_BYTES (256 * MQ_KIB)

struct cursor_change {
	struct mq *mq;
	struct mq_bytes group;
	struct mq_members members;
	struct mq_topic topic; /* of the queue that was last looked up */
	const char *topic_name;
	bool topic_found;
	struct mq_buf body;
	struct mq_buf removed; /* struct mq_queue_id */
	struct mq_buf terms;
};

/* A cursor that is to be set again. */
struct kept_cursor {
	char topic[MQ_NAME_MAX + 1];
	struct mq_queue_id queue;
	uint64_t offset;
	uint64_t filter_from;
	size_t terms_at, terms_size; /* its filter, in cursor_change.terms */
};

static int
end_frame(struct cursor_change *c, struct mq_error *e)
{
	const int rc = c->body.size == 0 ?
	    mq_buf_check(&c->body, e) :
	    mq_unit_add_record(&c->mq->store, MQ_FRAME_CURSORS, &c->body, e);

	mq_buf_clear(&c->body);
	return rc;
}

/* Returns 1 if the queue exists, with c->topic set. */
static int
find_queue(struct cursor_change *c, const struct mq_queue_offsets *q,
    struct mq_error *e)
{
	if (q->topic != c->topic_name) {
		const int found = mq_topic_find(c->mq, q->topic, &c->topic, e);

		if (found == -1)
			return -1;
		c->topic_name = q->topic;
		c->topic_found = found;
	}
	if (c->topic_found && q->queue < c->topic.settings.value[MQ_SET_QUEUES])
		return 1;
	if (q->offset == MQ_NO_CURSOR)
		return 0;
	return c->topic_found ? mq_queue_missing(q->topic, q->queue,
				    c->topic.settings.value[MQ_SET_QUEUES], e) :
				mq_topic_missing(c->mq, q->topic, e);
}

static int
change_one(struct cursor_change *c, const struct mq_queue_offsets *q,
    struct mq_error *e)
{
	struct mq_store *const store = &c->mq->store;
	const struct mq_cursor_record cursor = { mq_bytes_of(q->topic),
		{ c->topic.generation, q->queue }, q->offset };
	struct mq_queue_state state;

	if (mq_members_check_unused(&c->members,
		&(struct mq_queue_range){ c->topic.generation, q->queue, 1 },
		"set the cursors of", e) == -1 ||
	    mq_state_get_queue(&store->state, cursor.queue, &state, e) == -1 ||
	    mq_inflight_drop_queue(store, c->group, cursor.queue, e) == -1)
		return -1;
	if (q->offset == MQ_NO_CURSOR) {
		mq_buf_add(&c->removed, &cursor.queue, sizeof(cursor.queue));
		return mq_buf_check(&c->removed, e);
	}
	if (q->offset > state.next_offset)
		return mq_refuse(e, EX_DATAERR,
		    "offset %" PRIu64
		    " is past the end of topic %s, queue %" PRIu32
		    ", which is %" PRIu64,
		    q->offset, q->topic, q->queue, state.next_offset);
	if (c->body.size == 0)
		mq_buf_add_string(&c->body, c->group);
	mq_cursor_encode(&cursor, &c->body);
	return c->body.size < FRAME_BYTES ? 0 : end_frame(c, e);
}

/* Add the group's cursors in one topic to kept, except those to be removed.
 * Returns how many of those there are. */
static int
keep_cursors(struct cursor_change *c, struct mq_bytes name, struct mq_buf *kept,
    struct mq_error *e)
{
	struct mq_store *const store = &c->mq->store;
	struct kept_cursor cursor = { 0 };
	struct mq_filtered_cursor stored = { 0 };
	struct mq_topic_state topic;
	int removed = 0;

	if (mq_state_get_topic(&store->state, name, &topic, e) == -1)
		return -1;
	memcpy(cursor.topic, name.data, (size_t)mq_min(name.size, MQ_NAME_MAX));
	cursor.queue.generation = topic.generation;
	for (; name.size > 0 && cursor.queue.number < topic.queues;
	     cursor.queue.number++) {
		const int found = mq_state_get_cursor(&store->state,
		    cursor.queue, c->group, &cursor.offset, e);

		if (found == -1)
			return -1;
		if (!found)
			continue;
		if (mq_buf_find(&c->removed, sizeof(cursor.queue),
			mq_queue_order, &cursor.queue) != NULL) {
			removed++;
			continue;
		}
		if (mq_filtered_cursor_load(store, cursor.queue, c->group,
			&stored, e) == -1)
			return -1;
		cursor.filter_from = stored.filter.from;
		cursor.terms_at = c->terms.size;
		cursor.terms_size = stored.filter.terms.size;
		mq_buf_add_bytes(&c->terms, stored.filter.terms);
		mq_buf_add(kept, &cursor, sizeof(cursor));
	}
	return mq_buf_check(kept, e) == -1 || mq_buf_check(&c->terms, e) == -1 ?
	    -1 :
	    removed;
}

static int
replace_group(struct cursor_change *c, const struct mq_buf *kept,
    struct mq_error *e)
{
	struct mq_store *const store = &c->mq->store;
	int rc;

	mq_buf_add_string(&c->body, c->group);
	rc = mq_unit_add_record(store, MQ_FRAME_UNGROUP, &c->body, e);
	for (size_t i = 0;
	     rc == 0 && i < MQ_BUF_COUNT(kept, struct kept_cursor); i++) {
		const struct kept_cursor *const cursor = &MQ_BUF_ITEMS(kept,
		    struct kept_cursor)[i];
		const struct mq_cursor_filter filter = { cursor->filter_from,
			.terms = { c->terms.data + cursor->terms_at,
			    cursor->terms_size } };

		mq_buf_clear(&c->body);
		mq_buf_add_string(&c->body, c->group);
		mq_cursor_encode(
		    &(struct mq_cursor_record){ mq_bytes_of(cursor->topic),
			cursor->queue, cursor->offset },
		    &c->body);
		rc = mq_unit_add_cursors(store, &filter, &c->body, e);
	}
	return rc;
}

static int
remove_cursors(struct cursor_change *c, struct mq_error *e)
{
	struct mq_buf names = { 0 }, kept = { 0 };
	int rc = mq_state_list(&c->mq->store.state, MQ_KIND_TOPIC, &names, e);
	struct mq_decoder d = { .rest = mq_buf_bytes(&names) };
	bool any = false;

	mq_buf_sort(&c->removed, sizeof(struct mq_queue_id), mq_queue_order);
	while (rc != -1 && mq_decoder_more(&d))
		any |= (rc = keep_cursors(c, mq_decode_string(&d), &kept, e)) >
		    0;
	if (rc != -1 && any)
		rc = replace_group(c, &kept, e);
	mq_buf_free(&names);
	mq_buf_free(&kept);
	return rc == -1 ? -1 : 0;
}

int
mq_cursors_set(struct mq *mq, const struct mq_op_queues *op,
    struct mq_durability *durability, struct mq_error *e)
{
	struct cursor_change c = { mq, mq_bytes_of(op->group),
		.members = { &mq->store.dir, .group = op->group } };
	int rc = mq_members_sweep(&c.members, e);

	for (size_t i = 0; rc == 0 && i < op->count; i++)
		if ((rc = find_queue(&c, &op->queues[i], e)) == 1) {
			mq_durability_raise(durability, &c.topic);
			rc = change_one(&c, &op->queues[i], e);
		}
	if (rc == 0)
		rc = end_frame(&c, e);
	if (rc == 0 && c.removed.size > 0)
		rc = remove_cursors(&c, e);
	mq_members_free(&c.members);
	mq_buf_free(&c.body);
	mq_buf_free(&c.removed);
	mq_buf_free(&c.terms);
	return rc;
}
