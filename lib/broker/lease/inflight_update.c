#include "broker/lease/inflight_update.h"

#include <inttypes.h>

#include "store/state/cursor_filter.h"
#include "store/state/records.h"

int
mq_book_peek(struct mq_book *book, struct mq_store *store,
    struct mq_bytes group, struct mq_queue queue, struct mq_error *e)
{
	const int found = mq_ledger_get(&store->state, queue.id, group,
	    &book->ledger, e);

	if (found == -1 ||
	    mq_state_get_cursor(&store->state, queue.id, group, &book->cursor,
		e) == -1)
		return -1;
	book->store = store;
	book->group = group;
	book->queue = queue;
	if (queue.topic == NULL)
		book->queue.topic = book->ledger.topic;
	book->exists = found;
	book->next_offset = found ? book->ledger.next_offset : book->cursor;
	book->last = (struct mq_run){ 0 };
	book->hurries = book->clock_moved = false;
	mq_buf_clear(&book->runs);
	return 0;
}

int
mq_book_open(struct mq_book *book, struct mq_store *store,
    struct mq_bytes group, struct mq_queue queue, struct mq_error *e)
{
	if (mq_book_peek(book, store, group, queue, e) == -1)
		return -1;
	/* Applying the unit's ledger record will do the same. */
	book->clock_moved = mq_ledger_follow_clock(&book->ledger,
	    store->unit.time_us);
	return 0;
}

static void
encode_last(struct mq_book *book)
{
	if (book->last.end > book->last.first)
		mq_work_encode(&(struct mq_work_record){ MQ_WORK_RUN,
				   .run = book->last },
		    &book->runs);
}

void
mq_book_note(struct mq_book *book, const struct mq_run *run)
{
	struct mq_run *const last = &book->last;

	book->hurries |= run->status == MQ_RUN_WAITING ||
	    (book->exists && run->status == MQ_RUN_LEASED &&
		run->until_us < book->ledger.first_due_us);
	if (run->first == last->end && run->status == last->status &&
	    run->attempts == last->attempts &&
	    run->until_us == last->until_us && run->token == last->token &&
	    run->end - last->first <= UINT32_MAX) {
		last->end = run->end;
		return;
	}
	encode_last(book);
	*last = *run;
}

static int
add_runs(struct mq_book *book, struct mq_error *e)
{
	const struct mq_work_record record = { MQ_WORK_LEDGER, book->group,
		.ledger = { mq_bytes_of(book->queue.topic), book->queue.id,
		    book->next_offset } };

	encode_last(book);
	if (mq_buf_check(&book->runs, e) == -1)
		return -1;
	if (book->runs.size == 0 && !book->clock_moved &&
	    (!book->exists || book->next_offset == book->ledger.next_offset))
		return 0;
	mq_buf_clear(&book->body);
	mq_work_encode(&record, &book->body);
	mq_buf_add_bytes(&book->body, mq_buf_bytes(&book->runs));
	return mq_unit_add_record(book->store, MQ_FRAME_WORK, &book->body, e);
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
mq_book_close(struct mq_book *book, struct mq_error *e)
{
	struct mq_state *const state = &book->store->state;
	struct mq_run first = { .first = book->next_offset };
	struct mq_ledger now;
	int left;

	if (add_runs(book, e) == -1 ||
	    mq_ledger_get(state, book->queue.id, book->group, &now, e) == -1 ||
	    (left = mq_ledger_find(state, &now, 0, &first, e)) == -1)
		return -1;
	/* Some wait for a queue to be clear: to go on in order, or to end. */
	if (book->hurries || (book->exists && !left))
		mq_buckets_add(&state->touched,
		    mq_topic_bucket(mq_bytes_of(book->queue.topic)));
	return first.first == book->cursor ?
	    0 :
	    mq_cursor_add(book->store, book->group, book->queue, first.first,
		e);
}

void
mq_book_free(struct mq_book *book)
{
	mq_buf_free(&book->runs);
	mq_buf_free(&book->body);
}

int
mq_book_drop(struct mq_store *store, struct mq_bytes group,
    struct mq_queue_id queue, struct mq_error *e)
{
	struct mq_book book = { 0 };
	int rc = mq_book_open(&book, store, group,
	    (struct mq_queue){ .id = queue }, e);

	if (rc == 0 && book.exists) {
		book.last.end = INT64_MAX;
		rc = add_runs(&book, e);
	}
	mq_book_free(&book);
	return rc;
}

int
mq_books_drop(struct mq_store *store, uint64_t generation, const char *group,
    struct mq_error *e)
{
	struct mq_buf keys = { 0 };
	int rc = mq_state_list_of(&store->state, MQ_KIND_LEDGER, generation,
	    &keys, e);
	struct mq_decoder d = { .rest = mq_buf_bytes(&keys) };

	while (rc == 0 && mq_decoder_more(&d)) {
		struct mq_bytes key = mq_take_string(&d);
		const struct mq_queue_id queue = mq_key_queue(&key);

		if (group != NULL ? mq_bytes_equal(key, mq_bytes_of(group)) :
				    queue.generation == generation)
			rc = mq_book_drop(store, key, queue, e);
	}
	mq_buf_free(&keys);
	return rc;
}

int
mq_book_hand_over(struct mq_store *store, const char *group,
    struct mq_queue_id queue, struct mq_error *e)
{
	struct mq_ledger ledger;
	struct mq_items walk;
	struct mq_run run;
	int rc = mq_ledger_get(&store->state, queue, mq_bytes_of(group),
	    &ledger, e);

	if (rc != 1)
		return rc;
	/* A lease from the future would keep the reader out until then. */
	walk = mq_ledger_walk(&store->state, &ledger, mq_clock_wall_us());
	while ((rc = mq_ledger_next_due(&walk, &run, e)) == 1)
		if (run.status == MQ_RUN_LEASED &&
		    !mq_ledger_is_ahead(&ledger, store->unit.time_us))
			return mq_refuse(e, EX_CONFIG,
			    "group %s shares %s by lease, and some leases are open; read it by lease too, or wait until they end",
			    group, ledger.topic);
	if (rc == -1)
		return -1;
	mq_notice(&store->observer,
	    "group %s was sharing %s by lease; queue %" PRIu32
	    " goes on from the first message not done, so later ones may be repeated",
	    group, ledger.topic, queue.number);
	return mq_book_drop(store, mq_bytes_of(group), queue, e);
}
