#include "pipe/output_offsets.h"

#define THIN_EVERY 4096

/* Behind a stage that never acts, a follower would gather marks without end.
 * Past so many, the newer ones are merged, and are retired later for it. */
#define MARKS_MAX 65536

struct mark {
	uint64_t end;
	uint64_t offset;
	uint32_t source;
};

static size_t
count(const struct mq_marks *marks)
{
	return MQ_BUF_COUNT(&marks->list, struct mark);
}

void
mq_marks_add(struct mq_marks *marks, uint64_t end, uint32_t source,
    uint64_t offset)
{
	const struct mark mark = { end, offset, source };
	struct mark *const last = count(marks) > marks->first ?
	    &MQ_BUF_ITEMS(&marks->list, struct mark)[count(marks) - 1] :
	    NULL;

	if (last != NULL && last->end == end && last->source == source)
		*last = mark;
	else
		mq_buf_add(&marks->list, &mark, sizeof(mark));
}

/* Returns true the first time for each source. */
static bool
see(struct mq_buf *seen, uint32_t source)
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
mq_marks_thin(struct mq_marks *marks, uint64_t after, uint64_t until)
{
	struct mark *const list = MQ_BUF_ITEMS(&marks->list, struct mark);
	const size_t total = count(marks);
	size_t kept = total;

	if (total < marks->thinned + mq_max(marks->thinned / 2, THIN_EVERY))
		return;
	mq_buf_clear(&marks->seen);
	for (size_t i = total; i-- > marks->first;)
		if (list[i].end > until ||
		    (list[i].end <= after && i - marks->first < MARKS_MAX) ||
		    see(&marks->seen, list[i].source))
			list[--kept] = list[i];
	mq_buf_drop(&marks->list, kept * sizeof(*list));
	marks->first = 0;
	marks->thinned = count(marks);
}

int
mq_marks_retire(struct mq_marks *marks, uint64_t proven,
    struct mq_consumer *consumer, struct mq_error *e)
{
	const struct mark *const list = MQ_BUF_ITEMS(&marks->list, struct mark);
	const size_t before = marks->first, total = count(marks);
	size_t at = before;

	if (mq_buf_check(&marks->list, e) == -1)
		return -1;
	for (; at < total && list[at].end <= proven; at++)
		if (at + 1 == total || list[at + 1].end > proven ||
		    list[at + 1].source != list[at].source)
			mq_done(consumer, list[at].source, list[at].offset);
	marks->first = at;
	if (at > total - total / 4 || at == total) {
		mq_buf_drop(&marks->list, at * sizeof(*list));
		marks->first = marks->thinned = 0;
	}
	return at > before;
}

void
mq_marks_free(struct mq_marks *marks)
{
	mq_buf_free(&marks->list);
	mq_buf_free(&marks->seen);
}
