#include "broker/produce/release.h"

#include <stdio.h>

#include "broker/gc/discard.h"
#include "broker/produce/delays.h"
#include "log/error_codes.h"
#include "store/lock.h"
#include "store/replica/role.h"

#define READ_AHEAD (16 * MQ_KIB)

/* Limits on one unit of released timers, so that the lock is not held for
 * long. */
#define UNIT_BYTES (2 * MQ_MIB)
#define UNIT_FRAMES 1024

#define STALLED_US MQ_SECOND

static int
fetch_body(void *arg, uint64_t position, struct mq_bytes *bytes,
    struct mq_error *e)
{
	struct mq_log *const log = arg;
	struct mq_frame frame;

	if (mq_log_read_head(log, position, READ_AHEAD, &frame, e) == -1 ||
	    mq_log_read_body(log, READ_AHEAD, &frame, e) == -1)
		return -1;
	if (frame.body.size != bytes->size)
		return mq_frame_malformed(&frame, e);
	*bytes = frame.body;
	return 0;
}

void
mq_release_init(struct mq_release *r, struct mq *mq)
{
	*r = (struct mq_release){ mq, .fetcher = { fetch_body, &r->log } };
	mq_log_init(&r->log, &mq->store.dir);
}

void
mq_release_begin(struct mq_release *r)
{
	mq_log_close(&r->log);
	r->log.heartbeat = &r->mq->store.control->heartbeat;
	r->name[0] = '\0';
	mq_buf_clear(&r->records);
}

int
mq_release_open(struct mq_release *r, const struct mq_deferred *deferred,
    struct mq_error *e)
{
	struct mq_frame inner;
	struct mq_deferred stored;

	if (mq_log_read_head(&r->log, deferred->position, READ_AHEAD, &r->frame,
		e) == -1)
		return -1;
	if (mq_deferred_decode(&r->frame, &stored, &r->head, &inner, e) == -1)
		return -1;
	if (!mq_bytes_equal(r->head.topic, mq_bytes_of(r->name))) {
		(void)snprintf(r->name, sizeof(r->name), "%.*s",
		    MQ_BYTES_ARG(r->head.topic));
		if (mq_topic_find(r->mq, r->name, &r->topic, e) == -1)
			return -1;
	}
	mq_durability_raise_unit(r->mq, &r->durability, &r->topic);
	return r->topic.generation == deferred->generation;
}

/* The body is copied as it is, and keeps its compression and its checksum. */
int
mq_release_add(struct mq_release *r, struct mq_error *e)
{
	struct mq_store *const store = &r->mq->store;
	const struct mq_body body = { .parts[0].size = r->frame.size -
		    mq_frame_head_size(&r->frame),
		.checksum = r->frame.body_checksum,
		.fetcher = &r->fetcher,
		.where = r->frame.position };

	r->head.options = (r->head.options & MQ_BATCH_MANDATORY) |
	    MQ_BATCH_MOVED;
	mq_frame_id(&r->frame, &store->format.store_id, 0, &r->head.origin);
	return mq_unit_add_batch(store, &r->head, &body, false, NULL, e);
}

void
mq_release_free(struct mq_release *r)
{
	mq_log_close(&r->log);
	mq_buf_free(&r->records);
}

struct due {
	struct mq_release release;
	uint64_t generation;
	int64_t now_us;
};

/* The unit that copies the messages also removes their timers, so each message
 * is released exactly once. */
static int
build_due(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct due *const due = arg;
	struct mq_release *const r = &due->release;
	struct mq_items walk = mq_deferred_walk(&store->state, MQ_LIST_TIMERS,
	    due->generation);
	struct mq_work_record last = { .kind = MQ_WORK_RELEASE };
	uint64_t frames = 0, bytes = 0;
	struct mq_deferred deferred;
	int rc = 0;

	mq_release_begin(r);
	for (; frames < UNIT_FRAMES && bytes < UNIT_BYTES &&
	     (rc = mq_deferred_next(&walk, &deferred, e)) == 1 &&
	     deferred.due_us <= due->now_us;
	     frames++) {
		if ((rc = mq_release_open(r, &deferred, e)) == -1 ||
		    (rc == 1 && mq_release_add(r, e) == -1))
			return -1;
		bytes += deferred.size;
		last.deferred = deferred;
	}
	if (rc == -1 || frames == 0)
		return rc == -1 ? -1 : 0;
	mq_work_encode(&last, &r->records);
	return mq_unit_add_record(store, MQ_FRAME_WORK, &r->records, e);
}

/* A release that is lost in a crash is simply done again, so it is flushed only
 * if the topic requires that.  The flush is then immediate, because a plain
 * reader never calls mq_flush.  An event loop's handle has a thread for it. */
int
mq_release_write(struct mq_release *r, struct mq *mq, struct mq_write write,
    struct mq_error *e)
{
	int rc;

	write.producer = write.accepted = true;
	mq_release_init(r, mq);
	rc = mq_broker_write(mq, &write, e);
	if (rc == 0 && r->durability.flush != MQ_FLUSH_NONE)
		rc = mq_broker_require_flush(mq,
		    mq->store.no_wait ? MQ_FLUSH_ASYNC : MQ_FLUSH_SYNC, e);
	mq_release_free(r);
	return rc;
}

static int
release_some(struct mq *mq, uint64_t generation, int64_t now_us,
    struct mq_error *e)
{
	struct due due = { .generation = generation, .now_us = now_us };

	return mq_release_write(&due.release, mq,
	    (struct mq_write){ build_due, .arg = &due }, e);
}

static void
postpone(struct mq *mq, const char *why, int64_t *next_us)
{
	/* If damage has cut the view short, the reader reports that when it
	 * gets there. */
	if (!mq->release_stalled && mq->store.damage.status == 0)
		mq_notice(&mq->store.observer,
		    "delayed messages are due, but have to wait: %s", why);
	mq->release_stalled = true;
	*next_us = mq_sooner(*next_us, mq_clock_steady_us() + STALLED_US);
}

/* Whether to wait before trying to write.  A writer's view is private only
 * after a failed recovery.  Each write tries the recovery again and replaces
 * the caller's view, so attempts must be spaced out. */
static bool
has_just_failed_to_recover(struct mq *mq)
{
	if (mq->store.view != MQ_VIEW_PRIVATE || !mq->store.format.writable)
		return false;
	if (mq->private_view != mq->store.views)
		mq->recover_us = mq_clock_steady_us() + STALLED_US;
	mq->private_view = mq->store.views;
	return mq_clock_steady_us() < mq->recover_us;
}

/* After a release has failed, postpone it if the cause allows.  The messages
 * already in the queues can still be read, and consuming them is what frees
 * space. */
static int
postpone_after_error(struct mq *mq, int64_t *next_us, struct mq_error *e)
{
	if (e->status != EX_TEMPFAIL && e->status != EX_NOPERM &&
	    e->code != MQ_BAD_LOG)
		return -1;
	postpone(mq, e->what, next_us);
	return mq_store_refresh(&mq->store, e);
}

int
mq_release_due(struct mq *mq, uint64_t generation, bool promptly,
    int64_t *next_us, struct mq_error *e)
{
	struct mq_timers timers;
	int64_t now_us = 0;
	int released = 0, found = mq_store_is_replica(&mq->store, e);

	/* On a replica, the primary releases the messages. */
	if (found != 0)
		return found == -1 ? -1 : 0;
	while ((found = mq_timers_get(&mq->store.state, generation, &timers,
		    e)) == 1) {
		if (!released)
			now_us = mq_clock_wall_us();
		if (timers.first_due_us > now_us || (released && promptly)) {
			*next_us = mq_sooner(*next_us,
			    mq_clock_steady_at(timers.first_due_us));
			break;
		}
		if (has_just_failed_to_recover(mq)) {
			postpone(mq, "the store cannot be recovered for now",
			    next_us);
			break;
		}
		if (released)
			mq_lock_yield(&mq->store);
		if (release_some(mq, generation, now_us, e) == -1)
			return postpone_after_error(mq, next_us, e) == -1 ?
			    -1 :
			    released;
		mq->release_stalled = false;
		released = 1;
	}
	if (found != 1)
		return found == -1 ? -1 : released;
	if ((found = mq_delays_review(mq, generation, now_us, next_us, e)) ==
	    -1)
		return postpone_after_error(mq, next_us, e) == -1 ? -1 :
								    released;
	return released || found;
}

int
mq_release_each(struct mq *mq, int64_t *next_us, struct mq_error *e)
{
	struct mq_buf keys = { 0 };
	struct mq_decoder d = { 0 };
	int rc = mq_tree_is_used(&mq->store.state, e);

	if (rc == 1)
		rc = mq_state_list(&mq->store.state, MQ_KIND_TIMERS, &keys, e);
	d.rest = mq_buf_bytes(&keys);
	while (rc != -1 && mq_decoder_more(&d)) {
		struct mq_bytes key = mq_decode_string(&d);

		rc = mq_release_due(mq, mq_key_number(&key), false, next_us, e);
	}
	mq_buf_free(&keys);
	return rc == -1 ? -1 : 0;
}

static int
release_each(void *mq, struct mq_error *e)
{
	int64_t next_us = MQ_NEVER;

	return mq_timers_discard_orphans(mq, e) == -1 ?
	    -1 :
	    mq_release_each(mq, &next_us, e);
}

int
mq_release_all(struct mq *mq, struct mq_error *e)
{
	return mq_broker_read(mq, release_each, mq, e);
}
