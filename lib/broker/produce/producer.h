/* What the parts of a producer share.  producer.c gathers messages into a
 * batch, send.c writes that as one unit, and atomic_commit.c puts it by
 * instead, for an atomic step. */
#ifndef MQ_BROKER_PRODUCE_PRODUCER_H
#define MQ_BROKER_PRODUCE_PRODUCER_H

#include "broker/produce/dedupe.h"
#include "broker/produce/spool.h"
#include "log/error_codes.h"
#include "store/state/producer_sequence.h"

struct mq_producer {
	const struct mq_driver *driver;
	struct mq *mq;
	struct mq_producer_options options;
	struct mq_producer_status status;
	struct mq_topic topic; /* as of: */
	uint64_t view;
	uint32_t topics_version;
	struct mq_stake stake; /* if it may ever have been placed, */
	struct mq_buf open;    /* and the queues that this leaves: uint32_t */
	bool placed;
	struct mq_party party;
	bool named;
	struct mq_id name;
	struct mq_progress recalled;

	/* The batch being gathered. */
	struct mq_buf records, staged;
	uint64_t keyless;
	struct mq_dedupe dedupe;

	struct mq_written ahead; /* the lines that are pending, if any */

	struct mq_plan plan;
	struct mq_spool spool;
	uint64_t spooled_generation, spooled_placement;
	struct mq_buf attributes, fields, ids, runs;
};

/* What one unit is made from: lines, if they have shared, or else the staged
 * records. */
struct mq_load {
	struct mq_bytes text;
	uint8_t delimiter;
	const struct mq_message *shared;
	struct mq_bytes large_body;
};

static inline uint32_t
mq_producer_queues(const struct mq_producer *p)
{
	return (uint32_t)p->topic.settings.value[MQ_SET_QUEUES];
}

static inline struct mq_demand
mq_producer_demand(const struct mq_producer *p)
{
	struct mq_demand demand = { p->options.flush, p->options.replicas };

	mq_demand_raise(&demand, &p->topic);
	return demand;
}

static inline bool
mq_producer_compresses(const struct mq_producer *p)
{
	return p->options.compress || p->topic.settings.value[MQ_SET_COMPRESS];
}

/* It needs a view.  Returns 1 with the topic up to date, or 0 if it is gone. */
int mq_producer_load_topic(struct mq_producer *p, struct mq_error *e);

/* placement_check.c.  The first takes up the placement of the topic just
 * loaded.  The second fails with MQ_MISPLACED unless that allows all of the
 * plan. */
int mq_placed_load(struct mq_producer *p, struct mq_error *e);
int mq_placed_check(const struct mq_producer *p, struct mq_error *e);

/* Send the load and start a new batch.  Its text is cut to what is allowed. */
int mq_producer_write(struct mq_producer *p, struct mq_load *load,
    struct mq_error *e);

/* Wait for the replicas to hold the lines that were written ahead. */
int mq_producer_catch_up(struct mq_producer *p, struct mq_error *e);

/* A producer's name, and how far its client knows it to be; the log overrules
 * that.
 */
struct mq_naming {
	struct mq_id name;
	uint64_t acknowledged, duplicates;
};

/* As mq_producer_open, which is this with NULL. */
int mq_producer_resume(struct mq *mq, const struct mq_producer_options *options,
    const struct mq_naming *naming, struct mq_producer **opened,
    struct mq_error *e);

/* idempotent.c.  The first two are for build functions, and do nothing for a
 * producer without a name.  The check returns 1 with its last progress, or 0;
 * it fails with MQ_OVERTAKEN, which a recall puts right, if that is not the
 * producer's own. */
int mq_named_check(struct mq_producer *p, struct mq_progress *last,
    struct mq_error *e);
int mq_named_add(struct mq_producer *p, enum mq_stage stage, uint64_t messages,
    uint64_t duplicates, const struct mq_id *ids, struct mq_error *e);

/* Take the counts from the log, and the ids of the last unit. */
int mq_named_recall(struct mq_producer *p, struct mq_error *e);
void mq_named_forget(struct mq_producer *p);

/* Forget those that have long been silent. */
int mq_named_sweep(struct mq *mq, struct mq_error *e);

/* Keep the planned frames for mq_producer_commit. */
int mq_producer_put_by(struct mq_producer *p, struct mq_error *e);

#endif
