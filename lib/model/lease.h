/* A lease on one message, and its form as text: a receipt. */
#ifndef MQ_MODEL_LEASE_H
#define MQ_MODEL_LEASE_H

#include "base/clock.h"
#include "model/message.h"

#define MQ_ATTEMPTS_MAX 1000000
#define MQ_BACKOFF_DEFAULT_US MQ_SECOND

/* Hex digits for the numbers, the group and a checksum; and a NUL. */
#define MQ_RECEIPT_SIZE (2 * (5 * MQ_VARINT_MAX + 16 + MQ_NAME_MAX + 4) + 1)

struct mq_lease {
	const char *group;
	uint64_t generation; /* of the topic */
	uint64_t offset;
	uint64_t token; /* differs each time that the message is leased */
	uint32_t queue;
	bool last;	/* no attempt is to follow */
	uint64_t store; /* in a cluster, the start of its store's id; else 0 */
	uint32_t attempt; /* from 1; 0 in the receipt of a last attempt */
};

void mq_receipt_format(const struct mq_lease *lease,
    char text[MQ_RECEIPT_SIZE]);

/* False unless it is a whole receipt, in either case.  The lease's group is
 * kept in the space given. */
bool mq_receipt_parse(struct mq_bytes text, struct mq_lease *lease,
    char group[MQ_NAME_MAX + 1]);

/* The least delay after an attempt has failed: first_us after the first, and
 * doubling up to ten minutes.  A longer first delay is never shortened. */
int64_t mq_backoff_least_us(int64_t first_us, uint32_t attempt);

/* mq_backoff_least_us plus jitter of up to a quarter of it, so that messages
 * which failed together are not all retried together. */
int64_t mq_backoff_us(int64_t first_us, uint32_t attempt);

/* The delay for a nack that names none: mq-work's default, with jitter. */
int64_t mq_lease_backoff_us(const struct mq_lease *lease);

#endif
