/* The handle behind mq.h for a local store, and what its parts share. */
#ifndef MQ_BROKER_BROKER_H
#define MQ_BROKER_BROKER_H

#include "driver.h"
#include "model/rights.h"
#include "store/write.h"

MQ_DRIVER_DECLARE(mq_local_);

struct mq {
	const struct mq_driver *driver;
	struct mq_guard guard; /* of what is found rather than named */
	bool clustered;	       /* it is served as a node of a broker group */
	struct mq_store store;
	int64_t flush_due_us;
	struct mq_witness owed;
	struct mq_settings defaults; /* complete, as of: */
	uint64_t defaults_view;
	uint32_t defaults_version;
	bool release_stalled;  /* the observer has been told */
	uint64_t private_view; /* the last that held up a release, */
	int64_t recover_us;    /* and when to try for a better one */

	uint64_t described; /* the store's histories then, plus one */
	struct mq_shipper *shipper;
	struct mq_mirror *mirror;
};

/* A topic as the rules see it. */
struct mq_topic {
	uint64_t generation;
	struct mq_settings settings; /* complete */
};

/* Have a view and run read in it, again if the derived files need mending. */
int mq_broker_read(struct mq *mq, int (*read)(void *, struct mq_error *),
    void *arg, struct mq_error *e);

/* Write a unit; the store's limits are filled in here. */
int mq_broker_write(struct mq *mq, struct mq_write *write, struct mq_error *e);

/* Make what has been written as durable as flush says, now or in time. */
int mq_broker_promise(struct mq *mq, enum mq_flush flush, struct mq_error *e);

/* How durable a write is to be before it is acknowledged. */
struct mq_demand {
	enum mq_flush flush;
	uint32_t replicas;
};

/* To the topic's floors. */
static inline void
mq_demand_raise(struct mq_demand *demand, const struct mq_topic *topic)
{
	demand->flush = (enum mq_flush)mq_max(demand->flush,
	    topic->settings.value[MQ_SET_FLUSH]);
	demand->replicas = (uint32_t)mq_max(demand->replicas,
	    topic->settings.value[MQ_SET_REPLICAS]);
}

/* The same for a build function, which puts messages in the topic. */
static inline void
mq_demand_raise_unit(struct mq *mq, struct mq_demand *demand,
    const struct mq_topic *topic)
{
	mq_demand_raise(demand, topic);
	mq->store.unit.synced |= demand->flush == MQ_FLUSH_SYNC;
}

/* quorum.c.  After a write: make the promise, and wait until the replicas hold
 * it, and any in-sync set.  The first is for the last write, and the second for
 * the frame given. */
int mq_broker_fulfil(struct mq *mq, struct mq_demand demand,
    struct mq_error *e);
int mq_broker_confirm(struct mq *mq, struct mq_demand demand,
    const struct mq_written *written, struct mq_error *e);

/* That, for a change of settings or of a group: it is flushed, and waits for no
 * replicas but an in-sync set. */
int mq_broker_fulfil_change(struct mq *mq, struct mq_error *e);

/* The last frame that has been acknowledged and is still to be flushed. */
struct mq_witness mq_broker_owed(struct mq *mq);

/* Fail, naming the primary, if the store is a replica. */
int mq_broker_need_primary(struct mq *mq, struct mq_error *e);

/* replica_source.c and replica_target.c.  They free what the handle has, if
 * anything. */
void mq_shipper_close(struct mq *mq);
void mq_mirror_close(struct mq *mq);

/* Changes whenever a topic frame may have come, within one view. */
uint32_t mq_topics_version(const struct mq *mq);

/* These need a view.  The first brings mq->defaults up to date; the second
 * returns 1 with the topic, or 0. */
int mq_defaults_load(struct mq *mq, struct mq_error *e);
int mq_topic_find(struct mq *mq, const char *name, struct mq_topic *topic,
    struct mq_error *e);

/* Those on which the guard allows any of the rights. */
int mq_topic_names(struct mq *mq, unsigned int rights, struct mq_buf *names,
    struct mq_error *e);

int mq_topic_missing(const struct mq *mq, const char *name, struct mq_error *e);
int mq_queue_missing(const char *topic, uint32_t queue, uint64_t queues,
    struct mq_error *e);

/* Create the topic with the defaults, unless it exists or that is forbidden. */
int mq_topic_ensure(struct mq *mq, const char *name, struct mq_error *e);

/* For a build function: see that the topic exists, and that nothing in it
 * expires but by a setting of its own. */
int mq_topic_add_lasting(struct mq *mq, const char *name,
    struct mq_topic *topic, struct mq_error *e);

#endif
