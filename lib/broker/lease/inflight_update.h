/* Updating a group's in-flight ranges in one queue, as part of a unit.  The
 * cursor is updated with them, and always points to the first message that is
 * not done, as retention and lag expect.
 *
 * Call mq_inflight_update_open, then mq_inflight_update_add for each change,
 * then mq_inflight_update_close. */
#ifndef MQ_BROKER_LEASE_INFLIGHT_UPDATE_H
#define MQ_BROKER_LEASE_INFLIGHT_UPDATE_H

#include "broker/broker.h"
#include "store/state/work_records.h"

/* An update in progress.  It starts as all zeros, and can be reused. */
struct mq_inflight_update {
	struct mq_store *store;
	struct mq_bytes group;
	struct mq_queue queue;
	struct mq_inflight inflight; /* as it was when the update was opened */
	bool exists;
	uint64_t cursor;

	/* The first offset that has never been leased.  The caller may raise
	 * it. */
	uint64_t next_offset;

	/* The latest change, kept unencoded so that the next can be merged into
	 * it. */
	struct mq_run last;
	/* A change gives sleeping members something to do sooner. */
	bool wakes_members;
	/* The clock was set back, which closing must record. */
	bool clock_moved;
	struct mq_buf runs, body;
};

/* Read the in-flight state and the cursor, without changing them.  Needs no
 * lock. */
int mq_inflight_update_peek(struct mq_inflight_update *update,
    struct mq_store *store, struct mq_bytes group, struct mq_queue queue,
    struct mq_error *e);

/* For a build function: begin an update.  If queue.topic is NULL, the name
 * comes from the stored in-flight state; if there is none of that either, the
 * caller must not record any change. */
int mq_inflight_update_open(struct mq_inflight_update *update,
    struct mq_store *store, struct mq_bytes group, struct mq_queue queue,
    struct mq_error *e);

/* Record the new status of a range of offsets.  The stored state does not show
 * it until mq_inflight_update_close. */
void mq_inflight_update_add(struct mq_inflight_update *update,
    const struct mq_run *run);

/* Add the frames for the recorded changes and the new cursor to the unit. */
int mq_inflight_update_close(struct mq_inflight_update *update,
    struct mq_error *e);
void mq_inflight_update_free(struct mq_inflight_update *update);

/* For a build function: drop a group's in-flight ranges in one queue, so that
 * every message from the cursor on is new again. */
int mq_inflight_drop_queue(struct mq_store *store, struct mq_bytes group,
    struct mq_queue_id queue, struct mq_error *e);

/* For a build function: drop all the in-flight ranges of a group or, if group
 * is NULL, of the topic with this generation. */
int mq_inflight_drop_all(struct mq_store *store, uint64_t generation,
    const char *group, struct mq_error *e);

/* For a build function: prepare a queue that was shared by lease to be shared
 * by queue, by dropping its in-flight ranges.  Fails with EX_CONFIG if a lease
 * is still open. */
int mq_inflight_hand_over(struct mq_store *store, const char *group,
    struct mq_queue_id queue, struct mq_error *e);

/* For a build function: move a group's cursor, keeping its stored filter. */
int mq_cursor_add(struct mq_store *store, struct mq_bytes group,
    struct mq_queue queue, uint64_t offset, struct mq_error *e);

#endif
