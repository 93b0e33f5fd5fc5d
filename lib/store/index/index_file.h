/* One file of the key index, index/START-END: for that range of the log, a
 * sorted entry for each key of each frame.  It is written once and never
 * flushed, since every part of it is checked as it is read. */
#ifndef MQ_STORE_INDEX_INDEX_FILE_H
#define MQ_STORE_INDEX_INDEX_FILE_H

#include "store/store.h"

#define MQ_INDEX_DIR "index"
#define MQ_INDEX_DRAFT MQ_INDEX_DIR "/new"
#define MQ_INDEX_BLOCK 511 /* entries under one checksum */

struct mq_range {
	uint64_t start, end;
};

struct mq_index_head {
	struct mq_range range;
	uint64_t base;		      /* entries count positions from here */
	uint64_t count;		      /* of entries */
	uint64_t keyed_bytes;	      /* of the frames that have any */
	int64_t oldest_us, newest_us; /* of those */
	struct mq_witness last;	      /* the frame that ends the range */
	uint32_t epoch_mark;	      /* there; 0 if the range is all padding */
};

struct mq_index_file {
	int fd;
	struct mq_index_head head;
	uint32_t seed;	/* ties the blocks to the head */
	uint64_t block; /* the one in entries */
	size_t have;
	uint64_t entries[MQ_INDEX_BLOCK];
};

/* Entries sort by hash, and then by position. */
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

/* The ranges of the files, as struct mq_range, with rising starts and ends.
 * A file that lies within another is left out, and with prune removed. */
int mq_index_list(const struct mq_store *store, bool prune,
    struct mq_buf *ranges, struct mq_error *e);
int mq_index_remove(const struct mq_store *store, struct mq_range range,
    struct mq_error *e);

/* The caller excludes other writers. */
int mq_index_file_write(const struct mq_store *store,
    const struct mq_index_head *head, const uint64_t *entries,
    struct mq_error *e);

/* Each is false if the file is of no use, for whatever reason: the log can
 * always stand in for it. */
bool mq_index_file_open(struct mq_index_file *file,
    const struct mq_store *store, struct mq_range range);
bool mq_index_file_read(struct mq_index_file *file, uint64_t block);

/* Set *found to the least entry not below wanted; UINT64_MAX if none is. */
bool mq_index_file_seek(struct mq_index_file *file, uint64_t wanted,
    uint64_t *found);
void mq_index_file_close(struct mq_index_file *file);

#endif
