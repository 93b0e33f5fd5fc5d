/* The state of a local producer, and the functions that its files share.
 * producer.c gathers messages into a batch, batch_encode.c turns the batch into
 * frames, and send.c writes them as one unit.  For an atomic producer,
 * atomic_commit.c spools the frames until the commit instead. */
#ifndef MQ_BROKER_PRODUCE_PRODUCER_H
#define MQ_BROKER_PRODUCE_PRODUCER_H

#include "broker/produce/dedupe.h"
#include "broker/produce/spool.h"
#include "log/error_codes.h"
#include "store/state/producer_sequence.h"

/* A body of this size is written from the caller's memory, without being
 * copied. */
#define MQ_LARGE_BODY (128 * MQ_KIB)

struct mq_producer {
	const struct mq_driver *driver;
	struct mq *mq;
	struct mq_producer_options options;
	struct mq_producer_status status;
	struct mq_topic topic; /* as of view and topics_version */
	uint64_t view;
	uint32_t topics_version;
	/* This store's part of the topic; valid if placed is set. */
	struct mq_placement_share share;
	struct mq_buf open; /* uint32_t: the queues that accept messages here */
	/* The topic is, or may have been, placed on broker groups. */
	bool placed;
	struct mq_txn_producer txn_producer;
	/* An idempotent producer has a name, under which the log records its
	 * progress. */
	bool idempotent;
	struct mq_id name;
	struct mq_producer_sequence recalled;

	/* The batch being gathered. */
	struct mq_buf records, staged;
	uint64_t keyless;
	struct mq_dedupe dedupe;

	/* A write of lines that the replicas have yet to confirm, if any. */
	struct mq_written ahead;

	struct mq_encoded_batch encoded;
	struct mq_spool spool;
	uint64_t spooled_generation, spooled_placement;
	struct mq_buf attributes, fields, ids, runs;
};

/* The input for one unit: the lines in text if shared is not NULL, and
 * otherwise the producer's staged records. */
struct mq_producer_input {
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

static inline struct mq_durability
mq_producer_durability(const struct mq_producer *p)
{
	struct mq_durability durability = { p->options.flush,
		p->options.replicas };

	mq_durability_raise(&durability, &p->topic);
	return durability;
}

static inline bool
mq_producer_compresses(const struct mq_producer *p)
{
	return p->options.compress || p->topic.settings.value[MQ_SET_COMPRESS];
}

/* Reload the topic.  Returns 1, or 0 if it does not exist.  Needs a view. */
int mq_producer_load_topic(struct mq_producer *p, struct mq_error *e);

/* Update the producer from the placement of the topic that was just loaded. */
int mq_producer_load_placement(struct mq_producer *p, struct mq_error *e);

/* Fail with the code MQ_MISPLACED unless the placement allows this store to
 * accept every frame of p->encoded. */
int mq_producer_check_placement(const struct mq_producer *p,
    struct mq_error *e);

/* Add a message to the batch, for this queue or MQ_ANY_QUEUE.  The body of a
 * large one is left out, and must be given as the input's large_body. */
void mq_producer_stage(struct mq_producer *p, const struct mq_message *message,
    uint32_t queue, bool is_large);

/* Begin a batch of lines that have these attributes. */
void mq_producer_stage_shared(struct mq_producer *p,
    const struct mq_message *shared);

/* For a build function that has set p->topic and its placement: add the batch
 * to the unit, and start a new one.  Fails unless all of it is accepted. Unless
 * results is NULL, it gets an entry for each message.  The unit points into
 * p->records and p->encoded, and into p->dedupe, whose index must be set. */
int mq_producer_add_batch(struct mq_producer *p,
    struct mq_producer_input *input, struct mq_appended *results,
    struct mq_error *e);

/* Discard the batch. */
void mq_producer_clear(struct mq_producer *p);

/* Free the producer's buffers.  It can be used again. */
void mq_producer_free(struct mq_producer *p);

/* Write the input as one unit, and start a new batch. input->text is cut before
 * the first line that is too long. */
int mq_producer_write(struct mq_producer *p, struct mq_producer_input *input,
    struct mq_error *e);

/* Wait for the replicas to confirm the write in p->ahead, if there is one. */
int mq_producer_wait_pending(struct mq_producer *p, struct mq_error *e);

/* An idempotent producer's name, and its progress as the client knows it.
 * Progress recorded in the log takes precedence. */
struct mq_producer_identity {
	struct mq_id name;
	uint64_t acknowledged, duplicates;
};

/* Open an idempotent producer.  With a NULL identity, this is
 * mq_producer_open. */
int mq_producer_resume(struct mq *mq, const struct mq_producer_options *options,
    const struct mq_producer_identity *identity, struct mq_producer **opened,
    struct mq_error *e);

/* Continue with another handle on the same store.  The previous one may have
 * been closed. */
void mq_producer_move(struct mq_producer *p, struct mq *mq);

/* Between batches: the size of the buffers that are kept only for speed, and
 * freeing them. */
size_t mq_producer_buffer_bytes(const struct mq_producer *p);
void mq_producer_free_buffers(struct mq_producer *p);

/* For a build function: check that the log's record of an idempotent producer
 * matches its count.  Returns 1 with the record in *last, or 0 if there is none
 * or the producer has no name.  Fails with the code MQ_PRODUCER_FENCED if
 * another connection has written for it; mq_idempotent_load then catches up. */
int mq_idempotent_check(struct mq_producer *p,
    struct mq_producer_sequence *last, struct mq_error *e);

/* For a build function: add a frame that records the producer's progress.  Does
 * nothing for a producer without a name. */
int mq_idempotent_add(struct mq_producer *p, enum mq_producer_stage stage,
    uint64_t messages, uint64_t duplicates, const struct mq_id *ids,
    struct mq_error *e);

/* For a build function: add a progress frame.  The body is copied. */
int mq_unit_add_progress(struct mq_store *store, const struct mq_id *name,
    const struct mq_producer_sequence *progress, const struct mq_buf *body,
    struct mq_error *e);

/* Read a progress frame, and add its ids to one buffer and the rest of its body
 * to the other, which may be NULL.  Returns 1, or 0 if the frame is gone. */
int mq_progress_read(struct mq_store *store, uint64_t position,
    struct mq_producer_sequence *progress, struct mq_buf *ids,
    struct mq_buf *places, struct mq_error *e);

/* Load the producer's counts, and the ids of its last unit, from the log. */
int mq_idempotent_load(struct mq_producer *p, struct mq_error *e);

/* Remove the record of a producer that has finished.  Errors are ignored. */
void mq_idempotent_forget(struct mq_producer *p);

/* Remove the records of producers that have been silent for a long time. */
int mq_idempotent_sweep(struct mq *mq, struct mq_error *e);

/* Spool the encoded frames until mq_producer_commit. */
int mq_producer_spool(struct mq_producer *p, struct mq_error *e);

#endif
