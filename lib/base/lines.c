#include "base/lines.h"

typedef int8_t byte_vector __attribute__((vector_size(16)));

/* Every appended byte passes through here, so this compares 16 bytes at a time.
 * Calling memchr for each line is several times slower. */
size_t
mq_lines_count(struct mq_bytes text, uint8_t delimiter)
{
	enum {
		ROUNDS = INT8_MAX
	}; /* the most that one element of sums can count */
	size_t count = 0, at = 0;

	while (text.size - at >= sizeof(byte_vector)) {
		const size_t rounds = (size_t)mq_min((text.size - at) /
			sizeof(byte_vector),
		    ROUNDS);
		byte_vector sums = { 0 }, bytes;

#pragma GCC unroll 4
		for (size_t i = 0; i < rounds; i++, at += sizeof(byte_vector)) {
			memcpy(&bytes, text.data + at, sizeof(bytes));
			sums -= bytes == (int8_t)delimiter;
		}
		for (size_t i = 0; i < sizeof(byte_vector); i++)
			count += (uint8_t)sums[i];
	}
	for (; at < text.size; at++)
		count += text.data[at] == delimiter;
	return count;
}

struct mq_bytes
mq_lines_split(struct mq_bytes *text, uint8_t delimiter, uint64_t *count)
{
	struct mq_bytes taken = { text->data, 0 };
	uint64_t n = 0;

	for (; n < *count && text->size > 0; n++)
		taken.size += mq_lines_split_one(text, delimiter).size;
	*count = n;
	return taken;
}

struct mq_bytes
mq_lines_within(struct mq_bytes text, uint8_t delimiter, size_t max)
{
	struct mq_bytes rest = text;

	while (rest.size > max + 1) {
		const struct mq_bytes line = mq_lines_split_one(&rest,
		    delimiter);

		if (line.size > max + 1)
			return mq_bytes_at(text.data,
			    (size_t)(line.data - text.data));
	}
	return text;
}
