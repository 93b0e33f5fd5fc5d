/* mq_gc for a local store.  It plans what expires without holding the lock
 * (retention.c), records that in the log, and then reclaims the space
 * (store/gc/reclaim.c). */
#include <bsd/string.h>

#include "broker/gc/retention.h"
#include "broker/produce/producer.h"
#include "broker/produce/release.h"

#include "log/error_codes.h"
#include "store/gc/reclaim.h"
#include "store/lock.h"
#include "store/replica/replicas.h"
#include "store/replica/role.h"
#include "store/reserve.h"
#include "store/state/records.h"

struct gc {
	struct mq *mq;
	const struct mq_gc_options *options;
	struct mq_buf names;
	struct mq_cursors cursors;
	struct mq_buf replicas;
	/* The store is a replica, and only follows its primary's expiries. */
	bool replica;
	struct mq_buf expiries;
	struct mq_gap_plan gaps;
	uint64_t histories; /* store->histories when the plan was made */
	bool replanned;
	uint64_t unique_window_us; /* the longest of any topic */
	struct mq_buf body;
};

static size_t
expiry_count(const struct gc *gc)
{
	return MQ_BUF_COUNT(&gc->expiries, struct mq_expiry);
}

static struct mq_expiry *
expiry_at(const struct gc *gc, size_t index)
{
	return &MQ_BUF_ITEMS(&gc->expiries, struct mq_expiry)[index];
}

/* Returns 1 if the topic's settings are intact.  A repair may have removed the
 * frame that said to keep the topic for ever, so otherwise nothing may
 * expire. */
static int
has_settings(struct mq_store *store, const char *name, struct mq_error *e)
{
	struct mq_topic_state topic;
	const int found = mq_state_get_topic(&store->state, mq_bytes_of(name),
	    &topic, e);

	if (found != 1 || topic.position >= topic.generation)
		return found;
	mq_notice(&store->observer,
	    "topic %s: its settings were lost in a repair; nothing expires until mq-topic set gives it some",
	    name);
	return 0;
}

static int
plan_expiries(void *arg, struct mq_error *e)
{
	struct gc *const gc = arg;
	struct mq *const mq = gc->mq;
	struct mq_holders holders = { .cursors = &gc->cursors };
	const char *name = NULL;

	if (mq->store.damage.status != 0) {
		*e = mq->store.damage;
		return -1;
	}
	mq_buf_clear(&gc->expiries);
	mq_gap_plan_free(&gc->gaps);
	gc->histories = mq->store.histories;
	if (mq_defaults_load(mq, e) == -1 ||
	    mq_topic_names(mq, MQ_ADMIN, &gc->names, e) == -1 ||
	    mq_cursors_load(&gc->cursors, &mq->store.state, e) == -1 ||
	    mq_replicas_list(&mq->store, &gc->replicas, e) == -1)
		return -1;
	holders.replica = mq_replicas_slowest(&gc->replicas);
	while ((name = mq_names_next(&gc->names, name)) != NULL) {
		struct mq_settings fallbacks = gc->options->fallbacks;
		size_t next = expiry_count(gc);
		struct mq_topic topic;
		int rc = gc->replica ? 1 : has_settings(&mq->store, name, e);

		if (rc == 1 && (rc = mq_topic_find(mq, name, &topic, e)) == 1) {
			gc->unique_window_us = mq_max(gc->unique_window_us,
			    topic.settings.value[MQ_SET_UNIQUE_WINDOW]);
			fallbacks.given &= ~topic.settings.given;
			mq_settings_apply(&topic.settings, &fallbacks);
			rc = gc->replica ?
			    mq_retention_follow(mq, name, &topic, &gc->expiries,
				e) :
			    mq_retention_plan(mq, name, &topic, &holders,
				&gc->expiries, &gc->gaps, e);
		}
		/* Another mq-gc may just have trimmed the queue, so plan once
		 * more before treating this as damage. */
		if (rc == -1 && e->code == MQ_BAD_QUEUE && !gc->replanned) {
			gc->replanned = true;
			e->code = MQ_MOVED;
		}
		if (rc == -1)
			return -1;
		for (; next < expiry_count(gc); next++)
			expiry_at(gc, next)->name = (size_t)(name -
			    (const char *)gc->names.data);
	}
	return 0;
}

/* Move the start of a queue in the state.  The log does not record this,
 * because entry indexes are specific to one store's consume queue files. */
static int
move_head(struct mq_state *state, const struct mq_expiry *expiry,
    struct mq_error *e)
{
	struct mq_queue_state queue;

	if (mq_state_get_queue(state, expiry->queue, &queue, e) == -1)
		return -1;
	queue.first_offset = expiry->to_offset;
	queue.first_entry = expiry->first_entry;
	queue.bytes -= expiry->bytes;
	return mq_state_put_queue(state, expiry->queue, &queue, e);
}

/* Write the planned expiries.  The plan was made without the lock, so skip any
 * queue that has changed since, for example because a group has appeared or
 * moved back.  The next run handles it. */
static int
build_expiry(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct gc *const gc = arg;

	mq_buf_clear(&gc->body);
	if (gc->histories != store->histories)
		mq_gap_plan_free(&gc->gaps);
	if (mq_cursors_load(&gc->cursors, &store->state, e) == -1 ||
	    mq_gap_plan_write(&gc->gaps, store, &gc->cursors, e) == -1)
		return -1;
	for (size_t i = 0; i < expiry_count(gc); i++) {
		struct mq_expiry *const expiry = expiry_at(gc, i);
		const struct mq_cursor_record record = {
			mq_bytes_of((const char *)gc->names.data +
			    expiry->name),
			expiry->queue, expiry->to_offset
		};
		struct mq_queue_state queue;
		const int found = mq_state_get_queue(&store->state,
		    expiry->queue, &queue, e);

		if (found == -1)
			return -1;
		if (!found || gc->histories != store->histories ||
		    queue.first_offset != expiry->from_offset ||
		    (expiry->keeps_unread &&
			mq_unread_floor(&gc->cursors, expiry->queue) <
			    expiry->to_offset &&
			expiry->to_offset > expiry->from_offset)) {
			expiry->to_offset = expiry->from_offset;
			continue;
		}
		if (move_head(&store->state, expiry, e) == -1)
			return -1;
		mq_cursor_encode(&record, &gc->body);
	}
	if (gc->body.size == 0)
		return mq_buf_check(&gc->body, e);
	return mq_unit_add_record(store, MQ_FRAME_EXPIRY, &gc->body, e);
}

/* On a replica, move the starts of the queues without adding a frame.  The
 * snapshot is marked as out of date, since it must be saved again before the
 * entries are removed even if the log has not grown. */
static int
build_following(struct mq_store *store, void *arg, struct mq_error *e)
{
	const struct gc *const gc = arg;

	for (size_t i = 0;
	     gc->histories == store->histories && i < expiry_count(gc); i++) {
		const struct mq_expiry *const expiry = expiry_at(gc, i);
		struct mq_queue_state queue;
		const int found = mq_state_get_queue(&store->state,
		    expiry->queue, &queue, e);

		if (found == -1 ||
		    (found && queue.first_offset == expiry->from_offset &&
			queue.first_entry == expiry->from_entry &&
			move_head(&store->state, expiry, e) == -1))
			return -1;
	}
	if (store->control->snapshot == store->control->end)
		store->control->snapshot--;
	return 0;
}

static bool
drops_unread(const struct gc *gc)
{
	const struct mq_settings *const fallbacks = &gc->options->fallbacks;

	return mq_setting_given(fallbacks, MQ_SET_UNREAD) &&
	    fallbacks->value[MQ_SET_UNREAD] == MQ_UNREAD_DROP;
}

/* Forget the replicas that lack expired frames, because packing keeps every
 * frame that a known replica lacks.  An attached replica is about to get those
 * frames, and is not forgotten. */
static int
forget_lagging_replicas(struct gc *gc, struct mq_error *e)
{
	struct mq_store *const store = &gc->mq->store;
	uint64_t reach = 0;

	for (size_t i = 0; i < expiry_count(gc); i++)
		if (expiry_at(gc, i)->to_offset > expiry_at(gc, i)->from_offset)
			reach = mq_max(reach, expiry_at(gc, i)->reach);
	for (size_t i = 0; i < mq_gap_plan_size(&gc->gaps); i++)
		reach = mq_max(reach, mq_gap_plan_at(&gc->gaps, i)->reach);
	for (size_t i = 0; i < MQ_BUF_COUNT(&gc->replicas, struct mq_replica);
	     i++) {
		const struct mq_replica *const replica =
		    &MQ_BUF_ITEMS(&gc->replicas, struct mq_replica)[i];

		if (replica->attached || replica->flushed >= reach)
			continue;
		if (mq_local_forget_replica(gc->mq, replica->name, e) == -1 &&
		    e->status != EX_NOINPUT)
			return -1;
		mq_notice(&store->observer,
		    "replica %s is left behind; it needs mq-replicate -f or --reseed",
		    replica->name);
	}
	return 0;
}

static void
set_reclaim_options(const struct gc *gc, struct mq_reclaim *reclaim)
{
	const int64_t after_us = gc->options->pack_after_us;

	reclaim->replica = gc->replica;
	reclaim->segment_bytes = gc->mq->defaults.value[MQ_SET_SEGMENT_SIZE];
	reclaim->low_on_space = mq_reserve_is_low(&gc->mq->store,
	    gc->mq->defaults.value[MQ_SET_MIN_FREE]);
	reclaim->unique_window_us = (int64_t)gc->unique_window_us;
	reclaim->pack_before_us = after_us == MQ_NEVER ?
	    INT64_MIN :
	    mq_clock_wall_us() - after_us;
	for (size_t i = 0; i < expiry_count(gc); i++)
		reclaim->expired |= expiry_at(gc, i)->to_offset !=
		    expiry_at(gc, i)->from_offset;
	for (size_t i = 0; i < mq_gap_plan_size(&gc->gaps); i++)
		reclaim->expired |= mq_gap_plan_at(&gc->gaps, i)->messages > 0;
}

static void
apply_planned_gaps(void *plan_expiries, struct mq_queue_id queue,
    struct mq_gaps *gaps)
{
	mq_gap_plan_apply(plan_expiries, queue, gaps);
}

static int
estimate_reclaim(struct gc *gc, struct mq_reclaim *reclaim, struct mq_error *e)
{
	struct mq_liveness liveness = { .adjust_gaps = apply_planned_gaps,
		.arg = &gc->gaps };
	int rc = mq_store_copy_state(&gc->mq->store, &liveness.state, e);

	set_reclaim_options(gc, reclaim);
	for (size_t i = 0; rc == 0 && i < expiry_count(gc); i++)
		rc = move_head(&liveness.state, expiry_at(gc, i), e);
	if (rc == 0 &&
	    (rc = mq_liveness_count(&gc->mq->store, &liveness, e)) == 0)
		mq_reclaim_estimate(&liveness, reclaim);
	mq_liveness_free(&liveness);
	return rc;
}

/* A dry run.  The layout lock stops other processes from packing segments or
 * trimming queues between the plan and the estimate. */
static int
plan_dry_run(struct gc *gc, struct mq_reclaim *reclaim, struct mq_error *e)
{
	struct mq_store *const store = &gc->mq->store;
	int tries = 0, rc;

	if (mq_layout_lock(store, MQ_LAYOUT_READ, e) == -1)
		return -1;
	do
		if ((rc = mq_broker_read(gc->mq, plan_expiries, gc, e)) == 0)
			rc = estimate_reclaim(gc, reclaim, e);
	while (rc == -1 && mq_store_recover_from_error(store, &tries, e));
	mq_layout_unlock(store);
	return rc;
}

/* Add expired messages to a topic's entry in the report.  Calls come in the
 * order of the topics' names. */
static void
report_expired(struct mq_gc_report *report, const char *name, uint64_t messages,
    uint64_t bytes)
{
	const size_t count = MQ_BUF_COUNT(&report->topics, struct mq_gc_topic);
	struct mq_gc_topic *const topics = MQ_BUF_ITEMS(&report->topics,
	    struct mq_gc_topic);
	struct mq_gc_topic topic = { .messages = messages, .bytes = bytes };

	if (count > 0 && strcmp(topics[count - 1].name, name) == 0) {
		topics[count - 1].messages += messages;
		topics[count - 1].bytes += bytes;
	} else if (messages > 0) {
		(void)strlcpy(topic.name, name, sizeof(topic.name));
		mq_buf_add(&report->topics, &topic, sizeof(topic));
	}
}

static void
report_topics(const struct gc *gc, struct mq_gc_report *report)
{
	const char *name = NULL;
	size_t i = 0, j = 0;

	while ((name = mq_names_next(&gc->names, name)) != NULL) {
		const size_t at = (size_t)(name - (const char *)gc->names.data);

		for (; i < expiry_count(gc) && expiry_at(gc, i)->name == at;
		     i++) {
			const struct mq_expiry *const expiry = expiry_at(gc, i);

			if (expiry->to_offset > expiry->from_offset)
				report_expired(report, name,
				    expiry->to_offset - expiry->from_offset -
					expiry->gap_messages,
				    expiry->bytes - expiry->gap_bytes);
		}
		for (; j < mq_gap_plan_size(&gc->gaps) &&
		     strcmp(mq_gap_plan_at(&gc->gaps, j)->topic, name) == 0;
		     j++)
			report_expired(report, name,
			    mq_gap_plan_at(&gc->gaps, j)->messages,
			    mq_gap_plan_at(&gc->gaps, j)->bytes);
	}
}

static void
report_released_replicas(const struct gc *gc)
{
	for (size_t i = 0; i < MQ_BUF_COUNT(&gc->replicas, struct mq_replica);
	     i++) {
		const struct mq_replica *const replica =
		    &MQ_BUF_ITEMS(&gc->replicas, struct mq_replica)[i];

		if (replica->released)
			mq_notice(&gc->mq->store.observer,
			    "replica %s is full or too far behind; nothing is kept for it",
			    replica->name);
	}
}

static int
expire(struct gc *gc, struct mq_error *e)
{
	struct mq_write write = { build_expiry, gc, .frees_space = true };

	if (mq_release_all(gc->mq, e) == -1 ||
	    mq_idempotent_sweep(gc->mq, e) == -1 ||
	    mq_broker_read(gc->mq, plan_expiries, gc, e) == -1 ||
	    (expiry_count(gc) + mq_gap_plan_size(&gc->gaps) > 0 &&
		(mq_cursors_prepare(gc->mq, e) == -1 ||
		    mq_broker_write(gc->mq, &write, e) == -1 ||
		    mq_broker_make_change_durable(gc->mq, e) == -1)))
		return -1;
	return drops_unread(gc) ? forget_lagging_replicas(gc, e) : 0;
}

static int
follow_expiries(struct gc *gc, struct mq_error *e)
{
	struct mq_write write = { build_following, gc,
		.kind = MQ_WRITE_AMENDMENT };

	if (mq_broker_read(gc->mq, plan_expiries, gc, e) == -1)
		return -1;
	return expiry_count(gc) > 0 ? mq_broker_write(gc->mq, &write, e) : 0;
}

static int
expire_and_reclaim(struct gc *gc, struct mq_reclaim *reclaim,
    struct mq_error *e)
{
	if (mq_store_need_write(&gc->mq->store, e) == -1 ||
	    (gc->replica ? follow_expiries(gc, e) : expire(gc, e)) == -1)
		return -1;
	set_reclaim_options(gc, reclaim);
	return mq_store_reclaim(&gc->mq->store, reclaim, e);
}

static int
collect(struct gc *gc, struct mq_gc_report *report, struct mq_error *e)
{
	struct mq_reclaim reclaim = { 0 };
	const int rc = gc->options->dry_run ?
	    plan_dry_run(gc, &reclaim, e) :
	    expire_and_reclaim(gc, &reclaim, e);

	report_released_replicas(gc);
	if (rc == 0)
		report_topics(gc, report);
	report->segments = reclaim.segments;
	report->bytes_before = reclaim.bytes_before;
	report->bytes_after = reclaim.bytes_after;
	return rc == -1 ? -1 : mq_buf_check(&report->topics, e);
}

int
mq_local_gc(struct mq *mq, const struct mq_gc_options *options,
    struct mq_gc_report *report, struct mq_error *e)
{
	struct gc gc = { mq, options, .histories = 0 };
	int rc = mq_store_is_replica(&mq->store, e);

	gc.replica = rc == 1;
	if (rc != -1)
		rc = collect(&gc, report, e);
	mq_buf_free(&gc.replicas);
	mq_buf_free(&gc.names);
	mq_cursors_free(&gc.cursors);
	mq_buf_free(&gc.expiries);
	mq_gap_plan_free(&gc.gaps);
	mq_buf_free(&gc.body);
	return rc;
}
