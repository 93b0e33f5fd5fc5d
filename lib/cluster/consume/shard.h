/* A spanning consumer has a leg, with a remote consumer, for each broker
 * group. consumer.c opens and closes it, start.c places it, shard.c keeps
 * the legs connected, fetch.c merges them, commit.c commits,
 * lease.c takes and settles, and backlog.c turns to replicas.
 *
 * No call waits for one leg's link to be mended.  A leg that fails is marked
 * down and tried again from time to time, and whoever cannot do without it
 * waits in mq_span_await, which looks after the others meanwhile. */
#ifndef MQ_CLUSTER_CONSUME_SHARD_H
#define MQ_CLUSTER_CONSUME_SHARD_H

#include "client/remote_consume.h"
#include "cluster/consume/consumer.h"
#include "cluster/consume/replica_fetch.h"

/* How long a follower waits for one group before it goes on with the others. */
#define MQ_LATE_US (2 * MQ_SECOND)

struct mq_leg {
	struct mq_spanning *span;
	struct mq_part *part;
	struct mq_consumer_options options;
	struct mq_buf topics;		     /* const char *, without follow */
	struct mq_remote_consumer *consumer; /* NULL until first opened */

	/* uint32_t: the span's, for each of its sources. */
	struct mq_buf numbers;

	bool stirred; /* its connection may have input */
	bool finished;
	bool dry; /* it had no job for the last take, nor any news since */
	int64_t heard_us;

	int64_t down_us;     /* since when; 0 while it is up */
	struct mq_error why; /* it is down */
	int64_t retry_us;
	bool tried, told;
	int64_t allowance_us; /* for an answer; it grows while they come late */

	/* What is still to be stored there. */
	bool owes_commit;
	bool committing; /* one was sent, and has had no answer */
	int64_t committed_us;
	struct mq_buf unsettled; /* struct mq_outcome; it owns the errors */

	struct mq_referred referred;
	uint64_t replica_end; /* of its log, when it was chosen */
	int64_t steer_us;     /* when it may next look for a replica */
};

/* One queue of one leg.  An offset is 0 once it has been passed on. */
struct mq_leg_source {
	struct mq_leg *leg;
	uint32_t index;
	uint64_t done; /* by mq_done */
	uint64_t due;  /* by mq_commit */
};

struct mq_spanning {
	const struct mq_driver *driver;
	struct mq_cluster *cluster;
	struct mq_consumer_options options;
	uint64_t member; /* the same in every leg */
	bool placed;	 /* the legs know where to start */

	struct mq_buf legs;    /* pointers to struct mq_leg */
	struct mq_buf sources; /* struct mq_leg_source */
	struct mq_buf fds;

	/* When it was last tended: near enough, for each batch. */
	int64_t now_us;

	int64_t polled_us, discover_us, alive_us;
	struct mq_error failure; /* met where it could not be told, if status */

	struct mq_leg *current; /* that the batch is from */
	bool current_refers;

	size_t turn; /* the leg to take from first */
	bool waited; /* since the last take */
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

/* consumer.c.  Add legs for the groups that have come to hold its topics. */
int mq_span_discover(struct mq_spanning *s, struct mq_error *e);

/* The leg there, if what is to be stored at that group may be put off. */
struct mq_leg *mq_span_deferring(const struct mq_cluster *cluster,
    const struct mq_part *part);

void mq_leg_free(struct mq_leg *leg);

/* start.c.  Give each leg its topics and its start. */
int mq_span_place(struct mq_spanning *s, struct mq_error *e);

/* shard.c */

/* Is there no end to its reading, as yet? */
bool mq_span_follows(const struct mq_spanning *s);

/* May it go on without the legs that are down? */
bool mq_span_does_without(const struct mq_spanning *s);

/* Bracket a call on the leg's store, so that it neither mends nor waits long.
 * The second is given what the call returned, and returns that; but 0 if the
 * failure has only put the leg down. */
void mq_leg_enter(struct mq_leg *leg);
int mq_leg_leave(struct mq_leg *leg, int rc, struct mq_error *e);

/* After *e: returns 0 having put the leg down, or -1 if that is no remedy. */
int mq_leg_fail(struct mq_leg *leg, struct mq_error *e);

/* Open its consumer on this connection, and store what it owes. */
int mq_leg_attach(struct mq_leg *leg, struct mq_error *e);

/* Take in what has come, up to a batch, and notice a link that is lost. */
int mq_leg_hear(struct mq_leg *leg, struct mq_error *e);

/* Do whatever is due: look for new legs, and try those that are down. */
int mq_span_tend(struct mq_spanning *s, struct mq_error *e);

/* Sleep until a connection has input, or there is tending to do.  Returns 1 if
 * cancel_fd is readable. */
int mq_span_poll(struct mq_spanning *s, int cancel_fd, int64_t deadline_us,
    struct mq_error *e);

/* Fail if a leg that is needed has been down for longer than the timeout. */
typedef bool mq_leg_test(const struct mq_leg *);
int mq_span_check(const struct mq_spanning *s, mq_leg_test *needed,
    struct mq_error *e);

/* Wait, within that bound, until no leg is both needed and down.  Returns 1 if
 * cancel_fd ended it. */
int mq_span_await(struct mq_spanning *s, mq_leg_test *needed, int cancel_fd,
    struct mq_error *e);

/* Has it more to give, that reading cannot go on without? */
mq_leg_test mq_leg_is_needed;

/* commit.c and lease.c.  Store what the leg owes. */
int mq_leg_commit(struct mq_leg *leg, struct mq_error *e);
int mq_leg_settle_owed(struct mq_leg *leg, struct mq_error *e);
void mq_leg_drop_owed(struct mq_leg *leg);

/* backlog.c.  As mq_fetch, for a leg that has a batch at hand. */
int mq_leg_fetch(struct mq_leg *leg, struct mq_batch *batch,
    struct mq_error *e);

#endif
