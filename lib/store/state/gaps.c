#include "store/state/gaps.h"

#include "base/search.h"
#include "log/error_codes.h"
#include "log/messages.h"

void
mq_gaps_encode(struct mq_bytes topic, struct mq_queue_id queue,
    const struct mq_gaps *gaps, struct mq_buf *body)
{
	const struct mq_cursor_record head = { topic, queue,
		gaps->list[gaps->count - 1].end };
	uint64_t end = 0;

	mq_cursor_encode(&head, body);
	for (size_t i = 0; i < gaps->count; i++) {
		mq_buf_add_varint(body, gaps->list[i].first - end);
		end = gaps->list[i].end;
		mq_buf_add_varint(body, end - gaps->list[i].first);
	}
}

int
mq_gaps_decode(const struct mq_frame *frame, struct mq_cursor_record *head,
    struct mq_buf *list, struct mq_error *e)
{
	struct mq_decoder d = { .rest = frame->body };
	struct mq_gap gap = { 0 };

	mq_cursor_decode(&d, head);
	while (mq_decoder_more(&d)) {
		const uint64_t distance = mq_decode_varint(&d);
		const uint64_t count = mq_decode_varint(&d);

		if (count == 0 || distance > head->offset - gap.end ||
		    count > head->offset - gap.end - distance)
			return mq_frame_malformed(frame, e);
		gap.first = gap.end + distance;
		gap.end = gap.first + count;
		if (list != NULL)
			mq_buf_add(list, &gap, sizeof(gap));
	}
	if (d.bad || gap.end != head->offset)
		return mq_frame_malformed(frame, e);
	return list != NULL ? mq_buf_check(list, e) : 0;
}

static int
load_gaps(struct mq_log *log, uint64_t position, struct mq_gap_cache *cache,
    struct mq_error *e)
{
	struct mq_cursor_record head;
	struct mq_frame frame;

	cache->position = 0;
	mq_buf_clear(&cache->list);
	if (mq_log_read_head(log, position, 0, &frame, e) == -1)
		return -1;
	if (frame.type != MQ_FRAME_GAPS) /* superseded and packed away */
		return mq_fault(e, MQ_MOVED, "messages keep expiring");
	if (mq_log_read_body(log, 0, &frame, e) == -1 ||
	    mq_gaps_decode(&frame, &head, &cache->list, e) == -1)
		return -1;
	cache->position = position;
	return 0;
}

int
mq_gaps_get(struct mq_store *store, struct mq_state *state,
    struct mq_queue_id queue, struct mq_gaps *gaps, struct mq_error *e)
{
	struct mq_gap_cache *const cache =
	    &store->queues
		 .gaps[(queue.generation + queue.number) % MQ_QUEUE_FILES];
	int found;

	*gaps = (struct mq_gaps){ 0 };
	found = mq_state_get(state,
	    mq_key_in(MQ_KIND_GAPS, queue, mq_bytes_of("")), &gaps->position,
	    sizeof(gaps->position), e);
	if (found != 1)
		return found;
	if (cache->position != gaps->position) {
		struct mq_log log; /* store->log may be in use by the caller */

		mq_log_init(&log, &store->dir);
		found = load_gaps(&log, gaps->position, cache, e);
		mq_log_close(&log);
		if (found == -1)
			return -1;
	}
	gaps->list = MQ_BUF_ITEMS(&cache->list, struct mq_gap);
	gaps->count = MQ_BUF_COUNT(&cache->list, struct mq_gap);
	return 0;
}

const struct mq_gap *
mq_gaps_find(const struct mq_gaps *gaps, uint64_t first, uint64_t count)
{
	const size_t begun = mq_upper_bound(gaps->list, gaps->count,
	    sizeof(*gaps->list), mq_compare_u64, &first);

	return begun > 0 && first + count <= gaps->list[begun - 1].end ?
	    &gaps->list[begun - 1] :
	    NULL;
}

uint64_t
mq_gaps_overlap(const struct mq_gaps *gaps, uint64_t first, uint64_t end)
{
	uint64_t count = 0;

	for (size_t i = 0; i < gaps->count; i++) {
		const uint64_t to = mq_min(gaps->list[i].end, end);

		count += to - mq_min(mq_max(gaps->list[i].first, first), to);
	}
	return count;
}
