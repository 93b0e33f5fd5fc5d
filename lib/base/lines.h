/* Text that is a run of lines, each ended by a delimiter. */
#ifndef MQ_BASE_LINES_H
#define MQ_BASE_LINES_H

#include "base/bytes.h"

size_t mq_lines_count(struct mq_bytes text, uint8_t delimiter);

/* Take the first line off *text, delimiter and all.  If there is no
 * delimiter, that is all of the text. */
static inline struct mq_bytes
mq_lines_take_one(struct mq_bytes *text, uint8_t delimiter)
{
	const uint8_t *const end = memchr(text->data, delimiter, text->size);
	const struct mq_bytes line = { text->data,
		end == NULL ? text->size : (size_t)(end - text->data) + 1 };

	text->data += line.size;
	text->size -= line.size;
	return line;
}

/* The same for up to *count lines; sets *count to how many there were. */
struct mq_bytes mq_lines_take(struct mq_bytes *text, uint8_t delimiter,
    uint64_t *count);

/* The lines before the first that has more than max bytes. */
struct mq_bytes mq_lines_within(struct mq_bytes text, uint8_t delimiter,
    size_t max);

#endif
