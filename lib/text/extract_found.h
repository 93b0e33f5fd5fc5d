/* The result of searching a body for a field, a JSON path or a regular
 * expression. */
#ifndef MQ_TEXT_EXTRACT_FOUND_H
#define MQ_TEXT_EXTRACT_FOUND_H

#include "base/buf.h"

struct mq_found {
	struct mq_bytes value;
	const char *why_not; /* a constant string, if value is absent */
};

static inline struct mq_found
mq_found_at(const void *data, size_t size)
{
	return (struct mq_found){ .value = mq_bytes_at(data, size) };
}

static inline struct mq_found
mq_not_found(const char *why)
{
	return (struct mq_found){ .why_not = why };
}

#endif
