#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/buf.h"

/* How many bytes to leave unused at the start of the allocation.  malloc
 * returns a large block 16 bytes past a page boundary, and AMD's Zen 3 copies
 * whole pages to such an address, as read(2) does, at a quarter of its usual
 * speed.  Another 48 bytes align the data to a cache line. */
static size_t
alignment_padding(size_t capacity)
{
	return capacity < 64 * MQ_KIB ? 0 : 48;
}

static uint8_t *
allocation_of(const struct mq_buf *b)
{
	return b->data == NULL ? NULL :
				 b->data - alignment_padding(b->capacity);
}

bool
mq_buf_grow(struct mq_buf *b, size_t more)
{
	size_t capacity = b->capacity < 128 ? 256 : 2 * b->capacity;
	uint8_t *block = NULL;

	if (!b->failed && more <= SIZE_MAX / 4 - b->size) {
		if (capacity < b->size + more)
			capacity = b->size + more;
		block = realloc(allocation_of(b),
		    alignment_padding(capacity) + capacity);
	}
	if (block == NULL) {
		b->failed = true;
		return false;
	}
	b->data = block + alignment_padding(capacity);
	if (alignment_padding(capacity) != alignment_padding(b->capacity))
		memmove(b->data, block, b->capacity);
	b->capacity = capacity;
	return true;
}

int
mq_buf_check(const struct mq_buf *b, struct mq_error *e)
{
	return b->failed ? mq_fail(e, ENOMEM, "grow a buffer") : 0;
}

void
mq_buf_free(struct mq_buf *b)
{
	free(allocation_of(b));
	*b = (struct mq_buf){ 0 };
}

void
mq_buf_drop(struct mq_buf *b, size_t size)
{
	if (size > 0) {
		b->size -= size;
		memmove(b->data, b->data + size, b->size);
	}
}

void
mq_buf_sort(struct mq_buf *b, size_t size, mq_order_fn *order)
{
	if (b->size > size)
		qsort(b->data, b->size / size, size, order);
}

void *
mq_buf_find(const struct mq_buf *b, size_t size, mq_order_fn *order,
    const void *key)
{
	return b->size == 0 ?
	    NULL :
	    bsearch(key, b->data, b->size / size, size, order);
}

void
mq_buf_sort_unique(struct mq_buf *b)
{
	uint64_t *const items = MQ_BUF_ITEMS(b, uint64_t);
	const size_t count = MQ_BUF_COUNT(b, uint64_t);
	size_t kept = 1;

	if (count == 0)
		return;
	qsort(items, count, sizeof(*items), mq_compare_u64);
	for (size_t i = 1; i < count; i++)
		if (items[i] != items[kept - 1])
			items[kept++] = items[i];
	b->size = kept * sizeof(*items);
}

void
mq_buf_printf(struct mq_buf *b, const char *format, ...)
{
	size_t want = 128;
	char *room;

	while ((room = (char *)mq_buf_room(b, want)) != NULL) {
		va_list ap;
		int size;

		va_start(ap, format);
		size = vsnprintf(room, want, format, ap);
		va_end(ap);
		if (size < 0) {
			b->failed = true;
			return;
		}
		if ((size_t)size < want) {
			b->size += (size_t)size;
			return;
		}
		want = (size_t)size + 1;
	}
}

void
mq_buf_add_le(struct mq_buf *b, uint64_t value, size_t width)
{
	uint8_t field[sizeof(value)];

	mq_le_put(field, value, sizeof(field));
	mq_buf_add(b, field, width);
}

void
mq_buf_add_varint(struct mq_buf *b, uint64_t value)
{
	uint8_t *const room = mq_buf_room(b, MQ_VARINT_MAX);

	if (room != NULL)
		b->size += mq_varint_put(room, value);
}

void
mq_buf_add_string(struct mq_buf *b, struct mq_bytes string)
{
	mq_buf_add_varint(b, string.size);
	mq_buf_add_bytes(b, string);
}

const char *
mq_names_next(const struct mq_buf *names, const char *previous)
{
	const char *const first = (const char *)names->data;
	const char *next;

	if (names->size == 0)
		return NULL;
	next = previous == NULL ? first : previous + strlen(previous) + 1;
	return next < first + names->size ? next : NULL;
}
