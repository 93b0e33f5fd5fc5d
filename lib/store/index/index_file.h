/*
 * One file of the key index, index/START-END.  It has a sorted entry for each
 * key of each frame in that range of the log.  The file is written once and
 * never synced, because every part of it is verified when read.
 */
#ifndef MQ_STORE_INDEX_INDEX_FILE_H
#define MQ_STORE_INDEX_INDEX_FILE_H

#include "store/store.h"

#define MQ_INDEX_DIR "index"
#define MQ_INDEX_DRAFT MQ_INDEX_DIR "/new"
#define MQ_INDEX_BLOCK 511 /* entries per checksummed block */

struct mq_range {
	uint64_t start, end;
};

struct mq_index_head {
	struct mq_range range;
	/* Entries' positions are relative to this. */
	uint64_t base;
	uint64_t count; /* of entries */
	/* Total size of the frames that have keys. */
	uint64_t keyed_bytes;
	int64_t oldest_us, newest_us; /* times of those frames */
	struct mq_frame_marker last;  /* the last frame of the range */
	/* At the range's end; 0 if it is all padding. */
	uint32_t epoch_mark;
};

struct mq_index_file {
	int fd;
	struct mq_index_head head;
	/* The head's checksum, which seeds those of the blocks. */
	uint32_t seed;
	uint64_t block; /* which block is loaded in entries */
	size_t have;
	uint64_t entries[MQ_INDEX_BLOCK];
};

/* Make an entry.  Entries sort by the key's hash, and then by position. */
static inline uint64_t
mq_index_entry(uint32_t hash, uint64_t past_base)
{
	return (uint64_t)hash << 32 | past_base;
}

static inline uint64_t
mq_index_blocks(const struct mq_index_head *head)
{
	return (head->count + MQ_INDEX_BLOCK - 1) / MQ_INDEX_BLOCK;
}

/*
 * List the files' ranges as struct mq_range, in ascending order of both start
 * and end.  A file whose range lies within another's is left out, and with
 * prune it is also removed.
 */
int mq_index_list(const struct mq_store *store, bool prune,
    struct mq_buf *ranges, struct mq_error *e);
int mq_index_remove(const struct mq_store *store, struct mq_range range,
    struct mq_error *e);

/* Write a file.  The caller holds the lock on the index directory. */
int mq_index_file_write(const struct mq_store *store,
    const struct mq_index_head *head, const uint64_t *entries,
    struct mq_error *e);

/*
 * Open a file, or load one of its blocks.  Both return false on any failure,
 * with no error to report: the caller can always scan the log instead.
 */
bool mq_index_file_open(struct mq_index_file *file,
    const struct mq_store *store, struct mq_range range);
bool mq_index_file_read(struct mq_index_file *file, uint64_t block);

/*
 * Set *found to the first entry at or after wanted, or to UINT64_MAX if there
 * is none.  Returns false if the file is unusable.
 */
bool mq_index_file_seek(struct mq_index_file *file, uint64_t wanted,
    uint64_t *found);
void mq_index_file_close(struct mq_index_file *file);

#endif
