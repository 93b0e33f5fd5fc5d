#include "broker/group/cursors.h"

#include <stdlib.h>

#include "base/search.h"
#include "broker/broker.h"

static int
compare_cursors(const void *left, const void *right)
{
	const struct mq_cursor *const a = left, *const b = right;
	int order = mq_order(a->queue.generation, b->queue.generation);

	if (order == 0)
		order = strcmp(a->group, b->group);
	return order != 0 ? order : mq_order(a->queue.number, b->queue.number);
}

static int
index_state(void *state, struct mq_error *e)
{
	return mq_state_index(state, e);
}

int
mq_cursors_prepare(struct mq *mq, struct mq_error *e)
{
	return mq_broker_read(mq, index_state, &mq->store.state, e);
}

int
mq_cursors_load(struct mq_cursors *cursors, struct mq_state *state,
    struct mq_error *e)
{
	return mq_cursors_load_of(cursors, state, 0, e);
}

int
mq_cursors_load_of(struct mq_cursors *cursors, struct mq_state *state,
    uint64_t generation, struct mq_error *e)
{
	struct mq_buf keys = { 0 };
	int rc = generation == 0 ?
	    mq_state_list(state, MQ_KIND_CURSOR, &keys, e) :
	    mq_state_list_of(state, MQ_KIND_CURSOR, generation, &keys, e);
	struct mq_decoder d = { .rest = mq_buf_bytes(&keys) };

	mq_buf_clear(&cursors->list);
	mq_buf_clear(&cursors->names);
	/* Reserve all the room now, so that pointers to the names stay
	 * valid. */
	if (rc == 0 && mq_buf_room(&cursors->names, keys.size) == NULL)
		rc = mq_buf_check(&cursors->names, e);
	while (rc != -1 && mq_decoder_more(&d)) {
		struct mq_bytes group = mq_decode_string(&d);
		struct mq_cursor cursor = { mq_key_queue(&group),
			.group = (const char *)cursors->names.data +
			    cursors->names.size };

		mq_buf_add_bytes(&cursors->names, group);
		mq_buf_add(&cursors->names, "", 1);
		rc = mq_state_get_cursor(state, cursor.queue, group,
		    &cursor.offset, e);
		if (rc == 1)
			mq_buf_add(&cursors->list, &cursor, sizeof(cursor));
	}
	mq_buf_free(&keys);
	mq_buf_sort(&cursors->list, sizeof(struct mq_cursor), compare_cursors);
	return rc == -1 ? -1 : mq_buf_check(&cursors->list, e);
}

void
mq_cursors_free(struct mq_cursors *cursors)
{
	mq_buf_free(&cursors->list);
	mq_buf_free(&cursors->names);
}

/* Returns the index of the first cursor that does not sort before wanted. */
static size_t
lower_bound(const struct mq_cursor *cursors, size_t count,
    const struct mq_cursor *wanted)
{
	return mq_lower_bound(cursors, count, sizeof(*cursors), compare_cursors,
	    wanted);
}

bool
mq_cursors_next(const struct mq_cursors *cursors, uint64_t generation,
    struct mq_group_cursors *group_cursors)
{
	const struct mq_cursor *const all = MQ_BUF_ITEMS(&cursors->list,
	    struct mq_cursor);
	const size_t count = MQ_BUF_COUNT(&cursors->list, struct mq_cursor);
	struct mq_cursor wanted = { { generation, 0 }, .group = "" };
	const size_t first = group_cursors->cursors == NULL ?
	    lower_bound(all, count, &wanted) :
	    (size_t)(group_cursors->cursors - all) + group_cursors->count;

	if (first == count || all[first].queue.generation != generation)
		return false;
	wanted.group = all[first].group;
	wanted.queue.number = UINT32_MAX;
	*group_cursors = (struct mq_group_cursors){ all + first,
		lower_bound(all + first, count - first, &wanted) };
	return true;
}

uint64_t
mq_group_cursors_offset(const struct mq_group_cursors *group_cursors,
    uint32_t queue)
{
	struct mq_cursor wanted = group_cursors->cursors[0];
	size_t at;

	wanted.queue.number = queue;
	at = lower_bound(group_cursors->cursors, group_cursors->count, &wanted);
	return at < group_cursors->count &&
		group_cursors->cursors[at].queue.number == queue ?
	    group_cursors->cursors[at].offset :
	    0;
}

int
mq_group_missing(const struct mq_dir *dir, const char *group,
    struct mq_error *e)
{
	return mq_refuse(e, EX_NOINPUT, "group %s: no such group in %s", group,
	    dir->path);
}

int
mq_group_check(struct mq_store *store, const char *group, struct mq_error *e)
{
	struct mq_buf keys = { 0 };
	const int rc = mq_state_list(&store->state, MQ_KIND_CURSOR, &keys, e);
	struct mq_decoder d = { .rest = mq_buf_bytes(&keys) };
	bool found = false;

	while (rc == 0 && !found && mq_decoder_more(&d)) {
		struct mq_bytes key = mq_decode_string(&d);

		(void)mq_key_queue(&key);
		found = mq_bytes_equal(key, mq_bytes_of(group));
	}
	mq_buf_free(&keys);
	return rc == -1 || found ? rc : mq_group_missing(&store->dir, group, e);
}
