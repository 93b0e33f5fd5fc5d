/* Dropping the messages of a batch whose unique ids are already stored, and
 * recording the ids of the rest.  Both happen under one hold of the write lock,
 * which is why racing producers store each id once. */
#ifndef MQ_BROKER_PRODUCE_DEDUPE_H
#define MQ_BROKER_PRODUCE_DEDUPE_H

#include "broker/produce/batch_encode.h"
#include "broker/produce/txn.h"

/* All zeros to begin. */
struct mq_dedupe {
	struct mq_buf probes; /* one for each message that has a unique id */
	struct mq_buf ids;    /* struct mq_id, one for each message */
	struct mq_buf body, fields;
	struct mq_unique_index *index; /* during mq_dedupe_write */

	/* What sifting found.  An open transaction may yet go either way, so
	 * the batch ends before the first message whose id one holds. */
	size_t accepted;
	size_t duplicates; /* among those */
	char rival[MQ_NAME_MAX + 1];
};

/* The batch, and for whom it is written. */
struct mq_sieve {
	const struct mq_party *party;
	const char *name;
	const struct mq_topic *topic;
	struct mq_staged *staged;
	size_t count;
};

/* Note the id of the message that has this number in its batch. */
void mq_dedupe_add(struct mq_dedupe *d, size_t number, struct mq_bytes unique);

/* As mq_broker_write, for a build function that may sift.  Long work on the
 * table of ids is done between two attempts, without the write lock. */
int mq_dedupe_write(struct mq_dedupe *d, struct mq *mq, struct mq_write *write,
    struct mq_error *e);

/* For that build function.  The first starts afresh, and marks the messages
 * that are not to be stored.  The second follows once the plan of the others is
 * in the unit; it adds the uniques frames, and completes ids. */
int mq_dedupe_sift(struct mq_dedupe *d, const struct mq_sieve *sieve,
    struct mq_error *e);
int mq_dedupe_record(struct mq_dedupe *d, const struct mq_sieve *sieve,
    const struct mq_plan *plan, struct mq_error *e);

/* Fail for the message that came after those accepted. */
int mq_dedupe_refuse(const struct mq_dedupe *d, struct mq_error *e);

void mq_dedupe_free(struct mq_dedupe *d);

#endif
