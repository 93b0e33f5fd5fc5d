#include "model/lease.h"

#include <bsd/stdlib.h>

#include "base/checksum.h"
#include "base/text.h"

#define BACKOFF_MAX_US (600 * MQ_SECOND)
#define JITTER_STEPS 1024

#define CHECKSUM_SIZE 4

/* The flags that a receipt starts with. */
#define LAST 0x01U
#define NAMES_STORE 0x02U
#define NAMES_ATTEMPT                                           \
	0x04U /* if clear, the attempt is the first or the last \
	       */

void
mq_receipt_format(const struct mq_lease *lease, char text[MQ_RECEIPT_SIZE])
{
	const size_t group_size = strnlen(lease->group, MQ_NAME_MAX);
	const bool names_attempt = lease->attempt > 1 && !lease->last;
	uint8_t bytes[MQ_RECEIPT_SIZE / 2];
	size_t size = 0;

	size += mq_varint_put(bytes + size,
	    (lease->last ? LAST : 0) | (lease->store != 0 ? NAMES_STORE : 0) |
		(names_attempt ? NAMES_ATTEMPT : 0));
	if (names_attempt)
		size += mq_varint_put(bytes + size, lease->attempt);
	if (lease->store != 0) {
		mq_le_put(bytes + size, lease->store, 8);
		size += 8;
	}
	size += mq_varint_put(bytes + size, lease->generation);
	size += mq_varint_put(bytes + size, lease->queue);
	size += mq_varint_put(bytes + size, lease->offset);
	mq_le_put(bytes + size, lease->token, 8);
	memcpy(bytes + size + 8, lease->group, group_size);
	size += 8 + group_size;
	mq_le_put(bytes + size, mq_checksum(0, mq_bytes_at(bytes, size)),
	    CHECKSUM_SIZE);
	mq_hex_format(mq_bytes_at(bytes, size + CHECKSUM_SIZE), text);
}

bool
mq_receipt_parse(struct mq_bytes text, struct mq_lease *lease,
    char group[MQ_NAME_MAX + 1])
{
	uint8_t bytes[MQ_RECEIPT_SIZE / 2];
	struct mq_decoder d = { .rest.data = bytes };
	uint64_t flags, attempt, queue;

	if (text.size / 2 < CHECKSUM_SIZE || text.size / 2 > sizeof(bytes) ||
	    !mq_hex_parse(text, bytes))
		return false;
	d.rest.size = text.size / 2 - CHECKSUM_SIZE;
	if (mq_le_get(bytes + d.rest.size, CHECKSUM_SIZE) !=
	    mq_checksum(0, d.rest))
		return false;
	flags = mq_decode_varint(&d);
	attempt = flags & NAMES_ATTEMPT ? mq_decode_varint(&d) :
					  !(flags & LAST);
	lease->store = flags & NAMES_STORE ? mq_decode_le(&d, 8) : 0;
	lease->generation = mq_decode_varint(&d);
	queue = mq_decode_varint(&d);
	lease->offset = mq_decode_varint(&d);
	lease->token = mq_decode_le(&d, 8);
	if (d.bad || flags > (LAST | NAMES_STORE | NAMES_ATTEMPT) ||
	    attempt > MQ_ATTEMPTS_MAX || queue > UINT16_MAX ||
	    lease->offset > INT64_MAX || mq_name_problem(d.rest) != NULL)
		return false;
	lease->last = flags & LAST;
	lease->attempt = (uint32_t)attempt;
	lease->queue = (uint32_t)queue;
	memcpy(group, d.rest.data, d.rest.size);
	group[d.rest.size] = '\0';
	lease->group = group;
	return true;
}

int64_t
mq_backoff_least_us(int64_t first_us, uint32_t attempt)
{
	int64_t delay_us = first_us;

	while (attempt-- > 1 && delay_us > 0 && delay_us < BACKOFF_MAX_US)
		delay_us = mq_sooner(2 * delay_us, BACKOFF_MAX_US);
	return delay_us;
}

int64_t
mq_backoff_us(int64_t first_us, uint32_t attempt)
{
	const int64_t least_us = mq_backoff_least_us(first_us, attempt);
	const int64_t most_us = mq_sooner(least_us, BACKOFF_MAX_US) / 4;

	if (most_us == 0)
		return least_us;
	return least_us +
	    most_us * arc4random_uniform(JITTER_STEPS) / JITTER_STEPS;
}

int64_t
mq_lease_backoff_us(const struct mq_lease *lease)
{
	return mq_backoff_us(MQ_BACKOFF_DEFAULT_US, lease->attempt);
}
