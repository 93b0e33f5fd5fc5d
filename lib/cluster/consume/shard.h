/* The internals of the cluster consumer.  It has a shard, which wraps a remote
 * consumer, for each broker group that it reads.  consumer.c opens and closes
 * it, start.c sets the starting positions, shard.c keeps the shards connected,
 * fetch.c merges their batches, commit.c commits, lease.c leases and
 * acknowledges, and backlog.c reads from replicas.
 *
 * No call blocks to reconnect a single shard.  A shard that fails is marked
 * down and retried periodically.  Code that cannot go on without it waits in
 * mq_span_await, which keeps the other shards alive meanwhile. */
#ifndef MQ_CLUSTER_CONSUME_SHARD_H
#define MQ_CLUSTER_CONSUME_SHARD_H

#include "client/remote_consume.h"
#include "cluster/consume/consumer.h"
#include "cluster/consume/replica_fetch.h"

/* How long a following consumer waits for one broker group before it goes on
 * with the others. */
#define MQ_LATE_US (2 * MQ_SECOND)

struct mq_leg {
	struct mq_spanning *span;
	struct mq_part *part;
	struct mq_consumer_options options;
	struct mq_buf topics; /* const char *; used only without follow */
	struct mq_remote_consumer *consumer; /* NULL until first opened */

	/* Maps each of the shard's source numbers to the cluster consumer's
	 * (uint32_t). */
	struct mq_buf numbers;

	bool stirred; /* the connection may have input */
	bool finished;
	bool dry; /* it had no job when last asked, and no news since */
	int64_t heard_us;

	int64_t down_us;     /* when it went down; 0 while it is up */
	struct mq_error why; /* the reason that it is down */
	int64_t retry_us;
	bool tried, told;

	/* How long to wait for a reply; grows while replies are late. */
	int64_t allowance_us;

	/* Commits and acknowledgements not yet stored on the broker group. */
	bool owes_commit;
	bool committing; /* a commit was sent and has had no reply */
	int64_t committed_us;

	/* Postponed outcomes (struct mq_outcome); owns their error strings. */
	struct mq_buf unsettled;

	struct mq_referred referred;

	/* The end of the replica's log when it was chosen. */
	uint64_t replica_end;

	int64_t steer_us; /* when to look for a replica next */
};

/* One queue of one shard.  Each offset is reset to 0 once it has been passed
 * on. */
struct mq_leg_source {
	struct mq_leg *leg;
	uint32_t index;
	uint64_t done; /* set by mq_done */
	uint64_t due;  /* moved here from done by mq_commit */
};

struct mq_spanning {
	const struct mq_driver *driver;
	struct mq_cluster *cluster;
	struct mq_consumer_options options;
	uint64_t member; /* the member id, the same on every shard */
	bool placed;	 /* the shards' starting positions are set */

	struct mq_buf legs;    /* pointers to struct mq_leg */
	struct mq_buf sources; /* struct mq_leg_source */
	struct mq_buf fds;

	/* The time of the last mq_span_tend, which saves reading the clock for
	 * each batch. */
	int64_t now_us;

	int64_t polled_us, discover_us, alive_us;

	/* An error that could not be returned when it happened, and is returned
	 * by the next call.  Valid if status is not 0. */
	struct mq_error failure;

	struct mq_leg *current; /* the shard of the current batch */
	bool current_refers;

	size_t turn; /* selects the shard to lease from first */
	bool waited; /* mq_wait was called since the last lease */
};

static inline struct mq_spanning *
mq_spanning_of(const struct mq_consumer *consumer)
{
	return mq_unconst(consumer);
}

static inline size_t
mq_span_width(const struct mq_spanning *s)
{
	return MQ_BUF_COUNT(&s->legs, struct mq_leg *);
}

static inline struct mq_leg *
mq_span_leg(const struct mq_spanning *s, size_t index)
{
	return MQ_BUF_ITEMS(&s->legs, struct mq_leg *)[index];
}

static inline struct mq_consumer *
mq_leg_inner(const struct mq_leg *leg)
{
	return (struct mq_consumer *)(void *)leg->consumer;
}

static inline struct mq_remote *
mq_leg_remote(const struct mq_leg *leg)
{
	return mq_remote_of(leg->part->mq);
}

static inline bool
mq_leg_is_up(const struct mq_leg *leg)
{
	return leg->down_us == 0;
}

static inline bool
mq_leg_owes(const struct mq_leg *leg)
{
	return leg->owes_commit || leg->unsettled.size > 0;
}

/* Add shards for broker groups that have gained one of the consumer's topics.
 * Defined in consumer.c. */
int mq_span_discover(struct mq_spanning *s, struct mq_error *e);

/* Return the broker group's shard if commits and acknowledgements for it may be
 * postponed, and otherwise NULL. */
struct mq_leg *mq_span_deferring(const struct mq_cluster *cluster,
    const struct mq_part *part);

void mq_leg_free(struct mq_leg *leg);

/* Give each shard its topics and its starting position.  Defined in start.c. */
int mq_span_place(struct mq_spanning *s, struct mq_error *e);

/* The following functions are in shard.c. */

/* Is the consumer following, with no end time reached yet? */
bool mq_span_follows(const struct mq_spanning *s);

/* May the consumer go on without the shards that are down? */
bool mq_span_does_without(const struct mq_spanning *s);

/* Put these around a call on the shard's store, so that the call neither
 * reconnects nor waits long.  Pass the call's result to mq_leg_leave.  It
 * returns that result, or 0 if the failure only marked the shard as down. */
void mq_leg_enter(struct mq_leg *leg);
int mq_leg_leave(struct mq_leg *leg, int rc, struct mq_error *e);

/* Handle the error *e from a shard.  If it is an outage, mark the shard as down
 * and return 0.  Otherwise return -1. */
int mq_leg_fail(struct mq_leg *leg, struct mq_error *e);

/* Open the shard's consumer on the current connection, and store its pending
 * commit and acknowledgements. */
int mq_leg_attach(struct mq_leg *leg, struct mq_error *e);

/* Read the shard's input, up to one batch, and detect a lost connection. */
int mq_leg_hear(struct mq_leg *leg, struct mq_error *e);

/* Do the periodic work that is due: look for new shards, and retry those that
 * are down. */
int mq_span_tend(struct mq_spanning *s, struct mq_error *e);

/* Sleep until a connection has input, periodic work is due, or the deadline
 * passes.  Returns 1 if cancel_fd is readable. */
int mq_span_poll(struct mq_spanning *s, int cancel_fd, int64_t deadline_us,
    struct mq_error *e);

/* mq_span_check fails if a needed shard has been down for longer than the
 * timeout. */
typedef bool mq_leg_test(const struct mq_leg *);
int mq_span_check(const struct mq_spanning *s, mq_leg_test *needed,
    struct mq_error *e);

/* Wait until no needed shard is down, or fail as mq_span_check does.  Returns 1
 * if cancel_fd ended the wait. */
int mq_span_await(struct mq_spanning *s, mq_leg_test *needed, int cancel_fd,
    struct mq_error *e);

/* Is the shard unfinished, and the consumer unable to go on without it? */
mq_leg_test mq_leg_is_needed;

/* Store the shard's pending commit (commit.c), and store or discard its pending
 * acknowledgements (lease.c). */
int mq_leg_commit(struct mq_leg *leg, struct mq_error *e);
int mq_leg_settle_owed(struct mq_leg *leg, struct mq_error *e);
void mq_leg_drop_owed(struct mq_leg *leg);

/* Like mq_fetch, for a shard on which a batch has arrived.  Defined in
 * backlog.c. */
int mq_leg_fetch(struct mq_leg *leg, struct mq_batch *batch,
    struct mq_error *e);

#endif
