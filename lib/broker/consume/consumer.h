/* The state of a local consumer, and the functions that its files share:
 *
 *   consumer.c          opening, and merging the queues in log order
 *   batch.c             reading the frame of a batch
 *   consumer_refresh.c  catching up with the store before each round
 *   subscribe.c         finding the queues for topic names and globs
 *   start.c             choosing where to start and stop in each queue
 *   bookmarks.c         resuming from a bookmark
 *   wait.c              sleeping until there is more to read
 *   group/group.c       cursors and commits
 *
 * A consumer reads in rounds.  Each round fixes a limit in the log and returns
 * every frame before it. group/member.h and lease/lease.h describe the two ways
 * in which members share a group's work. */
#ifndef MQ_BROKER_CONSUME_CONSUMER_H
#define MQ_BROKER_CONSUME_CONSUMER_H

#include "broker/broker.h"
#include "broker/consume/read_pool.h"
#include "broker/consume/resume.h"
#include "broker/futex_cancel.h"
#include "broker/group/member.h"
#include "broker/lease/lease.h"

/* An idle reader closes its files after this long, in case they have been
 * deleted. */
#define MQ_IDLE_US (10 * MQ_SECOND)

/* A consumer may always cache this many entries of each queue. */
#define MQ_IDLE_ENTRIES 4

/* A topic that the consumer reads. */
struct mq_subscription {
	char *name;
	uint64_t generation;
	uint32_t queues; /* how many of its queues have been seen so far */
	bool spread;	 /* the topic is on several broker groups */
};

struct mq_consumer {
	const struct mq_driver *driver;
	struct mq *mq;
	struct mq_store *store;
	struct mq_consumer_options options;
	bool prepared; /* the steps of opening before the first refresh are done
			*/
	bool started;
	struct mq_resumption *resumption; /* set only while opening */
	/* If there is no filter, a fetch reads only the frame's head, as a
	 * server wants. */
	bool leaves_frames;
	bool stays;    /* stay in the group even when a fetch reaches the end */
	bool owns_all; /* all queues found by the last mq_subscribe are owned */

	struct mq_buf subscriptions; /* struct mq_subscription, by name */
	/* A struct mq_queue_reader for each queue. */
	struct mq_buf readers;
	/* Index of the first reader with no start offset yet. */
	size_t unplaced;
	/* Wake-up buckets of all the topics that it might read. */
	struct mq_buckets buckets;
	uint64_t view, histories;
	uint32_t topics_version;

	/* The current round reads every frame before this log position. */
	uint64_t limit;
	/* The last frame before limit, used to detect a truncation of the log.
	 * If limit is the high watermark, this is an empty range whose checksum
	 * field holds the epoch mark. */
	struct mq_frame_marker seen;
	struct mq_buf heap;
	uint32_t refill; /* the reader last taken off the heap */
	bool in_round;
	bool within_batch; /* mq_next last returned a message */
	bool past_until;   /* until_us had passed when the round began */
	uint32_t news;	   /* value of the wake-up futex when the round began */

	/* The log that the current batch was read from: the consumer's own, or
	 * one from the pool if it has that.  It is never the store's, so that a
	 * commit does not invalidate the batch. */
	struct mq_log *log;
	struct mq_log own_log;
	struct mq_read_pool *pool;
	struct mq_pooled_log *pooled;

	struct mq_unpacker unpacker;
	/* Of the current batch; NULL if it has no messages. */
	const char *topic;
	/* If it has released the pooled log within a batch, that log's filled;
	 * otherwise 0. */
	uint64_t paused;

	/* Without follow: the end of the delayed messages that it has released,
	 * or 0, and how long it waits for the in-sync set to confirm them. */
	uint64_t released_end;
	int64_t confirm_by_us;

	uint64_t missed; /* without a group: messages that expired unread */

	/* For counting missed messages across bookmarks: a hash of what the
	 * consumer reads, or 0 if it does not count; and the sum of its offsets
	 * in the queues that it reads. */
	uint32_t scope;
	uint64_t offset_sum;

	/* A cache for mq_consumer_mark_at, valid while the log's last epoch
	 * mark is epochs_mark. */
	struct mq_buf epochs;
	uint32_t epochs_mark;

	struct mq_membership member;
	struct mq_leasing leasing;
	struct mq_durability durability; /* durability required of commits */
	struct mq_buf terms;	/* the filter, encoded for a cursors frame */
	struct mq_buf cursors;	/* body of the cursors frame being built */
	uint64_t filtered_from; /* where the filter began, for that frame */
	struct mq_futex_cancel canceller;
	int64_t due_us; /* steady time at which a wait must end, or MQ_NEVER */
};

static inline struct mq_queue_reader *
mq_consumer_reader(const struct mq_consumer *c, size_t index)
{
	return &MQ_BUF_ITEMS(&c->readers, struct mq_queue_reader)[index];
}

static inline size_t
mq_consumer_reader_count(const struct mq_consumer *c)
{
	return MQ_BUF_COUNT(&c->readers, struct mq_queue_reader);
}

static inline bool
mq_consumer_commits(const struct mq_consumer *c)
{
	return mq_options_commit(&c->options);
}

/* Returns the member id of a consumer that commits.  It is never 0, and is less
 * than 2^MQ_MEMBER_ID_BITS. */
static inline uint64_t
mq_consumer_id(const struct mq_consumer *c)
{
	return c->member.file.id;
}

/* The two halves of opening, for a caller that keeps the consumer in memory of
 * its own, which starts as zeros.  mq_consumer_start may be called again after
 * MQ_WOULD_WAIT.  Call mq_consumer_end even if it fails. */
void mq_consumer_init(struct mq_consumer *c, struct mq *mq,
    const struct mq_consumer_options *options,
    struct mq_resumption *resumption);
int mq_consumer_start(struct mq_consumer *c, struct mq_error *e);
void mq_consumer_end(struct mq_consumer *c);

/* As mq_fetch, but leaves the batch for the next fetch. */
int mq_consumer_has_batch(struct mq_consumer *c, struct mq_error *e);

/* Read an entry's frame, and start c->unpacker on it. */
int mq_consumer_unpack(struct mq_consumer *c,
    const struct mq_queue_reader *reader, const struct mq_entry *entry,
    struct mq_error *e);

/* Read the reader's next frame, and position the unpacker at the batch's first
 * message. */
int mq_consumer_open_batch(struct mq_consumer *c,
    const struct mq_queue_reader *reader, struct mq_batch *batch,
    struct mq_error *e);

/* Leave the current batch. */
void mq_consumer_end_batch(struct mq_consumer *c);

/* mq_pause, for a consumer with a pool. */
void mq_consumer_pause(struct mq_consumer *c);

size_t mq_local_consumer_memory(const struct mq_consumer *c);

/* Free the larger caches, before waiting. */
void mq_consumer_shrink(struct mq_consumer *c);

/* Call this before waiting for news.  Returns 1, and lowers *deadline_us to
 * when the consumer has work of its own; or returns 0 if it has some now. */
int mq_consumer_may_wait(struct mq_consumer *c, int64_t *deadline_us,
    struct mq_error *e);

/* Refresh the view, and update the consumer's limit, topics, queues and
 * membership to match.  The read position in each queue is not advanced. */
int mq_consumer_refresh(struct mq_consumer *c, struct mq_error *e);

/* Try to recover from the error in *e.  Returns true if the caller should
 * refresh the consumer and try again. *tries must start at 0. */
bool mq_consumer_retry(struct mq_consumer *c, int *tries, struct mq_error *e);

/* Tell the observer that the group missed messages because they expired. */
void mq_consumer_report_group_missed(const struct mq_consumer *c,
    const struct mq_queue_reader *reader, uint64_t count);

/* Tell the observer that a consumer without a group missed messages because
 * they expired, and add them to its count.  reader is NULL if they may have
 * been in several queues. */
void mq_consumer_report_missed(struct mq_consumer *c,
    const struct mq_queue_reader *reader, uint64_t count);

/* Fail if a recovery has cut frames that the consumer has seen from the log. */
int mq_consumer_check_log(struct mq_consumer *c, struct mq_error *e);

/* Validate the topic names and globs, and record which wake-up buckets they can
 * match. */
int mq_subscribe_begin(struct mq_consumer *c, struct mq_error *e);

/* Add a queue reader for each new queue, and mark the readers of deleted
 * topics. */
int mq_subscribe(struct mq_consumer *c, struct mq_error *e);
void mq_subscribe_free(struct mq_consumer *c);

/* Set the start and stop offsets of the new queue readers from the options. */
int mq_start_place(struct mq_consumer *c, struct mq_error *e);

/* Set *mark to the epoch mark of the frame at a position.  The mark comes from
 * the list of epochs, so the log is not read. */
int mq_consumer_mark_at(struct mq_consumer *c, uint64_t position,
    uint32_t *mark, struct mq_error *e);

/* The three steps of opening with bookmarks.  Call them before the first
 * refresh, once the queue readers have start offsets, and once the first round
 * has begun. */
void mq_bookmark_begin(struct mq_consumer *c);
int mq_bookmark_place(struct mq_consumer *c, struct mq_error *e);
int mq_bookmark_start(struct mq_consumer *c, struct mq_error *e);

/* Make the bookmark that lies just before a message, given its frame's
 * position, its queue and its offset.  If reader is NULL, offset must be 0. */
int mq_bookmark_at(struct mq_consumer *c, uint64_t position,
    const struct mq_queue_reader *reader, uint64_t offset,
    struct mq_bookmark *bookmark, struct mq_error *e);

/* Encode the consumer's filter into c->terms.  In group/group_filter.c. */
int mq_group_filter_begin(struct mq_consumer *c, struct mq_error *e);

/* Compare the consumer's filter with the group's stored filter in each queue
 * from the reader first_reader on.  Fails with EX_CONFIG if one differs.
 * Returns 1 if the filter has yet to be stored for some queue, otherwise 0. */
int mq_group_filter_check(struct mq_consumer *c, size_t first_reader,
    struct mq_error *e);

/* Store a cursor and the filter for each new queue in which the group lacks
 * them. */
int mq_group_join(struct mq_consumer *c, struct mq_error *e);

/* Returns 1 with the group's cursor in the queue, or 0 if it has none. */
int mq_group_cursor(const struct mq_consumer *c,
    const struct mq_queue_reader *reader, uint64_t *offset, struct mq_error *e);

/* Mark the queue as owned, and move its reader to the group's cursor if there
 * is one. */
int mq_group_resume(struct mq_consumer *c, struct mq_queue_reader *reader,
    struct mq_error *e);

/* Take ownership of the consumer's queues: those assigned to it if it is a
 * member that shares by queue, and otherwise all. */
int mq_group_claim(struct mq_consumer *c, struct mq_error *e);

/* The two halves of a commit, for making it part of another unit.  Call
 * mq_commit_stage on each call of the build function, and mq_commit_finish once
 * the write has succeeded, with no mq_done in between.  The caller flushes. */
int mq_commit_stage(struct mq_consumer *c, struct mq_error *e);
void mq_commit_finish(struct mq_consumer *c);

/* Whether there is anything to commit. */
bool mq_commit_is_needed(const struct mq_consumer *c);

/* mq_commit_finish, and all that mq_commit does after it. */
int mq_commit_end(struct mq_consumer *c, struct mq_error *e);

/* Whether a consumer with c->stays set is remaining in its group, beside other
 * members, although it has reached the end. */
bool mq_consumer_lingers(const struct mq_consumer *c);

#endif
