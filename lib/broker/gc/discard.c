#include "broker/gc/discard.h"

#include "store/lock.h"
#include "store/replica/role.h"
#include "store/state/work_records.h"

#define UNIT_TIMERS 8192

int
mq_timers_discard_some(struct mq_store *store, uint64_t generation,
    struct mq_error *e)
{
	struct mq_items walk = mq_deferred_walk(&store->state, MQ_LIST_TIMERS,
	    generation);
	struct mq_work_record last = { .kind = MQ_WORK_RELEASE };
	struct mq_buf body = { 0 };
	size_t count = 0;
	int rc = 0;

	while (count < UNIT_TIMERS &&
	    (rc = mq_deferred_next(&walk, &last.deferred, e)) == 1)
		count++;
	if (rc == -1 || count == 0)
		return rc;
	if (rc == 0)
		last.deferred = (struct mq_deferred){ UINT64_MAX, generation,
			.due_us = MQ_NEVER };
	mq_work_encode(&last, &body);
	rc = mq_unit_add_record(store, MQ_FRAME_WORK, &body, e);
	mq_buf_free(&body);
	return rc;
}

struct discard {
	struct mq_store *store;
	uint64_t generation;
	/* Store->histories when the topic was known to be deleted. */
	uint64_t histories;
};

static int
has_timers(void *arg, struct mq_error *e)
{
	const struct discard *const d = arg;
	struct mq_timers timers;

	/* Stop after a recovery, which may have cut the topic's deletion from
	 * the log. */
	if (d->store->histories != d->histories)
		return 0;
	return mq_timers_get(&d->store->state, d->generation, &timers, e);
}

static int
build_discard(struct mq_store *store, void *arg, struct mq_error *e)
{
	const struct discard *const d = arg;
	const int found = has_timers(arg, e);

	return found == 1 ? mq_timers_discard_some(store, d->generation, e) :
			    found;
}

int
mq_timers_discard(struct mq *mq, uint64_t generation, struct mq_error *e)
{
	struct discard d = { &mq->store, generation, mq->store.histories };
	struct mq_write write = { build_discard, &d, .frees_space = true };
	int rc;

	while ((rc = mq_broker_read(mq, has_timers, &d, e)) == 1 &&
	    (rc = mq_broker_write(mq, &write, e)) == 0)
		mq_lock_yield(&mq->store);
	return rc == -1 && e->status != EX_TEMPFAIL ? -1 : 0;
}

static int
list_generations(struct mq_state *state, struct mq_buf *generations,
    struct mq_error *e)
{
	struct mq_buf names = { 0 };
	int rc = mq_state_list(state, MQ_KIND_TOPIC, &names, e);
	struct mq_decoder d = { .rest = mq_buf_bytes(&names) };

	while (rc != -1 && mq_decoder_more(&d)) {
		struct mq_topic_state topic;

		rc = mq_state_get_topic(state, mq_decode_string(&d), &topic, e);
		mq_buf_add(generations, &topic.generation, sizeof(uint64_t));
	}
	mq_buf_free(&names);
	mq_buf_sort_unique(generations);
	return rc == -1 ? -1 : mq_buf_check(generations, e);
}

/* List the timers before the topics.  A topic that is then missing has been
 * deleted, and is not just new. */
int
mq_timers_discard_orphans(struct mq *mq, struct mq_error *e)
{
	struct mq_state *const state = &mq->store.state;
	const uint64_t histories = mq->store.histories;
	struct mq_buf keys = { 0 }, live = { 0 };
	struct mq_decoder d = { 0 };
	int rc;

	if (mq->store.view != MQ_VIEW_SHARED || !mq->store.format.writable)
		return 0;
	if ((rc = mq_store_is_replica(&mq->store, e)) == 0 &&
	    (rc = mq_state_list(state, MQ_KIND_TIMERS, &keys, e)) == 0 &&
	    keys.size > 0)
		rc = list_generations(state, &live, e);
	for (d.rest = mq_buf_bytes(&keys); rc == 0 && mq_decoder_more(&d) &&
	     mq->store.histories == histories;) {
		struct mq_bytes key = mq_decode_string(&d);
		const uint64_t generation = mq_key_number(&key);

		if (mq_buf_find(&live, sizeof(generation), mq_compare_u64,
			&generation) == NULL)
			rc = mq_timers_discard(mq, generation, e);
	}
	mq_buf_free(&keys);
	mq_buf_free(&live);
	return rc == -1 ? -1 : mq_store_refresh(&mq->store, e);
}
