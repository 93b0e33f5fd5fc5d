#include "store/index/index.h"

#include "base/checksum.h"
#include "store/index/index_build.h"

/*
 * Update the index and list its files.  Errors are ignored: whatever is not
 * indexed gets scanned, and the scan reports any damage when it reaches it.
 */
static void
update_and_list(struct mq_lookup *lookup)
{
	struct mq_store *const store = lookup->in->store;
	struct mq_error ignored;

	(void)mq_index_update(store, MQ_INDEX_IF_FREE, &ignored);
	if (mq_index_list(store, false, &lookup->ranges, &ignored) == -1)
		mq_buf_clear(&lookup->ranges);
	lookup->next_range = 0;
}

void
mq_lookup_begin(struct mq_lookup *lookup, struct mq_index_log *in,
    struct mq_bytes key, int64_t since_us, int64_t until_us)
{
	*lookup = (struct mq_lookup){ in, mq_checksum(0, key), since_us,
		until_us, .file.fd = -1, .rebuilt_at = UINT64_MAX };
	update_and_list(lookup);
}

/*
 * Deal with a file that is damaged, or has just been replaced by another.
 * Rebuild it once; if that does not help, scan its range of the log.
 */
static void
handle_bad_file(struct mq_lookup *lookup, struct mq_range range)
{
	struct mq_store *const store = lookup->in->store;
	struct mq_error ignored;

	mq_index_file_close(&lookup->file);
	if (lookup->rebuilt_at == lookup->position) {
		lookup->scan_end = range.end;
		return;
	}
	lookup->rebuilt_at = lookup->position;
	if (store->format.writable)
		(void)mq_index_remove(store, range, &ignored);
	update_and_list(lookup);
}

/*
 * Open the file that covers the position, or else set how far to scan the log.
 */
static void
open_file_or_scan(struct mq_lookup *lookup)
{
	const struct mq_range *const ranges = MQ_BUF_ITEMS(&lookup->ranges,
	    struct mq_range);
	const size_t count = MQ_BUF_COUNT(&lookup->ranges, struct mq_range);
	size_t i = lookup->next_range;

	while (i < count && ranges[i].end <= lookup->position)
		i++;
	lookup->next_range = i;
	if (i == count)
		lookup->scan_end = UINT64_MAX;
	else if (ranges[i].start > lookup->position)
		lookup->scan_end = ranges[i].start;
	else if (!mq_index_log_open_file(lookup->in, ranges[i], &lookup->file))
		handle_bad_file(lookup, ranges[i]);
}

/* step_in_file and step_in_log return 1 if they found a messages frame. */
static int
step_in_file(struct mq_lookup *lookup, struct mq_frame *frame,
    struct mq_error *e)
{
	const struct mq_index_head *const head = &lookup->file.head;
	const uint64_t from = mq_max(lookup->position, head->base) - head->base;
	uint64_t entry = UINT64_MAX, position;
	int found;

	if (head->newest_us >= lookup->since_us &&
	    head->oldest_us <= lookup->until_us && from < UINT32_MAX &&
	    !mq_index_file_seek(&lookup->file,
		mq_index_entry(lookup->hash, from), &entry)) {
		handle_bad_file(lookup, head->range);
		return 0;
	}
	position = head->base + (entry & UINT32_MAX);
	if (entry == UINT64_MAX || entry >> 32 != lookup->hash ||
	    position >= lookup->in->limit) {
		lookup->position = head->range.end;
		mq_index_file_close(&lookup->file);
		return 0;
	}
	found = mq_index_log_head(lookup->in, position, frame, e);
	lookup->position = position + (found == 1 ? frame->size : 1);
	return found;
}

static int
step_in_log(struct mq_lookup *lookup, struct mq_frame *frame,
    struct mq_error *e)
{
	const uint64_t position = lookup->position;

	if (mq_index_log_around(lookup->in, position, frame, e) == -1)
		return -1;
	lookup->position = frame->position + frame->size;
	return frame->position == position && frame->type == MQ_FRAME_MESSAGES;
}

int
mq_lookup_next(struct mq_lookup *lookup, struct mq_frame *frame,
    struct mq_error *e)
{
	while (lookup->position < lookup->in->limit) {
		int rc = 0;

		if (lookup->file.fd != -1)
			rc = step_in_file(lookup, frame, e);
		else if (lookup->position < lookup->scan_end)
			rc = step_in_log(lookup, frame, e);
		else
			open_file_or_scan(lookup);
		if (rc == -1 ||
		    (rc == 1 && frame->time_us >= lookup->since_us &&
			frame->time_us <= lookup->until_us))
			return rc;
	}
	return 0;
}

void
mq_lookup_end(struct mq_lookup *lookup)
{
	mq_index_file_close(&lookup->file);
	mq_buf_free(&lookup->ranges);
}
