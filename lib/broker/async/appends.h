/* The appends of one unit.  Those to one topic are merged into a batch where
 * their options allow, so that they share frames and consume queue entries.
 * All but the last three calls are for a build function.
 */
#ifndef MQ_BROKER_ASYNC_APPENDS_H
#define MQ_BROKER_ASYNC_APPENDS_H

#include "base/map.h"
#include "broker/produce/producer.h"

/* It starts as zeros, apart from producer.mq. */
struct mq_appends {
	struct mq_producer producer; /* encodes each batch in turn */
	bool producer_used;	     /* the unit points into its buffers */
	struct mq_buf retired;	     /* struct mq_buf: its earlier buffers */

	struct mq_map topics; /* a cache of their settings */
	size_t topic_count;
	struct mq_cached_topic *last_topic;
	struct mq_cached_topic *batch_topic; /* of the last batch added */

	/* Why the last put off topic has no index, if its status is set. */
	struct mq_error index_failure;

	uint64_t writes;     /* counts the calls of mq_appends_trim */
	uint64_t build;	     /* counts the calls of mq_appends_begin */
	struct mq_buf taken; /* the appends, in order */
	size_t batched;	     /* how many of those have no batch open */
	bool prepares;	     /* some are for a transaction */
	bool creates;	     /* a topic was created */
	struct mq_buf results, body;
};

/* What an append needs before it is added. */
struct mq_append_needs {
	struct mq_durability durability;
	uint64_t bytes;

	/* The generation of a topic whose delayed messages are due, or 0. */
	uint64_t release;

	bool awaits_index; /* see mq_appends_put_off */
};

/* Whether an error is a fault of the store, which mq_store_write may mend, and
 * not a reason to refuse one write. */
static inline bool
mq_error_is_fault(const struct mq_error *e)
{
	return e->status == EX_IOERR || e->status == EX_OSERR;
}

/* Start a unit. */
void mq_appends_begin(struct mq_appends *a);

/* Check an append against its topic, and add its needs to *needs.  This adds
 * nothing to the unit, except to create the topic. */
int mq_appends_check(struct mq_appends *a, struct mq_op_append *append,
    struct mq_append_needs *needs, struct mq_error *e);

/* Take an append that has just been checked.  Its frames may be added later. */
int mq_appends_take(struct mq_appends *a, struct mq_op_append *append,
    struct mq_error *e);

/* Add the messages of all the appends that have been taken so far. */
int mq_appends_add_batches(struct mq_appends *a, struct mq_error *e);

/* End the unit: add those messages, and the appends' sequences. */
int mq_appends_end(struct mq_appends *a, struct mq_error *e);

/* After MQ_UNIQUES_LATE: until mq_appends_trim, appends with unique ids to that
 * batch's topic have to wait or, if failure is not NULL, are refused with it.
 */
void mq_appends_put_off(struct mq_appends *a, const struct mq_error *failure);

/* Call this after the write, to free what is not worth keeping. */
void mq_appends_trim(struct mq_appends *a);
void mq_appends_free(struct mq_appends *a);

#endif
