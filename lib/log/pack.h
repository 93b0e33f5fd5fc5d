/* A packed segment, POSITION.zst: the same positions, in less room.  It is a
 * seekable zstd file of chunks, each a run of the log's bytes.  What lies
 * between two chunks is the body of padding, and reads as zeros. */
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

/* All zeros to begin. */
struct mq_pack {
	uint64_t end;	      /* 0 if its tables are damaged */
	uint64_t frame_bytes; /* of all its frames but padding */
	struct mq_buf chunks;
	struct mq_buf packed, plain;
	size_t unpacked; /* which chunk plain holds, plus one */
	struct ZSTD_DCtx_s *zstd;
};

/* These fail as system calls do.  Damage is no failure: a file with damaged
 * tables reads as empty and a damaged chunk as zeros, which the checksums of
 * the frames then show. */
int mq_pack_load(struct mq_pack *pack, int fd);
ssize_t mq_pack_read(struct mq_pack *pack, int fd, uint8_t *to, size_t size,
    uint64_t position);
void mq_pack_free(struct mq_pack *pack);

/* The first position from this one on that is in a chunk, or else the end. */
uint64_t mq_pack_skip_hole(const struct mq_pack *pack, uint64_t position);

/* Add the two tables that end the file, for the pack's chunks. */
void mq_pack_encode_tables(const struct mq_pack *pack, struct mq_buf *out);

#endif
