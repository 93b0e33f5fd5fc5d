/* What the log adds up to: topics, queues, cursors, epochs and work.  Changes
 * are staged in private and hide the shared table until they are published, so
 * a write that fails leaves no trace.  Reading takes no lock. */
#ifndef MQ_STORE_STATE_STATE_H
#define MQ_STORE_STATE_STATE_H

#include "model/message.h"
#include "store/control.h"
#include "store/state/table.h"

#define MQ_SETTINGS_MAX 4096

#define MQ_KIND_LETTERS 26

/* Where the records of each kind lie in a table, which only ever grows at its
 * end.  It spares a listing the walk through all the other kinds. */
struct mq_kind_index {
	const uint8_t *base; /* of the table, */
	uint32_t version;    /* and of its file */
	size_t walked;

	/* Two uint32_t for each key: its offset in the table, and its size. */
	struct mq_buf places[MQ_KIND_LETTERS];
};

struct mq_state {
	struct mq_table shared;
	const struct mq_control *control; /* guards shared; NULL without it */
	uint32_t table_version;		  /* of the file that shared maps */

	struct mq_table staged;
	struct mq_buf entries; /* for consume queues: struct mq_pending */
	struct mq_buf names;   /* of their topics */
	struct mq_buckets touched;
	bool topics_changed;

	struct mq_kind_index shared_index, staged_index;
};

/* The values are whole words, packed alike. */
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

	/* These depend on which expired frames were left to be replayed. */
	uint64_t first_entry; /* at or before the first that is live */
	uint64_t next_entry;
	uint64_t bytes; /* of the frames of those entries */
	uint64_t last_position;
	int64_t last_time_us;
	uint64_t rising; /* entries since the time last stepped back */
};

/* The topic with the empty name holds the store's defaults. */
struct mq_topic_state {
	uint64_t generation; /* where it was created: never used twice */
	uint64_t position;   /* of its latest frame */
	uint32_t queues; /* 0 records its deletion, which gets do not return */
	char settings[MQ_SETTINGS_MAX + 1];
};

struct mq_queue_id {
	uint64_t generation;
	uint32_t number;
};

/* For qsort and bsearch, of anything that starts with one. */
int mq_queue_order(const void *left, const void *right);

/* A key is one of these and then what the comment says. */
enum mq_kind {
	MQ_KIND_TAIL = 'L',
	MQ_KIND_EPOCH = 'E',	/* position */
	MQ_KIND_REPAIR = 'D',	/* position */
	MQ_KIND_TOPIC = 'T',	/* name */
	MQ_KIND_QUEUE = 'Q',	/* queue id */
	MQ_KIND_GAPS = 'A',	/* queue id */
	MQ_KIND_CURSOR = 'C',	/* queue id, group */
	MQ_KIND_UNGROUP = 'U',	/* a group that was deleted */
	MQ_KIND_PROGRESS = 'P', /* a producer's name */
	MQ_KIND_UNIQUES = 'I',	/* generation */
	MQ_KIND_WORK = 'W',
	MQ_KIND_TIMERS = 'H',	   /* generation */
	MQ_KIND_TRANSACTION = 'X', /* name */
	MQ_KIND_LEDGER = 'G',	   /* queue id, group */
	MQ_KIND_ROOT = 'R',	   /* of the tree */
	MQ_KIND_PAGE = 'N',	   /* number */

	/* When deadlines were set: of a ledger (queue id, group), or of a
	 * topic's delays (generation).  It shares the letter of the root, which
	 * the first release neither lists nor compares with the log. */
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

/* Each get returns 1, or 0 with a value of zeros, or -1.  These three are for
 * any value of whole words; a removal keeps its room for the next put. */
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

/* Remove a group's cursors, by the frame at position. */
int mq_state_drop_group(struct mq_state *state, struct mq_bytes group,
    uint64_t position, struct mq_error *e);

/* The sorted positions of the frames, other than messages, that a replay needs
 * to arrive at this state, which must be a private copy. */
int mq_state_pinned(const struct mq_state *state, struct mq_buf *positions,
    struct mq_error *e);

/* The part of a value that every replay of the log agrees on; absent if they
 * need not even agree that there is one. */
struct mq_bytes mq_state_lasting(const struct mq_record *record);

/* Fill keys with the sorted keys of one kind, each as a string that lacks the
 * kind's letter; read them back with mq_take_string. */
int mq_state_list(struct mq_state *state, enum mq_kind kind,
    struct mq_buf *keys, struct mq_error *e);

/* The same for cursors or ledgers, of one generation or, with 0, of all.  It is
 * for a state that frames are being applied to, and not for a copy. */
int mq_state_list_of(struct mq_state *state, enum mq_kind kind,
    uint64_t generation, struct mq_buf *keys, struct mq_error *e);

/* Walk the shared table now, so that a listing under the write lock has only to
 * look at what has been added since. */
int mq_state_index(struct mq_state *state, struct mq_error *e);

/* What such a key names; what follows that is left in *key. */
uint64_t mq_key_number(struct mq_bytes *key);
struct mq_queue_id mq_key_queue(struct mq_bytes *key);

/* Forget what is staged. */
void mq_state_clear(struct mq_state *state);
void mq_state_free(struct mq_state *state);

#endif
