/* Counting and splitting lines, each of which ends with a delimiter byte. */
#ifndef MQ_BASE_LINES_H
#define MQ_BASE_LINES_H

#include "base/bytes.h"

/* The number of delimiters in the text. */
size_t mq_lines_count(struct mq_bytes text, uint8_t delimiter);

/* Remove the first line from *text and return it, with its delimiter.  If there
 * is no delimiter, the whole text is the line. */
static inline struct mq_bytes
mq_lines_split_one(struct mq_bytes *text, uint8_t delimiter)
{
	const uint8_t *const end = memchr(text->data, delimiter, text->size);
	const struct mq_bytes line = { text->data,
		end == NULL ? text->size : (size_t)(end - text->data) + 1 };

	text->data += line.size;
	text->size -= line.size;
	return line;
}

/* Remove up to *count lines from *text and return them as one span.  Sets
 * *count to the number removed. */
struct mq_bytes mq_lines_split(struct mq_bytes *text, uint8_t delimiter,
    uint64_t *count);

/* The lines that come before the first line longer than max bytes, not counting
 * its delimiter.  That is all of the text if no line is too long. */
struct mq_bytes mq_lines_within(struct mq_bytes text, uint8_t delimiter,
    size_t max);

#endif
