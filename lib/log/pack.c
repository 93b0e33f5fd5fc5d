#include "log/pack.h"

#include <errno.h>
#include <malloc.h>
#include <unistd.h>
#include <zstd.h>

#include "base/checksum.h"
#include "base/io.h"
#include "base/search.h"

/*
 * Both tables are zstd skippable frames.  The first gives each chunk's position
 * in the log.  The second is the seek table of zstd's seekable format.
 */
#define POSITIONS_MAGIC 0x184d2a5dU
#define SEEK_TABLE_MAGIC 0x184d2a5eU
#define SEEKABLE_MAGIC 0x8f92eab1U

#define PACKED_MAX (2 * MQ_CHUNK_MAX) /* limit for a seek table entry */

enum {
	SKIPPABLE_HEAD = 8,
	POSITIONS_FIXED = 8 + 8 + 4, /* end, frame bytes, checksum */
	SEEK_FOOTER = 4 + 1 + 4,
	TABLES_FIXED = 2 * SKIPPABLE_HEAD + POSITIONS_FIXED + SEEK_FOOTER,
	TABLES_EACH = 8 + 4 + 4
};

static size_t
chunk_count(const struct mq_pack *pack)
{
	return MQ_BUF_COUNT(&pack->chunks, struct mq_chunk);
}

/* Checksum the tables, leaving out the checksum field itself at offset "at". */
static uint32_t
tables_checksum(struct mq_bytes tables, size_t at)
{
	return mq_checksum(mq_checksum(0, mq_bytes_at(tables.data, at)),
	    mq_bytes_at(tables.data + at + 4, tables.size - at - 4));
}

/*
 * The seekable format requires an entry for every zstd frame before the seek
 * table, so the table of positions is listed too, as an empty last chunk.  That
 * entry is left out if the table is larger than readers accept for a chunk.
 */
void
mq_pack_encode_tables(const struct mq_pack *pack, struct mq_buf *out)
{
	const struct mq_chunk *const chunks = MQ_BUF_ITEMS(&pack->chunks,
	    struct mq_chunk);
	const size_t real = chunk_count(pack);
	const struct mq_chunk positions = { .position = pack->end,
		.packed_size = (uint32_t)(SKIPPABLE_HEAD + 8 * (real + 1) +
		    POSITIONS_FIXED) };
	const size_t count = real + (positions.packed_size <= PACKED_MAX);
	size_t checksum_at;

	mq_buf_clear(out);
	mq_buf_add_le(out, POSITIONS_MAGIC, 4);
	mq_buf_add_le(out, 8 * count + POSITIONS_FIXED, 4);
	for (size_t i = 0; i < count; i++)
		mq_buf_add_le(out, (i < real ? chunks[i] : positions).position,
		    8);
	mq_buf_add_le(out, pack->end, 8);
	mq_buf_add_le(out, pack->frame_bytes, 8);
	checksum_at = out->size;
	mq_buf_add_le(out, 0, 4);

	mq_buf_add_le(out, SEEK_TABLE_MAGIC, 4);
	mq_buf_add_le(out, 8 * count + SEEK_FOOTER, 4);
	for (size_t i = 0; i < count; i++) {
		const struct mq_chunk chunk = i < real ? chunks[i] : positions;

		mq_buf_add_le(out, chunk.packed_size, 4);
		mq_buf_add_le(out, chunk.size, 4);
	}
	mq_buf_add_le(out, count, 4);
	mq_buf_add_le(out, 0, 1);
	mq_buf_add_le(out, SEEKABLE_MAGIC, 4);
	if (!out->failed)
		mq_le_put(out->data + checksum_at,
		    tables_checksum(mq_buf_bytes(out), checksum_at), 4);
}

static void
decode_tables(struct mq_pack *pack, struct mq_bytes tables, size_t count)
{
	const uint8_t *const positions = tables.data + SKIPPABLE_HEAD;
	const uint8_t *const fixed = positions + 8 * count;
	const uint8_t *const sizes = fixed + POSITIONS_FIXED + SKIPPABLE_HEAD;
	struct mq_chunk chunk = { 0 };

	if (mq_le_get(fixed + 16, 4) !=
	    tables_checksum(tables, (size_t)(fixed + 16 - tables.data)))
		return;
	for (size_t i = 0; i < count; i++) {
		const uint64_t earliest = chunk.position + chunk.size;

		chunk.offset += chunk.packed_size;
		chunk.position = mq_le_get(positions + 8 * i, 8);
		chunk.packed_size = (uint32_t)mq_le_get(sizes + 8 * i, 4);
		chunk.size = (uint32_t)mq_le_get(sizes + 8 * i + 4, 4);
		if (chunk.position < earliest || chunk.position > INT64_MAX ||
		    chunk.size > MQ_CHUNK_MAX || chunk.packed_size > PACKED_MAX)
			return;
		mq_buf_add(&pack->chunks, &chunk, sizeof(chunk));
	}
	pack->end = mq_le_get(fixed, 8);
	pack->frame_bytes = mq_le_get(fixed + 8, 8);
}

/*
 * Read into pack->packed, which gets fewer than size bytes at the end of file.
 */
static int
read_packed(struct mq_pack *pack, int fd, size_t size, uint64_t offset)
{
	ssize_t n = -1;

	mq_buf_clear(&pack->packed);
	errno = ENOMEM;
	if (mq_buf_room(&pack->packed, size) == NULL ||
	    (n = (pack->cached_only ? mq_read_cached_at : mq_read_at)(fd,
		 pack->packed.data, size, offset)) == -1)
		return -1;
	pack->packed.size = (size_t)n;
	return 0;
}

int
mq_pack_load(struct mq_pack *pack, int fd)
{
	const off_t file_size = lseek(fd, 0, SEEK_END);
	uint64_t count, size;

	pack->end = pack->frame_bytes = pack->unpacked = 0;
	pack->cached_only = false;
	mq_buf_clear(&pack->chunks);
	if (file_size < TABLES_FIXED)
		return file_size == -1 ? -1 : 0;
	if (read_packed(pack, fd, SEEK_FOOTER,
		(uint64_t)file_size - SEEK_FOOTER) == -1)
		return -1;
	count = pack->packed.size < 4 ? 0 : mq_le_get(pack->packed.data, 4);
	size = TABLES_FIXED + TABLES_EACH * count;
	if (count == 0 || size > mq_min((uint64_t)file_size, MQ_GIB))
		return 0;
	if (read_packed(pack, fd, (size_t)size, (uint64_t)file_size - size) ==
	    -1)
		return -1;
	if (pack->packed.size == size)
		decode_tables(pack, mq_buf_bytes(&pack->packed), (size_t)count);
	errno = ENOMEM;
	return pack->chunks.failed ? -1 : 0;
}

static int
decompress_chunk(struct mq_pack *pack, int fd, size_t index)
{
	const struct mq_chunk *const chunk = &MQ_BUF_ITEMS(&pack->chunks,
	    struct mq_chunk)[index];

	if (pack->unpacked == index + 1)
		return 0;
	pack->unpacked = 0;
	if (read_packed(pack, fd, chunk->packed_size, chunk->offset) == -1)
		return -1;
	if (pack->zstd == NULL)
		pack->zstd = ZSTD_createDCtx();
	errno = ENOMEM;
	if (pack->zstd == NULL ||
	    mq_buf_room(&pack->plain, MQ_CHUNK_MAX) == NULL)
		return -1;
	if (ZSTD_decompressDCtx(pack->zstd, pack->plain.data, chunk->size,
		pack->packed.data, pack->packed.size) != chunk->size)
		memset(pack->plain.data, 0, chunk->size);
	pack->unpacked = index + 1;
	return 0;
}

static int
compare_end(const void *item, const void *position)
{
	const struct mq_chunk *const chunk = item;

	return mq_order(chunk->position + chunk->size,
	    *(const uint64_t *)position);
}

/* The index of the first chunk that ends after position. */
static size_t
find_chunk(const struct mq_pack *pack, uint64_t position)
{
	return mq_upper_bound(pack->chunks.data, chunk_count(pack),
	    sizeof(struct mq_chunk), compare_end, &position);
}

uint64_t
mq_pack_skip_hole(const struct mq_pack *pack, uint64_t position)
{
	const size_t next = find_chunk(pack, position);

	return mq_max(position,
	    next < chunk_count(pack) ?
		MQ_BUF_ITEMS(&pack->chunks, struct mq_chunk)[next].position :
		pack->end);
}

ssize_t
mq_pack_read(struct mq_pack *pack, int fd, uint8_t *to, size_t size,
    uint64_t position)
{
	const struct mq_chunk *const chunks = MQ_BUF_ITEMS(&pack->chunks,
	    struct mq_chunk);
	uint64_t end;

	if (position >= pack->end)
		return 0;
	end = mq_min(position + size, pack->end);
	memset(to, 0, (size_t)(end - position));
	for (size_t i = find_chunk(pack, position);
	     i < chunk_count(pack) && chunks[i].position < end; i++) {
		const uint64_t from = mq_max(position, chunks[i].position);

		if (decompress_chunk(pack, fd, i) == -1)
			return -1;
		memcpy(to + (from - position),
		    pack->plain.data + (from - chunks[i].position),
		    (size_t)(mq_min(end, chunks[i].position + chunks[i].size) -
			from));
	}
	return (ssize_t)(end - position);
}

void
mq_pack_free(struct mq_pack *pack)
{
	mq_buf_free(&pack->chunks);
	mq_buf_free(&pack->packed);
	mq_buf_free(&pack->plain);
	if (pack->zstd != NULL) { /* avoid paging in zstd needlessly */
		(void)ZSTD_freeDCtx(pack->zstd);
		/*
		 * Return the memory, or a consumer that once read old segments
		 * would stay that much larger.
		 */
		(void)malloc_trim(0);
	}
	*pack = (struct mq_pack){ 0 };
}
