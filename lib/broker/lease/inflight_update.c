#include "broker/lease/inflight_update.h"

#include <inttypes.h>

#include "store/state/cursor_filter.h"
#include "store/state/records.h"

int
mq_inflight_update_peek(struct mq_inflight_update *update,
    struct mq_store *store, struct mq_bytes group, struct mq_queue queue,
    struct mq_error *e)
{
	const int found = mq_inflight_get(&store->state, queue.id, group,
	    &update->inflight, e);

	if (found == -1 ||
	    mq_state_get_cursor(&store->state, queue.id, group, &update->cursor,
		e) == -1)
		return -1;
	update->store = store;
	update->group = group;
	update->queue = queue;
	if (queue.topic == NULL)
		update->queue.topic = update->inflight.topic;
	update->exists = found;
	update->next_offset = found ? update->inflight.next_offset :
				      update->cursor;
	update->last = (struct mq_run){ 0 };
	update->wakes_members = update->clock_moved = false;
	mq_buf_clear(&update->runs);
	return 0;
}

int
mq_inflight_update_open(struct mq_inflight_update *update,
    struct mq_store *store, struct mq_bytes group, struct mq_queue queue,
    struct mq_error *e)
{
	if (mq_inflight_update_peek(update, store, group, queue, e) == -1)
		return -1;
	/* Adjust our copy for a clock that was set back, as applying the unit's
	 * record will adjust the stored ranges. */
	update->clock_moved = mq_inflight_follow_clock(&update->inflight,
	    store->unit.time_us);
	return 0;
}

static void
encode_last(struct mq_inflight_update *update)
{
	if (update->last.end > update->last.first)
		mq_work_encode(&(struct mq_work_record){ MQ_WORK_RUN,
				   .run = update->last },
		    &update->runs);
}

void
mq_inflight_update_add(struct mq_inflight_update *update,
    const struct mq_run *run)
{
	struct mq_run *const last = &update->last;

	update->wakes_members |= run->status == MQ_RUN_WAITING ||
	    (update->exists && run->status == MQ_RUN_LEASED &&
		run->until_us < update->inflight.first_due_us);
	if (run->first == last->end && run->status == last->status &&
	    run->attempts == last->attempts &&
	    run->until_us == last->until_us && run->token == last->token &&
	    run->end - last->first <= UINT32_MAX) {
		last->end = run->end;
		return;
	}
	encode_last(update);
	*last = *run;
}

static int
add_runs(struct mq_inflight_update *update, struct mq_error *e)
{
	const struct mq_work_record record = { MQ_WORK_INFLIGHT, update->group,
		.inflight = { mq_bytes_of(update->queue.topic),
		    update->queue.id, update->next_offset } };

	encode_last(update);
	if (mq_buf_check(&update->runs, e) == -1)
		return -1;
	if (update->runs.size == 0 && !update->clock_moved &&
	    (!update->exists ||
		update->next_offset == update->inflight.next_offset))
		return 0;
	mq_buf_clear(&update->body);
	mq_work_encode(&record, &update->body);
	mq_buf_add_bytes(&update->body, mq_buf_bytes(&update->runs));
	return mq_unit_add_record(update->store, MQ_FRAME_WORK, &update->body,
	    e);
}

int
mq_cursor_add(struct mq_store *store, struct mq_bytes group,
    struct mq_queue queue, uint64_t offset, struct mq_error *e)
{
	const struct mq_cursor_record cursor = { mq_bytes_of(queue.topic),
		queue.id, offset };
	struct mq_filtered_cursor old;
	struct mq_buf body = { 0 };
	int rc;

	old.position = 0;
	if (mq_filtered_cursor_load(store, queue.id, group, &old, e) == -1)
		return -1;
	mq_buf_add_string(&body, group);
	mq_cursor_encode(&cursor, &body);
	rc = mq_unit_add_cursors(store, &old.filter, &body, e);
	mq_buf_free(&body);
	return rc;
}

int
mq_inflight_update_close(struct mq_inflight_update *update, struct mq_error *e)
{
	struct mq_state *const state = &update->store->state;
	struct mq_run first = { .first = update->next_offset };
	struct mq_inflight now;
	int left;

	if (add_runs(update, e) == -1 ||
	    mq_inflight_get(state, update->queue.id, update->group, &now, e) ==
		-1 ||
	    (left = mq_inflight_find(state, &now, 0, &first, e)) == -1)
		return -1;
	/* Wake the members if something is due sooner, or if the queue has
	 * nothing in flight any more.  Some wait for that, to lease the next
	 * message in order or to finish. */
	if (update->wakes_members || (update->exists && !left))
		mq_buckets_add(&state->touched,
		    mq_topic_bucket(mq_bytes_of(update->queue.topic)));
	return first.first == update->cursor ?
	    0 :
	    mq_cursor_add(update->store, update->group, update->queue,
		first.first, e);
}

void
mq_inflight_update_free(struct mq_inflight_update *update)
{
	mq_buf_free(&update->runs);
	mq_buf_free(&update->body);
}

int
mq_inflight_drop_queue(struct mq_store *store, struct mq_bytes group,
    struct mq_queue_id queue, struct mq_error *e)
{
	struct mq_inflight_update update = { 0 };
	int rc = mq_inflight_update_open(&update, store, group,
	    (struct mq_queue){ .id = queue }, e);

	if (rc == 0 && update.exists) {
		update.last.end = INT64_MAX;
		rc = add_runs(&update, e);
	}
	mq_inflight_update_free(&update);
	return rc;
}

int
mq_inflight_drop_all(struct mq_store *store, uint64_t generation,
    const char *group, struct mq_error *e)
{
	struct mq_buf keys = { 0 };
	int rc = mq_state_list_of(&store->state, MQ_KIND_INFLIGHT, generation,
	    &keys, e);
	struct mq_decoder d = { .rest = mq_buf_bytes(&keys) };

	while (rc == 0 && mq_decoder_more(&d)) {
		struct mq_bytes key = mq_decode_string(&d);
		const struct mq_queue_id queue = mq_key_queue(&key);

		if (group != NULL ? mq_bytes_equal(key, mq_bytes_of(group)) :
				    queue.generation == generation)
			rc = mq_inflight_drop_queue(store, key, queue, e);
	}
	mq_buf_free(&keys);
	return rc;
}

int
mq_inflight_hand_over(struct mq_store *store, const char *group,
    struct mq_queue_id queue, struct mq_error *e)
{
	struct mq_inflight inflight;
	struct mq_items walk;
	struct mq_run run;
	int rc = mq_inflight_get(&store->state, queue, mq_bytes_of(group),
	    &inflight, e);

	if (rc != 1)
		return rc;
	/* A lease made under a clock that was far ahead does not count, or it
	 * would keep the reader out until that time. */
	walk = mq_inflight_walk(&store->state, &inflight, mq_clock_wall_us());
	while ((rc = mq_inflight_next_due(&walk, &run, e)) == 1)
		if (run.status == MQ_RUN_LEASED &&
		    !mq_inflight_is_ahead(&inflight, store->unit.time_us))
			return mq_refuse(e, EX_CONFIG,
			    "group %s shares %s by lease, and some leases are open; read it by lease too, or wait until they end",
			    group, inflight.topic);
	if (rc == -1)
		return -1;
	mq_notice(&store->observer,
	    "group %s was sharing %s by lease; queue %" PRIu32
	    " goes on from the first message not done, so later ones may be repeated",
	    group, inflight.topic, queue.number);
	return mq_inflight_drop_queue(store, mq_bytes_of(group), queue, e);
}
