/*
 * Writing a packed segment (see pack.h) from the frames that are to be kept.
 * Call begin, then keep for each such frame in order, then pad, commit and
 * close.
 */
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
	bool in_unit;	     /* the last frame added had MQ_FRAME_MORE */
	struct mq_pack pack; /* pack.end is the position reached so far */
	struct ZSTD_CCtx_s *zstd;
};

/*
 * Start writing MQ_PACK_DRAFT.  An existing draft is overwritten in place, so a
 * preallocated one needs no new blocks.
 */
int mq_packer_begin(struct mq_packer *p, const struct mq_dir *dir,
    uint64_t base, struct mq_error *e);

/*
 * Add a frame, which must be padding or have been read with its body.  The
 * range between the previous frame kept and this one becomes padding.
 */
int mq_packer_keep(struct mq_packer *p, const struct mq_frame *frame,
    struct mq_error *e);

/*
 * Add padding up to end, which is where an original segment ended, so that a
 * frame still starts at that position.
 */
int mq_packer_pad(struct mq_packer *p, uint64_t end, struct mq_error *e);

/*
 * Finish the file, sync it and rename it into place.  From then on readers use
 * it instead of the plain segment with the same base.
 */
int mq_packer_commit(struct mq_packer *p, struct mq_error *e);

/* Free the packer, also after a failed begin.  An uncommitted draft is kept. */
void mq_packer_close(struct mq_packer *p);

#endif
