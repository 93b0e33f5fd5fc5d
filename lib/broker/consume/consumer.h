/* A consumer's state, shared by the files that make it up: consumer.c merges
 * its queues, consumer_refresh.c brings it up to date, subscribe.c finds the
 * queues, start.c places it in them, group.c commits them, and wait.c sleeps.
 * For sharing them, see member.h and lease.h. */
#ifndef MQ_BROKER_CONSUME_CONSUMER_H
#define MQ_BROKER_CONSUME_CONSUMER_H

#include "broker/broker.h"
#include "broker/consume/resume.h"
#include "broker/futex_cancel.h"
#include "broker/group/member.h"
#include "broker/lease/lease.h"

/* A topic being read. */
struct mq_subscription {
	char *name;
	uint64_t generation;
	uint32_t queues; /* that have been looked at */
	bool spread;	 /* over several broker groups */
};

struct mq_consumer {
	const struct mq_driver *driver;
	struct mq *mq;
	struct mq_store *store;
	struct mq_consumer_options options;
	bool started;
	const struct mq_resumption *resumption; /* while it is being opened */
	bool leaves_frames; /* with no filter, a fetch reads only the head */
	bool stays;	    /* in its group, even if a fetch finds the end */
	bool owns_all;	    /* as of the last mq_subscribe */

	struct mq_buf subscriptions; /* sorted by name */
	struct mq_buf sources;
	size_t unplaced;	   /* sources from here on have no start yet */
	struct mq_buckets buckets; /* of the topics it may come to read */
	uint64_t view, histories;
	uint32_t topics_version;

	/* A round reads all that lies before limit, in order. */
	uint64_t limit;
	/* The last frame before limit.  At a horizon it is empty instead, with
	 * the epoch's mark for a checksum. */
	struct mq_witness seen;
	struct mq_buf heap;
	uint32_t refill; /* the source last taken off it */
	bool in_round;
	bool past_until; /* the clock was, when the round began */
	uint32_t news;	 /* the channel's word, when the round began */

	/* Its own, so that a commit leaves the batch alone. */
	struct mq_log log;

	struct mq_unpacker unpacker;
	const char *topic; /* of the batch; NULL if it has no messages */

	uint64_t missed; /* without a group: messages that expired unread */

	/* For bookmarks that count: what they name as their scope, or else 0;
	 * and the sum of the offsets of the sources that are read. */
	uint32_t scope;
	uint64_t offset_sum;

	struct mq_buf epochs; /* for references, as of the frame seen: */
	uint32_t epochs_mark;

	struct mq_membership member;
	struct mq_taking taking;
	struct mq_demand demand; /* of its commits */
	struct mq_buf terms;	 /* its filter, as its commits store it */
	struct mq_buf cursors;	 /* the body of a frame being built, */
	uint64_t filtered_from;	 /* and the offset for its head */
	struct mq_waker waker;
	int64_t due_us; /* steady; no wait goes past it.  MQ_NEVER if none */
};

static inline struct mq_source *
mq_consumer_source(const struct mq_consumer *c, size_t index)
{
	return &MQ_BUF_ITEMS(&c->sources, struct mq_source)[index];
}

static inline size_t
mq_consumer_sources(const struct mq_consumer *c)
{
	return MQ_BUF_COUNT(&c->sources, struct mq_source);
}

static inline bool
mq_consumer_commits(const struct mq_consumer *c)
{
	return mq_options_commit(&c->options);
}

/* Of a consumer that commits: not 0, and under 2^MQ_MEMBER_ID_BITS. */
static inline uint64_t
mq_consumer_id(const struct mq_consumer *c)
{
	return c->member.seat.id;
}

/* Have a view, and bring all but the place in each source up to date with it.
 */
int mq_consumer_look(struct mq_consumer *c, struct mq_error *e);

/* After *e: true if it has been mended, to look again.  *tries starts at 0. */
bool mq_consumer_retry(struct mq_consumer *c, int *tries, struct mq_error *e);

/* Tell of messages that are gone unread. */
void mq_consumer_missed(const struct mq_consumer *c,
    const struct mq_source *source, uint64_t count);

/* Tell a consumer without a group of messages that are gone unread, and count
 * them.  The source is NULL if they may have been in several. */
void mq_consumer_overtaken(struct mq_consumer *c,
    const struct mq_source *source, uint64_t count);

/* Fail if, after a recovery, the log no longer holds what the consumer saw. */
int mq_consumer_check_log(struct mq_consumer *c, struct mq_error *e);

/* Check the names, and note which buckets they can match. */
int mq_subscribe_begin(struct mq_consumer *c, struct mq_error *e);

/* Add sources for new topics and queues, and mark those that are gone. */
int mq_subscribe(struct mq_consumer *c, struct mq_error *e);
void mq_subscribe_free(struct mq_consumer *c);

/* Give the new sources the start and the stop that the options ask for. */
int mq_start_place(struct mq_consumer *c, struct mq_error *e);

/* The log is not touched: a frame's mark is that of its epoch. */
int mq_consumer_mark_at(struct mq_consumer *c, uint64_t position,
    uint32_t *mark, struct mq_error *e);

/* bookmarks.c.  The steps of opening: before the first look, once the sources
 * are placed, and once the first round has begun. */
void mq_bookmark_begin(struct mq_consumer *c);
int mq_bookmark_place(struct mq_consumer *c, struct mq_error *e);
int mq_bookmark_start(struct mq_consumer *c, struct mq_error *e);

/* The bookmark before the message at that offset of the source, in the frame at
 * that position.  With a NULL source, the offset is 0. */
int mq_bookmark_at(struct mq_consumer *c, uint64_t position,
    const struct mq_source *source, uint64_t offset,
    struct mq_bookmark *bookmark, struct mq_error *e);

/* group_filter.c.  The first fills in terms.  The second fails with EX_CONFIG
 * if another filter is stored for a source from first_source on, and returns 1
 * if the consumer's own has yet to be stored for one. */
int mq_group_filter_begin(struct mq_consumer *c, struct mq_error *e);
int mq_group_filter_check(struct mq_consumer *c, size_t first_source,
    struct mq_error *e);

/* Give the group cursors in the new sources' queues, and store its filter
 * there, where it has none. */
int mq_group_join(struct mq_consumer *c, struct mq_error *e);

/* Returns 1 with the group's cursor in the source, or 0 if it has none. */
int mq_group_cursor(const struct mq_consumer *c, const struct mq_source *source,
    uint64_t *offset, struct mq_error *e);

/* Own the source, from the group's cursor on if there is one. */
int mq_group_resume(struct mq_consumer *c, struct mq_source *source,
    struct mq_error *e);

/* Own the consumer's share of the sources: all, unless it shares by queue. */
int mq_group_claim(struct mq_consumer *c, struct mq_error *e);

/* A commit in two halves, so that it can be part of another unit.  Call the
 * first from the write's build, each time, and the second once the write has
 * succeeded, with no mq_done between.  Flushing is left to the caller. */
int mq_commit_stage(struct mq_consumer *c, struct mq_error *e);
void mq_commit_finish(struct mq_consumer *c);

/* Has it put off leaving its peers, because it stays? */
bool mq_consumer_lingers(const struct mq_consumer *c);

#endif
