/* Consume queues: for each queue, one fixed-size entry for each of its frames,
 * in files under queues/TOPIC/.  The state table says how many there are, so
 * anything past that count is ignored and a missing entry is noticed. */
#ifndef MQ_STORE_STATE_CONSUME_QUEUE_H
#define MQ_STORE_STATE_CONSUME_QUEUE_H

#include "store/state/state.h"

#define MQ_QUEUE_FILES 64 /* kept open at once */

struct mq_entry {
	uint64_t first_offset;
	uint64_t position;
	int64_t time_us;
	uint64_t tags; /* mq_tag_bits of each tag in the frame */
	uint32_t size;
	uint32_t count;
	uint32_t rising; /* entries before it since the time stepped back */
	bool is_private; /* only one group sees it */
};

/* An entry that is not in its file yet. */
struct mq_pending {
	struct mq_queue_id queue;
	uint64_t index;
	size_t name; /* where its topic is in the state's names */
	struct mq_entry entry;
};

struct mq_queue {
	const char *topic;
	struct mq_queue_id id;
};

struct mq_queues {
	const struct mq_dir *dir;
	const char *root; /* "queues", or a draft of it */
	bool writable;
	struct mq_queue_file {
		int fd;
		struct mq_queue_id queue;
		uint64_t first;
	} files[MQ_QUEUE_FILES];

	/* Decoded gaps frames, for gaps.c. */
	struct mq_gap_cache {
		uint64_t position;
		struct mq_buf list;
	} gaps[MQ_QUEUE_FILES];
};

void mq_queues_init(struct mq_queues *queues, const struct mq_dir *dir,
    const char *root, bool writable);
void mq_queues_close(struct mq_queues *queues);

/* A few bits that stand for the tag; a frame may have it if it has them all. */
uint64_t mq_tag_bits(uint32_t tag_hash);

/* Put the state's pending entries in order, as mq_queue_read needs them. */
void mq_pending_sort(struct mq_state *state);

/* Move the state's pending entries to their files. */
int mq_queues_write(struct mq_queues *queues, struct mq_state *state,
    struct mq_error *e);

/* Read from 1 to count entries, from index on, and return how many.  They
 * must exist: MQ_BAD_QUEUE otherwise. */
int mq_queue_read(struct mq_queues *queues, const struct mq_state *state,
    const struct mq_queue *queue, uint64_t index, size_t count,
    struct mq_entry *entries, struct mq_error *e);

/* Reads a range of entries in order.  Set the first five. */
struct mq_entries {
	struct mq_queues *queues;
	const struct mq_state *state;
	const struct mq_queue *queue;
	uint64_t index, end;
	size_t at, have;
	struct mq_entry burst[128];
};

/* Returns 1 with *entry, good until the next call, or 0 at the end. */
int mq_entries_next(struct mq_entries *entries, const struct mq_entry **entry,
    struct mq_error *e);

/* Give back the space of the entries before the queue's first. */
int mq_queue_drop_head(struct mq_queues *queues, const struct mq_queue *queue,
    const struct mq_queue_state *state, struct mq_error *e);

/* Flush the entries of frames from position on, and their directories. */
int mq_queue_sync(struct mq_queues *queues, const struct mq_queue *queue,
    const struct mq_queue_state *state, uint64_t position, struct mq_error *e);

/* Drop what the files hold past the queue's last entry. */
int mq_queue_trim(struct mq_queues *queues, const struct mq_queue *queue,
    const struct mq_queue_state *state, struct mq_error *e);

/* Call visit for each queue of each topic, until one call fails. */
typedef int mq_queue_visit(void *arg, const struct mq_queue *,
    const struct mq_queue_state *, struct mq_error *);
int mq_queues_visit(struct mq_state *state, mq_queue_visit *visit, void *arg,
    struct mq_error *e);

#endif
