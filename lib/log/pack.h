/*
 * Reading a packed segment, POSITION.zst.  Packing compresses a segment and
 * drops its garbage, while every remaining frame keeps its position.  The file
 * is in zstd's seekable format: a series of chunks, each a run of the log's
 * bytes, followed by two tables.  A hole between two chunks is the body of a
 * padding frame, and reads as zeros.  pack_write.h writes these files.
 */
#ifndef MQ_LOG_PACK_H
#define MQ_LOG_PACK_H

#include <sys/types.h>

#include "base/buf.h"

#define MQ_CHUNK_MAX (512 * MQ_KIB)

struct mq_chunk {
	uint64_t position;
	uint64_t offset; /* in the file */
	uint32_t packed_size;
	uint32_t size;
};

/*
 * The tables of one packed segment, and a cached chunk.  Initialize with zeros.
 */
struct mq_pack {
	bool cached_only; /* read chunks with mq_read_cached_at */
	/* Position where it ends; 0 if the tables are damaged. */
	uint64_t end;
	uint64_t frame_bytes; /* total size of its frames, without padding */
	struct mq_buf chunks;
	struct mq_buf packed, plain;
	size_t unpacked; /* index of the chunk in plain, plus one; 0 if none */
	struct ZSTD_DCtx_s *zstd;
};

/*
 * Load a file's tables, and read the log's bytes from it.  Both return -1 and
 * set errno on failure.  Damage is not a failure: a file with damaged tables
 * reads as empty, and a damaged chunk as zeros, which the frames' checksums
 * then detect.
 */
int mq_pack_load(struct mq_pack *pack, int fd);
ssize_t mq_pack_read(struct mq_pack *pack, int fd, uint8_t *to, size_t size,
    uint64_t position);
void mq_pack_free(struct mq_pack *pack);

/* The first position at or after this one that is in a chunk, or pack->end. */
uint64_t mq_pack_skip_hole(const struct mq_pack *pack, uint64_t position);

/* Replace the content of out with the two tables that end a packed file. */
void mq_pack_encode_tables(const struct mq_pack *pack, struct mq_buf *out);

#endif
