/*
 * The state: the result of applying every frame in the log.  It holds topics,
 * queues, cursors, epochs, timers, transactions and in-flight ranges, as
 * records in a hash table (table.h).
 *
 * A writer stages its changes in a private table, which is consulted before the
 * shared one, until it commits them (state_commit.h).  So a failed write leaves
 * no trace.  Reading takes no lock.
 */
#ifndef MQ_STORE_STATE_STATE_H
#define MQ_STORE_STATE_STATE_H

#include "model/message.h"
#include "store/control.h"
#include "store/state/table.h"

#define MQ_SETTINGS_MAX 4096

#define MQ_KIND_LETTERS 26

/*
 * An index of a table's records by kind, so that listing one kind need not walk
 * all the others.  A table only grows at its end, so the index is updated
 * incrementally.
 */
struct mq_kind_index {
	const uint8_t *base; /* the table that is indexed */
	uint32_t version;    /* version of that table's file */
	size_t walked;

	/* Two uint32_t for each key: its offset in the table, and its size. */
	struct mq_buf places[MQ_KIND_LETTERS];
};

struct mq_state {
	struct mq_table shared;
	/*
	 * Its sequence guards reads of shared; NULL if there is no shared
	 * table.
	 */
	const struct mq_control *control;
	uint32_t table_version; /* of the file that shared maps */

	struct mq_table staged;
	/* Struct mq_pending: consume queue entries to write. */
	struct mq_buf entries;
	struct mq_buf names; /* the topic names of those entries */
	struct mq_buckets touched;
	bool topics_changed;

	struct mq_kind_index shared_index, staged_index;
};

/*
 * The end of the log.  Like the other values in the table, this struct has only
 * 64-bit fields, so its layout is the same on every platform.
 */
struct mq_tail_state {
	uint64_t epoch;
	uint64_t epoch_mark;
	uint64_t last_position;
	uint64_t last_checksum;
	int64_t last_time_us;
	uint64_t sealed; /* the next frame starts a segment */
	uint64_t term;
};

struct mq_queue_state {
	uint64_t first_offset;
	uint64_t next_offset;
	uint64_t expiry_position; /* of the frame that set first_offset */

	/*
	 * The fields below can differ between replays of the same log,
	 * depending on which expired frames have been packed away.
	 */
	uint64_t first_entry; /* at or before the first live entry */
	uint64_t next_entry;
	uint64_t bytes; /* total size of those entries' frames */
	uint64_t last_position;
	int64_t last_time_us;
	uint64_t rising; /* entries since time last went backwards */
};

/* A topic.  The one with the empty name holds the store's default settings. */
struct mq_topic_state {
	/* Position at which it was created, so never reused. */
	uint64_t generation;
	uint64_t position; /* of its latest frame */
	/* 0 marks a deleted topic, which is reported as not found. */
	uint32_t queues;
	char settings[MQ_SETTINGS_MAX + 1];
};

struct mq_queue_id {
	uint64_t generation;
	uint32_t number;
};

/*
 * Compare, for qsort and bsearch, structs that start with a struct mq_queue_id.
 */
int mq_queue_order(const void *left, const void *right);

/*
 * A record's key is one of these letters, followed by what its comment lists.
 */
enum mq_kind {
	MQ_KIND_TAIL = 'L',
	MQ_KIND_EPOCH = 'E',	/* position */
	MQ_KIND_REPAIR = 'D',	/* position */
	MQ_KIND_TOPIC = 'T',	/* name */
	MQ_KIND_QUEUE = 'Q',	/* queue id */
	MQ_KIND_GAPS = 'A',	/* queue id */
	MQ_KIND_CURSOR = 'C',	/* queue id, group */
	MQ_KIND_UNGROUP = 'U',	/* name of a deleted group */
	MQ_KIND_PROGRESS = 'P', /* an idempotent producer's id */
	MQ_KIND_UNIQUES = 'I',	/* generation */
	MQ_KIND_WORK = 'W',
	MQ_KIND_TIMERS = 'H',	   /* generation */
	MQ_KIND_TRANSACTION = 'X', /* name */
	MQ_KIND_INFLIGHT = 'G',	   /* queue id, group */
	MQ_KIND_ROOT = 'R',	   /* nothing; the tree's root */
	MQ_KIND_PAGE = 'N',	   /* number of a page of the tree */

	/*
	 * When deadlines were set, for in-flight ranges (queue id, group) or
	 * for a topic's delays (generation).  This kind shares its letter with
	 * the root, because the first release neither lists such records nor
	 * checks them against the log.
	 */
	MQ_KIND_CLOCK = 'R',
};

struct mq_key {
	size_t size;
	uint8_t data[1 + 8 + 2 + MQ_NAME_MAX];
};

struct mq_key mq_key_of(enum mq_kind kind, struct mq_bytes rest);
struct mq_key mq_key_at(enum mq_kind kind, uint64_t number);
struct mq_key mq_key_in(enum mq_kind kind, struct mq_queue_id queue,
    struct mq_bytes group);

/*
 * Get, stage or remove a value that consists of 64-bit words.  All the get
 * functions return 1, or 0 with the value zeroed if there is no such record, or
 * -1.  A removed record keeps size bytes, for the next put to reuse.
 */
int mq_state_get(struct mq_state *state, struct mq_key key, void *to,
    size_t size, struct mq_error *e);
int mq_state_put(struct mq_state *state, struct mq_key key, const void *from,
    size_t size, struct mq_error *e);
int mq_state_remove(struct mq_state *state, struct mq_key key, size_t size,
    struct mq_error *e);

int mq_state_get_tail(struct mq_state *state, struct mq_tail_state *tail,
    struct mq_error *e);
int mq_state_get_topic(struct mq_state *state, struct mq_bytes name,
    struct mq_topic_state *topic, struct mq_error *e);
int mq_state_get_queue(struct mq_state *state, struct mq_queue_id queue,
    struct mq_queue_state *value, struct mq_error *e);
int mq_state_get_cursor(struct mq_state *state, struct mq_queue_id queue,
    struct mq_bytes group, uint64_t *offset, struct mq_error *e);

/* Get a group's cursor, and the position of the frame that set it. */
int mq_state_get_cursor_frame(struct mq_state *state, struct mq_queue_id queue,
    struct mq_bytes group, uint64_t *offset, uint64_t *position,
    struct mq_error *e);

int mq_state_put_tail(struct mq_state *state, const struct mq_tail_state *tail,
    struct mq_error *e);
int mq_state_put_topic(struct mq_state *state, struct mq_bytes name,
    const struct mq_topic_state *topic, struct mq_error *e);
int mq_state_put_queue(struct mq_state *state, struct mq_queue_id queue,
    const struct mq_queue_state *value, struct mq_error *e);
int mq_state_put_cursor(struct mq_state *state, struct mq_queue_id queue,
    struct mq_bytes group, uint64_t offset, uint64_t position,
    struct mq_error *e);

/* Remove a topic's queues, their cursors, and its unique ids. */
int mq_state_drop_topic(struct mq_state *state, uint64_t generation,
    uint32_t queues, struct mq_error *e);

/* Remove a group's cursors.  position is that of the ungroup frame. */
int mq_state_drop_group(struct mq_state *state, struct mq_bytes group,
    uint64_t position, struct mq_error *e);

/*
 * List, in order, the positions of the frames other than messages that a replay
 * needs in order to reach this state.  Packing must keep them.  The state must
 * be a private copy.
 */
int mq_state_pinned(const struct mq_state *state, struct mq_buf *positions,
    struct mq_error *e);

/*
 * The part of a record's value on which every replay of the log must agree.
 * data is NULL if replays may even differ on whether the record exists.
 */
struct mq_bytes mq_state_comparable(const struct mq_record *record);

/*
 * Fill keys with the sorted keys of one kind, without the kind's letter.  Read
 * them back with mq_decode_string.
 */
int mq_state_list(struct mq_state *state, enum mq_kind kind,
    struct mq_buf *keys, struct mq_error *e);

/*
 * Like mq_state_list, for the cursors or in-flight records of one topic
 * generation, or of all if generation is 0.  Use it only on a state to which
 * frames are being applied, not on a copy: it caches an index of the staged
 * table.
 */
int mq_state_list_of(struct mq_state *state, enum mq_kind kind,
    uint64_t generation, struct mq_buf *keys, struct mq_error *e);

/*
 * Index the shared table now, so that a later listing under the write lock only
 * has to walk what has been added since.
 */
int mq_state_index(struct mq_state *state, struct mq_error *e);

/*
 * Parse a number or a queue id from the start of a listed key, and advance
 * *key.
 */
uint64_t mq_key_number(struct mq_bytes *key);
struct mq_queue_id mq_key_queue(struct mq_bytes *key);

/* The shared state without the staged changes, for the get functions only. */
static inline struct mq_state
mq_state_committed(const struct mq_state *state)
{
	return (struct mq_state){ state->shared, state->control,
		.table_version = state->table_version };
}

/* Discard the staged changes. */
void mq_state_clear(struct mq_state *state);
void mq_state_free(struct mq_state *state);

#endif
