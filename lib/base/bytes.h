/* struct mq_bytes, a view of bytes that someone else owns, and the integer
 * encodings used in the store and on the wire. */
#ifndef MQ_BASE_BYTES_H
#define MQ_BASE_BYTES_H

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define MQ_KIB ((size_t)1024)
#define MQ_MIB (1024 * MQ_KIB)
#define MQ_GIB (1024 * MQ_MIB)
#define MQ_VARINT_MAX 10
#define MQ_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* data is NULL for an absent value, which is not the same as an empty one. */
struct mq_bytes {
	const uint8_t *data;
	size_t size;
};

/* For printing with "%.*s". */
#define MQ_BYTES_ARG(b) (int)(b).size, (const char *)(b).data

static inline struct mq_bytes
mq_bytes_at(const void *data, size_t size)
{
	return (struct mq_bytes){ data, size };
}

static inline struct mq_bytes
mq_bytes_of(const char *string)
{
	return mq_bytes_at(string, string == NULL ? 0 : strlen(string));
}

static inline bool
mq_bytes_equal(struct mq_bytes a, struct mq_bytes b)
{
	return a.size == b.size &&
	    (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool
mq_starts_with(struct mq_bytes text, const char *prefix)
{
	return text.size >= strlen(prefix) &&
	    memcmp(text.data, prefix, strlen(prefix)) == 0;
}

/* Cast away const, for a function that only reads its argument but is not
 * declared so. */
static inline void *
mq_unconst(const void *pointer)
{
	const union {
		const void *given;
		void *wanted;
	} both = { pointer };

	return both.wanted;
}

static inline uint64_t
mq_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t
mq_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* The struct of this type whose member the pointer points to. */
#define MQ_CONTAINER(pointer, type, member) \
	((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* Returns -1, 0 or 1 as a is below, equal to or above b, as qsort expects. */
static inline int
mq_order(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

static inline int
mq_compare_u64(const void *a, const void *b)
{
	return mq_order(*(const uint64_t *)a, *(const uint64_t *)b);
}

/* Write and read a little-endian integer of 1 to 8 bytes. */
static inline void
mq_le_put(uint8_t *to, uint64_t value, size_t width)
{
	value = htole64(value);
	memcpy(to, &value, width);
}

static inline uint64_t
mq_le_get(const uint8_t *from, size_t width)
{
	uint64_t value = 0;

	memcpy(&value, from, width);
	return le64toh(value);
}

/* Write a varint: seven bits a byte, lowest first, with the top bit set in all
 * bytes but the last.  Returns its size, at most MQ_VARINT_MAX. */
static inline size_t
mq_varint_put(uint8_t *to, uint64_t value)
{
	size_t size = 0;

	for (; value >= 0x80; value >>= 7)
		to[size++] = (uint8_t)(value | 0x80);
	to[size++] = (uint8_t)value;
	return size;
}

/* Decodes fields from the front of some bytes.  If the input is too short or
 * malformed, "bad" is set and every later field reads as zero or empty, so
 * callers check once, after the last field. */
struct mq_decoder {
	struct mq_bytes rest;
	bool bad;
};

static inline struct mq_bytes
mq_decode_bytes(struct mq_decoder *d, uint64_t size)
{
	const struct mq_bytes taken = { d->rest.data, (size_t)size };

	if (d->bad || size > d->rest.size || taken.data == NULL) {
		d->bad = true;
		return mq_bytes_of("");
	}
	d->rest.data += size;
	d->rest.size -= (size_t)size;
	return taken;
}

static inline uint64_t
mq_decode_le(struct mq_decoder *d, size_t width)
{
	const struct mq_bytes field = mq_decode_bytes(d, width);

	return d->bad ? 0 : mq_le_get(field.data, width);
}

static inline uint64_t
mq_decode_varint(struct mq_decoder *d)
{
	uint64_t value = 0;

	for (unsigned int shift = 0; shift < 64; shift += 7) {
		const uint64_t byte = mq_decode_le(d, 1);

		value |= (byte & 0x7f) << shift;
		if (byte < 0x80)
			return value;
	}
	d->bad = true;
	return 0;
}

/* Decode a varint, and treat a value above max as malformed. */
static inline uint64_t
mq_decode_up_to(struct mq_decoder *d, uint64_t max)
{
	const uint64_t value = mq_decode_varint(d);

	d->bad |= value > max;
	return d->bad ? 0 : value;
}

/* Decode a string: a varint length, and then that many bytes. */
static inline struct mq_bytes
mq_decode_string(struct mq_decoder *d)
{
	return mq_decode_bytes(d, mq_decode_varint(d));
}

static inline bool
mq_decoder_more(const struct mq_decoder *d)
{
	return !d->bad && d->rest.size > 0;
}

#endif
