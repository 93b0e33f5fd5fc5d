/*
 * Consume queues: the index from a queue's offsets to positions in the log.
 * Each queue has one fixed-size entry for each of its frames, in files under
 * queues/TOPIC/.  The state table records the number of entries, so anything in
 * a file past that number is ignored, and a missing entry is detected.
 */
#ifndef MQ_STORE_STATE_CONSUME_QUEUE_H
#define MQ_STORE_STATE_CONSUME_QUEUE_H

#include "store/state/state.h"

#define MQ_QUEUE_FILES 64 /* the most that are kept open by default */

struct mq_entry {
	uint64_t first_offset;
	uint64_t position;
	int64_t time_us;
	uint64_t tags; /* mq_tag_bits of each tag in the frame */
	uint32_t size;
	uint32_t count;
	/*
	 * How many entries directly before this one are in time order with it.
	 */
	uint32_t rising;
	bool is_private; /* only one group sees it */
};

/* An entry that has been staged but not yet written to its file. */
struct mq_pending {
	struct mq_queue_id queue;
	uint64_t index;
	size_t name; /* offset of its topic in state->names */
	struct mq_entry entry;
};

struct mq_queue {
	const char *topic;
	struct mq_queue_id id;
};

struct mq_queues {
	const struct mq_dir *dir;
	const char *root; /* "queues", or a draft directory */
	bool writable;
	struct mq_queue_file {
		int fd;
		struct mq_queue_id queue;
		uint64_t first;
	} own_files[MQ_QUEUE_FILES];

	/*
	 * If set, a larger array that is used instead, of file_count items, and
	 * one with the tail of each of those files.
	 */
	struct mq_queue_file *more_files;
	struct mq_queue_tail *tails;
	size_t file_count;

	/* Decoded gaps frames, for gaps.c. */
	struct mq_gap_cache {
		uint64_t position;
		struct mq_buf list;
	} gaps[MQ_QUEUE_FILES];
};

void mq_queues_init(struct mq_queues *queues, const struct mq_dir *dir,
    const char *root, bool writable);
void mq_queues_close(struct mq_queues *queues);

/*
 * Keep up to count files open, if memory allows, until mq_queues_free.  This is
 * for a server, which writes a few entries at a time to many topics in turn.
 * The last page of a busy file is then also mapped, which saves a system call
 * for each write.
 */
void mq_queues_enlarge(struct mq_queues *queues, size_t count);
void mq_queues_free(struct mq_queues *queues);

/*
 * The bits that stand for a tag in an entry's Bloom filter.  A frame can
 * contain the tag only if its entry has all of them.
 */
uint64_t mq_tag_bits(uint32_t tag_hash);

/* Sort the state's pending entries, as mq_queue_read requires. */
void mq_pending_sort(struct mq_state *state);

/* Write the state's pending entries to their files, and clear them. */
int mq_queues_write(struct mq_queues *queues, struct mq_state *state,
    struct mq_error *e);

/*
 * Read at least 1 and at most count entries, starting at index, and return the
 * number read.  Fails with MQ_BAD_QUEUE if the first is missing or damaged.
 */
int mq_queue_read(struct mq_queues *queues, const struct mq_state *state,
    const struct mq_queue *queue, uint64_t index, size_t count,
    struct mq_entry *entries, struct mq_error *e);

/*
 * An iterator over the entries from index up to end.  Set the first five fields
 * and zero the rest.
 */
struct mq_entries {
	struct mq_queues *queues;
	const struct mq_state *state;
	const struct mq_queue *queue;
	uint64_t index, end;
	size_t at, have;
	struct mq_entry burst[128];
};

/*
 * Returns 1 with *entry, which is valid until the next call, or 0 at the end.
 */
int mq_entries_next(struct mq_entries *entries, const struct mq_entry **entry,
    struct mq_error *e);

/* Free the disk space of the entries before state->first_entry. */
int mq_queue_drop_head(struct mq_queues *queues, const struct mq_queue *queue,
    const struct mq_queue_state *state, struct mq_error *e);

/* Sync the entries of frames from position on, and any new file names. */
int mq_queue_sync(struct mq_queues *queues, const struct mq_queue *queue,
    const struct mq_queue_state *state, uint64_t position, struct mq_error *e);

/* Remove whatever the files hold after the queue's last entry. */
int mq_queue_trim(struct mq_queues *queues, const struct mq_queue *queue,
    const struct mq_queue_state *state, struct mq_error *e);

/* Call visit for each queue of each topic, stopping at the first failure. */
typedef int mq_queue_visit(void *arg, const struct mq_queue *,
    const struct mq_queue_state *, struct mq_error *);
int mq_queues_visit(struct mq_state *state, mq_queue_visit *visit, void *arg,
    struct mq_error *e);

#endif
