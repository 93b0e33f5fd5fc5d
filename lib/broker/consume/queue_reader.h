/* A reader's place in one queue, and searches of its consume queue. */
#ifndef MQ_BROKER_CONSUME_QUEUE_READER_H
#define MQ_BROKER_CONSUME_QUEUE_READER_H

#include "log/messages.h"
#include "store/store.h"

struct mq_source {
	struct mq_queue queue;
	struct mq_queue_state state; /* as last loaded */
	uint64_t offset;	     /* of the next message to read */

	/* Entries from the one that holds offset on, if placed. */
	bool placed;
	uint64_t index; /* of entries[at] */
	size_t at, have, capacity;
	struct mq_entry *entries;
	uint64_t begun; /* the end of the log when it first read entries */
	bool overtaken; /* it has passed a gap that may have opened since */

	int64_t probe_us;     /* steady: when next to ask if its lessee lives */
	uint64_t stop_offset; /* where the time range ends, if that is known */
	uint64_t end_offset;  /* unless it follows, where the queue ended */
	bool before_start;    /* the start is still to come */
	bool owned;	      /* ours to commit */
	bool leaving;	      /* owned, but due to another member */
	bool coming;	      /* due to us, but not yet owned */
	bool gone;	      /* its topic was deleted */
	uint64_t handed;      /* where the last batch fetched from it ends */
	uint64_t done, committed;
};

static inline bool
mq_source_is_read(const struct mq_source *source)
{
	return source->owned && !source->leaving && !source->gone;
}

/* Bring state up to date. */
int mq_source_load(struct mq_store *store, struct mq_source *source,
    struct mq_error *e);

int mq_source_entry(struct mq_store *store, const struct mq_source *source,
    uint64_t index, struct mq_entry *entry, struct mq_error *e);

/* The index of the first entry with a message at or after the offset. */
int mq_source_find_offset(struct mq_store *store,
    const struct mq_source *source, uint64_t offset, uint64_t *index,
    struct mq_error *e);

/* The offset of the first message stored at or after the time; the queue's
 * next offset if there is none. */
int mq_source_find_time(struct mq_store *store, const struct mq_source *source,
    int64_t time_us, uint64_t *offset, struct mq_error *e);

/* Count the messages from the offset on that are in gaps, and the bytes of the
 * entries that the queue still has for them. */
int mq_source_measure_gaps(struct mq_store *store,
    const struct mq_source *source, uint64_t offset, uint64_t *messages,
    uint64_t *bytes, struct mq_error *e);

/* Returns 1 with the next entry outside a gap in entries[at], reading up to
 * burst of them if need be; or 0 at the end of what was loaded. */
int mq_source_peek(struct mq_store *store, struct mq_source *source,
    size_t burst, struct mq_error *e);

/* Read the head of the entry's frame through the log given; or all of it, and
 * start the unpacker on it. */
int mq_source_read_head(const struct mq_source *source,
    const struct mq_entry *entry, struct mq_log *log, size_t ahead,
    struct mq_frame *frame, struct mq_batch_head *head, struct mq_error *e);
int mq_source_unpack(struct mq_store *store, const struct mq_source *source,
    const struct mq_entry *entry, struct mq_log *log, size_t ahead,
    struct mq_unpacker *unpacker, struct mq_error *e);

/* Move past that entry. */
void mq_source_advance(struct mq_source *source);

#endif
