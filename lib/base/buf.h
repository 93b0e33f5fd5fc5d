/* A growing buffer; all zeros is an empty one.  Running out of memory sets
 * failed and drops what is added from then on, so a writer checks once, with
 * mq_buf_check, after its last addition.  Only mq_buf_free may free the data.
 */
#ifndef MQ_BASE_BUF_H
#define MQ_BASE_BUF_H

#include "base/bytes.h"
#include "base/error.h"

struct mq_buf {
	uint8_t *data;
	size_t size;
	size_t capacity;
	bool failed;
};

/* A buffer used as an array of one type. */
#define MQ_BUF_ITEMS(buf, type) ((type *)(void *)(buf)->data)
#define MQ_BUF_COUNT(buf, type) ((buf)->size / sizeof(type))

bool mq_buf_grow(struct mq_buf *b, size_t more);
int mq_buf_check(const struct mq_buf *b, struct mq_error *e);
void mq_buf_free(struct mq_buf *b);

/* Forget the first size bytes and move the rest down. */
void mq_buf_drop(struct mq_buf *b, size_t size);

/* qsort and bsearch over items of a size.  Unlike those, they take the null
 * data of an empty buffer. */
typedef int mq_order_fn(const void *, const void *);
void mq_buf_sort(struct mq_buf *b, size_t size, mq_order_fn *order);
void *mq_buf_find(const struct mq_buf *b, size_t size, mq_order_fn *order,
    const void *key);

/* Of a buffer of uint64_t. */
void mq_buf_sort_unique(struct mq_buf *b);

void mq_buf_printf(struct mq_buf *b, const char *format, ...) MQ_PRINTF(2, 3);
void mq_buf_add_le(struct mq_buf *b, uint64_t value, size_t width);
void mq_buf_add_varint(struct mq_buf *b, uint64_t value);
void mq_buf_add_string(struct mq_buf *b,
    struct mq_bytes string); /* length first */

/* In a buffer of names with a NUL after each: the one after previous, or the
 * first for NULL; NULL after the last. */
const char *mq_names_next(const struct mq_buf *names, const char *previous);

/* Room for more bytes after the end, or NULL.  The size does not change. */
static inline uint8_t *
mq_buf_room(struct mq_buf *b, size_t more)
{
	if ((b->data == NULL || b->capacity - b->size < more) &&
	    !mq_buf_grow(b, more))
		return NULL;
	return b->data + b->size;
}

static inline void
mq_buf_add(struct mq_buf *b, const void *data, size_t size)
{
	uint8_t *const room = mq_buf_room(b, size);

	if (room != NULL && size > 0) {
		memcpy(room, data, size);
		b->size += size;
	}
}

static inline void
mq_buf_add_bytes(struct mq_buf *b, struct mq_bytes bytes)
{
	mq_buf_add(b, bytes.data, bytes.size);
}

static inline void
mq_buf_clear(struct mq_buf *b)
{
	b->size = 0;
	b->failed = false;
}

/* Good until the buffer next grows.  Never absent. */
static inline struct mq_bytes
mq_buf_bytes(const struct mq_buf *b)
{
	return b->data == NULL ? mq_bytes_of("") :
				 mq_bytes_at(b->data, b->size);
}

#endif
