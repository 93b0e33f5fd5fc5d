/* The internals of the cluster consumer.  It has a shard, which wraps a remote
 * consumer, for each broker group that it reads.  consumer.c opens and closes
 * it, start.c sets the starting positions, shard.c keeps the shards connected,
 * fetch.c merges their batches, commit.c commits, lease.c leases and
 * acknowledges, and backlog.c reads from replicas.
 *
 * No call blocks to reconnect a single shard.  A shard that fails is marked
 * down and retried periodically.  Code that cannot go on without it waits in
 * mq_shards_await, which keeps the other shards alive meanwhile. */
#ifndef MQ_CLUSTER_CONSUME_SHARD_H
#define MQ_CLUSTER_CONSUME_SHARD_H

#include "client/remote_consume.h"
#include "cluster/consume/consumer.h"
#include "cluster/consume/replica_fetch.h"

/* How long a following consumer waits for one broker group before it goes on
 * with the others. */
#define MQ_LATE_US (2 * MQ_SECOND)

struct mq_shard {
	struct mq_cluster_consumer *owner;
	struct mq_broker_group *broker_group;
	struct mq_consumer_options options;
	struct mq_buf topics; /* const char *; used only without follow */
	struct mq_remote_consumer *consumer; /* NULL until first opened */

	/* Maps each of the shard's source numbers to the cluster consumer's
	 * (uint32_t). */
	struct mq_buf numbers;

	bool has_input; /* the connection may have input */
	bool finished;
	bool dry; /* it had no job when last asked, and no news since */
	int64_t heard_us;

	int64_t down_us;     /* when it went down; 0 while it is up */
	struct mq_error why; /* the reason that it is down */
	int64_t retry_us;
	bool tried, reported;

	/* How long to wait for a reply; grows while replies are late. */
	int64_t reply_timeout_us;

	/* Commits and acknowledgements not yet stored on the broker group. */
	bool commit_pending;
	bool committing; /* a commit was sent and has had no reply */
	int64_t committed_us;

	/* Postponed outcomes (struct mq_outcome); owns their error strings. */
	struct mq_buf pending_acks;

	struct mq_replica_fetch replica_fetch;

	/* The end of the replica's log when it was chosen. */
	uint64_t replica_end;

	int64_t replica_search_us; /* when to look for a replica next */
};

/* One queue of one shard.  Each offset is reset to 0 once it has been passed
 * on. */
struct mq_shard_source {
	struct mq_shard *shard;
	uint32_t index;
	uint64_t done; /* set by mq_done */
	uint64_t due;  /* moved here from done by mq_commit */
};

struct mq_cluster_consumer {
	const struct mq_driver *driver;
	struct mq_cluster *cluster;
	struct mq_consumer_options options;
	uint64_t member; /* the member id, the same on every shard */
	bool placed;	 /* the shards' starting positions are set */

	struct mq_buf shards;  /* pointers to struct mq_shard */
	struct mq_buf sources; /* struct mq_shard_source */
	struct mq_wait_set polled;

	/* The time of the last mq_shards_maintain, which saves reading the
	 * clock for each batch. */
	int64_t now_us;

	int64_t polled_us, discover_us, alive_us;

	/* An error that could not be returned when it happened, and is returned
	 * by the next call.  Valid if status is not 0. */
	struct mq_error failure;

	struct mq_shard *current; /* the shard of the current batch */
	bool current_refers;

	size_t turn;	    /* selects the shard to lease from first */
	size_t lease_bytes; /* the limit on one lease request, or 0 */
	bool waited;	    /* mq_wait was called since the last lease */
};

static inline struct mq_cluster_consumer *
mq_cluster_consumer_of(const struct mq_consumer *handle)
{
	return mq_unconst(handle);
}

static inline size_t
mq_shard_count(const struct mq_cluster_consumer *consumer)
{
	return MQ_BUF_COUNT(&consumer->shards, struct mq_shard *);
}

static inline struct mq_shard *
mq_shard_at(const struct mq_cluster_consumer *consumer, size_t index)
{
	return MQ_BUF_ITEMS(&consumer->shards, struct mq_shard *)[index];
}

static inline struct mq_consumer *
mq_shard_inner(const struct mq_shard *shard)
{
	return (struct mq_consumer *)(void *)shard->consumer;
}

static inline struct mq_remote *
mq_shard_remote(const struct mq_shard *shard)
{
	return mq_remote_of(shard->broker_group->mq);
}

static inline bool
mq_shard_is_up(const struct mq_shard *shard)
{
	return shard->down_us == 0;
}

static inline bool
mq_shard_has_pending(const struct mq_shard *shard)
{
	return shard->commit_pending || shard->pending_acks.size > 0;
}

/* Add shards for broker groups that have gained one of the consumer's topics.
 * Defined in consumer.c. */
int mq_shards_discover(struct mq_cluster_consumer *consumer,
    struct mq_error *e);

/* Return the broker group's shard if commits and acknowledgements for it may be
 * postponed, and otherwise NULL. */
struct mq_shard *mq_shard_if_postponing(const struct mq_cluster *cluster,
    const struct mq_broker_group *broker_group);

void mq_shard_free(struct mq_shard *shard);

/* Give each shard its topics and its starting position.  Defined in start.c. */
int mq_shards_set_start(struct mq_cluster_consumer *consumer,
    struct mq_error *e);

/* The following functions are in shard.c. */

/* Is the consumer following, with no end time reached yet? */
bool mq_shards_are_following(const struct mq_cluster_consumer *consumer);

/* May the consumer go on without the shards that are down? */
bool mq_shards_may_skip_down(const struct mq_cluster_consumer *consumer);

/* Put these around a call on the shard's store, so that the call neither
 * reconnects nor waits long.  Pass the call's result to mq_shard_end_call.  It
 * returns that result, or 0 if the failure only marked the shard as down. */
void mq_shard_begin_call(struct mq_shard *shard);
int mq_shard_end_call(struct mq_shard *shard, int rc, struct mq_error *e);

/* Handle the error *e from a shard.  If it is an outage, mark the shard as down
 * and return 0.  Otherwise return -1. */
int mq_shard_fail(struct mq_shard *shard, struct mq_error *e);

/* Open the shard's consumer on the current connection, and store its pending
 * commit and acknowledgements. */
int mq_shard_attach(struct mq_shard *shard, struct mq_error *e);

/* Read the shard's input, up to one batch, and detect a lost connection. */
int mq_shard_receive(struct mq_shard *shard, struct mq_error *e);

/* Do the periodic work that is due: look for new shards, and retry those that
 * are down. */
int mq_shards_maintain(struct mq_cluster_consumer *consumer,
    struct mq_error *e);

/* Sleep until a connection has input, periodic work is due, or the deadline
 * passes.  Returns 1 if cancel_fd is readable. */
int mq_shards_poll(struct mq_cluster_consumer *consumer, int cancel_fd,
    int64_t deadline_us, struct mq_error *e);

/* Add to the set what mq_shards_poll would wait for: a descriptor for each
 * shard, which may be -1.  Without all, only the shards that are down count. */
void mq_shards_list_waits(const struct mq_cluster_consumer *consumer, bool all,
    struct mq_wait_set *set);

/* mq_shards_check fails if a needed shard has been down for longer than the
 * timeout. */
typedef bool mq_shard_test_fn(const struct mq_shard *);
int mq_shards_check(const struct mq_cluster_consumer *consumer,
    mq_shard_test_fn *needed, struct mq_error *e);

bool mq_shards_any_down(const struct mq_cluster_consumer *consumer,
    mq_shard_test_fn *needed);

/* Wait until no needed shard is down, or fail as mq_shards_check does.  Returns
 * 1 if cancel_fd ended the wait. */
int mq_shards_await(struct mq_cluster_consumer *consumer,
    mq_shard_test_fn *needed, int cancel_fd, struct mq_error *e);

/* Is the shard unfinished, and the consumer unable to go on without it? */
mq_shard_test_fn mq_shard_is_needed;

/* Store the shard's pending commit (commit.c), and store or discard its pending
 * acknowledgements (lease.c). */
int mq_shard_commit(struct mq_shard *shard, struct mq_error *e);
int mq_shard_send_pending_acks(struct mq_shard *shard, struct mq_error *e);
void mq_shard_drop_pending_acks(struct mq_shard *shard);

/* Like mq_fetch, for a shard on which a batch has arrived.  Defined in
 * backlog.c. */
int mq_shard_fetch(struct mq_shard *shard, struct mq_batch *batch,
    struct mq_error *e);

#endif
