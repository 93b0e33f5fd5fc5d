/* The local driver, which implements mq.h on a store directory.  This header
 * has its handle and the helpers that its parts share.
 *
 *   produce/  producers, transactions and delayed messages
 *   consume/  consumers: finding, merging and filtering queues
 *   reads/    consumers and reads that do not block
 *   group/    cursors, members, and the assignment of queues to members
 *   lease/    leases, acknowledgements and dead letters
 *   gc/       retention
 *   replica/  replication and promotion
 *
 * Reading needs a view: the handle's picture of the store's state, which
 * mq_store_refresh brings up to date.  A view is normally shared with other
 * processes, and is private if this process had to replay the log by itself.
 *
 * Writing is done by a build function, which mq_broker_write calls with the
 * write lock held.  It adds frames to a unit, which is stored completely or not
 * at all.  A build function may be called more than once for one write. */
#ifndef MQ_BROKER_BROKER_H
#define MQ_BROKER_BROKER_H

#include "driver.h"
#include "model/rights.h"
#include "store/write.h"

MQ_DRIVER_DECLARE(mq_local_);

struct mq {
	const struct mq_driver *driver;
	/* Checks rights to topics and groups that the caller did not name, such
	 * as the matches of a glob. */
	struct mq_rights_check rights_check;
	bool clustered; /* the store is served as a node of a broker group */
	struct mq_store store;
	int64_t flush_due_us;
	struct mq_frame_marker pending_flush;
	/* The store's defaults with every value filled in, and the view and
	 * topics version that they were read in. */
	struct mq_settings defaults;
	uint64_t defaults_view;
	uint32_t defaults_version;
	/* The observer knows that delayed messages are stuck. */
	bool release_stalled;
	/* The last private view that prevented their release. */
	uint64_t private_view;
	int64_t recover_us; /* when to try again to recover the store */

	/* While this is set, mq_broker_make_durable leaves its wait here. */
	struct mq_pending_write *pending_write;
	struct mq_read_pool *pool; /* NULL until it is needed */

	/* store.histories plus 1, as of the last description of the history; 0
	 * before that. */
	uint64_t described;
	struct mq_replica_source *replica_source;
	struct mq_replica_target *replica_target;
	struct mq_turn *turn; /* for mq_perform, or NULL */
};

/* A topic and its effective settings. */
struct mq_topic {
	uint64_t generation;
	struct mq_settings settings; /* every value is filled in */
};

/* Refresh the view and call read(arg, e).  If that fails because a derived file
 * is bad, repair the file and call it again.  Returns what read returns. */
int mq_broker_read(struct mq *mq, int (*read)(void *, struct mq_error *),
    void *arg, struct mq_error *e);

/* Write one unit with write->build.  This fills in the segment size and the
 * minimum free space from the store's defaults.  It does not flush. */
int mq_broker_write(struct mq *mq, struct mq_write *write, struct mq_error *e);

/* Flush the handle's writes now for MQ_FLUSH_SYNC, or set the time of the next
 * flush for MQ_FLUSH_ASYNC.  Does not wait for replicas. */
int mq_broker_require_flush(struct mq *mq, enum mq_flush flush,
    struct mq_error *e);

/* How durable a write must be before it is acknowledged. */
struct mq_durability {
	enum mq_flush flush;
	uint32_t replicas;
};

/* A write that its caller has yet to wait for, if pending is set. */
struct mq_pending_write {
	bool pending;
	struct mq_written written;
	struct mq_durability durability;
};

/* Raise the required durability to at least another, or the topic's settings.
 */
static inline void
mq_durability_join(struct mq_durability *durability, struct mq_durability other)
{
	durability->flush = (enum mq_flush)mq_max(durability->flush,
	    other.flush);
	durability->replicas = (uint32_t)mq_max(durability->replicas,
	    other.replicas);
}

static inline void
mq_durability_raise(struct mq_durability *durability,
    const struct mq_topic *topic)
{
	mq_durability_join(durability,
	    (struct mq_durability){
		(enum mq_flush)topic->settings.value[MQ_SET_FLUSH],
		(uint32_t)topic->settings.value[MQ_SET_REPLICAS] });
}

/* As mq_durability_raise, for a build function that adds messages to the topic.
 * Also marks the unit as synced if a sync is required. */
static inline void
mq_durability_raise_unit(struct mq *mq, struct mq_durability *durability,
    const struct mq_topic *topic)
{
	mq_durability_raise(durability, topic);
	mq->store.unit.synced |= durability->flush == MQ_FLUSH_SYNC;
}

/* After a write: flush it or schedule its flush, and wait until the required
 * replicas and any in-sync set have it.  In produce/quorum.c. */
int mq_broker_make_durable(struct mq *mq, struct mq_durability durability,
    struct mq_error *e);

/* Wait until the required replicas and any in-sync set have the given write.
 * Does not flush the local store. */
int mq_broker_wait_replicas(struct mq *mq, struct mq_durability durability,
    const struct mq_written *written, struct mq_error *e);

/* As mq_broker_make_durable, for a change to settings or to a group.  Such a
 * change is always synced, and waits for no replicas except an in-sync set. */
int mq_broker_make_change_durable(struct mq *mq, struct mq_error *e);

/* Returns the last frame that has been acknowledged but not yet flushed. */
struct mq_frame_marker mq_broker_pending_flush(struct mq *mq);

/* Fail, naming the primary, if the store is a replica. */
int mq_broker_need_primary(struct mq *mq, struct mq_error *e);

/* Free the handle's state as a replica source or as a replica target, if it has
 * any.  In replica/replica_source.c and replica/replica_target.c. */
void mq_replica_source_close(struct mq *mq);
void mq_replica_target_close(struct mq *mq);

/* Returns a number that changes whenever a topic may have been created, changed
 * or deleted.  Values from different views cannot be compared. */
uint32_t mq_topics_version(const struct mq *mq);

/* Bring mq->defaults up to date.  Needs a view. */
int mq_defaults_load(struct mq *mq, struct mq_error *e);

/* Returns 1 with the topic, or 0 if it does not exist.  Needs a view. */
int mq_topic_find(struct mq *mq, const char *name, struct mq_topic *topic,
    struct mq_error *e);

/* Fill names with the topics on which the caller has any of the rights. */
int mq_topic_names(struct mq *mq, unsigned int rights, struct mq_buf *names,
    struct mq_error *e);

/* Fill *e for a topic or a queue that does not exist, and return -1. */
int mq_topic_missing(const struct mq *mq, const char *name, struct mq_error *e);
int mq_queue_missing(const char *topic, uint32_t queue, uint64_t queues,
    struct mq_error *e);

/* Create the topic with the default settings unless it exists.  Fails if it is
 * missing and auto-create is off.  The second call is for a build function. */
int mq_topic_ensure(struct mq *mq, const char *name, struct mq_error *e);
int mq_topic_add_default(struct mq *mq, const char *name, struct mq_error *e);

/* For a build function: create the topic if necessary, and make its max-age and
 * max-size unlimited unless they are set on the topic itself.  The store's
 * defaults then cannot expire its messages. */
int mq_topic_add_unlimited(struct mq *mq, const char *name,
    struct mq_topic *topic, struct mq_error *e);

#endif
