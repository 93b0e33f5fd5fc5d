#include "pipe/output_offsets.h"

#define THIN_EVERY 4096

/* Behind a stage that never acts, a follower would collect entries without end.
 * Beyond this many the newer ones are merged, which only delays their
 * commit. */
#define ENTRIES_MAX 65536

struct entry {
	uint64_t end;
	uint64_t offset;
	uint32_t source;
};

static size_t
entry_count(const struct mq_output_offsets *offsets)
{
	return MQ_BUF_COUNT(&offsets->list, struct entry);
}

void
mq_output_offsets_add(struct mq_output_offsets *offsets, uint64_t end,
    uint32_t source, uint64_t offset)
{
	const struct entry entry = { end, offset, source };
	struct entry *const last = entry_count(offsets) > offsets->first ?
	    &MQ_BUF_ITEMS(&offsets->list,
		struct entry)[entry_count(offsets) - 1] :
	    NULL;

	if (last != NULL && last->end == end && last->source == source)
		*last = entry;
	else
		mq_buf_add(&offsets->list, &entry, sizeof(entry));
}

/* Flag a queue as seen. Returns true if it was not flagged before. */
static bool
is_first_sight(struct mq_buf *seen, uint32_t source)
{
	while (seen->size <= source && !seen->failed)
		mq_buf_add_le(seen, 0, 1);
	if (seen->failed)
		return true;
	if (seen->data[source] != 0)
		return false;
	seen->data[source] = 1;
	return true;
}

void
mq_output_offsets_thin(struct mq_output_offsets *offsets, uint64_t after,
    uint64_t until)
{
	struct entry *const list = MQ_BUF_ITEMS(&offsets->list, struct entry);
	const size_t total = entry_count(offsets);
	size_t kept = total;

	if (total < offsets->thinned + mq_max(offsets->thinned / 2, THIN_EVERY))
		return;
	mq_buf_clear(&offsets->seen);
	for (size_t i = total; i-- > offsets->first;)
		if (list[i].end > until ||
		    (list[i].end <= after &&
			i - offsets->first < ENTRIES_MAX) ||
		    is_first_sight(&offsets->seen, list[i].source))
			list[--kept] = list[i];
	mq_buf_drop(&offsets->list, kept * sizeof(*list));
	offsets->first = 0;
	offsets->thinned = entry_count(offsets);
}

int
mq_output_offsets_mark_done(struct mq_output_offsets *offsets, uint64_t proven,
    struct mq_consumer *consumer, struct mq_error *e)
{
	const struct entry *const list = MQ_BUF_ITEMS(&offsets->list,
	    struct entry);
	const size_t before = offsets->first, total = entry_count(offsets);
	size_t at = before;

	if (mq_buf_check(&offsets->list, e) == -1)
		return -1;
	for (; at < total && list[at].end <= proven; at++)
		if (at + 1 == total || list[at + 1].end > proven ||
		    list[at + 1].source != list[at].source)
			mq_done(consumer, list[at].source, list[at].offset);
	offsets->first = at;
	if (at > total - total / 4 || at == total) {
		mq_buf_drop(&offsets->list, at * sizeof(*list));
		offsets->first = offsets->thinned = 0;
	}
	return at > before;
}

void
mq_output_offsets_free(struct mq_output_offsets *offsets)
{
	mq_buf_free(&offsets->list);
	mq_buf_free(&offsets->seen);
}
