#include "store/state/deferred.h"

#include "base/clock.h"
#include "store/state/records.h"

void
mq_deferred_head_encode(const struct mq_deferred *deferred,
    struct mq_buf *fields)
{
	mq_buf_add_varint(fields, (uint64_t)deferred->due_us);
	mq_buf_add_varint(fields, deferred->transaction);
}

int
mq_deferred_decode(const struct mq_frame *frame, struct mq_deferred *deferred,
    struct mq_batch_head *head, struct mq_frame *inner, struct mq_error *e)
{
	struct mq_decoder d = { .rest = frame->fields };

	deferred->due_us = (int64_t)mq_decode_up_to(&d, INT64_MAX);
	deferred->transaction = mq_decode_up_to(&d, MQ_LIST_OWNER_MAX);
	if (d.bad)
		return mq_frame_malformed(frame, e);
	*inner = *frame;
	inner->fields = d.rest;
	if (mq_batch_head_decode(head, inner, e) == -1)
		return -1;
	if (!mq_name_is_safe(head->topic) ||
	    head->generation > MQ_LIST_OWNER_MAX)
		return mq_frame_malformed(frame, e);
	deferred->position = frame->position;
	deferred->generation = head->generation;
	deferred->count = head->count;
	deferred->size = frame->size;
	return 0;
}

static struct mq_item
item_of(const struct mq_deferred *deferred)
{
	const uint64_t sizes = (uint64_t)deferred->count << 32 | deferred->size;

	if (deferred->transaction == 0)
		return (struct mq_item){
			{ mq_list(MQ_LIST_TIMERS, deferred->generation),
			    (uint64_t)deferred->due_us, deferred->position, 0,
			    sizes }
		};
	return (struct mq_item){
		{ mq_list(MQ_LIST_PREPARED, deferred->transaction),
		    deferred->position, (uint64_t)deferred->due_us,
		    deferred->generation, sizes }
	};
}

/* An item that sorts after every real item of the list. */
static struct mq_item
end_of(enum mq_list_kind kind, uint64_t owner)
{
	return (struct mq_item){ { mq_list(kind, owner), UINT64_MAX } };
}

struct mq_items
mq_deferred_walk(struct mq_state *state, enum mq_list_kind kind, uint64_t owner)
{
	return (struct mq_items){ state, .from.word[0] = mq_list(kind, owner) };
}

int
mq_deferred_next(struct mq_items *items, struct mq_deferred *deferred,
    struct mq_error *e)
{
	struct mq_item item;
	const uint64_t *const word = item.word;
	const int rc = mq_items_next(items, &item, e);
	uint64_t owner;

	if (rc != 1)
		return rc;
	owner = word[0] & MQ_LIST_OWNER_MAX;
	if (word[0] == mq_list(MQ_LIST_TIMERS, owner))
		*deferred = (struct mq_deferred){ word[2], owner,
			.due_us = (int64_t)word[1] };
	else if (word[0] == mq_list(MQ_LIST_PREPARED, owner))
		*deferred = (struct mq_deferred){ word[1], word[3], owner,
			.due_us = (int64_t)word[2] };
	else
		return 0; /* only other kinds of list follow */
	deferred->count = (uint32_t)(word[4] >> 32);
	deferred->size = (uint32_t)word[4];
	return 1;
}

int
mq_deferred_has_prepared(struct mq_state *state, uint64_t generation,
    struct mq_error *e)
{
	struct mq_items walk = mq_deferred_walk(state, MQ_LIST_PREPARED, 0);
	struct mq_deferred deferred;
	int rc;

	walk.started = true; /* do not stop at the end of one list */
	while ((rc = mq_deferred_next(&walk, &deferred, e)) == 1 &&
	    deferred.generation != generation)
		continue;
	return rc;
}

int
mq_timers_get(struct mq_state *state, uint64_t generation,
    struct mq_timers *timers, struct mq_error *e)
{
	const int found = mq_state_get(state,
	    mq_key_at(MQ_KIND_TIMERS, generation), timers, sizeof(*timers), e);

	if (found != 1)
		timers->first_due_us = MQ_NEVER;
	return found;
}

static int
put_timers(struct mq_state *state, uint64_t generation,
    const struct mq_timers *timers, struct mq_error *e)
{
	const struct mq_key key = mq_key_at(MQ_KIND_TIMERS, generation);

	return timers->messages == 0 ?
	    mq_state_remove(state, key, sizeof(*timers), e) :
	    mq_state_put(state, key, timers, sizeof(*timers), e);
}

static int
count_timers(struct mq_state *state, const struct mq_deferred *added,
    size_t count, struct mq_error *e)
{
	struct mq_timers timers;

	if (mq_timers_get(state, added->generation, &timers, e) == -1)
		return -1;
	for (size_t i = 0; i < count; i++)
		timers.messages += added[i].count;
	timers.first_due_us = mq_sooner(timers.first_due_us, added->due_us);
	return put_timers(state, added->generation, &timers, e);
}

int
mq_deferred_add(struct mq_state *state, const struct mq_deferred *deferred,
    size_t count, struct mq_error *e)
{
	while (count > 0) {
		struct mq_item items[MQ_PAGE_WORDS / MQ_ITEM_WORDS];
		size_t n = 1;
		int added;

		items[0] = item_of(deferred);
		while (n < count && n < MQ_COUNT(items) &&
		    (items[n] = item_of(&deferred[n])).word[0] ==
			items[0].word[0])
			n++;
		if ((added = mq_tree_add_some(state, items, n, e)) == -1 ||
		    (added > 0 && deferred->transaction == 0 &&
			count_timers(state, deferred, (size_t)added, e) == -1))
			return -1;
		n = added > 0 ? (size_t)added : 1;
		deferred += n;
		count -= n;
	}
	return 0;
}

int
mq_delays_get(struct mq_state *state, uint64_t generation,
    struct mq_delays *delays, struct mq_error *e)
{
	return mq_state_get(state, mq_key_at(MQ_KIND_CLOCK, generation), delays,
	    sizeof(*delays), e);
}

int
mq_delays_put(struct mq_state *state, uint64_t generation,
    const struct mq_delays *delays, struct mq_error *e)
{
	return mq_state_put(state, mq_key_at(MQ_KIND_CLOCK, generation), delays,
	    sizeof(*delays), e);
}

int
mq_delays_record(struct mq_state *state, uint64_t generation, int64_t time_us,
    struct mq_error *e)
{
	struct mq_delays delays;

	if (mq_delays_get(state, generation, &delays, e) == -1)
		return -1;
	if (time_us <= delays.newest_us)
		return 0;
	return mq_delays_put(state, generation,
	    &(struct mq_delays){ .newest_us = time_us }, e);
}

static int
has_item(struct mq_state *state, struct mq_item wanted, struct mq_error *e)
{
	struct mq_item item;
	const int found = mq_tree_find(state, wanted, &item, e);

	return found == 1 ? memcmp(&item, &wanted, sizeof(item)) == 0 : found;
}

int
mq_deferred_is_waiting(struct mq_state *state,
    const struct mq_deferred *deferred, struct mq_error *e)
{
	struct mq_deferred committed = *deferred;
	const int found = has_item(state, item_of(deferred), e);

	if (found != 0 || deferred->transaction == 0)
		return found;
	committed.transaction = 0; /* it may be committed but not yet due */
	return has_item(state, item_of(&committed), e);
}

int
mq_timers_remove(struct mq_state *state, uint64_t generation, int64_t due_us,
    uint64_t position, struct mq_error *e)
{
	struct mq_items walk = mq_deferred_walk(state, MQ_LIST_TIMERS,
	    generation);
	struct mq_timers timers;
	struct mq_deferred deferred;
	int rc = mq_timers_get(state, generation, &timers, e);

	if (rc != 1)
		return rc;
	while ((rc = mq_deferred_next(&walk, &deferred, e)) == 1 &&
	    (deferred.due_us < due_us ||
		(deferred.due_us == due_us && deferred.position <= position)))
		timers.messages -= deferred.count;
	if (rc == -1 ||
	    mq_tree_remove_below(state,
		rc == 1 ? item_of(&deferred) :
			  end_of(MQ_LIST_TIMERS, generation),
		e) == -1)
		return -1;
	timers.first_due_us = rc == 1 ? deferred.due_us : MQ_NEVER;
	return put_timers(state, generation, &timers, e);
}

int
mq_txn_get(struct mq_state *state, struct mq_bytes name,
    struct mq_txn_state *txn, struct mq_error *e)
{
	return mq_state_get(state, mq_key_of(MQ_KIND_TRANSACTION, name), txn,
	    sizeof(*txn), e);
}

int
mq_txn_put(struct mq_state *state, struct mq_bytes name,
    const struct mq_txn_state *txn, struct mq_error *e)
{
	if (txn->status != MQ_TXN_OPEN &&
	    mq_tree_remove_below(state, end_of(MQ_LIST_PREPARED, txn->id), e) ==
		-1)
		return -1;
	return mq_state_put(state, mq_key_of(MQ_KIND_TRANSACTION, name), txn,
	    sizeof(*txn), e);
}
