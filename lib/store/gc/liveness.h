/*
 * Working out which frames of the log are still live, and how many live bytes
 * each segment has.  Replaying only the live frames gives the same state as
 * replaying them all.
 *
 * A messages frame is live until its last message expires.  Most other frames
 * are live while they are the latest to set some part of the state.  Deferred,
 * work and uniques frames have their own rules; see deferred.h, work_records.h
 * and uniques.h in ../state.
 */
#ifndef MQ_STORE_GC_LIVENESS_H
#define MQ_STORE_GC_LIVENESS_H

#include "store/state/gaps.h"

/* The space used in one segment. */
struct mq_segment_usage {
	uint64_t base;
	uint64_t end;
	bool packed;
	uint64_t disk_bytes;
	uint64_t frame_bytes; /* excluding padding added by packing */
	uint64_t live_bytes;
	/* Time of its newest live message; INT64_MIN if none. */
	int64_t newest_us;
};

/* The result of one pass over the state.  Initialize with zeros. */
struct mq_liveness {
	struct mq_state state; /* a copy, as of the last segment's end */
	uint64_t awaited;      /* frames from here on are kept for a replica */
	/* Sorted positions of the frames that the state needs. */
	struct mq_buf pinned;
	/* The topics whose unique ids are still in effect. */
	struct mq_buf chains;
	struct mq_buf segments;
	/* Bases of replaced segments that a crash left behind. */
	struct mq_buf hidden;
	/* Sorted positions of the first frame of each gap. */
	struct mq_buf gap_starts;

	/*
	 * If set, may replace a queue's gaps with those that a real run would
	 * make.  Used by a dry run.
	 */
	void (*adjust_gaps)(void *arg, struct mq_queue_id queue,
	    struct mq_gaps *gaps);
	void *arg;
};

/* The number of segments counted, and the usage of one, oldest first. */
static inline size_t
mq_usage_count(const struct mq_liveness *liveness)
{
	return MQ_BUF_COUNT(&liveness->segments, struct mq_segment_usage);
}

static inline struct mq_segment_usage *
mq_usage_at(const struct mq_liveness *liveness, size_t index)
{
	return &MQ_BUF_ITEMS(&liveness->segments,
	    struct mq_segment_usage)[index];
}

/*
 * Count the live bytes of every segment.  The caller must first put a copy of
 * the state in the struct's state field.
 */
int mq_liveness_count(struct mq_store *store, struct mq_liveness *liveness,
    struct mq_error *e);

/* Returns 1 if the frame is live, else 0.  Its body need not have been read. */
int mq_liveness_is_live(struct mq_store *store, struct mq_liveness *liveness,
    const struct mq_frame *frame, struct mq_error *e);

/*
 * The position of the topic's oldest uniques frame whose ids are still in
 * effect; UINT64_MAX if there is none.
 */
uint64_t mq_liveness_oldest_uniques(const struct mq_liveness *liveness,
    uint64_t generation);

void mq_liveness_free(struct mq_liveness *liveness);

/*
 * Call this after failing to read a queue listed in a copy of the state.
 * Returns 0 if the error can be ignored because the topic has been deleted
 * since (a new topic may own the files now), and otherwise -1.
 */
int mq_liveness_ignore_deleted(struct mq_store *store,
    const struct mq_queue *queue, struct mq_error *e);

#endif
