/* A queue reader: a position in one queue, with a cache of the next entries of
 * its consume queue.  Also searches of a consume queue by offset and by
 * time. */
#ifndef MQ_BROKER_CONSUME_QUEUE_READER_H
#define MQ_BROKER_CONSUME_QUEUE_READER_H

#include "log/messages.h"
#include "mq.h"
#include "store/store.h"

/* Smaller gaps between frames are cheaper to read than to skip. */
#define MQ_READ_GAP (8 * MQ_KIB)

struct mq_queue_reader {
	struct mq_queue queue;
	struct mq_queue_state state; /* as of the last mq_queue_reader_load */
	uint64_t offset;	     /* the next message to read */

	/* The cache of entries.  If placed is set, entries[at] is the entry
	 * that holds offset, and entries[have - 1] is the last. */
	bool placed;
	uint64_t index; /* index of entries[at] in the consume queue */
	size_t at, have, capacity;
	struct mq_entry *entries;
	uint64_t begun; /* the end of the log when entries were first read */
	bool overtaken; /* it skipped a gap that may have opened after that */

	/* Steady time of the next check that the holder of the queue's lease is
	 * alive. */
	int64_t probe_us;
	uint64_t stop_offset; /* where the time range ends, or UINT64_MAX */
	uint64_t end_offset;  /* without follow, the queue's end at opening */
	bool before_start;    /* the start time has not been reached yet */
	bool owned;	      /* this consumer may commit the queue */
	bool leaving;	      /* owned, but assigned to another member */
	bool coming;	      /* assigned to this member, but not yet owned */
	bool gone;	      /* the topic was deleted */
	uint64_t fetched;     /* the end of the last batch fetched */
	/* The offset given to mq_done, and the offset last committed. */
	uint64_t done, committed;
};

static inline bool
mq_queue_reader_is_active(const struct mq_queue_reader *reader)
{
	return reader->owned && !reader->leaving && !reader->gone;
}

/* As mq_store_recover_from_error, after reading without the write lock. */
bool mq_queue_reader_recover(struct mq_store *store, int *tries,
    struct mq_error *e);

/* Reload reader->state from the store. */
int mq_queue_reader_load(struct mq_store *store, struct mq_queue_reader *reader,
    struct mq_error *e);

/* Read one entry of the consume queue, bypassing the cache. */
int mq_queue_reader_entry(struct mq_store *store,
    const struct mq_queue_reader *reader, uint64_t index,
    struct mq_entry *entry, struct mq_error *e);

/* Set *index to the first entry that has a message at or after offset. */
int mq_queue_reader_find_offset(struct mq_store *store,
    const struct mq_queue_reader *reader, uint64_t offset, uint64_t *index,
    struct mq_error *e);

/* Set *offset to the first message stored at or after time_us, or to the end of
 * the queue if there is none. */
int mq_queue_reader_find_time(struct mq_store *store,
    const struct mq_queue_reader *reader, int64_t time_us, uint64_t *offset,
    struct mq_error *e);

/* Set *offset to the first message at or after a position in the log, or to the
 * end of the queue if there is none. */
int mq_queue_reader_find_position(struct mq_store *store,
    const struct mq_queue_reader *reader, uint64_t position, uint64_t *offset,
    struct mq_error *e);

/* Count the messages from offset on that lie in gaps, and the frame bytes of
 * the entries that the consume queue still has for them. */
int mq_queue_reader_measure_gaps(struct mq_store *store,
    const struct mq_queue_reader *reader, uint64_t offset, uint64_t *messages,
    uint64_t *bytes, struct mq_error *e);

/* Returns 1 with the next entry that is not in a gap in entries[at], reading up
 * to burst entries if necessary.  Returns 0 at the end of the queue as of the
 * last mq_queue_reader_load. */
int mq_queue_reader_peek(struct mq_store *store, struct mq_queue_reader *reader,
    size_t burst, struct mq_error *e);

/* Returns how many bytes to read from log to get the queue's next frame
 * together with the wanted frames that closely follow it.  filter may be NULL.
 */
size_t mq_queue_reader_ahead(const struct mq_queue_reader *reader,
    const struct mq_log *log, const struct mq_filter *filter);

/* Fail with MQ_BAD_QUEUE unless a batch is the one that the entry refers to. */
int mq_queue_reader_check_head(const struct mq_queue_reader *reader,
    const struct mq_entry *entry, const struct mq_batch_head *head,
    struct mq_error *e);

/* Read the head of an entry's frame from log, and check that it matches the
 * entry. ahead is the number of bytes to read ahead. */
int mq_queue_reader_read_head(const struct mq_queue_reader *reader,
    const struct mq_entry *entry, struct mq_log *log, size_t ahead,
    struct mq_frame *frame, struct mq_batch_head *head, struct mq_error *e);

/* Read the whole of an entry's frame, and start the unpacker on it. */
int mq_queue_reader_unpack(struct mq_store *store,
    const struct mq_queue_reader *reader, const struct mq_entry *entry,
    struct mq_log *log, size_t ahead, struct mq_unpacker *unpacker,
    struct mq_error *e);

/* Move past the entry that mq_queue_reader_peek found. */
void mq_queue_reader_advance(struct mq_queue_reader *reader);

#endif
