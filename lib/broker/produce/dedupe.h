/* Deduplication: dropping the messages of a batch whose unique ids are already
 * stored, and recording the ids of the others.  Both happen under one hold of
 * the write lock, so concurrent producers store each id only once. */
#ifndef MQ_BROKER_PRODUCE_DEDUPE_H
#define MQ_BROKER_PRODUCE_DEDUPE_H

#include "base/map.h"
#include "broker/produce/batch_encode.h"
#include "broker/produce/txn.h"

/* Starts as all zeros. */
struct mq_dedupe {
	struct mq_buf probes; /* one for each message that has a unique id */
	struct mq_buf ids;    /* struct mq_id, one for each message */
	struct mq_buf body, fields;
	struct mq_unique_index *index; /* set during mq_dedupe_write */

	/* Set shares_unit if a unit may have several batches for one topic. The
	 * ids that it has recorded are then listed here, since they are not in
	 * the log yet, and are moved to the map when such a batch comes. */
	bool shares_unit;
	struct mq_buf unit_ids;
	struct mq_map unit_map;

	/* The result of mq_dedupe_mark: how many messages from the start of the
	 * batch are accepted.  The batch is cut before the first message whose
	 * id belongs to an open transaction, because that may still commit or
	 * abort. */
	size_t accepted;
	size_t duplicates; /* how many of those are dropped */
	/* The name of that open transaction. */
	char blocking_txn[MQ_NAME_MAX + 1];
};

/* A batch to deduplicate, with its topic and its producer's transaction. */
struct mq_dedupe_batch {
	const struct mq_txn_producer *txn_producer;
	const char *name;
	const struct mq_topic *topic;
	struct mq_staged *staged;
	size_t count;
};

/* Record the unique id of the message with this index in the batch. */
void mq_dedupe_add(struct mq_dedupe *d, size_t number, struct mq_bytes unique);

/* Use this in place of mq_broker_write if the build function may call
 * mq_dedupe_mark.  If the index of ids needs a long update, it does that
 * without the write lock and then tries the write again. */
int mq_dedupe_write(struct mq_dedupe *d, struct mq *mq, struct mq_write *write,
    struct mq_error *e);

/* For the build function: mark the messages that must not be stored as
 * dropped. */
int mq_dedupe_mark(struct mq_dedupe *d, const struct mq_dedupe_batch *batch,
    struct mq_error *e);

/* For the build function, once the other messages are in the unit: add the
 * uniques frames, and complete d->ids. */
int mq_dedupe_record(struct mq_dedupe *d, const struct mq_dedupe_batch *batch,
    const struct mq_encoded_batch *encoded, struct mq_error *e);

/* With shares_unit, call this at the start of each unit. */
void mq_dedupe_begin_unit(struct mq_dedupe *d);

/* Fail with the code EAGAIN, for the first message that was not accepted. */
int mq_dedupe_refuse(const struct mq_dedupe *d, struct mq_error *e);

void mq_dedupe_free(struct mq_dedupe *d);

#endif
