/* A growable byte buffer, also used as an array.  A zeroed struct is an empty
 * buffer.
 *
 * Adding never returns an error.  If memory runs out, "failed" is set and the
 * data is dropped, so callers check once, with mq_buf_check, after their last
 * addition.  Only mq_buf_free may free the data, because it need not start
 * where the allocation does. */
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

/* Treat the buffer as an array of one type. */
#define MQ_BUF_ITEMS(buf, type) ((type *)(void *)(buf)->data)
#define MQ_BUF_COUNT(buf, type) ((buf)->size / sizeof(type))

/* Make room for "more" bytes after the end.  Returns false, and sets b->failed,
 * if that is impossible. */
bool mq_buf_grow(struct mq_buf *b, size_t more);

/* Fails with ENOMEM if an addition has failed. */
int mq_buf_check(const struct mq_buf *b, struct mq_error *e);
void mq_buf_free(struct mq_buf *b);

/* Remove the first size bytes, and move the rest to the front. */
void mq_buf_drop(struct mq_buf *b, size_t size);

/* qsort and bsearch for a buffer whose items are size bytes each.  Unlike the C
 * library's functions, these accept the NULL data of an empty buffer. */
typedef int mq_order_fn(const void *, const void *);
void mq_buf_sort(struct mq_buf *b, size_t size, mq_order_fn *order);
void *mq_buf_find(const struct mq_buf *b, size_t size, mq_order_fn *order,
    const void *key);

/* Sort a buffer of uint64_t and remove duplicates. */
void mq_buf_sort_unique(struct mq_buf *b);

/* Add formatted text.  A NUL follows it, not counted in b->size, so the data
 * can be used as a C string. */
void mq_buf_printf(struct mq_buf *b, const char *format, ...) MQ_PRINTF(2, 3);

/* Add a field in one of the encodings of bytes.h.  A string is its length as a
 * varint, and then its bytes. */
void mq_buf_add_le(struct mq_buf *b, uint64_t value, size_t width);
void mq_buf_add_varint(struct mq_buf *b, uint64_t value);
void mq_buf_add_string(struct mq_buf *b, struct mq_bytes string);

/* Iterate over a buffer of NUL-terminated names.  Returns the name after
 * previous, the first name if previous is NULL, or NULL after the last. */
const char *mq_names_next(const struct mq_buf *names, const char *previous);

/* Returns a pointer to at least "more" free bytes after the end, or NULL if
 * memory runs out.  The caller increases b->size by what it writes there. */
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

/* The contents, valid until the buffer next grows.  The data pointer is never
 * NULL. */
static inline struct mq_bytes
mq_buf_bytes(const struct mq_buf *b)
{
	return b->data == NULL ? mq_bytes_of("") :
				 mq_bytes_at(b->data, b->size);
}

#endif
