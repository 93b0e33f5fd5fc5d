/* Appending one unit of frames: stage it, write the log, write the consume
 * queues, publish.  Until the last step nobody else can see any of it, and a
 * failure or a kill before it is undone by truncating the log. */
#ifndef MQ_STORE_WRITE_H
#define MQ_STORE_WRITE_H

#include "log/messages.h"
#include "store/store.h"

struct mq_fetcher {
	/* Set bytes->data, which need last only until the next call. */
	int (*fetch)(void *arg, uint64_t where, struct mq_bytes *bytes,
	    struct mq_error *);
	void *arg;
};

/* A frame's body where it lies, with its checksum already taken. */
struct mq_body {
	struct mq_bytes parts[2];
	uint32_t checksum;

	/* If set, only the size of the first part is.  The bytes are fetched as
	 * they are written, so that a unit need not fit in memory. */
	const struct mq_fetcher *fetcher;
	uint64_t where;
};

enum mq_write_kind {
	MQ_WRITE_OWN,	    /* only on a primary */
	MQ_WRITE_SALVAGE,   /* the same for a repair, on a replica too */
	MQ_WRITE_PROMOTION, /* it opens its own epoch */
	MQ_WRITE_COPY,	    /* frames from a primary; only on a replica */
	MQ_WRITE_AMENDMENT  /* no frames: only what is derived changes */
};

struct mq_write {
	/* Reads the state and calls mq_unit_add, with the lock held.  It may be
	 * called again, and must then start afresh. */
	int (*build)(struct mq_store *, void *arg, struct mq_error *);
	void *arg;
	uint64_t segment_bytes;
	uint64_t min_free_bytes;
	bool producer; /* must leave min_free_bytes and the reserve */

	/* Its messages have been acknowledged: it may use part of min-free. */
	bool accepted;

	/* It lets mq-gc free space, and so may use the spare files. */
	bool frees_space;

	bool reclaiming; /* it is part of packing, and must not start that */

	bool flush_next; /* a flush follows at once */
	enum mq_write_kind kind;
	bool starts_segment; /* even without a seal */
};

/* After a failure the unit is gone, even after a power cut, unless the code is
 * MQ_IN_DOUBT. */
int mq_store_write(struct mq_store *store, const struct mq_write *write,
    struct mq_error *e);

/* The same for one who has recovered the store and still holds the write lock.
 * It wakes every follower. */
int mq_store_write_locked(struct mq_store *store, const struct mq_write *write,
    struct mq_error *e);

/* With the write lock held and the last segment selected, durably cut off what
 * lies past the published end. */
int mq_store_drop_unpublished(struct mq_store *store, struct mq_error *e);

struct mq_body mq_body_of(struct mq_bytes first, struct mq_bytes second);

/* Add a frame, whose body must last until the write returns, and apply it to
 * the state.  Sets *frame, if not NULL, to where and when it will be. */
int mq_unit_add(struct mq_store *store, enum mq_frame_type type,
    struct mq_bytes fields, const struct mq_body *body, struct mq_frame *frame,
    struct mq_error *e);

/* The same for messages, at the end of their queue: sets head->first_offset.
 * With copy, the body need not last, and is all in its first part. */
int mq_unit_add_batch(struct mq_store *store, struct mq_batch_head *head,
    const struct mq_body *body, bool copy, struct mq_frame *frame,
    struct mq_error *e);

/* And for a frame with no fields; its body is copied. */
int mq_unit_add_record(struct mq_store *store, enum mq_frame_type type,
    const struct mq_buf *record, struct mq_error *e);

/* Add a frame with head fields and a body to the unit; both are copied. */
int mq_unit_add_record_with(struct mq_store *store, enum mq_frame_type type,
    struct mq_bytes fields, const struct mq_buf *record, struct mq_error *e);

/* For a promotion: open an epoch of this term. */
int mq_unit_add_epoch(struct mq_store *store, uint64_t term,
    struct mq_error *e);

#endif
