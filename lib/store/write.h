/*
 * Appending one unit of frames to the log.  The steps are: stage the unit's
 * changes to the state, write the log, write the consume queues, and commit.
 * Other processes see nothing until the last step, and a failure or a kill
 * before it is undone by truncating the log.  A write also starts a new segment
 * if the last one is full; see roll_segment in write.c.
 */
#ifndef MQ_STORE_WRITE_H
#define MQ_STORE_WRITE_H

#include "log/messages.h"
#include "store/store.h"

/* A callback that supplies a frame's body at the moment it is written. */
struct mq_fetcher {
	/* Set bytes->data, which must stay valid until the next call. */
	int (*fetch)(void *arg, uint64_t where, struct mq_bytes *bytes,
	    struct mq_error *);
	void *arg;
};

/*
 * A frame's body, in up to two parts in the caller's memory, and its checksum.
 */
struct mq_body {
	struct mq_bytes parts[2];
	uint32_t checksum;

	/*
	 * If fetcher is set, parts[0] has only a size.  Its bytes are fetched,
	 * by passing where to the fetcher, as they are written, so that a unit
	 * need not fit in memory.
	 */
	const struct mq_fetcher *fetcher;
	uint64_t where;
};

enum mq_write_kind {
	MQ_WRITE_OWN,	    /* an ordinary write; only on a primary */
	MQ_WRITE_SALVAGE,   /* a repair's write; also on a replica */
	MQ_WRITE_PROMOTION, /* starts its own epoch */
	MQ_WRITE_COPY,	    /* frames from a primary; only on a replica */
	MQ_WRITE_AMENDMENT  /* no frames; changes only derived files */
};

struct mq_write {
	/*
	 * Builds the unit: reads the state and calls mq_unit_add, with the
	 * write lock held.  It may be called again after a failure, and must
	 * then start from scratch.
	 */
	int (*build)(struct mq_store *, void *arg, struct mq_error *);
	void *arg;
	uint64_t segment_bytes;
	uint64_t min_free_bytes;
	bool producer; /* must leave min_free_bytes and the reserve untouched */

	/*
	 * The messages were already acknowledged, so part of min-free may be
	 * used.
	 */
	bool accepted;

	/* The write lets mq-gc free space, so it may use the spare files. */
	bool frees_space;

	bool reclaiming; /* part of packing, so must not start more packing */

	bool flush_next; /* a flush follows at once */
	enum mq_write_kind kind;
	/* Start a new segment, even without a seal frame. */
	bool starts_segment;
};

/*
 * Take the write lock, build and append one unit, and wake its readers.  The
 * unit is not flushed.  After a failure the unit is not in the log, even after
 * a power cut, unless the error code is MQ_IN_DOUBT.
 */
int mq_store_write(struct mq_store *store, const struct mq_write *write,
    struct mq_error *e);

/*
 * Like mq_store_write, for a caller that has recovered the store and still
 * holds the write lock.  Wakes all consumers.
 */
int mq_store_write_locked(struct mq_store *store, const struct mq_write *write,
    struct mq_error *e);

/*
 * Durably truncate the log to its committed end.  The caller holds the write
 * lock and has selected the last segment.
 */
int mq_store_drop_uncommitted(struct mq_store *store, struct mq_error *e);

struct mq_body mq_body_of(struct mq_bytes first, struct mq_bytes second);

/*
 * Add a frame to the unit, and apply it to the staged state.  The body's bytes
 * must stay valid until mq_store_write returns.  If frame is not NULL, it is
 * set to the new frame, with its position and time.
 */
int mq_unit_add(struct mq_store *store, enum mq_frame_type type,
    struct mq_bytes fields, const struct mq_body *body, struct mq_frame *frame,
    struct mq_error *e);

/*
 * Like mq_unit_add, for a batch of messages at the end of their queue.  Sets
 * head->first_offset.  With copy, the body must be all in parts[0], and is
 * copied, so it need not stay valid.
 */
int mq_unit_add_batch(struct mq_store *store, struct mq_batch_head *head,
    const struct mq_body *body, bool copy, struct mq_frame *frame,
    struct mq_error *e);

/* Add a frame without head fields to the unit.  The body, record, is copied. */
int mq_unit_add_record(struct mq_store *store, enum mq_frame_type type,
    const struct mq_buf *record, struct mq_error *e);

/* Add a frame with head fields and a body to the unit; both are copied. */
int mq_unit_add_record_with(struct mq_store *store, enum mq_frame_type type,
    struct mq_bytes fields, const struct mq_buf *record, struct mq_error *e);

/* Add an epoch frame to the unit, starting a new epoch in this term. */
int mq_unit_add_epoch(struct mq_store *store, uint64_t term,
    struct mq_error *e);

#endif
