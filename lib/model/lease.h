/* A lease on one message, its text form (a receipt), and the delay before a
 * failed message is retried. */
#ifndef MQ_MODEL_LEASE_H
#define MQ_MODEL_LEASE_H

#include "base/clock.h"
#include "model/message.h"

#define MQ_ATTEMPTS_MAX 1000000
#define MQ_BACKOFF_DEFAULT_US MQ_SECOND

/* The buffer size for a receipt: the lease's numbers, its group and a checksum,
 * all in hex, and a NUL. */
#define MQ_RECEIPT_SIZE (2 * (5 * MQ_VARINT_MAX + 16 + MQ_NAME_MAX + 4) + 1)

struct mq_lease {
	const char *group;
	uint64_t generation; /* of the topic */
	uint64_t offset;
	uint64_t token; /* differs each time that the message is leased */
	uint32_t queue;
	bool last;	/* this is the last attempt */
	uint64_t store; /* in a cluster, the start of the store's id; or 0 */
	/* Counts from 1; 0 if parsed from the receipt of a last attempt. */
	uint32_t attempt;
};

void mq_receipt_format(const struct mq_lease *lease,
    char text[MQ_RECEIPT_SIZE]);

/* Parse a receipt, in upper or lower case.  Returns false if it is incomplete
 * or damaged.  The group's name is stored in "group", and lease->group points
 * there. */
bool mq_receipt_parse(struct mq_bytes text, struct mq_lease *lease,
    char group[MQ_NAME_MAX + 1]);

/* The minimum delay after a failed attempt.  It is first_us after attempt 1,
 * and then doubles up to ten minutes.  A first_us above ten minutes is used as
 * it is. */
int64_t mq_backoff_least_us(int64_t first_us, uint32_t attempt);

/* mq_backoff_least_us plus jitter of up to a quarter of it, so that messages
 * which failed together are not all retried together. */
int64_t mq_backoff_us(int64_t first_us, uint32_t attempt);

/* The delay for a nack that does not give one: mq-work's default, with
 * jitter. */
int64_t mq_lease_backoff_us(const struct mq_lease *lease);

#endif
