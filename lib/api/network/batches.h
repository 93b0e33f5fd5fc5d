/* Copies of a consumer's batches.  A thread of the pool makes them, so that the
 * caller can read them without using the driver. */
#ifndef MQ_API_NETWORK_BATCHES_H
#define MQ_API_NETWORK_BATCHES_H

#include "wire/codec.h"

/* Zeros make an empty list. */
struct mq_batch_copies {
	struct mq_buf heads, bytes;
	size_t next; /* the index of the head to return next */

	/* The rest of the current batch: its encoded messages, or its lines and
	 * the message that the first of them makes. */
	struct mq_codec messages;
	struct mq_bytes lines;
	uint8_t delimiter;
	struct mq_message message;
};

/* Copy the batch that the consumer has just fetched.  missed is the number of
 * messages that expired before it. */
int mq_batch_copies_add(struct mq_batch_copies *copies,
    struct mq_consumer *consumer, const struct mq_batch *batch, uint64_t missed,
    struct mq_error *e);

/* Has the list as much as should be fetched at once? */
bool mq_batch_copies_are_full(const struct mq_batch_copies *copies);
bool mq_batch_copies_are_empty(const struct mq_batch_copies *copies);

/* Is it empty, with nothing left of the current batch either? */
bool mq_batch_copies_are_read(const struct mq_batch_copies *copies);

/* As mq_fetch and mq_next.  Fetching adds to *missed, unless that is NULL, and
 * frees the memory when it finds no batch left. */
int mq_batch_copies_fetch(struct mq_batch_copies *copies,
    struct mq_batch *batch, uint64_t *missed);
int mq_batch_copies_next(struct mq_batch_copies *copies,
    struct mq_message *message);

void mq_batch_copies_free(struct mq_batch_copies *copies);

#endif
