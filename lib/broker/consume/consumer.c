/* Opening a consumer and fetching from it.  A fetch merges the consumer's
 * queues in log order, using a heap that holds the next frame of each.  See
 * consumer.h. */
#include "broker/consume/consumer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/heap.h"
#include "base/text.h"
#include "broker/consume/filter.h"
#include "broker/lease/dead_letters.h"
#include "log/error_codes.h"

#define NO_SOURCE UINT32_MAX

/* Cached entries, over all the queues of a consumer, or of a pool's consumers.
 */
#define ENTRIES_KEPT 65536

/* How often to check the group's member list during a round. */
#define MEMBER_CHECK_US (20 * MQ_MS)

void
mq_consumer_report_group_missed(const struct mq_consumer *c,
    const struct mq_queue_reader *reader, uint64_t count)
{
	mq_notice(&c->store->observer,
	    "group %s missed %" PRIu64 " message%s of %s, queue %" PRIu32
	    ": %s no longer stored",
	    c->options.group, count, count == 1 ? "" : "s", reader->queue.topic,
	    reader->queue.id.number, count == 1 ? "it is" : "they are");
}

void
mq_consumer_report_missed(struct mq_consumer *c,
    const struct mq_queue_reader *reader, uint64_t count)
{
	char place[MQ_NAME_MAX + 32] = " since the last read";

	if (reader != NULL)
		(void)snprintf(place, sizeof(place), " of %s, queue %" PRIu32,
		    reader->queue.topic, reader->queue.id.number);
	mq_notice(&c->store->observer,
	    "missed %s%" PRIu64 " message%s%s: %s no longer stored",
	    mq_filter_is_empty(&c->options.filter) ? "" : "up to ", count,
	    count == 1 ? "" : "s", place, count == 1 ? "it is" : "they are");
	c->missed += count;
	if (c->options.missed != NULL)
		*c->options.missed += count;
}

/* Returns how many of the queue's expired messages the consumer would have
 * read. */
static uint64_t
count_expired_unread(const struct mq_consumer *c,
    const struct mq_queue_reader *reader)
{
	const uint64_t end = mq_min(reader->state.first_offset,
	    mq_min(reader->stop_offset, reader->end_offset));

	if (reader->before_start && c->options.since_us > mq_clock_wall_us())
		return 0;
	return end - mq_min(reader->offset, end);
}

static void
report_gap(const struct mq_consumer *c, const struct mq_queue_reader *reader,
    uint64_t first_offset)
{
	if (c->options.group != NULL && first_offset > reader->offset)
		mq_consumer_report_group_missed(c, reader,
		    first_offset - reader->offset);
}

static void
skip_expired(struct mq_consumer *c, uint32_t index)
{
	struct mq_queue_reader *const reader = mq_consumer_reader(c, index);
	const uint64_t first_offset = reader->state.first_offset;

	if (reader->offset >= first_offset)
		return;
	report_gap(c, reader, first_offset);
	if (c->options.group == NULL && count_expired_unread(c, reader) > 0)
		mq_consumer_report_missed(c, reader,
		    count_expired_unread(c, reader));
	mq_local_done(c, index, first_offset);
	reader->offset = first_offset;
	reader->placed = false;
}

/* Tell a consumer without a group about a gap that has opened ahead of it, and
 * move it past the gap. */
static void
pass_gap(struct mq_consumer *c, struct mq_queue_reader *reader,
    uint64_t next_offset)
{
	const uint64_t end = mq_min(next_offset,
	    mq_min(reader->stop_offset, reader->end_offset));

	reader->overtaken = false;
	if (c->options.group != NULL || reader->before_start ||
	    end <= reader->offset)
		return;
	mq_consumer_report_missed(c, reader, end - reader->offset);
	reader->offset = end;
}

/* Put a queue reader in the heap if it has a frame for this round. */
static int
push_reader(struct mq_consumer *c, uint32_t index, struct mq_error *e)
{
	struct mq_queue_reader *const reader = mq_consumer_reader(c, index);
	const size_t burst = ENTRIES_KEPT /
		(c->pool != NULL ? c->pool->consumers : 1) /
		mq_consumer_reader_count(c) +
	    MQ_IDLE_ENTRIES;
	int rc = 0;

	skip_expired(c, index);
	if (reader->offset < reader->stop_offset)
		rc = mq_queue_reader_peek(c->store, reader,
		    (size_t)mq_min(burst, 256), e);
	if (rc != -1 && reader->overtaken)
		pass_gap(c, reader,
		    rc == 1 ? reader->entries[reader->at].first_offset :
			      reader->state.next_offset);
	if (rc == 1 && reader->entries[reader->at].position < c->limit)
		mq_heap_push(&c->heap,
		    (struct mq_heap_item){
			reader->entries[reader->at].position, index });
	return rc == -1 ? -1 : mq_buf_check(&c->heap, e);
}

static int
begin_round(struct mq_consumer *c, struct mq_error *e)
{
	if (mq_consumer_refresh(c, e) == -1)
		return -1;
	mq_buf_clear(&c->heap);
	c->refill = NO_SOURCE;
	c->offset_sum = 0;
	for (uint32_t i = 0; i < mq_consumer_reader_count(c); i++) {
		struct mq_queue_reader *const reader = mq_consumer_reader(c, i);

		if (mq_queue_reader_is_active(reader) &&
		    (mq_queue_reader_load(c->store, reader, e) == -1 ||
			push_reader(c, i, e) == -1))
			return -1;
		c->offset_sum += mq_queue_reader_is_active(reader) ?
		    reader->offset :
		    0;
	}
	c->in_round = true;
	return 0;
}

static int
set_frame_reference(struct mq_consumer *c, const struct mq_entry *entry,
    struct mq_batch *batch, struct mq_error *e)
{
	batch->frame.position = entry->position;
	batch->frame.size = entry->size;
	return mq_consumer_mark_at(c, entry->position, &batch->frame.epoch_mark,
	    e);
}

/* Returns 1 with the queue's next frame as the batch, or 0 if the queue has
 * reached the end of the requested time range. */
static int
next_batch(struct mq_consumer *c, struct mq_queue_reader *reader,
    struct mq_batch *batch, struct mq_error *e)
{
	const struct mq_entry *const entry = &reader->entries[reader->at];

	batch->first_offset =
	    mq_max(mq_max(entry->first_offset, reader->offset),
		reader->state.first_offset);
	batch->next_offset = entry->first_offset + entry->count;
	batch->time_us = entry->time_us;
	if (batch->first_offset >= reader->stop_offset ||
	    (reader->stop_offset == UINT64_MAX &&
		entry->time_us > c->options.until_us)) {
		reader->stop_offset = reader->offset;
		return 0;
	}
	if (entry->time_us >= c->options.since_us)
		reader->before_start = false;
	if (!reader->before_start &&
	    mq_filter_may_pass(&c->options.filter, entry) &&
	    (c->options.by_reference ?
		    set_frame_reference(c, entry, batch, e) :
		    mq_consumer_open_batch(c, reader, batch, e)) == -1)
		return -1;
	if (c->options.bookmarks != NULL &&
	    mq_bookmark_at(c, entry->position, reader, batch->first_offset,
		&batch->bookmark, e) == -1)
		return -1;
	report_gap(c, reader, batch->first_offset);
	c->offset_sum -= reader->offset;
	mq_queue_reader_advance(reader);
	c->offset_sum += reader->offset;
	reader->fetched = batch->next_offset;
	return 1;
}

/* Check for changes of membership in the middle of a round, which may be too
 * long for the group to wait for.  The clock decides when to check, because
 * after a pause it is not safe to read the control page without a refresh. */
static int
check_members_in_round(struct mq_consumer *c, struct mq_error *e)
{
	const int64_t now_us = mq_clock_steady_us();

	if (!c->member.stale && now_us < c->member.check_us)
		return 0;
	c->member.check_us = now_us + MEMBER_CHECK_US;
	return mq_store_refresh(c->store, e) == -1 ? -1 :
						     mq_member_update(c, e);
}

/* With a NULL batch, only find out whether there is one. */
static int
fetch(struct mq_consumer *c, struct mq_batch *batch, struct mq_error *e)
{
	struct mq_heap_item top;
	int rc = 0;

	mq_consumer_end_batch(c);
	if (c->in_round && mq_consumer_commits(c) &&
	    check_members_in_round(c, e) == -1)
		return -1;
	if (c->view != c->store->views || c->member.reassigned)
		c->in_round = false;
	if (!c->in_round && begin_round(c, e) == -1)
		return -1;
	/* Refill the heap now and not at the end of the previous fetch, where
	 * an error would have lost the batch just read. */
	if (c->refill != NO_SOURCE && push_reader(c, c->refill, e) == -1)
		return -1;
	c->refill = NO_SOURCE;
	/* The group's start in a new queue must be durable before any of the
	 * queue's messages is delivered. */
	if (c->mq->pending_write != NULL && c->mq->pending_write->pending)
		return mq_would_wait(e, "a write is not yet durable");
	if (batch == NULL && c->heap.size > 0)
		return 1;
	while (batch != NULL && rc == 0 && mq_heap_pop(&c->heap, &top)) {
		*batch = (struct mq_batch){ .source = top.index };
		rc = next_batch(c, mq_consumer_reader(c, top.index), batch, e);
		if (rc == 1)
			c->refill = top.index;
	}
	if (rc == 0 && c->store->damage.status != 0) {
		*e = c->store->damage;
		return -1;
	}
	/* An unreadable state table looks like the end of the topic, so check
	 * for that. */
	if (rc == 0 && c->store->control_file.failure == EIO)
		return mq_dir_check_mappings(&c->store->dir, e);
	return rc;
}

bool
mq_consumer_retry(struct mq_consumer *c, int *tries, struct mq_error *e)
{
	c->in_round = false;
	if (e->code == MQ_WOULD_WAIT)
		return false;
	c->topics_version--;
	return mq_queue_reader_recover(c->store, tries, e);
}

static bool
is_bounded(const struct mq_consumer *c)
{
	return !c->options.follow || c->past_until;
}

bool
mq_consumer_lingers(const struct mq_consumer *c)
{
	return c->stays && !c->member.retired && !c->member.awaiting &&
	    c->member.peers.size > 0;
}

int
mq_local_fetch(struct mq_consumer *c, struct mq_batch *batch,
    struct mq_error *e)
{
	int tries = 0, rc;

	do {
		rc = fetch(c, batch, e);
		if (rc == 0 && is_bounded(c) && !mq_consumer_lingers(c))
			rc = mq_member_finish(c, e);
	} while (rc == -1 ? mq_consumer_retry(c, &tries, e) :
			    rc == 0 && c->member.reassigned);
	if (rc == 0 && (c->options.follow || c->member.awaiting))
		c->in_round = false;
	if (rc == 1)
		mq_local_alive(c);
	return rc;
}

int
mq_consumer_has_batch(struct mq_consumer *c, struct mq_error *e)
{
	return mq_local_fetch(c, NULL, e);
}

enum mq_fetch_state
mq_local_consumer_fetch_state(const struct mq_consumer *c)
{
	if (c->leasing.more_now)
		return MQ_MORE;
	return is_bounded(c) && !c->member.awaiting && !c->leasing.pending ?
	    MQ_FINISHED :
	    MQ_CAUGHT_UP;
}

int
mq_local_consumer_open(struct mq *mq, const struct mq_consumer_options *options,
    struct mq_consumer **opened, struct mq_error *e)
{
	return mq_consumer_resume(mq, options, NULL, opened, e);
}

void
mq_consumer_init(struct mq_consumer *c, struct mq *mq,
    const struct mq_consumer_options *options, struct mq_resumption *resumption)
{
	c->driver = mq->driver;
	c->mq = mq;
	c->store = &mq->store;
	c->options = *options;
	c->resumption = resumption;
	c->durability.flush = options->flush;
	c->member.file.fd = -1;
	c->due_us = MQ_NEVER;
	c->log = &c->own_log;
	mq_log_init(&c->own_log, &mq->store.dir);
	mq_offset_reader_init(&c->leasing.own_reader, c->store, options->group);
	mq_bookmark_begin(c);
}

static int
prepare(struct mq_consumer *c, struct mq_error *e)
{
	const char *const group = c->options.group;
	char dead[MQ_NAME_MAX + 1];

	if (mq_subscribe_begin(c, e) == -1 ||
	    (group != NULL && mq_name_check("group", group, e) == -1))
		return -1;
	if (mq_consumer_commits(c) && mq_store_need_write(c->store, e) == -1) {
		mq_error_suffix(e,
		    "; a group needs write access, but for --peek");
		return -1;
	}
	mq_buf_clear(&c->terms);
	if ((mq_consumer_commits(c) &&
		mq_broker_need_primary(c->mq, e) == -1) ||
	    (c->options.sharing != MQ_BY_QUEUE &&
		mq_dead_letter_topic(group, dead, e) == -1) ||
	    mq_group_filter_begin(c, e) == -1 ||
	    (c->resumption != NULL &&
		mq_resume_begin(c, c->resumption, e) == -1))
		return -1;
	return mq_member_begin(c, e);
}

int
mq_consumer_start(struct mq_consumer *c, struct mq_error *e)
{
	const bool leases = c->options.sharing != MQ_BY_QUEUE;
	int tries = 0, rc;

	if (!c->prepared && prepare(c, e) == -1)
		return -1;
	c->prepared = true;
	do
		if ((rc = leases ? mq_consumer_refresh(c, e) :
				   begin_round(c, e)) == 0)
			rc = mq_bookmark_start(c, e);
	while (rc == -1 && mq_consumer_retry(c, &tries, e));
	if (rc == -1)
		return -1;
	if (leases)
		mq_leasing_begin(c);
	c->resumption = NULL;
	return 0;
}

int
mq_consumer_resume(struct mq *mq, const struct mq_consumer_options *options,
    struct mq_resumption *resumption, struct mq_consumer **opened,
    struct mq_error *e)
{
	struct mq_consumer *const c = calloc(1, sizeof(*c));

	if (c == NULL)
		return mq_fail(e, errno, "start reading");
	mq_consumer_init(c, mq, options, resumption);
	if (mq_consumer_start(c, e) == -1) {
		mq_local_consumer_close(c);
		return -1;
	}
	*opened = c;
	return 0;
}

void
mq_consumer_end(struct mq_consumer *c)
{
	mq_futex_cancel_stop(&c->canceller);
	mq_member_end(c);
	mq_leasing_free(&c->leasing);
	mq_subscribe_free(c);
	mq_buf_free(&c->heap);
	mq_buf_free(&c->terms);
	mq_buf_free(&c->cursors);
	mq_buf_free(&c->epochs);
	mq_log_close(&c->own_log);
	mq_read_pool_release(&c->pooled);
	mq_unpack_free(&c->unpacker);
}

void
mq_local_consumer_close(struct mq_consumer *c)
{
	mq_consumer_end(c);
	free(c);
}
