/* Writing a packed segment from the frames that are to stay. */
#ifndef MQ_LOG_PACK_WRITE_H
#define MQ_LOG_PACK_WRITE_H

#include "log/dir.h"
#include "log/frame.h"
#include "log/pack.h"

#define MQ_PACK_DRAFT "pack.new"

struct mq_packer {
	const struct mq_dir *dir;
	int fd;
	uint64_t base;
	uint64_t file_size;
	bool in_unit;	     /* the last frame said that more follows */
	struct mq_pack pack; /* end is how far it has come */
	struct ZSTD_CCtx_s *zstd;
};

/* If the draft exists, it is written over, and so needs no new blocks. */
int mq_packer_begin(struct mq_packer *p, const struct mq_dir *dir,
    uint64_t base, struct mq_error *e);

/* Keep a frame that was read whole, or padding; all since the last becomes
 * padding. */
int mq_packer_keep(struct mq_packer *p, const struct mq_frame *frame,
    struct mq_error *e);

/* Pad up to where a segment ends, so that a frame starts there as before. */
int mq_packer_pad(struct mq_packer *p, uint64_t end, struct mq_error *e);

/* Make it durable under its name, where it hides a plain segment. */
int mq_packer_commit(struct mq_packer *p, struct mq_error *e);

/* Call this in any case.  A draft that was not committed stays. */
void mq_packer_close(struct mq_packer *p);

#endif
