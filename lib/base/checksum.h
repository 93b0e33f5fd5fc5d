/* CRC-32C, which the store uses as its checksum and to hash keys and tags. */
#ifndef MQ_BASE_CHECKSUM_H
#define MQ_BASE_CHECKSUM_H

#include "base/bytes.h"

/* Extend the checksum "before" over more bytes, at most 2 GiB a call.  Pass 0
 * to start a new checksum. */
uint32_t mq_checksum(uint32_t before, struct mq_bytes bytes);

#endif
