#include "store/index/index_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checksum.h"
#include "base/io.h"
#include "base/search.h"

#define NAME_DIGITS 20
#define WORD ((size_t)8)
#define HEAD_BYTES (11 * WORD) /* the last word is the checksum */
#define BLOCK_BYTES ((MQ_INDEX_BLOCK + 1) * WORD)
#define WRITE_BYTES (256 * MQ_KIB)
#define GUESSES 5

static void
name_of(struct mq_range range, char name[MQ_PATH_SIZE])
{
	(void)snprintf(name, MQ_PATH_SIZE,
	    MQ_INDEX_DIR "/%0*" PRIu64 "-%0*" PRIu64, NAME_DIGITS, range.start,
	    NAME_DIGITS, range.end);
}

static bool
parse_name(const char *name, struct mq_range *range)
{
	static const char digits[] = "0123456789";

	if (strlen(name) != 2 * NAME_DIGITS + 1 ||
	    strspn(name, digits) != NAME_DIGITS || name[NAME_DIGITS] != '-' ||
	    strspn(name + NAME_DIGITS + 1, digits) != NAME_DIGITS)
		return false;
	range->start = strtoull(name, NULL, 10);
	range->end = strtoull(name + NAME_DIGITS + 1, NULL, 10);
	return range->start < range->end && range->end <= INT64_MAX;
}

/* Sort by start, with a range before those that it contains. */
static int
compare_ranges(const void *left, const void *right)
{
	const struct mq_range *const a = left, *const b = right;

	return a->start != b->start ? mq_order(a->start, b->start) :
				      mq_order(b->end, a->end);
}

int
mq_index_remove(const struct mq_store *store, struct mq_range range,
    struct mq_error *e)
{
	char name[MQ_PATH_SIZE];

	name_of(range, name);
	return mq_file_remove(&store->dir, name, e);
}

int
mq_index_list(const struct mq_store *store, bool prune, struct mq_buf *ranges,
    struct mq_error *e)
{
	struct mq_buf names = { 0 };
	struct mq_range range, *all;
	const char *name = NULL;
	size_t count, kept = 0;
	int rc = mq_dir_list(&store->dir, MQ_INDEX_DIR, &names, e);

	if (rc == -1 && e->code == ENOENT)
		rc = 0;
	mq_buf_clear(ranges);
	while ((name = mq_names_next(&names, name)) != NULL)
		if (parse_name(name, &range))
			mq_buf_add(ranges, &range, sizeof(range));
	mq_buf_free(&names);
	all = MQ_BUF_ITEMS(ranges, struct mq_range);
	if ((count = MQ_BUF_COUNT(ranges, struct mq_range)) > 1)
		qsort(all, count, sizeof(*all), compare_ranges);
	for (size_t i = 0; rc == 0 && i < count; i++) {
		if (kept == 0 || all[i].end > all[kept - 1].end)
			all[kept++] = all[i];
		else if (prune)
			rc = mq_index_remove(store, all[i], e);
	}
	ranges->size = kept * sizeof(*all);
	return rc == -1 ? -1 : mq_buf_check(ranges, e);
}

/*
 * The checksum also covers the version and the store's id, to reject other
 * files.
 */
static uint32_t
head_checksum(const struct mq_store *store, const uint8_t *head)
{
	return mq_checksum(mq_checksum(MQ_DERIVED_VERSION,
			       mq_bytes_at(store->format.store_id.bytes,
				   MQ_ID_SIZE)),
	    mq_bytes_at(head, HEAD_BYTES - WORD));
}

/* A block's checksum and its number plus one, so that zeros are never valid. */
static uint64_t
block_trailer(uint32_t seed, uint64_t block, const uint8_t *bytes, size_t count)
{
	return (block + 1) << 32 |
	    mq_checksum(seed, mq_bytes_at(bytes, count * WORD));
}

static size_t
block_count(const struct mq_index_head *head, uint64_t block)
{
	return (size_t)mq_min(MQ_INDEX_BLOCK,
	    head->count - block * MQ_INDEX_BLOCK);
}

/* Encode a file's head, and return its checksum. */
static uint32_t
encode_head(const struct mq_store *store, const struct mq_index_head *head,
    uint8_t *to)
{
	const uint64_t words[] = { head->range.start, head->range.end,
		head->base, head->count, head->keyed_bytes,
		(uint64_t)head->oldest_us, (uint64_t)head->newest_us,
		head->last.position, head->last.head_checksum,
		head->epoch_mark };
	uint32_t checksum;

	for (size_t i = 0; i < MQ_COUNT(words); i++)
		mq_le_put(to + i * WORD, words[i], WORD);
	checksum = head_checksum(store, to);
	mq_le_put(to + HEAD_BYTES - WORD, checksum, WORD);
	return checksum;
}

/* Write the head and the blocks, using a buffer of WRITE_BYTES. */
static int
write_content(int fd, const struct mq_store *store,
    const struct mq_index_head *head, const uint64_t *entries, uint8_t *buffer)
{
	const uint32_t seed = encode_head(store, head, buffer);
	size_t used = HEAD_BYTES;

	for (uint64_t block = 0; block < mq_index_blocks(head); block++) {
		const size_t count = block_count(head, block);

		for (size_t i = 0; i < count; i++)
			mq_le_put(buffer + used + i * WORD, *entries++, WORD);
		mq_le_put(buffer + used + count * WORD,
		    block_trailer(seed, block, buffer + used, count), WORD);
		used += (count + 1) * WORD;
		if (used + BLOCK_BYTES <= WRITE_BYTES)
			continue;
		if (mq_write_all(fd, mq_bytes_at(buffer, used)) == -1)
			return -1;
		used = 0;
	}
	return mq_write_all(fd, mq_bytes_at(buffer, used));
}

int
mq_index_file_write(const struct mq_store *store,
    const struct mq_index_head *head, const uint64_t *entries,
    struct mq_error *e)
{
	const struct mq_dir *const dir = &store->dir;
	char name[MQ_PATH_SIZE];
	struct mq_error ignored; /* the next builder removes it */
	uint8_t *buffer;
	int fd, rc;

	fd = mq_file_open(dir, MQ_INDEX_DRAFT, O_WRONLY | O_CREAT | O_TRUNC, e);
	if (fd == -1)
		return -1;
	name_of(head->range, name);
	if ((buffer = malloc(WRITE_BYTES)) == NULL ||
	    write_content(fd, store, head, entries, buffer) == -1)
		rc = mq_file_fail(e, dir, "write", MQ_INDEX_DRAFT);
	else
		rc = mq_file_rename(dir, MQ_INDEX_DRAFT, name, e);
	free(buffer);
	mq_close_fd(&fd);
	if (rc == -1)
		(void)mq_file_remove(dir, MQ_INDEX_DRAFT, &ignored);
	return rc;
}

static bool
read_head(struct mq_index_file *file, const struct mq_store *store)
{
	struct mq_index_head *const head = &file->head;
	uint8_t bytes[HEAD_BYTES];
	struct mq_decoder d = { .rest = { bytes, sizeof(bytes) } };

	if (mq_read_at(file->fd, bytes, sizeof(bytes), 0) !=
	    (ssize_t)sizeof(bytes))
		return false;
	head->range.start = mq_decode_le(&d, WORD);
	head->range.end = head->last.end = mq_decode_le(&d, WORD);
	head->base = mq_decode_le(&d, WORD);
	head->count = mq_decode_le(&d, WORD);
	head->keyed_bytes = mq_decode_le(&d, WORD);
	head->oldest_us = (int64_t)mq_decode_le(&d, WORD);
	head->newest_us = (int64_t)mq_decode_le(&d, WORD);
	head->last.position = mq_decode_le(&d, WORD);
	head->last.head_checksum = (uint32_t)mq_decode_le(&d, WORD);
	head->epoch_mark = (uint32_t)mq_decode_le(&d, WORD);
	file->seed = head_checksum(store, bytes);
	return mq_decode_le(&d, WORD) == file->seed &&
	    head->count <= UINT32_MAX;
}

bool
mq_index_file_open(struct mq_index_file *file, const struct mq_store *store,
    struct mq_range range)
{
	char name[MQ_PATH_SIZE];
	struct mq_error ignored;

	name_of(range, name);
	file->have = 0;
	file->fd = mq_file_open(&store->dir, name, O_RDONLY, &ignored);
	if (file->fd != -1 &&
	    (!read_head(file, store) ||
		compare_ranges(&file->head.range, &range) != 0))
		mq_index_file_close(file);
	return file->fd != -1;
}

bool
mq_index_file_read(struct mq_index_file *file, uint64_t block)
{
	const size_t count = block_count(&file->head, block);
	const size_t size = (count + 1) * WORD;
	uint8_t bytes[BLOCK_BYTES];

	if (file->have > 0 && file->block == block)
		return true;
	if (mq_read_at(file->fd, bytes, size,
		HEAD_BYTES + block * BLOCK_BYTES) != (ssize_t)size ||
	    mq_le_get(bytes + count * WORD, WORD) !=
		block_trailer(file->seed, block, bytes, count))
		return false;
	for (size_t i = 0; i < count; i++)
		file->entries[i] = mq_le_get(bytes + i * WORD, WORD);
	file->block = block;
	file->have = count;
	return true;
}

/* The loaded block's first entry at or after wanted.  There must be one. */
static uint64_t
search_block(const struct mq_index_file *file, uint64_t wanted)
{
	const size_t at = mq_lower_bound(file->entries, file->have - 1,
	    sizeof(wanted), mq_compare_u64, &wanted);

	return file->entries[at];
}

/*
 * An interpolation search, since hashes are spread evenly.  If a very frequent
 * key spoils the guesses, it falls back to bisection.  The loaded block is
 * tried first, which serves a caller that is stepping through one key's
 * entries.
 */
bool
mq_index_file_seek(struct mq_index_file *file, uint64_t wanted, uint64_t *found)
{
	uint64_t low = 0, high = mq_index_blocks(&file->head);
	uint64_t low_hash = 0, high_hash = UINT32_MAX;

	*found = UINT64_MAX;
	for (int probes = 0; low < high; probes++) {
		uint64_t block = low + (high - low) / 2;

		if (probes == 0 && file->have > 0)
			block = file->block;
		else if (probes < GUESSES)
			block = low +
			    (high - low) * ((wanted >> 32) - low_hash) /
				(high_hash - low_hash + 1);
		if (!mq_index_file_read(file, block))
			return false;
		if (file->entries[file->have - 1] < wanted) {
			low = block + 1;
			low_hash = file->entries[file->have - 1] >> 32;
			continue;
		}
		*found = search_block(file, wanted);
		if (file->entries[0] <= wanted)
			break;
		high = block;
		high_hash = file->entries[0] >> 32;
	}
	return true;
}

void
mq_index_file_close(struct mq_index_file *file)
{
	mq_close_fd(&file->fd);
}
